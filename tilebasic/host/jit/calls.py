"""Translates calls: of built-ins, of kernels, and of FUNCTIONs and SUBs.

A kernel's call goes to the launcher's machine code. So does that of a FUNCTION that only launches,
which then runs by a plan if it has one. Any other FUNCTION's translation is called directly, unless
it needs a frame. `Step(U, V, t * dt)` becomes

    if c0 is None: c0 = evaluator.caller(Step)
    t0 = c0((U, V, t * dt, the call's form))
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from typing import Protocol

import numpy as np

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.calls import match_arguments
from tilebasic.host.flow import MAX_CALLS
from tilebasic.host.jit import arrays, operators, tiles, variables
from tilebasic.host.jit.arrays import is_array
from tilebasic.host.jit.expressions import ExpressionTranslator
from tilebasic.host.jit.operators import is_plain
from tilebasic.host.jit.profile import ARRAYS, Profile
from tilebasic.host.jit.shortcuts import SHORTCUTS
from tilebasic.host.jit.source import Operand, Untranslatable
from tilebasic.host.module import Module
from tilebasic.host.writes import parameters_written
from tilebasic.runtime.launcher import INTERPRET, as_result, form_of
from tilebasic.runtime.purity import only_launches
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Resolver, Routine

_SHAPE_QUESTIONS = ("SIZE", "SHAPE", "RANK", "STRIDE", "TYPEOF")  # they read no elements

_Arguments = tuple[list[Operand], dict[str, Operand]]  # and the named ones


class Callee(Protocol):
    """A FUNCTION or a SUB that translated code can call without the evaluator."""

    @property
    def call(self) -> Callable[..., object]: ...


class CallTranslator(ExpressionTranslator):
    def __init__(
        self, profile: Profile, resolve: Resolver, callee: Callable[[Routine], Callee | None]
    ) -> None:
        super().__init__(profile, resolve)
        self._callee = callee
        self._writers: set[ast.Node] = set()  # the step's calls that may write to an array

    def call(self, node: ast.Call) -> Operand:
        s, name = self.source, node.callee
        if not isinstance(name, ast.Name):
            raise Untranslatable
        if self.seen(name.key) == {Routine} and not (node.keywords or node.along):
            return self._given_by(node, self._indirect(node, self.variable(name.key)))
        if (held := self.seen(name.key)) and (DType in held or not is_plain(held)):
            raise Untranslatable
        function = self.top_level(name.key)
        if isinstance(function, Routine) and not node.along:
            return self._routine(node, function, self._arguments(node, function))
        if node.keywords or not isinstance(function, Builtin | DType):
            raise Untranslatable
        argument = self.sequence if function.name == "SIZE" and not node.args[1:] else self.value
        argument = self._quotient if function.name == "INT" else argument
        outer, self.in_where = self.in_where, self.in_where or function.name == "WHERE"
        try:
            args = [s.held(argument(x)) for x in node.args]
        finally:
            self.in_where = outer
        if any(map(is_array, args)) and function.name not in _SHAPE_QUESTIONS:
            along = self.plain(node.along) if node.along else None
            return arrays.built_in(s, function.name, args, along, self.seen(node))
        if node.along or not ARRAYS.isdisjoint(self.seen(node)):
            raise Untranslatable
        return self._given_by(node, self.built_in(node, function, args))

    def _given_by(self, node: ast.Call, local: str) -> Operand:
        return self.result(node, local) if self.seen(node) else Operand.of(local)

    def _quotient(self, node: ast.Expr) -> Operand:
        if not (isinstance(node, ast.Chain) and node.links[-1].op == "/"):
            return self.plain(node)
        x = self.chain(self.value(node.first), node.links[:-1])
        y = self.value(node.links[-1].operand)
        if all(issubclass(kind, int | np.integer) for kind in x.types | y.types):
            return operators.binary(self.source, "\\", x, y)
        if not any(all(issubclass(t, float | np.floating) for t in side.types) for side in (x, y)):
            raise Untranslatable
        return operators.binary(self.source, "/", x, y)

    def built_in(self, node: ast.Expr, function: Builtin | DType, args: list[Operand]) -> str:
        s, codes = self.source, ", ".join(x.code for x in args)
        combinations = product(*(x.types for x in args)) if len(args) <= 3 else [()]
        shortcuts = {types: SHORTCUTS.get((function.name, *types)) for types in combinations}
        if all(shortcuts.values()):
            chosen = s.name(shortcuts) + f"[{''.join(f'type({x.code}), ' for x in args)}]"
            if len(found := set(shortcuts.values())) == 1:
                chosen = s.name(*found)
            result = s.temporary(f"{chosen}({codes})")
            if function.name in ("ABS", "INT", "CDIV") and any(
                x.types & {int, float} for x in args
            ):
                s.exit_if(f"type({result}) is int and {result}.bit_length() > 63")
            return result
        asked = {HostArray} if function.name in _SHAPE_QUESTIONS else set()
        if not all(x.types <= asked or is_plain(x.types - asked) for x in args):
            raise Untranslatable
        if isinstance(function, DType):
            return s.temporary(f"evaluator.call({s.name(function)}, [{codes}], {{}}, None)")
        if function.place or (function.takes_type and args and DType in args[0].types):
            raise Untranslatable
        call = f"{s.name(function.build)}(evaluator.builder, {codes})"
        if not function.has_effects:
            if any(tuple in x.types for x in args) and not asked:  # it may hold arrays
                raise Untranslatable
            return s.temporary(call)
        if args and function.name != "RND":
            raise Untranslatable
        return s.temporary(call, node)

    # ------------------------------------------------------------ kernels and FUNCTIONs

    def launch(self, node: ast.Launch, call: ast.Call, kernel: Routine) -> None:
        s, arguments = self.source, self._arguments(call, kernel)
        extents = ", ".join(map(self.integer, node.over))
        shape = s.temporary(f"evaluator.builder.extents([{extents}])")
        over = [f"{shape}[{axis}]" for axis in range(len(node.over))]
        s.temporary(self._planned(kernel, arguments, over), node)

    def part(self, node: ast.Index) -> Operand:
        """`Dot(X, Y)[0]` needs no array, if a plan can give the element."""
        s, call, (first, *others) = self.source, node.base, node.indices or (None,)
        is_first = isinstance(first, ast.Number) and first.value == 0 and not others
        if not (is_first and isinstance(call, ast.Call) and isinstance(call.callee, ast.Name)):
            return super().part(node)
        routine = None if self.seen(call.callee.key) else self.top_level(call.callee.key)
        is_element = self.seen(call) == {HostArray} and is_plain(self.seen(node))
        if not (is_element and isinstance(routine, Routine) and only_launches(routine)):
            return super().part(node)
        arguments = self._arguments(call, routine)
        result = s.temporary(self._planned(routine, arguments, is_element=True), call, routine)
        with s.block(f"if {result} is {s.name(INTERPRET)}"):
            array = self._routine(call, routine, arguments).code
            s.add(f"{result} = {s.name(variables.element)}({array}, 0)")
        s.add(f"else: {array} = None")
        return self.result(node, result)

    def _planned(
        self,
        routine: Routine,
        arguments: _Arguments,
        over: Sequence[str] = (),
        is_element: bool = False,
    ) -> str:
        """A call of its plans. No tool can start, and no name change, while this code runs."""
        s, (args, named) = self.source, arguments
        caller = s.kept(f"evaluator.caller({s.name(routine)})")
        form = s.name(form_of(tuple(named), len(over), is_element))
        codes = [*(x.code for x in (*args, *named.values())), *over, form]
        s.forget_views()
        return f"{caller}(({', '.join(codes)},))"

    def _arguments(self, node: ast.Call, routine: Routine) -> _Arguments:
        """The evaluator says what is wrong with a temporary that would be written."""
        s, written = self.source, self._written_arguments(node, routine)

        def argument(part: ast.Expr) -> Operand:
            x = self._argument(part)
            if part in written and not isinstance(part, ast.Name) and is_array(x):
                if x.types != {HostArray}:
                    raise Untranslatable
                s.exit_if(f"{x.code}.temporary")
            if isinstance(routine.node, ast.Function):
                return arrays.passed(s, x)
            if x.types == {tiles.Tile}:
                return Operand(arrays.applied(s, variables.for_kernel, x), ARRAYS)
            return x

        with self._arguments_of(node):
            args = list(map(argument, node.args))
            return args, {keyword.name.key: argument(keyword.value) for keyword in node.keywords}

    def _routine(self, node: ast.Call, routine: Routine, arguments: _Arguments) -> Operand:
        s = self.source
        if not isinstance(routine.node, ast.Function):
            call = self._planned(routine, arguments)
            call = f"{s.name(as_result)}({call})" if self.seen(node) else call
            return self._given_by(node, s.temporary(call, node, routine))
        if not only_launches(routine):
            return self._given_by(node, s.temporary(*self._interpreted(node, routine, *arguments)))
        result = s.temporary(self._planned(routine, arguments), node, routine)
        with s.block(f"if {result} is {s.name(INTERPRET)}"):
            code, _, callee = self._interpreted(node, routine, *arguments)
            s.add(f"{result} = {code}", node, callee)
        return self._given_by(node, result)

    def _interpreted(
        self, node: ast.Call, routine: Routine, args: Sequence[Operand], named: dict[str, Operand]
    ) -> tuple[str, ast.Call, Routine | None]:
        """The code of a call that has no plan, and its `Site`'s call and callee."""
        s, parameters = self.source, routine.node.parameters
        given = {p.name.key: x for p, x in zip(parameters, args, strict=False)} | named
        for parameter in parameters:
            if parameter.name.key not in given and (default := self._default(routine, parameter)):
                given[parameter.name.key] = default
        callee = self._callee(routine) if len(given) == len(parameters) else None
        if callee is None:
            keywords = ", ".join(f"{s.name(key)}: {x.code}" for key, x in named.items())
            codes = f"[{', '.join(x.code for x in args)}], {{{keywords}}}, {s.name(node.span)}"
            return (
                f"evaluator.outside(depth, evaluator.interpreted, {s.name(routine)}, {codes})",
                node,
                None,
            )
        codes = ", ".join(self.owned(given[p.name.key], node).code for p in parameters)
        s.exit_if(f"depth == {MAX_CALLS}")
        call = f"{s.name(callee)}.call(evaluator, None, 0, depth + 1, {codes})"
        return self._released(node, call, codes), node, routine

    def _released(self, node: ast.Call, call: str, args: str) -> str:
        has_no_array = self.seen(node).isdisjoint({HostArray, tuple})
        return call if has_no_array else f"evaluator.released({call}, [{args}])"

    def _argument(self, node: ast.Expr) -> Operand:
        """As `value`, but it may be a FUNCTION's name."""
        is_global = isinstance(node, ast.Name) and not self.seen(node.key) and not self.seen(node)
        if is_global and isinstance(node, ast.Name):
            if not isinstance(found := self.top_level(node.key), Routine | Builtin):
                raise Untranslatable
            return self.source.constant(found)
        return self.source.held(self.value(node))

    def _default(self, routine: Routine, parameter: ast.Parameter) -> Operand | None:
        """If it is written as a constant."""
        match parameter.default:
            case ast.Number() | ast.String() | ast.Unary(op="-", operand=ast.Number()):
                return self.source.held(self.value(parameter.default))
            case ast.Name(key="TRUE" | "FALSE" as key) if routine.resolve(key) is None:
                return self.source.constant(key == "TRUE")
        return None

    def _indirect(self, node: ast.Call, function: Operand) -> str:
        """A call of a FUNCTION that a variable holds."""
        s, given = self.source, (arrays.watched(self.source, self._argument(x)) for x in node.args)
        args = [self.owned(x, node) for x in given]
        if any(self.may_be_array(x) and not isinstance(x, ast.Name) for x in node.args):
            raise Untranslatable
        body = s.temporary(f"entry({function.code}, {s.name(node)})")
        if self.seen(node):
            s.exit_if(f"{function.code}.node.is_sub")  # which has no value
        s.exit_if(f"depth == {MAX_CALLS}")
        codes = ", ".join(x.code for x in args)
        call = f"{body}.call(evaluator, None, 0, depth + 1, {codes})"
        return s.temporary(self._released(node, call, codes), node)

    def owned(self, x: Operand, node: ast.Node) -> Operand:
        """A tuple's arrays are copied."""
        if tuple not in x.types or x.is_flat:
            return x
        copy = f"evaluator.outside(depth, evaluator.owned, {x.code})"
        code = f"{x.code} if evaluator.is_immutable({x.code}) else {copy}"
        return Operand(self.source.temporary(code, node), x.types)

    # ------------------------------------------------------------ calls that write to arrays

    def start_step(self, nodes: Iterable[ast.Node]) -> None:
        """An array's elements are not handed over, so a step that runs again must find the same."""
        self._writers = set(filter(self._may_write, nodes))
        self.source.may_read_arrays = not self._writers

    @contextmanager
    def _arguments_of(self, node: ast.Call) -> Iterator[None]:
        """Once the call has been made, they are not worked out again."""
        outer, self._writers = self._writers, self._writers - {node}
        self.source.may_read_arrays = not self._writers
        try:
            yield
        finally:
            self._writers, self.source.may_read_arrays = outer, not outer

    def _may_write(self, node: ast.Node) -> bool:
        if not isinstance(node, ast.Call) or not isinstance(node.callee, ast.Name):
            return False
        if self.seen(node.callee.key) & {Routine, Builtin}:
            return True
        if not isinstance(found := self._defined(node.callee.key), Routine):
            return isinstance(found, Builtin) and found.place == "written"
        is_given_a_function = any(
            isinstance(x, ast.Name) and not self.seen(x) and not is_plain(self.seen(x.key))
            for x in node.args
            if not self.may_be_array(x)
        )
        return is_given_a_function or bool(self._written_arguments(node, found))

    def _written_arguments(self, node: ast.Call, routine: Routine) -> list[ast.Expr]:
        def skips(parameter: ast.Parameter, x: ast.Expr) -> bool:
            return parameter.is_out and not self.may_be_array(x)

        with suppress(TileBasicError):
            named = {keyword.name.key: keyword.value for keyword in node.keywords}
            given = match_arguments(routine, node.args, named, skips)
            return [given[key] for key in parameters_written(routine) & given.keys()]
        return list(node.args)

    def _defined(self, key: str) -> Routine | Builtin | None:
        """As `top_level`, but no constant is worked out."""
        routine = self.resolve.routine(key) if isinstance(self.resolve, Module) else None
        return routine or BUILTINS.get(key)
