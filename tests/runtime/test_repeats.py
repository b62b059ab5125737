"""A launch that a program repeats is made by machine code, which must see every change."""

import gc
import weakref

import numpy as np
import pytest

import tilebasic as tb
from tests.emulator import emulated_gpu
from tests.kernels.helpers import one_emulator
from tilebasic.runtime.launcher import Launcher

ADD = """KERNEL Add(X(N), OUT Y(N), by)
  TILE X(4), Y(4)
  Y(BID) = X(BID) + by
END KERNEL
"""


@one_emulator
def test_numbers_host_writes_and_swaps_between_repeats(device):
    source = """FUNCTION Steps(X, count)
      A = X : B = X
      FOR t = 1 TO count
        Add(A, B, (t \\ 3 - 2) * 3000000000)
        IF t MOD 50 = 0 THEN B[1] = 7
        A, B = B, A
      NEXT
      RETURN A, B
    END FUNCTION"""
    a = b = np.arange(5)
    for t in range(1, 161):
        b = a + (t // 3 - 2) * 3_000_000_000
        b[1] = b[1] if t % 50 else 7
        a, b = b, a
    actual = tb.compile(ADD + source, device=device).Steps(np.arange(5), 160)
    assert [x.tolist() for x in actual] == [a.tolist(), b.tolist()]


@one_emulator
def test_one_site_meets_other_types_sizes_and_overlaps(device):
    source = """SUB Each(Xs, Ys, Bys)
      FOR t = 0 TO SIZE(Xs) - 1 : Add(Xs[t], Ys[t], Bys[t]) : PRINT ""; : NEXT
    END SUB"""
    same, wide = np.arange(6.0), np.arange(12.0)
    xs = [np.arange(5.0), np.arange(9.0), np.arange(5), wide[::2], same, np.ones(3, np.float32)]
    ys = [same if x is same else np.zeros_like(x) for x in xs]
    bys = (1.5, 2, 3, np.float32(4), 5.5, 2.0**40)
    expected = [x + by for x, by in zip(xs, bys, strict=True)]
    tb.compile(ADD + source, device=device).Each(xs, ys, bys)
    assert [y.tolist() for y in ys] == [y.tolist() for y in expected]


@one_emulator
@pytest.mark.parametrize(
    "loop",
    [
        "Add(A, B, t * 0.5) : A, B = B, A",
        "A = Add(A, by := t)",
        "Add(M[t MOD 2, TO t MOD 3], M[2, TO t MOD 3], 1)",
        'Via(A, B, "some text") : A[0] = B[1]',
        "A = Softmax(A)",
        "Second(READONLY((X, (X, 1))), A, (t, (), t / 2))",
    ],
)
def test_python_describes_only_the_first_calls(loop, device, monkeypatch):
    if not device.uses_llvm:
        pytest.skip("the arguments are described in Python")
    source = f"""SUB Via(X, Y, why$)
      Add(X, Y, LEN(why$))
    END SUB
    SUB Second(Arrays, Y, numbers)
      Add(Arrays[1][0], Y, numbers[2])
    END SUB
    SUB Steps(X, count)
      A = X : B = X : DIM M(3, 4) : PRINT "";
      FOR t = 1 TO count : {loop} : NEXT
    END SUB"""
    steps, calls, call = tb.compile(ADD + source, device=device).Steps, [], Launcher._call
    steps(np.ones(4, np.float32), 50)
    monkeypatch.setattr(Launcher, "_call", lambda *args: calls.append(1) or call(*args))
    steps(np.ones(4, np.float32), 20)
    assert len(calls) <= 3


def test_a_kernel_sees_what_the_host_has_written_and_the_host_what_it_has():
    source = """FUNCTION Steps(X)
      A = X : B = X : total = 0
      FOR t = 1 TO 60
        Add(A, B, 1) : total += B[0] : Add(B, A, 1)
        IF t MOD 7 = 0 THEN A[0] += 100
      NEXT
      RETURN total
    END FUNCTION"""
    expected = sum(2 * t - 1 + (t - 1) // 7 * 100 for t in range(1, 61))
    device = emulated_gpu("sm_80")
    assert tb.compile(ADD + source, device=device).Steps(np.zeros(2)) == expected


@one_emulator
def test_an_element_of_a_result_is_read_back(device):
    source = """KERNEL Total(X(N), OUT S(count), count = 1)
      TILE X(4) : GRID TILES(X)
      ATOMIC_ADD(S[0], SUM(X(BID)))
    END KERNEL
    FUNCTION Doubled(X)
      RETURN Total(Add(X, 1))
    END FUNCTION
    FUNCTION Totals(X, last)
      A = X : total = 0 : PRINT "";
      FOR t = 1 TO last
        Add(A, A, 1)
        total += Total(A)[0] + Doubled(A)[0] + Total(A, count := 1 + t MOD 2 - t \\ 70 * 2)[0] / 2
      NEXT
      RETURN total
    END FUNCTION"""
    totals = tb.compile(ADD + source, device=device).Totals
    assert totals(np.zeros(6), 60) == sum(6 * t * 2.5 + 6 for t in range(1, 61))
    with pytest.raises(tb.TileBasicError, match="negative size"):
        totals(np.zeros(6), 70)


def test_tuples_of_other_forms_and_lengths():
    source = """FUNCTION Last(parts)
      RETURN Add(parts[-2], parts[-1] + SIZE(parts))
    END FUNCTION
    FUNCTION Totals(X)
      total = 0 : Y = X * 2 : PRINT "";
      FOR t = 1 TO 6
        parts = (X, t)
        FOR n = 1 TO 70 STEP 23 : total += Last(parts)[0] : parts = (1,) + parts : NEXT
        FOR n = 1 TO 70 : parts = (n,) + parts : NEXT
        total += Last(parts)[0] + Last(((X, 1), Y, t))[0] + Last((X, (1,), Y, t))[0]
      NEXT
      RETURN total
    END FUNCTION"""
    expected = sum(4 * (1 + t) + 14 + (1 + t + 76) + 2 * (2 + t) + 7 for t in range(1, 7))
    assert tb.compile(ADD + source, device="cpu").Totals(np.ones(2)) == expected


def test_a_repeat_keeps_no_array_alive():
    source = "SUB Thrice(X, Y)\nFOR t = 1 TO 3 : Add(X, Y, RND) : NEXT\nEND SUB"
    program, x = tb.compile(ADD + source, device="cpu"), np.ones(5)
    program.Thrice(x, np.ones(5))
    watched, x = weakref.ref(x), None
    gc.collect()
    assert watched() is None
