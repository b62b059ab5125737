"""Seeded random kernels of smooth functions, against central differences.

They mix the ways of reading and writing that decide how a gradient reaches memory, inside loops and
branches. `GRADIENT_SEEDS=100:200` runs other seeds.
"""

import os
import random

import numpy as np
import pytest

from tests.autodiff.helpers import check, normal

FIRST, END = map(int, os.environ.get("GRADIENT_SEEDS", "0:6").split(":"))
READS = [
    *["{x}(i, j)"] * 6,
    "{x}(i, 0)",
    "{x}(0, j)",
    "{x}({counter} MOD TILES({x}, 0), j)",
    "{x}(i, TILES({x}, 1) - 1 - j)",
    "{x}[i * BM, j * BN]",
    "{x}[i * BM, (j * BN + {counter}) MOD N]",
    "{x}[COLUMN(i * BM + ARANGE(BM)) MOD M, ARANGE(BN) * 3 MOD N]",
    "Padded[i * BM - 1 TO i * BM + BM - 2, j * BN + 1 TO j * BN + BN]",
    "Row(j)",
    "Row[{counter} MOD N]",
    "TRANSPOSE(Turned(j, i))",
]
FORMS = [
    "{a} + {b}",
    "{a} * {b}",
    "{a} - {b} / 2",
    "{a} / (2 + SIN({b}))",
    "TANH({a})",
    "LOG(1 + {a} ^ 2)",
    "WHERE(COS(7 * {a}) > 0.1, {b}, {a} / 2)",
    "MAX({a}, SIN({b}) + 0.3)",
    "MEAN({a} ALONG {axis}) + {b}",
    "MAX({a} ALONG {axis}) * {b}",
    "EXP({a} - MAX({a} ALONG {axis})) / SUM(EXP({a} - MAX({a} ALONG {axis})) ALONG {axis})",
    "CUMSUM({a} ALONG {axis}) / 2",
    "CUMPROD(COS({a}) ALONG {axis})",
    "({a} @ TRANSPOSE({b})) @ {a} / 9",
    "{a}[BM - 1 TO 0 STEP -1, _]",
    "{a}[_, {counter} MOD BN] [0] * {b}",
    "{a}[_, (ARANGE(BN) * {counter}) MOD BN]",
]
WRITES = [
    *["Y(i, j) = {a}"] * 4,
    "Y[i * BM, j * BN] = SUM({a})",
    "ATOMIC_ADD(Sums(j), SUM({a} ALONG 0)[0])",
]


class Writer:
    def __init__(self, seed):
        self.dice, self.lines, self.variables = random.Random(seed), [], []
        self.counters = ["i", "j"]

    def fill(self, text, **known):
        pick = self.dice.choice
        return text.format(x=pick("AAB"), counter=pick(self.counters), axis=pick("01"), **known)

    def term(self, depth):
        if self.variables and self.dice.random() < 0.35:
            return self.dice.choice(self.variables)
        if depth:
            a, b = self.term(depth - 1), self.term(depth - 1)
            text = self.fill(self.dice.choice(FORMS), a=a, b=b)
        else:
            text = f"BROADCAST({self.fill(self.dice.choice(READS))}, BM, BN)"
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.variables.append(name)
        return name

    def statement(self, depth):
        pick, kind = self.dice.choice, self.dice.random()
        if depth and kind < 0.5:
            counter, known = f"k{len(self.lines)}", (self.variables[:], self.counters[:])
            if kind < 0.25:
                self.lines.append(f"FOR {counter} = 0 TO {pick(['1', '2', 'i', 'Trips[j]'])}")
                self.counters.append(counter)
            else:
                self.lines.append(f"IF {pick(['i = 0', 'j > i', 'A[i, j] > 0'])} THEN")
            for _ in range(pick([1, 2])):
                self.statement(depth - 1)
            self.lines.append("NEXT" if kind < 0.25 else "END IF")
            self.variables, self.counters = known
        elif kind < 0.75:
            update = pick(["state + {a}", "SIN(state) * {a}", "{a}"])
            self.lines.append("state = " + update.format(a=self.term(pick([0, 1, 2]))))
        else:
            self.lines.append(pick(WRITES).format(a=f"state * {self.term(pick([0, 1]))}"))


def generate(seed):
    w = Writer(seed)
    w.lines.append(f"state = {w.term(1)}")
    for _ in range(w.dice.choice([1, 2, 3])):
        w.statement(2)
    w.lines.append(w.dice.choice(["Y(i, j) = state", "Z(i, j) = state", "Z(i, j) = state"]))
    m, n = (w.dice.randint(1, 9) for _ in range(2))
    head = f"""KERNEL F(A(M, N), B(M, N), Row(N), Trips(N), OUT Y(M, N), OUT Z(M, N), OUT Sums(N))
      CONST BM = {w.dice.choice([1, 2, 3, 4])}, BN = {w.dice.choice([2, 3, 4, 8])}
      VIEW Padded = B, Turned = TRANSPOSE(A)
      TILE A(BM, BN), B(BM, BN), Turned(BN, BM), Row(BN), Y(BM, BN), Z(BM, BN), Sums(BN)
      PAD Padded = 0.5
      i = BID(0) : j = BID(1)"""
    layouts = [
        lambda at: normal(m, n, seed=at),
        lambda at: normal(m, n, seed=at),
        lambda at: normal(n, m, seed=at).T,
        lambda at: normal(m, 2 * n, seed=at)[::-1, ::2],
    ]
    arrays = [w.dice.choice(layouts)(seed + at) for at in (1000, 2000)]
    return "\n".join([head, *w.lines, "END KERNEL"]), *arrays, normal(n), np.arange(n) % 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, END))
def test_on_the_reference(seed):
    source, *args = generate(seed)
    print(source)
    check(source, "reference", *args)


@pytest.mark.slow
@pytest.mark.devices("cpu", "sm_90a", "gpu")
@pytest.mark.parametrize("seed", range(FIRST, END, 6))
def test_compiled(device, seed):
    source, *args = generate(seed)
    print(source)
    check(source, device, *args)
