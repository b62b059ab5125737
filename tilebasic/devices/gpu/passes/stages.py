"""The first half of pipelining: decides how many iterations early each load in a loop starts.

A load can start early if its address follows from the loop's counter, and its array is not written.
A fetch gets as many stages as fit in shared memory. A small load that stays in registers starts one
iteration early. The producer's rings are only given a depth; the rest are marked for `expansion`:

    %a = fetch A ...        ->      %0 = fetch A ...
                                    %a = ahead %0 3
"""

from dataclasses import replace

from tilebasic.devices.gpu import scratch, tma
from tilebasic.devices.gpu.addressing import async_copy_bytes
from tilebasic.devices.gpu.ops import Ahead, BulkStore, Fetch, Multiply, Receive, ToShared, pack
from tilebasic.devices.gpu.passes.dependences import Loop, Read, early_steps, in_loops
from tilebasic.devices.gpu.patches import wants_early_loads
from tilebasic.devices.gpu.scheduled import (
    MBARRIER_BYTES,
    SHARED_ALIGNMENT,
    Ring,
    ScheduledKernel,
    Signal,
)
from tilebasic.ir.core import Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups

_MOST_STAGES = 32  # whatever the hint
_MOST_RING_STAGES = 8
_STENCIL_REGISTERS = 128
_MOST_COPY_STAGES = 4
_ENOUGH_STAGES = 4  # past these, a second block on the SM is worth more
_MOST_WARPS = 64  # on one SM
_SM_REGISTERS = 1 << 16
_SPARE_REGISTERS = 16  # for early loads, in a thread that multiplies or is the producer's
_MOST_REGISTERS = 48  # for early loads, in any other


class _Buffers:
    """What needs shared memory in a kernel."""

    def __init__(self, kernel: ScheduledKernel) -> None:
        self.kernel, self.written = kernel, written_groups(kernel)
        self.loops = loops = dict(in_loops(kernel.body))
        self.fetches = [op for op in loops if isinstance(op, Fetch) and self.is_early(op)]
        received = [op for op in loops if isinstance(op, Receive)]
        repeated = {op.ring for op in received if loops[op]}
        # With no loop to feed, the stages are those of the loop over blocks.
        self.rings = [x for x in kernel.rings if x in repeated or not (repeated or self.fetches)]
        self.once = [ring for ring in kernel.rings if ring not in self.rings]
        self.stage_bytes = pack([op.result for op in self.fetches])[1] + _slot_bytes(self.rings)
        held = [op for op in loops if isinstance(op, Fetch | ToShared) and op not in self.fetches]
        self.fixed_bytes = pack([op.result for op in held])[1] + _slot_bytes(self.once)
        usual = _MOST_RING_STAGES if kernel.rings else _MOST_COPY_STAGES
        self.wanted = min(kernel.hints.stages or usual, _MOST_STAGES)
        mbarriers = len(kernel.rings) * max(self.wanted, 2) * len(Signal) * MBARRIER_BYTES
        self.fixed_bytes += (mbarriers // SHARED_ALIGNMENT + 1) * SHARED_ALIGNMENT
        if any(isinstance(op, BulkStore) for op in loops):
            self.fixed_bytes += kernel.warps * tma.STORE_BYTES_PER_WARP

    @property
    def has_other_work(self) -> bool:
        """Whether a loop works on its products. A second block can multiply meanwhile."""
        products = {op.result for op in self.loops if isinstance(op, Multiply)}
        users = (op for op, loops in self.loops.items() if loops and not isinstance(op, Multiply))
        return any(not products.isdisjoint(op.operands) for op in users)

    def is_early(self, op: Op) -> bool:
        loop = self.loops[op][-1] if self.loops[op] else None
        return loop is not None and early_steps(loop, op, self.written) is not None

    def scratch_bytes(self) -> int:
        """The most that is needed beside the stages. The consumers' own end with their loop."""
        busy = {self.loops[op][-1] for op in self.fetches}
        beside = (op for op, x in self.loops.items() if self.kernel.rings or busy.intersection(x))
        sizes = (scratch.scratch_bytes(op, self.kernel, self.written) for op in beside)
        return max(sizes, default=0)

    def stages(self, room: int) -> int:
        kernel, room = self.kernel, room - self.fixed_bytes
        fitting = room // self.stage_bytes
        fitting_twice = (room - kernel.target.shared_bytes // 2) // self.stage_bytes
        if kernel.warps <= 4 and fitting_twice >= _ENOUGH_STAGES - self.has_other_work:
            fitting = fitting_twice
        return max(min(self.wanted, fitting), 1)


def _slot_bytes(rings: list[Ring]) -> int:
    return sum(ring.slot_bytes for ring in rings)


def leaves_two_stages(kernel: ScheduledKernel, size: int) -> bool:
    """Whether `size` more bytes fit, without costing the loads their second stage."""
    buffers = _Buffers(kernel)
    room = kernel.target.shared_bytes - buffers.fixed_bytes
    room -= min(buffers.scratch_bytes(), scratch.LEAST_BYTES)
    return (room - size) // buffers.stage_bytes >= max(min(room // buffers.stage_bytes, 2), 1)


def assign_stages(kernel: ScheduledKernel) -> ScheduledKernel:
    buffers = _Buffers(kernel)
    stages = _fill_shared_memory(buffers) if buffers.stage_bytes else 1
    distances = dict.fromkeys(buffers.fetches, stages - 1) if stages > 1 else {}
    deepest = max([stages, *(ring.stages for ring in buffers.rings)])
    for role in kernel.roles:
        early = _Choosing(role, distances, role is not kernel).choose()
        deepest = max(deepest, 2 if early else 1)
        for block in role.body.all_blocks():
            block.ops = [new for op in block.ops for new in _marked(op, early.get(op, 0))]
    return replace(kernel, stages=deepest, occupancy=_occupancy(kernel))


def _fill_shared_memory(buffers: _Buffers) -> int:
    """Gives each ring its depth, and returns the consumers' own."""
    kernel, needed = buffers.kernel, buffers.scratch_bytes()
    room = kernel.target.shared_bytes - needed
    if buffers.stages(room) == 1:  # then threads exchange their tiles in smaller parts
        room += max(needed - scratch.LEAST_BYTES, 0)
    stages = buffers.stages(room)
    # With a second slot, what is loaded once for each block is there when the block starts.
    with_spare = buffers.stages(room - _slot_bytes(buffers.once))
    if with_spare > 1 and with_spare >= min(stages, _ENOUGH_STAGES):
        stages = with_spare
        for ring in buffers.once:
            ring.stages = 2
    room -= buffers.fixed_bytes + buffers.stage_bytes
    for ring in buffers.rings:
        ring.stages = stages
        if stages == 1 != kernel.hints.stages and ring.slot_bytes <= room:
            ring.stages, room = 2, room - ring.slot_bytes
    return stages


def _occupancy(kernel: ScheduledKernel) -> int | None:
    if any(isinstance(op, Multiply) for op in kernel.walk()):
        # A multiply must have its registers, and they are traded only if their number is fixed.
        return 1 if kernel.producer else None
    if not kernel.hints.occupancy and wants_early_loads(kernel):
        return max(_SM_REGISTERS // (32 * kernel.warps * _STENCIL_REGISTERS), 1)
    return kernel.hints.occupancy and min(kernel.hints.occupancy, _MOST_WARPS // kernel.warps)


def _marked(op: Op, distance: int) -> list[Op]:
    if not distance:
        return [op]
    early = Value(op.result.type, op)
    marker = Ahead(early, distance, results=op.results, span=op.span)
    op.results, marker.result.op = (early,), marker
    return [op, marker]


class _Choosing:
    """Picks one role's loads that start early, and says why the others do not."""

    def __init__(self, role: ScheduledKernel, fetches: dict[Fetch, int], is_producer: bool) -> None:
        self.role, self.fetches, self.is_producer = role, fetches, is_producer
        self.written, self.loops = written_groups(role), dict(in_loops(role.body))
        self.early: dict[Op, int] = {}
        self.spare: dict[Loop, int] = {}

    def choose(self) -> dict[Op, int]:
        for op, loops in self.loops.items():
            if isinstance(op, Receive) and loops:
                self._note_ring(op)
            if not (loops and isinstance(op, Read | Fetch)):
                continue
            name = op.view.array.name
            if reason := self._why_not(op, loops[-1]):
                if not self.is_producer:  # which runs ahead in any case
                    self.role.note(op, f"{name} is not loaded ahead, since {reason}")
                continue
            distance = self.early[op] = self.fetches[op] if isinstance(op, Fetch) else 1
            self.role.note(op, f"{name} is loaded {_iterations(distance)} ahead")
            if isinstance(op, Fetch) and not async_copy_bytes(op.read, Facts.of(self.role)):
                remedy = "give it aligned rows and a PAD of 0"
                self.role.note(op, f"{name} may stall the threads that copy it: {remedy}")
        return self.early

    def _note_ring(self, op: Receive) -> None:
        if op.ring.stages == 1:
            self.role.note(op, f"this tile has a single stage, since {self._why_one_stage()}")

    def _why_one_stage(self) -> str:
        if self.role.hints.stages == 1:
            return "HINT STAGES is 1"
        return "a second does not fit in shared memory: make the tiles smaller"

    def _why_not(self, op: Read | Fetch, loop: Loop) -> str:
        if op.view.array.group in self.written:
            return "the kernel writes that memory: read one array, and write another"
        if op not in loop.body.ops:
            return "it is under an IF, or after an EXIT: load it before that"
        if (steps := early_steps(loop, op, self.written)) is None:
            return "its address depends on earlier work: compute it from the loop's counter"
        if isinstance(op, Fetch) or self.role.hints.stages == 1:
            if op not in self.fetches:
                return self._why_one_stage()
            return ""
        if sum(step in self.early for step in steps) > 1:
            return "its address takes several loads: store the final index in an array"
        if loop not in self.spare:
            self.spare[loop] = self._spare_registers(loop)
        if not self.spare[loop]:
            return "other warps run while this one waits: HINT STAGES = 2 would load it ahead"
        held = op.result.dtype.size << self.role.layout(op.result).registers.bit_count()
        if (registers := -(-held // 4)) >= self.spare[loop]:
            if not async_copy_bytes(op, Facts.of(self.role)) and self._multiplies(loop):
                return "it needs too many registers: give it aligned rows and a PAD of 0"
            return "it needs too many registers: make the tile smaller"
        self.spare[loop] -= registers
        return ""

    def _multiplies(self, loop: Loop) -> bool:
        return any(isinstance(op, Multiply) for op in loop.body.walk())

    def _spare_registers(self, loop: Loop) -> int:
        """One more than a thread can give to early loads, or 0 if they would gain nothing."""
        role = self.role
        if self.is_producer or self._multiplies(loop):
            return _SPARE_REGISTERS + 1
        # Warps that meet at a barrier in each iteration all wait for their loads at once.
        meets = any(scratch.scratch_bytes(op, role, self.written) for op in loop.body.walk())
        if not (role.hints.stages or (meets and not role.hints.occupancy)):
            return 0
        return min(_MOST_REGISTERS, _SM_REGISTERS // (32 * role.warps) // 4) + 1


def _iterations(count: int) -> str:
    return "an iteration" if count == 1 else f"{count} iterations"
