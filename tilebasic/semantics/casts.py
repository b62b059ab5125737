"""What a cast means."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.semantics.dtypes import BOOL, BY_NUMPY_NAME, F8_LARGEST, F16, DType


def cast(x: NDArray[Any], to: DType) -> NDArray[Any]:
    """Floats round to nearest even, F8 saturates, and integers wrap.

    Real to whole truncates and saturates, with NaN giving 0. Anything but 0 is TRUE.
    """
    source = BY_NUMPY_NAME[x.dtype.name]
    if source is to:
        return x
    with np.errstate(all="ignore"):
        if source.is_float and source.is_narrow:
            x = x.astype(np.float32)
        if to is BOOL:
            return np.asarray(x != 0)
        if source.is_float and to.is_integer:
            return _saturate(x.astype(np.float64), to)
        if to.is_float and to.is_narrow and to is not F16:
            x = x if x.dtype == np.float32 else _round_to_odd(x.astype(np.float64))
            if to in F8_LARGEST:
                x = np.clip(x, -F8_LARGEST[to], F8_LARGEST[to])
        return np.asarray(x.astype(to.numpy))


def _saturate(x: NDArray[Any], to: DType) -> NDArray[Any]:
    low, high = to.limits
    too_high = x >= float(high + 1)
    inside = np.where(too_high | np.isnan(x), 0.0, np.maximum(x, float(low)))
    return np.where(too_high, to.numpy.type(high), inside.astype(to.numpy))


def _round_to_odd(x: NDArray[Any]) -> NDArray[Any]:
    """F64 to F32, such that a second rounding gives what one direct rounding would."""
    near = x.astype(np.float32)
    inexact = (near != x) & ~np.isnan(x)
    toward_zero = near.view(np.uint32) - (np.abs(near) > np.abs(x))
    return np.asarray(toward_zero | inexact, np.uint32).view(np.float32)
