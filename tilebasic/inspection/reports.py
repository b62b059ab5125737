"""Runs a tool on each launch of a call, and gathers the results in a `Report`.

The statements and Python's `kernel.time(…)` both come here. A statement passes `show`, to draw each
part as it arrives; Python gets the report at the end. Each tool is loaded when it is first used.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar

from tilebasic.errors import Race
from tilebasic.inspection.findings import Finding
from tilebasic.inspection.launches import Launches, SeenLaunch, skip
from tilebasic.inspection.units import format_seconds
from tilebasic.render.document import Document, Drawable, message
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import Made

if TYPE_CHECKING:
    from tilebasic.inspection.debug.report import Diagnosis
    from tilebasic.inspection.explain.report import Explanation
    from tilebasic.inspection.timing.measuring import Measurement
    from tilebasic.inspection.timing.tuning import Tuning
    from tilebasic.inspection.trace.report import Trace

T = TypeVar("T", bound=Drawable)
OnPart = Callable[[Drawable], None] | None


class Report(Drawable, Generic[T]):
    """`launches` has a result for each launch, less those that repeat an earlier one.

    `launch_count` counts the repeats too. `value` is what the call returns, from DEBUG and TRACE.
    """

    def __init__(self, show: OnPart = None) -> None:
        self.launches: list[T] = []
        self.launch_count = 0
        self.value: object = None
        self._parts: list[Drawable] = []
        self._show = show

    def document(self) -> Document:
        return Document("", [part.document() for part in self._parts])

    def __repr__(self) -> str:
        return str(self)

    def gather(self, launches: Launches, look: Callable[[SeenLaunch], Made], writes: bool) -> None:
        """Unless the tool `writes` the call's arrays, a FUNCTION is given copies of them."""
        value = launches.each(look, on_copies=not writes)
        self.value, self.launch_count = value if writes else None, launches.count

    def add(self, result: T) -> None:
        self.launches.append(result)
        self.add_part(result)

    def remark(self, *lines: str) -> None:
        self.add_part(message(*lines))

    def add_part(self, part: Drawable) -> None:
        self._parts.append(part)
        if self._show:
            self._show(part)


class DebugReport(Report["Diagnosis"]):
    launches: list[Diagnosis]

    @property
    def findings(self) -> list[Finding]:
        return [finding for launch in self.launches for finding in launch.findings]


class TimeReport(Report["Measurement"]):
    launches: list[Measurement]
    seconds = 0.0  # of all the launches, repeats included


def debug(launches: Launches, show: OnPart = None) -> DebugReport:
    from tilebasic.inspection.debug import report as debugger
    from tilebasic.inspection.forecast import Forecast

    report, seen = DebugReport(show), set[Hashable]()

    def look(launch: SeenLaunch) -> Made:
        run = debugger.debug(launch.call, extra=[Forecast()])
        findings = [f for f in run.warnings if not (launch.is_repeat and f.key in seen)]
        seen.update(finding.key for finding in findings)
        if findings and not run.has_finished:
            report.remark(*map(str, findings))
        run.require_finished()
        if findings or not launch.is_repeat:
            report.add(debugger.Diagnosis(launch.call.routine.name, run.launch.grid, findings))
        return run.launch.made

    report.gather(launches, look, writes=True)
    if launches.repeats:
        count = launches.count
        report.remark(f"All {count:,} launches were checked, and each finding is shown once.")
    return report


def trace(launches: Launches, writes: bool = True) -> Report[Trace]:
    from tilebasic.inspection.trace import report as tracer

    report = Report["Trace"]()

    def look(launch: SeenLaunch) -> Made:
        if launch.is_repeat:
            try:
                return launches.pass_on(launch)
            except Race:
                return tracer.trace(launch.call)[1]
        if report.launches:
            report.remark("")
        result, made = tracer.trace(
            launch.call if writes or launch.caller else launch.call.detached()
        )
        report.add(result)
        return made

    report.gather(launches, look, writes)
    if launches.repeats:
        report.remark("", launches.repeats)
    return report


def each_trace(launches: Launches) -> list[Trace]:
    """Repeats too, since their scalars and data may differ."""
    from tilebasic.inspection.trace import report as tracer

    traces = []

    def look(launch: SeenLaunch) -> Made:
        result, made = tracer.trace(launch.call)
        traces.append(result)
        return made

    launches.each(look)
    return traces


def explain(
    launches: Launches, show: OnPart = None, stage: str | None = None
) -> Report[Explanation]:
    """With a stage, its code is shown in place of each explanation. "GPU" and "CPU" are none."""
    from tilebasic.devices.cpu.device import CpuDevice
    from tilebasic.inspection.explain import report as explainer
    from tilebasic.inspection.explain.compiling import for_gpu, gpu_for, needs_results
    from tilebasic.inspection.explain.listing import listing

    report, must_run = Report["Explanation"](show), cache(needs_results)
    device = launches.place.device
    if stage == "CPU" and not isinstance(device, CpuDevice):
        device = find_device("cpu")
    cpu = device if stage in (None, "CPU") and isinstance(device, CpuDevice) else None

    def look(launch: SeenLaunch) -> Made:
        if not launch.is_repeat:
            if launches.count > 1:
                report.remark("")
            if cpu and not getattr(launch.call.routine.node, "is_thread", False):
                report.add(explainer.explain_for_cpu(launch.call, cpu))
            elif stage and stage not in ("GPU", "CPU"):
                gpu_call = for_gpu(launch.call, device)
                kernel = gpu_call.variant.lowered.kernel
                report.add_part(listing(kernel, gpu_call.target, stage, gpu_call.is_tileir))
            else:
                report.add(explainer.explain(for_gpu(launch.call, device)))
        if not launch.caller:
            return ()
        return launches.attempt(launch, report.remark) if must_run(launch.caller) else skip(launch)

    with launches.as_if_on(cpu or gpu_for(device)):
        report.gather(launches, look, writes=False)
    if launches.repeats:
        report.remark("", launches.repeats)
    return report


def time(launches: Launches, show: OnPart = None) -> TimeReport:
    from tilebasic.inspection.timing.measuring import measure, time_once

    report = TimeReport(show)

    def look(launch: SeenLaunch) -> Made:
        if launch.is_repeat:
            report.seconds += time_once(launch.call, launches.place)
        else:
            report.add(measure(launch.call, launches.place))
            report.seconds += report.launches[-1].seconds
        return launches.pass_on(launch)

    report.gather(launches, look, writes=False)
    if launches.repeats:
        report.remark(launches.repeats)
    if launches.count > 1:
        report.remark(f"All {launches.count:,} launches: {format_seconds(report.seconds)}")
    return report


def each_timing(launches: Launches) -> list[Measurement]:
    """Repeats too, each of which is run once."""
    from tilebasic.inspection.timing.measuring import measure

    timings = []

    def look(launch: SeenLaunch) -> Made:
        timings.append(measure(launch.call, launches.place, only_once=launch.is_repeat))
        return launches.pass_on(launch)

    launches.each(look, on_copies=True)
    return timings


def tune(launches: Launches, show: OnPart = None) -> Report[Tuning]:
    from tilebasic.inspection.timing import tuning

    report = Report["Tuning"](show)

    def look(launch: SeenLaunch) -> Made:
        if not launch.is_repeat:
            report.add(tuning.tune(launch.call, launches.place))
        return launches.pass_on(launch)

    report.gather(launches, look, writes=False)
    return report
