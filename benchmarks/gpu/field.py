"""What the workloads of `training`, `serving` and `everyday` share."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton import cdiv

from benchmarks.gpu.tuning import Outputs, Tuned

DEVICE, DTYPE = "cuda", torch.bfloat16
_COLD_BYTES = 200 << 20  # four times the L2 cache


def randn(*shape: int, dtype: torch.dtype | None = None) -> Tensor:
    return torch.randn(shape, device=DEVICE, dtype=dtype or DTYPE)


def empty(*shape: int, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(shape, device=DEVICE, dtype=dtype or DTYPE)


def rotation(*tensors: Tensor) -> Callable[[], Sequence[Tensor]]:
    """Gives the tensors at each call, in turn from enough copies that none stays in L2."""
    count = cdiv(_COLD_BYTES, sum(t.nbytes for t in tensors))
    copies = ([t.clone() for t in tensors] for _ in range(count - 1))
    return itertools.cycle([tensors, *copies]).__next__


def sdpa(backend: str, q: Tensor, k: Tensor, v: Tensor, **options: object) -> Tensor:
    with sdpa_kernel(getattr(SDPBackend, f"{backend.upper()}_ATTENTION")):
        return F.scaled_dot_product_attention(q, k, v, **options)


def best_of(run: Callable[..., Outputs], configs: Sequence[tuple[int, ...]]) -> Tuned:
    """The fastest `run(*config)`."""
    return Tuned(lambda config: partial(run, *config), [{"config": c} for c in configs])
