"""Kernels that people write for serving, from `benchmarks/serving.tbas`.

A candidate named `ours_...` is another way to write the same kernel.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

import tilebasic as tb
from benchmarks.gpu import serving_triton as tri
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import best_of, empty, randn, rotation, sdpa
from benchmarks.gpu.tuning import Outputs
from benchmarks.kernels import program

Run = Callable[..., Tensor]
F8, F32 = torch.float8_e4m3fn, torch.float32
_kernels = partial(program, "serving")
_TOLERANCE = 1e-2
_LENGTHS = (4096, 3001, 2048, 1777, 1500, 1024, 900, 733, 512, 300, 211, 130, 77, 50, 20, 5)


def _tiled(x: Tensor, tile: tuple[int, int], tma: bool) -> Tensor | TensorDescriptor:
    """What Triton loads a matrix through: a tensor descriptor, or pointers."""
    return TensorDescriptor.from_tensor(x, list(tile)) if tma else x


def _both_ways(configs: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    return [(*config, tma) for config in configs for tma in (False, True)]


def _attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | float = 0, causal: bool = False
) -> Tensor:
    """In F32, for heads x rows x features."""
    q, k, v, depth = q.float(), k.float(), v.float(), q.shape[2]
    score = (q.reshape(len(k), -1, depth) @ k.mT).view(*q.shape[:2], -1) * depth**-0.5 + bias
    if causal:
        score.masked_fill_(torch.ones_like(score[0], dtype=torch.bool).triu(1), -torch.inf)
    return (score.softmax(2).view(len(k), -1, k.shape[1]) @ v).view(q.shape)


def _split_decoders(
    q: Tensor, kernel: str, inputs: Callable[[], Sequence[Tensor]], keys: int, page: int = 0
) -> tuple[Run, Run]:
    """Ours and Triton's, for q of batch x 8 x 4 x 128. `inputs` gives K, V, and any page table."""
    batch, out = len(q), torch.empty_like(q)

    def parts(splits: int) -> tuple[Tensor, Tensor]:
        return empty(batch, 8, splits, 4, 128, dtype=F32), empty(batch, 8, splits, 4, dtype=F32)

    def ours(splits: int, bn: int, warps: int, stages: int) -> Tensor:
        part = parts(splits)
        getattr(_kernels(), kernel)(q, *inputs(), *part, BN=bn, Warps=warps, Stages=stages)
        _kernels().MergeSplits(*part, out)
        return out

    def triton(splits: int, bn: int, warps: int, stages: int, tma: bool = False) -> Tensor:
        part, (k, v, table, lengths) = parts(splits), (*inputs(), None, None)[:4]
        k, v = (_tiled(x.view(-1, 128), (bn, 128), tma) for x in (k, v))
        args = (q, k, v, table, lengths, *part, keys, 8, 4, 128, page, bn, tma)
        tri.decode[splits, batch * 8](*args, num_warps=warps, num_stages=stages)
        tri.merge_splits[(batch * 32,)](*part, out, splits, 4, 128)
        return out

    return ours, triton


def decode(batch: int, keys: int, splits: Sequence[int]) -> Contest:
    q, k, v = randn(batch, 32, 1, 128), randn(batch, 8, keys, 128), randn(batch, 8, keys, 128)
    cache, folded = rotation(k, v), q.view(batch, 8, 4, 128)
    run, triton = _split_decoders(folded, "SplitDecode", cache, keys)
    configs = [(s, *tile) for s in splits for tile in ((64, 4, 3), (128, 4, 3), (64, 2, 2))]
    ours = {
        "ours": best_of(run, configs),
        "std.Attention": lambda: tb.std.Attention(q, *cache()),
    }
    peers = {b: lambda b=b: sdpa(b, q, *cache(), enable_gqa=True) for b in ("flash", "cudnn")}
    return Contest(
        ours,
        peers | {"triton": best_of(triton, _both_ways(configs))},
        lambda: torch.stack(list(map(_attention, q, k, v))),
        _TOLERANCE,
        view=lambda out: out.view(q.shape),
    )


def paged_decode(batch: int = 64, longest: int = 8192, splits: Sequence[int] = (4, 16)) -> Contest:
    width, q = cdiv(longest, 16), randn(batch, 8, 4, 128)
    k, v = randn(2, batch * width, 8, 16, 128)
    lengths = torch.randint(longest // 16, longest, (batch,), device=q.device, dtype=torch.int32)
    table = torch.randperm(batch * width, device=q.device, dtype=torch.int32).view(batch, width)
    run, triton = _split_decoders(q, "PagedDecode", lambda: (k, v, table, lengths), width, page=16)

    def one(query: Tensor, pages: Tensor, length: int) -> Tensor:
        cache = (x[pages].transpose(0, 1).flatten(1, 2)[:, :length] for x in (k, v))
        return _attention(query, *cache)

    gathers = [(s, *tile) for s in splits for tile in ((32, 2, 2), (64, 4, 3), (128, 4, 2))]
    pages = [(s, 16, *tile) for s in (8, 16, 32) for tile in ((1, 3), (1, 4), (2, 4))]
    library = partial(tb.std.PagedAttention, q.view(batch, 32, 1, 128), k, v, table, lengths)
    return Contest(
        {"ours": best_of(run, pages), "ours_gather": best_of(run, gathers)}
        | {"std.PagedAttention": library},
        {"triton": best_of(triton, [*gathers, *_both_ways(pages[:3])])},
        lambda: torch.stack(list(map(one, q, table, lengths.tolist()))),
        _TOLERANCE,
        view=lambda out: out.view(q.shape),
    )


def prefill(lengths: Sequence[int] = _LENGTHS) -> Contest:
    total, longest = sum(lengths), max(lengths)
    (q, out), (k, v) = randn(2, total, 32, 128), randn(2, total, 8, 128)
    starts = q.new_tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)

    def run(sliced: bool, bm: int, bn: int) -> Tensor:
        _kernels().Prefill(q, k, v, starts, out, longest, BM=bm, BN=bn, Sliced=sliced)
        return out

    def triton(bm: int, bn: int, warps: int, tma: bool) -> Tensor:
        cache = (_tiled(x.flatten(1), (bn, 128), tma) for x in (k, v))
        args = (q, *cache, starts, out, 32, 8, 128, bm, bn, tma)
        tri.prefill[cdiv(longest, bm), 32, len(lengths)](*args, num_warps=warps, num_stages=3)
        return out

    def flash() -> Tensor:
        args = (q, k, v, starts, starts, longest, longest, 0.0, True, False)
        return torch.ops.aten._flash_attention_forward(*args)[0]

    def answer() -> Tensor:
        sequences = zip(*(x.transpose(0, 1).split(lengths, 1) for x in (q, k, v)), strict=True)
        return torch.cat([_attention(*one, causal=True) for one in sequences], 1).transpose(0, 1)

    tiles = [(128, 128), (128, 64), (64, 64)]
    forms = {"ours": True, "ours_view": False}
    ours = {name: best_of(partial(run, sliced), tiles) for name, sliced in forms.items()}
    ours["std.PackedAttention"] = partial(tb.std.PackedAttention, q, k, v, starts, True)
    tuned = best_of(triton, _both_ways([(bm, bn, bm // 16) for bm, bn in tiles]))
    return Contest(ours, {"triton": tuned, "flash": flash}, answer, _TOLERANCE)


def experts(tokens: int, gathered: bool, count: int = 64, k: int = 2048, n: int = 1408) -> Contest:
    """Each token goes to 6 experts. Unless `gathered`, the rows come in the experts' order."""
    chosen = randn(tokens, count, dtype=F32).topk(6).indices.flatten()
    chosen, top = (chosen, 6) if gathered else (chosen.sort().values, 1)
    rows, order, sizes = len(chosen), chosen.argsort(stable=True), chosen.bincount(minlength=count)
    x, w, y = randn(rows // top, k), randn(count, n, k), empty(rows, n)
    groups, ends, sources = order.int().split(sizes.tolist()), sizes.cumsum(0).int(), order // top
    slots, owners, tops = {}, {}, {}  # the routing for each height of tile is made beforehand
    for bm in (16, 64, 128):
        slots[bm] = torch.cat([F.pad(group, (0, -len(group) % bm), value=rows) for group in groups])
        tops[bm] = slots[bm][::bm].contiguous()
        owners[bm] = chosen[tops[bm]].int()

    def run(bm: int, bn: int, bk: int) -> Tensor:
        tile = {"BM": bm, "BN": bn, "BK": bk}
        if gathered:
            _kernels().FusedMoe(x, w, slots[bm], owners[bm], y, Top=top, **tile)
        else:
            _kernels().GroupedMatMul(x, w, tops[bm], owners[bm], ends, y, **tile)
        return y

    def triton(bm: int, bn: int, bk: int, tma: bool) -> Tensor:
        operands = _tiled(x, (bm, bk), tma and not gathered), _tiled(w.view(-1, k), (bn, bk), tma)
        args = (*operands, slots[bm], owners[bm], y, rows, n, k, top, bm, bn, bk, tma)
        options = {"num_warps": 8 if bm == 128 else 4, "num_stages": 4 - bk // 128}
        tri.fused_moe[cdiv(n, bn), len(owners[bm])](*args, **options)
        return y

    def answer() -> Tensor:
        expected = empty(rows, n, dtype=F32)
        for group, weight in zip(groups, w, strict=True):
            expected[group] = x[group // top].float() @ weight.float().T
        return expected

    tiles = [(128, 256, 64), (128, 128, 64), (128, 128, 128), (64, 256, 64), (64, 128, 64)]
    if rows < 16 * count:
        tiles = [(16, 64, 128), (16, 128, 128), (16, 64, 256), (64, 128, 64)]
    ours, peers = {"ours": best_of(run, tiles)}, {"triton": best_of(triton, _both_ways(tiles))}
    if not gathered:
        ours["std.GroupedMatMul"] = partial(tb.std.GroupedMatMul, x, w.mT, ends)
        peers["grouped_mm"] = lambda: torch._grouped_mm(x, w.mT, ends)
        return Contest(ours, peers, answer, _TOLERANCE)
    unscattered = {"grouped_mm": lambda: torch._grouped_mm(x[sources], w.mT, ends)}
    return Contest(ours, peers, answer, _TOLERANCE, asides=unscattered)


def int4(m: int, tiles: Sequence[tuple[int, int, int]], n: int = 8192, k: int = 8192) -> Contest:
    x, y = randn(m, k), empty(m, n)
    levels = torch.randint(16, (k // 128, 2, 64, n), device=x.device, dtype=torch.uint8)
    scales = (torch.rand(k // 128, n, device=x.device) / 8 + 0.01).to(x.dtype)
    w = ((levels - 8.0) * scales.float()[:, None, None]).view(k, n)
    packed = rotation((levels[:, 0] | levels[:, 1] << 4).view(k // 2, n), scales)
    dense, rows = rotation(w.T.contiguous().to(x.dtype)), levels.view(k, n).T
    codes = torch._convert_weight_to_int4pack((rows[:, ::2] << 4 | rows[:, 1::2]).contiguous(), 8)
    theirs = rotation(codes, torch.stack([scales, 0 * scales], 2))

    def run(splits: int, bm: int, bn: int, flipped: bool, ahead: int = 0) -> Tensor:
        part = empty(splits, m, n, dtype=F32) if splits > 1 else y[None]
        _kernels().Int4MatMul(x, *packed(), part, BM=bm, BN=bn, Flipped=flipped, Ahead=ahead)
        if splits > 1:
            _kernels().AddSplits(part.view(splits, -1), y.view(-1))
        return y

    def triton(splits: int, bm: int, bn: int, flipped: bool, tma: bool) -> Tensor:
        part, (codes, scales) = empty(splits, m, n, dtype=F32) if splits > 1 else y, packed()
        operands = _tiled(x, (bm, 64), tma), _tiled(codes, (64, bn), tma)
        args = (*operands, scales, part, m, n, k, splits, bm, bn, flipped, tma)
        tri.int4_matmul[m // bm, n // bn, splits](*args, num_warps=8 if bm * bn >= 1 << 14 else 4)
        if splits > 1:
            tri.add_splits[(m * n // 512,)](part, y, m * n, splits)
        return y

    def int4pack() -> Tensor:
        codes, scales = theirs()
        return torch._weight_int4pack_mm(x, codes, 128, scales)

    a, b, c, d = levels.view(-1, 4, 32, n).short().unbind(1)
    words = rotation((a | b << 4 | c << 8 | d << 12).view(-1, n).view(torch.uint16), scales)
    configs = [(*tile, flipped) for tile in tiles for flipped in (False, True)]
    ours = {"ours": best_of(run, configs), "ours_ahead": best_of(partial(run, ahead=1), configs)}
    return Contest(
        ours | {"std.QuantisedLinear": lambda: tb.std.QuantisedLinear(x, *words())},
        {"triton": best_of(triton, _both_ways(configs)), "int4pack": int4pack},
        lambda: x.float() @ w,
        _TOLERANCE,
        asides={"dense": lambda: x @ dense()[0].T},
    )


def block_scaled(size: int = 4096) -> Contest:
    (a, b), c, runs = randn(2, size, size).to(F8), empty(size, size), size // 128
    scale_a, scale_b = (torch.rand(runs, n, device=c.device) for n in (size, runs))
    scale_a = scale_a.T

    def run(bm: int, bn: int, ahead: int = 0) -> Tensor:
        _kernels().BlockScaled(a, b, scale_a, scale_b, c, BM=bm, BN=bn, Ahead=ahead)
        return c

    def triton(bm: int, stages: int, tma: bool) -> Tensor:
        a_, b_, c_ = (_tiled(x, (rows, 128), tma) for x, rows in ((a, bm), (b, 128), (c, bm)))
        args = (a_, b_, scale_a, scale_b, c_, size, size, size, bm, 128, tma)
        tri.block_scaled[size // bm, runs](*args, num_warps=bm // 16, num_stages=stages)
        return c

    def answer() -> Tensor:
        right = b.float() * scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (a.float() * scale_a.repeat_interleave(128, 1)) @ right.T

    tiles = [(128, 128), (64, 128), (256, 64)]
    ours = {"ours": best_of(run, tiles), "ours_ahead": best_of(partial(run, ahead=1), tiles)}
    ours["std.ScaledMatMul"] = partial(tb.std.ScaledMatMul, a, scale_a, b.T, scale_b.T)
    peers = {
        "triton": best_of(triton, _both_ways([(128, 3), (128, 4), (64, 3), (64, 4)])),
        "scaled_mm": lambda: torch._scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=c.dtype),
    }
    return Contest(ours, peers, answer, _TOLERANCE)


def fp8_plain(size: int = 4096) -> Contest:
    a, b = randn(2, size, size).to(F8)
    one = torch.ones((), device=a.device)
    scaled = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.float16)
    return Contest(
        {"std.MatMul": partial(tb.std.MatMul, a, b.T)},
        {"scaled_mm": scaled},
        lambda: a.float() @ b.float().T,
        _TOLERANCE,
        asides={"fast_accum": partial(scaled, use_fast_accum=True)},
    )


def matmul(m: int, n: int, k: int) -> Contest:
    x, w, y = randn(m, k), randn(n, k), empty(m, n)
    weights = rotation(w)

    def run(bn: int, bk: int) -> Tensor:
        _kernels().FewRows(x, *weights(), y, BM=max(m, 16), BN=bn, BK=bk)
        return y

    ours = {"std.MatMul": lambda: tb.std.MatMul(x, weights()[0].T)}
    if m <= 32:
        ours["ours_tuned"] = best_of(run, [(32, 256), (64, 128), (128, 128)])
    peers = {"cublas": lambda: x @ weights()[0].T}
    return Contest(ours, peers, lambda: x.float() @ w.float().T, _TOLERANCE)


def top_k(m: int = 256, n: int = 128256, k: int = 50) -> Contest:
    x = randn(m, n)
    logits = rotation(x)
    return Contest(
        {"std.TopK": lambda: tb.std.TopK(*logits(), k)},
        {"torch": lambda: torch.topk(*logits(), k)},
        lambda: [x.float().topk(k).values] * 2,
        0,
        view=lambda values, places: (values, x.gather(1, places)),  # ties may go either way
    )


def argmax(m: int = 256, n: int = 128256) -> Contest:
    x, places = randn(m, n), empty(m, dtype=torch.int64)
    logits = rotation(x)

    def run(width: int, warps: int) -> Tensor:
        _kernels().RowArgMax(*logits(), places, Width=width, Warps=warps)
        return places

    ours = {"ours": best_of(run, [(4096, 8), (8192, 16), (16384, 16), (8192, 32)])}
    return Contest(ours, {"torch": lambda: logits()[0].argmax(1)}, lambda: x.float().argmax(1), 0)


def sort(m: int = 4096, n: int = 4096) -> Contest:
    x, values, places = randn(m, n), empty(m, n), empty(m, n, dtype=torch.int64)

    def run(warps: int) -> Outputs:
        _kernels().RowSort(x, values, places, Warps=warps)
        return values, places

    ours, peers = (
        {"ours": best_of(run, [(8,), (16,), (32,)])},
        {"torch": partial(x.sort, stable=True)},
    )
    return Contest(ours, peers, lambda: x.double().sort(stable=True), 0)


def add_norm_quantise(m: int = 8192, n: int = 7168) -> Contest:
    inputs = randn(m, n), randn(m, n), randn(n)
    outs = empty(m, n, dtype=F8), empty(m, dtype=F32), empty(m, n)

    def formula(x: Tensor, residual: Tensor, gain: Tensor, narrow: torch.dtype = F8) -> Outputs:
        row = x.float() + residual.float()
        normed = row * torch.rsqrt(row.square().mean(1, keepdim=True) + 1e-6) * gain.float()
        scale = normed.abs().amax(1).clamp(min=1e-10) / 448
        return (normed / scale[:, None]).to(narrow), scale, row.to(x.dtype)

    def run(warps: int) -> Outputs:
        _kernels().AddNormQuantise(*inputs, *outs, Warps=warps)
        return outs

    def view(codes: Tensor, scale: Tensor, added: Tensor) -> Outputs:
        return codes.float() * scale[:, None], added

    ours = {"ours": best_of(run, [(4,), (8,), (16,)])}
    peers = {"compile": partial(torch.compile(formula), *inputs)}
    return Contest(ours, peers, lambda: view(*formula(*inputs, F32)), 3e-2, view=view)  # of F8


def forward(
    depth: int, biased: bool, batch: int = 4, heads: int = 16, length: int = 4096
) -> Contest:
    q, k, v, out = randn(4, batch, heads, length, depth)
    bias = randn(heads, length, length) if biased else q.new_zeros(heads, 1, 1, dtype=F32)

    def run(bm: int, bn: int) -> Tensor:
        _kernels().Attend(q, k, v, bias, out, BM=bm, BN=bn, Biased=biased)
        return out

    def add_bias(score: Tensor, _: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return score + bias[head, row, column]

    def answer() -> Tensor:
        return torch.stack([_attention(*one, bias) for one in zip(q, k, v, strict=True)])

    peers = {"cudnn": partial(sdpa, "cudnn", q, k, v, attn_mask=bias[None] if biased else None)}
    if biased:
        ours = {"ours": best_of(run, [(128, 128), (128, 64), (64, 128), (64, 64)])}
        ours["std.Attention"] = partial(tb.std.Attention, q, k, v, Bias=bias)
        peers["flex"] = partial(torch.compile(flex_attention), q, k, v, add_bias)
    else:
        ours = {"std.Attention": partial(tb.std.Attention, q, k, v)}
        ours["ours_tuned"] = best_of(run, [(128, 64), (128, 32), (64, 64)])
        peers["flash"] = partial(sdpa, "flash", q, k, v)
    return Contest(ours, peers, answer, _TOLERANCE)


_FEW_ROWS = [(4, 16, 64), (8, 16, 64), (2, 16, 128), (4, 16, 128), (4, 16, 256), (8, 16, 256)]

CONTESTS: dict[str, Callable[[], Contest]] = {
    **{f"matmul_{m}x{n}": partial(matmul, m, n, 4096) for n in (4096, 14336) for m in (1, 8, 32)},
    "matmul_odd": partial(matmul, 4097, 4095, 4099),
    "fp8_plain": fp8_plain,
    "topk": top_k,
    "argmax": argmax,
    "sort": sort,
    "attention_d256": partial(forward, 256, False),
    "decode_1x32768": partial(decode, 1, 32768, (16, 32)),
    "decode_64x4096": partial(decode, 64, 4096, (1, 2)),
    "paged_decode": paged_decode,
    "varlen_prefill": prefill,
    "grouped_gemm": partial(experts, 4096, False),
    "moe_4096": partial(experts, 4096, True),
    "moe_64": partial(experts, 64, True),
    "fp8_block_scaled": block_scaled,
    "add_norm_fp8": add_norm_quantise,
    "attention_bias": partial(forward, 128, True),
    "w4a16_16": partial(int4, 16, _FEW_ROWS),
    "w4a16_2048": partial(int4, 2048, [(1, 128, 128), (1, 256, 128), (1, 128, 256)]),
}
