"""Turns a gather or a scatter whose indices only count up into the load or store of a box.

That is how a tile is often written by someone who comes from Triton or NumPy:

    A[COLUMN(i * 128 + ARANGE(128)), s * 64 + ARANGE(64)]     ->     load A (i * 128, s * 64)
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.rewrite import Rewriter

_MAX_DEPTH = 12


class IndexedBox(NamedTuple):
    origin: tuple[Value, ...]
    shape: Shape  # with an extent for each axis of the view
    order: tuple[int, ...]  # the tile's axes that the indices run along, as the view has them
    is_repeated: bool  # along the tile's other axes


class _Ramp(NamedTuple):
    """An index as a scalar and a constant, plus each lane's coordinate along one axis or none."""

    start: Value
    constant: int = 0
    axis: int | None = None


def as_box(b: OpBuilder, op: ops.Gather | ops.Scatter | ops.Atomic) -> IndexedBox | None:
    """The box that an op's indices run through. Only a gather may meet an element twice."""
    tile = op.indices[0].shape
    ramps = [ramp for index in op.indices if (ramp := _ramp(b, index, _MAX_DEPTH))]
    order = tuple(ramp.axis for ramp in ramps if ramp.axis is not None)
    if len(ramps) < len(op.indices) or not order or len(set(order)) < len(order):
        return None
    shape = tuple(1 if ramp.axis is None else tile[ramp.axis] for ramp in ramps)
    is_repeated = math.prod(shape) < math.prod(tile)
    if is_repeated and not isinstance(op, ops.Gather):
        return None
    # The constant comes last, so that neighbouring loads share a pointer.
    origin = (b.map("add", x.start, x.constant) if x.constant else x.start for x in ramps)
    return IndexedBox(tuple(origin), shape, order, is_repeated)


def boxes_of(kernel: Kernel) -> dict[ops.Gather | ops.Scatter, IndexedBox]:
    accesses = (op for op in kernel.walk() if isinstance(op, ops.Gather | ops.Scatter))
    return {op: box for op in accesses if (box := as_box(OpBuilder(), op))}


def with_boxes(kernel: Kernel, chosen: Collection[Op]) -> Kernel:
    return _Boxing(kernel, chosen).run() if chosen else kernel


class _Boxing(Rewriter):
    def __init__(self, kernel: Kernel, chosen: Collection[Op]) -> None:
        super().__init__(kernel)
        self.chosen = chosen

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op not in self.chosen:
            return self.copy(op)
        b, new = self.b, op.with_operands(self.new)
        assert isinstance(new, ops.Gather | ops.Scatter)
        box = as_box(b, new)
        assert box
        shape = new.indices[0].shape
        order = [*box.order, *(axis for axis in range(len(shape)) if axis not in box.order)]
        if isinstance(new, ops.Scatter):
            value = b.reshape(b.permute(new.value, order), box.shape)
            return b.emit(ops.Store(new.view, box.origin, value))
        tile = b.value(ops.Load(new.view, box.origin, box.shape, new.pad))
        spanned = tuple(n if axis in box.order else 1 for axis, n in enumerate(shape))
        if list(box.order) != sorted(box.order):
            tile = b.reshape(tile, tuple(spanned[axis] for axis in order))
            tile = b.permute(tile, [order.index(axis) for axis in range(len(shape))])
        return (b.broadcast(b.reshape(tile, spanned), shape),)


def _ramp(b: OpBuilder, index: Value, depth: int) -> _Ramp | None:
    if (number := ops.constant_of(index)) is not None and abs(number) < 1 << 32:
        return _Ramp(b.constant(0), int(number))
    if index.size == 1:
        return _Ramp(b.reshape(index, ()))
    match index.op if depth else None:
        case ops.Iota():
            return _Ramp(b.constant(0), axis=0)
        case ops.Broadcast(source):
            return _ramp(b, source, depth - 1)
        case ops.Reshape(source, shape) if source.size in shape and source.size in source.shape:
            if ramp := _ramp(b, source, depth - 1):
                return ramp if ramp.axis is None else ramp._replace(axis=shape.index(source.size))
        case ops.Map("add" | "sub" as function, args):
            x, y = (_ramp(b, arg, depth - 1) for arg in args)
            if x and y and (y.axis is None or (x.axis is None and function == "add")):
                constant = x.constant + (y.constant if function == "add" else -y.constant)
                axis = y.axis if x.axis is None else x.axis
                return _Ramp(b.map(function, x.start, y.start), constant, axis)
    return None
