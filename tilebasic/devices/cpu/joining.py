"""Chooses the stores and scatters that one loop nest computes together.

    t = b * w : Y(BID) = a + t : Z(BID) = a - t

With a nest for each store, `t` is either computed twice or kept in scratch. With one nest for both,
it stays in a register. That matters when many results share much work, as a butterfly's do. The
nest runs where the last of its writes stood, so nothing between them may touch what they write.
"""

from collections.abc import Iterator

from tilebasic.devices.cpu.functions import cost_of
from tilebasic.devices.cpu.row_reads import Plan, is_shifted
from tilebasic.ir import ops
from tilebasic.ir.axes import long_extents
from tilebasic.ir.core import Block, Op
from tilebasic.ir.facts import Facts

Write = ops.Store | ops.Scatter

_LEAST_SHARED = 8  # instructions for a vector
_MOST_WRITES = 64


def choose_joint_writes(plan: Plan, block: Block) -> Iterator[list[Write]]:
    for run in _runs(plan, block):
        work = {write: plan.expression(write.value) for write in run} if len(run) > 1 else {}
        while work:
            first = next(iter(work))
            members, together, shared = {first}, work.pop(first), set[Op]()
            while joining := [x for x in work if any(map(cost_of, work[x] & together))]:
                for write in joining:
                    shared |= work[write] & together
                    together |= work.pop(write)
                members.update(joining)
            writes = [write for write in run if write in members]
            if sum(map(cost_of, shared)) >= _LEAST_SHARED and _may_wait(run, writes):
                yield writes


def _runs(plan: Plan, block: Block) -> Iterator[list[Write]]:
    """Writes of one shape, with nothing between them that would notice if they were put off."""
    run: list[Write] = []
    for op in block.ops:
        if isinstance(op, Write) and _may_join(plan, op):
            is_other = run and long_extents(op.value.shape) != long_extents(run[0].value.shape)
            if is_other or len(run) == _MOST_WRITES:
                yield run
                run = []
            run.append(op)
        elif run and _must_follow(op, run):
            yield run
            run = []
    yield run


def _may_join(plan: Plan, write: Write) -> bool:
    """A stencil's nest gains more from reading its loads by rows."""
    value = write.value
    if value.size == 1 or value not in plan.fused or value in plan.crossed:
        return False
    return write not in plan.row_nests and not any(
        is_shifted(source.op) for source in plan.sources([value])
    )


def _must_follow(op: Op, run: list[Write]) -> bool:
    if op.blocks or isinstance(op, ops.Atomic):
        return True
    return isinstance(op, ops.Access) and op.view.array.group in _groups(run)


def _may_wait(run: list[Write], writes: list[Write]) -> bool:
    """Whether none of them would be put off past another write to the same memory."""
    between = run[run.index(writes[0]) : run.index(writes[-1])]
    return _groups(writes).isdisjoint(_groups([x for x in between if x not in writes]))


def _groups(writes: list[Write]) -> set[int]:
    return {write.view.array.group for write in writes}


def are_apart(facts: Facts, store: ops.Store, other: ops.Access) -> bool:
    """Two boxes of one view are, if along some axis one ends before the other starts."""
    if store.view.array.group != other.view.array.group:
        return True
    if not isinstance(other, ops.Load | ops.Store) or store.view != other.view:
        return False
    shape = other.shape if isinstance(other, ops.Load) else other.value.shape
    axes = zip(store.origin, other.origin, store.value.shape, shape, strict=True)
    return any(
        (gap := facts.difference(start, earlier)) is not None and not -length < gap < before
        for start, earlier, length, before in axes
    )
