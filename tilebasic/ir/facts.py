"""What is known of integer values: ranges, divisibility, and order among them.

If `i` counts from 0 to 9, then `64 * i` lies between 0 and 576, and 64 divides it. Where ranges do
not settle an order, the difference is written as a linear sum, and its terms are replaced by their
bounds: in a loop that stops below `n`, `i + 1 <= n` holds because `i` is at most `n - 1`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Value
from tilebasic.ir.threads import ThreadIndex
from tilebasic.semantics.dtypes import I32, I64, DType

ANY_POWER = 1 << 64  # what divides 0
_PROOF_DEPTH = 3
_FORM_DEPTH = 24


class ValueRange(NamedTuple):
    """Holds for every lane. `divisor` is a power of two."""

    low: int
    high: int
    divisor: int = 1

    def fits(self, dtype: DType) -> bool:
        low, high = dtype.limits
        return low <= self.low and self.high <= high


# A sum of scalars, each times an integer. The key None stands for 1.
Linear = dict[Value | None, int]
_Term = TypeVar("_Term")


def combined(left: dict[_Term, int], right: dict[_Term, int], scale: int = 1) -> dict[_Term, int]:
    total = dict(left)
    for term, factor in right.items():
        total[term] = total.get(term, 0) + scale * factor
    return {term: factor for term, factor in total.items() if factor}


class Facts:
    """Answers for values whose ops are built. A counter is known once `count` has been told."""

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._ranges: dict[Value, ValueRange] = {}
        self._counters: dict[Value, tuple[Value | None, Value]] = {}
        self._wrapping: set[Value] = set()
        for scalar in kernel.scalars if kernel else ():
            if scalar.value.dtype.is_integer:
                low, high = scalar.value.dtype.limits
                low = low if scalar.low is None else scalar.low
                high = high if scalar.high is None else scalar.high
                self._ranges[scalar.value] = ValueRange(low, high, scalar.divisor)

    @classmethod
    def of(cls, kernel: Kernel) -> "Facts":
        facts = cls(kernel)
        for coordinate, extent in zip(kernel.body.args, kernel.grid, strict=True):
            facts.count(coordinate, None, extent)
        for op in kernel.walk():
            if isinstance(op, ops.For):
                facts.count(op.body.args[0], op.start, op.stop)
            for result in op.results:
                facts.learn(result)
        return facts

    def learn(self, value: Value) -> None:
        """Work a value out now. Done in program order, this keeps the recursion shallow."""
        if not value.dtype.is_float:
            self.range(value)

    def count(self, counter: Value, start: Value | None, stop: Value) -> None:
        """`counter` runs from `start` (or 0) to just below `stop`."""
        low = self.range(start).low if start else 0
        if isinstance(stop.op, ops.Map) and stop.op.function == "max":
            # The loop runs only if the other operand is the greater.
            others = [arg for arg in stop.op.args if self.range(arg).high > low]
            stop = others[0] if len(others) == 1 else stop
        high = max(low, self.range(stop).high - 1)
        self._ranges[counter] = ValueRange(low, high, ANY_POWER if low == high == 0 else 1)
        self._counters[counter] = (start, stop)

    def range(self, value: Value) -> ValueRange:
        if value not in self._ranges:
            found = self._derive(value)
            if found is None or not found.fits(value.dtype):
                self._wrapping.add(value)
                found = ValueRange(*value.dtype.limits, found.divisor if found else 1)
            self._ranges[value] = found
        return self._ranges[value]

    def range_of_sum(self, source: Value, op: ops.Reduce | ops.Scan) -> ValueRange:
        """Holds for the partial sums too."""
        axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,)
        count, (low, high, divisor) = math.prod(source.shape[at] for at in axes), self.range(source)
        return ValueRange(min(low, low * count), max(high, high * count), divisor)

    def divides(self, divisor: int, value: Value) -> bool:
        return self.range(value).divisor % divisor == 0

    def is_nonzero(self, value: Value) -> bool:
        """Ranges aside, it knows `x OR 1` and `WHERE(x = 0, 1, x)`."""
        known = self.range(value)
        if known.low > 0 or known.high < 0:
            return True
        match value.op:
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                return self.is_nonzero(source)
            case ops.Cast(source) if (
                source.dtype.is_integer and source.dtype.bits <= value.dtype.bits
            ):
                return self.is_nonzero(source)
            case ops.Map("or", args):
                return any(map(ops.constant_of, args))
            case ops.Map("select", (Value(op=ops.Map("eq" | "ne" as test, (x, zero))), yes, no)):
                at_zero, otherwise = (yes, no) if test == "eq" else (no, yes)
                is_tested = otherwise is x and ops.constant_of(zero) == 0
                return is_tested and bool(ops.constant_of(at_zero))
        return False

    def fits_32_bits(self, *values: Value) -> bool:
        return all(self.range(value).fits(I32) for value in values)

    def at_most(self, left: Value, right: Value, slack: int = 0) -> bool:
        """Whether `left + slack <= right` is certain, in every lane."""
        if self.range(left).high + slack <= self.range(right).low:
            return True
        if left.dtype is not I64:
            return False
        gap = combined(self.linear(right), self.linear(left), -1)
        return self._is_never_negative(combined(gap, {None: slack}, -1), _PROOF_DEPTH)

    def difference(self, left: Value, right: Value) -> int | None:
        """`left - right` of two I64s, if it is a constant."""
        gap = combined(self.linear(left), self.linear(right), -1)
        return None if any(gap) else gap.get(None, 0)

    def _derive(self, value: Value) -> ValueRange | None:
        match value.op:
            case ops.Constant(number):
                number = int(number)
                return ValueRange(number, number, number & -number or ANY_POWER)
            case ops.Iota(length) | ThreadIndex(length):
                return ValueRange(0, length - 1, 1 if length > 1 else ANY_POWER)
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                return self.range(source)
            case ops.Take(source) | ops.Cast(source) if not source.dtype.is_float:
                return self.range(source) if value.dtype.is_integer else None
            case ops.Reduce((source,), _, "min" | "max"):
                return self.range(source)
            case ops.Reduce((source,), _, "add") | ops.Scan((source,), _, "add"):
                return self.range_of_sum(source, value.op)
            case ops.Map(function, args) if value.dtype.is_integer:
                return _range_of_map(function, *map(self.range, args))
        return None

    def linear(self, value: Value, depth: int = _FORM_DEPTH) -> Linear:
        known = self.range(value)
        if known.low == known.high:
            return {None: known.low}
        if value in self._wrapping or not depth:
            return {value: 1}
        match value.op:
            case ops.Broadcast(source) if not source.shape:
                return self.linear(source, depth - 1)
            case ops.Map("add" | "sub" as function, (a, b)):
                sign = 1 if function == "add" else -1
                return combined(self.linear(a, depth // 2), self.linear(b, depth // 2), sign)
            case ops.Map("mul", (a, b)) if (factor := ops.constant_of(b)) is not None:
                return combined({}, self.linear(a, depth - 1), int(factor))
        return {value: 1}

    def _is_never_negative(self, form: Linear, depth: int) -> bool:
        least = form.get(None, 0)
        terms = [(term, factor) for term, factor in form.items() if term]
        for term, factor in terms:
            known = self.range(term)
            least += factor * (known.low if factor > 0 else known.high)
        if least >= 0 or not depth:
            return least >= 0
        return any(
            self._is_never_negative(
                combined(combined(form, {term: -factor}), bound, factor), depth - 1
            )
            for term, factor in terms
            for bound in self._bounds(term, upper=factor < 0)
        )

    def _bounds(self, term: Value, upper: bool) -> Iterator[Linear]:
        if term in self._counters:
            start, stop = self._counters[term]
            if upper:
                yield combined(self.linear(stop), {None: -1})
            elif start:
                yield self.linear(start)
        elif isinstance(term.op, ops.Map) and term.op.function == ("min" if upper else "max"):
            yield from map(self.linear, term.op.args)


def _range_of_map(function: str, *args: ValueRange) -> ValueRange | None:
    a, b = args[0], args[-1]
    common = min(a.divisor, b.divisor)
    match function:
        case "add":
            return ValueRange(a.low + b.low, a.high + b.high, common)
        case "sub":
            return ValueRange(a.low - b.high, a.high - b.low, common)
        case "neg":
            return ValueRange(-a.high, -a.low, a.divisor)
        case "abs":
            return ValueRange(max(0, a.low, -a.high), max(-a.low, a.high), a.divisor)
        case "mul":
            corners = [x * y for x in a[:2] for y in b[:2]]
            return ValueRange(min(corners), max(corners), min(a.divisor * b.divisor, ANY_POWER))
        case "min":
            return ValueRange(min(a.low, b.low), min(a.high, b.high), common)
        case "max":
            return ValueRange(max(a.low, b.low), max(a.high, b.high), common)
        case "select":
            a = args[1]
            return ValueRange(min(a.low, b.low), max(a.high, b.high), min(a.divisor, b.divisor))
        case "floordiv" if b.low > 0:
            corners = [x // y for x in a[:2] for y in b[:2]]
            is_exact = b.low == b.high == b.divisor <= a.divisor
            return ValueRange(min(corners), max(corners), a.divisor // b.low if is_exact else 1)
        case "floordiv" if b.low == 0:
            return ValueRange(min(a.low, 0), max(a.high, 0))
        case "mod" if b.low >= 0:
            high = max(b.high - 1, 0)
            return ValueRange(0, min(high, a.high) if a.low >= 0 else high, common)
        case "and" if a.low >= 0 or b.low >= 0:
            return ValueRange(0, min(x.high for x in args if x.low >= 0), max(a.divisor, b.divisor))
        case "and":
            return None
        case "or" | "xor" if a.low >= 0 and b.low >= 0:
            return ValueRange(0, (1 << max(a.high, b.high).bit_length()) - 1, common)
        case "shl" if a.low >= 0 and b.low >= 0 and b.high < 32:
            return ValueRange(a.low << b.low, a.high << b.high, min(a.divisor << b.low, ANY_POWER))
        case "shr" if a.low >= 0:
            return ValueRange(0, a.high >> min(max(b.low, 0), 64))
    return None
