"""Sends the other loads of a loop that multiplies through shared memory too.

Scales, packed weights, bias tiles and row vectors can then be copied asynchronously, several
iterations early, and be read in whichever layout their users want:

    %w = load W ...          ->      %s = fetch W ...
                                     %w = loadshared %s
"""

import math
from collections.abc import Sequence

from tilebasic.devices.gpu import layouts, scratch
from tilebasic.devices.gpu.addressing import async_copy_bytes, contiguity
from tilebasic.devices.gpu.layouts import BANK_BYTES, SharedLayout
from tilebasic.devices.gpu.ops import Fetch, LoadShared, Multiply, ToShared, pack
from tilebasic.devices.gpu.passes.dependences import Read, early_steps, in_loops, producer_can_do
from tilebasic.devices.gpu.scheduled import SHARED_ALIGNMENT, ScheduledKernel, ScheduledRewriter
from tilebasic.ir.core import Op, Value
from tilebasic.ir.deadcode import needed_by
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups

_SWIZZLE_ROWS = 8


def fetch_loads(kernel: ScheduledKernel) -> ScheduledKernel:
    if not any(isinstance(op, Multiply) for op in kernel.walk()):
        return kernel
    chosen = _choose(kernel)
    return _Fetching(kernel, chosen).run() if chosen else kernel


def _choose(kernel: ScheduledKernel) -> dict[Op, Fetch]:
    """For each load, a new fetch or the one that brings the same tile for a multiply."""
    facts, written, loops = Facts.of(kernel), written_groups(kernel), dict(in_loops(kernel.body))
    busy = {loop for op, around in loops.items() if isinstance(op, Multiply) for loop in around}
    reads = [op for op in loops if isinstance(op, Read) and op.view.array.group not in written]
    fetches = [op for op in loops if isinstance(op, Fetch)]
    indices = needed_by(kernel, (), [x for op in (*reads, *fetches) for x in op.operands])
    buffers = [op for op in loops if isinstance(op, Fetch | ToShared)]
    room = kernel.target.shared_bytes - SHARED_ALIGNMENT - scratch.LEAST_BYTES
    room -= pack([op.result for op in (*buffers, *(op for op in fetches if loops[op]))])[1]

    chosen: dict[Op, Fetch] = {}
    for read in reads:
        loop = loops[read][-1] if loops[read] else None
        if loop not in busy or read.result.size == 1 or read in indices:
            continue
        fetch = Fetch.of(read, _layout(read, facts))
        same = (op for op in fetches if _tile(op) == _tile(fetch) and not op.rounds)
        if twin := next((op for op in same if _precedes(kernel, op, read)), None):
            chosen[read] = twin
            continue
        by_producer = kernel.target.has_tma and producer_can_do(kernel, [read], written, True)
        is_early = loop and early_steps(loop, read, written) is not None
        # The producer's rings may differ in depth. The consumers' own have two stages or none.
        size = max(fetch.layout.size, SHARED_ALIGNMENT) * (1 if by_producer else 2)
        if (by_producer or is_early) and async_copy_bytes(read, facts) and size <= room:
            chosen[read], room = fetch, room - size
    return chosen


def _tile(fetch: Fetch) -> tuple[object, ...]:
    return fetch.view, fetch.at, fetch.shape, fetch.pad


def _precedes(kernel: ScheduledKernel, first: Op, second: Op) -> bool:
    blocks = (block.ops for block in kernel.body.all_blocks() if second in block.ops)
    return any(first in order[: order.index(second)] for order in blocks)


def _layout(read: Read, facts: Facts) -> SharedLayout:
    """Swizzled, which suits most readers, unless the tile has too few rows."""
    shape, size, run = read.result.shape, read.result.dtype.size, contiguity(read, facts)
    inner = run.axis if run else len(shape) - 1
    along = layouts.axis_bits(shape, inner)
    across = [bit for bit in layouts.bits_of(math.prod(shape) - 1) if bit not in along]
    if 1 << len(across) < _SWIZZLE_ROWS:
        return layouts.packed([*along, *across], size)
    in_row = along[: layouts.log2(BANK_BYTES // size)]
    return layouts.packed([*in_row, *across, *along[len(in_row) :]], size, size << len(in_row))


class _Fetching(ScheduledRewriter):
    def __init__(self, kernel: ScheduledKernel, chosen: dict[Op, Fetch]) -> None:
        super().__init__(kernel)
        self.chosen = chosen

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (fetch := self.chosen.get(op)):
            return self.copy(op)
        buffer = self.new(fetch.result) if fetch.results else self.copy(fetch)[0]
        return self.b.emit(LoadShared(buffer))
