"""The matrix product, of `@` and of MMA."""

import math
from collections.abc import Sequence

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.operations import operators
from tilebasic.operations.builder import Builder
from tilebasic.operations.subscripts import broadcasts_to
from tilebasic.semantics.dtypes import F8E8M0, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, DType
from tilebasic.semantics.promotion import Kind, WrongType, holds, promote
from tilebasic.values.core import (
    NONE,
    Data,
    Numeric,
    Term,
    describe,
    dtype_of,
    format_shape,
    is_weak,
    kind_of,
    shape_of,
)


def multiply(
    b: Builder, x: Term, y: Term, acc: Numeric | None, name: str, scales: Sequence[Term] = ()
) -> Numeric:
    """As NumPy's matmul: a vector is a row on the left and a column on the right."""
    left, right = (_factor(side, name) for side in (b.data(x), b.data(y)))
    rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
    batch = _batch(b, x, left.shape, y, right.shape, name)
    left, right = _in_one_type(b, x, left, y, right, name)
    shape, full = (*batch, *rows, *columns), (*batch, *(rows or (1,)), *(columns or (1,)))
    left = left if rows else b.reshape(left, (1, *left.shape))
    right = right if columns else b.reshape(right, (*right.shape, 1))
    dtype = _accumulator(dtype_of(left), dtype_of(right), left.shape[-1])
    blocks = _block_scales(b, left, right, scales) if scales else ()
    if blocks:
        dtype = F64 if F64 in (dtype, *map(dtype_of, blocks)) else F32
        if dtype_of(left) is not dtype_of(right):
            left, right = b.cast(left, F16), b.cast(right, F16)
    if not broadcasts_to(shape_of(acc), shape):
        raise TileBasicError(
            f"{b.label(acc) or 'the accumulator'} is {format_shape(shape_of(acc))} "
            f"but the product is {format_shape(shape)}"
        )
    total = I64 if dtype is I32 and b.has_long_sum(left, right) else dtype
    fused = acc is not None and promote(Kind(total), kind_of(acc)).dtype is dtype
    start = b.typed(acc if acc is not None and fused else 0, dtype)
    start = (
        b.reshape(b.broadcast(start, shape), full) if shape_of(start) else b.broadcast(start, full)
    )
    result = b.cast(b.reshape(b.mma(left, right, start, blocks), shape), total)
    return result if fused or acc is None else operators.binary(b, "+", acc, result)


def _factor(x: Numeric, name: str) -> Data:
    if not isinstance(x, Data) or not x.shape:
        message = f"{name} needs matrices or vectors, not {describe(x)}"
        raise TileBasicError(message, hint="* multiplies element by element")
    return x


def _block_scales(b: Builder, left: Data, right: Data, given: Sequence[Term]) -> list[Data]:
    """Each with its factor's shape, but for the summed axis, on which they agree."""
    scales = [_scale(b, *pair) for pair in zip(given, (left, right), strict=True)]
    count = math.lcm(scales[0].shape[-1], scales[1].shape[-2])
    shapes = (*left.shape[:-1], count), (*right.shape[:-2], count, right.shape[-1])
    for side, shape in enumerate(shapes):
        for axis, extent in enumerate(shape):
            if (own := scales[side].shape[axis]) > 1:
                scales[side] = b.repeat(scales[side], extent // own, axis)
        scales[side] = b.broadcast(scales[side], shape)
    return scales


def _scale(b: Builder, given: Term, factor: Data) -> Data:
    """With as many axes as its factor."""
    scale = b.convert(1, F8E8M0) if given is NONE else b.data(given)
    scale = b.convert(scale, F32) if is_weak(scale) and dtype_of(factor) is not F64 else scale
    if not dtype_of(scale).is_float and not is_weak(scale):
        hint = "BITCAST(s, F8E8M0) reads bytes as the scales of the MX formats"
        raise WrongType(f"MMA's scales must be floats, not {dtype_of(scale)}", hint=hint)
    scale, own = b.typed(scale, F64) if is_weak(scale) else b.typed(scale), shape_of(scale)
    shape = (1,) * (len(factor.shape) - len(own)) + own
    fits = len(shape) == len(factor.shape) and len(own) != 1
    if not fits or any(not n or whole % n for n, whole in zip(shape, factor.shape, strict=True)):
        raise TileBasicError(
            f"a scale of {format_shape(own)} does not cut {format_shape(factor.shape)} into blocks",
            hint="for M x K times K x N in blocks of 32, the scales are M x K/32 and K/32 x N",
        )
    return b.reshape(scale, shape)


def _accumulator(first: DType, second: DType, length: int) -> DType:
    """Narrow integers are summed in I32 only if no sum of `length` products can overflow it."""
    if first.is_float or not first.is_narrow:
        return first.widened
    largest = max(map(abs, first.limits)) * max(map(abs, second.limits)) * length
    return I32 if first.bits == 8 and largest <= I32.limits[1] else I64


def _batch(b: Builder, x: Term, left: Shape, y: Term, right: Shape, name: str) -> Shape:
    inner = right[-2:][0]
    if left[-1] != inner:
        raise TileBasicError(
            f"{b.contrast(x, left, y, right)}: {name} needs {left[-1]} = {inner}",
            hint="the first needs as many columns as the second has rows",
        )
    try:
        return np.broadcast_shapes(left[:-2], right[:-2])
    except ValueError:
        message = f"{b.contrast(x, left, y, right)}: their batch axes do not broadcast"
        raise TileBasicError(message) from None


def _in_one_type(
    b: Builder, x: Term, left: Data, y: Term, right: Data, name: str
) -> tuple[Data, Data]:
    """Two narrow types meet in the narrowest that holds both. But I8 and U8 stay as they are."""
    first, second = dtype_of(left), dtype_of(right)
    if first is second or {first, second} == {I8, U8}:
        return left, right
    # Never a 32-bit integer, in which the products would wrap.
    types = (first, second, I16, I64, F16, F32)
    fitting = (t for t in types if t not in (I32, U32) and holds(t, first) and holds(t, second))
    target = next(fitting, F64)
    if first.is_narrow and second.is_narrow:
        left, right = b.cast(left, target), b.cast(right, target)
        fits_tf32 = target is F32 and not {first, second} & {I16, U16}
        return (b.as_tf32(left), b.as_tf32(right)) if fits_tf32 else (left, right)
    which = "the second" if target is first else "the first" if target is second else "both"
    hint = f"cast {which} with {target}(…)"
    if first.is_float and second.is_float and first.is_narrow != second.is_narrow:
        narrow = first if first.is_narrow else second
        hint += f"; a product in {narrow} is faster, but only for values that {narrow} holds"
    raise WrongType(
        f"{b.label(x) or 'the first'} is {first} but {b.label(y) or 'the second'} is {second}: "
        f"{name} needs one type",
        hint=hint,
    )
