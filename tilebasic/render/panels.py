"""The kinds of panel. Each fits itself to the space that a renderer has, as a `CellGrid`.

With 80 columns, a 3 x 4 `Heat` becomes 12 labelled cells. A 1000 x 1000 one becomes 24 x 24 dots,
each the mean of 42 x 42 elements. Renderers draw only grids, so a new panel needs no change there.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.render import colours
from tilebasic.render.colours import Colours

SHADES = ".:-=+*#%@"
GAP = "..."
SKETCH_COLUMNS = 16  # and twice as many for a single row
_MOST_LABELS = 64  # along an axis, in any space
_NO_SHARE = -1.0  # of a masked element, on a scale from 0 to 1
_LEAST_DOTS = 8  # along an axis, however thin the array


class Space(NamedTuple):
    columns: int  # of text
    lines: int
    across: int  # square dots
    down: int


class Scale(NamedTuple):
    low: str
    high: str
    colours: Colours  # one for each of SHADES


@dataclass(frozen=True)
class CellGrid:
    """Cells with a label each, or else dots, whose text is one character for want of colour."""

    colours: Colours
    texts: NDArray[np.str_]
    is_dots: bool = False
    row_heads: Sequence[str] = ()
    column_heads: Sequence[str] = ()
    row_cuts: frozenset[int] = frozenset()  # a gap comes before each of these
    column_cuts: frozenset[int] = frozenset()
    scale: Scale | None = None
    remark: str = ""
    is_complete: bool = True  # every element has its cell
    links: NDArray[np.int64] | None = None  # pointing at a cell lights those with its number

    @property
    def cell_width(self) -> int:
        return max(map(len, (*self.texts.flat, *self.column_heads)), default=0) + 1

    @property
    def head_width(self) -> int:
        return max((len(head) + 1 for head in self.row_heads), default=0)

    @property
    def width(self) -> int:
        return self.head_width + self.cell_width * len(self.texts[0]) + 2 * len(self.column_cuts)


@dataclass(frozen=True)
class Panel(ABC):
    title: str

    @abstractmethod
    def fit(self, space: Space) -> CellGrid: ...


@dataclass(frozen=True)
class Labels(Panel):
    """A label in each cell of one or two axes. One axis wraps, and what does not fit is elided.

    Cells with equal `groups` share a colour, and a negative group has none.
    """

    values: NDArray[Any]
    groups: NDArray[Any]
    spell: Callable[[Any], str] = str
    tile: tuple[int, ...] = ()  # gaps cut the cells into tiles of this shape
    remark: str = ""
    paint: Callable[[NDArray[Any]], Colours] = field(default=colours.distinct, kw_only=True)
    is_linked: bool = field(default=False, kw_only=True)  # a group's cells light up together

    def fit(self, space: Space) -> CellGrid:
        count = min(self.values.shape[-1], _MOST_LABELS, max(space.columns // 2, 1))
        while (grid := self._grid(count, space.lines)).width > space.columns and count > 1:
            count = min(count - 1, max(count * space.columns // grid.width + 1, 1))
        return grid

    def _grid(self, count: int, lines: int) -> CellGrid:
        """With room for `count` columns."""
        shape = self.values.shape
        down, across = (0, 0, *self.tile)[-2:]
        if len(shape) == 1:
            step = across if 0 < across <= count else 1 << count.bit_length() - 1
            width = shape[0] if count == shape[0] else count - count % step
            height, down, across = -(-shape[0] // width), 0, across * (width % (across or 1) == 0)
            count = width
        else:
            height, width = shape
        rows, columns = _kept(height, min(lines, _MOST_LABELS)), _kept(width, count)
        numbers = rows[:, None] * width + columns
        is_shown = (rows[:, None] >= 0) & (columns >= 0)
        is_element = is_shown & (numbers < self.values.size)
        index = np.unravel_index(numbers[is_element], shape)
        texts = np.where(is_shown, "", GAP).astype(object)
        texts[is_element] = list(map(self.spell, self.values[index]))
        painted = np.full((*numbers.shape, 3), colours.BLANK, np.uint8)
        painted[is_element] = self.paint(self.groups[index])
        links = np.full(numbers.shape, -1)
        links[is_element] = self.groups[index] if self.is_linked else -1
        starts = rows * width if len(shape) == 1 else rows
        return CellGrid(
            painted,
            texts.astype(str),
            row_heads=_heads(starts) if len(shape) == 2 or height > 1 else (),
            column_heads=_heads(columns),
            row_cuts=_cuts(rows, down),
            column_cuts=_cuts(columns, across),
            remark=self.remark,
            is_complete=bool(is_shown.all()),
            links=links,
        )


def _kept(count: int, most: int) -> NDArray[np.int64]:
    """The indices to show, with -1 for the gap."""
    if count <= most:
        return np.arange(count)
    last = 2 if most > 6 else 1 if most > 2 else 0
    return np.array([*range(max(most - last - 1, 1)), -1, *range(count - last, count)])


def _heads(indices: NDArray[np.int64]) -> list[str]:
    return [str(index) if index >= 0 else "" for index in indices]


def _cuts(indices: NDArray[np.int64], length: int) -> frozenset[int]:
    cuts = (at for at, index in enumerate(indices) if length > 1 and index > 0 == index % length)
    return frozenset(cuts)


@dataclass(frozen=True)
class Heat(Panel):
    """Numbers on one or two axes, coloured by size: written out if they fit, or else as dots.

    The masked elements of a masked array are left blank.
    """

    values: NDArray[Any]
    masked_as: str = "masked"

    def fit(self, space: Space) -> CellGrid:
        values = self.values
        blanks = f"; blank is {self.masked_as}" * np.ma.is_masked(values)
        if values.size <= _MOST_LABELS**2:
            shares, stops, _ = _shares(values.astype(np.float64))
            panel = Labels("", values, shares, spell_number, paint=lambda x: _painted(stops, x))
            if (grid := panel.fit(space)).is_complete:
                return replace(grid, remark=f". is {self.masked_as}" * bool(blanks))
        pooled, remark = _pooled(np.atleast_2d(values), space, _means, "the mean of")
        shares, stops, scale = _shares(pooled)
        texts = np.where(np.ma.getmaskarray(pooled), " ", _shaded(shares))
        pooled, remark = np.ma.filled(pooled, 0), remark + blanks
        for mark, name, flags in (
            ("?", "NAN", np.isnan(pooled)),
            ("^", "INF", pooled == np.inf),
            ("v", "-INF", pooled == -np.inf),
        ):
            texts[flags] = mark
            remark += f"; pink or {mark} holds {name}" * bool(flags.any())
        remark = remark.removeprefix("; ")
        return CellGrid(_painted(stops, shares), texts, True, scale=scale, remark=remark)


def spell_number(number: Any) -> str:
    if number is np.ma.masked:
        return "."
    if number.dtype == bool:
        return "T" if number else "F"
    if number.dtype.kind in "iu":
        return str(number)
    number = float(number) + 0.0
    if 100 <= abs(number) < 1e5:
        return f"{number:.0f}"
    return f"{number:.2f}".rstrip("0").rstrip(".") if 0.1 <= abs(number) < 100 else f"{number:.2G}"


def _shares(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], Any, Scale | None]:
    """Where each value is on a scale, from 0 to 1 and NaN if it is not finite."""
    mask, values = np.ma.getmaskarray(values), np.ma.filled(values, np.nan)
    finite = values[np.isfinite(values)]
    if not finite.size:
        return np.where(mask, _NO_SHARE, np.nan), colours.RISING, None
    low, high, stops = finite.min(), finite.max(), colours.RISING
    if low < 0 < high:
        low, high, stops = min(low, -high), max(high, -low), colours.SIGNED
    shares = (values / 2 - low / 2) / ((high / 2 - low / 2) or 1)
    ramp = colours.blend(stops, np.linspace(0, 1, len(SHADES)))
    scale = Scale(f"{low:.4G}", f"{high:.4G}", ramp)
    return np.where(mask, _NO_SHARE, np.where(np.isfinite(values), shares, np.nan)), stops, scale


def _painted(stops: Any, shares: NDArray[np.float64]) -> Colours:
    painted = colours.blend(stops, np.nan_to_num(shares))
    painted[np.isnan(shares)] = colours.NOT_FINITE
    painted[shares == _NO_SHARE] = colours.BLANK
    return painted


def _shaded(shares: NDArray[np.float64]) -> NDArray[np.str_]:
    levels = (np.nan_to_num(shares) * (len(SHADES) - 1)).round().astype(int)
    return np.asarray(np.array(list(SHADES))[levels])


def _means(values: NDArray[Any], starts: NDArray[np.int64], axis: int) -> NDArray[Any]:
    """A band at a time, so that a large array is never converted whole."""
    with np.errstate(all="ignore"):
        bands = np.split(values, starts[1:], axis)
        stack = np.ma.stack if np.ma.isMaskedArray(values) else np.stack
        return stack([band.mean(axis, np.float64) for band in bands], axis)


def _pooled(
    values: NDArray[Any], space: Space, pool: Callable[..., NDArray[Any]], words: str
) -> tuple[NDArray[Any], str]:
    """Shrinks the first two axes alike, unless that would leave one too thin to see."""
    shape, limits = values.shape[:2], (max(space.down, 1), max(space.across, 1))
    needs = [math.ceil(n / most) for n, most in zip(shape, limits, strict=True)]
    steps = [
        max(need, min(max(needs), n // _LEAST_DOTS)) for n, need in zip(shape, needs, strict=True)
    ]
    for axis in sorted(range(2), key=lambda axis: -steps[axis]):  # shrink most first
        values = pool(values, np.arange(0, shape[axis], steps[axis]), axis)
    each = " x ".join(map(str, steps[shape[0] == 1 :]))
    return values, f"each dot is {words} {each}" if max(steps) > 1 else ""


@dataclass(frozen=True)
class Photo(Panel):
    """Rows of red, green and blue."""

    pixels: Colours

    def fit(self, space: Space) -> CellGrid:
        pooled, remark = _pooled(self.pixels, space, _means, "the mean of")
        painted = pooled.round().astype(np.uint8)
        return CellGrid(painted, _shaded(colours.brightness(painted)), True, remark=remark)


@dataclass(frozen=True)
class Sketch(Panel):
    """A small map on two axes, with one of `marks` for each code. Shrinking ORs the codes."""

    codes: NDArray[np.uint8]
    marks: str
    groups: tuple[int, ...]  # the colour of each code
    most_lines: int = 8

    def fit(self, space: Space) -> CellGrid:
        across = min(space.columns // 2, SKETCH_COLUMNS * (2 if len(self.codes) == 1 else 1))
        codes = self.shrunk(self.most_lines, across)
        return CellGrid(colours.distinct(self.groups)[codes], np.array(list(self.marks))[codes])

    def shrunk(self, down: int, across: int) -> NDArray[np.uint8]:
        return _pooled(self.codes, Space(0, 0, across, down), np.bitwise_or.reduceat, "")[0]


@dataclass(frozen=True)
class Either(Panel):
    """The detailed panel if all of it fits, and otherwise the coarse one."""

    detailed: Panel
    coarse: Panel

    def fit(self, space: Space) -> CellGrid:
        grid = self.detailed.fit(space)
        return grid if grid.is_complete else replace(self.coarse.fit(space), is_complete=False)
