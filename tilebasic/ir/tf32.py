"""`TF32()` is integer arithmetic on a float's bits. This writes it, and recognises it."""

import math
from typing import Protocol, TypeVar

from tilebasic.ir import ops
from tilebasic.ir.core import Number, Value
from tilebasic.semantics.dtypes import F32, U32, DType

_T = TypeVar("_T")

_DROPPED_BITS = 13
_UNIT = 1 << _DROPPED_BITS


class _Builder(Protocol[_T]):
    """The IR's builder, or that of expressions."""

    def map(self, function: str, /, *args: _T | Number) -> _T: ...

    def bitcast(self, x: _T, dtype: DType, /) -> _T: ...


def rounded_to_tf32(b: _Builder[_T], x: _T) -> _T:
    bits = b.bitcast(x, U32)
    odd = b.map("and", b.map("shr", bits, _DROPPED_BITS), 1)
    rounded = b.map("and", b.map("add", b.map("add", bits, _UNIT // 2 - 1), odd), 2**32 - _UNIT)
    return b.map("select", b.map("ne", x, x), math.nan, b.bitcast(rounded, F32))


def tf32_source(value: Value) -> Value | None:
    """x, if the value is `TF32(x)`."""
    match value.op:
        case ops.Map("select", (Value(op=ops.Map("ne", (x, y))), nan, Value(op=ops.Bitcast(bits)))):
            number = ops.constant_of(nan)
            if x is y and x.dtype is F32 and number != number and _rounds(bits, x):
                return x
    return None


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
