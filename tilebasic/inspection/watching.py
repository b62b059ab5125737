"""Runs a launch on the reference device under observers.

Observers are given offsets into buffers. `WatchedArray` turns those back into the user's terms: in
a transposed 2 x 3 array X, with strides 1 and 2, offset 3 is `X[1, 1]`.
"""

import math
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.base import ArrayRef
from tilebasic.devices.reference.execution import Observer
from tilebasic.devices.reference.launch import Execution
from tilebasic.devices.reference.memory import Buffer
from tilebasic.devices.reports import block_coordinates
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.recording import record
from tilebasic.ir import core, ops
from tilebasic.ir.core import Shape
from tilebasic.runtime.arrays import reference_to
from tilebasic.runtime.binding import Call
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Placement
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, row_major
from tilebasic.values.nested_arrays import strided

Indices = NDArray[np.int64]


@dataclass(eq=False)
class WatchedArray:
    """An array parameter. Its elements are numbered in row-major order."""

    parameter: ast.Parameter
    array: HostArray
    buffer: Buffer
    tile: Shape | None

    @property
    def name(self) -> str:
        return self.parameter.name.text

    @property
    def size(self) -> int:
        return math.prod(self.array.shape)

    def numbers(self, places: Indices) -> Indices:
        """The elements that lie at these places of the buffer."""
        if self._is_row_major:
            return places
        if self._steps is None:
            return self._table[places]
        numbers = np.zeros_like(places)
        for stride, extent, weight in self._steps:
            index, places = np.divmod(places, abs(stride))
            numbers += (index if stride > 0 else extent - 1 - index) * weight
        return numbers

    @cached_property
    def _is_row_major(self) -> bool:
        array = strided(self.array)
        return array.strides == row_major(array.shape)

    @cached_property
    def _steps(self) -> list[tuple[int, int, int]] | None:
        """Each axis's stride, extent and row-major stride, longest first, if none interleave."""
        array = strided(self.array)
        axes = zip(array.strides, array.shape, row_major(array.shape), strict=True)
        steps = sorted((axis for axis in axes if axis[0] and axis[1] > 1), key=lambda a: abs(a[0]))
        reach = 0
        for stride, extent, _ in steps:
            if abs(stride) <= reach:
                return None
            reach += abs(stride) * (extent - 1)
        return steps[::-1]

    @cached_property
    def _table(self) -> Indices:
        """For each place, the first element there."""
        array = strided(self.array)
        steps = zip(np.indices(array.shape, sparse=True), array.strides, strict=True)
        offsets = sum(index * stride for index, stride in steps)
        places = np.broadcast_to(offsets, array.shape).ravel()
        table = np.zeros(self.buffer.elements.size, np.int64)
        table[self.buffer.first + places[::-1]] = np.arange(self.size)[::-1]
        return table

    def index(self, number: Any) -> Shape:
        return tuple(map(int, np.unravel_index(number, self.array.shape)))

    def element(self, number: Any) -> str:
        return f"{self.name}[{', '.join(map(str, self.index(number)))}]"

    def element_at(self, place: Any) -> str:
        return self.element(self.numbers(place))


def references(bound: Call, arrays: dict[str, HostArray], place: Placement) -> dict[str, ArrayRef]:
    """The arrays at a place, with the shapes and strides that the kernel sees."""
    written = {p.name.key for p in bound.variants.signature.parameters if p.is_out}
    return {
        key: reference_to(arrays[key], place, key in written)._replace(
            shape=seen.shape, strides=seen.strides
        )
        for key, seen in bound.arrays.items()
    }


class WatchedLaunch:
    """Runs once, and writes the call's own arrays."""

    def __init__(self, call: KernelCall) -> None:
        call = call.unspoilt()
        device, bound = find_device("reference"), call.bind()
        with deep_stack():
            self.recording = record(bound, bound.choose(device))
        lowered = self.recording.lowered
        self.kernel = lowered.kernel
        values = call.arrays(bound)
        refs = references(bound, values, Placement(device))
        self.made = tuple(values[key] for key in bound.outputs)
        self.execution = Execution(
            self.kernel, [refs[key] for key in lowered.arrays], bound.scalars(lowered)
        )
        self.grid = self.execution.grid
        parameters, buffers = bound.variants.signature.arrays, self.execution.buffers
        self.arrays: dict[core.ArrayMemory, WatchedArray] = {
            memory: WatchedArray(
                parameters[key], values[key], buffers[memory], self.recording.tile_of(key)
            )
            for key, memory in zip(lowered.arrays, self.kernel.arrays, strict=True)
        }

    def array_of(self, op: ops.Access) -> WatchedArray:
        return self.arrays[op.view.array]

    def block_numbers(self, shuffle: int | None = None) -> Sequence[int]:
        """In row-major order or, given a seed, in a random one."""
        numbers = range(math.prod(self.grid))
        return numbers if shuffle is None else random.Random(shuffle).sample(numbers, len(numbers))

    def run(self, observers: Sequence[Observer], order: Sequence[int] | None = None) -> None:
        self.execution.observers = observers
        with deep_stack():
            for number in self.block_numbers() if order is None else order:
                deque(self.execution.block(block_coordinates(number, self.grid)).steps(), 0)
