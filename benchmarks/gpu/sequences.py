"""The library's forms of attention, at sizes and with options that `serving` does not have."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tilebasic as tb
from benchmarks.gpu import serving
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import randn, sdpa
from benchmarks.gpu.tuning import Peer


def _library_alone(make: Callable[..., Contest], *sizes: Any) -> Contest:
    contest = make(*sizes)
    return replace(contest, ours={n: call for n, call in contest.ours.items() if "std." in n})


def _answer(q: Tensor, k: Tensor, v: Tensor, seen: Tensor, cap: float = 0) -> Tensor:
    """In F32, a head at a time."""

    def head(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        score = q.float() @ k.float().T * q.shape[1] ** -0.5
        score = cap * torch.tanh(score / cap) if cap else score
        return score.masked_fill(~seen, -torch.inf).softmax(1) @ v.float()

    return torch.stack(list(map(head, *(x.flatten(0, 1) for x in (q, k, v))))).view(q.shape)


def masked(shape: tuple[int, int, int, int] = (2, 16, 4096, 128)) -> Contest:
    (q, k, v), seen = randn(3, *shape), randn(shape[2], shape[2]) > -1
    return Contest(
        {"std.Attention": partial(tb.std.Attention, q, k, v, Bias=seen)},
        {name: partial(sdpa, name, q, k, v, attn_mask=seen) for name in ("cudnn", "efficient")},
        partial(_answer, q, k, v, seen),
        1e-2,
    )


def biased(shape: tuple[int, int, int, int] = (4, 16, 1024, 64)) -> Contest:
    """No two heads or sequences share their biases."""
    (q, k, v), bias = randn(3, *shape), randn(*shape[:3], shape[2])
    return Contest(
        {"std.Attention": partial(tb.std.Attention, q, k, v, Bias=bias)},
        {"cudnn": partial(sdpa, "cudnn", q, k, v, attn_mask=bias)},
        lambda: sdpa("efficient", q.float(), k.float(), v.float(), attn_mask=bias.float()),
        1e-2,
    )


def causal(window: int = 0, cap: float = 0, length: int = 4096) -> Contest:
    q, k, v = randn(3, 2, 16, length, 128)

    def sees(_batch: object, _head: object, row: Tensor, column: Tensor) -> Tensor:
        return (row >= column) & (row - column < (window or length))

    def capped(score: Tensor, *_: Tensor) -> Tensor:
        return cap * torch.tanh(score / cap)

    places, blocks = (
        torch.arange(length).to(q.device),
        create_block_mask(sees, 1, 1, length, length),
    )
    flex = partial(torch.compile(flex_attention, dynamic=False), q, k, v, block_mask=blocks)
    ours = partial(tb.std.Attention, q, k, v, True, Window=window or None, Cap=cap or None)
    return Contest(
        {"std.Attention": ours},
        {"flex": partial(flex, score_mod=capped if cap else None)},
        lambda: _answer(q, k, v, sees(0, 0, places[:, None], places), cap),
        1e-2,
    )


def gradients(batch: int, heads: int, groups: int, length: int, depth: int) -> Contest:
    """Of causal attention, through torch's autograd."""
    q, grad = randn(2, batch, heads, length, depth)
    k, v = randn(2, batch, groups, length, depth)

    def backward(attend: Callable[..., Tensor], dtype: torch.dtype = q.dtype) -> Peer:
        leaves = [x.to(dtype).detach().requires_grad_() for x in (q, k, v)]
        return partial(
            torch.autograd.grad, attend(*leaves), leaves, grad.to(dtype), retain_graph=True
        )

    def exactly(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (x.repeat_interleave(heads // groups, 1) for x in (k, v))
        return sdpa("efficient", q, k, v, is_causal=True)

    return Contest(
        {"std.Attention": backward(partial(tb.std.Attention, Causal=True))},
        {"cudnn": backward(partial(sdpa, "cudnn", is_causal=True, enable_gqa=True))},
        lambda: backward(exactly, torch.float32)(),
        1e-2,
    )


_DECODING = [(1, 512, (1, 4, 8)), (1, 4096, (16, 32)), (8, 2048, (2, 4)), (256, 256, (1,))]
_PAGED = [(4, 16384, (16, 32)), (256, 1024, (1, 2))]

CONTESTS: dict[str, Callable[[], Contest]] = {
    **{f"decode_{s[0]}x{s[1]}": partial(_library_alone, serving.decode, *s) for s in _DECODING},
    **{f"paged_{s[0]}x{s[1]}": partial(_library_alone, serving.paged_decode, *s) for s in _PAGED},
    "packed_short": partial(_library_alone, serving.prefill, list(range(20, 500, 7))),
    "attention_d192": partial(_library_alone, serving.forward, 192, False),
    "attention_gradients": partial(gradients, 4, 16, 16, 4096, 128),
    "attention_gradients_grouped": partial(gradients, 2, 32, 8, 2048, 128),
    "attention_gradients_d64": partial(gradients, 8, 12, 12, 1024, 64),
    "attention_bias_d64": biased,
    "attention_mask": masked,
    "attention_window": partial(causal, window=1024),
    "attention_cap": partial(causal, cap=50.0),
}
