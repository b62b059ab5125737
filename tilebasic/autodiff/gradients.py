"""The gradient of one value, in which a zero stays zero whatever it is multiplied by.

That is what keeps a NaN in an absent lane, or on the side that WHERE discards, out of the result:
those lanes have a gradient of zero. A `select` after each product would be slow, so a gradient
carries the lanes that are `live` along a chain of products, and is cleaned once, at its end:

    g * b * c        select(g <> 0, g * b * c, 0)
"""

from collections.abc import Callable
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Number, Value
from tilebasic.semantics.dtypes import DType


def has_gradient(dtype: DType) -> bool:
    """F8E8M0 holds only powers of two, so it counts as integers do."""
    return dtype.is_float and dtype is not DType.F8E8M0


class Gradient(NamedTuple):
    """In F32, or in F64 for an F64 value."""

    value: Value
    live: Value | None = None  # the other lanes count as zero, and may hold anything

    def clean(self, b: OpBuilder) -> Value:
        return self.value if self.live is None else b.map("select", self.live, self.value, 0)

    def nonzero(self, b: OpBuilder) -> Value:
        return self.live or b.map("ne", self.value, 0)

    def times(self, b: OpBuilder, factor: Value | Number) -> "Gradient":
        number = ops.constant_of(factor) if isinstance(factor, Value) else factor
        if number == 1:
            return self
        product = b.map("neg", self.value) if number == -1 else b.map("mul", self.value, factor)
        is_finite = number is not None and number - number == 0
        return Gradient(product, self.live if is_finite else self.nonzero(b))

    def times_steep(self, b: OpBuilder, factor: Value) -> "Gradient":
        """For a factor that is often 0 or infinite, so that zeros on the way must count too."""
        nonzero = b.map("ne", self.value, 0)
        live = b.map("and", self.live, nonzero) if self.live else nonzero
        return Gradient(b.map("select", live, b.map("mul", self.value, factor), 0))

    def where(self, b: OpBuilder, condition: Value) -> "Gradient":
        return Gradient(self.value, b.map("and", self.nonzero(b), condition))

    def moved(self, move: Callable[[Value], Value]) -> "Gradient":
        return Gradient(move(self.value), self.live and move(self.live))

    def plus(self, b: OpBuilder, other: "Gradient") -> "Gradient":
        for one, another in ((self, other), (other, self)):
            if one.live and _is_same(one.live, another):
                return Gradient(b.map("add", self.value, other.value), one.live)
        return Gradient(b.map("add", self.clean(b), other.clean(b)))


def _is_same(live: Value, other: Gradient) -> bool:
    """Whether `other` has just these live lanes."""
    if live is other.live:
        return True
    tested = _tested(live)
    return tested is not None and tested is (_tested(other.live) if other.live else other.value)


def _tested(live: Value) -> Value | None:
    """x, if it is `x <> 0`."""
    match live.op:
        case ops.Map("ne", (x, zero)) if ops.constant_of(zero) == 0:
            return x
    return None
