"""Runs host statements. Expressions and assignments are the evaluator's, as they are in kernels."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.check.names import has_another_end
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.calls import called_from
from tilebasic.evaluator.frame import Frame
from tilebasic.evaluator.statements import Evaluator
from tilebasic.host import flow
from tilebasic.host.builder import HostBuilder
from tilebasic.host.flow import MAX_CALLS
from tilebasic.host.jit import body as jit
from tilebasic.host.jit.body import Activation, Body, Restore, body_of
from tilebasic.host.jit.profile import Profile
from tilebasic.host.jit.shortcuts import MATHS
from tilebasic.host.jit.views import Views
from tilebasic.host.module import Module, PythonRoutine
from tilebasic.host.ports import Ports
from tilebasic.host.statements import HostStatements
from tilebasic.host.writes import refuse_lost_writes
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import flatten
from tilebasic.runtime.launcher import INTERPRET, Launcher, as_result, form_of
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import Caller
from tilebasic.runtime.purity import EFFECTS, acts
from tilebasic.runtime.stack import deep_stack
from tilebasic.semantics.formatting import format_value
from tilebasic.syntax import ast
from tilebasic.values.core import Routine, Term, describe

if TYPE_CHECKING:
    from tilebasic.host.backward.tape import GradientTape
    from tilebasic.runtime.recorder import Recorder

_T = TypeVar("_T")

# For the statements that look inside, by their word: DEBUG, TRACE, SHOW...
Handlers = Mapping[str, Callable[["Interpreter", Any], None]]


class Ended(Exception):
    """END or STOP has run."""


class _Watch(NamedTuple):
    frame: Frame
    profile: Profile
    handed: Mapping[ast.Node, Term | None]


class Interpreter(Evaluator):
    builder: HostBuilder
    refuses_lost_writes = True

    def __init__(
        self,
        launcher: Launcher,
        ports: Ports | None = None,
        handlers: Handlers | None = None,
        builder: HostBuilder | None = None,
    ) -> None:
        super().__init__(builder or HostBuilder(launcher), Frame(lambda key: None), BUILTINS)
        self.launcher = launcher
        self.ports = ports or Ports()
        self.handlers = handlers or {}
        self.depth = 0
        self.views = Views()
        self.immutable: tuple[Term, ...] = ()  # the last tuple that was found to hold no array
        self._programs: list[Body] = []  # that are running
        # Translated code would bypass an override, or another builder.
        self._translates = type(self) is Interpreter and builder is None
        self._watch: _Watch | None = None
        self.io = HostStatements(self, self.ports)
        self.statements |= self.io.table()
        self.statements |= {
            ast.End: self._end,
            ast.Launch: self._launch,
            ast.Inspect: self._look_inside,
            ast.Show: self._look_inside,
            ast.Plot: self._look_inside,
            **dict.fromkeys(_KERNEL_ONLY, _refuse_on_host),
        }
        self._jumps: dict[type, Callable[[Any, Activation], None]] = {
            flow.Jump: self._jump,
            flow.JumpUnless: self._jump_unless,
            flow.JumpAndReturn: self._gosub,
            flow.StartLoop: self._start_loop,
            flow.RepeatLoop: self._repeat_loop,
            ast.Return: self._return,
        }

    def run(self, block: ast.Block, frame: Frame) -> None:
        """Run top-level statements, to their end or an END."""
        self._programs.append(Body(block))
        self.builder.has_edges = False
        try:
            with self._entered(frame):
                self._run(Activation(self._programs[-1]))
        finally:
            self._programs.pop()

    def call_from_python(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """`keywords` are by names in upper case."""
        with self._entered(Frame(routine.resolve)):
            return self.call_routine(routine, args, keywords, None)
        return None

    @contextmanager
    def _entered(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        self.launcher.settled = {}  # from here on, only a CONST can change what a name means
        try:
            with deep_stack():
                yield
        except Ended:
            pass
        finally:
            self.frame, self.launcher.settled = outer, None

    def call(
        self, function: Term, args: Sequence[Term], keywords: Mapping[str, Term], span: Span | None
    ) -> Term | None:
        if isinstance(function, Routine) and self.refuses_lost_writes:
            refuse_lost_writes(function, args, keywords)
        elif function is BUILTINS["BACKWARD"]:
            return self.call_routine(*backward_call(args), keywords, span)
        elif isinstance(function, Builtin) and not keywords:
            with suppress(ArithmeticError, ValueError):
                if shortcut := MATHS.get((function.name, *map(type, args))):
                    return shortcut(*args)
        return super().call(function, args, keywords, span)

    def is_immutable(self, value: Term) -> bool:
        """A tuple that is passed to a FUNCTION, extended and given back is not searched again."""
        found = value is self.immutable or super().is_immutable(value)
        if found and type(value) is tuple:
            self.immutable = value
        return found

    def released(self, result: Term | None, args: Sequence[Term]) -> Term | None:
        is_settled = type(result) is tuple and self.is_immutable(result)
        return result if is_settled else super().released(result, args)

    def call_routine(
        self,
        routine: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
    ) -> Term | None:
        try:
            if type(routine.node) is not ast.Function:
                return self.launch(routine, args, keywords)
            given = (*args, *keywords.values(), form_of(tuple(keywords), 0, False))
            result: Term | None = self.caller(routine)(given)
        except TileBasicError as error:
            raise called_from(error, routine, span) from None
        return self._interpret(routine, args, keywords, span) if result is INTERPRET else result

    def caller(self, routine: Routine) -> Caller:
        """Of its plans."""
        return self.launcher.caller(
            routine, dry_run if type(routine.node) is ast.Function else None
        )

    def _interpret(
        self,
        routine: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
        restore: Restore | None = None,
    ) -> Term | None:
        node = routine.node
        assert isinstance(node, ast.Function)
        if isinstance(routine, PythonRoutine):
            try:
                return cast("Term", routine.run(self, args, keywords))
            except TileBasicError as error:
                raise (called_from(error, routine, span) if error.span else error) from None
        if self.depth == MAX_CALLS:
            hint = f"{routine.name} may be calling itself with nothing to stop it"
            raise TileBasicError(f"calls are nested more than {MAX_CALLS:,} deep", span, hint)
        activation = Activation(body_of(routine))
        activation.body.laps += 1
        caller, self.frame = self.frame, self.enter(routine, args, keywords)
        self.depth += 1
        try:
            if restore:
                restore(activation, self.frame)
            elif activation.body.laps > jit.LAPS_UNWATCHED:
                activation.body.profile.note_variables(self.frame.variables, self.frame.variables)
            self._run(activation)
        except TileBasicError as error:
            raise called_from(error, routine, span) from None
        finally:
            self.frame = caller
            self.depth -= 1
        if activation.result is None and not node.is_sub:
            hint = "a FUNCTION gives its value with RETURN"
            raise TileBasicError(f"{routine.name} ended with no value", node.name.span, hint)
        return self.returned(routine, activation.result)

    def launch(
        self,
        kernel: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        over: Shape = (),
    ) -> Term | None:
        return as_result(self.launcher.call(kernel, args, keywords, over))

    def on_tape(self, tape: "GradientTape") -> "Interpreter":
        return _Taping(self, tape)

    def kernel_call(
        self, node: ast.Launch | ast.Inspect
    ) -> tuple[Routine, list[Term], dict[str, Term], Shape]:
        """The kernel, arguments, named arguments and OVER of a statement."""
        assert isinstance(node.call, ast.Call)
        kernel = self.callee(node.call.callee)
        if not isinstance(kernel, Routine) or not isinstance(kernel.node, ast.Kernel):
            raise TileBasicError(f"{describe(kernel)} is not a KERNEL", node.call.callee.span)
        args, keywords = self.arguments(node.call)
        over = self.builder.extents([self.evaluate(e) for e in node.over]) if node.over else ()
        return kernel, args, keywords, over

    # ------------------------------------------------------------ steps

    def _run(self, activation: Activation) -> None:
        body = activation.body
        steps, count = body.steps, len(body.steps)
        while (at := activation.next) < count:
            if body.laps <= jit.LAPS_UNWATCHED or not self._translates:
                self._step(steps[at], activation)
                body.laps += activation.next <= at
            elif activation.handed is not None or not body.enter(self, activation):
                self._watched_step(at, activation)

    def _step(self, step: flow.Step, activation: Activation) -> None:
        activation.next += 1
        if jump := self._jumps.get(type(step)):
            with step.span:
                jump(step, activation)
        else:
            assert isinstance(step, ast.Statement)
            self.execute(step)

    def _watched_step(self, at: int, activation: Activation) -> None:
        step, profile = activation.body.steps[at], activation.body.profile
        if activation.handed is None and profile.is_first_run(at):
            self._step(step, activation)
            return
        outer, self._watch = self._watch, _Watch(self.frame, profile, activation.handed or {})
        activation.handed = None
        try:
            self._step(step, activation)
        finally:
            self._watch = outer
        profile.note_step(at, step, self.frame.variables)

    def evaluate(self, node: ast.Expr) -> Term:
        """A watched step notes each type, and takes what translated code has handed over."""
        watch = self._watch
        if type(node) is ast.Number and watch is None:
            return node.value
        with node.span:
            if watch is None or watch.frame is not self.frame:
                return self.expressions[type(node)](node)
            value = watch.handed.get(node)
            value = self.expressions[type(node)](node) if value is None else value
        watch.profile.note(node, type(value))
        return value

    @np.errstate(all="ignore")
    def outside(self, depth: int, action: Callable[..., _T], *args: object) -> _T:
        """Do something for translated code, which keeps its own count of nested calls."""
        outer, self.depth = self.depth, depth
        try:
            return action(*args)
        finally:
            self.depth = outer
            self.views.clear()

    def interpreted(
        self,
        function: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
    ) -> Term | None:
        """A call that translated code has found no plan for."""
        result = self._interpret(function, args, keywords, span)
        return self.released(result, [*args, *keywords.values()])

    def resume(self, routine: Routine, args: Sequence[Term], restore: Restore) -> Term | None:
        """Finish a call that translated code began."""
        return self._interpret(routine, args, {}, None, restore)

    def with_results(
        self, handed: Mapping[ast.Node, Term], action: Callable[[ast.Node], _T], node: ast.Node
    ) -> _T:
        """Run a node, some parts of which translated code has worked out."""
        outer, self._watch = self._watch, _Watch(self.frame, Profile(), handed)
        try:
            return action(node)
        finally:
            self._watch = outer

    def _jump(self, step: flow.Jump, activation: Activation) -> None:
        activation.next = step.target.index

    def _jump_unless(self, step: flow.JumpUnless, activation: Activation) -> None:
        if not self.condition(step.condition):
            activation.next = step.target.index

    def _gosub(self, step: flow.JumpAndReturn, activation: Activation) -> None:
        if len(activation.returns) == MAX_CALLS:
            hint = "each GOSUB needs a RETURN"
            raise TileBasicError(f"GOSUBs are nested more than {MAX_CALLS:,} deep", hint=hint)
        activation.returns.append(activation.next)
        activation.next = step.target.index

    def _return(self, node: ast.Return, activation: Activation) -> None:
        if node.value is None and activation.returns:
            activation.next = activation.returns.pop()
            return
        if not activation.body.routine:
            hint = "put END before the subroutines, so that the program does not run into them"
            raise TileBasicError("RETURN without GOSUB", hint=hint)
        activation.result = self.evaluate(node.value) if node.value else None
        activation.next = sys.maxsize

    def _start_loop(self, step: flow.StartLoop, activation: Activation) -> None:
        loop = step.loop
        start, stop = self.scalar(loop.start, "FOR's start"), self.scalar(loop.stop, "FOR's end")
        by = self.scalar(loop.step, "STEP") if loop.step else 1
        if loop.step and by == 0:
            raise TileBasicError("STEP 0 would never end", loop.step.span)
        if loop.step and loop.counter.key.endswith("%") and by % 1:
            message = f"{loop.counter.text} holds integers, so its STEP must be an integer"
            raise TileBasicError(message, loop.step.span)
        activation.loops[loop] = stop, by
        self.builder.start_loop(start, stop, by)
        self.assign(loop.counter, start + 0)  # TRUE counts as 1
        if not (start <= stop if by > 0 else start >= stop):
            activation.next = step.target.index

    def _repeat_loop(self, step: flow.RepeatLoop, activation: Activation) -> None:
        counter = step.loop.counter
        stop, by = activation.loops[step.loop]
        before = self.scalar(counter, "a loop's counter")
        value = before + by
        self.bind(counter, value)
        if value <= stop if by > 0 else value >= stop:
            activation.next = step.target.index
            if value == before and not has_another_end(step.loop):
                raise _stalled(step.loop, value, by)

    def _const(self, node: ast.Const) -> None:
        module = self.frame.resolve
        if self.launcher.settled is not None and not self.depth:
            self.launcher.settled = {}
        if isinstance(module, Module) and self.frame is module.frame:
            module.derived.clear()
            for program in self._programs:
                program.forget()
        if not (isinstance(module, Module) and module.adopt_early_value(node, self.frame)):
            super()._const(node)

    def _end(self, node: ast.End) -> None:
        raise Ended

    def _launch(self, node: ast.Launch) -> None:
        kernel, args, keywords, over = self.kernel_call(node)
        if self.refuses_lost_writes:
            refuse_lost_writes(kernel, args, keywords)
        self.launch(kernel, args, keywords, over)

    def _look_inside(self, node: ast.Inspect | ast.Show) -> None:
        word = node.word if isinstance(node, ast.Inspect) else type(node).__name__.upper()
        if word not in self.handlers:
            raise TileBasicError(f"{word} cannot be used while a constant is being evaluated")
        self.ports.end_line()
        self.handlers[word](self, node)


class _Taping(Interpreter):
    """Runs a call again for BACKWARD, with its launches deferred."""

    def __init__(self, outer: Interpreter, tape: "GradientTape") -> None:
        from tilebasic.host.backward.tape import TapeBuilder

        launcher = Launcher(outer.launcher.place, tape.launch)
        super().__init__(launcher, outer.ports, outer.handlers, TapeBuilder(launcher, tape))
        self._tape, self.depth = tape, outer.depth

    def execute(self, node: ast.Statement) -> None:
        if not (self._tape.is_replaying and isinstance(node, EFFECTS)):
            super().execute(node)
        elif not isinstance(node, ast.Print | ast.Show):
            raise self._tape.unrepeatable(type(node).__name__.upper()).at(node.span)

    def condition(self, node: ast.Expr) -> Any:
        with self._tape.testing():
            return super().condition(node)

    def call(
        self, function: Term, args: Sequence[Term], keywords: Mapping[str, Term], span: Span | None
    ) -> Term | None:
        self._tape.span = span
        if self._tape.is_replaying and isinstance(function, Builtin) and acts(function):
            raise self._tape.unrepeatable(function.name)
        return super().call(function, args, keywords, span)

    def call_routine(
        self,
        routine: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
    ) -> Term | None:
        plainly = partial(super().call_routine, routine, span=span)
        if isinstance(routine.node, ast.Kernel):
            return plainly(args, keywords)
        return self._by_rule(routine, args, keywords, (), plainly)

    def launch(
        self,
        kernel: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        over: Shape = (),
    ) -> Term | None:
        return self._by_rule(
            kernel, args, keywords, over, partial(super().launch, kernel, over=over)
        )

    def _by_rule(
        self,
        routine: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        over: Shape,
        plainly: Callable[[Sequence[Term], Mapping[str, Term]], Term | None],
    ) -> Term | None:
        from tilebasic.host.backward.rules import call_by_rule

        if routine.node.rule and any(
            map(self._tape.is_active, flatten([*args, *keywords.values()]))
        ):
            return call_by_rule(self, self._tape, routine, args, keywords, over, plainly)
        return plainly(args, keywords)


def backward_call(args: Sequence[Term]) -> tuple[Routine, Sequence[Term]]:
    """From the arguments of BACKWARD, a FUNCTION and its own."""
    with compiling:  # as in `find_plan`
        from tilebasic.host.backward.calls import backward_of

    if len(args) < 2 or not isinstance(args[0], Routine):
        found = f", not {describe(args[0])}" if len(args) > 1 else ", and its result's gradient"
        hint = "write BACKWARD(F, dY, arguments)"
        raise TileBasicError(f"BACKWARD needs a KERNEL or a FUNCTION{found}", hint=hint)
    return args[0].kept(backward_of), args[1:]


_KERNEL_ONLY = (ast.Grid, ast.Choose, ast.Hint, ast.Threads, ast.Shared, ast.Sync)


def _refuse_on_host(node: ast.Statement) -> None:
    raise TileBasicError(f"{type(node).__name__.upper()} is allowed only in a KERNEL")


def _stalled(loop: ast.For, value: float, by: float) -> TileBasicError:
    name = loop.counter.text
    return TileBasicError(
        f"this FOR would never end: adding {format_value(by)} does not change {name} from"
        f" {format_value(value)}",
        (loop.step or loop.counter).span,
        f"a float has about 16 digits: use an integer counter, and compute {name} from it",
    )


def dry_run(
    recorder: "Recorder",
    routine: Routine,
    args: Sequence[Term],
    keywords: Mapping[str, Term],
    over: Shape,
) -> Term | None:
    """Call a routine on a recorder's stand-ins. Nothing runs, and nothing is allocated."""
    with compiling:  # as in `find_plan`
        from tilebasic.host.symbolic import DryBuilder

    assert not over
    launcher = Launcher(recorder.device, recorder.launch)
    interpreter = Interpreter(launcher, builder=DryBuilder(launcher, recorder, True))
    result: Term | None = interpreter.call_from_python(routine, args, keywords)
    return result
