"""Checks a call's arguments, and works out what its kernel is specialised on."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilebasic.check.arguments import (
    LARGEST_DIVISOR,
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
from tilebasic.ir.symbols import compute, for_speed, happens_to_be
from tilebasic.layout import nested
from tilebasic.operations.symbolic import unwrapped
from tilebasic.runtime.arrays import fine, movable
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.strides import Strides, axis_order, dense_strides, overlaps_itself, reach
from tilebasic.runtime.variants import Choice, Variant, Variants, current_variants
from tilebasic.semantics.formatting import format_shape
from tilebasic.values.core import Array, HostArray, Routine

if TYPE_CHECKING:
    from tilebasic.check.signature import Signature


@dataclass(frozen=True, kw_only=True, eq=False)
class DescribedArray(Array):
    """An array argument, with no hold on its memory. A nested one has an axis for each leaf."""

    shape: Shape
    strides: Strides
    address: int = 0  # or a stand-in that is as aligned, and overlaps the same arrays


def by_mode(value: Any) -> Any:
    """An argument as the kernel's parameters see it, with an axis for each top-level mode."""
    if isinstance(value, DescribedArray) and value.nesting:
        return Array(dtype=value.dtype, shape=tuple(map(nested.size, value.nesting)))
    return value


def _flat(array: DescribedArray) -> DescribedArray:
    order = nested.row_major_order(array.nesting or array.shape)
    shape, strides = (tuple(x[at] for at in order) for x in (array.shape, array.strides))
    shape, strides = collapse(shape, strides)
    return replace(array, shape=shape, strides=strides, nesting=None)


def _described(value: Any, device: Device) -> Any:
    if not isinstance(value, HostArray):
        return value
    return DescribedArray(
        dtype=value.dtype,
        shape=fine(value).shape,
        strides=fine(value).strides,
        nesting=value.nesting,
        readonly=value.readonly,
        address=movable(value).address(device) + value.offset * value.dtype.size,
    )


def _overlapping(given: Mapping[str, Any], written: set[str]) -> dict[str, str]:
    """For each array, one that stands for all that it overlaps. Two inputs do not count."""
    spans = {
        key: [array.address + end * array.dtype.size for end in reach(array.shape, array.strides)]
        for key, array in given.items()
        if isinstance(array, DescribedArray) and 0 not in array.shape and written & given.keys()
    }
    leaders = {key: key for key in spans}
    for a, b in itertools.combinations(spans, 2):
        if a in written or b in written:
            (a_low, a_high), (b_low, b_high) = spans[a], spans[b]
            # One guard, and not two, since which array lies first changes from call to call.
            if compute("lt", a_low, b_high) & compute("lt", b_low, a_high):
                old, new = leaders[a], leaders[b]
                leaders = {key: new if leader == old else leader for key, leader in leaders.items()}
    return leaders


def _divisors_that_matter(
    signature: "Signature", arrays: Mapping[str, DescribedArray]
) -> dict[str, list[int]]:
    """A size's divisor changes the code only where vectors run along it, and up to their length.

    So a batch, a count of rows or a count of keys may vary freely. A vector's length is a
    multiple of a whole vector or it is not: it has no rows for a smaller divisor to align. A
    thread kernel's tiles are its author's own, so each of its sizes is a multiple of 16 or not.
    """

    def size_at(key: str, axis: int) -> object:
        model = signature.model(key)
        extents = () if arrays[key].nesting else model.extents
        return (extents and signature.size_at(extents[axis])) or (model.name.key, axis)

    is_thread = getattr(signature.routine.node, "is_thread", False)
    longest: dict[object, int] = defaultdict(lambda: LARGEST_DIVISOR if is_thread else 1)
    has_rows = set()
    for key, array in arrays.items():
        units = (axis for axis, step in enumerate(array.strides) if happens_to_be(step, 1))
        for size in (size_at(key, axis) for axis in units):
            longest[size] = max(longest[size], LARGEST_DIVISOR // array.dtype.size)
            has_rows |= {size} if len(array.shape) > 1 else set()

    def divisor(size: object, extent: int) -> int:
        return longest[size] if size in has_rows or happens_to_be(extent % longest[size], 0) else 1

    return {
        key: [divisor(size_at(key, axis), extent) for axis, extent in enumerate(array.shape)]
        for key, array in arrays.items()
    }


class Call:
    """A kernel and its arguments, whose numbers may be `Symbol`s. No array moves."""

    def __init__(
        self,
        variants: Variants,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        over: Shape,
        device: Device,
    ) -> None:
        if any(n < 0 for n in over) or math.prod(filter(None, over)) >= 1 << 63:
            raise TileBasicError(f"OVER cannot make a grid of {' x '.join(map(str, over))}")
        self.variants, self.over, self.sms = variants, over, device.processors
        signature = variants.signature
        self.given = signature.match(args, keywords, lambda x: isinstance(x, HostArray))
        given = {key: _described(value, device) for key, value in self.given.items()}
        binding = signature.bind({key: by_mode(value) for key, value in given.items()}, self.sms)
        self._groups = _overlapping(given, {key for key, p in signature.arrays.items() if p.is_out})
        self.values: Mapping[str, Any] = binding.values
        self.outputs = {key: _new_output(output, given) for key, output in binding.outputs.items()}
        self.unflattened: dict[str, DescribedArray] = {}
        for key, parameter in signature.arrays.items():
            if key in self.values:  # it is optional, and the kernel is compiled for its absence
                continue
            array = self.outputs.get(key) or given[key]
            _check_array(array, parameter.name.text, variants.routine.name, parameter.is_out)
            self.unflattened[key] = array
        pairs = self.unflattened.items()
        self._describe({key: _flat(x) if key in signature.flat else x for key, x in pairs})

    def as_vectors(self) -> "Call":
        """The same call, with each of its arrays, all dense, flattened in the order of memory."""
        other = copy.copy(self)
        other.outputs = dict(self.outputs)
        other._describe(
            {
                key: replace(array, shape=(math.prod(array.shape),), strides=(1,))
                for key, array in self.arrays.items()
            }
        )
        return other

    def _describe(self, arrays: dict[str, DescribedArray]) -> None:
        signature, groups = self.variants.signature, self._groups
        self.arrays = arrays  # as the kernel sees them
        divisors, numbers = _divisors_that_matter(signature, self.arrays), dict[str, int]()
        self.arguments: dict[str, Argument] = {}
        for parameter in signature.parameters:
            key = parameter.name.key
            if key in self.values:
                is_constant = parameter.is_const or parameter.is_array
                kind = ConstantArgument if is_constant else ScalarArgument.of
                self.arguments[key] = kind(self.values[key])
                continue
            it, group = self.arrays[key], numbers.setdefault(groups.get(key, key), len(numbers))
            self.arguments[key] = ArrayArgument.of(
                it.dtype,
                it.shape,
                it.strides,
                it.address,
                group,
                key in self.outputs,
                divisors[key],
            )._replace(nesting=it.nesting)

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
                blocks = for_speed(math.prod(self.grid(variant.lowered)))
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

    def _number(self, origin: Origin) -> Any:
        match origin.kind:
            case "extent":
                return self.arrays[origin.key].shape[origin.axis]
            case "stride":
                return self.arrays[origin.key].strides[origin.axis]
            case "over":
                return self.over[origin.axis]
            case "device":
                return self.sms
        value = self.values[origin.key]
        return value.item() if isinstance(value, np.generic) else unwrapped(value)


def _new_output(output: Any, given: Mapping[str, Any]) -> DescribedArray:
    if math.prod(filter(None, output.shape)) * output.dtype.size >= 1 << 62:
        raise TileBasicError(f"no memory can hold an array of {format_shape(output.shape)}")
    like = given.get(output.like)
    order = axis_order(like.shape, like.strides) if like and not like.nesting else None
    strides = dense_strides(output.shape, order)
    return DescribedArray(dtype=output.dtype, shape=output.shape, strides=strides)


def _check_array(array: DescribedArray, name: str, kernel: str, is_out: bool) -> None:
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


def bound(
    kernel: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape, device: Device
) -> Call:
    """A call whose `outputs` have their final types, though it may never be launched."""
    with compiling:
        call = Call(current_variants(kernel), args, keywords, over, device)
        if any(output.dtype.is_integer for output in call.outputs.values()):
            with suppress(DoesNotFit):
                call.variant(call.choices[0])  # which widens them if they get sums
    return call
