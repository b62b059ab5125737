"""TIME: how long a launch takes, and what share of the device that uses."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from tilebasic.devices.base import Device
from tilebasic.inspection.calls import KernelCall, format_chosen, format_grid
from tilebasic.inspection.timing.limits import Limit, arithmetic_limit, memory_limit
from tilebasic.inspection.timing.rehearsal import Rehearsal, Timing, format_device
from tilebasic.inspection.timing.work import Work, count_work
from tilebasic.inspection.units import format_bytes, format_figure, format_seconds
from tilebasic.runtime import tuning
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Place

_NOTICEABLE = 0.003  # seconds; less is only the look-up of a kernel that is compiled already


class Measurement(NamedTuple):
    timing: Timing
    work: Work
    compile_seconds: float
    heading: str


def measure(call: KernelCall, place: Place) -> Measurement:
    rehearsal, device = Rehearsal(call, place), place.device
    bound, start = rehearsal.bound, time.perf_counter()
    with deep_stack():
        variant = tuning.choose(bound, device)
        variant.executable(device)
        compile_seconds, lowered = time.perf_counter() - start, variant.lowered
        shapes = [bound.arrays[key].shape for key in lowered.arrays]
        work = count_work(lowered.kernel, bound.scalars(lowered), shapes)
        timing = rehearsal.measure(variant)
    heading = f"{call.routine.name} on {format_device(device)}: {format_grid(bound.grid(lowered))}"
    if lowered.chosen:
        is_tuned = tuning.recall(bound, device) is variant
        heading += f", with {format_chosen(lowered.chosen)} ({'tuned' if is_tuned else 'untuned'})"
    if lowered.kernel.threads and device.name == "cpu":
        heading += ", interpreted by the reference device, as every THREAD KERNEL is here"
    return Measurement(timing, work, compile_seconds, heading)


def time_once(call: KernelCall, place: Place) -> float:
    rehearsal = Rehearsal(call, place)
    with deep_stack():
        variant = tuning.choose(rehearsal.bound, place.device)
        return rehearsal.measure(variant, only_once=True).seconds


def describe_measurement(measurement: Measurement, device: Device) -> Iterator[str]:
    (seconds, runs), work, compile_seconds, heading = measurement
    yield heading
    yield f"  time      {format_seconds(seconds)}, " + (
        f"the median of {runs} runs" if runs > 1 else "in one run"
    )
    if work.bytes:
        rate = work.bytes / seconds
        limit = memory_limit(device)
        share = _share(rate, limit, 1e9) + " (the cache helps)" * bool(limit and rate > limit.rate)
        yield f"  memory    {format_figure(rate / 1e9)} GB/s for {format_bytes(work.bytes)}{share}"
    if work.operations:
        rate = work.operations / seconds
        share = _share(rate, arithmetic_limit(device, work.product), 1e12)
        yield f"  compute   {format_figure(rate / 1e12)} TFLOP/s{share}"
    elif work.operations is None:
        yield "  compute   not counted: the data decides how often a loop runs"
    if compile_seconds > _NOTICEABLE:
        yield f"  compile   {format_seconds(compile_seconds)}, once"


def _share(rate: float, limit: Limit | None, unit: float) -> str:
    if limit is None:
        return ""
    percent = 100 * rate / limit.rate
    share = f"{percent:.0f}%" if percent >= 1 else "under 1%"
    return f"; {share} of {format_figure(limit.rate / unit)}, {limit.name}"
