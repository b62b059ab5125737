"""The library's TopK, Sorted and Sample."""

from functools import partial

import numpy as np
import torch

from benchmarks import sampling
from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race


def top_k(m: int, n: int, k: int, setting: Setting) -> Rivals:
    a = _normal(m, n)
    ours, theirs = partial(setting.load("std").TopK, a, k), partial(torch.from_numpy(a).topk, k)

    def by_numpy() -> object:
        places = np.argpartition(a, n - k)[:, n - k :]
        values = np.take_along_axis(a, places, 1)
        order = values.argsort()[:, ::-1]
        return np.take_along_axis(values, order, 1), np.take_along_axis(places, order, 1)

    _check(np.take_along_axis(a, ours()[1], 1), theirs().values)
    return {OURS: ours, "NumPy": by_numpy, "torch": theirs}


def sort(m: int, n: int, setting: Setting) -> Rivals:
    """NumPy's sort is not stable, which makes it faster."""
    a = _normal(m, n)
    ours = partial(setting.load("std").Sorted, a)
    _check(np.take_along_axis(a, ours()[1], 1), np.sort(a))
    return {
        OURS: ours,
        "NumPy": lambda: np.take_along_axis(a, a.argsort(), 1),
        "torch": torch.from_numpy(a).sort,
    }


def sample(k: int, p: float, setting: Setting) -> Rivals:
    x = torch.from_numpy(_normal(1, 128256) * 3)
    ours = partial(setting.load("std").Sample, x, 0, sampling.TEMPERATURE, k, p)
    if not sampling.are_allowed(x, ours(), k, p):
        raise AssertionError("our token is not one that may be drawn")
    return {OURS: ours, "torch": partial(sampling.by_torch, x, k, p)}


_race = partial(race, unit="GB/s", note="floor 0.7")
for _m, _n, _k in ((1, 128256, 50), (32, 50257, 50), (1024, 1000, 5), (4096, 64, 8)):
    _race(f"topk-{_m}x{_n}", 4 * _m * _n)(partial(top_k, _m, _n, _k))
for _m, _n in ((1, 1 << 20), (256, 4096)):
    _race(f"sorted-{_m}x{_n}", 4 * _m * _n)(partial(sort, _m, _n))
for _name, _k, _p in (("sample", 0, 1), ("sample-top-p", 0, 0.9), ("sample-top-k", 50, 0.9)):
    _race(_name, 4 * 128256)(partial(sample, _k, _p))
