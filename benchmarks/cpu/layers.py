"""The library's Rope, SwiGlu, RmsNorm with a residual, and AdamW."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race


def _tensors(*shape: int) -> torch.Tensor:
    return torch.from_numpy(_normal(*shape))


@race("rope", 8 << 23, "GB/s", "floor 0.7")
def rope(setting: Setting) -> Rivals:
    x, (cos, sin) = _tensors(2, 32, 1024, 128), _tensors(2, 1024, 64)
    low, high = x.chunk(2, -1)

    def peer() -> torch.Tensor:
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1)

    ours = partial(setting.load("std").Rope, x, cos, sin)
    _check(ours(), peer())
    return {OURS: ours, "torch": peer}


@race("swiglu", 12 * 1024 * 11008, "GB/s", "floor 0.7")
def swiglu(setting: Setting) -> Rivals:
    gate, up = _tensors(2, 1024, 11008)
    ours = partial(setting.load("std").SwiGlu, gate, up)
    _check(ours(), functional.silu(gate) * up)
    return {OURS: ours, "torch": lambda: functional.silu(gate).mul_(up)}


@race("add-norm", 16 << 23, "GB/s", "floor 0.7")
def add_norm(setting: Setting) -> Rivals:
    (x, residual), gain = _tensors(2, 2048, 4096), _tensors(4096)
    ours = partial(setting.load("std").RmsNorm, x, gain, Residual=residual)

    def peer() -> torch.Tensor:
        return functional.rms_norm(x + residual, (4096,), gain, 1e-5)

    _check(ours()[0], peer())
    return {OURS: ours, "torch": peer}


@race("adamw", 28 << 23, "GB/s", "floor 0.7")
def adamw(setting: Setting) -> Rivals:
    weights, gradient = _tensors(2, 1 << 23)
    theirs, means = weights.clone(), torch.zeros(2, 1 << 23)
    theirs.grad, optimiser = gradient, torch.optim.AdamW([theirs], fused=True)
    ours = partial(setting.load("std").AdamW, weights, gradient, *means, 1)
    ours(), optimiser.step()
    _check(weights, theirs)
    return {OURS: ours, "torch": optimiser.step}
