"""Translates expressions. One that cannot be translated becomes a call of the evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.expressions import TYPES
from tilebasic.host.jit import arrays, operators, tiles, variables
from tilebasic.host.jit.arrays import is_array
from tilebasic.host.jit.operators import BOOLS, UNBOXED, is_plain
from tilebasic.host.jit.profile import ARRAYS, NOTHING, Profile, Types, subscripted
from tilebasic.host.jit.source import Operand, PythonSource, Result, Untranslatable
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Resolver, Routine
from tilebasic.values.unrounded import Unrounded, unrounded


class ExpressionTranslator(ABC):
    """A variable's local holds None, or a value of a type that `types` has for it."""

    def __init__(self, profile: Profile, resolve: Resolver) -> None:
        self.source, self.types = PythonSource(), profile.types.copy()
        self.resolve = resolve
        self.locals: dict[str, str] = {}  # by key
        self.always_set: set[str] = set()
        self.growing: set[str] = set()  # appended to; such a tuple may be held as a list
        self.needs_frame = False
        self.may_peek = True
        self.in_where = False  # where only the evaluator knows which divisions by zero count

    @abstractmethod
    def call(self, node: ast.Call) -> Operand:
        """It has no types if it is a statement."""

    @abstractmethod
    def built_in(self, node: ast.Expr, function: Builtin | DType, args: list[Operand]) -> str:
        """The local that holds its result."""

    def local(self, key: str) -> str:
        return self.locals.setdefault(key, f"v{len(self.locals)}")

    def seen(self, what: ast.Node | str) -> Types:
        return self.types.get(what, NOTHING)

    def value(self, node: ast.Expr) -> Operand:
        with self.source.attempt():
            return self._translated(node)
        seen = self.seen(node)
        if not (is_plain(seen) or (seen and seen <= ARRAYS)) or self.in_where:
            raise Untranslatable
        return self.result(node, self.ask("evaluate", node))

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
                    found[node] = self._item(self.sequence(node.base), node)
        return found

    def _grows(self, node: ast.Expr) -> bool:
        is_named = isinstance(node, ast.Name) and node.key in self.growing
        return is_named and self.seen(node) in operators.JOINABLE

    def _is_length(self, node: ast.Call) -> bool:
        match node:
            case ast.Call(callee=ast.Name(key="SIZE" | "LEN" as key), args=(x,)) if self._grows(x):
                return not self.seen(key) and isinstance(self.top_level(key), Builtin)
        return False

    def _may_have_effects(self, node: ast.Node) -> bool:
        if isinstance(node, ast.Name):
            return node.key in BUILTINS and BUILTINS[node.key].has_effects
        return isinstance(node, ast.Index) or (
            isinstance(node, ast.Call) and not self._is_length(node)
        )

    def result(self, node: ast.Expr, local: str) -> Operand:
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
                    return self.part(node)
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
        found = self.top_level(name.key)
        if isinstance(found, Builtin) and found.bare:
            if not found.has_effects:
                return self.source.constant(found.build(None))
            return self.result(name, self.built_in(name, found, []))
        if not is_plain(frozenset({type(found)})) and type(found) is not HostArray:
            raise Untranslatable
        return self.source.constant(found)

    def top_level(self, key: str) -> object:
        self.local(key)  # so that no variable of this name is there when the code starts
        found = self.resolve(key)
        return TYPES.get(key) or BUILTINS.get(key) if found is None else found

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
            else self.source.constant(self.top_level(name.key))
        )
        array = self.source.narrowed(found, frozenset({HostArray}))
        if isinstance(node, ast.Call):
            self.source.exit_if(f"{array.code}.tile")
        return array

    def _types(self, name: ast.Name) -> Types:
        return frozenset({type(self.top_level(name.key))})

    def _is_function(self, name: ast.Name) -> bool:
        """Whether it may call one, though a variable of its name holds an array."""
        return isinstance(self.top_level(name.key), Routine | Builtin | DType)

    def element(self, array: Operand, at: str, node: ast.Expr) -> Operand:
        s, types = self.source, self.seen(node)
        if types == {Unrounded}:
            exact = f"views['exact'][{array.code}]{at}"
            return self.result(node, s.temporary(f"{s.name(unrounded)}({exact})"))
        if len(types) != 1 or not types <= UNBOXED.keys():
            return self.result(node, s.temporary(s.view("read", array) + at))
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

    def sequence(self, node: ast.Expr) -> Operand:
        """As `value`, but a tuple may be the list that it is growing in."""
        if isinstance(node, ast.Name) and node.key in self.growing:
            return self.variable(node.key, self.seen(node), as_list=True)
        return self.source.held(self.value(node))

    def _item(self, base: Operand, node: ast.Index) -> str:
        indices = list(map(self.plain, node.indices))
        if not base.types <= {tuple, list} or [x.types for x in indices] != [{int}]:
            raise Untranslatable
        return self.source.temporary(f"{base.code}[{indices[0].code}]")

    def part(self, node: ast.Index) -> Operand:
        """Of a tuple, or of an array that no variable names."""
        s, base, seen = self.source, self.sequence(node.base), self.seen(node)
        if base.types != {HostArray}:
            if not is_plain(seen) and isinstance(node.base, ast.Name) and node.base.role:
                raise Untranslatable
            return s.guarded(self._item(base, node), seen)
        if seen == {HostArray}:
            return self.sliced(base, node)
        codes = ", ".join([base.code, *map(self.integer, node.indices)])
        return self.result(node, s.temporary(f"{s.name(variables.element)}({codes})"))

    def sliced(self, array: Operand, node: ast.Call | ast.Index) -> Operand:
        def bound(x: ast.Expr) -> str:
            return "None" if isinstance(x, ast.Whole) else self.integer(x)

        def subscript(x: ast.Expr) -> str:
            if isinstance(x, ast.Slice):
                return (
                    f"({bound(x.start)}, {bound(x.stop)}, {self.integer(x.step) if x.step else 1})"
                )
            return "(None, None, 1)" if isinstance(x, ast.Whole) else self.integer(x)

        s, given = self.source, node.args if isinstance(node, ast.Call) else node.indices
        codes = ", ".join([array.code, *map(subscript, given)])
        view = s.temporary(f"{s.name(variables.sliced)}({codes})")
        return array._replace(code=view, constant=None)

    def integer(self, node: ast.Expr) -> str:
        x = self.plain(node)
        if not all(kind is int or issubclass(kind, np.integer) for kind in x.types):
            raise Untranslatable
        return (x.unboxed or x).code
