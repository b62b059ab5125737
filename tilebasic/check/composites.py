"""Operations on tiles that the IR has no op for, built from those that it has.

CAT of a = (5, 6) and b = (7, 8, 9) is two `Take`s and a `select`, where i is 0 to 4:

    select(i < 2, take(a, i), take(b, i - 2))

ARGMAX is the least position at which a tile equals its MAX. SORT is a bitonic network of `Take`s.
"""

import math
from collections.abc import Sequence

from tilebasic.check.emitter import next_power_of_two
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import Shape, Type, Value
from tilebasic.semantics.dtypes import BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, DType

_POSITION_BITS = 16  # enough for any tile
_MOST_UNROLLED_COMPARISONS = 500_000  # past this, a sort takes too long to compile
_SAME_BITS = {F16: I16, BF16: I16, F32: I32, F64: I64}


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def take_along(ir: OpBuilder, x: Value, axis: int, index: Value) -> Value:
    """`index` has the result's shape, which differs from `x`'s along that axis alone."""
    indices = (index if at == axis else ir.iota(index.shape, at) for at in range(len(x.shape)))
    return ir.value(ops.Take(x, tuple(indices)))


def concatenate(ir: OpBuilder, parts: Sequence[Value], axis: int) -> Value:
    shape = _with_extent(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    position = ir.iota(shape, axis)
    result, start = take_along(ir, parts[0], axis, position), parts[0].shape[axis]
    for part in parts[1:]:
        moved = take_along(ir, part, axis, ir.map("sub", position, start))
        result = ir.map("select", ir.map("lt", position, start), result, moved)
        start += part.shape[axis]
    return result


def mma_of_mixed_signs(ir: OpBuilder, a: Value, b: Value, acc: Value) -> Value:
    """I8 with U8. The U8 is 128 more than an I8, and 128 is -1 times an I8 too."""
    (unsigned,) = (x for x in (a, b) if x.dtype is U8)

    def product(stand_in: Value, start: Value) -> Value:
        left, right = (stand_in if x is unsigned else x for x in (a, b))
        return ir.value(ops.Mma(left, right, start))

    lowered = ir.cast(ir.map("sub", ir.cast(unsigned, I32), 128), I8)
    offset = product(ir.constant(-128, I8, unsigned.shape), ir.constant(0, acc.dtype, acc.shape))
    return product(lowered, ir.map("sub", acc, offset))


def first_extreme(ir: OpBuilder, combiner: str, x: Value, axis: int) -> Value:
    wins = ir.map("eq", x, ir.value(ops.Reduce((x,), (axis,), combiner)))
    if x.dtype.is_float:  # with a NaN about, the extreme is NaN and equals nothing
        wins = ir.map("or", wins, ir.map("ne", x, x))
    position = ir.map("select", wins, ir.cast(ir.iota(x.shape, axis), I32), x.shape[axis])
    return ir.cast(ir.value(ops.Reduce((position,), (axis,), "min")), I64)


def sort(ir: OpBuilder, x: Value, axis: int) -> Value:
    """Only the values go through the network, mostly as integers that sort as they do."""
    wide = ir.cast(x, x.dtype.widened)
    if not x.dtype.is_float:
        return ir.cast(_sorted(ir, [wide], axis), x.dtype)
    if x.dtype is F64:  # few vector units have a MIN of 64-bit integers, and all have one of F64
        is_number = ir.map("eq", x, x)
        count = ir.value(ops.Reduce((ir.cast(is_number, I32),), (axis,), "add"))
        in_order = _sorted(ir, [ir.map("select", is_number, x, math.inf)], axis)
        is_number = ir.map("lt", ir.cast(ir.iota(x.shape, axis), I32), count)
        return ir.map("select", is_number, in_order, math.nan)
    integer = _SAME_BITS[wide.dtype]
    greatest = integer.limits[1]  # a NaN's bits too

    def mirrored(bits: Value) -> Value:
        return ir.map("xor", bits, ir.map("and", ir.map("shr", bits, integer.bits - 1), greatest))

    key = ir.map("select", ir.map("ne", wide, wide), greatest, mirrored(ir.bitcast(wide, integer)))
    return ir.cast(ir.bitcast(mirrored(_sorted(ir, [key], axis)), wide.dtype), x.dtype)


def argsort(ir: OpBuilder, x: Value, axis: int) -> Value:
    """Positions break ties, which makes it stable. They share a word with the key if they fit."""
    key, position = _ordered(ir, x), ir.iota(x.shape, axis)
    if x.dtype.bits == 64 and not _is_digit(x):
        return _sorted(ir, [key, position], axis)
    word = I32 if x.dtype.is_narrow or _is_digit(x) else I64
    both = ir.map("or", ir.map("shl", ir.cast(key, word), _POSITION_BITS), ir.cast(position, word))
    return ir.cast(ir.map("and", _sorted(ir, [both], axis), (1 << _POSITION_BITS) - 1), I64)


def _is_digit(x: Value) -> bool:
    """Whether it is an integer that has been cut down to fit I16, as in `key AND 255`."""
    match x.op:
        case ops.Map("and" | "mod", (_, bound)) if x.dtype.is_integer:
            return 0 < (ops.constant_of(bound) or 0) < 1 << 15
    return False


def _ordered(ir: OpBuilder, x: Value) -> Value:
    """Integers that sort as x does: the two zeros equal, and NaN last. Narrow types fit I16."""
    wide = ir.cast(x, x.dtype.widened)
    if not x.dtype.is_float:
        return ir.map("sub", wide, 1 << 15) if x.dtype is U16 else wide
    x = ir.cast(x, BF16) if x.dtype.bits == 8 else x
    integer = _SAME_BITS[x.dtype]
    bits, greatest = ir.cast(ir.bitcast(x, integer), integer.widened), integer.limits[1]
    magnitude = ir.map("and", bits, greatest)
    signed = ir.map("select", ir.map("lt", bits, 0), ir.map("neg", magnitude), magnitude)
    return ir.map("select", ir.map("ne", wide, wide), greatest, signed)


def _sorted(ir: OpBuilder, keys: list[Value], axis: int) -> Value:
    """The last of one or two keys, sorted by a bitonic network.

    Each step orders every lane with the one whose position differs by XOR with a mask, and the
    lower of the two takes the lesser. For 8 lanes the masks are 1, then 3 1, then 7 2 1.
    """
    shape = keys[0].shape
    length, width = shape[axis], next_power_of_two(shape[axis])
    position = ir.iota(_with_extent(shape, axis, width), axis)
    if width > length:
        is_given = ir.map("lt", position, length)
        padded = (take_along(ir, key, axis, position) for key in keys)
        keys = [ir.map("select", is_given, key, _greatest(key.dtype)) for key in padded]
    stages = width.bit_length() - 1
    if position.size * stages * (stages + 1) // 2 > _MOST_UNROLLED_COMPARISONS:
        keys = _sort_in_loops(ir, keys, position, axis)
    else:
        for stage in range(stages):
            keys = _exchange(ir, keys, position, axis, (2 << stage) - 1, 1 << stage)
            for bit in reversed(range(stage)):
                keys = _exchange(ir, keys, position, axis, 1 << bit, 1 << bit)
    return take_along(ir, keys[-1], axis, ir.iota(shape, axis)) if width > length else keys[-1]


def _greatest(dtype: DType) -> float:
    return math.inf if dtype.is_float else dtype.limits[1]


def _sort_in_loops(ir: OpBuilder, keys: list[Value], position: Value, axis: int) -> list[Value]:
    """The same network, in code that is no longer than one of its steps."""
    outer, inner = (block_of(Type(I64), *(key.type for key in keys)) for _ in range(2))
    (stage, *before), (step, *current) = outer.args, inner.args
    with ir.inside(outer):
        with ir.inside(inner):
            top = ir.map("shr", ir.map("shl", 1, stage), step)
            mask = ir.map(
                "select", ir.map("eq", step, 0), ir.map("sub", ir.map("mul", top, 2), 1), top
            )
            inner.yields = tuple(_exchange(ir, current, position, axis, mask, top))
        steps = ir.map("add", stage, 1)
        outer.yields = ir.emit(ops.For(ir.constant(0), steps, tuple(before), inner))
    stages = ir.constant(position.shape[axis].bit_length() - 1)
    return list(ir.emit(ops.For(ir.constant(0), stages, tuple(keys), outer)))


def _exchange(
    ir: OpBuilder,
    keys: list[Value],
    position: Value,
    axis: int,
    mask: Value | int,
    top: Value | int,
) -> list[Value]:
    """One step. `top` is the mask's highest bit."""
    partner = ir.map("xor", position, mask)
    others = [take_along(ir, key, axis, partner) for key in keys]
    is_upper = ir.map("ne", ir.map("and", position, top), 0)
    if keys[0].dtype.bits == 32:  # a MIN of 64 bits would be a comparison anyway
        return [ir.map("select", is_upper, *(ir.map(f, *keys, *others) for f in ("max", "min")))]
    is_before = ir.map("lt", keys[-1], others[-1])
    if keys[0].dtype is F64:  # equal lanes swap, so that each sign of zero is kept
        greater = ir.map("select", ir.map("lt", *others, *keys), *keys, *others)
        return [ir.map("select", is_upper, greater, ir.map("select", is_before, *keys, *others))]
    if len(keys) == 2:
        wins_tie = ir.map("and", ir.map("eq", keys[0], others[0]), is_before)
        is_before = ir.map("or", ir.map("lt", keys[0], others[0]), wins_tie)
    keeps = ir.map("xor", is_before, is_upper)
    return [ir.map("select", keeps, *pair) for pair in zip(keys, others, strict=True)]
