"""Matrix products."""

from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

import tilebasic as tb
from benchmarks.gpu.contest import Peers
from benchmarks.gpu.tuning import Launch, Tuned, configs_of, sm_count
from benchmarks.gpu.workload import Workload, integers, kernel, library, normal
from benchmarks.kernels import program
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.device import GpuDevice, open_gpu


@triton.jit
def _tanh(x):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _matmul_store(c, acc, bias, top, left, n):
    """Write a finished block, through bias and GELU if there is a bias."""
    if bias is not None:
        col = left + tl.arange(0, acc.shape[1])
        acc += tl.load(bias + col, col < n, 0.0).to(tl.float32)[None, :]
        half = 0.5 * acc
        acc = half + half * _tanh(acc * (0.7978845608 + 0.0356774081 * acc * acc))
    c.store([top, left], acc.to(tl.float16))


@triton.jit
def _matmul_tile(a, b, c, bias, m, n, k, tile):
    BM: tl.constexpr = a.block_shape[0]
    BK: tl.constexpr = a.block_shape[1]
    BN: tl.constexpr = b.block_shape[1]
    BAND: tl.constexpr = 2048 // BM

    # Tiles run column by column through bands of rows, so a wave shares operands in L2.
    per_band = BAND * tl.cdiv(n, BN)
    band_top, place = tile // per_band * BAND, tile % per_band
    height = tl.minimum(tl.cdiv(m, BM) - band_top, BAND)
    top, left = (band_top + place % height) * BM, place // height * BN

    acc = tl.zeros([BM, BN], tl.float32)
    for step in range(tl.cdiv(k, BK)):
        acc = tl.dot(a.load([top, step * BK]), b.load([step * BK, left]), acc)

    if c.block_shape[1] == BN:
        _matmul_store(c, acc, bias, top, left, n)
    else:  # storing by halves frees the shared memory for one more stage
        west, east = acc.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        _matmul_store(c, west, bias, top, left, n)
        _matmul_store(c, east, bias, top, left + BN // 2, n)


@triton.jit
def _matmul_kernel(a, b, c, bias, m, n, k, tiles, PROGRAMS: tl.constexpr):
    """Persistent over PROGRAMS programs, or one tile per program if that is 0."""
    if PROGRAMS:
        for tile in tl.range(tl.program_id(0), tiles, PROGRAMS, flatten=True):
            _matmul_tile(a, b, c, bias, m, n, k, tile)
    else:
        _matmul_tile(a, b, c, bias, m, n, k, tl.program_id(0))


def bind_matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    out: Tensor,
    tile: tuple[int, int, int],
    warps: int,
    stages: int,
    persistent: bool,
    stores: int,
) -> Launch:
    (m, k), n, (bm, bn, bk) = a.shape, b.shape[1], tile
    tiles = triton.cdiv(m, bm) * triton.cdiv(n, bn)
    programs = sm_count() if persistent else 0
    views = (
        TensorDescriptor.from_tensor(a, [bm, bk]),
        TensorDescriptor.from_tensor(b, [bk, bn]),
        TensorDescriptor.from_tensor(out, [bm, bn // stores]),
    )
    args = (*views, bias, m, n, k, tiles, programs)
    options = {"num_warps": warps, "num_stages": stages}
    return Launch(_matmul_kernel, (programs or tiles,), args, options, out)


_MATMUL_KEYS = "tile warps stages persistent stores"
MATMUL_CONFIGS = configs_of(
    _MATMUL_KEYS,
    ((128, 256, 64), 8, 3, True, 1),
    ((128, 256, 64), 8, 4, True, 2),
    ((128, 256, 64), 8, 4, False, 1),
    ((256, 128, 64), 8, 4, True, 2),
    ((128, 128, 64), 4, 5, True, 1),
    ((128, 128, 64), 4, 3, False, 1),
)
# For products with too few large tiles to fill the chip.
_SMALL_MATMUL_CONFIGS = configs_of(
    _MATMUL_KEYS,
    ((64, 128, 64), 4, 6, False, 1),
    ((64, 128, 128), 4, 4, False, 1),
    ((128, 64, 128), 8, 4, False, 1),
    ((64, 64, 64), 4, 5, False, 1),
    ((128, 128, 64), 8, 5, False, 1),
)


def _matmul_peers(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Peers:
    # Process-wide: keeps cuBLAS's split-K reductions in f32.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    out = a.new_empty(a.shape[0], b.shape[1])
    configs = _SMALL_MATMUL_CONFIGS if out.numel() <= 1 << 20 else MATMUL_CONFIGS
    tuned = Tuned(partial(bind_matmul, a, b, bias, out), configs)
    if bias is None:
        return {"torch": lambda: torch.mm(a, b, out=out), "triton": tuned}
    gelu_in_place = partial(torch.ops.aten.gelu_, approximate="tanh")
    return {
        "torch_unfused": lambda: gelu_in_place(torch.addmm(bias, a, b, out=out)),
        "torch_fused": lambda: torch._addmm_activation(bias, a, b, use_gelu=True, out=out),
        "triton": tuned,
    }


def _matmul_gelu(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    """The tanh form of GELU, which is the one cuBLAS fuses."""
    return F.gelu(a @ b + bias, approximate="tanh")


def _torch_alone(formula: Any) -> Any:
    return lambda *inputs: {"torch": partial(formula, *inputs)}


def _scaled_peers(a: Tensor, b: Tensor) -> Peers:
    one = torch.ones((), device=a.device)
    scaled = partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.float16)
    return {"torch": scaled}


def _stored_transposed(make: Any) -> Any:
    return lambda generator: make(generator).t()


@cache
def _on_sm_80() -> Any:
    device = GpuDevice(open_gpu().driver, TARGETS["sm_80"])
    return program("std", device)


def _factors(m: int, n: int, k: int, *batch: int, dtype: Any = torch.float16) -> list[Any]:
    # This spread gives products of unit variance, where GELU is not yet linear.
    return [normal(*batch, *shape, dtype=dtype, std=k**-0.25) for shape in ((m, k), (k, n))]


def _product(name: str, m: int, n: int, k: int, ours: Any) -> Workload:
    inputs, flops = _factors(m, n, k), 2 * m * n * k
    return Workload(name, inputs, torch.mm, _matmul_peers, ours, flops, against=("torch", "triton"))


def _variation(name: str, inputs: Any, formula: Any, ours: Any, flops: int = 2 << 36) -> Workload:
    peers = _torch_alone(formula)
    return Workload(name, inputs, formula, peers, ours, flops, against=("torch",), plain=_PLAIN)


_varied = partial(kernel, "variations")
_MULTIPLY, _MATMUL = kernel("matmul", "Multiply"), library("MatMul")
_PLAIN = _product("matmul_4096", 4096, 4096, 4096, _MULTIPLY | _MATMUL)
_SQUARES, _BIAS = _factors(4096, 4096, 4096), normal(4096, std=4096**-0.25)
_F8 = normal(8192, 8192, dtype=torch.float8_e4m3fn)
_I8 = integers(8192, 8192, dtype=torch.int8, low=-128, high=128)

WORKLOADS = [
    _product("matmul_1024", 1024, 1024, 1024, _MATMUL),
    _PLAIN,
    _product("matmul_8192", 8192, 8192, 8192, _MULTIPLY | _MATMUL),
    _product("matmul_ragged", 4000, 3000, 5000, _MATMUL),
    _product("matmul_skinny", 64, 8192, 8192, _MATMUL),
    Workload(
        "matmul_gelu",
        [*_SQUARES, _BIAS],
        _matmul_gelu,
        _matmul_peers,
        {"std.Linear": lambda *inputs: tb.std.Linear(*inputs, tb.std.Gelu)},
        flops=2 << 36,
        against=("torch_fused", "triton"),
    ),
    Workload(
        "matmul_f8",
        [_F8, _stored_transposed(_F8)],
        torch.mm,
        _scaled_peers,
        _MATMUL,
        flops=2 << 39,
        tolerance=5e-3,  # Hopper's tensor cores add F8 products in fewer bits than F32 has
    ),
    Workload(
        "matmul_i8",
        [_I8, _stored_transposed(_I8)],
        lambda a, b: a.double() @ b.double(),
        _torch_alone(torch._int_mm),
        _MATMUL,
        flops=2 << 39,
    ),
    Workload(
        "matmul_sm80",
        _SQUARES,
        torch.mm,
        _torch_alone(torch.mm),
        {"std.MatMul": lambda a, b: _on_sm_80().MatMul(a, b)},
        flops=2 << 36,
    ),
    _variation("vary_bf16", _factors(4096, 4096, 4096, dtype=torch.bfloat16), torch.mm, _MULTIPLY),
    _variation("vary_transposed", _SQUARES, lambda a, b: a @ b.T, _varied("MultiplyTransposed")),
    _variation("vary_tiles", _SQUARES, torch.mm, _varied("MultiplySquare")),
    _variation("vary_function", _SQUARES, torch.mm, _varied("MultiplyByFunction")),
    _variation(
        "vary_relu",
        [*_SQUARES, _BIAS],
        lambda a, b, bias: torch._addmm_activation(bias, a, b),
        _varied("MultiplyRelu"),
    ),
    _variation(
        "vary_batched", _factors(2048, 2048, 2048, 8), torch.bmm, _varied("MultiplyBatched")
    ),
    _variation(
        "vary_gated",
        [*_SQUARES, _SQUARES[1]],
        lambda a, gate, up: F.silu(a @ gate) * (a @ up),
        _varied("MultiplyGated"),
        flops=4 << 36,
    ),
]
