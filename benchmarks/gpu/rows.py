"""Kernels that work along rows."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from benchmarks.gpu.contest import Peers
from benchmarks.gpu.tuning import LOG2_E, Launch, Tuned, configs_of
from benchmarks.gpu.workload import Workload, integers, kernel, library, normal

LAYERNORM_EPS = 1e-5


@triton.jit
def _cumsum_kernel(x, out, COLS: tl.constexpr):
    at = tl.program_id(0) * COLS + tl.arange(0, COLS)
    tl.store(out + at, tl.cumsum(tl.load(x + at), 0))


@triton.jit
def _softmax_kernel(x, out, COLS: tl.constexpr):
    at = tl.program_id(0) * COLS + tl.arange(0, COLS)
    row = tl.load(x + at).to(tl.float32)
    weight = tl.exp2((row - tl.max(row)) * LOG2_E)
    tl.store(out + at, weight * (1.0 / tl.sum(weight)))


@triton.jit
def _layernorm_kernel(x, weight, bias, eps, out, COLS: tl.constexpr):
    col = tl.arange(0, COLS)
    at = tl.program_id(0) * COLS + col
    row = tl.load(x + at).to(tl.float32)
    centred = row - tl.sum(row) / COLS
    unit = centred * tl.rsqrt(tl.sum(centred * centred) / COLS + eps)
    tl.store(out + at, unit * tl.load(weight + col) + tl.load(bias + col))


def _row_per_program(kernel: Any, out: Tensor, *args: Any) -> Tuned:
    """Tune a kernel that holds one whole power-of-two row in registers."""
    rows, cols = out.shape

    def bind(warps: int) -> Launch:
        return Launch(kernel, (rows,), (*args, out, cols), {"num_warps": warps}, out)

    return Tuned(bind, configs_of("warps", (2,), (4,), (8,), (16,)))


@triton.jit
def _wide_softmax_kernel(x, out, cols, GROUPS: tl.constexpr):
    """Two passes over a row of any width from 8 up; the second is meant to hit L2.

    Rows start unaligned, so each is split into aligned groups of 8 elements, which
    move as 16-byte vectors, and at most 7 loose elements at either end.
    """
    begin = tl.program_id(0) * cols
    end = begin + cols
    first, last = tl.cdiv(begin, 8), end // 8
    within = tl.arange(0, 8)[None, :]

    slot = tl.arange(0, 16)
    loose_at = tl.where(slot < 8, begin + slot, last * 8 + slot - 8)
    loose_live = loose_at < tl.where(slot < 8, first * 8, end)
    loose = tl.load(x + loose_at, loose_live, -math.inf).to(tl.float32) * LOG2_E

    # One running peak and mass per group slot: the loop needs no cross-thread traffic.
    peaks = tl.full([GROUPS], -1e30, tl.float32)
    masses = tl.zeros([GROUPS], tl.float32)
    for base in range(first, last, GROUPS):
        group = base + tl.arange(0, GROUPS)[:, None]
        at, live = group * 8 + within, group < last
        part = tl.load(x + at, live, -math.inf, eviction_policy="evict_last")
        part = part.to(tl.float32) * LOG2_E
        raised = tl.maximum(peaks, tl.max(part, 1))
        masses = masses * tl.exp2(peaks - raised) + tl.sum(tl.exp2(part - raised[:, None]), 1)
        peaks = raised
    peak = tl.maximum(tl.max(peaks), tl.max(loose))
    mass = tl.sum(masses * tl.exp2(peaks - peak)) + tl.sum(tl.exp2(loose - peak))
    shift = peak + tl.log2(mass)

    tl.store(out + loose_at, tl.exp2(loose - shift), loose_live)
    for base in range(first, last, GROUPS):
        group = base + tl.arange(0, GROUPS)[:, None]
        at, live = group * 8 + within, group < last
        part = tl.load(x + at, live, eviction_policy="evict_first").to(tl.float32) * LOG2_E
        tl.store(out + at, tl.exp2(part - shift), live, eviction_policy="evict_first")


def _bind_wide_softmax(x: Tensor, out: Tensor, block: int, warps: int) -> Launch:
    rows, cols = x.shape
    args = (x, out, cols, block // 8)
    return Launch(_wide_softmax_kernel, (rows,), args, {"num_warps": warps}, out)


def _cumsum_peers(x: Tensor) -> Peers:
    out = torch.empty_like(x)
    return {
        "torch": lambda: torch.cumsum(x, 1, out=out),
        "triton": _row_per_program(_cumsum_kernel, out, x),
    }


def _softmax_peers(x: Tensor) -> Peers:
    out = torch.empty_like(x)
    if x.shape[1].bit_count() == 1:
        tuned = _row_per_program(_softmax_kernel, out, x)
    else:
        configs = configs_of(
            "block warps", (8192, 16), (16384, 16), (8192, 32), (16384, 32), (32768, 32)
        )
        tuned = Tuned(partial(_bind_wide_softmax, x, out), configs)
    return {"torch": lambda: torch.softmax(x, 1, out=out), "triton": tuned}


def _layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, LAYERNORM_EPS)


def _layernorm_peers(x: Tensor, weight: Tensor, bias: Tensor) -> Peers:
    out = torch.empty_like(x)
    return {
        "torch": partial(_layernorm, x, weight, bias),  # no in-place form: allocates
        "triton": _row_per_program(_layernorm_kernel, out, x, weight, bias, LAYERNORM_EPS),
    }


def _rmsnorm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, LAYERNORM_EPS)


def _softmax(name: str, rows: int, cols: int, ours: Any) -> Workload:
    # This spread lifts the weights that matter in a wide row above f16's subnormals.
    inputs, formula = [normal(rows, cols, std=2)], partial(torch.softmax, dim=1)
    return Workload(name, inputs, formula, _softmax_peers, ours, bytes=4 * rows * cols)


_cross_entropy = partial(F.cross_entropy, reduction="none")
_ROWS, _GAIN = normal(16384, 4096, mean=0.5), normal(4096, mean=0.5)

WORKLOADS = [
    Workload(
        "cumsum",
        [normal(8192, 4096, dtype=torch.float32)],
        partial(torch.cumsum, dim=1),
        _cumsum_peers,
        library("PrefixSum"),
        bytes=8 * 8192 * 4096,
    ),
    _softmax("softmax", 16384, 4096, kernel("rows", "RowSoftmax") | library("Softmax")),
    _softmax("softmax_odd", 4096, 50257, library("Softmax")),
    Workload(
        "layernorm",
        [_ROWS, _GAIN, _GAIN],
        _layernorm,
        _layernorm_peers,
        kernel("rows", "RowNorm") | library("LayerNorm"),
        bytes=4 * (16384 + 1) * 4096,
    ),
    Workload(
        "rmsnorm",
        [_ROWS, _GAIN],
        _rmsnorm,
        lambda *inputs: {"torch": partial(_rmsnorm, *inputs)},
        library("RmsNorm"),
        bytes=(4 * 16384 + 2) * 4096,
    ),
    Workload(
        "cross_entropy",
        [normal(4096, 50257, std=2), integers(4096, dtype=torch.int64, high=50257)],
        _cross_entropy,
        lambda *inputs: {"torch": partial(_cross_entropy, *inputs)},
        library("CrossEntropy"),
        bytes=4096 * (2 * 50257 + 12),
    ),
]
