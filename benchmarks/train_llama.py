"""One training step of programs/python/train_llama.py, against the same model in torch's operators.

A step is the forward pass, the backward pass and AdamW. It is timed by the wall clock.
"""

import runpy
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import tilebasic as tb
from benchmarks.table import Row

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "programs/python/train_llama.py"))
SIZES = EXAMPLE["Sizes"](32000, 1024, 2816, heads=16, groups=4, layers=8, length=1024)


class TorchLayers:
    """The library's entries that the model calls."""

    Linear = staticmethod(torch.matmul)

    @staticmethod
    def Embed(table: Tensor, ids: Tensor) -> Tensor:
        return F.embedding(ids, table)

    @staticmethod
    def RmsNorm(x: Tensor, gain: Tensor, Residual: Tensor | None = None):
        total = x if Residual is None else x + Residual
        y = F.rms_norm(total, gain.shape, gain, 1e-5)
        return y if Residual is None else (y, total)

    @staticmethod
    def Rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.transpose(1, 2).chunk(2, -1)
        cos, sin = cos[:, None], sin[:, None]
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1).transpose(1, 2)

    @staticmethod
    def Attention(q: Tensor, k: Tensor, v: Tensor, Causal: bool) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=Causal, enable_gqa=True)

    @staticmethod
    def SwiGlu(gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    @staticmethod
    def CrossEntropy(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").float()


def stepper(batch: int, is_ours: bool, is_compiled: bool = False) -> Callable[[], Tensor]:
    """Each has the same weights and the same text."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = EXAMPLE["Llama"](SIZES, tb.std if is_ours else TorchLayers).bfloat16()
        text = torch.randint(SIZES.vocabulary, (batch, SIZES.length + 1))
    optimiser_of = EXAMPLE["AdamW"] if is_ours else partial(torch.optim.AdamW, fused=True)
    optimiser = optimiser_of(model.parameters(), lr=3e-4)
    model = torch.compile(model, fullgraph=True, dynamic=False) if is_compiled else model
    return partial(EXAMPLE["step"], model, optimiser, text)


def milliseconds(steps: dict[str, Callable[[], Tensor]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            step()
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(4):
                step()
            torch.cuda.synchronize()
            times[name].append((time.perf_counter() - began) / 4 * 1e3)
    return {name: statistics.median(each) for name, each in times.items()}


def step_rows(batch: int, quick: bool) -> list[Row]:
    peers = {
        "eager": stepper(batch, False),
        "torch.compile": stepper(batch, False, is_compiled=True),
    }
    steps = peers | {"std": stepper(batch, True)}
    losses = {name: [step().item() for _ in range(5)][-1] for name, step in steps.items()}
    times, rows = milliseconds(steps, 3 if quick else 9), []
    for name, ms in times.items():
        row = Row(
            f"train_llama_{batch}",
            name,
            ms=ms,
            value=batch * SIZES.length / ms * 1e3,
            unit="tokens/s",
        )
        row.error = abs(losses[name] / losses["eager"] - 1)
        if not row.error < 0.01:
            row.failure = f"the fifth loss is {losses[name]:.3f}, and eager's {losses['eager']:.3f}"
        elif name not in peers:
            row.ratios = {peer: times[peer] / ms for peer in peers}
        rows.append(row)
    return rows
