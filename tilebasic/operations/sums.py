"""Sums and means of integers, which neither wrap nor lose bits."""

from collections.abc import Callable

from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import F32, I64, U64
from tilebasic.values.core import Data, Index, Term, dtype_of

_HALF = 32  # bits


def summable(b: Builder, x: Term) -> Data:
    """As data of the type that SUM and PROD give. `ir/simplify.py` narrows a sum that fits."""
    x = b.typed(x)
    dtype = dtype_of(x)
    if dtype.is_float:
        return b.cast(x, dtype.widened)
    b.has_integer_sum = True
    return x if dtype is U64 else b.cast(x, I64)


def integer_mean(b: Builder, x: Data, count: Index, total: Callable[[Data], Data]) -> Data:
    """`total(x) / count`, as an integer plus a fraction, so that `x - MEAN(x)` can cancel."""
    dtype, count = dtype_of(x), b.typed(count, I64)
    if dtype.is_narrow:
        return b.map("div", b.typed(total(b.cast(x, I64)), F32), b.typed(count, F32))
    if dtype.bits == _HALF:
        quotient, rest = _divided(b, total(b.cast(x, I64)), count)
    else:  # the sum may need more than 64 bits: long division, on its two halves
        high, low = b.map("shr", x, _HALF), b.map("and", x, (1 << _HALF) - 1)
        upper, rest = _divided(b, total(b.cast(high, I64)), count)
        rest = b.map("add", b.map("shl", rest, _HALF), total(b.cast(low, I64)))
        lower, rest = _divided(b, rest, count)
        quotient = b.cast(b.map("add", b.map("shl", upper, _HALF), lower), dtype)
    if dtype.is_signed:  # toward zero, or -1 + 0.999 would lose bits
        is_below = b.map("lt", quotient, 0)
        quotient = b.map("add", quotient, b.cast(is_below, I64))
        rest = b.map("select", is_below, b.map("sub", rest, count), rest)
    fraction = b.map("div", b.typed(rest, F32), b.typed(count, F32))
    return b.map("add", b.typed(quotient, F32), fraction)


def _divided(b: Builder, x: Data, y: Data) -> tuple[Data, Data]:
    return b.map("floordiv", x, y), b.map("mod", x, y)
