"""Derived backward passes through torch's autograd, against torch eager's."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from benchmarks.cpu.cases import OURS, Rivals, Setting, _check, _normal, race

Forward = Callable[..., torch.Tensor]
_ROWS, _COLUMNS = 2048, 4096
_BYTES = 4 * _ROWS * _COLUMNS  # of one array


def _rivals(ours: Forward, theirs: Forward, *shapes: tuple[int, ...]) -> Rivals:
    inputs = [
        torch.from_numpy(_normal(*shape) + at).requires_grad_() for at, shape in enumerate(shapes)
    ]
    grad = torch.randn(shapes[0])
    rivals = {
        name: partial(torch.autograd.grad, forward(*inputs), inputs, grad, retain_graph=True)
        for name, forward in ((OURS, ours), ("torch", theirs))
    }
    for pair in zip(rivals[OURS](), rivals["torch"](), strict=True):
        _check(*pair)
    return dict(rivals)


@race("swiglu-backward", 5 * _BYTES, "GB/s", "floor 1.0")
def swiglu(setting: Setting) -> Rivals:
    shapes = [(_ROWS, _COLUMNS)] * 2
    return _rivals(setting.load("std").SwiGlu, lambda a, b: functional.silu(a) * b, *shapes)


@race("rmsnorm-backward", 3 * _BYTES, "GB/s", "floor 1.0")
def rms_norm(setting: Setting) -> Rivals:
    def theirs(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, (_COLUMNS,), gain, 1e-5)

    return _rivals(setting.load("std").RmsNorm, theirs, (_ROWS, _COLUMNS), (_COLUMNS,))


@race("layernorm-backward", 3 * _BYTES, "GB/s", "floor 1.0")
def layer_norm(setting: Setting) -> Rivals:
    def theirs(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (_COLUMNS,), *weights)

    shapes = (_ROWS, _COLUMNS), (_COLUMNS,), (_COLUMNS,)
    return _rivals(setting.load("std").LayerNorm, theirs, *shapes)


@race("softmax-backward", 3 * _BYTES, "GB/s", "floor 1.0")
def softmax(setting: Setting) -> Rivals:
    return _rivals(setting.load("std").Softmax, partial(torch.softmax, dim=-1), (_ROWS, _COLUMNS))


@race("rope-backward", 2 * _BYTES, "GB/s", "floor 1.0")
def rope(setting: Setting) -> Rivals:
    cos, sin = torch.from_numpy(_normal(2, 1024, 64))

    def theirs(x: torch.Tensor) -> torch.Tensor:
        low, high = x.chunk(2, -1)
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1)

    return _rivals(lambda x: setting.load("std").Rope(x, cos, sin), theirs, (2, 32, 1024, 128))
