"""PLOT: turns the statement's values into a chart of lines, of bars, or of a roofline."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.inspection import reports
from tilebasic.inspection.figures import OF_TIMINGS
from tilebasic.inspection.launches import Launches
from tilebasic.inspection.show.values import masked
from tilebasic.render.charts import Axis, Bar, BarChart, Floats, LineChart, Series, drawable, spell
from tilebasic.render.document import Document
from tilebasic.runtime.purity import only_launches
from tilebasic.semantics.formatting import format_shape, format_value
from tilebasic.syntax import ast
from tilebasic.values.core import Routine, Term

_MOST_SERIES, _MOST_BARS, _LONGEST_NAME = 16, 200, 60


class _Item(NamedTuple):
    name: str
    node: ast.Expr
    numbers: Floats


def plot(interpreter: Interpreter, node: ast.Plot) -> Document:
    plotter = _Plotter(interpreter, node)
    if "ROOFLINE" in node.styles:
        return plotter.roofline()
    return plotter.bars() if "BARS" in node.styles else plotter.lines()


class _Plotter:
    def __init__(self, interpreter: Interpreter, node: ast.Plot) -> None:
        self._interpreter, self._node = interpreter, node
        self._limits: list[tuple[float, float]] = []  # the bandwidth and peak of each timed call

    def lines(self) -> Document:
        items, styles = self._series(), self._node.styles
        if len(self._node.over) > 1:
            raise TileBasicError("a line is drawn OVER one array", self._node.over[1].span)
        over = next((self._item(x, self._interpreter.evaluate(x)) for x in self._node.over), None)
        if over and over.numbers.ndim > 1:
            raise TileBasicError("OVER needs an array of one axis", over.node.span)
        series = []
        for name, node, y in items:
            x = np.atleast_1d(over.numbers) if over else np.arange(y.size, dtype=np.float64)
            if y.ndim and y.size != x.size:
                message = f"this has {y.size:,} values, and what it is drawn OVER has {x.size:,}"
                raise TileBasicError(message, node.span)
            if not (y.ndim or over):  # a level, as long as the other lines
                x = np.unique([0.0, max(item.numbers.size for item in items) - 1])
            series.append(Series(name, x, np.broadcast_to(y, x.shape)))
        across = Axis.spanning(over.name if over else "", [s.x for s in series], "LOGX" in styles)
        up = Axis.spanning("", [s.y for s in series], "LOGY" in styles)
        lost = sum(
            int(np.sum(~(drawable(s.x, across.is_log) & drawable(s.y, up.is_log)))) for s in series
        )
        reason = "not finite" + ", or not above 0 on a log axis" * (across.is_log or up.is_log)
        remark = [f"Points left out, as {reason}: {lost:,}."] * bool(lost)
        return Document("", [LineChart(series, across, up), *remark])

    def bars(self) -> Document:
        items = self._series()
        if sum(item.numbers.size for item in items) > _MOST_BARS:
            raise TileBasicError(f"PLOT draws at most {_MOST_BARS} bars", hint="draw lines")
        count = max(item.numbers.size for item in items)
        if count == 1 and not self._node.over:
            bars, legend = [Bar(x.name, x.numbers.item(), 0) for x in items], []
        else:
            labels = list(self._labels()) if self._node.over else list(map(str, range(count)))
            for _, node, numbers in items:
                if numbers.size != len(labels):
                    message = f"this has {numbers.size} values, for {len(labels)} groups of bars"
                    raise TileBasicError(message, node.span)
            legend = [item.name for item in items]
            bars = [
                Bar(label * (group == 0), float(item.numbers.flat[at]), group)
                for at, label in enumerate(labels)
                for group, item in enumerate(items)
            ]
        values, is_log = np.array([bar.value for bar in bars]), "LOGY" in self._node.styles
        axis = Axis.spanning("", [values, values / 2 if is_log else np.zeros(1)], is_log)
        return Document("", [BarChart(bars, axis, legend)])

    def roofline(self) -> Document:
        given, items = self._given_roof(), list(self._items())
        limits = [given] if given else [x for x in self._limits if all(map(math.isfinite, x))]
        if not limits:
            hint = "give the bytes and the operations for each second, as in OVER 3.35E12, 989E12"
            raise TileBasicError("the limits of this roofline are not known", hint=hint)
        bandwidth, peak = map(max, zip(*limits, strict=True))
        ridge, points, remarks = peak / bandwidth, [], []
        for name, node, numbers in items:
            if numbers.shape not in ((), (2,)) or not drawable(numbers, True).all():
                message = "a roofline takes a call, an intensity or (intensity, rate), above 0"
                raise TileBasicError(message, node.span)
            intensity = float(numbers.flat[0])
            most = min(peak, bandwidth * intensity)
            rate = float(numbers[1]) if numbers.ndim else most
            points.append(Series(name, np.array([intensity]), np.array([rate])))
            reached = f"{rate / most:.0%} of" if numbers.ndim else "at most"
            bound = "memory" if intensity < ridge else "compute"
            remarks.append(
                f"{name}: {spell(intensity)} FLOP/byte, {bound}-bound, "
                f"{reached} {_rate(most, 'FLOP/s')}"
            )
        if not given and any(p.y[0] > min(peak, bandwidth * p.x[0]) for p in points):
            remarks.append(
                "A call can pass the roof if the cache helps, or a limit was measured low."
            )
        xs = [np.array([ridge / 4, ridge * 4]), *(point.x for point in points)]
        across = Axis.spanning("FLOP/byte", xs, is_log=True)
        with np.errstate(over="ignore"):
            x = np.power(10, [across.low, math.log10(ridge), across.high])
            name = f"{_rate(bandwidth, 'B/s')}, {_rate(peak, 'FLOP/s')}"
            series = [Series(name, x, np.minimum(x * bandwidth, peak)), *points]
        up = Axis.spanning("FLOP/s", [each.y for each in series], is_log=True)
        return Document("", [LineChart(series, across, up), *remarks])

    def _given_roof(self) -> tuple[float, float] | None:
        if not (over := self._node.over):
            return None
        rates = [self._item(node, self._interpreter.evaluate(node)).numbers for node in over]
        if len(rates) != 2 or not all(x.size == 1 and 1e-30 < x.item() < 1e30 for x in rates):
            message = "a roofline is OVER two rates: bytes and operations for each second"
            raise TileBasicError(message, over[0].span)
        return rates[0].item(), rates[1].item()

    def _series(self) -> list[_Item]:
        """Each row of an array of two axes is a series."""
        series = []
        for item in self._items():
            if item.numbers.ndim < 2:
                series.append(item)
            else:
                rows = enumerate(item.numbers[: _MOST_SERIES + 1])
                series += (_Item(f"{item.name}[{at}]", item.node, row) for at, row in rows)
        if len(series) > _MOST_SERIES and any(item.numbers.ndim for item in series):
            hint = "each row of an array is a series; SHOW draws a whole array"
            raise TileBasicError(f"PLOT draws at most {_MOST_SERIES} series", hint=hint)
        return series

    def _items(self) -> Iterator[_Item]:
        """A string names the item after it."""
        name: str | None = None
        for node in self._node.value.items:
            value = self._timed(node) or self._interpreter.evaluate(node)
            if isinstance(value, str) and name is None and node is not self._node.value.items[-1]:
                name = value
            elif isinstance(value, str):
                raise TileBasicError("a name in PLOT goes before the values it names", node.span)
            else:
                yield self._item(node, value, name)
                name = None

    def _timed(self, node: ast.Expr) -> tuple[float, float] | None:
        """The intensity and rate of a call that launches kernels, in a roofline."""
        if "ROOFLINE" not in self._node.styles or not isinstance(node, ast.Call):
            return None
        callee = isinstance(node.callee, ast.Name) and self._interpreter.callee(node.callee)
        if not (isinstance(callee, Routine) and only_launches(callee)):
            return None
        statement = ast.Inspect(node.span, "PLOT", node, None, (), (), None, None, (), ())
        with node.span:
            timings = reports.each_timing(Launches.of_statement(self._interpreter, statement))
        figures = {key: figure(timings) for key, figure in OF_TIMINGS.items()}
        operations = figures["OPERATIONS"]
        if not (operations > 0 and figures["BYTES"]):
            message = f"TIME counts no operations or no bytes for {callee.name}"
            raise TileBasicError(f"{message}, so it has no place on a roofline", node.span)
        self._limits.append((figures["BANDWIDTH"], figures["PEAK"]))
        return operations / figures["BYTES"], operations / figures["SECONDS"]

    def _item(self, node: ast.Expr, value: Term, name: str | None = None) -> _Item:
        with node.span:
            numbers = self._numbers(value)
            if numbers.ndim > 2 or not numbers.size:
                shape = format_shape(numbers.shape)
                raise TileBasicError(f"PLOT needs some values on one or two axes, not {shape}")
        return _Item(_printable(node.span.text if name is None else name), node, numbers)

    def _numbers(self, value: Term) -> Floats:
        b = self._interpreter.builder
        if isinstance(value, tuple):
            return np.array([b.scalar(x, "an item of a tuple in PLOT") for x in value], np.float64)
        return np.ma.filled(np.ma.asarray(masked(b, b.data(value))).astype(np.float64), np.nan)

    def _labels(self) -> Iterator[str]:
        for node in self._node.over:
            value = self._interpreter.evaluate(node)
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, str):
                    yield _printable(part)
                else:
                    numbers = self._item(node, part).numbers.ravel()[: _MOST_BARS + 1].tolist()
                    yield from (format_value(int(x) if x.is_integer() else x) for x in numbers)


def _printable(name: str) -> str:
    name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
    return "".join(letter if letter.isprintable() else " " for letter in name)


def _rate(number: float, unit: str) -> str:
    text = spell(number)
    return f"{text[:-1]} {text[-1]}{unit}" if text[-1].isalpha() else f"{text} {unit}"
