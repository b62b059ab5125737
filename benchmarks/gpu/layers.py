"""The library's Rope, SwiGlu, RmsNorm with a residual, and AdamW."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import tilebasic as tb
from benchmarks.gpu import training
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import randn
from benchmarks.gpu.training import liger_ops
from benchmarks.gpu.tuning import Outputs


def _compiled(function: Callable[..., Outputs], *arguments: Tensor) -> Callable[[], Outputs]:
    return partial(torch.compile(function, dynamic=False), *arguments)


def rope(b: int, t: int, h: int, d: int, heads_first: bool) -> Contest:
    x = randn(b, h, t, d) if heads_first else randn(b, t, h, d).transpose(1, 2)
    angle = randn(t, d // 2)
    cos, sin = angle.cos(), angle.sin()

    def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1)

    peers = {"compile": _compiled(rotated, x, cos, sin)}
    ours = {"Rope": partial(tb.std.Rope, x, cos, sin)}
    answer = partial(rotated, x.float(), cos.float(), sin.float())
    return Contest(ours, peers, answer, 4e-3, 1e-2, bytes=2 * x.nbytes)


def swiglu(m: int, n: int, halves: bool) -> Contest:
    gate, up = randn(m, 2 * n).chunk(2, 1) if halves else randn(2, m, n)

    def gated(gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    peers = {"compile": _compiled(gated, gate, up)}
    if not halves:  # Liger takes only contiguous arrays
        peers["liger"] = lambda: liger_ops("swiglu").swiglu_forward(gate, up)[2]
    ours = {"SwiGlu": partial(tb.std.SwiGlu, gate, up)}
    answer = partial(gated, gate.float(), up.float())
    return Contest(ours, peers, answer, 4e-3, 1e-2, bytes=3 * up.nbytes)


def add_norm(m: int, n: int) -> Contest:
    (x, residual), gain = randn(2, m, n), randn(n)

    def normed(x: Tensor, residual: Tensor, gain: Tensor) -> Outputs:
        total = x + residual
        return F.rms_norm(total, (n,), gain, 1e-5), total

    def liger() -> Outputs:
        forward = liger_ops("fused_add_rms_norm").fused_add_rms_norm_forward
        return forward(x, residual, gain, 1e-5, 0.0, "llama")[:2]

    peers = {"compile": _compiled(normed, x, residual, gain), "liger": liger}
    ours = {"RmsNorm": partial(tb.std.RmsNorm, x, gain, Residual=residual)}
    answer = partial(normed, x.float(), residual.float(), gain.float())
    return Contest(ours, peers, answer, 4e-3, 1e-2, bytes=4 * x.nbytes)


CONTESTS: dict[str, Callable[[], Contest]] = {
    "std_rope": partial(training.rope, library=True),
    "std_rope_bhsd": partial(rope, 8, 2000, 32, 128, True),
    "std_rope_d64": partial(rope, 16, 3000, 9, 64, False),
    "std_swiglu": partial(swiglu, 8192, 14336, False),
    "std_swiglu_halves": partial(swiglu, 6000, 11008, True),
    "std_add_norm": partial(add_norm, 16384, 4096),
    "std_add_norm_576": partial(add_norm, 100000, 576),
    "std_add_norm_5120": partial(add_norm, 10000, 5120),
    "std_adamw": partial(training.adamw, library=True),
}
