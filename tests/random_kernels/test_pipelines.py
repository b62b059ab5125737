"""Random control flow around multiplies, which is what the GPU's rings, waits and ping-pong follow.

Operands are -1, 0 or 1, so every right answer is exact.
"""

import contextlib
import random

import numpy as np
import pytest

from tests.devices.gpu.scheduling import precomputing_all, verifying
from tests.emulator import emulated_gpu
from tests.kernels.helpers import assert_equal, integers, kernel
from tests.random_kernels.compare import open_device

KERNEL = """
KERNEL Tangle(A(M, K), G(M, K), B(K, N), W(K, N), Scale(K), Rows(R), Order(8), none, last,
              OUT C(M, N) AS F32, OUT D(M, N) AS F32, CONST BM = 64, CONST T = 16)
  {hint}
  TILE A(BM, T), G(BM, T), B(T, T), W(T, T), Scale(T), Rows(BM), C(BM, T), D(BM, T)
  PAD A = 0, B = 0
  VIEW Part = A[Order[7] - 1 TO M - Order[6], _] : TILE Part(BM, T) PAD 0
  VIEW Head = A[0 TO M - 9 * Order[5], _] : TILE Head(BM, T) PAD 0
  p = ZEROS(BM, T) : q = p + 1 : u = p
  left = A(BID(0), 1) : right = B(0, 0) : fixed = B(1, 0)
  {body}
  C(BID(0), BID(1)) = p + q * 2 - u
END KERNEL
"""
HINTS = ("", *(f"HINT STAGES = {n}" for n in (1, 2, 2, 3)), "HINT WARPS = 8", "HINT WARPS = 2")
SUMS = "pqu"
LAST = 3  # tile along K


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def index(self, counters):
        index = self.pick(*counters, *counters, 0, 1)
        return self.pick(*[index] * 6, f"Order[{index}]")

    def left(self, counters):
        at, computed = self.index(counters), f"F16(SGN({self.pick(*SUMS)}))"
        usual = [f"A(BID(0), {at})", f"A(0, {at})", f"G(BID(0), {at})", "left", computed] * 2
        step = self.pick(*counters, 1)
        columns = f"{step} * T TO {step} * T + T - 1"
        return self.pick(
            *usual,
            f"A[Rows(BID(0)), {columns}]",
            f"G[COLUMN(Rows(BID(0)) AND 7), {step} * T + ARANGE(T)]",
            f"A[BID(0) TO BID(0) + 2 * BM - 1 STEP 2, {columns}]",
            f"A[0 TO BM - 1, {step} TO {step} + 2 * T - 1 STEP 2]",
            f"{self.pick('Part', 'Head')}(BID(0), {at})",
            f"F16(A(BID(0), {at}) * Scale({at}))",
        )

    def right(self, counters):
        at = self.index(counters)
        usual = [f"B({at}, BID(1))", "right", "fixed"] * 3
        return self.pick(
            *usual,
            f"TRANSPOSE(B({at}, 0))",
            f"B[{at} * 8 - 8 + ARANGE(T), COLUMN(ARANGE(T))]",
            f"F16(-B({at}, 0))",
            f"F16(W({at}, BID(1)))",
            f"B[Rows[{at} * T + ARANGE(T)], 0 TO T - 1]",
        )

    def multiply(self, counters):
        total, left = self.pick(*SUMS), self.left(counters)
        left = self.pick(left, f"F16(SGN({left} @ {self.right(counters)}))")
        start = self.pick(total, total, self.pick(*SUMS))
        return [f"{total} = MMA({left}, {self.right(counters)}, {start})"]

    def other(self, counters):
        (a, b), at = self.random.sample(SUMS, 2), self.index(counters)
        line = self.pick(
            f"{a}, {b} = {b}, {a}",
            f"left = {self.left(counters)}",
            f"right = B({at}, 0)",
            f"{a} = SGN({a}) - MAX(SGN({b}) ALONG {self.pick(0, 1)})",
            f"{a} = WHERE(ARANGE(T) + {at} * 8 < 20, {a}, 0)",
            f"D(BID(0), BID(1)) += {a}",
            f"{a} = SGN({a}) * Scale({at}) + Scale[{at}] + G(BID(0), {at})",
            f"ASSERT MAX({a}) < 1E9",
            *(f"IF {counter} = 2 THEN EXIT FOR" for counter in counters[-1:]),
        )
        return [line]

    def loop(self, counters):
        if len(counters) == 2:
            return self.multiply(counters)
        counter = "ij"[len(counters)]
        stop = self.pick(*["last"] * 5, "none", "BID(0)", "BID(1) MOD 4 - 1", *counters)
        fresh = self.pick([], [f"right = B({counter}, BID(1))"])
        body = [*fresh, *self.block([*counters, counter])]
        if self.random.random() < 0.2 and not any("EXIT" in line for line in body):
            test, step = (
                self.pick("<= {}", "* 2 <= 2 * ({})", "<= {} AND MAX(p) < 9").format(stop),
                f"{counter} += 1",
            )
            return [f"{counter} = 0", f"WHILE {counter} {test}", *body, step, "WEND"]
        return [f"FOR {counter} = 0 TO {stop}", *body, "NEXT"]

    def branch(self, counters):
        by_counter = (f"{counter} MOD 2 = 0" for counter in counters)
        condition = self.pick(*by_counter, "last > 1", "BID(0) = 1", "SUM(p) > 0")
        then, otherwise = self.multiply(counters), self.pick(self.multiply, self.other)(counters)
        return [f"IF {condition} THEN", *then, *self.pick([], ["ELSE", *otherwise]), "END IF"]

    def block(self, counters):
        kinds = [self.multiply] * 8 + [self.other] * 2 + [self.branch]
        kinds += [self.loop] * (1 if counters else 20)
        count = self.pick(1, 2, 3) if counters else self.pick(1, 1, 2)
        return [line for _ in range(count) for line in self.pick(*kinds)(counters)]


def check(seed, device, most_tiles):
    w = Writer(seed)
    source = KERNEL.format(hint=w.pick(*HINTS), body="\n  ".join(w.block([])))
    tile = {"BM": w.pick(16, 64, 128, 128, 128), "T": w.pick(16, 16, 32, 64)}
    down, across = w.random.randint(1, LAST + 1), w.random.randint(1, most_tiles)
    m, k, n = tile["BM"] * down - w.pick(0, 3), tile["T"] * (LAST + 1), tile["T"] * across
    a, g, b = (
        integers(*shape, low=-1, high=1, dtype="F16", seed=at)
        for at, shape in enumerate([(m, k), (m, k), (k, n)])
    )
    g = np.asfortranarray(g)[:: w.pick(1, -1)]
    codes, scale = (
        integers(k, n, low=-1, high=1, dtype="I8"),
        integers(k, low=-1, high=1, dtype="F32"),
    )
    rows = integers(max(tile["BM"] * down, k), low=-2, high=m + 1)
    arguments = a, g, b, codes, scale, rows, integers(8, low=0, high=LAST), -1, LAST
    print(source, tile)
    with precomputing_all() if seed % 2 else contextlib.nullcontext():
        expected, actual = (kernel(source, x)(*arguments, **tile) for x in ("reference", device))
    assert_equal(np.stack(actual), np.stack(expected))


@pytest.mark.parametrize(
    ("seed", "arch"), [*((seed, "sm_90a") for seed in range(6)), (0, "sm_80"), (1, "sm_120a")]
)
def test_emulated_gpu(seed, arch):
    with verifying():
        check(seed, emulated_gpu(arch), most_tiles=1)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(60))
def test_gpu(seed):
    check(seed, open_device("gpu"), most_tiles=200)
