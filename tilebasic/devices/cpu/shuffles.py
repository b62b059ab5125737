"""Finds the `Take`s that only rearrange lanes within a few registers.

A `Take` reads its source from memory, so each of the 55 steps that sort 1,024 lanes would be a pass
over the tile. But in 40 of them, a lane's partner is among the same 32. Those become `Shuffle`s,
which fuse as arithmetic does, and the network takes 16 passes.
"""

from collections.abc import Sequence

import numpy as np

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.known_lanes import KnownLanes
from tilebasic.devices.cpu.ops import Shuffle
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.unrolling import unrolled

_GROUP_BYTES = 128
_MOST_STAGES = 16
_LONGEST_STEP = 60  # ops


def unroll_networks(kernel: Kernel) -> Kernel:
    """One level of the two loops of a long SORT, so that its indices become constants."""
    loops = (op for op in kernel.walk() if isinstance(op, ops.For))
    return unrolled(kernel, {loop: n for loop in loops if (n := _steps_of_network(loop))})


def _steps_of_network(loop: ops.For) -> int:
    stop = ops.constant_of(loop.stop)
    if ops.constant_of(loop.start) != 0 or not stop or stop > _MOST_STAGES:
        return 0
    body = list(loop.body.walk())
    has_partners = any(isinstance(op, ops.Map) and op.function == "xor" for op in body)
    exchanges = has_partners and any(isinstance(op, ops.Take) for op in body)
    is_small = len(body) <= _LONGEST_STEP and not any(op.effect for op in body)
    return int(stop) if exchanges and is_small else 0


def find_shuffles(kernel: Kernel) -> Kernel:
    known = KnownLanes()
    takes = (op for op in kernel.walk() if isinstance(op, ops.Take))
    orders: dict[Op, tuple[int, ...]] = {op: x for op in takes if (x := _order(op, known))}
    return _Shuffler(kernel, orders).run() if orders else kernel


def _order(op: ops.Take, known: KnownLanes) -> tuple[int, ...] | None:
    """Where each lane of a group comes from, if that is in the group, and the same in all."""
    shape = op.source.shape
    lane = lane_axis(shape)
    size = min(shape[lane], _GROUP_BYTES // max(op.source.dtype.size, 4))
    if op.result.shape != shape or size < 2 or size.bit_count() > 1 or shape[lane] % size:
        return None
    order = np.arange(size)
    for axis, expected in enumerate(np.indices(shape, sparse=True)):
        if (index := known.of(op.indices[axis])) is None:
            return None
        if axis == lane:
            order = index.flat[:size].astype(np.int64)
            expected = expected - expected % size + order[expected % size]
        if (index != expected).any():
            return None
    return tuple(order.tolist()) if 0 <= order.min() <= order.max() < size else None


class _Shuffler(Rewriter):
    def __init__(self, kernel: Kernel, orders: dict[Op, tuple[int, ...]]) -> None:
        super().__init__(kernel)
        self.orders = orders

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Take) and op in self.orders:
            return self.b.emit(Shuffle(self.new(op.source), self.orders[op]))
        return self.copy(op)
