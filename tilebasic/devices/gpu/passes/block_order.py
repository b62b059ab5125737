"""Orders the blocks so that those which run together share what they load."""

import math
from dataclasses import replace
from itertools import permutations

from tilebasic.devices.gpu.addressing import shape_of
from tilebasic.devices.gpu.ops import Engine, Fetch, LoadShared
from tilebasic.devices.gpu.passes.dependences import Loop, in_loops
from tilebasic.devices.gpu.scheduled import BlockOrder, ScheduledKernel
from tilebasic.devices.gpu.units import WARPGROUP
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel
from tilebasic.ir.deadcode import axes_behind, needed_by

_LEAST_BYTES = 8192  # that a CUDA block should move
_MOST_REPEATS = 16


def order_blocks(kernel: ScheduledKernel) -> ScheduledKernel:
    fetches = {op: loops for op, loops in in_loops(kernel.body) if isinstance(op, Fetch)}
    repeated = [fetch for fetch, loops in fetches.items() if loops]
    produced = [fetch for fetch in fetches if fetch.engine is not Engine.CONSUMERS]
    if not fetches:
        return replace(kernel, order=BlockOrder(column_major=_is_column_major(kernel)))
    return replace(kernel, order=_order(kernel, repeated, produced))


def _is_column_major(kernel: Kernel) -> bool:
    """Whether it is the grid's first axis that moves every box along memory, as in Fortran."""
    every = list(kernel.walk())
    if len(kernel.grid) < 2 or any(isinstance(op, ops.While) for op in every):
        return False  # a WHILE may be waiting for an earlier block
    starts = [
        start
        for op in every
        if isinstance(op, ops.Load | ops.Store) and len(op.origin) > 1
        for start, stride in zip(op.origin, op.view.strides, strict=True)
        if ops.constant_of(stride) == 1
    ]
    return axes_behind(kernel, [], starts) == {0}


def choose_persistence(kernel: ScheduledKernel) -> ScheduledKernel:
    """A producer can load for its next block early, if its CUDA block stays on the SM.

    But work that nobody can foresee is shared out better by the GPU itself, as blocks end. That
    costs nothing if a second block on the SM hides each one's start.
    """
    is_small = kernel.warps <= WARPGROUP and 2 * kernel.shared_bytes <= kernel.target.shared_bytes
    if kernel.order.follows_data and is_small:
        return replace(kernel, order=BlockOrder())
    return replace(kernel, is_persistent=bool(kernel.producer))


def count_repeats(kernel: ScheduledKernel) -> int:
    """An H200 starts a CUDA block every 1.2 ns, in which time its memory moves some 5 KB."""
    if kernel.threads or kernel.producer or any(isinstance(op, Loop) for op in kernel.walk()):
        return 1
    accesses = (op for op in kernel.walk() if isinstance(op, ops.Access))
    moved = sum(math.prod(shape_of(op)) * op.view.array.dtype.size for op in accesses)
    return min(-(-_LEAST_BYTES // max(moved, 1)), _MOST_REPEATS)


def _order(kernel: Kernel, repeated: list[Fetch], produced: list[Fetch]) -> BlockOrder:
    needed = needed_by(kernel, [*repeated, *produced])
    control = [op for op in kernel.walk() if op in needed and isinstance(op, ops.For | ops.If)]
    steering = axes_behind(kernel, list(control), [])
    if steering and produced:
        follows_data = any(isinstance(op, ops.Access) for op in needed_by(kernel, control))
        return BlockOrder(uneven_axis=max(steering), follows_data=follows_data)

    axes = [axis for axis, extent in enumerate(kernel.grid) if ops.constant_of(extent) != 1]
    moves = {fetch: axes_behind(kernel, [fetch], []) for fetch in repeated}

    def shared_along(axis: int) -> int:
        return sum(fetch.layout.size for fetch in repeated if axis not in moves[fetch])

    crossed = [
        (a, b)
        for a, b in permutations(axes, 2)
        if any(a in m and b not in m for m in moves.values())
        and any(b in m and a not in m for m in moves.values())
    ]
    banded = max(crossed, key=lambda pair: shared_along(pair[0]), default=None)
    best = banded[0] if banded else max(axes, key=shared_along, default=None)
    pays = best is not None and any(
        best not in moves[f] for f in repeated if f.engine is Engine.TMA
    )
    # Blocks that share loads wait for each other, which is dear if their loops wait for memory.
    looped = (op for op, loops in in_loops(kernel.body) if loops and not isinstance(op, Fetch))
    is_steady = not any(isinstance(op, ops.Access | LoadShared) for op in looped)
    # Their producers meet behind a fence, which would wait for all the cp.async under way.
    is_steady &= not any(fetch.engine is Engine.PRODUCER for fetch in repeated)
    return BlockOrder(banded, best if pays and is_steady else None)
