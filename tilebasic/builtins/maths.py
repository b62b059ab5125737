"""Elementwise functions."""

import math
from functools import partial, reduce
from typing import Any

from tilebasic.builtins.declaration import builtin
from tilebasic.operations import operators
from tilebasic.operations.builder import Builder, element_type
from tilebasic.semantics.dtypes import F64, I64, U64
from tilebasic.values.core import Numeric, Term, dtype_of, is_weak, shape_of


def _float_function(
    name: str, function: str, help: str, argument: str, output: str, **options: Any
) -> None:
    declare = builtin("Maths", f"{name}(x)", help, f"PRINT {name}({argument})", output, **options)
    declare(lambda b, x: operators.maths(b, function, x))


def _rounding(name: str, function: str, help: str, argument: str, output: str) -> None:
    def build(b: Builder, x: Term) -> Numeric:
        x = b.data(x)
        return operators.maths(b, function, x) if dtype_of(x).is_float else x

    builtin("Maths", f"{name}(x)", help, f"PRINT {name}({argument})", output)(build)


@builtin("Maths", "ABS(x)", "The absolute value, in x's type.", "PRINT ABS(-3)", "3")
def absolute(b: Builder, x: Term) -> Numeric:
    return operators.keeping_type(b, "abs", x)


@builtin("Maths", "SGN(x)", "-1, 0 or 1, by x's sign. NaN stays NaN.", "PRINT SGN(-2.5)", "-1")
def sign(b: Builder, x: Term) -> Numeric:
    (x, one), weak = b.unify((x, 1))
    result = b.map("select", b.map("lt", x, 0), b.map("neg", one), x)
    return b.weakened(b.map("select", b.map("lt", 0, x), one, result), weak)


@builtin(
    "Maths",
    "INT(x)",
    "Rounds down, to I64. On integers, INT(a / b) is exactly a \\ b.",
    "PRINT INT(-2.5)",
    "-3",
)
def to_integer(b: Builder, x: Term) -> Numeric:
    return operators.floor_to_integer(b, x)


_rounding("FLOOR", "floor", "Rounds down. A float stays a float.", "-2.5", "-3")
_rounding("CEIL", "ceil", "Rounds up. A float stays a float.", "2.1", "3")


@builtin(
    "Maths",
    "ROUND(x[, digits])",
    "Rounds to the nearest integer, or to that many decimal places, with ties to even. With -2, "
    "it rounds to hundreds.",
    'PRINT ROUND(2.5); " "; ROUND(PI, 2); " "; ROUND(1250, -2)',
    "2 3.14 1200",
)
def to_nearest(b: Builder, x: Term, digits: Term = 0) -> Numeric:
    x, places = b.data(x), b.integer(digits, "ROUND's digits")
    if not dtype_of(x).is_float:
        return x if places >= 0 else _to_multiple(b, x, 10 ** min(-places, 20))
    if not places:
        return operators.maths(b, "round", x)
    (x,), weak = b.unify([x])
    most = 616 if dtype_of(x) is F64 else 76  # digits, in two scales that the type can hold
    count = min(abs(places), most)
    scales = (
        [10.0**count]
        if count <= most // 2
        else [10.0 ** (count // 2), 10.0 ** (count - count // 2)]
    )
    there, back = ("mul", "div") if places > 0 else ("div", "mul")
    scaled = reduce(partial(b.map, there), scales, x)
    rounded = b.map("round", scaled)
    result = reduce(partial(b.map, back), scales, rounded)
    # A number too large for a half to count has no digits to lose, and scaling could only harm it.
    size = b.map("abs", rounded)
    has_fraction = b.map("eq", b.map("sub", b.map("add", size, 0.5), size), 0.5)
    return b.weakened(b.map("select", has_fraction, result, x), weak)


def _to_multiple(b: Builder, x: Numeric, unit: int) -> Numeric:
    """Of an integer, with ties to an even multiple."""
    weak, dtype = is_weak(x), U64 if dtype_of(x) is U64 else I64
    x = b.typed(x, dtype)
    if unit > dtype.limits[1]:
        return b.weakened(b.map("mul", x, 0), weak)
    times, rest = b.map("floordiv", x, unit), b.map("mod", x, unit)
    goes_up = b.map("lt", unit // 2, b.map("add", rest, b.map("and", times, 1)))
    times = b.map("add", times, b.cast(goes_up, dtype))
    return operators.arithmetic(b, "mul", b.weakened(times, weak), unit)


_float_function("SQR", "sqrt", "The square root.", "2.25", "1.5", aliases=("SQRT",))
_float_function("RSQRT", "rsqrt", "1 / SQR(x).", "16", "0.25")
_float_function("EXP", "exp", "e to the power x.", "F32(2)", "7.389056")
_float_function("EXP2", "exp2", "2 to the power x.", "10", "1024")
_float_function("EXPM1", "expm1", "EXP(x) - 1, accurate for x near 0.", "F32(1E-20)", "1E-20")
_float_function("LOG", "log", "The natural logarithm.", "F32(10)", "2.302585")
_float_function("LOG2", "log2", "The logarithm to base 2.", "8", "3")
_float_function("LOG10", "log10", "The logarithm to base 10.", "1000", "3")
_float_function("LOG1P", "log1p", "LOG(1 + x), accurate for x near 0.", "F32(1E-20)", "1E-20")
_float_function("SIN", "sin", "The sine of an angle in radians.", "PI / 2", "1")
_float_function("COS", "cos", "The cosine of an angle in radians.", "PI", "-1")
_float_function("TAN", "tan", "The tangent of an angle in radians.", "PI / 4", "1")
_float_function("ASIN", "asin", "The arcsine, in radians.", "1", "1.5707963267949")
_float_function("ACOS", "acos", "The arccosine, in radians.", "-1", "3.14159265358979")
_float_function("ATN", "atan", "The arctangent, in radians.", "INF", "1.5707963267949")


@builtin(
    "Maths",
    "ATAN2(y, x)",
    "The angle of the point (x, y), from -PI to PI.",
    "PRINT ATAN2(0, -1) / PI",
    "1",
)
def atan2(b: Builder, y: Term, x: Term) -> Numeric:
    return operators.maths(b, "atan2", y, x)


@builtin(
    "Maths",
    "HYPOT(x, y)",
    "SQR(x ^ 2 + y ^ 2), with no overflow or underflow on the way.",
    "PRINT HYPOT(3, 4)",
    "5",
)
def hypot(b: Builder, x: Term, y: Term) -> Numeric:
    return operators.maths(b, "hypot", x, y)


_float_function("SINH", "sinh", "The hyperbolic sine.", "LOG(2)", "0.75")
_float_function("COSH", "cosh", "The hyperbolic cosine.", "LOG(2)", "1.25")
_float_function("TANH", "tanh", "The hyperbolic tangent.", "LOG(2)", "0.6")
_float_function("ERF", "erf", "The error function.", "F32(1)", "0.8427008")
_float_function("ERFC", "erfc", "1 - ERF(x), accurate for large x.", "F32(5)", "1.53746E-12")


@builtin("Maths", "ISNAN(x)", "Whether x is not a number.", "PRINT ISNAN(SQR(-1))", "TRUE")
def isnan(b: Builder, x: Term) -> Term:
    x = b.data(x)
    return operators.binary(b, "<>", x, x)


@builtin("Maths", "ISINF(x)", "Whether x is INF or -INF.", "PRINT ISINF(LOG(0))", "TRUE")
def isinf(b: Builder, x: Term) -> Term:
    x = b.data(x)
    if not dtype_of(x).is_float:
        return isnan(b, x)  # FALSE in every lane
    return operators.binary(b, "=", absolute(b, x), math.inf)


@builtin(
    "Maths",
    "CLAMP(x, low, high)",
    "Limits x to the range from low to high: MIN(MAX(x, low), high).",
    "PRINT CLAMP(ARANGE(5), 1, 3)",
    "1  1  2  3  3",
)
def clamp(b: Builder, x: Term, low: Term, high: Term) -> Numeric:
    return operators.keeping_type(b, "min", operators.keeping_type(b, "max", x, low), high)


@builtin(
    "Maths",
    "WHERE(c, a, b)",
    "For each element, a where c is true and b where it is not. Both are evaluated.",
    "x = ARANGE(4)\nPRINT WHERE(x < 2, x, 9)",
    "0  1  9  9",
)
def where(builder: Builder, c: Term, a: Term, b: Term) -> Numeric:
    operands = [builder.data(x) for x in (c, a, b)]
    builder.common_shape(operands, (c, a, b))
    condition = builder.truth(operands[0])
    choices, weak = builder.unify(operands[1:], widen=False)
    if weak and shape_of(condition):
        choices, weak = [builder.typed(builder.weakened(x)) for x in choices], False
    return builder.weakened(builder.map("select", condition, *choices), weak)


@builtin(
    "Maths",
    "CAST(x, type)",
    "Converts x, as the type's own name does: CAST(x, F16) is F16(x).",
    "PRINT CAST(2.9, TYPEOF(ARANGE(3)))",
    "2",
)
def cast(b: Builder, x: Term, type: Term) -> Term | None:
    return b.call(element_type(type), [x])
