"""Arithmetic on two F16 or BF16 in one register."""

from collections.abc import Callable, Sequence

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.emit import elements, ptx
from tilebasic.devices.gpu.emit.code import B16, B32, FLOAT, Code, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.ops import IntegerField, Multiply, Packed
from tilebasic.devices.gpu.passes.packing import FRACTION_BITS
from tilebasic.ir import ops
from tilebasic.ir.core import Value
from tilebasic.semantics.dtypes import F32, U16, DType


def in_pairs(s: State, value: Value) -> list[int]:
    """A tile's registers, with those that will share a word side by side."""
    registers = s.layout(value).registers
    bit = _pairing_bit(s, value) & registers or registers & -registers
    return [
        first | second
        for first in layouts.subsets(registers ^ bit)
        for second in layouts.subsets(bit)
    ]


def _pairing_bit(s: State, value: Value) -> int:
    """Tensor cores take neighbours along the summed axis in one word."""
    match s.users[value][:1]:
        case [Multiply(a, b) as user] if value in (a, b):
            return 1 if value is a else user.shape[-1]
        case [ops.Permute(source, order) as user]:
            moves = layouts.unpermuting(source.shape, order)
            return layouts.apply(moves, _pairing_bit(s, user.result))
        case [Packed() | ops.Cast() | ops.Reshape() as user]:
            return _pairing_bit(s, user.result)
        case [ops.If(_, then) as user] if value in then.yields:
            return _pairing_bit(s, user.results[then.yields.index(value)])
    return 0


def _each_pair(s: State, op: Packed | IntegerField, function: Callable[..., Register]) -> None:
    """`function` makes a word of the result from two lanes of each operand."""
    code, order, result = s.code, in_pairs(s, op.result), op.result
    registers: dict[int, Register] = {}
    for pair in zip(order[::2], order[1::2] or order, strict=True):
        word = function(*([s.tiles[x].registers[at] for at in pair] for x in op.operands))
        registers.update(zip(pair, elements.unpack(code, [word], result.dtype, 2), strict=True))
    s.tiles[result] = HeldTile(s.layout(result), result.dtype, registers)


def _twice(number: float, dtype: DType) -> Register:
    return B32(elements.constant(number, dtype).constant * 0x10001)


def _fma(code: Code, dtype: DType, words: Sequence[Register]) -> Register:
    """Before Hopper, BF16 has no other arithmetic."""
    return ptx.compute(code, f"fma.rn.{dtype.name.lower()}x2", B32, *words)


def add(code: Code, dtype: DType, a: Register, b: Register, sign: int = 1) -> Register:
    return _fma(code, dtype, [b, _twice(sign, dtype), a])


def emit_packed(s: State, op: Packed) -> None:
    code, dtype = s.code, op.result.dtype

    def combine(*operands: list[Register]) -> Register:
        a, b = (elements.pack(code, two, U16)[0] for two in operands)
        match op.function:
            case "mul":
                return _fma(code, dtype, [a, b, _twice(-0.0, dtype)])
            case "add" | "sub":
                return add(code, dtype, a, b, 1 if op.function == "add" else -1)
        return ptx.compute(code, f"{op.function}.NaN.{dtype.name.lower()}x2", B32, a, b)

    _each_pair(s, op, combine)


def emit_integer_field(s: State, op: IntegerField) -> None:
    """The field becomes the fraction of 128 in BF16, or of 1024 in F16, which is then taken off."""
    code, dtype, base = s.code, op.dtype, 1 << FRACTION_BITS[op.dtype]
    sign = (op.is_signed << op.width) // 2  # inverting that bit adds it
    mask, rest = (1 << op.width) - 1, op.addend - base - sign

    def single(value: Register, shift: Register) -> Register:
        moved = code.lshr(code.zext(value, B32), shift)
        bits = ptx.and_xor(code, moved, B32(mask), code.bitcast(FLOAT(base + sign), B32))
        return code.fadd(code.bitcast(bits, FLOAT), FLOAT(rest))

    def pair(values: list[Register], shifts: list[Register]) -> Register:
        halves = [code.resize(x, B16, signed=False) for x in values]
        if values[0] is values[1]:  # what the upper field spills lies above the lower one
            word = code.zext(halves[0], B32)
            moved = code.or_(
                code.lshr(word, shifts[0]), code.shl(word, code.sub(B32(16), shifts[1]))
            )
        else:
            (word,) = elements.pack(code, halves, U16)
            # If the two shifts are equal, LLVM makes all this one of them.
            low, high = (code.lshr(word, shift) for shift in shifts)
            moved = code.or_(code.and_(low, B32(0xFFFF)), code.and_(high, B32(-0x10000)))
        both = ptx.and_xor(code, moved, B32(mask * 0x10001), _twice(base + sign, dtype))
        return add(code, dtype, _twice(rest, dtype), both)

    if dtype is F32:
        s.define(op.result, [*map(single, *(s.tiles[x].in_order() for x in op.operands))])
    else:
        _each_pair(s, op, pair)
