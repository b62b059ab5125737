"""Places the waits: for tiles to arrive, and for multiplies to end.

A slot is awaited just before its first user, and released when its last one has ended. A `wgmma` is
awaited as late as it can be. One that only feeds the loop's next iteration is left running across
the loop's end, and its slot is released an iteration late:

    for i, %acc, %last
      %slot, %base = nextslot ring0
      %new = multiply ... %acc
      await () 1                      ; for the iteration before
      release ring0 %last
      yield %new, %slot
"""

from dataclasses import dataclass, replace

from tilebasic.devices.gpu.ops import (
    Allocate,
    Await,
    Free,
    Multiply,
    NextSlot,
    OverlappedFor,
    Receive,
    Release,
    TileAt,
    is_wgmma,
)
from tilebasic.devices.gpu.passes.dependences import uses_within
from tilebasic.devices.gpu.passes.expansion import carry
from tilebasic.devices.gpu.scheduled import Ring, ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Op, Type, Value
from tilebasic.semantics.dtypes import I32


def place_waits(kernel: ScheduledKernel) -> ScheduledKernel:
    if any(isinstance(op, Multiply) for op in kernel.walk()):
        _place_inside(kernel.body)
        _Sequencer(kernel.body).run()
    return kernel


def _place_inside(block: Block) -> None:
    b = OpBuilder()
    for op in block.ops:
        b.span = op.span
        for inner in op.blocks:
            _place_inside(inner)
        if isinstance(op, ops.For):
            placed = _Sequencer(op.body).run_loop(op, b)
            b.block.ops += placed
        else:
            for inner in op.blocks:
                _Sequencer(inner).run()
            b.block.ops.append(op)
    block.ops = b.block.ops


@dataclass(eq=False)
class _LiveBuffer:
    """Shared memory that is held from its first user in the block until its last one has ended."""

    addresses: list[Value]
    ring: Ring | None = None
    slot: Value | None = None
    by_lanes: bool = False  # whether some user is not `wgmma`
    by_wgmma: bool = False


@dataclass
class _Flight:
    """A multiply that may still be running."""

    result: Value | None  # None once a later multiply has taken it over as its accumulator
    buffers: list[_LiveBuffer]
    left: Value | None = None  # its left operand, if that is in registers


class _Sequencer:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.received = [op for op in block.ops if isinstance(op, Receive)]
        self.ops = [op for op in block.ops if not isinstance(op, Receive)]
        self.uses = {op: uses_within(op) for op in self.ops}
        tiles = [op for op in block.ops if isinstance(op, TileAt)]
        owned = [op.result for op in block.ops if isinstance(op, Allocate)]
        # Those of the consumers' own pipeline are overwritten in the block's next run.
        self.reused = {op.result for op in tiles if op.base not in owned}
        self.buffers = [
            _LiveBuffer([x, *(op.result for op in tiles if op.base is x)]) for x in owned
        ]
        for ring in dict.fromkeys(op.ring for op in self.received):
            buffer = _LiveBuffer([op.result for op in self.received if op.ring is ring], ring)
            users = (op for op in block.walk() if set(op.operands) & set(buffer.addresses))
            kinds = set(map(is_wgmma, users))
            self.buffers.append(replace(buffer, by_lanes=False in kinds, by_wgmma=True in kinds))
        self.b = OpBuilder()
        self.flights: list[_Flight] = []
        self.finished: list[_LiveBuffer] = []  # past their last user, which may still be running

    def run(self) -> None:
        self._place_ops()
        self._await(len(self.flights))
        self.block.ops = self.b.block.ops

    def run_loop(self, loop: ops.For, outside: OpBuilder) -> list[Op]:
        """As `run`, for a loop's body. Returns the ops that stand for the loop."""
        self._place_ops()  # a trial, to see what is still running at the end
        lasting = self._lasting()
        carried = {after: (arg, result) for _, arg, after, result in ops.carried_by(loop)}
        results = tuple(carried[flight.result][1] for flight in lasting if flight.result)
        late = list(dict.fromkeys(buffer for flight in lasting for buffer in flight.buffers))
        earlier = {buffer: replace(buffer, addresses=[], slot=Value(Type(I32))) for buffer in late}

        self.b, self.finished = OpBuilder(), list(earlier.values())
        self.flights = [
            _Flight(
                flight.result and carried[flight.result][0], [earlier[x] for x in flight.buffers]
            )
            for flight in lasting
        ]
        self._place_ops()
        self._await(len(self.flights) - len(lasting))
        self.block.ops = self.b.block.ops

        if not lasting:
            return [loop]
        running = tuple(map(loop.results.index, results))
        loop = OverlappedFor(
            loop.start,
            loop.stop,
            loop.inits,
            loop.body,
            running,
            results=loop.results,
            span=loop.span,
        )
        for result in loop.results:
            result.op = loop
        after: list[Op] = [loop]
        for buffer, before in earlier.items():
            assert buffer.ring and buffer.slot and before.slot
            carry(loop, outside.constant(-1, I32), before.slot)
            loop.body.yields += (buffer.slot,)
            after.append(Release(buffer.ring, loop.results[-1], buffer.by_lanes, span=loop.span))
        return after

    def _lasting(self) -> list[_Flight]:
        """The last multiplies, as far back as each can be left running."""
        lasting: list[_Flight] = []
        for flight in reversed(self.flights):
            has_spare_slots = all(x.ring and x.ring.stages > 1 for x in flight.buffers)
            is_carried = not flight.result or self.block.yields.count(flight.result) == 1
            if not (has_spare_slots and is_carried and self._keeps_operand(flight)):
                break
            lasting.insert(0, flight)
        return lasting

    def _keeps_operand(self, flight: _Flight) -> bool:
        """`wgmma` reads a left operand's registers until it ends, and they are set each iteration.

        That is safe only if the operand comes from another multiply, whose wait ends this one too.
        """
        late: set[Value] = set()
        for op in self.ops:
            if is_wgmma(op) or not late.isdisjoint(self.uses[op]):
                late.update(op.results)
        return not flight.left or flight.left in late

    def _place_ops(self) -> None:
        users = {
            buffer: [op for op in self.ops if not set(buffer.addresses).isdisjoint(self.uses[op])]
            for buffer in self.buffers
        }
        for op in self.ops:
            self.b.span = op.span
            taken_over = self._taken_over(op)
            self._await_inputs(op, taken_over)
            held = [buffer for buffer in self.buffers if op in users[buffer]]
            for buffer in held:
                if buffer.ring and op is users[buffer][0]:
                    self._acquire(buffer, buffer.ring)
            self.b.block.ops.append(op)
            if is_wgmma(op):
                for flight in self.flights:
                    flight.result = None if flight.result is taken_over else flight.result
                stand_ins = [_LiveBuffer([]) for value in op.operands if value in self.reused]
                left = op.operands[0] if op.operands[0].shape else None
                self.flights.append(_Flight(op.result, held + stand_ins, left))
            self.finished += [buffer for buffer in held if op is users[buffer][-1]]
            self._give_back()

    def _taken_over(self, op: Op) -> Value | None:
        """The accumulator, if the op can follow the multiply that makes it with no wait between."""
        if not (isinstance(op, Multiply) and is_wgmma(op)):
            return None
        uses = sum(used.count(op.acc) for used in (*self.uses.values(), self.block.yields))
        return op.acc if uses == 1 else None

    def _await_inputs(self, op: Op, taken_over: Value | None) -> None:
        if op.blocks and any(map(is_wgmma, op.walk())):
            self._await(len(self.flights))
            return
        needed = set(self.uses[op]) - {taken_over}
        places = [place for place, flight in enumerate(self.flights) if flight.result in needed]
        self._await(max(places, default=-1) + 1)

    def _await(self, count: int) -> None:
        """Wait for the oldest `count` multiplies."""
        if count > 0:
            done, self.flights = self.flights[:count], self.flights[count:]
            values = tuple(flight.result for flight in done if flight.result)
            self.b.emit(Await(values, len(self.flights)))
            self._give_back()

    def _acquire(self, buffer: _LiveBuffer, ring: Ring) -> None:
        fences = buffer.by_wgmma and not ring.tma_bytes
        buffer.slot, base = self.b.emit(NextSlot(ring, fences))
        for op in self.received:
            if op.ring is ring:
                self.b.adopt(TileAt(base, op.offset, op.kind), op.result)

    def _give_back(self) -> None:
        busy = [buffer for flight in self.flights for buffer in flight.buffers]
        for buffer in [buffer for buffer in self.finished if buffer not in busy]:
            self.finished.remove(buffer)
            if buffer.ring and buffer.slot:
                self.b.emit(Release(buffer.ring, buffer.slot, buffer.by_lanes))
            else:
                self.b.emit(Free(buffer.addresses[0]))
