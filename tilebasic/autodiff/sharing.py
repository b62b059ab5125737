"""Proves, for all sizes at once, which accesses to an array touch the same elements.

Two accesses through one view meet only where their indices are equal (`ir/hazards/sums.py`). For

    FOR j = 0 TO TILES(X, 1) - 1 : total += X(BID, j) : NEXT

the load meets itself only in the same block, trip and lane. So it reads each element *once*, and
its gradient can be stored. It also *covers* X if the grid and the loop reach X's edges, which is
known only at launch.
"""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Block, Kernel, Op, Shape, Value, View
from tilebasic.ir.facts import Facts
from tilebasic.ir.hazards import sums
from tilebasic.ir.hazards.dependence import Dependence, address_of, box_of, indices_of
from tilebasic.ir.hazards.sums import FAR, ONE, IndexAtom, IndexSums, Sum

Path = tuple[tuple[Op, Block], ...]  # the loops and branches around an op, from the outside in

_LONGEST_LAYOUT = 1 << 30


class Reach(NamedTuple):
    """`steps` of `step` elements, which must come to `extent` or more."""

    steps: Value | tuple[Value, Value] | None  # a grid's extent, a loop's bounds, or one
    step: int
    extent: Value | int


def shape_of(op: ops.Access) -> Shape | None:
    """The box that it touches. One element is a box too."""
    return box_of(op) or (None if indices_of(op)[0].shape else (1,) * len(op.view.extents))


class Sharing(IndexSums):
    def __init__(self, kernel: Kernel, apart: Collection[ArrayMemory]) -> None:
        """No two views of an array in `apart` share an element."""
        self.kernel, self.facts, self._apart = kernel, Facts.of(kernel), apart
        grid = [min(self.facts.range(extent).high, FAR) for extent in kernel.grid]
        super().__init__(kernel, {}, grid)
        self.uniform = {*(x.value for x in kernel.scalars), *kernel.setup.own_values()}
        self.axes = frozenset(axis for axis, extent in enumerate(grid) if extent > 1)
        self.paths = dict(_paths(kernel.body, ()))
        self._implied: dict[frozenset[IndexAtom], Sequence[Sum]] = {}
        self._dependence = Dependence(kernel)

    def is_regular(self, accesses: Sequence[ops.Access]) -> bool:
        """Whether each element is at one place in one of their views, in every block alike."""
        views = {op.view for op in accesses}
        are_apart = len(views) == 1 or accesses[0].view.array in self._apart
        return are_apart and all(map(self._is_plain, views))

    def _is_plain(self, view: View) -> bool:
        if not self.uniform.issuperset((view.offset, *view.extents, *view.strides)):
            return False
        axes = zip(view.extents, map(ops.constant_of, view.strides), strict=True)
        fixed = [(self.facts.range(n).high, int(step)) for n, step in axes if step is not None]
        fixed = [axis for axis in fixed if axis[0] < _LONGEST_LAYOUT]  # only a layout can overlap
        return not fixed or sums.is_one_to_one(*zip(*fixed, strict=True))

    def meeting(self, a: ops.Access, b: ops.Access) -> set[object] | None:
        """The coordinates, counters and lanes that are equal where they meet. None if never."""
        if a.view != b.view:
            return None if a.view.array in self._apart else set()
        equations = list(zip(self.indices(a), self.indices(b), strict=True))
        pinned = sums.pinned_by(equations, self._implied)
        return None if pinned is None else {atom.name for atom in pinned}

    def is_private(self, a: ops.Access, b: ops.Access, axes: Collection[int]) -> bool:
        """Whether they meet only in blocks that agree along these axes of the grid."""
        equal = self.meeting(a, b)
        return equal is None or all(self.kernel.body.args[axis] in equal for axis in axes)

    def has_own_lanes(self, op: ops.Access) -> bool:
        shape = box_of(op) or indices_of(op)[0].shape
        lanes = {("lane", axis) for axis, n in enumerate(shape) if n > 1}
        return shape_of(op) is not None or lanes <= (self.meeting(op, op) or set())

    def meet_in_one_trip(self, a: ops.Access, b: ops.Access) -> bool:
        """Whether they meet only in the same iteration of each loop that is around both."""
        equal = self.meeting(a, b)
        loops = (
            op for op, _ in set(self.paths[a]) & set(self.paths[b]) if not isinstance(op, ops.If)
        )
        return equal is None or all(
            self.most_trips(loop) <= 1 or not equal.isdisjoint(loop.blocks[0].args)
            for loop in loops
        )

    def overlap(self, a: ops.Access, b: ops.Access) -> bool:
        """For two that meet only in one block and one trip: whether both may touch an element."""
        sides = dict(self.paths[a])
        takes_other_side = any(sides.get(op, side) is not side for op, side in self.paths[b])
        return not takes_other_side and self.meeting(a, b) is not None

    def are_ordered(self, accesses: Sequence[ops.Access], axes: Collection[int]) -> bool:
        """Whether each touches an element once at most, and one block and trip make all touches."""
        pairs = itertools.combinations_with_replacement(accesses, 2)
        return (
            self.is_regular(accesses)
            and all(map(self.has_own_lanes, accesses))
            and all(self.is_private(a, b, axes) and self.meet_in_one_trip(a, b) for a, b in pairs)
        )

    def are_disjoint(self, accesses: Sequence[ops.Access], axes: Collection[int]) -> bool:
        pairs = itertools.combinations(accesses, 2)
        return self.are_ordered(accesses, axes) and not any(self.overlap(*pair) for pair in pairs)

    def pass_of(self, op: ops.Access) -> Hashable:
        """Equal for loads that read the same tiles trip for trip, each in a loop of its own."""
        match op, self.paths[op]:
            case ops.Load(view, origin, shape), ((ops.For(start, stop, _, body), _),) if (
                self.uniform >= {start, stop}
            ):
                starts = (
                    frozenset(("trip" if x.name is body.args[0] else x, n) for x, n in terms)
                    for terms in map(self.sum_of, origin)
                )
                return view, shape, start, stop, *starts
        return op

    def axes_of(self, op: ops.Access) -> frozenset[int]:
        """The axes of the grid that its address depends on."""
        used = self._dependence.slice(address_of(op))
        return frozenset(axis for axis in self.axes if self.kernel.body.args[axis] in used)

    def slice(self, values: Sequence[Value]) -> set[Value]:
        return self._dependence.slice(values)

    def most_trips(self, loop: Op) -> int:
        if not isinstance(loop, ops.For):
            return FAR
        counter = loop.body.args[0]
        terms = self._derive(counter, (), sums.DEPTH) or frozenset()
        return next((atom.high + 1 for atom, _ in terms if atom.name is counter), 1)

    # ------------------------------------------------------------ coverage

    def cover(self, accesses: Sequence[ops.Access]) -> list[Reach] | None:
        """What must hold at launch for these disjoint boxes to touch all of their views."""
        views = dict.fromkeys(op.view for op in accesses)
        each = [self._cover([op for op in accesses if op.view == view]) for view in views]
        return [reach for needs in each for reach in needs or ()] if all(each) else None

    def _cover(self, accesses: Sequence[ops.Access]) -> list[Reach] | None:
        shapes = [shape for op in accesses if (shape := shape_of(op))]
        around = dict.fromkeys(owner for op in accesses for owner, _ in self.paths[op])
        counts: dict[object, Value | tuple[Value, Value]] = {}
        counts.update(zip(self.kernel.body.args, self.kernel.grid, strict=True))
        for loop in around:
            if not (isinstance(loop, ops.For) and {loop.start, loop.stop} <= self.uniform):
                return None
            counts[loop.body.args[0]] = loop.start, loop.stop
        if len(shapes) < len(accesses):
            return None
        needs, volume = [Reach(count, 1, 1) for count in counts.values()], 1
        for axis, extent in enumerate(accesses[0].view.extents):
            starts = [dict(self.sum_of(indices_of(op)[axis])) for op in accesses]
            offsets = [start.pop(ONE, 0) for start in starts]
            if min(offsets) or any(start != starts[0] for start in starts):
                return None
            span = max(offset + shape[axis] for offset, shape in zip(offsets, shapes, strict=True))
            volume, reach = volume * span, Reach(None, span, extent)
            for atom, step in sorted(starts[0].items(), key=lambda term: term[1]):
                if step != span or atom.name not in counts:
                    return None
                if reach.steps:  # an inner counter must take every one of its steps
                    needs.append(reach._replace(step=1, extent=span // reach.step))
                span, reach = step * (atom.high + 1), Reach(counts.pop(atom.name), step, extent)
            needs.append(reach)
        return needs if volume == sum(map(math.prod, shapes)) else None

    # ------------------------------------------------------------ sums, with sizes left open

    def _derive(self, value: Value, lanes: tuple[Sum, ...], depth: int) -> Sum | None:
        found = (
            super()._derive(value, lanes, depth) if value.op or value not in self.uniform else None
        )
        if value in self.uniform:
            number = None if found is None else sums.constant_in(found)
            return found if number is not None else self._opaque(value, (), is_uniform=True)
        match value.op:
            case ops.Map("floordiv" | "mod" as function, (a, b)) if found is None:
                x, y = (self.sum_of(operand, lanes, depth) for operand in (a, b))
                if all(atom.is_uniform for atom, _ in y):
                    return sums.atom_of((function, x, y), -FAR, FAR)
            case ops.Map("add", (a, b)) if not value.shape:
                if digits := self._digits(a, b) or self._digits(b, a):
                    whole = self._opaque(value, lanes)
                    atoms = frozenset(atom for atom, _ in whole)
                    self._implied[atoms] = [self.sum_of(x, (), depth) for x in digits]
                    return whole
        return self._opaque(value, lanes) if found is None else found

    def _digits(self, product: Value, rest: Value) -> tuple[Value, Value] | None:
        """i and j, if these are `i * n` and j, with j below n: a BID, or a grid-stride counter."""
        match product.op:
            case ops.Map("mul", args):
                for i, n in (args, args[::-1]):
                    is_size = n in self.uniform and ops.constant_of(n) is None
                    if (
                        is_size
                        and self.facts.range(rest).low >= 0
                        and self.facts.at_most(rest, n, 1)
                    ):
                        return i, rest
        return None

    def _opaque(self, value: Value, lanes: tuple[Sum, ...], is_uniform: bool = False) -> Sum:
        """No index that matters is as large as `FAR`."""
        low, high, _ = self.facts.range(value)
        atom = IndexAtom((value, lanes), max(low, -FAR), min(high, FAR), is_uniform)
        return frozenset([(atom, 1)]) if low < high else sums.number_of(low)


def _paths(block: Block, path: Path) -> Iterator[tuple[Op, Path]]:
    for op in block.ops:
        yield op, path
        for inner in op.blocks:
            yield from _paths(inner, (*path, (op, inner)))
