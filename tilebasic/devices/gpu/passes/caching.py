"""Tells the caches what to keep, in a kernel that passes over the same memory twice."""

from tilebasic.devices.gpu.ops import HintedLoad, HintedStore
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.core import Op


def choose_evictions(kernel: ScheduledKernel) -> ScheduledKernel:
    """What a later loop reads again goes last. Its last reading, and the results, go first."""
    loops = [op for op in kernel.body.ops if isinstance(op, ops.For)]
    passes = [[op for op in loop.walk() if isinstance(op, ops.Load)] for loop in loops]
    evictions: dict[Op, str] = {}
    for place, loads in enumerate(passes):
        later = [load for following in passes[place + 1 :] for load in following]
        for load in loads:
            if again := [other for other in later if other.view == load.view]:
                kernel.note(load, f"{load.view.array.name} is kept in the cache for the next pass")
                evictions |= {load: "last"} | dict.fromkeys(again, "first")
    if evictions:
        evictions |= {op: "first" for op in kernel.walk() if isinstance(op, ops.Store)}
        for block in kernel.body.all_blocks():
            block.ops = [_hinted(op, evictions[op]) if op in evictions else op for op in block.ops]
    return kernel


def _hinted(op: Op, eviction: str) -> Op:
    hinted: Op = (HintedLoad if op.results else HintedStore)(**vars(op), eviction=eviction)
    for result in hinted.results:
        result.op = hinted
    return hinted
