"""Finds the reads and writes of one element whose subscripts have been checked already.

Every op on memory is safe by itself, so `X[i]` is a check of i, then a gather that tests i again.
On the cpu a block stops at a failed check, which makes the second test needless.
"""

from collections.abc import Sequence
from typing import TypeGuard

from tilebasic.devices.cpu.ops import in_bounds
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.facts import Facts


def trust_checks(kernel: Kernel) -> Kernel:
    """In place."""
    if any(map(_is_of_one_element, kernel.walk())):
        _trust(kernel.body, Facts.of(kernel), set())
    return kernel


def _is_of_one_element(op: Op) -> TypeGuard[ops.Gather | ops.Scatter]:
    return type(op) in (ops.Gather, ops.Scatter) and not any(x.shape for x in op.operands)


def _trust(block: Block, facts: Facts, passed: set[tuple[object, ...]]) -> None:
    """`passed` has the comparisons that are known to hold."""
    own = []

    def is_inside(index: Value, extent: Value) -> bool:
        is_natural = ("le", 0, index) in passed or facts.range(index).low >= 0
        return is_natural and (("lt", index, extent) in passed or facts.at_most(index, extent, 1))

    for place, op in enumerate(block.ops):
        for inner in op.blocks:
            _trust(inner, facts, passed)
        if isinstance(op, ops.Check):
            own += (new := [x for x in _comparisons([op.condition]) if x not in passed])
            passed.update(new)
        elif _is_of_one_element(op) and all(map(is_inside, op.indices, op.view.extents)):
            block.ops[place] = trusted = in_bounds(op)
            trusted.results = op.results
            for result in op.results:
                result.op = trusted
    passed.difference_update(own)


def _comparisons(conditions: Sequence[Value], depth: int = 4) -> list[tuple[object, ...]]:
    found: list[tuple[object, ...]] = []
    for condition in conditions if depth else ():
        match condition.op:
            case ops.Map("and", args):
                found += _comparisons(args, depth - 1)
            case ops.Map("lt" | "le" as function, (x, y)):
                found.append(
                    (function, 0 if function == "le" and ops.constant_of(x) == 0 else x, y)
                )
    return found
