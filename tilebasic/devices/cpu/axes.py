"""How the axes of a tile relate to the vector lanes, and to a loop nest's axes."""

from collections.abc import Iterator

from tilebasic.ir import ops
from tilebasic.ir.axes import long_axes, replaced, source_axes
from tilebasic.ir.core import Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS

Axes = tuple[int | None, ...]  # a nest's axis for each of a tile's; None where it has size 1

SHORTEST_ROW = 8  # lanes, of a tile that is read a row at a time
NARROW = 8  # lanes. Tiles this narrow are mostly those of arrays that are no wider.


def lane_axis(shape: Shape) -> int:
    """The axis that vectors run along: the last that is longer than 1."""
    return max((axis for axis, n in enumerate(shape) if n > 1), default=len(shape) - 1)


def row_axis(shape: Shape) -> int | None:
    """The last long axis before the lanes'."""
    return max(long_axes(shape[: lane_axis(shape)]), default=None)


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
