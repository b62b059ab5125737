"""Accesses at computed indices. A run of neighbours that is all inside is one plain access.

`X[i + ARANGE(8)]` is known to be a run. `X[ids]` is tested at run time, and is a masked gather
unless `ids` steps by 1.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tilebasic.devices.cpu.memory import Index, MemRef
from tilebasic.devices.cpu.transpose import side_by_side
from tilebasic.devices.llvm.vectors import Ramp, Shuffled, Variable, Vector, constant, ramp
from tilebasic.ir.core import Shape
from tilebasic.semantics.dtypes import BOOL


class EmittedView(NamedTuple):
    """A view, in registers."""

    memory: MemRef
    extents: tuple[Vector, ...]


def inside(index: Sequence[Vector], extents: Sequence[Vector]) -> Vector:
    pairs = zip(index, extents, strict=True)
    return reduce(operator.and_, (at.bits < extent.at_least(0).bits for at, extent in pairs))


def margin(index: Vector, extent: Vector) -> Vector:
    """Negative where the index is outside. Unlike comparisons, these combine in their own lanes."""
    return index | extent.at_least(0) - 1 - index


def _is_run(index: Index) -> bool:
    return all(at.width == 1 or (isinstance(at, Ramp) and abs(at.step) < 1 << 32) for at in index)


def run_is_inside(index: Index, extents: Sequence[Vector]) -> Vector:
    firsts = [at.first for at in index]
    lasts = [at.last if isinstance(at, Ramp) else at for at in index]
    return inside(firsts, extents) & inside(lasts, extents)


def _width(index: Index) -> int:
    return max(at.width for at in index)


def gather(window: EmittedView, index: Index, pad: Vector) -> Vector:
    memory, extents = window
    width = _width(index)

    def by_lane() -> Vector:
        return memory.start.gather(memory.offset(index).spread(width), inside(index, extents), pad)

    def any_lanes() -> Vector:
        """If all are inside, as they mostly are, each is a scalar load with no test."""
        if _is_run(index) or (pad.code.has_gathers and pad.dtype.size >= 4):
            return by_lane()
        lanes = Variable(pad.spread(width))
        is_outside = (reduce(operator.or_, map(margin, index, extents)) < 0).any()
        for needs_mask in pad.code.branches(is_outside):
            if needs_mask:
                lanes.value = by_lane()
                continue
            row = memory.start + memory.offset(
                tuple(at.like(0) if at.width > 1 else at for at in index)
            )
            offsets = memory.offset(tuple(at if at.width > 1 else at.like(0) for at in index))
            lanes.value = side_by_side([(row + offsets.lane(at)).load() for at in range(width)])
        return lanes.value

    if not (guess := _as_run(window, index)):
        return any_lanes()
    run, is_plain = guess
    result = Variable(pad.spread(width))
    for is_read_plainly in pad.code.branches(is_plain):
        if is_read_plainly:
            result.value = memory.start.read(memory.offset(run).spread(width))
        elif width > 1:
            result.value = any_lanes()
    return result.value


def _as_run(window: EmittedView, index: Index) -> tuple[Index, Vector] | None:
    """The run from the first lane, and whether the lanes turn out to be just that, and inside."""
    memory, extents = window
    if _is_run(index):
        return index, run_is_inside(index, extents)
    if memory.strides[-1].number != 1 or index[-1].width == 1:
        return None
    columns, is_plain = index[-1], Variable(constant(memory.start.code, False, BOOL))
    run = (*(at.first for at in index[:-1]), ramp(columns.first, columns.width))
    with columns.code.when(
        (columns.lane(columns.width - 1) - run[-1].first).equals(columns.width - 1)
    ):
        gaps = (at ^ guess for at, guess in zip(index, run, strict=True) if at.width > 1)
        is_plain.value = ~reduce(operator.or_, gaps).differs(0).any() & run_is_inside(run, extents)
    return run, is_plain.value


def scatter(window: EmittedView, index: Index, value: Vector) -> None:
    memory, extents = window
    width, guess = _width(index), _as_run(window, index)
    for is_plain in value.code.branches(guess[1]) if guess else [False]:
        if guess and is_plain:
            memory.start.write(memory.offset(guess[0]).spread(width), value)
        elif width > 1:
            memory.start.scatter(memory.offset(index).spread(width), inside(index, extents), value)


def take(read: Callable[[Index], Vector], shape: Shape, index: Index, is_safe: bool) -> Vector:
    """`read` gives the source's lanes at an index inside it, as a safe one is known to be."""
    code, width = index[0].code, _width(index)
    match [at for at in index if at.width > 1]:
        case [Shuffled() as shuffled]:
            in_order = tuple(shuffled.run if at is shuffled else at for at in index)
            return take(read, shape, in_order, is_safe).pick(shuffled.order)
    if is_safe:
        return read(index)
    clamped = tuple(
        at.at_least(0).at_most(n - 1) if n > 1 else at.like(0)
        for at, n in zip(index, shape, strict=True)
    )
    if width == 1 or not _is_run(index):
        return read(clamped)
    result = None
    for is_inside in code.branches(run_is_inside(index, list(map(index[0].like, shape)))):
        lanes = read(index if is_inside else clamped).spread(width)
        result = result or Variable(lanes)
        result.value = lanes
    assert result
    return result.value
