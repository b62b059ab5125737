"""Starts a `wgmma` earlier, so that the tensor cores run while the threads work on another product.

    s = MMA(k, q)                     s = MMA(k, q)
    p = EXP(s)                ->      d = MMA(v, g)
    d = MMA(v, g)                     p = EXP(s)
    x = p * d                         x = p * d

Only a product that meets the other's result is moved. Both are then in registers at once anyway.
"""

from itertools import pairwise

from tilebasic.devices.gpu.ops import Multiply, Receive, is_wgmma
from tilebasic.devices.gpu.passes.dependences import ELEMENTWISE, uses_within
from tilebasic.devices.gpu.passes.engines import sums_per_thread
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op, Value

_MOST_SUMS = 224  # for each thread
_MOST_SUMS_IF_RUNNING = 160  # since the last iteration's operands may still hold their registers


def advance_multiplies(kernel: ScheduledKernel) -> ScheduledKernel:
    sums = sums_per_thread(kernel)
    for block in kernel.body.all_blocks():
        products = [op for op in block.ops if is_wgmma(op)]
        runs_on = bool(products) and products[-1].result in block.yields
        if sums > (_MOST_SUMS_IF_RUNNING if runs_on else _MOST_SUMS):
            continue
        fresh = [op for op in block.ops if _is_fresh(op)]
        for first, second in pairwise(fresh):
            steps = _steps(block, first, second)
            if steps and not _derived(block, first).isdisjoint(_derived(block, second)):
                rest = [op for op in block.ops if op not in steps]
                place = rest.index(first) + 1
                block.ops = [*rest[:place], *steps, *rest[place:]]
    return kernel


def _is_fresh(op: Op) -> bool:
    """Whether it is a `wgmma` that starts from zero, and takes nothing from registers."""
    is_shared = isinstance(op, Multiply) and not op.a.shape and ops.constant_of(op.acc) == 0
    return is_shared and is_wgmma(op)


def _steps(block: Block, first: Op, second: Op) -> list[Op]:
    """What must move to bring `second` just after `first`, or nothing if it cannot."""
    needed, steps = set(second.operands), [second]
    for op in reversed(block.ops[block.ops.index(first) + 1 : block.ops.index(second)]):
        if isinstance(op, ops.For | ops.While) or any(
            isinstance(inner, Receive) for arm in op.blocks for inner in arm.walk()
        ):
            return []  # the producer fills its slots in the order written
        if not needed.isdisjoint(op.results):
            if not isinstance(op, Receive | ops.Constant | ops.Broadcast):
                return []
            needed.update(op.operands)
            steps.append(op)
    return steps[::-1]


def _derived(block: Block, product: Op) -> set[Value]:
    """The tiles that are computed from it lane by lane."""
    found = set(product.results)
    for op in block.ops:
        if isinstance(op, (*ELEMENTWISE, ops.If)) and not found.isdisjoint(uses_within(op)):
            found.update(op.results)
    return found
