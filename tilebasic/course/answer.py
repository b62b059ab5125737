"""A learner's definitions, cut off from the library and held to a time limit."""

import time
from collections.abc import Callable
from typing import Any

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reports import format_block
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.expressions import suggestion
from tilebasic.evaluator.frame import Frame
from tilebasic.host import flow
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import check_routine, library_files
from tilebasic.host.module import Module
from tilebasic.host.spelling import check_spellings
from tilebasic.ir import ops
from tilebasic.ir.core import Block
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax import ast
from tilebasic.values.core import Routine

_REPEATING = (flow.RepeatLoop, flow.Jump, flow.JumpAndReturn, ast.Return)


class TimeLimitExceeded(TileBasicError):
    pass


class Deadline(Observer):
    """In CPU time, so that a busy machine fails nobody."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = time.process_time() + self._seconds

    def entering(self, run: BlockRun, block: Block) -> None:
        if time.process_time() > self._end:
            loops = (
                op for op in run.execution.kernel.walk() if isinstance(op, ops.For | ops.While)
            )
            around = [op for op in loops if any(inner in op.body.walk() for inner in block.ops[:1])]
            endless = [op for op in around if isinstance(op, ops.While)] or around
            self.check(format_block(run.coordinates), endless[0].span if endless else None)

    def check(self, who: str, span: Span | None) -> None:
        if time.process_time() > self._end:
            raise TimeLimitExceeded(
                f"this takes too long: {who} was still running after {self._seconds:g} s",
                span,
                "see that every loop ends, and that it takes a tile at a time if it can",
            )


class LimitedInterpreter(Interpreter):
    """It cannot run for ever, wait for a key, or end the program that called it."""

    def __init__(self, launcher: Launcher, deadline: Deadline) -> None:
        super().__init__(launcher)
        self.deadline = deadline
        self.iterations = 0  # of loops, and calls of FUNCTIONs and SUBs
        self.statements |= dict.fromkeys((ast.End, ast.Input, ast.Output), _refuse)
        self.statements |= dict.fromkeys((ast.Inspect, ast.Show, ast.Plot), _refuse)
        self._jumps = {kind: self._timed(jump) for kind, jump in self._jumps.items()}

    def _timed(self, jump: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
        def timed(step: flow.Step, activation: Any) -> None:
            self.deadline.check("the host", step.span)
            self.iterations += isinstance(step, _REPEATING)
            jump(step, activation)

        return timed


def _refuse(node: ast.Statement) -> None:
    raise TileBasicError("the grader does not run this statement", hint="take it out")


def load_answer(program: ast.Program, deadline: Deadline, launcher: Launcher) -> Module:
    """Its own definitions and constants. No other statement runs, and nothing is imported."""

    def evaluate(constant: ast.Const, frame: Frame) -> None:
        LimitedInterpreter(launcher, deadline).run((constant,), frame)

    module = Module(lambda key: None, evaluate)
    module.add(program)
    return module


def entry_of(module: Module, program: ast.Program, wanted: ast.Definition) -> Routine:
    """The answer's definition that stands for one of the solution's."""
    name, first_line = wanted.name.text, wanted.span.source.line(wanted.span.line).strip()
    hint = f"keep the starter's first line: {first_line}"
    routine = module.routines.get(wanted.name.key)
    if routine is None:
        close = suggestion(wanted.name.key, module.routines).removeprefix("did you mean ")
        found = f"; is it your {close}" if close else ""
        raise TileBasicError(f"there is no {wanted.words} called {name}{found}", hint=hint)
    node = routine.node
    if node.words != wanted.words:
        message = f"{name} must be a {wanted.words}, not a {node.words}"
        raise TileBasicError(message, node.name.span, hint)
    count = len(wanted.parameters)
    if _roles(node)[:count] != _roles(wanted) or any(
        not p.default for p in node.parameters[count:]
    ):
        raise TileBasicError(f"{name}'s parameters are not the lesson's", node.name.span, hint)
    _refuse_outside_help(routine, program)
    check_spellings(module, ast.Program(program.source, tuple(program.definitions.values())))
    if isinstance(node, ast.Kernel):
        check_routine(routine)
    return routine


def _roles(node: ast.Definition) -> list[tuple[bool, bool]]:
    """A FUNCTION's parameter takes an array whether or not it says so."""
    return [(p.is_out, p.is_array and isinstance(node, ast.Kernel)) for p in node.parameters]


def nodes_used(program: ast.Program, keys: list[str]) -> list[ast.Node]:
    """All of these definitions, and of the definitions and constants that they name."""
    known: dict[str, ast.Node] = {c.name.key: c for c in program.body if isinstance(c, ast.Const)}
    known |= program.definitions
    nodes = list(ast.walk(*(known.pop(key) for key in keys)))
    for node in nodes:
        if isinstance(node, ast.Name) and node.key in known:
            nodes += ast.walk(known.pop(node.key))
    return nodes


def _refuse_outside_help(routine: Routine, program: ast.Program) -> None:
    nodes = nodes_used(program, [routine.node.name.key])
    declared = (getattr(node, "name", None) for node in nodes if not isinstance(node, ast.Expr))
    own = {name.key for name in declared if isinstance(name, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Randomize):  # it would choose the next case's data
            with node.span:
                _refuse(node)
    for name in (node.callee for node in nodes if isinstance(node, ast.Call)):
        if isinstance(name, ast.Name) and name.key not in own and name.key in library_files():
            hint = "write it yourself; the built-ins are all allowed"
            raise TileBasicError(
                f"an answer may not use the library's {name.text}", name.span, hint
            )
