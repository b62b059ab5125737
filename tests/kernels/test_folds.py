"""Reductions, scans and sorting."""

import numpy as np
import pytest

from tests.kernels.helpers import (
    TYPES,
    assert_equal,
    check_table,
    floats,
    integers,
    is_float,
    kernel,
    one_emulator,
)

pytestmark = one_emulator

FUNCTIONS = """
FUNCTION Later(x, y)
  RETURN WHERE(y <> 0, y, x)
END FUNCTION

FUNCTION Affine(scale1, shift1, scale2, shift2)
  RETURN scale1 * scale2, shift1 * scale2 + shift2
END FUNCTION

FUNCTION Larger(x, y)
  IF ABS(y) > ABS(x) THEN RETURN y
  RETURN x
END FUNCTION

FUNCTION Gcd(x, y)
  FOR i = 1 TO 6
    IF y <> 0 THEN x, y = y, x MOD y
  NEXT
  RETURN x
END FUNCTION
"""


def along(axis):
    return "" if axis is None else f" ALONG {axis}"


@pytest.mark.parametrize(
    ("shape", "name"),
    [((32, 64), "F32"), ((5, 37), "I32"), ((130, 3), "F16"), ((3, 6, 10), "F64"), ((1000,), "I8")],
)
def test_named_reductions(device, shape, name):
    a = integers(*shape, low=-40, high=-1, dtype=name)  # negative, so that a stray 0 would win
    exact = a.astype(np.float64)
    table = {}
    for axis in (None, *range(len(shape))):
        keep = {"axis": axis, "keepdims": axis is not None}
        table[f"SUM(a{along(axis)})"] = exact.sum(**keep)
        table[f"MAX(a{along(axis)})"] = a.max(**keep)
        table[f"MIN(-a{along(axis)})"] = (-a).min(**keep)
        table[f"ARGMAX(a{along(axis)})"] = a.argmax(**keep)
    table["a - MAX(a ALONG -1)"] = exact - exact.max(-1, keepdims=True)
    table["MEAN(a ALONG 0)"] = exact.mean(0, keepdims=True)
    table["ARGMIN(a ALONG -1)"] = a.argmin(-1, keepdims=True)
    check_table(device, {"a": a}, table, rtol=1e-6)


def test_reductions_of_other_types(device):
    signs = integers(9, 21, low=0, high=1, dtype="I64") * 2 - 1
    flags = integers(6, 7, low=0, high=5) > 0
    big, nans = np.uint64([2**63 + 5, 3, 2**62]), np.float32([[1, np.nan, 3], [4, 5, -np.inf]])
    bytes_, halves = np.full(300, 255, np.uint8), np.full(70, 1000, TYPES["BF16"])
    table = {
        "PROD(signs ALONG 1)": signs.prod(1, keepdims=True),
        "PROD(F32(signs) * 2 ALONG 0)": (2.0 * signs).prod(0, keepdims=True),
        "SUM(signs * 2 ^ 40)": signs.sum() * 2**40,
        "ALL(flags ALONG 1)": flags.all(1, keepdims=True),
        "ANY(NOT flags ALONG 0)": (~flags).any(0, keepdims=True),
        "ALL(flags OR NOT flags)": True,
        "SUM(flags)": flags.sum(),
        "MAX(big)": big.max(),
        "MIN(big)": big.min(),
        "MAX(nans ALONG 1)": nans.max(1, keepdims=True),
        "MIN(nans ALONG 0)": nans.min(0, keepdims=True),
        "ARGMIN(nans)": 1,
        "SUM(bytes)": 76500,
        "SUM(halves)": 70000.0,
        "SUM(BROADCAST(big[1], 5, 3) ALONG 0)": np.uint64([[15, 15, 15]]),
    }
    inputs = {"signs": signs, "flags": flags, "big": big, "nans": nans}
    check_table(device, inputs | {"bytes": bytes_, "halves": halves}, table)


@pytest.mark.parametrize(("shape", "name"), [((16, 64), "F32"), ((7, 45), "I64"), ((700,), "U8")])
def test_named_scans(device, shape, name):
    a = integers(*shape, low=0, high=200, dtype=name)
    signs = np.where(a > 20, 1, -1)
    table = {"CUMSUM(a)": np.cumsum(a, -1, np.float64)}
    for axis in range(len(shape)):
        table[f"CUMSUM(a + 1 ALONG {axis})"] = np.cumsum(a + 1.0, axis, np.float64)
        table[f"CUMPROD(WHERE(a > 20, 1, -1) ALONG {axis})"] = np.cumprod(signs, axis)
    check_table(device, {"a": a}, table)


def running(function, tiles, axis):
    """A scan, one element after another."""
    rows = list(zip(*(np.moveaxis(tile, axis, 0) for tile in tiles), strict=True))
    totals = [rows[0]]
    for row in rows[1:]:
        totals.append(function(*totals[-1], *row))
    return [np.stack(parts, axis) for parts in zip(*totals, strict=True)]


@pytest.mark.parametrize(("shape", "axis"), [((8, 64), 1), ((37, 6), 0), ((300,), 0)])
def test_functions_that_do_not_commute(device, shape, axis):
    sparse = integers(*shape) * (integers(*shape, seed=1) > 4)
    scale, shift = integers(*shape, seed=2) | 1, integers(*shape, seed=3)
    with np.errstate(over="ignore"):
        scales, shifts = running(lambda a, b, c, d: (a * c, b * c + d), [scale, shift], axis)
    (later,) = running(lambda x, y: (np.where(y != 0, y, x),), [sparse], axis)
    (larger,) = running(lambda x, y: (np.where(abs(y) > abs(x), y, x),), [shift], axis)
    table = {
        f"SCAN(Later, sparse ALONG {axis})": later,
        f"REDUCE(Later, sparse ALONG {axis})": later.take([-1], axis),
        "REDUCE(Later, sparse)": sparse[sparse != 0][-1],
        f"REDUCE(Larger, shift ALONG {axis})": larger.take([-1], axis),
        "scales": scales,
        "shifts": shifts,
        "lastShift": shifts.take([-1], axis),
    }
    before = f"""
      scales, shifts = SCAN(Affine, scale, shift ALONG {axis})
      lastScale, lastShift = REDUCE(Affine, scale, shift ALONG {axis})
    """
    inputs = {"sparse": sparse, "scale": scale, "shift": shift}
    check_table(device, inputs, table, before=before, definitions=FUNCTIONS)


def test_a_function_with_a_loop(device):
    a = integers(3, 5, low=1, high=4) * np.int32([[2], [3], [5]])
    table = {"REDUCE(Gcd, a ALONG 1)": np.gcd.reduce(a, 1, keepdims=True)}
    check_table(device, {"a": a}, table, definitions=FUNCTIONS)


def test_sorting_is_stable_with_nan_last(device):
    a = np.round(floats(3, 21) * 2)
    a[0, [2, 9]], a[1, 4], a[1, 5], a[2, 0] = np.nan, np.inf, -np.inf, np.nan
    table = {"SORT(a)": np.sort(a), "ARGSORT(a)": np.argsort(a, kind="stable")}
    check_table(device, {"a": a}, table)


def test_sorting_integers_along_any_axis(device):
    a, v = integers(6, 4, dtype="I8"), integers(128, dtype="I64") * 2**35
    table = {"ARGSORT(a ALONG 0)": np.argsort(a, 0, kind="stable"), "SORT(v)": np.sort(v)}
    check_table(device, {"a": a, "v": v}, table)


@one_emulator
def test_sorting_every_type_to_its_limits(device):
    inputs, table = {}, {}
    for name, dtype in TYPES.items():
        bits = np.random.default_rng(1).integers(0, 256, 6 * dtype.itemsize, np.uint8)
        if is_float(dtype):
            ends = [np.nan, -np.inf, 0.0, -0.0, -np.nan]
        else:
            ends = [1, 0] if name == "BOOL" else [np.iinfo(dtype).max, np.iinfo(dtype).min]
        x = np.concatenate(
            [
                np.array(ends, object).astype(dtype),
                (bits % 2 if name == "BOOL" else bits).view(dtype),
            ]
        )
        order = np.argsort(np.float64(x) if is_float(dtype) else x, kind="stable")
        inputs[f"a{name}"] = x
        table |= {f"ARGSORT(a{name})": order, f"SORT(a{name})": x[order]}
    check_table(device, inputs, table)


@pytest.mark.parametrize("dtype", ["F32", "I64"])
def test_sorting_a_large_tile(device, dtype, monkeypatch):
    monkeypatch.setattr("tilebasic.check.composites._MOST_UNROLLED_COMPARISONS", 0)
    a = integers(130, 7, dtype=dtype)
    check_table(device, {"a": a}, {"ARGSORT(a)": np.argsort(a, kind="stable")})


def test_a_sum_of_products_is_one_number_for_the_whole_block(device):
    """The products cancel, but for a rounding that a fused multiply-add may or may not keep."""
    source = """
    KERNEL Sign(A(32), B(32), OUT C(32))
      GRID 1
      C[_] = SGN(SUM(A[_] * B[_]))
    END KERNEL
    """
    a, b = np.zeros((2, 32), np.float32)
    a[:2], b[:2] = 1 + 2**-12, (1 + 2**-12, -1 - 2**-12)
    assert len(set(kernel(source, device)(a, b))) == 1


@pytest.mark.devices("cpu", "sm_90a", "gpu")
@pytest.mark.parametrize(
    "body",
    [
        "t = RESHAPE(ARANGE(10), 2, 5) : RETURN (TRANSPOSE(t)[a MOD 5, a \\ 5] + b) MOD 10",
        "t = WHERE(ARANGE(40) = 33, a, 0) : t[2] = b : RETURN CUMSUM(t)[39] MOD 10",
        "t = ARANGE(3) * 0\nFOR i = 1 TO b : t += ARANGE(3) : NEXT\n"
        "IF a > 0 THEN t += COLUMN(ARANGE(3) * a)[_, 0]\nRETURN SUM(t) \\ 3 MOD 10",
    ],
)
def test_tiles_inside_a_combiner(body, device):
    text = f"""
        KERNEL K(X(N), OUT Y(N))
          TILE X(64), Y(64)
          Y(0) = SCAN(AddDigits, X(0))
        END KERNEL
        FUNCTION AddDigits(a, b)
          {body}
        END FUNCTION
    """
    x = np.arange(50) ** 2 % 10
    assert_equal(kernel(text, device)(x), np.cumsum(x) % 10)
