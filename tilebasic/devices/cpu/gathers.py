"""Finds the gathers that read runs of neighbours, as those of a clamped or wrapped stencil do.

In `X[COLUMN(rows), CLAMP(c + ARANGE(64), 0, W - 1)]` each row of the result comes from one row of
X, and its columns step by 1 until the clamp takes hold. It becomes a `RowGather`.
"""

from collections.abc import Sequence

from tilebasic.devices.cpu.affine import Line, Lines
from tilebasic.devices.cpu.axes import SHORTEST_ROW, lane_axis, replaced, swap
from tilebasic.devices.cpu.ops import RowGather
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value, View
from tilebasic.ir.rewrite import Rewriter

_ANCHOR = 8  # past the halo of most stencils, and within all but the narrowest edge tiles


def find_row_gathers(kernel: Kernel) -> Kernel:
    has_gathers = any(isinstance(op, ops.Gather) and op.result.shape for op in kernel.walk())
    return _RowFinder(kernel).run() if has_gathers else kernel


def _unbroadcast(value: Value) -> Value:
    """The scalar, or the tile of the same rank, that a value repeats."""
    return value.op.source if isinstance(value.op, ops.Broadcast) else value


class _RowFinder(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Gather):
            for unit, stride in reversed(list(enumerate(op.view.strides))):
                if ops.constant_of(stride) == 1 and (gathered := self._by_rows(op, unit)):
                    return (gathered,)
        return self.copy(op)

    def _by_rows(self, op: ops.Gather, unit: int) -> Value | None:
        """`unit` is an axis of the view whose elements are neighbours."""
        b, shape, rows = self.b, op.result.shape, list(map(_unbroadcast, op.indices))
        columns = rows.pop(unit)
        along, length = lane_axis(columns.shape), columns.size
        if length < SHORTEST_ROW or columns.shape[along] != length:
            return None
        if any(row.shape and row.shape[along] > 1 for row in rows):
            return None
        anchor = b.constant(min(_ANCHOR, length // 2))

        def given(value: Value) -> Line | None:
            if isinstance(value.op, ops.Iota):
                return Line(b.constant(0), 1)
            return None if value.shape else Line(self.new(value))

        lines = Lines(self, anchor, given)
        if not _moves_no_lanes(columns) or not (line := lines.of(columns)) or line.slope != 1:
            return None
        view = op.with_operands(self.new).view
        inside = lines.within(line, view.extents[unit])
        low, high = lines.interval(inside, b.constant(0), b.constant(length))
        axes = (*(axis for axis in range(len(op.indices)) if axis != unit), unit)
        extents, strides = (tuple(x[axis] for axis in axes) for x in (view.extents, view.strides))
        order = swap(len(shape), along, lane_axis(shape))
        gather = RowGather(
            View(view.array, view.offset, extents, strides),
            tuple(b.permute(self.new(row), order if row.shape else ()) for row in rows),
            b.reshape(self.new(columns), (length,)),
            line.start,
            low,
            high,
            replaced(replaced(shape, along, shape[order[along]]), order[along], length),
            self.new(op.pad),
        )
        return b.permute(b.value(gather), order)


def _moves_no_lanes(columns: Value) -> bool:
    """Whether each tile behind it is as long, so that a position means the same in all."""
    waiting, seen = [columns], {columns}
    while waiting:
        value = waiting.pop()
        if value.size not in (1, columns.size) or max(value.shape) != value.size:
            return False
        later = {x for x in (value.op.operands if value.op else ()) if x.shape} - seen
        seen |= later
        waiting += later
    return True
