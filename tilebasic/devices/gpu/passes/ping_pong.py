"""Ping-pong: makes two warpgroups alternate on the tensor cores.

Where a loop multiplies, works on the product and multiplies again, warpgroups that run in step
leave the tensor cores idle together. With ping-pong, one multiplies while the other does the rest:

    first warpgroup      PV  QK | softmax    | PV  QK | softmax
    second warpgroup    softmax | PV  QK     | softmax | PV  QK

A warpgroup has the tensor cores from an iteration's last multiplies until the first ones of the
next have ended. If it signalled sooner, the other's multiplies would hold up its own other work.
"""

from tilebasic.devices.gpu.ops import (
    Await,
    Barrier,
    NextSlot,
    OverlappedFor,
    PingPongSignal,
    PingPongWait,
    Release,
    is_wgmma,
)
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.devices.gpu.scratch import scratch_bytes
from tilebasic.devices.gpu.units import WARPGROUP
from tilebasic.ir import ops
from tilebasic.ir.core import Op
from tilebasic.ir.rewrite import written_groups


def ping_pong(kernel: ScheduledKernel) -> ScheduledKernel:
    if kernel.warps != 2 * WARPGROUP or not kernel.producer:
        return kernel
    for block in reversed(kernel.body.all_blocks()):
        placed: list[Op] = []
        for op in block.ops:
            if isinstance(op, OverlappedFor) and _split_body(op, kernel):
                kernel.note(op, "the two warpgroups play ping-pong on the tensor cores")
                placed += [PingPongWait(span=op.span), op, PingPongSignal(span=op.span)]
            else:
                placed.append(op)
        block.ops = placed
    return kernel


def _split_body(loop: OverlappedFor, kernel: ScheduledKernel) -> bool:
    body, written = loop.body.ops, written_groups(kernel)
    multiplies = [place for place, op in enumerate(body) if is_wgmma(op)]
    waits = [place for place, op in enumerate(body) if isinstance(op, Await)]
    waits = [place for place in waits if multiplies[0] < place < multiplies[-1]]
    # At a barrier, a warpgroup could wait for one that is waiting for the tensor cores.
    meets = any(
        isinstance(op, Barrier | ops.For | ops.While) or scratch_bytes(op, kernel, written)
        for op in loop.body.walk()
    )
    if not waits or meets:
        return False
    start = min(place for place in multiplies if place > waits[-1])
    if not _leaves_a_slot(loop, start):
        return False
    body.insert(start, PingPongWait(span=loop.span))
    body.insert(waits[0] + 1, PingPongSignal(span=loop.span))
    return True


def _leaves_a_slot(loop: OverlappedFor, start: int) -> bool:
    """Whether the next iteration's tiles can arrive while a warpgroup waits at `start`.

    The one that has the tensor cores needs them before it signals.
    """
    rings = [op.ring for op in loop.body.walk() if isinstance(op, NextSlot)]
    held = [op.slot for op in loop.body.ops[start:] if isinstance(op, Release)]
    return all(ring.stages > 1 for ring in rings) and set(held).isdisjoint(loop.body.args)
