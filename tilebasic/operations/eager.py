"""The host's builder: everything is computed at once, in NumPy."""

# The host's data is always NumPy's, so its methods take less than those of `Builder`.
# Most of what NumPy returns has no static type.
# mypy: disable-error-code="override, no-any-return"

import math
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np

from tilebasic.errors import CheckFailed, TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.layout.nested import Modes
from tilebasic.operations import stencils, subscripts, tensors
from tilebasic.operations.builder import Builder, Combine, Message, check_size
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.functions import FUNCTIONS
from tilebasic.values.core import (
    Array,
    Data,
    Extent,
    HostArray,
    Known,
    KnownData,
    NumericT,
    Operand,
    Place,
    Range,
    StorageLike,
    Term,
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
    def _storage_of(self, flat: np.ndarray) -> StorageLike: ...

    @abstractmethod
    def _copy(self, target: HostArray, source: HostArray) -> bool:
        """Convert and move elements between arrays of one shape, or decline with False."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> HostArray:
        """A new array whose elements may be anything."""

    @abstractmethod
    def allocate(
        self, shape: Shape, dtype: DType, order: Sequence[int] | None, zeroed: bool
    ) -> HostArray:
        """A new array, whose axes lie in memory in this order."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the kernels that are running."""

    @abstractmethod
    def device_name(self) -> str: ...

    def wants_gradient(self, array: Operand) -> bool:
        return dtype_of(array).is_float

    def array(self, elements: np.ndarray) -> HostArray:
        """A new array, which takes over the elements if they are writable and in order."""
        flat = np.require(elements, requirements=("C", "W", "E")).reshape(-1)
        storage = self._storage_of(flat)
        if is_unrounded(elements):
            storage.exact = self._storage_of(self._as(elements, F64).flatten())
        return HostArray.over(storage, dtype_of(flat), elements.shape)

    # ------------------------------------------------------------ data

    def _map(self, function: str, operands: Sequence[Data]) -> Data:
        if len({x.shape for x in operands} - {()}) > 1:
            dtype = BOOL if FUNCTIONS[function].gives_bool else dtype_of(operands[-1])
            self.reserve(self.common_shape(operands), dtype)
        return super()._map(function, operands)

    def _as(self, x: np.ndarray, dtype: DType) -> np.ndarray:
        """`cast`, for a tile."""
        return np.asanyarray(self.cast(x, dtype))

    def is_unrounded(self, x: object) -> bool:
        return bool(_exact(x)) if isinstance(x, HostArray) else super().is_unrounded(x)

    def iota(self, length: int) -> Data:
        self.reserve((length,), I64)
        return np.arange(length, dtype=np.int64)

    @keeping_bits
    def broadcast(self, x: Data, shape: Shape) -> Data:
        self.reserve(shape, dtype_of(x))
        return x if shape_of(x) == shape else np.broadcast_to(np.asarray(x), shape)

    @keeping_bits
    def reshape(self, x: NumericT, shape: Shape) -> NumericT | Data:
        return x if shape_of(x) == shape else np.asanyarray(x).reshape(shape)[()]

    @keeping_bits
    def permute(self, x: np.ndarray, order: Sequence[int]) -> Data:
        return np.transpose(x, order)

    @keeping_bits
    def concatenate(self, parts: Sequence[np.ndarray], axis: int) -> Data:
        self.reserve((sum(part.size for part in parts),), dtype_of(parts[0]))
        return np.concatenate(parts, axis)

    @keeping_bits
    def repeat(self, x: np.ndarray, count: int, axis: int) -> Data:
        self.reserve((x.size, count), dtype_of(x))
        return np.repeat(x, count, axis)

    @keeping_bits
    def reduce(self, combiner: str, x: np.ndarray, axes: tuple[int, ...]) -> Data:
        ufunc = cast(np.ufunc, FUNCTIONS[combiner].meaning)
        with np.errstate(all="ignore"):
            return ufunc.reduce(x, axes, _running_type(combiner, x), keepdims=True).astype(x.dtype)

    @keeping_bits
    def scan(self, combiner: str, x: np.ndarray, axis: int) -> Data:
        ufunc = cast(np.ufunc, FUNCTIONS[combiner].meaning)
        with np.errstate(all="ignore"):
            return ufunc.accumulate(x, axis, _running_type(combiner, x)).astype(x.dtype)

    @keeping_bits
    def fold(
        self, combine: Combine, xs: Sequence[np.ndarray], axis: int, running: bool
    ) -> Sequence[Data]:
        parts = [np.moveaxis(x, axis, 0) for x in xs]
        try:
            parts = self._fold_rows(combine, parts, running)
        except TileBasicError:
            # The function may need scalars, for an IF. If it is at fault, this will say so too.
            parts = self._fold_rows(lambda rows: self._by_element(combine, rows), parts, running)
        return [np.moveaxis(part, 0, axis) for part in parts]

    def _fold_rows(
        self, combine: Combine, parts: list[np.ndarray], running: bool
    ) -> list[np.ndarray]:
        """Combine neighbouring rows, fold the half as many that result, and fill in the rest."""
        count = len(parts[0])
        if count < 2 or not parts[0].size:
            return parts

        def pair(earlier: Sequence[np.ndarray], later: Sequence[np.ndarray]) -> list[np.ndarray]:
            results = zip(combine([*earlier, *later]), parts, strict=True)
            typed = [self.unify((x, like.flat[0]), widen=False)[0][0] for x, like in results]
            return [np.asanyarray(self.broadcast(x, later[0].shape)) for x in typed]

        pairs = pair([part[:-1:2] for part in parts], [part[1::2] for part in parts])
        if count % 2:
            tails = (self._as(part[-1:], dtype_of(x)) for part, x in zip(parts, pairs, strict=True))
            pairs = [np.concatenate(both) for both in zip(pairs, tails, strict=True)]
        folded = self._fold_rows(combine, pairs, running)
        if not running:
            return folded
        results = [self._as(p, dtype_of(x)).copy() for p, x in zip(parts, folded, strict=True)]
        evens = [part[2::2] for part in parts]
        if count > 2:
            evens = pair([x[: len(evens[0])] for x in folded], evens)
        for result, odd, even in zip(results, folded, evens, strict=True):
            result[1::2], result[2::2] = odd[: count // 2], even
        return results

    def _by_element(self, combine: Combine, tiles: Sequence[Data]) -> list[np.ndarray]:
        rows = list(map(np.asanyarray, tiles))
        results = [combine(lane) for lane in zip(*(row.flat for row in rows), strict=True)]
        columns = zip(zip(*results, strict=True), rows, strict=False)
        typed = (self.unify((row.flat[0], *column), False)[0][1:] for column, row in columns)
        return [np.array(column).reshape(rows[0].shape) for column in typed]

    @keeping_bits
    def first_extreme(self, combiner: str, x: np.ndarray, axis: int) -> Data:
        find = np.argmin if combiner == "min" else np.argmax
        return find(x, axis, keepdims=True).astype(np.int64)

    @keeping_bits
    def sort(self, x: np.ndarray, axis: int, positions: bool) -> Data:
        keys = self._as(x, dtype_of(x).widened)
        # NumPy's unstable sort is far faster. Only the order of NaNs, or of 0 and -0, could tell.
        can_tell = positions or (
            dtype_of(x).is_float and (np.isnan(keys) | (keys == 0) & np.signbit(keys)).any()
        )
        if not can_tell:
            return np.sort(keys, axis).astype(x.dtype, copy=False)
        order = np.argsort(keys, axis, kind="stable")
        return order.astype(np.int64) if positions else np.take_along_axis(x, order, axis)

    @keeping_bits
    def mma(
        self,
        left: np.ndarray,
        right: np.ndarray,
        acc: np.ndarray,
        scales: Sequence[np.ndarray] = (),
    ) -> Data:
        if not acc.size:  # NumPy would still go through the batches
            return acc
        dtype = dtype_of(acc)
        multiply = _integer_product if dtype.is_integer else np.matmul
        with np.errstate(all="ignore"):
            factors = [self._as(left, dtype), self._as(right, dtype)]
            for side, scale in enumerate(scales):
                block = left.shape[-1] // scale.shape[-1 - side]
                factors[side] = factors[side] * self._as(scale, dtype).repeat(block, -1 - side)
            product = multiply(*factors)
            return np.add(product, acc, out=product)

    def nonzero(self, mask: np.ndarray) -> Sequence[Data]:
        self.reserve((int(np.count_nonzero(mask)), len(mask.shape)), I64)
        return [indices.astype(np.int64, copy=False) for indices in np.nonzero(mask)]

    def check(self, condition: Known, message: Message, hint: str = "") -> None:
        if condition is True or np.all(condition):
            return
        lane = np.argmin(condition)
        raise CheckFailed.by(
            [np.asarray(x).flat[lane] if shape_of(x) else x for x in message], hint=hint
        )

    # ------------------------------------------------------------ memory

    def own(self, x: Term) -> Term:
        if isinstance(x, np.ndarray):
            x = self.array(x if x.flags.owndata else x.copy())
        elif not isinstance(x, HostArray):
            return x
        elif x.is_copy and x.temporary:
            x = x.but(readonly=False, is_copy=False)
        elif _exact(x) and (not x.temporary or x.readonly):
            x = self.array(np.asanyarray(self.load_all(x)))
        elif not x.temporary or x.readonly:
            source, x = x, self.allocate(x.shape, x.dtype, None, zeroed=False)
            x = x.but(coordinates=source.coordinates)
            if not self._copy(x, source):
                x.numpy(write=True)[...] = source.numpy()
            if source.nesting:
                x = NestedArray.of(cut(x, source.nesting), source.nesting)
        return x.but(temporary=False, tile=None, pad=None, pad_mode=None)

    def load_all(self, array: Array) -> Data:
        self.reserve(shape_of(array), array.dtype)
        exact = _exact(array)
        return unrounded(exact.numpy()[()]) if exact else host_array(array).numpy()[()]

    def _unnested(self, place: Place) -> Place:
        """The same elements of an array that has strides."""
        if place.array.nesting is None:
            return place
        fine, nesting = tensors.split(self, place.array)
        if place.is_tile and fine.pad is None:
            fine = fine.but(pad=self.convert(0, fine.dtype))
        indices, shape = subscripts.lanes(self, place)
        indices = tensors.fine_indices(self, nesting, indices)
        return Place(fine, subscripts.spread(self, indices, shape) if shape else tuple(indices))

    def load(self, place: Place) -> Data:
        """Read-only, since what a kernel wrote to it might or might not reach the array."""
        array = place.array
        if array.pad_mode and 0 not in array.shape and stencils.may_overhang(place):
            indices, shape = subscripts.lanes(self, place)
            indices = stencils.brought_inside(self, array, indices)
            inside = subscripts.spread(self, indices, shape) if shape else tuple(indices)
            place = Place(array.but(pad=None, pad_mode=None), inside)
        place = self._unnested(place)
        if exact := _exact(place.array):
            elements = unrounded(self._elements(replace(place, array=exact)))
        else:
            elements = self._elements(place)
        if isinstance(elements, np.ndarray):
            elements.flags.writeable = False
        return elements

    def _elements(self, place: Place) -> KnownData:
        array = host_array(place.array)
        pad = np.zeros((), array.dtype.numpy)[()] if array.pad is None else array.pad
        if place.is_gather:
            return self._gather(place, pad)
        shape = lengths_of(place)
        self.reserve(shape, array.dtype)
        inner, box = _clip(place)
        if inner is place:
            return _sliced(place).numpy()[()]
        result = np.full(shape, pad, array.dtype.numpy)
        if inner:
            result[box] = _sliced(inner).numpy()
        return result[()]

    def _gather(self, place: Place, pad: Data) -> np.ndarray:
        self.reserve(subscripts.shape_of_place(self, place), place.array.dtype)
        elements = host_array(place.array).numpy()
        if place.array.pad is None:
            return elements[tuple(map(_numpy_subscript, _subscripts(place)))]
        indices, inside, shape = self._lanes_inside(place)
        result = np.full(shape, pad, elements.dtype)
        result[inside] = elements[indices]
        return result

    def _lanes_inside(self, place: Place) -> tuple[tuple[np.ndarray, ...], np.ndarray, Shape]:
        indices, shape = subscripts.lanes(self, place)
        self.reserve(shape, I64)
        inside = np.broadcast_to(self.known(self.contains(place.array, indices)), shape)
        spread = subscripts.spread(self, indices, shape)
        return tuple(np.asarray(x)[inside] for x in spread), inside, shape

    def store(self, place: Place, x: KnownData) -> None:
        place = self._unnested(place)
        exact = _exact(place.array)
        self._store(place, x)
        if exact and is_unrounded(x):  # any other float has a type, which the array then meets
            self._store(replace(place, array=exact), np.asarray(self.cast(x, F64)))
            host_array(place.array).storage.exact = exact.storage

    def _store(self, place: Place, x: KnownData) -> None:
        if place.is_gather and _lies_inside(place):
            # They are copied, since the store could change them if they are of the same array.
            parts = tuple(copy(_numpy_subscript(part)) for part in _subscripts(place))
            host_array(place.array).numpy(write=True)[parts] = copy(x)
            return
        if place.is_gather:
            indices, inside, shape = self._lanes_inside(place)
            host_array(place.array).numpy(write=True)[indices] = np.broadcast_to(x, shape)[inside]
            return
        inner, box = _clip(place)
        if inner:
            target = _sliced(inner)
            self.reserve(target.shape, target.dtype)
            if shape_of(x):
                lengths = lengths_of(place)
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
            return target.shape == source.shape and self._copy(target, host_array(source))
        target = _sliced(place)
        fits = subscripts.broadcasts_to(shape_of(source), target.shape)
        return fits and self._copy(target, _repeated(host_array(source), target.shape))

    def atomic(
        self, kind: str, array: Array, indices: Sequence[np.ndarray], *values: np.ndarray
    ) -> Data:
        if array.nesting:
            fine = tensors.fine_indices(self, array.nesting, indices)
            indices = list(map(np.asarray, subscripts.spread(self, fine, shape_of(values[0]))))
            array = self.fine(array)
        elements = host_array(array).numpy(write=True)
        shape, wide = shape_of(values[0]), array.dtype.widened
        inside = np.broadcast_to(self.known(self.contains(array, indices)), shape)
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

    def view(self, place: Place) -> Array | Data:
        if place.array.nesting:  # no layout describes it, and a write to a copy would be lost
            copy = self.array(np.asanyarray(self.load(place)))
            return copy.but(readonly=True, coordinates=place.array.coordinates)
        return _sliced(place) if _clip(place)[0] is place else self.load(place)

    def permuted(self, array: Array, order: Sequence[int]) -> Array:
        shape = tuple(host_array(array).shape[axis] for axis in order)
        strides = tuple(host_array(array).strides[axis] for axis in order)
        return host_array(array).but(shape=shape, strides=strides, tile=None)

    def reshaped(self, array: Array, shape: Shape) -> Operand:
        array = strided(host_array(array))
        strides = strides_after_reshape(array, shape)
        if not shape:
            return self.reshape(self.load_all(array), shape)
        if strides is None:  # a copy, made where the elements are. A write to it would be lost.
            dense = host_array(self.own(array.but(temporary=False)))
            return host_array(self.reshaped(dense, shape)).but(
                temporary=True, readonly=True, is_copy=True
            )
        return host_array(array).but(shape=shape, strides=strides, tile=None)

    def strides(self, array: Array) -> tuple[Extent, ...]:
        return host_array(array).strides

    def restrided(self, array: Array, extents: Shape, strides: Sequence[int]) -> Array:
        return host_array(array).but(
            shape=extents, strides=tuple(strides), tile=None, temporary=False
        )

    def nested(self, fine: Array, nesting: Modes) -> Array:
        return NestedArray.of(host_array(fine), nesting)

    def fine(self, array: Array) -> Array:
        assert isinstance(array, NestedArray)
        return array.fine

    @keeping_bits
    def read_tile(self, x: np.ndarray, place: Place) -> Data:
        return x[tuple(map(_numpy_subscript, _subscripts(place)))]


def host_array(array: Term) -> HostArray:
    assert isinstance(array, HostArray)
    return array


def _exact(array: Array) -> HostArray | None:
    return exact_array(host_array(array))


def _repeated(array: HostArray, shape: Shape) -> HostArray:
    own = (0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True))
    return array.but(shape=shape, strides=(0,) * (len(shape) - len(array.shape)) + tuple(own))


def _running_type(combiner: str, x: np.ndarray) -> np.dtype:
    """Sums of F32 run in F64, so that the host is a fair judge of a kernel."""
    return F64.numpy if combiner == "add" and dtype_of(x) is F32 else x.dtype


def _integer_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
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


def _subscripts(place: Place) -> tuple[Range[int] | int, ...]:
    """On the host they are all known. A gather's may be tiles too."""
    return cast("tuple[Range[int] | int, ...]", place.subscripts)


def _lies_inside(place: Place) -> bool:
    """Of a gather, without making an index for each of its lanes."""

    def fits(x: Range[int] | int, extent: int) -> bool:
        ends = (x.start, x.start + (x.length - 1) * x.step) if isinstance(x, Range) else x
        return bool(np.min(ends, initial=0) >= 0 and np.max(ends, initial=-1) < extent)

    return all(map(fits, _subscripts(place), shape_of(place.array)))


def lengths_of(place: Place) -> Shape:
    return tuple([x.length for x in _subscripts(place) if isinstance(x, Range)])


def _numpy_subscript(x: Range[int] | int) -> slice | int:
    if not isinstance(x, Range):
        return x
    stop = x.start + x.length * x.step
    return slice(x.start, stop if stop >= 0 else None, x.step) if x.length else slice(0)


def _sliced(place: Place) -> HostArray:
    array = host_array(place.array)
    offset, shape, strides = array.offset, [], []
    for x, stride in zip(_subscripts(place), array.strides, strict=True):
        if isinstance(x, Range):
            shape.append(x.length)
            strides.append(stride * x.step if x.length > 1 else stride)
        offset += (x if not isinstance(x, Range) else x.start if x.length else 0) * stride
    return array.but(offset=offset, shape=tuple(shape), strides=tuple(strides), tile=None)


def _clip(place: Place) -> tuple[Place | None, tuple[slice, ...]]:
    """The part of a slice that is in its array (itself, if all is), and where in it that lies."""
    parts: list[Range[int] | int] = []
    box = []
    for x, extent in zip(_subscripts(place), shape_of(place.array), strict=True):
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


def strides_after_reshape(array: HostArray, shape: Shape) -> tuple[int, ...] | None:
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
