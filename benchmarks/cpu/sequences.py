"""The library's forms of attention."""

import itertools
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race


def _tensors(*shape: int) -> torch.Tensor:
    return torch.from_numpy(_normal(*shape))


def decode(heads: int, groups: int, keys: int, depth: int, setting: Setting) -> Rivals:
    """torch is faster if the heads that share keys are given as rows."""
    q, (k, v) = _tensors(1, heads, 1, depth), _tensors(2, 1, groups, keys, depth)
    ours = partial(setting.load("std").Attention, q, k, v)
    plain = partial(sdpa, q, k, v, enable_gqa=True)
    _check(ours(), plain())
    return {
        OURS: ours,
        "torch": plain,
        "as rows": partial(sdpa, q.view(1, groups, -1, depth), k, v),
    }


for _sizes in ((9, 3, 500, 64), (32, 8, 4096, 128)):
    race(f"decode-{_sizes[2]}", 8 * _sizes[1] * _sizes[2] * _sizes[3], "GB/s", "floor 0.7")(
        partial(decode, *_sizes)
    )


@race("attention-bias", 4 * 8 * 1024**2 * 64, "GFLOP/s", "floor 0.7")
def biased(setting: Setting) -> Rivals:
    (q, k, v), bias = _tensors(3, 1, 8, 1024, 64), _tensors(1024, 1024)
    ours = partial(setting.load("std").Attention, q, k, v, Bias=bias)
    _check(ours(), sdpa(q, k, v, bias))
    return {OURS: ours, "torch": partial(sdpa, q, k, v, bias)}


@race("paged", 8 * 4 * 8 * 1000 * 128, "GB/s", "floor 0.7")
def paged(setting: Setting) -> Rivals:
    q, (k, v) = _tensors(4, 32, 1, 128), _tensors(2, 256, 8, 16, 128)
    table = torch.randperm(256).view(4, 64)

    def peer() -> torch.Tensor:
        cache = (x[table].transpose(1, 2).flatten(2, 3)[:, :, :1000] for x in (k, v))
        return sdpa(q.view(4, 8, 4, 128), *cache).view(q.shape)

    ours = partial(setting.load("std").PagedAttention, q, k, v, table, torch.full((4,), 1000))
    _check(ours(), peer())
    return {OURS: ours, "torch": peer}


_LENGTHS = (900, 500, 300, 200, 100, 40)


@race("packed", 2 * 8 * 64 * sum(n * n for n in _LENGTHS), "GFLOP/s", "floor 0.7")
def packed(setting: Setting) -> Rivals:
    inputs, starts = _tensors(3, sum(_LENGTHS), 8, 64), [0, *itertools.accumulate(_LENGTHS)]

    def peer() -> list[torch.Tensor]:
        sequences = inputs[:, None].transpose(2, 3).split(_LENGTHS, 3)
        return [sdpa(*sequence, is_causal=True) for sequence in sequences]

    ours = partial(setting.load("std").PackedAttention, *inputs, torch.tensor(starts), True)
    _check(ours(), torch.cat(peer(), 2)[0].transpose(0, 1))
    return {OURS: ours, "torch": peer}
