"""What a launch costs, counted rather than timed, so that every machine agrees."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.trace.instructions import SM_WARPS, Instructions, Timeline, resident_warps
from tilebasic.inspection.trace.warps import WarpCosts
from tilebasic.inspection.units import format_bytes
from tilebasic.inspection.watching import WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Shape
from tilebasic.ir.threads import WARP


class Measure(NamedTuple):
    what: str
    advice: str
    spell: Callable[[int], str] = "{:,}".format


MEASURES = {
    "bytes": Measure(
        "memory traffic", "read each tile as few times as you can, and keep it", format_bytes
    ),
    "share": Measure(
        "the busiest block's traffic", "share the work out among more blocks, by BID", format_bytes
    ),
    "steps": Measure(
        "the count of steps in the longest block", "do more at once, and less in a loop"
    ),
    "atomics": Measure(
        "the count of atomic updates", "combine values within the block first, then update once"
    ),
    "warps": Measure(
        "the count of warps", "give each block 32 threads or more, and each some work"
    ),
    "shared": Measure(
        "the count of shared memory accesses", "pass values between threads in registers"
    ),
    "sectors": Measure(
        "the count of sectors",
        "have neighbouring threads touch neighbouring elements; TRACE shows the line at fault",
    ),
    "conflicts": Measure(
        "the count of bank conflicts",
        "have the threads of a warp use different banks; TRACE shows the line at fault",
    ),
    "instructions": Measure(
        "the count of instructions that warps issue",
        "give all the threads of a warp work, on the same side of each IF",
    ),
    "cycles": Measure("the count of cycles", "do other work between a load and its first use"),
    "vacancies": Measure(
        "the count of an SM's vacant places for warps",
        "an SM holds at most 32 blocks, and they must fit in its shared memory",
    ),
}


class _Blocks(Observer):
    def __init__(self) -> None:
        self.bytes, self.steps, self.atomics = Counter[Shape](), Counter[Shape](), 0
        self.shared = 0

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        count, is_atomic = lanes.places.size, isinstance(op, ops.Atomic)
        self.bytes[run.coordinates] += count * buffer.elements.itemsize * (2 if is_atomic else 1)
        self.atomics += count * is_atomic

    def sharing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        self.shared += lanes.places.size

    def ran(self, run: BlockRun, op: Op) -> None:
        self.steps[run.coordinates] += 1


def measure(calls: Iterable[KernelCall], deadline: Observer) -> Counter[str]:
    """Totals over the launches, by the keys of MEASURES. The calls' arrays are left unchanged."""
    totals = Counter[str]()
    for call in calls:
        launch = WatchedLaunch(call.detached())
        blocks, warps = _Blocks(), WarpCosts(launch)
        counts, timeline = Instructions(), Timeline(launch.kernel)
        launch.run(
            [blocks, deadline, *([warps, counts, timeline] if launch.kernel.threads else [])]
        )
        totals.update(
            bytes=blocks.bytes.total(),
            share=max(blocks.bytes.values(), default=0),
            steps=max(blocks.steps.values(), default=0),
            atomics=blocks.atomics,
            warps=math.prod(launch.grid) * math.ceil(launch.kernel.threads / WARP),
            shared=blocks.shared,
            sectors=sum(cost.units for cost in warps.costs if not cost.is_shared),
            conflicts=sum(cost.excess for cost in warps.costs if cost.is_shared),
            instructions=counts.issued,
            cycles=timeline.cycles,
            vacancies=SM_WARPS - resident_warps(launch.kernel) if launch.kernel.threads else 0,
        )
    return totals
