"""What must survive a temporary, a FUNCTION, an IF or a loop: a rescaling, and a PAD's excuse."""

import numpy as np
import pytest

import tilebasic as tb
from tests.absence import helpers
from tests.absence.helpers import check
from tests.kernels.helpers import floats

pytestmark = pytest.mark.parametrize("device", [None, "reference"])

DEFINITIONS = """
FUNCTION Blend(acc, fade, x)
  RETURN acc * fade + x
END FUNCTION
FUNCTION Times(a, b)
  RETURN a * b
END FUNCTION
FUNCTION Absorb(best, total, x)
  top = MAX(best, MAX(x))
  old = total * EXP(best - top)
  RETURN top, old + EXP(x - top)
END FUNCTION
FUNCTION Both(state, x, by)
  RETURN Absorb(state[0], state[1], x) + (state[2] * by + x,)
END FUNCTION
"""
X = np.sort(floats(10)) * 3  # each tile raises the maximum, and the last has two lanes
LOOP = "TILE X(4) : best = -INF : total = 0\nFOR s = 0 TO TILES(X, 0) - 1\nx1 = X(s)\n"


@pytest.fixture(autouse=True)
def definitions(monkeypatch):
    monkeypatch.setattr(helpers, "DEFINITIONS", DEFINITIONS)


def by_lane(values, decay=1.0):
    lanes = np.zeros(4)
    for at, x in enumerate(values):
        lanes[at % 4] = lanes[at % 4] * decay + x
    return lanes


WEIGHTS = by_lane(np.exp(X - X.max()))


@pytest.mark.parametrize(
    "update",
    [
        "total = total * fade + p",
        "total = p + (fade * total)",
        "total = (total / (1 / fade) - p / 2) + 1.5 * p",
        "old = total * fade : total = old + p",
        "old = total : new = old * fade + p : total = new",
        "new = total * fade : new += p : total = new",
        "new = total : new *= fade : total = new + p",
        "total = Blend(total, fade, p)",
        "total = Times(total, fade) + p",
        "total, best = total * fade + p, top",
        "unused, total = Absorb(best, total, x1)",
        "IF s > 5 THEN total = 0 * total ELSE total = Blend(total, fade, p)",
    ],
)
def test_a_lane_fades_even_where_its_addend_is_absent(device, update):
    lines = f"top = MAX(best, MAX(x1)) : fade = EXP(best - top) : p = EXP(x1 - top)\n{update}"
    check(device, f"{LOOP}{lines}\nbest = top\nNEXT\nR[_] = total", {"X": X}, WEIGHTS)


@pytest.mark.parametrize(
    "update",
    [
        "total = total * decay + x1",
        "old = total * decay : total = old + x1",
        "total = Blend(total, decay, x1)",
        "total = Blend(total, 0.5, x1 * (X(s) = x1))",
    ],
)
def test_a_fixed_decay_waits_with_its_lane(device, update):
    lines = f"decay = F32(0.5)\n{LOOP}{update}\nNEXT\nR[_] = total"
    check(device, lines, {"X": X}, by_lane(X, 0.5))


def test_each_item_of_a_tuple_is_judged_alone(device):
    lines = f"t = (-INF, 0, 0)\n{LOOP}t = Both(t, x1, 0.5)\nNEXT\nR[_] = CAT(t[1], t[2])"
    check(device, lines, {"X": X}, [*WEIGHTS, *by_lane(X, 0.5)])


@pytest.mark.parametrize(
    "lines",
    [
        "IF A[0] > 0 THEN d = B(0) ELSE d = B(0) * 2",
        "d = ONES(I32, 4)\nIF A[0] > 0 THEN d = B(0)",
        "d = B(0)\nFOR i = 1 TO A[0] : last = d : d = B(0) : q = A(0) \\ last : NEXT",
        "d = B(0)\nFOR i = 1 TO A[0] : q = A(0) \\ d : d = d * 1 : NEXT",
        "d = 0\nFOR i = 8 TO A[0] : d += B(0) : NEXT",
    ],
)
def test_a_padded_divisor_is_excused(device, lines):
    lines = f"TILE A(4), B(4) PAD 0\n{lines}\nR[0] = SUM(A(0) \\ d)"
    a = np.int32([8, 6, 4, 0])
    check(device, lines, {"A": a, "B": np.int32([2, 3, 4])}, [7])
    with pytest.raises(tb.TileBasicError, match="Division by zero"):
        check(device, lines, {"A": a, "B": np.int32([2, 0, 4])}, [7])
