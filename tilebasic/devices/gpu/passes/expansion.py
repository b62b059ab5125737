"""The second half of pipelining: rewrites loops so that each `Ahead` value is started early.

The ops that compute such a value are copied twice, once before the loop for its first iterations,
and once in the body for a later one. A value in registers is carried to the next iteration:

    for i                           %first = load X[start]
      %0 = load X[i]        ->      for i, %x = %first
      %x = ahead %0 1                 %next = load X[i + 1]
      use %x                          use %x
                                      yield %next

A fetch becomes an asynchronous copy into a ring of buffers, with one wait in each iteration.
A WHILE's loads start whether their iteration will run or not, which is safe since they are masked
to their views. The copies that are under way when it ends are awaited, and never used.
"""

from collections.abc import Sequence

from tilebasic.devices.gpu.ops import (
    Ahead,
    Allocate,
    AwaitCopies,
    Barrier,
    CommitCopies,
    Copy,
    Fetch,
    TileAt,
    pack,
)
from tilebasic.devices.gpu.passes.dependences import Loop, Read, counter_of, early_steps
from tilebasic.devices.gpu.passes.specialisation import drop_unused
from tilebasic.devices.gpu.scheduled import ScheduledKernel, shared_type
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import Block, Op, Type, Value
from tilebasic.semantics.dtypes import BOOL, I32, I64

_NOTHING_WRITTEN: set[int] = set()  # `stages` has seen to that


def expand_loops(kernel: ScheduledKernel) -> ScheduledKernel:
    for role in kernel.roles:
        if any(isinstance(op, Ahead) for op in role.walk()):
            _expand(role.body)
            drop_unused(role)
    return kernel


def carry(loop: Loop, init: Value, arg: Value | None = None) -> Value:
    """Make a loop carry one more value, and give it as the body sees it. The body must yield it."""
    arg = arg or Value(init.type)
    arg.op = None
    loop.inits += (init,)
    loop.body.args += (arg,)
    loop.results += (Value(arg.type, loop),)
    return arg


def _expand(block: Block) -> None:
    b = OpBuilder()
    for op in block.ops:
        for inner in op.blocks:
            _expand(inner)
        fetches = []
        if isinstance(op, Loop):
            b.span = op.span
            if fetches := [x for x in _markers(op) if isinstance(x.source.op, Fetch)]:
                _through_ring(b, op, fetches)
            # The last goes first, since its steps may hold copies of the earlier ones.
            while markers := _markers(op):
                _through_registers(b, op, markers[-1])
        b.block.ops.append(op)
        if fetches and isinstance(op, ops.While):
            b.emit(AwaitCopies(0))
    block.ops = b.block.ops


def _markers(loop: Loop) -> list[Ahead]:
    return [op for op in loop.body.ops if isinstance(op, Ahead)]


def _steps(loop: Loop, ends: Sequence[Op]) -> list[Op]:
    needed = {step for op in ends for step in early_steps(loop, op, _NOTHING_WRITTEN) or ()}
    return [op for op in loop.body.ops if op in needed]


def _repeat(b: OpBuilder, steps: Sequence[Op], values: dict[Value, Value], marks: bool) -> None:
    """Copies ops, on the operands that `values` gives, and adds their results to it."""
    for op in steps:
        if isinstance(op, Ahead) and not marks:
            values[op.result] = values[op.source]
        else:
            values[op.result] = b.value(op.with_operands(lambda value: values.get(value, value)))
            values[op.result].type = op.result.type


def _counter(b: OpBuilder, loop: Loop) -> tuple[Value, Value]:
    """With its first value. In a WHILE that has none, no early load depends on it."""
    return counter_of(loop) or (b.constant(0), b.constant(0))


def _may_run(b: OpBuilder, loop: Loop, index: Value) -> Value:
    return b.map("lt", index, loop.stop) if isinstance(loop, ops.For) else b.constant(True, BOOL)


def _within(b: OpBuilder, loop: Loop, index: Value, counter: Value) -> Value:
    """A later iteration's counter if it will run, and else this one's. Views are safe at both."""
    return b.map("select", _may_run(b, loop, index), index, counter)


def _through_registers(b: OpBuilder, loop: Loop, marker: Ahead) -> None:
    (counter, start), value, steps = _counter(b, loop), marker.result, _steps(loop, [marker])
    with b.inside(Block()) as runs:
        _repeat(b, steps, first := {counter: start}, marks=False)
        runs.yields = (first[marker.source],)
    with b.inside(Block()) as skips:
        skips.yields = (b.constant(0, value.dtype, value.shape),)
        skips.yields[0].type = value.type
    carry(loop, b.value(ops.If(_may_run(b, loop, start), runs, skips)), value)
    with b.inside(Block()) as early:
        following = {counter: _within(b, loop, b.map("add", counter, 1), counter)}
        _repeat(b, steps, following, marks=True)
    place = loop.body.ops.index(marker)
    loop.body.ops[place : place + 1] = early.ops
    loop.body.yields += (following[marker.source],)


def _through_ring(b: OpBuilder, loop: Loop, markers: list[Ahead]) -> None:
    """Fills the first slots in `b`'s block, and makes the body keep the ring full."""
    fetches = [fetch for marker in markers if isinstance(fetch := marker.source.op, Fetch)]
    offsets, slot_bytes = pack([fetch.result for fetch in fetches])
    (counter, first), distance, steps = (
        _counter(b, loop),
        markers[0].distance,
        _steps(loop, fetches),
    )
    ring = b.value(Allocate((distance + 1) * slot_bytes))
    reads = any(isinstance(op, Read) for op in steps)

    def start(index: Value, slot: Value, when: Value, marks: bool) -> None:
        base = b.map("add", ring, slot)
        _repeat(b, steps, values := {counter: index}, marks)
        for fetch, offset in zip(fetches, offsets, strict=True):
            moved = fetch.with_operands(lambda value: values.get(value, value))
            buffer = b.value(TileAt(base, offset, shared_type(fetch.result)))
            b.emit(
                Copy(moved.view, moved.at, moved.shape, moved.pad, buffer, when, span=moved.span)
            )

    with b.inside(block_of(Type(I64))) as prologue:
        index = b.map("add", first, prologue.args[0])
        slot = b.map("mul", b.cast(prologue.args[0], I32), slot_bytes)
        when = _may_run(b, loop, index)
        with b.inside(Block() if reads else prologue) as guarded:
            start(index, slot, when, False)
        if reads:
            b.emit(ops.If(when, guarded, Block()))
        b.emit(CommitCopies())
    b.emit(ops.For(b.constant(0), b.constant(distance), (), prologue))

    last_slot = distance * slot_bytes
    slot, freed = (carry(loop, b.constant(at, I32)) for at in (0, last_slot))
    rest, loop.body.ops = [op for op in loop.body.ops if op not in (*fetches, *markers)], []
    with b.inside(loop.body):
        # Once all have this iteration's tiles, all are done with the last one's slot.
        b.emit(AwaitCopies(distance - 1))
        b.emit(Barrier())
        base = b.map("add", ring, slot)
        for marker, offset in zip(markers, offsets, strict=True):
            b.adopt(TileAt(base, offset, shared_type(marker.result)), marker.result)
        index = b.map("add", counter, distance)
        safe = _within(b, loop, index, counter) if reads else index
        start(safe, freed, _may_run(b, loop, index), True)
        b.emit(CommitCopies())
        loop.body.ops += rest
        following = b.map("add", slot, slot_bytes)
        loop.body.yields += (b.map("select", b.map("eq", slot, last_slot), 0, following), slot)
