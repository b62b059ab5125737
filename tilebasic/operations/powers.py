"""Integers to the power of integers, where either is a tile and the exponent is not one constant.

The result is I64 if no exponent is negative and every power fits, and is otherwise F32. A kernel
needs the type before it has the values, so it goes by what it can prove: `3 ^ ARANGE(20)` is I64,
but `X(BID) ^ E(BID)` is F32. Where that is wanted as an integer, it is worked out again exactly.
"""

from typing import Literal

import numpy as np

from tilebasic.ir.core import Value
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import F32, F64, I64, U64
from tilebasic.values.core import Data, Numeric, dtype_of

_HIGHEST_EXPONENT = 63
_F32_ERROR = 1e-3  # far above that of a float power, and far below that of one which has wrapped


def integer_powers(b: Builder, x: Numeric, y: Numeric) -> Data:
    dtype = U64 if dtype_of(x) is U64 else I64
    base, exponent = b.typed(x, dtype), b.typed(y, dtype_of(y).widened)
    least, most = b.bounds(exponent)
    fits = max(map(abs, b.bounds(base))) ** min(max(most, 0), 64) <= dtype.limits[1]
    if least >= 0 and b.in_kernel and fits:
        return _by_squaring(b, base, exponent)
    if least >= 0 and not b.in_kernel and (fits or _largest(b, base, exponent) < dtype.limits[1]):
        is_huge = most > dtype.limits[1]  # a U64, which NumPy cannot take with a signed base
        return (
            _by_squaring(b, base, exponent)
            if is_huge
            else b.map("pow", base, b.cast(exponent, dtype))
        )
    inexact = b.map("pow", b.typed(x, F32), b.typed(y, F32))
    if b.in_kernel:
        b.powers[inexact] = (base, exponent)
    return inexact


def _largest(b: Builder, base: Data, exponent: Data) -> float:
    """On the host, an estimate of the greatest magnitude among the powers."""
    b.reserve(b.common_shape((base, exponent)), F64)
    with np.errstate(over="ignore"):
        powers = np.power(b.known(base), b.known(exponent), dtype=np.float64)
    return float(max(powers.max(initial=0), -powers.min(initial=0)))


def as_integer(b: Builder, x: Numeric, how: Literal["floor", "cast", "exact"]) -> Numeric:
    """A kernel's F32 power of integers, as integers. Any other x comes back as it is."""
    if not isinstance(x, Value) or x not in b.powers:
        return x
    base, exponent = b.powers[x]
    exact, inexact = _by_squaring(b, base, exponent), b.rounded(x)
    dtype, estimate = dtype_of(exact), b.cast(exact, F32)
    error = b.map("abs", b.map("sub", estimate, inexact))
    is_right = b.map("le", error, b.map("mul", b.map("abs", estimate), _F32_ERROR))
    if how == "exact":
        message = f"this power is a fraction, or does not fit in {dtype}"
        b.check(is_right, (message,), "store it in an array of floats")
        return exact
    rough = b.cast(b.map("floor", inexact) if how == "floor" else inexact, dtype)
    return b.map("select", is_right, exact, rough)


def _by_squaring(b: Builder, base: Data, exponent: Data) -> Data:
    """Only powers of -1, 0 and 1 fit beyond an exponent of 63, and for those its parity will do."""
    most = b.bounds(exponent)[1]
    if most > _HIGHEST_EXPONENT:
        capped = b.map("or", b.map("and", exponent, 1), _HIGHEST_EXPONENT - 1)
        exponent = b.map("select", b.map("lt", _HIGHEST_EXPONENT, exponent), capped, exponent)
    result = b.broadcast(b.typed(1, dtype_of(base)), b.common_shape((base, exponent)))
    for bit in range(min(most if most >= 0 else 1, _HIGHEST_EXPONENT).bit_length()):
        base = b.map("mul", base, base) if bit else base
        is_set = b.map("ne", b.map("and", exponent, 1 << bit), 0)
        result = b.map("select", is_set, b.map("mul", result, base), result)
    return result
