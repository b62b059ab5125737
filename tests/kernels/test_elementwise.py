"""Every operator and function, on every pair of each type's awkward values."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

from tests.kernels.helpers import TYPES, check_table, one_emulator

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = math.inf, math.nan
COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def pairs(values, dtype):
    values = np.array(values).astype(dtype) if dtype.kind not in "iu" else np.array(values, dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def wrapped(numbers, dtype):
    return np.array([int(number) % 2**64 for number in numbers], np.uint64).astype(dtype)


def comparisons(a, b):
    return {f"a {symbol} b": compare(a, b) for symbol, compare in COMPARISONS.items()}


@one_emulator
@pytest.mark.parametrize("name", ["I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"])
def test_integers(device, name):
    dtype = TYPES[name]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    odd = [low, low + 1, -7, -1] if low else [high // 2, high // 2 + 1, 31, 63]
    a, b = pairs([0, 1, 2, 7, 32, 64, high, *odd], dtype)
    wide = dtype if dtype.itemsize >= 4 else TYPES["I32"]
    bits = 8 * wide.itemsize

    def each(function, dtype=wide):
        return wrapped(map(function, a.tolist(), b.tolist()), dtype)

    table = {
        "a + b": each(operator.add),
        "a - b": each(operator.sub),
        "a * b": each(operator.mul),
        r"WHERE(b = 0, 0, a \ b)": each(lambda x, y: x // y if y else 0),
        "WHERE(b <> 0, a MOD b, 0)": each(lambda x, y: x % y if y else 0),
        r"a \ 8 + a \ 7": each(lambda x, _: x // 8 + x // 7),
        "a MOD 8 + 8 * (a MOD 7)": each(lambda x, _: x % 8 + 8 * (x % 7)),
        "a ^ 3": each(lambda x, _: x**3),
        "a AND b": each(operator.and_),
        "a OR b": each(operator.or_),
        "a XOR b": each(operator.xor),
        "NOT a": each(lambda x, _: ~x, dtype),
        "a SHL b": each(lambda x, y: x << y if 0 <= y < bits else 0),
        "a SHR b": each(lambda x, y: x >> (y if 0 <= y < bits else bits)),
        "-a": each(lambda x, _: -x, dtype),
        "ABS(a)": each(lambda x, _: abs(x), dtype),
        "SGN(a)": each(lambda x, _: (x > 0) - (x < 0)),
        "MIN(a, b)": np.minimum(a, b),
        "MAX(a, b)": np.maximum(a, b),
        "CLAMP(a, 2, 40)": np.clip(a, 2, 40),
        "WHERE(a > 3, a, b)": np.where(a > 3, a, b),
        "a / b": a.astype(np.float32) / b.astype(np.float32),
    }
    check_table(device, {"a": a, "b": b}, table | comparisons(a, b), rtol=1e-5)


@one_emulator
def test_truth_values(device):
    a, b = pairs([False, True], TYPES["BOOL"])
    table = {
        "a AND b": a & b,
        "a OR b": a | b,
        "a XOR b": a ^ b,
        "NOT a": ~a,
        "a + b": np.int32([0, 1, 1, 2]),
        "a - b": np.int32([0, -1, 1, 0]),
        "a * 2.5": np.float32([0, 0, 2.5, 2.5]),
        "MIN(a, b)": a & b,
        "MAX(a, b)": a | b,
        "WHERE(a, b, NOT b)": a == b,
    }
    check_table(device, {"a": a, "b": b}, table | comparisons(a, b))


@pytest.mark.parametrize("name", ["F8E4M3", "F8E5M2", "F16", "BF16", "F32", "F64"])
def test_float_arithmetic_is_exact(device, name):
    dtype = TYPES[name]
    limits = ml_dtypes.finfo(dtype)
    extremes = [float(limits.max), float(limits.smallest_subnormal)]
    a, b = pairs([0.0, -0.0, 0.1, 0.5, 1.5, -2.5, -7, INF, -INF, NAN, *extremes], dtype)
    x, y = (v.astype(np.float64 if name == "F64" else np.float32) for v in (a, b))
    table = {
        "a + b": x + y,
        "a - b": x - y,
        "a * b": x * y,
        "-a": (-x).astype(dtype),
        "ABS(a)": abs(x).astype(dtype),
        "MIN(a, b)": np.minimum(x, y).astype(dtype),
        "MAX(a, b)": np.maximum(x, y).astype(dtype),
        "CLAMP(a, -1, 1)": np.clip(x, -1, 1).astype(dtype),
        "WHERE(b > 0, a, b)": np.where(y > 0, x, y).astype(dtype),
        "FLOOR(a)": np.floor(x),
        "CEIL(a)": np.ceil(x),
        "ROUND(a)": np.rint(x),
        "ISNAN(a)": np.isnan(x),
        "SGN(WHERE(ISNAN(a), 0, a))": np.sign(np.nan_to_num(x)),
        "INT(CLAMP(WHERE(ISNAN(a), 0, a), -8, 8))": np.int64(
            np.floor(np.nan_to_num(x).clip(-8, 8))
        ),
    }
    check_table(device, {"a": a, "b": b}, table | comparisons(x, y))


MATHS = {
    "SQR": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "EXP": np.exp,
    "EXP2": np.exp2,
    "LOG": np.log,
    "LOG2": np.log2,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "ATN": np.arctan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "TANH": np.tanh,
    "ERF": np.vectorize(math.erf),
}
ACCURACY = {"F32": {"rtol": 1e-5, "atol": 1e-6}, "F64": {"rtol": 1e-13, "atol": 1e-15}}


@one_emulator
@pytest.mark.parametrize("name", ["F32", "F64"])
def test_maths_of_one_value(device, name):
    sizes = [0, 1e-40, 1e-20, 1e-4, 0.5, 1, 1.0001, 30, 87, 88.5, 100, 700, 1e5, 1e10, 1e30, INF]
    values = [NAN, *sizes, *(-size for size in sizes), *np.linspace(-9.9, 9.7, 95)]
    a = np.array(values, TYPES[name])
    table = {f"{text}(a)": f(a.astype(np.float64)).astype(a.dtype) for text, f in MATHS.items()}
    check_table(device, {"a": a}, table, **ACCURACY[name])


@one_emulator
@pytest.mark.parametrize("name", ["F32", "F64"])
def test_maths_of_two_values(device, name):
    a, b = pairs([0.0, 0.3, 1, -1, 2, -3, -2.5, 1000.7, INF, -INF, NAN], TYPES[name])
    x, y = a.astype(np.float64), b.astype(np.float64)
    table = {
        "a / b": x / y,
        "a ^ b": x**y,
        "a ^ 2": x * x,
        "a ^ -1": 1 / x,
        "a MOD b": np.mod(x, y),
        "ATAN2(a, b)": np.arctan2(x, y),
    }
    table = {text: value.astype(a.dtype) for text, value in table.items()}
    check_table(device, {"a": a, "b": b}, table, **ACCURACY[name])


@one_emulator
def test_small_results_keep_their_digits(device):
    a = np.float32([1e-30, 1e-8, 1e-3, 0.05, -1e-5])
    b = np.float32([-80, -60.3, -30, -10.5, -85])
    table = {"EXP(b)": np.exp(b), "EXP2(b)": np.exp2(b), "SQR(ABS(a))": np.sqrt(abs(a))}
    table |= {"a / 3E20": a / np.float32(3e20), "1 / (b * 3E36)": 1 / (b * np.float32(3e36))}
    check_table(device, {"a": a, "b": b}, table, rtol=1e-5, atol=1e-44)


@one_emulator
def test_mixed_types(device):
    inputs = {
        "h": np.float16([1.5, 60000]),
        "g": np.array([2, 256], ml_dtypes.bfloat16),
        "u": np.uint32([4_000_000_000, 1]),
        "i": np.int32([-1, -2]),
        "c": np.uint8([200, 255]),
        "d": np.float64([0.1, 1e300]),
    }
    table = {
        "h + g": [3.5, 60256.0],
        "h + h": [3.0, 120000.0],
        "u + i": [3_999_999_999, -1],
        "u > i": [True, True],
        "c + c": [400, 510],
        "c * 0.5": [100.0, 127.5],
        "i * d": [-0.1, -2e300],
        "i / 4": [-0.25, -0.5],
        "EXP2(i * 0)": [1.0, 1.0],
    }
    check_table(device, inputs, table)


@one_emulator
def test_scalars(device):
    inputs = {"i": -7, "j": 2, "big": 2**40 + 3, "x": 0.1, "yes": True, "h AS F16": 1.5}
    inputs |= {"small AS I8": -128, "top AS U64": 2**64 - 1, "t": np.float32([3, 7])}
    table = {
        r"i \ j": -4,
        "i MOD j": 1,
        r"big \ i": (2**40 + 3) // -7,
        "big MOD i": (2**40 + 3) % -7,
        "big * big": wrapped([(2**40 + 3) ** 2], np.int64),
        "big SHR j": 2**38,
        "INT(i / j)": -4,
        "i / j": -3.5,
        "MAX(i, j) * ABS(i)": 14,
        "yes AND i < j": True,
        "NOT yes OR i > j": False,
        "h * j": np.float32(3),
        "small - 1": np.int32(-129),
        "top SHR 1": np.uint64(2**63 - 1),
        "t * x": np.float32([3, 7]) * np.float32(0.1),
        "t[1] / t[0]": np.float32(7) / np.float32(3),
    }
    check_table(device, inputs, table)


@one_emulator
def test_bitcasts(device):
    patterns = np.uint64([0, 1 << 63, 0x3FF0_3F80_3C00_3838, 0x0123_4567_89AB_0DEF, 0x7F80_0000])
    groups = {
        "c": ("U8", "I8", "F8E4M3", "F8E5M2"),
        "s": ("U16", "I16", "F16", "BF16"),
        "w": ("U32", "I32", "F32"),
        "q": ("U64", "I64", "F64"),
    }
    inputs = {name: patterns.astype(TYPES[kinds[0]]) for name, kinds in groups.items()}
    table = {}
    for name, (unsigned, *others) in groups.items():
        for other in others:
            table[f"BITCAST({name}, {other})"] = inputs[name].view(TYPES[other])
            table[f"BITCAST(BITCAST({name}, {other}), {unsigned})"] = inputs[name]
    check_table(device, inputs, table)
