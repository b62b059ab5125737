"""How PRINT shows numbers, tiles and arrays, on the host and on every device."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from tilebasic.semantics.dtypes import BY_NUMPY_NAME, F64, DType

ZONE_WIDTH = 14
MOST_ALONG_AXIS = 32  # more rows or columns than this are elided
EDGE_ITEMS = 4  # what is kept at each end of an elided axis
MOST_PLANES = 8
ELLIPSIS = "..."

ElementText = Callable[[Any], str]


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def format_shape(shape: Sequence[object]) -> str:
    return " x ".join(map(str, shape))


@cache
def _element_type(dtype: np.dtype) -> DType:
    return BY_NUMPY_NAME[dtype.name]  # which NumPy takes microseconds to spell


def format_element(element: Any) -> str:
    dtype = _element_type(element.dtype)
    number = float(element) if dtype.is_float else element.item()
    return _format_number(number, 15 if dtype is F64 else 7)


def format_value(
    value: bool | int | float | np.generic | np.ndarray, text_of: ElementText = format_element
) -> str:
    """A number, or an aligned grid of them with no last newline. A Python float is an F64."""
    if not isinstance(value, np.generic | np.ndarray):
        return _format_number(value, 15)
    array = np.asarray(value)
    if array.ndim == 0:
        return text_of(array)
    if array.size == 0:
        return f"(empty, {format_shape(array.shape)})"
    text, is_elided = format_grid(array, text_of=text_of)
    size = f"{' ' * 2 if array.ndim == 1 else chr(10)}({format_shape(array.shape)})"
    return text + size * is_elided


def _format_number(number: bool | int | float, digits: int) -> str:
    if isinstance(number, bool):
        return "TRUE" if number else "FALSE"
    if isinstance(number, int):
        return str(number)
    return f"{number + 0.0:.{digits}G}"  # adding 0 turns -0 into 0


def _shown(count: int, most: int, edge: int) -> list[int | None]:
    """The indices to show along an axis, with None for the gap."""
    return [*range(count)] if count <= most else [*range(edge), None, *range(count - edge, count)]


def format_grid(
    array: np.ndarray, width: int | None = None, text_of: ElementText = format_element
) -> tuple[str, bool]:
    """The text, and whether any element is left out of it, as columns are to fit a `width`."""
    text, is_elided = _format_grid(array, MOST_ALONG_AXIS, EDGE_ITEMS, text_of)
    for edge in range(min(array.shape[-1], MOST_ALONG_AXIS) // 2, 0, -1):
        if width is None or max(map(len, text.split("\n"))) <= width:
            break
        text, is_elided = _format_grid(array, 2 * edge, edge, text_of)
    return text, is_elided


def _format_grid(
    array: np.ndarray, most_columns: int, edge: int, text_of: ElementText
) -> tuple[str, bool]:
    matrices = np.atleast_2d(array)
    leading = matrices.shape[:-2]
    planes = _shown(math.prod(leading), MOST_PLANES, 2)
    rows = _shown(matrices.shape[-2], MOST_ALONG_AXIS, EDGE_ITEMS)
    columns = _shown(matrices.shape[-1], most_columns, edge)
    parts = []
    for plane in planes:
        if plane is None:
            parts.append(ELLIPSIS)
            continue
        index = np.unravel_index(plane, leading) if leading else ()
        heading = f"{_heading(index)}\n" if leading else ""
        parts.append(heading + _format_matrix(matrices[index], rows, columns, text_of))
    return "\n\n".join(parts), None in (*planes, *rows, *columns)


def _heading(index: Sequence[object]) -> str:
    return f"[{', '.join(map(str, index))}, _, _]"


def whole_grid(array: np.ndarray, text_of: ElementText = format_element) -> Iterator[str]:
    """The lines of `format_grid` with nothing left out. Only one row's text is held at a time."""
    matrices = np.atleast_2d(array)
    for index in np.ndindex(matrices.shape[:-2]):
        if index:
            yield "\n" * any(index) + _heading(index)
        matrix = matrices[index]
        widths = [0] * matrix.shape[1]
        for row in matrix if len(matrix) > 1 else ():
            widths = list(map(max, widths, map(len, map(text_of, row))))
        for row in matrix:
            yield "  ".join(map(str.rjust, map(text_of, row), widths))


def _format_matrix(
    matrix: np.ndarray, rows: list[int | None], columns: list[int | None], text_of: ElementText
) -> str:
    cells = [
        [ELLIPSIS if i is None or j is None else text_of(matrix[i, j]) for j in columns]
        for i in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


class Cursor:
    """Keeps PRINT's column. Each method returns the text to write."""

    def __init__(self) -> None:
        self.column = 0

    def text(self, text: str) -> str:
        _, newline, tail = text.rpartition("\n")
        self.column = len(tail) if newline else self.column + len(tail)
        return text

    def value(self, value: bool | int | float | np.generic | np.ndarray) -> str:
        return self.grid(format_value(value))

    def grid(self, text: str) -> str:
        """A grid of several lines starts on a line of its own."""
        return self.text(f"\n{text}" if self.column and "\n" in text else text)

    def zone(self) -> str:
        return self.text(" " * (ZONE_WIDTH - self.column % ZONE_WIDTH))

    def newline(self) -> str:
        return self.text("\n")
