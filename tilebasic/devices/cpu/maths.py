"""Vector forms of the functions that LLVM would leave to the C library, one lane at a time.

Each reduces its argument to a short interval, and there uses a polynomial fitted at compile time.
EXP(5) is 2 ** 7 * EXP(0.148): the power of two is written into an exponent's bits.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache

from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.semantics.dtypes import F32, F64, I32, I64, DType

_FRACTION_BITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}
_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4  # few enough bits to multiply exactly
_LOG10_E = Fraction("0.43429448190325182765112891891660508229439700580")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LARGEST_ANGLE = {F32: 1e5, F64: 1e9}  # that is reduced here. With no FMA, it is 1e6 for both.
_LONG_POLYNOMIAL = 10  # terms, from which one chain of FMAs would leave the CPU waiting


def _series(coefficient: Callable[[int], float]) -> Callable[[float], float]:
    """For a curve whose closed form would lose digits by cancellation."""
    return lambda x: math.fsum(coefficient(k) * x**k for k in range(20))


def _scaled_erfc(u: float) -> float:
    """ERFC(x) * EXP(x ^ 2) / t, where t = u + 0.5 = 4 / (x + 4). It is nearly a straight line."""
    x = 4 / (u + 0.5) - 4
    lost = float(Fraction(x) ** 2 - Fraction(x * x))
    return math.erfc(x) * math.exp(x * x) * (1 + lost) / (u + 0.5)


# Each is a curve, the interval that it is needed on, and the degree for F32 and for F64.
# Those of s are what follows the first term of an odd or even function, and s is x squared.
_CURVES: dict[str, tuple[Callable[[float], float], float, float, int, int]] = {
    "expm1/x": (lambda x: math.expm1(x) / x, -_LN2 / 2, _LN2, 5, 11),
    "exp, from x ^ 2 on": (_series(lambda k: 1 / math.factorial(k + 2)), -_LN2 / 2, _LN2, 5, 11),
    "atanh": (_series(lambda k: 1 / (2 * k + 3)), 0, 0.0295, 2, 6),
    "atanh, finely": (_series(lambda k: 1 / (2 * k + 3)), 0, 0.0295, 3, 7),
    "sinh": (_series(lambda k: 1 / math.factorial(2 * k + 3)), 0, 1, 2, 6),
    "sin": (_series(lambda k: -((-1) ** k) / math.factorial(2 * k + 3)), 0, 0.617, 2, 5),
    "cos": (_series(lambda k: -((-1) ** k) / math.factorial(2 * k + 2)), 0, 0.617, 3, 6),
    "atan": (lambda s: (math.atan(s**0.5) / s**0.5 - 1) / s, 0, 1, 8, 19),
    "erf": (lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6, 11),
    "log erfc": (lambda x: math.log(math.erfc(x + 1)), 0, 3, 8, 0),
    "erfc": (_scaled_erfc, 4 / 30.6 - 0.5, 0.5, 9, 20),
}


@cache
def _coefficients(curve: str, is_double: bool) -> list[float]:
    """Of the polynomial that meets the curve at Chebyshev's points, found in exact arithmetic."""
    function, low, high, *degrees = _CURVES[curve]
    count = degrees[is_double] + 1
    points = [
        low + (high - low) * math.sin(math.pi * (k + 0.5) / count / 2) ** 2 for k in range(count)
    ]
    xs, differences = list(map(Fraction, points)), [Fraction(function(x)) for x in points]
    for order in range(1, count):  # Newton's divided differences
        for k in range(count - 1, order - 1, -1):
            differences[k] = (differences[k] - differences[k - 1]) / (xs[k] - xs[k - order])
    found: list[Fraction] = []
    for x, difference in zip(xs[::-1], differences[::-1], strict=True):
        found = [
            a - x * b for a, b in zip([difference, *found], [*found, Fraction(0)], strict=True)
        ]
    return list(map(float, found))


def _fitted(curve: str, x: Vector) -> Vector:
    return _polynomial(_coefficients(curve, x.dtype is F64), x)


def _polynomial(coefficients: list[float], x: Vector) -> Vector:
    *lower, top = coefficients
    if len(lower) >= _LONG_POLYNOMIAL:
        square = x * x
        even, odd = (_polynomial(coefficients[first::2], square) for first in (0, 1))
        return odd.times_plus(x, even)
    total = x.like(top)
    for coefficient in reversed(lower):
        total = total.times_plus(x, coefficient)
    return total


def _halves(x: Vector) -> tuple[Vector, Vector]:
    """Their sum is x, and each has few enough bits to multiply exactly."""
    high = (x.bits & -1 << _FRACTION_BITS[x.dtype] // 2 + 1).view(x.dtype)
    return high, x - high


def _product(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The rounded product, and what the rounding lost."""
    rounded = a * b
    if a.code.has_fma:
        return rounded, a.times_plus(b, -rounded)
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return rounded, a1 * b1 - rounded + a1 * b2 + a2 * b1 + a2 * b2


def _sum(larger: Vector, smaller: Vector) -> tuple[Vector, Vector]:
    """The same for a sum."""
    rounded = larger + smaller
    return rounded, larger - rounded + smaller


def _odd(curve: str, x: Vector) -> Vector:
    square = x * x
    return (x * square).times_plus(_fitted(curve, square), x)


def _with_sign(size: Vector, of: Vector) -> Vector:
    return size.intrinsic("copysign", of)


def _is_negative(x: Vector) -> Vector:
    """-0 is."""
    return x.view(I32 if x.dtype is F32 else I64) < 0


# ---------------------------------------------------------------- exponentials


def _split(x: Vector, natural: bool, lowered: int = 0) -> tuple[Vector, Vector, Vector]:
    """The power of e, or of 2, is 2 ** n * e ** rest. Gives 2 ** (n - lowered), n, and rest.

    For e, rest still lacks `-n * _LN2_LOW`. Too small an n gives 0 rather than a subnormal, which
    would slow all that follows. Too large an n is left to the rest, whose polynomial overflows.
    """
    bias, fraction = _BIAS[x.dtype], _FRACTION_BITS[x.dtype]
    unit = _LN2 if natural else 1.0
    x = x.at_least((lowered - bias) * unit)
    rounder = 1.5 * 2.0**fraction + bias - lowered  # leaves the biased n in the low bits
    shifted = x.times_plus(1 / unit, rounder).at_most(rounder + bias + lowered)
    n = shifted - rounder
    rest = n.times_plus(-_LN2_HIGH, x) if natural else (x - n) * _LN2
    return (shifted.bits << fraction).view(x.dtype), n, rest


def exp(x: Vector, natural: bool = True, halved: bool = False) -> Vector:
    scale, n, rest = _split(x, natural, int(halved))
    rest = n.times_plus(-_LN2_LOW, rest) if natural else rest
    return rest.times_plus(_fitted("expm1/x", rest), 1) * scale


def _exp_of_sum(x: Vector, small: Vector) -> Vector:
    """Rounded only once, to all intents, so that a result which can be exact is."""
    scale, n, rest = _split(x.at_most((_BIAS[x.dtype] + 2) * _LN2), True)
    rest, small = _sum(rest, n.times_plus(-_LN2_LOW, small))
    head, lost = _sum(x.like(1), rest)
    tail = (rest * rest).times_plus(
        _fitted("exp, from x ^ 2 on", rest), small.times_plus(head, lost)
    )
    return (head + tail) * scale


def expm1(x: Vector) -> Vector:
    scale, n, rest = _split(x, True)
    rest = n.times_plus(-_LN2_LOW, rest)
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
    if x.dtype is F32:
        tail = exp(_fitted("log erfc", abs(x).at_most(4) - 1))
    else:
        size = abs(x).at_most(6)
        tail = exp(-size * size) * _erfc_factor(size)
    return (abs(x) < 1).choose(x * _fitted("erf", x * x), _with_sign(1 - tail, x))


def _erfc_factor(x: Vector) -> Vector:
    t = 4 / (x + 4)
    return t * _fitted("erfc", t - 0.5)


def erfc(x: Vector) -> Vector:
    """EXP would magnify the rounding of the square."""
    size = abs(x).at_most(27)
    tail = _exp_of_sum(*_product(-size, size)) * _erfc_factor(size)
    return (x < 0).choose(2 - tail, x.equals(0).choose(1, tail))


# ---------------------------------------------------------------- logarithms


def _unscaled(x: Vector) -> tuple[Vector, Vector]:
    """x is 2 ** n times a number between the roots of a half and of 2. Gives n, and that."""
    bias, fraction = _BIAS[x.dtype], _FRACTION_BITS[x.dtype]
    is_tiny = x < 2.0 ** (1 - bias)
    bits = is_tiny.choose(x * 2.0**fraction, x).bits
    root, counter = x.like(math.sqrt(0.5)).bits, x.like(2.0**fraction)
    moved = bits + x.like(1).bits - root
    n = (moved >> fraction | counter.bits).view(x.dtype)  # the counter plus the biased n
    n -= is_tiny.choose(x.like(2.0**fraction + bias + fraction), 2.0**fraction + bias)
    return n, ((moved & (1 << fraction) - 1) + root).view(x.dtype)


def _or_special_log(x: Vector, result: Vector) -> Vector:
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log(x: Vector, natural: bool = True) -> Vector:
    n, near_one = _unscaled(x)
    half = _odd("atanh", (near_one - 1) / (near_one + 1))
    result = n.times_plus(_LN2, half + half) if natural else half.times_plus(2 / _LN2, n)
    return _or_special_log(x, result)


def _log_times(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """y * LOG(x) as a sum of two, with about 7 bits more than one has. x is finite and above 0."""
    n, near_one = _unscaled(x)
    above, below = near_one - 1, near_one + 1
    ratio = above / below
    back, lost = _product(ratio, below)
    remainder = (below - 1 - near_one).times_plus(ratio, above - back - lost)
    square, twice = ratio * ratio, ratio + ratio
    small = n.times_plus(_LN2_LOW, remainder * (square + 1 - ratio))
    head, lost = _sum(n * _LN2_HIGH, twice)
    tail = (twice * square).times_plus(_fitted("atanh, finely", square), small + lost)
    head, tail = _sum(head, tail)
    head, lost = _product(head, y)
    return head, tail.times_plus(y, lost)


def log10(x: Vector) -> Vector:
    """Exact for a power of ten."""
    factor = float(x.dtype.numpy.type(_LOG10_E))
    head, tail = _log_times(x, x.like(factor))
    return _or_special_log(x, head + head.times_plus(float(_LOG10_E / Fraction(factor) - 1), tail))


def log1p(x: Vector) -> Vector:
    """What the sum loses to rounding comes back through the logarithm's slope."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return log(total) + ((total > 0) & (total < math.inf)).choose(lost, 0)


def power(x: Vector, y: Vector) -> Vector:
    """The logarithm's error is multiplied by the exponent, so it needs the extra bits."""
    bound = 2.0 ** (_BIAS[x.dtype] // 2)  # a greater exponent gives the same: 0, 1 or infinity
    head, tail = _log_times(abs(x), y.at_most(bound).at_least(-bound))
    tail = (abs(head) < 1000).choose(tail, 0)
    result = Variable(_exp_of_sum(head, tail))
    with x.code.when((~((x > 0) & (x < math.inf)) | y.is_nan()).any()):
        is_extreme = x.equals(0) | abs(x).equals(math.inf)
        extreme = (x.equals(0) ^ (y < 0)).choose(0, x.like(math.inf))
        size = (is_extreme & ~y.is_nan()).choose(extreme, x.is_nan().choose(x, result.value))
        is_integer = y.intrinsic("floor").equals(y)
        is_odd = is_integer & (y * 0.5).intrinsic("floor").differs(y * 0.5)
        signed = is_odd.choose(_with_sign(size, x), size)
        signed = ((x < 0) & (x > -math.inf) & ~is_integer).choose(math.nan, signed)
        result.value = (y.equals(0) | x.equals(1)).choose(1, signed)
    return result.value


def remainder(x: Vector, y: Vector) -> Vector:
    """C's `fmod`. An FMA gives it exactly, while the quotient is an integer that a float holds."""
    if not x.code.has_fma or x.width == y.width == 1:
        return x % y
    quotient = (abs(x) / abs(y)).intrinsic("floor")
    rest = (-quotient).times_plus(abs(y), abs(x))
    result = Variable(_with_sign((rest < 0).choose(rest + abs(y), rest), x))
    is_exact = (quotient < 2.0 ** _FRACTION_BITS[x.dtype]) & (abs(y) < math.inf)
    with x.code.when((~is_exact).any(), rarely=True):
        result.value = x % y
    return result.value


# ---------------------------------------------------------------- angles


def _parts_of_half_pi(dtype: DType, has_fma: bool) -> Iterator[float]:
    """With no FMA, all but the last are short enough to multiply exactly.

    Each is rounded down, so that the next is positive and subtracting 0 of them keeps a -0.
    """
    left = _HALF_PI
    for bits in (32, 65, 120):
        scale = 2 ** (_FRACTION_BITS[dtype] + 1 - math.frexp(left)[1] if has_fma else bits)
        part = math.floor(left * scale) / scale
        left -= Fraction(part)
        yield part


def circular(function: str, x: Vector) -> Vector:
    """SIN, COS or TAN, of what is left after some quarter turns."""
    has_fma = x.code.has_fma
    rest = x if has_fma else cast(x, F64)
    rounder = 1.5 * 2.0 ** _FRACTION_BITS[rest.dtype]
    shifted = rest.times_plus(2 / math.pi, rounder)
    quarters = shifted - rounder
    for part in _parts_of_half_pi(rest.dtype, has_fma):
        rest = quarters.times_plus(-part, rest)
    rest = cast(rest, x.dtype)
    quarter = shifted.bits.resize(x.bits.dtype) + int(function == "cos")
    square = rest * rest
    sine = _with_sign(_odd("sin", rest), rest)
    cosine = square.times_plus(_fitted("cos", square), 1)
    is_odd = _is_negative((quarter << x.dtype.bits - 1).view(x.dtype))
    if function == "tan":
        near = is_odd.choose(-cosine, sine) / is_odd.choose(sine, cosine)
    else:
        near = (is_odd.choose(cosine, sine).bits ^ quarter >> 1 << x.dtype.bits - 1).view(x.dtype)
    result, is_far = Variable(near), abs(x) > (_LARGEST_ANGLE[x.dtype] if has_fma else 1e6)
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


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "expm1": lambda x: _with_sign(expm1(x), x),
    "log1p": lambda x: _with_sign(log1p(x), x),
    "hypot": hypot,
    "exp": exp,
    "exp2": lambda x: exp(x, natural=False),
    "log": log,
    "log2": lambda x: log(x, natural=False),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "pow": power,
    "sin": lambda x: circular("sin", x),
    "cos": lambda x: circular("cos", x),
    "tan": lambda x: circular("tan", x),
    "atan": lambda x: atan2(x, x.like(1)),
    "atan2": atan2,
    "erf": erf,
    "erfc": erfc,
    "log10": log10,
    "asin": lambda x: atan2(x, _other_leg(x)),
    "acos": lambda x: atan2(_other_leg(x), x),
}
