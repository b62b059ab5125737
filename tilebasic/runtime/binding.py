"""Checks a call's arguments, and works out what its kernel is specialised on."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilebasic.check.arguments import (
    Argument,
    ArrayArgument,
    ConstantArgument,
    Lowered,
    NeedsWiderOutput,
    Origin,
    ScalarArgument,
    collapse,
)
from tilebasic.devices.base import Device
from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.ir.core import Number, Shape
from tilebasic.layout import nested
from tilebasic.runtime.strides import Strides, axis_order, dense_strides, overlaps_itself
from tilebasic.runtime.variants import Choice, Variant, Variants
from tilebasic.semantics.formatting import format_shape
from tilebasic.values.core import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Described(Array):
    """An array argument, with no hold on its memory. A nested one has an axis for each leaf."""

    strides: Strides
    address: int = 0  # only its alignment counts


def by_mode(value: Any) -> Any:
    """An argument as the kernel's parameters see it, with an axis for each top-level mode."""
    if isinstance(value, Described) and value.nesting:
        return Array(dtype=value.dtype, shape=tuple(map(nested.size, value.nesting)))
    return value


def _flat(array: Described) -> Described:
    order = nested.row_major_order(array.nesting or array.shape)
    shape, strides = (tuple(x[at] for at in order) for x in (array.shape, array.strides))
    shape, strides = collapse(shape, strides)
    return replace(array, shape=shape, strides=strides, nesting=None)


def plain_number(value: Any) -> Number:
    number: Number = value.item() if isinstance(value, np.generic) else value
    return number


class Call:
    """A kernel and its arguments. Nothing here touches memory, so it needs no device."""

    def __init__(
        self,
        variants: Variants,
        given: Mapping[str, Any],
        over: Shape = (),
        groups: Mapping[str, str] | None = None,
    ) -> None:
        """`groups` takes each array that overlaps others to one that stands for them all."""
        self.variants, self.over = variants, over
        signature = variants.signature
        binding = signature.bind({key: by_mode(value) for key, value in given.items()})
        self.values: Mapping[str, Any] = binding.values
        self.outputs = {key: _new_output(output, given) for key, output in binding.outputs.items()}
        self.arrays: dict[str, Described] = {}  # as the kernel sees them
        self.arguments: dict[str, Argument] = {}
        numbers: dict[str, int] = {}
        for parameter in signature.parameters:
            key = parameter.name.key
            if not parameter.is_array:
                kind = ConstantArgument if parameter.is_const else ScalarArgument.of
                self.arguments[key] = kind(self.values[key])
                continue
            array = self.outputs.get(key) or given[key]
            _check_array(array, parameter.name.text, variants.routine.name, parameter.is_out)
            if key in signature.flat:
                array = _flat(array)
            self.arrays[key] = array
            group = numbers.setdefault((groups or {}).get(key, key), len(numbers))
            self.arguments[key] = ArrayArgument.of(
                array.dtype, array.shape, array.strides, array.address, group, key in self.outputs
            )._replace(nesting=array.nesting)

    @property
    def choices(self) -> list[Choice]:
        """Every combination of the CHOOSE alternatives, in order of preference."""
        return list(itertools.product(*map(range, self.variants.signature.choices)))

    def variant(self, choice: Choice) -> Variant:
        try:
            return self.variants.find(self.arguments, self._number, choice, len(self.over))
        except NeedsWiderOutput as wider:
            key, argument = wider.key, self.arguments[wider.key]
            assert isinstance(argument, ArrayArgument)
            self.arguments[key] = argument._replace(dtype=wider.dtype)
            for arrays in (self.outputs, self.arrays):
                arrays[key] = replace(arrays[key], dtype=wider.dtype)
            return self.variant(choice)

    def scalars(self, lowered: Lowered) -> list[Number]:
        return [self._number(origin) for origin in lowered.scalars]

    def grid(self, lowered: Lowered) -> Shape:
        from tilebasic.ir.evaluate import evaluate_grid

        return evaluate_grid(lowered.kernel, self.scalars(lowered))

    def choose(self, device: Device) -> Variant:
        """The first that fits and gives most processors a block, or else the most blocks."""
        choices = self.choices
        if len(choices) == 1:
            return self.variant(choices[0])
        refusals: list[DoesNotFit] = []
        too_few: list[tuple[int, Variant]] = []
        for choice in choices:
            try:
                variant = self.variant(choice)
                blocks = math.prod(self.grid(variant.lowered))
                if 2 * blocks > device.processors:
                    variant.executable(device)
                    return variant
                too_few.append((blocks, variant))
            except DoesNotFit as refusal:
                refusals.append(refusal)
        for _, variant in sorted(too_few, key=lambda entry: -entry[0]):
            try:
                variant.executable(device)
                return variant
            except DoesNotFit as refusal:
                refusals.append(refusal)
        raise refusals[-1]

    def _number(self, origin: Origin) -> Number:
        match origin.kind:
            case "extent":
                return int(self.arrays[origin.key].shape[origin.axis])
            case "stride":
                return self.arrays[origin.key].strides[origin.axis]
            case "over":
                return self.over[origin.axis]
        return plain_number(self.values[origin.key])


def _new_output(output: Any, given: Mapping[str, Any]) -> Described:
    if math.prod(filter(None, output.shape)) * output.dtype.size >= 1 << 62:
        raise TileBasicError(f"no memory can hold an array of {format_shape(output.shape)}")
    like = given.get(output.like)
    order = axis_order(like.shape, like.strides) if like and not like.nesting else None
    strides = dense_strides(output.shape, order)
    return Described(dtype=output.dtype, shape=output.shape, strides=strides)


def _check_array(array: Described, name: str, kernel: str, is_out: bool) -> None:
    if array.address % array.dtype.size:
        raise TileBasicError(
            f"the array given for {name} is not aligned to the size of its elements",
            hint="pass a copy",
        )
    if is_out and array.readonly:
        raise TileBasicError(
            f"{kernel} writes to {name}, but the array given for it is read-only",
            hint=f"pass an array or a view that can be written, or leave {name} out to get a new "
            "one; a tile, a gather and a slice that overhangs are not views",
        )
    if is_out and overlaps_itself(array.shape, array.strides):
        raise TileBasicError(
            f"{kernel} writes to {name}, but the array given for it overlaps itself",
            hint=f"its strides, {array.strides}, put several elements in one place: pass a copy",
        )
