"""Runs neighbouring blocks as one, with longer rows, where only the cut between them differs.

Tiles that suit a GPU have short rows: 64 pixels are two vectors, after which a loop moves on to
another part of memory. But in

    Y(BID(0), BID(1)) = X[r, BID(1) * 64 - 1 TO BID(1) * 64 + 62] + BID(1) * 64 + ARANGE(64)

each lane depends only on its column of Y, and not on which block it is in. So the first of several
blocks can do the work of all, with tiles that are as many times as wide.

To see that, each integer is given a *drift*: how much it changes for one column of Y if the column
is counted in the next block instead. BID(1) has 1, ARANGE(64) along the row has -64, and their sum
above has 0. Only sums, constant multiples and comparisons may be given values that drift.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilebasic.devices.cpu.axes import NARROW, lane_axis, replaced, row_axis, source_axes
from tilebasic.devices.cpu.ops import Interleave, MergedStore
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Kernel, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.simplify import simplify
from tilebasic.semantics.dtypes import I64

_ROW_BYTES = 16384
_ROWS = 128
_MOST_OPS = 4000

Use = tuple[Value, int | None]  # a value, and its axis that runs along the merged rows, if any


def merge_blocks(kernel: Kernel) -> Kernel:
    body = kernel.body.ops
    stores = [op for op in body if isinstance(op, ops.Store)]
    has_other_effects = any(
        op.blocks or isinstance(op, ops.Scatter | ops.Atomic | ops.Print) for op in body
    )
    if not stores or has_other_effects or len(body) > _MOST_OPS:
        return kernel
    shape, reads = stores[0].value.shape, Counter(map(_array_read, body))
    is_stencil = any(array and count > 2 for array, count in reads.items())
    if shape and shape[lane_axis(shape)] <= NARROW < math.prod(shape) and not is_stencil:
        return kernel
    size = max(op.view.array.dtype.size for op in body if isinstance(op, ops.Access))
    if not (wide := _merged(kernel, -1, lane_axis, _ROW_BYTES // size)):
        return kernel
    # Rows follow one another in memory, so a tile of few of them is also made taller.
    has_rows = all(row_axis(op.value.shape) is not None for op in stores)
    return (has_rows and len(kernel.grid) > 1 and _merged(wide, -2, row_axis, _ROWS)) or wide


def _array_read(op: Op) -> object:
    return op.view.array if isinstance(op, ops.Load | ops.Gather) else None


def _merged(
    kernel: Kernel, grid_axis: int, tile_axis: Callable[[Shape], int | None], most: int
) -> Kernel | None:
    """With up to `most` lanes along each store's `tile_axis`."""
    stores = (op for op in kernel.body.ops if isinstance(op, ops.Store))
    axes = {op: tile_axis(op.value.shape) or 0 for op in stores}
    length, *others = {op.value.shape[axis] for op, axis in axes.items()}
    if others or length == 1 or most < 2 * length:
        return None
    merger = _Merger(kernel, axes, length, most // length)
    return simplify(merger.run()) if merger.is_sound(kernel.body.args[grid_axis]) else None


def _operand_uses(op: Op, axis: int | None) -> list[Use] | None:
    """None if the op moves lanes along the axis, or mixes them."""
    if axis is None:
        return [(operand, None) for operand in op.operands]
    if isinstance(op, (*SCALAR_OPS, ops.Iota, Interleave, ops.Load, ops.Gather, ops.Store)):
        return [(operand, axis if operand.shape else None) for operand in op.operands]
    if (axes := source_axes(op)) is not None:
        return [(op.operands[0], axes.index(axis) if axis in axes else None)]
    return None


class _Merger(Rewriter):
    def __init__(
        self, kernel: Kernel, stores: dict[ops.Store, int], length: int, factor: int
    ) -> None:
        super().__init__(kernel)
        self.stores, self.length, self.factor = stores, length, factor
        self.axes: dict[Value, dict[int | None, None]] = {}  # the ways in which each value is used
        self.wide: dict[Use, Value] = {}

    def is_sound(self, coordinate: Value) -> bool:
        uses: dict[tuple[Op, int | None], list[Use]] = {}
        for op in reversed(self.kernel.body.ops):
            if isinstance(op, ops.Check):  # its message may come from the first block
                self.axes.setdefault(op.condition, {})[None] = None
            for axis in self._axes_of(op):
                if (found := _operand_uses(op, axis)) is None:
                    return False
                uses[op, axis] = found
                for value, own in found:
                    self.axes.setdefault(value, {})[own] = None
        drifts: dict[Use, int] = {(coordinate, None): 1}
        for (op, axis), found in reversed(uses.items()):
            drift = self._drift(op, axis, [drifts.get(use, 0) for use in found])
            if drift is None:
                return False
            drifts.update({(result, axis): drift for result in op.results})
        return True

    def _axes_of(self, op: Op) -> list[int | None]:
        if isinstance(op, ops.Store):
            return [self.stores[op]]
        return list({axis: None for result in op.results for axis in self.axes.get(result, ())})

    def _drift(self, op: Op, axis: int | None, given: Sequence[int]) -> int | None:
        match op:
            case ops.Iota(length):
                return 0 if axis is None else -length
            case ops.Load(view) | ops.Store(view) if axis is not None:
                origin = 1 + 2 * len(view.extents) + axis
                return (
                    0 if tuple(given) == replaced([0] * len(given), origin, self.length) else None
                )
            case _ if not any(given):
                return 0
            case ops.Broadcast() | ops.Reshape() | ops.Permute():
                return given[0]
            case ops.Map("add" | "sub" as function) if op.result.dtype is I64:
                return given[0] + given[1] if function == "add" else given[0] - given[1]
            case ops.Map("neg"):
                return -given[0]
            case ops.Map("mul", (_, factor)) if (number := ops.constant_of(factor)) is not None:
                return given[0] * int(number)
            case ops.Map("lt" | "le" | "eq" | "ne") if given[0] == given[1]:
                return 0
        return None

    def rewrite(self, op: Op) -> Sequence[Value]:
        for axis in self._axes_of(op):
            if axis is not None:
                self._widen(op, axis)
        return () if Effect.WRITE in op.effect else self.copy(op)

    def _widen(self, op: Op, axis: int) -> None:
        uses = dict(_operand_uses(op, axis) or ())
        wide = op.with_operands(lambda x: self.wide.get((x, uses[x])) or self.new(x))
        match wide:
            case ops.Store(view, origin, value):
                earlier = wide.steps if isinstance(wide, MergedStore) else ()
                self.b.emit(MergedStore(view, origin, value, (*earlier, (axis, self.length))))
                return
            case ops.Iota(length):
                wide = ops.Iota(length * self.factor)
            case ops.Load() | ops.Broadcast() | ops.Reshape():
                wide = replace(
                    wide, shape=replaced(wide.shape, axis, wide.shape[axis] * self.factor)
                )
        self.wide[op.result, axis] = self.b.value(wide)
