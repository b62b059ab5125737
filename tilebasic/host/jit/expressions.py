"""Translates expressions. One that cannot be translated becomes a call of the evaluator."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from typing import Protocol

import numpy as np

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.calls import match_arguments
from tilebasic.evaluator.expressions import TYPES
from tilebasic.host.flow import MAX_CALLS
from tilebasic.host.jit import arrays, operators, tiles, variables
from tilebasic.host.jit.arrays import is_array
from tilebasic.host.jit.operators import BOOLS, UNBOXED, is_plain
from tilebasic.host.jit.profile import ARRAYS, NOTHING, Profile, Types, subscripted
from tilebasic.host.jit.shortcuts import SHORTCUTS
from tilebasic.host.jit.source import Operand, PythonSource, Result, Untranslatable
from tilebasic.host.module import Module
from tilebasic.host.writes import parameters_written
from tilebasic.runtime.launcher import INTERPRET, form_of
from tilebasic.runtime.purity import only_launches
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Resolver, Routine
from tilebasic.values.unrounded import Unrounded, unrounded

_SHAPE_QUESTIONS = ("SIZE", "SHAPE", "RANK", "STRIDE", "TYPEOF")  # they read no elements


class Callee(Protocol):
    """A FUNCTION or a SUB that translated code can call without the evaluator."""

    @property
    def call(self) -> Callable[..., object]: ...


class ExpressionTranslator:
    """A variable's local holds None, or a value of a type that `types` has for it."""

    def __init__(
        self, profile: Profile, resolve: Resolver, callee: Callable[[Routine], Callee | None]
    ) -> None:
        self.source, self.types = PythonSource(), profile.types.copy()
        self.resolve, self._callee = resolve, callee
        self.locals: dict[str, str] = {}  # by key
        self.always_set: set[str] = set()
        self.growing: set[str] = set()  # appended to; such a tuple may be held as a list
        self.needs_frame = False
        self.may_peek = True
        self._in_where = False  # where only the evaluator knows which divisions by zero count
        self._writers: set[ast.Node] = set()  # the step's calls that may write to an array

    def local(self, key: str) -> str:
        return self.locals.setdefault(key, f"v{len(self.locals)}")

    def seen(self, what: ast.Node | str) -> Types:
        return self.types.get(what, NOTHING)

    def value(self, node: ast.Expr) -> Operand:
        with self.source.attempt():
            return self._translated(node)
        seen = self.seen(node)
        if not (is_plain(seen) or (seen and seen <= ARRAYS)) or self._in_where:
            raise Untranslatable
        return self._result(node, self.ask("evaluate", node))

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

    def may_be_array(self, node: ast.Node) -> bool:
        seen = self.seen(node) or (self.seen(node.key) if isinstance(node, ast.Name) else NOTHING)
        return any(issubclass(kind, HostArray | np.ndarray) for kind in seen)

    def ask(self, method: str, node: ast.Statement | ast.Expr, forget: Sequence[str] = ()) -> str:
        """Call a method of the evaluator's. The frame alone then has the variables in `forget`."""
        s, self.needs_frame = self.source, True
        parts = self._peeks(node)
        peeked = {name for part in parts for name in ast.walk(part)}
        keys = (x.key for x in ast.walk(node) if isinstance(x, ast.Name) and x not in peeked)
        for key in filter(self.seen, dict.fromkeys(keys)):
            local = self.local(key)
            value = f"tuple({local}) if type({local}) is list else " * (key in self.growing) + local
            s.add(f"if {local} is not None: variables[{s.name(key)}] = {value}")
        for key in forget:
            s.add(f"{self.local(key)} = None")
        call = f"evaluator.{method}, {s.name(node)}"
        if parts:
            handed = ", ".join(f"{s.name(part)}: {local}" for part, local in parts.items())
            call = f"evaluator.with_results, {{{handed}}}, {call}"
        return s.temporary(f"evaluator.outside(depth, {call})", node)

    def _peeks(self, root: ast.Node) -> dict[ast.Node, str]:
        """Work out each `t[-1]`, `SIZE(t)` and `LEN(s$)` here, since to share t is to copy it."""
        found: dict[ast.Node, str] = {}
        for node in filter(self.seen, ast.walk(root)) if self.may_peek else ():
            with self.source.attempt():
                if isinstance(node, ast.Call) and self._is_length(node):
                    found[node] = self.call(node).code
                elif isinstance(node, ast.Index) and self._grows(node.base):
                    if any(map(self._may_have_effects, ast.walk(*node.indices))):
                        raise Untranslatable
                    found[node] = self._item(self._sequence(node.base), node)
        return found

    def _grows(self, node: ast.Expr) -> bool:
        is_named = isinstance(node, ast.Name) and node.key in self.growing
        return is_named and self.seen(node) in operators.JOINABLE

    def _is_length(self, node: ast.Call) -> bool:
        match node:
            case ast.Call(callee=ast.Name(key="SIZE" | "LEN" as key), args=(x,)) if self._grows(x):
                return not self.seen(key) and isinstance(self._global(key), Builtin)
        return False

    def _may_have_effects(self, node: ast.Node) -> bool:
        if isinstance(node, ast.Name):
            return node.key in BUILTINS and BUILTINS[node.key].has_effects
        return isinstance(node, ast.Index) or (
            isinstance(node, ast.Call) and not self._is_length(node)
        )

    def _result(self, node: ast.Expr, local: str) -> Operand:
        """Of a call or a read, which a later call might change, or must not be repeated."""
        self.source.step_results.append(Result(node, local))
        return self.source.guarded(local, self.seen(node))

    def _translated(self, node: ast.Expr) -> Operand:
        s = self.source
        match node:
            case ast.Number() | ast.String():
                return s.constant(node.value)
            case ast.Name():
                return self._name(node)
            case ast.Unary():
                x = self.value(node.operand)
                return (arrays.unary if is_array(x) else operators.unary)(s, node.op, x)
            case ast.Chain():
                return self.chain(self.value(node.first), node.links, self.seen(node))
            case ast.Power(operands=(base, exponent)):
                x, y = self.value(base), self.value(exponent)
                if is_array(x):
                    return arrays.power(s, x, y)
                return operators.power(s, x, y, self.seen(node))
            case ast.Literal(items=(_, *_)):
                return Operand.of(
                    arrays.applied(s, tiles.stacked, *map(self.plain, node.items)), tiles.Tile
                )
            case ast.Tuple():
                items = list(map(self.plain, node.items))
                made = Operand.of(s.temporary(f"({''.join(x.code + ', ' for x in items)})"), tuple)
                return made._replace(is_flat=not any(tuple in x.types for x in items))
            case ast.Call() | ast.Index() if self.seen(node):
                if array := self.array_of(node):
                    if self.seen(node) == {HostArray}:
                        return self.sliced(array, node)
                    if not is_plain(self.seen(node)):
                        raise Untranslatable
                    return self.element(array, self.subscripts(node), node)
                if isinstance(node, ast.Index):
                    return self._part(node)
                return self.call(node)
        raise Untranslatable

    def plain(self, node: ast.Expr) -> Operand:
        x = self.value(node)
        if not is_plain(x.types):
            raise Untranslatable
        return self.source.held(x)

    # ------------------------------------------------------------ names

    def variable(self, key: str, types: Types = NOTHING, as_list: bool = False) -> Operand:
        """`types` are those that it has had at this place."""
        s, local, held = self.source, self.local(key), self.seen(key)
        types = types & held or held
        if key in self.growing:
            if as_list and types == {tuple}:
                return s.guarded(local, types | {list})
            s.add(f"if type({local}) is list: {local} = tuple({local})")
        if types != held:
            return s.guarded(local, types)
        if key not in self.always_set:
            s.exit_if(f"{local} is None")
        return Operand(local, types)

    def _name(self, name: ast.Name) -> Operand:
        if self.seen(name.key):
            x = self.variable(name.key, self.seen(name))
            return x._replace(role=name.role) if x.types == {HostArray} else x
        if not self.seen(name):  # to look it up might work out a constant too soon
            raise Untranslatable
        found = self._global(name.key)
        if isinstance(found, Builtin) and found.bare:
            if not found.has_effects:
                return self.source.constant(found.build(None))
            return self._result(name, self._built_in(name, found, []))
        if not is_plain(frozenset({type(found)})) and type(found) is not HostArray:
            raise Untranslatable
        return self.source.constant(found)

    def _global(self, key: str) -> object:
        self.local(key)  # so that no variable of this name is there when the code starts
        found = self.resolve(key)
        return TYPES.get(key) or BUILTINS.get(key) if found is None else found

    def _defined(self, key: str) -> Routine | Builtin | None:
        """As `_global`, for a name that may be a constant which has no value yet."""
        routine = self.resolve.routine(key) if isinstance(self.resolve, Module) else None
        return routine or BUILTINS.get(key)

    # ------------------------------------------------------------ operators

    def binary(self, op: str, x: Operand, y: Operand, seen: Types = ARRAYS) -> Operand:
        if is_array(x) or is_array(y):
            return arrays.binary(self.source, op, x, y, seen)
        return operators.binary(self.source, op, x, y)

    def chain(self, x: Operand, links: Sequence[ast.Link], seen: Types = ARRAYS) -> Operand:
        """`seen` are the types of the whole. They tell whether a product of arrays is a scalar."""
        for link in links:
            if link.op in ("AND", "OR") and x.types & BOOLS:
                x = self._short_circuit(self.source.narrowed(x, BOOLS), link)
            else:
                x = self.binary(link.op, x, self.value(link.operand), seen)
        return x

    def _short_circuit(self, left: Operand, link: ast.Link) -> Operand:
        s = self.source
        result, before = s.temporary(f"True if {left.code} else False"), len(s.step_results)
        with s.block(f"if {result}" if link.op == "AND" else f"if not {result}"):
            if not self.seen(link.operand):
                s.add("raise Unusual")
            elif (right := self.value(link.operand)).types <= BOOLS:
                s.add(f"{result} = True if {right.code} else False")
            else:
                raise Untranslatable
        if skipped := s.step_results[before:]:
            s.add("else: " + "".join(f"{x.local} = " for x in skipped) + "None")
        return Operand.of(result, bool)

    # ------------------------------------------------------------ subscripts

    def array_of(self, node: ast.Expr) -> Operand | None:
        """The array whose element it is, if it is one."""
        name = subscripted(node)
        if not name or HostArray not in (
            self.seen(name) or self.seen(name.key) or self._types(name)
        ):
            return None
        if isinstance(node, ast.Call) and (node.keywords or node.along or self._is_function(name)):
            raise Untranslatable
        found = (
            self._name(name)
            if self.seen(name.key)
            else self.source.constant(self._global(name.key))
        )
        array = self.source.narrowed(found, frozenset({HostArray}))
        if isinstance(node, ast.Call):
            self.source.exit_if(f"{array.code}.tile")
        return array

    def _types(self, name: ast.Name) -> Types:
        return frozenset({type(self._global(name.key))})

    def _is_function(self, name: ast.Name) -> bool:
        """Whether it may call one, though a variable of its name holds an array."""
        return isinstance(self._global(name.key), Routine | Builtin | DType)

    def element(self, array: Operand, at: str, node: ast.Expr) -> Operand:
        s, types = self.source, self.seen(node)
        if types == {Unrounded}:
            exact = f"views['exact'][{array.code}]{at}"
            return self._result(node, s.temporary(f"{s.name(unrounded)}({exact})"))
        if len(types) != 1 or not types <= UNBOXED.keys():
            return self._result(node, s.temporary(s.view("read", array) + at))
        (kind,) = types
        local = s.temporary(s.view(UNBOXED[kind], array) + at)
        s.step_results.append(Result(node, local, kind))
        return s.boxed(Operand.of(local, type(kind(0).item())), kind)

    def subscripts(self, node: ast.Call | ast.Index) -> str:
        """NumPy checks the upper bounds."""
        indices = list(map(self.plain, node.args if isinstance(node, ast.Call) else node.indices))
        codes = []
        for x in (index.unboxed or index for index in indices):
            if not all(kind in (int, float) or issubclass(kind, np.integer) for kind in x.types):
                raise Untranslatable
            if not (isinstance(x.constant, int) and x.constant >= 0):
                self.source.exit_if(f"{x.code} < 0")
            codes.append(f"int({x.code})" if float in x.types else x.code)
        if not codes:
            raise Untranslatable
        return f"[{', '.join(codes)}]"

    def _sequence(self, node: ast.Expr) -> Operand:
        """As `value`, but a tuple may be the list that it is growing in."""
        if isinstance(node, ast.Name) and node.key in self.growing:
            return self.variable(node.key, self.seen(node), as_list=True)
        return self.source.held(self.value(node))

    def _item(self, base: Operand, node: ast.Index) -> str:
        indices = list(map(self.plain, node.indices))
        if not base.types <= {tuple, list} or [x.types for x in indices] != [{int}]:
            raise Untranslatable
        return self.source.temporary(f"{base.code}[{indices[0].code}]")

    def _part(self, node: ast.Index) -> Operand:
        """Of a tuple, or of an array that no variable names."""
        s, base, seen = self.source, self._sequence(node.base), self.seen(node)
        if base.types != {HostArray}:
            if not is_plain(seen) and isinstance(node.base, ast.Name) and node.base.role:
                raise Untranslatable
            return s.guarded(self._item(base, node), seen)
        if seen == {HostArray}:
            return self.sliced(base, node)
        codes = ", ".join([base.code, *map(self._integer, node.indices)])
        return self._result(node, s.temporary(f"{s.name(variables.element)}({codes})"))

    def sliced(self, array: Operand, node: ast.Call | ast.Index) -> Operand:
        def bound(x: ast.Expr) -> str:
            return "None" if isinstance(x, ast.Whole) else self._integer(x)

        def subscript(x: ast.Expr) -> str:
            if isinstance(x, ast.Slice):
                return (
                    f"({bound(x.start)}, {bound(x.stop)}, {self._integer(x.step) if x.step else 1})"
                )
            return "(None, None, 1)" if isinstance(x, ast.Whole) else self._integer(x)

        s, given = self.source, node.args if isinstance(node, ast.Call) else node.indices
        codes = ", ".join([array.code, *map(subscript, given)])
        view = s.temporary(f"{s.name(variables.sliced)}({codes})")
        return array._replace(code=view, constant=None)

    def _integer(self, node: ast.Expr) -> str:
        x = self.plain(node)
        if not all(kind is int or issubclass(kind, np.integer) for kind in x.types):
            raise Untranslatable
        return (x.unboxed or x).code

    # ------------------------------------------------------------ calls

    def call(self, node: ast.Call) -> Operand:
        """It has no types if it is a statement."""
        s, name = self.source, node.callee
        if not isinstance(name, ast.Name):
            raise Untranslatable
        if self.seen(name.key) == {Routine} and not (node.keywords or node.along):
            return self._given_by(node, self._indirect(node, self.variable(name.key)))
        if (held := self.seen(name.key)) and (DType in held or not is_plain(held)):
            raise Untranslatable
        function = self._global(name.key)
        if isinstance(function, Routine) and not node.along:
            return self._given_by(node, self._routine(node, function))
        if node.keywords or not isinstance(function, Builtin | DType):
            raise Untranslatable
        argument = self._sequence if function.name == "SIZE" and not node.args[1:] else self.value
        argument = self._quotient if function.name == "INT" else argument
        outer, self._in_where = self._in_where, self._in_where or function.name == "WHERE"
        try:
            args = [s.held(argument(x)) for x in node.args]
        finally:
            self._in_where = outer
        if any(map(is_array, args)) and function.name not in _SHAPE_QUESTIONS:
            along = self.plain(node.along) if node.along else None
            return arrays.built_in(s, function.name, args, along, self.seen(node))
        if node.along or not ARRAYS.isdisjoint(self.seen(node)):
            raise Untranslatable
        return self._given_by(node, self._built_in(node, function, args))

    def _given_by(self, node: ast.Call, local: str) -> Operand:
        return self._result(node, local) if self.seen(node) else Operand.of(local)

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

    def _built_in(self, node: ast.Expr, function: Builtin | DType, args: list[Operand]) -> str:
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

    def launch(self, node: ast.Call, kernel: Routine, statement: ast.Launch | None = None) -> str:
        s = self.source
        args, named = self._arguments(node, kernel)
        over = [self._integer(x) for x in statement.over] if statement else []
        if over:
            shape = s.temporary(f"evaluator.builder.extents([{', '.join(over)}])")
            over = [f"{shape}[{axis}]" for axis in range(len(over))]
        call = self._planned(kernel, args, named, over)
        if self.seen(node):
            call = f"t[0] if len(t := {call} or ()) == 1 else t or None"
        return s.temporary(call, statement) if statement else s.temporary(call, node, kernel)

    def _planned(
        self,
        routine: Routine,
        args: Sequence[Operand],
        named: dict[str, Operand],
        over: Sequence[str] = (),
    ) -> str:
        """A call of its plans. No tool can start, and no name change, while this code runs."""
        s = self.source
        caller = s.kept(f"evaluator.caller({s.name(routine)})")
        codes = [*(x.code for x in (*args, *named.values())), *over]
        s.forget_views()
        return f"{caller}(({', '.join([*codes, s.name(form_of(tuple(named), len(over)))])},))"

    def _arguments(
        self, node: ast.Call, routine: Routine
    ) -> tuple[list[Operand], dict[str, Operand]]:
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
            return (
                x
                if x.types != {tiles.Tile}
                else Operand.of(arrays.applied(s, variables.for_kernel, x), HostArray)
            )

        with self._arguments_of(node):
            args = list(map(argument, node.args))
            return args, {keyword.name.key: argument(keyword.value) for keyword in node.keywords}

    def _routine(self, node: ast.Call, routine: Routine) -> str:
        if not isinstance(routine.node, ast.Function):
            return self.launch(node, routine)
        s = self.source
        args, named = self._arguments(node, routine)
        if not only_launches(routine):
            return s.temporary(*self._interpreted(node, routine, args, named))
        result = s.temporary(self._planned(routine, args, named), node, routine)
        with s.block(f"if {result} is {s.name(INTERPRET)}"):
            code, _, callee = self._interpreted(node, routine, args, named)
            s.add(f"{result} = {code}", node, callee)
        return result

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
        is_scalar = self.seen(node).isdisjoint({HostArray, tuple}) and self.seen(node)
        return call if is_scalar else f"evaluator.released({call}, [{args}])"

    def _argument(self, node: ast.Expr) -> Operand:
        """As `value`, but it may be a FUNCTION's name."""
        is_global = isinstance(node, ast.Name) and not self.seen(node.key) and not self.seen(node)
        if is_global and isinstance(node, ast.Name):
            if not isinstance(found := self._global(node.key), Routine | Builtin):
                raise Untranslatable
            return self.source.constant(found)
        return self.source.held(self.value(node))

    def _default(self, routine: Routine, parameter: ast.Parameter) -> Operand | None:
        """If it is written as a constant."""
        match parameter.default:
            case ast.Number() | ast.String() | ast.Unary(op="-", operand=ast.Number()):
                return self.source.held(self._translated(parameter.default))
            case ast.Name(key="TRUE" | "FALSE" as key) if routine.resolve(key) is None:
                return self.source.constant(key == "TRUE")
        return None

    def _indirect(self, node: ast.Call, function: Operand) -> str:
        """A call of a FUNCTION that a variable holds."""
        s, args = self.source, [self.owned(self._argument(arg), node) for arg in node.args]
        if any(
            is_array(x) and not isinstance(a, ast.Name)
            for x, a in zip(args, node.args, strict=True)
        ):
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
