"""A random kernel that picks no lane by its position gives NumPy's answer, however it is tiled."""

import os
import random

import numpy as np
import pytest

from tests.absence.helpers import check

COUNT = int(os.environ.get("TILEBASIC_RANDOM_WALKS", "40"))
UNARY = {
    "EXP({} / 8)": lambda a: np.exp(a / 8),
    "({} + 2)": lambda a: a + 2,
    "(-{})": np.negative,
    "ABS({})": np.abs,
    "COS({})": np.cos,
    "(1 / (ABS({}) + 1))": lambda a: 1 / (np.abs(a) + 1),
    "MAX({}, -1)": lambda a: np.maximum(a, -1),
    "TRANSPOSE(TRANSPOSE({0} + 0 * X(i, j)))": lambda a: a,
}
BINARY = {
    "({} + {})": np.add,
    "({} - {})": np.subtract,
    "({} * {} / 2)": lambda a, b: a * b / 2,
    "MIN({}, {})": np.minimum,
    "MAX({}, {})": np.maximum,
    "WHERE(X(i, j) > 0, {}, {})": None,
}
# How to start, to take in a value, and to fold lanes; and what all of that amounts to.
FOLDS = [
    ("0", "acc += {}", "SUM", np.sum),
    ("0", "acc = acc - (-{})", "SUM", np.sum),
    ("-INF", "acc = MAX(acc, {})", "MAX", np.max),
    ("INF", "e = {} : acc = WHERE(e < acc, e, acc)", "MIN", np.min),
    ("INF", "low = MIN({}, acc) : acc = low", "MIN", np.min),
]


def expression(rng, leaves, depth):
    if not depth:
        return rng.choice(list(leaves.items()))
    first, a = expression(rng, leaves, depth - 1)
    if rng.random() < 0.5:
        text, meaning = rng.choice(list(UNARY.items()))
        return text.format(first), meaning(a)
    second, b = expression(rng, leaves, rng.randrange(depth))
    text, meaning = rng.choice(list(BINARY.items()))
    value = meaning(a, b) if meaning else np.where(leaves["X(i, j)"] > 0, a, b)
    return text.format(first, second), value


def loop(rng, counter, axis):
    last = f"TILES(X, {axis}) - 1"
    return f"FOR {counter} = " + rng.choice([f"0 TO {last}", f"{last} TO 0 STEP -1"])


def walk(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    height, width = rng.choice([2, 3, 4, 8]), rng.choice([2, 4, 5, 16])
    rows, columns = (
        rng.choice([n * rng.randint(1, 2), rng.randint(1, 3 * n)]) for n in (height, width)
    )
    shapes = {"X": (rows, columns), "Z": (rows, columns), "U": (rows,), "V": (columns,)}
    arrays = {k: numbers.uniform(-3, 1, shape).astype(np.float32) for k, shape in shapes.items()}
    x, z, u, v = (array.astype(np.float64) for array in arrays.values())
    leaves = {"X(i, j)": x, "Z(i, j)": z, "(COLUMN(U(i)) * V(j))": u[:, None] * v}
    text, value = expression(rng, leaves, rng.randint(1, 3))
    start, update, word, fold = rng.choice(FOLDS)
    lines = [f"TILE X({height}, {width}), Z({height}, {width}), U({height}), V({width})"]
    outer, inner = loop(rng, "i", 0), loop(rng, "j", 1)
    form = rng.choice(["rows", "rows early", "all", "all by rows", "product", "mean"])
    if form == "all":
        lines += [f"acc = {start}", outer, inner, update.format(text), "NEXT : NEXT"]
        return [*lines, f"R[0] = {word}(acc)"], arrays, fold(value)
    if form == "mean":
        lines += ["top = -INF", outer, "acc = 0", inner, f"acc += {text}", "NEXT"]
        lines += [f"top = MAX(top, SUM(acc ALONG 1) / {columns})", "NEXT", "R[0] = MAX(top)"]
        return lines, arrays, value.mean(1).max()
    if form == "product":
        lines += ["total = 0", outer, "acc = 0", inner]
        lines += [f"acc = MMA({text}, TRANSPOSE(COS(Z(0, j))), acc)", "NEXT"]
        lines += ["total += SUM(MAX(acc ALONG 1))", "NEXT", "R[0] = total"]
        return lines, arrays, (value @ np.cos(z[:height]).T).max(1).sum()
    taken = f"{word}({text} ALONG 1)" if form == "rows early" else text
    lines += [f"TILE R({height})" * (form != "all by rows"), outer, f"acc = {start}", inner]
    lines += [update.format(taken), "NEXT"]
    if form == "all by rows":
        lines += [f"ATOMIC_ADD(R[0], {word}(acc ALONG 1) + 1)", "NEXT"]
        return lines, arrays, (fold(value, 1) + 1).sum()
    return [*lines, f"R(i) = {word}(acc ALONG 1)", "NEXT"], arrays, fold(value, 1)


@pytest.mark.parametrize("place", [None, "reference"], ids=["host", "kernel"])
@pytest.mark.parametrize("seed", range(COUNT))
def test_on_the_host_and_the_reference_device(place, seed):
    lines, arrays, expected = walk(seed)
    check(place, "\n".join(lines), arrays, expected, 1e-4)


@pytest.mark.devices("cpu", "sm_80", "sm_90a", "gpu")
@pytest.mark.parametrize("seed", range(1000, 1000 + COUNT // 10))
def test_on_the_compiled_devices(device, seed):
    lines, arrays, expected = walk(seed)
    check(device, "\n".join(lines), arrays, expected, 1e-4)
