"""Mends the vectors at the ends of rows, which are loaded as if each load's run went on.

What to mend is the same in every row, so it is worked out once for each tile. With 16 columns and
vectors of 4:

    SHIFTED by -1, PAD 0         the vector at 0 has the mask 0 1 1 1
    SHIFTED by -1, PAD "wrap"    the vector at 0 takes lane 0 from column 15

`Halo` is for the usual tile, in which a load that is shifted by n columns needs no more than n
lanes mended, at one end. Which lanes those are is then known when the kernel is compiled.
`EdgeTables` can mend any lanes of any vector.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tilebasic.devices.cpu.indexed import inside
from tilebasic.devices.cpu.memory import Pointer
from tilebasic.devices.cpu.row_loads import RowLoad, Run
from tilebasic.devices.cpu.row_pointers import Band, Place, RowPointers
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir.core import Type
from tilebasic.semantics.dtypes import BOOL, I8, I16, I32, I64

_SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}

Reader = Callable[[RowLoad], Vector]


def lanes_between(first: Vector, end: Vector, width: int, size: int) -> Vector:
    """A mask for elements of `size` bytes. Both ends are from 0 to `width`."""
    numbers = ramp(first.like(0), width).resize(_SIGNED[size])
    return (numbers >= first.resize(numbers.dtype)) & (numbers < end.resize(numbers.dtype))


def is_lane(lane: Vector, width: int, size: int) -> Vector:
    numbers = ramp(lane.like(0), width).resize(_SIGNED[size])
    return numbers.equals(lane.resize(numbers.dtype))


def _store_mask(rows: RowPointers, table: Pointer, run: Run, position: Vector) -> None:
    """In memory, since LLVM would pack a mask that it kept in a register."""
    low, high = ((end - position).at_least(0).at_most(rows.width) for end in rows.ends[run])
    table.store(lanes_between(low, high, rows.width, table.dtype.size).convert("sext", table.dtype))


def _masked(rows: RowPointers, load: RowLoad, place: Place, table: Pointer | None) -> Vector:
    vector, pad = rows.read(load, place), rows.tiles.scalars[load.row.pad]
    if not table:
        return vector
    mask = table.load(rows.width)
    if repr(pad.number) in ("0", "0.0"):
        return (vector.view(mask.dtype) & mask).view(pad.dtype)
    return (mask < 0).choose(vector, pad)


def _mask_tables(
    loads: Iterable[RowLoad], length: int, scratch: Callable[[Type], Pointer]
) -> dict[tuple[Run, int], Pointer]:
    keys = dict.fromkeys((x.run, x.row.pad.dtype.size) for x in loads if not x.run.gather)
    return {(run, size): scratch(Type(_SIGNED[size], (length,))) for run, size in keys}


class Halo:
    """The vector at one end of each row."""

    def __init__(
        self,
        rows: RowPointers,
        loads: Sequence[RowLoad],
        position: Vector,
        scratch: Callable[[Type], Pointer],
    ) -> None:
        """`loads` are those that are shifted towards this end."""
        self.rows, self.loads, self.position = rows, loads, position
        self.masks = _mask_tables(loads, rows.width, scratch)
        for (run, _), table in self.masks.items():
            _store_mask(rows, table, run, position)
        self.columns: dict[Run, dict[int, Vector]] = {}  # for each lane of a gather to mend
        self.is_inside = rows.code.constant(True, BOOL)  # whether all of those are
        for run, offset in {x.run: x.offset for x in loads}.items():
            if run.gather:
                lanes = range(-offset) if offset < 0 else range(rows.width - offset, rows.width)
                columns = {n: rows.tiles.at(run.gather[0], (position + n,)) for n in lanes}
                extents = [rows.tiles.scalars[run.extent]] * len(columns)
                self.columns[run] = columns
                self.is_inside &= inside(list(columns.values()), extents)

    def reader(self, band: Band) -> Callable[[Place, RowLoad], Vector]:
        rows, sources = self.rows, defaultdict[RowLoad, dict[int, Pointer]](dict)
        for load in self.loads:
            pointer = band.elements[load.row]
            for lane, column in self.columns.get(load.run, {}).items():
                offset = rows.is_padding(load.row, pointer).choose(
                    0, column - rows.column(load.row)
                )
                sources[load][lane] = pointer + offset

        def read(place: Place, load: RowLoad) -> Vector:
            vector = _masked(rows, load, place, self.masks.get((load.run, load.row.pad.dtype.size)))
            for lane, source in sources[load].items():
                vector = vector.with_lane(
                    lane, (source + rows.moved_by(load.row, place.row)).load()
                )
            return vector

        return read


class EdgeTables:
    """Each has room for every vector of a row, and is indexed by its wanted position."""

    def __init__(
        self, rows: RowPointers, loads: Sequence[RowLoad], scratch: Callable[[Type], Pointer]
    ) -> None:
        self.rows, self.width, self.tiles, self.code = rows, rows.width, rows.tiles, rows.code
        self.stop = rows.region.stops[rows.lane]
        self.last = (self.stop - self.width).at_least(0)  # the position of the last vector
        room = rows.region.shape[rows.lane] + self.width
        self.masks = _mask_tables((x for x in loads if x.run in rows.ends), room, scratch)
        self.gathers: dict[Run, list[RowLoad]] = defaultdict(list)
        for load in (load for load in loads if load.run.gather):
            self.gathers[load.run].append(load)
        self.columns = {run: scratch(Type(I64, (room,))) for run in self.gathers}
        self.lanes = {run: scratch(Type(I64, (room,))) for run in self.gathers}  # first, and end

    def tabulate(self, wanted: Vector) -> None:
        code, width, position = self.code, self.width, wanted.at_most(self.last)
        for (run, _), table in self.masks.items():
            _store_mask(self.rows, table + wanted, run, position)
        count = (self.stop - position).at_most(width)
        for run, table in self.columns.items():
            assert run.gather
            low, high = ((end - position).at_least(0).at_most(width) for end in self.rows.ends[run])
            first = low.equals(0).choose(high, 0)
            end = (count <= high).choose(low.at_most(count), count)
            (self.lanes[run] + wanted).store(first)
            (self.lanes[run] + wanted + 1).store(end)
            for lane in code.count(first, end):
                (table + wanted + lane).store(self.tiles.at(run.gather[0], (position + lane,)))

    def reader(self, place: Place, wanted: Vector) -> Reader:
        gathered: dict[RowLoad, Vector] = {}
        for run, loads in self.gathers.items():
            gathered.update(zip(loads, self._gathered(run, place, wanted), strict=True))
        return lambda load: gathered.get(load) or self._box(load, place, wanted)

    def _box(self, load: RowLoad, place: Place, wanted: Vector) -> Vector:
        table = self.masks.get((load.run, load.row.pad.dtype.size))
        return _masked(self.rows, load, place, table and table + wanted)

    def _gathered(self, run: Run, place: Place, wanted: Vector) -> list[Vector]:
        code, rows, scalars, loads = self.code, self.rows, self.tiles.scalars, self.gathers[run]
        vectors = [Variable(rows.read(load, place)) for load in loads]
        first, end = ((self.lanes[run] + wanted + at).load() for at in (0, 1))
        for lane in code.count(first, end):
            column = (self.columns[run] + wanted + lane).load()
            fits = inside([column], [scalars[run.extent]])
            for load, vector in zip(loads, vectors, strict=True):
                pointer, pad = place.row.band.elements[load.row], scalars[load.row.pad]
                element = Variable(pad)
                with code.when(fits & ~rows.is_padding(load.row, pointer)):
                    pointer += column - rows.column(load.row) + rows.moved_by(load.row, place.row)
                    element.value = pointer.load()
                mask = is_lane(lane, self.width, pad.dtype.size)
                vector.value = mask.choose(element.value, vector.value)
        return [vector.value for vector in vectors]
