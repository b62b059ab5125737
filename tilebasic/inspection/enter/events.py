"""What a paused block reports as it runs, and how its values and threads are written."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tilebasic.inspection.calls import format_constant
from tilebasic.inspection.enter.threads import ByThread, Mask
from tilebasic.inspection.show.values import picture_of
from tilebasic.ir.threads import WARP
from tilebasic.render.document import Document, Drawable, Verbatim
from tilebasic.render.panels import Heat
from tilebasic.semantics.formatting import (
    ELLIPSIS,
    format_element,
    format_grid,
    format_shape,
    format_value,
)
from tilebasic.values.core import dtype_of

_MOST_ROWS = 8
_MOST_RUNS = 4
_PIPED_WIDTH = 90
_BRACKETS = " (in brackets)"  # in text, where a picture leaves the cells blank
MARGIN = " " * 9  # of what a line did, under the line


@dataclass(frozen=True)
class StepEvent(Drawable):
    """A line that runs or is next, a value that it assigned or stored, an answer, or a remark."""

    kind: Literal["line", "next", "assigned", "stored", "answer", "remark"]
    text: str
    line: int | None = None
    name: str = ""
    value: object = None  # as `PausedBlock.plain` gives it

    def document(self) -> Document:
        """A sentence wraps. The rows of numbers under it have been made to fit."""
        first, _, rest = self.text.partition("\n")
        figure = _figure_of(self.value) if rest else None
        heading = figure and Document("", [Verbatim(first.replace(_BRACKETS, ""))])
        blocks = [
            Verbatim(first, wraps=self.kind not in ("line", "next", "answer"), figure=heading)
        ]
        if rest:
            blocks.append(Verbatim(rest, wraps=False, figure=figure))
        return Document("", blocks)


def _figure_of(value: object) -> Document | None:
    if isinstance(value, ByThread):
        numbers = np.ma.masked_array(value.numbers, ~value.is_held)
        return Document("", [[Heat("", numbers, "on another path")]])
    return replace(picture_of(value), title="") if isinstance(value, np.ndarray) else None


def format_plain(value: Any, width: int | None) -> str:
    """Of what `PausedBlock.plain` gives. There is no width in a pipe."""
    if isinstance(value, ByThread):
        return _by_thread(value, width or _PIPED_WIDTH)
    if isinstance(value, tuple):
        parts = [format_plain(part, width) for part in value]
        return "\n".join(parts) if any("\n" in part for part in parts) else format_constant(value)
    if not isinstance(value, np.ndarray):
        return format_constant(value)
    if not value.ndim:
        return f"({format_value(np.ma.getdata(value)[()])}), absent"
    heading = f"{format_shape(value.shape)} {dtype_of(value)}"
    if not np.ma.is_masked(value):
        return f"{heading}\n{format_grid(value, width)[0] if value.size else '(empty)'}"
    numbers, absent = np.ma.getdata(value).ravel(), np.ma.getmaskarray(value).ravel()

    def text_of(at: Any) -> str:
        return ("({})" if absent[at] else "{}").format(format_element(numbers[at]))

    grid, _ = format_grid(np.arange(value.size).reshape(value.shape), width, text_of)
    return f"{heading}, with {absent.sum():,} absent{_BRACKETS}\n{grid}"


def _by_thread(value: ByThread, width: int) -> str:
    """Rows that start with their first thread's TID. One with no number in it is left out."""
    pairs = zip(value.numbers, value.is_held, strict=True)
    cells = [format_value(number) if is_held else "." for number, is_held in pairs]
    cell, head = max(map(len, cells)) + 2, len(str(len(cells) - 1))
    across = WARP
    while across > 1 and head + 1 + min(across, len(cells)) * cell > width:
        across //= 2
    rows = [
        f"{first:>{head}}:" + "".join(text.rjust(cell) for text in cells[first : first + across])
        for first in range(0, len(cells), across)
        if value.is_held[first : first + across].any()
    ]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 3 : -2] = [ELLIPSIS]
    return "\n".join([f"{dtype_of(value.numbers)}, by thread", *rows])


def format_threads(threads: Mask) -> str:
    numbers = np.flatnonzero(threads)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    names = [f"{run[0]} to {run[-1]}" if run.size > 1 else str(run[0]) for run in runs]
    if len(names) > _MOST_RUNS:
        names[_MOST_RUNS - 1 : -1] = [ELLIPSIS]
    return f"thread{'s' * (numbers.size > 1)} {', '.join(names)}"
