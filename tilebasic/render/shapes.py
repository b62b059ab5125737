"""Lays a chart out as lines, boxes, dots and words, in pixels, for HTML and PNG to draw alike."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tilebasic.render.charts import BarChart, Chart, LineChart, spell
from tilebasic.render.colours import Rgb, ink

Point = tuple[float, float]

FONT_SIZE = 13
_WIDTH, _HEIGHT, _LINE, _LETTER = 520, 280, 20, 8  # the first two are of the plotted area
_MOST_DOTTED = 32  # points of a line
_GRID = (150, 150, 150)


class Stroke(NamedTuple):
    points: Sequence[Point]
    colour: Rgb
    width: float


class Box(NamedTuple):
    corner: Point
    size: Point
    colour: Rgb


class Dot(NamedTuple):
    centre: Point
    radius: float
    colour: Rgb


class Words(NamedTuple):
    """In the page's own ink. `at` is half-way up them."""

    at: Point
    text: str
    anchor: Literal["start", "middle", "end"] = "start"


Figure = Stroke | Box | Dot | Words


class Drawing(NamedTuple):
    width: int
    height: int
    figures: list[Figure]


def lay_out(chart: Chart) -> Drawing:
    if isinstance(chart, LineChart):
        labels, names = [text for _, text in chart.y.ticks()], [s.name for s in chart.series]
    else:
        labels, names = [bar.label for bar in chart.bars], list(chart.legend)
    left = _LETTER * (max(map(len, labels)) + 2)
    if isinstance(chart, LineChart):
        figures, top = list(_lines(chart, left)), _HEIGHT + 4 * _LINE
    else:
        figures, top = list(_bars(chart, left)), _LINE * (len(chart.bars) + 1)
    for at, name in enumerate(names):
        y = top + at * _LINE
        figures += Box((left, y - 5), (10, 10), ink(at)), Words((left + 16, y), name)
    return Drawing(left + _WIDTH + 8 * _LETTER, top + _LINE * len(names), figures)


def _lines(chart: LineChart, left: int) -> Iterator[Figure]:
    top = 1.5 * _LINE
    right, bottom = left + _WIDTH, top + _HEIGHT
    yield Words((left, _LINE / 2), chart.y.title)
    yield Words((left + _WIDTH / 2, bottom + 1.6 * _LINE), chart.x.title, "middle")
    for share, text in chart.y.ticks():
        y = bottom - share * _HEIGHT
        yield Stroke([(left, y), (right, y)], _GRID, 0.4 if share else 1)
        yield Words((left - _LETTER, y), text, "end")
    ticks = chart.x.ticks()
    every = 1 + (max(len(text) for _, text in ticks) + 1) * _LETTER * (len(ticks) - 1) // _WIDTH
    for at, (share, text) in enumerate(ticks):
        x = left + share * _WIDTH
        yield Stroke([(x, top), (x, bottom)], _GRID, 0.4 if share else 1)
        yield Words((x, bottom + 0.7 * _LINE), text * (at % every == 0), "middle")
    for at, series in enumerate(chart.series):
        for run in chart.strokes(series):
            points = [(left + x * _WIDTH, bottom - y * _HEIGHT) for x, y in run.tolist()]
            yield Stroke(points, ink(at), 2)
            if len(points) == 1 or len(series.x) <= _MOST_DOTTED:
                yield from (Dot(p, 5 if len(series.x) == 1 else 2.5, ink(at)) for p in points)


def _bars(chart: BarChart, left: int) -> Iterator[Figure]:
    for at, bar in enumerate(chart.bars):
        (start, end), y = chart.extent(bar), (at + 0.5) * _LINE
        yield Words((left - _LETTER, y), bar.label, "end")
        yield Box((left + start * _WIDTH, y - 8), ((end - start) * _WIDTH, 16), ink(bar.group))
        yield Words((left + end * _WIDTH + _LETTER / 2, y), spell(bar.value))
