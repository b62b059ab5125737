"""Turns the integer arithmetic that defines `TF32()` into one op, which TMA can do as it loads."""

from collections.abc import Sequence

from tilebasic.devices.gpu.ops import RoundToTf32
from tilebasic.devices.gpu.scheduled import ScheduledKernel, ScheduledRewriter
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.semantics.dtypes import F32, U32

_DROPPED_BITS = 13
_UNIT = 1 << _DROPPED_BITS


def find_tf32(kernel: ScheduledKernel) -> ScheduledKernel:
    is_used = any(isinstance(op, ops.Mma) and op.tf32 for op in kernel.walk())
    return _FindingTf32(kernel).run() if is_used and kernel.target.has_tf32_rounding else kernel


class _FindingTf32(ScheduledRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Map(
                "select", (Value(op=ops.Map("ne", (x, y))), nan, Value(op=ops.Bitcast(bits)))
            ):
                number = ops.constant_of(nan)
                if x is y and x.dtype is F32 and number != number and _rounds(bits, x):
                    return self.b.emit(RoundToTf32(self.new(x)))
        return self.copy(op)


def _operand(value: Value | None, function: str, number: int) -> Value | None:
    """x, if the value is `function(x, number)`."""
    op = value and value.op
    is_such = isinstance(op, ops.Map) and op.function == function
    return op.operands[0] if op and is_such and ops.constant_of(op.operands[1]) == number else None


def _rounds(value: Value, x: Value) -> bool:
    """Whether it is `(bits + UNIT / 2 - 1 + (bits >> 13 & 1)) & -UNIT`, on the bits of x."""
    match _operand(value, "and", 2**32 - _UNIT):
        case Value(op=ops.Map("add", (nudged, odd))):
            bits = _operand(nudged, "add", _UNIT // 2 - 1)
            if bits and bits is _operand(_operand(odd, "and", 1), "shr", _DROPPED_BITS):
                return (
                    bits.dtype is U32 and isinstance(bits.op, ops.Bitcast) and bits.op.source is x
                )
    return False
