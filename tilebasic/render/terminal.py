"""Draws a document in a terminal of any width, with or without colour."""

import io
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np
from rich.color import Color
from rich.console import Console, RenderableType
from rich.style import Style
from rich.text import Text

from tilebasic.render.blocks import Cards, Hanging, Section, Verbatim
from tilebasic.render.charts import BarChart, LineChart
from tilebasic.render.colours import Colours, ink_on
from tilebasic.render.panels import GAP, SHADES, CellGrid, Panel, Space
from tilebasic.render.streams import fitted, notebook_display
from tilebasic.render.text_charts import chart_lines

_BETWEEN = 3  # columns between panels
_LEAST_CAPTION = 24  # columns for a narrow panel's words
_STYLES = {"strong": "bold", "value": "cyan", "remark": "yellow", "comment": "bold cyan"}


def console(stderr: bool = False) -> Console:
    """For the streams and the terminal as they are now. A notebook shows ANSI colours too."""
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,  # or each capture would leave an empty display in the cell
        color_system="truecolor" if notebook_display() else "auto",
    )


def has_colour(terminal: Console) -> bool:
    """Sixteen colours are too few for a scale."""
    return terminal.color_system in ("256", "truecolor") and not terminal.no_color


def draw(content: Section | RenderableType) -> None:
    """Through `print`, so that a closed pipe ends the program as it does for PRINT."""
    print(rendered(content, console()), end="")


def plain_text(document: Section) -> str:
    plain = Console(file=io.StringIO(), color_system=None, force_jupyter=False)
    return rendered(document, plain).removesuffix("\n")


def rendered(content: Section | RenderableType, terminal: Console) -> str:
    if isinstance(content, Section):
        parts = _Painter(terminal, content.lines).document(content)
        return "".join(f"{x}\n" if isinstance(x, str) else rendered(x, terminal) for x in parts)
    with terminal.capture() as captured:
        terminal.print(content)
    return captured.get()


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function that moves a bar, if stderr is a terminal.

    The bar has no thread to redraw it, which would disturb a timing.
    """
    from rich.progress import Progress

    with Progress(
        console=console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.update(task, advance=1, refresh=True)


class _Painter:
    def __init__(self, console: Console, lines: int) -> None:
        self._console, self._width, self._has_colour = console, console.width, has_colour(console)
        self._has_halves = self._has_colour and not console.options.ascii_only
        dots = (self._width, 2 * lines) if self._has_halves else (self._width // 2, lines)
        self._space = Space(self._width, lines, *dots)

    def document(self, document: Section) -> Iterator[str | Text | Section]:
        """A `str` is ready to print."""
        if document.title:
            yield from self.words(document.title, "bold")
        for block in document.blocks:
            match block:
                case Section():
                    yield block
                case str():
                    yield from self.words(block)
                case Verbatim(text, style, wraps):
                    text = fitted(text, sys.stdout) if wraps else text
                    is_styled = style in _STYLES and self._console.color_system
                    yield Text(text, _STYLES[style]) if is_styled else text
                case Hanging():
                    yield from self._hanging(block)
                case LineChart() | BarChart():
                    yield from chart_lines(block, self._width, self._space.lines, self._has_halves)
                case Cards(cards):
                    for card in cards:
                        yield from (*self.words(card.title), *self.row(card.panels))
                case _:
                    yield from self.row(block)

    def _hanging(self, block: Hanging) -> Iterator[Text]:
        excess = len(block.lead) - len(block.lead.lstrip()) - self._width // 4  # of indentation
        lead, text = block.lead[max(excess, 0) :], Text(block.text, _STYLES.get(block.style, ""))
        for at, line in enumerate(text.wrap(self._console, max(self._width - len(lead), 8))):
            line.rstrip()
            yield Text(" " * len(lead) if at else lead) + line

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
        grid = panel.fit(self._space)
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

    def _cells(self, grid: CellGrid) -> list[Text]:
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

    def _dots(self, grid: CellGrid) -> list[Text]:
        colours = grid.colours
        if not self._has_halves:
            rows = zip(colours, np.char.multiply(grid.texts, 2), strict=True)
            return [Text.assemble(*map(self._swatch, *row)) for row in rows]
        height, width, _ = colours.shape
        if 2 * height <= self._space.down and 2 * width <= self._space.across:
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
