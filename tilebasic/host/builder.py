"""The eager builder, on arrays that stay on the device until the host needs their elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices import GPU_DEVICES
from tilebasic.devices.base import Device
from tilebasic.ir.core import Shape
from tilebasic.operations.eager import lengths_of
from tilebasic.operations.eager_marks import MarkingBuilder
from tilebasic.runtime import arrays
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.storage import require_memory
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BOOL, DType
from tilebasic.values.core import Data, HostArray, Place, StorageLike, Term, shape_of

# What `index` asks of integers when it checks a subscript. NumPy is slow on scalars.
_TESTS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_LOGIC = {"and": operator.and_, "or": operator.or_}


class HostBuilder(MarkingBuilder):
    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.imagined: Device | None = None  # what SMS and DEVICE$ tell of, during an EXPLAIN

    def synchronize(self) -> None:
        """Wait for the kernels that are running."""
        self.launcher.synchronize()

    def start_loop(self, start: float, stop: float, by: float) -> None:
        """A dry run may give up at a long one."""

    def sm_count(self) -> int:
        return (self.imagined or self.launcher.place.device).processors

    def device_name(self) -> str:
        name = (self.imagined or self.launcher.place.device).name
        return "gpu" if name in GPU_DEVICES else name

    def _storage_of(self, flat: NDArray[Any]) -> StorageLike:
        return arrays.storage_of(flat)

    def _copy(self, target: HostArray, source: HostArray) -> bool:
        return arrays.copy_on_device(target, source)

    def transfer(self, target: HostArray, source: HostArray) -> None:
        """Convert and copy between arrays of one shape, wherever that is best done."""
        if not self._copy(target, source):
            target.numpy(write=True)[...] = cast(source.numpy(), target.dtype)

    def index(self, function: str, *operands: Any) -> Any:
        kind = type(operands[0])
        table = _TESTS if kind is int else _LOGIC if kind is bool else {}
        if function in table and type(operands[1]) is kind:
            return table[function](*operands)
        return super().index(function, *operands)

    def integer(self, x: Term, what: str) -> int:
        return x if type(x) is int else super().integer(x, what)

    def reserve(self, shape: Shape, dtype: DType) -> None:
        require_memory(math.prod(shape) * dtype.size)

    def allocate(
        self, shape: Shape, dtype: DType, order: Sequence[int] | None, zeroed: bool
    ) -> HostArray:
        return arrays.new_array(dtype, shape, order, zeroed)

    def zeros(self, shape: Shape, dtype: DType, like: Term | None = None) -> HostArray:
        if not isinstance(like, HostArray):
            return self.unmarked(self.allocate(shape, dtype, None, True))
        order = sorted(range(len(shape)), key=lambda axis: -abs(like.strides[axis]))
        return self.unmarked(self.allocate(shape, dtype, order, True))

    def empty(self, shape: Shape, dtype: DType) -> HostArray:
        array = self.allocate(shape, dtype, None, False)
        if self.launcher.place.device.name == "reference" and 0 not in shape:
            array.storage.write().view(np.uint8)[...] = 1 if dtype is BOOL else 0xFF
        return array

    def store(self, place: Place, x: Data) -> None:
        if shape_of(x) or place.is_gather or not self._fill(place, x):
            super().store(place, x)

    def _fill(self, place: Place, x: Data) -> bool:
        assert isinstance(place.array, HostArray)
        if not arrays.movable(place.array).on_device:
            return False
        shape = lengths_of(place)
        one = self.array(np.full(1, x, place.array.dtype.numpy))
        return self.copy(place, one.but(shape=shape, strides=(0,) * len(shape)))
