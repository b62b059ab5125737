"""What the loads of one nest of rows have in common, so that it is worked out only once.

The nine loads of a 3 x 3 stencil have three rows, and so three pointers. They also have three runs,
one for each column of the window, and so three masks at an edge.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.axes import Axes, lane_axis
from tilebasic.devices.cpu.ops import RowGather
from tilebasic.devices.cpu.row_reads import RowRead
from tilebasic.ir import ops
from tilebasic.ir.core import Value, View

MARGIN = 64  # elements. Loads that start no farther apart along a row share its pointer.


class Subscript(NamedTuple):
    """A row's index along one axis of a view: a scalar plus a position, or a tile's lane."""

    view_axis: int
    value: Value
    axes: Axes
    straight: tuple[Value, Value] | None = None  # of a tile: as a `RowGather` has it

    @property
    def level(self) -> int:
        """The innermost loop that it changes in."""
        return max((axis for axis in self.axes if axis is not None), default=-1)


class Row(NamedTuple):
    """What the loads that share a pointer have in common."""

    view: View
    subscripts: tuple[Subscript, ...]
    start: Value | None  # the column that the pointer is for, if not 0
    pad: Value


class Run(NamedTuple):
    """What the loads that leave their runs at the same positions have in common."""

    start: Value  # the column at position 0
    extent: Value
    gather: tuple[Value, Value, Value] | None  # the `columns`, `low` and `high` of a `RowGather`


class RowLoad(NamedTuple):
    read: RowRead
    row: Row
    run: Run
    offset: int  # of its first column, from its row's pointer


def described(read: RowRead) -> RowLoad:
    op, axes = read
    if isinstance(op, RowGather):
        run = Run(op.start, op.view.extents[-1], (op.columns, op.low, op.high))
        subscripts = [
            Subscript(at, row, own, straight if row.shape else None)
            for at, (row, straight) in enumerate(zip(op.rows, op.straight, strict=True))
            for own in [tuple(a if n > 1 else None for a, n in zip(axes, row.shape, strict=False))]
        ]
    else:
        lane = lane_axis(op.shape)
        run = Run(op.origin[lane], op.view.extents[lane], None)
        subscripts = [Subscript(at, x, (axes[at],)) for at, x in enumerate(op.origin) if at != lane]
    start, offset = _with_offset(run.start)
    return RowLoad(read, Row(op.view, tuple(subscripts), start, op.pad), run, offset)


def halo_of(
    loads: Sequence[RowLoad], bounds: Sequence[tuple[Value, Value]]
) -> tuple[int, int] | None:
    """The columns that they reach before and after their tile, if that is known."""
    origins = {None, *(origin for origin, _ in bounds)}
    if not all(x.row.start in origins or _is_scaled(x.row.start) for x in loads):
        return None
    offsets = [0, *(x.offset for x in loads)]
    return -min(offsets), max(offsets)


def _is_scaled(column: Value | None) -> bool:
    """As the first column of a tile is."""
    return bool(column and isinstance(column.op, ops.Map) and column.op.function == "mul")


def _with_offset(column: Value) -> tuple[Value | None, int]:
    """As a scalar and a small constant."""
    if (number := ops.constant_of(column)) is not None and abs(number) <= MARGIN:
        return None, int(number)
    if isinstance(column.op, ops.Map) and column.op.function == "add":
        number = ops.constant_of(column.op.args[1])
        if number is not None and abs(number) <= MARGIN:
            return column.op.args[0], int(number)
    return column, 0
