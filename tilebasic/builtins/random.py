"""Counter-based random numbers, which need no state and so suit kernels.

Philox4x32-10 turns a seed and a counter into four words of random bits. A uniform number takes as
many of the leading bits as its type's significand holds. A normal one is made of two uniform ones,
u and v, by the Box-Muller transform: SQR(-2 * LOG(1 - u)) * COS(2 * PI * v).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.operations.builder import Builder, element_type
from tilebasic.semantics.dtypes import F32, F64, U32, U64, DType
from tilebasic.semantics.pieces import piecewise
from tilebasic.semantics.promotion import SIGNIFICANT_BITS, WrongType
from tilebasic.values.core import Data, Numeric, Term, dtype_of, shape_of

_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def random_type(type: Term) -> DType:
    if (dtype := element_type(type)) not in SIGNIFICANT_BITS:
        hint = "for integers below n, multiply by n and take INT"
        raise WrongType(f"random numbers are F16, BF16, F32 or F64, not {dtype}", hint=hint)
    return dtype


@builtin(
    "Make",
    "RANDOM([type, ]seed, counters)",
    "A counter-based random float in [0, 1) for each integer counter, the same on every device. "
    "It is the leading bits of Philox4x32-10, keyed by the seed's 64 bits: 24 for F32, which is "
    "the default, and 53 for F64.",
    'x = RANDOM(7, ARANGE(1000))\nPRINT ABS(MEAN(x) - 0.5) < 0.05; " "; x[5] = RANDOM(7, 5)',
    "TRUE TRUE",
)
def random(b: Builder, seed: Term, counters: Term, *, type: Term = F32) -> Data:
    return _draw(b, "RANDOM", _uniform, seed, counters, random_type(type))


@builtin(
    "Make",
    "RANDOMN([type, ]seed, counters)",
    "As RANDOM, but normally distributed, with mean 0 and variance 1. Devices may differ in the "
    "last digits. It is made of the same bits as RANDOM, so give the two different seeds.",
    "PRINT ABS(STD(RANDOMN(7, ARANGE(1000))) - 1) < 0.1",
    "TRUE",
)
def random_normal(b: Builder, seed: Term, counters: Term, *, type: Term = F32) -> Data:
    return _draw(b, "RANDOMN", _normal, seed, counters, random_type(type))


def _draw(
    b: Builder,
    name: str,
    distribution: Callable[[Builder, Sequence[Data], DType], Data],
    seed: Term,
    counters: Term,
    dtype: DType,
) -> Data:
    def draw(seed: Numeric, counters: Numeric) -> Data:
        return b.cast(distribution(b, _philox(b, seed, counters), dtype), dtype)

    seed, counters = b.data(seed), b.data(counters)
    shape = b.common_shape((seed, counters))
    if dtype_of(seed).is_float or dtype_of(counters).is_float:
        raise WrongType(f"{name}'s seed and counters must be integers", hint="use INT(x)")
    if b.in_kernel or not shape:
        return draw(seed, counters)
    b.reserve(shape, dtype)
    arrays = (np.asarray(x if shape_of(x) else b.convert(x, U64)) for x in (seed, counters))
    return piecewise(draw, *arrays)


def _uniform(b: Builder, words: Sequence[Data], dtype: DType) -> Data:
    bits, leading = SIGNIFICANT_BITS[dtype], words[0]
    if dtype is F64:
        leading = b.map("or", b.map("shl", b.cast(leading, U64), 32), b.cast(words[1], U64))
    kept = b.map("shr", leading, dtype_of(leading).bits - bits)
    return b.map("mul", b.cast(kept, dtype.widened), 2.0**-bits)


def _normal(b: Builder, words: Sequence[Data], dtype: DType) -> Data:
    u, v = (_uniform(b, half, dtype.widened) for half in (words[:2], words[2:]))
    radius = b.map("sqrt", b.map("mul", b.map("log1p", b.map("neg", u)), -2))
    return b.map("mul", radius, b.map("cos", b.map("mul", v, 2 * math.pi)))


def _philox(b: Builder, seed: Numeric, counters: Numeric) -> list[Data]:
    """The four words of Philox4x32-10."""
    keys = _words(b, b.convert(seed, U64))
    state = [*_words(b, b.convert(counters, U64)), *[b.typed(0, U32)] * 2]
    for _ in range(_PHILOX_ROUNDS):
        (low0, high0), (low1, high1) = (
            _words(b, b.map("mul", b.cast(word, U64), multiplier))
            for word, multiplier in zip(state[::2], _PHILOX_MULTIPLIERS, strict=True)
        )
        first = b.map("xor", b.map("xor", high1, state[1]), keys[0])
        third = b.map("xor", b.map("xor", high0, state[3]), keys[1])
        state = [first, low1, third, low0]
        keys = [b.map("add", key, step) for key, step in zip(keys, _PHILOX_KEY_STEPS, strict=True)]
    return state


def _words(b: Builder, x: Data) -> list[Data]:
    return [b.cast(x, U32), b.cast(b.map("shr", x, 32), U32)]
