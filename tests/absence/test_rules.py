"""With no PAD, the part of a tile that overhangs its array takes no part in any result."""

import numpy as np
import pytest

import tilebasic as tb
from tests.absence.helpers import check

x = np.float32([-3, -1, -4, -2, -6, -5])
arrays = {
    "X": x,
    "Z": np.float32([-9, -8, -7]),
    "W": np.float32([-7, -7, -7, -7, -7, -7, -8, -9]),
    "G": np.arange(1, 16, dtype=np.float32).reshape(3, 5),
    "Ids": np.int32([2, 1, 3, 1, 2]),
}
z, w, g, ids = (arrays[name] for name in ("Z", "W", "G", "Ids"))
e = np.exp(x - x.max())
ONE = "TILE X(8), Z(8), Ids(8), G(4, 8) : t = X(0)\n"
WALK = "TILE X(4), Z(4), G(2, 2)\n"
UP, DOWN = "FOR s = 0 TO TILES(X, 0) - 1\n", "FOR s = TILES(X, 0) - 1 TO 0 STEP -1\n"
gaps = np.abs(x[:, None] - z)


def padded(values, length):
    return np.pad(values, (0, length - len(values)))


ONE_TILE = {
    "R[0] = MEAN(t)": x.mean(),
    "R[0] = MEAN(I32(t))": x.mean(),
    "R[0] = MAX(t)": x.max(),
    "R[0] = MIN(-t)": (-x).min(),
    "R[0] = PROD(t)": x.prod(),
    "R[0] = ARGMAX(t)": x.argmax(),
    "R[0] = ALL(t < 0)": 1,
    "R[0] = ANY(t = 0)": 0,
    "R[0] = SUM(t + 1)": (x + 1).sum(),
    "R[0] = SUM(1 / t)": (1 / x).sum(),
    "R[0] = MAX(F16(t))": x.max(),
    "R[0] = REDUCE(Product, t)": x.prod(),
    "R[0] = MEAN((t - MEAN(t)) ^ 2)": x.var(),
    "p = EXP(t - MAX(t)) : TILE R(8) : R(0) = p / SUM(p)": e / e.sum(),
    "TILE R(8) : R(0) = SORT(t)": np.sort(x),
    "TILE R(8) : R(0) = ARGSORT(t)": np.argsort(x),
    "TILE R(8) : R(0) = SORT(t[7 TO 0 STEP -1])": np.sort(x),
    "R[0] = MAX(SORT(t[7 TO 0 STEP -1]))": x.max(),
    "R[0] = MAX(t[ARGSORT(t)])": x.max(),
    "R[0] = ARGMAX(t[7 TO 0 STEP -1] - INF)": 2,
    "R[_] = CUMPROD(t)": np.pad(x.cumprod(), (0, 2), "edge"),
    "R[_] = SCAN(Product, t)": np.pad(x.cumprod(), (0, 2), "edge"),
    "R[0] = SUM(CUMSUM(t))": x.cumsum().sum(),
    "t += 1 : R[0] = SUM(t)": (x + 1).sum(),
    "t[0] = -20 : R[0] = MAX(t) + MIN(t)": -21,
    "R[0] = MAX(CAT(t, Z(0)))": x.max(),
    "R[0] = MEAN(RESHAPE(t, 2, 4))": x.mean(),
    "R[0] = MAX(MAX(t[0 TO 3]), MAX(t[6 TO 7]))": x[:4].max(),
    "R[0] = MAX(MAX(t[0 TO 3], t[4 TO 7]))": x.max(),
    "R[0] = MEAN(t * ARANGE(8))": (x * np.arange(6)).mean(),
    "i = ARANGE(8) : R[0] = MEAN(t + i)": (x + np.arange(6)).mean(),
    "IF X[0] < 0 THEN u = t * 2 ELSE u = ONES(8)\nR[0] = MEAN(u)": 2 * x.mean(),
    "IF X[0] > 0 THEN u = t * 2 ELSE u = ARANGE(8) * 1.0\nR[0] = MEAN(u)": 3.5,
    # Beside data, an absent lane is 0, but MIN and MAX give the data.
    "R[0] = MEAN(t + Z(0))": (x + padded(z, 6)).mean(),
    "R[0] = MEAN(t + W[0 TO 7])": (padded(x, 8) + w).mean(),
    "R[0] = SUM(MAX(Z(0), t))": x.sum(),
    "R[_] = t + 1": padded(x, 8) + 1,
    # A PAD, or a mask of the program's own, counts.
    "PAD X = 1 : R[0] = MEAN(X(0))": (x.sum() + 2) / 8,
    "R[0] = MEAN(WHERE(INSIDE(X(0)), t, 1))": (x.sum() + 2) / 8,
    "R[0] = MEAN(WHERE(ARANGE(8) < 7, t, 1))": (x.sum() + 1) / 7,
    "R[0] = MEAN(WHERE(t > -3, t, 1))": np.where(x > -3, x, 1).mean(),
    "TILE R(4, 1) : R(0, 0) = MEAN(G(0, 0) ALONG 1)": g.mean(1, keepdims=True),
    "TILE R(8) : R(0) = MIN(G(0, 0) ALONG 0)": g.min(0),
    "R[0] = MIN(MEAN(TRANSPOSE(G(0, 0)) ALONG 1))": g.mean(0).min(),
    "R[0] = MEAN(G(0, 0) - MEAN(G(0, 0) ALONG 0) + 1)": 1,
    "R[0] = MIN(ABS(COLUMN(t) - Z(0)))": gaps.min(),
    "R[0] = MEAN((G(0, 0) + 1) @ TRANSPOSE(G(0, 0) + 1))": ((g + 1) @ (g + 1).T).mean(),
    "R[0] = EXP(t) @ EXP(t)": np.exp(2 * x).sum(),
    "TILE R(8) : R(0) = Z[Ids(0) - 1]": z[ids - 1],
    "R[0] = MEAN(G[Ids(0) - 1, ARANGE(8)])": g[ids - 1, np.arange(5)].mean(),
    "R[0] = MEAN(X[Ids(0)])": x[ids].mean(),
    "i = Ids(0) : R[0] = Z[i[7] - 1]": 0,
    "ATOMIC_ADD(R[Ids(0)], 1)": np.bincount(ids),
    "ATOMIC_ADD(R[0], EXP(t))": np.exp(x).sum(),
    "R[_] = -50 : ATOMIC_MAX(R[ARANGE(8)], t)": [*x, -50, -50],
    "R[Ids(0)] = 7": [0, 7, 7, 7],
    "R[_] = 5 : R[ARANGE(8)] = t": [*x, 5, 5],
    "ASSERT ALL(t < 0) : R[0] = SUM(12 \\ I32(t))": (12 // x).sum(),
    "R[_] = t : R[0] = MEAN(R[0 TO 7])": [x.sum() / 8, *x[1:], 0, 0],
}
WALKS = {
    "best = -INF\n{}best = MAX(best, X(s))\nNEXT\nR[0] = MAX(best)": x.max(),
    "best = -INF\n{}best = Raised(best, X(s))\nNEXT\nR[0] = MAX(best)": x.max(),
    "best = -INF\n{}best = WHERE(X(s) > best, X(s), best)\nNEXT\nR[0] = MAX(best)": x.max(),
    "best = -INF\n{}best = MAX(best, X(s), Z(0))\nNEXT\nR[0] = MIN(best)": -4,
    "best = X(1)\n{}best = MAX(best, X(s))\nNEXT\nR[0] = MAX(best)": x.max(),
    "acc = 0\n{}acc -= EXP(X(s))\nNEXT\nR[0] = SUM(acc)": -np.exp(x).sum(),
    "DIM acc(4)\n{}acc += X(s) + 1\nNEXT\nR[0] = SUM(acc)": (x + 1).sum(),
    "p = 1\n{}p *= X(s)\nNEXT\nR[0] = PROD(p)": x.prod(),
    "p = 1\n{}p *= X(s) : p *= 2 + 0 * Z(0)\nNEXT\nR[0] = PROD(p)": x.prod() * 64,
    "acc = 0\n{}acc += Z(0)\nNEXT\nR[0] = MAX(acc)": 2 * z.max(),
    "acc = 0\n{}IF s = 1 THEN acc += X(s)\nNEXT\nR[0] = MEAN(acc)": x[4:].mean(),
    "acc = FULL(3.0, 4)\n{}IF s = 9 THEN acc += X(s)\nNEXT\nR[0] = MEAN(acc)": 3,
    "acc = 0\n{}u = X(s) : u = u + 1 : acc += u\nNEXT\nR[0] = SUM(acc)": (x + 1).sum(),
    "{}last = X(s)\nIF s = 1 THEN EXIT FOR\nNEXT\nR[0] = MAX(last)": x[4:].max(),
    "near = INF\n{}near = MIN(near, ABS(COLUMN(X(s)) - Z(0)))\nNEXT\nR[0] = MIN(near)": gaps.min(),
    "best = -INF : total = 0\n{}top = MAX(best, X(s))\n"
    "total = total * EXP(best - top) + EXP(X(s) - top) : best = top\nNEXT\n"
    "R[0] = SUM(total * EXP(best - MAX(best)))": e.sum(),
    "best = -INF : total = 0\n{}top = MAX(best, MAX(-X(s))) : fade = EXP(best - top)\n"
    "total = total * fade + EXP(-X(s) - top) : best = top\nNEXT\n"
    "R[0] = SUM(total)": np.exp(x.min() - x).sum(),
    "best = -INF : acc = 0\n{}u = WHERE(s * 4 + ARANGE(4) < 6, -X(s), -INF)\n"
    "top = MAX(best, MAX(u)) : acc = EXP(u - top) * X(s) + EXP(best - top) * acc\n"
    "best = top\nNEXT\nR[0] = SUM(acc)": np.exp(x.min() - x) @ x,
    "best = -INF\n{}u = X(s)\nFOR k = 0 TO 3 : best = MAX(best, u[k]) : NEXT\nNEXT\n"
    "R[0] = best": x.max(),
    "carry = 1\n{}c = carry * SCAN(Product, X(s)) : carry = c[3]\nNEXT\nR[0] = carry": x.prod(),
    "carry = 0\n{}c = carry + CUMSUM(X(s)) : carry = c[3]\nNEXT\nR[0] = carry": x.sum(),
}
OTHER_LOOPS = {
    "m = 0\nFOR s = 0 TO 1 : share = 1 / (s + 1) : m = m * (1 - share) + X(s) * share : NEXT\n"
    "R[0] = SUM(m)": (x[:2] + x[4:]).sum() / 2 + x[2:4].sum(),
    "m = 0 : n = 0\nFOR s = 0 TO 1 : n += INSIDE(X(s)) : m = m * (n - 1) / n + X(s) / n : NEXT\n"
    "R[0] = SUM(m * n)": x.sum(),
    "acc = ZEROS(2, 2) + X[0 TO 1]\nFOR j = 0 TO 1 : acc += G(1, j) : NEXT\nR[0] = MIN(acc)": 21,
    "low = INF\nFOR i = 0 TO 1 : FOR j = 2 TO 0 STEP -1 : low = MIN(low, G(i, j)) : NEXT : NEXT\n"
    "R[0] = MIN(low)": g.min(),
    "total = 0\nFOR i = 0 TO 1\nacc = 0\nFOR j = 0 TO 2 : acc += G(i, j) + 1 : NEXT\n"
    "total += acc\nNEXT\nR[0] = SUM(total)": (g + 1).sum(),
    "acc = 0\nFOR j = 0 TO 2 : acc = MMA(G(1, j) + 1, TRANSPOSE(G(0, j)), acc) : NEXT\n"
    "R[0] = MEAN(acc)": ((g[2:] + 1) @ g[:2].T).mean(),
    "near = ABS(COLUMN(X(0)) - Z(0))\n"
    "FOR s = 1 TO 1 : near = MIN(near, ABS(COLUMN(X(s)) - Z(0))) : NEXT\n"
    "R[0] = MAX(near)": max(np.minimum(gaps[:2], gaps[4:]).max(), gaps[2:4].max()),
    "total = 0 : count = 0\nWHILE ANY(total < 50) : total += 1 - Z(0) : count += 1 : WEND\n"
    "R[0] = count": 7,
    "u = Z(0)\nWHILE ANY(u < 20) : u = u + 10 : WEND\nR[0] = MEAN(u)": (z + 30).mean(),
}
CASES = {
    **{ONE + lines: expected for lines, expected in ONE_TILE.items()},
    **{
        WALK + lines.format(way): expected
        for lines, expected in WALKS.items()
        for way in (UP, DOWN)
    },
    **{WALK + lines: expected for lines, expected in OTHER_LOOPS.items()},
}


def named(lines):
    return " | ".join(lines.split("\n")[1:]).replace("TILES(X, 0) - 1", "last")


@pytest.mark.parametrize("place", [None, "reference"], ids=["host", "kernel"])
@pytest.mark.parametrize("lines", CASES, ids=named)
def test_the_rules(place, lines):
    check(place, lines, arrays, CASES[lines])


@pytest.mark.devices("cpu", "sm_90a", "gpu")
@pytest.mark.parametrize(
    "lines", [x for at, x in enumerate(CASES) if at % 7 == 0 or "SCAN" in x], ids=named
)
def test_the_compiled_devices_follow_them(device, lines):
    check(device, lines, arrays, CASES[lines])


def test_a_value_loses_its_marks_outside_the_language(tmp_path, capsys):
    (tmp_path / "p.tbas").write_text(
        "KERNEL Average(X(N), OUT Y(1)) \n GRID 1 : Y[0] = MEAN(X) \n END KERNEL\n"
        "KERNEL Fill(OUT X(N), value) \n GRID 1 : X[_] = value \n END KERNEL\n"
        "X = ONES(6) : TILE X(4) : t = X(1) : u = X(1) : gone = t[3]\n"
        "PRINT t; MEAN(t); Average(t); gone\n"
        "Fill(u, gone + 3) : PRINT SUM(u)\n"
    )
    variables = tb.run("p.tbas", device="reference")
    assert capsys.readouterr().out.split() == ["1", "1", "0", "010.50", "12"]
    assert type(variables["t"]) is np.ndarray and variables["t"].tolist() == [1, 1, 0, 0]
    assert variables["gone"] == 0


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("seed", range(2))
def test_more_masks_than_a_formula_holds(seed, device):
    random, x = np.random.default_rng(seed), -1.0 - np.arange(35).reshape(5, 7)
    tile = np.pad(x, ((0, 3), (0, 1)), constant_values=np.nan)  # NaN stands for absent
    lanes, sides = np.arange(8), {"X(0, 0)": tile, "TRANSPOSE(X(0, 0))": tile.T, "-50": -50}
    expected, lines = tile, ""
    for k in range(14):
        side, step = random.choice(list(sides)), int(random.integers(2, 6))
        lines += f"w = WHERE((COLUMN(i) + i * N + {k}) MOD {step * 3} > 0, w, {side})\n"
        keeps = (lanes[:, None] + lanes * 7 + k) % (step * 3) > 0
        expected = np.where(keeps, expected, sides[side])
    text = f"""
        KERNEL K(X(M, N), OUT Y(2))
          TILE X(8, 8) : GRID 1 : w = X(0, 0) : i = ARANGE(8)
          {lines}
          Y[0] = MAX(w) : Y[1] = MEAN(w)
        END KERNEL
    """
    found = tb.compile(text, device).K(x)
    np.testing.assert_allclose(found, [np.nanmax(expected), np.nanmean(expected)])


def test_an_accumulator_that_its_loop_widens():
    source = """KERNEL Sums(X(M, N), OUT Y(4))
      TILE X(4) : GRID 1
      acc = ZEROS(4)
      FOR i = 0 TO M - 1 : acc += X(i, 0) : NEXT
      Y[_] = acc
    END KERNEL"""
    assert tb.compile(source, "reference").Sums(np.ones((2, 3))).tolist() == [2, 2, 2, 0]
