"""Copies and fills that stay on a device, as kernels built directly in the IR."""

from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from tilebasic.devices.base import ArrayRef, Device, Executable
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import ArrayMemory, Kernel, Number, Scalar, Shape, Type, Value, View
from tilebasic.ir.symbols import for_speed, happens_to_be
from tilebasic.runtime.storage import Placement
from tilebasic.runtime.strides import Strides, axis_order, reach
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, I64, DType
from tilebasic.values.core import merge_axes

_INDEX = Type(I64)
_WIDE_BYTES = 16

# An array's type, whether it is small and 16-byte aligned throughout, and its axis of stride 1.
_Side = tuple[DType, bool, int | None]


def fill(place: Placement, target: ArrayRef, element: NDArray[Any]) -> None:
    """The element is of the target's type. It travels as its bits, which no cast can change."""
    bits = BY_NUMPY_NAME[f"uint{8 * target.dtype.size}"]
    copy(place, target._replace(dtype=bits), element.view(bits.numpy).item())


def copy(place: Placement, target: ArrayRef, source: ArrayRef | int) -> None:
    """Convert and copy an array of the target's shape that is apart from it, or repeat a number."""
    arrays = [target, source] if isinstance(source, ArrayRef) else [target]
    alike = (x._replace(pointer=x.pointer % _WIDE_BYTES, owner=None) for x in arrays)
    executable, merged, scalars = _launch_on_such(place.device, *alike)
    arrays = [new._replace(pointer=x.pointer) for x, new in zip(arrays, merged, strict=True)]
    scalars = scalars if isinstance(source, ArrayRef) else [*scalars[:-1], source]
    executable.launch(arrays, scalars, place.stream)


@lru_cache(maxsize=256)
def _launch_on_such(
    device: Device, target: ArrayRef, source: ArrayRef | int = 0
) -> tuple[Executable, list[ArrayRef], list[Number]]:
    """A loop copies arrays of the same layouts again and again."""
    return launch_for(device, target, source)


def launch_for(
    device: Device, target: ArrayRef, source: ArrayRef | int
) -> tuple[Executable, list[ArrayRef], list[Number]]:
    order = axis_order(target.shape, target.strides)
    arrays = [target, source] if isinstance(source, ArrayRef) else [target]
    shape, all_strides = merge_axes(
        tuple(target.shape[axis] for axis in order),
        *(tuple(array.strides[axis] for axis in order) for array in arrays),
    )
    arrays = [a._replace(shape=shape, strides=s) for a, s in zip(arrays, all_strides, strict=True)]
    sides = tuple(map(_describe, arrays))
    scalars: list[Number] = [*shape, *(stride for strides in all_strides for stride in strides)]
    if not isinstance(source, ArrayRef):
        scalars.append(source)
    tile = _tile_shape(shape, all_strides[-1])
    return _compile(device, tile, sides), arrays, scalars


def _describe(array: ArrayRef) -> _Side:
    unit = next((axis for axis, step in enumerate(array.strides) if happens_to_be(step, 1)), None)
    counts = [array.shape[a] if a == unit else stride for a, stride in enumerate(array.strides)]
    low, high = reach(array.shape, array.strides)
    sizes = [array.pointer, *(n * array.dtype.size for n in counts)]
    is_tidy = (
        not any(for_speed(size) % _WIDE_BYTES for size in sizes)  # only a tidy one needs guards
        and all(n < 1 << 31 for n in (-low, high, *array.shape))
        and not any(size % _WIDE_BYTES for size in sizes)
    )
    return array.dtype, is_tidy, unit


def _tile_shape(shape: Shape, source_strides: Strides) -> Shape:
    """Long along the target's fastest axis, and along the source's if that is another."""
    tile = [1] * len(shape)
    across = axis_order(shape, source_strides)[-1]
    if across != len(shape) - 1:
        tile[across] = tile[-1] = 32
    elif len(shape) > 1 and for_speed(shape[-1]) < 512:
        tile[-2:] = 16, 64
    else:
        tile[-1] = 1024
    return tuple(tile)


@lru_cache(maxsize=256)
def _compile(device: Device, tile: Shape, sides: tuple[_Side, ...]) -> Executable:
    build = OpBuilder()
    setup, extents = build.block, tuple(Value(_INDEX) for _ in tile)
    most = (1 << 31) - 1 if any(is_tidy for _, is_tidy, _ in sides) else None
    divisors = {unit: _WIDE_BYTES // dtype.size for dtype, is_tidy, unit in sides if is_tidy}
    scalars = [Scalar(n, 1, most, divisors.get(axis, 1)) for axis, n in enumerate(extents)]
    views = []
    for group, (dtype, is_tidy, unit) in enumerate(sides):
        given = [Value(_INDEX) for _ in tile]
        for axis, stride in enumerate(given):
            divisor = _WIDE_BYTES // dtype.size if is_tidy and axis != unit else 1
            scalars.append(Scalar(stride, divisor=divisor))
        strides = tuple(build.constant(1) if a == unit else s for a, s in enumerate(given))
        alignment = _WIDE_BYTES if is_tidy else dtype.size
        array = ArrayMemory(("target", "source")[group], dtype, group, alignment, is_tidy)
        views.append(View(array, build.constant(0), extents, strides))
    setup.yields = tuple(
        build.map("floordiv", build.map("add", extent, n - 1), n)
        for extent, n in zip(extents, tile, strict=True)
    )
    with build.inside(block_of(*[_INDEX] * len(tile))) as body:
        origin = tuple(build.map("mul", at, n) for at, n in zip(body.args, tile, strict=True))
        dtype = views[0].array.dtype
        if len(views) > 1:
            pad = build.constant(0, views[1].array.dtype)
            value = build.value(ops.Load(views[1], origin, tile, pad))
        else:
            value = Value(Type(dtype.widened))
            scalars.append(Scalar(value))
        build.emit(ops.Store(views[0], origin, build.broadcast(build.cast(value, dtype), tile)))
    arrays = tuple(view.array for view in views)
    return device.compile(Kernel("Copy", arrays, tuple(scalars), setup, body))
