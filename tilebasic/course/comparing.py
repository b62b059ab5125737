"""Finds the first place where a result is wrong, and says who wrote it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.reports import format_block
from tilebasic.errors import Span
from tilebasic.inspection.debug.report import CheckedRun
from tilebasic.inspection.watching import WatchedArray
from tilebasic.ir.core import Shape
from tilebasic.layout.core import Layout
from tilebasic.render.document import Document
from tilebasic.render.panels import Either, Labels, Sketch
from tilebasic.semantics.formatting import format_shape, format_value
from tilebasic.values.core import HostArray, describe

_NUMBERS = (HostArray, np.ndarray, np.generic, int, float, Layout)
_MOST_OFFSETS = 1 << 20
_MAP_LINES = 12


class Difference(NamedTuple):
    message: str
    span: Span | None = None
    picture: Document | None = None


def difference(
    got: Any, want: Any, tolerance: float, reports: Sequence[CheckedRun]
) -> Difference | None:
    """`reports` are of the launches that may have written `got`."""
    if isinstance(got, str) and isinstance(want, str):
        return _in_text(got, want)
    if isinstance(got, Layout) and got.size > _MOST_OFFSETS:
        return Difference(f"the result, {got}, is far too large")
    if isinstance(got, _NUMBERS) and isinstance(want, _NUMBERS):
        return _in_numbers(got, want, tolerance, reports)
    if isinstance(got, tuple) and isinstance(want, tuple) and len(got) == len(want):
        parts = (difference(*pair, tolerance, reports) for pair in zip(got, want, strict=True))
        return next(filter(None, parts), None)
    return Difference(f"the result should be {describe(want)}, but is {describe(got)}")


def _in_text(got: str, want: str) -> Difference | None:
    """The width of a gap does not matter."""
    pairs = zip_longest(got.rstrip().splitlines(), want.rstrip().splitlines())
    for number, (line, wanted) in enumerate(pairs, 1):
        if line is None:
            return Difference(f'line {number} should be "{wanted}", but is missing')
        if wanted is None:
            return Difference(f'line {number}, "{line[:200]}", is one too many')
        if line.split() != wanted.split():
            return Difference(f'line {number} should be "{wanted}", but is "{line[:200]}"')
    return None


def _elements(value: Any) -> NDArray[Any]:
    if isinstance(value, Layout):
        return value.table()
    return value.numpy() if isinstance(value, HostArray) else np.asarray(value)


def wrong_cells(got: NDArray[Any], want: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    """As CLOSE has it, but with no allowance for a narrow type. Integers must be equal."""
    if want.dtype.kind in "biu":
        return np.asarray(got != want)
    got, want = got.astype(np.float64), want.astype(np.float64)
    sizes = np.abs(want[np.isfinite(want)])
    floor = tolerance * sizes.mean() if sizes.size else 0
    return np.asarray(~np.isclose(got, want, tolerance, floor, equal_nan=True))


def _in_numbers(
    result: Any, wanted: Any, tolerance: float, reports: Sequence[CheckedRun]
) -> Difference | None:
    got, want = _elements(result), _elements(wanted)
    report, array = _source_of(result, reports)
    name = array.name if array else "the layout" if isinstance(result, Layout) else "the result"
    if got.shape != want.shape:
        if not want.ndim == got.size - 1 == 0:
            shapes = (format_shape(x.shape) if x.ndim else "one number" for x in (want, got))
            return Difference("the shape of {} should be {}, but is {}".format(name, *shapes))
        want = want.reshape(got.shape)
    wrong = wrong_cells(got, want, tolerance)
    if not wrong.any():
        return None
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    cell = f"{name}{'' if array else ' at '}{list(index)}" if index else name
    expected = want[index] if want.dtype != np.float64 else np.float32(want[index])
    message = f"{cell} should be {format_value(expected)}, but is {format_value(got[index])}"
    picture = _map_of(wrong, index, name, array.tile if array else None)
    if not report or not array:
        return Difference(message, None, picture)
    author = report.authors.of(array.parameter.name.key, index)
    if not author:
        return Difference(f"{message}: no block wrote it", None, picture)
    return Difference(
        f"{message}: {format_block(author.block)} wrote it here", author.span, picture
    )


def _source_of(
    result: Any, reports: Sequence[CheckedRun]
) -> tuple[CheckedRun | None, WatchedArray | None]:
    for report in reversed(reports) if isinstance(result, HostArray) else ():
        for array in report.launch.arrays.values():
            if array.parameter.is_out and _place(array.array) == _place(result):
                return report, array
    return None, None


def _place(array: HostArray) -> tuple[Any, ...]:
    return id(array.storage), array.offset, array.shape, array.strides


def _map_of(
    wrong: NDArray[np.bool_], first: Shape, name: str, tile: Shape | None
) -> Document | None:
    if wrong.size == 1:
        return None
    count = np.count_nonzero(wrong)
    title = f"{count:,} of {wrong.size:,} cells {'is' if count == 1 else 'are'} wrong"
    if wrong.all():
        return Document("", [f"All {wrong.size:,} cells of {name} are wrong."])
    plane = wrong[first[:-2]]
    if wrong.ndim > 2:
        title += f"; this is {name}[{', '.join(map(str, first[:-2]))}, _, _]"
    cuts = (tile or ())[-plane.ndim :]
    cells = Labels("", np.where(plane, "X", "."), np.where(plane, 1, -1), tile=cuts)
    sketch = Sketch("", np.atleast_2d(plane).astype(np.uint8), ".X", (-1, 1))
    return Document("", [f"{title} (X):", [Either("", cells, sketch)]], lines=_MAP_LINES)
