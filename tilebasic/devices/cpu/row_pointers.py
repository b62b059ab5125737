"""The loops over a tile's rows, which give each load a pointer to its row.

Nearly always it points into the array, and costs an addition. A row that is outside its view gets
a row of the PAD value instead. The vectors at a row's ends reach into the rows beside it, which is
harmless except at the two ends of the view's memory. There, the pointer is to a copy of the row.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from tilebasic.devices.cpu.axes import lane_axis, replaced
from tilebasic.devices.cpu.indexed import inside
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.row_loads import MARGIN, Row, RowLoad, Subscript
from tilebasic.devices.cpu.row_reads import Axes
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.ir import ops
from tilebasic.ir.core import Shape, Type, Value, View
from tilebasic.semantics.dtypes import BOOL, U8

Pointers = dict[Row, Pointer]


class Region(NamedTuple):
    """The part of a tile that a nest writes, and where to."""

    shape: Shape
    memory: MemRef
    starts: Sequence[Vector]
    stops: Sequence[Vector]
    may_repeat: bool  # computing a lane again gives the same, since no input is being replaced
    streams: Vector | None = None  # whether whole vectors are written around the cache
    store: ops.Store | None = None  # whose edges these are

    def has_edges_of(self, origin: Value, extent: Value, axis: int) -> bool:
        """Whether a load is inside its view along an axis wherever the store is."""
        if not self.store or axis < 0:
            return False
        return self.store.origin[axis] is origin and self.store.view.extents[axis] is extent


class RowAt(NamedTuple):
    place: Index  # with 0 along the row
    vectors: Pointers  # to read whole vectors from
    elements: Pointers  # to read any column from, unless it is the row of padding


def positions_inside(tiles: Tiles, origin: Value, extent: Value) -> tuple[Vector, Vector]:
    """The first position of a load that is in its view along an axis, and the end of those."""
    start, ends = tiles.scalars[origin], (tiles.code.zero, tiles.scalars[extent])
    low, high = (end.intrinsic("ssub.sat", start).at_least(0) for end in ends)
    return low, high


def moved(tiles: Tiles, index: Index, axes: Axes) -> Index:
    return tuple(tiles.code.zero if axis is None else index[axis] for axis in axes)


class RowPointers:
    def __init__(
        self,
        tiles: Tiles,
        region: Region,
        loads: Sequence[RowLoad],
        width: int,
        scratch: Callable[[Type], Pointer],
    ) -> None:
        self.tiles, self.code, self.region = tiles, tiles.code, region
        self.lane = lane = lane_axis(region.shape)
        self.offsets: dict[Row, list[int]] = {}
        for load in loads:
            self.offsets.setdefault(load.row, []).append(load.offset)
        self.may_overhang = dict.fromkeys(
            load.row
            for load in loads
            if load.run.gather or not region.has_edges_of(load.run.start, load.run.extent, lane)
        )
        # The positions that vectors cover. They pass the region only if it is less than one wide.
        start, stop = region.starts[lane], region.stops[lane]
        self.first, self.end = start.at_most((stop - width).at_least(0)), stop.at_least(width)
        self.is_wide = stop - start >= width

        def spare_row(pad: Value) -> Pointer:
            return scratch(Type(pad.dtype, (region.shape[lane] + 3 * MARGIN,))) + MARGIN

        pads = dict.fromkeys(row.pad for row in self.offsets if row.subscripts)
        self.padding = {pad: spare_row(pad) for pad in pads}
        self.copies = {row: spare_row(row.pad) for row in self.offsets}
        self.subscripts = list(
            dict.fromkeys((r.view, x) for r in self.offsets for x in r.subscripts)
        )
        self.hulls = {
            view: self._hull(view) for view in dict.fromkeys(r.view for r in self.offsets)
        }
        self.safe = {row: self._safe_pointers(row) for row in self.may_overhang}
        self.spans = self._spans()

    def _hull(self, view: View) -> tuple[Vector, Vector]:
        """The addresses at which the view's memory starts and ends."""
        memory, extents = self.tiles.window(view)
        spans = [(n - 1) * stride for n, stride in zip(extents, memory.strides, strict=True)]
        first = (memory.start + reduce(operator.add, (span.at_most(0) for span in spans))).address
        size = (reduce(operator.add, map(abs, spans)) + 1) * view.array.dtype.size
        return first, first + reduce(operator.and_, (n > 0 for n in extents)).choose(size, 0)

    def _reach(self, row: Row) -> tuple[Vector, Vector]:
        """The bytes that vectors read, counted from the row's pointer."""
        size, offsets = row.pad.dtype.size, self.offsets[row]
        return (self.first + min(offsets)) * size, (self.end + max(offsets)) * size

    def _safe_pointers(self, row: Row) -> tuple[Vector, Vector]:
        """The least address from which the row's vectors are all in the hull, and how many are."""
        (low, high), (first, end) = self.hulls[row.view], self._reach(row)
        return low - first, ((high - end) - (low - first) + 1).at_least(0)

    def _spans(self) -> dict[int, tuple[Vector, Vector]]:
        """Along each axis, the first position at which every box is in its view, and the count."""
        spans: dict[int, tuple[Vector, Vector]] = {}
        for view, subscript in self.subscripts:
            origin, extent, axis = (
                subscript.value,
                view.extents[subscript.view_axis],
                subscript.level,
            )
            if not (origin.shape or self.region.has_edges_of(origin, extent, axis)):
                low, high = positions_inside(self.tiles, origin, extent)
                if axis in spans:
                    low, high = low.at_least(spans[axis][0]), high.at_most(spans[axis][1])
                spans[axis] = low, high
        return {axis: (low, (high - low).at_least(0)) for axis, (low, high) in spans.items()}

    def __iter__(self) -> Iterator[RowAt]:
        tiles, pointers = self.tiles, {}
        for row in self.offsets:
            memory = tiles.window(row.view).memory
            pointers[row] = memory.start + tiles.scalars[row.start]
            for view_axis, value, _ in (x for x in row.subscripts if not x.value.shape):
                pointers[row] += tiles.scalars[value] * memory.strides[view_axis]
        zeros = (self.code.zero,) * len(self.region.shape)
        return self._loops(zeros, pointers, self.code.constant(True, BOOL), -1)

    def _loops(
        self, index: Index, pointers: Pointers, are_inside: Vector, axis: int
    ) -> Iterator[RowAt]:
        """Applies the subscripts that are known once `axis` has its position, and goes inwards."""
        code, scalars, region = self.code, self.tiles.scalars, self.region
        position = index[axis] if axis >= 0 else code.zero
        if axis in self.spans:
            are_inside &= _is_among(position, self.spans[axis])
        for view, subscript in (pair for pair in self.subscripts if pair[1].level == axis):
            at = position
            if subscript.value.shape:
                at = self._subscript_at(subscript, index)
                are_inside &= inside([at], [scalars[view.extents[subscript.view_axis]]])
            step = at * scalars[view.strides[subscript.view_axis]]
            rows = (row for row in pointers if row.view == view and subscript in row.subscripts)
            pointers = pointers | {row: pointers[row] + step for row in rows}
        axis += 1
        if axis == self.lane:
            yield self._redirected(index, pointers, are_inside)
            return
        for at in code.count(region.starts[axis], region.stops[axis]):
            inner = replaced(index, axis, at) if region.shape[axis] > 1 else index
            yield from self._loops(inner, pointers, are_inside, axis)

    def _subscript_at(self, subscript: Subscript, index: Index) -> Vector:
        tiles, value, own = self.tiles, subscript.value, moved(self.tiles, index, subscript.axes)
        return (
            tiles.at(value, own) if value.shape else reduce(operator.add, own, tiles.scalars[value])
        )

    def _redirected(self, index: Index, pointers: Pointers, are_inside: Vector) -> RowAt:
        code, scalars = self.code, self.tiles.scalars
        addresses = {row: Variable(pointer.address) for row, pointer in pointers.items()}
        with code.when(~are_inside, rarely=True):
            self._fill_padding()
            for row, address in ((r, x) for r, x in addresses.items() if r.subscripts):
                place = [self._subscript_at(subscript, index) for subscript in row.subscripts]
                extents = [scalars[row.view.extents[x.view_axis]] for x in row.subscripts]
                padding = self.padding[row.pad].address
                address.value = inside(place, extents).choose(address.value, padding)
        elements = _pointers(addresses.items())
        are_safe = (_is_among(pointers[row].address, safe) for row, safe in self.safe.items())
        with code.when(~reduce(operator.and_, are_safe, self.is_wide), rarely=True):
            for row, pointer in elements.items():
                self._copy_if_unsafe(row, pointer, addresses[row])
        return RowAt(index, _pointers(addresses.items()), elements)

    def _fill_padding(self) -> None:
        for pad, pointer in self.padding.items():
            offsets = [n for row, each in self.offsets.items() if row.pad is pad for n in each]
            lanes = self.code.target.lanes(pad.dtype.size)
            for at in self.code.count(min(offsets), self.end + max(offsets), lanes):
                (pointer + at).store(self.tiles.scalars[pad], lanes)

    def _copy_if_unsafe(self, row: Row, pointer: Pointer, address: Variable) -> None:
        (first, end), copy = self._reach(row), self.copies[row]
        low, high = (edge - pointer.address for edge in self.hulls[row.view])
        is_unsafe = (first < low) | (high < end)
        if row.subscripts:
            is_unsafe &= pointer.address.differs(self.padding[row.pad].address)
        with self.code.when(is_unsafe):
            first, end = (edge.at_least(first).at_most(end) for edge in (low, high))
            (copy.to(U8) + first).copy_from(pointer.to(U8) + first, (end - first).at_least(0))
            address.value = copy.address


def _is_among(number: Vector, span: tuple[Vector, Vector]) -> Vector:
    """A span is its first number, and how many it has."""
    return (number - span[0]).bits < span[1].bits


def _pointers(addresses: Iterable[tuple[Row, Variable]]) -> Pointers:
    return {row: Pointer.at(address.value, row.pad.dtype) for row, address in addresses}
