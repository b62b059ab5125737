"""The less common maths functions, over the whole range of each float type."""

import math

import numpy as np
import pytest

from tests.kernels.helpers import TYPES, check_table, one_emulator

pytestmark = [one_emulator, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def whole_range(dtype):
    limits = np.finfo(dtype)
    every = np.exp(np.linspace(math.log(limits.tiny) + 1, math.log(limits.max) - 1, 90))
    near_one = 1 - 2.0 ** -np.arange(1, limits.nmant, 2)
    usual = [*np.linspace(0.01, 1.5, 40), *np.linspace(1.5, 9, 30), 26, 88, 89, 700, 710]
    sizes = np.array([0, 1, math.inf, math.nan, limits.max * 0.99, *every, *near_one, *usual])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize(("name", "tolerance"), [("F32", 1e-5), ("F64", 1e-13)])
@pytest.mark.slow
def test_relative_error(device, name, tolerance):
    dtype = TYPES[name]
    x = whole_range(dtype)
    y = np.random.default_rng(0).permutation(x)
    wide = x.astype(np.float64)
    table = {
        "LOG1P(x)": np.log1p(wide),
        "EXPM1(x)": np.expm1(wide),
        "LOG10(x)": np.log10(wide),
        "ASIN(x)": np.arcsin(wide),
        "ACOS(x)": np.arccos(wide),
        "ERFC(x)": np.vectorize(math.erfc)(wide),
        "HYPOT(x, y)": np.hypot(wide, y),
        "HYPOT(x, x / 3)": np.hypot(wide, wide / 3),
        "HYPOT(x, INF)": np.hypot(wide, math.inf),
        "HYPOT(x[9], 2) + LOG1P(x[1]) + EXPM1(x[1])": np.hypot(wide[9], 2) + np.log(2) + np.e - 1,
        "ERFC(x[1]) + ASIN(x[1]) + ACOS(x[0]) + LOG10(x[1])": np.float64(math.erfc(1) + np.pi),
    }
    table = {text: expected.astype(dtype) for text, expected in table.items()}
    table["ISINF(x)"] = np.isinf(x)
    check_table(device, {"x": x, "y": y}, table, rtol=tolerance, atol=np.finfo(dtype).tiny)
