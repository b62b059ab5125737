"""Numbers the checks and PRINTs, so that the host knows them whatever later passes remove."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilebasic.devices.reports import MAX_CHECK_VALUES
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.rewrite import Rewriter


@dataclass(eq=False)
class NumberedCheck(ops.Check):
    site: int = 0


@dataclass(eq=False)
class NumberedPrint(ops.Print):
    site: int = 0
    shapes: tuple[Shape, ...] = ()  # of its values, before they were rounded up


def number_reports(kernel: Kernel) -> Kernel:
    return _Numbering(kernel).run()


class _Numbering(Rewriter):
    checks = prints = 0

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Check(condition, message, hint):
                if len(op.shown) > MAX_CHECK_VALUES:
                    raise TileBasicError(f"a message may show {MAX_CHECK_VALUES} values", op.span)
                op = NumberedCheck(condition, message, hint, self.checks)
                self.checks += 1
            case ops.Print(pieces):
                op = NumberedPrint(pieces, self.prints, tuple(value.shape for value in op.operands))
                self.prints += 1
        return self.copy(op)
