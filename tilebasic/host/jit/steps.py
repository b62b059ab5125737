"""Translates a list of steps into one Python function.

Python has no GOTO, so a local `pc` holds the number of the next step. The steps between two jumps
are one `if`, and each loop is a `while` round its own:

    while True:                         FOR i = 1 TO n
        if pc == 1:
            pc = 2 if i % 2 else 3        IF i MOD 2 THEN
        if pc == 2:
            s = s + i                       s += i
            pc = 3                        END IF
        if pc == 3:
            i = i + 1                   NEXT
            if i <= n: pc = 1; continue
            pc = 4
        if not 1 <= pc < 4: break

The interpreter can enter at any of these `if`s. A step that has not run often is an exit.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Protocol, cast

import numpy as np

from tilebasic.check.names import assigned
from tilebasic.evaluator.expressions import TYPES
from tilebasic.evaluator.frame import Frame
from tilebasic.host import flow
from tilebasic.host.jit import arrays, variables
from tilebasic.host.jit.assignments import AssignmentTranslator
from tilebasic.host.jit.calls import Callee
from tilebasic.host.jit.operators import is_plain
from tilebasic.host.jit.profile import Profile, Types, nodes_in, subscripted
from tilebasic.host.jit.source import Operand, Result, Site, Untranslatable
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, Term, dtype_of

_DEEPEST = 16  # loops; Python allows 20 blocks, and an outer loop can do an inner one's jumps
_NUMBERS: Types = frozenset({int, float})
_JUMPS = (*flow.JUMPS, ast.Return)


class StepProgress(Protocol):
    """Where a run of the steps has got to."""

    next: int
    loops: dict[ast.For, tuple[float, float]]
    handed: Mapping[ast.Node, Term | None] | None


@dataclass(frozen=True)
class Translation:
    run: Callable[..., Term | None]
    entries: set[int]  # the steps at which it can start
    keys: Sequence[str]  # of the variables that it takes as arguments, the parameters first
    locals: Sequence[str]  # for each of them
    types: Sequence[Types]  # that each may have
    needs_frame: bool  # it calls the evaluator on its variables
    sites: Sequence[Site]  # by line
    results: Mapping[int, Sequence[Result]]
    loops: Mapping[ast.For, tuple[str, str]]

    def restore(
        self, site: Site, held: Mapping[str, Term | None], progress: StepProgress, frame: Frame
    ) -> None:
        """From its locals at an exit, make the state in which the interpreter goes on."""
        for key, local in zip(self.keys, self.locals, strict=True):
            if (value := held.get(local)) is not None:
                frame.variables[key] = value
        for loop, (stop, by) in self.loops.items():
            if stop in held:
                progress.loops[loop] = cast(float, held[stop]), cast(float, held[by])
        progress.next, progress.handed = (
            site.step,
            {
                node: box(held[local]) if box and held[local] is not None else held[local]
                for node, local, box in self.results[site.step][: site.results]
            },
        )


class StepTranslator(AssignmentTranslator):
    def __init__(
        self,
        steps: Sequence[flow.Step],
        profile: Profile,
        frame: Frame,
        definition: ast.Definition | None,
        callee: Callable[[Routine], Callee | None],
    ) -> None:
        super().__init__(steps, profile, frame.resolve, definition, callee)
        self.steps, self.definition = steps, definition
        self.unpredictable = profile.unpredictable()
        self.loops: dict[ast.For, tuple[str, str]] = {}  # the locals for its end and its step
        at_start = [p.name.key for p in self.parameters] if definition else frame.variables
        for parameter in self.parameters:
            self.local(parameter.name.key)
        self.always_set = set(filter(self.seen, at_start))
        self.heads, self._ends = self._layout()
        self._head_of_loop = -1

    def translation(
        self, leave: Callable[..., Term | None], entry: Callable[[Routine, ast.Call], Callee]
    ) -> Translation | None:
        """`leave` takes over at any exception. None if Python cannot compile the text."""
        s = self.source
        with s.block("try"):
            with s.block("if not activation"):
                s.add("pass")
                self._check_arguments()
            with s.block("while True"):
                self._between(0, len(self.steps) + 1, 0)
        with s.block("except BaseException as stop"):
            s.add("return leave(this, stop, evaluator, activation, depth, locals())")
        parameters = "".join(f", {local}=None" for local in self.locals.values())
        start = [f"def run(evaluator, activation, pc, depth{parameters}):"]
        start += [" views = evaluator.views"] * any("views" in line.text for line in s.lines)
        if any("frame," in line.text for line in s.lines):
            start += [f" frame = evaluator.frame if activation else {s.name(variables.NO_FRAME)}"]
        start += [f" {local} = None" for local in (*s.views.values(), *s.constants.values())]
        start += [" variables = evaluator.frame.variables"] * self.needs_frame
        for loop, (stop, by) in self.loops.items():
            bounds = f"activation.loops.get({s.name(loop)}, (0, 0))"
            start.append(f" if activation: {stop}, {by} = {bounds}")
        try:
            text = "\n".join([*start, *(" " + line for line in s.text())])
            exec(compile(text, "<translated>", "exec"), s.globals)
        except (SyntaxError, RecursionError, MemoryError):  # it is nested too deeply
            return None
        code = Translation(
            cast(Callable[..., Term | None], s.globals["run"]),
            self.hot.intersection(self.heads),
            tuple(self.locals),
            tuple(self.locals.values()),
            [
                self.seen(k) | ({NoneType} if k not in self.always_set else set())
                for k in self.locals
            ],
            self.needs_frame,
            [Site(0, 0)] * len(start) + [line.site for line in s.lines],
            s.results,
            self.loops,
        )
        s.globals |= {"leave": leave, "entry": entry, "this": code}
        return code

    def _check_arguments(self) -> None:
        """Other translated code passes them unbound. What binding would refuse is an exit."""
        s, bound = self.source, set[str]()
        for parameter in self.parameters:
            name = parameter.name
            local, types = self.local(name.key), self.seen(name.key)
            self.needs_frame |= name.key in bound or not self._is_simple(parameter, types)
            if self.needs_frame:
                return
            if name.key[-1] == "%":
                s.add(f"if type({local}) is int: {local} = {s.name(np.int32(0))} + {local}")
            elif parameter.dtype:
                dtype = s.name(dtype_of(next(iter(types))(0)))
                typed = (
                    f"evaluator.builder.convert(evaluator.builder.typed({local}, {dtype}), {dtype})"
                )
                s.add(f"if type({local}) in (int, float): {local} = {typed}")
            s.guarded(local, types)
            if HostArray in types:
                with s.block(f"if type({local}) is {s.name(HostArray)} and {local}.temporary"):
                    s.exit_if(f"{local}.readonly")
                    fields = s.name(variables.as_variable(name.text))
                    s.add(f"given_{local}, {local} = {local}, {local}.but(**{fields})")
            bound.add(name.key)
            if parameter.extents:
                s.exit_if(f"len({local}.shape) != {len(parameter.extents)}")
            for axis, size in enumerate(parameter.extents or ()):
                assert isinstance(size, ast.Name)
                if size.key in bound:
                    s.exit_if(f"{self.local(size.key)} != {local}.shape[{axis}]")
                else:
                    s.add(f"{self.local(size.key)} = {local}.shape[{axis}]")
                bound.add(size.key)

    def _is_simple(self, parameter: ast.Parameter, types: Types) -> bool:
        """Whether `_check_arguments` can do all that binding it does."""
        dtype, is_integer = parameter.dtype, parameter.name.key[-1] == "%"
        if parameter.is_array:
            sizes = all(isinstance(size, ast.Name) for size in parameter.extents or ())
            return sizes and types == {HostArray} and not (dtype or parameter.like or is_integer)
        if dtype:
            is_fixed = (
                isinstance(dtype, ast.Name) and dtype.key in TYPES and not self.seen(dtype.key)
            )
            return is_fixed and not is_integer and len(types) == 1 and is_plain(types)
        return not parameter.is_const and (types == {np.int32} or not is_integer)

    # ------------------------------------------------------------ control flow

    def _layout(self) -> tuple[list[int], dict[int, int]]:
        """The steps that start an `if`, and where the loop that starts at each ends."""
        heads, ends = {0}, dict[int, int]()
        for at in sorted(self.hot):
            step = self.steps[at]
            if at - 1 not in self.hot:
                heads.add(at)
            if at + 1 not in self.hot or isinstance(step, _JUMPS):
                heads.add(at + 1)
            if isinstance(step, flow.JUMPS):
                heads.add(step.target.index)
                if step.target.index <= at:
                    ends[step.target.index] = at + 1
        return sorted(heads), ends

    def _between(self, start: int, end: int, depth: int) -> None:
        s, at = self.source, bisect_left(self.heads, start)
        while at < len(self.heads) and (head := self.heads[at]) < end:
            s.start_step(head)
            last = self._ends.pop(head, None)
            if last is None or last > end or depth == _DEEPEST:
                at += 1
                with s.block(f"if pc == {head}"):
                    self._run(head, self.heads[at] if at < len(self.heads) else end)
                continue
            outer, self._head_of_loop = self._head_of_loop, head
            with s.block(f"if pc >= {head} and pc < {last}"), s.block("while True"):
                if self.heads[at + 1] == last:
                    self._run(head, last)
                    s.add("break")
                else:
                    self._between(head, last, depth + 1)
                    s.add(f"if pc < {head} or pc >= {last}: break")
            at, self._head_of_loop = bisect_left(self.heads, last), outer

    def _run(self, start: int, end: int) -> None:
        s = self.source
        if start not in self.hot:
            is_sub = isinstance(self.definition, ast.Function) and self.definition.is_sub
            s.add("return" if is_sub and start == len(self.steps) else "raise Unusual")
            return
        for at in range(start, end):
            s.start_step(at)
            self._step(self.steps[at])
        if not isinstance(self.steps[end - 1], _JUMPS):
            s.add(f"pc = {end}")

    def _jump(self, target: int, condition: str = "True", otherwise: int | None = None) -> None:
        s, following = self.source, self.source.step + 1 if otherwise is None else otherwise
        if target == self._head_of_loop:
            with s.block(f"if {condition}"):
                if self.heads[bisect_left(self.heads, target) + 1] <= s.step:  # or it is so still
                    s.add(f"pc = {target}")
                s.add("continue")
            s.add(f"pc = {following}")
        else:
            s.add(f"pc = {target} if {condition} else {following}")

    def _step(self, step: flow.Step) -> None:
        s = self.source
        self.may_peek = s.step not in self.unpredictable
        if self.may_peek:
            with s.attempt():
                self.start_step(nodes := nodes_in(step))
                self._translated_step(step)
                if not isinstance(step, _JUMPS) and self._meets_arrays(nodes):
                    s.clear_temporaries()
                return
        match step:
            case flow.JumpUnless():
                self._jump(step.target.index, f"not {self.ask('condition', step.condition)}")
            case ast.Return(value=ast.Expr() as value) if self.definition:
                s.add(f"return {self.ask('evaluate', value)}")
            case ast.Const() if not self.definition:
                s.add("raise Unusual")  # it may change what the names in any routine mean
            case ast.Statement() if not isinstance(step, ast.Return | ast.Inspect | ast.Show):
                self._by_evaluator(step)
            case _:
                s.add("raise Unusual")

    def _meets_arrays(self, nodes: Sequence[ast.Node]) -> bool:
        """Whole ones, and not just their elements."""
        subscripted_names = set(map(subscripted, nodes))
        whole = (x for x in nodes if x not in subscripted_names)
        return any(self.may_be_array(x) for x in whole)

    def _by_evaluator(self, step: ast.Statement) -> None:
        s, keys = self.source, list(assigned.__wrapped__(step))  # its cache would keep the line
        self.ask("execute", step, forget=keys)
        s.start_step(s.step + 1)
        for key in keys:
            s.add(f"{self.local(key)} = variables.get({s.name(key)})")
        for key in keys:
            s.guarded(self.local(key), self.seen(key))

    def _translated_step(self, step: flow.Step) -> None:
        s = self.source
        match step:
            case flow.Jump():
                self._jump(step.target.index)
            case flow.JumpUnless():
                self._jump(step.target.index, f"not {self._condition(step.condition)}")
            case flow.JumpAndReturn():
                self.needs_frame = True
                s.exit_if(f"len(activation.returns) == {flow.MAX_CALLS}")
                s.add(f"activation.returns.append({s.step + 1})")
                s.add(f"pc = {step.target.index}")
            case flow.StartLoop():
                self._start_loop(step)
            case flow.RepeatLoop():
                self._repeat_loop(step)
            case ast.Return(value=None):
                self._return_from_gosub()
            case ast.Return(value=ast.Expr() as value) if self.definition:
                s.add(f"return {self._returned(self.definition.name, value).code}")
            case ast.Assign() | ast.Update() if name := self.extended(step):
                self.append(name, step)
            case ast.Assign():
                self.assign(step)
            case ast.Update():
                self.update(step)
            case ast.Assert():
                s.exit_if(f"not {self._condition(step.condition)}")
            case ast.CallStatement():
                self.call(step.call)
            case ast.Launch(call=ast.Call(callee=ast.Name() as name) as call):
                kernel = self.top_level(name.key)
                if self.seen(name.key) or not isinstance(kernel, Routine):
                    raise Untranslatable
                self.launch(step, call, kernel)
            case _:
                raise Untranslatable

    def _returned(self, name: ast.Name, node: ast.Expr) -> Operand:
        if name.key[-1] in "$%":
            return self.suited(name, self.plain(node))
        if not isinstance(node, ast.Tuple):
            return arrays.handed_over(self.source, self.value(node))
        items = [
            arrays.handed_over(self.source, self.source.held(self.value(x))) for x in node.items
        ]
        return Operand.of(f"({''.join(x.code + ', ' for x in items)})", tuple)

    def _condition(self, node: ast.Expr) -> str:
        x = self.value(node)
        if not all(issubclass(kind, int | float | np.bool_ | np.number) for kind in x.types):
            raise Untranslatable
        return (x.unboxed or x).code

    def _return_from_gosub(self) -> None:
        s = self.source
        with s.block("if activation and activation.returns"):
            s.exit_if(f"activation.returns[-1] not in {s.name(frozenset(self.heads))}")
            s.add("pc = activation.returns.pop()")
        is_sub = isinstance(self.definition, ast.Function) and self.definition.is_sub
        s.add("else: return" if is_sub else "else: raise Unusual")

    # ------------------------------------------------------------ FOR

    def _number(self, node: ast.Expr) -> Operand:
        """As a Python number."""
        x = self.plain(node)
        if (x := x.unboxed or x).types <= _NUMBERS:
            return x
        if not all(issubclass(kind, int | np.integer) for kind in x.types):
            raise Untranslatable
        return Operand.of(self.source.temporary(f"int({x.code})"), int)

    def _bounds(self, loop: ast.For) -> tuple[str, Operand]:
        number = len(self.loops)
        stop, by = self.loops.setdefault(loop, (f"stop{number}", f"step{number}"))
        match loop.step:
            case None:
                return stop, self.source.constant(1)
            case ast.Number() | ast.Unary(operand=ast.Number()):
                return stop, self._number(loop.step)
        return stop, Operand(by, _NUMBERS)

    def _goes_on(self, value: Operand, stop: str, by: Operand) -> str:
        up, down = f"{value.code} <= {stop}", f"{value.code} >= {stop}"
        if isinstance(by.constant, int | float):
            return up if by.constant > 0 else down
        return f"({up} if {by.code} > 0 else {down})"

    def _start_loop(self, step: flow.StartLoop) -> None:
        s, loop = self.source, step.loop
        start, end = self._number(loop.start), self._number(loop.stop)
        by = self._number(loop.step) if loop.step else s.constant(1)
        if by.constant is None:
            s.exit_if(f"{by.code} == 0" + f" or {by.code} % 1" * loop.counter.key.endswith("%"))
        start, first = (
            Operand(s.temporary(start.code), start.types),
            self.storable(loop.counter, start),
        )
        stop, _ = self._bounds(loop)
        s.add(f"{', '.join(self.loops[loop])} = {end.code}, {by.code}")
        s.add(f"{self.local(loop.counter.key)} = {first.code}")
        by = by._replace(code=self.loops[loop][1])
        self._jump(step.target.index, f"not {self._goes_on(start, stop, by)}")

    def _repeat_loop(self, step: flow.RepeatLoop) -> None:
        s, counter = self.source, step.loop.counter
        before, (stop, by) = self._number(counter), self._bounds(step.loop)
        types = frozenset(type(x(1) + y(1)) for x in before.types for y in by.types)
        value = Operand(f"({before.code} + {by.code})", types)
        value = s.narrowed(value, self.seen(counter.key) | {int})
        if float in value.types or counter.key[-1] == "%":
            value = s.held(value)
        if float in value.types:
            s.exit_if(f"{value.code} == {before.code}")
        s.add(f"{self.local(counter.key)} = {self.storable(counter, value).code}")
        value = value if counter.key[-1] == "%" else Operand(self.local(counter.key), types)
        self._jump(step.target.index, self._goes_on(value, stop, by))
