"""Reductions, scans, sorts and products that skip absent lanes.

Most put the combiner's identity in those lanes first, which costs nothing if it is already there:
`SUM(X(BID))` is unchanged, and `MAX(X(BID))` is `MAX(WHERE(INSIDE(X(BID)), X(BID), -INF))`. A
function of the user's has no known identity, so it is given a flag for each lane to go by.
"""

# The abstract methods that it calls are those of the next builder in line.
# mypy: disable-error-code=safe-super

import math
from collections.abc import Sequence

from tilebasic.ir.core import Shape
from tilebasic.operations import masks
from tilebasic.operations.absence import AbsentLanes
from tilebasic.operations.builder import Combine
from tilebasic.operations.marks import NEUTRAL, KnownLanes, Marks, lane_wise
from tilebasic.operations.masks import Atom, both, either, others
from tilebasic.semantics.dtypes import BOOL, I32, I64, DType
from tilebasic.semantics.functions import identity
from tilebasic.values.core import Array, Data, Extent, Index, Numeric, Place, dtype_of, shape_of


class AbsentFolds(AbsentLanes):
    def _folded(self, marks: Marks, shape: Shape, axes: Sequence[int]) -> Marks:
        """A reduction of no lanes is absent."""
        axes = [axis % len(shape) - len(shape) for axis in axes]
        present = self.any_along(marks.present, shape, axes)
        is_same = marks.data == marks.present
        data = present if is_same else both(self.any_along(marks.data, shape, axes), present)
        padded = others(self.any_along(others(marks.padded), shape, axes))
        return Marks(present, data, padded=padded)

    def _scanned(self, marks: Marks, shape: Shape, axis: int) -> Marks:
        rows = self.any_along(marks.present, shape, [axis - len(shape)])
        running = both(rows, others(marks.present))
        return Marks(marks.present, marks.data, running, padded=marks.padded)

    def reduce(self, combiner: str, x: Data, axes: tuple[int, ...]) -> Data:
        if not (marks := self.marks_of(x)):
            return super().reduce(combiner, x, axes)
        dtype, folded = dtype_of(x), self._folded(marks, x.shape, axes)
        of_none = _identity(combiner, dtype)
        full = self.filled(x, of_none)
        with self.bare():
            result = super().reduce(combiner, full, axes)
            if combiner in ("min", "max"):  # beside data, it is a border of 0 like any other
                of_none, result = 0, self.kept(result, folded.present, 0)
        number = self.constant_of(self.convert(of_none, dtype))
        known = None if number is None else KnownLanes(number, others(folded.present))
        return self.marked(result, folded._replace(known=known))

    def count_present(self, x: Data, axes: tuple[int, ...]) -> Index:
        present, rank = self.present(x), len(shape_of(x))
        varying = masks.along(present, [axis - rank for axis in axes])
        if not varying:
            return super().count_present(x, axes)
        with self.bare():
            is_box = len({atom.axes for atom in varying}) == len(varying)
            rest = masks.given(present, dict.fromkeys(varying, True))
            if is_box and masks.bounding_edges(present) >= set(varying) and isinstance(rest, bool):
                limits: dict[int, Extent] = {atom.axes[0] + rank: atom.source for atom in varying}
                lengths = (self.index("min", limits.get(a, x.shape[a]), x.shape[a]) for a in axes)
                return self.product([self.index("max", n, 1) for n in lengths])
            lanes = either(present, others(masks.for_some(present, varying)))  # or all of a row
            counts = self.reduce("add", self.cast(self.tile_of(lanes, x.shape), I32), axes)
            return self.cast(self.map("max", counts, 1), I64)

    def scan(self, combiner: str, x: Data, axis: int) -> Data:
        if not (marks := self.marks_of(x)):
            return super().scan(combiner, x, axis)
        full = self.filled(x, _identity(combiner, dtype_of(x)))
        with self.bare():
            result = super().scan(combiner, full, axis)
        return self.marked(result, self._scanned(marks, x.shape, axis))

    def fold(
        self, combine: Combine, xs: Sequence[Data], axis: int, running: bool
    ) -> Sequence[Data]:
        if not (found := [marks for x in xs if (marks := self.marks_of(x))]):
            return super().fold(combine, xs, axis, running)
        marks, shape = lane_wise(found), xs[0].shape
        varying = masks.along(marks.present, [axis - len(shape)])
        with self.bare():
            if not varying:
                results = super().fold(combine, xs, axis, running)
            elif (
                running and len(varying) == 1 and varying[0] in masks.bounding_edges(marks.present)
            ):
                scans = super().fold(combine, xs, axis, running)
                results = self._running_on(scans, varying[0], axis)
            else:
                flagged = [*xs, self.tile_of(marks.present, shape)]
                results = super().fold(self._passing_over(combine), flagged, axis, running)[:-1]
        after = self._scanned(marks, shape, axis) if running else self._folded(marks, shape, [axis])
        return [self.marked(result, after, *xs) for result in results]

    def _running_on(self, scans: Sequence[Data], edge: Atom, axis: int) -> Sequence[Data]:
        """Repeat the last lane within an edge. The lanes after it cannot have affected it."""
        shape = scans[0].shape
        last = self.index("max", self.index("sub", edge.source, 1), 0)
        at = self.broadcast(self.typed(self.index("min", last, shape[axis] - 1)), shape)
        return [self.kept(x, masks.of(edge), self._taken(x, at, axis)) for x in scans]

    def _passing_over(self, combine: Combine) -> Combine:
        def flagged(operands: Sequence[Data]) -> list[Numeric]:
            half = len(operands) // 2
            (*early, has_early), (*late, has_late) = operands[:half], operands[half:]
            results = []
            for sides in zip(early, late, combine([*early, *late]), strict=True):
                (first, second, joint), _ = self.unify(sides, widen=False)
                chosen = self.map("select", has_early, joint, second)
                results.append(self.map("select", has_late, chosen, first))
            return [*results, self.map("or", has_early, has_late)]

        return flagged

    def first_extreme(self, combiner: str, x: Data, axis: int) -> Data:
        if not (marks := self.marks_of(x)):
            return super().first_extreme(combiner, x, axis)
        full = self.filled(x, _identity(combiner, dtype_of(x)))
        with self.bare():
            if not masks.is_prefix(marks.present, axis - len(x.shape)):  # a filler could win a tie
                wins = self.map("eq", full, self.reduce(combiner, full, (axis,)))
                wins = self.map("or", wins, self.map("ne", full, full))
                wins = self.map("and", wins, self.tile_of(marks.present))
                combiner, full = "max", self.cast(wins, I32)
            result = super().first_extreme(combiner, full, axis)
        return self.marked(result, self._folded(marks, x.shape, [axis]))

    def sort(self, x: Data, axis: int, positions: bool) -> Data:
        if not (marks := self.marks_of(x)):
            return super().sort(x, axis, positions)
        dtype, present, along = dtype_of(x), marks.present, axis - len(x.shape)
        with self.bare():
            if not masks.along(present, [along]):
                result = super().sort(x, axis, positions)
            else:
                last = math.nan if dtype.is_float else _identity("min", dtype)
                order = super().sort(self.kept(x, present, last), axis, True)
                if not masks.is_prefix(present, along):  # a filler could tie with the last datum
                    absent = self.cast(self.tile_of(others(present), x.shape), I32)
                    second = super().sort(self._taken(absent, order, axis), axis, True)
                    order = self._taken(order, second, axis)
                    count = self.reduce("add", self.map("sub", 1, absent), (axis,))
                    places = self.positions(x.shape, axis)
                    present = self.mask_of(self.map("lt", places, self.cast(count, I64)))
                result = order if positions else self._taken(x, order, axis)
        return self.marked(result, Marks(present, marks.data is not False and present))

    def nonzero(self, mask: Data) -> Sequence[Data]:
        return super().nonzero(self.filled(mask, False))

    def _taken(self, x: Data, order: Data, axis: int) -> Data:
        """As NumPy's take_along_axis."""
        indices = (order if a == axis else self.positions(x.shape, a) for a in range(len(x.shape)))
        return self.read_tile(x, Place(Array(dtype=dtype_of(x), shape=x.shape), tuple(indices)))

    def mma(self, left: Data, right: Data, acc: Data, scales: Sequence[Data] = ()) -> Data:
        found = [self.marks_of(x) for x in (left, right, acc)]
        scales = [self._factor(scale) for scale in scales]
        if not any(found):
            with self.bare():
                return super().mma(left, right, acc, scales)
        sides = [
            self._folded(own or NEUTRAL, x.shape, [axis])
            for own, x, axis in zip(found, (left, right), (-1, -2), strict=False)
        ]
        product = Marks(both(*(s.present for s in sides)), both(*(s.data for s in sides)))
        factors = [self._factor(x) for x in (left, right)]
        with self.bare():
            result = super().mma(factors[0], factors[1], acc, scales)
        start = found[2] or NEUTRAL
        # A zero row times an infinity is NaN, which must not reach data in the accumulator.
        result = self.kept(result, either(product.present, others(start.data)), acc)
        return self.marked(result, lane_wise([product, start]), acc)

    def _factor(self, x: Data) -> Data:
        return self.filled(x, _identity("add", dtype_of(x)))


def _identity(combiner: str, dtype: DType) -> float:
    number = identity(combiner, dtype)
    return bool(number) if dtype is BOOL else number
