"""Trains a small Llama-style model whose layers, loss and optimiser are all library calls.

torch only holds the weights, makes views, and chains the gradients. The model learns to go on with
sequences that count in steps of 1, 2 or 3.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import tilebasic as tb


class Sizes(NamedTuple):
    vocabulary: int = 32
    width: int = 64
    hidden: int = 96
    heads: int = 4
    groups: int = 2  # of heads that share their keys and values
    layers: int = 2
    length: int = 16


def weights(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(rows, columns))


class Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self.head = sizes.width, sizes.width // sizes.heads
        self.counts = [sizes.heads, sizes.groups, sizes.groups]
        self.gain1, self.gain2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))
        self.qkv, self.mix = weights(width, sum(self.counts) * self.head), weights(width, width)
        self.widen, self.narrow = weights(width, 2 * sizes.hidden), weights(sizes.hidden, width)

    def attend(self, std: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = std.Linear(x, self.qkv).unflatten(-1, (-1, self.head))
        q, k, v = (part.transpose(1, 2) for part in heads.split(self.counts, 2))
        mixed = std.Attention(std.Rope(q, cos, sin), std.Rope(k, cos, sin), v, Causal=True)
        return std.Linear(mixed.transpose(1, 2).flatten(2), self.mix)

    def feed(self, std: Any, x: Tensor) -> Tensor:
        return std.Linear(std.SwiGlu(*std.Linear(x, self.widen).chunk(2, -1)), self.narrow)


class Llama(nn.Module):
    """`std` is the library, or anything else with the same functions."""

    def __init__(self, sizes: Sizes, std: Any = tb.std) -> None:
        super().__init__()
        self.std, half = std, sizes.width // sizes.heads // 2
        self.table = weights(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        self.gain = nn.Parameter(torch.ones(sizes.width))
        self.scores = weights(sizes.width, sizes.vocabulary)
        angles = torch.outer(torch.arange(sizes.length), 10000 ** (-torch.arange(half) / half))
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        """The mean loss. Each norm also adds the branch before it to the residual stream, x."""
        std, gains = self.std, [*(layer.gain1 for layer in self.layers), self.gain]
        x = std.Embed(self.table, tokens)
        h = std.RmsNorm(x, gains[0])
        for layer, gain in zip(self.layers, gains[1:], strict=True):
            h, x = std.RmsNorm(layer.attend(std, h, self.cos, self.sin), layer.gain2, Residual=x)
            h, x = std.RmsNorm(layer.feed(std, h), gain, Residual=x)
        return std.CrossEntropy(std.Linear(h, self.scores), labels).mean()


class AdamW(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for w in group["params"]:
                if not (state := self.state[w]):
                    state.update(t=0, m=torch.zeros_like(w), v=torch.zeros_like(w))
                state["t"] += 1
                tb.std.AdamW(w, w.grad, state["m"], state["v"], state["t"], group["lr"])


def step(model: Any, optimiser: torch.optim.Optimizer, text: Tensor) -> Tensor:
    loss = model(text[:, :-1], text[:, 1:])
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.detach()


def train(
    std: Any = tb.std, optimiser_of: Any = AdamW, steps: int = 60, batch: int = 16
) -> list[float]:
    """Gives the loss of each step."""
    torch.manual_seed(0)
    sizes = Sizes()
    where = "cuda" if torch.cuda.is_available() else "cpu"
    model = Llama(sizes, std).to(where)
    optimiser, losses = optimiser_of(model.parameters(), lr=5e-3), []
    for _ in range(steps):
        first, stride = torch.randint(sizes.vocabulary, (batch, 1)), torch.randint(1, 4, (batch, 1))
        text = (first + stride * torch.arange(sizes.length + 1)) % sizes.vocabulary
        losses.append(step(model, optimiser, text.to(where)).item())
    return losses


if __name__ == "__main__":
    losses = train()
    print(f"loss: {losses[0]:.4f} at first, {losses[-1]:.4f} at last")
