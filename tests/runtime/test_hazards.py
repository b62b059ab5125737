"""Launches that race are refused, and arguments that overlap give NumPy's answer or an error."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.kernels.helpers import assert_equal, integers, kernel
from tilebasic.errors import Race
from tilebasic.runtime import copying

HELPERS = "SUB Put(T, x)\nT[0] = x\nEND SUB\n"


def launch(body, grid="4", word="KERNEL"):
    source = f"{word} K(X(N), OUT T(N))\nGRID {grid}\n{body}\nEND KERNEL\n{HELPERS}"
    kernel(source, "reference")(np.arange(64))


def run(text, device):
    Path("main.tbas").write_text(text)
    tb.run("main.tbas", device=device)


TILED = "TILE X(4), T(4) : "
RACES = [
    (TILED + "T[0] += SUM(X(BID))", "4"),
    (TILED + "T[0] = SUM(X(BID))", "2"),
    (TILED + "T(0) = X(BID)", "4"),
    (TILED + "T(0) += 1", "4"),
    (TILED + "T[ARANGE(4) * 2] = MAX(T[ARANGE(4) * 2], X(BID))", "4"),
    (TILED + "T(BID(0)) += X(BID(1))", "3, 2"),
    (TILED + "T(BID(1)) = X(BID)", "3, 2"),
    (TILED + "T(BID \\ 2) = X(BID)", "4"),
    (TILED + "T(BID MOD 5) += 1", "6"),
    ("T[0] = BID", "1, 1000000"),
    ("Put(T, X[BID])", "4"),
    ("T[X[0]] += 1", "4"),
    ("T[X[BID(0)]] = X[BID(1)]", "2, 2"),
    ("VIEW V = T[3 TO 9] : V[1] += 1", "4"),
    ("FOR j = 0 TO N - 1 : T[j] += X[BID] : NEXT", "4"),
    ("s = 0 : FOR j = 0 TO 3 : s += X[BID * 4 + j] : NEXT : T[0] = s", "4"),
    ("IF N > 3 THEN T[0] += 1", "4"),
    ("IF BID > 1 THEN T[0] += 1", "4"),
    ("IF BID(0) = 0 THEN T[0] += 1", "2, 2"),
    ("IF X[BID] > 1 THEN v = 1 ELSE v = 2\nT[0] = v", "4"),
]
HARMLESS = [
    (TILED + "T[0] += SUM(X(BID))", "1"),
    (TILED + "T[0] += SUM(X(BID))", "N \\ 64"),
    (TILED + "T[0] += SUM(X(BID))", "4, N - 64"),
    (TILED + "T(BID(0)) += X(BID(1))", "3, N \\ 64"),
    (TILED + "T(BID(0)) = X(BID(0))", "3, 2"),
    (TILED + "T(BID) += X(BID)", "3, 2"),
    (TILED + "T(BID \\ 2) = X(BID \\ 2)", "4"),
    (TILED + "T(BID MOD 5) += 1", "5"),
    (TILED + "T(BID XOR 1) += 1", "4"),
    (TILED + "ATOMIC_ADD(T[0], SUM(X(BID)))", "4"),
    ("T[0] = N + X[3]", "4"),
    ("T[0] = T[1] + 1", "4"),
    ("T[0] = BID - BID + (BID < 9)", "4"),
    ("T[X[BID]] += 1", "4"),
    ("T[ATOMIC_ADD(T[63], 1)] = BID", "4"),
    ("at = MIN(BID * 3, 8) : T[at TO at + 3] = X[at TO at + 3]", "4"),
    ("IF BID = 2 THEN T[0] += 1", "4"),
    ("IF BID >= 3 THEN T[0] += 1", "4"),
    ("IF BID > 0 THEN EXIT KERNEL\nT[0] += 1", "4"),
    ("IF N < 3 THEN T[0] += 1", "4"),
    ("IF X[BID] = 2 THEN T[0] = BID", "4"),
    ("FOR j = 1 TO N - 64 : T[0] += 1 : NEXT", "4"),
    ("FOR j = BID TO N - 1 STEP BLOCKS : T[j] += 1 : NEXT", "4"),
    ("j = BID : WHILE j < N : T[j] += 1 : j += BLOCKS : WEND", "4"),
    ("PAD T = 0 : T[N] += 1", "4"),
    ("PAD T = 0 : T[WHERE(BID = 1, 0, -1)] += 1", "4"),
    ("WHILE ATOMIC_CAS(T[1], 0, 1) <> 0 : WEND : T[0] += 1 : ATOMIC_SWAP(T[1], 0)", "4"),
]


@pytest.mark.parametrize(("body", "grid"), RACES)
def test_a_race_is_refused(body, grid):
    with pytest.raises(Race, match="ATOMIC_ADD") as caught:
        launch(body, grid)
    span = caught.value.span
    assert any(store in span.source.line(span.line) for store in ("T[", "T(", "V["))


@pytest.mark.parametrize(("body", "grid"), HARMLESS)
def test_no_false_alarm(body, grid):
    launch(body, grid)


def test_the_blocks_of_a_thread_kernel():
    shared = "THREADS 4 : SHARED S(4) AS I64 : S[TID] = X[BID * 4 + TID] : SYNC\n"
    for store in ("T[TID] = S[0]", "IF TID = 0 THEN T[0] += 1"):
        with pytest.raises(Race):
            launch(shared + store, word="THREAD KERNEL")
    for store in ("T[BID * 4 + TID] = S[0]", "IF TID = 0 THEN T[BID] += S[1]", "T[TID] = TID"):
        launch(shared + store, word="THREAD KERNEL")


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_race_is_judged_at_every_launch(convert):
    count = kernel("KERNEL K(OUT T(1), n)\nGRID n - 3\nT[0] += 1\nEND KERNEL", "cpu")
    total = convert(np.zeros(1))
    for _ in range(2):
        count(total, 4)
        with pytest.raises(Race):
            count(total, 5)
    assert total[0] == 2


SUMMING = """
KERNEL Total(X(N), OUT T(1))
  TILE X(4) : GRID TILES(X)
  T[0] += SUM(X(BID))
END KERNEL
DIM T(1)
"""


def test_a_race_is_refused_on_every_device(device):
    with pytest.raises(Race):
        run(SUMMING + "Total(ONES(8), T)", device=device)
    with pytest.raises(Race, match=r"blocks 0 and 1"):
        run(SUMMING + "LAUNCH Total(ONES(4), T) OVER 2", device=device)


def test_the_tools_still_run_a_race(capsys):
    twice = "SUB Twice(X, T) : Total(X, T) : Total(X, T) : END SUB\n"
    run(
        SUMMING + twice + "DEBUG Total(ONES(8), T) : TRACE Twice(ONES(8), T) : PRINT T", "reference"
    )
    out = capsys.readouterr().out
    assert "race between blocks" in out and out.endswith("24\n")


OVERLAPS = """
KERNEL Scale(X(), OUT Y LIKE X)
  TILE X(8), Y(8)
  Y(BID) = 2 * X(BID)
END KERNEL
KERNEL Flip(A(M, N), OUT B(N, M))
  TILE A(4, 4), B(4, 4)
  B(BID(0), BID(1)) = TRANSPOSE(A(BID(1), BID(0)))
END KERNEL
KERNEL Multiply(A(M, K), B(K, N), OUT C(M, N))
  TILE A(4, 4), B(4, 4), C(4, 4)
  acc = 0
  FOR s = 0 TO TILES(A, 1) - 1 : acc = MMA(A(BID(0), s), B(s, BID(1)), acc) : NEXT
  C(BID(0), BID(1)) = acc
END KERNEL
KERNEL ByRows(X(M, N), OUT Y(M, N))
  TILE X(4), Y(4) : GRID M
  FOR j = 0 TO TILES(X, 1) - 1 : Y(BID, j) = 2 * X(BID, j) : NEXT
END KERNEL
KERNEL Striding(X(), OUT Y LIKE X)
  TILE X(4), Y(4) : GRID 3
  FOR j = BID TO TILES(X, 0) - 1 STEP BLOCKS : Y(j) = 2 * X(j) : NEXT
END KERNEL
KERNEL Waiting(X(), OUT Y LIKE X)
  TILE X(4), Y(4) : GRID 3
  j = BID
  WHILE j < TILES(X, 0) : Y(j) = 2 * X(j) : j += BLOCKS : WEND
END KERNEL
KERNEL Ticketed(X(), OUT Y LIKE X, OUT Ticket(1) AS I64)
  TILE X(4), Y(4) : GRID 3
  j = ATOMIC_ADD(Ticket[0], 1)
  WHILE j < TILES(X, 0) : Y(j) = 2 * X(j) : j = ATOMIC_ADD(Ticket[0], 1) : WEND
END KERNEL
KERNEL Numbered(X(M, N), OUT Y(M, N))
  TILE X(4, 4), Y(4, 4) : GRID TILES(X, 0) * TILES(X, 1)
  i = BID \\ TILES(X, 1) : j = BID MOD TILES(X, 1)
  Y(i, j) = 2 * X(i, j)
END KERNEL
THREAD KERNEL Threaded(X(), OUT Y LIKE X)
  THREADS 32 : GRID CDIV(SIZE(X), 32)
  i = BID * 32 + TID
  IF i < SIZE(X) THEN Y[i] = 2 * X[i]
END KERNEL
KERNEL Both(X(N), OUT Y(N), OUT Z(N))
  TILE X(4), Y(4), Z(4)
  Y(BID) = X(BID) : Z(BID) = Y(BID) + 1
END KERNEL
SUB Turned(A)
  Flip(A, A)
END SUB
"""


@pytest.fixture(scope="module")
def kernels():
    return tb.compile(OVERLAPS, "reference")


@pytest.fixture
def copies(monkeypatch):
    made, copy = [], copying.launch_for
    monkeypatch.setattr(copying, "launch_for", lambda *it: made.append(it) or copy(*it))
    return made


@pytest.mark.parametrize(
    "name", ["Scale", "ByRows", "Striding", "Waiting", "Ticketed", "Numbered", "Threaded"]
)
def test_work_in_place_needs_no_copy(kernels, copies, name):
    whole, even, odd = np.s_[:], np.s_[:, ::2], np.s_[:, 1::2]
    left, right, back = np.s_[:, :5], np.s_[:, 5:], np.s_[::-1, 7:0:-1]
    for source, target in [(whole, whole), (left, left), (back, back), (even, odd), (left, right)]:
        a = integers(9, 10)
        expected = a.copy()
        expected[target] = 2 * a[source]
        getattr(kernels, name)(a[source], a[target])
        assert_equal(a, expected)
    assert not copies


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_an_input_is_read_as_it_was(device, convert):
    kernels, a, b = tb.compile(OVERLAPS, device), integers(8, 8), integers(8, 8, seed=1)
    calls = [
        (lambda x: kernels.Flip(x, x), a.T),
        (kernels.Turned, a.T),
        (lambda x: kernels.Multiply(x, convert(b), x), a @ b),
        (lambda x: kernels.Scale(x[:-1], x[1:]), np.vstack([a[:1], 2 * a[:-1]])),
    ]
    for call, expected in calls * 2:
        x = convert(a.copy())
        call(x)
        assert_equal(np.asarray(x), expected)


def test_other_views_of_one_array(kernels):
    for name in ("Scale", "Threaded"):
        for source, target in [
            (np.s_[::-1], np.s_[:]),
            (np.s_[:-1, 0], np.s_[1:, 0]),
            (np.s_[0, :9], np.s_[:, 0]),
        ]:
            a = integers(9, 10)
            expected = a.copy()
            expected[target] = 2 * a[source]
            getattr(kernels, name)(a[source], a[target])
            assert_equal(a, expected)
    a = integers(40, low=1)
    expected = 2 * a.view(np.int8)[:40]
    kernels.Scale(a.view(np.int8)[:40], a)
    assert_equal(a, expected)


@pytest.mark.parametrize("word", ["", "DEBUG "])
def test_a_program_passes_one_array_twice(word, capsys):
    text = f"A = RESHAPE(ARANGE(64), 8, 8) : B = TRANSPOSE(A)\n{word}Flip(A, A) : PRINT ALL(A = B)"
    run(OVERLAPS + text, "cpu")
    out = capsys.readouterr().out
    assert out.endswith("TRUE\n") and "race between" not in out


@pytest.mark.parametrize("name", ["ByRows", "Striding", "Waiting", "Ticketed"])
def test_reading_after_a_store_is_an_error_if_blocks_meet(kernels, name):
    a = integers(9, 10)
    with pytest.raises(Race, match="for X and Y overlap"):
        getattr(kernels, name)(a[:-1], a[1:])
    assert_equal(a, integers(9, 10))


def test_a_shift_within_each_blocks_own_row_runs_in_order(kernels, copies):
    a = integers(5, 9)
    expected = np.hstack([2 * a[:, 1:], a[:, -1:]])
    kernels.ByRows(a[:, 1:], a[:, :-1])
    assert_equal(a, expected)
    assert not copies


def test_two_outs_are_never_copied(kernels):
    x, y = integers(12), np.zeros(13, np.int32)
    kernels.Both(x, y[:12], y[:12])
    assert_equal(y[:12], x + 1)
    with pytest.raises(Race, match="for Y and Z overlap"):
        kernels.Both(x, y[:12], y[1:])


def test_a_launch_may_need_a_copy_of_every_one_of_many_inputs():
    names = [f"X{at}" for at in range(26)]
    total = tb.compile(
        f"""KERNEL Total({"(N), ".join(names)}(N), OUT Y(N))
          GRID N : Y[BID] = {"[N - 1 - BID] + ".join(names)}[N - 1 - BID]
        END KERNEL""",
        "reference",
    ).Total
    x = np.float32([1, 2, 3])
    total(*[x] * 27)
    assert x.tolist() == [78, 52, 26]
