"""How an element is held in a register: a narrow float as its bits, and BOOL as one bit."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.code import (
    B8,
    B16,
    B32,
    B64,
    BIT,
    DOUBLE,
    FLOAT,
    Code,
    Kind,
    Register,
)
from tilebasic.ir.core import Number
from tilebasic.semantics.dtypes import BOOL, F32, F64, DType


def kind_of(dtype: DType) -> Kind:
    return {BOOL: BIT, F32: FLOAT, F64: DOUBLE}.get(dtype) or ir.IntType(dtype.bits)


def constant(number: Number, dtype: DType) -> Register:
    if dtype.is_float and dtype.is_narrow:
        number = int(np.asarray(number, dtype.numpy).view(f"u{dtype.size}"))
    return kind_of(dtype)(float(number) if dtype in (F32, F64) else int(number))


def to_bits(code: Code, value: Register, dtype: DType) -> Register:
    return code.zext(value, B8) if dtype is BOOL else code.bitcast(value, ir.IntType(dtype.bits))


def from_bits(code: Code, bits: Register, dtype: DType) -> Register:
    """The low bits are used."""
    bits = code.trunc(bits, ir.IntType(dtype.bits))
    return code.compare(bits, "!=", 0) if dtype is BOOL else code.bitcast(bits, kind_of(dtype))


def blank_words(dtype: DType, count: int) -> list[Register]:
    """Zeros, in the registers that `pack` gives for so many elements."""
    size = dtype.size * count
    if size < 4:
        return [B16(0)]
    return [B64(0)] * count if dtype.size == 8 else [B32(0)] * (size // 4)


def pack(code: Code, values: Sequence[Register], dtype: DType) -> list[Register]:
    """Neighbouring elements, as the registers that one load or store moves."""
    bits = [to_bits(code, value, dtype) for value in values]
    words = blank_words(dtype, len(values))
    per_word = len(values) // len(words)
    if per_word == 1:
        return [code.zext(element, words[0].type) for element in bits]
    for place in range(len(words)):
        vector = ir.VectorType(bits[0].type, per_word)(ir.Undefined)
        for lane, element in enumerate(bits[place * per_word : (place + 1) * per_word]):
            vector = code.insert_element(vector, element, B32(lane))
        words[place] = code.bitcast(vector, words[place].type)
    return words


def unpack(code: Code, words: Sequence[Register], dtype: DType, count: int) -> list[Register]:
    per_word = count // len(words)
    if per_word > 1:
        vectors = [code.bitcast(w, ir.VectorType(ir.IntType(dtype.bits), per_word)) for w in words]
        words = [code.extract_element(v, B32(lane)) for v in vectors for lane in range(per_word)]
    return [from_bits(code, word, dtype) for word in words]


def from_other_lane(
    code: Code, value: Register, dtype: DType, lane: int | Register, mode: str = "bfly"
) -> Register:
    """The value in the lane whose number differs in the bits of `lane`; with "idx", in `lane`."""
    bits = to_bits(code, value, dtype)
    low = ptx.shuffle(code, mode, code.resize(bits, B32, signed=False), lane)
    if dtype.bits == 64:
        high = ptx.shuffle(code, mode, code.trunc(code.lshr(bits, B64(32)), B32), lane)
        low = code.or_(code.zext(low, B64), code.shl(code.zext(high, B64), B64(32)))
    return from_bits(code, low, dtype)
