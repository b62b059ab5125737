"""The library's Fft, SparseMatMul, Cholesky and MatMul in F64, beside those of torch."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import tilebasic as tb
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import randn
from benchmarks.numerics import laplacian, scattered

F32, F64 = torch.float32, torch.float64
_TOLERANCES = {F32: 1e-5, F64: 1e-12}


def fft(m: int, n: int, dtype: torch.dtype = F32) -> Contest:
    re, im = randn(2, m, n, dtype=dtype)
    z = torch.complex(re, im)

    def by_torch(z: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return torch.view_as_real(torch.fft.fft(z)).unbind(-1)

    ours, peers = {"std.Fft": partial(tb.std.Fft, re, im)}, {"torch": partial(by_torch, z)}
    moved = 4 * re.nbytes
    return Contest(ours, peers, lambda: by_torch(z.cdouble()), _TOLERANCES[dtype], bytes=moved)


def sparse(make: Callable[[], Any], *columns: int) -> Contest:
    a = make()
    starts, places, values = (torch.from_numpy(x).cuda() for x in (a.indptr, a.indices, a.data))
    with warnings.catch_warnings(action="ignore"):  # that its CSR is in beta
        matrix = torch.sparse_csr_tensor(starts, places, values, a.shape)
    x = randn(a.shape[1], *columns, dtype=F64)
    return Contest(
        {"std.SparseMatMul": partial(tb.std.SparseMatMul, starts, places, values, x)},
        {"torch": lambda: matrix @ x},
        lambda: torch.from_numpy(a @ x.cpu().numpy()).cuda(),
        1e-12,
        flops=2 * a.nnz * x[0].numel(),
    )


def cholesky(n: int, dtype: torch.dtype) -> Contest:
    a = randn(n, n, dtype=dtype)
    a = a @ a.T + n * torch.eye(n, dtype=dtype, device="cuda")
    return Contest(
        {"std.Cholesky": partial(tb.std.Cholesky, a)},
        {"torch": lambda: torch.linalg.cholesky_ex(a).L},
        lambda: torch.linalg.cholesky(a.double()),
        _TOLERANCES[dtype],
        flops=n**3 // 3,
    )


def matmul(n: int) -> Contest:
    a, b = randn(n, n, dtype=F64), randn(n, n, dtype=F64)
    ours, peers = {"std.MatMul": partial(tb.std.MatMul, a, b)}, {"torch": lambda: a @ b}
    return Contest(ours, peers, lambda: a @ b, _TOLERANCES[F64], flops=2 * n**3)


CONTESTS: dict[str, Callable[[], Contest]] = {
    **{f"fft_{m}x{n}": partial(fft, m, n) for m, n in ((1, 1 << 18), (1, 1 << 24), (4096, 1024))},
    "fft_4096x1000": partial(fft, 4096, 1000),
    "fft_1x4194304_f64": partial(fft, 1, 1 << 22, F64),
    "fft_1024x4096_f64": partial(fft, 1024, 4096, F64),
    "sparse_grid": partial(sparse, partial(laplacian, 1000)),
    "sparse_random": partial(sparse, partial(scattered, 250000, 32)),
    "sparse_grid_x32": partial(sparse, partial(laplacian, 500), 32),
    "cholesky_f32": partial(cholesky, 1536, F32),
    "cholesky_f64": partial(cholesky, 1536, F64),
    "cholesky_f64_4096": partial(cholesky, 4096, F64),
    **{f"dgemm_{n}": partial(matmul, n) for n in (4096, 1537)},
}
