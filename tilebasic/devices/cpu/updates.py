"""Recognises an assignment to one row, column or element of a tile.

The IR has `t[_, j] = c` as `WHERE(ARANGE(n) = j, c, t)`, which would visit every lane. It is enough
to write column j over `t`, and in a loop that carries `t`, nothing else is even copied.
"""

from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Value
from tilebasic.ir.simplify import unmoved

_FEWEST_POSITIONS = 16  # fewer are only a vector or two, and are quicker to select


class Update(NamedTuple):
    """A tile that equals `old`, except where each of some axes is at its scalar's position."""

    old: Value
    positions: dict[int, Value]


def as_update(value: Value) -> Update | None:
    match value.op:
        case ops.Map("select", (condition, _, old)):
            positions = _positions(condition, list(range(len(value.shape))))
            if sum(value.shape[axis] for axis in positions) >= _FEWEST_POSITIONS:
                return Update(old, positions)
    return None


def _positions(condition: Value, axes: list[int | None], depth: int = 8) -> dict[int, Value]:
    """`axes` has the updated tile's axis for each of the condition's."""
    match op := condition.op if depth else None:
        case ops.Map("and", (left, right)):
            return _positions(left, axes, depth - 1) | _positions(right, axes, depth - 1)
        case ops.Map("eq", args):
            for lanes, at in (args, args[::-1]):
                if not unmoved(at).shape and (axis := _counted_axis(lanes, axes)) is not None:
                    return {axis: unmoved(at)}
        case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
            if moves := source_axes(op):
                return _positions(source, _moved(axes, moves), depth - 1)
    return {}


def _counted_axis(lanes: Value, axes: list[int | None]) -> int | None:
    """The axis along which the lanes are 0, 1, 2 and so on."""
    while lanes.op and (moves := source_axes(lanes.op)):
        lanes, axes = lanes.op.operands[0], _moved(axes, moves)
    return axes[0] if isinstance(lanes.op, ops.Iota) else None


def _moved(axes: list[int | None], moves: list[int | None]) -> list[int | None]:
    return [None if axis is None else axes[axis] for axis in moves]
