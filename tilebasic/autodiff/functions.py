"""The derivative of each elementwise function of `semantics/functions.py`.

An entry has a formula for each operand, in terms of the operands and the result. A formula gives
a factor, or a condition for the lanes in which the factor is 1 and not 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tilebasic.autodiff.gradients import Gradient
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Number, Value
from tilebasic.semantics.dtypes import BOOL


@dataclass(frozen=True)
class Formula:
    """A value with Python's operators. `x("cos")` applies a function to it."""

    b: OpBuilder
    value: Value

    def __call__(self, function: str, *others: "Formula | Number") -> "Formula":
        args = (x.value if isinstance(x, Formula) else x for x in others)
        return Formula(self.b, self.b.map(function, self.value, *args))

    def __add__(self, other: "Formula | Number") -> "Formula":
        return self("add", other)

    def __sub__(self, other: "Formula | Number") -> "Formula":
        return self("sub", other)

    def __mul__(self, other: "Formula | Number") -> "Formula":
        return self("mul", other)

    def __neg__(self) -> "Formula":
        return self("neg")

    def __rtruediv__(self, number: Number) -> "Formula":
        return Formula(self.b, self.b.map("div", number, self.value))

    def number(self, number: Number) -> "Formula":
        return Formula(self.b, self.b.constant(number, self.value.dtype))


class Slopes(NamedTuple):
    of: tuple[Callable[..., Formula | Number] | None, ...]  # None for an operand that has none
    is_steep: bool = False  # a slope may be infinite, or underflow, where the result is finite


def _plain(*slopes: Callable[..., Formula | Number] | None) -> Slopes:
    return Slopes(slopes)


def _steep(*slopes: Callable[..., Formula | Number]) -> Slopes:
    return Slopes(slopes, is_steep=True)


def _share(lesser: Formula, greater: Formula, rival: Formula) -> Formula:
    """For an operand of MIN or MAX. A tie is shared, but a constant wins it: Relu is flat at 0."""
    if ops.constant_of(rival.value) is not None:
        return greater("le", lesser)("not")
    tied = lesser("eq", greater)("select", rival.number(0.5), 1)
    return greater("lt", lesser)("select", 0, tied)


def _bell(x: Formula) -> Formula:
    return (-x * x)("exp") * (2 / math.sqrt(math.pi))


def _over_squares(top: Formula, a: Formula, b: Formula) -> Formula:
    """The squares themselves could overflow or vanish. It is 0 at the origin, as in torch."""
    length = a("hypot", b)
    return length("eq", 0)("select", 0, top("div", length)("div", length))


_LOG_2 = math.log(2)
FLAT = Slopes(())  # constant between its steps

SLOPES: dict[str, Slopes] = {
    "add": _plain(lambda a, b, y: 1, lambda a, b, y: 1),
    "sub": _plain(lambda a, b, y: 1, lambda a, b, y: -1),
    "mul": _plain(lambda a, b, y: b, lambda a, b, y: a),
    "div": _plain(lambda a, b, y: 1 / b, lambda a, b, y: -y * (1 / b)),
    "neg": _plain(lambda x, y: -1),
    "abs": _steep(lambda x, y: x("lt", 0)("select", -1, y("le", 0)("select", 0, y.number(1)))),
    "min": _steep(lambda a, b, y: _share(a, b, b), lambda a, b, y: _share(b, a, a)),
    "max": _steep(lambda a, b, y: _share(b, a, b), lambda a, b, y: _share(a, b, a)),
    "mod": _plain(lambda a, b, y: 1, lambda a, b, y: (y - a)("div", b)("round")),
    "select": _plain(None, lambda c, a, b, y: c, lambda c, a, b, y: c("not")),
    "sqrt": _steep(lambda x, y: 0.5 / y),
    "rsqrt": _steep(lambda x, y: y * y * y * -0.5),
    "exp": _steep(lambda x, y: y),
    "exp2": _steep(lambda x, y: y * _LOG_2),
    "expm1": _steep(lambda x, y: x("exp")),
    "log": _steep(lambda x, y: 1 / x),
    "log2": _steep(lambda x, y: 1 / _LOG_2 / x),
    "log10": _steep(lambda x, y: 1 / math.log(10) / x),
    "log1p": _steep(lambda x, y: 1 / (x + 1)),
    "pow": _steep(
        lambda a, b, y: b("eq", 0)("select", 0, b * a("pow", b - 1)),
        lambda a, b, y: a("eq", 0)("select", 0, y * a("log")),
    ),
    "hypot": _steep(
        lambda a, b, y: y("eq", 0)("select", 0, a("div", y)),
        lambda a, b, y: y("eq", 0)("select", 0, b("div", y)),
    ),
    "sin": _plain(lambda x, y: x("cos")),
    "cos": _plain(lambda x, y: -x("sin")),
    "tan": _plain(lambda x, y: y * y + 1),
    "asin": _steep(lambda x, y: ((-x + 1) * (x + 1))("rsqrt")),
    "acos": _steep(lambda x, y: -((-x + 1) * (x + 1))("rsqrt")),
    "atan": _steep(lambda x, y: 1 / (x * x + 1)),
    "atan2": _steep(
        lambda a, b, y: _over_squares(b, a, b), lambda a, b, y: _over_squares(-a, a, b)
    ),
    "sinh": _steep(lambda x, y: x("cosh")),
    "cosh": _steep(lambda x, y: x("sinh")),
    "tanh": _steep(lambda x, y: -(y * y) + 1),
    "erf": _steep(lambda x, y: _bell(x)),
    "erfc": _steep(lambda x, y: -_bell(x)),
    **dict.fromkeys(("floor", "ceil", "round", "eq", "ne", "lt", "le"), FLAT),
    **dict.fromkeys(("floordiv", "and", "or", "xor", "not", "shl", "shr"), FLAT),
}


def through_map(b: OpBuilder, op: ops.Map, g: Gradient, at: int) -> Gradient:
    slopes = SLOPES[op.function]
    formula = slopes.of[at]
    assert formula
    slope = formula(*(Formula(b, x) for x in (*op.args, op.result)))
    if not isinstance(slope, Formula):
        return g.times(b, slope)
    if slope.value.dtype is BOOL:
        return g.where(b, slope.value)
    return g.times_steep(b, slope.value) if slopes.is_steep else g.times(b, slope.value)
