"""A loop nest that reads its loads where they lie, however they overhang their arrays.

Along a row, each load is a run of neighbours in its array between two positions. Where all the runs
overlap, the loop is plain loads, arithmetic and a store. The vectors at each end go through a
second copy of its body, which loads them as if the runs went on, and mends the lanes outside them.
For `X[r - 1 TO r + 14] + X[r + 1 TO r + 16]`, with 16 elements and r = 0:

    positions   0 1 2 3 | 4 5 6 7 | 8 9 10 11 | 12 13 14 15
                mend 0    plain     plain       mend 15

What to mend is the same in every row, so it is put in tables once for each tile: a mask for a box,
and for a gather the lanes with their columns.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce

from tilebasic.devices.cpu.axes import lane_axis, replaced
from tilebasic.devices.cpu.indexed import inside
from tilebasic.devices.cpu.memory import Index, Pointer
from tilebasic.devices.cpu.row_loads import RowLoad, Run, described
from tilebasic.devices.cpu.row_pointers import Region, RowAt, RowPointers, moved, positions_inside
from tilebasic.devices.cpu.row_reads import RowRead
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir.core import Type, Value
from tilebasic.semantics.dtypes import BOOL, I8, I16, I32, I64

_MOST_LANES = 64  # so that a lane's number fits in a byte
_SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}


def fill(tiles: Tiles, region: Region, value: Value, reads: Sequence[RowRead]) -> None:
    with ExitStack() as stack:

        def scratch(kind: Type) -> Pointer:
            return stack.enter_context(tiles.temporary(kind)).start

        _RowNest(tiles, region, value, list(map(described, reads)), scratch).emit()


class _RowNest:
    def __init__(
        self,
        tiles: Tiles,
        region: Region,
        value: Value,
        loads: Sequence[RowLoad],
        scratch: Callable[[Type], Pointer],
    ) -> None:
        self.tiles, self.code, self.region, self.value = tiles, tiles.code, region, value
        self.loads, self.lane = loads, lane_axis(value.shape)
        length = value.shape[self.lane]
        self.width = min(tiles.width_for(value, most=2), _MOST_LANES, 1 << length.bit_length() - 1)
        self.start, self.stop = region.starts[self.lane], region.stops[self.lane]
        self.last = (self.stop - self.width).at_least(0)  # the position of the last vector
        self.rows = RowPointers(tiles, region, loads, self.width, scratch)
        self.runs: dict[Run, list[RowLoad]] = defaultdict(list)  # those that may need mending
        for load in loads:
            if load.run.gather or not region.has_edges_of(*load.run[:2], self.lane):
                self.runs[load.run].append(load)
        self.ends = {run: self._ends(run) for run in self.runs}
        # Each table has room for every vector of a row, and is indexed by its wanted position.
        room = (length + self.width,)
        self.masks = {
            (run, size): scratch(Type(_SIGNED[size], room))
            for run, own in self.runs.items()
            for size in dict.fromkeys(load.row.pad.dtype.size for load in own if not run.gather)
        }
        gathers = [run for run in self.runs if run.gather]
        self.columns = {run: scratch(Type(I64, room)) for run in gathers}
        self.lanes = {run: scratch(Type(I64, room)) for run in gathers}  # the first, and the end
        self.spare, nowhere = (scratch(Type(value.dtype, (self.width,))) for _ in range(2))
        self.late_address = Variable(nowhere.address)
        self.late_vector = Variable(self.code.constant(0, value.dtype).spread(self.width))

    def _ends(self, run: Run) -> tuple[Vector, Vector]:
        if run.gather:
            return self.tiles.scalars[run.gather[1]], self.tiles.scalars[run.gather[2]]
        return positions_inside(self.tiles, run.start, run.extent)

    def emit(self) -> None:
        code, width = self.code, self.width
        with code.when(self.start < self.stop):
            low = reduce(Vector.at_least, (low for low, _ in self.ends.values()), self.start)
            high = reduce(Vector.at_most, (high for _, high in self.ends.values()), self.stop)
            first = self.start + ((low.at_most(self.stop) - self.start + (width - 1)) & -width)
            end = first + ((high - first) & -width)
            first = (first < end).choose(first, -1)
            if self.runs:
                self._along_row(first, end, None, self._tabulate)
            for row in self.rows:
                target = self.region.memory.start + self.region.memory.offset(row.place)
                interior, edge = (partial(f, row, target) for f in (self._interior, self._edge))
                self._along_row(first, end, interior, edge)
            self._flush()

    def _along_row(
        self,
        first: Vector,
        end: Vector,
        interior: Callable[[Vector], None] | None,
        edge: Callable[[Vector], None],
    ) -> None:
        """The interior's vectors are from `first`, which is -1 if there are none, to `end`."""
        code, position = self.code, Variable(self.start)
        with code.repeat() as done:
            with code.when(position.value.equals(first)):
                if interior:
                    with code.repeat() as past:
                        interior(position.value)
                        position.value = _opaque(position.value + self.width)
                        code.jump_if(position.value >= end, past)
                position.value = end
            code.jump_if(position.value >= self.stop, done)
            edge(position.value)
            position.value = _opaque(position.value + self.width)

    def _key(self, load: RowLoad, index: Index) -> tuple[Value, Index]:
        return load.read.op.result, moved(self.tiles, index, load.read.axes)

    def _interior(self, row: RowAt, target: Pointer, position: Vector) -> None:
        tiles, index = self.tiles, replaced(row.place, self.lane, ramp(position, self.width))
        tiles.readers = {
            self._key(x, index): partial(self._read, x, row, position) for x in self.loads
        }
        result, tiles.readers = tiles.at(self.value, index), {}
        self._write(target, index, result)

    def _write(self, target: Pointer, index: Index, vector: Vector) -> None:
        """Each vector is stored after the next has been loaded.

        Large arrays often start at the same place in a page. A CPU then takes the load of
        `X[i - 1]` to depend on the store of `Y[i - 1]` just before it, and makes it wait.
        """
        self._flush()
        self.late_address.value = (target + index[self.lane].first).address
        self.late_vector.value = vector

    def _flush(self) -> None:
        target, streams = Pointer.at(self.late_address.value, self.value.dtype), self.region.streams
        may_stream = streams and self.width * self.value.dtype.size % 16 == 0
        for is_streamed in self.code.branches(streams) if may_stream else [False]:
            target.store(self.late_vector.value, around_cache=is_streamed)

    def _read(self, load: RowLoad, row: RowAt, position: Vector) -> Vector:
        return (row.vectors[load.row] + position + load.offset).load(self.width)

    # ------------------------------------------------------------ edges

    def _lane_numbers(self, size: int) -> Vector:
        return ramp(self.code.zero, self.width).resize(_SIGNED[size])

    def _tabulate(self, wanted: Vector) -> None:
        code, width, position = self.code, self.width, wanted.at_most(self.last)
        lanes = {
            run: [(end - position).at_least(0).at_most(width) for end in ends]
            for run, ends in self.ends.items()
        }
        for (run, size), table in self.masks.items():
            numbers, (low, high) = (
                self._lane_numbers(size),
                (x.resize(table.dtype) for x in lanes[run]),
            )
            (table + wanted).store(
                ((numbers >= low) & (numbers < high)).convert("sext", table.dtype)
            )
        count = (self.stop - position).at_most(width)
        for run, table in self.columns.items():
            assert run.gather
            low, high = lanes[run]
            first, end = (
                low.equals(0).choose(high, 0),
                (count <= high).choose(low.at_most(count), count),
            )
            (self.lanes[run] + wanted).store(first)
            (self.lanes[run] + wanted + 1).store(end)
            for lane in code.count(first, end):
                (table + wanted + lane).store(self.tiles.at(run.gather[0], (position + lane,)))

    def _edge(self, row: RowAt, target: Pointer, wanted: Vector) -> None:
        """The last vector is moved back, so that it never passes the end of a tile in memory."""
        tiles, width, position = self.tiles, self.width, wanted.at_most(self.last)
        index = replaced(row.place, self.lane, ramp(position, width))
        known = {}
        for run in self.columns:
            vectors = self._gathered(run, row, wanted, position)
            known.update(
                {self._key(x, index): y for x, y in zip(self.runs[run], vectors, strict=True)}
            )
        tiles.readers = {
            self._key(x, index): partial(self._masked, x, row, wanted, position) for x in self.loads
        }
        result, tiles.readers = tiles.at(self.value, index, known), {}
        is_whole = self.rows.is_wide if self.region.may_repeat else wanted <= self.stop - width
        for is_stored_whole in self.code.branches(is_whole):
            if is_stored_whole:
                self._write(target, index, result)
            else:
                self.spare.store(result, width)
                self._copy_few(
                    target + wanted, self.spare + (wanted - position), self.stop - wanted
                )

    def _copy_few(self, target: Pointer, source: Pointer, count: Vector) -> None:
        """Less than a vector, in pieces that are powers of two. A call would spill registers."""
        for size in (1 << bit for bit in range(self.width.bit_length() - 1)):
            with self.code.when((count & size).differs(0)):
                start = count & size - 1
                (target + start).store((source + start).load(size))

    def _masked(self, load: RowLoad, row: RowAt, wanted: Vector, position: Vector) -> Vector:
        vector, pad = self._read(load, row, position), self.tiles.scalars[load.row.pad]
        mask = self.masks.get((load.run, pad.dtype.size))
        return ((mask + wanted).load(self.width) < 0).choose(vector, pad) if mask else vector

    def _gathered(self, run: Run, row: RowAt, wanted: Vector, position: Vector) -> list[Vector]:
        code, scalars, loads = self.code, self.tiles.scalars, self.runs[run]
        pointers = [row.vectors[load.row] + position + load.offset for load in loads]
        vectors = [Variable(pointer.to(pointer.stored).load(self.width)) for pointer in pointers]
        first, end = ((self.lanes[run] + wanted + at).load() for at in (0, 1))
        for lane in code.count(first, end):
            column = (self.columns[run] + wanted + lane).load()
            fits = inside([column], [scalars[run.extent]])
            for load, vector in zip(loads, vectors, strict=True):
                pointer, pad, is_there = row.elements[load.row], scalars[load.row.pad], fits
                if load.row.subscripts:
                    is_there &= pointer.address.differs(self.rows.padding[load.row.pad].address)
                element = Variable(pad.bits if pad.dtype is BOOL else pad)
                with code.when(is_there):
                    pointer += column - scalars[load.row.start]
                    element.value = pointer.to(pointer.stored).load()
                numbers = self._lane_numbers(pad.dtype.size)
                is_lane = numbers.equals(lane.resize(numbers.dtype))
                vector.value = is_lane.choose(element.value, vector.value)
        pairs = zip(vectors, pointers, strict=True)
        return [x.value.differs(0) if pointer.dtype is BOOL else x.value for x, pointer in pairs]


def _opaque(position: Vector) -> Vector:
    """Otherwise LLVM gives each load a pointer of its own, set up again for every row."""
    code = position.code
    return Vector(code, I64, 1, code.assign(f'call i64 asm "", "=r,0"({position}) memory(none)'))
