"""Whole loops on the host, beside the same loops in Python."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse.linalg

from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, race
from benchmarks.cpu.stencils import COURANT, _loops
from benchmarks.numerics import laplacian

LAUNCHES, STEPS = 10_000, 200


def wave(side: int, steps: int, setting: Setting) -> Rivals:
    def theirs() -> Any:
        now = np.pad(start, 1)
        before = now.copy()
        for _ in range(steps):
            leap(now, before, COURANT**2)
            now, before = before, now
        return now[1:-1, 1:-1, 1:-1]

    start, leap = np.random.default_rng(side).random((side,) * 3), _loops(setting.threads).leap
    ours = partial(setting.load("wave").Wave, start, steps, COURANT)
    _check(ours(), theirs())
    return {OURS: ours, "Numba": theirs}


def launches(name: str, setting: Setting) -> Rivals:
    def theirs() -> Any:
        a, b = x.copy(), x.copy()
        for t in range(1, LAUNCHES + 1):
            if name == "Renewing":
                a = program.Halve(a, t / LAUNCHES)
            else:
                program.Halve(a, b, t / LAUNCHES)
                a, b = b, a
        return a

    program, x = setting.load("loops"), np.ones(64)
    ours = partial(getattr(program, name), x, LAUNCHES)
    _check(ours(), np.full(64, 2 - 2 / LAUNCHES))
    return {OURS: ours, "Python's calls": theirs}


def conjugate_gradients(side: int, setting: Setting) -> Rivals:
    a, b = laplacian(side), np.ones(side * side)
    ours = partial(setting.load("loops").Cg, a.indptr, a.indices, a.data, b, 1e-8)
    theirs = partial(scipy.sparse.linalg.cg, a, b, rtol=1e-8)
    _check(ours(), theirs()[0])
    return {OURS: ours, "SciPy": theirs}


def runge_kutta(size: int, setting: Setting, h: float = 0.01) -> Rivals:
    def slope(y: Any, t: float) -> Any:
        return math.cos(t) - y * y * y

    def theirs() -> Any:
        y = start.copy()
        for t in (i * h for i in range(STEPS)):
            k1 = slope(y, t)
            k2 = slope(y + h / 2 * k1, t + h / 2)
            k3 = slope(y + h / 2 * k2, t + h / 2)
            y += h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3, t + h))
        return y

    start = np.linspace(0, 1, size)
    ours = partial(setting.load("loops").RungeKutta, start, STEPS, h)
    _check(ours(), theirs())
    return {OURS: ours, "NumPy": theirs}


for _side, _steps, _floor in ((128, 20, 0.9), (100, 20, 0.9), (32, 500, 0.6)):
    race(f"wave-program-{_side}", 24 * _steps * _side**3, "GB/s", f"floor {_floor}")(
        partial(wave, _side, _steps)
    )
for _name in ("Swapping", "Renewing"):
    race(f"loop-{_name.lower()}", LAUNCHES * 1e9, "launches/s")(partial(launches, _name))
for _side in (250, 50):
    race(f"loop-cg-{_side**2}", 1e9, "solves/s")(partial(conjugate_gradients, _side))
for _size in (100_000, 64):
    race(f"loop-runge-kutta-{_size}", STEPS * 1e9, "steps/s")(partial(runge_kutta, _size))
