"""Absence costs nothing where 0 is neutral, nothing overhangs, or the lanes are never stored."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.check.helpers import lowered
from tilebasic.check import emitter
from tilebasic.ir import ops
from tilebasic.ir.simplify import simplify

ATTENTION = (Path(__file__).parents[2] / "programs" / "attention.tbas").read_text()
HEAD = "KERNEL K(A(M, N), B(N, P), OUT C(M, P))\nTILE A(8, 32), B(32, 8), C(8, 8)\n"
HEAD += "i = BID(0) : j = BID(1) : x = A(i, 0)\n"
WALK = "acc = 0 : FOR s = 0 TO TILES(A, 1) - 1 : {} : NEXT\n"
PRODUCT = WALK.format("acc = MMA(A(i, s), B(s, j), acc)")


def work(text, **given):
    """How often each op on tiles stands in the kernel, outside loops and in them."""
    kernel = simplify(lowered(text, **given).kernel)
    looped = {inner for op in kernel.walk() if isinstance(op, ops.For) for inner in op.body.walk()}
    kinds = (ops.Map, ops.Reduce, ops.Mma, ops.Take)
    found = (op for op in kernel.walk() if isinstance(op, kinds) and op.results[0].shape)
    return Counter((getattr(op, "function", type(op).__name__), op in looped) for op in found)


def selects(lines, n=70):
    shapes = {"A": (20, n), "B": (n, 20), "C": (20, 20)}
    counts = work(HEAD + lines + "\nEND KERNEL", **{k: np.ones(s, "f4") for k, s in shapes.items()})
    return counts["select", False], counts["select", True]


@pytest.mark.parametrize(
    "lines",
    [
        "C(i, j) = SUM(x * x * 2 - ABS(x))",
        "C(i, j) = EXP(x @ B(0, j)) + 1",
        "C(i, j) = F16(x) @ F16(B(0, j))",
        "TILE A(8, N) : x = A(i, 0) : C(i, j) = MAX(x ALONG 1) - MEAN(EXP(x) ALONG 1)",
        "C(i, j) = CUMSUM(EXP(C(i, j)))",
        PRODUCT + "C(i, j) = MAX(acc, 0)",
        PRODUCT + "ATOMIC_ADD(C(i, j), acc)",
        WALK.format("acc += A(i, s)") + "C(i, j) = SUM(acc)",
        WALK.format("acc += SUM(A(i, s) ^ 2 ALONG 1)") + "C(i, j) = acc",
    ],
)
def test_nothing_is_masked(lines):
    assert selects(lines) == (0, 0)


def test_a_multiple_of_the_tile_needs_no_mask():
    lines = "TILE A(8, 16) : C(i, j) = MAX(A(i, 0) ALONG 1)"
    assert [selects(lines, n)[0] for n in (48, 50)] == [0, 1]


def test_a_mask_of_the_programs_own_is_not_repeated():
    assert selects("C(i, j) = MAX(WHERE(INSIDE(A(i, 0)), x, -INF))") == (1, 0)


def test_a_product_that_is_reduced_is_masked_after_its_loop():
    outside, inside = selects(PRODUCT + "C(i, j) = MAX(acc)")
    assert outside and not inside


@pytest.mark.parametrize("causal", [False, True])
def test_plain_attention_does_what_a_masked_one_does(causal):
    plain = re.search(r"(?s)KERNEL.*END KERNEL", ATTENTION)[0].replace("Attend", "K", 1)
    plain = plain.replace("K(B, H, T", "Keys(B, H, T").replace(" K(BN", " Keys(BN")
    plain = plain.replace("K(batch", "Keys(batch").replace("TILES(K", "TILES(Keys")
    masked = plain.replace(
        "    IF Causal THEN score",
        "score = WHERE(cols < T, score, -INF)\n" + "IF Causal THEN score",
    )
    x = np.ones((1, 1, 200, 64), np.float16)
    own, by_hand = (work(text, Q=x, KEYS=x, V=x, O=x, CAUSAL=causal) for text in (plain, masked))
    assert masked != plain and own.total() <= by_hand.total()
    assert own["select", True] <= by_hand["select", True] and own["exp", True] == 2


def nested(depth):
    loops = (
        f"FOR i{k} = 0 TO M \\ 16\nIF N > {k} THEN s = MAX(s, X(i{k}, 0))\n" for k in range(depth)
    )
    return "".join(loops) + "NEXT\n" * depth


def masked(count):
    lines = (f"s = WHERE(ARANGE(8) < N - {k}, s, X(0, 0) \\ (s + {k + 1}))\n" for k in range(count))
    return "".join(lines)


@pytest.mark.parametrize("lines", [nested(5), masked(20)], ids=["loops", "masks"])
def test_many_edges_take_few_operations_to_check(lines, monkeypatch):
    monkeypatch.setattr(emitter, "MAX_OPS", 12_000)
    head = "KERNEL K(X(M, N), OUT Y(1))\nTILE X(8, 8) : GRID 1 : s = X(0, 0)\n"
    arrays = {"X": np.ones((9, 9), np.int32), "Y": np.ones(1, np.int32)}
    assert lowered(f"{head}{lines}Y[0] = MIN(s)\nEND KERNEL", **arrays).kernel.body.ops
