"""The values of the block being compiled, and the loops that compute tiles.

`at(value, index)` gives one vector of any tile. It loads that of a kept tile, and computes that of
a fused one from its operands at the same index. So filling memory with `a * b + 1` is one loop nest
whose body is two loads, an FMA and a store.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tilebasic.devices.cpu import indexed, maths
from tilebasic.devices.cpu.axes import lane_axis, row_axis
from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.demand import Edges
from tilebasic.devices.cpu.functions import cost_of, elementwise
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.memory import LINE, Index, MemRef, Pointer, ScratchAllocator, Writable
from tilebasic.devices.cpu.ops import InBoundsGather, Interleave, Shuffle, SteppedGather
from tilebasic.devices.cpu.prefetch import Pacer, Stream
from tilebasic.devices.cpu.transpose import transposed
from tilebasic.devices.cpu.updates import Update, as_update
from tilebasic.devices.llvm.vectors import Ramp, Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced, source_axes
from tilebasic.ir.core import ArrayMemory, Op, Type, Value, View
from tilebasic.semantics.dtypes import I64

_FARTHEST_PIXEL = 1 << 60  # beyond any array, and yet its channels' columns do not overflow
_LIGHT = 4  # instructions for a vector
ABREAST = 4  # streams of memory that a light loop reads at once

Extents = tuple[Vector | int, ...]
Known = dict[tuple[Value, Index], Vector]


class Tiles:
    def __init__(
        self, code: CpuCode, plan: FusionPlan, edges: dict[Value, Edges], scratch: ScratchAllocator
    ) -> None:
        self.code = code
        self.plan = plan
        self.scratch = scratch
        self.arrays: dict[ArrayMemory, Pointer] = {}
        self.scalars: dict[Value, Vector] = {}
        self.kept: dict[Value, MemRef] = {}
        self.homes: dict[Value, MemRef] = {}  # where a tile is to go, if not into new scratch
        self.next: dict[Value, Vector] = {}  # counters and coordinates, one step on
        self.successors: dict[Value, Stream] = {}  # of loads: the box to be loaded next
        self.streams: list[Stream] = []  # for the next loop nest to fetch
        self.readers: dict[tuple[Value, Index], Callable[[], Vector]] = {}  # see `rows.py`
        self.merged: list[Vector] = []  # how many blocks run as one, from the grid's last axis
        self._edges = edges

    # ------------------------------------------------------------ memory

    def allocate(self, owner: object, kind: Type) -> MemRef:
        return MemRef.packed(self.scratch.take(owner, kind.dtype, kind.size), kind.shape)

    def room_for(self, value: Value) -> MemRef:
        """Row-major scratch, held until the value is released."""
        if home := self.homes.get(value):
            return home
        if isinstance(value.op, (*ops.CONTROL, ops.Reduce)) and (
            start := self.scratch.local(value.type)
        ):
            return MemRef.packed(start, value.shape)
        return self.allocate(value, value.type)

    def release(self, value: Value) -> None:
        self.scratch.free(value)
        self.kept.pop(value, None)
        self.homes.pop(value, None)

    @contextmanager
    def temporary(self, kind: Type) -> Iterator[MemRef]:
        owner = object()
        yield self.allocate(owner, kind)
        self.scratch.free(owner)

    def next_time(self, value: Value, depth: int = 0) -> Vector:
        """A guess at a scalar in the next iteration of the innermost loop."""
        if value not in self.next:
            op = value.op
            if not (isinstance(op, ops.Map | ops.Cast) and value.dtype is I64) or depth > 8:
                return self.scalars[value]
            operands = [self.next_time(operand, depth + 1) for operand in op.operands]
            if any(
                new is not self.scalars[old] for new, old in zip(operands, op.operands, strict=True)
            ):
                return elementwise(self.code, op, operands, of_tiles=False)
        return self.next.get(value) or self.scalars[value]

    def window(self, view: View) -> indexed.EmittedView:
        start = self.arrays[view.array] + self.scalars[view.offset]
        strides = tuple(self.scalars[stride] for stride in view.strides)
        extents = tuple(self.scalars[extent] for extent in view.extents)
        return indexed.EmittedView(MemRef(start, strides), extents)

    def unaliased(self, view: View) -> MemRef:
        """Its accesses tell LLVM which others they may overlap, so that it can vectorise a loop."""
        start, strides = (memory := self.window(view).memory).start, memory.strides
        return MemRef(replace(start, group=view.array.group), strides)

    # ------------------------------------------------------------ vectors

    def at(self, value: Value, index: Index, known: Known | None = None) -> Vector:
        """A value's lanes at an index, or one scalar if they are all the same."""
        if value in self.scalars:
            return self.scalars[value]
        if value in self.kept:
            return self.kept[value].read(index)
        known = {} if known is None else known
        if (value, index) not in known:
            assert value.op
            read = self.readers.get((value, index))
            known[value, index] = read() if read else self.compute(value.op, index, known)
        return known[value, index]

    def all_at(self, values: Sequence[Value], index: Index) -> list[Vector]:
        known: Known = {}
        return [self.at(value, index, known) for value in values]

    def compute(self, op: Op, index: Index, known: Known) -> Vector:
        def operands(values: Sequence[Value]) -> Index:
            return tuple([self.at(value, index, known) for value in values])

        match op:
            case ops.Iota():
                return index[0]
            case InBoundsGather(view, indices):
                return self.unaliased(view).read(operands(indices))
            case SteppedGather() if (
                isinstance(lanes := index[lane_axis(op.result.shape)], Ramp) and lanes.step == 1
            ):
                return self._stepped(op, index, lanes, operands(op.indices[:-1]))
            case ops.Gather(view, indices, pad):
                return indexed.gather(self.window(view), operands(indices), self.scalars[pad])
            case Interleave(source, count):
                pixel = index[0] / count
                column = self.at(source, (pixel,), known).at_least(-1).at_most(_FARTHEST_PIXEL)
                return (column - pixel) * count + index[0]
            case Shuffle(source, order):
                width, size = index[lane_axis(source.shape)].width, len(order)
                places = [start + at for start in range(0, width, size) for at in order]
                return self.at(source, index, known).spread(width).pick(places)
            case ops.Take(source, indices):
                read, is_safe = partial(self.at, source), op in self.plan.safe_takes
                return indexed.take(read, source.shape, operands(indices), is_safe)
            case ops.Map("add" | "sub" as function, (left, right)) if left.dtype.is_float:
                sign = function == "sub"
                if factors := self._factors(left):
                    a, b, c = operands([*factors, right])
                    return a.times_plus(b, -c if sign else c)
                if factors := self._factors(right):
                    a, b, c = operands([*factors, left])
                    return (-a if sign else a).times_plus(b, c)
        if (axes := source_axes(op)) is not None:
            moved = tuple(self.code.zero if axis is None else index[axis] for axis in axes)
            return self.at(op.operands[0], moved, known)
        return elementwise(self.code, op, operands(op.operands), bool(index))

    def _stepped(self, op: SteppedGather, index: Index, lanes: Ramp, rows: Index) -> Vector:
        start, low, high, pad = (self.scalars[x] for x in (op.start, op.low, op.high, op.pad))
        result = Variable(pad.spread(max(at.width for at in (lanes, *rows))))
        for is_bent in self.code.branches((lanes.first < low) | (lanes.last >= high)):
            columns = self.at(op.indices[-1], index) if is_bent else lanes * op.step + start
            result.value = indexed.gather(self.window(op.view), (*rows, columns), pad)
        return result.value

    def _factors(self, value: Value) -> list[Value]:
        """The factors of a product that may become part of an FMA."""
        is_fusable = value in self.plan.fusable_products and value in self.plan.fused
        return value.op.operands if value.op and is_fusable else []

    # ------------------------------------------------------------ loops

    def edges_of(self, value: Value) -> Edges:
        return self._edges.get(value) or (None,) * len(value.shape)

    def wanted(self, value: Value) -> Extents:
        """How much of each axis matters."""
        extents: list[Vector | int] = list(value.shape)
        for axis, edge in enumerate(self.edges_of(value)):
            if edge:
                room = self.scalars[edge.extent].intrinsic("ssub.sat", self.scalars[edge.origin])
                extents[axis] = room.at_most(value.shape[axis]).at_least(0)
        return tuple(extents)

    def is_light(self, value: Value) -> bool:
        return value in self.kept or sum(map(cost_of, self.plan.expression(value))) <= _LIGHT

    def width_for(self, *values: Value, most: int = 4) -> int:
        """Several registers at a time hide latency, until the work itself needs the registers."""
        work = {op for v in values if v not in self.kept for op in self.plan.expression(v)}
        cost = sum(map(cost_of, work))
        floats = (op.result for op in work if op.result.dtype.is_float)
        widest = max(4, *(value.dtype.size for value in (*values, *floats)))
        if not any(isinstance(op, ops.Take | ops.Gather) for op in work):
            tiles = (x for op in work if not isinstance(op, ops.Access) for x in op.operands)
            widest = min(
                widest, max(x.dtype.size for x in (*values, *tiles) if x.shape or x in values)
            )
        is_chain = any(isinstance(op, ops.Map) and op.function in maths.FUNCTIONS for op in work)
        registers = 4 if cost <= _LIGHT else 2 if cost <= (128 if is_chain else 24) else 1
        groups = (len(op.order) for op in work if isinstance(op, Shuffle))
        return max(self.code.target.lanes(widest) * min(registers, most), 1, *groups)

    def pacer(self, laps: int, length: int, step: int) -> Pacer:
        streams, self.streams = self.streams, []
        return Pacer(self.code, streams, laps, length, step)

    def rows(self, extents: Extents, *skipped: int) -> Iterator[Index]:
        """Loops over all but some axes, whose positions are left 0."""
        return self.code.nest([1 if axis in skipped else n for axis, n in enumerate(extents)])

    def sweep(self, value: Value, width: int) -> Iterator[Index]:
        """Loops over all that matters of a tile, in row-major order."""
        if not value.shape:
            yield ()
            return
        lane = lane_axis(value.shape)
        pacer = self.pacer(value.size // value.shape[lane], value.shape[lane], width)
        wanted = self.wanted(value)
        for row in self.rows(wanted, lane):
            pacer.start_lap()
            for positions in self.code.vectors(value.shape[lane], width, needed=wanted[lane]):
                pacer.advance(positions.first)
                yield replaced(row, lane, positions)

    def fill(self, target: Writable, value: Value) -> None:
        if self.is_crossed(value):
            for row in self.rows(self.wanted(value), *self._crossed_axes(value)):
                self.fill_across(target, value, row)
            return
        update = None if value in self.kept else as_update(value)
        if update and isinstance(target, MemRef) and not self._is_shuffled(value):
            self._fill_update(target, value, update)
            return
        width = self.width_for(value)
        abreast = self._sweep_abreast(value, width // 2) if self._waits_for_memory(value) else None
        for index in abreast or self.sweep(value, width):
            target.write(index, self.at(value, index))

    def _is_shuffled(self, value: Value) -> bool:
        return any(isinstance(op, Shuffle) for op in self.plan.expression(value))

    def _fill_update(self, target: MemRef, value: Value, update: Update) -> None:
        """The new lanes are computed first, since they may read old ones that are in the target."""
        code, lane = self.code, lane_axis(value.shape)
        places = {axis: self.scalars[at] for axis, at in update.positions.items()}
        shape = tuple(1 if axis in places else n for axis, n in enumerate(value.shape))
        is_inside = indexed.inside([*places.values()], [code.index(value.shape[x]) for x in places])
        wanted = tuple(1 if x in places else n for x, n in enumerate(self.wanted(value)))

        def changed() -> Iterator[tuple[Index, Index]]:
            with code.when(is_inside):
                for row in self.rows(wanted, lane):
                    for along in code.vectors(shape[lane], self.width_for(value), 0, wanted[lane]):
                        own = replaced(row, lane, along)
                        yield own, tuple(places.get(axis, at) for axis, at in enumerate(own))

        with self.temporary(Type(value.dtype, shape)) as spare:
            for own, index in changed():
                spare.write(own, self.at(value, index))
            if self.kept.get(update.old) is not target:
                self.fill(target, update.old)
            for own, index in changed():
                target.write(index, spare.read(own))

    def _waits_for_memory(self, value: Value) -> bool:
        """Whether a tile takes little arithmetic on long rows of an array."""
        work, down = self.plan.expression(value), row_axis(value.shape)
        if value in self.kept or down is None or value.shape[down] % ABREAST:
            return False
        loads = self.plan.sources(operand for op in work for operand in op.operands)
        is_streamed = any(v in self.successors and v.size == value.size for v in loads)
        is_long = value.shape[lane_axis(value.shape)] * value.dtype.size >= 4 * LINE
        return is_streamed and is_long and self.is_light(value)

    def _sweep_abreast(self, value: Value, width: int) -> Iterator[Index]:
        """Reading several rows side by side keeps more cache misses in flight."""
        lane, down, wanted = lane_axis(value.shape), row_axis(value.shape), self.wanted(value)
        assert down is not None
        length = value.shape[lane]
        pacer = self.pacer(value.size // length // ABREAST, length, width)
        for outer in self.rows(wanted, lane, down):
            for top in self.code.count(0, wanted[down], ABREAST):
                pacer.start_lap()
                for positions in self.code.vectors(length, width, needed=wanted[lane]):
                    pacer.advance(positions.first)
                    for step in range(ABREAST):
                        yield replaced(replaced(outer, down, top + step), lane, positions)

    def is_crossed(self, value: Value) -> bool:
        return value in self.plan.crossed and value not in self.kept

    def _crossed_axes(self, value: Value) -> tuple[int, int]:
        return self.plan.crossed[value], lane_axis(value.shape)

    def fill_across(self, target: Writable, value: Value, row: Index) -> None:
        """Reads squares along one axis, and writes them transposed along another."""
        grain, lane = self._crossed_axes(value)
        side = min(8, self.code.target.lanes(max(value.dtype.size, 4)))

        def index(along_grain: Vector, along_lane: Vector) -> Index:
            return replaced(replaced(row, grain, along_grain), lane, along_lane)

        for left, width in self.code.chunks(value.shape[lane], side):
            for top, height in self.code.chunks(value.shape[grain], side):
                reads = (index(ramp(top, height), left + step) for step in range(width))
                columns = [self.at(value, at).spread(height) for at in reads]
                for step, vector in enumerate(transposed(columns, side)):
                    target.write(index(top + step, ramp(left, width)), vector)
