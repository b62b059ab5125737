"""The host's builder: everything is computed at once, in NumPy."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import CheckFailed, TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.layout.nested import Modes
from tilebasic.operations import subscripts, tensors
from tilebasic.operations.builder import Builder, Combine, check_size
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.functions import FUNCTIONS
from tilebasic.values.core import (
    Array,
    HostArray,
    Place,
    Range,
    Storage,
    collapse,
    dtype_of,
    row_major,
    shape_of,
)
from tilebasic.values.nested_arrays import NestedArray, cut, strided
from tilebasic.values.unrounded import exact_array, is_unrounded, keeping_bits, unrounded

_PRODUCTS_AT_ONCE = 1 << 27


class EagerBuilder(Builder):
    """It knows nothing of devices: a subclass says where arrays are kept."""

    in_kernel = False

    @abstractmethod
    def _storage_of(self, flat: NDArray[Any]) -> Storage: ...

    @abstractmethod
    def _copy(self, target: HostArray, source: HostArray) -> bool:
        """Convert and move elements between arrays of one shape, or decline with False."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> HostArray:
        """A new array whose elements may be anything."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the kernels that are running."""

    def array(self, elements: NDArray[Any]) -> HostArray:
        """A new array, which takes over the elements if they are writable and in order."""
        flat = np.require(elements, requirements=("C", "W", "E")).reshape(-1)
        storage = self._storage_of(flat)
        if is_unrounded(elements):
            storage.exact = self._storage_of(self.cast(elements, F64).flatten())
        return HostArray.over(storage, dtype_of(flat), elements.shape)

    # ------------------------------------------------------------ data

    def _map(self, function: str, operands: Sequence[Any]) -> Any:
        if len({x.shape for x in operands} - {()}) > 1:
            dtype = BOOL if FUNCTIONS[function].gives_bool else dtype_of(operands[-1])
            self.reserve(self.common_shape(operands), dtype)
        return super()._map(function, operands)

    def is_unrounded(self, x: Any) -> bool:
        return bool(_exact(x)) if isinstance(x, HostArray) else super().is_unrounded(x)

    def iota(self, length: int) -> Any:
        self.reserve((length,), I64)
        return np.arange(length, dtype=np.int64)

    @keeping_bits
    def broadcast(self, x: Any, shape: Shape) -> Any:
        self.reserve(shape, dtype_of(x))
        return x if shape_of(x) == shape else np.broadcast_to(x, shape)

    @keeping_bits
    def reshape(self, x: Any, shape: Shape) -> Any:
        return x if shape_of(x) == shape else np.reshape(x, shape)[()]

    @keeping_bits
    def permute(self, x: Any, order: Sequence[int]) -> Any:
        return np.transpose(x, order)

    @keeping_bits
    def concatenate(self, parts: Sequence[Any], axis: int) -> Any:
        self.reserve((sum(part.size for part in parts),), dtype_of(parts[0]))
        return np.concatenate(parts, axis)

    @keeping_bits
    def reduce(self, combiner: str, x: Any, axes: tuple[int, ...]) -> Any:
        ufunc: Any = FUNCTIONS[combiner].meaning
        with np.errstate(all="ignore"):
            return ufunc.reduce(x, axes, _running_type(combiner, x), keepdims=True).astype(x.dtype)

    @keeping_bits
    def scan(self, combiner: str, x: Any, axis: int) -> Any:
        ufunc: Any = FUNCTIONS[combiner].meaning
        with np.errstate(all="ignore"):
            return ufunc.accumulate(x, axis, _running_type(combiner, x)).astype(x.dtype)

    @keeping_bits
    def fold(self, combine: Combine, xs: Sequence[Any], axis: int, running: bool) -> Sequence[Any]:
        parts = [np.moveaxis(x, axis, 0) for x in xs]
        try:
            parts = self._fold_rows(combine, parts, running)
        except TileBasicError:
            # The function may need scalars, for an IF. If it is at fault, this will say so too.
            parts = self._fold_rows(lambda rows: self._by_element(combine, rows), parts, running)
        return [np.moveaxis(part, 0, axis) for part in parts]

    def _fold_rows(self, combine: Combine, parts: list[Any], running: bool) -> list[Any]:
        """Combine neighbouring rows, fold the half as many that result, and fill in the rest."""
        count = len(parts[0])
        if count < 2 or not parts[0].size:
            return parts

        def pair(earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
            results = zip(combine([*earlier, *later]), parts, strict=True)
            typed = [self.unify((x, like.flat[0]), widen=False)[0][0] for x, like in results]
            return [self.broadcast(x, later[0].shape) for x in typed]

        pairs = pair([part[:-1:2] for part in parts], [part[1::2] for part in parts])
        if count % 2:
            tails = (
                self.cast(part[-1:], dtype_of(x)) for part, x in zip(parts, pairs, strict=True)
            )
            pairs = [np.concatenate(both) for both in zip(pairs, tails, strict=True)]
        folded = self._fold_rows(combine, pairs, running)
        if not running:
            return folded
        results = [self.cast(p, dtype_of(x)).copy() for p, x in zip(parts, folded, strict=True)]
        evens = [part[2::2] for part in parts]
        if count > 2:
            evens = pair([x[: len(evens[0])] for x in folded], evens)
        for result, odd, even in zip(results, folded, evens, strict=True):
            result[1::2], result[2::2] = odd[: count // 2], even
        return results

    def _by_element(self, combine: Combine, rows: Sequence[Any]) -> list[Any]:
        results = [combine(lane) for lane in zip(*(row.flat for row in rows), strict=True)]
        columns = zip(zip(*results, strict=True), rows, strict=False)
        typed = (self.unify((row.flat[0], *column), False)[0][1:] for column, row in columns)
        return [np.reshape(column, rows[0].shape) for column in typed]

    @keeping_bits
    def first_extreme(self, combiner: str, x: Any, axis: int) -> Any:
        find = np.argmin if combiner == "min" else np.argmax
        return find(x, axis, keepdims=True).astype(np.int64)

    @keeping_bits
    def sort(self, x: Any, axis: int, positions: bool) -> Any:
        order = np.argsort(self.cast(x, dtype_of(x).widened), axis, kind="stable")
        return order.astype(np.int64) if positions else np.take_along_axis(x, order, axis)

    @keeping_bits
    def mma(self, left: Any, right: Any, acc: Any) -> Any:
        if not acc.size:  # NumPy would still go through the batches
            return acc
        dtype = dtype_of(acc)
        multiply = _integer_product if dtype.is_integer else np.matmul
        with np.errstate(all="ignore"):
            product = multiply(self.cast(left, dtype), self.cast(right, dtype))
            return np.add(product, acc, out=product)

    def check(self, condition: Any, message: Sequence[Any], hint: str = "") -> None:
        if condition is True or np.all(condition):
            return
        lane = np.argmin(condition)
        raise CheckFailed.by([x.flat[lane] if shape_of(x) else x for x in message], hint=hint)

    # ------------------------------------------------------------ memory

    def own(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            x = self.array(x if x.flags.owndata else x.copy())
        elif not isinstance(x, HostArray):
            return x
        elif _exact(x) and (not x.temporary or x.readonly):
            x = self.array(self.load_all(x))
        elif not x.temporary or x.readonly:
            source, x = x, self.zeros(x.shape, x.dtype)
            x = replace(x, coordinates=source.coordinates)
            if not self._copy(x, source):
                x.numpy(write=True)[...] = source.numpy()
            if source.nesting:
                x = NestedArray.of(cut(x, source.nesting), source.nesting)
        return replace(x, temporary=False, tile=None, pad=None)

    def load_all(self, array: Array) -> Any:
        self.reserve(array.shape, array.dtype)
        exact = _exact(array)
        return unrounded(exact.numpy()[()]) if exact else _host(array).numpy()[()]

    def _unnested(self, place: Place) -> Place:
        """The same elements of an array that has strides."""
        if place.array.nesting is None:
            return place
        fine, nesting = tensors.split(self, place.array)
        if place.is_tile and fine.pad is None:
            fine = replace(fine, pad=fine.dtype.numpy.type(0))
        indices, shape = subscripts.lanes(self, place)
        indices = tensors.fine_indices(self, nesting, indices)
        return Place(fine, subscripts.spread(self, indices, shape) if shape else tuple(indices))

    def load(self, place: Place) -> Any:
        """Read-only, since what a kernel wrote to it might or might not reach the array."""
        place = self._unnested(place)
        if exact := _exact(place.array):
            elements = unrounded(self._elements(replace(place, array=exact)))
        else:
            elements = self._elements(place)
        if isinstance(elements, np.ndarray):
            elements.flags.writeable = False
        return elements

    def _elements(self, place: Place) -> Any:
        array = _host(place.array)
        pad = array.dtype.numpy.type(0) if array.pad is None else array.pad
        if place.is_gather:
            return self._gather(place, pad)
        shape = tuple(part.length for part in place.ranges)
        self.reserve(shape, array.dtype)
        inner, box = _clip(place)
        if inner is place:
            return _sliced(place).numpy()[()]
        result = np.full(shape, pad, array.dtype.numpy)
        if inner:
            result[box] = _sliced(inner).numpy()
        return result[()]

    def _gather(self, place: Place, pad: Any) -> Any:
        self.reserve(subscripts.shape_of_place(self, place), place.array.dtype)
        elements = _host(place.array).numpy()
        if place.array.pad is None:
            return elements[tuple(map(_numpy_subscript, place.subscripts))]
        indices, inside, shape = self._lanes_inside(place)
        result = np.full(shape, pad, elements.dtype)
        result[inside] = elements[indices]
        return result

    def _lanes_inside(self, place: Place) -> tuple[tuple[Any, ...], Any, Shape]:
        indices, shape = subscripts.lanes(self, place)
        self.reserve(shape, I64)
        inside = np.broadcast_to(self.contains(place.array, indices), shape)
        return tuple(x[inside] for x in subscripts.spread(self, indices, shape)), inside, shape

    def store(self, place: Place, x: Any) -> None:
        place = self._unnested(place)
        exact = _exact(place.array)
        self._store(place, x)
        if exact and is_unrounded(x):  # any other float has a type, which the array then meets
            self._store(replace(place, array=exact), self.cast(x, F64))
            _host(place.array).storage.exact = exact.storage

    def _store(self, place: Place, x: Any) -> None:
        if place.is_gather:
            indices, inside, shape = self._lanes_inside(place)
            _host(place.array).numpy(write=True)[indices] = np.broadcast_to(x, shape)[inside]
            return
        inner, box = _clip(place)
        if inner:
            target = _sliced(inner)
            self.reserve(target.shape, target.dtype)
            if shape_of(x):
                lengths = tuple(part.length for part in place.ranges)
                check_size(lengths)
                x = np.broadcast_to(x, lengths)[box]
            target.numpy(write=True)[...] = x

    def copy(self, place: Place, source: Array) -> bool:
        if place.is_gather or _clip(place)[0] is not place:
            return False
        if _exact(place.array) or (_exact(source) and place.array.dtype is not F32):
            return False
        self.check_storable(place.array, source)
        if place.array.nesting or source.nesting:
            target = tensors.view(self, place) if place.ranges else None
            if not isinstance(target, HostArray) or target.readonly:  # a copy, and not a view
                return False
            return target.shape == source.shape and self._copy(target, _host(source))
        target = _sliced(place)
        fits = subscripts.broadcasts_to(source.shape, target.shape)
        return fits and self._copy(target, _repeated(_host(source), target.shape))

    def atomic(self, kind: str, array: Array, indices: Sequence[Any], *values: Any) -> Any:
        if array.nesting:
            fine = tensors.fine_indices(self, array.nesting, indices)
            indices = subscripts.spread(self, fine, shape_of(values[0]))
            array = self.fine(array)
        elements = _host(array).numpy(write=True)
        shape, wide = shape_of(values[0]), array.dtype.widened
        inside = np.broadcast_to(self.contains(array, indices), shape)
        old = np.zeros(shape, elements.dtype)
        for lane in map(tuple, np.argwhere(inside)):
            at, new = tuple(index[lane] for index in indices), values[0][lane]
            old[lane] = now = elements[at]
            if kind == "cas":
                new = new if now.tobytes() == values[1][lane].tobytes() else now
            elif kind != "swap":
                new = self.map(kind, self.cast(now, wide), self.cast(new, wide))
            elements[at] = self.cast(new, array.dtype)
        return old[()]

    def view(self, place: Place) -> Any:
        if place.array.nesting:  # no layout describes it, and a write to a copy would be lost
            copy = self.array(self.load(place))
            return replace(copy, readonly=True, coordinates=place.array.coordinates)
        return _sliced(place) if _clip(place)[0] is place else self.load(place)

    def permuted(self, array: Array, order: Sequence[int]) -> Any:
        shape = tuple(array.shape[axis] for axis in order)
        strides = tuple(_host(array).strides[axis] for axis in order)
        return replace(_host(array), shape=shape, strides=strides, tile=None)

    def reshaped(self, array: Array, shape: tuple[Any, ...]) -> Any:
        array = strided(_host(array))
        strides = _strides_after_reshape(array, shape)
        if not shape:
            return self.reshape(self.load_all(array), shape)
        if strides is None:  # a copy, made where the elements are. A write to it would be lost.
            dense = self.own(replace(array, readonly=True))
            return replace(self.reshaped(dense, shape), temporary=True, readonly=True)
        return replace(_host(array), shape=shape, strides=strides, tile=None)

    def strides(self, array: Array) -> tuple[Any, ...]:
        return _host(array).strides

    def restrided(self, array: Array, extents: Shape, strides: Sequence[int]) -> Array:
        return replace(
            _host(array), shape=extents, strides=tuple(strides), tile=None, temporary=False
        )

    def nested(self, fine: Array, nesting: Modes) -> Array:
        return NestedArray.of(_host(fine), nesting)

    def fine(self, array: Array) -> Array:
        assert isinstance(array, NestedArray)
        return array.fine

    @keeping_bits
    def read_tile(self, x: Any, place: Place) -> Any:
        return x[tuple(map(_numpy_subscript, place.subscripts))]


def _host(array: Array) -> HostArray:
    assert isinstance(array, HostArray)
    return array


def _exact(array: Array) -> HostArray | None:
    return exact_array(_host(array))


def _repeated(array: HostArray, shape: Shape) -> HostArray:
    own = (0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True))
    return replace(array, shape=shape, strides=(0,) * (len(shape) - len(array.shape)) + tuple(own))


def _running_type(combiner: str, x: Any) -> Any:
    """Sums of F32 run in F64, so that the host is a fair judge of a kernel."""
    return np.float64 if combiner == "add" and dtype_of(x) is F32 else x.dtype


def _integer_product(left: NDArray[Any], right: NDArray[Any]) -> Any:
    """NumPy is quick only on floats. On integers it can take minutes, deaf to Ctrl-C."""
    largest = [max(int(x.max(initial=0)), -int(x.min(initial=0))) for x in (left, right)]
    length = left.shape[-1]
    if math.prod(largest) * length <= 2**53:  # then F64 holds every sum exactly
        product = left.astype(np.float64) @ right.astype(np.float64)
        return product.astype(np.int64).astype(left.dtype)
    product = left[..., :0] @ right[..., :0, :]
    step = max(_PRODUCTS_AT_ONCE // product.size, 1)
    for start in range(0, length, step):
        product += left[..., start : start + step] @ right[..., start : start + step, :]
    return product


def _numpy_subscript(x: Any) -> Any:
    if not isinstance(x, Range):
        return x
    stop = x.start + x.length * x.step
    return slice(x.start, stop if stop >= 0 else None, x.step) if x.length else slice(0)


def _sliced(place: Place) -> HostArray:
    array = _host(place.array)
    offset, shape, strides = array.offset, [], []
    for x, stride in zip(place.subscripts, array.strides, strict=True):
        if isinstance(x, Range):
            shape.append(x.length)
            strides.append(stride * x.step if x.length > 1 else stride)
        offset += (x if not isinstance(x, Range) else x.start if x.length else 0) * stride
    return replace(array, offset=offset, shape=tuple(shape), strides=tuple(strides), tile=None)


def _clip(place: Place) -> tuple[Place | None, tuple[slice, ...]]:
    """The part of a slice that is in its array (itself, if all is), and where in it that lies."""
    parts, box = [], []
    for x, extent in zip(place.subscripts, place.array.shape, strict=True):
        if isinstance(x, Range):
            start = x.start if x.step > 0 else extent - 1 - x.start
            first = min(max(0, -(start // abs(x.step))), x.length)
            end = max(first, min(x.length, -((start - extent) // abs(x.step))))
            parts.append(Range(x.start + first * x.step, end - first, x.step))
            box.append(slice(first, end))
        elif 0 <= x < extent:
            parts.append(x)
        else:
            return None, ()
    inner = place if tuple(parts) == place.subscripts else Place(place.array, tuple(parts))
    return inner, tuple(box)


def _strides_after_reshape(array: HostArray, shape: Shape) -> tuple[int, ...] | None:
    if math.prod(shape) <= 1:
        return row_major(shape)
    runs = list(zip(*collapse(array.shape, array.strides), strict=True))
    strides = []
    left, stride = runs.pop()
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(reversed(strides))
