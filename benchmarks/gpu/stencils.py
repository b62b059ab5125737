"""Stencils, against torch.compile of the same formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.gpu.workload import Maker, Workload, integers, kernel, normal

_MODES = {0: "constant", "clamp": "replicate", "reflect": "reflect"}
_SIDE, _CUBE, _COURANT = 8192, 320, 0.3


def _shifter(x: Tensor, edge: Any, reach: int = 1) -> Callable[..., Tensor]:
    """SHIFTED, as torch compiles it best."""
    if edge == "wrap":
        return lambda *by: x.roll([-n for n in by if n], [at for at, n in enumerate(by) if n])
    padded = F.pad(x[None], (reach,) * 2 * x.ndim, mode=_MODES[edge])[0]
    return lambda *by: padded[
        tuple(slice(reach + n, reach + n + size) for n, size in zip(by, x.shape, strict=True))
    ]


def _wave(edge: Any, u: Tensor, old: Tensor) -> Tensor:
    shifted = _shifter(u, edge)
    near = sum(shifted(s, 0, 0) + shifted(0, s, 0) + shifted(0, 0, s) for s in (-1, 1))
    return 2 * u - old + _COURANT**2 * (near - 6 * u)


def _jacobi(edge: Any, u: Tensor) -> Tensor:
    shifted = _shifter(u, edge)
    return sum(shifted(s, 0) + shifted(0, s) for s in (-1, 1)) / 4


def _blur(x: Tensor) -> Tensor:
    shifted, bell = _shifter(x, "reflect", 2), (1, 4, 6, 4, 1)
    return sum(bell[r] * bell[c] * shifted(r - 2, c - 2) for r in range(5) for c in range(5)) / 256


def _life(board: Tensor) -> Tensor:
    shifted = _shifter(board.byte(), 0)
    crowd = sum(shifted(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1))
    return (crowd == 3) | board & (crowd == 4)


def _stencil(name: str, inputs: list[Maker], formula: Any, ours: Any, moved: int) -> Workload:
    def peers(*arrays: Tensor) -> Any:
        return {"torch.compile": partial(torch.compile(formula, dynamic=False), *arrays)}

    return Workload(f"stencil_{name}", inputs, formula, peers, ours, bytes=moved, tolerance=1e-5)


_plane, _cells = normal(_SIDE, _SIDE, dtype=torch.float32), _SIDE**2
_board = integers(_SIDE, _SIDE, dtype=torch.bool, high=2)
WORKLOADS = [
    *(
        _stencil(
            f"wave_{edge or 'pad'}_f{8 * dtype.itemsize}",
            [normal(_CUBE, _CUBE, _CUBE, dtype=dtype)] * 2,
            partial(_wave, edge),
            kernel("wave", "Leap", courant=_COURANT, Walls=edge),
            3 * dtype.itemsize * _CUBE**3,
        )
        for edge in (0, "wrap")
        for dtype in (torch.float64, torch.float32)
    ),
    _stencil(
        "wave_odd",
        [normal(*[_CUBE + 1] * 3, dtype=torch.float32)] * 2,
        partial(_wave, 0),
        kernel("wave", "Leap", courant=_COURANT),
        12 * (_CUBE + 1) ** 3,
    ),
    *(
        _stencil(
            f"jacobi_{edge or 'pad'}",
            [_plane],
            partial(_jacobi, edge),
            kernel("stencils", "Jacobi", Edge=edge),
            8 * _cells,
        )
        for edge in (0, "clamp", "wrap")
    ),
    _stencil("blur", [_plane], _blur, kernel("stencils", "Blur"), 8 * _cells),
    _stencil("life", [_board], _life, kernel("life", "Generation"), 2 * _cells),
]
