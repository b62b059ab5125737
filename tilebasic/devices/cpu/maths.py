"""Vector forms of the functions that LLVM would leave to the C library, one lane at a time.

Each reduces its argument to a short interval, and there uses a polynomial fitted at compile time.
EXP(5) is 2 ** 7 * EXP(0.148): the power of two is written into an exponent's bits.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.semantics.dtypes import F32, F64, I32, I64

_FRACTION_BITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}
_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4  # few enough bits to multiply exactly
_HALF_PI_HIGH, _HALF_PI_LOW = 1.5707963267341256, 6.077100506506192e-11
_LARGEST_REDUCED_ANGLE = 1e6

# Each is a curve, the interval that it is needed on, and the degree for F32 and for F64.
# Those of a square root are the odd or even part of a function, and take x squared.
_CURVES: dict[str, tuple[Callable[[float], float], float, float, int, int]] = {
    "expm1/x": (lambda x: math.expm1(x) / x, -_LN2 / 2, _LN2, 5, 11),
    "atanh": (lambda s: (math.atanh(s**0.5) / s**0.5 - 1) / s, 0, 0.0295, 2, 6),
    "sinh": (lambda s: (math.sinh(s**0.5) / s**0.5 - 1) / s, 0, 1, 2, 6),
    "sin": (lambda s: (math.sin(s**0.5) / s**0.5 - 1) / s, 0, 0.617, 2, 0),
    "cos": (lambda s: (math.cos(s**0.5) - 1) / s, 0, 0.617, 3, 0),
    "atan": (lambda s: (math.atan(s**0.5) / s**0.5 - 1) / s, 0, 1, 8, 0),
    "erf": (lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6, 0),
    "log erfc": (lambda x: math.log(math.erfc(x + 1)), 0, 3, 8, 0),
    "erfc": (lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t, 0.16, 1, 9, 0),
}


@cache
def _coefficients(curve: str, is_double: bool) -> list[float]:
    function, low, high, *degrees = _CURVES[curve]
    fit = np.polynomial.Chebyshev.interpolate(
        np.vectorize(function), degrees[is_double], [low, high]
    )
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _fitted(curve: str, x: Vector) -> Vector:
    *lower, top = _coefficients(curve, x.dtype is F64)
    total = x.like(top)
    for coefficient in reversed(lower):
        total = total.times_plus(x, coefficient)
    return total


def _odd(curve: str, x: Vector) -> Vector:
    square = x * x
    return (x * square).times_plus(_fitted(curve, square), x)


def _with_sign(size: Vector, of: Vector) -> Vector:
    return size.intrinsic("copysign", of)


def _is_negative(x: Vector) -> Vector:
    """-0 is."""
    return x.view(I32 if x.dtype is F32 else I64) < 0


# ---------------------------------------------------------------- exponentials


def _split(x: Vector, natural: bool, lowered: int) -> tuple[Vector, Vector]:
    """The power of e, or of 2, is 2 ** n * e ** rest. Gives 2 ** (n - lowered), and rest.

    Too small an n gives 0 rather than a subnormal, which would slow all that follows.
    Too large an n is left to the rest, whose polynomial then overflows.
    """
    bias, fraction = _BIAS[x.dtype], _FRACTION_BITS[x.dtype]
    unit = _LN2 if natural else 1.0
    x = x.at_least((lowered - bias) * unit)
    rounder = 1.5 * 2.0**fraction + bias - lowered  # leaves the biased n in the low bits
    shifted = x.times_plus(1 / unit, rounder).at_most(rounder + bias + lowered)
    n = shifted - rounder
    rest = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x)) if natural else (x - n) * _LN2
    return (shifted.bits << fraction).view(x.dtype), rest


def exp(x: Vector, natural: bool = True, halved: bool = False) -> Vector:
    scale, rest = _split(x, natural, int(halved))
    return rest.times_plus(_fitted("expm1/x", rest), 1) * scale


def expm1(x: Vector) -> Vector:
    scale, rest = _split(x, True, 0)
    return (rest * _fitted("expm1/x", rest)).times_plus(scale, scale - 1)


def tanh(x: Vector) -> Vector:
    grown = expm1(abs(x).at_most(20) * 2)
    return _with_sign(grown / (grown + 2), x)


def sinh(x: Vector) -> Vector:
    half = exp(abs(x), halved=True)
    return _with_sign((abs(x) < 1).choose(_odd("sinh", x), half - 0.25 / half), x)


def cosh(x: Vector) -> Vector:
    half = exp(abs(x), halved=True)
    return half + 0.25 / half


def erf(x: Vector) -> Vector:
    far = 1 - exp(_fitted("log erfc", abs(x).at_most(4) - 1))
    return (abs(x) < 1).choose(x * _fitted("erf", x * x), _with_sign(far, x))


def erfc(x: Vector) -> Vector:
    """Of F32. EXP(-x ^ 2) is in F64, as it would magnify the rounding of the square."""
    size = abs(x).at_most(10.5)
    wide, t = cast(size, F64), 2 / (size + 2)
    tail = cast(exp(-wide * wide) * cast(t * _fitted("erfc", t), F64), F32)
    return (x < 0).choose(2 - tail, x.equals(0).choose(1, tail))


# ---------------------------------------------------------------- logarithms


def log(x: Vector, natural: bool = True) -> Vector:
    bias, fraction = _BIAS[x.dtype], _FRACTION_BITS[x.dtype]
    is_tiny = x < 2.0 ** (1 - bias)
    bits = is_tiny.choose(x * 2.0**fraction, x).bits
    # x is 2 ** n times a number between the roots of a half and of 2.
    root = x.like(math.sqrt(0.5)).bits
    moved = bits + x.like(1).bits - root
    near_one = ((moved & (1 << fraction) - 1) + root).view(x.dtype)
    n = cast((moved >> fraction).resize(I32), x.dtype)
    n -= is_tiny.choose(x.like(bias + fraction), bias)
    half = _odd("atanh", (near_one - 1) / (near_one + 1))
    result = n.times_plus(_LN2, half + half) if natural else half.times_plus(2 / _LN2, n)
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Vector) -> Vector:
    """What the sum loses to rounding comes back through the logarithm's slope."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return log(total) + ((total > 0) & (total < math.inf)).choose(lost, 0)


def power(x: Vector, y: Vector) -> Vector:
    """Of F32, by way of F64: the logarithm's error is multiplied by the exponent."""
    size = cast(exp(log(cast(abs(x), F64), False) * cast(y, F64), False), F32)
    size = (abs(x).equals(1) & ~y.is_nan()).choose(1, size)
    is_integer = y.intrinsic("floor").equals(y)
    is_odd = is_integer & (y * 0.5).intrinsic("floor").differs(y * 0.5)
    signed = is_odd.choose(_with_sign(size, x), size)
    result = ((x < 0) & (x > -math.inf) & ~is_integer).choose(math.nan, signed)
    return (y.equals(0) | x.equals(1)).choose(1, result)


# ---------------------------------------------------------------- angles


def circular(function: str, x: Vector) -> Vector:
    """SIN, COS or TAN of F32."""
    wide, rounder = cast(x, F64), 1.5 * 2.0**52
    shifted = wide.times_plus(2 / math.pi, rounder)
    quarters = shifted - rounder
    rest = cast(quarters.times_plus(-_HALF_PI_LOW, quarters.times_plus(-_HALF_PI_HIGH, wide)), F32)
    quarter = shifted.bits.resize(I32) + int(function == "cos")
    square = rest * rest
    sine = _with_sign(_odd("sin", rest), rest)
    cosine = square.times_plus(_fitted("cos", square), 1)
    is_odd = (quarter & 1).differs(0)
    if function == "tan":
        near = is_odd.choose(-cosine, sine) / is_odd.choose(sine, cosine)
    else:
        size = is_odd.choose(cosine, sine)
        near = (quarter & 2).differs(0).choose(-size, size)
    result, is_far = Variable(near), abs(x) > _LARGEST_REDUCED_ANGLE
    with x.code.when(is_far.any(), rarely=True):
        result.value = is_far.choose(x.intrinsic(function), near)
    return result.value


def atan2(y: Vector, x: Vector) -> Vector:
    is_steep = abs(y) > abs(x)
    ratio = is_steep.choose(abs(x), abs(y)) / is_steep.choose(abs(y), abs(x))
    ratio = abs(x).equals(abs(y)).choose(x.equals(0).choose(x.like(0), 1), ratio)
    angle = _odd("atan", ratio)
    angle = is_steep.choose(math.pi / 2 - angle, angle)
    return _with_sign(_is_negative(x).choose(math.pi - angle, angle), y)


def _other_leg(x: Vector) -> Vector:
    """Of a right triangle whose hypotenuse is 1."""
    return ((1 - x) * (x + 1)).intrinsic("sqrt")


def hypot(x: Vector, y: Vector) -> Vector:
    """Numbers whose squares would be out of range are first scaled by a power of two."""
    limit, size = 2.0 ** (_BIAS[x.dtype] * 2 // 5), abs(x).at_least(abs(y))
    scale = (size > limit).choose(limit**-2, (size < 1 / limit).choose(x.like(limit**2), 1))
    across, up = x * scale, y * scale
    length = across.times_plus(across, up * up).intrinsic("sqrt") / scale
    return (abs(x).equals(math.inf) | abs(y).equals(math.inf)).choose(math.inf, length)


ANY_FLOAT: dict[str, Callable[..., Vector]] = {
    "expm1": expm1,
    "log1p": log1p,
    "hypot": hypot,
    "exp": exp,
    "exp2": lambda x: exp(x, natural=False),
    "log": log,
    "log2": lambda x: log(x, natural=False),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
}
F32_ONLY: dict[str, Callable[..., Vector]] = {
    "pow": power,
    "sin": lambda x: circular("sin", x),
    "cos": lambda x: circular("cos", x),
    "tan": lambda x: circular("tan", x),
    "atan": lambda x: atan2(x, x.like(1)),
    "atan2": atan2,
    "erf": erf,
    "erfc": erfc,
    "log10": lambda x: cast(log(cast(x, F64)) * (1 / math.log(10)), F32),
    "asin": lambda x: atan2(x, _other_leg(x)),
    "acos": lambda x: atan2(_other_leg(x), x),
}
