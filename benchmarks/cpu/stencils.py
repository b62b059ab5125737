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


@race("jacobi-by-elements", 16 * 1000**2, "GB/s", "floor 0.7")
def jacobi(setting: Setting) -> Rivals:
    u, (v, w) = _normal(1000, 1000).astype(np.float64), np.zeros((2, 1000, 1000))
    ours = partial(setting.load("stencils").JacobiByElements, u, v)
    theirs = partial(_loops(setting.threads).jacobi, u, w)
    ours(), theirs()
    _check(v, w)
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
