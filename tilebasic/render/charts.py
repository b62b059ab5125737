"""Line and bar charts, as data for the renderers.

An `Axis` places values from 0 to 1, and chooses round ticks. For data from 3 to 97 it runs from 0
to 100, puts 25 at 0.25, and has ticks at 0, 20 ... 100. A logarithmic one spans whole decades.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LARGEST = 1e300  # an axis to here can still be rounded outwards
_SMALLEST = 1e-300
_BUCKETS = 1024  # more than any renderer has dots across
_PREFIXES = dict(zip(range(-3, 6), ("n", "u", "m", "", "k", "M", "G", "T", "P"), strict=True))


def spell(number: float, digits: int = 3) -> str:
    """With an SI prefix if it is large or small: 2.5M, 40u."""
    digits = max(digits, 4) if 1000 <= abs(number) < 1e4 else digits
    number = float(f"{number:.{digits}g}") + 0.0
    if not math.isfinite(number) or not number or 0.01 <= abs(number) < 1e4:
        return f"{number:.{max(digits, 4)}G}"
    power = math.floor(math.log10(abs(number)) / 3)
    if power not in _PREFIXES:
        return f"{number:.{digits}G}"
    return f"{number / 1000.0**power:.{digits}G}{_PREFIXES[power]}"


def _round_step(least: float) -> float:
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * n for n in (1, 2, 5, 10) if unit * n >= least * 0.999)


def drawable(values: Floats, is_log: bool) -> NDArray[np.bool_]:
    return (np.abs(values) <= LARGEST) & ((values >= _SMALLEST) | (not is_log))


@dataclass(frozen=True)
class Axis:
    title: str
    low: float  # of a logarithmic axis, these three are exponents of 10
    high: float
    step: float
    is_log: bool

    @classmethod
    def spanning(cls, title: str, parts: Sequence[Floats], is_log: bool = False) -> Self:
        kept = [x for part in parts if (x := part[drawable(part, is_log)]).size] or [np.ones(1)]
        low, high = float(min(x.min() for x in kept)), float(max(x.max() for x in kept))
        if is_log:
            low, high = math.log10(low), math.log10(high)
        if high - low <= max(abs(high) * 1e-12, _SMALLEST):
            margin = 0.5 if is_log or abs(high) < _SMALLEST else abs(high) / 2
            low, high = low - margin, high + margin
        step = max(_round_step((high - low) / 8), is_log)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(title, first * step, max(last, first + 1) * step, step, is_log)

    def place(self, values: Floats) -> Floats:
        """NaN for what cannot be drawn."""
        values = np.where(drawable(values, self.is_log), values, np.nan)
        shares = ((np.log10(values) if self.is_log else values) - self.low) / (self.high - self.low)
        return np.asarray(np.clip(shares, 0, 1))

    def ticks(self) -> list[tuple[float, str]]:
        count, first = round((self.high - self.low) / self.step), round(self.low / self.step)
        marks = [(first + at) * self.step for at in range(count + 1)]
        if self.is_log and count * self.step <= 2:
            values = np.outer(np.power(10.0, marks), (1, 2, 5)).ravel()[:-2]
            shares = (np.log10(values) - self.low) / count
            return [(float(x), spell(v)) for x, v in zip(shares.clip(0, 1), values, strict=True)]
        if self.is_log:
            labels = [spell(10.0**x) if abs(x) < 300 else f"1E{x:+.0f}" for x in marks]
        else:
            digits = math.ceil(math.log10(max(abs(first), abs(first + count)))) + 1
            labels = [spell(x, max(digits, 3)) for x in marks]
        return [(at / count, label) for at, label in enumerate(labels)]


class Series(NamedTuple):
    name: str
    x: Floats
    y: Floats


@dataclass(frozen=True)
class LineChart:
    series: Sequence[Series]
    x: Axis
    y: Axis

    def strokes(self, series: Series) -> Iterator[Floats]:
        """Runs of points from 0 to 1. What cannot be drawn leaves a gap."""
        points = _thinned(np.stack([self.x.place(series.x), self.y.place(series.y)], 1))
        is_drawn = np.isfinite(points).all(1)
        ends = np.flatnonzero(np.diff(is_drawn, prepend=False, append=False))
        return (points[start:stop] for start, stop in ends.reshape(-1, 2))


def _thinned(points: Floats) -> Floats:
    """Of many points, the extremes of each run of neighbours, so that no spike is lost."""
    if len(points) <= 4 * _BUCKETS:
        return points
    kept = []
    for run in np.array_split(points, _BUCKETS):
        good = run[np.isfinite(run).all(1)]
        kept.append(good[np.unique([good.argmin(0), good.argmax(0)])] if len(good) else run[:1])
    return np.concatenate(kept)


class Bar(NamedTuple):
    label: str
    value: float
    group: int  # its colour, and its name in the legend


@dataclass(frozen=True)
class BarChart:
    """The bars lie on their sides, which leaves room for long labels."""

    bars: Sequence[Bar]
    axis: Axis
    legend: Sequence[str] = ()

    def extent(self, bar: Bar) -> tuple[float, float]:
        """Where it starts and ends, from 0 to 1."""
        base, tip = np.nan_to_num(self.axis.place(np.array([0.0, bar.value])), nan=-1)
        base = max(base, 0)
        return (base, base) if tip < 0 else (min(base, tip), max(base, tip))


Chart = LineChart | BarChart
