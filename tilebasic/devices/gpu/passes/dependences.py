"""What a load depends on, and so how early it can start."""

from collections.abc import Iterator, Sequence

from tilebasic.devices.gpu.ops import ARITHMETIC, Ahead, Convert
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Type, Value
from tilebasic.ir.deadcode import needed_by
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.semantics.dtypes import I64

RENAMING = (ops.Broadcast, ops.Reshape, ops.Permute)
ELEMENTWISE = (ops.Map, ops.Cast, ops.Bitcast, *ARITHMETIC)
Read = ops.Load | ops.Gather
Loop = ops.For | ops.While
_MOST_INDICES = 1024  # that the producer loads at once; it has few registers


def uses_within(op: Op) -> list[Value]:
    """The values that an op uses, at any depth."""
    return [
        value
        for inner in op.walk()
        for value in (*inner.operands, *(v for block in inner.blocks for v in block.yields))
    ]


def in_loops(block: Block, around: tuple[Loop, ...] = ()) -> Iterator[tuple[Op, tuple[Loop, ...]]]:
    """Every op at any depth, with the loops around it, the innermost last."""
    for op in block.ops:
        yield op, around
        for inner in op.blocks:
            yield from in_loops(inner, (*around, op) if isinstance(op, Loop) else around)


def can_run_early(op: Op, written: set[int]) -> bool:
    """Whether it gives the same answer at any time, from its operands alone."""
    if isinstance(op, Read):
        return op.view.array.group not in written
    return isinstance(op, (*SCALAR_OPS, *ARITHMETIC, *RENAMING, ops.Iota, Convert, Ahead))


def counter_of(loop: Loop) -> tuple[Value, Value] | None:
    """The value that grows by 1 in each iteration, and its first. A WHILE may have none."""
    if isinstance(loop, ops.For):
        return loop.body.args[0], loop.start
    for init, arg, after, _ in ops.carried_by(loop)[:1]:
        match after.op:
            case ops.Map("add", (left, step)) if left is arg and arg.type == Type(I64):
                return (arg, init) if ops.constant_of(step) == 1 else None
    return None


def early_steps(loop: Loop, op: Op, written: set[int]) -> list[Op] | None:
    """The body's ops that make an op's operands, if those follow from the loop's counter alone."""
    if op not in loop.body.ops:
        return None
    needed, found = set(op.operands), []
    for earlier in reversed(loop.body.ops):
        if not needed.isdisjoint(earlier.results):
            if not can_run_early(earlier, written):
                return None
            needed.update(earlier.operands)
            found.append(earlier)
    carried = loop.body.args[1:] if counter_of(loop) else loop.body.args
    return found[::-1] if needed.isdisjoint(carried) else None


def producer_can_do(kernel: Kernel, jobs: Sequence[Op], written: set[int], tiles: bool) -> bool:
    """Whether the producer can work out all that some ops need; `tiles` if it has whole warps."""
    for item in needed_by(kernel, jobs).difference(jobs):
        if isinstance(item, Op):
            if not (isinstance(item, ops.For | ops.If) or can_run_early(item, written)):
                return False
        elif item.size > 1:
            is_large = isinstance(item.op, Read) and item.size > _MOST_INDICES
            if not tiles or is_large or isinstance(item.op, ops.CONTROL):
                return False
    return True
