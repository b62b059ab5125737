"""Finds the elements that blocks touch, by running only their index arithmetic.

Many blocks run in step, as threads do in a warp: each value is a NumPy array with a leading axis
for them, and branches and loops mask it. What comes from memory is unknown, and so is all that is
computed from it. For `Y(BID \\ 2) = ...` with tiles of 2, blocks 0 to 2 give the offsets
[[0, 1], [0, 1], [2, 3]].
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS, evaluate_op
from tilebasic.ir.hazards.dependence import box_of, indices_of
from tilebasic.ir.threads import ThreadIndex

Lanes = NDArray[Any]  # the leading axis has a row for each runner, or one row for them all
OUTSIDE = np.iinfo(np.int64).min  # in place of the offset of a lane that touches nothing


class Visit(NamedTuple):
    op: ops.Access
    active: Lanes  # which runners are there
    is_certain: bool  # no unknown condition stands in the way


class Footprints:
    """A runner is a block, or in a thread kernel one thread of a block."""

    def __init__(
        self,
        kernel: Kernel,
        setup: Mapping[Value, Lanes],
        blocks: Lanes,
        needed: Collection[Value],
        most_trips: int,
    ) -> None:
        """Only `needed` values are computed. After `most_trips`, a loop's count is unknown."""
        threads = kernel.threads or 1
        self.blocks = np.repeat(blocks, threads)  # each runner's, by its row-major number
        self._threads = np.tile(np.arange(threads, dtype=np.int64), len(blocks))
        self._kernel, self._needed, self._most_trips = kernel, needed, most_trips
        self.known = {value: number[None] for value, number in setup.items()}
        grid = [int(setup[extent]) for extent in kernel.grid]
        self.known.update(zip(kernel.body.args, np.unravel_index(self.blocks, grid), strict=True))

    def visits(self, wanted: Collection[ops.Access]) -> Iterator[Visit]:
        """While one is being looked at, `known` and `offsets` are those of that moment."""
        self._wanted = wanted
        return self._run(self._kernel.body, np.ones(len(self.blocks), bool), True)

    def offsets(self, op: ops.Access) -> Lanes:
        """A row for each runner, in elements. An unknown index counts as 0."""
        view, box, lanes = op.view, box_of(op), indices_of(op)[0].shape
        rank = len(box or lanes)

        def get(value: Value, default: int = 0) -> Lanes:
            found = self.known.get(value, np.full(1, default))
            return found.reshape(found.shape + (1,) * (rank + 1 - found.ndim))

        offsets, inside = get(view.offset), np.array(True)
        for axis, index in enumerate(map(get, indices_of(op))):
            if box:
                index = index + np.arange(box[axis]).reshape((-1,) + (1,) * (rank - axis - 1))
            inside = inside & (index >= 0) & (index < get(view.extents[axis], 1))
            offsets = offsets + index * get(view.strides[axis])
        shape = (len(self.blocks), *(box or lanes))
        return np.broadcast_to(np.where(inside, offsets, OUTSIDE), shape).reshape(shape[0], -1)

    def _set(self, value: Value, lanes: Lanes | None) -> None:
        if lanes is None:
            self.known.pop(value, None)
        else:
            self.known[value] = lanes

    def _run(self, block: Block, active: Lanes, is_certain: bool) -> Iterator[Visit]:
        for op in block.ops:
            if isinstance(op, ops.Access):
                if op in self._wanted and active.any():
                    yield Visit(op, active, is_certain)
            elif isinstance(op, ops.If):
                yield from self._branch(op, active, is_certain)
            elif isinstance(op, ops.For | ops.While):
                matters = any(result in self._needed for result in op.results)
                if matters or any(inner in self._wanted for inner in op.walk()):
                    yield from self._loop(op, active, is_certain)
            elif op.results and op.results[0] in self._needed:
                self._set(op.results[0], self._compute(op))

    def _branch(self, op: ops.If, active: Lanes, is_certain: bool) -> Iterator[Visit]:
        taken = self.known.get(op.condition)
        for side, goes in ((op.then, True), (op.otherwise, False)):
            there = active if taken is None else active & (taken == goes)
            yield from self._run(side, there, is_certain and taken is not None)
        for result, *sides in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
            self._set(result, _select(taken, *map(self.known.get, sides)))

    def _loop(self, op: ops.For | ops.While, active: Lanes, is_certain: bool) -> Iterator[Visit]:
        get, carried = self.known.get, ops.carried_by(op)
        state = [get(before) for before, _, _, _ in carried]
        for trip in range(self._most_trips + 1):
            if isinstance(op, ops.For):
                start, stop = get(op.start), get(op.stop)
                self._set(op.body.args[0], None if start is None else start + trip)
                goes = None if start is None or stop is None else start + trip < stop
            else:
                goes = get(op.body.yields[0] if trip else op.condition)
            if goes is not None and not (active := active & goes).any():
                break
            if goes is None or trip == self._most_trips:
                # One trip with nothing known stands for all the rest.
                for value in op.body.args:
                    self._set(value, None)
                yield from self._run(op.body, active, False)
                state = [None] * len(carried)
                break
            for (_, inside, _, _), lanes in zip(carried, state, strict=True):
                self._set(inside, lanes)
            yield from self._run(op.body, active, is_certain)
            state = [
                _select(active, get(following), old)
                for (_, _, following, _), old in zip(carried, state, strict=True)
            ]
        for result, lanes in zip(op.results, state, strict=True):
            self._set(result, lanes)

    def _compute(self, op: Op) -> Lanes | None:
        if not all(value in self.known for value in op.operands):
            return None
        operands = [self.known[value] for value in op.operands]
        match op:
            case ops.Constant():
                return evaluate_op(op, ())[None]
            case ops.Iota(length):
                return np.arange(length, dtype=np.int64)[None]
            case ThreadIndex(extent, step):
                return self._threads // step % extent
            case ops.Broadcast(source, shape):
                rows = operands[0].reshape(-1, *(source.shape or (1,) * len(shape)))
                return np.broadcast_to(rows, (len(rows), *shape))
            case ops.Reshape(_, shape):
                return operands[0].reshape(-1, *shape)
            case ops.Permute(_, order):
                return operands[0].transpose(0, *(axis + 1 for axis in order))
        return evaluate_op(op, operands) if isinstance(op, SCALAR_OPS) else None


def _select(condition: Lanes | None, yes: Lanes | None, no: Lanes | None) -> Lanes | None:
    if condition is None or yes is None or no is None:
        return None
    return np.where(condition.reshape(-1, *(1,) * (yes.ndim - 1)), yes, no)
