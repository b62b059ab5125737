"""A kernel and its arguments, as the statements that look inside take them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.ir.core import Shape
from tilebasic.runtime.arrays import address_on, from_numpy, new_array, new_storage
from tilebasic.runtime.binding import Call
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.guards import overlapping, placements, snapshot
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.variants import variants_of
from tilebasic.semantics.formatting import format_shape, format_value
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, Storage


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
        named = {key: _argument(value) for key, value in (keywords or {}).items()}
        return cls(routine, list(map(_argument, args)), named, over)

    def bind(self, device: str | Device = "reference") -> Call:
        return Launcher(device).bind(*self)

    def given(self) -> dict[str, Any]:
        """Each argument, by its parameter's key."""
        signature = variants_of(self.routine).signature
        return signature.match(self.args, self.keywords, lambda x: isinstance(x, HostArray))

    def arrays(self, bound: Call) -> dict[str, HostArray]:
        """Every array parameter's value. Those left out are made here, as zeros."""
        given = self.given()
        for key, output in bound.outputs.items():
            given[key] = replace(new_array(output.dtype, output.shape), strides=output.strides)
        return {key: given[key] for key in bound.arrays}

    def unspoilt(self) -> Self:
        """On copies of the inputs that a launch would copy, since an OUT array overlaps them."""
        from tilebasic.ir.hazards.races import Race

        device, given = find_device("reference"), self.given()
        bound = self.bind(device)
        with deep_stack(), suppress(Race):  # which the tools are there to show
            variant = bound.choose(device)
            lowered = variant.lowered
            addresses = {key: address_on(device, given[key]) for key in overlapping(lowered)}
            placed = placements(bound, lowered, addresses)
            for at in variant.hazards.inputs_to_copy(bound.scalars(lowered), placed):
                given[lowered.arrays[at]] = snapshot(given[lowered.arrays[at]])
            return self._replace(args=[], keywords=given)
        return self

    def detached(self) -> Self:
        """The same call on copies of all that it may write. Arrays that overlap still do."""
        written, copies = [*self.args, *self.keywords.values()], dict[int, Storage]()
        if isinstance(node := self.routine.node, ast.Kernel):
            written = [self.given().get(p.name.key) for p in node.parameters if p.is_out]
        for array in written:
            if isinstance(array, HostArray) and id(array.storage) not in copies:
                elements = array.storage.read()
                copy = copies[id(array.storage)] = new_storage(array.dtype, elements.size, False)
                copy.write()[:] = elements

        def moved(value: Any) -> Any:
            if isinstance(value, HostArray) and id(value.storage) in copies:
                return replace(value, storage=copies[id(value.storage)])
            return value

        keywords = {key: moved(value) for key, value in self.keywords.items()}
        return self._replace(args=list(map(moved, self.args)), keywords=keywords)


def _argument(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return from_numpy(value) if value.ndim else value[()]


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
