"""CONTINUE, and tuples that are carried round loops and out of branches."""

import numpy as np
import pytest

import tilebasic as tb
from tests.absence.helpers import check
from tests.check.helpers import failure, in_kernel, lowered, ops_of, printed
from tests.kernels.helpers import assert_equal, floats, one_emulator
from tilebasic.ir import ops

SKIPPING = """
total = 0 : k = 0
FOR i = 0 TO n
  IF i MOD 3 = 0 THEN CONTINUE FOR
  k = 0
  WHILE k < 5
    k += 1
    IF k = 2 THEN CONTINUE WHILE
    IF i + k = 9 THEN CONTINUE FOR
    FOR j = 0.5 TO 3
      IF j < 1 THEN CONTINUE FOR
      IF j > 2 AND k = 4 THEN CONTINUE WHILE
      total += 1
    NEXT
    total += 10 * k
  WEND
  IF i = 398 THEN EXIT FOR
  total += 1000
NEXT
"""


def skipping(n):
    total = 0
    for i in (i for i in range(min(n, 398) + 1) if i % 3):
        for k in (1, 3, 4, 5):
            if i + k == 9:
                break
            total += 1 if k == 4 else 2 + 10 * k
        else:
            total += 1000 * (i != 398)
    return total


@one_emulator
@pytest.mark.parametrize("kind", ["", "THREAD"])
def test_continue_in_a_kernel(device, kind):
    heading = f"{kind} KERNEL K(OUT Y(1) AS I64, n)\nGRID 1\n{'THREADS 1' if kind else ''}"
    source = f"{heading}\n{SKIPPING}\nY[0] = total\nEND KERNEL"
    assert tb.compile(source, device=device).K(10) == skipping(10)


def test_continue_on_the_host_even_once_it_is_translated():
    assert printed(f"n = 500\n{SKIPPING}\nPRINT total") == str(skipping(500))


def test_a_loop_that_continues_is_still_counted():
    source = "KERNEL K(OUT Y(N))\nGRID 1\nFOR i = 0 TO N - 1\nIF i = 2 THEN CONTINUE FOR\nY[i] = 1"
    result = lowered(f"{source}\nNEXT\nEND KERNEL", Y=np.zeros(5, "f"))
    assert (len(ops_of(result, ops.For)), ops_of(result, ops.While)) == (1, [])


def test_continue_needs_its_loop():
    text = "WHILE 1 : CONTINUE FOR : WEND"
    assert failure(text).message == "CONTINUE FOR is not inside a FOR"


@one_emulator
@pytest.mark.slow
def test_online_softmax_with_its_state_in_a_tuple(device):
    source = """
    FUNCTION Absorb(state, x)
      best, total = state
      top = MAX(best, MAX(x ALONG 1))
      RETURN top, total * EXP(best - top) + SUM(EXP(x - top) ALONG 1)
    END FUNCTION
    KERNEL K(X(M, N), OUT Y(M))
      TILE X(4, 8), Y(4)
      state = (-INF, 0)
      FOR s = 0 TO TILES(X, 1) - 1 : state = Absorb(state, X(BID, s)) : NEXT
      Y(BID) = state[0] + LOG(state[1])
    END KERNEL
    """
    x = floats(6, 21) - 50
    expected = np.log(np.exp(x.astype(float)).sum(1))
    assert_equal(tb.compile(source, device=device).K(x), expected, 1e-5)


X = -np.arange(1, 11, dtype=np.float32)
LAST = "TILES(X, 0) - 1"
CARRIED = {
    f"""t = (-INF, (1, "name", 2))
    FOR s = 0 TO {LAST} : t = (MAX(t[0], X(s)), (t[1][0] * X(s), "name", 2)) : NEXT
    R[_] = CAT(t[0], t[1][0], ZEROS(t[1][2]))""": [-1, -2, -3, -4, -45, -120, 21, 32, 0, 0],
    """t = (X(0), 1)
    IF X[0] < 0 THEN t = (t[0] * 2, X(1)) ELSE t = (t[0], 7)
    R[_] = t[0] + t[1]""": [-7, -10, -13, -16],
    """FOR s = 0 TO 1 : pair = (X(s), s) : NEXT
    R[_] = pair[0] + pair[1]""": [-4, -5, -6, -7],
    f"""t = (0, 1) : k = 0
    WHILE k < {LAST} + 3
      k += 1
      FOR j = 1 TO k
        IF j = 2 THEN CONTINUE FOR
        t = (t[1], t[0] + t[1])
      NEXT
    WEND
    R[_] = t[0]""": [89],
}


@pytest.mark.parametrize("lines", CARRIED, ids=range(len(CARRIED)))
@pytest.mark.parametrize("device", [None, "reference", "cpu"])
def test_tuples(device, lines):
    check(device, f"TILE X(4)\n{lines}", {"X": X}, CARRIED[lines])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("t = (1,)\nFOR i = 0 TO BID : t += (i,) : NEXT", "a tuple of 1 on one path"),
        ("t = (ONES(2),)\nIF BID = 0 THEN t = (ONES(3),)", "3 on one path to here and 2"),
        ("t = (F16, 1)\nIF BID = 0 THEN t = (F32, 1)", "the type F32 on one path"),
        ("IF BID = 0 THEN t = (1, 2)", "is set only inside an IF"),
        ("t = (1, 2)\nFOR i = 0 TO BID : t = (t[0] + 1, t[5]) : NEXT", "5 in a tuple of 2"),
    ],
)
def test_a_tuple_must_keep_its_form(lines, message):
    assert message in failure(in_kernel(f"{lines}\nPRINT t")).message
