"""What changing sizes cost the host, as in a serving loop. It runs on either device."""

import itertools
import statistics
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

import tilebasic as tb
from benchmarks.table import Row
from tilebasic.api import standard_library
from tilebasic.devices.base import ArrayRef, Device, Executable
from tilebasic.ir.core import Kernel, Number


def new_length_row(where: str) -> Row:
    """One step of decoding, at each of 1,000 key lengths: the first call, against a second."""
    dtype = torch.float16 if where == "cuda" else torch.float32
    query = torch.randn(1, 2, 1, 64, device=where, dtype=dtype)
    keys, values = torch.randn(2, 1, 2, 1100, 64, device=where, dtype=dtype)
    attention = standard_library(None if where == "cuda" else "cpu").Attention
    attention(query, keys[:, :, :99], values[:, :, :99])
    firsts, seconds = [], []
    for length in range(100, 1100):
        given = query, keys[:, :, :length], values[:, :, :length]
        for times in (firsts, seconds):
            tb.sync()
            start = time.perf_counter()
            result = attention(*given)
            times.append(time.perf_counter() - start)
        if length % 100 == 0:
            expected = scaled_dot_product_attention(*given)
            torch.testing.assert_close(result, expected, atol=2e-3, rtol=2e-3)
    first, second = statistics.mean(firsts), statistics.mean(seconds)
    ratios = {"a repeated call": second / first}
    return Row("new-length", "Attention", value=first * 1e6, unit="us", ratios=ratios)


class _Counting(Device, Executable):
    """An H100, as far as a CHOOSE can tell. It counts kernels, and runs none."""

    name, description, processors, compiled = "gpu", "a counter", 132, 0

    def compile(self, kernel: Kernel) -> Executable:
        self.compiled += 1
        return self

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        pass


def matmul_variants() -> int:
    device, (rows, weights) = _Counting(), (_halves(n, 4096) for n in (256, 4096))
    matmul = standard_library(device).MatMul
    for m in range(1, 257):
        matmul(rows[:m], weights)
    return device.compiled


def attention_variants() -> int:
    """Prompts of many lengths, and then steps of decoding, for many sizes of batch."""
    device = _Counting()
    attention = standard_library(device).Attention
    for batch, length in itertools.product((1, 2, 3, 8, 16), (7, 24, 50, 100, 128, 300, 1000)):
        for queries in (length, 1):
            keys = _halves(batch, 8, length, 64)
            attention(_halves(batch, 8, queries, 64), keys, keys, True)
    return device.compiled


def _halves(*shape: int) -> np.ndarray:
    return np.empty(shape, np.float16)


def variant_row(name: str) -> Row:
    count = {"MatMul": matmul_variants, "Attention": attention_variants}[name]()
    return Row(f"{name.lower()}-variants", name, value=count, unit="kernels")
