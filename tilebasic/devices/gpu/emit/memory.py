"""Loads and stores in global memory. Every one is masked to its view."""

from collections.abc import Sequence
from functools import partial, reduce

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.addressing import (
    contiguity,
    copy_layout,
    indices_of,
    is_zero_bits,
    shape_of,
    unmasked,
)
from tilebasic.devices.gpu.emit import elements, exchange, ptx, shared
from tilebasic.devices.gpu.emit.code import B32, B64, TRUE, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import RegisterLayout, subsets
from tilebasic.devices.gpu.ops import Copy, HintedLoad, HintedStore
from tilebasic.devices.gpu.scheduled import shared_type
from tilebasic.ir import ops
from tilebasic.ir.core import Value
from tilebasic.ir.facts import Facts, ValueRange
from tilebasic.ir.simplify import unmoved
from tilebasic.semantics.dtypes import I32, U32

_MOST_EARLY_ROWS = 16


class GlobalAddresses:
    """The address of each of a thread's elements, and whether it is inside the view."""

    whole_vectors: Register = TRUE  # whether no vector crosses the view's edge

    def __init__(self, s: State, op: ops.Access, layout: RegisterLayout) -> None:
        self.s, self.view, self.layout, self.shape = s, op.view, layout, shape_of(op)
        self.eviction = op.eviction if isinstance(op, HintedLoad | HintedStore) else None
        self.size = op.view.array.dtype.size
        self.run = run = contiguity(op, s.facts)
        self.vector = min(run.vector, layout.run_in_registers(self.shape, run.axis)) if run else 1
        self.step = layouts.axis_step(self.shape, run.axis) if run else 1
        self.start = self._moved(s.parameters.arrays[op.view.array], s.index(op.view.offset))

    def _moved(self, address: Register, count: Register) -> Register:
        return self.s.code.add(address, self.s.code.times(count, self.size))

    def groups(self, vector: int) -> list[list[int]]:
        """The registers that each instruction moves."""
        within = (vector - 1) * self.step
        return [
            [first | i for i in subsets(within)]
            for first in subsets(self.layout.registers & ~within)
        ]

    def address(self, index: int) -> Register:
        raise NotImplementedError

    def is_inside(self, index: int) -> Register:
        raise NotImplementedError


class BoxAddresses(GlobalAddresses):
    def __init__(self, s: State, op: ops.Load | ops.Store, layout: RegisterLayout) -> None:
        super().__init__(s, op, layout)
        code = s.code
        # For each axis that needs it, how far this thread is from the edge before and after it.
        self.before: dict[int, Register] = {}
        self.room: dict[int, Register] = {}
        for axis, (origin, extent) in enumerate(zip(op.origin, op.view.extents, strict=True)):
            length, own = self.shape[axis], s.coordinate(layout, self.shape, axis)
            stride = s.index(op.view.strides[axis])
            self.start = self._moved(self.start, code.mul(s.index(origin), stride))
            self.start = self._moved(self.start, code.mul(code.zext(own, B64), stride))
            if s.facts.range(origin).low < 0:
                self.before[axis] = code.sub(self._gap(s.index(origin), B64(0), length), own)
            if not s.facts.at_most(origin, extent, length):
                self.room[axis] = code.sub(self._room(axis, origin, extent), own)

    def _room(self, axis: int, origin: Value, extent: Value) -> Register:
        """How far the tile's start is from the edge after it, or at least the tile's length."""
        s, length = self.s, self.shape[axis]
        if self.run and axis == self.run.axis and not s.facts.divides(self.vector, extent):
            room = self._gap(s.index(origin), s.index(extent), length)
            self.whole_vectors = s.code.masked_is(room, self.vector - 1, 0)
            return room
        start, end = s.facts.range(origin), s.facts.range(extent)
        if ValueRange(end.low - start.high - length, end.high - start.low).fits(I32):
            return s.code.sub(*(s.code.trunc(s.scalar(value), B32) for value in (extent, origin)))
        return self._gap(s.index(origin), s.index(extent), length)

    def _gap(self, low: Register, high: Register, most: int) -> Register:
        code = self.s.code
        gap = code.trunc(code.intrinsic("umin", code.sub(high, low), B64(most)), B32)
        return code.select(code.compare(low, "<", high), gap, B32(0))

    def address(self, index: int) -> Register:
        address = self.start
        for axis, stride in enumerate(self.view.strides):
            if steps := layouts.coordinate(self.shape, axis, index):
                address = self._moved(address, self.s.code.times(self.s.index(stride), steps))
        return address

    def is_inside(self, index: int) -> Register:
        code, at = self.s.code, partial(layouts.coordinate, self.shape, index=index)
        lower = (code.compare(before, "<=", at(axis)) for axis, before in self.before.items())
        upper = (code.compare(room, ">", at(axis)) for axis, room in self.room.items())
        return code.all_of(*lower, *upper)


class IndexedAddresses(GlobalAddresses):
    def __init__(self, s: State, op: ops.Access, layout: RegisterLayout) -> None:
        super().__init__(s, op, layout)
        self.indices, self.masks = unmasked(indices_of(op))

    def _at(self, value: Value, index: int) -> Register:
        return self.s.tiles[value].registers[index]

    def element(self, indices: Sequence[Register]) -> Register:
        code, address = self.s.code, self.start
        pairs = zip(indices, map(self.s.index, self.view.strides), strict=True)
        if self.view.array.small and not self.run:  # the offset of any lane that is inside fits
            terms = (code.mul(code.trunc(at, B32), code.trunc(step, B32)) for at, step in pairs)
            return self._moved(address, code.sext(reduce(code.add, terms), B64))
        for at, stride in pairs:
            address = self._moved(address, code.mul(at, stride))
        return address

    def address(self, index: int) -> Register:
        return self.element([self._at(value, index) for value in self.indices])

    def is_inside(self, index: int) -> Register:
        tests = [self._at(mask, index) for mask in self.masks]
        for value, extent in zip(self.indices, self.view.extents, strict=True):
            tests.append(index_is_inside(self.s, value, self._at(value, index), extent))
        return self.s.code.all_of(*tests)


def index_is_inside(s: State, index: Value, lane: Register, extent: Value) -> Register:
    code, facts = s.code, s.facts
    if _is_brought_inside(index, extent, facts):
        return code.compare(s.index(extent), ">", 0)
    (low, high, _), size = facts.range(index), facts.range(extent)
    if facts.at_most(index, extent, 1):
        return code.compare(lane, ">=", 0) if low < 0 else TRUE
    if size.low >= 0 and size.fits(I32) and I32.limits[0] <= low and high <= U32.limits[1]:
        # As unsigned, a negative index is past any such extent.
        return code.icmp_unsigned("<", code.trunc(lane, B32), code.trunc(s.scalar(extent), B32))
    is_before_end = code.compare(lane, "<", s.index(extent))
    return code.all_of(code.compare(lane, ">=", 0) if low < 0 else TRUE, is_before_end)


def _is_brought_inside(index: Value, extent: Value, facts: Facts) -> bool:
    """Whether it is wrapped or clamped to the extent, and so is inside unless that is 0."""
    match unmoved(index).op:
        case ops.Map("mod", (_, period)):
            return unmoved(period) is extent
        case ops.Map("min", (lanes, last)):
            return facts.range(lanes).low >= 0 and facts.difference(extent, last) == 1
    return False


def _lanes(s: State, op: ops.Access, layout: RegisterLayout) -> GlobalAddresses:
    return (
        BoxAddresses(s, op, layout)
        if isinstance(op, ops.Load | ops.Store)
        else IndexedAddresses(s, op, layout)
    )


def _read(s: State, lanes: GlobalAddresses, pad: Value, when: Register = TRUE) -> HeldTile:
    code, dtype, groups = s.code, pad.dtype, lanes.groups(lanes.vector)

    def load(group: Sequence[int]) -> list[Register]:
        padding = elements.pack(code, [s.scalar(pad)] * len(group), dtype)
        is_wanted = code.all_of(when, lanes.is_inside(group[0]))
        address, size = lanes.address(group[0]), len(group) * dtype.size
        # Not `.nc`, even for read-only arrays: `ptxas` would hoist it over barriers, which costs
        # registers, and over the wait for an earlier kernel that is still writing.
        return ptx.load(code, "global", address, size, padding, is_wanted, lanes.eviction)

    def singly(group: Sequence[int]) -> list[Register]:
        values = [elements.unpack(code, load([index]), dtype, 1)[0] for index in group]
        return elements.pack(code, values, dtype)

    # The branch passes packed words on, so that nothing in it waits for the loads.
    words = code.branches(
        lanes.whole_vectors,
        lambda: [word for group in groups for word in load(group)],
        lambda: [word for group in groups for word in singly(group)],
    )
    indices = [index for group in groups for index in group]
    values = elements.unpack(code, words, dtype, len(indices))
    return HeldTile(lanes.layout, dtype, dict(zip(indices, values, strict=True)))


def emit_read(s: State, op: ops.Load | ops.Gather) -> None:
    layout = s.layout(op.result)
    lanes = _lanes(s, op, layout)
    if layout.copies and op.view.array.group in s.written:
        # Another block may be writing it, and threads that disagreed could miss a barrier.
        tile = _read(s, lanes, op.pad, s.is_first_copy(layout))
        s.tiles[op.result] = exchange.through_shared(s, tile, layout)
    else:
        s.tiles[op.result] = _read(s, lanes, op.pad)


def emit_write(s: State, op: ops.Store | ops.Scatter) -> None:
    code, tile = s.code, s.tiles[op.value]
    lanes, is_first = _lanes(s, op, tile.layout), s.is_first_copy(tile.layout)

    def store(vector: int) -> list[Register]:
        for group in lanes.groups(vector):
            words = elements.pack(code, [tile.registers[index] for index in group], tile.dtype)
            when = code.all_of(is_first, lanes.is_inside(group[0]))
            address = lanes.address(group[0])
            ptx.store(code, "global", address, vector * lanes.size, words, when, lanes.eviction)
        return []

    code.branches(lanes.whole_vectors, lambda: store(lanes.vector), lambda: store(1))


def emit_copy(s: State, op: Copy) -> None:
    read, base, stored = op.read, s.scalar(op.buffer), shared_type(op.buffer).layout
    layout = s.layout(op.at[0]) if op.is_gather else copy_layout(read, s.facts, s.warps)
    lanes = _lanes(s, read, layout)
    is_first, is_wanted = s.is_first_copy(layout), s.scalar(op.when)
    neighbours = shared.vector_bits(layout, stored)
    vector = min(lanes.vector, 1 << len(neighbours)) if neighbours[:1] == [lanes.step] else 1
    size = vector * lanes.size

    def through_registers(when: Register) -> None:
        with s.code.if_then(when):
            shared.write(s, _read(s, lanes, op.pad), stored, base, is_first)

    if size < 4 or not is_zero_bits(op.pad):
        through_registers(is_wanted)
        return
    # cp.async can take a part of a vector, but to compute-sanitizer it then reads all of it.
    if lanes.whole_vectors is not TRUE:
        through_registers(s.code.and_(is_wanted, s.code.not_(lanes.whole_vectors)))
    when = s.code.all_of(is_first, is_wanted, lanes.whole_vectors)
    place = shared.SharedAddresses(s, base, stored, layout.threads)

    firsts = [group[0] for group in lanes.groups(vector)]
    within = (lanes.run.span - 1) * lanes.step if lanes.run else 0
    rows: dict[int, Register] = {}
    if s.is_producer:
        # These are worked out before the slot is free, each into registers of its own. If copies
        # shared a register, each would wait for the one before it to be issued.
        for row in list(dict.fromkeys(first & ~within for first in firsts))[:_MOST_EARLY_ROWS]:
            rows[row] = ptx.opaque(s.code, lanes.address(row))

    def start(first: int) -> None:
        row = rows.get(first & ~within) or lanes.address(first & ~within)
        source = s.code.plus(row, (first & within) // lanes.step * lanes.size)
        ptx.copy_async(s.code, place.at(first), source, size, lanes.is_inside(first), when)

    for first in firsts:
        if op.is_deferred:
            s.deferred.append(partial(start, first))
        else:
            start(first)
