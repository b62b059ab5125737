"""Candidates that run in the fastest of their configurations."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from benchmarks.gpu.timing import time_side_by_side

Outputs = Tensor | Sequence[Tensor | None]
Peer = Callable[[], Outputs]
LOG2_E = tl.constexpr(math.log2(math.e))


@dataclass
class Launch:
    """A Triton kernel bound to its grid, arguments and output."""

    kernel: Any
    grid: tuple[int, ...]
    args: tuple[Any, ...]
    options: dict[str, Any]
    out: Tensor

    def __call__(self) -> Tensor:
        self.kernel[self.grid](*self.args, **self.options)
        return self.out


class Tuned:
    """A peer that runs the fastest working configuration, chosen on first use."""

    def __init__(self, bind: Callable[..., Peer], configs: Iterable[dict[str, Any]]) -> None:
        self.candidates = {
            " ".join(f"{key}={value}" for key, value in config.items()): partial(bind, **config)
            for config in configs
        }
        self.failures: dict[str, Exception] = {}
        self.choice = ""
        self._best: Peer | None = None

    def tune(self, verify: Callable[[Peer], object] = lambda peer: peer()) -> Peer:
        """Drop the configurations on which `verify` raises and keep the fastest other."""
        working = {}
        for label, bind in self.candidates.items():
            try:
                peer = bind()
                verify(peer)
                working[label] = peer
            except Exception as failure:
                self.failures[label] = failure.with_traceback(None)
        if not working:
            raise next(iter(self.failures.values()))
        times = time_side_by_side(working, rounds=7, warmup_rounds=2, batch_ms=3, most_calls=16)
        self.choice = min(times, key=times.__getitem__)
        self._best = working[self.choice]
        return self._best

    def __call__(self) -> Outputs:
        return (self._best or self.tune())()


def sm_count() -> int:
    return torch.cuda.get_device_properties("cuda").multi_processor_count


def configs_of(keys: str, *rows: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(keys.split(), row, strict=True)) for row in rows]
