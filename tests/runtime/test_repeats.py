"""A launch that a program repeats skips most steps, but must see every change."""

import gc
import weakref

import numpy as np

import tilebasic as tb
from tests.kernels.helpers import one_emulator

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


def test_a_repeat_keeps_no_array_alive():
    source = "SUB Thrice(X, Y)\nFOR t = 1 TO 3 : Add(X, Y, RND) : NEXT\nEND SUB"
    program, x = tb.compile(ADD + source, device="cpu"), np.ones(5)
    program.Thrice(x, np.ones(5))
    watched, x = weakref.ref(x), None
    gc.collect()
    assert watched() is None
