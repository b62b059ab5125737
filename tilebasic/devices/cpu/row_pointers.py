"""The loops over a tile's rows, which give each load a pointer to a band of them.

Nearly always it points into the array. A row that is outside its view gets rows of the PAD value
instead. The vectors at a row's ends reach into the rows beside it, which is harmless except at the
two ends of the view's memory. There, the pointer is to a copy of the row.

All that is worked out once for a band: neighbouring rows over which every pointer moves by the same
step. A 5-point stencil on 32 x 32 elements has three bands: row 0, rows 1 to 30, and row 31.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from tilebasic.devices.cpu.axes import Axes, lane_axis, row_axis
from tilebasic.devices.cpu.indexed import inside
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.row_loads import MARGIN, Row, RowLoad, Run, Subscript
from tilebasic.devices.cpu.tiles import Known, Tiles
from tilebasic.devices.cpu.walls import Wall
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Shape, Type, Value, View
from tilebasic.semantics.dtypes import BOOL, I64, U8

_PADDED_SPAN = 256  # elements, from the first row of a band that has padding to its last

Pointers = dict[Row, Pointer]


class Region(NamedTuple):
    """The part of a tile that a nest computes."""

    shape: Shape
    starts: Sequence[Vector]
    stops: Sequence[Vector]
    # For each axis, the origin and the extent of a view that the region stays inside, if any.
    bounds: Sequence[tuple[Value, Value]] = ()
    walls: Mapping[tuple[Value, Axes], Wall] = {}

    def has_edges_of(self, origin: Value, extent: Value, axis: int) -> bool:
        """Whether a load is inside its view along an axis, all over the region."""
        return axis in range(len(self.bounds)) and self.bounds[axis] == (origin, extent)


class _Cursor(NamedTuple):
    """How far the loops over the axes have come."""

    corner: Index
    pointers: Pointers
    outside: dict[Row, Vector]  # whether it is outside its view, for each row that may be


class Band(NamedTuple):
    corner: Index  # of its first row, with 0 along the row
    height: Vector
    vectors: Pointers  # to read whole vectors from
    elements: Pointers  # to read any column from, unless it is the padding


class RowAt(NamedTuple):
    band: Band
    corner: Index
    offset: Vector  # the elements that the loads have moved by, from the band's first row
    targets: Sequence[Pointer]  # where its outputs go, less that offset

    def at(self, position: Vector) -> "Place":
        return Place(self, position, opaque(self.offset + position))


class Place(NamedTuple):
    """Of a vector."""

    row: RowAt
    position: Vector
    onward: Vector  # the position plus the row's offset: the one index that every access needs


def moved(tiles: Tiles, index: Index, axes: Axes) -> Index:
    return tuple(tiles.code.zero if axis is None else index[axis] for axis in axes)


def ends_of(tiles: Tiles, run: Run) -> tuple[Vector, Vector]:
    """The first position of a run of neighbours, and its end."""
    if run.gather:
        return tiles.scalars[run.gather[1]], tiles.scalars[run.gather[2]]
    return _positions_inside(tiles, run.start, run.extent)


def _positions_inside(tiles: Tiles, origin: Value, extent: Value) -> tuple[Vector, Vector]:
    """The first position of a box that is in its view along an axis, and the end of those."""
    start, ends = tiles.scalars[origin], (tiles.code.zero, tiles.scalars[extent])
    low, high = (end.intrinsic("ssub.sat", start).at_least(0) for end in ends)
    return low, high


def hull_of(tiles: Tiles, view: View) -> tuple[Vector, Vector]:
    """The addresses at which the view's memory starts and ends."""
    memory, extents = tiles.window(view)
    spans = [(n - 1) * stride for n, stride in zip(extents, memory.strides, strict=True)]
    first = (memory.start + reduce(operator.add, (span.at_most(0) for span in spans))).address
    size = (reduce(operator.add, map(abs, spans)) + 1) * view.array.dtype.size
    return first, first + reduce(operator.and_, (n > 0 for n in extents)).choose(size, 0)


class RowPointers:
    def __init__(
        self,
        tiles: Tiles,
        region: Region,
        loads: Sequence[RowLoad],
        width: int,
        scratch: Callable[[Type], Pointer],
    ) -> None:
        self.tiles, self.code, self.region, self.scratch = tiles, tiles.code, region, scratch
        self.lane, self.down, self.width = lane_axis(region.shape), row_axis(region.shape), width
        self.offsets: dict[Row, list[int]] = {}
        for load in loads:
            self.offsets.setdefault(load.row, []).append(load.offset)
        # The positions that vectors cover. They pass the region only if it is less than one wide.
        start, stop = region.starts[self.lane], region.stops[self.lane]
        self.first, self.end = start.at_most((stop - width).at_least(0)), stop.at_least(width)

        def spare_row(pad: Value, more: int = 0) -> Pointer:
            return scratch(Type(pad.dtype, (region.shape[self.lane] + 3 * MARGIN + more,))) + MARGIN

        pads = dict.fromkeys(row.pad for row in self.offsets if row.subscripts)
        self.padding = {pad: spare_row(pad, _PADDED_SPAN) for pad in pads}
        self.copies = {row: spare_row(row.pad) for row in self.offsets}
        self.subscripts = list(
            dict.fromkeys((r.view, x) for r in self.offsets for x in r.subscripts)
        )
        self.hulls = {
            view: hull_of(tiles, view) for view in dict.fromkeys(r.view for r in self.offsets)
        }
        # The rows that differ within a band, each with the elements from one to the next.
        self.steps = {
            row: reduce(operator.add, (tiles.scalars[row.view.strides[x.view_axis]] for x in own))
            for row in self.offsets
            if (own := [x for x in row.subscripts if x.level == self.down])
        }
        self.step = next(iter(self.steps.values()), self.code.zero)
        self.padded_height = _PADDED_SPAN / self.step.at_least(1) + 1
        self.is_filled = Variable(self.code.constant(False, BOOL))
        self.safe = {row: self._safe_pointers(row) for row in self.offsets}
        # Where each run starts and ends, unless it is known to cover the region.
        self.ends = {
            run: ends_of(tiles, run)
            for run in dict.fromkeys(load.run for load in loads)
            if run.gather or not region.has_edges_of(run.start, run.extent, self.lane)
        }
        # The rows whose vectors are likely to pass their ends. In a tame tile, no others' do.
        self.overhanging = dict.fromkeys(
            x.row for x in loads if x.run in self.ends and (x.offset or not x.run.gather)
        )
        others = dict.fromkeys(x.run for x in loads if x.row not in self.overhanging)
        ends = (self.ends[run] for run in others if run in self.ends)
        self.is_wide = stop - start >= width
        covers = ((low <= start) & (stop <= high) for low, high in ends)
        self.is_tame = reduce(operator.and_, covers, self.is_wide)

    def column(self, row: Row) -> Vector:
        """The one that its pointer is for."""
        return self.tiles.scalars[row.start] if row.start else self.code.zero

    def moved_by(self, row: Row, at: RowAt) -> Vector:
        """The elements from the first row of the band."""
        return at.offset if row in self.steps else self.code.zero

    def read(self, load: RowLoad, place: Place) -> Vector:
        at = place.onward if load.row in self.steps else place.position
        return (place.row.band.vectors[load.row] + at + load.offset).load(self.width)

    def is_padding(self, row: Row, pointer: Pointer) -> Vector:
        if not row.subscripts:
            return self.code.constant(False, BOOL)
        return pointer.address.equals(self.padding[row.pad].address)

    def _reach(self, row: Row) -> tuple[Vector, Vector]:
        """The bytes that vectors read, counted from the row's pointer."""
        size, offsets = row.pad.dtype.size, self.offsets[row]
        return (self.first + min(offsets)) * size, (self.end + max(offsets)) * size

    def _safe_pointers(self, row: Row) -> tuple[Vector, Vector]:
        """The least and the greatest address from which a row's vectors are all in the hull."""
        (low, high), (first, end) = self.hulls[row.view], self._reach(row)
        return low - first, high - end

    # ------------------------------------------------------------ bands

    def bands(self) -> Iterator[Band]:
        tiles, code, region, pointers = self.tiles, self.code, self.region, {}
        for row in self.offsets:
            memory = tiles.window(row.view).memory
            pointers[row] = memory.start + self.column(row)
        index, down = (code.zero,) * len(region.shape), self.down
        cursor = self._advanced(_Cursor(index, pointers, {}), -1, code.zero)
        if down is None:
            yield self._band(cursor, code.constant(1))
            return
        low, high = self._straight_rows(down)
        for plane in self._planes(cursor, 0):
            top = Variable(region.starts[down])
            with code.repeat() as done:
                at = top.value
                most = ((low <= at) & (at < high)).choose(high - at, 1)
                yield (band := self._band(self._advanced(plane, down, at), most))
                top.value = at + band.height
                code.jump_if(top.value >= region.stops[down], done)

    def _straight_rows(self, down: int) -> tuple[Vector, Vector]:
        """The first of those that can be one band, and their end."""
        region, scalars = self.region, self.tiles.scalars
        low, high = region.starts[down], region.stops[down]
        for view, subscript in (pair for pair in self.subscripts if pair[1].level == down):
            if subscript.straight:
                first, end = (scalars[x] for x in subscript.straight)
            elif self._may_leave(view, subscript):
                first, end = _positions_inside(
                    self.tiles, subscript.value, view.extents[subscript.view_axis]
                )
            else:
                continue
            low, high = low.at_least(first), high.at_most(end)
        are_alike = (step.equals(self.step) for step in self.steps.values())
        return low, reduce(operator.and_, are_alike, self.step >= 0).choose(high, 0)

    def _may_leave(self, view: View, subscript: Subscript) -> bool:
        extent = view.extents[subscript.view_axis]
        return not self.region.has_edges_of(subscript.value, extent, subscript.level)

    def _planes(self, cursor: _Cursor, axis: int) -> Iterator[_Cursor]:
        if axis == self.down:
            yield cursor
        elif self.region.shape[axis] == 1:
            yield from self._planes(cursor, axis + 1)
        else:
            for at in self.code.count(self.region.starts[axis], self.region.stops[axis]):
                yield from self._planes(self._advanced(cursor, axis, at), axis + 1)

    def _advanced(self, cursor: _Cursor, axis: int, position: Vector) -> _Cursor:
        """Applies the subscripts that are known once `axis` has its position."""
        tiles, pointers, outside = self.tiles, dict(cursor.pointers), dict(cursor.outside)
        index, known = (
            replaced(cursor.corner, axis, position) if axis >= 0 else cursor.corner,
            Known(),
        )
        for view, subscript in (pair for pair in self.subscripts if pair[1].level == axis):
            view_axis, value = subscript.view_axis, subscript.value
            at = tiles.at(value, moved(tiles, index, subscript.axes), known)
            at = at if value.shape else at + position
            step = at * tiles.scalars[view.strides[view_axis]]
            is_outside = ~inside([at], [tiles.scalars[view.extents[view_axis]]])
            for row in (
                row for row in pointers if row.view == view and subscript in row.subscripts
            ):
                pointers[row] += step
                if self._may_leave(view, subscript):
                    outside[row] = outside[row] | is_outside if row in outside else is_outside
        return _Cursor(index, pointers, outside)

    def _band(self, cursor: _Cursor, most: Vector) -> Band:
        code, count, (index, pointers, outside) = self.code, Variable(most), cursor
        addresses = {row: Variable(pointer.address) for row, pointer in pointers.items()}
        if outside:
            with code.when(reduce(operator.or_, outside.values()), rarely=True):
                self._fill_padding()
                count.value = most.at_most(self.padded_height)
                for row, is_outside in outside.items():
                    padding = self.padding[row.pad].address
                    addresses[row].value = is_outside.choose(padding, addresses[row].value)
        elements, span = _pointers(addresses.items()), (count.value - 1) * self.step
        are_safe = (self._room(row, pointers[row]) >= span for row in self.overhanging)
        with code.when(~reduce(operator.and_, are_safe, self.is_tame), rarely=True):
            rooms = (
                self.is_padding(row, pointer).choose(span, self._room(row, pointer))
                for row, pointer in elements.items()
            )
            room = reduce(Vector.at_most, rooms, span)
            with code.when(room < span):
                count.value = room.at_least(0) / self.step.at_least(1) + 1
            with code.when(room < 0):
                for row, pointer in elements.items():
                    self._copy_if_unsafe(row, pointer, addresses[row])
        return Band(index, count.value, _pointers(addresses.items()), elements)

    def rows_of(self, band: Band, targets: Sequence[MemRef]) -> Iterator[RowAt]:
        code, down, index = self.code, self.down, band.corner
        band = band._replace(vectors={row: _fresh(x) for row, x in band.vectors.items()})
        firsts = [target.start + target.offset(index) for target in targets]
        if down is None:
            yield RowAt(band, index, code.zero, firsts)
            return
        at, offset, end = Variable(index[down]), Variable(code.zero), index[down] + band.height
        starts = [Variable(pointer.address) for pointer in firsts]
        gaps = [opaque(target.strides[down] - self.step) for target in targets]
        with code.repeat() as done:
            own = [Pointer.at(x.value, y.dtype) for x, y in zip(starts, firsts, strict=True)]
            yield RowAt(band, replaced(index, down, at.value), offset.value, own)
            for start, pointer, gap in zip(starts, own, gaps, strict=True):
                start.value = opaque((pointer + gap).address)
            offset.value = opaque(offset.value + self.step)
            at.value += 1
            code.jump_if(at.value.equals(end), done)

    def _room(self, row: Row, pointer: Pointer) -> Vector:
        """The elements that it can move on by and stay safe. Less than 0 if it is not safe."""
        (low, high), address = self.safe[row], pointer.address
        return (address < low).choose(-1, (high - address) >> pointer.dtype.size.bit_length() - 1)

    def _fill_padding(self) -> None:
        with self.code.when(~self.is_filled.value, rarely=True):
            self.is_filled.value = 1
            last_row = (self.padded_height - 1) * self.step.at_least(0)
            for pad, pointer in self.padding.items():
                offsets = [n for row, each in self.offsets.items() if row.pad is pad for n in each]
                lanes = self.code.target.lanes(pad.dtype.size)
                for at in self.code.count(min(offsets), last_row + self.end + max(offsets), lanes):
                    (pointer + at).store(self.tiles.scalars[pad], lanes)

    def _copy_if_unsafe(self, row: Row, pointer: Pointer, address: Variable) -> None:
        (first, end), copy = self._reach(row), self.copies[row]
        low, high = (edge - pointer.address for edge in self.hulls[row.view])
        with self.code.when(((first < low) | (high < end)) & ~self.is_padding(row, pointer)):
            first, end = (edge.at_least(first).at_most(end) for edge in (low, high))
            (copy.to(U8) + first).copy_from(pointer.to(U8) + first, (end - first).at_least(0))
            address.value = copy.address


def _pointers(addresses: Iterable[tuple[Row, Variable]]) -> Pointers:
    return {row: Pointer.at(address.value, row.pad.dtype) for row, address in addresses}


def _fresh(pointer: Pointer) -> Pointer:
    """A copy, whose register is chosen for the loop that follows, whatever other code needs."""
    code, slot = pointer.code, pointer.code.slot("ptr")
    code.write(f"store volatile {pointer}, ptr {slot}")
    return Pointer(code, code.assign(f"load volatile ptr, ptr {slot}"), pointer.dtype)


def opaque(position: Vector) -> Vector:
    """Otherwise LLVM gives each load a pointer of its own, set up again for every row."""
    code = position.code
    return Vector(
        code,
        I64,
        1,
        code.assign(f'call i64 asm "", "=r,0"({position}) memory(none) nounwind willreturn'),
    )
