"""Elementwise work on large arrays a piece at a time, so that its temporaries stay small."""

import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

_PIECE = 1 << 15  # elements


def pieces(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Matching runs of arrays that broadcast together, in row-major order."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for run in np.nditer(arrays, flags, order="C", buffersize=_PIECE):
        yield run if isinstance(run, tuple) else (run,)


def piecewise(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """The same as `function(*arrays)`, for an elementwise function."""
    shape = np.broadcast(*arrays).shape
    if math.prod(shape) <= _PIECE:
        return cast(np.ndarray, function(*arrays))
    result, start = None, 0
    for run in pieces(*arrays):
        part = function(*run)
        result = np.empty(shape, part.dtype) if result is None else result
        result.reshape(-1)[start : start + len(part)] = part
        start += len(part)
    assert result is not None
    return result
