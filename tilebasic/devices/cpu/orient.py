"""Permutes the axes of loads and stores, so that their vectors run along memory.

A 64 x 32 load from a column-major array becomes a 32 x 64 load and a `Permute`.
"""

from collections.abc import Sequence

from tilebasic.devices.cpu.axes import NARROW, lane_axis, swap
from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.core import Kernel, Op, Shape, Value, View
from tilebasic.ir.rewrite import Rewriter


def orient(kernel: Kernel) -> Kernel:
    return _Orienter(kernel).run() if any(map(_order_for, kernel.walk())) else kernel


def _order_for(op: Op) -> tuple[int, ...] | None:
    if isinstance(op, ops.Load | ops.Store):
        return _better_order(op.view, op.shape if isinstance(op, ops.Load) else op.value.shape)
    return _order_for_rows(op) if isinstance(op, ops.Gather) and op.result.shape else None


def _order_for_rows(op: ops.Gather) -> tuple[int, ...] | None:
    """If it reads columns of the tile from rows in memory, at positions that are computed."""
    shape, indices = op.result.shape, list(map(unbroadcast, op.indices))
    units = [
        x for x, step in zip(indices, op.view.strides, strict=True) if ops.constant_of(step) == 1
    ]
    if len(units) != 1 or units[0].size <= NARROW or not _is_computed(units[0]):
        return None
    along, spanning = lane_axis(units[0].shape), [x for x in indices if x.shape]
    is_alone = units[0].size == shape[along] and sum(x.shape[along] > 1 for x in spanning) == 1
    return (
        swap(len(shape), along, lane_axis(shape))
        if is_alone and along != lane_axis(shape)
        else None
    )


def _is_computed(index: Value, depth: int = 10) -> bool:
    if not index.shape or isinstance(index.op, ops.Iota):
        return True
    if not (depth and isinstance(index.op, (ops.Map, *ops.MOVES))):
        return False
    return all(_is_computed(x, depth - 1) for x in index.op.operands)


class _Orienter(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (order := _order_for(op)):
            return self.copy(op)
        match op:
            case ops.Gather(_, indices):
                shape = tuple(op.result.shape[axis] for axis in order)
                small = (self.new(unbroadcast(index)) for index in indices)
                turned = (self.b.permute(x, order if x.shape else ()) for x in small)
                gather = op.with_operands(self.new)
                gather.indices = tuple(self.b.broadcast(x, shape) for x in turned)
                return (self.b.permute(self.b.value(gather), order),)
            case ops.Load(view, origin, shape, pad):
                permuted = tuple(shape[axis] for axis in order)
                load = ops.Load(*self._permuted(view, origin, order), permuted, self.new(pad))
                return (self.b.permute(self.b.value(load), order),)
            case ops.Store(view, origin, value):
                tile = self.b.permute(self.new(value), order)
                return self.b.emit(ops.Store(*self._permuted(view, origin, order), tile))
        return self.copy(op)

    def _permuted(
        self, view: View, origin: Sequence[Value], order: Sequence[int]
    ) -> tuple[View, tuple[Value, ...]]:
        def permute(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(self.new(values[axis]) for axis in order)

        offset = self.new(view.offset)
        return View(view.array, offset, permute(view.extents), permute(view.strides)), permute(
            origin
        )


def _better_order(view: View, shape: Shape) -> tuple[int, ...] | None:
    lane = lane_axis(shape)
    unit = [a for a, n in enumerate(shape) if n > 1 and ops.constant_of(view.strides[a]) == 1]
    if not unit or lane in unit:
        return None
    return swap(len(shape), lane, unit[-1])
