"""A loop nest that reads its loads where they lie, however they overhang their arrays.

Along a row, each load is a run of neighbours in its array between two positions. Where all the runs
overlap, the loop is plain loads, arithmetic and stores. The vectors at each end go through a second
copy of its body, which mends the lanes outside the runs (`row_edges.py`). For
`X[r - 1 TO r + 14] + X[r + 1 TO r + 16]`, with 16 elements and r = 0:

    positions   0 1 2 3 | 4 5 6 7 | 8 9 10 11 | 12 13 14 15
                mend 0    plain     plain       mend 15

One nest may write several tiles and fold others, so that what they share stays in registers.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial, reduce
from typing import NamedTuple

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.functions import apply
from tilebasic.devices.cpu.memory import LINE, MemRef, Pointer
from tilebasic.devices.cpu.row_edges import EdgeTables, Halo, Reader, lanes_between
from tilebasic.devices.cpu.row_loads import RowLoad, described, halo_of
from tilebasic.devices.cpu.row_pointers import (
    Band,
    Place,
    Region,
    RowAt,
    RowPointers,
    moved,
    opaque,
)
from tilebasic.devices.cpu.row_reads import RowRead
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Op, Type, Value
from tilebasic.semantics.dtypes import BOOL, I64, U8
from tilebasic.semantics.functions import identity

_MOST_LANES = 64  # so that a lane's number fits in a byte
_MANY_LOADS = 4  # from which one register at a time keeps the CPU busy
_LONG_CHAIN = 12  # operations, too many for the CPU to overlap with the next vector's
_UNCACHED_BYTES = 2 << 20
_SHORT_ROW = 1024  # bytes
_MOST_DELAYED = 2  # outputs, each of which takes registers


class Output(NamedTuple):
    value: Value
    memory: MemRef
    may_repeat: bool  # computing a lane again gives the same, since no input is being replaced
    streams: Vector | None = None  # whether whole vectors are written around the cache


class Fold(NamedTuple):
    """Of all the lanes in the region."""

    value: Value
    combine: str


class _Held(NamedTuple):
    address: Variable
    vector: Variable


def fill(
    tiles: Tiles,
    region: Region,
    reads: Sequence[RowRead],
    outputs: Sequence[Output],
    folds: Sequence[Fold] = (),
) -> list[Vector]:
    """Gives a vector for each fold, whose lanes are still to be combined."""
    with ExitStack() as stack:

        def scratch(kind: Type) -> Pointer:
            return stack.enter_context(tiles.temporary(kind)).start

        return _RowNest(tiles, region, list(map(described, reads)), outputs, folds, scratch).emit()


def _chains_needed(tiles: Tiles, values: Sequence[Value]) -> int:
    """How many vectors to compute side by side, if each is one long chain of float operations."""
    work = {
        op for value in values if value not in tiles.kept for op in tiles.plan.expression(value)
    }
    steps = {op for op in work if isinstance(op, ops.Map) and op.result.dtype.is_float}
    steps -= {op for op in steps if op.result in tiles.plan.fusable_products}

    @cache
    def depth(op: Op | None) -> int:
        return (
            (op in steps) + max((depth(x.op) for x in op.operands), default=0)
            if op and op in work
            else 0
        )

    longest = max(depth(value.op) for value in values)
    return 2 ** min(longest // _LONG_CHAIN, 2) if 2 * longest >= len(steps) else 1


class _RowNest:
    def __init__(
        self,
        tiles: Tiles,
        region: Region,
        loads: Sequence[RowLoad],
        outputs: Sequence[Output],
        folds: Sequence[Fold],
        scratch: Callable[[Type], Pointer],
    ) -> None:
        self.tiles, self.code, self.region, self.loads = tiles, tiles.code, region, loads
        self.outputs, self.folds, self.lane = outputs, folds, lane_axis(region.shape)
        self.values = [x.value for x in outputs] + [x.value for x in folds]
        length, halo = region.shape[self.lane], halo_of(loads, region.bounds)
        sides = [halo, *(wall[1:] for wall in region.walls.values())] if halo else [(0, 0)]
        self.before, self.after = map(max, zip(*sides, strict=True))
        most = min(_MOST_LANES, 1 << length.bit_length() - 1)
        narrow, wide = (min(tiles.width_for(*self.values, most=n), most) for n in (1, 2))
        reach = self.before + self.after - 1  # lanes that a vector must have, to hold the halo
        width = narrow if len(loads) >= _MANY_LOADS else wide
        width = max(width, min(narrow * _chains_needed(tiles, self.values), most))
        self.width = width = min(2 * narrow, most) if width < reach <= 2 * narrow else width
        self.has_halo = 0 <= reach <= width and max(self.before, self.after) <= width
        self.start, self.stop = region.starts[self.lane], region.stops[self.lane]
        self.scratch, self.rows = scratch, RowPointers(tiles, region, loads, width, scratch)
        self.tables = EdgeTables(self.rows, loads, scratch)
        self.spare, nowhere = (scratch(Type(I64, (width,))) for _ in range(2))
        # Each row is folded by itself, so that the rounding errors of a long sum stay small.
        self.totals, self.of_row = (
            [Variable(self._neutral(fold).spread(width)) for fold in folds] for _ in range(2)
        )
        # For each output, the vectors that are still to be stored, oldest first.
        is_delayed = len(outputs) <= _MOST_DELAYED or not all(x.may_repeat for x in outputs)
        self.late: list[list[_Held]] = []
        for output in outputs:
            zero = self.code.constant(0, output.value.dtype).spread(width)
            count = 2 if output.streams and width * zero.dtype.size < LINE else 1
            held = (_Held(Variable(nowhere.address), Variable(zero)) for _ in range(count))
            self.late.append(list(held) if is_delayed else [])

    def _neutral(self, fold: Fold) -> Vector:
        return self.code.constant(identity(fold.combine, fold.value.dtype), fold.value.dtype)

    def emit(self) -> list[Vector]:
        axes = zip(self.region.starts, self.region.stops, strict=True)
        with self.code.when(reduce(operator.and_, (start < stop for start, stop in axes))):
            if self.has_halo:
                self._with_halo()
            else:
                self._without_halo()
            self._flush()
        return [total.value for total in self.totals]

    def _rows_of(self, band: Band) -> Iterator[RowAt]:
        for row in self.rows.rows_of(band, [output.memory for output in self.outputs]):
            for fold, own in zip(self.folds, self.of_row, strict=True):
                own.value = self._neutral(fold)
            yield row
            for fold, total, own in zip(self.folds, self.totals, self.of_row, strict=True):
                total.value = apply(fold.combine, [total.value, own.value])

    def _with_halo(self) -> None:
        """A row is its first vector, its interior and its last. An odd tile is all edges."""
        code, width, start, stop = self.code, self.width, self.start, self.stop
        shifted = [load for load in self.loads if load.run in self.rows.ends]
        left = Halo(self.rows, [x for x in shifted if x.offset < 0], start, self.scratch)
        right = Halo(
            self.rows, [x for x in shifted if x.offset > 0], self.tables.last, self.scratch
        )
        end = start + ((stop - start - 1) & -width)
        back = (end - (stop - self.after)).at_least(0)  # so that the interior needs no mending
        first, end = start + width - back, end - back
        tests = [
            left.is_inside,
            right.is_inside,
            stop - start >= width + max(self.before, self.after),
        ]
        for run, offset in {x.run: x.offset for x in shifted}.items():
            low, high = self.rows.ends[run]
            tests += low <= start - min(offset, 0), high >= stop - max(offset, 0)
        tests += (~x.streams | back.equals(0) for x in self.outputs if x.streams)
        is_usual = reduce(operator.and_, tests)
        with code.when(~is_usual, rarely=True):
            for wanted in code.count(start, stop, width):
                self.tables.tabulate(wanted)
        for band in self.rows.bands():
            done = code.label()
            with code.when(~is_usual, rarely=True):
                for row in self._rows_of(band):
                    for wanted in code.count(start, stop, width):
                        self._edge(row, opaque(wanted))
                code.jump(done)
            read_left, read_right = left.reader(band), right.reader(band)
            for row in self._rows_of(band):
                self._prefetch_next_tile(row)
                place = row.at(start)
                self._vector(place, partial(read_left, place), (start, first))
                with code.when(first < end):
                    self._interior(row, first, end)
                place = row.at(right.position)
                self._vector(place, partial(read_right, place), (end, stop))
            code.go_on_at(done)

    def _prefetch_next_tile(self, row: RowAt) -> None:
        """Blocks that are not merged have rows too short for the CPU to start prefetching."""
        length, rows = self.region.shape[self.lane], self.rows
        sources = {own.view: row.band.vectors[own] for own in rows.steps}
        if self.tiles.merged or not sources:
            return
        low, high = rows.hulls[next(iter(sources))]
        with self.code.when(high - low >= _UNCACHED_BYTES):
            for pointer in (*sources.values(), *(row.targets if self.region.bounds else ())):
                size, ahead = length * pointer.dtype.size, (pointer + row.offset + length).to(U8)
                for last in range(LINE - 1, size + LINE - 1, LINE) if size <= _SHORT_ROW else ():
                    (ahead + last).prefetch()

    def _without_halo(self) -> None:
        width, ends = self.width, self.rows.ends.values()
        low = reduce(Vector.at_least, (low for low, _ in ends), self.start)
        high = reduce(Vector.at_most, (high for _, high in ends), self.stop)
        first = self.start + ((low.at_most(self.stop) - self.start + (width - 1)) & -width)
        end = first + ((high - first) & -width)
        first = (first < end).choose(first, -1)
        if ends:
            self._along_row(first, end, lambda: None, self.tables.tabulate)
        for band in self.rows.bands():
            for row in self._rows_of(band):
                interior = partial(self._interior, row, first, end)
                self._along_row(first, end, interior, partial(self._edge, row))

    def _along_row(
        self,
        first: Vector,
        end: Vector,
        interior: Callable[[], None],
        edge: Callable[[Vector], None],
    ) -> None:
        """The interior's vectors are from `first`, which is -1 if there are none, to `end`."""
        code, position = self.code, Variable(self.start)
        with code.repeat() as done:
            with code.when(position.value.equals(first)):
                interior()
                position.value = end
            code.jump_if(position.value >= self.stop, done)
            edge(position.value)
            position.value = opaque(position.value + self.width)

    def _interior(self, row: RowAt, first: Vector, end: Vector) -> None:
        """It is not empty."""
        code, onward, end = self.code, Variable(first + row.offset), opaque(end + row.offset)
        with code.repeat() as done:
            place = Place(row, onward.value - row.offset, onward.value)
            self._vector(place, lambda load: self.rows.read(load, place))
            onward.value = opaque(onward.value + self.width)
            code.jump_if(onward.value >= end, done)

    def _edge(self, row: RowAt, wanted: Vector) -> None:
        """The last vector is moved back, so that it never passes the end of a tile in memory."""
        place = row.at(wanted.at_most(self.tables.last))
        vectors = self._computed(place, self.tables.reader(place, wanted), (wanted, self.stop))
        for is_wide in self.code.branches(self.rows.is_wide):
            if is_wide:
                self._write(place, vectors)
                continue
            for target, vector in zip(row.targets, vectors, strict=True):
                spare, skipped = self.spare.to(target.dtype), wanted - place.position
                spare.store(vector)
                self._copy_few(target + place.onward + skipped, spare + skipped, self.stop - wanted)

    def _vector(self, place: Place, read: Reader, own: tuple[Vector, Vector] | None = None) -> None:
        self._write(place, self._computed(place, read, own))

    def _computed(
        self, place: Place, read: Reader, own: tuple[Vector, Vector] | None
    ) -> list[Vector]:
        """A vector of each output. If others overlap it, `own` has the positions to fold."""
        tiles, width = self.tiles, self.width
        index = replaced(place.row.corner, self.lane, ramp(place.position, width))
        tiles.readers = {
            (x.read.op.result, moved(tiles, index, x.read.axes)): partial(read, x)
            for x in self.loads
        }
        is_interior = self.has_halo and not own
        known = {
            (value, moved(tiles, index, axes)): self.code.constant(wall.truth, BOOL)
            for (value, axes), wall in self.region.walls.items()
            if is_interior or not (wall.before or wall.after)
        }
        vectors, tiles.readers = [tiles.at(x, index, known).spread(width) for x in self.values], {}
        count = len(self.outputs)
        for fold, total, vector in zip(self.folds, self.of_row, vectors[count:], strict=True):
            if own:
                first, end = ((at - place.position).at_most(width) for at in own)
                is_own = lanes_between(first, end, width, vector.dtype.size)
                vector = is_own.choose(vector, self._neutral(fold))
            total.value = apply(fold.combine, [total.value, vector])
        return vectors[:count]

    def _write(self, place: Place, vectors: Sequence[Vector]) -> None:
        """Each vector is stored after the next has been loaded, so the two may overlap in place.

        Also, large arrays often start at the same place in a page. A CPU would then take the load
        of `X[i - 1]` to depend on the store of `Y[i - 1]` just before it, and make it wait.
        """
        each = zip(self.outputs, self.late, place.row.targets, vectors, strict=True)
        for output, queue, target, vector in each:
            address = (target + place.onward).address
            for held in reversed(queue):
                older = held.address.value, held.vector.value
                held.address.value, held.vector.value = address, vector
                address, vector = older
            self._store(output, Pointer.at(address, target.dtype), vector)

    def _flush(self) -> None:
        for output, queue in zip(self.outputs, self.late, strict=True):
            for address, vector in queue:
                self._store(output, Pointer.at(address.value, output.value.dtype), vector.value)

    def _store(self, output: Output, target: Pointer, vector: Vector) -> None:
        done = self.code.label()
        if output.streams and vector.width * vector.dtype.size % 16 == 0:
            with self.code.when(output.streams, rarely=True):  # memory sets the pace then
                target.store(vector, around_cache=True)
                self.code.jump(done)
        target.store(vector)
        self.code.go_on_at(done)

    def _copy_few(self, target: Pointer, source: Pointer, count: Vector) -> None:
        """Less than a vector, in pieces that are powers of two. A call would spill registers."""
        for size in (1 << bit for bit in range(self.width.bit_length() - 1)):
            with self.code.when((count & size).differs(0)):
                start = count & size - 1
                (target + start).store((source + start).load(size))
