"""Attention written out in float64, with every option."""

import torch

from tests.kernels.helpers import floats
from tests.stdlib.helpers import exact


def attention(q, k, v, Causal=False, Scale=None, Bias=None, Window=None, Cap=None):
    """Of tensors whose last three axes are head, row and feature."""
    (heads, queries, depth), (groups, keys, _) = q.shape[-3:], k.shape[-3:]
    k, v = (x.repeat_interleave(heads // max(groups, 1), -3) for x in (k, v))
    score = q @ k.mT * (max(depth, 1) ** -0.5 if Scale is None else Scale)
    if Cap:
        score = Cap * torch.tanh(score / Cap)
    behind = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    seen = (behind.abs() < (Window or torch.inf)) & (behind >= (0 if Causal else -torch.inf))
    if Bias is not None and Bias.dtype == torch.bool:
        seen = seen & Bias
    elif Bias is not None:
        seen, score = seen & (Bias != -torch.inf), score + Bias
    has_keys = seen.any(-1, keepdim=True)
    score = score.masked_fill(~seen, -torch.inf).masked_fill(~has_keys, 0)
    return (score.softmax(-1) * has_keys) @ v


def expected(q, k, v, **options):
    """The same, of NumPy arrays."""
    if (bias := options.get("Bias")) is not None:
        options["Bias"] = exact(bias).bool() if bias.dtype == bool else exact(bias)
    return attention(*map(exact, (q, k, v)), **options)


def inputs(sizes, dtype):
    """Q, K and V. V's depth, if it differs, comes last in `sizes`."""
    batch, heads, groups, queries, keys, *depths = sizes
    return (
        floats(batch, heads, queries, depths[0], dtype=dtype),
        floats(batch, groups, keys, depths[0], dtype=dtype, seed=1),
        floats(batch, groups, keys, depths[-1], dtype=dtype, seed=2),
    )
