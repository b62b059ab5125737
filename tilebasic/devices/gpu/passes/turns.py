"""Makes two warpgroups take turns on the tensor cores.

Where a loop multiplies, works on the product and multiplies again, warpgroups that run in step
leave the tensor cores idle together. With turns, one multiplies while the other does the rest. A
turn lasts from an iteration's last multiplies until the first ones of the next have ended. Passed
sooner, it would let the other's multiplies in among them, and so hold up this one's other work.
"""

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.ops import (
    ARITHMETIC,
    Await,
    Multiply,
    NextSlot,
    OverlappedFor,
    PassTurn,
    Release,
    TakeTurn,
)
from tilebasic.devices.gpu.passes.sequencing import is_asynchronous
from tilebasic.devices.gpu.plan import Plan
from tilebasic.devices.gpu.units import WARPGROUP
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op
from tilebasic.ir.evaluate import SCALAR_OPS

_OWN_WORK = (*SCALAR_OPS, ops.Iota, ops.Broadcast, ops.Reshape, ops.Permute, *ARITHMETIC)
_SCHEDULING = (ops.If, ops.Check, Multiply, Await, NextSlot, Release)


def take_turns(kernel: Kernel, plan: Plan) -> None:
    """In place."""
    if plan.warps != 2 * WARPGROUP or not plan.producer:
        return
    placed: list[Op] = []
    for op in kernel.body.ops:
        if isinstance(op, OverlappedFor) and _split_body(op, plan):
            plan.note(op, "the two warpgroups take turns on the tensor cores")
            placed += [TakeTurn(), op, PassTurn()]
        else:
            placed.append(op)
    kernel.body.ops = placed


def _split_body(loop: OverlappedFor, plan: Plan) -> bool:
    body = loop.body.ops
    multiplies = [place for place, op in enumerate(body) if is_asynchronous(op)]
    waits = [place for place, op in enumerate(body) if isinstance(op, Await)]
    waits = [place for place in waits if multiplies[0] < place < multiplies[-1]]
    if not waits or any(_may_meet_others(op, plan) for op in loop.body.walk()):
        return False
    start = min(place for place in multiplies if place > waits[-1])
    if not _leaves_a_slot(loop, start):
        return False
    body.insert(start, TakeTurn())
    body.insert(waits[0] + 1, PassTurn())
    return True


def _leaves_a_slot(loop: OverlappedFor, start: int) -> bool:
    """Whether the next iteration's tiles can arrive while a warpgroup waits at `start`.

    The one that has the turn needs them before it passes it on.
    """
    rings = [op.ring for op in loop.body.walk() if isinstance(op, NextSlot)]
    held = [op.slot for op in loop.body.ops[start:] if isinstance(op, Release)]
    return all(ring.stages > 1 for ring in rings) and set(held).isdisjoint(loop.body.args)


def _may_meet_others(op: Op, plan: Plan) -> bool:
    """At a barrier a warpgroup could wait for one that is waiting for its turn."""
    if isinstance(op, ops.Reduce):
        folded = layouts.union(layouts.axis_mask(op.args[0].shape, axis) for axis in op.axes)
        return bool(folded & layouts.union(plan.layout(op.args[0]).warps))
    return not isinstance(op, _OWN_WORK + _SCHEDULING)
