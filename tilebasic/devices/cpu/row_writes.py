"""The stores and folds that a nest of rows computes.

Only what is inside the stores' arrays is computed, unless a fold needs the rest. A store goes
straight to its array if that spoils no input, and otherwise through scratch.
"""

import math
import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce

from tilebasic.devices.cpu import folds, rows
from tilebasic.devices.cpu.axes import own_axes
from tilebasic.devices.cpu.boxes import STREAMED_ROW, ViewBox, may_stream
from tilebasic.devices.cpu.joining import are_apart
from tilebasic.devices.cpu.ops import Merged
from tilebasic.devices.cpu.row_nests import RowNest
from tilebasic.devices.cpu.row_pointers import Region
from tilebasic.devices.cpu.row_reads import RowRead, written_by
from tilebasic.devices.cpu.tiles import Extents, Tiles
from tilebasic.devices.llvm.vectors import Vector
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced
from tilebasic.semantics.dtypes import BOOL

_PAGE = 4096
# If an output is this many bytes ahead of an input within a page, loads are taken to depend on the
# stores just before them. Those that go around the cache keep them waiting too long.
_ALIASED = range(48, 384)
_MOST_STREAMED = 8  # loads. With more, it is not memory that sets the pace.


def emit(tiles: Tiles, nest: RowNest, reads: Sequence[RowRead]) -> None:
    first = nest.members[0]
    extents: Extents = written_by(first).shape
    steps = first.steps if isinstance(first, Merged) else ()
    for step, count in zip(steps, tiles.merged, strict=False):
        extents = replaced(extents, step.axis, count * step.length)
    region = _region(tiles, nest, extents)
    reductions = [op for op in nest.members if isinstance(op, ops.Reduce)]
    rooms = [tiles.room_for(op.result) for op in reductions]
    with ExitStack() as stack:
        outputs, copies = [], []
        for op in (op for op in nest.members if isinstance(op, ops.Store)):
            box = ViewBox(tiles, op.view, op.origin, op.value.shape)
            shared = [read for read in reads if not are_apart(tiles.plan.facts, op, read.op)]
            tests = [_is_same_place(tiles, box, x) for x in shared if not _is_same_box(op, x)]
            if not (tests := tests if nest.leader else [*tests, box.is_inside()]):
                streams = None if shared else _streams(tiles, op, box, region, reads)
                outputs.append(rows.Output(op.value, box.memory, not shared, streams))
                continue
            spare = stack.enter_context(tiles.temporary(op.value.type))
            is_direct = reduce(operator.and_, tests)
            outputs.append(rows.Output(op.value, box.or_else(is_direct, spare), not shared))
            copies.append((is_direct, box, spare))
        wanted = [rows.Fold(op.args[0], str(op.combine)) for op in reductions]
        totals = rows.fill(tiles, region, reads, outputs, wanted)
        for is_direct, box, spare in copies:
            with tiles.code.when(~is_direct):
                box.copy_inside(box.memory, spare, extents)
    for fold, room, vector in zip(reductions, rooms, totals, strict=True):
        room.start.store(folds.of_lanes(vector, str(fold.combine)))
        tiles.kept[fold.result] = room


def _region(tiles: Tiles, nest: RowNest, extents: Extents) -> Region:
    code, shape = tiles.code, written_by(nest.members[0]).shape
    if op := nest.leader:
        starts, stops = ViewBox(tiles, op.view, op.origin, shape).inside_part(extents)
        bounds = list(zip(op.origin, op.view.extents, strict=True))
        return Region(shape, starts, stops, bounds, nest.walls)
    stops = list(map(code.index, extents))
    for axis, frame in nest.frames.items():
        terms = (tiles.scalars[x] * n if x else code.constant(n) for x, n in frame.extent.items())
        stops[axis] = reduce(operator.add, terms, code.zero).at_most(stops[axis])
    return Region(shape, [code.zero] * len(shape), stops, (), nest.walls)


def _streams(
    tiles: Tiles, op: ops.Store, box: ViewBox, region: Region, reads: Sequence[RowRead]
) -> Vector | None:
    """Whether to write around the cache. Every vector of a row must be aligned, the last too."""
    if len(reads) > _MOST_STREAMED:
        return None
    size, arrays = box.memory.start.dtype.size, {read.op.view.array for read in reads}
    start, length = region.starts[box.lane], region.stops[box.lane] * size
    suits = start.equals(0) & (length >= STREAMED_ROW // 2) & (length & 15).equals(0)
    target = tiles.window(op.view).memory.start.address
    for view in dict.fromkeys(read.op.view for read in reads):
        ahead = (target - tiles.window(view).memory.start.address) & _PAGE - 1
        suits &= (ahead <= _ALIASED.start) | (ahead >= _ALIASED.stop)
    streams = may_stream(box, box.memory, 1 + len(arrays))
    return streams and streams & suits


def _is_same_box(op: ops.Store, read: RowRead) -> bool:
    load = read.op
    is_alike = isinstance(load, ops.Load) and (load.view, load.origin) == (op.view, op.origin)
    return is_alike and read.axes == own_axes(op.value)


def _is_same_place(tiles: Tiles, box: ViewBox, read: RowRead) -> Vector:
    """Whether each lane is read from the address that it is stored at."""
    load, axes = read
    if not isinstance(load, ops.Load) or load.result.size != math.prod(box.shape):
        return tiles.code.constant(False, BOOL)
    own = ViewBox(tiles, load.view, load.origin, load.shape).memory
    is_alike = own.start.dtype.size == box.memory.start.dtype.size
    is_same = own.start.address.equals(box.memory.start.address) & is_alike
    for stride, axis in zip(own.strides, axes, strict=True):
        if axis is not None:
            is_same &= stride.equals(box.memory.strides[axis])
    return is_same
