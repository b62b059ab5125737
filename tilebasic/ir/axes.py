"""How the axes of a tile relate to those of an op's source."""

from collections.abc import Sequence
from typing import TypeVar

from tilebasic.ir import ops
from tilebasic.ir.core import Op, Shape

T = TypeVar("T")


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


def long_extents(shape: Sequence[int]) -> list[int]:
    """A reshape that keeps these only adds and removes axes of size 1."""
    return [n for n in shape if n > 1]


def source_axes(op: Op) -> list[int | None] | None:
    """For each axis of the source, the result's axis that indexes it; None where it has size 1.

    Gives None for an op that does more than rename, repeat, add and drop axes.
    """
    match op:
        case ops.Broadcast(source):
            return [axis if n > 1 else None for axis, n in enumerate(source.shape)]
        case ops.Permute(source, order):
            return [order.index(axis) if n > 1 else None for axis, n in enumerate(source.shape)]
        case ops.Reshape(source, shape):
            if long_extents(source.shape) == long_extents(shape):
                pairs = dict(zip(long_axes(source.shape), long_axes(shape), strict=True))
                return [pairs.get(axis) for axis in range(len(source.shape))]
    return None


def replaced(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])
