"""Computes on column-major tiles as they lie, instead of transposing each one as it is loaded.

Tiles that are tied by elementwise ops, or carried by one loop, form a family. The ops around it
vote on the axis that its vectors should run along, and very short rows vote against their own. For
`C = A + B` on column-major arrays, all three `Permute`s that `orient` left vote for the other axis.
The sum is then done on the transposed tiles, and the `Permute`s cancel.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilebasic.devices.cpu.axes import lane_axis, row_axis, swap
from tilebasic.devices.cpu.functions import cost_of
from tilebasic.devices.cpu.fusion import ELEMENTWISE
from tilebasic.devices.cpu.ops import MergedFold
from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Kernel, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter, users_of

_SHORT_ROW = 8


def reorient(kernel: Kernel) -> Kernel:
    users, orders = users_of(kernel), {}
    for family in _families(kernel):
        shape = family[0].shape
        votes = Counter(axis for tile in family for axis in _preferences(tile, users[tile]))
        down, length = row_axis(shape), shape[lane_axis(shape)]
        if down is not None and length <= _SHORT_ROW and shape[down] >= 4 * length:
            votes[down] += sum(_cost_of_short_rows(tile, users[tile]) for tile in family) // 16
        best = max(votes, key=votes.__getitem__, default=lane_axis(shape))
        if votes[best] > votes[lane_axis(shape)]:
            orders.update(dict.fromkeys(family, swap(len(shape), best, lane_axis(shape))))
    return _Reorienter(kernel, orders).run() if orders else kernel


def _ties(op: Op) -> Iterator[Sequence[Value]]:
    if isinstance(op, ELEMENTWISE):
        yield (op.result, *op.operands)
    elif isinstance(op, ops.CONTROL):
        for place, result in enumerate(op.results, -len(op.results)):
            entering = () if isinstance(op, ops.If) else (op.inits[place], op.body.args[place])
            yield (result, *entering, *(block.yields[place] for block in op.blocks))


def _families(kernel: Kernel) -> Iterator[list[Value]]:
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    for op in kernel.walk():
        for first, *others in _ties(op):
            for other in others if sum(n > 1 for n in first.shape) > 1 else ():
                neighbours[first].append(other)
                neighbours[other].append(first)
    while neighbours:
        family, waiting = [], [next(iter(neighbours))]
        while waiting:
            if (tile := waiting.pop()) in neighbours:
                family.append(tile)
                waiting += neighbours.pop(tile)
        yield family


def _preferences(tile: Value, users: Sequence[Op]) -> Iterator[int]:
    """The lane axis that each op outside the family, that makes or uses the tile, would like."""
    if tile.op and not isinstance(tile.op, (*ELEMENTWISE, *ops.CONTROL, ops.Broadcast)):
        yield _grain(tile)
    for user in users:
        if isinstance(user, ops.Permute):
            yield user.order[lane_axis(user.result.shape)]
        elif not isinstance(user, (*ELEMENTWISE, *ops.CONTROL, ops.Reduce)):
            yield lane_axis(tile.shape)


def _cost_of_short_rows(tile: Value, users: Sequence[Op]) -> int:
    """Idle lanes, and folds across lanes, where a transposition costs about 16."""
    lane = lane_axis(tile.shape)
    folds = sum(isinstance(user, ops.Reduce) and user.axes == (lane,) for user in users)
    idle = _SHORT_ROW // tile.shape[lane] - 1
    return 32 * folds + (4 * idle * cost_of(tile.op) if tile.op else 0)


def _grain(tile: Value) -> int:
    if isinstance(tile.op, ops.Permute | ops.Reshape) and (axes := source_axes(tile.op)):
        return axes[_grain(tile.op.source)] or 0
    return lane_axis(tile.shape)


class _Reorienter(Rewriter):
    """A permuted tile stands for the old one. An op that cannot use it gets it permuted back."""

    def __init__(self, kernel: Kernel, orders: dict[Value, tuple[int, ...]]) -> None:
        super().__init__(kernel)
        self.orders = orders

    def argument_type(self, old: Value) -> Type:
        order = self.orders.get(old, range(len(old.shape)))
        return Type(old.dtype, tuple(old.shape[axis] for axis in order))

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case _ if isinstance(op, (*ELEMENTWISE, *ops.CONTROL)):
                return self.copy(op)
            case ops.Broadcast(source) if order := self.orders.get(op.result):
                small = self.b.permute(self._upright(source), order if source.shape else ())
                return (self.b.broadcast(small, self.argument_type(op.result).shape),)
            case ops.Reduce((source,), axes, str()) if not isinstance(op, MergedFold) and (
                order := self.orders.get(source)
            ):
                folded = replace(op, args=(self.new(source),), axes=tuple(order[a] for a in axes))
                results: Sequence[Value] = (self.b.permute(self.b.value(folded), order),)
            case _:
                permuted = {value: self.new(value) for value in op.operands}
                self.replacements.update({value: self._upright(value) for value in permuted})
                results = self.copy(op)
                self.replacements.update(permuted)
        pairs = zip(op.results, results, strict=True)
        return [self.b.permute(new, self.orders.get(old, ())) for old, new in pairs]

    def _upright(self, old: Value) -> Value:
        return self.b.permute(self.new(old), self.orders.get(old, ()))
