"""Walks a block of IR: loops and branches here, and every other op by its emitter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.code import B32, B64, BIT, TRUE, Register
from tilebasic.devices.gpu.emit.lines import located
from tilebasic.devices.gpu.emit.reports import read_status
from tilebasic.devices.gpu.emit.state import State
from tilebasic.devices.gpu.ops import ScratchSpace
from tilebasic.devices.gpu.scratch import always_meets
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op

Emitters = dict[type[Op], Callable[[Any], None]]
_POLL_PERIOD = 256  # iterations of a WHILE between looks at the stop flag


class Walker(ABC):
    def __init__(self, s: State, emitters: Emitters) -> None:
        self.s = s
        self.emitters: Emitters = emitters | {
            ops.For: self.emit_for,
            ops.While: self._emit_while,
            ops.If: self._emit_if,
        }

    @abstractmethod
    def must_stop(self, saw_flag: Register) -> Register:
        """Whether a thread leaves the kernel, given whether it saw the stop flag itself."""

    def in_order(self, block: Block) -> Iterable[Op]:
        return block.ops

    def emit(self, block: Block, args: Sequence[Register] = ()) -> list[Register]:
        """Returns the registers of what the block yields."""
        self.s.unflatten(block.args, args)
        has_scratch = False
        for op in self.in_order(block):
            with located(self.s, op):
                self.emitters[type(op)](op)
            if has_scratch and not self.s.close_scratch():
                assert not always_meets(op), "the allocator counted on this op's barrier"
            has_scratch = isinstance(op, ScratchSpace)
        return self.s.flatten(block.yields)

    def emit_for(self, op: ops.For, after_last: Callable[[], None] = lambda: None) -> None:
        """`after_last` runs only if the body did, and may define the loop's results again."""
        s = self.s
        kind = B32 if s.facts.fits_32_bits(op.start, op.stop) else B64
        start, stop = (s.code.trunc(s.scalar(bound), kind) for bound in (op.start, op.stop))

        def iteration(counter: Register, carried: list[Register]) -> list[Register]:
            return self.emit(op.body, [s.code.sext(counter, B64), *carried])

        def leaving(last: list[Register]) -> list[Register]:
            s.unflatten(op.results, last)
            after_last()
            return s.flatten(op.results)

        results = s.code.counted(start, stop, s.flatten(op.inits), iteration, leaving)
        s.unflatten(op.results, results)

    def _emit_while(self, op: ops.While) -> None:
        s = self.s

        def iteration(carried: list[Register]) -> tuple[Register, list[Register]]:
            self._look_at_stop_flag(carried[0])
            again, *rest = self.emit(op.body, carried[1:])
            if s.stopped:
                again = s.code.and_(again, s.code.not_(s.code.load(s.stopped, typ=BIT)))
            return again, [s.code.plus(carried[0], 1), *rest]

        results = s.code.loop(s.scalar(op.condition), [B32(0), *s.flatten(op.inits)], iteration)
        s.unflatten(op.results, results[1:])

    def _look_at_stop_flag(self, laps: Register) -> None:
        """Now and then, end the kernel if the host or a failed check asks.

        Consumers cannot leave their producer waiting, so they only cut every WHILE short.
        """
        code = self.s.code
        with code.if_then(code.masked_is(laps, _POLL_PERIOD - 1, _POLL_PERIOD - 1), likely=False):
            saw_flag = code.compare(read_status(self.s, "stop"), "!=", 0)
            with code.if_then(self.must_stop(saw_flag), likely=False):
                if self.s.stopped:
                    code.store(TRUE, self.s.stopped)
                else:
                    code.ret_void()

    def _emit_if(self, op: ops.If) -> None:
        s, thread = self.s, self.s.thread

        def otherwise() -> list[Register]:
            if any(isinstance(inner, ops.Iota) for inner in op.otherwise.ops):
                s.thread = ptx.fresh_thread_number(s.code)  # or LLVM hoists a guarded mask
            results, s.thread = self.emit(op.otherwise), thread
            return results

        arms = partial(self.emit, op.then), otherwise
        s.unflatten(op.results, s.code.branches(s.scalar(op.condition), *arms))
