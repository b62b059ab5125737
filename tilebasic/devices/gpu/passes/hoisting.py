"""Moves out of a loop that multiplies what every iteration would do alike.

That is a small load, such as the indices of gathered rows; an operand that does not change; and a
check of such values:

    for s                                   %rows = load Rows
      %rows = load Rows                     if the loop runs
      check %rows < T               ->        check %rows < T
      gather X[%rows, s]                    for s
                                              gather X[%rows, s]

Other tiles stay, since they are cheaper to compute again than to keep in registers.
"""

from tilebasic.devices.gpu.passes.dependences import Read, can_run_early, early_steps
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Effect, Op, Value
from tilebasic.ir.rewrite import written_groups

_MOST_ELEMENTS = 256  # of a load that is held in registers


def hoist_invariants(kernel: ScheduledKernel) -> ScheduledKernel:
    operands = {x for op in kernel.walk() if isinstance(op, ops.Mma) for x in (op.a, op.b)}
    if not operands:
        return kernel
    # An operand that is hoisted keeps its shared memory, where it might have shared it.
    has_room = 2 * sum(x.size * x.dtype.size for x in operands) <= kernel.target.shared_bytes
    written = written_groups(kernel)
    for block in reversed(kernel.body.all_blocks()):
        b = OpBuilder()
        for op in block.ops:
            if isinstance(op, ops.For) and any(isinstance(x, ops.Mma) for x in op.body.ops):
                b.span = op.span
                _hoist(b, op, operands if has_room else set(), written)
            b.block.ops.append(op)
        block.ops = b.block.ops
    return kernel


def _hoist(b: OpBuilder, loop: ops.For, operands: set[Value], written: set[int]) -> None:
    body, varying = loop.body, set(loop.body.args)
    for op in body.ops:
        if not (can_run_early(op, written) and varying.isdisjoint(op.operands)):
            varying.update(op.results)
    needed, moved = set(operands) - varying, []
    for op in reversed(body.ops):
        is_small = isinstance(op, Read) and op.result.size <= _MOST_ELEMENTS
        if varying.isdisjoint(op.results) and (is_small or not needed.isdisjoint(op.results)):
            needed.update(op.operands)
            moved.append(op)
    b.block.ops += reversed(moved)
    body.ops = [op for op in body.ops if op not in moved]
    _hoist_checks(b, loop, varying, written)


def _hoist_checks(b: OpBuilder, loop: ops.For, varying: set[Value], written: set[int]) -> None:
    """The checks before them are done early too, so that the first to fail stays the first."""
    early: set[Op] = set()
    copied: set[Op] = set()
    unchanging: list[Op] = []
    for op in loop.body.ops:
        if not any(inner.effect & Effect.REPORT for inner in op.walk()):
            continue
        if not isinstance(op, ops.Check) or (steps := early_steps(loop, op, written)) is None:
            break
        early.update((*steps, op))
        if varying.isdisjoint(op.operands):
            unchanging.append(op)
            copied = set(early)
    if not unchanging:
        return
    first = {loop.body.args[0]: loop.start}
    with b.inside(Block()) as checks:
        for op in (op for op in loop.body.ops if op in copied):
            results = b.emit(op.with_operands(lambda value: first.get(value, value)))
            first.update(zip(op.results, results, strict=True))
    b.emit(ops.If(b.map("lt", loop.start, loop.stop), checks, Block()))
    loop.body.ops = [op for op in loop.body.ops if op not in unchanging]
