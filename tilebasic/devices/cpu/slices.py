"""Reads the overlapping slices of a tile with a halo straight from its array.

    t = X[r - 1 TO r + 64]
    Y(BID) = t[0 TO 63] + t[2 TO 65]

becomes `X[r - 1 TO r + 62] + X[r + 1 TO r + 64]`, an ordinary stencil with no copy of `t`. A little
arithmetic between the load and the slices is done again for each slice.
"""

from collections.abc import Sequence

import numpy as np

from tilebasic.devices.cpu.axes import SHORTEST_ROW, lane_axis
from tilebasic.devices.cpu.functions import cost_of
from tilebasic.devices.cpu.known_lanes import KnownLanes
from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Block, Kernel, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter, written_groups

_MOST_WORK = 8  # instructions for a vector, which each slice repeats
_DEEPEST = 24

Starts = tuple[int, ...]


def push_slices(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, ops.Take) and _is_most_of(op) for op in kernel.walk()):
        return kernel
    pusher = _SlicePusher(kernel)
    return pusher.run() if pusher.starts else kernel


def _is_most_of(op: ops.Take) -> bool:
    whole, part = op.source.shape, op.result.shape
    if len(whole) != len(part) or whole == part or part[lane_axis(part)] < SHORTEST_ROW:
        return False
    return all(n <= size < 2 * n for size, n in zip(whole, part, strict=True))


class _SlicePusher(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.starts: dict[Op, Starts] = {}  # of the slices that can be pushed
        self._work: dict[Value, int] = {}  # for each tile that a slice can be pushed through
        self._cuts: dict[tuple[Block, Value, Starts, Shape], Value] = {}
        written, known, depths = written_groups(kernel), KnownLanes(), dict[Value, int]()
        for op in (op for op in kernel.walk() if len(op.results) == 1 and op.result.shape):
            tiles = [x for x in op.operands if x.shape]
            if isinstance(op, ops.Take):
                if op.source in self._work and (starts := _starts(op, known)):
                    self.starts[op], tiles = starts, [op.source]
                else:
                    continue
            elif isinstance(op, ops.Load | ops.Gather):
                if op.view.array.group in written:
                    continue
            elif not (isinstance(op, (*SCALAR_OPS, ops.Iota)) or source_axes(op) is not None):
                continue
            if all(x in self._work for x in tiles):
                is_data = isinstance(op, SCALAR_OPS) and op.result.size > max(op.result.shape)
                is_work = is_data or (isinstance(op, SCALAR_OPS) and op.result.dtype.is_float)
                work = cost_of(op) * is_work + sum(self._work[x] for x in set(tiles))
                depths[op.result] = 1 + max((depths[x] for x in tiles), default=0)
                if work <= _MOST_WORK and depths[op.result] <= _DEEPEST:
                    self._work[op.result] = work

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Take) and op in self.starts:
            return (self._cut(op.source, self.starts[op], op.result.shape),)
        return self.copy(op)

    def _cut(self, value: Value, starts: Starts, shape: Shape) -> Value:
        """In the new kernel."""
        if shape == value.shape or not value.shape:
            return self.new(value)
        key = self.b.block, value, starts, shape
        if key not in self._cuts:
            assert value.op
            self._cuts[key] = self._pushed(value.op, starts, shape)
        return self._cuts[key]

    def _pushed(self, op: Op, starts: Starts, shape: Shape) -> Value:
        b = self.b
        match op:
            case ops.Iota():
                return b.map("add", b.iota(shape), starts[0])
            case ops.Load(_, origin):
                load = op.with_operands(self.new)
                moved = (b.map("add", self.new(x), n) for x, n in zip(origin, starts, strict=True))
                return b.value(ops.Load(load.view, tuple(moved), shape, load.pad, span=op.span))
            case ops.Take(source):
                return self._cut(source, tuple(map(int, np.add(starts, self.starts[op]))), shape)
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                axes = source_axes(op) or ()
                inner = tuple(0 if axis is None else starts[axis] for axis in axes)
                part = self._cut(source, inner, tuple(1 if x is None else shape[x] for x in axes))
                if isinstance(op, ops.Permute):
                    return b.permute(part, op.order)
                return (b.broadcast if isinstance(op, ops.Broadcast) else b.reshape)(part, shape)
        return b.value(op.with_operands(lambda x: self._cut(x, starts, shape)))


def _starts(op: ops.Take, known: KnownLanes) -> Starts | None:
    """Of a slice with constant ends, and steps of 1."""
    if not _is_most_of(op):
        return None
    starts, places = [], np.indices(op.result.shape, sparse=True)
    for index, place, size in zip(op.indices, places, op.source.shape, strict=True):
        if (numbers := known.of(unbroadcast(index))) is None:
            return None
        start = int(numbers.flat[0])
        if not 0 <= start <= size - place.size or (numbers != place + start).any():
            return None
        starts.append(start)
    return tuple(starts)
