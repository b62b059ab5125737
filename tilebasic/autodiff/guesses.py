"""Guesses that a long branch on the data is seldom taken, as a norm's path for an overflow is.

Such a branch would slow the whole backward kernel, since every gradient has to cross it. So a block
first walks its strip as if the branch were never taken, and notes whether it would have been. Only
then does it walk the strip again, in full, over what it stored the first time.

    IF variance = INF THEN ...      becomes      Check(NOT variance = INF, GUESS)
"""

from collections.abc import Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.hazards.dependence import Dependence
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.simplify import simplify

GUESS = ("the branch is not taken",)  # the message of a `Check` that stands for a guess


def without_rare_branches(kernel: Kernel) -> Kernel | None:
    """None if it has none."""
    dependence = Dependence(kernel)

    def is_rare(op: ops.If) -> bool:
        behind = dependence.slice([op.condition])
        tests_a_fold = any(isinstance(x.op, ops.Reduce) and x.dtype.is_float for x in behind)
        short, long = sorted(map(_length, op.blocks))
        return tests_a_fold and long > 2 * short and all(x.dtype.is_float for x in op.results)

    rare = [op for op in kernel.body.ops if isinstance(op, ops.If) and is_rare(op)]
    return simplify(_Guessing(kernel, rare).run()) if rare else None


def _length(block: Block) -> int:
    return sum(1 for _ in block.walk())


class _Guessing(Rewriter):
    def __init__(self, kernel: Kernel, rare: Sequence[Op]) -> None:
        super().__init__(kernel)
        self._rare = rare

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.If) and op in self._rare):
            return self.copy(op)
        usual, condition = min(op.blocks, key=_length), self.new(op.condition)
        self.b.emit(
            ops.Check(condition if usual is op.then else self.b.map("not", condition), GUESS)
        )
        return self.inline(usual, ())
