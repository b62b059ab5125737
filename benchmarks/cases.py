"""The benchmark kernels on NumPy arrays of any size, each with its answer from NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from benchmarks.kernels import program


class Case(NamedTuple):
    file: str
    kernel: str
    shapes: tuple[str, ...]  # a letter for each axis of each input
    formula: Callable[..., Any]
    dtype: Any = np.float16
    keywords: tuple[tuple[str, Any], ...] = ()

    def inputs(self, sizes: dict[str, int], make: Callable[..., Any]) -> list[Any]:
        return [make([sizes[axis] for axis in shape], self.dtype) for shape in self.shapes]

    def call(self, inputs: list[Any], device: Any) -> Any:
        kernel = getattr(program(self.file, device), self.kernel)
        return kernel(*inputs, **dict(self.keywords))

    def check(self, sizes: dict[str, int], device: Any, repeats: int = 0) -> None:
        """Raises unless the answer is right, and has the same bits on each repeat."""
        random = np.random.default_rng(0)
        inputs = self.inputs(sizes, lambda shape, dtype: random.normal(0.1, 1, shape).astype(dtype))
        result = self.call(inputs, device)
        expected = self.formula(*(x.astype(np.float64) for x in inputs))
        error = np.linalg.norm(result.astype(np.float64) - expected) / np.linalg.norm(expected)
        if not error < max(float(ml_dtypes.finfo(self.dtype).eps), 1e-5):
            raise AssertionError(f"{self.kernel} is wrong at {sizes}: error {error:.1e}")
        for _ in range(0 if self.kernel == "Total" else repeats):  # its atomics add in any order
            if self.call(inputs, device).tobytes() != result.tobytes():
                raise AssertionError(f"{self.kernel} gives other bits on another launch")


def _softmax(x: Any) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _norm(x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(1, keepdims=True)
    return centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


def _gated(a: Any, gate: Any, up: Any) -> Any:
    return (a @ gate) * (1 + np.tanh(a @ gate / 2)) / 2 * (a @ up)


def _attention(reach: float = 0, near: bool = False) -> Callable[..., Any]:
    """With a `reach`, it is causal."""

    def formula(q: Any, k: Any, v: Any) -> Any:
        heads, length, depth = q.shape[1:]
        distance = np.arange(length)[:, None] - np.arange(length)
        slopes = 2 ** (-8 * np.arange(1, heads + 1) / heads)[:, None, None]
        scores = q @ k.swapaxes(2, 3) / np.sqrt(depth) - near * slopes * distance
        if reach:
            scores = np.where((distance >= 0) & (distance < reach), scores, -np.inf)
        return _softmax(scores) @ v

    return formula


_FACTORS, _HEADS = ("mk", "kn"), ("bhsd",) * 3

CASES = {
    "add": Case("streams", "Plus", ("v", "v"), np.add, np.float32),
    "transpose": Case("streams", "Flip", ("mn",), np.transpose, np.float32),
    "sum": Case("streams", "Total", ("v",), np.sum, np.float32),
    "softmax": Case("rows", "RowSoftmax", ("rw",), _softmax),
    "layernorm": Case("rows", "RowNorm", ("rw", "w", "w"), _norm),
    "matmul": Case("matmul", "Multiply", _FACTORS, np.matmul),
    "bf16": Case("matmul", "Multiply", _FACTORS, np.matmul, ml_dtypes.bfloat16),
    "transposed": Case("variations", "MultiplyTransposed", ("mk", "nk"), lambda a, b: a @ b.T),
    "tiles": Case("variations", "MultiplySquare", _FACTORS, np.matmul),
    "function": Case("variations", "MultiplyByFunction", _FACTORS, np.matmul),
    "relu": Case(
        "variations", "MultiplyRelu", (*_FACTORS, "n"), lambda a, b, c: np.maximum(a @ b + c, 0)
    ),
    "batched": Case("variations", "MultiplyBatched", ("hmk", "hkn"), np.matmul),
    "gated": Case("variations", "MultiplyGated", (*_FACTORS, "kn"), _gated),
    "attention": Case("attention", "Attend", _HEADS, _attention()),
    "causal": Case("attention", "Attend", _HEADS, _attention(np.inf), keywords=(("Causal", True),)),
    "window": Case(
        "variations", "AttendWindow", _HEADS, _attention(150), keywords=(("reach", 150),)
    ),
    "distance": Case("variations", "AttendNear", _HEADS, _attention(np.inf, near=True)),
    "std_matmul": Case("std", "MatMul", _FACTORS, np.matmul),
    "std_attention": Case(
        "std", "Attention", _HEADS, _attention(np.inf), keywords=(("Causal", True),)
    ),
    "std_softmax": Case("std", "Softmax", ("rv",), _softmax, np.float32),
    "std_cumsum": Case("std", "PrefixSum", ("rw",), lambda x: x.cumsum(1), np.float32),
}

# No extent is a multiple of its tile. Rows are whole 16-byte units in the first, as TMA needs.
RAGGED = {
    "v": 40_004,
    "m": 200,
    "n": 264,
    "k": 328,
    "r": 5,
    "w": 1000,
    "b": 1,
    "h": 2,
    "s": 300,
    "d": 128,
}
ODD = {
    "v": 40_003,
    "m": 131,
    "n": 259,
    "k": 135,
    "r": 5,
    "w": 997,
    "b": 1,
    "h": 2,
    "s": 131,
    "d": 96,
}
# More blocks than a Hopper has SMs, so that each takes several, in clusters of two.
MANY = RAGGED | {"m": 2300, "n": 2056, "k": 136, "b": 17, "s": 400}
