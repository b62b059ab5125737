"""Kernels that pass over memory once."""

from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

import tilebasic as tb
from benchmarks.gpu.contest import Peers
from benchmarks.gpu.tuning import Launch, Peer, Tuned, configs_of, sm_count
from benchmarks.gpu.workload import Workload, integers, kernel, library, normal
from benchmarks.kernels import program


@triton.jit
def add_kernel(x, y, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < size
    tl.store(out + at, tl.load(x + at, live) + tl.load(y + at, live), live)


def bind_add(x: Tensor, y: Tensor, out: Tensor, block: int, warps: int) -> Launch:
    grid = (triton.cdiv(x.numel(), block),)
    return Launch(add_kernel, grid, (x, y, out, x.numel(), block), {"num_warps": warps}, out)


def _add_peers(x: Tensor, y: Tensor) -> Peers:
    out = torch.empty_like(x)
    configs = configs_of("block warps", (1024, 4), (1024, 8), (4096, 8))
    return {
        "torch": lambda: torch.add(x, y, out=out),
        "triton": Tuned(partial(bind_add, x, y, out), configs),
    }


@triton.jit
def _transpose_kernel(x, out, rows, cols, TILE: tl.constexpr, TMA: tl.constexpr):
    top, left = tl.program_id(1) * TILE, tl.program_id(0) * TILE
    if TMA:
        out.store([left, top], x.load([top, left]).T)
    else:
        i = top + tl.arange(0, TILE)[:, None]
        j = left + tl.arange(0, TILE)[None, :]
        live = (i < rows) & (j < cols)
        tl.store(out + j * rows + i, tl.load(x + i * cols + j, live), live)


def _bind_transpose(x: Tensor, out: Tensor, tile: int, warps: int, tma: bool) -> Launch:
    rows, cols = x.shape
    ends = [TensorDescriptor.from_tensor(t, [tile, tile]) if tma else t for t in (x, out)]
    grid = (triton.cdiv(cols, tile), triton.cdiv(rows, tile))
    args = (*ends, rows, cols, tile, tma)
    return Launch(_transpose_kernel, grid, args, {"num_warps": warps}, out)


def _transpose_peers(x: Tensor) -> Peers:
    flipped = x.t()
    out = x.new_empty(flipped.shape)
    configs = configs_of(
        "tile warps tma", (32, 4, False), (64, 8, False), (128, 16, False), (64, 4, True)
    )
    return {
        "torch": lambda: out.copy_(flipped),
        "triton": Tuned(partial(_bind_transpose, x, out), configs),
    }


@triton.jit
def _sum_kernel(x, totals, size, BLOCK: tl.constexpr):
    """Each program totals a strided share of the blocks."""
    lanes = tl.zeros([BLOCK], tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(size, BLOCK), tl.num_programs(0)):
        at = block * BLOCK + tl.arange(0, BLOCK)
        lanes += tl.load(x + at, at < size, 0.0)
    tl.store(totals + tl.program_id(0), tl.sum(lanes))


def _bind_sum(x: Tensor, out: Tensor, block: int, warps: int, per_sm: int) -> Peer:
    programs = per_sm * sm_count()
    totals = x.new_empty(programs)

    def run() -> Tensor:
        _sum_kernel[(programs,)](x, totals, x.numel(), block, num_warps=warps)
        _sum_kernel[(1,)](totals, out, programs, 8192, num_warps=16)
        return out

    return run


def _sum_peers(x: Tensor) -> Peers:
    out = x.new_empty(())
    configs = configs_of(
        "block warps per_sm", (8192, 16, 2), (8192, 16, 4), (4096, 8, 8), (4096, 8, 60)
    )
    return {
        "torch": lambda: torch.sum(x, 0, out=out),
        "triton": Tuned(partial(_bind_sum, x, out), configs),
    }


def _histogram_peers(x: Tensor) -> Peers:
    # torch.bincount waits for the device, so it cannot be timed here; histc does the same work.
    return {"torch": lambda: torch.histc(x, 256, 0, 256)}


_vector = partial(normal, 1 << 28, dtype=torch.float32)

WORKLOADS = [
    Workload(
        "add", [_vector()] * 2, torch.add, _add_peers, kernel("streams", "Plus"), bytes=12 << 28
    ),
    Workload(
        "transpose",
        [normal(8192, 8192, dtype=torch.float32)],
        torch.t,
        _transpose_peers,
        kernel("streams", "Flip"),
        bytes=8 << 26,
    ),
    # The small mean keeps the total away from zero, where relative error is meaningless.
    Workload(
        "sum",
        [_vector(mean=1e-3)],
        torch.sum,
        _sum_peers,
        {"Total": lambda x: program("streams").Total(x).view(())},
        bytes=4 << 28,
    ),
    Workload(
        "cumsum_long",
        [_vector(mean=1e-3)],
        partial(torch.cumsum, dim=0),
        lambda x: {"torch": partial(torch.cumsum, x, 0, out=torch.empty_like(x))},
        library("PrefixSum"),
        bytes=8 << 28,
        tolerance=1e-4,  # a running total in F32 rounds once for each tile
    ),
    Workload(
        "embed",
        [normal(50257, 768), integers(65536, dtype=torch.int64, high=50257)],
        lambda table, ids: table[ids],
        lambda table, ids: {"torch": partial(F.embedding, ids, table)},
        library("Embed"),
        bytes=65536 * (4 * 768 + 8),
    ),
    Workload(
        "histogram",
        [integers(1 << 26, dtype=torch.int32, high=256)],
        partial(torch.bincount, minlength=256),
        _histogram_peers,
        {"std.Histogram": lambda x: tb.std.Histogram(x, 256)},
        bytes=4 << 26,
    ),
]
