"""Gives every buffer its offset in shared memory, by lifetime, and keeps their reuse safe.

Rings last for the whole kernel, an `Allocate` until its `Free`, and an op's scratch for that op.
Each takes the lowest place that is free. Memory that was freed is stale until the next barrier,
since another warp may still be reading it, so a barrier goes before whatever overwrites it:

    reduce %x                 scratchspace 32 0
    convert %y        ->      reduce %x
                              barrier
                              scratchspace 8192 0
                              convert %y
"""

from dataclasses import replace

from tilebasic.devices.gpu import scratch, tma
from tilebasic.devices.gpu.ops import Allocate, Barrier, BulkStore, Free, Multiply, ScratchSpace
from tilebasic.devices.gpu.scheduled import (
    MBARRIER_BYTES,
    SHARED_ALIGNMENT,
    ScheduledKernel,
    Signal,
)
from tilebasic.errors import DoesNotFit
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op, Value
from tilebasic.ir.rewrite import written_groups
from tilebasic.semantics.formatting import format_shape


def allocate_shared_memory(kernel: ScheduledKernel) -> ScheduledKernel:
    allocator, store_buffers = _Allocator(kernel), 0
    for ring in kernel.rings:
        ring.offset = allocator.take(ring.stages * ring.slot_bytes).start
    if any(isinstance(op, BulkStore) for op in kernel.walk()):
        store_buffers = allocator.take(kernel.warps * tma.STORE_BYTES_PER_WARP).start
    for ring in kernel.rings:
        ring.mbarriers = allocator.take(ring.stages * len(Signal) * MBARRIER_BYTES).start
    allocator.repeat(kernel.body, Barrier(between_blocks=True))
    if allocator.peak > kernel.target.shared_bytes:
        raise _too_large(kernel, allocator.peak)
    return replace(kernel, shared_bytes=allocator.peak, store_buffers=store_buffers)


class _Allocator:
    def __init__(self, kernel: ScheduledKernel) -> None:
        self.kernel, self.written = kernel, written_groups(kernel)
        self.held: list[range] = []
        self.stale: frozenset[range] = frozenset()
        self.buffers: dict[Value, range] = {}
        self.peak = 0

    def _lowest(self, size: int, taken: list[range]) -> range:
        alignment = min(max(1 << (size - 1).bit_length(), 16), SHARED_ALIGNMENT)
        starts = sorted({0, *(-(-span.stop // alignment) * alignment for span in taken)})
        spans = (range(start, start + size) for start in starts)
        return next(span for span in spans if not any(_overlap(span, other) for other in taken))

    def take(self, size: int, span: range | None = None) -> range:
        span = span or self._lowest(size, self.held)
        self.held.append(span)
        self.peak = max(self.peak, span.stop)
        return span

    def _free(self, span: range) -> None:
        self.held.remove(span)
        self.stale |= {span}

    def _barrier_before(self, span: range, op: Op) -> list[Op]:
        if not any(_overlap(span, other) for other in self.stale):
            return []
        self.stale = frozenset()
        return [Barrier(span=op.span)]

    def _scratch(self, size: int) -> range:
        room = self.kernel.target.shared_bytes
        if size <= scratch.LEAST_BYTES:  # a little more memory is cheaper than a barrier
            fresh = self._lowest(size, [*self.held, *self.stale])
            if fresh.stop <= room:
                return self.take(size, fresh)
        while size > scratch.LEAST_BYTES and self._lowest(size, self.held).stop > room:
            size //= 2
        return self.take(size)

    def repeat(self, body: Block, barrier: Barrier) -> None:
        """For a loop's body: what it leaves stale would be written again too soon."""
        before = self.stale
        self.place(body)
        if not self.stale <= before:
            body.ops.append(barrier)
        self.stale = before

    def place(self, block: Block) -> None:
        placed: list[Op] = []
        for op in block.ops:
            if isinstance(op, Allocate):
                span = self.buffers[op.result] = self.take(op.size)
                op.offset = span.start
                placed += self._barrier_before(span, op)
            elif isinstance(op, Free):
                self._free(self.buffers[op.address])
            elif isinstance(op, Barrier):
                self.stale = frozenset()
            elif isinstance(op, ops.For | ops.While):
                self.repeat(op.body, Barrier(span=op.span))
            elif isinstance(op, ops.If):
                before = self.stale
                self.place(op.then)
                after, self.stale = self.stale, before
                self.place(op.otherwise)
                self.stale |= after
            elif size := scratch.scratch_bytes(op, self.kernel, self.written):
                span = self._scratch(size)
                placed += [
                    *self._barrier_before(span, op),
                    ScratchSpace(len(span), span.start, span=op.span),
                ]
                if scratch.always_meets(op):
                    self.stale = frozenset()
                self._free(span)
            placed.append(op)
        block.ops = placed


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _too_large(kernel: ScheduledKernel, needed: int) -> DoesNotFit:
    products, target = [op for op in kernel.walk() if isinstance(op, Multiply)], kernel.target
    tiles: list[str] = []
    for op in products:
        shapes = op.a_shape, op.b_shape
        if op.is_flipped:
            shapes = (*op.acc.shape[:-1], op.depth), (*op.shape[:-2], op.depth, op.acc.shape[-1])
        tiles += (f"{format_shape(shape)} {op.dtype}" for shape in shapes)
    return DoesNotFit(
        f"the tiles that {kernel.name} multiplies ({', '.join(tiles)}) need {needed:,} bytes of "
        f"shared memory, and a block on {target.arch} has {target.shared_bytes:,}",
        products[0].span if products else kernel.span,
        "make the tiles smaller, especially along K, the axis that is summed",
    )
