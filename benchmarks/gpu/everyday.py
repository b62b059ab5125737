"""Kernels that were written with no thought for the compiler, from `benchmarks/everyday.tbas`.

Each runs with the one size of tile that it was written with. Triton runs with the best of several,
and torch makes the operands first and then calls its library.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv

from benchmarks.gpu import everyday_triton as tri
from benchmarks.gpu import field
from benchmarks.gpu.contest import Contest, Peers
from benchmarks.gpu.field import best_of, empty, randn
from benchmarks.kernels import program

BF16, F32 = torch.bfloat16, torch.float32
_kernels = partial(program, "everyday")
_TOLERANCE = 1e-2
_TILES = [(128, 256, 64, 3), (128, 128, 64, 3), (128, 128, 32, 4), (64, 64, 64, 4)]
_STEPS = ("rows", "columns", "terms", "row_scales", "column_scales", "term_scales", "targets")


def _some(count: int, among: int) -> Tensor:
    return torch.randperm(among, device=field.DEVICE, dtype=torch.int32)[:count]


def _any(count: int, among: int) -> Tensor:
    return torch.randint(among, (count,), device=field.DEVICE, dtype=torch.int32)


def _bytes(*shape: int) -> Tensor:
    return torch.randint(-127, 128, shape, device=field.DEVICE, dtype=torch.int8)


def _scales(*shape: int) -> Tensor:
    return torch.rand(shape, device=field.DEVICE) + 0.5


def _ours(kernel: str, *arrays: Tensor) -> Peers:
    """The last array is the result."""

    def run() -> Tensor:
        getattr(_kernels(), kernel)(*arrays)
        return arrays[-1]

    return {"ours": run}


def _triton_product(a: Tensor, b: Tensor, c: Tensor, **steps: Tensor) -> Peers:
    m, n = len(steps.get("rows", a)), c.shape[1]
    sizes = (m, n, len(steps.get("terms", b)), *a.stride(), *b.stride())

    def run(bm: int, bn: int, bk: int, stages: int) -> Tensor:
        arguments = (a, b, c, *map(steps.get, _STEPS), *sizes, bm, bn, bk)
        tri.product[cdiv(n, bn), cdiv(m, bm)](*arguments, num_warps=bm // 16, num_stages=stages)
        return c

    return {"triton": best_of(run, _TILES)}


def _product(
    ours: Peers, triton: Peers, operands: Callable[[], tuple[Tensor, Tensor]], fuses: bool = False
) -> Contest:
    """`operands` gives them in BF16. If it `fuses` several steps, torch.compile runs it."""
    make = torch.compile(operands, dynamic=False) if fuses else operands
    a, b = operands()
    return Contest(
        ours,
        {"torch": lambda: torch.mm(*make())} | triton,
        lambda: torch.mm(*(x.float() for x in operands())),
        _TOLERANCE,
        flops=2 * a.numel() * b.shape[1],
    )


def picked_rows(m: int = 8192, n: int = 4096, k: int = 2048) -> Contest:
    x, w, rows, y = randn(4 * m, k), randn(k, n), _some(m, 4 * m), empty(m, n)
    triton = _triton_product(x, w, y, rows=rows)
    return _product(
        _ours("PickedRows", x, w, rows, y), triton, lambda: (x.index_select(0, rows), w)
    )


def sampled_logits(m: int = 4096, n: int = 8192, k: int = 2048) -> Contest:
    x, words, ids, y = randn(m, k), randn(6 * n, k), _some(n, 6 * n), empty(m, n)
    ours, triton = (
        _ours("SampledLogits", x, words, ids, y),
        _triton_product(x, words.T, y, columns=ids),
    )
    return _product(ours, triton, lambda: (x, words.index_select(0, ids).T))


def pair_scores(m: int = 8192, n: int = 8192, k: int = 1024) -> Contest:
    (users, items), y = randn(2, 8 * m, k), empty(m, n)
    who, what = _any(m, 8 * m), _any(n, 8 * m)
    return _product(
        _ours("PairScores", users, items, who, what, y),
        _triton_product(users, items.T, y, rows=who, columns=what),
        lambda: (users.index_select(0, who), items.index_select(0, what).T),
    )


def pruned_product(m: int = 4096, n: int = 4096, k: int = 4096) -> Contest:
    a, b, kept, c = randn(m, 2 * k), randn(2 * k, n), _some(k, 2 * k).sort().values, empty(m, n)
    return _product(
        _ours("PrunedProduct", a, b, kept, c),
        _triton_product(a, b, c, terms=kept),
        lambda: (a[:, kept], b[kept]),
        fuses=True,
    )


def autocast(m: int = 4096, n: int = 4096, k: int = 4096) -> Contest:
    a, b, c = randn(m, k, dtype=F32), randn(k, n, dtype=F32), empty(m, n)
    ours = _ours("Autocast", a, b, c)
    return _product(ours, _triton_product(a, b, c), lambda: (a.to(BF16), b.to(BF16)))


def dequantised(m: int = 4096, n: int = 4096, k: int = 4096) -> Contest:
    a, b, left, right, c = _bytes(m, k), _bytes(n, k), _scales(m), _scales(n), empty(m, n)
    return _product(
        _ours("Dequantised", a, b, left, right, c),
        _triton_product(a, b.T, c, row_scales=left, column_scales=right),
        lambda: ((a * left[:, None]).to(BF16), (b * right[:, None]).to(BF16).T),
        fuses=True,
    )


def byte_weights(m: int = 128, n: int = 14336, k: int = 4096) -> Contest:
    x, w, scale, y = randn(m, k), _bytes(n, k), _scales(n), empty(m, n)
    return _product(
        _ours("ByteWeights", x, w, scale, y),
        _triton_product(x, w.T, y, column_scales=scale),
        lambda: (x, (w * scale[:, None]).to(BF16).T),
        fuses=True,
    )


def normed_linear(m: int = 8192, n: int = 4096, k: int = 2048) -> Contest:
    x, w, rms, gain, y = randn(m, k), randn(k, n), _scales(m), _scales(k), empty(m, n)
    return _product(
        _ours("NormedLinear", x, w, rms, gain, y),
        _triton_product(x, w, y, row_scales=rms, term_scales=gain),
        lambda: ((x * rms[:, None] * gain).to(BF16), w),
        fuses=True,
    )


def attend_f8(batch: int = 2, heads: int = 16, length: int = 4096, depth: int = 128) -> Contest:
    q, o = randn(2, batch, heads, length, depth)
    cache, scales = randn(2, *q.shape).to(torch.float8_e4m3fn), _scales(2, *q.shape[:3])

    def widened() -> Tensor:
        return (cache.float() * scales[..., None]).to(BF16)

    def answer() -> Tensor:
        heads = zip(*(x.flatten(0, 1).float() for x in (q, *widened())), strict=True)
        outs = [(query @ k.T * depth**-0.5).softmax(1) @ v for query, k, v in heads]
        return torch.stack(outs).view(q.shape)

    def cudnn() -> Tensor:
        return field.sdpa("cudnn", q, *fused())

    fused, ours = torch.compile(widened), _ours("AttendF8", q, *cache, *scales, o)
    return Contest(ours, {"cudnn": cudnn}, answer, _TOLERANCE, flops=4 * q.numel() * length)


def even_rows(m: int = 4096, n: int = 4096, k: int = 4096) -> Contest:
    a, b, c = randn(2 * m, k), randn(k, n), empty(m, n)
    return _product(_ours("EvenRows", a, b, c), _triton_product(a[::2], b, c), lambda: (a[::2], b))


def even_terms(m: int = 4096, n: int = 4096, k: int = 4096) -> Contest:
    a, b, c = randn(m, 2 * k), randn(2 * k, n), empty(m, n)
    operands = a[:, ::2], b[::2]
    return _product(_ours("EvenTerms", a, b, c), _triton_product(*operands, c), lambda: operands)


def rotate_pairs(tokens: int = 16384, heads: int = 32, depth: int = 128) -> Contest:
    (x, y), angle = randn(2, tokens, heads, depth), randn(tokens, depth // 2, dtype=F32)
    cosine, sine = angle.cos(), angle.sin()

    def formula() -> Tensor:
        even, odd, c, s = x[..., ::2], x[..., 1::2], cosine[:, None], sine[:, None]
        return torch.stack([even * c - odd * s, odd * c + even * s], 3).flatten(2).to(x.dtype)

    def triton(warps: int) -> Tensor:
        tri.rotate_pairs[(tokens,)](x, cosine, sine, y, heads, depth, num_warps=warps)
        return y

    peers = {"compile": torch.compile(formula), "triton": best_of(triton, [(4,), (8,)])}
    ours = _ours("RotatePairs", x, cosine, sine, y)
    return Contest(ours, peers, formula, _TOLERANCE, bytes=2 * x.nbytes)


def max_pool(pictures: int = 512, side: int = 512) -> Contest:
    x, y = randn(pictures, side, side), empty(pictures, side // 2, side // 2)
    pool = partial(F.max_pool2d, x, 2)
    peers = {"torch": pool, "compile": torch.compile(lambda: F.max_pool2d(x, 2))}
    return Contest(_ours("MaxPool", x, y), peers, pool, 0, bytes=x.nbytes + y.nbytes)


def add_rows(dtype: torch.dtype, m: int = 65536, n: int = 1024, rows: int = 32000) -> Contest:
    x, ids, table = randn(m, n, dtype=dtype), _any(m, rows), empty(rows, n, dtype=dtype)

    def triton(bm: int, bn: int) -> Tensor:
        tri.add_rows[n // bn, m // bm](x, ids, table, n, bm, bn)
        return table

    return Contest(
        _ours("AddRows", x, ids, table),
        {
            "torch": lambda: table.index_add_(0, ids, x),
            "triton": best_of(triton, [(16, 128), (1, 1024), (4, 512)]),
        },
        lambda: torch.zeros_like(table, dtype=F32).index_add_(0, ids, x.float()),
        _TOLERANCE,
        reset=table.zero_,
        bytes=3 * x.nbytes,
    )


def add_products(m: int = 16384, n: int = 2048, k: int = 1024) -> Contest:
    x, w, ids, table = randn(m, k), randn(k, n), _any(m, m // 4), empty(m // 4, n, dtype=F32)
    return Contest(
        _ours("AddProducts", x, w, ids, table),
        {"torch": lambda: table.index_add_(0, ids, torch.mm(x, w, out_dtype=F32))}
        | _triton_product(x, w, table, targets=ids),
        lambda: torch.zeros_like(table).index_add_(0, ids, x.float() @ w.float()),
        _TOLERANCE,
        reset=table.zero_,
        flops=2 * m * n * k,
    )


def sort_rows(n: int, elements: int = 1 << 24) -> Contest:
    x, y = randn(2, elements // n, n, dtype=F32)

    def triton(bm: int, warps: int) -> Tensor:
        tri.sort_rows[(len(x) // bm,)](x, y, n, bm, num_warps=warps)
        return y

    def by_torch() -> Tensor:
        return x.sort().values

    peers = {"torch": by_torch, "triton": best_of(triton, [(4, 1), (16, 4), (32, 4)])}
    return Contest(_ours("SortRows", x, y), peers, by_torch, 0, bytes=2 * x.nbytes)


def route(m: int = 65536, n: int = 128) -> Contest:
    x, best = randn(m, n, dtype=F32), empty(m, 8, dtype=torch.int32)
    peers = {"topk": lambda: x.topk(8).indices, "argsort": lambda: (-x).argsort()[:, :8]}
    return Contest(
        _ours("Route", x, best),
        peers,
        lambda: x.topk(8).values,
        0,
        view=lambda places: x.gather(1, places.long()),  # ties may go either way
        bytes=x.nbytes,
    )


CONTESTS: dict[str, Callable[[], Contest]] = {
    "picked_rows": picked_rows,
    "sampled_logits": sampled_logits,
    "pair_scores": pair_scores,
    "pruned_product": pruned_product,
    "autocast": autocast,
    "autocast_narrow": partial(autocast, 32768, 256, 2048),
    "dequantised": dequantised,
    "byte_weights": byte_weights,
    "normed_linear": normed_linear,
    "attend_f8": attend_f8,
    "even_rows": even_rows,
    "even_terms": even_terms,
    "rotate_pairs": rotate_pairs,
    "max_pool": max_pool,
    "add_rows_f32": partial(add_rows, F32),
    "add_rows_bf16": partial(add_rows, BF16),
    "add_products": add_products,
    "sort_32": partial(sort_rows, 32),
    "sort_128": partial(sort_rows, 128),
    "route": route,
}
