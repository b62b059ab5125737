"""The figures that LET takes from TIME and TRACE. Each covers all the launches of the call."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from tilebasic.errors import TileBasicError
from tilebasic.evaluator.expressions import suggestion
from tilebasic.inspection import reports
from tilebasic.inspection.launches import Launches
from tilebasic.syntax import ast

if TYPE_CHECKING:
    from tilebasic.inspection.timing.measuring import Measurement
    from tilebasic.inspection.trace.report import Trace

_T = TypeVar("_T")

_OF_TRACES: dict[str, Callable[[list["Trace"]], float]] = {
    "BYTES": lambda all_: sum(x.bytes_read + x.bytes_written for x in all_),
    "READ": lambda all_: sum(x.bytes_read for x in all_),
    "WRITTEN": lambda all_: sum(x.bytes_written for x in all_),
    "OPERATIONS": lambda all_: sum(x.operations for x in all_),
    "BLOCKS": lambda all_: sum(math.prod(x.grid) for x in all_),
    "LAUNCHES": len,
    "SECTORS": lambda all_: sum(c.units for x in all_ for c in x.warps if not c.is_shared),
    "CONFLICTS": lambda all_: sum(c.excess for x in all_ for c in x.warps if c.is_shared),
    "INSTRUCTIONS": lambda all_: sum(x.issue.issued for x in all_ if x.issue),
    "CYCLES": lambda all_: sum(x.issue.cycles for x in all_ if x.issue),
    "OCCUPANCY": lambda all_: min((x.issue.occupancy for x in all_ if x.issue), default=math.nan),
}
OF_TIMINGS: dict[str, Callable[[list["Measurement"]], float]] = {
    "SECONDS": lambda all_: sum(x.seconds for x in all_),
    "BYTES": lambda all_: sum(x.bytes for x in all_),
    "OPERATIONS": lambda all_: sum(
        math.nan if x.operations is None else x.operations for x in all_
    ),
    "BLOCKS": lambda all_: sum(math.prod(x.grid) for x in all_),
    "LAUNCHES": len,
    "BANDWIDTH": lambda all_: max(
        (x.memory_limit.rate for x in all_ if x.memory_limit), default=math.nan
    ),
    "PEAK": lambda all_: max(
        (x.compute_limit.rate for x in all_ if x.compute_limit), default=math.nan
    ),
}


def figures_of(launches: Launches, node: ast.Inspect) -> list[float]:
    """The names are checked before anything runs."""
    if node.word == "TIME":
        return _taken(node, OF_TIMINGS, lambda: reports.each_timing(launches))
    return _taken(node, _OF_TRACES, lambda: reports.each_trace(launches))


def figures_of_host(seconds: float, node: ast.Inspect) -> list[float]:
    return _taken(node, {"SECONDS": math.fsum}, lambda: [seconds])


def _taken(
    node: ast.Inspect, table: dict[str, Callable[[list[_T]], float]], run: Callable[[], list[_T]]
) -> list[float]:
    for figure in node.figures:
        if figure.value.upper() not in table:
            known = f"its figures are {', '.join(table).lower()}"
            hint = suggestion(figure.value.upper(), table).lower() or known
            message = f"{node.word} has no figure called {figure.value}"
            raise TileBasicError(message, figure.span, hint)
    results = run()
    return [table[figure.value.upper()](results) for figure in node.figures]
