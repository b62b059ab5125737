"""Rope, SwiGlu, RmsNorm's residual and AdamW, against torch."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tilebasic as tb
from tests.stdlib.helpers import assert_close, compiled, everywhere, exact, scattered
from tilebasic.host.interpreter import Interpreter

TYPES = {"F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64}


def normal(seed, shape, dtype="F32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(TYPES[dtype])


def rotated(x, cos, sin, interleaved):
    x, cos, sin = exact(x), exact(cos), exact(sin)
    if cos.shape[-1] < x.shape[-1]:
        twice = (lambda t: t.repeat_interleave(2, -1)) if interleaved else (lambda t: t.tile(2))
        cos, sin = twice(cos), twice(sin)
    if interleaved:
        return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


@compiled
@pytest.mark.parametrize(
    ("shape", "table", "dtype", "interleaved"),
    [
        ((2, 3, 37, 64), (37, 32), "BF16", False),
        ((2, 37, 3, 64), (37, 1, 32), "F32", False),
        ((2, 3, 5, 12), (2, 1, 5, 12), "F64", False),
        ((3, 1, 10), (1, 5), "F16", True),
        ((7, 10), (7, 10), "F32", True),
        ((2, 0, 5, 8), (5, 4), "F32", False),
    ],
)
def test_rope(std, shape, table, dtype, interleaved):
    x, cos, sin = normal(0, shape, dtype), normal(1, table), normal(2, table)
    assert_close(std.Rope(x, cos, sin, interleaved), rotated(x, cos, sin, interleaved), dtype)


@everywhere
def test_rope_at_odd_strides(std):
    x, cos, sin = normal(0, (2, 5, 3, 6)).swapaxes(1, 2), normal(1, (5, 3)), normal(2, (5, 3))
    assert_close(std.Rope(x, scattered(cos), sin), rotated(x, cos, sin, False), "F32")


@compiled
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 2, 2 * 1030), "BF16"), ((70, 6), "F32"), ((10,), "F64"), ((0, 4), "F16")],
)
def test_swiglu_of_the_halves_of_a_product(std, shape, dtype):
    gate, up = np.split(3 * normal(0, shape, dtype), 2, -1)
    gate, up = gate.astype(TYPES[dtype], copy=False), up.astype(TYPES[dtype], copy=False)
    assert_close(std.SwiGlu(gate, up), F.silu(exact(gate)) * exact(up), dtype)


@compiled
@pytest.mark.parametrize(
    ("shape", "dtype", "scale"),
    [
        ((2, 7, 576), "BF16", 1),
        ((70, 5), "F32", 1),
        ((70, 5), "F32", 1e30),
        ((3, 5), "F64", 1),
        ((2, 16390), "F16", 1),
        ((0, 5), "F32", 1),
    ],
)
def test_rms_norm_with_a_residual(std, shape, dtype, scale):
    x, residual, gain = normal(0, shape, dtype), normal(1, shape, dtype), normal(2, shape[-1])
    x[:1] *= scale
    y, total = std.RmsNorm(x, gain, Residual=scattered(residual) if x.size < 99 else residual)
    np.testing.assert_array_equal(total, x + residual)
    assert_close(y, F.rms_norm(exact(x + residual), shape[-1:], exact(gain), 1e-5), dtype)


@everywhere
@pytest.mark.parametrize("dtype", ["F32", "F64"])
def test_adamw_follows_torch(std, dtype):
    weights = scattered(normal(0, (3, 50), dtype))
    first, second, peer = np.zeros_like(weights), np.zeros_like(weights), exact(weights)
    optimiser = torch.optim.AdamW([peer], 0.01, (0.8, 0.9999), 1e-3, 0.1)
    for step in range(1, 5):
        gradient = normal(step, weights.shape, dtype)
        peer.grad = exact(gradient)
        optimiser.step()
        std.AdamW(weights, gradient, first, second, step, 0.01, 0.8, 0.9999, 1e-3, 0.1)
    assert_close(weights, peer, dtype)
    assert_close(second, optimiser.state[peer]["exp_avg_sq"], dtype)


@compiled
def test_a_later_step_of_adamw_is_not_interpreted(std):
    weights, (gradient, first, second) = normal(0, 9, "BF16"), np.zeros((3, 9), np.float32)
    before = exact(weights)
    std.AdamW(weights, gradient, first, second, 1, 0.5, decay=1.0)
    with mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError):
        std.AdamW(weights, gradient, first, second, 2, 0.25, decay=2.0)
    assert_close(weights, before / 4, "BF16")


@pytest.mark.parametrize(
    ("name", "shapes", "rest", "complaint"),
    [
        ("Rope", [(2, 5), (2,), (2,)], (), "rows of even length, but is 2 x 5"),
        ("Rope", [(2, 8), (3,), (3,)], (), "half as many elements"),
        ("Rope", [(2, 8), (3, 4), (3, 4)], (), "do not broadcast to those of X, 2 x 8"),
        ("Rope", [(8,), (1, 4), (1, 4)], (), "do not broadcast"),
        ("SwiGlu", [(2, 8), (2, 7)], (), "Gate and Up must have one shape"),
        ("RmsNorm", [(2, 8), (8,)], (0.1, np.ones(8, "f")), "X and Residual must have one shape"),
        ("AdamW", [(2,), (2,), (3,), (2,)], (1,), "W and M must have one shape"),
        ("AdamW", [(2,)] * 4, (1, np.ones(2)), "must be single numbers"),
        ("AdamW", [(2,)] * 4, (0,), "counts the steps from 1"),
    ],
)
def test_a_wrong_argument_is_named(name, shapes, rest, complaint):
    with pytest.raises(tb.TileBasicError, match=complaint):
        getattr(tb.std, name)(*(np.ones(shape, "f") for shape in shapes), *rest)
