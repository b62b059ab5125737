"""Atomics that are totalled, assignments to parts of tiles, and loops that lose their masks."""

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.cpu.test_paths import integers

SOURCE = """
KERNEL Deposit(At(N), W(N, 3), OUT Sums(R, 3), OUT Counts(R) AS I32, OUT Most(R), fails = -1)
  TILE At(100), W(100, 3)
  GRID TILES(At)
  PAD Sums = 0, Counts = 0, Most = 0
  ASSERT BID <> fails, "stop"
  ATOMIC_ADD(Sums[At(BID), _], W(BID, 0))
  FOR i = BID * 100 TO MIN(N, BID * 100 + 100) - 1
    ATOMIC_ADD(Counts[At[i]], 1) : ATOMIC_MAX(Most[At[i]], W[i, 0])
  NEXT
END KERNEL

KERNEL LastBlock(X(N), OUT Bins(2, 4) AS I32, OUT Done(1) AS I32, OUT Seen(2, 4) AS I32)
  TILE X(128)
  GRID TILES(X)
  ATOMIC_ADD(Bins[X(BID) AND 1, X(BID) MOD 4], 1)
  IF ATOMIC_ADD(Done[0], 1) = BLOCKS - 1 THEN Seen[_, _] = Bins[_, _]
END KERNEL

KERNEL TwoWays(OUT Y(1) AS I32)
  GRID 1
  FOR i = 1 TO 50 : ATOMIC_ADD(Y[0], 3) : ATOMIC_MIN(Y[0], 40) : NEXT
END KERNEL

KERNEL Sweep(X(M, N), OUT Y(M, N), steps)
  TILE X(20, 24), Y(20, 24)
  t = X(BID(0), BID(1))
  FOR j = 0 TO steps - 1
    c = t[_, j]
    t = t - COLUMN(c) * (ARANGE(24) MOD 2)
    t[_, j] = c + 1
    t[j, _] = t[j, _] * 2
    t[19 - j, j] += 5
  NEXT
  Y(BID(0), BID(1)) = t - MAX(t)
END KERNEL

KERNEL Tally(X(N), OUT Y(300) AS I32)
  GRID 1
  DIM counts(300) AS I32
  FOR i = 0 TO N - 1
    counts[X[i]] += 1
    counts = WHERE(ARANGE(300) = X[i] + 290, -counts, counts)
  NEXT
  Y[_] = counts
END KERNEL

KERNEL Ragged(Starts(M), X(N), OUT Y(M - 1) AS F32)
  GRID M - 1
  VIEW Row = X[Starts[BID] TO Starts[BID + 1] - 1]
  TILE Row(6) PAD 100
  acc = 0
  FOR s = 0 TO TILES(Row, 0) - 1 : acc += Row(s) + SHIFTED(Row(s), -2) : NEXT
  Y[BID] = SUM(acc)
END KERNEL
"""


@pytest.fixture
def kernels(cpu):
    return tb.compile(SOURCE, device=cpu)


def test_totals_of_each_thread(kernels):
    for rows, count in ((10, 200_010), (5000, 30_010), (5000, 210), (600_010, 30_010)):
        at, w = np.random.default_rng(rows).integers(-2, rows + 2, count), integers(count, 3)
        got = np.ones((rows, 3), "f4"), np.ones(rows, "i4"), np.ones(rows, "f4")
        sums, counts, most = (array.copy() for array in got)
        kernels.Deposit(at, w, *got)
        at, w = (array[(at >= 0) & (at < rows)] for array in (at, w))
        np.add.at(sums, at, w), np.add.at(counts, at, 1), np.maximum.at(most, at, w[:, 0])
        for array, wanted in zip(got, (sums, counts, most), strict=True):
            np.testing.assert_array_equal(array, wanted)


def test_blocks_before_a_failure_are_counted_and_leave_nothing_behind(kernels):
    at, w = np.arange(1010) // 101, integers(1010, 3)
    for fails in (6, -1):
        got = np.zeros((10, 3), "f4"), np.zeros(10, "i4"), np.zeros(10, "f4")
        if fails < 0:
            kernels.Deposit(at, w, *got, fails)
        else:
            with pytest.raises(tb.TileBasicError, match="stop"):
                kernels.Deposit(at, w, *got, fails)
        assert got[1][:5].tolist() == [101] * 5


def test_updates_that_can_be_seen_are_not_put_off(kernels):
    x = np.random.default_rng(0).integers(0, 99, 50_000)
    wanted = np.zeros((2, 4), int)
    np.add.at(wanted, (x & 1, x % 4), 1)
    np.testing.assert_array_equal(kernels.LastBlock(x)[2], wanted)
    assert kernels.TwoWays().tolist() == [40]


def test_rows_columns_and_elements_of_a_carried_tile(kernels):
    x = integers(45, 50, dtype=np.float64)
    wanted = tb.compile(SOURCE, device="reference").Sweep(x, 7)
    t = x[20:40, :24].copy()
    for j in range(7):
        c = t[:, j].copy()
        t -= c[:, None] * (np.arange(24) % 2)
        t[:, j] = c + 1
        t[j] *= 2
        t[19 - j, j] += 5
    np.testing.assert_array_equal(wanted[20:40, :24], t - t.max())
    np.testing.assert_array_equal(kernels.Sweep(x, 7), wanted)


def test_a_local_array(kernels):
    x, wanted = np.random.default_rng(0).integers(0, 300, 5000), np.zeros(600, int)
    for at in x:
        wanted[at] += 1
        wanted[at + 290] *= -1
    np.testing.assert_array_equal(kernels.Tally(x), wanted[:300])


def test_short_tiles_at_both_edges(kernels):
    starts = np.cumsum([0, 1, 6, 0, 13, 5])
    x = integers(starts[-1])
    rows = (
        np.pad(row, (2, -len(row) % 6), constant_values=100) for row in np.split(x, starts[1:-1])
    )
    assert kernels.Ragged(starts, x).tolist() == [(row[2:] + row[:-2]).sum() for row in rows]
