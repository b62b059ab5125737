"""Thread kernels on every device, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import TYPES, assert_equal, floats, integers, kernel

LADDER = Path(__file__).parents[2] / "programs" / "ladder.tbas"
pytestmark = pytest.mark.devices("reference", "sm_90a", "gpu")


def thread_kernel(device, parameters, threads, body, grid=1):
    lines = [f"THREAD KERNEL K({parameters})", f"GRID {grid}", f"THREADS {threads}", body]
    return kernel("\n".join([*lines, "END KERNEL"]), device)


@pytest.mark.devices("cpu", "sm_80", "gpu")
@pytest.mark.parametrize("rung", ["ByElement", "BySharedTiles", "ByRegisterTiles", "ByTiles"])
def test_ladder(device, rung):
    a, b = integers(37, 21, dtype="F32"), integers(21, 70, dtype="F32")
    assert_equal(getattr(tb.load(LADDER, device=device), rung)(a, b), a @ b)


def test_tid_runs_fastest_along_axis_0(device):
    body = "Y[BID, TID(2), TID(1), TID(0)] = 100 * BID + TID"
    y = thread_kernel(device, "OUT Y(2, 2, 3, 7) AS I64", "7, 3, 2", body, grid=2)()
    assert_equal(y.reshape(2, 42), np.add.outer([0, 100], np.arange(42)))


def test_threads_take_their_own_ways(device):
    body = """
      n = X(TID) : steps = 0 : total = 0
      WHILE n <> 1
        n = WHERE(n MOD 2 = 0, n \\ 2, 3 * n + 1) : steps += 1
      WEND
      FOR i = TID TO 40 STEP 3
        IF i = 30 THEN EXIT FOR
        total += i
      NEXT
      IF TID MOD 5 = 4 THEN EXIT KERNEL
      Y(TID) = steps * 1000 + total"""

    def expected(t):
        n, steps, counts = t + 1, 0, range(t, 41, 3)
        while n != 1:
            n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
        return (t % 5 != 4) * (steps * 1000 + sum(i for i in counts if 30 not in counts or i < 30))

    y = thread_kernel(device, "X(M), OUT Y LIKE X", 50, body)(np.arange(1, 51))
    assert_equal(y, list(map(expected, range(50))))


@pytest.mark.parametrize("threads", [64, 20])
def test_tree_sum_in_shared_memory(device, threads):
    body = f"""
      SHARED S({threads})
      S[TID] = X[BID, TID]
      half = NEXTPOW2({threads}) \\ 2
      WHILE half > 0
        SYNC
        IF TID < half AND TID + half < {threads} THEN S[TID] += S[TID + half]
        half = half \\ 2
      WEND
      IF TID = 0 THEN Y[BID] = S[0]"""
    x = integers(3, threads, dtype="F32")
    assert_equal(thread_kernel(device, "X(M, N), OUT Y(M)", threads, body, "M")(x), x.sum(1))


def test_sync_under_conditions_that_only_turn_out_uniform(device):
    body = """
      SHARED S(64) AS I64
      v = TID
      IF Laps[BID] < 9 THEN
        FOR lap = 1 TO Laps[BID]
          S[TID] = v : SYNC
          v = S[(TID + 33) MOD 64] : SYNC
        NEXT
      END IF
      Y[BID, TID] = v + 100 * BID"""
    y = thread_kernel(device, "Laps(M), OUT Y(M, 64)", 64, body, "M")(np.array([0, 3, 9]))
    t = np.arange(64)
    assert_equal(y, [t, (t + 99) % 64 + 100, t + 200])


@pytest.mark.parametrize("dtype", ["F64", "F16", "BOOL"])
def test_shuffle(device, dtype):
    body = """
      Y[0, TID] = SHUFFLE(X[TID], TID + 1)
      IF TID >= 32 AND TID < 48 THEN
        v = X[TID]
        FOR i = 0 TO TID \\ 8 - 4 : v = SHUFFLE(v, TID XOR 1) : NEXT
        Y[1, TID] = v
      END IF"""
    x = integers(64, low=0, high=1 if dtype == "BOOL" else 99, dtype=dtype)
    expected = np.zeros((2, 64), x.dtype)
    expected[0] = np.roll(x.reshape(2, 32), -1, 1).ravel()
    expected[1, 32:48] = [*x[np.arange(32, 40) ^ 1], *x[40:48]]
    assert_equal(thread_kernel(device, "X(N), OUT Y(2, N)", 64, body)(x), expected)


@pytest.mark.parametrize("dtype", ["I32", "F32", "I8"])
def test_atomics_in_shared_and_global_memory(device, dtype):
    body = """
      SHARED Count(4) AS TYPEOF(X), Most(4) AS TYPEOF(X)
      IF TID < 4 THEN Count[TID] = 0 : Most[TID] = -99
      SYNC
      v = X[BID, TID]
      ATOMIC_ADD(Count[v MOD 4], 1)
      ATOMIC_MAX(Most[v MOD 4], v)
      SYNC
      IF TID < 4 THEN ATOMIC_ADD(Y[0, TID], Count[TID]) : ATOMIC_MAX(Y[1, TID], Most[TID])"""
    x = integers(2, 40, high=50)
    y = thread_kernel(device, "X(M, N), OUT Y(2, 4)", 40, body, "M")(x.astype(TYPES[dtype]))
    assert_equal(y, [np.bincount(x.ravel() % 4), [x[x % 4 == i].max() for i in range(4)]])


def test_own_arrays_start_as_zeros_and_take_any_index(device):
    source = """
      SUB Tally(Bins, v)
        Bins[v] += 1
      END SUB
      THREAD KERNEL K(X(M, N), OUT Y(M, 5))
        GRID 1 : THREADS M
        VIEW Row = X[TID, _]
        FOR lap = 1 TO 2
          DIM Bins(5) AS I32
          FOR i = 0 TO N - 1 : Tally(Bins, Row[i]) : NEXT
          FOR i = 0 TO 4 : Y[TID, i] += Bins[i] : NEXT
        NEXT
      END KERNEL"""
    x = integers(7, 9, low=0, high=4)[::-1]
    assert_equal(kernel(source, device)(x), [2 * np.bincount(row, minlength=5) for row in x])


def test_print_comes_by_block_then_sync_then_thread(device, capsys):
    body = 'PRINT "a"; BID; TID; " "; : PRINT TID / 2; " ";\nSYNC\nIF TID = 0 THEN PRINT "end"'
    thread_kernel(device, "", 2, body, grid=2)()
    assert capsys.readouterr().out == "a00 0 a01 0.5 end\na10 0 a11 0.5 end\n"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("v = X[TID + 1]\nSYNC", "64 along axis 0 of X, whose size is 64, for thread 63"),
        ("SHARED S(63)\nS[TID] = 1\nSYNC\nv = S[0]", "63 along axis 0 of S, whose size is 63"),
        ('ASSERT TID <> 40, "no"\nv = SHUFFLE(X[TID], 8)\nSYNC', "no, for thread 40"),
        ("IF TID < 40 THEN SYNC", "only 40 of the block's 64 threads reach this SYNC"),
        ("IF TID < 32 THEN SYNC ELSE SYNC", "only 32 of the block's 64"),
        ("IF TID = 3 THEN EXIT KERNEL\nSYNC", "only 63 of"),
        ("FOR i = 0 TO TID \\ 60 : SYNC : NEXT", "only 4 of"),
        ("IF TID < 9 THEN v = SHUFFLE(X[TID], TID + 1)", "thread 8 reads lane 9"),
    ],
)
def test_failures_neither_hang_nor_spoil_the_device(device, body, words):
    x = floats(64)
    with pytest.raises(tb.TileBasicError, match=words):
        thread_kernel(device, "X(N), OUT Y(N)", 64, f"v = 0\n{body}\nY[TID] = v")(x)
    assert_equal(thread_kernel(device, "X(N), OUT Y(N)", 64, "Y[TID] = X[TID]")(x), x)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("GRID 1 : THREADS 64, 32", "64 x 32 = 2,048 threads, and the limit is 1,024"),
        ("GRID 1 : THREADS 1 : SHARED S(256, 256), T(4)", r"262,160 bytes .*S 262,144.*232,448"),
        ("GRID 1 : THREADS 1 : DIM T(100, 100)", "40,000 bytes"),
        ("GRID 1", "needs a THREADS line"),
        ("THREADS 4 : TILE X(4)", "needs a GRID line"),
        ("GRID 1 : THREADS 4 : v = TID(1)", r"no TID\(1\): THREADS has 1 axis"),
        ("GRID 1 : THREADS 4 : v = X[0 TO 3]", "one number at a time, and this is 4 elements of X"),
        ("GRID 1 : THREADS 4 : v = ARANGE(4)", "one number at a time"),
        ("GRID 1 : THREADS 4 : DIM T(2) : ATOMIC_ADD(T[0], 1)", "belongs to one thread"),
    ],
)
@pytest.mark.devices("reference")
def test_refusals(device, lines, words):
    with pytest.raises(tb.TileBasicError, match=words):
        kernel(f"THREAD KERNEL K(OUT X(N))\n{lines}\nEND KERNEL", device)(floats(8))


@pytest.mark.devices("sm_80")
def test_a_smaller_gpu_refuses_sooner(device):
    with pytest.raises(tb.TileBasicError, match=r"200,000 bytes.* on sm_80 has 166,912"):
        thread_kernel(device, "", 1, "SHARED S(50000)")()


@pytest.mark.devices("sm_90a", "gpu")
def test_a_grid_that_no_gpu_can_launch(device):
    with pytest.raises(tb.TileBasicError, match="4,294,967,296 blocks"):
        thread_kernel(device, "", 1, "", grid="65536, 65536")()


def test_a_failure_ends_the_threads_that_loop(device):
    body = "ASSERT TID <> 40\nWHILE X[0] = 0 : WEND"
    with pytest.raises(tb.TileBasicError, match="Assertion failed, for thread 40"):
        thread_kernel(device, "X(N)", 64, body)(np.zeros(1))
