"""The elementwise functions that Tile IR lacks, as formulas in those that it has.

Each keeps its relative accuracy where the obvious formula would cancel. For example, with
u = 1 + x rounded, LOG1P(x) is LOG(u) * x / (u - 1): the quotient undoes the rounding of u.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Value
from tilebasic.semantics.dtypes import F32, I32, I64

_ERFC_FIT, _ERFC_IS_ZERO = 26.5, 28.0  # it is subnormal in F64 from the first on


def _with_sign(b: OpBuilder, size: Value, x: Value) -> Value:
    bits = I32 if x.dtype is F32 else I64
    sign = b.map("and", b.bitcast(x, bits), bits.limits[0])
    return b.bitcast(b.map("or", b.bitcast(size, bits), sign), x.dtype)


def _round(b: OpBuilder, x: Value) -> Value:
    f, unit, size = b.map, 2.0 ** np.finfo(x.dtype.numpy).nmant, b.map("abs", x)
    return f(
        "select", f("lt", size, unit), _with_sign(b, f("sub", f("add", size, unit), unit), x), x
    )


def _log1p(b: OpBuilder, x: Value) -> Value:
    f, u = b.map, b.map("add", x, 1)
    is_plain = f("or", f("eq", u, 1), f("eq", u, math.inf))
    return f("select", is_plain, x, f("mul", f("log", u), f("div", x, f("sub", u, 1))))


def _expm1(b: OpBuilder, x: Value) -> Value:
    f, half = b.map, b.map("mul", x, 0.5)
    near = f("mul", f("mul", f("sinh", half), 2), f("exp", half))
    return f("select", f("lt", f("abs", x), 1), near, f("sub", f("exp", x), 1))


def _cosine(b: OpBuilder, sine: Value) -> Value:
    return b.map("sqrt", b.map("mul", b.map("sub", 1, sine), b.map("add", sine, 1)))


def _hypot(b: OpBuilder, x: Value, y: Value) -> Value:
    f, sizes = b.map, (b.map("abs", x), b.map("abs", y))
    large = f("max", *sizes)
    ratio = f("div", f("min", *sizes), f("select", f("eq", large, 0), 1, large))
    length = f("mul", large, f("sqrt", f("add", f("mul", ratio, ratio), 1)))
    return f("select", f("or", *(f("eq", size, math.inf) for size in sizes)), math.inf, length)


def _erf(b: OpBuilder, x: Value) -> Value:
    f, size = b.map, b.map("abs", x)
    far = _with_sign(b, f("sub", 1, _erfc_from_one(b, size)), x)
    return f("select", f("lt", size, 1), _erf_below_one(b, x), far)


def _erfc(b: OpBuilder, x: Value) -> Value:
    f, size = b.map, b.map("abs", x)
    tail = _erfc_from_one(b, size)
    far = f("select", f("lt", x, 0), f("sub", 2, tail), tail)
    return f("select", f("lt", size, 1), f("sub", 1, _erf_below_one(b, x)), far)


def _erf_below_one(b: OpBuilder, x: Value) -> Value:
    degree = 6 if x.dtype is F32 else 12
    return b.map("mul", x, _fitted(b, _erf_over_x, b.map("mul", x, x), 0.0, degree))


def _erfc_from_one(b: OpBuilder, x: Value) -> Value:
    f, x = b.map, b.map("min", x, _ERFC_IS_ZERO)
    inverse, short = f("div", 1, x), f("mul", f("floor", f("mul", x, 64)), 1 / 64)
    # EXP(-x * x), with a square that is exact and a small correction.
    correction = f("exp", f("mul", f("sub", short, x), f("add", short, x)))
    scaled = _fitted(b, _scaled_erfc, inverse, 1 / _ERFC_FIT, 10 if x.dtype is F32 else 28)
    factor = f("mul", f("mul", scaled, inverse), correction)
    return f("mul", factor, f("exp", f("neg", f("mul", short, short))))


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _scaled_erfc(inverse: float) -> float:
    x = 1 / inverse
    short = math.floor(x * 64) / 64
    return x * math.erfc(x) * math.exp(short * short) * math.exp((x - short) * (x + short))


def _fitted(
    b: OpBuilder, function: Callable[[float], float], x: Value, low: float, degree: int
) -> Value:
    """A polynomial that is close to the function, for x from `low` to 1."""
    f, (*rest, last) = b.map, _coefficients(function, low, degree)
    centred = f("add", f("mul", x, 2 / (1 - low)), (1 + low) / (low - 1))
    total = b.constant(last, x.dtype, x.shape)
    for coefficient in reversed(rest):
        total = f("add", f("mul", total, centred), coefficient)
    return total


@cache
def _coefficients(function: Callable[[float], float], low: float, degree: int) -> list[float]:
    """Lowest first, for an argument that runs from -1 at `low` to 1 at 1."""
    fit = Chebyshev.interpolate(np.vectorize(function), degree, [low, 1])
    return list(map(float, Chebyshev(fit.coef).convert(kind=Polynomial).coef))


FORMULAS: dict[str, Callable[..., Value]] = {
    "round": _round,
    "log10": lambda b, x: b.map("mul", b.map("log", x), 1 / math.log(10)),
    "log1p": _log1p,
    "expm1": _expm1,
    "atan": lambda b, x: b.map("atan2", x, 1),
    "asin": lambda b, x: b.map("atan2", x, _cosine(b, x)),
    "acos": lambda b, x: b.map("atan2", _cosine(b, x), x),
    "hypot": _hypot,
    "erf": _erf,
    "erfc": _erfc,
}
