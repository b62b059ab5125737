"""Elementwise functions."""

import math
from typing import Any

from tilebasic.builtins.declaration import builtin
from tilebasic.operations import operators
from tilebasic.operations.builder import Builder, element_type
from tilebasic.values.core import Numeric, Term, dtype_of, shape_of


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
_rounding("ROUND", "round", "Rounds to the nearest integer, with ties to even.", "2.5", "2")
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
