"""DEBUG: a launch on the reference device, under every check."""

import contextlib
import io
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilebasic.devices.reference.execution import Observer
from tilebasic.errors import TileBasicError
from tilebasic.inspection.calls import KernelCall, format_grid
from tilebasic.inspection.debug.authors import Authors
from tilebasic.inspection.debug.ordering import acquiring_atomics
from tilebasic.inspection.debug.padding import Padding
from tilebasic.inspection.debug.races import Races
from tilebasic.inspection.debug.thread_races import ThreadRaces
from tilebasic.inspection.findings import Finding
from tilebasic.inspection.waiting import Stuck, Waiting
from tilebasic.inspection.watching import WatchedLaunch
from tilebasic.ir.core import Shape
from tilebasic.render.document import Document, Drawable, message
from tilebasic.runtime.launcher import Made
from tilebasic.semantics.formatting import plural
from tilebasic.values.core import Routine


@dataclass(frozen=True)
class Diagnosis(Drawable):
    """What DEBUG found in one launch."""

    kernel: str
    grid: Shape
    findings: list[Finding]

    def document(self) -> Document:
        verdict = plural(len(self.findings), "finding") if self.findings else "no findings"
        summary = f"{self.kernel}, {format_grid(self.grid)}: {verdict}."
        return message(*map(str, self.findings), summary)


@dataclass(frozen=True)
class CheckedRun:
    """A launch that has run, with all that the checks learnt. The grader needs more than DEBUG."""

    launch: WatchedLaunch
    findings: list[Finding]
    authors: Authors
    has_finished: bool  # if not, the last finding is the loop that it was stuck in

    @property
    def warnings(self) -> list[Finding]:
        """The findings that do not end the program."""
        return self.findings if self.has_finished else self.findings[:-1]

    def require_finished(self) -> None:
        if not self.has_finished:
            raise self.findings[-1].as_error()


def debug(
    call: KernelCall, shuffle: int | None = None, extra: Sequence[Observer] = ()
) -> CheckedRun:
    """Runs the call, which writes its arrays. A run-time error is raised, as by any launch.

    `shuffle` seeds a random order of blocks. `extra` watch every run.
    """
    launch = WatchedLaunch(call)
    order = launch.block_numbers(shuffle)
    # If blocks use an atomic's old value, one order may hide a race that another shows.
    spare = call.detached() if len(order) > 1 and acquiring_atomics(launch.kernel) else None
    races, authors = Races(launch), Authors(launch)
    within = ThreadRaces(launch) if launch.kernel.threads else Padding(launch)  # a block
    try:
        launch.run([races, within, authors, Waiting(launch.kernel), *extra], order)
    except Stuck as stuck:
        findings = [*races.findings, *within.findings, stuck.finding]
        return CheckedRun(launch, findings, authors, has_finished=False)
    clashes = races.findings
    if spare and not clashes:
        clashes = _in_order(WatchedLaunch(spare), order[::-1], extra)
    findings = [*clashes, *within.findings, *authors.findings]
    return CheckedRun(launch, findings, authors, has_finished=True)


def _in_order(
    launch: WatchedLaunch, order: Sequence[int], extra: Sequence[Observer]
) -> list[Finding]:
    races = Races(launch)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            launch.run([races, Waiting(launch.kernel), *extra], order)
    except Stuck as stuck:
        return [*races.findings, stuck.finding]
    except TileBasicError as error:
        text = f"with the blocks in the opposite order: {error.message}"
        hint = "blocks run in any order, so an atomic's old value may be any block's"
        return [*races.findings, Finding("race", text, error.span, None, hint)]
    return races.findings


class Debugger:
    """An observer that runs every launch as DEBUG does, and reports each finding once."""

    def __init__(self, report: Callable[[Finding], None] = lambda finding: None) -> None:
        self._report = report
        self._seen: dict[Hashable, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._seen.values())

    def __call__(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> Made:
        report = debug(KernelCall.of(routine, args, keywords, over))
        for finding in report.warnings:
            if self._seen.setdefault(finding.key, finding) is finding:
                self._report(finding)
        report.require_finished()
        return report.launch.made
