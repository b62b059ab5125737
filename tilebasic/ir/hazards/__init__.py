"""Races between blocks, and arguments that overlap: what a launch must check before it runs."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from tilebasic.ir.core import Kernel, Number, Value
from tilebasic.ir.evaluate import evaluate_setup
from tilebasic.ir.hazards import overlaps, races
from tilebasic.ir.hazards.dependence import Dependence, accesses_of, address_of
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
