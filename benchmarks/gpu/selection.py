"""The library's TopK, Sorted and Sample."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import tilebasic as tb
from benchmarks import sampling
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import randn

F32, BF16 = torch.float32, torch.bfloat16


def top_k(m: int, n: int, k: int) -> Contest:
    x = randn(m, n, dtype=F32)
    return Contest(
        {"std.TopK": partial(tb.std.TopK, x, k)},
        {"torch": partial(x.topk, k)},
        lambda: [x.sort(descending=True).values[:, :k]] * 2,
        0,
        view=lambda values, places: (values, x.gather(1, places)),  # ties may go either way
    )


def sort(m: int, n: int, dtype: torch.dtype) -> Contest:
    x = randn(m, n, dtype=dtype)
    ours, peers = {"std.Sorted": partial(tb.std.Sorted, x)}, {"torch": partial(x.sort, stable=True)}
    return Contest(ours, peers, lambda: x.double().sort(stable=True), 0)


def sample(m: int, dtype: torch.dtype, k: int, p: float) -> Contest:
    x = randn(m, 128256, dtype=dtype) * 3

    def are_allowed(tokens: Tensor) -> Tensor:
        return sampling.are_allowed(x, tokens, k, p)

    return Contest(
        {"std.Sample": partial(tb.std.Sample, x, 0, sampling.TEMPERATURE, k, p)},
        {"torch": partial(sampling.by_torch, x, k, p)},
        lambda: x.new_ones(m),
        0,
        view=are_allowed,
    )


_TOP_K = [(1, 128256, 50), (1, 1 << 24, 100), (16384, 64, 8), (4096, 4096, 32), (64, 32768, 2048)]
_TOP_K += [(64, 32768, 4096)]
_SORTED = [(1, 128256, F32), (1, 1 << 24, F32), (4096, 4096, F32), (256, 128256, BF16)]

CONTESTS: dict[str, Callable[[], Contest]] = {
    **{f"topk_{k}_of_{m}x{n}": partial(top_k, m, n, k) for m, n, k in _TOP_K},
    **{f"sorted_{m}x{n}": partial(sort, m, n, dtype) for m, n, dtype in _SORTED},
    "sample_1": partial(sample, 1, F32, 0, 1),
    "sample_1_top_p": partial(sample, 1, F32, 0, 0.9),
    "sample_1_top_k": partial(sample, 1, F32, 50, 0.9),
    "sample_256_top_k": partial(sample, 256, BF16, 50, 0.9),
}
