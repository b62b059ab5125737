"""Asks `ir.hazards` about a launch that may race or whose arrays overlap, once for each case."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilebasic.check.arguments import Lowered
from tilebasic.ir.core import Number
from tilebasic.runtime.arrays import copy_on_device, new_array
from tilebasic.runtime.binding import Call
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.strides import axis_order, reach
from tilebasic.runtime.variants import Variant, remember
from tilebasic.values.core import HostArray
from tilebasic.values.nested_arrays import NestedArray

if TYPE_CHECKING:
    from tilebasic.ir.hazards import Placed


class Guard:
    def __init__(self, call: Call, variant: Variant, slots: Mapping[str, int]) -> None:
        self._call, self._variant, self._slots = call, variant, slots
        self._keys = overlapping(variant.lowered)
        self._verdicts: dict[Hashable, list[int]] = {}

    @classmethod
    def if_needed(
        cls, call: Call, variant: Variant, slots: Mapping[str, int], varying: Collection[int]
    ) -> "Guard | None":
        """`varying` are the places of the scalars that may change from launch to launch."""
        lowered = variant.lowered
        is_needed = overlapping(lowered) or variant.hazards.may_race(call.scalars(lowered), varying)
        return cls(call, variant, slots) if is_needed else None

    def inputs_to_copy(self, words: Sequence[Any], scalars: Sequence[Number]) -> list[int]:
        """By their slots. Raises `Race` if the launch must not run."""
        hazards, lowered = self._variant.hazards, self._variant.lowered
        addresses = [words[self._slots[key]] for key in self._keys]
        case = (*[x - addresses[0] for x in addresses], *[scalars[at] for at in hazards.deciding])
        if case not in self._verdicts:
            placed = placements(self._call, lowered, dict(zip(self._keys, addresses, strict=True)))
            with deep_stack():
                hazards.check_races(scalars)
                copied = hazards.inputs_to_copy(scalars, placed)
            remember(self._verdicts, case, [self._slots[lowered.arrays[at]] for at in copied])
        return self._verdicts[case]


def overlapping(lowered: Lowered) -> list[str]:
    """The arrays that it was lowered to share memory with another."""
    groups = [array.group for array in lowered.kernel.arrays]
    sizes = Counter(groups)
    return [key for key, group in zip(lowered.arrays, groups, strict=True) if sizes[group] > 1]


def placements(call: Call, lowered: Lowered, addresses: Mapping[str, int]) -> "dict[int, Placed]":
    from tilebasic.ir.hazards import Placed

    parameters = call.variants.signature.arrays
    return {
        lowered.arrays.index(key): Placed(
            address, call.arrays[key].shape, call.arrays[key].strides, parameters[key].is_out
        )
        for key, address in addresses.items()
    }


def snapshot(array: HostArray) -> HostArray:
    """A copy, made where the elements are. It keeps the strides, unless they leave wide gaps."""
    if isinstance(array, NestedArray):
        return NestedArray.of(snapshot(array.fine), array.nesting)
    low, high = reach(array.shape, array.strides)
    if high - low > 2 * math.prod(array.shape):
        return _copied(array)
    span = replace(array, shape=(high - low,), strides=(1,), offset=array.offset + low)
    return replace(array, storage=_copied(span).storage, offset=-low)


def _copied(array: HostArray) -> HostArray:
    copy = new_array(array.dtype, array.shape, axis_order(array.shape, array.strides), zeroed=False)
    if not copy_on_device(copy, array):
        copy.numpy(write=True)[...] = array.numpy()
    return copy
