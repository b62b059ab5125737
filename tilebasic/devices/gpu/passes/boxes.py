"""Turns a gather or a scatter whose indices only count up into the load or store of a box.

That is how a tile is often written by someone who comes from Triton, and only a box can go by TMA:

    A[COLUMN(i * 128 + ARANGE(128)), s * 64 + ARANGE(64)]     ->     load A (i * 128, s * 64)
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.gpu.addressing import indices_of
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.rewrite import Rewriter

_MAX_DEPTH = 12


class IndexedBox(NamedTuple):
    origin: tuple[Value, ...]
    shape: Shape  # with an extent for each axis of the view
    order: tuple[int, ...]  # the tile's axes of more than one element, as the view has them


def find_boxes(kernel: Kernel) -> Kernel:
    has_product = any(isinstance(op, ops.Mma) for op in kernel.walk())
    found = has_product and any(_is_box(op) for op in kernel.walk())
    return _Boxing(kernel).run() if found else kernel


def _is_box(op: Op) -> bool:
    return isinstance(op, ops.Gather | ops.Scatter) and as_box(OpBuilder(), op) is not None


class _Boxing(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not _is_box(op):
            return self.copy(op)
        b, new = self.b, op.with_operands(self.new)
        assert isinstance(new, ops.Gather | ops.Scatter)
        box = as_box(b, new)
        assert box
        shape = new.indices[0].shape
        order = [*box.order, *(axis for axis, n in enumerate(shape) if n == 1)]
        if isinstance(new, ops.Scatter):
            value = b.reshape(b.permute(new.value, order), box.shape)
            return b.emit(ops.Store(new.view, box.origin, value))
        tile = b.value(ops.Load(new.view, box.origin, box.shape, new.pad))
        tile = b.reshape(tile, tuple(shape[axis] for axis in order))
        return (b.permute(tile, [order.index(axis) for axis in range(len(shape))]),)


def as_box(b: OpBuilder, op: ops.Access) -> IndexedBox | None:
    """The box that an op's indices run through, each element once."""
    shape, starts, axes = indices_of(op)[0].shape, [], []
    for index in indices_of(op):
        if not (ramp := _ramp(b, index, _MAX_DEPTH)):
            return None
        starts.append(ramp[0])
        axes.append(ramp[1])
    order = tuple(axis for axis in axes if axis is not None)
    if not order or sorted(order) != [axis for axis, n in enumerate(shape) if n > 1]:
        return None
    return IndexedBox(tuple(starts), tuple(1 if at is None else shape[at] for at in axes), order)


def _ramp(b: OpBuilder, index: Value, depth: int) -> tuple[Value, int | None] | None:
    """An index as a scalar, plus each lane's coordinate along one axis or none."""
    if index.size == 1:
        return b.reshape(index, ()), None
    match index.op if depth else None:
        case ops.Iota():
            return b.constant(0), 0
        case ops.Broadcast(source):
            return _ramp(b, source, depth - 1)
        case ops.Reshape(source, shape) if source.size in shape and source.size in source.shape:
            if ramp := _ramp(b, source, depth - 1):
                return ramp[0], None if ramp[1] is None else shape.index(source.size)
        case ops.Map("add", args):
            left, right = (_ramp(b, arg, depth - 1) for arg in args)
            if left and right and (left[1] is None or right[1] is None):
                return b.map("add", left[0], right[0]), right[1] if left[1] is None else left[1]
    return None
