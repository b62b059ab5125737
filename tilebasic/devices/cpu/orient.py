"""Permutes the axes of loads and stores, so that their vectors run along memory.

A 64 x 32 load from a column-major array becomes a 32 x 64 load and a `Permute`.
"""

from collections.abc import Sequence

from tilebasic.devices.cpu.axes import lane_axis, swap
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Shape, Value, View
from tilebasic.ir.rewrite import Rewriter


def orient(kernel: Kernel) -> Kernel:
    return _Orienter(kernel).run()


class _Orienter(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Load(view, origin, shape, pad) if order := _better_order(view, shape):
                permuted = tuple(shape[axis] for axis in order)
                load = ops.Load(*self._permuted(view, origin, order), permuted, self.new(pad))
                return (self.b.permute(self.b.value(load), order),)
            case ops.Store(view, origin, value) if order := _better_order(view, value.shape):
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
