"""`semantics.casts.cast`, in instructions that every target has."""

import math
from typing import NamedTuple

from tilebasic.devices.cpu.lanes import UNSIGNED, Lanes
from tilebasic.semantics.dtypes import (
    BF16,
    BOOL,
    F8_LARGEST,
    F8E4M3,
    F8E5M2,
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
    special: int  # the least magnitude, as bits, that is not finite
    nan: int


_FORMATS = {
    F16: _Format(10, 15, 0x7C00, 0x7E00),
    F8E5M2: _Format(2, 15, 0x7C, 0x7E),
    F8E4M3: _Format(3, 7, 0x7F, 0x7F),
}
_EXPONENT = 0x7F800000  # of F32


def cast(x: Lanes, to: DType) -> Lanes:
    if x.dtype is to:
        return x
    if x.dtype.is_float and x.dtype.is_narrow:
        x = _widen(x)
    if to is BOOL:
        return x.differs(0)
    if to.is_integer:
        return _saturate(x, to) if x.dtype.is_float else x.resize(to)
    if to.is_narrow:
        exact = x.dtype is F32 or x.dtype.is_narrow
        return _narrow(cast(x, F32) if exact else _round_to_odd(cast(x, F64)), to)
    if not x.dtype.is_float:
        return x.convert("sitofp" if x.dtype.is_signed else "uitofp", to)
    return x if x.dtype is to else x.convert("fpext" if to is F64 else "fptrunc", to)


def _saturate(x: Lanes, to: DType) -> Lanes:
    low, high = to.limits
    through = I32 if to.is_narrow else to
    # What the conversion gives for a value out of range is never chosen.
    whole = x.at_least(low).convert("fptosi" if through.is_signed else "fptoui", through)
    return x.is_nan().choose(0, (x >= high + 1).choose(high, whole)).resize(to)


def _round_to_odd(x: Lanes) -> Lanes:
    near = cast(x, F32)
    back = cast(near, F64)
    toward_zero = near.bits - (abs(back) > abs(x)).resize(U32)
    return (toward_zero | ((back < x) | (back > x)).resize(U32)).view(F32)


def _half_type(x: Lanes) -> str:
    return "half" if x.width == 1 else f"<{x.width} x half>"


def _widen(x: Lanes) -> Lanes:
    code = x.code
    if x.dtype is BF16:
        return (x.bits.resize(U32) << 16).view(F32)
    if x.dtype is F8E5M2:
        return _widen((x.bits.resize(U16) << 8).view(F16))
    if x.dtype is F16 and code.target.converts_f16:
        half = code.assign(f"bitcast {x} to {_half_type(x)}")
        wide = Lanes(code, F32, x.width, "").type
        return Lanes(code, F32, x.width, code.assign(f"fpext {_half_type(x)} {half} to {wide}"))
    form, sign_bit = _FORMATS[x.dtype], 1 << x.dtype.bits - 1
    bits = x.bits.resize(I32)
    size = bits & sign_bit - 1
    moved = size << 23 - form.fraction
    normal = moved + (127 - form.bias << 23)
    tiny = (cast(size, F32) * 2.0 ** (1 - form.bias - form.fraction)).view(I32)
    finite = (size < 1 << form.fraction).choose(tiny, normal)
    magnitude = (size >= form.special).choose(moved | _EXPONENT, finite)
    return (magnitude | (bits & sign_bit) << 32 - x.dtype.bits).view(F32)


def _round_off(bits: Lanes, dropped: int) -> Lanes:
    """A shift right, to the nearest and then to even."""
    return bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1) >> dropped


def _narrow(x: Lanes, to: DType) -> Lanes:
    code = x.code
    if to is BF16:
        return x.is_nan().choose(x.bits >> 16 | 0x40, _round_off(x.bits, 16)).resize(U16).view(to)
    if to is F16 and code.target.converts_f16:
        half = code.assign(f"fptrunc {x} to {_half_type(x)}")
        whole = Lanes(code, to, x.width, "").type
        return Lanes(code, to, x.width, code.assign(f"bitcast {_half_type(x)} {half} to {whole}"))
    form = _FORMATS[to]
    size = abs(x).at_most(F8_LARGEST.get(to, 65536.0))
    normal = _round_off(size.bits - (127 - form.bias << 23), 23 - form.fraction)
    # Adding this leaves the value in the low bits, rounded to a count of the least subnormal.
    aligner = x.like(math.ldexp(1, 24 - form.bias - form.fraction))
    tiny = (size + aligner).bits - aligner.bits
    magnitude = x.is_nan().choose(form.nan, (size < 2.0 ** (1 - form.bias)).choose(tiny, normal))
    return (magnitude | x.bits >> 31 << to.bits - 1).resize(UNSIGNED[to.bits]).view(to)
