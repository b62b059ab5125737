"""The examples from serving and training, against PyTorch at ragged sizes."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilebasic as tb
from benchmarks.kernels import path_of
from tests.command import tilebasic
from tests.kernels.helpers import floats, integers
from tests.stdlib.helpers import assert_close, exact

pytestmark = pytest.mark.devices("cpu", "gpu")


@pytest.mark.devices("reference", "gpu")
@pytest.mark.parametrize("name", ["paged", "experts", "attention_backward", "recurrences"])
def test_each_checks_itself(device, name):
    assert tilebasic(path_of(name), "--device", device.name) == (0, "TRUE\n", "")


@pytest.mark.parametrize("tokens", [16, 32])
def test_paged_decoding(device, tokens):
    kernels, lengths = tb.load(path_of("paged"), device), np.int32([70, 5])
    q, k, v = floats(2, 2, 3, 16), floats(10, 2, 16, 16), floats(10, 2, 16, 16, seed=1)
    table = np.random.default_rng(0).permutation(10).astype(np.int32).reshape(2, 5)
    part, lse = np.zeros((2, 2, 3, 3, 16), np.float32), np.zeros((2, 2, 3, 3), np.float32)
    kernels.PagedDecode(q, k, v, table, lengths, part, lse, BN=tokens)
    for out, query, pages, n in zip(kernels.MergeSplits(part, lse), q, table, lengths, strict=True):
        cache = (exact(x[pages]).transpose(0, 1).flatten(1, 2)[:, :n] for x in (k, v))
        assert_close(out, functional.scaled_dot_product_attention(exact(query), *cache), "F32")


def test_experts(device):
    x, w, chosen = floats(21, 40), floats(3, 24, 40), integers(42, low=0, high=2)
    groups = [np.flatnonzero(chosen == expert) for expert in range(3)]
    slots = np.concatenate([np.pad(g, (0, -len(g) % 8), constant_values=42) for g in groups])
    y, moe = np.zeros((42, 24), np.float32), tb.load(path_of("experts"), device).FusedMoe
    moe(x, w, slots, chosen[slots[::8]], y, Top=2, BM=8, BN=16, BK=16)
    assert_close(y, torch.einsum("rnk,rk->rn", exact(w[chosen]), exact(x.repeat(2, 0))), "F32")


@pytest.mark.slow
def test_the_gradients_of_attention(device):
    q, k, v, grad = (floats(1, 2, 45, 16, seed=seed) for seed in range(4))
    tracked = [exact(x).requires_grad_() for x in (q, k, v)]
    scores = tracked[0] @ tracked[1].mT / 4 + torch.full((45, 45), -torch.inf).triu(1)
    out = scores.softmax(3) @ tracked[2]
    out.backward(exact(grad))
    o, logs = (x.detach().float().numpy() for x in (out, scores.logsumexp(3)))
    backward = tb.load(path_of("attention_backward"), device).AttentionBackward
    for actual, x in zip(backward(q, k, v, o, grad, logs, 16, 16, 16), tracked, strict=True):
        assert_close(actual, x.grad, "F32")


@pytest.mark.slow
def test_recurrences(device):
    kernels, gates = tb.load(path_of("recurrences"), device), -abs(floats(1, 2, 37)) / 4
    q, k, v = (floats(1, 2, 37, 16, seed=seed) for seed in range(3))
    state, scanned, outs, scans = 0, 0, [], []
    for query, key, value, gate in zip(
        *(exact(x).unbind(2) for x in (q, k, v, gates)), strict=True
    ):
        state = state * gate.exp()[..., None, None] + key[..., None] * value[..., None, :]
        scanned = scanned * (-query[0].abs()).exp() + value[0]
        outs.append((query[..., None] * state).sum(2) / 4)
        scans.append(scanned)
    assert_close(kernels.GatedAttention(q, k, v, gates, BT=16, BV=8), torch.stack(outs, 2), "F32")
    assert_close(kernels.GatedScan(v[0], -abs(q[0]), BT=16, BD=8), torch.stack(scans, 1), "F32")
