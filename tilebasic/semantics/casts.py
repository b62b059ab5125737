"""What a cast means."""

import numpy as np

from tilebasic.semantics.dtypes import BOOL, BY_NUMPY_NAME, F8_LARGEST, F8E5M2, F8E8M0, F16, DType
from tilebasic.semantics.pieces import piecewise


def cast(x: np.ndarray, to: DType) -> np.ndarray:
    """Floats round to nearest even, and integers wrap. F8 saturates, but F8E5M2 keeps an infinity.

    Float to integer truncates and saturates, with NaN giving 0. Anything but 0 is TRUE.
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
            return piecewise(lambda run: _saturate(run.astype(np.float64), to), x)
        if to.is_float and to.is_narrow and to is not F16:
            x = x if x.dtype == np.float32 else piecewise(_round_to_odd, x)
            if to is F8E8M0:
                return _nearest_power_of_two(x)
            if to in F8_LARGEST:
                clipped = np.clip(x, -F8_LARGEST[to], F8_LARGEST[to])
                x = np.where(np.isinf(x), x, clipped) if to is F8E5M2 else clipped
        return np.asarray(x.astype(to.numpy))


def _nearest_power_of_two(x: np.ndarray) -> np.ndarray:
    """To an F32's magnitude, with ties going up. The least is 2 ** -127, an F32's subnormal."""
    size = np.abs(x)
    exponent = np.minimum((np.asarray(size).view(np.uint32) + (1 << 22)) >> 23, 254)
    exponent = np.where(np.isnan(x), 255, np.where(size < 1.5 * 2.0**-127, 0, exponent))
    return exponent.astype(np.uint8).view(F8E8M0.numpy)


def _saturate(x: np.ndarray, to: DType) -> np.ndarray:
    low, high = to.limits
    too_high = x >= float(high + 1)
    inside = np.where(too_high | np.isnan(x), 0.0, np.maximum(x, float(low)))
    return np.where(too_high, to.numpy.type(high), inside.astype(to.numpy))


def _round_to_odd(x: np.ndarray) -> np.ndarray:
    """To F32, such that a second rounding gives what one direct rounding would."""
    if x.dtype.kind in "iu" and x.itemsize == 8:  # F64 would round these to nearest
        x = np.where(np.abs(x.astype(np.float64)) < 2**53, x, (x | (x & 2047) + 2047) >> 11 << 11)
    x = x.astype(np.float64)
    near = x.astype(np.float32)
    inexact = (near != x) & ~np.isnan(x)
    toward_zero = near.view(np.uint32) - (np.abs(near) > np.abs(x))
    return np.asarray(toward_zero | inexact, np.uint32).view(np.float32)
