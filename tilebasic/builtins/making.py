"""Constants, and new tiles and arrays."""

import math
from functools import partial

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.ir.core import Value
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import F32, U32, U64
from tilebasic.semantics.pieces import piecewise
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import NONE, Array, Data, Numeric, Term, dtype_of, shape_of


def _constant(name: str, value: Term, help: str, example: str, output: str) -> None:
    builtin("Constants", name, help, example, output, bare=True)(lambda b: value)


_constant(
    "PI", math.pi, "A circle's circumference over its diameter.", "PRINT PI", "3.14159265358979"
)
_constant("INF", math.inf, "Infinity.", 'PRINT MAX(-INF, 2); " "; 1 / 0 = INF', "2 TRUE")
_constant("NAN", math.nan, "Not a number. It equals nothing.", "PRINT NAN = NAN", "FALSE")
_constant("TRUE", True, "The BOOL that counts as 1.", "PRINT TRUE + TRUE", "2")
_constant("FALSE", False, "The BOOL that counts as 0.", "PRINT NOT FALSE", "TRUE")
_constant(
    "NONE",
    NONE,
    "The value of an optional argument that was not given. GIVEN tests for it.",
    "PRINT GIVEN(NONE)",
    "FALSE",
)


@builtin("Make", "ZEROS(shape…)", "F32 zeros.", "PRINT ZEROS(2, 3)", "0  0  0\n0  0  0")
def zeros(b: Builder, *shape: Term) -> Array | Data:
    extents = b.extents(shape)
    return b.zeros(extents, F32) if extents else b.convert(0, F32)


@builtin("Make", "ONES(shape…)", "F32 ones.", "PRINT ONES(3)", "1  1  1")
def ones(b: Builder, *shape: Term) -> Data:
    return _filled(b, b.convert(1, F32), shape)


@builtin(
    "Make",
    "FULL(value, shape…)",
    "An array or tile filled with one value, in that value's type.",
    'PRINT FULL(7, 3); " "; TYPEOF(FULL(F16(7), 3))',
    "7  7  7 F16",
)
def full(b: Builder, value: Term, *shape: Term) -> Data:
    return _filled(b, b.typed(b.scalar(value, "FULL's value")), shape)


def _filled(b: Builder, number: Data, shape: tuple[Term, ...]) -> Data:
    """On the host each element has its own memory, or a kernel would be given strides of 0."""
    repeated = b.broadcast(number, b.extents(shape))
    return repeated if isinstance(repeated, Value) else repeated.copy()


@builtin("Make", "ARANGE(n)", "0, 1, … n - 1, as I64.", "PRINT ARANGE(4)", "0  1  2  3")
def arange(b: Builder, n: Term) -> Data:
    return b.iota(*b.extents([b.scalar(n, "ARANGE's length")], "ARANGE's length"))


_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


@builtin(
    "Make",
    "RANDOM(seed, counters)",
    "A counter-based random F32 in [0, 1) for each integer counter, the same on every device. "
    "It is the top 24 bits of the first word of Philox4x32-10, keyed by the seed's 64 bits.",
    'x = RANDOM(7, ARANGE(1000))\nPRINT ABS(MEAN(x) - 0.5) < 0.05; " "; x[5] = RANDOM(7, 5)',
    "TRUE TRUE",
)
def random(b: Builder, seed: Term, counters: Term) -> Data:
    seed, counters = b.data(seed), b.data(counters)
    b.common_shape((seed, counters))
    if dtype_of(seed).is_float or dtype_of(counters).is_float:
        raise WrongType("RANDOM's seed and counters must be integers", hint="use INT(x)")
    if b.in_kernel or not shape_of(seed) + shape_of(counters):
        return _philox(b, seed, counters)
    b.reserve(b.common_shape((seed, counters)), F32)
    arrays = (np.asarray(x if shape_of(x) else b.convert(x, U64)) for x in (seed, counters))
    return piecewise(partial(_philox, b), *arrays)


def _philox(b: Builder, seed: Numeric, counters: Numeric) -> Data:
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
    return b.map("mul", b.cast(b.map("shr", state[0], 8), F32), 2.0**-24)


def _words(b: Builder, x: Data) -> list[Data]:
    return [b.cast(x, U32), b.cast(b.map("shr", x, 32), U32)]
