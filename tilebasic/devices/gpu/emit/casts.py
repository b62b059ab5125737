"""Conversions between element types, as `semantics.casts` defines them."""

from collections.abc import Sequence

from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.code import B8, B16, B32, DOUBLE, FLOAT, Code, Register
from tilebasic.devices.gpu.emit.elements import kind_of, unpack
from tilebasic.devices.gpu.target import Target
from tilebasic.semantics.dtypes import BF16, BOOL, F8_LARGEST, F8E4M3, F8E5M2, F16, F32, F64, DType

_PAIRED = {
    F16: "cvt.rn.f16x2.f32",
    BF16: "cvt.rn.bf16x2.f32",
    F8E4M3: "cvt.rn.satfinite.e4m3x2.f32",
    F8E5M2: "cvt.rn.satfinite.e5m2x2.f32",
}
_F8_FORMAT = {F8E4M3: (3, 7), F8E5M2: (2, 15)}  # bits of mantissa, and the exponent's bias


def cast(
    code: Code, target: Target, values: Sequence[Register], source: DType, to: DType
) -> list[Register]:
    """Neighbours in `values` should be neighbours in the tile: narrow floats are made in pairs."""
    if source is to:
        return list(values)
    if source.is_float and source.is_narrow:
        values, source = [_widen(code, target, value, source) for value in values], F32
    if to not in _PAIRED:
        return [_convert(code, value, source, to) for value in values]
    singles = [_for_narrowing(code, value, source) for value in values]
    if to in F8_LARGEST and not target.has_f8:
        return [_round_to_f8(code, single, to) for single in singles]
    results = []
    for low, high in zip(singles[::2], [*singles[1::2], FLOAT(0)], strict=False):
        pair = ptx.compute(code, _PAIRED[to], B16 if to.size == 1 else B32, high, low)
        results += unpack(code, [pair], to, 2)
    return results[: len(values)]


def _convert(code: Code, value: Register, source: DType, to: DType) -> Register:
    """Between any types but the narrow floats."""
    kind, zero = kind_of(to), value.type(0)
    if source is to:
        return value
    if to is BOOL:
        return (code.fcmp_unordered if source.is_float else code.icmp_unsigned)("!=", value, zero)
    if source.is_float and to.is_float:
        return code.fpext(value, kind) if to is F64 else code.fptrunc(value, kind)
    if source.is_float:
        name = f"llvm.fpto{'s' if to.is_signed else 'u'}i.sat.{kind}.{value.type.intrinsic_name}"
        return code.call_named(name, kind, value)
    if to.is_float:
        return code.sitofp(value, kind) if source.is_signed else code.uitofp(value, kind)
    return code.resize(value, kind, source.is_signed)


def _for_narrowing(code: Code, value: Register, source: DType) -> Register:
    """An F32 that rounds to a narrower real as the value itself would: inexact ones are odd."""
    if source is F32 or source.is_narrow:
        return _convert(code, value, source, F32)
    exact = _convert(code, value, source, F64)
    cut = ptx.compute(code, "cvt.rz.f32.f64", FLOAT, exact)
    is_inexact = code.fcmp_ordered("!=", code.fpext(cut, DOUBLE), exact)
    return code.bitcast(code.or_(code.bitcast(cut, B32), code.zext(is_inexact, B32)), FLOAT)


def _widen(code: Code, target: Target, bits: Register, source: DType) -> Register:
    if source is BF16:
        return code.bitcast(code.shl(code.zext(bits, B32), B32(16)), FLOAT)
    wide = code.zext(bits, B16)
    if source is F8E5M2:
        wide = code.shl(wide, B16(8))
    elif source is F8E4M3 and target.has_f8:
        wide = code.trunc(ptx.compute(code, "cvt.rn.f16x2.e4m3x2", B32, wide), B16)
    elif source is F8E4M3:
        # In an F16's fields the exponent has a bias that is greater by 8.
        moved = code.and_(code.shl(code.sext(bits, B16), B16(7)), B16(0xBF80))
        scaled = code.fmul(ptx.compute(code, "cvt.f32.f16", FLOAT, moved), FLOAT(256))
        return code.select(code.masked_is(bits, 0x7F, 0x7F), FLOAT(float("nan")), scaled)
    return ptx.compute(code, "cvt.f32.f16", FLOAT, wide)


def _round_to_f8(code: Code, value: Register, to: DType) -> Register:
    mantissa, bias = _F8_FORMAT[to]
    dropped = 23 - mantissa
    size = code.intrinsic("minnum", code.intrinsic("fabs", value), FLOAT(F8_LARGEST[to]))
    bits = code.bitcast(size, B32)
    is_odd = code.and_(code.lshr(bits, B32(dropped)), B32(1))
    nudged = code.add(code.plus(bits, (1 << dropped - 1) - 1 - (127 - bias << 23)), is_odd)
    # Below the least normal number, the adder does the rounding.
    shifted = code.fadd(size, FLOAT(2.0 ** (1 - bias + dropped)))
    is_subnormal = code.fcmp_ordered("<", size, FLOAT(2.0 ** (1 - bias)))
    rounded = code.select(is_subnormal, code.bitcast(shifted, B32), code.lshr(nudged, B32(dropped)))
    sign = code.and_(code.lshr(code.bitcast(value, B32), B32(24)), B32(0x80))
    is_nan = code.fcmp_unordered("uno", value, value)
    return code.trunc(code.select(is_nan, B32(0x7F), code.or_(rounded, sign)), B8)
