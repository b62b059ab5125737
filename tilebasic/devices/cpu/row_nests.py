"""Chooses the stores and folds of a stencil that one nest of rows computes together.

    new = (SHIFTED(U(i, j), -1, 0) + ...) / 4
    V(i, j) = new
    ATOMIC_MAX(Change[0], MAX(ABS(new - U(i, j))))

is one pass over U, with `new` in a register. The nest runs where the last of its members stood, so
nothing between them may need what they write or give.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.axes import SHORTEST_ROW, lane_axis
from tilebasic.devices.cpu.joining import are_apart
from tilebasic.devices.cpu.ops import Merged
from tilebasic.devices.cpu.row_reads import Plan, has_rows, is_shifted, written_by
from tilebasic.devices.cpu.walls import Frame, Walls, ends_of_fold, find_walls
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op
from tilebasic.ir.facts import Facts, combined

Member = ops.Store | ops.Reduce

_MOST_MEMBERS = 32


class RowNest(NamedTuple):
    members: list[Member]
    # The store whose edges are the nest's. With none, the nest covers what its folds need.
    leader: ops.Store | None
    frames: dict[int, Frame]
    walls: Walls


def choose_row_nests(plan: Plan, block: Block) -> Iterator[RowNest]:
    """A lone store that is not merged is left to `row_reads.py`."""
    for run in _runs(plan, block):
        is_plain = len(run) == 1 and isinstance(run[0], ops.Store)
        if isinstance(run[0], Merged) or (not is_plain and _is_stencil(plan, run)):
            leader, frames = _edges(plan.facts, run)
            walls = find_walls(plan.facts, plan.fused, list(map(written_by, run)), frames)
            yield RowNest(run, leader, frames, walls)


def _is_stencil(plan: Plan, run: Sequence[Member]) -> bool:
    """Whether it reads one array at several shifts."""
    loads = [x.op for x in plan.sources(map(written_by, run)) if isinstance(x.op, ops.Access)]
    counts = Counter(load.view.array for load in loads)
    return any(is_shifted(load) and counts[load.view.array] > 1 for load in loads)


def _runs(plan: Plan, block: Block) -> Iterator[list[Member]]:
    run: list[Member] = []
    for op in block.ops:
        member = op if isinstance(op, Member) and _may_join(plan, op) else None
        if run and not (_fits(plan.facts, member, run) if member else _may_precede(op, run)):
            yield run
            run = []
        run += [member] if member else []
    if run:
        yield run


def _may_join(plan: Plan, op: Member) -> bool:
    value = written_by(op)
    if not value.shape or (value in plan.crossed and value in plan.fused):
        return False
    if isinstance(op, ops.Store):
        return has_rows(op, value)
    is_long = value.shape[lane_axis(value.shape)] >= SHORTEST_ROW
    return is_long and isinstance(op.combine, str) and op.result.size == 1


def _fits(facts: Facts, op: Member, run: Sequence[Member]) -> bool:
    if written_by(op).shape != written_by(run[0]).shape or len(run) == _MOST_MEMBERS:
        return False
    return not isinstance(op, ops.Store) or all(
        are_apart(facts, op, other) and _has_same_edges(facts, op, other)
        for other in run
        if isinstance(other, ops.Store)
    )


def _may_precede(op: Op, run: Sequence[Member]) -> bool:
    if op.blocks or isinstance(op, ops.Atomic) or any(x.op in run for x in op.operands):
        return False
    groups = (store.view.array.group for store in run if isinstance(store, ops.Store))
    return not (isinstance(op, ops.Access) and op.view.array.group in groups)


def _is_inside(facts: Facts, op: ops.Store, axis: int) -> bool:
    origin, extent = op.origin[axis], op.view.extents[axis]
    return facts.range(origin).low >= 0 and facts.at_most(origin, extent, op.value.shape[axis])


def _has_same_edges(facts: Facts, op: ops.Store, other: ops.Store) -> bool:
    return all(
        (op.origin[axis] is other.origin[axis] and extent is other.view.extents[axis])
        or (_is_inside(facts, op, axis) and _is_inside(facts, other, axis))
        for axis, extent in enumerate(op.view.extents)
    )


def _edges(facts: Facts, run: Sequence[Member]) -> tuple[ops.Store | None, dict[int, Frame]]:
    ends = [list(ends_of_fold(facts, op)) for op in run if isinstance(op, ops.Reduce)]
    if not (store := next((op for op in run if isinstance(op, ops.Store)), None)):
        shared = (end for end in ends[0] if all(end in others for others in ends))
        return None, {axis: Frame({}, end) for axis, end in shared}
    axes = enumerate(zip(store.origin, store.view.extents, strict=True))
    frames = {axis: Frame(facts.linear(origin), facts.linear(n)) for axis, (origin, n) in axes}

    def is_masked_outside(axis: int) -> bool:
        room = combined(frames[axis].extent, frames[axis].origin, -1)
        gaps = ([combined(room, end, -1) for at, end in own if at == axis] for own in ends)
        is_masked = all(any(not any(x) and x.get(None, 0) >= 0 for x in own) for own in gaps)
        return is_masked and facts.range(store.origin[axis]).low >= 0

    if not ends or all(_is_inside(facts, store, x) or is_masked_outside(x) for x in frames):
        return store, frames
    return None, {}
