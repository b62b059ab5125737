"""The verdicts on random indices and views, against the elements that each block really touches."""

import itertools
import random

import numpy as np
import pytest

from tests.kernels.helpers import kernel
from tests.stdlib.test_costs import Idle
from tilebasic.errors import Race

GRID, TRIPS, SHAPE = (2, 3), 2, (12, 16)
# In Python, and with `//` and `%` respelt in BASIC. The block is (a, b), and j counts a loop.
INDICES = [
    *("a", "b", "j", "0", "3 * a + b", "2 * b + j", "2 * a + j", "a + b", "b + 3 * j", "5 - b"),
    *("(3 * a + b) // 2", "(3 * a + b) % 2", "(3 * a + b) % 4", "min(b, 1)", "a * b", "b - j"),
    *("3 * a + b + 6 * j", "max(b - 1, 0) + 2 * a", "(b + j) % 3", "(b * 2 + a) // 3"),
]
VIEWS = [
    *(np.s_[:12, :16], np.s_[1:13, :16], np.s_[:12, 1:17], np.s_[:12, 2:18], np.s_[12:, :16]),
    *(np.s_[11::-1, :16], np.s_[:12, ::2], np.s_[:12, 1::2], np.s_[::2, :16]),
]


def random_place(dice):
    """Each axis's index, and the step and the length of the run that it starts."""
    return [(dice.choice(INDICES), *dice.choice([(1, 1), (2, 2), (1, 2), (4, 3)])) for _ in SHAPE]


def text_of(place, is_gather):
    starts = [f"({x}) * {step}".replace("//", "\\").replace("%", "MOD") for x, step, _ in place]
    (row, column), (rows, columns) = starts, [length for _, _, length in place]
    if is_gather:
        return f"[COLUMN({row} + ARANGE({rows})), {column} + ARANGE({columns})]"
    return f"[{row} TO {row} + {rows - 1}, {column} TO {column} + {columns - 1}]"


def footprints(place, view):
    """The numbers in `view` that each block touches."""
    found = {}
    for a, b, j in itertools.product(*map(range, (*GRID, TRIPS))):
        starts = [eval(x, {"a": a, "b": b, "j": j}) * step for x, step, _ in place]
        runs = [
            slice(max(at, 0), max(at + n, 0)) for at, (*_, n) in zip(starts, place, strict=True)
        ]
        found.setdefault((a, b), set()).update(view[tuple(runs)].flat)
    return found


def meet(first, second):
    return any(first[one] & second[other] for one, other in itertools.permutations(first, 2))


@pytest.mark.parametrize("seed", range(2))
def test_random_overlaps(seed):
    dice, memory, device = random.Random(seed), np.arange(24 * 32).reshape(24, 32), Idle()
    verdicts = set()
    for _ in range(12):
        written, is_gather, is_late = random_place(dice), dice.random() < 0.3, dice.random() < 0.5
        read = written if dice.random() < 0.6 else random_place(dice)
        steps = f"s += SUM(X{text_of(read, is_gather)})", f"Y{text_of(written, is_gather)} = 1"
        loop = f"FOR j = 0 TO {TRIPS - 1}"
        source = "\n".join([
            f"KERNEL K(X(M, N), OUT Y(M, N), OUT T{GRID})",
            f"GRID {GRID} : PAD X = 0, Y = 0 : a = BID(0) : b = BID(1) : s = 0",
            *(loop, steps[0], *["NEXT", loop] * (not is_late), steps[1]),
            *("NEXT", "T[a, b] = s", "END KERNEL"),
        ])  # fmt: skip
        launch = kernel(source, device)
        for x, y in [(VIEWS[0], VIEWS[0]), *(dice.choices(VIEWS, k=2) for _ in range(3))]:
            clash = meet(footprints(read, memory[x]), footprints(written, memory[y]))
            device.launches = 0
            try:
                launch(memory[x], memory[y])
                verdict = {1: "run", 2: "copy"}[device.launches]
            except Race:
                verdict = "error"
            allowed = {(True, True): ["error"], (True, False): ["copy"], (False, True): ["run"]}
            assert verdict in allowed.get((clash, is_late), ["run", "copy"]), (source, x, y)
            verdicts.add(verdict)
    assert len(verdicts) == 3
