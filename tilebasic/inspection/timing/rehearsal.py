"""Runs a kernel many times, on copies of what it writes, and times it."""

import contextlib
import io
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from tilebasic.devices.base import ArrayRef, Device
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.tape import Tape
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.watching import references
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Kernel
from tilebasic.ir.rewrite import written_groups
from tilebasic.runtime import native
from tilebasic.runtime.arrays import movable, reference_to, strided_array
from tilebasic.runtime.binding import Call
from tilebasic.runtime.storage import Placement
from tilebasic.runtime.variants import Variant
from tilebasic.semantics.dtypes import U8

PATIENCE = 0.2  # seconds of runs for one measurement
_INSTANT = 1e-9  # a GPU may give 0 for a launch with no blocks
MOST_RUNS = 200
_LEAST_RUNS = 3  # unless the first alone takes longer than our patience


class Timing(NamedTuple):
    seconds: float  # the median
    runs: int


class Rehearsal:
    """Every run starts from the same arrays, since a counter or a sum may decide what it does."""

    def __init__(self, call: KernelCall, place: Placement) -> None:
        call, self._place = call.detached(), place
        self.bound: Call = call.bind(place.device)
        self._arrays = call.arrays(self.bound)
        parameters = self.bound.variants.signature.arrays
        self._written = {movable(x) for key, x in self._arrays.items() if parameters[key].is_out}

    def _workspace(self, size: int) -> ArrayRef:
        return reference_to(strided_array(U8, (size,), (1,), False), self._place, True)

    def measure(self, variant: Variant, only_once: bool = False) -> Timing:
        lowered, (device, stream, _) = variant.lowered, self._place
        executable, scalars = variant.executable(device), self.bound.scalars(lowered)
        if device.uses_llvm:
            native.load()
        changing = self._written if _reads_what_it_writes(lowered.kernel) else ()
        originals = {storage: storage.read().copy() for storage in changing}

        def run() -> float:
            found = references(self.bound, self._arrays, self._place)
            tape, given = Tape(0), [found[key] for key in lowered.arrays]
            launches = executable.split_launch(given, scalars, self._workspace)
            for code, arrays in launches:
                code.record(tape, arrays, scalars)
            playback = tape.finish()
            frame = playback.check([])
            assert frame is not None
            seconds = _time(device, lambda: playback.run(frame, stream), stream)
            for storage, elements in originals.items():
                storage.write()[:] = elements
            return seconds

        with contextlib.redirect_stdout(io.StringIO()):  # the kernel's PRINTs
            samples = [run()]
            if samples[0] < PATIENCE and not only_once:  # then it serves to warm up
                samples, end = [], time.perf_counter() + PATIENCE
                while len(samples) < (MOST_RUNS if time.perf_counter() < end else _LEAST_RUNS):
                    samples.append(run())
        return Timing(max(statistics.median(samples), _INSTANT), len(samples))


def _reads_what_it_writes(kernel: Kernel) -> bool:
    reads = (op for op in kernel.walk() if isinstance(op, ops.Access) and op.effect & Effect.READ)
    return not written_groups(kernel).isdisjoint(op.view.array.group for op in reads)


def _time(device: Device, launch: Callable[[], None], stream: int) -> float:
    if isinstance(device, CudaDevice):
        return device.time(launch, stream)
    start = time.perf_counter()
    launch()
    return time.perf_counter() - start


def format_device(device: Device) -> str:
    return f"{device.name} ({device.description})"
