"""Decides who brings each fetched tile to shared memory.

TMA is best. A tile of a loop that no tensor map describes, such as gathered rows, is copied by the
producer's threads. The consumers copy the rest themselves, as they do all on a GPU without TMA.
"""

import math
from collections.abc import Sequence

from tilebasic.devices.gpu import scratch, tma
from tilebasic.devices.gpu.addressing import async_copy_bytes
from tilebasic.devices.gpu.ops import Engine, Fetch, Multiply, RoundToTf32, ToShared, pack
from tilebasic.devices.gpu.passes.dependences import in_loops, producer_can_do
from tilebasic.devices.gpu.scheduled import SHARED_ALIGNMENT, ScheduledKernel, ScheduledRewriter
from tilebasic.devices.gpu.units import WARPGROUP
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups

_MAX_CONSUMER_WARPS = 16
_MOST_COPIES = 32  # of one tile, by each of the producer's threads
_FEW_SUMS = 64  # for each thread; with no more, eight warps can do without the producer's registers


def sums_per_thread(kernel: ScheduledKernel) -> int:
    sums = sum(op.acc.size for op in kernel.walk() if isinstance(op, Multiply))
    return sums // (32 * kernel.warps)


def choose_engines(kernel: ScheduledKernel) -> ScheduledKernel:
    fetches = {op: loops for op, loops in in_loops(kernel.body) if isinstance(op, Fetch)}
    if not (fetches and kernel.target.has_tma):
        return kernel
    facts, written, obstacle = Facts.of(kernel), written_groups(kernel), _why_no_producer(kernel)
    reaches_all = producer_can_do(kernel, list(fetches), written, False)
    for fetch, loops in fetches.items():
        name, read = fetch.view.array.name, fetch.read
        try:
            if obstacle:
                raise tma.Declined(obstacle)
            if any(isinstance(loop, ops.While) for loop in loops):
                raise tma.Declined("it is in a WHILE that does not count up to a bound")
            if isinstance(read, ops.Gather):
                raise tma.Declined("its rows are gathered")
            if not (reaches_all or producer_can_do(kernel, [fetch], written, False)):
                raise tma.Declined("which tile is loaded depends on tiles or on written memory")
            tma.Describer(kernel, facts).load_box(read, fetch.layout)
            fetch.engine = Engine.TMA
            kernel.note(fetch, f"{name} is loaded{' and rounded' * fetch.rounds} by TMA")
        except tma.Declined as why:
            kernel.note(fetch, f"{name} is not loaded by TMA, since {why}")
            per_copy = (
                async_copy_bytes(read, facts, fetch.layout) * 32 * min(kernel.warps, WARPGROUP)
            )
            is_light = math.prod(fetch.shape) * fetch.pad.dtype.size <= _MOST_COPIES * per_copy
            may = loops and is_light and not obstacle and not fetch.rounds
            if may and producer_can_do(kernel, [fetch], written, True):
                fetch.engine = Engine.PRODUCER
    unrounded = any(fetch.rounds and fetch.engine is not Engine.TMA for fetch in fetches)
    return _RoundingInRegisters(kernel).run() if unrounded else kernel


def _why_no_producer(kernel: ScheduledKernel) -> str:
    buffers = pack([op.result for op in kernel.walk() if isinstance(op, Fetch | ToShared)])[1]
    if kernel.warps > _MAX_CONSUMER_WARPS:
        return "there is no room for a producer warp"
    if buffers + SHARED_ALIGNMENT + scratch.LEAST_BYTES > kernel.target.shared_bytes:
        return "the tiles fit in shared memory only if they reuse one buffer"
    is_crowded = kernel.warps > WARPGROUP and sums_per_thread(kernel) > _FEW_SUMS
    if is_crowded and not kernel.target.has_setmaxnreg:
        return "a producer warp would take registers that the accumulators need"
    return ""


class _RoundingInRegisters(ScheduledRewriter):
    """What TMA was to round, but cannot load, passes through registers after all."""

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, Fetch) or not op.rounds or op.engine is Engine.TMA:
            return self.copy(op)
        return self.b.emit(ToShared(self.b.value(RoundToTf32(*self.copy(op.read))), op.layout))
