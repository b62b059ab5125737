"""Loads, stores and atomics on the host's memory."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.base import ArrayRef
from tilebasic.devices.reference.tiles import Tile
from tilebasic.ir import ops
from tilebasic.ir.core import Shape
from tilebasic.ir.verifier import MalformedIR
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.functions import apply

_ATOMICS_LOCK = threading.Lock()


class Buffer:
    """All the memory between an array's lowest element and its highest."""

    def __init__(self, array: ArrayRef) -> None:
        spans = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        self.array = array
        self.first = -sum(span for span in spans if span < 0)  # where element (0, 0, ...) is
        self.address = array.pointer - self.first * array.dtype.size
        self.elements: NDArray[Any] = np.empty(0, array.dtype.numpy)
        if 0 not in array.shape:
            size = (sum(map(abs, spans)) + 1) * array.dtype.size
            memory = (ctypes.c_char * size).from_address(self.address)
            self.elements = np.frombuffer(memoryview(memory), array.dtype.numpy)


class Footprint(NamedTuple):
    """The elements that an access touches."""

    inside: NDArray[np.bool_]  # for each lane
    places: NDArray[np.int64]  # in `Buffer.elements`, for the lanes that are inside


class Window(NamedTuple):
    """An IR view, with its scalars known."""

    buffer: Buffer
    offset: int
    extents: Sequence[int]
    strides: Sequence[int]

    @property
    def dtype(self) -> DType:
        return self.buffer.array.dtype

    def load(self, origin: Sequence[int], shape: Shape, pad: Tile) -> Tile:
        part, elements = self._box(origin, shape)
        if elements.shape == shape:
            return elements.copy()
        tile = np.full(shape, pad)
        tile[part] = elements
        return tile

    def store(self, origin: Sequence[int], value: Tile) -> None:
        part, elements = self._box(origin, value.shape)
        elements[...] = value[part]

    def _box(self, origin: Sequence[int], shape: Shape) -> tuple[tuple[slice, ...], NDArray[Any]]:
        """The part of a box that is inside, and its memory."""
        part, counts, start = [], [], self.buffer.first + self.offset
        for at, n, extent, stride in zip(origin, shape, self.extents, self.strides, strict=True):
            low, high = max(at, 0), min(at + n, extent)
            part.append(slice(low - at, high - at) if low < high else slice(0))
            counts.append(max(high - low, 0))
            start += low * stride
        if 0 in counts:
            return tuple(part), np.empty(counts, self.dtype.numpy)
        size, memory = self.dtype.size, self.buffer.elements.view(np.uint8)
        steps = [s * size if n > 1 else 0 for n, s in zip(counts, self.strides, strict=True)]
        try:
            return tuple(part), np.ndarray(counts, self.dtype.numpy, memory, start * size, steps)
        except (TypeError, ValueError):
            raise MalformedIR("a view reaches outside its array") from None

    def lanes(self, indices: Sequence[Tile]) -> Footprint:
        inside = np.ones(indices[0].shape, bool)
        for index, extent in zip(indices, self.extents, strict=True):
            inside &= (index >= 0) & (index < extent)
        places = np.full(np.count_nonzero(inside), self.buffer.first + self.offset)
        for index, stride in zip(indices, self.strides, strict=True):
            places += index[inside] * stride
        if places.size and not 0 <= places.min() <= places.max() < self.buffer.elements.size:
            raise MalformedIR("a view reaches outside its array")
        return Footprint(inside, places)

    def box_lanes(self, origin: Sequence[int], shape: Shape) -> Footprint:
        indices = np.indices(shape, np.int64)
        return self.lanes([at + index for at, index in zip(origin, indices, strict=True)])

    def access(self, op: ops.Access, lanes: Footprint, rest: Sequence[Tile]) -> list[Tile]:
        """The results of an atomic, a gather or a scatter. `rest` follow its indices."""
        if isinstance(op, ops.Atomic):
            return [self.atomic(op.kind, lanes, *rest)]
        if isinstance(op, ops.Gather):
            return [self.gather(lanes, *rest)]
        self.scatter(lanes, *rest)
        return []

    def gather(self, lanes: Footprint, pad: Tile) -> Tile:
        tile = np.full(lanes.inside.shape, pad)
        tile[lanes.inside] = self.buffer.elements[lanes.places]
        return tile

    def scatter(self, lanes: Footprint, value: Tile) -> None:
        self.buffer.elements[lanes.places] = value[lanes.inside]

    def atomic(self, kind: str, lanes: Footprint, *operands: Tile) -> Tile:
        """Lanes that share an element update it one after another, in row-major order."""
        memory, given = self.buffer.elements, [operand[lanes.inside] for operand in operands]
        old = np.empty(lanes.places.size, memory.dtype)
        with _ATOMICS_LOCK:
            for group in _rounds(lanes.places):
                places = lanes.places[group]
                old[group] = memory[places]
                memory[places] = _updated(kind, self.dtype, old[group], *(x[group] for x in given))
        tile = np.zeros(lanes.inside.shape, memory.dtype)
        tile[lanes.inside] = old
        return tile


def _rounds(places: NDArray[np.int64]) -> list[NDArray[np.intp]]:
    """Groups of lanes, such that no group has a place twice: 5 7 5 5 gives 0 1, 2 and 3."""
    by_place = np.argsort(places, kind="stable")
    in_order = places[by_place]
    earlier_alike = np.arange(places.size) - np.searchsorted(in_order, in_order)
    by_round = by_place[np.argsort(earlier_alike, kind="stable")]
    return np.split(by_round, np.cumsum(np.bincount(earlier_alike))[:-1])


def _updated(kind: str, dtype: DType, old: Tile, value: Tile, expected: Tile | None = None) -> Tile:
    if expected is not None:
        bits = f"u{dtype.size}"
        return np.where(old.view(bits) == expected.view(bits), value, old)
    if kind == "swap":
        return value
    return cast(apply(kind, cast(old, dtype.widened), cast(value, dtype.widened)), dtype)
