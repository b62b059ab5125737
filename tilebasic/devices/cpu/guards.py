"""Drops the checks of subscripts that an enclosing IF has made already.

In `IF j > 0 AND j < W - 1 THEN Y[j] = X[j - 1] + X[j + 1]`, the condition says that `j - 1` and
`W - 2 - j` are not negative. Each check needs no more than that of a sum that is no smaller.
"""

from collections.abc import Iterator, Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.facts import Facts, Linear, combined
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import I64

_MOST_KNOWN = 16


def drop_guarded_checks(kernel: Kernel) -> Kernel:
    guarded = (
        x for op in kernel.walk() if isinstance(op, ops.If) for b in op.blocks for x in b.ops
    )
    if not any(isinstance(op, ops.Check) and not op.condition.shape for op in guarded):
        return kernel
    needless = set(_needless(Facts.of(kernel), kernel.body, []))
    return _Dropper(kernel, needless).run() if needless else kernel


class _Dropper(Rewriter):
    def __init__(self, kernel: Kernel, needless: set[Op]) -> None:
        super().__init__(kernel)
        self.needless = needless

    def rewrite(self, op: Op) -> Sequence[Value]:
        return () if op in self.needless else self.copy(op)


def _needless(facts: Facts, block: Block, known: list[Linear]) -> Iterator[Op]:
    """`known` has sums that are not negative."""

    def follows(gap: Linear | None) -> bool:
        excesses = (combined(gap, other, -1) for other in known if gap is not None)
        return any(not any(excess) and excess.get(None, 0) >= 0 for excess in excesses)

    for op in block.ops:
        if isinstance(op, ops.Check) and all(map(follows, _gaps(facts, op.condition, True))):
            yield op
        for inner in op.blocks:
            gaps = _gaps(facts, op.condition, inner is op.then) if isinstance(op, ops.If) else ()
            more = [*known, *(gap for gap in gaps if gap is not None)]
            yield from _needless(facts, inner, more[-_MOST_KNOWN:])


def _gaps(facts: Facts, test: Value, outcome: bool, depth: int = 8) -> Iterator[Linear | None]:
    """A test has that outcome if none of these is negative. None stands for any other condition."""
    match test.op if depth and not test.shape else None:
        case ops.Map("and" | "or" as function, args) if (function == "and") == outcome:
            for arg in args:
                yield from _gaps(facts, arg, outcome, depth - 1)
        case ops.Map("lt" | "le" as function, (x, y)) if x.dtype is I64:
            low, high = (x, y) if outcome else (y, x)
            gap = combined(facts.linear(high), facts.linear(low), -1)
            yield combined(gap, {None: int((function == "lt") == outcome)}, -1)
        case _:
            yield None
