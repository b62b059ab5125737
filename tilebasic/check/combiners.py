"""Checks in a function that is given to REDUCE or SCAN.

A combiner is pure, so it cannot fail. For each kind of check in it, the fold gets one more operand,
which says whether all such checks have passed so far, and which is checked after the fold:

    F(a, b) = a \\ b      becomes      F(a, p, b, q) = a \\ b, p AND q AND b <> 0
"""

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Type, Value
from tilebasic.operations.builder import DIVISION_BY_ZERO
from tilebasic.operations.subscripts import OUT_OF_RANGE
from tilebasic.semantics.dtypes import BOOL

# From the start of a check's message, to the whole of what the fold reports.
MESSAGES = {
    DIVISION_BY_ZERO: DIVISION_BY_ZERO,
    OUT_OF_RANGE: f"{OUT_OF_RANGE}in the function that is given to REDUCE or SCAN",
}


def checks_as_operands(ir: OpBuilder, block: Block) -> list[str]:
    """In place. Gives the error message for each BOOL operand that the block has gained."""
    starts = [op.message[0] for op in block.walk() if isinstance(op, ops.Check)]
    kinds = [kind for kind in MESSAGES if kind in starts]
    for kind in kinds:
        count, (earlier, later) = len(block.yields), (Value(Type(BOOL)) for _ in range(2))
        block.args = (*block.args[:count], earlier, *block.args[count:], later)
        has_passed = _without_checks(ir, block, kind, earlier)
        with ir.inside(block):
            block.yields += (ir.map("and", has_passed, later),)
    return [MESSAGES[kind] for kind in kinds]


def _without_checks(ir: OpBuilder, block: Block, kind: str, has_passed: Value) -> Value:
    """Take them out of the block. Gives `has_passed`, and that they all passed."""
    old, block.ops = block.ops, []
    with ir.inside(block):
        for op in old:
            if isinstance(op, ops.Check) and op.message[0] == kind:
                passed = op.condition
                if passed.shape:
                    axes = tuple(range(len(passed.shape)))
                    passed = ir.reshape(ir.value(ops.Reduce((passed,), axes, "and")), ())
                has_passed = ir.map("and", has_passed, passed)
                continue
            block.ops.append(op)
            if isinstance(op, ops.For):
                op.inits, has_passed = (*op.inits, has_passed), Value(Type(BOOL))
                op.body.args += (has_passed,)
            if isinstance(op, ops.For | ops.If):
                for inner in op.blocks:
                    inner.yields += (_without_checks(ir, inner, kind, has_passed),)
                has_passed = Value(Type(BOOL), op)
                op.results += (has_passed,)
    return has_passed
