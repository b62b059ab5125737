"""A kernel and its arguments, as the statements that look inside take them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.errors import Race
from tilebasic.ir.core import Kernel, Shape
from tilebasic.runtime.arrays import movable, new_storage, strided_array
from tilebasic.runtime.binding import Call
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.hazards import inputs_to_copy, snapshot
from tilebasic.runtime.launcher import as_argument
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Retyped, Storage
from tilebasic.runtime.variants import current_variants, variants_of
from tilebasic.semantics.formatting import format_shape, format_value
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine


class KernelCall(NamedTuple):
    routine: Routine
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    over: Shape

    @classmethod
    def of(
        cls,
        routine: Routine,
        args: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
        over: Shape = (),
    ) -> Self:
        """Arrays may be NumPy's."""
        named = {key: as_argument(value) for key, value in (keywords or {}).items()}
        return cls(routine, list(map(as_argument, args)), named, over)

    def bind(self, device: str | Device = "reference") -> Call:
        """Checked, and ready to be lowered. No array moves, and nothing runs."""
        variants = current_variants(self.routine)
        return Call(variants, self.args, self.keywords, self.over, find_device(device))

    def kernel_on(self, device: Device) -> Kernel:
        """What a launch would run."""
        from tilebasic.runtime import tuning

        with deep_stack():
            return tuning.choose(self.unspoilt().bind(device), device).lowered.kernel

    def given(self) -> dict[str, Any]:
        """Each argument, by its parameter's key."""
        signature = variants_of(self.routine).signature
        return signature.match(self.args, self.keywords, lambda x: isinstance(x, HostArray))

    def arrays(self, bound: Call) -> dict[str, HostArray]:
        """Every array parameter's value. Those left out are made here, as zeros."""
        given = self.given()
        for key, output in bound.outputs.items():
            given[key] = strided_array(output.dtype, output.shape, output.strides)
        return {key: given[key] for key in bound.arrays}

    def unspoilt(self) -> Self:
        """On copies of the inputs that a launch would copy, since an OUT array overlaps them."""

        device, given = find_device("reference"), self.given()
        bound = self.bind(device)
        with deep_stack(), suppress(Race):  # which the tools are there to show
            spoilt = inputs_to_copy(bound, bound.choose(device), may_race=True)
            return self._replace(args=[], keywords=given | {k: snapshot(given[k]) for k in spoilt})
        return self

    def detached(self) -> Self:
        """The same call on copies of all that it may write. Arrays that overlap still do."""
        written, copies = [*self.args, *self.keywords.values()], dict[Storage, Storage]()
        if isinstance(node := self.routine.node, ast.Kernel):
            written = [self.given().get(p.name.key) for p in node.parameters if p.is_out]
        for base in {movable(array) for array in written if isinstance(array, HostArray)}:
            copies[base] = new_storage(base.dtype, base.read().size, False)
            copies[base].write()[:] = base.read()

        def moved(value: Any) -> Any:
            if not isinstance(value, HostArray) or not (copy := copies.get(movable(value))):
                return value
            own = value.storage
            return replace(value, storage=replace(own, base=copy) if type(own) is Retyped else copy)

        keywords = {key: moved(value) for key, value in self.keywords.items()}
        return self._replace(args=list(map(moved, self.args)), keywords=keywords)


def format_constant(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(format_constant, value))}{',' * (len(value) == 1)})"
    if isinstance(value, int | float | np.generic):
        return format_value(value)
    return f'"{value}"' if isinstance(value, str) else getattr(value, "name", None) or str(value)


def format_chosen(chosen: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {format_constant(value)}" for name, value in chosen.items())


def format_grid(grid: Shape) -> str:
    return f"{format_shape(grid)} block{'' if grid == (1,) else 's'}"


def tile_counts(shape: Shape, tile: Shape) -> Shape:
    lengths = (1,) * (len(shape) - len(tile)) + tile
    return tuple(-(-n // length) for n, length in zip(shape, lengths, strict=True))


def format_tiling(shape: Shape, tile: Shape) -> str:
    counts = tile_counts(shape, tile)
    return f"{format_shape(counts)} tile{'s' * (counts != (1,))} of {format_shape(tile)}"
