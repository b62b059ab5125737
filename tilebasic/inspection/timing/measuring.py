"""TIME: how long a launch takes, and what share of the device that uses."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tilebasic.inspection.calls import KernelCall, format_chosen, format_grid
from tilebasic.inspection.timing.limits import Limit, arithmetic_limit, memory_limit
from tilebasic.inspection.timing.rehearsal import Rehearsal, format_device
from tilebasic.inspection.timing.work import count_work
from tilebasic.inspection.units import format_bytes, format_figure, format_median, format_seconds
from tilebasic.ir.core import Shape
from tilebasic.render.document import Document, Drawable, message
from tilebasic.runtime import tuning
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Placement

_NOTICEABLE = 0.003  # seconds; less is only the look-up of a kernel that is compiled already


@dataclass(frozen=True)
class Measurement(Drawable):
    """What TIME found for one launch."""

    kernel: str
    device: str
    grid: Shape
    chosen: Mapping[str, object]  # the values of its CHOOSE constants
    is_tuned: bool
    is_interpreted: bool  # a thread kernel on the cpu device
    seconds: float  # the median
    runs: int
    compile_seconds: float
    bytes: int
    operations: int | None  # None if the data decides
    memory_limit: Limit | None
    compute_limit: Limit | None

    def document(self) -> Document:
        heading = f"{self.kernel} on {self.device}: {format_grid(self.grid)}"
        if self.chosen:
            state = "tuned" if self.is_tuned else "untuned"
            heading += f", with {format_chosen(self.chosen)} ({state})"
        if self.is_interpreted:
            heading += ", interpreted by the reference device, as every THREAD KERNEL is here"
        return message(heading, *(f"  {name:<10}{text}" for name, text in self._rows()))

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "time", format_median(self.seconds, self.runs)
        if self.bytes:
            rate, limit = self.bytes / self.seconds, self.memory_limit
            text = f"{format_figure(rate / 1e9)} GB/s for {format_bytes(self.bytes)}"
            cache = " (the cache helps)" * bool(limit and rate > limit.rate)
            yield "memory", text + _share(rate, limit, 1e9) + cache
        if self.operations:
            rate = self.operations / self.seconds
            share = _share(rate, self.compute_limit, 1e12)
            yield "compute", f"{format_figure(rate / 1e12)} TFLOP/s{share}"
        elif self.operations is None:
            yield "compute", "not counted: the data decides how often a loop runs"
        if self.compile_seconds > _NOTICEABLE:
            yield "compile", f"{format_seconds(self.compile_seconds)}, once"


def measure(call: KernelCall, place: Placement, only_once: bool = False) -> Measurement:
    rehearsal, device = Rehearsal(call, place), place.device
    bound, start = rehearsal.bound, time.perf_counter()
    with deep_stack():
        variant = tuning.choose(bound, device)
        variant.executable(device)
        compile_seconds, lowered = time.perf_counter() - start, variant.lowered
        shapes = [bound.arrays[key].shape for key in lowered.arrays]
        work = count_work(lowered.kernel, bound.scalars(lowered), shapes)
        seconds, runs = rehearsal.measure(variant, only_once)
    return Measurement(
        call.routine.name,
        format_device(device),
        bound.grid(lowered),
        dict(lowered.chosen),
        is_tuned=tuning.recall(bound, device) is variant,
        is_interpreted=bool(lowered.kernel.threads) and device.name == "cpu",
        seconds=seconds,
        runs=runs,
        compile_seconds=compile_seconds,
        bytes=work.bytes,
        operations=work.operations,
        memory_limit=memory_limit(device) if work.bytes else None,
        compute_limit=arithmetic_limit(device, work) if work.operations else None,
    )


def time_once(call: KernelCall, place: Placement) -> float:
    rehearsal = Rehearsal(call, place)
    with deep_stack():
        variant = tuning.choose(rehearsal.bound, place.device)
        return rehearsal.measure(variant, only_once=True).seconds


def _share(rate: float, limit: Limit | None, unit: float) -> str:
    if limit is None:
        return ""
    percent = 100 * rate / limit.rate
    share = f"{percent:.0f}%" if percent >= 1 else "under 1%"
    return f"; {share} of {format_figure(limit.rate / unit)}, {limit.name}"
