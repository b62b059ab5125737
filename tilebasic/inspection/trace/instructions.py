"""Counts of what a thread kernel's warps execute, which are the same on every machine.

An instruction here is an op of the IR. A warp issues it if any of its threads is active, so a warp
whose threads take both sides of an IF pays for both.

`Timeline` models one warp that has its SM to itself. It issues in order, and a load does not hold
it up until the value is used. So a load, its use and 100 more ops take 400 + 404 cycles, but with
the 100 ops before the use they take 408.
"""

from typing import NamedTuple

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.threads import ThreadsRun
from tilebasic.ir import ops, threads
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.threads import WARP, OwnArray

OP_CYCLES, LOAD_CYCLES = 4, 400
# An H100's SM. CUDA reserves some shared memory for each block, and allocates it in units.
SM_WARPS, _SM_BLOCKS, _SM_SHARED, _RESERVED, _UNIT = 64, 32, 228 * 1024, 1024, 128

_Control = ops.If | ops.For | ops.While


class Issue(NamedTuple):
    """All these counts, for one launch."""

    issued: int
    executed: int
    cycles: int
    resident: int

    @property
    def occupancy(self) -> float:
        return self.resident / SM_WARPS

    def lines(self) -> list[str]:
        share = f"{self.executed / (self.issued * WARP or 1):.0%} of their lanes active"
        return [
            f"Warps issue {self.issued:,} instructions, with {share}",
            f"A warp of the longest block, alone on an SM, takes about {self.cycles:,} cycles",
            f"Occupancy on an H100, registers aside: {self.resident} of {SM_WARPS} warps",
        ]


def resident_warps(kernel: Kernel) -> int:
    """How many fit on an SM at once, if registers are no limit."""
    arrays = {op.array for op in kernel.walk() if isinstance(op, threads.Declare)}
    shared = sum(array.size * array.dtype.size for array in arrays if array.is_shared)
    warps, taken = -(-kernel.threads // WARP), -(-shared // _UNIT) * _UNIT + _RESERVED
    return warps * min(SM_WARPS // warps, _SM_BLOCKS, _SM_SHARED // taken)


class Instructions(Observer):
    def __init__(self) -> None:
        self.issued = 0  # by warps
        self.executed = 0  # by threads

    def entering(self, run: BlockRun, block: Block) -> None:
        assert isinstance(run, ThreadsRun)
        active = np.flatnonzero(run.active)
        count = sum(not isinstance(op, ops.Constant) for op in block.ops)
        self.issued += count * np.unique(active // WARP).size
        self.executed += count * active.size


class Timeline(Observer):
    def __init__(self, kernel: Kernel) -> None:
        self.cycles = 0  # of the longest block
        self._now = 0
        self._ready: dict[Value, int] = {}
        self._yielded: dict[Op, list[int]] = {}  # when the results of an open IF or loop are ready
        self._owners: dict[Block, _Control] = {}
        for op in kernel.walk():
            if isinstance(op, _Control):
                blocks = (op.then, op.otherwise) if isinstance(op, ops.If) else (op.body,)
                self._owners |= dict.fromkeys(blocks, op)

    def started(self, run: BlockRun) -> None:
        self._now, self._ready = 0, {}

    def entering(self, run: BlockRun, block: Block) -> None:
        if op := self._owners.get(block):
            carried = 0 if isinstance(op, ops.If) else len(op.results)
            self._wait(*op.operands[: len(op.operands) - carried])
            self._ready.update(zip(block.args[::-1], self._results(op)[::-1], strict=False))

    def leaving(self, run: BlockRun, block: Block) -> None:
        if op := self._owners.get(block):
            first = len(block.yields) - len(op.results)
            self._wait(*block.yields[:first])  # a WHILE's condition
            times = [self._ready.get(value, 0) for value in block.yields[first:]]
            is_branch = isinstance(op, ops.If)  # of which both sides may run
            self._yielded[op] = list(map(max, times, self._results(op))) if is_branch else times

    def ran(self, run: BlockRun, op: Op) -> None:
        if isinstance(op, _Control):
            self._ready.update(zip(op.results, self._results(op), strict=True))
            self._yielded.pop(op, None)
        elif not isinstance(op, ops.Constant):
            self._wait(*op.operands)
            if isinstance(op, ops.Access) and not isinstance(op.view.array, OwnArray):
                self._ready |= dict.fromkeys(op.results, self._now + LOAD_CYCLES)
            self._now += OP_CYCLES

    def finished(self, run: BlockRun) -> None:
        self.cycles = max(self.cycles, self._now)

    def _wait(self, *values: Value) -> None:
        self._now = max([self._now, *(self._ready.get(value, 0) for value in values)])

    def _results(self, op: _Control) -> list[int]:
        """When they would be ready if the op ended now."""
        if op in self._yielded:
            return self._yielded[op]
        if isinstance(op, ops.If):
            return [0] * len(op.results)
        return [self._ready.get(x, 0) for x in op.operands[len(op.operands) - len(op.results) :]]
