"""Backward passes through torch's autograd, against torch eager's and hand-written kernels."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import tilebasic as tb
from benchmarks.gpu.contest import Contest, Peers
from benchmarks.gpu.field import best_of, randn, sdpa
from benchmarks.gpu.training import backward_pass
from benchmarks.gpu.tuning import Outputs
from benchmarks.kernels import program
from benchmarks.table import Row

Forward = Callable[..., Tensor]


def _contest(
    ours: dict[str, Forward],
    eager: Forward,
    inputs: Sequence[Tensor],
    by_hand: Callable[[Tensor], Peers] = lambda grad: {},
    exact: Forward | None = None,
    flops: int = 0,
) -> Contest:
    grad = torch.randn_like(eager(*inputs))
    peers = {"eager": backward_pass(eager, inputs, grad), **by_hand(grad)}
    return Contest(
        {name: backward_pass(forward, inputs, grad) for name, forward in ours.items()},
        peers,
        lambda: backward_pass(exact or eager, [x.float() for x in inputs], grad.float())(),
        6e-3,
        1e-2,
        against=tuple(peers),
        flops=flops,
        bytes=2 * sum(x.nbytes for x in inputs) + grad.nbytes,
    )


def swiglu() -> Contest:
    gate, up = randn(2, 4096, 14336)

    def by_hand(grad: Tensor) -> Peers:
        run = partial(program("training").SwigluBackward, gate, up, grad)
        return {"by hand": best_of(run, [(1024,), (4096,)])}

    return _contest({"std.SwiGlu": tb.std.SwiGlu}, lambda a, b: F.silu(a) * b, (gate, up), by_hand)


def norm(centred: bool, m: int = 16384, n: int = 4096) -> Contest:
    x, weights = randn(m, n), list(randn(1 + centred, n))
    mean = x.float().mean(1) * centred
    scale = ((x - mean[:, None]).square().mean(1) + 1e-5).rsqrt()

    def eager(x: Tensor, *weights: Tensor) -> Tensor:
        return (F.layer_norm if centred else F.rms_norm)(x, (n,), *weights, eps=1e-5)

    def by_hand(grad: Tensor) -> Peers:
        def run(*config: int) -> Outputs:
            kernel = program("training").NormBackward
            dx, sums = kernel(grad, x, weights[0], mean, scale, centred, *config)
            return dx, *sums

        return {"by hand": best_of(run, [(132, 2, 16), (264, 1, 16), (264, 1, 8), (528, 1, 4)])}

    ours = {"std.LayerNorm": tb.std.LayerNorm, "RowNorm": program("rows").RowNorm}
    ours = ours if centred else {"std.RmsNorm": tb.std.RmsNorm}
    return _contest(ours, eager, (x, *weights), by_hand)


def softmax() -> Contest:
    ours = {"std.Softmax": tb.std.Softmax, "RowSoftmax": program("rows").RowSoftmax}
    return _contest(ours, partial(torch.softmax, dim=-1), [randn(16384, 4096)])


def rope() -> Contest:
    cos, sin = randn(2, 4096, 64)

    def eager(x: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1)

    return _contest(
        {"std.Rope": lambda x: tb.std.Rope(x, cos, sin)}, eager, [randn(4, 32, 4096, 128)]
    )


def cross_entropy() -> Contest:
    logits = randn(4096, 32000)
    labels = torch.randint(32000, (4096,), device=logits.device)
    ours = {"std.CrossEntropy": lambda x: tb.std.CrossEntropy(x, labels)}
    return _contest(ours, lambda x: F.cross_entropy(x.float(), labels, reduction="none"), [logits])


def matmul(n: int = 4096) -> Contest:
    ours = {"std.MatMul": tb.std.MatMul, "Multiply": program("matmul").Multiply}
    return _contest(ours, torch.matmul, list(randn(2, n, n)), flops=4 * n**3)


def linear(m: int = 8192, k: int = 4096, n: int = 4096) -> Contest:
    ours = {"std.Linear": lambda x, w, bias: tb.std.Linear(x, w.T, bias)}
    return _contest(ours, F.linear, (randn(m, k), randn(n, k), randn(n)), flops=4 * m * k * n)


def attend(heads: int = 16, s: int = 2048, d: int = 128) -> Contest:
    ours = {"Attend": partial(program("attention").Attend, Causal=True)}
    exact, flops = partial(F.scaled_dot_product_attention, is_causal=True), 5 * heads * s * s * d
    eager = partial(sdpa, "cudnn", is_causal=True)
    return _contest(ours, eager, list(randn(3, 1, heads, s, d)), exact=exact, flops=flops)


def memory_rows(quick: bool) -> list[Row]:
    """The most that a backward pass holds at once, beside its gradients."""
    rows, held = [], []  # autograd's thread lets go of a call's gradients at no fixed time
    for contest in (matmul(), attend()):
        for name, call in (contest.peers | contest.ours).items():
            held.append(call())
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            held.append(call())
            most = torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in held[-1])
            label = name if name in contest.ours else f"{name}, for {[*contest.ours][-1]}"
            rows.append(Row("gradients/memory", label, value=most / 1e6, unit="MB"))
    return rows


CONTESTS: dict[str, Callable[[], Contest]] = {
    "gradients/swiglu": swiglu,
    "gradients/rmsnorm": partial(norm, False),
    "gradients/layernorm": partial(norm, True),
    "gradients/softmax": softmax,
    "gradients/rope": rope,
    "gradients/cross_entropy": cross_entropy,
    "gradients/matmul": matmul,
    "gradients/linear": linear,
    "gradients/attend": attend,
}
