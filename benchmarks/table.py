"""The results."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Row:
    """A measurement, or the reason that there is none."""

    workload: str
    candidate: str
    ms: float | None = None
    value: float | None = None
    unit: str = ""
    error: float | None = None
    ratios: dict[str, float] = field(default_factory=dict)  # how many times as fast as each peer
    note: str = ""
    failure: str = ""


def describe_failure(failure: BaseException) -> str:
    return f"{type(failure).__name__}: {' '.join(str(failure).split())}"


def geometric_means(rows: Iterable[Row]) -> str:
    """Of the field and of the everyday kernels, each workload by its first candidate of ours."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for row in rows:
        is_grouped = "/" in row.workload and not row.workload.startswith("gradients/")
        if is_grouped and row.ratios and not row.candidate.startswith("ours_"):
            group = "everyday kernels" if row.workload.startswith("everyday/") else "the field"
            groups[group].setdefault(row.workload, min(row.ratios.values()))
    return "".join(
        f"The geometric mean of {len(ratios)} workloads of {group} is "
        f"{statistics.geometric_mean(ratios.values()):.2f}.\n"
        for group, ratios in groups.items()
    )


def _cells(row: Row) -> list[str]:
    def number(value: float | None, spec: str) -> str:
        return "" if value is None else format(value, spec)

    remarks = [f"{ratio:.2f} x {peer}" for peer, ratio in row.ratios.items()]
    remarks += [f"FAILED {row.failure[:160]}" if row.failure else row.note]
    value = number(row.value, ".0f" if (row.value or 0) >= 100 else ".2f")
    numbers = [number(row.ms, ".4f"), value, row.unit, number(row.error, ".0e")]
    return [row.workload, row.candidate, *numbers, ", ".join(filter(None, remarks))]


def format_table(rows: Iterable[Row]) -> str:
    lines = [["workload", "candidate", "ms", "value", "unit", "error", "speed"], *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>><><", widths, strict=True))
    return "\n".join(layout.format(*cells).rstrip() for cells in lines)
