"""Races between blocks, and arguments that overlap: what a launch must check before it runs."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number, Value
from tilebasic.ir.evaluate import Formula, evaluate_setup, formula_of
from tilebasic.ir.hazards import overlaps, races
from tilebasic.ir.hazards.dependence import Dependence, accesses_of, address_of, box_of, indices_of
from tilebasic.ir.hazards.footprints import Lanes
from tilebasic.ir.hazards.overlaps import Placed
from tilebasic.ir.simplify import simplify

__all__ = ["Hazards", "Placed"]


class Hazards:
    """For one lowered kernel. Arrays and scalars go by their places in its lists."""

    def __init__(self, kernel: Kernel) -> None:
        self._lowered = kernel
        suspects = races.suspect_stores(kernel).values()
        # A race is possible only if the grid is longer than 1 along one of these.
        self.suspect_axes = sorted({axis for axes in suspects for axis in axes})

    @cached_property
    def deciding(self) -> list[int]:
        """The only scalars that `check_races` and `inputs_to_copy` look at."""
        addresses = (value for op in accesses_of(self._kernel) for value in address_of(op))
        used = self._dependence.slice([*self._dependence.steering, *addresses])
        return [at for at, scalar in enumerate(self._kernel.scalars) if scalar.value in used]

    def check_races(self, scalars: Sequence[Number]) -> None:
        """Raises `Race` if two blocks are sure to."""
        if setup := self._setup(scalars):
            races.check_races(self._kernel, self._dependence, setup)

    def inputs_to_copy(self, scalars: Sequence[Number], placed: Mapping[int, Placed]) -> list[int]:
        """`placed` has the arrays that may overlap. Raises `Race` if no copy would do."""
        if not (placed and (setup := self._setup(scalars))):
            return []
        kernel = self._kernel
        arrays = {kernel.arrays[at]: place for at, place in placed.items()}
        copied = overlaps.inputs_to_copy(kernel, self._dependence, setup, arrays)
        return [at for at in placed if kernel.arrays[at] in copied]

    def own_slabs(self, places: Collection[int]) -> list[list[Formula | None]] | None:
        """Whether each block keeps to a slab of these arrays that no other block touches.

        It does if, for each axis of the grid, all their accesses start at the same multiple of BID
        along one axis, and are no longer than that. This holds at any size, for arrays that are
        the same elements. It gives each access's offset, extents and strides, to confirm that.
        """
        kernel = self._kernel
        arrays = [kernel.arrays[at] for at in places]
        accesses = [op for op in accesses_of(kernel) if op.view.array in arrays]
        if kernel.threads or not accesses:
            return None
        slabs = set.intersection(*map(_slabs, accesses))
        if not all(any(slab[0] is bid for slab in slabs) for bid in kernel.body.args):
            return None
        views = ((op.view.offset, *op.view.extents, *op.view.strides) for op in accesses)
        return [[formula_of(kernel, value) for value in view] for view in views]

    @cached_property
    def _kernel(self) -> Kernel:
        return simplify(self._lowered)

    @cached_property
    def _dependence(self) -> Dependence:
        return Dependence(self._kernel)

    def _setup(self, scalars: Sequence[Number]) -> dict[Value, Lanes] | None:
        """None if no block runs."""
        others = set(range(len(scalars))) - set(self.deciding)
        setup = _setup_without(self._kernel, scalars, others)
        return setup if all(setup[extent] for extent in self._kernel.grid) else None


def _slabs(op: ops.Access) -> set[tuple[Value, int, int]]:
    """For a box: each value, axis and step such that it lies within `step` from `value * step`."""
    found = set()
    for axis, (start, length) in enumerate(zip(indices_of(op), box_of(op) or (), strict=False)):
        step = 1
        if isinstance(start.op, ops.Map) and start.op.function == "mul":
            start, factor = start.op.args
            step = int(ops.constant_of(factor) or 0)
        if length <= step:
            found.add((start, axis, step))
    return found


def _setup_without(
    kernel: Kernel, scalars: Sequence[Number], unknown: Collection[int]
) -> dict[Value, Lanes]:
    setup = evaluate_setup(kernel, scalars)
    for at in unknown:
        del setup[kernel.scalars[at].value]
    for op in kernel.setup.ops if unknown else ():
        if not all(value in setup for value in op.operands):
            del setup[op.result]
    return setup
