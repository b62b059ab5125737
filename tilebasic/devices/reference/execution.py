"""Runs a block, one op at a time, so that a debugger can watch it or pause it."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from functools import partial

import numpy as np

from tilebasic.devices.base import ArrayRef
from tilebasic.devices.reference import folds
from tilebasic.devices.reference.memory import Buffer, Footprint, Window
from tilebasic.devices.reference.tiles import MEANINGS, Tile
from tilebasic.devices.reports import Transcript, check_failure
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Number, Op, Shape, Value
from tilebasic.ir.evaluate import evaluate_setup

# Yields each op just before running it, and returns what the block yields.
Steps = Generator[Op, None, list[Tile]]


class Observer:
    """Is told what a launch does. The ops inside a combiner are not shown."""

    def started(self, run: "BlockRun") -> None:
        """A block is about to run its first op."""

    def entering(self, run: "BlockRun", block: Block) -> None:
        """The kernel's body, a side of an IF or an iteration starts, and its arguments are set."""

    def leaving(self, run: "BlockRun", block: Block) -> None:
        """It has ended, and what it yields is in `run.values`."""

    def accessing(self, run: "BlockRun", op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        """The op is about to read or write these lanes."""

    def ran(self, run: "BlockRun", op: Op) -> None:
        """The op's results are now in `run.values`."""

    def sharing(self, run: "BlockRun", op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        """As `accessing`, for a thread kernel's SHARED array. A lane is a thread."""

    def syncing(self, run: "BlockRun", op: Op) -> bool:
        """Threads are at a SYNC. True lets the block go on even if some are not there."""
        return False

    def finished(self, run: "BlockRun") -> None:
        """A block has run its last op."""


class LaunchState:
    """What the blocks of one launch share."""

    def __init__(
        self,
        kernel: Kernel,
        arrays: Sequence[ArrayRef],
        scalars: Sequence[Number],
        observers: Sequence[Observer] = (),
    ) -> None:
        self.kernel = kernel
        self.observers = observers
        self.buffers = dict(zip(kernel.arrays, map(Buffer, arrays), strict=True))
        self.setup = evaluate_setup(kernel, scalars)
        self.grid = tuple(int(self.setup[extent]) for extent in kernel.grid)
        self.transcript = Transcript()
        self.operands = {op: op.operands for op in kernel.body.walk()}


class BlockRun:
    """One block of a launch, and the values that it has computed so far."""

    def __init__(self, execution: LaunchState, coordinates: Shape) -> None:
        self.execution = execution
        self.coordinates = coordinates
        self.values: dict[Value, Tile] = dict(execution.setup)

    def steps(self) -> Iterator[Op]:
        observers = self.execution.observers
        for observer in observers:
            observer.started(self)
        coordinates = [np.asarray(at, np.int64) for at in self.coordinates]
        yield from self.steps_of(self.execution.kernel.body, coordinates, observers)
        for observer in observers:
            observer.finished(self)

    def steps_of(self, block: Block, args: Sequence[Tile], observers: Sequence[Observer]) -> Steps:
        values, operands_of = self.values, self.execution.operands
        values.update(zip(block.args, args, strict=True))
        for observer in observers:
            observer.entering(self, block)
        for op in block.ops:
            yield op
            operands = [values[operand] for operand in operands_of.get(op) or op.operands]
            if meaning := MEANINGS.get(type(op)):
                values[op.results[0]] = meaning(op, operands)
            elif isinstance(op, ops.For | ops.While | ops.If):
                results = yield from self._control(op, operands, observers)
                values.update(zip(op.results, results, strict=True))
            else:
                values.update(zip(op.results, self._perform(op, operands), strict=True))
            for observer in observers:
                observer.ran(self, op)
        for observer in observers:
            observer.leaving(self, block)
        return [values[value] for value in block.yields]

    def _control(self, op: Op, operands: list[Tile], observers: Sequence[Observer]) -> Steps:
        if isinstance(op, ops.If):
            return (
                yield from self.steps_of(op.then if operands[0] else op.otherwise, (), observers)
            )
        if isinstance(op, ops.For):
            start, stop, *carried = operands
            for count in range(int(start), int(stop)):
                args = [np.asarray(count, np.int64), *carried]
                carried = yield from self.steps_of(op.body, args, observers)
            return carried
        assert isinstance(op, ops.While)
        condition, *carried = operands
        while condition:
            condition, *carried = yield from self.steps_of(op.body, carried, observers)
        return carried

    def _perform(self, op: Op, operands: list[Tile]) -> list[Tile]:
        match op:
            case ops.Access():
                return self._access(op, operands)
            case ops.Reduce(_, axes, combine):
                return folds.reduce(operands, axes, self.combiner(combine))
            case ops.Scan(_, axis, combine):
                return folds.scan(operands, axis, self.combiner(combine))
            case ops.Print():
                self.execution.transcript.add(op, operands)
            case ops.Check():
                self._check(op, *operands)
            case _:
                raise TypeError(f"{op} has no meaning")
        return []

    def combiner(self, combine: str | Block) -> str | folds.Combiner:
        if isinstance(combine, str):
            return combine
        return folds.combiner_of(combine, self.values, partial(self._run_unobserved, combine))

    def _run_unobserved(self, block: Block, args: Sequence[Tile]) -> list[Tile]:
        deque(self.steps_of(block, args, ()), maxlen=0)
        return [self.values[value] for value in block.yields]

    def _check(self, op: ops.Check, condition: Tile, *values: Tile) -> None:
        if not condition.all():
            lane = np.unravel_index(condition.argmin(), condition.shape) if condition.ndim else ()
            failing = (np.asarray(value[lane]) if value.ndim else value for value in values)
            raise check_failure(self.execution.kernel, op, failing, self.coordinates)

    def _access(self, op: ops.Access, operands: list[Tile]) -> list[Tile]:
        rank, buffer = len(op.view.extents), self.execution.buffers[op.view.array]
        offset, *layout = map(int, operands[: 2 * rank + 1])
        window = Window(buffer, offset, layout[:rank], layout[rank:])
        indices, rest = operands[2 * rank + 1 : 3 * rank + 1], operands[3 * rank + 1 :]
        if isinstance(op, ops.Load | ops.Store):
            origin = list(map(int, indices))
            shape = op.shape if isinstance(op, ops.Load) else op.value.shape
            if self.execution.observers:
                self._tell_access(op, buffer, window.box_lanes(origin, shape))
            if isinstance(op, ops.Load):
                return [window.load(origin, shape, rest[-1])]
            window.store(origin, *rest)
            return []
        lanes = window.lanes(indices)
        self._tell_access(op, buffer, lanes)
        return window.access(op, lanes, rest)

    def _tell_access(self, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        for observer in self.execution.observers:
            observer.accessing(self, op, buffer, lanes)
