"""Scatters, and the loop nest of several writes that `joining.py` has put together.

The nest writes a vector of each in turn. That would change which value is left where two of them
meet, so one that may meet an earlier one goes to scratch, and is copied out after the nest.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext

from tilebasic.devices.cpu import indexed
from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.boxes import ViewBox
from tilebasic.devices.cpu.joining import Write, are_apart
from tilebasic.devices.cpu.memory import LINE, MemRef
from tilebasic.devices.cpu.tiles import Extents, Known, Tiles
from tilebasic.devices.llvm.vectors import ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import T, replaced
from tilebasic.ir.core import Shape, Value


def scatter(tiles: Tiles, op: ops.Scatter, values: MemRef | None = None) -> None:
    for index in tiles.sweep(op.value, tiles.code.target.lanes(4)):
        known: Known = {}
        lanes = values.read(index) if values else tiles.at(op.value, index, known)
        places = tuple(tiles.at(at, index, known) for at in op.indices)
        indexed.scatter(tiles.window(op.view), places, lanes)


def write_jointly(tiles: Tiles, writes: Sequence[Write]) -> None:
    code, facts = tiles.code, tiles.plan.facts
    with ExitStack() as stack:
        spares = {op: stack.enter_context(tiles.temporary(op.value.type)) for op in writes}
        stores = [op for op in writes if isinstance(op, ops.Store)]
        boxes = {op: ViewBox(tiles, op.view, op.origin, op.value.shape) for op in stores}
        direct = {
            op: box.is_inside(_covered(tiles, op.value, writes))
            for op, box in boxes.items()
            if box.has_contiguous_rows
            if all(are_apart(facts, op, earlier) for earlier in writes[: writes.index(op)])
        }
        targets = spares | {op: boxes[op].or_else(test, spares[op]) for op, test in direct.items()}
        _fill(tiles, targets)
        for op in writes:
            if isinstance(op, ops.Scatter):
                scatter(tiles, op, spares[op])
                continue
            with code.when(~direct[op]) if op in direct else nullcontext():
                boxes[op].copy_inside(boxes[op].memory, spares[op], op.value.shape)


def needed_by_joint_nest(tiles: Tiles, load: ops.Load) -> Extents:
    """How much of a load is read, if one such nest is all that reads it. Otherwise nothing."""
    writes = tiles.plan.joint_reader(load.result)
    return _covered(tiles, load.result, writes) if writes else ()


def _width(tiles: Tiles, writes: Sequence[Write]) -> int:
    """A whole cache line, which with so many streams may not stay for a second visit."""
    shape, registers = writes[0].value.shape, min(LINE // tiles.code.target.vector_bytes, 2)
    width = tiles.width_for(*(op.value for op in writes), most=1) * registers
    return min(width, shape[lane_axis(shape)])


def _covered(tiles: Tiles, value: Value, writes: Sequence[Write]) -> Extents:
    """How much of each axis the nest touches: what is wanted, but at least a vector."""
    if len({_along_long_axes(tiles.edges_of(op.value), op.value.shape) for op in writes}) > 1:
        return value.shape
    wanted, lane = tiles.wanted(value), lane_axis(value.shape)
    if isinstance(length := wanted[lane], int):
        return wanted
    return replaced(wanted, lane, length.at_least(min(_width(tiles, writes), value.shape[lane])))


def _fill(tiles: Tiles, targets: dict[Write, MemRef]) -> None:
    """The tiles have the same long axes. A row's last vector is moved back to end with the row."""
    code, writes = tiles.code, list(targets)
    shape, width = writes[0].value.shape, _width(tiles, writes)
    extents = _along_long_axes(_covered(tiles, writes[0].value, writes), shape)
    length, end = shape[lane_axis(shape)], code.index(extents[-1])
    pacer = tiles.pacer(math.prod(shape) // length, length, width)
    for row in code.nest(extents[:-1]):
        pacer.start_lap()
        for first in code.count(0, end, width):
            pacer.advance(first)
            is_even = end.number is not None and end.number % width == 0
            positions = ramp(first if is_even else first.at_most(end - width), width)
            known: Known = {}
            for op, target in targets.items():
                place = iter((*row, positions))
                index = tuple(next(place) if n > 1 else code.zero for n in op.value.shape)
                target.write(index, tiles.at(op.value, index, known))


def _along_long_axes(items: Sequence[T], shape: Shape) -> tuple[T, ...]:
    return tuple(item for item, n in zip(items, shape, strict=True) if n > 1)
