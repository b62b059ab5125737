"""Kernels that people write for training, from `benchmarks/training.tbas`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from unittest import mock

import torch
import torch._functorch.config
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilebasic as tb
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import best_of, randn
from benchmarks.gpu.tuning import Outputs, Peer
from benchmarks.kernels import program

Configs = Sequence[tuple[int, ...]]
_kernels = partial(program, "training")


def liger_ops(name: str) -> ModuleType:
    return import_module(f"liger_kernel.ops.{name}")


def _lazy(make: Callable[[], Peer]) -> Peer:
    """A peer that is set up at its first call, so that a missing library costs only its row."""
    made = cache(make)
    return lambda: made()()


def backward_pass(function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> Peer:
    """A call that runs only the backward pass of `function(*inputs)`."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    return partial(torch.autograd.grad, function(*inputs), inputs, grad, retain_graph=True)


def attention_backward(configs: Configs, shape: Sequence[int] = (4, 16, 4096, 128)) -> Contest:
    q, k, v, do = randn(4, *shape)
    future = q.new_ones(shape[2], shape[2], dtype=torch.bool).triu(1)

    def exact(q: Tensor, k: Tensor, v: Tensor, do: Tensor) -> tuple[Tensor, ...]:
        q, k, v = (x.float().requires_grad_() for x in (q, k, v))
        scores = (q @ k.T * q.shape[1] ** -0.5).masked_fill(future, -torch.inf)
        o = scores.softmax(1) @ v
        grads = torch.autograd.grad(o, (q, k, v), do.float())
        return o.detach(), scores.detach().logsumexp(1), *grads

    def sdpa(backend: SDPBackend) -> Peer:
        with sdpa_kernel(backend):
            return backward_pass(
                partial(F.scaled_dot_product_attention, is_causal=True), (q, k, v), do
            )

    heads = zip(*map(exact, *(x.flatten(0, 1) for x in (q, k, v, do))), strict=True)
    o, lse, *grads = (torch.stack(part).unflatten(0, q.shape[:2]) for part in heads)
    run = partial(_kernels().AttentionBackward, q, k, v, o.to(q.dtype), do, lse)
    backends = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
    peers = {name: _lazy(partial(sdpa, backend)) for name, backend in backends.items()}
    return Contest({"ours": best_of(run, configs)}, peers, lambda: grads, 1e-2)


def norm_backward(centred: bool, m: int = 16384, n: int = 4096) -> Contest:
    (x, dy), weights = randn(2, m, n), list(randn(1 + centred, n))
    mean = x.float().mean(1) * centred
    rstd = ((x - mean[:, None]).square().mean(1) + 1e-5).rsqrt()
    torch._functorch.config.donated_buffer = False  # the backward pass is run many times

    def norm(x: Tensor, *weights: Tensor) -> Tensor:
        return (F.layer_norm if centred else F.rms_norm)(x, (n,), *weights, eps=1e-5)

    def liger() -> Peer:
        if centred:
            return partial(liger_ops("layer_norm").layer_norm_backward, dy, x, *weights, mean, rstd)
        rms = liger_ops("rms_norm")
        *_, saved, block, warps, mode = rms.rms_norm_forward(x, *weights, 1e-5, 0.0, "llama", None)
        options = (0.0, mode, block, warps, False, None)
        return partial(rms.rms_norm_backward, dy, x, *weights, saved, *options)

    def run(*config: int) -> Outputs:
        dx, sums = _kernels().NormBackward(dy, x, weights[0], mean, rstd, centred, *config)
        return dx, *sums

    def answer() -> Outputs:
        return backward_pass(norm, [t.double() for t in (x, *weights)], dy.double())()

    peers = {
        "liger": _lazy(liger),
        "eager": backward_pass(norm, (x, *weights), dy),
        "compile": _lazy(
            lambda: backward_pass(torch.compile(norm, dynamic=False), (x, *weights), dy)
        ),
    }
    ours = best_of(run, [(132, 2, 16), (264, 1, 16), (264, 1, 8), (528, 1, 4)])
    return Contest({"ours": ours}, peers, answer, 4e-3, 1e-2)


def rope(
    library: bool = False, b: int = 4, t: int = 4096, h: int = 32, g: int = 8, d: int = 128
) -> Contest:
    sources, angle = (randn(b, t, h, d), randn(b, t, g, d)), randn(t, d // 2).repeat(1, 2)
    (q, k), cos, sin = map(torch.clone, sources), angle.cos(), angle.sin()

    def rotated(x: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat((-high, low), -1) * sin[:, None]

    def run(warps: int) -> Outputs:
        _kernels().Rope(q, k, cos, sin, warps)
        return q, k

    def liger() -> Outputs:
        liger_ops("rope").rope_forward(q.transpose(1, 2), k.transpose(1, 2), cos[None], sin[None])
        return q, k

    def by_library() -> Outputs:
        return [tb.std.Rope(x, *halves) for x in (q, k)]

    halves = [table[:, None, : d // 2] for table in (cos, sin)]
    return Contest(
        {"Rope": by_library} if library else {"ours": best_of(run, [(2,), (4,), (8,)])},
        {"liger": liger},
        lambda: [rotated(x.double()) for x in sources],
        4e-3,
        1e-2,
        reset=lambda: torch._foreach_copy_((q, k), sources),
    )


def swiglu_backward(m: int = 8192, n: int = 14336) -> Contest:
    a, b, dc = randn(3, m, n)
    copies = a.clone(), b.clone()  # Liger works in place
    return Contest(
        {"ours": best_of(partial(_kernels().SwigluBackward, a, b, dc), [(1024,), (4096,)])},
        {"liger": lambda: liger_ops("swiglu").swiglu_backward(*copies, dc)},
        lambda: backward_pass(lambda a, b: F.silu(a) * b, (a.float(), b.float()), dc.float())(),
        4e-3,
        1e-2,
        reset=lambda: torch._foreach_copy_(copies, (a, b)),
    )


def cross_entropy(m: int = 4096, n: int = 128256) -> Contest:
    source = 2 * randn(m, n)
    x, labels = source.clone(), torch.randint(n, (m,), device=source.device)

    def liger() -> Peer:
        """Its wrapper waits for the GPU, so only its kernel's launch is repeated."""
        module, logits = liger_ops("cross_entropy"), x.detach().requires_grad_()
        kernel = module.liger_cross_entropy_kernel
        with mock.patch.object(kernel, "run", wraps=kernel.run) as spy:
            module.cross_entropy_forward(logits, labels, None, -100, 0.0, 0.0, "mean", None, False)
        launch = partial(kernel.run, *spy.call_args.args, **spy.call_args.kwargs)
        return lambda: (launch(), (None, x))[1]

    def run(*config: int) -> Outputs:
        return _kernels().LossAndGrad(x, labels, *config), x

    def answer() -> Outputs:
        grad = source.float().softmax(1)
        grad[torch.arange(m), labels] -= 1
        return F.cross_entropy(source.float(), labels, reduction="none"), grad.div_(m)

    ours = best_of(run, [(4096, 8), (8192, 16), (16384, 16), (16384, 32), (32768, 32)])
    peers = {"liger": _lazy(liger)}
    return Contest({"ours": ours}, peers, answer, 4e-3, 1e-2, reset=lambda: x.copy_(source))


def adamw(library: bool = False, size: int = 1 << 27) -> Contest:
    source = randn(4, size, dtype=torch.float32)
    source[0] *= 1e-3
    source[3].abs_()
    state, step = source.clone(), source.new_tensor(10.0)
    w, g, m, v = state
    options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}

    def fused(w: Tensor, g: Tensor, m: Tensor, v: Tensor) -> Outputs:
        torch._fused_adamw_(
            [w], [g], [m], [v], [], [step], **options, amsgrad=False, maximize=False
        )
        return w, m, v

    def run(span: int) -> Outputs:
        _kernels().AdamW(w, g, m, v, 10, span)
        return w, m, v

    def by_library() -> Outputs:
        tb.std.AdamW(w, g, m, v, 10)
        return w, m, v

    return Contest(
        {"AdamW": by_library} if library else {"ours": best_of(run, [(512,), (1024,), (4096,)])},
        {"fused": partial(fused, w, g, m, v)},
        lambda: fused(*source.double()),
        1e-4,
        reset=lambda: state.copy_(source),
    )


def weight_grad(configs: Configs = (), k: int = 65536, m: int = 1024, n: int = 1024) -> Contest:
    a, b = randn(k, m), randn(k, n)
    ours = (
        {"ours": best_of(partial(_kernels().WeightGrad, a, b), configs)}
        if configs
        else {"std.MatMul": partial(tb.std.MatMul, a.T, b)}
    )
    return Contest(ours, {"cublas": lambda: a.T @ b}, lambda: a.double().T @ b.double(), 4e-3, 1e-2)


def gated_attention(b: int = 8, t: int = 4096, h: int = 16, d: int = 128) -> Contest:
    q, k, v, o = randn(4, b, t, h, d)
    g = F.logsigmoid(randn(b, t, h, dtype=torch.float32) + 3)
    views = [x.transpose(1, 2) for x in (q, k, v, g, o)]

    def answer() -> Tensor:
        state, chunks = g.new_zeros(b, h, d, d), []
        for at in range(0, t, 256):
            query, key, value, gate = (x[:, :, at : at + 256].float() for x in views[:4])
            fade = gate.cumsum(2)[..., None]
            last = fade[:, :, -1:]
            scores = (query @ key.mT * (fade - fade.mT).exp()).tril()
            chunks.append(scores @ value + query @ state * fade.exp())
            state = state * last.exp() + key.mT @ (value * (last - fade).exp())
        return torch.cat(chunks, 2).transpose(1, 2) * d**-0.5

    def run(*config: int) -> Tensor:
        _kernels().GatedAttention(*views, *config)
        return o

    def fla(form: str) -> Tensor:
        return getattr(import_module("fla.ops.simple_gla"), f"{form}_simple_gla")(q, k, v, g)[0]

    ours = best_of(run, [(64, 64, 4), (64, 32, 4), (64, 128, 8), (128, 128, 8), (128, 64, 8)])
    peers = {f"fla_{form}": partial(fla, form) for form in ("chunk", "fused_chunk")}
    return Contest({"ours": ours}, peers, answer, 1e-2)


def gated_scan(b: int = 8, t: int = 4096, d: int = 2048) -> Contest:
    x, g = randn(b, t, d), F.logsigmoid(randn(b, t, d) + 2)

    def answer() -> Tensor:
        h = x.float()
        for step in range(1, t):
            h[:, step].addcmul_(g[:, step].float().exp(), h[:, step - 1])
        return h

    def fla(form: str) -> Tensor:
        return getattr(import_module("fla.ops.hgrn"), f"{form}_hgrn")(x, g)[0]

    configs = [(128, 64, 8), (64, 32, 4), (32, 32, 2), (32, 16, 1), (64, 16, 2), (32, 32, 1)]
    ours = best_of(partial(_kernels().GatedScan, x, g), configs)
    peers = {f"fla_{form}": partial(fla, form) for form in ("chunk", "fused_recurrent")}
    return Contest({"ours": ours}, peers, answer, 4e-3, 1e-2)


def convolution(channels_last: bool, n: int = 32, c: int = 128, side: int = 56) -> Contest:
    x, w = randn(n, c, side, side, dtype=torch.float16), randn(c, c, 3, 3, dtype=torch.float16)
    ours = {"std.Conv2D": partial(tb.std.Conv2D, x, w)}
    if channels_last:
        x, w = (t.contiguous(memory_format=torch.channels_last) for t in (x, w))
        run = partial(_kernels().Convolve, x.permute(0, 2, 3, 1), w.permute(0, 2, 3, 1))
        configs = [(4, 8, 8), (1, 2, 64), (1, 4, 64)]
        ours = {"ours": best_of(lambda *config: run(*config).permute(0, 3, 1, 2), configs)}
    convolve = partial(F.conv2d, padding=int(channels_last))

    def cudnn() -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return convolve(x, w)

    return Contest(ours, {"cudnn": cudnn}, lambda: convolve(x.double(), w.double()), 1e-3, 3e-3)


def stencil(m: int = 8192, n: int = 8192) -> Contest:
    x = randn(m, n, dtype=torch.float32)

    def smooth(x: Tensor) -> Tensor:
        p = F.pad(x, (1, 1, 1, 1))
        return 0.2 * (x + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])

    configs = [(1, 1024), (4, 256), (8, 128), (16, 128), (32, 128)]
    ours = best_of(partial(_kernels().Stencil, x), configs)
    peers = {"compile": partial(torch.compile(smooth), x)}
    return Contest({"ours": ours}, peers, lambda: smooth(x.double()), 1e-6)


def column_sums(m: int = 16384, n: int = 4096) -> Contest:
    x = randn(m, n)
    configs = [(1, 512, 32), (1, 1024, 32), (32, 16, 256), (64, 32, 256), (16, 64, 128)]
    ours = best_of(partial(_kernels().ColumnSums, x), configs)
    peers = {"eager": partial(x.sum, 0), "compile": partial(torch.compile(lambda x: x.sum(0)), x)}
    return Contest({"ours": ours}, peers, lambda: x.double().sum(0), 4e-3)


def matmul32(tf32: bool, configs: Configs, transposed: bool = False, size: int = 4096) -> Contest:
    a, b = randn(2, size, size, dtype=torch.float32)
    b = b.T if transposed else b

    def cublas() -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        try:
            return a @ b
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    ours = {"ours": best_of(partial(_kernels().Product32, a, b, tf32), configs)}
    return Contest(
        ours, {"cublas": cublas}, lambda: a.double() @ b.double(), 2e-3 if tf32 else 1e-5
    )


_TF32_TILES = [(128, 256, 32), (256, 128, 32), (128, 128, 32)]
_SPLITS = [(4, 128, 256), (2, 128, 128), (8, 128, 256)]

CONTESTS: dict[str, Callable[[], Contest]] = {
    "attention_bwd": partial(attention_backward, [(64, 128, 128), (64, 128, 64), (32, 128, 128)]),
    "attention_bwd_atomic": partial(attention_backward, [(64, 128, 0), (32, 128, 0)]),
    "swiglu_bwd": swiglu_backward,
    "rope": rope,
    "cross_entropy": cross_entropy,
    "adamw": adamw,
    "wgrad": partial(weight_grad, [(*split, False) for split in _SPLITS]),
    "wgrad_atomic": partial(weight_grad, [(*split, True) for split in _SPLITS[:2]]),
    "wgrad_std": weight_grad,
    "conv_std": partial(convolution, False),
    "conv_nhwc": partial(convolution, True),
    "matmul_f32": partial(matmul32, False, [(128, 128, 32), (128, 256, 16), (128, 256, 32)]),
    "matmul_tf32": partial(matmul32, True, _TF32_TILES),
    "matmul_tf32_nt": partial(matmul32, True, _TF32_TILES, True),
    "stencil": stencil,
    "column_sums": column_sums,
    "rmsnorm_bwd": partial(norm_backward, False),
    "layernorm_bwd": partial(norm_backward, True),
    "gated_scan": gated_scan,
    "gated_attention": gated_attention,
}
