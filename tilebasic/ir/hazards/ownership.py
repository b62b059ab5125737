"""Proves that two accesses meet at an element only within one block, at a cost free of their size.

Each index is written as a sum of atoms (`sums.py`). Two accesses that meet give an equation for
each axis. In

    64 * block + lane = 64 * block' + lane'      with both lanes from 0 to 63

the lanes cannot make up for a step of 64, so `block` is *pinned*: it equals `block'`. The proof is
done when every coordinate is pinned, or when an equation has no solution.
"""

from collections.abc import Iterator, Mapping

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Value
from tilebasic.ir.hazards.footprints import Lanes
from tilebasic.ir.hazards.sums import (
    Equation,
    IndexSums,
    add,
    bounds,
    constant_in,
    is_one_to_one,
    number_of,
    pinned_by,
)


class Ownership(IndexSums):
    def __init__(self, kernel: Kernel, setup: Mapping[Value, Lanes], by_thread: bool) -> None:
        """With `by_thread`, each element must even be one thread's."""
        known = {value: int(x) for value, x in setup.items() if not value.dtype.is_float}
        super().__init__(kernel, known, [known[extent] for extent in kernel.grid])
        owners = [*self._sums.values(), *[self._thread] * by_thread]
        self._owners = {atom for terms in owners for atom, _ in terms}

    def is_private(self, first: ops.Access, second: ops.Access, distance: int) -> bool:
        """`distance` is from the first's array to the second's, in bytes."""
        pinned = pinned_by(list(self._equations(first, second, distance)))
        return pinned is None or self._owners <= pinned

    def is_same(self, first: ops.Access, second: ops.Access, distance: int) -> bool:
        """Whether each lane of one has the address of that lane of the other."""
        addresses = next(self._equations(first, second, distance), None)
        return addresses is not None and addresses[0] == addresses[1]

    def _equations(self, a: ops.Access, b: ops.Access, distance: int) -> Iterator[Equation]:
        size = a.view.array.dtype.size
        strides = [[constant_in(self.sum_of(x)) for x in op.view.strides] for op in (a, b)]
        if size != b.view.array.dtype.size or distance % size or None in strides[0] + strides[1]:
            return
        steps = [[step or 0 for step in each] for each in strides]
        indices = [self.indices(a), self.indices(b)]
        starts = [self.sum_of(a.view.offset)]
        starts.append(add((self.sum_of(b.view.offset), 1), (number_of(distance // size), 1)))
        left, right = (
            add((start, 1), *zip(index, step, strict=True))
            for start, index, step in zip(starts, indices, steps, strict=True)
        )
        yield left, right
        # On one grid of elements each axis agrees by itself, however far its tiles overhang.
        if starts[0] == starts[1] and constant_in(starts[0]) is not None and steps[0] == steps[1]:
            extents = [
                max(bounds(self.sum_of(extent))[1] for extent in pair)
                for pair in zip(a.view.extents, b.view.extents, strict=True)
            ]
            if is_one_to_one(extents, steps[0]):
                yield from zip(*indices, strict=True)
