"""The host's builder for a dry run, in which sizes are `Symbol`s and arrays have no elements."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, cast

from tilebasic.host.builder import HostBuilder
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import NeedsValues, Symbol, peek, pinned
from tilebasic.operations.builder import check_size, flatten
from tilebasic.operations.eager import host_array, strides_after_reshape
from tilebasic.operations.symbolic import SymbolicScalars, pinned_value, unwrapped
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.strides import Strides, dense_strides
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import Array, HostArray, Weak, shape_of


class StandIns(Protocol):
    """A plan's `Recorder`, or the `Tape` of BACKWARD."""

    def new_array(
        self, dtype: DType, shape: Shape, strides: Strides, zeroed: bool
    ) -> HostArray: ...

    def copy(self, target: HostArray, source: HostArray) -> object: ...


class DryBuilder(SymbolicScalars, HostBuilder):
    def __init__(
        self, launcher: Launcher, recorder: StandIns, defers_elements: bool = False
    ) -> None:
        """With `defers_elements`, an array of no axes stands for its one element."""
        super().__init__(launcher)
        self._recorder, self._defers_elements = recorder, defers_elements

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
        is_strided = isinstance(array, HostArray) and not array.nesting
        if (
            shape
            and is_strided
            and strides_after_reshape(source := host_array(array), shape) is None
        ):
            array = self.allocate(source.shape, source.dtype, None, zeroed=False)
            self.transfer(array, source)
        return super().reshaped(array, shape)

    def allocate(
        self, shape: Shape, dtype: DType, order: Sequence[int] | None, zeroed: bool
    ) -> HostArray:
        return self._recorder.new_array(dtype, shape, dense_strides(shape, order), zeroed)

    def transfer(self, target: HostArray, source: HostArray) -> None:
        self._recorder.copy(target, source)
