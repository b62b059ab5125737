"""Runs neighbouring blocks as one, with longer rows, where only the cut between them differs.

In

    Y(BID(0), BID(1)) = X[r, BID(1) * 64 - 1 TO BID(1) * 64 + 62] + BID(1) * 64 + ARANGE(64)

each lane depends only on its column of Y, and not on which block it is in. So the first of several
blocks can do the work of all, with tiles that are as many times as wide.

To see that, each integer is given a *drift*: how much it changes for one column of Y if the column
is counted in the next block instead. BID(1) has 1, ARANGE(64) along the row has -64, and their sum
above has 0. Only sums, constant multiples and comparisons may be given values that drift.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from tilebasic.ir import ops
from tilebasic.ir.axes import replaced, source_axes
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import I64

Use = tuple[Value, int | None]  # a value, and its axis that runs along the merged rows, if any


class Merger(Rewriter, ABC):
    """Makes each sink, such as a store, `factor` times as long on its axis of `length` lanes.

    The kernel has no regions, and `length` is at least 2. A subclass keeps the sinks to the blocks
    that there are.
    """

    lane_wise: tuple[type[Op], ...] = (*SCALAR_OPS, ops.Iota, ops.Load, ops.Gather)

    def __init__(self, kernel: Kernel, sinks: dict[Op, int], length: int, factor: int) -> None:
        super().__init__(kernel)
        self.sinks, self.length, self.factor = sinks, length, factor
        self.axes: dict[Value, dict[int | None, None]] = {}  # the ways in which each value is used
        self.uses: dict[tuple[Op, int | None], list[Use]] = {}
        self.wide: dict[Use, Value] = {}

    def find_uses(self) -> bool:
        for op in reversed(self.kernel.body.ops):
            if self.must_agree(op):  # its message may come from the first block
                self.axes.setdefault(op.condition, {})[None] = None
            for axis in self._axes_of(op):
                if (found := self._operand_uses(op, axis)) is None:
                    return False
                self.uses[op, axis] = found
                for value, own in found:
                    self.axes.setdefault(value, {})[own] = None
        return True

    def must_agree(self, op: Op) -> TypeGuard[ops.Check]:
        """Whether it is a check that the merged blocks must pass or fail together."""
        return isinstance(op, ops.Check)

    def is_sound(self, coordinate: Value) -> bool:
        drifts: dict[Use, int] = {(coordinate, None): 1}
        for (op, axis), found in reversed(self.uses.items()):
            drift = self._drift(op, axis, [drifts.get(use, 0) for use in found])
            if drift is None:
                return False
            drifts.update({(result, axis): drift for result in op.results})
        return True

    def _operand_uses(self, op: Op, axis: int | None) -> list[Use] | None:
        """None if the op moves lanes along the axis, or mixes them."""
        if axis is None:
            return [(operand, None) for operand in op.operands]
        if op in self.sinks or isinstance(op, self.lane_wise):
            return [(operand, axis if operand.shape else None) for operand in op.operands]
        if (axes := source_axes(op)) is not None:
            return [(op.operands[0], axes.index(axis) if axis in axes else None)]
        return None

    def _axes_of(self, op: Op) -> list[int | None]:
        if op in self.sinks or isinstance(op, ops.Atomic):
            return [self.sinks.get(op)]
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
        if op in self.sinks:
            return [self.wide[result, self.sinks[op]] for result in op.results]
        return self.copy(op)

    @abstractmethod
    def widened_sink(self, old: Op, wide: Op, axis: int) -> Op:
        """`wide` is the sink on its longer operands."""

    def _widen(self, op: Op, axis: int) -> None:
        uses = dict(self.uses[op, axis])
        wide = op.with_operands(lambda x: self.wide.get((x, uses[x])) or self.new(x))
        match wide:
            case _ if op in self.sinks:
                wide = self.widened_sink(op, wide, axis)
            case ops.Iota(length):
                wide = ops.Iota(length * self.factor)
            case ops.Load() | ops.Broadcast() | ops.Reshape():
                wide = replace(
                    wide, shape=replaced(wide.shape, axis, wide.shape[axis] * self.factor)
                )
        for old, new in zip(op.results, self.b.emit(wide), strict=True):
            self.wide[old, axis] = new
