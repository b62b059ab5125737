"""PTX's types: how each turns the bits of a register into numbers, and back."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

LANES = np.arange(32)
UNSIGNED = {1: np.bool_, 8: np.uint8, 16: np.uint16, 32: np.uint32, 64: np.uint64}
SIGNED = {8: np.int8, 16: np.int16, 32: np.int32, 64: np.int64}
FLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}


class Type(NamedTuple):
    name: str
    bits: int
    element: type
    decode: Callable | None  # None where the bits are the number
    encode: Callable | None
    is_float: bool = False
    is_signed: bool = False
    is_pair: bool = False  # its numbers have the shape (32, 2)


def poison(size):
    """Bytes that read as NaN in every float type, and as huge in every integer one."""
    return np.full((size + 1) // 2, 0x7FFF, np.uint16).view(np.uint8)[:size]


def round_toward(x, element, mode):
    """Wider floats as `element`, rounded by "rz", "rm" or "rp"."""
    near = x.astype(element)
    back = near.astype(x.dtype)
    if mode == "rz":
        wrong, toward = np.abs(back) > np.abs(x), 0
    else:
        wrong, toward = (back > x, -np.inf) if mode == "rm" else (back < x, np.inf)
    return np.where(wrong, np.nextafter(near, element(toward)), near)


def _round_to_odd(x):
    """As float32, such that rounding it again equals rounding once."""
    if x.dtype == np.float32:
        return x
    toward_zero = round_toward(x, np.float32, "rz")
    return (toward_zero.view(np.uint32) | (toward_zero != x)).view(np.float32)


def _viewed(name, element, **facts):
    bits = np.dtype(element).itemsize * 8
    raw = UNSIGNED[bits]

    def encode(x):
        return x.astype(element, copy=False).view(raw)

    return Type(name, bits, element, lambda x: x.view(element), encode, **facts)


def _narrow(name):
    """A float type of under 32 bits and its pair. Their numbers are held as float64."""
    element = FLOATS[name]
    bits = np.dtype(element).itemsize * 8
    raw, both = UNSIGNED[bits], UNSIGNED[2 * bits]
    with np.errstate(invalid="ignore"):
        table = np.arange(1 << bits).astype(raw).view(element).astype(np.float64)

    def encode(x):
        return (x if x.dtype == element else _round_to_odd(x).astype(element)).view(raw)

    def decode_pair(x):
        return table.take(x.view(raw)).reshape(-1, 2)

    def encode_pair(x):
        return encode(x).reshape(-1).view(both)

    yield Type(name, bits, element, table.take, encode, is_float=True)
    yield Type(
        name + "x2", 2 * bits, element, decode_pair, encode_pair, is_float=True, is_pair=True
    )


def _all_types():
    yield Type("pred", 1, np.bool_, None, None)
    for bits, signed in SIGNED.items():
        yield Type(f"b{bits}", bits, UNSIGNED[bits], None, None)
        yield Type(f"u{bits}", bits, UNSIGNED[bits], None, None)
        yield _viewed(f"s{bits}", signed, is_signed=True)
    for name in ("e4m3", "e5m2", "f16", "bf16"):
        yield from _narrow(name)
    yield _viewed("f32", np.float32, is_float=True)
    yield _viewed("f64", np.float64, is_float=True)
    yield _viewed("tf32", np.float32, is_float=True)._replace(
        decode=lambda x: (x & 0xFFFFE000).view(np.float32)
    )


TYPES = {kind.name: kind for kind in _all_types()}
PRED, U16, U32, S32, U64, F32 = (TYPES[n] for n in ("pred", "u16", "u32", "s32", "u64", "f32"))


def bits_of(kind):
    """The type that moves `kind` about without looking at it."""
    return kind if kind is PRED else TYPES[f"b{kind.bits}"]


def flush(x):
    """What .ftz does to a float32."""
    return np.where(np.abs(x) < 2.0**-126, x * 0, x)
