"""Moves a mask from a gather's result to its indices, so that the tile can be fetched as it is.

    WHERE(live, X[rows, _], 0)      ->      X[WHERE(live, rows, -1), _]

Absent lanes give such masks to the operands of a product.
"""

from collections.abc import Sequence

from tilebasic.devices.gpu.addressing import contiguity, is_zero_bits
from tilebasic.devices.gpu.scheduled import ScheduledKernel, ScheduledRewriter
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups


def mask_gathers(kernel: ScheduledKernel) -> ScheduledKernel:
    kinds = {type(op) for op in kernel.walk()}
    return _Masking(kernel).run() if {ops.Mma, ops.Gather} <= kinds else kernel


class _Masking(ScheduledRewriter):
    def __init__(self, kernel: ScheduledKernel) -> None:
        super().__init__(kernel)
        self.facts, self.written = Facts.of(kernel), written_groups(kernel)

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Map("select", (mask, tile, other)) if is_zero_bits(other):
                if masked := self._masked(mask, tile):
                    return (masked,)
        return self.copy(op)

    def _masked(self, mask: Value, tile: Value) -> Value | None:
        """Both are of the old kernel, and the result is of the new."""
        gather, order = tile.op, tuple(range(len(tile.shape)))
        if isinstance(gather, ops.Permute):
            order, gather = gather.order, gather.source.op
        if not isinstance(gather, ops.Gather) or gather.view.array.group in self.written:
            return None
        run = contiguity(gather, self.facts)
        if not (run and is_zero_bits(gather.pad) and len(gather.indices) > 1):
            return None

        def masked(b: OpBuilder, mask: Value, read: ops.Gather) -> ops.Gather:
            indices, at = list(read.indices), int(run.view_axis == 0)
            mask = b.permute(mask, [order.index(axis) for axis in range(len(order))])
            indices[at] = b.map("select", mask, indices[at], -1)
            return ops.Gather(read.view, tuple(indices), read.pad, span=read.span)

        trial = contiguity(masked(OpBuilder(), mask, gather), self.facts)
        if not trial or trial.vector < run.vector:  # the mask may end inside a vector
            return None
        result = self.b.value(masked(self.b, self.new(mask), gather.with_operands(self.new)))
        return self.b.permute(result, order)
