"""Casts between every two types, against exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.kernels.helpers import TYPES, check_table, is_float

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [0, 1, 17, 19, 127, 128, 255, 257, 259, 449, 2049, 2051, 32767, 65519, 65520, 65535]
INTEGERS += [2**24 + 1, 2**24 + 2**16 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**53 + 1, 2**63 - 1]
INTEGERS += [2**63, 2**64 - 1]
# Just past a tie of BF16, by too little for F32, or even F64, to see.
INTEGERS += [2**top + 2 ** (top - 8) + 1 for top in (25, 30, 31, 37, 38, 51, 52, 60, 63)]
FLOATS = [0.0, 0.1, 0.5, 0.99, 1.5, 2.5, 17, 19, 127.5, 255.5, 256, 448, 465, 57344, 61440]
FLOATS += [65519, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64, 3.4e38, 1e300, math.inf, math.nan]
FLOATS += [2.0**-9, 1.5 * 2**-10, 2.0**-17, 1.5 * 2**-24, 1e-40, 1e-310]
# Each is just past a tie of some narrow type, by too little for F32 to see.
FLOATS += [1 + 2.0**-bit + 2.0**-40 for bit in (3, 4, 8, 11)]


def rounded(number, name):
    limits = ml_dtypes.finfo(TYPES[name])
    largest = float(limits.max)
    beyond = math.copysign(largest if name.startswith("F8") else math.inf, number)
    if number != number or number == 0:
        return number
    if math.isinf(number):
        return number if name == "F8E5M2" else beyond
    exponent = number.bit_length() if isinstance(number, int) else math.frexp(number)[1]
    spacing = Fraction(2) ** (max(exponent - 1, int(limits.minexp)) - int(limits.nmant))
    nearest = round(Fraction(number) / spacing) * spacing
    return float(nearest) if abs(nearest) <= largest else beyond


def converted(number, name):
    if name == "BOOL":
        return number != 0
    if is_float(TYPES[name]):
        return rounded(number, name)
    low, high = np.iinfo(TYPES[name]).min, np.iinfo(TYPES[name]).max
    if isinstance(number, float):
        return 0 if number != number else int(min(max(number, low), high))
    return (number - low) % (high - low + 1) + low


def samples(name):
    if name == "BOOL":
        return np.array([False, True])
    values = FLOATS if is_float(TYPES[name]) else INTEGERS
    values = [*values, *(-value for value in values)]
    if is_float(TYPES[name]):
        return np.array(values).astype(TYPES[name])
    return np.array([converted(value, name) for value in values], TYPES[name])


@pytest.mark.parametrize(
    "sources",
    ["BOOL I8 U8", "I16 U16", "I32 U32", "I64 U64", "F8E4M3 F8E5M2", "F16 BF16", "F32 F64"],
)
def test_casts(device, sources):
    inputs = {f"from{name}": samples(name) for name in sources.split()}
    table = {}
    for variable, array in inputs.items():
        numbers = (array.astype(np.float64) if is_float(array.dtype) else array).tolist()
        for name, dtype in TYPES.items():
            if dtype != array.dtype:
                table[f"{name}({variable})"] = np.array(
                    [converted(x, name) for x in numbers], dtype
                )
    check_table(device, inputs, table)
