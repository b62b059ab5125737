"""Arithmetic on shapes and strides."""

import math
from collections.abc import Sequence

import numpy as np

from tilebasic.ir.core import Shape

Strides = tuple[int, ...]


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Strides:
    """`order` lists the axes from the slowest to the fastest. It is row-major by default."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def axis_order(shape: Shape, strides: Strides) -> list[int]:
    """From the slowest axis to the fastest. Those that repeat or have one element stay put."""
    moving = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return [next(by_stride) if axis in moving else axis for axis in range(len(shape))]


def reach(shape: Shape, strides: Strides) -> tuple[int, int]:
    """The least offset of an element, and one more than the greatest."""
    if 0 in shape:
        return 0, 0
    low, high = 0, 1
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def overlaps_itself(shape: Shape, strides: Strides) -> bool:
    if 0 in shape:
        return False
    axes = sorted((abs(step), n) for n, step in zip(shape, strides, strict=True) if n > 1)
    span, is_nested = 1, True
    for step, extent in axes:
        is_nested &= step >= span
        span += step * (extent - 1)
    if is_nested or span < math.prod(shape):
        return not is_nested
    offsets = np.zeros(1, np.int64)  # interleaved axes, which are rare enough to count out
    for step, extent in axes:
        offsets = np.add.outer(offsets, np.arange(extent) * step).ravel()
    return np.unique(offsets).size < offsets.size
