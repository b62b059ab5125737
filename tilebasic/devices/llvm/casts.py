"""`semantics.casts.cast`, in instructions that every target has.

A narrow float is made from an F32 by integer arithmetic on its bits. Anything wider is first
rounded to odd: cut short, with its last bit set if any bit was lost. That keeps a value that is
just past a tie from becoming the tie, so 1 + 2^-8 + 2^-40 gives the BF16 1 + 2^-7, and not 1.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tilebasic.devices.llvm.text import Writer
from tilebasic.devices.llvm.vectors import UNSIGNED, Vector, type_name
from tilebasic.semantics.dtypes import (
    BF16,
    BOOL,
    F8_LARGEST,
    F8E8M0,
    F16,
    F32,
    F64,
    I32,
    U16,
    U32,
    DType,
)


class _Format(NamedTuple):
    fraction: int  # bits
    bias: int
    nan: int


_FORMATS = {
    F16: _Format(10, 15, 0x7E00),
    DType.F8E5M2: _Format(2, 15, 0x7E),
    DType.F8E4M3: _Format(3, 7, 0x7F),
}


def function_name(source: DType, to: DType) -> str:
    return f"cast.{source}.{to}"


def library(names: Iterable[str]) -> str:
    """A module with the casts of scalars that `function_name` has named, for linking."""
    code = Writer(has_fma=True, converts_f16=True)
    for name in names:
        source, to = (DType[part] for part in name.split(".")[1:])
        x = Vector(code, source, 1, "%x")
        with code.define(type_name(to), name, [x]):
            code.write(f"ret {cast(x, to)}")
    return f"{code}attributes #0 = {{ alwaysinline nounwind }}"


def cast(x: Vector, to: DType) -> Vector:
    if x.dtype is to:
        return x
    if x.dtype.is_float and x.dtype.is_narrow:
        x = _widen(x)
    if to is BOOL:
        return x.differs(0)
    if to.is_integer:
        return _saturate(x, to) if x.dtype.is_float else x.resize(to)
    if to.is_narrow:
        return _narrow(cast(x, F32) if is_safe_in_f32(x.dtype, to) else _round_to_odd(x), to)
    if not x.dtype.is_float:
        return x.convert("sitofp" if x.dtype.is_signed else "uitofp", to)
    return x if x.dtype is to else x.convert("fpext" if to is F64 else "fptrunc", to)


def is_safe_in_f32(source: DType, to: DType) -> bool:
    """Whether a cast may pass through F32. An integer that it would round overflows F16 or F8."""
    return source is F32 or source.is_narrow or (source.is_integer and to not in (BF16, F8E8M0))


def _saturate(x: Vector, to: DType) -> Vector:
    low, high = to.limits
    through = I32 if to.is_narrow else to
    # What the conversion gives for a value out of range is never chosen.
    cut = x.at_least(low).convert("fptosi" if through.is_signed else "fptoui", through)
    return x.is_nan().choose(0, (x >= high + 1).choose(high, cut)).resize(to)


def _round_to_odd(x: Vector) -> Vector:
    """To an F32 with at least two more bits than any narrow float."""
    if x.dtype.is_integer:
        for bits in range(24, x.dtype.bits, 14):  # from 2 ** bits on, 10 to 24 bits are kept
            size, low = abs(x).bits if x.dtype.is_signed else x, (1 << bits - 10) - 1
            x = (size < 1 << bits).choose(x, (x | (x & low) + low) & ~low)
        return cast(x, F32)
    near = cast(x, F32)
    back = cast(near, F64)
    toward_zero = near.bits - (abs(back) > abs(x)).resize(U32)
    return (toward_zero | ((back < x) | (back > x)).resize(U32)).view(F32)


def _half_type(x: Vector) -> str:
    return "half" if x.width == 1 else f"<{x.width} x half>"


def _widen(x: Vector) -> Vector:
    code = x.code
    if x.dtype is BF16:
        return (x.bits.resize(U32) << 16).view(F32)
    if x.dtype is F8E8M0:  # the least is a subnormal F32
        bits = (x.bits.resize(U32) << 23).at_least(1 << 22)
        return x.bits.equals(0xFF).choose(math.nan, bits.view(F32))
    if x.dtype is DType.F8E5M2:
        return _widen((x.bits.resize(U16) << 8).view(F16))
    if x.dtype is DType.F8E4M3:  # in an F16's fields, the exponent's bias is greater by 8
        moved = x.view(DType.I8).resize(U16) << 7 & 0xBF80
        return (x.bits & 0x7F).equals(0x7F).choose(math.nan, _widen(moved.view(F16)) * 256)
    if code.converts_f16:
        half = code.assign(f"bitcast {x} to {_half_type(x)}")
        wide = type_name(F32, x.width)
        return Vector(code, F32, x.width, code.assign(f"fpext {_half_type(x)} {half} to {wide}"))
    bits = x.bits.resize(I32)
    size = bits & 0x7FFF
    tiny, moved = (cast(size, F32) * 2.0**-24).view(I32), size << 13
    finite = (size < 0x400).choose(tiny, moved + (127 - 15 << 23))
    return ((size >= 0x7C00).choose(moved | 0xFF << 23, finite) | (bits & 0x8000) << 16).view(F32)


def _round_off(bits: Vector, dropped: int) -> Vector:
    """A shift right, to the nearest and then to even."""
    return bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1) >> dropped


def _narrow(x: Vector, to: DType) -> Vector:
    code = x.code
    if to is BF16:
        return x.is_nan().choose(x.bits >> 16 | 0x40, _round_off(x.bits, 16)).resize(U16).view(to)
    if to is F8E8M0:
        size = abs(x).bits
        exponent = (size < 3 << 21).choose(0, (size + (1 << 22) >> 23).at_most(254))
        return x.is_nan().choose(0xFF, exponent).resize(UNSIGNED[8]).view(to)
    if to is F16 and code.converts_f16:
        half = code.assign(f"fptrunc {x} to {_half_type(x)}")
        bits = type_name(to, x.width)
        return Vector(code, to, x.width, code.assign(f"bitcast {_half_type(x)} {half} to {bits}"))
    form = _FORMATS[to]
    size = abs(x).at_most(F8_LARGEST.get(to, 65536.0))
    normal = _round_off(size.bits - (127 - form.bias << 23), 23 - form.fraction)
    if to is DType.F8E5M2:  # infinity follows the largest number
        normal += abs(x).equals(math.inf).resize(U32)
    # Adding this leaves the value in the low bits, rounded to a count of the least subnormal.
    aligner = x.like(math.ldexp(1, 24 - form.bias - form.fraction))
    tiny = (size + aligner).bits - aligner.bits
    magnitude = x.is_nan().choose(form.nan, (size < 2.0 ** (1 - form.bias)).choose(tiny, normal))
    return (magnitude | x.bits >> 31 << to.bits - 1).resize(UNSIGNED[to.bits]).view(to)
