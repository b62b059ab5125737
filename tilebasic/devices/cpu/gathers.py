"""Finds the gathers that read runs of neighbours, as those of a clamped or wrapped stencil do.

In `X[COLUMN(rows), CLAMP(c + ARANGE(64), 0, W - 1)]` each row of the result comes from one row of
X, and its columns step by 1 until the clamp takes hold. It becomes a `RowGather`. One whose
columns have another small step, as in downsampling, becomes a `SteppedGather`.
"""

from collections.abc import Sequence

from tilebasic.devices.cpu.axes import NARROW, lane_axis, row_axis, swap
from tilebasic.devices.cpu.ops import Interleave, RowGather, SteppedGather
from tilebasic.devices.cpu.pixels import in_channels
from tilebasic.ir import ops
from tilebasic.ir.affine import lines_along, unbroadcast
from tilebasic.ir.core import Block, Kernel, Op, Value, View
from tilebasic.ir.rewrite import Rewriter

_FAR = 1 << 48
_STEPS = (-1, 2, 3, 4)  # at which lanes can be picked out of one plain load


def find_row_gathers(kernel: Kernel) -> Kernel:
    has_gathers = any(isinstance(op, ops.Gather) and op.result.shape for op in kernel.walk())
    return _RowFinder(kernel).run() if has_gathers else kernel


class _RowFinder(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._runs: dict[tuple[Block, Value, Value, int], tuple[Value, Value, Value] | None] = {}

    def _run(
        self, index: Value, extent: Value, count: int = 1
    ) -> tuple[Value, Value, Value] | None:
        """Its value at position 0, and the two positions between which it steps by 1 inside."""
        b, key = self.b, (self.b.block, index, extent, count)
        if key not in self._runs:
            lines, self._runs[key] = lines_along(self, index.size, lambda scalar: True), None
            if (line := lines.of_lanes(index)) and line.slope == 1:
                inside = lines.within(line, b.map("floordiv", self.new(extent), count))
                low, high = lines.ends(inside)  # and then kept far from overflow
                self._runs[key] = line.start, b.map("min", low, _FAR), b.map("max", high, -_FAR)
        return self._runs[key]

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Gather):
            for unit, stride in reversed(list(enumerate(op.view.strides))):
                if ops.constant_of(stride) == 1 and (gathered := self._by_rows(op, unit)):
                    return (gathered,)
            if stepped := self._stepped(op):
                return (stepped,)
        return self.copy(op)

    def _stepped(self, op: ops.Gather) -> Value | None:
        columns, shape = unbroadcast(op.indices[-1]), op.result.shape
        if columns.size <= NARROW or columns.shape[lane_axis(shape)] != columns.size:
            return None
        lines = lines_along(self, columns.size, lambda scalar: True)
        if not ((line := lines.of_lanes(columns)) and line.limits and line.slope in _STEPS):
            return None
        new, (low, high) = op.with_operands(self.new), lines.ends(line.limits)
        return self.b.value(
            SteppedGather(new.view, new.indices, new.pad, line.start, line.slope, low, high)
        )

    def _by_rows(self, op: ops.Gather, unit: int) -> Value | None:
        """`unit` is an axis of the view whose elements are neighbours."""
        b, shape, rows = self.b, op.result.shape, list(map(unbroadcast, op.indices))
        columns = rows.pop(unit)
        along, length = lane_axis(columns.shape), columns.size
        if length <= NARROW or columns.shape[along] != length:
            return None
        if any(row.shape and row.shape[along] > 1 for row in rows):
            return None
        pixels, count = columns, 1
        match columns.op.source.op if isinstance(columns.op, ops.Reshape) else columns.op:
            case Interleave() as interleave:
                pixels, count = interleave.source, interleave.count
        if not (run := self._run(pixels, op.view.extents[unit], count)):
            return None
        view = op.with_operands(self.new).view
        start, low, high = (in_channels(b, x, count) for x in run)
        axes = (*(axis for axis in range(len(op.indices)) if axis != unit), unit)
        extents, strides = (tuple(x[axis] for axis in axes) for x in (view.extents, view.strides))
        order = swap(len(shape), along, lane_axis(shape))
        down = row_axis(moved := tuple(shape[axis] for axis in order))
        runs = (
            self._run(row, op.view.extents[axis])
            if row.shape and down is not None and row.shape[order[down]] == row.size > 1
            else None
            for row, axis in zip(rows, axes, strict=False)
        )
        gather = RowGather(
            View(view.array, view.offset, extents, strides),
            tuple(b.permute(self.new(row), order if row.shape else ()) for row in rows),
            b.reshape(self.new(columns), (length,)),
            start,
            low,
            high,
            tuple(run[1:] if run else (b.constant(0), b.constant(0)) for run in runs),
            moved,
            self.new(op.pad),
        )
        return b.permute(b.value(gather), order)
