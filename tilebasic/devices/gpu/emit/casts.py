"""Conversions between element types, as `semantics.casts` defines them.

Those that the GPU has an instruction for stand here. The others call `devices.llvm.casts`.
"""

import math
from collections.abc import Sequence

from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.code import B8, B16, B32, FLOAT, Code, Register
from tilebasic.devices.gpu.emit.elements import kind_of, pack, unpack
from tilebasic.devices.llvm.casts import function_name, is_safe_in_f32
from tilebasic.semantics.dtypes import BF16, F8_LARGEST, F8E4M3, F8E5M2, F16, F32, DType

_PAIRED = {
    F16: "cvt.rn.f16x2.f32",
    BF16: "cvt.rn.bf16x2.f32",
    F8E4M3: "cvt.rn.satfinite.e4m3x2.f32",
    F8E5M2: "cvt.rn.satfinite.e5m2x2.f32",
}


def cast(
    code: Code, target: Target, values: Sequence[Register], source: DType, to: DType
) -> list[Register]:
    """Neighbours in `values` should be neighbours in the tile: narrow floats are made in pairs."""
    if source is to:
        return list(values)
    if source is F8E5M2 and to is F16:
        return [code.shl(code.zext(value, B16), B16(8)) for value in values]
    if source is F8E4M3 and target.has_f8:
        pairs = (
            pack(code, [*values[at : at + 2], B8(0)][:2], source) for at in range(0, len(values), 2)
        )
        words = [ptx.compute(code, "cvt.rn.f16x2.e4m3x2", B32, *pair) for pair in pairs]
        return cast(code, target, unpack(code, words, F16, 2 * len(words))[: len(values)], F16, to)
    if source.is_float and source.is_narrow:
        values, source = [_widen(code, value, source) for value in values], F32
    is_native = to in _PAIRED and (target.has_f8 or to not in F8_LARGEST)
    if not (is_native and is_safe_in_f32(source, to)):
        return [_convert(code, value, source, to) for value in values]
    singles, results = [_convert(code, value, source, F32) for value in values], []
    for low, high in zip(singles[::2], [*singles[1::2], FLOAT(0)], strict=False):
        pair = ptx.compute(code, _PAIRED[to], B16 if to.size == 1 else B32, high, low)
        results += unpack(code, [pair], to, 2)
    if to is F8E5M2:  # the instruction gives the largest number for infinity, which follows it
        for place, single in enumerate(singles):
            is_infinite = code.fcmp_ordered("==", code.intrinsic("fabs", single), FLOAT(math.inf))
            results[place] = code.add(results[place], code.zext(is_infinite, B8))
    return results[: len(values)]


def _convert(code: Code, value: Register, source: DType, to: DType) -> Register:
    kind = kind_of(to)
    if source is to:
        return value
    if source.is_float and to.is_integer:
        name = f"llvm.fpto{'s' if to.is_signed else 'u'}i.sat.{kind}.{value.type.intrinsic_name}"
        return code.call_named(name, kind, value)
    if source.is_integer and to.is_integer:
        return code.resize(value, kind, source.is_signed)
    return code.call_named(function_name(source, to), kind, value)


def _widen(code: Code, bits: Register, source: DType) -> Register:
    if source is F16:
        return ptx.compute(code, "cvt.f32.f16", FLOAT, bits)
    return _convert(code, bits, source, F32)
