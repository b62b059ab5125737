"""The library's Fft, SparseMatMul and Cholesky, beside those of torch."""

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


def fft(m: int, n: int) -> Contest:
    re, im = randn(2, m, n, dtype=F32)
    z = torch.complex(re, im)

    def by_torch(z: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return torch.view_as_real(torch.fft.fft(z)).unbind(-1)

    ours, peers = {"std.Fft": partial(tb.std.Fft, re, im)}, {"torch": partial(by_torch, z)}
    return Contest(ours, peers, lambda: by_torch(z.cdouble()), 1e-5, bytes=16 * m * n)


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
        1e-5 if dtype == F32 else 1e-12,
        flops=n**3 // 3,
    )


CONTESTS: dict[str, Callable[[], Contest]] = {
    **{f"fft_{m}x{n}": partial(fft, m, n) for m, n in ((1, 1 << 18), (1, 1 << 24), (4096, 1024))},
    "sparse_grid": partial(sparse, partial(laplacian, 1000)),
    "sparse_random": partial(sparse, partial(scattered, 250000, 32)),
    "sparse_grid_x32": partial(sparse, partial(laplacian, 500), 32),
    "cholesky_f32": partial(cholesky, 1536, F32),
    "cholesky_f64": partial(cholesky, 1536, F64),
}
