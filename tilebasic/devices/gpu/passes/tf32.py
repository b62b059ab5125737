"""Turns the integer arithmetic that defines `TF32()` into one op, which TMA can do as it loads."""

from collections.abc import Sequence

from tilebasic.devices.gpu.ops import RoundToTf32
from tilebasic.devices.gpu.scheduled import ScheduledKernel, ScheduledRewriter
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.tf32 import tf32_source


def find_tf32(kernel: ScheduledKernel) -> ScheduledKernel:
    is_used = any(isinstance(op, ops.Mma) and op.tf32 for op in kernel.walk())
    return _FindingTf32(kernel).run() if is_used and kernel.target.has_tf32_rounding else kernel


class _FindingTf32(ScheduledRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Map) and (source := tf32_source(op.result)):
            return self.b.emit(RoundToTf32(self.new(source)))
        return self.copy(op)
