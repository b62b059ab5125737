"""How far a kernel goes along an axis when that axis is enormous.

No test case is large enough to catch every answer that stops early. So this runs a kernel's index
arithmetic alone, with one size set to 2^30 and no memory. It visits the first, the middle and the
last block, and the same three iterations of a long loop. A value that comes from memory, or is
carried through skipped iterations, is unknown, and an unknown index may reach anywhere.

With `TILE X(32)`, the load in `FOR s = 0 TO 6 : acc += X(s) : NEXT` reaches 224 elements. With
`TILES(X, 0) - 1` in place of the 6, it has no limit.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from tilebasic.check.arguments import Origin
from tilebasic.devices.reference.tiles import MEANINGS, Tile
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.watching import WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op, Value
from tilebasic.ir.evaluate import evaluate_setup
from tilebasic.ir.threads import ThreadIndex

_ENORMOUS = 1 << 30
_FAR = _ENORMOUS >> 4  # what gets this far has grown with the size
_LONG_LOOP = 256  # iterations
_MOST_OPS = 50_000

Known = Tile | None


class _OutOfSteps(Exception):
    pass


def reaches(call: KernelCall, extents: Collection[Origin]) -> dict[str, list[float]]:
    """For each array with one of these extents, how many elements each access of it can reach."""
    lowered = WatchedLaunch(call.detached()).recording.lowered
    kernel, numbers = lowered.kernel, call.bind().scalars(lowered)
    scalars = [
        n + _ENORMOUS * (origin in extents)
        for origin, n in zip(lowered.scalars, numbers, strict=True)
    ]
    found: dict[str, list[float]] = {extent.key: [] for extent in extents}
    with suppress(_OutOfSteps), np.errstate(all="ignore"):
        setup = evaluate_setup(kernel, scalars)
        walk = _ReachWalk(dict(setup))
        for sample in range(3):
            walk.thread = _samples(0, kernel.threads)[sample]
            place = [_samples(0, int(setup[extent]))[sample] for extent in kernel.grid]
            walk.block(kernel.body, [np.asarray(at, np.int64) for at in place])
        keys = dict(zip(kernel.arrays, lowered.arrays, strict=True))
        for op, reach in walk.reach.items():
            found.get(keys.get(op.view.array, ""), []).append(math.inf if reach > _FAR else reach)
        return found
    return {key: [math.inf] for key in found}


def _samples(start: int, stop: int) -> tuple[int, int, int]:
    return start, (start + stop) // 2, max(stop - 1, start)


class _ReachWalk:
    def __init__(self, values: dict[Value, Known]) -> None:
        self.reach: dict[ops.Access, float] = {}
        self.thread = 0
        self._values = values
        self._ops = 0

    def block(self, block: Block, args: Sequence[Known]) -> list[Known]:
        self._values.update(zip(block.args, args, strict=True))
        self._ops += len(block.ops) + 1
        if self._ops > _MOST_OPS:
            raise _OutOfSteps
        for op in block.ops:
            results = self._results(op, [self._values[value] for value in op.operands])
            self._values.update(zip(op.results, results or _unknown(op.results), strict=True))
        return [self._values[value] for value in block.yields]

    def _results(self, op: Op, operands: list[Known]) -> Sequence[Known] | None:
        match op:
            case ops.Access():
                self.reach[op] = max(self.reach.get(op, 0), self._furthest(op, operands))
            case ThreadIndex(extent, step):
                return [np.asarray(self.thread // step % extent, np.int64)]
            case ops.For():
                return self._for(op, *operands)
            case ops.While():
                return self._while(op, *operands)
            case ops.If() if operands[0] is not None:
                return self.block(op.then if operands[0] else op.otherwise, ())
            case ops.If():
                self.block(op.then, ())
                self.block(op.otherwise, ())
            case _ if type(op) in MEANINGS:
                known = [x for x in operands if x is not None]
                if len(known) == len(operands):
                    return [MEANINGS[type(op)](op, known)]
        return None

    def _for(self, op: ops.For, start: Known, stop: Known, *inits: Known) -> list[Known] | None:
        if start is None or stop is None:
            self.block(op.body, _unknown(op.body.args))
        elif stop - start > _LONG_LOOP:
            for count in _samples(int(start), int(stop)):
                self.block(op.body, [np.asarray(count, np.int64), *_unknown(inits)])
        else:
            carried = list(inits)
            for count in range(int(start), int(stop)):
                carried = self.block(op.body, [np.asarray(count, np.int64), *carried])
            return carried
        return None

    def _while(self, op: ops.While, again: Known, *inits: Known) -> list[Known] | None:
        carried = list(inits)
        for _ in range(_LONG_LOOP):
            if again is None:
                break
            if not again:
                return carried
            again, *carried = self.block(op.body, carried)
        self.block(op.body, _unknown(inits))
        return None

    def _furthest(self, op: ops.Access, operands: list[Known]) -> float:
        """Along the view's enormous axes. A view that has none may lie anywhere in its array."""
        rank = len(op.view.extents)
        extents, indices = operands[1 : rank + 1], operands[2 * rank + 1 : 3 * rank + 1]
        box = (1,) * rank
        if isinstance(op, ops.Load | ops.Store):
            box = op.shape if isinstance(op, ops.Load) else op.value.shape
        ends = [
            math.inf if index is None else int(index.max()) + length
            for extent, index, length in zip(extents, indices, box, strict=True)
            if extent is not None and extent > _FAR
        ]
        is_shifted = ops.constant_of(op.view.offset) != 0
        return max(ends) if ends and not is_shifted else math.inf


def _unknown(values: Sequence[object]) -> list[Known]:
    return [None] * len(values)
