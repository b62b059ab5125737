"""Host arrays whose storage can move to a device."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tilebasic.devices.base import ArrayRef
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.runtime.storage import (
    Placement,
    Retyped,
    Storage,
    address_of,
    bytes_at,
    require_memory,
)
from tilebasic.runtime.strides import Strides, axis_order, dense_strides, reach
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, DType
from tilebasic.values.core import MAX_AXES, HostArray
from tilebasic.values.nested_arrays import NestedArray, on_common_axes

_TYPES: dict[object, DType] = {}


def element_type(array: NDArray[Any]) -> DType:
    if array.dtype not in _TYPES:  # NumPy takes microseconds to spell a type's name
        if array.dtype.name not in BY_NUMPY_NAME:
            raise TileBasicError(f"TileBASIC has no type for elements of {array.dtype.name}")
        _TYPES[array.dtype] = BY_NUMPY_NAME[array.dtype.name]
    return _TYPES[array.dtype]


def is_addressable(array: NDArray[Any]) -> bool:
    """Whether a kernel can use the elements where they lie."""
    return array.dtype.isnative and array.flags.aligned


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_AXES:
        raise TileBasicError(f"an array may have {MAX_AXES} axes, but this has {len(shape)}")


def storage_of(flat: NDArray[Any]) -> Storage:
    """Takes over a contiguous array of one axis."""
    return Storage(element_type(flat), flat.size).adopt_host(flat)


def new_storage(dtype: DType, count: int, zeroed: bool = True) -> Storage:
    """It takes no memory until it is used, and then only on the side that uses it."""
    require_memory(count * dtype.size)
    return Storage(dtype, count, zeroed)


def new_array(
    dtype: DType, shape: Shape, order: Sequence[int] | None = None, zeroed: bool = True
) -> HostArray:
    """`order` lists the axes from the slowest to the fastest."""
    return strided_array(dtype, shape, dense_strides(shape, order), zeroed)


def strided_array(dtype: DType, shape: Shape, strides: Strides, zeroed: bool = True) -> HostArray:
    """The strides must be dense."""
    return HostArray.over(new_storage(dtype, math.prod(shape), zeroed), dtype, shape, strides)


def from_numpy(array: NDArray[Any]) -> HostArray:
    """Shares the memory, unless it is misaligned or in the other byte order."""
    dtype = element_type(array)
    check_rank(array.shape)
    if not is_addressable(array):
        array = array.astype(dtype.numpy)
    strides = tuple(stride // dtype.size for stride in array.strides)
    low, high = reach(array.shape, strides)
    memory = bytes_at(address_of(array) + low * dtype.size, (high - low) * dtype.size, array)
    return HostArray(
        dtype=dtype,
        shape=array.shape,
        storage=storage_of(memory.view(dtype.numpy)),
        offset=-low,
        strides=strides,
        readonly=not array.flags.writeable,
    )


def movable(array: HostArray) -> Storage:
    storage = array.storage
    if isinstance(storage, Storage):
        return storage
    assert isinstance(storage, Retyped)
    return storage.base


def fine(array: HostArray) -> HostArray:
    """With an axis for each leaf, if it is nested."""
    return array.fine if isinstance(array, NestedArray) else array


def is_whole_storage(array: HostArray) -> bool:
    """Whether it is dense, in some order of its axes, and all that its storage holds."""
    shape, strides = array.shape, array.strides
    fills = math.prod(shape) * array.dtype.size == movable(array).size and not array.offset
    return (
        fills and not array.nesting and strides == dense_strides(shape, axis_order(shape, strides))
    )


def reference_to(array: HostArray, place: Placement, writes: bool) -> ArrayRef:
    """Brings the elements to where a kernel at `place` can use them."""
    pointer, owner = movable(array).pointer(place, writes)
    dtype = array.dtype
    return ArrayRef(pointer + array.offset * dtype.size, dtype, array.shape, array.strides, owner)


def copy_on_device(target: HostArray, source: HostArray) -> bool:
    """Convert and copy between arrays of one shape, unless that is better done on the host."""
    if (pair := on_common_axes(target, source)) is None:
        return False
    target, source = pair
    written, read = movable(target), movable(source)
    if written.on_device:
        place = written.place
    elif read.on_device and (written.is_new or not read.on_host):
        place = read.place
    else:
        return False
    from tilebasic.runtime import copying  # which brings the IR, and so slows a start

    assert place
    if 0 in target.shape:
        return True
    if not read.on_device and not any(source.strides):
        element = source.numpy()[(0,) * len(source.shape)]
        copying.fill(place, reference_to(target, place, writes=True), cast(element, target.dtype))
        return True
    elements = reference_to(_sendable(source), place, writes=False)
    if read is written:
        spare = reference_to(new_array(source.dtype, source.shape, zeroed=False), place, True)
        copying.copy(place, spare, elements)
        elements = spare
    copying.copy(place, reference_to(target, place, writes=True), elements)
    return True


def dense_copy(array: HostArray) -> HostArray:
    """With its axes in the same order, and made where the elements are."""
    order = None if array.nesting else axis_order(array.shape, array.strides)
    copy = new_array(array.dtype, array.shape, order, zeroed=False)
    if not copy_on_device(copy, array):
        copy.numpy(write=True)[...] = array.numpy()
    return copy


def _sendable(array: HostArray) -> HostArray:
    """A copy of a small part of a host array, so that the rest need not be sent with it."""
    storage = movable(array)
    if storage.on_device or storage.size <= 2 * math.prod(array.shape) * array.dtype.size:
        return array
    return from_numpy(array.numpy().copy())
