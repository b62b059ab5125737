"""Runs a stencil's neighbouring blocks as one, if its rows are shorter than a cache line.

With tiles of 8 x 8 x 8 F32, each load of a warp touches 16 lines, and each row's halo takes two
more sectors. Four such blocks become one of 8 x 8 x 32.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tilebasic.devices.gpu.layouts import BANK_BYTES, log2
from tilebasic.devices.gpu.ops import Window
from tilebasic.devices.gpu.passes.windows import find_windows
from tilebasic.devices.gpu.patches import memory_axis
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.devices.merging import Merger
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.deadcode import axes_behind
from tilebasic.ir.simplify import simplify

_MOST_BYTES = 32 << 10  # of a tile
_USUAL_LANES = 2048  # up to which a row is given two lines


def merge_blocks(kernel: ScheduledKernel) -> Kernel:
    body = kernel.body.ops
    if kernel.hints.warps or any(
        op.blocks or isinstance(op, ops.Scatter | ops.Atomic | ops.Print) for op in body
    ):
        return kernel
    stores = [op for op in body if isinstance(op, ops.Store)]
    if any(op.value.size == 1 for op in stores):
        return kernel
    sinks: dict[Op, int] = {op: memory_axis(op.view, op.value.shape) for op in stores}
    lengths = {op.value.shape[sinks[op]] for op in stores}
    if len(lengths) != 1 or 1 in lengths:
        return kernel
    length, largest = lengths.pop(), max(op.value.size for op in stores)
    size = max(op.value.dtype.size for op in stores)
    to_fill_line = min(BANK_BYTES // (length * size), _MOST_BYTES // (largest * size))
    most = max(to_fill_line, min(2 * to_fill_line, _USUAL_LANES // largest))
    if to_fill_line < 2 or not _slides_along_memory(kernel):
        return kernel
    if axes_behind(kernel, [], [op.condition for op in body if isinstance(op, ops.Check)]):
        return kernel  # an error names its block by its number in the launch's grid
    merger = _Merger(kernel, sinks, length, 1 << log2(most))
    for axis in range(len(kernel.grid)) if merger.find_uses() else ():
        if ops.constant_of(kernel.grid[axis]) != 1 and merger.is_sound(kernel.body.args[axis]):
            merger.grid_axis = axis
            return simplify(replace(cast(ScheduledKernel, merger.run()), merged=merger.factor))
    return kernel


def _slides_along_memory(kernel: ScheduledKernel) -> bool:
    """If not, a short row may well be all that the array has, such as a pixel's colours."""
    windows = (op for op in find_windows(kernel).body.ops if isinstance(op, Window))
    return any(x[memory_axis(op.view, op.shape)].by for op in windows for x in op.shifts)


class _Merger(Merger):
    grid_axis: int

    def inline(self, old: Block, args: Sequence[Value]) -> tuple[Value, ...]:
        b, axis = self.b, self.grid_axis
        if old is self.kernel.body:
            return super().inline(old, replaced(args, axis, b.map("mul", args[axis], self.factor)))
        grid = super().inline(old, args)
        fewer = b.map("floordiv", b.map("add", grid[axis], self.factor - 1), self.factor)
        return replaced(grid, axis, fewer)

    def widened_sink(self, old: Op, wide: Op, axis: int) -> Op:
        assert isinstance(wide, ops.Store)
        b, kernel, view = self.b, self.kernel, wide.view
        count, first = (self.new(x[self.grid_axis]) for x in (kernel.grid, kernel.body.args))
        end = b.map("add", wide.origin[axis], b.map("mul", b.map("sub", count, first), self.length))
        extents = replaced(view.extents, axis, b.map("min", view.extents[axis], end))
        return replace(wide, view=replace(view, extents=extents))
