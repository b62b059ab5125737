"""Timing on the device, and on the host."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping

import torch

_MAX_BATCH = 100  # a whole batch must fit in the driver's launch queue
_MAX_HOST_MS = 15  # to queue a batch, so that a candidate that is slow to call cannot stall the run
_CYCLES_PER_MS = 2_000_000  # at or above the top clock, so a spin never ends early


def _host_ms(call: Callable[[], object], count: int) -> float:
    """Host time to enqueue one call, averaged over `count` calls."""
    torch.cuda.synchronize()
    begin = time.perf_counter()
    for _ in range(count):
        call()
    elapsed = time.perf_counter() - begin
    torch.cuda.synchronize()
    return elapsed * 1e3 / count


def _enqueue(
    call: Callable[[], object], count: int, host_ms: float, device_ms: float = 0.0
) -> Callable[[], float]:
    """Queue a batch behind a spin kernel; return a reader of its device ms per call.

    The spin is the head start that a host twice as slow as measured would need to keep
    the batch back to back. It is no longer than that, so long kernels run at full power.
    """
    spin_ms = 0.05 + 2 * host_ms + count * max(2 * host_ms - device_ms, 0.0)
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(int(spin_ms * _CYCLES_PER_MS))
    start.record()
    for _ in range(count):
        call()
    stop.record()

    def read() -> float:
        stop.synchronize()
        return start.elapsed_time(stop) / count

    return read


def time_side_by_side(
    callables: Mapping[str, Callable[[], object]],
    rounds: int = 31,
    warmup_rounds: int = 10,
    batch_ms: float = 5.0,
    most_calls: int = _MAX_BATCH,
) -> dict[str, float]:
    """Median device milliseconds per call, without host launch overhead.

    Each round runs one batch of every candidate, in a fresh order, so that clock and
    power drift reach all alike. Candidates must use the current stream and not synchronize.
    """
    batches = {}
    for name, call in callables.items():
        call()
        host_ms = _host_ms(call, 5)
        device_ms = max(_enqueue(call, 3, host_ms)(), 1e-3)
        count = min(math.ceil(batch_ms / device_ms), math.ceil(_MAX_HOST_MS / host_ms), most_calls)
        batches[name] = (call, count, host_ms, device_ms)

    order, shuffler = list(batches), random.Random(0)
    readers: dict[str, list[Callable[[], float]]] = {name: [] for name in order}
    for _ in range(warmup_rounds + rounds):
        shuffler.shuffle(order)
        for name in order:
            readers[name].append(_enqueue(*batches[name]))
    return {
        name: statistics.median(read() for read in reads[warmup_rounds:])
        for name, reads in readers.items()
    }


def launch_cost_us(callables: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Median host microseconds to issue one call, candidates interleaved."""
    for call in callables.values():
        call()
    rounds = [{name: _host_ms(call, 200) for name, call in callables.items()} for _ in range(31)]
    return {name: 1e3 * statistics.median(ms[name] for ms in rounds) for name in callables}
