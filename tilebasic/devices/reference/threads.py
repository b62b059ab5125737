"""Runs a thread kernel's block: all its threads at once, with those that are elsewhere masked.

A value is an array with an element for each thread, or a scalar if they all have the same.
`IF TID < 2 THEN x = 1` runs its side with threads 0 and 1 active, and then merges x by that mask.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tilebasic.devices.base import ArrayRef
from tilebasic.devices.reference.execution import BlockRun, LaunchState, Observer, Steps
from tilebasic.devices.reference.memory import Buffer, Footprint, Window
from tilebasic.devices.reference.tiles import Tile
from tilebasic.devices.reports import PRINT_LIMIT, check_failure
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops, threads
from tilebasic.ir.core import ArrayMemory, Op, Shape
from tilebasic.ir.threads import WARP, OwnArray
from tilebasic.ir.verifier import MalformedIR
from tilebasic.semantics.dtypes import BOOL


class ThreadsRun(BlockRun):
    def __init__(self, execution: LaunchState, coordinates: Shape) -> None:
        super().__init__(execution, coordinates)
        self.numbers = np.arange(execution.kernel.threads, dtype=np.int64)
        self.active = np.ones(self.numbers.size, bool)  # the threads that run the current op
        self.buffers: dict[ArrayMemory, Buffer] = dict(execution.buffers)
        self._prints: list[tuple[int, ops.Print, list[Tile]]] = []

    def steps(self) -> Iterator[Op]:
        try:
            yield from super().steps()
        finally:
            self._write_prints()

    def each(self, value: Tile) -> Tile:
        return value if value.ndim else np.broadcast_to(value, self.numbers.shape)

    # ------------------------------------------------------------ control

    def _control(self, op: Op, operands: list[Tile], observers: Sequence[Observer]) -> Steps:
        outer = self.active
        try:
            if isinstance(op, ops.If):
                return (yield from self._branch(op, operands[0], observers))
            assert isinstance(op, ops.For | ops.While)
            return (yield from self._loop(op, operands, observers))
        finally:
            self.active = outer

    def _branch(self, op: ops.If, condition: Tile, observers: Sequence[Observer]) -> Steps:
        outer, sides = self.active, []
        for block, taken in ((op.then, condition), (op.otherwise, ~condition)):
            self.active = outer & taken
            if self.active.any():
                sides.append((yield from self.steps_of(block, (), observers)))
        return _merged(condition, *sides) if len(sides) > 1 else sides[0]

    def _loop(
        self, op: ops.For | ops.While, operands: list[Tile], observers: Sequence[Observer]
    ) -> Steps:
        entered = np.count_nonzero(self.active)
        if isinstance(op, ops.For):
            count, stop, *carried = operands
            again = count < stop
        else:
            again, *carried = operands
        self.active = self.active & again
        while running := np.count_nonzero(self.active):
            if isinstance(op, ops.For):
                after = yield from self.steps_of(op.body, [count, *carried], observers)
                count = np.asarray(count + (self.active if count.ndim else 1))
                again = count < stop
            else:
                again, *after = yield from self.steps_of(op.body, carried, observers)
            carried = after if running == entered else _merged(self.active, after, carried)
            self.active = self.active & again
        return carried

    # ------------------------------------------------------------ ops

    def _perform(self, op: Op, operands: list[Tile]) -> list[Tile]:
        match op:
            case threads.ThreadIndex(extent, step):
                return [self.numbers // step % extent]
            case threads.Shuffle():
                return [self._shuffle(op, *map(self.each, operands))]
            case threads.Declare(array):
                self._declare(array)
            case threads.Sync():
                self._sync(op)
            case ops.Print():
                self._print(op, list(map(self.each, operands)))
            case _:
                return super()._perform(op, operands)
        return []

    def _check(self, op: ops.Check, condition: Tile, *values: Tile) -> None:
        failing = self.active & ~condition
        if failing.any():
            own = (np.asarray(self.each(value)[failing.argmax()]) for value in values)
            raise check_failure(self.execution.kernel, op, own, self.coordinates)

    def failure(self, op: threads.Meeting, *numbers: int) -> TileBasicError:
        check = threads.missed(op, self.numbers.size)
        return check_failure(
            self.execution.kernel, check, map(np.asarray, numbers), self.coordinates
        )

    def _sync(self, op: threads.Sync) -> None:
        self._write_prints()
        excused = [observer.syncing(self, op) for observer in self.execution.observers]
        if not self.active.all() and not any(excused):
            raise self.failure(op, int(self.active.sum()))

    def _shuffle(self, op: threads.Shuffle, value: Tile, lane: Tile) -> Tile:
        sources = np.where(self.active, self.numbers // WARP * WARP + lane, self.numbers)
        is_missing = self.active & ~np.pad(self.active, (0, WARP))[sources]
        if is_missing.any():
            thread = int(is_missing.argmax())
            raise self.failure(op, thread, lane[thread])
        return value[sources]

    def _print(self, op: ops.Print, values: list[Tile]) -> None:
        if not self.execution.transcript.is_cut:
            self._prints += [
                (thread, op, values) for thread in np.flatnonzero(self.active).tolist()
            ]
        if len(self._prints) > PRINT_LIMIT:
            self._write_prints()

    def _write_prints(self) -> None:
        """From one SYNC to the next, each thread's PRINTs come together."""
        for thread, op, values in sorted(self._prints, key=lambda record: record[0]):
            self.execution.transcript.add(op, (np.asarray(value[thread]) for value in values))
        self._prints = []

    # ------------------------------------------------------------ memory

    def _declare(self, array: OwnArray) -> None:
        if array not in self.buffers:
            count = array.size * (1 if array.is_shared else self.numbers.size)
            # All ones is NaN or -1, so that counting on shared memory to start as zeros shows.
            memory = np.full(count * array.dtype.size, 1 if array.dtype is BOOL else 255, np.uint8)
            where = ArrayRef(memory.ctypes.data, array.dtype, (count,), (1,), memory)
            self.buffers[array] = Buffer(where)
        if not array.is_shared:
            self.buffers[array].elements.reshape(self.numbers.size, array.size)[self.active] = 0

    def _access(self, op: ops.Access, operands: list[Tile]) -> list[Tile]:
        array, rank = op.view.array, len(op.view.extents)
        buffer = self.buffers[array]
        lanes = self._lanes(array, operands[0], operands[1 : 3 * rank + 1])
        if not isinstance(array, OwnArray):
            self._tell_access(op, buffer, lanes)
        elif array.is_shared:
            for observer in self.execution.observers:
                observer.sharing(self, op, buffer, lanes)
        window, rest = Window(buffer, 0, (), ()), list(map(self.each, operands[3 * rank + 1 :]))
        return window.access(op, lanes, rest)

    def _lanes(self, array: ArrayMemory, offset: Tile, parts: list[Tile]) -> Footprint:
        """`parts` are the view's extents, its strides, and the indices."""
        buffer, rank = self.buffers[array], len(parts) // 3
        inside, places = self.active, self.each(offset) + buffer.first
        if isinstance(array, OwnArray) and not array.is_shared:
            places += self.numbers * array.size
        for axis in range(rank):
            extent, stride, index = parts[axis::rank]
            inside = inside & (index >= 0) & (index < extent)
            places += self.each(index) * stride
        places = places[inside]
        if places.size and not 0 <= places.min() <= places.max() < buffer.elements.size:
            raise MalformedIR("a view reaches outside its array")
        return Footprint(inside, places)


def _merged(condition: Tile, chosen: list[Tile], others: list[Tile]) -> list[Tile]:
    return [np.where(condition, *pair) for pair in zip(chosen, others, strict=True)]
