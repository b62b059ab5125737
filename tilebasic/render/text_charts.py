"""Draws a chart in characters.

With colour, lines are made of Braille patterns, which have 2 x 4 dots in a character. Without it,
each series has a mark of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from tilebasic.render.charts import Axis, BarChart, Chart, Floats, LineChart, spell
from tilebasic.render.colours import ink

_MARKS = "*o+x#@%&"
_BRAILLE, _DOT_BITS = 0x2800, np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_EIGHTHS = " ▏▎▍▌▋▊▉"
_WIDEST, _MOST_ROWS = 100, 13


def chart_lines(chart: Chart, width: int, lines: int, is_rich: bool) -> Iterator[Text]:
    """`is_rich` if the terminal has colour and Unicode."""
    width = min(width, _WIDEST)
    if isinstance(chart, LineChart):
        rows, names = _lines(chart, width, lines, is_rich), [s.name for s in chart.series]
    else:
        rows, names = _bars(chart, width, is_rich), list(chart.legend)
    for row in (*rows, *_legend(names, width, is_rich)):
        row.truncate(width)
        row.rstrip()
        yield row


def _style(number: int, is_rich: bool) -> str:
    return f"#{bytes(ink(number)).hex()}" * is_rich


def _mark(number: int, is_rich: bool) -> str:
    return "●" if is_rich else _MARKS[number % len(_MARKS)]


def _legend(names: Sequence[str], width: int, is_rich: bool) -> list[Text]:
    rows: list[Text] = []
    for at, name in enumerate(names):
        if not rows or rows[-1].cell_len + cell_len(name) + 2 > width:
            rows.append(Text())
        rows[-1].append(_mark(at, is_rich), _style(at, is_rich)).append(f" {name}   ")
    return rows


def _lines(chart: LineChart, width: int, lines: int, is_rich: bool) -> Iterator[Text]:
    ticks = chart.y.ticks()
    spaces, most = len(ticks) - 1, min(lines, _MOST_ROWS) - 1
    down = (most // spaces * spaces or most) + 1  # so that each tick has a row, if it can
    labels = {round((1 - share) * (down - 1)): text for share, text in ticks}
    margin = max(map(len, labels.values())) + 1
    across = max(width - margin - 2, 2)
    cells, owners = np.full((down, across), " "), np.zeros((down, across), int)
    bits = np.zeros((down, across), int)
    for at, series in enumerate(chart.series):
        for run in chart.strokes(series):
            dots = _joined(run * (2 * across - 2, 4 - 4 * down) + (1, 4 * down - 2))
            columns, rows = dots[:, 0] // 2, dots[:, 1] // 4
            np.bitwise_or.at(bits, (rows, columns), _DOT_BITS[dots[:, 1] % 4, dots[:, 0] % 2])
            if is_rich and len(run) > 1:
                cells[rows, columns] = [chr(_BRAILLE + n) for n in bits[rows, columns]]
            else:
                cells[rows, columns] = _mark(at, is_rich)
            owners[rows, columns] = at
    if chart.y.title:
        yield Text(chart.y.title)
    side, tick = "│┤" if is_rich else "|+"
    for row in range(down):
        line = Text(labels.get(row, "").rjust(margin - 1) + f" {tick if row in labels else side}")
        for cell, owner in zip(cells[row].tolist(), owners[row].tolist(), strict=True):
            line.append(cell, _style(owner, is_rich and cell != " "))
        yield line
    yield from _foot(chart.x, margin, across, is_rich)


def _joined(points: Floats) -> np.typing.NDArray[np.int64]:
    """Each dot on the lines between the points."""
    lengths = np.ceil(np.abs(np.diff(points, axis=0)).max(1, initial=1))
    reached = np.concatenate([[0], lengths.cumsum()])
    steps = np.arange(reached[-1] + 1)
    dots = np.stack([np.interp(steps, reached, axis) for axis in points.T], 1)
    return np.unique(dots.astype(np.int64), axis=0)


def _foot(axis: Axis, margin: int, across: int, is_rich: bool) -> Iterator[Text]:
    corner, plain, tick = "└─┬" if is_rich else "+-+"
    rule, labels = [plain] * across, ""
    for share, text in axis.ticks():
        column = int(share * (across - 1) + 0.5)
        start = min(column + 1 - len(text) // 2, across + 2 - len(text)) + margin
        if start > len(labels):
            rule[column], labels = tick, labels.ljust(start) + text
    yield Text(" " * margin + corner + "".join(rule))
    yield Text(labels)
    if axis.title:
        yield Text(" " * margin + axis.title.center(across))


def _bars(chart: BarChart, width: int, is_rich: bool) -> Iterator[Text]:
    margin = min(max(cell_len(bar.label) for bar in chart.bars), width // 3)
    across = max(width - margin - max(len(spell(bar.value)) for bar in chart.bars) - 3, 1)
    for bar in chart.bars:
        start, end = (share * across for share in chart.extent(bar))
        if is_rich:
            whole, part = divmod(max(round((end - round(start)) * 8), int(end > start)), 8)
            body = "█" * whole + _EIGHTHS[part].strip()
        else:
            body = _mark(bar.group, False) * max(round(end) - round(start), int(end > start))
        line = Text(set_cell_size(bar.label, margin) + " " * (1 + round(start)))
        yield line.append(body, _style(bar.group, is_rich)).append(f" {spell(bar.value)}")
