"""Computes one plane of a tile by itself, where a short axis holds a stencil's window.

In `SORT(X[r, c] ALONG 2)[_, _, 4]` on 8 x 64 x 9 lanes, vectors would run along the nine. Instead
the slice is pushed back through the sorting network to the gather, which becomes nine gathers of
8 x 64. The network becomes MINs and MAXs of those, and only the ones that lead to plane 4 are made.
A sum along such an axis becomes a sum of planes.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.known_lanes import KnownLanes, Numbers
from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.axes import replaced, source_axes
from tilebasic.ir.core import Block, Kernel, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter, written_groups

_MOST_PLANES = 32
_SHORTEST_ROW = 16  # lanes, of a plane
_DEEPEST = 150  # ops that a slice is pushed through


def split_planes(kernel: Kernel) -> Kernel:
    found = (
        x for op in kernel.walk() if isinstance(op, ops.Take | ops.Reduce) for x in op.operands
    )
    if not any(_is_short(x.shape, axis) for x in found for axis in range(len(x.shape))):
        return kernel
    splitter = _PlaneSplitter(kernel)
    return splitter.run() if splitter.windows else kernel


def _is_short(shape: Shape, axis: int) -> bool:
    rest = replaced(shape, axis, 1)
    return 1 < shape[axis] <= _MOST_PLANES and rest[lane_axis(rest)] >= _SHORTEST_ROW


class _PlaneSplitter(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.written = written_groups(kernel)
        self._known = KnownLanes()
        self._planes: dict[tuple[Block, Value, int, int], Value] = {}
        self.windows: dict[Value, int] = {}  # tiles made by gathers or moves, and how many ops ago
        for op in kernel.walk():
            if isinstance(op, ops.Gather | ops.Take) or self._is_lane_wise(op):
                depths = [self.windows[x] + 1 for x in op.operands if x in self.windows]
                if isinstance(op, ops.Gather | ops.Take) and op.result.shape:
                    depths.append(0)
                if depths and max(depths) < _DEEPEST:
                    self.windows[op.result] = max(depths)

    def _is_lane_wise(self, op: Op) -> bool:
        return isinstance(op, SCALAR_OPS) or source_axes(op) is not None

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Take(source, indices) if source in self.windows and op.result.shape:
                if place := self._plane_taken(source, [self._known.of(x) for x in indices]):
                    return (self.b.reshape(self._plane(source, *place), op.result.shape),)
            case ops.Reduce((source,), axes, str(combine)) if source in self.windows:
                if axes == (lane_axis(source.shape),) and self._is_window(source, *axes):
                    planes = (self._plane(source, *axes, k) for k in range(source.shape[axes[0]]))
                    return (reduce(lambda x, y: self.b.map(combine, x, y), planes),)
        return self.copy(op)

    def _is_window(self, value: Value, axis: int) -> bool:
        """Whether it is gathered at computed places. Rows of a table are better read as rows."""
        waiting, seen = [value], {value}
        while waiting:
            op = waiting.pop().op
            if isinstance(op, ops.Gather) and op.result.shape == value.shape:
                small = map(unbroadcast, op.indices)
                if any(x.shape and 1 < x.shape[axis] < x.size for x in small):
                    return _is_short(value.shape, axis)
            later = {x for x in (op.operands if op else ()) if x in self.windows} - seen
            seen |= later
            waiting += later
        return False

    def _plane_taken(
        self, source: Value, indices: Sequence[Numbers | None]
    ) -> tuple[int, int] | None:
        """The axis and position of the plane that these indices read whole, and in order."""
        known = [x for x in indices if x is not None]
        for axis, index in enumerate(known if len(known) == len(indices) else ()):
            shape = replaced(source.shape, axis, 1)
            if _is_short(source.shape, axis) and index.size * source.shape[axis] == source.size:
                place = int(np.clip(index.flat[0], 0, source.shape[axis] - 1))
                wanted = replaced(np.indices(shape, sparse=True), axis, index.flat[0])
                if all((x.reshape(shape) == y).all() for x, y in zip(known, wanted, strict=True)):
                    return axis, place
        return None

    def _plane(self, value: Value, axis: int, place: int) -> Value:
        """In the new kernel. The axis stays, with size 1."""
        if value.shape[axis] == 1:
            return self.new(value)
        key = self.b.block, value, axis, place
        if key not in self._planes:
            self._planes[key] = self._pushed(value, axis, place) or self._cut(value, axis, place)
        return self._planes[key]

    def _cut(self, value: Value, axis: int, place: int) -> Value:
        b, shape = self.b, replaced(value.shape, axis, 1)
        indices = [b.iota(shape, other) for other in range(len(shape))]
        fixed = b.constant(place, shape=shape)
        return b.value(ops.Take(self.new(value), replaced(indices, axis, fixed)))

    def _pushed(self, value: Value, axis: int, place: int) -> Value | None:
        b, op, shape = self.b, value.op, replaced(value.shape, axis, 1)

        def part(x: Value) -> Value:
            return self._plane(x, axis, place) if x.shape else self.new(x)

        def known(x: Value) -> Numbers | None:
            return None if (numbers := self._known.of(x)) is None else numbers.take([place], axis)

        if (numbers := known(value)) is not None and (numbers == numbers.flat[0]).all():
            return b.constant(numbers.flat[0].item(), value.dtype, shape)
        if op is None or not (value in self.windows or self._is_index(value)):
            return None
        match op:
            case ops.Map("select", (condition, yes, no)):
                if (taken := ops.constant_of(part(condition))) is not None:
                    return part(yes if taken else no)
            case ops.Gather(view) if view.array.group not in self.written:
                return b.value(op.with_operands(part))
            case ops.Take(source, indices):
                if plane := self._plane_taken(source, list(map(known, indices))):
                    return b.reshape(self._plane(source, *plane), shape)
                return b.value(ops.Take(self.new(source), tuple(map(part, indices))))
            case ops.Broadcast(source):
                return b.broadcast(part(source), shape)
            case ops.Permute(source, order):
                return b.permute(self._plane(source, order[axis], place), order)
            case ops.Reshape(source) if axes := source_axes(op):
                return b.reshape(self._plane(source, axes.index(axis), place), shape)
        return b.value(op.with_operands(part)) if isinstance(op, SCALAR_OPS) else None

    def _is_index(self, value: Value, depth: int = 24) -> bool:
        """Whether it is a few ops on positions and scalars, or repeats something."""
        if not value.shape or isinstance(value.op, ops.Iota | ops.Broadcast):
            return True
        if not (depth and value.op and self._is_lane_wise(value.op)):
            return False
        return any(self._is_index(x, depth // 2) for x in value.op.operands if x.shape)
