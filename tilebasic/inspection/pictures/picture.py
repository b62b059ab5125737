"""A picture, and how a terminal shows it."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from rich.color import Color
from rich.console import Console, ConsoleOptions
from rich.style import Style
from rich.text import Text

from tilebasic.atomic import write_file
from tilebasic.inspection.pictures.colours import Colours, ink_on
from tilebasic.inspection.pictures.panels import GAP, SHADES, Cards, Grid, Panel, Room, Row

_LINES = 24  # the most that one panel takes
_BETWEEN = 3  # columns between panels
_LEAST_CAPTION = 24  # columns for a narrow panel's words


@dataclass(frozen=True)
class Picture:
    """Each row is a line of text, or panels that stand side by side as far as they fit."""

    title: str
    rows: Sequence[Row]
    caption: str = ""
    lines: int = _LINES

    @staticmethod
    def joined(pictures: Sequence["Picture"]) -> "Picture":
        """One under another."""
        first, *others = pictures
        rows = [*first.rows, *first.caption.splitlines()]
        for other in others:
            rows += ["", other.title, *other.rows, *other.caption.splitlines()]
        return Picture(first.title, rows, lines=first.lines)

    def png(self) -> bytes:
        from tilebasic.inspection.pictures.png import draw_png

        return draw_png(self.title, [*self.rows, *self.caption.splitlines()])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_file(path, self.png())

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        painter = _Painter(console, options, self.lines)
        if self.title:
            yield from painter.words(self.title, "bold")
        for row in (*self.rows, *self.caption.splitlines()):
            if isinstance(row, Cards):
                for card in row.cards:
                    yield from (*painter.words(card.title), *painter.row(card.panels))
            else:
                yield from painter.words(row) if isinstance(row, str) else painter.row(row)


class _Painter:
    def __init__(self, console: Console, options: ConsoleOptions, lines: int) -> None:
        self._console, self._width = console, options.max_width
        # Sixteen colours are too few for a scale.
        self._has_colour = console.color_system in ("256", "truecolor") and not console.no_color
        self._has_halves = self._has_colour and not options.ascii_only
        dots = (self._width, 2 * lines) if self._has_halves else (self._width // 2, lines)
        self._room = Room(self._width, lines, *dots)

    def words(self, text: str, style: str = "", width: int = 0) -> list[Text]:
        lines = textwrap.wrap(text, width or self._width) or [""]
        return [Text().append(line, style) for line in lines]

    def row(self, panels: Sequence[Panel]) -> Iterator[Text]:
        shelf: list[list[Text]] = []
        for lines in map(self._panel, panels):
            if shelf and sum(_width(p) + _BETWEEN for p in shelf) + _width(lines) > self._width:
                yield from _side_by_side(shelf)
                shelf = []
            shelf.append(lines)
        yield from _side_by_side(shelf)

    def _panel(self, panel: Panel) -> list[Text]:
        grid = panel.fit(self._room)
        lines = self._dots(grid) if grid.is_dots else self._cells(grid)
        width = min(max(_width(lines), _LEAST_CAPTION), self._width)
        title = self.words(panel.title, width=width) if panel.title else []
        if grid.scale:
            low, high, ramp = grid.scale
            swatches = map(self._swatch, ramp, SHADES)
            lines += Text.assemble(f"{low} ", *swatches, f" {high}").wrap(self._console, width)
        remark = self.words(grid.remark, "dim", width) if grid.remark else []
        return [*title, *lines, *remark]

    def _swatch(self, colour: Colours, shade: str) -> Text:
        return Text(" " * len(shade), _style(colour)) if self._has_colour else Text(shade)

    def _cells(self, grid: Grid) -> list[Text]:
        width, heads = grid.cell_width, grid.row_heads or [""] * len(grid.texts)
        gaps = ["  " if self._has_colour else "| "] if grid.column_cuts else []

        def line(head: str, cells: Sequence[Text], gap: str) -> Text:
            text = Text().append(f"{head} ".rjust(grid.head_width)[: grid.head_width], "dim")
            for at, cell in enumerate(cells):
                text.append(gap * (at in grid.column_cuts)).append(cell)
            return text

        lines = []
        if grid.column_heads:
            lines.append(
                line("", [Text(f"{h} ".rjust(width), "dim") for h in grid.column_heads], "  ")
            )
        for at, (head, texts, row) in enumerate(zip(heads, grid.texts, grid.colours, strict=True)):
            if at in grid.row_cuts:
                rule = [Text(("" if self._has_colour else "-") * width)] * len(texts)
                lines.append(line("", rule, "" if self._has_colour else "+-"))
            cells = [
                Text(f"{text} ".rjust(width), _style(colour) if self._paints(text) else "")
                for text, colour in zip(texts, row, strict=True)
            ]
            lines.append(line(head, cells, "".join(gaps)))
        return lines

    def _paints(self, text: str) -> bool:
        return self._has_colour and text not in ("", GAP)

    def _dots(self, grid: Grid) -> list[Text]:
        colours = grid.colours
        if not self._has_halves:
            rows = zip(colours, np.char.multiply(grid.texts, 2), strict=True)
            return [Text.assemble(*map(self._swatch, *row)) for row in rows]
        height, width, _ = colours.shape
        if 2 * height <= self._room.down and 2 * width <= self._room.across:
            colours = colours.repeat(2, 0).repeat(2, 1)
        elif height == 1:
            colours = colours.repeat(2, 0)
        lines = []
        for upper, lower in zip_longest(colours[::2], colours[1::2], fillvalue=()):
            pairs = zip_longest(map(_colour, upper), map(_colour, lower))
            lines.append(Text.assemble(*(("▀", Style(color=a, bgcolor=b)) for a, b in pairs)))
        return lines


def _colour(colour: Sequence[int] | Colours) -> Color:
    return Color.from_rgb(*map(int, colour))


def _style(colour: Colours) -> Style:
    return Style(color=_colour(ink_on(colour)), bgcolor=_colour(colour))


def _width(lines: list[Text]) -> int:
    return max((line.cell_len for line in lines), default=0)


def _side_by_side(shelf: list[list[Text]]) -> Iterator[Text]:
    widths = [_width(lines) + _BETWEEN for lines in shelf]
    for parts in zip_longest(*shelf, fillvalue=Text()):
        line = Text(no_wrap=True, overflow="crop")
        for at, part in enumerate(parts):
            line.append(" " * (sum(widths[:at]) - line.cell_len) * bool(part)).append(part)
        if not any(isinstance(span.style, Style) and span.end == len(line) for span in line.spans):
            line.rstrip()
        yield line
