"""The library's numerical entries, and conjugate gradients, in F64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race
from benchmarks.numerics import definite, laplacian, scattered


def sparse(make: Callable[[], Any], columns: tuple[int, ...], setting: Setting) -> Rivals:
    a = make()
    x = _normal(a.shape[1], *columns).astype(float)
    ours = partial(setting.load("std").SparseMatMul, a.indptr, a.indices, a.data, x)
    _check(ours(), a @ x)
    return {OURS: ours, "SciPy": lambda: a @ x}


def fft(shape: tuple[int, ...], setting: Setting) -> Rivals:
    re, im = _normal(2, *shape).astype(float)
    ours, z = partial(setting.load("std").Fft, re, im), re + 1j * im
    theirs = partial(np.fft.fft, z, out=np.empty_like(z))
    _check(np.stack(ours()), np.stack([theirs().real, theirs().imag]))
    return {OURS: ours, "NumPy": theirs}


def histogram(bins: int, setting: Setting) -> Rivals:
    x = np.random.default_rng(0).integers(0, bins, 1 << 22)
    ours, theirs = partial(setting.load("std").Histogram, x, bins), partial(np.bincount, x)
    np.testing.assert_array_equal(ours(), theirs())
    return {OURS: ours, "NumPy": theirs}


@race("cholesky", 1536**3 / 3, "GFLOP/s", "floor 0.7")
def cholesky(setting: Setting) -> Rivals:
    a = definite(1536)
    ours = partial(setting.load("std").Cholesky, a)
    _check(ours(), np.linalg.cholesky(a))
    return {OURS: ours, "LAPACK": lambda: scipy.linalg.lapack.dpotrf(a.T, lower=True)}


@race("solve", 2 * 1024**3 / 3, "GFLOP/s")
def solve(setting: Setting) -> Rivals:
    a, b = _normal(1024, 1024).astype(float), _normal(1024).astype(float)
    ours, theirs = partial(setting.load("std").Solve, a, b), partial(np.linalg.solve, a, b)
    _check(ours(), theirs())
    return {OURS: ours, "LAPACK": theirs}


@race("cg", 1e9, "solves/s", "floor 0.9")
def conjugate_gradients(setting: Setting) -> Rivals:
    a, b = laplacian(250), np.ones(250 * 250)
    ours = partial(setting.load("cg").Cg, a.indptr, a.indices, a.data, b, 1e-8)
    theirs = partial(scipy.sparse.linalg.cg, a, b, rtol=1e-8)
    _check(ours()[0], theirs()[0])
    return {OURS: ours, "SciPy": theirs}


_grid, _random = partial(laplacian, 250), partial(scattered, 62500, 32)
race("sparse-grid", 2 * 311500, "GFLOP/s", "floor 0.9")(partial(sparse, _grid, ()))
race("sparse-random", 2 * 2000000, "GFLOP/s", "floor 0.9")(partial(sparse, _random, ()))
race("sparse-grid-x16", 32 * 311500, "GFLOP/s", "floor 0.9")(partial(sparse, _grid, (16,)))
race("sparse-grid-x100", 200 * 311500, "GFLOP/s", "floor 0.9")(partial(sparse, _grid, (100,)))
for _bins in (256, 65536):
    race(f"histogram-{_bins}", 8 << 22, "GB/s")(partial(histogram, _bins))
for _shape in ((1 << 18,), (256, 1024), (100000,), (44100,), (100003,)):
    _name, _flops = "x".join(map(str, _shape)), 5 * np.prod(_shape) * np.log2(_shape[-1])
    race(f"fft-{_name}", _flops, "GFLOP/s", "floor 0.5")(partial(fft, _shape))
