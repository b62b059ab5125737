"""The host's builder for a dry run, in which sizes are `Symbol`s and arrays have no elements."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, cast

from tilebasic.host.builder import HostBuilder
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import NeedsValues, Symbol, peek, pinned
from tilebasic.operations.builder import check_size, flatten
from tilebasic.operations.symbolic import SymbolicScalars, pinned_value, unwrapped
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.recorder import Recorder
from tilebasic.runtime.strides import Strides, dense_strides
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import Array, HostArray, Weak, shape_of


class StandIns(Protocol):
    """A plan's `Recorder`, or the `GradientTape` of BACKWARD."""

    def new_array(
        self, dtype: DType, shape: Shape, strides: Strides, zeroed: bool
    ) -> HostArray: ...

    def copy(self, target: HostArray, source: HostArray) -> object: ...

    def assign(self, target: HostArray, source: HostArray) -> bool: ...


class DryBuilder(SymbolicScalars, HostBuilder):
    def __init__(
        self, launcher: Launcher, recorder: StandIns, defers_elements: bool = False
    ) -> None:
        """With `defers_elements`, an array of no axes stands for its one element."""
        super().__init__(launcher)
        self._recorder, self._defers_elements = recorder, defers_elements

    def start_loop(self, start: float, stop: float, by: float) -> None:
        if isinstance(self._recorder, Recorder):
            self._recorder.start_loop((stop - start) / by + 1)

    def size(self, extent: Any) -> Any:
        return Weak(extent) if isinstance(extent, Symbol) else extent

    def iota(self, length: int) -> Any:
        return super().iota(pinned(length))

    def scalar(self, x: Any, what: str) -> Any:
        """The interpreter counts a FOR in plain numbers."""
        is_bound = what.startswith(("FOR", "STEP"))
        return super().scalar(pinned_value(unwrapped(x)) if is_bound else x, what)

    def extents(self, args: Sequence[Any], what: str = "an extent") -> Shape:
        shape = cast(Shape, tuple(self.extent(x, what) for x in flatten(args)))
        super().extents([peek(n) if n >= 0 else -1 for n in shape], what)
        check_size(shape)
        return shape

    def reshaped(self, array: Array, shape: tuple[Any, ...]) -> Any:
        """RESHAPE itself checks only the sizes that it knows."""
        if any(n < 0 for n in shape) or math.prod(shape) != math.prod(shape_of(array)):
            raise NeedsValues(*(n for n in (*shape, *array.shape) if isinstance(n, Symbol)))
        if not shape and self._defers_elements and isinstance(array, HostArray):
            return array.but(shape=(), strides=())
        return super().reshaped(array, shape)

    def allocate(
        self, shape: Shape, dtype: DType, order: Sequence[int] | None, zeroed: bool
    ) -> HostArray:
        return self._recorder.new_array(dtype, shape, dense_strides(shape, order), zeroed)

    def _copy(self, target: HostArray, source: HostArray) -> bool:
        return self._recorder.assign(target, source)

    def transfer(self, target: HostArray, source: HostArray) -> None:
        self._recorder.copy(target, source)
