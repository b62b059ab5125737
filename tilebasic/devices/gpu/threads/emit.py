"""A thread kernel as LLVM IR."""

from collections.abc import Iterable
from functools import partial

from llvmlite import ir

from tilebasic.devices.gpu.emit import elements, ptx, values
from tilebasic.devices.gpu.emit.code import B32, B64, Register
from tilebasic.devices.gpu.emit.control import Emitters, Walker
from tilebasic.devices.gpu.emit.entry import TRIPLE, Emitted, open_entry, with_attributes
from tilebasic.devices.gpu.emit.state import State
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.devices.gpu.threads.convergence import Count, launched_threads
from tilebasic.devices.gpu.threads.memory import ThreadMemory
from tilebasic.devices.gpu.threads.reports import Reports
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir import ops, threads
from tilebasic.ir.core import Block, Op


def emit_thread_kernel(kernel: ScheduledKernel) -> Emitted:
    module = ir.Module()
    module.triple = TRIPLE
    s = open_entry(module, kernel)
    body = _ThreadEmitter(s)
    body.emit(kernel.setup)
    body.emit(kernel.body, _coordinates(s))
    s.code.ret_void()
    body.reports.exits.finish(copies=0)
    count = launched_threads(kernel)
    text = with_attributes(str(module), kernel, count)
    return Emitted(text, count, kernel.shared_bytes, s.places)


def _coordinates(s: State) -> list[Register]:
    """Each block is a CUDA block of its own, so its number has 31 bits."""
    code, coordinates = s.code, []
    number = ptx.special(code, "ctaid.x")
    s.block_number = code.zext(number, B64)
    for value in reversed(s.kernel.grid[1:]):
        extent = code.trunc(s.scalar(value), B32)
        coordinates.append(code.urem(number, extent))
        number = code.udiv(number, extent)
    return [code.zext(at, B64) for at in (number, *reversed(coordinates))]


class _ThreadEmitter(Walker):
    def __init__(self, s: State) -> None:
        self.memory, self.reports = ThreadMemory(s), Reports(s)
        emitters: Emitters = {
            ops.Constant: partial(values.emit_constant, s),
            ops.Map: partial(values.emit_map, s),
            ops.Cast: partial(values.emit_cast, s),
            ops.Bitcast: partial(values.emit_bitcast, s),
            ops.Gather: self.memory.gather,
            ops.Scatter: self.memory.scatter,
            ops.Atomic: self.memory.atomic,
            threads.Declare: self.memory.declare,
            threads.ThreadIndex: self._thread_index,
            threads.Sync: self._sync,
            threads.Shuffle: self._shuffle,
            Count: self._count,
            NumberedCheck: self.reports.check,
            NumberedPrint: self.reports.print,
        }
        super().__init__(s, emitters)

    def must_stop(self, saw_flag: Register) -> Register:
        return saw_flag

    def in_order(self, block: Block) -> Iterable[Op]:
        return self.memory.loads_first(block.ops)

    def _thread_index(self, op: threads.ThreadIndex) -> None:
        code = self.s.code
        index = code.urem(code.udiv(self.s.thread, B32(op.step)), B32(op.extent))
        # Hidden from LLVM, which would fold its masks into constant offsets that then differ.
        index = ptx.compute(code, "mov.b32", B32, index)
        code.assume(code.icmp_unsigned("<", index, B32(op.extent)))
        self.s.define(op.result, [code.zext(index, B64)])

    def _sync(self, op: threads.Sync) -> None:
        ptx.whole_barrier(self.s.code)
        self.reports.count_sync()

    def _shuffle(self, op: threads.Shuffle) -> None:
        s, dtype = self.s, op.value.dtype
        lane, value = s.code.trunc(s.scalar(op.lane), B32), s.scalar(op.value)
        s.define(op.result, [elements.from_other_lane(s.code, value, dtype, lane, "idx")])

    def _count(self, op: Count) -> None:
        count = ptx.count_in_block if op.in_block else ptx.count_in_warp
        code = self.s.code
        self.s.define(op.result, [code.zext(count(code, self.s.scalar(op.condition)), B64)])
