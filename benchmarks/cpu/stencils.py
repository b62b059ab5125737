"""Stencils beside Numba's loops, which are given padded arrays and so test no edge."""

from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race

COURANT = 0.3


@cache
def _loops(threads: int) -> Any:
    """Numba is imported only by a case that runs."""
    import numba
    from numba import prange

    numba.set_num_threads(threads)
    compiled = numba.njit(fastmath=True, parallel=threads > 1)

    @numba.njit
    def middle(a, b, c):
        return max(min(a, b), min(max(a, b), c))

    class Loops:
        @compiled
        def leap(u, old, c2):
            for i in prange(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    for k in range(1, u.shape[2] - 1):
                        near = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                        near += u[i, j, k - 1] + u[i, j, k + 1]
                        old[i, j, k] = 2 * u[i, j, k] - old[i, j, k] + c2 * (near - 6 * u[i, j, k])

        @compiled
        def jacobi(u, v):
            for i in prange(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

        @compiled
        def jacobi_with_residual(u, v):
            total = 0.0
            for i in prange(v.shape[0]):
                for j in range(v.shape[1]):
                    mean = 0.25 * (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2])
                    v[i, j] = mean
                    total += (mean - u[i + 1, j + 1]) ** 2
            return total

        @compiled
        def gray_scott(u, v, next_u, next_v):
            for i in prange(next_u.shape[0]):
                for j in range(next_u.shape[1]):
                    a, b = u[i + 1, j + 1], v[i + 1, j + 1]
                    near_a = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
                    near_b = v[i, j + 1] + v[i + 2, j + 1] + v[i + 1, j] + v[i + 1, j + 2]
                    next_u[i, j] = a + 0.16 * (near_a - 4 * a) - a * b * b + 0.035 * (1 - a)
                    next_v[i, j] = b + 0.08 * (near_b - 4 * b) + a * b * b - 0.1 * b

        @compiled
        def correlate(x, weights, y):  # with the row innermost, so that it is vectorised
            for i in prange(y.shape[0]):
                y[i] = 0
                for r in range(weights.shape[0]):
                    for c in range(weights.shape[1]):
                        weight = weights[r, c]
                        for j in range(y.shape[1]):
                            y[i, j] += weight * x[i + r, j + c]

        @compiled
        def median(x, y):
            for i in prange(y.shape[0]):
                for j in range(y.shape[1]):
                    a, b, c = x[i, j], x[i + 1, j], x[i + 2, j]
                    d, e, f = x[i, j + 1], x[i + 1, j + 1], x[i + 2, j + 1]
                    g, p, q = x[i, j + 2], x[i + 1, j + 2], x[i + 2, j + 2]
                    y[i, j] = middle(
                        max(min(a, b, c), min(d, e, f), min(g, p, q)),
                        middle(middle(a, b, c), middle(d, e, f), middle(g, p, q)),
                        min(max(a, b, c), max(d, e, f), max(g, p, q)),
                    )

    return Loops


def wave(side: int, form: str, setting: Setting) -> Rivals:
    """One step, in place."""
    u, old = np.random.default_rng(side).random((2, side, side, side))
    padded = [np.pad(x, 1, "constant" if form == "pad" else "wrap") for x in (u, old)]
    theirs = partial(_loops(setting.threads).leap, *padded, COURANT**2)
    if form == "mod":
        ours = partial(setting.load("stencils").LeapByMod, u, old, old, COURANT)
    else:
        ours = partial(
            setting.load("wave").Leap, u, old, old, COURANT, 0 if form == "pad" else form
        )
    ours(), theirs()
    _check(old, padded[1][1:-1, 1:-1, 1:-1])
    return {OURS: ours, "Numba": theirs}


for _form in ("pad", "wrap", "mod"):
    for _side in (128, 100, 32):
        race(f"wave-{_form}-{_side}", 24 * _side**3, "GB/s")(partial(wave, _side, _form))


def jacobi(name: str, setting: Setting) -> Rivals:
    u, (v, w) = _normal(1000, 1000).astype(np.float64), np.zeros((2, 1000, 1000))
    ours = partial(getattr(setting.load("stencils"), name), u, v)
    theirs = partial(_loops(setting.threads).jacobi, u, w)
    ours(), theirs()
    _check(v, w)
    return {OURS: ours, "Numba": theirs}


for _name, _kernel in (("elements", "JacobiByElements"), ("blocks", "JacobiByBlocks")):
    race(f"jacobi-by-{_name}", 16 * 1000**2, "GB/s", "floor 0.7")(partial(jacobi, _kernel))


@race("jacobi-column-major", 16 * 1000**2, "GB/s")
def jacobi_column_major(setting: Setting) -> Rivals:
    u, v, w = _normal(1000, 1000).astype(np.float64), np.zeros((1000, 1000)), np.zeros((1002, 1002))
    ours = partial(setting.load("stencils").Jacobi, u.T, v.T)
    theirs = partial(_loops(setting.threads).jacobi, np.pad(u, 1), w)
    ours(), theirs()
    _check(v, w[1:-1, 1:-1])
    return {OURS: ours, "Numba": theirs}


@race("jacobi-with-residual", 16 * 1000**2, "GB/s")
def jacobi_with_residual(setting: Setting) -> Rivals:
    u, (v, w), total = (
        _normal(1000, 1000).astype(np.float64),
        np.zeros((2, 1000, 1000)),
        np.zeros(1),
    )
    ours = partial(setting.load("stencils").JacobiWithResidual, u, v, total)
    theirs = partial(_loops(setting.threads).jacobi_with_residual, np.pad(u, 1), w)
    ours()
    _check(total, np.array([theirs()]))
    _check(v, w)
    return {OURS: ours, "Numba": theirs}


@race("gray-scott", 32 * 512**2, "GB/s")
def gray_scott(setting: Setting) -> Rivals:
    fields, (x, y) = np.random.default_rng(0).random((2, 512, 512)), np.zeros((2, 2, 512, 512))
    padded = (np.pad(field, 1, "wrap") for field in fields)
    ours = partial(setting.load("stencils").GrayScott, *fields, *x)
    theirs = partial(_loops(setting.threads).gray_scott, *padded, *y)
    ours(), theirs()
    _check(x, y)
    return {OURS: ours, "Numba": theirs}


@race("correlate", 2 * 49 * 1000**2, "GFLOP/s")
def correlate(setting: Setting) -> Rivals:
    x, weights, (y, z) = _normal(1000, 1000), _normal(7, 7), np.zeros((2, 1000, 1000), np.float32)
    ours = partial(setting.load("stencils").Correlate, x, weights, y)
    theirs = partial(_loops(setting.threads).correlate, np.pad(x, 3, "edge"), weights, z)
    ours(), theirs()
    _check(y, z)
    return {OURS: ours, "Numba": theirs}


def median(file: str, name: str, setting: Setting) -> Rivals:
    x, y, z = np.random.default_rng(0).integers(0, 256, (3, 1080, 1920), np.uint8)
    ours = partial(getattr(setting.load(file), name), x, y)
    theirs = partial(_loops(setting.threads).median, np.pad(x, 1, "edge"), z)
    ours(), theirs()
    np.testing.assert_array_equal(y, z)
    return {OURS: ours, "Numba": theirs}


race("median-by-min-max", 2 * 1080 * 1920, "GB/s")(partial(median, "stencils", "MedianByMinMax"))
race("median-by-sort", 2 * 1080 * 1920, "GB/s")(partial(median, "denoise", "Median"))


@race("sort-rows", 8 * 2000 * 1024, "GB/s", "floor 0.5")
def sort_rows(setting: Setting) -> Rivals:
    kernel, x = setting.load("stencils").SortRows, _normal(2000, 1024)
    _check(kernel(x), np.sort(x))
    return {OURS: partial(kernel, x), "NumPy": partial(np.sort, x)}
