"""Runs a loop that `windows.py` has chosen, on one patch of its tiles at a time.

A patch is about eight registers, such as 4 rows of 16 F32. For each iteration, one test finds
whether a load's patch is all inside its array. If not, the patch is loaded as if it were, and then
the lanes that are outside are mended.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tilebasic.devices.cpu.axes import lane_axis, row_axis
from tilebasic.devices.cpu.functions import cost_of
from tilebasic.devices.cpu.indexed import inside
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.row_edges import is_lane, lanes_between
from tilebasic.devices.cpu.row_loads import RowLoad, described
from tilebasic.devices.cpu.row_pointers import ends_of, hull_of, moved
from tilebasic.devices.cpu.tiles import Known, Tiles
from tilebasic.devices.cpu.windows import Window
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Block, Op, Type, Value
from tilebasic.semantics.dtypes import BOOL, I64

_MOST_LANES = 64  # so that a lane's number fits in a byte
_MOST_ROWS = 4
_LIGHT = 8  # instructions for a vector

Slot = list[Variable]  # a scalar, or a vector for each row of the patch


class _Rows(NamedTuple):
    """Of one load, in the patch."""

    pointers: list[Pointer]  # to column 0
    are_inside: list[Vector]
    all_inside: Vector


class WindowLoop:
    def __init__(
        self,
        tiles: Tiles,
        loop: ops.For,
        window: Window,
        emit_scalar: Callable[[Op], None],
        counts: Callable[[ops.For, int], Iterator[Vector]],
    ) -> None:
        """`counts` is given how many patches share the work of the loop's body."""
        self.tiles, self.code, self.loop, self.fused = tiles, tiles.code, loop, window.tiles
        self.emit_scalar, self.counts = emit_scalar, counts
        self.loads = list(map(described, window.reads))
        self.carried = [x for x in loop.results if x.shape]
        self.shape = shape = self.carried[0].shape
        self.lane, self.down = lane_axis(shape), row_axis(shape)
        data = [*self.carried, *(x for x in self.fused if isinstance(x.op, ops.Access | ops.Take))]
        lanes = self.code.target.lanes(max(x.dtype.size for x in data))
        work = sum(
            cost_of(x.op)
            for x in self.fused
            if isinstance(x.op, ops.LANE_WISE) and x.dtype is not I64
        )
        registers = max((8 if work <= _LIGHT else 2) // len(self.carried), 1)
        rows = 1 if self.down is None else shape[self.down] & -shape[self.down]
        self.height = min(rows, _MOST_ROWS, 1 << (registers // 2 or 1).bit_length() - 1)
        width = min(lanes * (registers // self.height), _MOST_LANES, shape[self.lane])
        self.width = 1 << width.bit_length() - 1
        self.indices: list[Index] = []  # of the patch's rows
        self.bound: Known = {}  # the carried tiles' vectors
        self.rows: dict[RowLoad, _Rows] = {}

    def emit(self) -> list[Variable | MemRef]:
        """Gives the loop's results."""
        tiles, code, lane, down, width = self.tiles, self.code, self.lane, self.down, self.width
        results: list[Variable | MemRef] = [
            tiles.room_for(x) if x.shape else Variable(code.constant(0, x.dtype))
            for x in self.loop.results
        ]
        # It runs at least once, for the sake of its scalars and its checks.
        each = zip(*map(tiles.wanted, self.carried), strict=True)
        most = [reduce(Vector.at_least, map(code.index, own), code.constant(1)) for own in each]
        wanted = tuple(1 if n == 1 else x for n, x in zip(self.shape, most, strict=True))
        self.stop = code.index(wanted[lane])
        self.hulls = {x.row.view: hull_of(tiles, x.row.view) for x in self.loads}
        with tiles.temporary(Type(I64, (width,))) as self.nowhere:
            for plane in tiles.rows(wanted, lane, lane if down is None else down):
                for top in code.count(0, 1 if down is None else wanted[down], self.height):
                    rows = (top + step for step in range(self.height))
                    places = [plane if down is None else replaced(plane, down, x) for x in rows]
                    for first in code.count(0, self.stop, width):
                        self.position = first.at_most(self.shape[lane] - width)
                        lanes = ramp(self.position, width)
                        self.indices = [replaced(place, lane, lanes) for place in places]
                        self._patch(results)
        for value in (x for block in self.loop.body.all_blocks() for x in block.own_values()):
            tiles.scalars.pop(value, None)
        return results

    def _patch(self, results: Sequence[Variable | MemRef]) -> None:
        for result, slot in zip(results, self._control(self.loop), strict=True):
            if isinstance(result, Variable):
                result.value = slot[0].value
                continue
            for index, vector in zip(self.indices, slot, strict=True):
                result.write(index, vector.value)

    # ------------------------------------------------------------ control

    def _control(self, op: ops.For | ops.If) -> list[Slot]:
        code, slots = self.code, list(map(self._slot_for, op.results))
        if isinstance(op, ops.If):
            for is_true in code.branches(self.tiles.scalars[op.condition]):
                self._block(op.then if is_true else op.otherwise, slots)
            return slots
        self._assign(slots, op.inits)
        for load in (x for x in self.loads if x not in self.rows and x.read.op in op.walk()):
            if self._has_rows_at_hand(load):
                self.rows[load] = self._rows_of(load)
        for counter in self.counts(op, self.carried[0].size // (self.width * self.height)):
            self.tiles.scalars[op.body.args[0]] = counter
            self._bind(op.body.args[1:], slots)
            self._block(op.body, slots)
        return slots

    def _block(self, block: Block, slots: Sequence[Slot]) -> None:
        for op in block.ops:
            if isinstance(op, ops.For | ops.If):
                self._bind(op.results, self._control(op))
            elif self.fused.isdisjoint(op.results):
                self.emit_scalar(op)
        self._assign(slots, block.yields)

    def _slot_for(self, value: Value) -> Slot:
        zero = self.code.constant(0, value.dtype)
        return (
            [Variable(zero.spread(self.width)) for _ in self.indices]
            if value.shape
            else [Variable(zero)]
        )

    def _bind(self, values: Sequence[Value], slots: Sequence[Slot]) -> None:
        for value, slot in zip(values, slots, strict=True):
            if not value.shape:
                self.tiles.scalars[value] = slot[0].value
            for index, vector in zip(self.indices, slot, strict=True) if value.shape else ():
                self.bound[value, index] = vector.value

    def _assign(self, slots: Sequence[Slot], values: Sequence[Value]) -> None:
        tiles, known, patches = self.tiles, dict(self.bound), dict[RowLoad, list[Vector]]()

        def read(load: RowLoad, row: int) -> Vector:
            if load not in patches:
                patches[load] = self._loaded(load)
            return patches[load][row]

        tiles.readers = {
            (load.read.op.result, moved(tiles, index, load.read.axes)): partial(read, load, row)
            for load in self.loads
            for row, index in enumerate(self.indices)
        }
        for slot, value in zip(slots, values, strict=True):
            for variable, index in zip(slot, self.indices, strict=False):
                variable.value = tiles.at(value, index, known)
        tiles.readers = {}

    # ------------------------------------------------------------ loads

    def _has_rows_at_hand(self, load: RowLoad) -> bool:
        """Whether its rows can be found outside the loops that are still to be entered."""
        view, tiles = load.row.view, self.tiles
        waiting = [
            view.offset,
            *view.extents,
            *view.strides,
            *(x.value for x in load.row.subscripts),
        ]
        seen = set(waiting)
        while waiting:
            value = waiting.pop()
            if value.op and value in tiles.plan.fused:
                waiting += (later := set(value.op.operands) - seen)
                seen |= later
            elif value not in tiles.scalars and value not in tiles.kept:
                return False
        return True

    def _rows_of(self, load: RowLoad) -> _Rows:
        tiles, (memory, extents) = self.tiles, self.tiles.window(load.row.view)
        pointers, are_inside = [], []
        for index in self.indices:
            pointer, is_inside = memory.start, self.code.constant(True, BOOL)
            for view_axis, value, axes, _ in load.row.subscripts:
                own = moved(tiles, index, axes)
                at = (
                    tiles.at(value, own)
                    if value.shape
                    else reduce(operator.add, own, tiles.scalars[value])
                )
                pointer += at * memory.strides[view_axis]
                is_inside &= inside([at], [extents[view_axis]])
            pointers.append(pointer)
            are_inside.append(is_inside)
        return _Rows(pointers, are_inside, reduce(operator.and_, are_inside))

    def _loaded(self, load: RowLoad) -> list[Vector]:
        code, width, position = self.code, self.width, self.position
        rows, (low, high) = (
            self.rows.get(load) or self._rows_of(load),
            ends_of(self.tiles, load.run),
        )
        column = self.tiles.scalars[load.run.start] + position
        vectors = self._slot_for(load.read.op.result)
        is_inside = rows.all_inside & (low <= position) & (position + width <= high)
        for is_outside in code.branches(~is_inside, rarely=True):
            if is_outside:
                first, end = ((x - position).at_least(0).at_most(width) for x in (low, high))
                self._mended(load, rows, column, first, end, vectors)
                continue
            for vector, pointer in zip(vectors, rows.pointers, strict=True):
                vector.value = (pointer + column).load(width)
        return [vector.value for vector in vectors]

    def _mended(
        self, load: RowLoad, rows: _Rows, column: Vector, low: Vector, high: Vector, vectors: Slot
    ) -> None:
        """The lanes from `low` to `high` are in the run. Unwanted lanes are left as they are."""
        code, tiles, width, run = self.code, self.tiles, self.width, load.run
        pad, (least, end) = tiles.scalars[load.row.pad], self.hulls[load.row.view]
        most, are_safe = end - width * pad.dtype.size, code.constant(True, BOOL)
        in_run = lanes_between(low, high, width, pad.dtype.size)
        for vector, pointer, is_inside in zip(vectors, *rows[:2], strict=True):
            address = (pointer + column).address
            is_safe = (least <= address) & (address <= most)
            source = Pointer.at(is_safe.choose(address, self.nowhere.start.address), pad.dtype)
            vector.value = (
                source.load(width) if run.gather else in_run.choose(source.load(width), pad)
            )
            are_safe &= is_safe | ~is_inside
        count = (self.stop - self.position).at_most(width)
        first = (are_safe & low.equals(0)).choose(high, 0)
        end = (are_safe & (count <= high)).choose(low.at_most(count), count)
        for lane in code.count(first, end if run.gather else are_safe.choose(0, end)):
            at = tiles.at(run.gather[0], (self.position + lane,)) if run.gather else column + lane
            fits, mask = (
                inside([at], [tiles.scalars[run.extent]]),
                is_lane(lane, width, pad.dtype.size),
            )
            for vector, pointer, is_inside in zip(vectors, *rows[:2], strict=True):
                element = Variable(pad)
                with code.when(fits & is_inside):
                    element.value = (pointer + at).load()
                vector.value = mask.choose(element.value, vector.value)
        with code.when(~rows.all_inside, rarely=True):
            for vector, is_inside in zip(vectors, rows.are_inside, strict=True):
                vector.value = is_inside.choose(vector.value, pad)
