"""Follows a kernel's IFs and loops in a paused block, and stops before each statement.

Threads run in lockstep. Where they diverge, some are set aside until the paths reconverge. For
`IF TID < 3 THEN a = 1 ELSE a = 2`, threads 0 to 2 run the first branch, then the others run the
second, and then the two values of `a` are merged by thread.
"""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tilebasic.check import names
from tilebasic.errors import Span, TileBasicError
from tilebasic.inspection.enter.block import PausedBlock, ThreadPath
from tilebasic.inspection.enter.threads import Mask
from tilebasic.operations import operators
from tilebasic.semantics.dtypes import I64
from tilebasic.syntax import ast
from tilebasic.values.core import dtype_of

T = TypeVar("T")


class Stop(NamedTuple):
    """What is about to run."""

    span: Span
    is_repeat: bool = False  # a loop has come round to it
    failure: BaseException | None = None  # it has just been tried


class Listener(Protocol):
    """Is told of each thing once it is done."""

    def performed(self, node: ast.Statement) -> None: ...

    def tested(self, holds: Mask) -> None: ...

    def counted(self, counter: ast.Name, goes_on: Mask) -> None: ...


class Walk:
    def __init__(self, block: PausedBlock, listener: Listener) -> None:
        self._block, self._listener = block, listener
        # For the kernel and each open loop, the threads that have left it.
        self._left: list[tuple[str, list[ThreadPath]]] = [("KERNEL", [])]

    def stops(self) -> Iterator[Stop]:
        yield from self._statements(self._block.routine.node.body)
        self._block.resume(self._left.pop()[1])

    def _attempt(self, stop: Stop, action: Callable[[], T]) -> Generator[Stop, None, T]:
        """Pauses before the action, and again for as long as it fails."""
        while True:
            yield stop
            try:
                return action()
            except TileBasicError as error:
                stop = stop._replace(failure=error.at(stop.span))
            except KeyboardInterrupt as interruption:
                stop = stop._replace(failure=interruption)

    def _statements(self, body: ast.Block) -> Iterator[Stop]:
        block = self._block
        for node in body:
            if not block.active.any():
                return
            match node:
                case ast.Label():
                    pass
                case ast.If():
                    yield from self._if(node)
                case ast.For() | ast.While():
                    yield from self._loop(node)
                case ast.Exit() | ast.Continue() | ast.Return():
                    yield Stop(node.span)
                    word = "KERNEL" if isinstance(node, ast.Return) else node.kind
                    word = f"CONTINUE {word}" if isinstance(node, ast.Continue) else word
                    left = next(paths for kind, paths in reversed(self._left) if kind == word)
                    left += block.set_aside(block.active)
                case _:
                    yield from self._attempt(Stop(node.span), partial(self._perform, node))

    def _perform(self, node: ast.Statement) -> None:
        self._block.perform(node)
        self._listener.performed(node)

    def _if(self, node: ast.If) -> Iterator[Stop]:
        block, ends = self._block, []
        for branch in node.branches:
            test = branch.condition
            holds = yield from self._attempt(Stop(test.span), partial(self._holds, test))
            others = block.set_aside(~holds)
            yield from self._statements(branch.body)
            ends += block.set_aside(block.active)
            block.resume(others)
            if not others:
                break
        yield from self._statements(node.otherwise)
        block.resume(ends)
        self._widen(node)

    def _loop(self, node: ast.For | ast.While) -> Iterator[Stop]:
        block, left, is_repeat = self._block, list[ThreadPath](), False
        self._left.append((type(node).__name__.upper(), left))
        if isinstance(node, ast.For):
            test = self._counting(node)
        else:
            test = partial(self._holds, node.condition)
        while block.active.any():
            self._widen(node)
            goes_on = yield from self._attempt(Stop(node.span, is_repeat), test)
            left += block.set_aside(~goes_on)
            self._left.append((f"CONTINUE {type(node).__name__.upper()}", []))
            yield from self._statements(node.body)
            block.resume(self._left.pop()[1])
            is_repeat = True
        self._left.pop()
        block.resume(left)
        self._widen(node)

    def _widen(self, node: ast.Statement) -> None:
        outcome = self._block.outcomes.get(node)
        counter = node.counter.key if isinstance(node, ast.For) else None
        if outcome and self._block.active.any():
            for key in names.assigned(node).keys() - {counter}:
                self._block.widen(key, outcome.after.get(key))

    def _holds(self, condition: ast.Expr) -> Mask:
        block = self._block
        answer = block.data(block.lower(lambda: block.evaluator.condition(condition)))
        holds: Mask = block.active & answer
        self._listener.tested(holds)
        return holds

    def _counting(self, node: ast.For) -> Callable[[], Mask]:
        """Each call moves the counter to its next value, and says where that is in range."""
        block, bounds = self._block, list[Any]()
        b, evaluator = block.builder, block.evaluator

        def move() -> Any:
            if bounds:
                counter = operators.binary(b, "+", evaluator.evaluate(node.counter), bounds[1])
                stop, step = bounds
            else:
                counter = evaluator.scalar(node.start, "FOR's start")
                stop = evaluator.scalar(node.stop, "FOR's end")
                step = evaluator.scalar(node.step, "STEP") if node.step else 1
                b.check(operators.binary(b, "<>", step, 0), ("STEP 0 would never end",))
                if not (dtype_of(counter).is_float or dtype_of(step).is_float):
                    counter = b.convert(counter, I64)
            evaluator.bind(node.counter, counter)
            counter = evaluator.evaluate(node.counter)
            up, down = (operators.binary(b, op, b.data(counter), stop) for op in ("<=", ">="))
            return b.index("select", operators.binary(b, ">", step, 0), up, down), stop, step

        def test() -> Mask:
            is_in_range, *bounds[:] = block.lower(move)
            block.keep(tuple(bounds))
            goes_on: Mask = block.active & np.asarray(block.data(is_in_range))
            self._listener.counted(node.counter, goes_on)
            return goes_on

        return test
