"""Finds where an index is an affine function of a position: a lane's, or a loop's counter.

Clamped and wrapped indices are affine only piece by piece. Where there is a choice, the piece is
taken that holds one given position, the anchor. With p for the position:

    3 * p + k               slope 3, everywhere
    MIN(p + k, n - 1)       slope 1, where p + k <= n - 1
    (p + k) MOD n           slope 1, up to the multiples of n on each side of the anchor
    p < n                   slope 0, on the anchor's side of n

Slopes are constants. The rest is scalar IR, so the ends of a piece are worked out at run time.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter

# With these limits, nothing that is compared within a piece can overflow.
_FAR = 1 << 40  # the greatest position
_STEEPEST = 1 << 16
_LARGEST = 1 << 60  # of a value at position 0
_LEAST_MODULUS = 16  # below which a piece is too short to be of use
_WIDEST_HALO = 32
_ANCHOR = 8  # a lane past the halo of most stencils, and within all but the narrowest edge tiles
_DEEPEST = 48


class Limit(NamedTuple):
    """The first position of a piece, or the first that is past it."""

    position: Value
    is_end: bool


Limits = tuple[Limit, ...]


class Line(NamedTuple):
    """Within its limits, a value is `start` plus `slope` times the position."""

    start: Value
    slope: int = 0
    limits: Limits = ()


class Lines:
    """Reads the ops of a kernel that is being rewritten, and emits scalars into the new one."""

    def __init__(
        self, rewriter: Rewriter, anchor: Value, given: Callable[[Value], Line | None]
    ) -> None:
        """`given` has the lines of the position itself, and of what does not depend on it."""
        self.b = b = rewriter.b
        self._given = given
        self._arguments = {scalar.value for scalar in rewriter.kernel.scalars}
        self._anchor = b.map("max", b.map("min", anchor, _FAR), -_FAR)
        self._lines: dict[Value, Line | None] = {}

    def of(self, value: Value, depth: int = _DEEPEST) -> Line | None:
        if value not in self._lines:
            line = self._given(value)
            if not line and value.op and depth:
                line = self._derive(value.op, depth)
            self._lines[value] = line if line and abs(line.slope) <= _STEEPEST else None
        return self._lines[value]

    def of_lanes(self, index: Value) -> Line | None:
        """Of a tile with one long axis, if a position means the same in every tile behind it."""
        waiting, seen = [index], {index}
        while waiting:
            value = waiting.pop()
            if value.size not in (1, index.size) or max(value.shape, default=1) != value.size:
                return None
            later = {x for x in (value.op.operands if value.op else ()) if x.shape} - seen
            seen |= later
            waiting += later
        return self.of(index)

    def at(self, line: Line, position: Value) -> Value:
        b = self.b
        return (
            b.map("add", line.start, b.map("mul", position, line.slope))
            if line.slope
            else line.start
        )

    def within(self, index: Line, extent: Value) -> Limits:
        zero = Line(self.b.constant(0))
        return _joined(self._at_most(zero, index), self._at_most(index, Line(extent), 1))

    def holding(self, condition: Value) -> Limits | None:
        """Where a condition is true."""
        if not (line := self.of(condition)):
            return None
        match condition.op if line.limits else None:
            case ops.Map("and", args):
                return _joined(*(self.holding(x) or () for x in args))
            case ops.Map("lt" | "le" as function, args):
                x, y = map(self.of, args)
                if x and y and x.slope != y.slope:
                    return self._at_most(x, y, int(function == "lt"))
        return (*line.limits, self._only_if(line.start))

    def ends(self, limits: Iterable[Limit]) -> tuple[Value, Value]:
        """The first position within all the limits, and the end of those."""
        b, found = self.b, _joined(limits)
        low = (limit.position for limit in found if not limit.is_end)
        high = (limit.position for limit in found if limit.is_end)
        return (
            reduce(partial(b.map, "max"), low, b.constant(-_FAR)),
            reduce(partial(b.map, "min"), high, b.constant(_FAR)),
        )

    def interval(self, limits: Iterable[Limit], start: Value, stop: Value) -> tuple[Value, Value]:
        """The same, such that `start <= low <= high <= stop` if `start <= stop`."""
        b, (low, high) = self.b, self.ends(limits)
        low = b.map("min", b.map("max", low, start), stop)
        return low, b.map("max", b.map("min", high, stop), low)

    def _derive(self, op: Op, depth: int) -> Line | None:
        if isinstance(op, ops.Broadcast | ops.Reshape | ops.Permute):
            return self.of(op.source, depth - 1)
        if not isinstance(op, SCALAR_OPS):
            return None
        lines = [line for operand in op.operands if (line := self.of(operand, depth - 1))]
        if len(lines) < len(op.operands):
            return None
        starts = {old: line.start for old, line in zip(op.operands, lines, strict=True)}
        own: Line | None = Line(self.b.value(op.with_operands(starts.__getitem__)))
        if own and any(line.slope for line in lines):
            own = self._sloping(op, own.start, lines) if isinstance(op, ops.Map) else None
        return own and own._replace(limits=_joined(own.limits, *(line.limits for line in lines)))

    def _sloping(self, op: ops.Map, at_zero: Value, lines: Sequence[Line]) -> Line | None:
        b, x, y = self.b, lines[0], lines[-1]
        match op.function:
            case "add":
                return Line(at_zero, x.slope + y.slope)
            case "sub":
                return Line(at_zero, x.slope - y.slope)
            case "neg":
                return Line(at_zero, -x.slope)
            case "mul" if (factor := ops.constant_of(op.args[1])) is not None:
                return Line(at_zero, x.slope * int(factor))
            case "abs":
                return x._replace(limits=self._at_most(Line(b.constant(0)), x))
            case "min" | "max" if x.slope == y.slope:
                return Line(at_zero, x.slope, self._small(x, y))
            case "min" | "max":
                kept, other = sorted(lines, key=_preference)
                order = (kept, other) if op.function == "min" else (other, kept)
                return kept._replace(limits=self._at_most(*order))
            case "mod" if not y.slope:
                if (ops.constant_of(op.args[1]) or _LEAST_MODULUS) < _LEAST_MODULUS:
                    return None
                if self._is_near(op.args[0]):  # the piece from 0, whose start is known
                    return x._replace(limits=self.within(x, y.start))
                rest = b.map("mod", self.at(x, self._anchor), y.start)
                line = Line(b.map("sub", rest, b.map("mul", self._anchor, x.slope)), x.slope)
                return line._replace(limits=_joined(self._small(x), self.within(line, y.start)))
            case "select" if lines[1].slope == y.slope:
                return Line(at_zero, y.slope)
            case "select":
                kept = min(lines[1:], key=_preference)
                is_taken = x.start if kept is lines[1] else b.map("not", x.start)
                return kept._replace(limits=(self._only_if(is_taken),))
            case "lt" | "le" | "eq" | "ne":
                slacks = {"lt": [1], "le": [0]}.get(op.function, [0, 1])
                outcome = b.map(op.function, self.at(x, self._anchor), self.at(y, self._anchor))
                limits = (self._same_order(x, y, n) for n in slacks if x.slope != y.slope)
                return Line(outcome, 0, _joined(self._small(x, y), *limits))
        return None

    def _is_near(self, index: Value, depth: int = 12) -> bool:
        """Whether it is a block's or a loop's own position, give or take a halo."""
        match index.op if depth else ops.Iota(0):
            case None:
                return index not in self._arguments
            case ops.Iota(length):
                return length > 0
            case ops.Constant(number):
                return abs(number) <= _WIDEST_HALO
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Map("mod", (source, _)):
                return self._is_near(source, depth - 1)
            case ops.Map("mul", (source, factor)) if ops.constant_of(factor):
                return self._is_near(source, depth - 1)
            case ops.Map("add" | "sub", args):
                return all(self._is_near(x, depth - 1) for x in args)
        return False

    def _only_if(self, condition: Value) -> Limit:
        return Limit(self.b.map("select", condition, _FAR, self.b.constant(-_FAR)), is_end=True)

    def _small(self, *lines: Line) -> Limits:
        b = self.b
        tests = (
            b.map("and", b.map("lt", -_LARGEST, x.start), b.map("lt", x.start, _LARGEST))
            for x in lines
        )
        return tuple(map(self._only_if, tests))

    def _crossing(self, x: Line, y: Line, slack: int) -> Limit:
        """Where `x + slack <= y` starts or stops holding."""
        b, slope = self.b, y.slope - x.slope
        gap = b.map("sub", b.map("sub", y.start, x.start), slack)
        if not slope:
            return self._only_if(b.map("le", 0, gap))
        steps = b.map("floordiv", gap, abs(slope))
        return (
            Limit(b.map("neg", steps), False) if slope > 0 else Limit(b.map("add", steps, 1), True)
        )

    def _at_most(self, x: Line, y: Line, slack: int = 0) -> Limits:
        return _joined(x.limits, y.limits, self._small(x, y), [self._crossing(x, y, slack)])

    def _same_order(self, x: Line, y: Line, slack: int) -> Limits:
        b, crossing = self.b, self._crossing(x, y, slack).position
        is_ahead = b.map("lt", self._anchor, crossing)
        first = Limit(b.map("select", is_ahead, -_FAR, crossing), False)
        return first, Limit(b.map("select", is_ahead, crossing, _FAR), True)


def lines_along(rewriter: Rewriter, length: int, is_at_hand: Callable[[Value], bool]) -> Lines:
    """For a lane's position along an axis, with the scalars that the new kernel has so far."""
    b = rewriter.b

    def given(value: Value) -> Line | None:
        if isinstance(value.op, ops.Iota):
            return Line(b.constant(0), int(value.size > 1))
        return Line(rewriter.new(value)) if not value.shape and is_at_hand(value) else None

    return Lines(rewriter, b.constant(min(_ANCHOR, length // 2)), given)


def unbroadcast(value: Value) -> Value:
    """The scalar, or the tile of the same rank, that a value repeats."""
    return value.op.source if isinstance(value.op, ops.Broadcast) else value


def _preference(line: Line) -> tuple[bool, bool]:
    """Of two sides, the one that rises is the interior. The other is a border."""
    return line.slope == 0, line.slope < 0


def _joined(*groups: Iterable[Limit]) -> Limits:
    return tuple(dict.fromkeys(limit for group in groups for limit in group))
