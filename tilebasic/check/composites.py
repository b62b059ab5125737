"""Operations on tiles that the IR has no op for, built from those that it has."""

from collections.abc import Sequence

from tilebasic.check.emitter import next_power_of_two
from tilebasic.ir import ops
from tilebasic.ir.builder import Builder, block_of
from tilebasic.ir.core import Shape, Type, Value
from tilebasic.semantics.dtypes import F32, I32, I64

_POSITION_BITS = 16  # enough for any tile
_LARGEST_UNROLLED_SORT = 4096  # elements; past this, the code takes too long to compile


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def take_along(ir: Builder, x: Value, axis: int, index: Value) -> Value:
    """`index` has the result's shape, which differs from `x`'s along that axis alone."""
    indices = (index if at == axis else ir.iota(index.shape, at) for at in range(len(x.shape)))
    return ir.value(ops.Take(x, tuple(indices)))


def concatenate(ir: Builder, parts: Sequence[Value], axis: int) -> Value:
    shape = _with_extent(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    position = ir.iota(shape, axis)
    result, start = take_along(ir, parts[0], axis, position), parts[0].shape[axis]
    for part in parts[1:]:
        moved = take_along(ir, part, axis, ir.map("sub", position, start))
        result = ir.map("select", ir.map("lt", position, start), result, moved)
        start += part.shape[axis]
    return result


def first_extreme(ir: Builder, combiner: str, x: Value, axis: int) -> Value:
    wins = ir.map("eq", x, ir.value(ops.Reduce((x,), (axis,), combiner)))
    if x.dtype.is_float:  # with a NaN about, the extreme is NaN and equals nothing
        wins = ir.map("or", wins, ir.map("ne", x, x))
    position = ir.map("select", wins, ir.cast(ir.iota(x.shape, axis), I32), x.shape[axis])
    return ir.cast(ir.value(ops.Reduce((position,), (axis,), "min")), I64)


def argsort(ir: Builder, x: Value, axis: int) -> Value:
    """A bitonic network. Positions break ties, which makes it stable."""
    length = x.shape[axis]
    width = next_power_of_two(length)
    position = ir.iota(_with_extent(x.shape, axis, width), axis)
    key = _ordered(ir, x)
    if width > length:
        padded = take_along(ir, key, axis, position)
        key = ir.map("select", ir.map("lt", position, length), padded, key.dtype.limits[1])
    if key.dtype.bits == 32:  # then key and position fit in one number
        lanes = [ir.map("or", ir.map("shl", ir.cast(key, I64), _POSITION_BITS), position)]
    else:
        lanes = [key, position]
    if position.size > _LARGEST_UNROLLED_SORT:
        lanes = _sort_in_loops(ir, lanes, position, axis)
    else:
        for stage in range(1, width.bit_length()):
            for bit in reversed(range(stage)):
                lanes = _exchange(ir, lanes, position, axis, 1 << stage, 1 << bit)
    order = ir.map("and", lanes[-1], (1 << _POSITION_BITS) - 1)
    return take_along(ir, order, axis, ir.iota(x.shape, axis)) if width > length else order


def _ordered(ir: Builder, x: Value) -> Value:
    """Integers that sort as x does: the two zeros equal, and NaN last."""
    x = ir.cast(x, x.dtype.widened)
    if not x.dtype.is_float:
        return x
    whole = I32 if x.dtype is F32 else I64
    bits, greatest = ir.bitcast(x, whole), whole.limits[1]
    magnitude = ir.map("and", bits, greatest)
    signed = ir.map("select", ir.map("lt", bits, 0), ir.map("neg", magnitude), magnitude)
    return ir.map("select", ir.map("ne", x, x), greatest, signed)


def _sort_in_loops(ir: Builder, lanes: list[Value], position: Value, axis: int) -> list[Value]:
    """The same network, in code that is no longer than one of its steps."""
    outer, inner = (block_of(Type(I64), *(lane.type for lane in lanes)) for _ in range(2))
    (stage, *before), (step, *current) = outer.args, inner.args
    with ir.inside(outer):
        run = ir.map("shl", 2, stage)
        with ir.inside(inner):
            distance = ir.map("shr", ir.map("shl", 1, stage), step)
            inner.yields = tuple(_exchange(ir, current, position, axis, run, distance))
        steps = ir.map("add", stage, 1)
        outer.yields = ir.emit(ops.For(ir.constant(0), steps, tuple(before), inner))
    stages = ir.constant(position.shape[axis].bit_length() - 1)
    return list(ir.emit(ops.For(ir.constant(0), stages, tuple(lanes), outer)))


def _exchange(
    ir: Builder,
    lanes: list[Value],
    position: Value,
    axis: int,
    run: Value | int,
    distance: Value | int,
) -> list[Value]:
    """Order each pair that is `distance` apart, rising or falling by the run that it is in."""
    partner = ir.map("xor", position, distance)
    others = [take_along(ir, lane, axis, partner) for lane in lanes]
    is_before = ir.map("lt", lanes[-1], others[-1])
    if len(lanes) == 2:
        is_tie = ir.map("and", ir.map("eq", lanes[0], others[0]), is_before)
        is_before = ir.map("or", ir.map("lt", lanes[0], others[0]), is_tie)
    is_upper, falls = (ir.map("ne", ir.map("and", position, bit), 0) for bit in (distance, run))
    keeps = ir.map("xor", is_before, ir.map("xor", is_upper, falls))
    return [ir.map("select", keeps, *pair) for pair in zip(lanes, others, strict=True)]
