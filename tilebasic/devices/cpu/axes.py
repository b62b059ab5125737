"""How the axes of a tile relate to the vector lanes, and to the axes of an op's source."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from tilebasic.ir import ops
from tilebasic.ir.core import Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS

T = TypeVar("T")

Axes = tuple[int | None, ...]  # a nest's axis for each of a tile's; None where it has size 1

SHORTEST_ROW = 8  # lanes, of a tile that is read a row at a time
NARROW = 8  # lanes. Tiles this narrow are mostly those of arrays that are no wider.


def lane_axis(shape: Shape) -> int:
    """The axis that vectors run along: the last that is longer than 1."""
    return max((axis for axis, n in enumerate(shape) if n > 1), default=len(shape) - 1)


def row_axis(shape: Shape) -> int | None:
    """The last long axis before the lanes'."""
    return max(_long_axes(shape[: lane_axis(shape)]), default=None)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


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
            if [n for n in source.shape if n > 1] == [n for n in shape if n > 1]:
                pairs = dict(zip(_long_axes(source.shape), _long_axes(shape), strict=True))
                return [pairs.get(axis) for axis in range(len(source.shape))]
    return None


def own_axes(value: Value) -> Axes:
    return tuple(axis if n > 1 else None for axis, n in enumerate(value.shape))


def operands_at(op: Op, axes: Axes) -> Iterator[tuple[Value, Axes]]:
    """How a nest that has an op's result at `axes` has its operands, if it goes lane by lane."""
    if isinstance(op, (*SCALAR_OPS, ops.Gather)):
        yield from ((operand, axes) for operand in op.operands)
    elif (moves := source_axes(op)) is not None:
        yield op.operands[0], tuple(None if axis is None else axes[axis] for axis in moves)


def only_adds_unit_axes(op: Op) -> bool:
    """Whether it does no more than add, drop and move axes of size 1."""
    axes = None if isinstance(op, ops.Broadcast) else source_axes(op)
    long = [axis for axis in axes or () if axis is not None]
    return axes is not None and long == sorted(long)


def swap(rank: int, first: int, second: int) -> tuple[int, ...]:
    """An order of axes that is its own inverse."""
    return replaced(replaced(range(rank), first, second), second, first)


def replaced(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])
