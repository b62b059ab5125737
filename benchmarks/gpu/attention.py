"""Attention."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks.gpu.contest import Peers
from benchmarks.gpu.tuning import LOG2_E, Launch, Tuned, configs_of
from benchmarks.gpu.workload import Workload, kernel, library, normal


@triton.jit
def _attend(state, queries, k, v, origin, begin, end, scale, MASK: tl.constexpr, WS: tl.constexpr):
    """Fold keys begin..end of the head at row `origin` into a running base-2 softmax.

    MASK marks the diagonal block, whose first query is number `begin`.
    """
    BM: tl.constexpr = queries.shape[0]
    BN: tl.constexpr = k.block_shape[0]
    acc, peak, mass = state
    for key in tl.range(begin, end, BN, warp_specialize=WS):
        scores = tl.dot(queries, k.load([origin + key, 0]).T)
        if MASK:
            seen = key + tl.arange(0, BN)[None, :] <= begin + tl.arange(0, BM)[:, None]
            scores = tl.where(seen, scores, -math.inf)
        raised = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - raised[:, None])
        decay = tl.exp2(peak - raised)
        mass = mass * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), v.load([origin + key, 0]), acc * decay[:, None])
        peak = raised
    return acc, peak, mass


@triton.jit
def _attention_kernel(q, k, v, out, length, scale, CAUSAL: tl.constexpr, WS: tl.constexpr):
    BM: tl.constexpr = q.block_shape[0]
    origin = tl.program_id(1) * length
    top = length - (tl.program_id(0) + 1) * BM  # the longest causal blocks start first
    queries = q.load([origin + top, 0])
    state = (
        tl.zeros(queries.shape, tl.float32),
        tl.full([BM], -math.inf, tl.float32),
        tl.zeros([BM], tl.float32),
    )
    state = _attend(state, queries, k, v, origin, 0, top if CAUSAL else length, scale, False, WS)
    if CAUSAL:
        state = _attend(state, queries, k, v, origin, top, top + BM, scale, True, WS)
    acc, _, mass = state
    out.store([origin + top, 0], (acc * (1.0 / mass)[:, None]).to(tl.float16))


def bind_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    causal: bool,
    tile: tuple[int, int],
    warps: int,
    stages: int,
    registers: int | None,
) -> Launch:
    (batch, heads, length, depth), (bm, bn) = q.shape, tile
    if length % bm or bm % bn:
        raise ValueError("the key block must divide the query block, and that the length")
    views = [
        TensorDescriptor.from_tensor(tensor.view(-1, depth), [rows, depth])
        for tensor, rows in ((q, bm), (k, bn), (v, bn), (out, bm))
    ]
    args = (*views, length, LOG2_E.value / math.sqrt(depth), causal, False)
    options = {"num_warps": warps, "num_stages": stages, "maxnreg": registers}
    return Launch(_attention_kernel, (length // bm, batch * heads), args, options, out)


ATTENTION_CONFIGS = configs_of(
    "tile warps stages registers",
    ((128, 128), 8, 3, None),
    ((128, 128), 8, 2, None),
    ((128, 64), 8, 3, None),
    ((128, 64), 8, 2, 128),  # the cap lets two programs share a multiprocessor
    ((128, 64), 4, 2, None),
    ((64, 64), 4, 3, None),
)


def _attention_peers(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Peers:
    def sdpa(backend: SDPBackend) -> Tensor:  # no in-place form: allocates
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    out = torch.empty_like(q)
    peers: Peers = {
        "sdpa_flash": partial(sdpa, SDPBackend.FLASH_ATTENTION),
        "sdpa_cudnn": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
    }
    if q.shape[-1].bit_count() == 1:  # Triton's tiles are powers of two
        peers["triton"] = Tuned(partial(bind_attention, q, k, v, out, causal), ATTENTION_CONFIGS)
    return peers


@triton.jit
def _specialized_attention_kernel(
    q, k, v, out, rows, length, scale, BM: tl.constexpr, BN: tl.constexpr, DEPTH: tl.constexpr
):
    q_view = tl.make_tensor_descriptor(q, [rows, DEPTH], [DEPTH, 1], [BM, DEPTH])
    k_view = tl.make_tensor_descriptor(k, [rows, DEPTH], [DEPTH, 1], [BN, DEPTH])
    v_view = tl.make_tensor_descriptor(v, [rows, DEPTH], [DEPTH, 1], [BN, DEPTH])
    out_view = tl.make_tensor_descriptor(out, [rows, DEPTH], [DEPTH, 1], [BM, DEPTH])
    _attention_kernel(q_view, k_view, v_view, out_view, length, scale, False, True)


def _specialized_peers(q: Tensor, k: Tensor, v: Tensor) -> Peers:
    """Attention with one loading and two computing warp groups.

    On Hopper, Triton 3.6 compiles this only without the causal mask and with descriptors
    made on the device. It is a workload of its own, as a miscompiled hand-over would hang.
    """
    triton.set_allocator(lambda size, _align, _stream: q.new_empty(size, dtype=torch.uint8))
    (batch, heads, length, depth), out = q.shape, torch.empty_like(q)
    scale = LOG2_E.value / math.sqrt(depth)

    def bind(tile: tuple[int, int], stages: int) -> Launch:
        grid = (length // tile[0], batch * heads)
        args = (q, k, v, out, batch * heads * length, length, scale, *tile, depth)
        options = {"num_warps": 4, "num_stages": stages}
        return Launch(_specialized_attention_kernel, grid, args, options, out)

    configs = configs_of("tile stages", ((128, 128), 2), ((128, 64), 3), ((128, 64), 4))
    return {"triton_ws": Tuned(bind, configs)}


def _attention(q: Tensor, k: Tensor, v: Tensor, reach: int = 0, near: bool = False) -> Tensor:
    """One head at a time, to bound the score matrix. With a `reach`, it is causal."""
    count, length, depth = q.shape[1:]
    place = torch.arange(length, device=q.device)
    distance = place[:, None] - place
    unseen = (distance < 0) | (distance >= reach)
    heads = []
    for queries, keys, values in zip(*(t.flatten(0, 1) for t in (q, k, v)), strict=True):
        scores = queries @ keys.T / math.sqrt(depth)
        if near:
            scores.sub_(distance, alpha=2 ** (-8 * (len(heads) % count + 1) / count))
        if reach:
            scores.masked_fill_(unseen, -math.inf)
        heads.append(scores.softmax(1) @ values)
    return torch.stack(heads).view(q.shape)


_BATCH, _HEADS, _LENGTH, _REACH = 4, 32, 4096, 2048


def _flops(pairs: int, depth: int = 128) -> int:
    """For so many pairs of a query and a key that it sees, in each head."""
    return 4 * _BATCH * _HEADS * pairs * depth


def _plain(name: str, causal: bool = False, depth: int = 128) -> Workload:
    return Workload(
        name,
        [normal(_BATCH, _HEADS, _LENGTH, depth)] * 3,
        partial(_attention, reach=_LENGTH * causal),
        partial(_attention_peers, causal=causal),
        kernel("attention", "Attend", Causal=causal) | library("Attention", Causal=causal),
        _flops(_LENGTH**2 // (1 + causal), depth),
        against=("sdpa_cudnn", "triton"),
    )


def _variation(name: str, ours: Any, reach: int, near: bool = False) -> Workload:
    formula, flops = (
        partial(_attention, reach=reach, near=near),
        _flops(reach * _LENGTH - reach**2 // 2),
    )
    return Workload(name, _CAUSAL.inputs, formula, lambda *inputs: {}, ours, flops, plain=_CAUSAL)


_FULL, _CAUSAL = _plain("attention"), _plain("attention_causal", causal=True)

WORKLOADS = [
    _FULL,
    _CAUSAL,
    _plain("attention_d64", depth=64),
    _plain("attention_d96", depth=96),
    Workload(
        "attention_specialized",
        _FULL.inputs,
        _attention,
        _specialized_peers,
        kernel("attention", "Attend"),
        _FULL.flops,
    ),
    _variation("vary_window", kernel("variations", "AttendWindow", reach=_REACH), _REACH),
    _variation("vary_distance", kernel("variations", "AttendNear"), _LENGTH, near=True),
]
