"""Does arithmetic on F16 and BF16 two lanes to an instruction, wherever that changes no bit.

The language widens to F32, computes, and rounds again. For one sum or product of operands that the
narrow type holds exactly, that equals the narrow instruction, since F32 has over twice the bits.
A small integer becomes such an operand with no conversion: it is written into the fraction of a
float whose unit is 1. So for 4-bit codes in bytes:

    BF16(((bytes SHR 4) - 8) * scale)

is a `Packed` product of the scale and an `IntegerField`: bits 4 to 7 of the bytes, less 8.
"""

from collections.abc import Sequence

import numpy as np

from tilebasic.devices.gpu.ops import IntegerField, Packed
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BF16, F8_LARGEST, F16, F32, I32, DType

FRACTION_BITS = {F16: 10, BF16: 7, F32: 23}
_FUNCTIONS = ("add", "sub", "mul", "min", "max")


def pack_arithmetic(kernel: Kernel) -> Kernel:
    return _Packing(kernel).run() if any(map(_may_gain, kernel.walk())) else kernel


def _may_gain(op: Op) -> bool:
    if not (isinstance(op, ops.Cast) and op.dtype in FRACTION_BITS and op.result.size > 1):
        return False
    return op.dtype is not F32 or op.source.dtype.is_integer


class _Packing(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.facts, self.users = Facts.of(kernel), users_of(kernel)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Cast) and _may_gain(op):
            if exact := self._exact(op.source, op.dtype):
                return (exact,)
            match op.source.op:
                case ops.Map(function, args) if function in _FUNCTIONS and op.source.dtype is F32:
                    left, right = (self._exact(arg, op.dtype) for arg in args)
                    if left and right and len(self.users[op.source]) == 1:
                        return self.b.emit(Packed((left, right), function))
        return self.copy(op)

    def _exact(self, old: Value, dtype: DType) -> Value | None:
        """The same numbers in a narrow type, if it is sure to hold them."""
        if old.dtype is dtype or old.dtype in F8_LARGEST:
            return self.b.cast(self.new(old), dtype)
        if old.dtype.is_integer:
            return self._from_integer(old, 0, dtype)
        match old.op:
            case ops.Constant(number) if float(cast(np.asarray(number, float), dtype)) == number:
                return self.b.constant(number, dtype)
            case ops.Cast(source, to) if to is F32:
                return self._exact(source, dtype)
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                narrow = self._exact(source, dtype)
                return narrow and self.b.value(old.op.with_operands(lambda _: narrow))
            case ops.Map("add" | "sub" as function, (Value(op=ops.Cast(source)), term)):
                addend = (ops.constant_of(term) or 0) * (-1 if function == "sub" else 1)
                if old.dtype is F32 and source.dtype.is_integer and addend and addend % 1 == 0:
                    return self._from_integer(source, int(addend), dtype)
        return None

    def _from_integer(self, old: Value, addend: int, dtype: DType) -> Value | None:
        """`old + addend`."""
        b, base, (low, high, _) = self.b, 1 << FRACTION_BITS[dtype], self.facts.range(old)
        if max(-low, high, -low - addend, high + addend) > 2 * base:
            return None
        match old.op if high - low < 1 << 16 else None:
            case ops.Map("add", (inner, term)) if (number := ops.constant_of(term)) is not None:
                is_unwrapped = self.facts.range(inner)[:2] == (low - number, high - number)
                if is_unwrapped and (
                    found := self._from_integer(inner, addend + int(number), dtype)
                ):
                    return found
        is_signed = low < 0
        width = max(high, ~low).bit_length() + is_signed
        bits, offset, half = old, addend, (1 << width) // 2
        match old.op:  # a field whose top bit is inverted is a signed one, plus that bit
            case ops.Map("xor", (inner, term)) if not is_signed and ops.constant_of(term) == half:
                bits, offset, is_signed = inner, addend + half, True
        if old.size > 1 and 1 << width <= base and abs(offset) + is_signed * half <= base:
            source, shifts = self._field(bits, width, dtype.bits)
            if dtype is not F32 or source.dtype.is_narrow:  # only 32 bits convert at full rate
                shift = b.constant(0, I32, old.shape)
                for term in shifts:
                    shift = b.map("add", shift, b.cast(self.new(term), I32))
                field = IntegerField(self.new(source), shift, width, is_signed, offset, dtype)
                return b.value(field)
        if dtype is not F32 and (wide := self._from_integer(old, addend, F32)):
            return b.cast(wide, dtype)
        wide = b.cast(self.new(old), F32)
        return b.map("add", wide, addend) if addend else wide

    def _field(self, value: Value, width: int, room: int) -> tuple[Value, list[Value]]:
        """A tile whose `width` bits from a shift on are a value's lowest, and that shift's terms.

        They lie within its lowest `room` bits. A shift may differ between lanes, as UNPACK's do.
        """
        shifts, least, most = [], 0, 0
        while isinstance(op := value.op, ops.Cast | ops.Map) and op.operands[0].dtype.is_integer:
            source, (low, high, _) = op.operands[0], self.facts.range(op.operands[-1])
            if isinstance(op, ops.Cast):
                if most + width > min(source.dtype.bits, value.dtype.bits):
                    break
            elif op.function == "shr" and low >= 0 and high <= room - width - most:
                shifts.append(op.args[1])
                least, most = least + low, most + high
            elif op.function != "and" or low != high or ~low % (1 << most + width) >> least:
                break
            value = source
        return value, shifts
