"""The choices that Tile IR leaves to us: its hints, and the order in which blocks start."""

import math
from itertools import permutations
from typing import NamedTuple

from tilebasic.devices.tileir.scaled import MxMma
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel
from tilebasic.ir.deadcode import axes_behind

_WARP = 32
_LANES_PER_THREAD = 32
_LARGE_TILE = 1024  # which gives each thread of eight warps a vector of four
_LARGE_PRODUCT = 128 * 128  # lanes of accumulators, which four warps cannot hold with the rest
BAND = 8


class BlockOrder(NamedTuple):
    reversed_axis: int | None = None  # work grows along it, so its far end goes first
    # Blocks that run together share loads if they form a patch: `BAND` rows of these two axes.
    banded: tuple[int, int] | None = None


def choose_hints(kernel: Kernel) -> dict[str, int]:
    products = [op.result.size for op in kernel.walk() if isinstance(op, ops.Mma | MxMma)]
    largest = max((x.size for op in kernel.walk() for x in op.results), default=1)
    if kernel.hints.warps:
        warps = kernel.hints.warps
    elif products:
        warps = 8 if sum(products) > _LARGE_PRODUCT else 4
    else:
        warps = max(largest // (_WARP * _LANES_PER_THREAD), 8 if largest >= _LARGE_TILE else 4)
    hints = {"num_worker_warps_per_cta": 1 << int(math.log2(min(warps, 32)))}
    if kernel.hints.occupancy:
        hints["occupancy"] = min(kernel.hints.occupancy, 32)
    return hints


def order_blocks(kernel: Kernel) -> BlockOrder:
    loops = [
        loop
        for loop in kernel.walk()
        if isinstance(loop, ops.For) and any(isinstance(op, ops.Mma | MxMma) for op in loop.walk())
    ]
    if steering := axes_behind(kernel, [], [loop.stop for loop in loops]):
        return BlockOrder(reversed_axis=max(steering))
    loads = (op for loop in loops for op in loop.walk() if isinstance(op, ops.Access))
    moves = [axes_behind(kernel, [], load.operands) for load in loads]
    crossed = (
        (a, b)
        for a, b in permutations(range(len(kernel.grid)), 2)
        if any(a in m and b not in m for m in moves) and any(b in m and a not in m for m in moves)
    )
    return BlockOrder(banded=next(crossed, None))
