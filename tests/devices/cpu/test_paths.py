"""Each fast path, on the shapes that choose it, against NumPy."""

import itertools
import tracemalloc

import numpy as np
import pytest

import tilebasic as tb
from tests.random_kernels.arrays import fenced
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.semantics.dtypes import DType

SOURCE = """
KERNEL Times(A(M, K), B(K, N), OUT C(M, N), CONST BM, CONST BK, CONST BN)
  TILE A(BM, BK), B(BK, BN), C(BM, BN)
  acc = 1
  FOR s = 0 TO TILES(A, 1) - 1
    acc = MMA(A(BID(0), s), B(s, BID(1)), acc)
  NEXT
  C(BID(0), BID(1)) = acc
END KERNEL

KERNEL Weigh(A(K), B(K, N), OUT C(N), OUT Last(64, N))
  TILE A(64), B(64, 72), C(72), Last(64, 72)
  acc = 0
  FOR s = 0 TO TILES(A, 0) - 1
    IF s <> 1 THEN acc += COLUMN(A(s)) * B(s, BID)
  NEXT
  C(BID) = SUM(acc ALONG 0)
  Last(0, BID) = CUMSUM(acc ALONG 1)
END KERNEL

KERNEL Twice(X(M, N), OUT Y(M, N))
  TILE X(2, 1030), Y(2, 1030)
  Y(BID(0), BID(1)) = X(BID(0), BID(1)) + X(BID(0), BID(1))
END KERNEL

KERNEL RowSums(X(M, N), OUT Y(M))
  TILE X(N)
  GRID M
  Y[BID] = SUM(X(BID, 0))
END KERNEL

KERNEL Butterfly(X(N), OUT Y(N), CONST Distance)
  TILE X(N), Y(N)
  t = X(0)
  Y(0) = t[ARANGE(N) XOR Distance]
END KERNEL

KERNEL Windows(X(M, N), OUT Y(P))
  TILE Y(96)
  PAD X = 99
  at = BID * 96 + ARANGE(96)
  Y(BID) = X[at \\ 50 - 1, at MOD 50 + at \\ 50 - 2]
END KERNEL

KERNEL Bins(X(N), OUT Counts(B) AS I32, OUT Most(B))
  TILE X(200) PAD -1
  GRID TILES(X)
  PAD Counts = 0, Most = 0
  ATOMIC_ADD(Counts[I32(X(BID))], 1)
  ATOMIC_MAX(Most[I32(X(BID))], F32(BID * 200 + ARANGE(200)))
END KERNEL

KERNEL Lengths(P(N, 3), OUT Y(N, 3))
  TILE P(100, 3), Y(100, 3)
  Y(BID, 0) = P(BID, 0) * SUM(P(BID, 0) ^ 2 ALONG 1) - MAX(P(BID, 0) ALONG 1)
END KERNEL

KERNEL Branchy(X(M, N), OUT Y(M, N))
  TILE X(M, N), Y(M, N)
  Y(0, 0) = SCAN(Divisor, X(0, 0) ALONG 1) + REDUCE(Divisor, X(0, 0) ALONG 0)
END KERNEL

KERNEL TwoScans(X(N), OUT Few(M), OUT All(N))
  TILE X(N), Few(N), All(N)
  sums, bests = SCAN(SumAndBest, X(0), X(0) + ARANGE(N))
  Few(0) = sums
  All(0) = bests
END KERNEL

FUNCTION SumAndBest(sum1, best1, sum2, best2)
  RETURN sum1 + sum2, MAX(best1, best2)
END FUNCTION

FUNCTION Divisor(a, b)
  FOR turn = 1 TO 9
    IF b <> 0 THEN a, b = b, a MOD b
  NEXT
  RETURN a
END FUNCTION
"""


def integers(*shape, order="C", dtype=np.float32):
    """They end at a page that may not be touched."""
    values = np.random.default_rng(shape).integers(-9, 10, shape)
    array = fenced(values.size, np.dtype(dtype), "after").reshape(shape, order=order)
    array[...] = values
    return array


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("tile", [(16, 24, 72), (1, 37, 21), (7, 40, 1)], ids=str)
def test_products_of_few_rows_and_of_many(cpu, tile, order):
    times, b = tb.compile(SOURCE, device=cpu).Times, integers(100, 156, order=order)
    for rows in (1, 2, 3, 13, 17, 35):
        a = integers(rows, 100)
        np.testing.assert_array_equal(times(a, b, *tile), a @ b + 1)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [DType.F32, DType.BF16], ids=str)
def test_edge_tiles_of_a_product_are_read_no_further_than_the_arrays(order, dtype):
    times = tb.compile(SOURCE, device="cpu").Times
    for m, k, n in np.random.default_rng(0).integers(1, 45, (60, 3)) * 2 + 1:
        a, b = integers(m, k, dtype=dtype.numpy), integers(k, n, order=order, dtype=dtype.numpy)
        c = np.empty((m, n), np.float32)
        times(a, b, c, 40, 72, 44)
        np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32) + 1)


@pytest.mark.parametrize("order", "CF")
def test_loops_on_tiles_of_either_order(cpu, order):
    a, b = integers(256), integers(256, 72, order=order)
    sums, last = tb.compile(SOURCE, device=cpu).Weigh(a, b)
    terms = (a[:, None] * b).reshape(4, 64, 72)[[0, 2, 3]].sum(0)
    np.testing.assert_array_equal(sums, terms.sum(0))
    np.testing.assert_array_equal(last, terms.cumsum(1))


@pytest.mark.parametrize(("start", "width"), [(0, 4124), (1, 4124), (0, 4123)])
def test_an_array_too_large_for_the_cache_is_written_with_no_copy(start, width):
    twice = tb.compile(SOURCE, device=CpuDevice(threads=2)).Twice
    x = np.arange(2049 * width, dtype=np.int32).reshape(2049, width)
    y = np.zeros(x.size + start, np.int32)[start:].reshape(x.shape)
    twice(x, y)
    y[:] = 0
    tracemalloc.start()
    twice(x, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (y == 2 * x).all()
    assert peak < x.nbytes / 100


@pytest.mark.parametrize("width", [4096, 5000, 4096 + 7])
def test_long_rows_are_summed_whole(cpu, width):
    x = integers(3, width)
    np.testing.assert_array_equal(tb.compile(SOURCE, device=cpu).RowSums(x), x.sum(1))


@pytest.mark.parametrize(("length", "distance"), [(256, 5), (256, 67), (100, 2)])
def test_partners_by_xor(cpu, length, distance):
    x = integers(length)
    got = tb.compile(SOURCE, device=cpu).Butterfly(x, distance)
    np.testing.assert_array_equal(got, x[np.arange(length) ^ distance])


def test_indices_that_turn_out_to_be_neighbours(cpu):
    x, y, at = integers(6, 51), np.zeros(400, np.float32), np.arange(400)
    tb.compile(SOURCE, device=cpu).Windows(x, y)
    padded = np.pad(x, [(1, 1), (2, 4)], constant_values=99)
    np.testing.assert_array_equal(y, padded[at // 50, at % 50 + at // 50])


@pytest.mark.parametrize("bins", [0, 7, 100, 101])
def test_atomics_on_few_places_and_on_many(bins):
    x, counts, most = integers(5050), np.zeros(bins, np.int32), np.zeros(bins, np.float32)
    tb.compile(SOURCE, device=CpuDevice(threads=2)).Bins(x, counts, most)
    places = [np.flatnonzero(x == number) for number in range(bins)]
    assert counts.tolist() == [found.size for found in places]
    assert most.tolist() == [found.max(initial=0) for found in places]


def test_very_short_rows(cpu):
    p = integers(250, 3)
    wanted = p * (p**2).sum(1, keepdims=True) - p.max(1, keepdims=True)
    np.testing.assert_array_equal(tb.compile(SOURCE, device=cpu).Lengths(p), wanted)


def test_a_combiner_with_a_loop_in_it():
    x = np.random.default_rng(0).choice([12, 18, 30, 36, 180], (3, 11)).astype(np.int32)
    wanted = np.gcd.accumulate(x, 1) + np.gcd.reduce(x, 0)
    np.testing.assert_array_equal(tb.compile(SOURCE, device=CpuDevice()).Branchy(x), wanted)


def test_one_result_of_a_scan_may_overhang_where_another_does_not(cpu):
    x, few, whole = integers(64), np.zeros(5, np.float32), np.zeros(64, np.float32)
    tb.compile(SOURCE, device=cpu).TwoScans(x, few, whole)
    np.testing.assert_array_equal(few, x.cumsum()[:5])
    np.testing.assert_array_equal(whole, np.maximum.accumulate(x + np.arange(64)))


@pytest.mark.parametrize("dtype", DType)
def test_a_scalar_of_any_type_arrives_whole(dtype):
    text = f"KERNEL Put(OUT Y(1), x AS {dtype})\n GRID 1\n Y[0] = x\nEND KERNEL"
    put, y = tb.compile(text, device=CpuDevice()).Put, np.zeros(1, dtype.numpy)
    for number in (-0.3, 400) if dtype.is_float else dtype.limits:
        x = np.array([number], dtype.numpy)
        put(y, x[0])
        assert y.tobytes() == x.tobytes()


def test_neighbouring_positions_are_divided_by_a_scalar():
    text = """KERNEL K(OUT Q(200) AS I64, OUT R(200) AS I64, start, by)
      TILE Q(200), R(200)
      Q(0) = (start + ARANGE(200)) \\ by : R(0) = (start + ARANGE(200)) MOD by
    END KERNEL"""
    kernel = tb.compile(text, device="cpu").K
    for start, by in itertools.product((0, -90, 2**40 + 3, 2**63 - 100), (1, 7, 64, 150, -33)):
        np.testing.assert_array_equal(kernel(start, by), np.divmod(start + np.arange(200), by))
