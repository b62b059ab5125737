"""Gives a buffer of its own to each shared tile that no pipeline has taken.

A `Fetch` becomes a copy that is awaited at once. A `ToShared` becomes a store, with one barrier
before the first use of any that are stored by then.
"""

from tilebasic.devices.gpu.ops import (
    Allocate,
    AwaitCopies,
    Barrier,
    CommitCopies,
    Copy,
    Fetch,
    Multiply,
    StoreShared,
    TileAt,
    ToShared,
    is_wgmma,
)
from tilebasic.devices.gpu.passes.dependences import uses_within
from tilebasic.devices.gpu.scheduled import ScheduledKernel, shared_type
from tilebasic.devices.gpu.units import Unit
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Value
from tilebasic.semantics.dtypes import BOOL


def place_buffers(kernel: ScheduledKernel) -> ScheduledKernel:
    for block in kernel.body.all_blocks():
        _place(block)
    if any(map(is_wgmma, kernel.walk())):
        for op in kernel.walk():
            if isinstance(op, Barrier):
                op.fences = True
    return kernel


def _place(block: Block) -> None:
    b = OpBuilder()
    unseen: set[Value] = set()
    for op in block.ops:
        b.span = op.span
        if unseen and not unseen.isdisjoint(uses_within(op)):
            b.emit(Barrier())
            unseen.clear()
        if not isinstance(op, Fetch | ToShared):
            b.block.ops.append(op)
            continue
        buffer = op.result
        b.adopt(TileAt(b.value(Allocate(op.layout.size)), 0, shared_type(buffer)), buffer)
        unseen.add(buffer)
        if isinstance(op, ToShared):
            b.emit(StoreShared(op.source, buffer))
        else:
            b.emit(Copy(op.view, op.at, op.shape, op.pad, buffer, b.constant(True, BOOL)))
            b.emit(CommitCopies())
            b.emit(AwaitCopies(0))
    block.ops = b.block.ops


def interleave_copies(kernel: ScheduledKernel) -> ScheduledKernel:
    """Spreads a pipeline's copies among the `mma.sync`s of the first multiply after them.

    Warps leave the barrier together, so copies that came first would idle the tensor cores.
    """
    for block in kernel.body.all_blocks():
        order = block.ops
        commit = next((op for op in order if isinstance(op, CommitCopies)), None)
        multiply = next((op for op in order if isinstance(op, Multiply)), None)
        if not (
            commit and multiply and multiply.unit is Unit.MMA and isinstance(order[0], AwaitCopies)
        ):
            continue
        start, end = order.index(commit), order.index(multiply)
        if not any(isinstance(op, Copy) or op.blocks for op in order[start:end]):
            copies = [op for op in order[:start] if isinstance(op, Copy)]
            for copy in copies:
                copy.is_deferred = True
            before = [op for op in order[:end] if op not in (*copies, commit)]
            block.ops = [*before, *copies, multiply, commit, *order[end + 1 :]]
    return kernel
