"""The library's products, convolutions and copies."""

import math
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import tilebasic as tb
from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race
from tilebasic.devices.cpu.device import CpuDevice

Shape = tuple[int, ...]
_FLOOR = "floor 0.7"
_COLD_BYTES = 128 << 20


def matmul(left: Shape, right: Shape, setting: Setting) -> Rivals:
    a, b = _normal(*left), _normal(*right)
    ours = partial(setting.load("std").MatMul, a, b)
    _check(ours(), a @ b)
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    return {OURS: ours, "NumPy": lambda: a @ b, "torch": lambda: x @ y}


for _name, _left, _right in (
    ("1000", (1000, 1000), (1000, 1000)),
    ("8-rows", (8, 2048), (2048, 2048)),
    ("split", (64, 65536), (65536, 64)),
    ("batch-32", (2000, 32, 32), (2000, 32, 32)),
    ("dot", (1 << 22,), (1 << 22,)),
):
    _columns = _right[-1] if len(_right) > 1 else 1
    race(f"matmul-{_name}", 2 * math.prod(_left) * _columns, "GFLOP/s", _FLOOR)(
        partial(matmul, _left, _right)
    )

_PLAIN = """
KERNEL Plain(A(Batch, 3, 3), B(Batch, 3, 3), OUT C(Batch, 3, 3))
  TILE A(256, 3, 3), B(256, 3, 3), C(256, 3, 3)
  C(BID, 0, 0) = A(BID, 0, 0) @ B(BID, 0, 0)
END KERNEL
"""


@race("matmul-batch-3", 54 << 18, "GFLOP/s", "floor 0.9 of the plain kernel")
def tiny(setting: Setting) -> Rivals:
    shape = (1 << 18, 3, 3)
    plain, a = tb.compile(_PLAIN, CpuDevice(setting.threads)).Plain, _normal(*shape)
    b = a.copy()
    _check(plain(a, b), a @ b)
    return matmul(shape, shape, setting) | {"a plain kernel": partial(plain, a, b)}


def one_row(k: int, n: int, stored: str, setting: Setting) -> Rivals:
    """Each call takes the next of many matrices, as a model's layers do, so none is in cache."""
    x, linear = torch.from_numpy(_normal(1, k)), setting.load("std").Linear
    w = torch.from_numpy(_normal(k, n) if stored == "kn" else _normal(n, k).T).bfloat16().float()
    weights = [w.clone() for _ in range(_COLD_BYTES // w.nbytes)]
    ours = [w.bfloat16() for w in weights] if stored == "bf16" else weights
    _check(linear(x, ours[0]), x @ w)
    row, arrays = x.numpy(), [w.numpy() for w in weights]
    return {
        OURS: lambda: [linear(x, w) for w in ours],
        "NumPy": lambda: [row @ w for w in arrays],
        "torch": lambda: [x @ w for w in weights],
    }


for _stored, _k, _n in (("kn", 768, 3072), ("nk", 768, 3072), ("bf16", 576, 1536)):
    _weights = _COLD_BYTES // (4 * _k * _n) * _k * _n
    race(f"linear-1-row-{_stored}", 2 * _weights, "GFLOP/s", f"{_FLOOR}; the peers have F32")(
        partial(one_row, _k, _n, _stored)
    )


@race("linear-i4", 2 * 4096**2, "GFLOP/s", _FLOOR)
def nibbles(setting: Setting) -> Rivals:
    std, x = setting.load("std"), torch.from_numpy(_normal(1, 4096)).bfloat16()
    codes, scales = std.QuantiseI4(torch.from_numpy(_normal(4096, 4096)).bfloat16())
    words = codes.view(torch.int16).int().view(-1, 1, 32, 4096)
    levels = (words >> torch.arange(0, 16, 4).view(4, 1, 1) & 15).view(4096, 4096).int()
    packed = torch._convert_weight_to_int4pack_for_cpu(levels.T.contiguous(), 1)
    zeros = torch.stack([scales, 0 * scales], 2)
    ours = partial(std.QuantisedLinear, x, codes, scales)
    peer = partial(torch._weight_int4pack_mm_for_cpu, x, packed, 128, zeros)
    torch.testing.assert_close(ours(), peer(), rtol=2e-2, atol=0.5)
    return {OURS: ours, "torch": peer}


@race("linear-i8", 2 * 4096**2, "GFLOP/s", _FLOOR)
def byte_weights(setting: Setting) -> Rivals:
    std, x = setting.load("std"), torch.from_numpy(_normal(1, 4096)).bfloat16()
    codes, scales = std.QuantiseI8(torch.from_numpy(_normal(4096, 4096)))
    ours = partial(std.QuantisedLinear, x, codes, scales)
    peer = partial(torch._weight_int8pack_mm, x, codes.T, scales.bfloat16())
    torch.testing.assert_close(ours(), peer(), rtol=2e-2, atol=0.5)
    return {OURS: ours, "torch": peer}


@race("grouped", 2 * 2000 * 512**2, "GFLOP/s", _FLOOR)
def grouped(setting: Setting) -> Rivals:
    x, w = _normal(2000, 512), _normal(16, 512, 512)
    ends = np.random.default_rng(0).multinomial(2000, [1 / 16] * 16).cumsum()

    def peer() -> np.ndarray:
        return np.concatenate([a @ b for a, b in zip(np.split(x, ends[:-1]), w, strict=True)])

    ours = partial(setting.load("std").GroupedMatMul, x, w, ends)
    _check(ours(), peer())
    return {OURS: ours, "NumPy": peer}


def convolution(last: bool, images: Shape, filters: Shape, stride: int, setting: Setting) -> Rivals:
    order, padding = torch.channels_last if last else torch.contiguous_format, filters[2] // 2
    x, w = (
        torch.from_numpy(_normal(*s)).contiguous(memory_format=order) for s in (images, filters)
    )
    ours = partial(setting.load("std").Conv2D, x, w, stride, padding)
    peer = partial(functional.conv2d, x, w, None, stride, padding)
    _check(ours(), peer())
    return {OURS: ours, "torch": peer}


for _name, _last, _images, _filters, _stride in (
    ("3x3", False, (8, 64, 56, 56), (64, 64, 3, 3), 1),
    ("3x3-nhwc", True, (8, 256, 14, 14), (256, 256, 3, 3), 1),
    ("1x1", False, (8, 256, 56, 56), (64, 256, 1, 1), 1),
    ("7x7-stem", False, (8, 3, 224, 224), (64, 3, 7, 7), 2),
):
    _work = 2 * _images[0] * (_images[2] // _stride) ** 2 * math.prod(_filters)
    race(f"conv-{_name}", _work, "GFLOP/s", _FLOOR)(
        partial(convolution, _last, _images, _filters, _stride)
    )


@race("transposed-2x2", 32 << 20, "GB/s", _FLOOR)
def transposed(setting: Setting) -> Rivals:
    a = _normal(1 << 20, 2, 2)
    ours, swapped = partial(setting.load("std").Transposed, a), a.swapaxes(1, 2)
    _check(ours(), swapped.copy())
    return {OURS: ours, "NumPy": swapped.copy, "torch": torch.from_numpy(swapped).contiguous}


@race("map-transposed", 8 * 2000**2, "GB/s", _FLOOR)
def mapped(setting: Setting) -> Rivals:
    a = _normal(2000, 2000).T
    ours = partial(setting.load("std").Map, a, tb.std.Relu)
    _check(ours(), np.maximum(a, 0))
    return {OURS: ours, "NumPy": lambda: np.maximum(a, 0), "torch": torch.from_numpy(a).relu}
