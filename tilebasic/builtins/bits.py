"""The bits of elements: reading them as other types, counting them, and 4-bit values."""

from itertools import pairwise

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.operations import bit_fields
from tilebasic.operations.builder import Builder, element_type
from tilebasic.semantics.dtypes import BOOL, F8E4M3, I8, I32, I64, U8
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import Data, Numeric, Term, describe, dtype_of, is_weak, shape_of

_NIBBLE = 4  # bits
_F4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_FORMATS = {
    "I4": ("integers from -8 to 7", "-1  2"),
    "U4": ("integers from 0 to 15", "15  2"),
    "F4E2M1": ("floats: 0, 0.5, 1, 1.5, 2, 3, 4, 6 and their negatives", "-6  1"),
}


def _with_axis(b: Builder, x: Data, along: Term) -> tuple[Data, int]:
    """A scalar counts as a vector of one."""
    x = x if shape_of(x) else b.reshape(x, (1,))
    return x, b.axis(along, x)


def _check_runs(name: str, x: Data, axis: int, count: int) -> None:
    if x.shape[axis] % count:
        message = f"{name} joins each {count} elements along axis {axis}, but this is {describe(x)}"
        raise WrongType(message, hint=f"that extent must be a multiple of {count}")


@builtin(
    "Bits",
    "BITCAST(x, type [ALONG axis])",
    "The same bits, read as another type. If its size differs, the last axis, or the one given, "
    "grows or shrinks to match, with the lowest bits first.",
    "PRINT BITCAST(F32(1), U32) = &H3F800000\nPRINT BITCAST(U16(&H0201), U8)",
    "TRUE\n1  2",
)
def bitcast(b: Builder, x: Term, type: Term, *, along: Term = -1) -> Numeric:
    x, dtype = b.typed(x), element_type(type)
    source = dtype_of(x)
    if BOOL in (dtype, source):
        raise WrongType(f"BITCAST cannot read {source} as {dtype}", hint="cast a BOOL to U8 first")
    if b.guesses_types:
        raise WrongType("the shape of a BITCAST depends on types that are given at launch")
    if dtype.bits == source.bits:
        return b.bitcast(x, dtype)
    x, axis = _with_axis(b, x, along)
    if dtype.bits < source.bits:
        return bit_fields.from_bits(b, bit_fields.split(b, x, dtype.bits, axis), dtype)
    _check_runs(f"BITCAST of {source} to {dtype}", x, axis, dtype.bits // source.bits)
    return bit_fields.join(b, bit_fields.bits_of(b, x), source.bits, axis, dtype)


@builtin(
    "Bits",
    "POPCOUNT(x)",
    "How many of an integer's bits are set, as I32. A negative one is in two's complement.",
    'PRINT POPCOUNT(11); " "; POPCOUNT(I8(-1))',
    "3 8",
)
def popcount(b: Builder, x: Term) -> Numeric:
    x = b.data(x)
    if dtype_of(x).is_float:
        raise WrongType("POPCOUNT needs an integer", hint="BITCAST reads a float's bits as one")
    bits = b.convert(x, bit_fields.UNSIGNED[dtype_of(x).bits])
    bits = b.cast(bits, bit_fields.UNSIGNED[max(dtype_of(bits).bits, 32)])
    width, ones = dtype_of(bits).bits, dtype_of(bits).limits[1]
    # Sums of 2, of 4 and of 8 bits, and then of the bytes: a form that LLVM makes one instruction.
    bits = b.map("sub", bits, b.map("and", b.map("shr", bits, 1), ones // 3))
    bits = b.map("add", *(b.map("and", half, ones // 5) for half in (bits, b.map("shr", bits, 2))))
    bits = b.map("and", b.map("add", bits, b.map("shr", bits, 4)), ones // 17)
    count = b.map("shr", b.map("mul", bits, ones // 255), width - 8)
    return b.weakened(b.cast(count, I64 if is_weak(x) else I32), is_weak(x))


def _declare_format(name: str, values: str, output: str) -> None:
    help = f"For PACK and UNPACK, the name of the 4-bit {values}."
    example = f"PRINT UNPACK(U8(&H2F), {name})"
    builtin("Bits", name, help, example, output, bare=True)(lambda b: name)


for _name, _about in _FORMATS.items():
    _declare_format(_name, *_about)


def _format(name: Term) -> str:
    if not isinstance(name, str) or name.upper() not in _FORMATS:
        found = f'"{name}"' if isinstance(name, str) else describe(name)
        raise TileBasicError(f"a 4-bit format is I4, U4 or F4E2M1, not {found}")
    return name.upper()


@builtin(
    "Bits",
    "UNPACK(x, format [ALONG axis])",
    "The 4-bit values in integers, lowest bits first, side by side along the last axis or the one "
    "given: two for each byte. The format I4 gives I8, U4 gives U8, and F4E2M1 gives F8E4M3.",
    "PRINT UNPACK(U16(&HF321), I4)",
    "1  2  3  -1",
)
def unpack(b: Builder, x: Term, format: Term, *, along: Term = -1) -> Data:
    format, x = _format(format), b.data(x)
    if not dtype_of(x).is_integer or is_weak(x):
        hint = "the type tells how many values each holds: U8(x) holds two"
        raise WrongType(f"UNPACK needs integers of a stated type, not {describe(x)}", hint=hint)
    x, axis = _with_axis(b, b.typed(x), along)
    codes = b.cast(bit_fields.split(b, x, _NIBBLE, axis), I32)
    if format == "U4":
        return b.cast(codes, U8)
    if format == "I4":
        return b.cast(b.map("sub", b.map("xor", codes, 8), 8), I8)
    # The exponent's bias grows by 6. Codes 0 and 1 are subnormal, and become 0 and that alone.
    size, rebias = b.map("and", codes, 7), 6 << 3
    size = b.map("min", b.map("mul", size, rebias), b.map("add", b.map("shl", size, 2), rebias))
    sign = b.map("shl", b.map("and", codes, 8), 4)
    return bit_fields.from_bits(b, b.map("or", size, sign), F8E4M3)


@builtin(
    "Bits",
    "PACK(x, format [ALONG axis])",
    "The inverse of UNPACK: a U8 for each two values. Each becomes the nearest that the format "
    "has, with ties to even. NaN becomes 0.",
    "PRINT UNPACK(PACK(ARANGE(4) * 2.6, F4E2M1), F4E2M1)",
    "0  3  6  6",
)
def pack(b: Builder, x: Term, format: Term, *, along: Term = -1) -> Data:
    format = _format(format)
    x, axis = _with_axis(b, b.typed(x), along)
    _check_runs("PACK", x, axis, 2)
    codes = _f4_codes(b, x) if format == "F4E2M1" else _integer_codes(b, x, format == "I4")
    return bit_fields.join(b, codes, _NIBBLE, axis, U8)


def _integer_codes(b: Builder, x: Data, is_signed: bool) -> Data:
    x, low = b.cast(x, dtype_of(x).widened), -8 * is_signed
    x = b.map("round", x) if dtype_of(x).is_float else x
    x = b.map("max", x, low) if dtype_of(x).is_float or dtype_of(x).is_signed else x
    return b.map("and", b.cast(b.map("min", x, low + 15), I32), 15)


def _f4_codes(b: Builder, x: Data) -> Data:
    """A magnitude's code is the number of midpoints that it has passed."""
    (x,), _ = b.unify([x], floats=True)
    is_negative = b.map("or", b.map("lt", x, 0), b.map("lt", b.map("div", 1, x), 0))  # or -0
    size, codes = b.map("abs", x), b.map("shl", b.cast(is_negative, I32), 3)
    for code, (below, above) in enumerate(pairwise(_F4_MAGNITUDES)):
        has_passed = b.map("le" if code % 2 else "lt", (below + above) / 2, size)
        codes = b.map("add", codes, b.cast(has_passed, I32))
    return codes
