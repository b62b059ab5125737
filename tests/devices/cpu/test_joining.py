"""Several writes from one loop nest, and loads that are read in place until they are written."""

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.cpu.test_paths import integers
from tilebasic.devices.cpu import writes

SOURCE = """
FUNCTION Costly(x)
  RETURN MAX(MIN(x, 7) * 3 - 1, x) + MAX(x, 2) * x
END FUNCTION

KERNEL Three(X(M, N), OUT A(M, N), OUT B(P, Q), OUT C(M, 2, N))
  TILE X(4, 22), A(4, 22), B(4, 22) PAD 0, C(4, 1, 22)
  i = BID(0) : j = BID(1) : t = Costly(X(i, j))
  A(i, j) = t + 1 : B(i, j) = t * 2
  C(i, 0, j) = RESHAPE(-t, 4, 1, 22) : C(i, 1, j) = RESHAPE(t - 5, 4, 1, 22)
END KERNEL

KERNEL Overlapping(X(40), OUT Y(N), gap)
  GRID 1
  t = Costly(X[_])
  Y[3 TO 42] = t : Y[gap TO gap + 39] = -t : Y[5 + ARANGE(40) * 2] = t * 3
  Y[4 TO 43] = t + Y[0 TO 39]
END KERNEL

KERNEL Rotate(OUT A(N), OUT B(N))
  TILE A(50), B(50)
  p = A(BID) : q = B(BID) : t = Costly(p)
  A(BID) = t - q : B(BID) = t + p + q
END KERNEL

KERNEL Late(OUT A(N), OUT Y(N))
  TILE A(16), Y(16)
  old = A(BID) : total = SUM(A(BID))
  FOR i = 0 TO 2 : A(BID) = A(BID) + total : NEXT
  Y(BID) = CUMSUM(old)
END KERNEL
"""


def costly(x):
    return np.maximum(np.minimum(x, 7) * 3 - 1, x) + np.maximum(x, 2) * x


@pytest.mark.parametrize("other", [None, (7, 30)], ids=["same edges", "other edges"])
def test_stores_that_share_work(cpu, other):
    three = tb.compile(SOURCE if other else SOURCE.replace("B(P, Q)", "B(M, N)"), device=cpu).Three
    for m, n in ((9, 45), (5, 39), (11, 67)):
        x, a, b, c = integers(m, n), integers(m, n), integers(*other or (m, n)), integers(m, 2, n)
        three(x, a, b, c)
        t = costly(x)
        np.testing.assert_array_equal(a, t + 1)
        np.testing.assert_array_equal(b[:m, :n], (t * 2)[: len(b), : b.shape[1]])
        np.testing.assert_array_equal(c, np.stack([-t, t - 5], 1))


def test_they_are_one_nest(monkeypatch, tmp_path):
    counts, emit = [], writes.write_jointly
    monkeypatch.setattr(writes, "write_jointly", lambda *x: counts.append(len(x[1])) or emit(*x))
    monkeypatch.setenv("TILEBASIC_CACHE", str(tmp_path))
    tb.compile(SOURCE, device="cpu").Three(integers(3, 5), B=integers(2, 7))
    assert counts == [4]


@pytest.mark.parametrize("gap", [0, 9, 43])
def test_the_later_write_wins(cpu, gap):
    x, y = integers(40), integers(90)
    wanted, t = y.copy(), costly(x)
    wanted[3:43] = t
    wanted[gap : gap + 40] = -t
    wanted[5:85:2] = t * 3
    wanted[4:44] = t + wanted[:40]
    tb.compile(SOURCE, device=cpu).Overlapping(x, y, gap)
    np.testing.assert_array_equal(y, wanted)


def test_in_place(cpu):
    a, b = integers(131), integers(131)[::-1].copy()
    wanted = costly(a) - b, costly(a) + a + b
    tb.compile(SOURCE, device=cpu).Rotate(a, b)
    np.testing.assert_array_equal((a, b), wanted)


def test_a_tile_outlives_a_write_to_its_array(cpu):
    a, y = integers(48), integers(48)
    rows = a.reshape(3, 16).copy()
    tb.compile(SOURCE, device=cpu).Late(a, y)
    np.testing.assert_array_equal(a, (rows + 3 * rows.sum(1, keepdims=True)).ravel())
    np.testing.assert_array_equal(y, rows.cumsum(1).ravel())
