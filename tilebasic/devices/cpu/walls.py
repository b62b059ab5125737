"""Settles the tests of a lane's position against the ends of its array, within a nest of rows.

With `c = BID(1) * 64 + ARANGE(64)`, in a nest that stays inside an array of W columns:

    c < W                   is true everywhere
    c > 0 AND c < W - 1     is true except in a row's first lane and its last
    c = 0 OR c >= W - 2     is false except in the first lane and the last two

So only the vectors at the ends of a row need to compute them. The same tests show where a fold's
lanes are masked, and so how much of its tile it needs.
"""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.axes import Axes, lane_axis, operands_at, own_axes
from tilebasic.ir import ops
from tilebasic.ir.core import Value
from tilebasic.ir.facts import Facts, Linear, combined
from tilebasic.semantics.dtypes import BOOL, I64
from tilebasic.semantics.functions import identity

_THICKEST = 4  # lanes
_FAR = 1 << 40
_TESTS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}


class Frame(NamedTuple):
    """Along one axis of a nest, a position plus `origin` is from 0 to just below `extent`."""

    origin: Linear
    extent: Linear


class Wall(NamedTuple):
    """A BOOL tile is `truth`, except in so many lanes at the start and the end of a row."""

    truth: bool
    before: int = 0
    after: int = 0


Walls = dict[tuple[Value, Axes], Wall]


class _Test(NamedTuple):
    """Compares `slope * position + rest` with 0."""

    function: str
    axis: int
    slope: int
    rest: Linear


def find_walls(
    facts: Facts, fused: Collection[Value], roots: Sequence[Value], frames: dict[int, Frame]
) -> Walls:
    """Among the tiles that a nest computes on its way to the roots."""
    lane, found, seen = lane_axis(roots[0].shape), Walls(), set[tuple[Value, Axes]]()
    waiting = [(root, own_axes(root)) for root in roots]
    while waiting:
        value, axes = item = waiting.pop()
        if item in seen or value not in fused or not value.op:
            continue
        seen.add(item)
        if value.dtype is BOOL and (wall := _wall(facts, item, frames, lane)):
            found[item] = wall
        else:
            waiting += operands_at(value.op, axes)
    return found


def _wall(
    facts: Facts, item: tuple[Value, Axes], frames: dict[int, Frame], lane: int, depth: int = 6
) -> Wall | None:
    if test := _test(facts, *item):
        wall = _against(test, frames[test.axis]) if test.axis in frames else None
        return wall if wall and (test.axis == lane or wall == Wall(wall.truth)) else None
    (value, axes), parts = item, list[Wall]()
    function = value.op.function if isinstance(value.op, ops.Map) else None
    if not (
        depth and value.op and (function in ("and", "or", "not") or isinstance(value.op, ops.MOVES))
    ):
        return None
    for operand in operands_at(value.op, axes):
        if not (part := _wall(facts, operand, frames, lane, depth - 1)):
            return None
        parts.append(part)
    if not parts:
        return None
    truths, befores, afters = zip(*parts, strict=True)
    return Wall(
        all(truths) if function == "and" else any(truths) != (function == "not"),
        max(befores),
        max(afters),
    )


def _against(test: _Test, frame: Frame) -> Wall | None:
    """Tries the columns near each end, if the test is of a constant distance from that end."""
    at_start = combined(test.rest, frame.origin, -test.slope)
    at_end = combined(at_start, frame.extent, test.slope)
    for rest, slope, first in ((at_start, test.slope, 0), (at_end, -test.slope, 1)):
        number, compare = rest.get(None, 0), _TESTS[test.function]
        if not any(rest) and abs(number) <= 2 * _THICKEST:
            truth = compare(slope * _FAR, 0)
            near = range(2 * _THICKEST + 1)
            odd = [n for n in near if compare(slope * (n + first) + number, 0) != truth]
            if (thickness := max(odd, default=-1) + 1) <= _THICKEST:
                return Wall(truth, after=thickness) if first else Wall(truth, before=thickness)
    return None


def _test(facts: Facts, value: Value, axes: Axes) -> _Test | None:
    if not (isinstance(op := value.op, ops.Map) and op.function in _TESTS):
        return None
    left, right = (affine_form(facts, x, axes) for x in op.args)
    if not (left and right):
        return None
    slopes = {axis: left[0].get(axis, 0) - right[0].get(axis, 0) for axis in left[0] | right[0]}
    if list(map(abs, slopes.values())) != [1]:
        return None
    return _Test(op.function, *slopes.popitem(), combined(left[1], right[1], -1))


def affine_form(
    facts: Facts, value: Value, axes: Axes, depth: int = 8
) -> tuple[dict[int, int], Linear] | None:
    """A slope along some of the nest's axes, and the value at their position 0."""
    known = facts.range(value) if value.dtype is I64 else None
    if not (known and depth and max(-known.low, known.high) < 1 << 62):  # else it might wrap
        return None
    if not value.shape:
        return {}, facts.linear(value)
    if isinstance(op := value.op, ops.Iota):
        return {axis: 1 for axis in axes if axis is not None}, {}
    is_sum = isinstance(op, ops.Map) and op.function in ("add", "sub")
    if not (op and (is_sum or isinstance(op, ops.MOVES))):
        return None
    parts = [affine_form(facts, *operand, depth - 1) for operand in operands_at(op, axes)]
    match parts, op:
        case [only], _:
            return only
        case [(left, x), (right, y)], ops.Map(function):
            sign = 1 if function == "add" else -1
            slopes = {axis: left.get(axis, 0) + sign * right.get(axis, 0) for axis in left | right}
            return slopes, combined(x, y, sign)
    return None


def ends_of_fold(facts: Facts, op: ops.Reduce) -> Iterator[tuple[int, Linear]]:
    """Some axes, each with a position from which all that the fold takes is masked."""
    (source,) = op.args
    while isinstance(source.op, ops.Cast) and op.combine == "add":
        source = source.op.source
    assert isinstance(op.combine, str)
    match source.op:
        case ops.Map("select", (mask, _, filler)):
            if ops.constant_of(filler) == identity(op.combine, source.dtype):
                for test in _conjuncts(facts, [(mask, own_axes(mask))]):
                    if test.slope == 1 and test.function in ("lt", "le"):
                        yield test.axis, combined({None: int(test.function == "le")}, test.rest, -1)


def _conjuncts(
    facts: Facts, masks: Iterable[tuple[Value, Axes]], depth: int = 12
) -> Iterator[_Test]:
    for mask, axes in masks if depth else ():
        if test := _test(facts, mask, axes):
            yield test
        elif isinstance(op := mask.op, ops.MOVES) or (
            isinstance(op, ops.Map) and op.function == "and"
        ):
            yield from _conjuncts(facts, operands_at(op, axes), depth - 1)
