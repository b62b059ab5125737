"""Thread kernels, against the same code in CUDA C++ compiled by NVRTC."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu.contest import Peers
from benchmarks.gpu.workload import Workload, normal
from benchmarks.kernels import program

_SOURCE = Path(__file__).with_suffix(".cu")


def _cuda(name: str, grid: tuple, block: tuple, arrays: list[Tensor], sizes: list[int]) -> Peers:
    """The last array is the output."""
    import cupy

    function = cupy.RawKernel(_SOURCE.read_text(), name)
    arguments = (*(np.uint64(array.data_ptr()) for array in arrays), *map(np.int32, sizes))

    def run() -> Tensor:
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            function(grid, block, arguments)
        return arrays[-1]

    return {"cuda": run}


def _ours(file: str, name: str) -> dict[str, Callable[..., Tensor]]:
    """Like its peer, it writes into an array that has not been set to zeros."""

    def run(x: Tensor, y: Tensor) -> Tensor:
        out = x.new_empty(len(x), *y.shape[1:])
        getattr(program(file), name)(x, y, out)
        return out

    return {name: run}


def _add_peers(x: Tensor, y: Tensor) -> Peers:
    return _cuda("add", (-(-len(x) // 256),), (256,), [x, y, torch.empty_like(x)], [len(x)])


def _matmul_peers(a: Tensor, b: Tensor) -> Peers:
    (m, k), n = a.shape, b.shape[1]
    grid = (-(-n // 16), -(-m // 16))
    return _cuda("matmul", grid, (16, 16), [a, b, a.new_empty(m, n)], [m, k, n])


WORKLOADS = [
    Workload(
        "threads_add",
        [normal(1 << 28, dtype=torch.float32)] * 2,
        torch.add,
        _add_peers,
        _ours("threads", "PlusByThreads"),
        bytes=12 << 28,
    ),
    Workload(
        "threads_matmul",
        [normal(2048, 2048, dtype=torch.float32)] * 2,
        torch.matmul,
        _matmul_peers,
        _ours("ladder", "BySharedTiles"),
        flops=2 * 2048**3,
    ),
]
