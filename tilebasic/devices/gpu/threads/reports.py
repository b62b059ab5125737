"""Failed checks and PRINT. A thread that fails ends, and no barrier waits for it then."""

from tilebasic.devices.cuda.program import PRINT_BYTES
from tilebasic.devices.gpu.emit import elements, ptx, reports
from tilebasic.devices.gpu.emit.code import B64, Register
from tilebasic.devices.gpu.emit.state import State
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir.core import Value

_THREAD_BITS, _SYNC_BITS = 10, 22


class Reports:
    def __init__(self, s: State) -> None:
        """This emits, and must do so in the entry block."""
        self.s, self.exits = s, reports.Exits(s)
        self.syncs = s.code.alloca(B64)  # how many the thread has passed
        s.code.store(B64(0), self.syncs)

    def count_sync(self) -> None:
        code = self.s.code
        code.store(code.plus(code.load(self.syncs), 1), self.syncs)

    def _word(self, value: Value) -> Register:
        code = self.s.code
        return code.zext(elements.to_bits(code, self.s.scalar(value), value.dtype), B64)

    def check(self, op: NumberedCheck) -> None:
        s, code = self.s, self.s.code
        with code.if_then(code.not_(s.scalar(op.condition)), likely=False):
            self.exits.leave(op.site, [*map(self._word, op.shown)])

    def print(self, op: NumberedPrint) -> None:
        """The host sorts records by their first word: here by block, SYNCs passed, and thread."""
        s, code = self.s, self.s.code
        syncs = code.intrinsic("umin", code.load(self.syncs), B64((1 << _SYNC_BITS) - 1))
        order = code.add(code.times(s.block_number, 1 << _SYNC_BITS), syncs)
        order = code.add(code.times(order, 1 << _THREAD_BITS), code.zext(s.thread, B64))
        words = [order, B64(op.site), *map(self._word, op.operands)]
        counter, size = reports.status_field(s, "printed"), 8 * len(words)
        start = ptx.atomic(code, "relaxed.gpu.global.add.u64", counter, B64(size))
        with code.if_then(code.compare(start, "<=", PRINT_BYTES - size)):
            address = code.add(reports.read_status(s, "prints"), start)
            for place, word in enumerate(words):
                ptx.store(code, "global", code.plus(address, 8 * place), 8, [word])
