"""Excuses a divisor of 0 in the lanes that are only stored past an array's edge.

With N = 6 and tiles of 4, the last two lanes of block 1 divide by 0 and -1 here:

    Y(BID) = 100 \\ (N - BID * 4 - ARANGE(4))

Lanes that were loaded from past an edge are excused by their marks, as on the host.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Kernel, Op, Shape, Value
from tilebasic.ir.rewrite import users_of
from tilebasic.semantics.dtypes import BOOL


def excuse_stores(kernel: Kernel, divisions: Mapping[ops.Check, Value]) -> None:
    """In place. Such a check moves to just before its last store, whose place it must know."""
    users, ir = users_of(kernel) if divisions else {}, OpBuilder()
    for block in kernel.body.all_blocks() if divisions else ():
        for check in [op for op in block.ops if isinstance(op, ops.Check) and op in divisions]:
            stores = _only_stores(divisions[check], users, block)
            if not stores:
                continue
            at = max(map(block.ops.index, stores))
            ir.span = check.span
            with ir.inside(Block()) as added:
                unused = _stored_outside(ir, divisions[check], users)
                check.condition = ir.map("or", check.condition, unused)
            block.ops[at:at] = [*added.ops, check]
            block.ops.remove(check)


def _results(value: Value, users: Mapping[Value, list[Op]]) -> list[Value]:
    return [op.result for op in users[value] if isinstance(op, (*ops.MOVES, *ops.LANE_WISE))]


def _only_stores(quotient: Value, users: Mapping[Value, list[Op]], block: Block) -> list[Op]:
    """The stores of the block that a tile flows into lane by lane, if it flows nowhere else."""
    flows = _in_order(quotient, lambda value: _results(value, users))
    ends = [
        op for v in flows for op in users[v] if not isinstance(op, (*ops.MOVES, *ops.LANE_WISE))
    ]
    own = set(block.ops)
    is_plain = all(value.shape for value in flows) and all(
        op in own and isinstance(op, ops.Store | ops.Scatter) for op in ends
    )
    return ends if is_plain else []


def _stored_outside(ir: OpBuilder, quotient: Value, users: Mapping[Value, list[Op]]) -> Value:
    unused: dict[Value, Value] = {}
    for value in _in_order(quotient, lambda value: _results(value, users)):
        mask = ir.constant(True, BOOL, value.shape)
        for op in users[value]:
            if isinstance(op, ops.Store | ops.Scatter):
                is_index = value is not op.value
                lanes = ir.constant(False, BOOL) if is_index else _outside(ir, op, value.shape)
            else:
                lanes = _moved_back(ir, op, unused[op.result])
            mask = ir.map("and", mask, lanes)
        unused[value] = mask
    return unused[quotient]


def _moved_back(ir: OpBuilder, op: Op, mask: Value) -> Value:
    """A mask of an op's result, as one of its operands: true where it is for every copy."""
    match op:
        case ops.Reshape(source):
            return ir.reshape(mask, source.shape)
        case ops.Permute(_, order):
            return ir.permute(mask, [order.index(axis) for axis in range(len(order))])
        case ops.Broadcast(source, shape):
            axes = tuple(axis for axis, n in enumerate(shape) if source.shape[axis] != n)
            return ir.value(ops.Reduce((mask,), axes, "and"))
    return mask


def _outside(
    ir: OpBuilder, op: ops.Load | ops.Store | ops.Gather | ops.Scatter, shape: Shape
) -> Value:
    if isinstance(op, ops.Gather | ops.Scatter):
        indices = op.indices
    else:
        indices = tuple(ir.map("add", ir.iota(shape, at), x) for at, x in enumerate(op.origin))
    beyond = (
        ir.map("or", ir.map("lt", index, 0), ir.map("le", extent, index))
        for index, extent in zip(indices, op.view.extents, strict=True)
    )
    return reduce(lambda a, b: ir.map("or", a, b), beyond)


def _in_order(start: Value, steps: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """All that `start` leads to, each after those that it leads to."""
    done: dict[Value, None] = {}
    pending = [start]
    while pending:
        waiting = [value for value in steps(pending[-1]) if value not in done]
        if waiting:
            pending += waiting
        else:
            done[pending.pop()] = None
    return list(done)
