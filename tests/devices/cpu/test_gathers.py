"""Gathers and scatters by data, the checks of their subscripts, and 32 x 32-bit products."""

import itertools

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.cpu.test_paths import integers
from tests.kernels.helpers import assert_equal, kernel

SOURCE = """
KERNEL Look(T(R, C), Rows(N), Columns(N), OUT Y(N))
  TILE Rows(43), Columns(43), Y(43)
  Y(BID) = T[Rows(BID), Columns(BID)]
END KERNEL

KERNEL Move(X(M), From(N), Into(N), OUT Y(M))
  TILE From(43), Into(43)
  GRID TILES(From)
  PAD X = 77, Y = 0
  Y[Into(BID)] = X[From(BID)]
END KERNEL

KERNEL Spread(X(N), OUT Y(M))
  TILE X(20) PAD 5
  GRID TILES(X)
  PAD Y = 0
  Y[3 * (BID * 20 + ARANGE(20)) - 4] = X(BID)
END KERNEL

KERNEL Hash(X(N), OUT Y(N) AS U64)
  TILE X(44), Y(44)
  wide = U64(X(BID)) * 3528531795
  Y(BID) = wide XOR U64(U32(wide SHR 32) + U32(wide)) * 7 + (wide SHR 31) + wide * 5
END KERNEL

KERNEL ByDigit(X(N), OUT Y(N) AS I64, OUT Z(N) AS I64)
  TILE X(N), Y(N), Z(N)
  Y(0) = ARGSORT(X(0) AND 32767) : Z(0) = ARGSORT(X(0) MOD 10)
END KERNEL
"""


@pytest.fixture
def kernels(cpu):
    return tb.compile(SOURCE, device=cpu)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_every_subscript_is_checked(kernels, dtype):
    table, limits = integers(5, 9), np.iinfo(dtype)
    rows, columns = (np.random.default_rng(n).integers(0, n, 101, dtype) for n in (5, 9))
    np.testing.assert_array_equal(kernels.Look(table, rows, columns), table[rows, columns])
    for place, wrong in (
        (0, 9),
        (42, -1),
        (60, limits.max),
        (100, limits.min),
        (41, limits.max - 7),
    ):
        faulty = columns.copy()
        faulty[place] = wrong
        with pytest.raises(tb.TileBasicError, match=f"range: {wrong} along axis 1"):
            kernels.Look(table, rows, faulty)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_runs_near_runs_and_lanes_outside(kernels, dtype):
    x, rng = integers(150, dtype=dtype), np.random.default_rng(0)
    run = np.arange(-5, 160)
    for index in (
        run,
        run[np.arange(165) ^ (run % 8 // 2 == 2)],
        rng.permutation(run),
        run * 2**57,
    ):
        for source, target in ((index, run), (run, index)):
            wanted, got = np.zeros((2, 150), dtype)
            values = np.where((source >= 0) & (source < 150), x[source % 150], 77)
            fits = (target >= 0) & (target < 150)
            if len(set(target[fits])) == fits.sum():
                wanted[target[fits]] = values[fits]
                kernels.Move(x, source, target, got)
                np.testing.assert_array_equal(got, wanted)


def test_a_scatter_with_a_constant_step(kernels):
    x, y = integers(60), integers(170)
    wanted = y.copy()
    wanted[2::3] = x[2:58]
    kernels.Spread(x, y)
    np.testing.assert_array_equal(y, wanted)


def test_products_of_halves(kernels):
    x = np.random.default_rng(0).integers(0, 2**32, 99, np.uint32)
    wide = x.astype(np.uint64) * 3528531795
    folded = ((wide >> 32).astype(np.uint32) + wide.astype(np.uint32)).astype(np.uint64)
    np.testing.assert_array_equal(kernels.Hash(x), wide ^ folded * 7 + (wide >> 31) + wide * 5)


@pytest.mark.parametrize("dtype", [np.uint32, np.int64])
def test_sorting_by_a_digit(device, dtype):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 50).astype(dtype)
    wanted = [np.argsort(key, kind="stable") for key in (x & 32767, x % 10)]
    np.testing.assert_array_equal(tb.compile(SOURCE, device=device).ByDigit(x), wanted)


def test_a_short_loop_of_every_length_and_where_it_fails(cpu):
    text = """KERNEL K(Starts(Ends), At(Z), X(N), OUT Y(Ends - 1) AS F32)
      GRID 1
      FOR r = 0 TO Ends - 2
        total = 0.0
        FOR k = Starts[r] TO Starts[r + 1] - 1 : total += X[At[k]] : NEXT
        Y[r] = total
      NEXT
    END KERNEL"""
    sums, starts = kernel(text, cpu), np.cumsum([0, *range(20)])
    at, x = np.arange(starts[-1]) % 7, np.arange(7, dtype=np.float32)
    assert_equal(sums(starts, at, x), [at[a:b].sum() for a, b in itertools.pairwise(starts)])
    for place in (0, 11, 12, 18):
        wrong = at.copy()
        wrong[starts[-2] + place] = 100 + place
        with pytest.raises(tb.TileBasicError, match=f"out of range: {100 + place}"):
            sums(starts, wrong, x)
