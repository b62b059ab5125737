"""Formats bytes, times and rates."""

import numpy as np


def format_bytes(count: float) -> str:
    """In powers of ten, as bandwidths are."""
    if count < 10_000:
        return f"{count:,.0f} bytes"
    return _scaled(count, ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")))


def format_seconds(seconds: float) -> str:
    return _scaled(seconds, ((1, "s"), (1e-3, "ms"), (1e-6, "us")))


def format_wait(seconds: float) -> str:
    units = ((3600, "hours"), (60, "minutes"), (1, "seconds"))
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), units[-1])
    return f"{seconds / size:,.0f} {name}"


def format_figure(number: float) -> str:
    """Three digits, or all of the integer part."""
    if number >= 100:
        return f"{number:,.0f}"
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def _scaled(number: float, units: tuple[tuple[float, str], ...]) -> str:
    size, name = next((unit for unit in units if number >= unit[0]), units[-1])
    return f"{format_figure(number / size)} {name}"


def format_median(seconds: float, runs: int) -> str:
    how = f"the median of {runs} runs" if runs > 1 else "in one run"
    return f"{format_seconds(seconds)}, {how}"
