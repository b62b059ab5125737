"""The library's products and convolutions, over a spread of the shapes that models have."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

import tilebasic as tb
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import best_of, empty, randn, rotation
from benchmarks.gpu.serving_triton import add_splits


def matmul(m: int, n: int, k: int, order: str) -> Contest:
    """`order` has a T for each factor that is stored transposed. No call finds B in the cache."""
    a = randn(k, m).T if order[0] == "T" else randn(m, k)
    b = randn(n, k).T if order[1] == "T" else randn(k, n)
    weights = rotation(b)
    return Contest(
        {"std.MatMul": lambda: tb.std.MatMul(a, *weights())},
        {"cublas": lambda: a @ weights()[0]},
        lambda: a.float() @ b.float(),
        4e-3,
        1e-2,
        flops=2 * m * n * k,
    )


def convolution(last: bool, n: int, c: int, side: int, f: int, size: int, stride: int) -> Contest:
    order = torch.channels_last if last else torch.contiguous_format
    shapes = (n, c, side, side), (f, c, size, size)
    x, w = (randn(*shape, dtype=torch.float16).contiguous(memory_format=order) for shape in shapes)
    convolve = partial(F.conv2d, stride=stride, padding=size // 2)

    def cudnn() -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return convolve(x, w)

    return Contest(
        {"std.Conv2D": partial(tb.std.Conv2D, x, w, stride, size // 2)},
        {"cudnn": cudnn},
        lambda: convolve(x.float(), w.float()),
        2e-3,
        flops=2 * n * triton.cdiv(side, stride) ** 2 * w.numel(),
    )


def nibbles(n: int, k: int) -> Contest:
    """One row. `serving/w4a16_16` and `serving/w4a16_2048` have more, and a Triton peer."""
    x, (codes, scales) = randn(1, k), tb.std.QuantiseI4(randn(k, n))
    shifts = torch.arange(0, 16, 4, device=x.device).view(4, 1, 1)
    levels = (codes.view(torch.int16).int().view(-1, 1, 32, n) >> shifts & 15).view(-1, 128, n)
    rows = levels.view(k, n).T.to(torch.uint8)
    packed = torch._convert_weight_to_int4pack((rows[:, ::2] << 4 | rows[:, 1::2]).contiguous(), 8)
    ours, theirs = rotation(codes, scales), rotation(packed, torch.stack([scales, 0 * scales], 2))

    def int4pack() -> Tensor:
        packed, scales = theirs()
        return torch._weight_int4pack_mm(x, packed, 128, scales)

    return Contest(
        {"std.QuantisedLinear": lambda: tb.std.QuantisedLinear(x, *ours())},
        {"int4pack": int4pack},
        lambda: x.float() @ ((levels - 8) * scales.float()[:, None]).view(k, n),
        1e-2,
        bytes=codes.nbytes + scales.nbytes,
    )


@triton.jit
def _byte_matmul(
    x, codes, scales, y, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, S: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BLOCKS: tl.constexpr
):  # fmt: skip
    """Codes and scales are stored N x K. Tensor cores take the codes from registers."""
    rows, cols = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BN, BM), tl.float32)
    for step in range(K // 128 // S):
        run = tl.program_id(2) * (K // 128 // S) + step
        inner = run * 128 + tl.arange(0, 128)[None, :]
        left, right = (
            tl.load(x + rows[:, None] * K + inner),
            tl.load(codes + cols[:, None] * K + inner),
        )
        if BLOCKS:
            scale = tl.load(scales + tl.program_id(1) * BN // 128 * (K // 128) + run)
            acc += tl.dot(right.to(left.dtype), left.T) * scale
        else:
            acc = tl.dot(right.to(left.dtype), left.T, acc)
    if not BLOCKS:
        acc *= tl.load(scales + cols)[:, None]
    tl.store(y + (tl.program_id(2) * M + rows[:, None]) * N + cols[None, :], acc.T)


def byte_weights(kind: str, m: int, n: int = 8192, k: int = 8192) -> Contest:
    x, y, w = randn(m, k), empty(m, n), randn(k, n)
    codes, scales = getattr(tb.std, f"Quantise{kind}")(w)
    packed, dense, blocks = rotation(codes, scales), rotation(w), kind == "F8"
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1) if blocks else scales

    def run(splits: int, bm: int, bn: int) -> Tensor:
        part = empty(splits, m, n, dtype=torch.float32) if splits > 1 else y
        args = (x, *packed(), part, m, n, k, splits, bm, bn, blocks)
        _byte_matmul[m // bm, n // bn, splits](*args, num_warps=8 if bm * bn >= 1 << 14 else 4)
        if splits > 1:
            add_splits[(m * n // 512,)](part, y, m * n, splits)
        return y

    few = [(splits, m, bn) for splits in (1, 2, 4) for bn in (64, 128)]
    return Contest(
        {"std.QuantisedLinear": lambda: tb.std.QuantisedLinear(x, *packed())},
        {"triton": best_of(run, few if m <= 64 else [(1, 128, 128), (1, 256, 128), (1, 128, 64)])},
        lambda: x.float() @ (codes.float() * spread),
        1e-2,
        asides={"dense": lambda: x @ dense()[0]},
        flops=2 * m * n * k,
    )


_PRODUCTS = [
    *((1, n, k, "NT") for n, k in ((1536, 576), (4096, 4096), (11008, 4096), (4096, 14336))),
    *((1, 14336, 4096, "NN"), (8, 5120, 13824, "NN"), (32, 11008, 4096, "NT")),
    *((64, 4096, 4096, "NT"), (128, 4096, 14336, "NT"), (200, 5120, 5120, "NT")),
    *((256, 256, 16384, "TN"), (768, 768, 32768, "TN"), (768, 3072, 16384, "TN")),
    *((1536, 1536, 1536, "NT"), (3072, 3072, 3072, "NT")),
]
# Images, channels, their side, filters, their side and the stride.
_LAYERS = {
    "7x7_stem": (32, 3, 224, 64, 7, 2),
    "3x3": (32, 128, 56, 128, 3, 1),
    "3x3_stride2": (32, 128, 56, 256, 3, 2),
    "3x3_small": (32, 512, 7, 512, 3, 1),
    "1x1": (32, 1024, 14, 256, 1, 1),
    "1x1_stride2": (32, 256, 56, 512, 1, 2),
}
CONTESTS: dict[str, Callable[[], Contest]] = {
    **{"std_matmul_{}x{}x{}_{}".format(*case): partial(matmul, *case) for case in _PRODUCTS},
    **{f"std_conv_{name}_nhwc": partial(convolution, True, *x) for name, x in _LAYERS.items()},
    **{f"std_conv_{name}_nchw": partial(convolution, False, *x) for name, x in _LAYERS.items()},
    **{f"std_i4_1x{n}": partial(nibbles, n, 4096) for n in (4096, 14336)},
    **{
        f"std_{kind.lower()}_{m}": partial(byte_weights, kind, m)
        for kind in ("I8", "F8")
        for m in (16, 2048)
    },
}
