"""Loads and stores of whole tiles.

A box that is inside its view, with contiguous rows, is used where it lies. Any other goes through
scratch, by a copy of its inside part. So the loops that compute need no masks, and exist once.
With 10 elements in tiles of 4, tiles 0 and 1 are read in place. For tile 2, scratch is filled with
the PAD value and elements 8 and 9 are copied over it.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.memory import LINE, Index, MemRef, Pointer
from tilebasic.devices.cpu.prefetch import Stream
from tilebasic.devices.cpu.tiles import Extents, Tiles
from tilebasic.devices.llvm.vectors import Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Shape, Value, View
from tilebasic.semantics.dtypes import I32

_STREAMED_BYTES = 32 << 20  # an array this large will have left the cache before it is read
STREAMED_ROW = 16 * LINE
_UNROLLED = 4  # elements of a row that is copied one by one


class ViewBox:
    def __init__(self, tiles: Tiles, view: View, origin: Sequence[Value], shape: Shape) -> None:
        self.code = tiles.code
        self.shape = shape
        self.lane = lane_axis(shape)
        array, extents = tiles.window(view)
        self.extents = extents
        self._origin = tuple(tiles.scalars[position] for position in origin)
        self._room = [
            n.intrinsic("ssub.sat", o) for n, o in zip(extents, self._origin, strict=True)
        ]
        self.memory = MemRef(array.start + array.offset(self._origin), array.strides)
        self.has_contiguous_rows = shape[self.lane] == 1 or array.strides[self.lane].number == 1

    def is_inside(self, needed: Extents = ()) -> Vector:
        """All of it, or as much as is needed along each axis."""
        axes = zip(self._origin, self._room, needed or self.shape, strict=True)
        return reduce(operator.and_, ((origin >= 0) & (room >= n) for origin, room, n in axes))

    def inside_part(self, wanted: Extents) -> tuple[list[Vector], list[Vector]]:
        """Along each axis, the first position that is in the view, and the end of those."""
        lows = [self.code.zero.intrinsic("ssub.sat", at).at_least(0) for at in self._origin]
        highs = [room.at_most(n).at_least(0) for room, n in zip(self._room, wanted, strict=True)]
        return lows, highs

    def copy_inside(self, target: MemRef, source: MemRef, wanted: Extents) -> None:
        code, lane, (lows, highs) = self.code, self.lane, self.inside_part(wanted)
        counts = [high - low for high, low in zip(highs, lows, strict=True)]
        with code.when(reduce(operator.and_, (count > 0 for count in counts))):
            laps = [1 if n == 1 else count for n, count in zip(self.shape, counts, strict=True)]
            for steps in code.nest(replaced(laps, lane, 1)):
                index = tuple(low + step for low, step in zip(lows, steps, strict=True))
                to, start = (side.start + side.offset(index) for side in (target, source))
                if self.has_contiguous_rows:
                    to.copy_from(start, counts[lane])
                    continue
                for first, size in code.spans(counts[lane], _UNROLLED, 1):
                    into = to + first * target.strides[lane]
                    out_of = start + first * source.strides[lane]
                    for _ in range(size):
                        into.store(out_of.load())
                        into, out_of = into + target.strides[lane], out_of + source.strides[lane]

    @property
    def has_short_rows(self) -> bool:
        """Whether a masked load reads one. That beats a copy, which the next load waits for."""
        size, length = self.memory.start.dtype.size, self.shape[self.lane]
        return self.code.target.masks_loads and size >= 4 and 1 < length <= 2 * LINE // size

    def copy_masked(self, target: MemRef, pad: Vector, wanted: Extents) -> None:
        code, lane, (lows, highs) = self.code, self.lane, self.inside_part(self.shape)
        lanes = ramp(code.zero, self.shape[lane]).resize(I32)
        low, high = (end.at_most(lanes.width).resize(I32) for end in (lows[lane], highs[lane]))
        columns = (lanes >= low) & (lanes < high)
        for row in code.nest(replaced(wanted, lane, 1)):
            others = (axis for axis in range(len(row)) if axis != lane)
            tests = ((row[axis] >= lows[axis]) & (row[axis] < highs[axis]) for axis in others)
            source = self.memory.start + self.memory.offset(row)
            vector = source.load_some(reduce(operator.and_, tests, columns), pad)
            (target.start + target.offset(row)).store(vector)

    def or_else(self, is_direct: Vector, spare: MemRef) -> MemRef:
        """The box's own memory if `is_direct`, and otherwise the spare."""
        address = is_direct.choose(self.memory.start.address, spare.start.address)
        strides = (
            packed if n == 1 or own.number == packed.number else is_direct.choose(own, packed)
            for n, own, packed in zip(self.shape, self.memory.strides, spare.strides, strict=True)
        )
        return MemRef(Pointer.at(address, spare.start.dtype), tuple(strides))


def _foresee(tiles: Tiles, op: ops.Load, strides: tuple[Vector, ...]) -> None:
    place = (op.view.offset, *op.origin)
    offset, *origin = later = list(map(tiles.next_time, place))
    if later != [tiles.scalars[value] for value in place]:
        array = MemRef(tiles.arrays[op.view.array] + offset, strides)
        box = MemRef(array.start + array.offset(tuple(origin)), strides)
        room = [tiles.scalars[n] - at for n, at in zip(op.view.extents, origin, strict=True)]
        tiles.successors[op.result] = Stream.of(box, op.shape, room)


def load(tiles: Tiles, op: ops.Load, needed: Extents = ()) -> MemRef:
    """`needed` is how much of each axis has to be inside, if nothing reads the rest's overhang."""
    code, result = tiles.code, op.result
    box = ViewBox(tiles, op.view, op.origin, op.shape)
    spare, is_inside = tiles.allocate(result, result.type), box.is_inside(needed)

    if box.has_contiguous_rows:
        _foresee(tiles, op, box.memory.strides)

    def pad() -> None:
        for index in tiles.sweep(result, tiles.width_for(result)):
            spare.write(index, tiles.scalars[op.pad])

    # The array is read when the tile is used, which is too late if it has been written by then.
    if box.has_contiguous_rows and tiles.plan.is_unchanged_while_read(op):
        with code.when(~is_inside):
            if box.has_short_rows:
                box.copy_masked(spare, tiles.scalars[op.pad], tiles.wanted(result))
            else:
                pad()
                box.copy_inside(spare, box.memory, tiles.wanted(result))
        return box.or_else(is_inside, spare)
    with code.when(~is_inside):
        pad()
    box.copy_inside(spare, box.memory, tiles.wanted(result))
    return spare


@dataclass(frozen=True)
class _Streamed:
    """Memory that is written around the cache if `is_streamed`, which saves reading it first.

    Such writes are ordered by the locked instruction of any atomic, the pool's own included.
    """

    memory: MemRef
    is_streamed: Vector

    def write(self, index: Index, value: Vector) -> None:
        offsets, start = self.memory.offset(index), self.memory.start
        if offsets.width * start.dtype.size % 16:
            start.write(offsets, value)
            return
        for is_streamed in value.code.branches(self.is_streamed):
            (start + offsets.first).store(value, offsets.width, around_cache=is_streamed)


def may_stream(box: ViewBox, memory: MemRef, shares: int = 1) -> Vector | None:
    """Whether to write around the cache, if the kernel moves `shares` arrays of this size."""
    size = memory.start.dtype.size
    if not box.code.target.is_x86 or box.shape[box.lane] * size < STREAMED_ROW:
        return None
    steps = (stride * size for axis, stride in enumerate(memory.strides) if axis != box.lane)
    is_aligned = (reduce(operator.or_, steps, memory.start.address) & 15).equals(0)
    return is_aligned & (reduce(operator.mul, box.extents) >= _STREAMED_BYTES // shares // size)


def store(tiles: Tiles, op: ops.Store) -> None:
    value = op.value
    box = ViewBox(tiles, op.view, op.origin, value.shape)
    with tiles.temporary(value.type) as spare:
        # A transposition writes a little of many rows at a time, which an array's cache lines,
        # often a power of two apart, would not stay for.
        is_short = box.shape[box.lane] * value.dtype.size <= LINE
        if box.has_contiguous_rows and (is_short or not tiles.is_crossed(value)):
            is_inside = box.is_inside()
            memory = box.or_else(is_inside, spare)
            streams = may_stream(box, memory)
            tiles.fill(_Streamed(memory, streams & is_inside) if streams else memory, value)
            with tiles.code.when(~is_inside):
                box.copy_inside(box.memory, spare, value.shape)
            return
        tiles.fill(spare, value)
        box.copy_inside(box.memory, spare, value.shape)
