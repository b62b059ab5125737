"""SHOW of a layout: its table of offsets, or who holds what."""

import math
from typing import Any

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.layout import nested
from tilebasic.layout.core import Layout
from tilebasic.render.document import Document
from tilebasic.render.panels import Labels, Panel
from tilebasic.semantics.formatting import format_shape

_MOST_OFFSETS = 1 << 22
_MOST_IN_STRIP = 256
_NOBODY = -1


def _require_drawable(layout: Layout, count: int) -> None:
    if not 0 < count <= _MOST_OFFSETS:
        message = f"SHOW draws 1 to {_MOST_OFFSETS:,} elements, and {layout} needs {count:,}"
        raise TileBasicError(message, hint="SHOW one of its modes, L[0], or PRINT it")


def offsets(layout: Layout, name: str) -> Document:
    """Mode 0 runs down the page, and the others across."""
    _require_drawable(layout, layout.size)
    table, inner = layout.table(), [nested.leaves(mode.shape)[0] for mode in layout.modes[:2]]
    table = table.reshape(len(table), -1, order="F") if layout.rank > 1 else table
    panel = Labels("", table, (table - table.min()) % 8, tile=tuple(inner))
    rows: list[list[Panel]] = [[panel]]
    caption = "Each cell is the offset of its coordinate."
    if layout.rank > 2:
        caption += f" Modes 1 to {layout.rank - 1} share the columns."
    elif layout.rank == 2 and layout.depth > 1 and 0 <= table.min() <= table.max() < _MOST_IN_STRIP:
        rows.append(
            [_holders("As (thread, value): who holds each offset", layout, (layout.cosize,))]
        )
        caption += " SHOW (L, (rows, columns)) draws the threads over a tile."
    title = f"{name}: " * bool(name) + f"{layout}, of size {layout.size} and cosize {layout.cosize}"
    return Document(title, [*rows, caption])


def holders(layout: Layout, shape: Any) -> Document:
    """`layout` takes (thread, value) to an index into the shape, whose first mode is fastest."""
    shape = shape if isinstance(shape, tuple) else (shape,)
    is_shape = all(isinstance(n, int | np.integer) and n > 0 for n in shape)
    if layout.rank != 2 or not is_shape or len(shape) not in (1, 2):
        message = "SHOW (L, shape) needs a layout of (thread, value), and a tile's shape"
        raise TileBasicError(message, hint="SHOW (L, (rows, columns))")
    shape, (low, high) = tuple(map(int, shape)), layout.reach
    _require_drawable(layout, layout.size and max(layout.size, math.prod(shape)))
    if low < 0 or high > math.prod(shape):
        raise TileBasicError(
            f"{layout} reaches index {low if low < 0 else high - 1}, and a tile of "
            f"{format_shape(shape)} has {math.prod(shape)} elements"
        )
    threads, values = layout.sizes
    title = f"{layout} over {format_shape(shape)}: {threads} threads, with {values} values each"
    return Document(title, [[_holders("", layout, shape)]])


def _holders(title: str, layout: Layout, shape: tuple[int, ...]) -> Panel:
    values = layout.sizes[1]
    held, first = np.unique(layout.table(), return_index=True)
    owners = np.full(math.prod(shape), _NOBODY)
    owners[held] = first
    owners = owners.reshape(shape, order="F")

    def spell(number: int) -> str:
        return "." if number == _NOBODY else f"T{number // values}V{number % values}"

    remarks = ["T is the thread and V its value"]
    remarks += ["nobody holds a ."] * (held.size < owners.size)
    remarks += ["of several holders, the first is shown"] * (held.size < layout.size)
    return Labels(title, owners, owners // values, spell, remark="; ".join(remarks), is_linked=True)
