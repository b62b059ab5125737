"""Lets a loop's `mma.sync` lag one step behind its reads, so that it runs across the barrier.

Warps leave a pipeline's barrier together, and each must read shared memory before it can multiply.
So the last step of an iteration is kept in registers, and done after the next one's barrier:

    barrier | read 0 | mma 0, read 1 | mma 1       ->     barrier | mma 1, read 0 | mma 0, read 1
"""

from dataclasses import fields

from tilebasic.devices.gpu import units
from tilebasic.devices.gpu.layouts import RegisterLayout, bits_of
from tilebasic.devices.gpu.ops import AwaitCopies, LaggingMultiply, Multiply
from tilebasic.devices.gpu.passes.dependences import uses_within
from tilebasic.devices.gpu.passes.expansion import carry
from tilebasic.devices.gpu.scheduled import RegisterTile, ScheduledKernel
from tilebasic.devices.gpu.units import INSTRUCTIONS, Unit
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Value
from tilebasic.semantics.dtypes import F64, I32


def lag_multiplies(kernel: ScheduledKernel) -> ScheduledKernel:
    for block in reversed(kernel.body.all_blocks()):
        b = OpBuilder()
        for op in block.ops:
            if isinstance(op, ops.For) and (multiply := _only_accumulates(op)):
                b.span = multiply.span
                _lag(b, op, multiply, kernel.warps)
            else:
                b.block.ops.append(op)
        block.ops = b.block.ops
    return kernel


def _only_accumulates(loop: ops.For) -> Multiply | None:
    """The loop's one multiply, if nothing in the loop looks at its sums."""
    body = loop.body
    multiplies = [op for op in body.walk() if isinstance(op, Multiply)]
    if len(multiplies) != 1 or not isinstance(body.ops[0], AwaitCopies):
        return None
    (op,), uses = multiplies, uses_within(loop)
    is_shared = not (op.a.shape or op.b.shape)
    if op.unit is not Unit.MMA or op.dtype is F64 or not is_shared or op not in body.ops:
        return None
    is_carried = any(flow[1:3] == (op.acc, op.result) for flow in ops.carried_by(loop))
    has_steps = op.depth > INSTRUCTIONS[op.dtype].depth
    is_unseen = uses.count(op.acc) == uses.count(op.result) == 1
    return op if is_carried and has_steps and is_unseen else None


def _fragments(op: Multiply, warps: int) -> RegisterTile:
    """The words that hold one step of both operands, as a tile."""
    depth, words = INSTRUCTIONS[op.dtype].depth, 0
    for shape, k in (
        ((*op.a_shape[:-1], depth), -1),
        ((*op.b_shape[:-2], depth, op.shape[-1]), -2),
    ):
        layout = units.operand_layout(op.unit, op.dtype, op.layout, op.shape, shape, k)
        words += (1 << layout.registers.bit_count()) // units.per_word(op.dtype)
    size = 32 * warps << (words - 1).bit_length()
    return RegisterTile(I32, (size,), layout=RegisterLayout.filling(size, bits_of(size - 1), warps))


def _lag(b: OpBuilder, loop: ops.For, multiply: Multiply, warps: int) -> None:
    def lagging(acc: Value, held: Value, result: Value, only_finishes: bool) -> LaggingMultiply:
        parts = {part.name: getattr(multiply, part.name) for part in fields(multiply)}
        parts |= {"acc": acc, "a": held, "b": held} if only_finishes else {}
        new = LaggingMultiply(**parts, held=held, only_finishes=only_finishes)
        new.results, result.op = (result, Value(held.type, new)), new
        return new

    kind, body = _fragments(multiply, warps), loop.body
    zeros = b.constant(0, I32, kind.shape)  # whose products add nothing
    zeros.type = kind
    inside = lagging(multiply.acc, carry(loop, zeros), multiply.result, False)
    body.ops[body.ops.index(multiply)] = inside
    body.yields += (inside.results[1],)
    place = body.yields.index(multiply.result)
    total, unfinished = loop.results[place], Value(multiply.acc.type, loop)
    loop.results = (*loop.results[:place], unfinished, *loop.results[place + 1 :])
    b.block.ops += [loop, lagging(unfinished, loop.results[-1], total, True)]
