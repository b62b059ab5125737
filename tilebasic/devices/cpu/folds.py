"""Reductions and scans. Their order is fixed by the code, so every run gives the same bits.

A reduction folds whole vectors in a loop, and only then across one vector's lanes: SUM of 1,000
elements with 8 lanes is 124 vector additions and 3 rounds of shuffles. A scan does each vector by
shuffles, and combines it with the running total of those before.
"""

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.functions import apply, elementwise
from tilebasic.devices.cpu.memory import Index, MemRef
from tilebasic.devices.cpu.tiles import ABREAST, Tiles
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Block
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.semantics.functions import identity

_PAGE = 4096  # bytes. The hardware prefetcher follows one stream in each.

Group = Sequence[Vector]  # lanes of each of the tiles that are folded together
RunBlock = Callable[[Block, Group], Group]


class _Combiner(NamedTuple):
    combine: Callable[[Group, Group], Group]  # the earlier, and then the later
    width: int


def _combiner(tiles: Tiles, op: ops.Reduce | ops.Scan, run_block: RunBlock) -> _Combiner:
    how, width = op.combine, tiles.code.target.lanes(4)
    if isinstance(how, str):
        return _Combiner(lambda a, b: [apply(how, [*a, *b])], width)
    if not all(isinstance(inner, SCALAR_OPS) for inner in how.ops):
        return _Combiner(lambda a, b: run_block(how, [*a, *b]), 1)

    def combine(earlier: Group, later: Group) -> Group:
        values = ChainMap(dict(zip(how.args, [*earlier, *later], strict=True)), tiles.scalars)
        for inner in how.ops:
            operands = [values[operand] for operand in inner.operands]
            values[inner.result] = elementwise(tiles.code, inner, operands)
        return [values[result].spread(later[0].width) for result in how.yields]

    return _Combiner(combine, width)


class _Running:
    """The fold so far."""

    def __init__(self, first: Group) -> None:
        self._variables = list(map(Variable, first))

    def get(self) -> Group:
        return [variable.value for variable in self._variables]

    def set(self, group: Group) -> None:
        for variable, lanes in zip(self._variables, group, strict=True):
            variable.value = lanes


def _read(tiles: Tiles, op: ops.Reduce | ops.Scan, index: Index) -> Group:
    width = max(position.width for position in index)
    return [lanes.spread(width) for lanes in tiles.all_at(op.args, index)]


def _write(targets: Sequence[MemRef], index: Index, group: Group) -> None:
    for target, lanes in zip(targets, group, strict=True):
        target.write(index, lanes)


def _picked(group: Group, places: Sequence[int]) -> Group:
    return [lanes.pick(places) for lanes in group]


def _across_lanes(group: Group, combiner: _Combiner, in_order: bool) -> Group:
    """Halves are quicker to pair than neighbours, but change the order."""
    width = group[0].width
    if width == 1:
        return group
    even = width - width % 2
    if in_order:
        firsts, seconds = range(0, even, 2), range(1, even, 2)
    else:
        firsts, seconds = range(even // 2), range(even // 2, even)
    paired = combiner.combine(_picked(group, firsts), _picked(group, seconds))
    total = _across_lanes(paired, combiner, in_order)
    return combiner.combine(total, _picked(group, [even])) if width % 2 else total


def of_lanes(vector: Vector, combine: str) -> Vector:
    combiner = _Combiner(lambda a, b: [apply(combine, [*a, *b])], vector.width)
    return _across_lanes([vector], combiner, in_order=False)[0]


def reduce(tiles: Tiles, op: ops.Reduce, run_block: RunBlock) -> list[MemRef]:
    targets = [tiles.room_for(result) for result in op.results]
    combiner, shape = _combiner(tiles, op, run_block), op.args[0].shape
    if isinstance(op.combine, str):
        _reduce_in_any_order(tiles, op, combiner, targets)
    elif op.axes[0] == lane_axis(shape):
        _reduce_along_lanes(tiles, op, combiner, targets)
    else:
        _fold_rows(tiles, op, op.axes[0], combiner, targets)
    return targets


def _reduce_in_any_order(
    tiles: Tiles, op: ops.Reduce, combiner: _Combiner, targets: list[MemRef]
) -> None:
    code, (source,) = tiles.code, op.args
    shape, lane = source.shape, lane_axis(source.shape)
    width = min(tiles.width_for(source), shape[lane])
    folded = [n if axis in op.axes and axis != lane else 1 for axis, n in enumerate(shape)]
    assert isinstance(op.combine, str)
    length = shape[lane]
    # Stretches of a long row are read side by side, to keep more cache misses in flight.
    is_long = lane in op.axes and length * source.dtype.size >= ABREAST * _PAGE
    stretches = ABREAST if is_long and tiles.is_light(source) else 1
    even = length - length % (width * stretches)
    pacer = tiles.pacer(source.size // length, even // stretches, width)
    neutral = code.constant(identity(op.combine, source.dtype), source.dtype)

    def fold(row: Index, starts: Sequence[Vector | int], span: int, size: int) -> Group:
        """Lane by lane, the vectors of one size in stretches of the lane axis."""
        running = _Running([neutral.spread(size)])
        for inner in code.nest(folded):
            pacer.start_lap()
            index = tuple(a + b for a, b in zip(row, inner, strict=True))
            for step in code.count(0, span, size):
                pacer.advance(step)
                places = (replaced(index, lane, ramp(step + start, size)) for start in starts)
                later = functools.reduce(combiner.combine, (_read(tiles, op, at) for at in places))
                running.set(combiner.combine(running.get(), later))
        return running.get()

    rest = length % width
    parts = [([*range(0, even, even // stretches)], even // stretches, width)]
    parts += [([even], length - rest - even, width)] * (even < length - rest)
    parts += [([length - rest], rest, rest)] * (rest > 0)
    for row in tiles.rows(tiles.wanted(op.result), lane):
        if lane in op.axes:
            totals = (_across_lanes(fold(row, *part), combiner, in_order=False) for part in parts)
            _write(targets, row, functools.reduce(combiner.combine, totals))
        else:
            for first, size in code.chunks(length, width):
                _write(
                    targets, replaced(row, lane, ramp(first, size)), fold(row, [first], size, size)
                )


def _reduce_along_lanes(
    tiles: Tiles, op: ops.Reduce, combiner: _Combiner, targets: list[MemRef]
) -> None:
    code, shape, (lane,) = tiles.code, op.args[0].shape, op.axes
    for row in tiles.rows(shape, lane):
        running = _Running(_read(tiles, op, row))
        for along in code.vectors(shape[lane], combiner.width, start=1):
            later = _across_lanes(_read(tiles, op, replaced(row, lane, along)), combiner, True)
            running.set(combiner.combine(running.get(), later))
        _write(targets, row, running.get())


def _fold_rows(
    tiles: Tiles, op: ops.Reduce | ops.Scan, axis: int, combiner: _Combiner, targets: list[MemRef]
) -> None:
    """Along an axis other than the lanes', so that each lane has a fold of its own."""
    code, shape = tiles.code, op.args[0].shape
    lane = lane_axis(shape)
    for row in tiles.rows(shape, lane, axis):
        for along in code.vectors(shape[lane], combiner.width):
            first = replaced(row, lane, along)
            running = _Running(_read(tiles, op, first))
            if isinstance(op, ops.Scan):
                _write(targets, first, running.get())
            for position in code.count(1, shape[axis]):
                index = replaced(first, axis, position)
                running.set(combiner.combine(running.get(), _read(tiles, op, index)))
                if isinstance(op, ops.Scan):
                    _write(targets, index, running.get())
            if isinstance(op, ops.Reduce):
                _write(targets, first, running.get())


def scan(tiles: Tiles, op: ops.Scan, run_block: RunBlock) -> list[MemRef]:
    code, shape, lane = tiles.code, op.args[0].shape, op.axis
    targets = [tiles.room_for(result) for result in op.results]
    combiner = _combiner(tiles, op, run_block)
    if op.axis != lane_axis(shape):
        _fold_rows(tiles, op, op.axis, combiner, targets)
        return targets
    wanted, width = tiles.wanted(op.results[0]), min(combiner.width, shape[lane])

    def scan_vector(index: Index) -> tuple[Group, Group]:
        group = _scan_lanes(_read(tiles, op, index), combiner)
        return group, _picked(group, [group[0].width - 1] * group[0].width)

    for row in tiles.rows(wanted, lane):
        first = replaced(row, lane, ramp(code.zero, width))
        group, total = scan_vector(first)
        _write(targets, first, group)
        running = _Running(total)  # in every lane, so that no shuffle waits for the last
        for along in code.vectors(shape[lane], width, start=width, needed=wanted[lane]):
            index, before = replaced(row, lane, along), running.get()
            group, total = scan_vector(index)
            if along.width == width:
                running.set(combiner.combine(before, total))
            else:
                before = _picked(before, range(along.width))
            _write(targets, index, combiner.combine(before, group))
    return targets


def _scan_lanes(group: Group, combiner: _Combiner) -> Group:
    """Each lane takes in the one before it, then the one 2 before, then 4, and so on."""
    width, distance = group[0].width, 1
    while distance < width:
        earlier = _picked(group, [max(place - distance, 0) for place in range(width)])
        places = [place + width * (place >= distance) for place in range(width)]
        both = combiner.combine(earlier, group)
        group = [old.pick(places, new) for old, new in zip(group, both, strict=True)]
        distance *= 2
    return group
