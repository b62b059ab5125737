"""Sampling in torch, for either device."""

import torch
from torch import Tensor

TEMPERATURE = 0.8


def by_torch(logits: Tensor, k: int, p: float) -> Tensor:
    """It sorts no more than it must, and avoids `multinomial`, which is slower on both devices."""
    places = None
    if k or p < 1:
        logits, places = logits.topk(k) if k else logits.sort(descending=True)
    weights = (logits / TEMPERATURE).softmax(1, dtype=torch.float32)
    if p < 1:
        weights *= weights.cumsum(1) - weights < p
    if logits.is_cuda:
        drawn = (weights / torch.empty_like(weights).exponential_()).argmax(1, keepdim=True)
    else:
        sums = weights.cumsum(1)
        drawn = torch.searchsorted(sums, torch.rand(len(sums), 1) * sums[:, -1:])
    return (drawn if places is None else places.gather(1, drawn))[:, 0]


def are_allowed(logits: Tensor, tokens: Tensor, k: int, p: float) -> Tensor:
    """Whether each token is in its row's top k and nucleus. The tests check the frequencies."""
    logits = logits.double()
    if k:
        logits = logits.masked_fill(logits < logits.topk(k).values[:, -1:], -torch.inf)
    weights = (logits / TEMPERATURE).softmax(1)
    own = weights.gather(1, tokens[:, None])
    return (own[:, 0] > 0) & ((weights * (weights > own)).sum(1) < p + 1e-2)
