"""Evaluates expressions: at once on the host, and into IR in a kernel.

One walk of the tree serves both, because every operation goes through a builder. For `A[i] + 1` the
host's builder reads an element and adds in NumPy, and a kernel's emits a check, a load and an add.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from tilebasic.errors import NoValue, Span, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.frame import Frame, Unsettled
from tilebasic.evaluator.precedence import FIRST_RELEASE
from tilebasic.evaluator.rescaling import Rescaling
from tilebasic.ir.core import Value
from tilebasic.layout.core import Layout
from tilebasic.operations import (
    divisors,
    filters,
    literals,
    operators,
    stencils,
    subscripts,
    tensors,
)
from tilebasic.operations.builder import Builder, Division, flatten
from tilebasic.operations.coordinates import apply_layout
from tilebasic.operations.products import multiply
from tilebasic.semantics.dtypes import BOOL, DType
from tilebasic.semantics.promotion import Hexadecimal
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NUMERIC,
    Array,
    Data,
    HostArray,
    Operand,
    Place,
    Routine,
    Term,
    describe,
    dtype_of,
    has_axes,
    is_final,
    shape_of,
)

_T = TypeVar("_T")

TYPES = DType.__members__
_CALLABLE = (Routine, Builtin, DType)
_MARKED = (np.ndarray, HostArray, Value)
_MOST_ACCUMULATORS = 64  # in one tuple


class Expressions(ABC):
    def __init__(self, builder: Builder, frame: Frame, builtins: Mapping[str, Builtin]) -> None:
        self.builder = builder
        self.builtins = builtins
        self.frame = frame
        self.rescaling = Rescaling(builder)
        self._called: set[tuple[str, str]] = set()  # by scope and name: see `precedence.py`
        builder.call = lambda function, args: self.call(function, args, {}, builder.span)
        self.expressions: dict[type, Callable[..., Term]] = {
            ast.Number: lambda node: node.value,
            ast.String: lambda node: node.value,
            ast.Name: self._name,
            ast.Whole: lambda node: subscripts.WHOLE_AXIS,
            ast.Slice: self._slice,
            ast.Tuple: lambda node: tuple(map(self.argument, node.items)),
            ast.Literal: self._literal,
            ast.Unary: self._unary,
            ast.Chain: self._chain,
            ast.Power: self._power,
            ast.Call: self._call,
            ast.Index: self._index,
        }

    @abstractmethod
    def call_routine(
        self,
        routine: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
    ) -> Term | None:
        """What the FUNCTION, SUB or KERNEL returns: a value, a tuple or None."""

    def evaluate(self, node: ast.Expr) -> Term:
        """An array or a slice of one comes back unread."""
        if type(node) is ast.Number:
            return node.value
        with node.span:
            return self.expressions[type(node)](node)

    def argument(self, node: ast.Expr) -> Term:
        """As `evaluate`, but it may be a function's name."""
        if type(node) is ast.Name:
            held = self.frame.variables.get(node.key)
            if type(held) is int or (
                type(held) is HostArray and not node.role
            ):  # most of a launch's arguments
                return held
            if held is not None:
                return self.evaluate(node)
            found = self.frame.resolve(node.key)
            found = self.builtins.get(node.key) if found is None else found
            if isinstance(found, Routine) or (isinstance(found, Builtin) and not found.bare):
                return found
        return self.evaluate(node)

    def arguments(self, call: ast.Call) -> tuple[list[Term], dict[str, Term]]:
        return [self.argument(node) for node in call.args], self._keywords(call)

    def _keywords(self, call: ast.Call) -> dict[str, Term]:
        return {keyword.name.key: self.argument(keyword.value) for keyword in call.keywords}

    def scalar(self, node: ast.Expr, what: str = "this") -> Any:
        """One number. On the host it is a Python number."""
        value: Any = self.evaluate(node)
        if type(value) in (int, float, Hexadecimal):
            return +value
        value = self.at(node, self.builder.scalar, value, what)
        return value if self.builder.in_kernel or type(value) is bool else value.item()

    def condition(self, node: ast.Expr) -> bool | Value:
        """A `bool`, or a kernel's BOOL scalar."""
        value = self.evaluate(node)
        if type(value) is bool:
            return value
        if isinstance(value, Operand):
            value = self.at(node, self.builder.data, value)
            if any(extent != 1 for extent in shape_of(value)):
                raise TileBasicError(
                    f"a condition must be one value, not {describe(value)}",
                    node.span,
                    "WHERE(c, a, b) chooses for each element; ANY(c) and ALL(c) give one value",
                )
        value = self.at(node, self.builder.scalar, value, "a condition")
        return cast("bool | Value", self.builder.truth(value))

    def at(self, node: ast.Node, action: Callable[..., _T], *args: object) -> _T:
        """Do something whose ops and errors belong to `node`."""
        self.builder.span = node.span
        with node.span:
            return action(*args)

    # ------------------------------------------------------------ names

    def variable(self, name: ast.Name) -> Term:
        held: Term | Unsettled = self.frame.variables[name.key]
        return (
            self.at(name, held.settle, self.builder, name) if isinstance(held, Unsettled) else held
        )

    def _name(self, name: ast.Name) -> Term:
        value: Term | Unsettled | None = self.frame.variables.get(name.key)
        if type(value) is int or type(value) is float:
            return value
        if value is not None:
            value = self.variable(name) if isinstance(value, Unsettled) else value
            return self._in_loop(value, name.role, (name.key,)) if name.role else value
        value = self.frame.resolve(name.key)
        if value is None:
            value = TYPES.get(name.key) or self.builtins.get(name.key)
        if isinstance(value, Builtin) and value.bare:
            value = self.call(value, (), {}, name.span)
        if isinstance(value, Builtin | Routine):
            hint = f"assign it first, or call the function: {value.name}(…)"
            raise NoValue(f"{name.text} has no value", hint=hint)
        if value is None:
            raise no_value(name, self.frame.variables, self.frame.label)
        return value

    def _in_loop(self, value: Term, role: ast.Role, path: tuple[str | int, ...]) -> Term:
        """`path` is the accumulator's name, and its place in that variable's tuples."""
        if type(value) is tuple and self.may_have_marks(value):
            return tuple([self._in_loop(x, role, (*path, at)) for at, x in enumerate(value)])
        value = self.builder.in_loop(value, role is ast.Role.WATCHED)
        if role in (ast.Role.RESCALED, ast.Role.PASSED) or (role is ast.Role.READ and path[1:]):
            self.rescaling.read(path, value, role is ast.Role.RESCALED)
        return value

    def may_have_marks(self, items: tuple[Term, ...]) -> bool:
        """A long tuple is a list that a loop builds, which it would take too long to search."""
        return len(items) <= _MOST_ACCUMULATORS and any(
            self.may_have_marks(x) if type(x) is tuple else isinstance(x, _MARKED) for x in items
        )

    def callee(self, node: ast.Expr) -> Term:
        """What stands before round brackets."""
        if not isinstance(node, ast.Name):
            return self.evaluate(node)
        held = self.frame.variables.get(node.key)
        if held is not None:
            hides = isinstance(held, Array | Unsettled) or shape_of(held)
            if isinstance(held, _CALLABLE) or (hides and node.key in self.frame.declared):
                return self.variable(node)
        found = self.frame.resolve(node.key)
        function = TYPES.get(node.key) or self.builtins.get(node.key)
        if self._later_function(node, found):
            is_subscripted = isinstance(found if held is None else held, Array | Layout)
            if is_subscripted and (self.frame.label, node.key) not in self._called:
                return self.evaluate(node)
            self._called.add((self.frame.label, node.key))
        if isinstance(found, _CALLABLE):
            return found
        if function is None and held is None and found is None:
            raise not_defined(node, [*self.frame.variables, *self.builtins])
        return function or self.evaluate(node)

    def _later_function(self, name: ast.Name, found: Term | None) -> Term | None:
        """The built-in or library entry of that name, if it is newer than the first release."""
        if name.key in FIRST_RELEASE or is_final(self.frame.resolve):
            return None
        if isinstance(found, Routine):
            return found if is_final(found.resolve) else None
        return TYPES.get(name.key) or self.builtins.get(name.key)

    def _hidden_by(self, array: ast.Expr) -> Term | None:
        """What is called in place of a variable's array, if that cannot take the arguments."""
        if not isinstance(array, ast.Name) or array.key in self.frame.declared:
            return None
        return self._later_function(array, self.frame.resolve(array.key))

    # ------------------------------------------------------------ operators

    def _literal(self, node: ast.Literal) -> Term:
        def items(part: ast.Expr) -> literals.Items:
            if isinstance(part, ast.Literal):
                return list(map(items, part.items))
            return self.at(part, self.builder.data, self.evaluate(part))

        return self.at(node, literals.stacked, self.builder, items(node))

    def _unary(self, node: ast.Unary) -> Term:
        return self.at(node, operators.unary, self.builder, node.op, self.evaluate(node.operand))

    def _chain(self, node: ast.Chain, count: int | None = None) -> Term:
        """With its first `count` links, or all."""
        b = self.builder
        value = self.evaluate(node.first)
        for link in node.links[:count]:
            if link.op in ("AND", "OR") and _is_bool_scalar(value):
                value = self.short_circuit(value, link)
                continue
            right = self.evaluate(link.operand)
            b.span = link.span
            with link.span:
                if link.op == "@":
                    value = multiply(b, value, right, None, "@")
                else:
                    value = self.binary(link.op, value, right)
        return value

    def binary(self, op: str, x: Term, y: Term) -> Term:
        result = operators.binary(self.builder, op, x, y)
        if self.rescaling.notes:
            self.rescaling.computed(op, x, y, result)
        return result

    def short_circuit(self, left: Term, link: ast.Link) -> Term:
        if bool(left) == (link.op == "OR"):
            return bool(left)
        right = self.evaluate(link.operand)
        return self.at(link, operators.binary, self.builder, link.op, bool(left), right)

    def _power(self, node: ast.Power) -> Term:
        b = self.builder
        *bases, value = map(self.evaluate, node.operands)
        b.span = node.span
        for base in reversed(bases):
            try:
                value = operators.binary(b, "^", base, value)
            except operators.Overflow:
                if not self._has_variables(node.operands[1:]):
                    raise
                value = operators.maths(b, "pow", base, value)
        return value

    def _has_variables(self, nodes: Sequence[ast.Expr]) -> bool:
        keys = {node.key for node in ast.walk(*nodes) if isinstance(node, ast.Name)}
        return bool(keys & self.frame.variables.keys() - self.frame.constants)

    # ------------------------------------------------------------ subscripts

    def _slice(self, node: ast.Slice) -> subscripts.Slice:
        start, stop = self.evaluate(node.start), self.evaluate(node.stop)
        return subscripts.Slice(start, stop, self.evaluate(node.step) if node.step else 1)

    def _index(self, node: ast.Index) -> Term:
        base = self.evaluate(node.base)
        given = [self.evaluate(index) for index in node.indices]
        self.builder.span = node.span
        if whole := filters.whole_filter(self.builder, base, given):
            return whole.read()
        if isinstance(base, Array):
            return self._read(node, base, given)
        if isinstance(base, tuple | Layout):
            items = tuple(base.modes) if isinstance(base, Layout) else base
            return subscripts.item_of(self.builder, items, given)
        return self.builder.read_tile(cast(Data, base), self.part_of_tile(base, node.base, given))

    def _read(self, node: ast.Call | ast.Index, array: Array, given: Sequence[Term]) -> Term:
        if isinstance(array, HostArray) and (at := flat_position(node, array, given)) is not None:
            return tensors.as_read(self.builder, array, array.storage.read()[at])
        place = self.locate(node, array, given)
        if place.is_tile or place.is_gather or not place.ranges:
            return tensors.as_read(self.builder, array, self.builder.load(place))
        return tensors.view(self.builder, place)

    def part_of_tile(self, tile: Term, node: ast.Expr, given: Sequence[Term]) -> Place:
        name = node.text if isinstance(node, ast.Name) else "this value"
        if not has_axes(tile):
            hint = "MID$(s$, i, n) takes part of a string" if isinstance(tile, str) else ""
            raise TileBasicError(f"{name} is {describe(tile)}, and has no elements", hint=hint)
        frame = Array(dtype=dtype_of(tile), shape=shape_of(tile), name=name)
        return subscripts.locate(self.builder, frame, given)

    def parts(self, node: ast.Call | ast.Index) -> tuple[Term, list[Term]]:
        """What is subscripted, and the subscripts."""
        if isinstance(node, ast.Index):
            return self.evaluate(node.base), [self.evaluate(index) for index in node.indices]
        base = self.callee(node.callee)
        if not isinstance(base, Array):
            raise _not_an_array(node.callee, base)
        return base, self._coordinates(node)

    def _coordinates(self, node: ast.Call, first: int = 0) -> list[Term]:
        if node.keywords or node.along:
            raise TileBasicError("an array takes only subscripts")
        return [self.evaluate(arg) for arg in node.args[first:]]

    def locate(self, node: ast.Expr, array: Array, given: Sequence[Term]) -> Place:
        find = subscripts.locate_tile if isinstance(node, ast.Call) else subscripts.locate
        return self.at(node, find, self.builder, array, given)

    def _place(self, node: ast.Expr, function: Builtin) -> Place:
        if isinstance(node, ast.Call) and isinstance(node.callee, ast.Name):
            called = self.callee(node.callee) if function.place != "written" else None
            if called is self.builtins["SHIFTED"] and node.args:
                inner, distances = self._place(node.args[0], function), self._coordinates(node, 1)
                return self.at(node, stencils.shifted, self.builder, inner, distances)
            if isinstance(called, _CALLABLE):  # all of a view, such as TRANSPOSE(A)
                node = ast.Index(node.span, node, ())
        elif not isinstance(node, ast.Call | ast.Index):
            node = ast.Index(node.span, node, ())
        base, given = self.parts(node)
        if not isinstance(base, Array):
            raise TileBasicError(
                f"{function.name} needs a place in an array, not {describe(base)}",
                node.span,
                "write the place itself: A(i, j) or A[…]",
            )
        if function.place == "unchecked":
            base = base.but(pad=self.builder.typed(0, base.dtype))
        elif function.place == "written":
            refuse_temporary(base, node)
        return self.locate(node, base, given)

    # ------------------------------------------------------------ calls

    def _call(self, node: ast.Call) -> Term:
        value = self.call_or_tile(node)
        if value is None:
            name = node.callee.text if isinstance(node.callee, ast.Name) else "this"
            raise TileBasicError(f"{name} returns no value here")
        return value

    def call_or_tile(self, node: ast.Call) -> Term | None:
        function = self.callee(node.callee)
        if isinstance(function, Array) and (node.along or node.keywords):
            function = self._hidden_by(node.callee) or function
        if isinstance(function, Array):
            given = self._coordinates(node)
            has_floats = any(has_axes(x) and dtype_of(x).is_float for x in given)
            are_arguments = has_floats or len(given) > len(function.shape)
            if are_arguments and (hidden := self._hidden_by(node.callee)):
                return self.call(hidden, given, {}, node.span)
            return self._read(node, function, given)
        if isinstance(function, Layout):
            return self.at(node, apply_layout, self.builder, function, self._coordinates(node))
        if not isinstance(function, _CALLABLE):
            raise _not_an_array(node.callee, function)
        args: list[Any]  # a built-in may take a `Place`
        if isinstance(function, Builtin) and function.place and node.args:
            args = [self._place(node.args[0], function), *map(self.argument, node.args[1:])]
        elif function is self.builtins["INT"] and len(node.args) == 1:
            args = [self._quotient(node.args[0])]
        elif isinstance(function, Builtin) and (self.builder.deferred or function.name == "WHERE"):
            return self._call_in_where(function, node)
        else:
            args = [self.argument(arg) for arg in node.args]
        keywords = self._keywords(node)
        if node.along:
            if not isinstance(function, Builtin):
                raise TileBasicError(f"{function.name} does not take ALONG", node.along.span)
            keywords["ALONG"] = self.evaluate(node.along)
        return self.call(function, args, keywords, node.span)

    def _call_in_where(self, function: Builtin, node: ast.Call) -> Term | None:
        """WHERE, or a call written inside it: divisions by zero may yet be discarded."""
        b, values = self.builder, []
        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        found: list[list[Division]] = [[] for _ in nodes]
        for argument, divisions in zip(nodes, found, strict=True):
            with divisors.deferring(b, divisions):
                values.append(self.argument(argument))
        names, count = [keyword.name.key for keyword in node.keywords], len(node.args)
        keywords = dict(zip(names, values[count:], strict=True))
        along = keywords.setdefault("ALONG", self.evaluate(node.along)) if node.along else None
        result = self.call(function, values[:count], keywords, node.span)
        if names and any(found):  # in the order of the signature
            order = [*range(count), *(count + at for at in function.order_of(names))]
            values, found = [values[at] for at in order], [found[at] for at in order]
        for at, divisions in enumerate(found):
            moved = [divisors.through(b, function, values, along, at, x) for x in divisions]
            divisors.settle(b, moved, result)
        return result

    def _quotient(self, node: ast.Expr) -> Term:
        """INT's argument. A division of integers there is exact."""
        if not (isinstance(node, ast.Chain) and node.links[-1].op == "/"):
            return self.evaluate(node)
        last = node.links[-1]
        x, y = self._chain(node, -1), self.evaluate(last.operand)
        is_integer = all(isinstance(v, Operand) and not dtype_of(v).is_float for v in (x, y))
        return self.at(last, operators.binary, self.builder, "\\" if is_integer else "/", x, y)

    def call(
        self, function: Term, args: Sequence[Term], keywords: Mapping[str, Term], span: Span | None
    ) -> Term | None:
        b = self.builder
        b.span = span
        if isinstance(function, Routine):
            if b.deferred:  # its divisions are not written inside the WHERE
                with divisors.deferring(b, None):
                    return self.call(function, args, keywords, span)
            result = self.call_routine(function, args, keywords, span)
            b.span = span
            return result if b.in_kernel else self.released(result, [*args, *keywords.values()])
        if isinstance(function, DType):
            if len(args) != 1 or keywords:
                raise TileBasicError(f"a cast takes one argument: {function}(x)")
            return operators.cast(b, args[0], function)
        if not isinstance(function, Builtin):
            raise TileBasicError(f"a function is needed here, not {describe(function)}")
        check_side(function, b.in_kernel)
        return function(b, args, {key.lower(): value for key, value in keywords.items()})

    def released(self, result: Term | None, args: Sequence[Term]) -> Term | None:
        """Mark as temporary the arrays that a call made, since its variables are gone."""
        if not isinstance(result, (tuple, HostArray)) or getattr(result, "temporary", False):
            return result
        held = [x.storage for x in flatten(args) if isinstance(x, HostArray) and not x.temporary]

        def release(x: HostArray) -> HostArray:
            is_new = not x.in_constant and not any(x.storage is storage for storage in held)
            held.append(x.storage)
            return x if x.temporary == is_new else x.but(temporary=is_new)

        return each_array(result, release)


def check_side(function: Builtin, in_kernel: bool) -> None:
    if function.only == "host" and in_kernel:
        hint = "compute it on the host, and pass the result as an argument"
        if function.name.startswith(("RAND", "RND")):
            hint = "a kernel's random numbers come from RANDOM(seed, counters) and RANDOMN"
        raise TileBasicError(f"{function.name} works only on the host", hint=hint)
    if function.only == "kernel" and not in_kernel:
        raise TileBasicError(f"{function.name} has a value only inside a kernel")


def no_value(name: ast.Name, known: Iterable[str], definition: str = "") -> TileBasicError:
    from tilebasic.syntax import foreign

    hint = "assign it before this line"
    if definition:
        hint += f", or pass it in: {definition} sees the program's CONSTs, but not its variables"
    hint = _as_keyword(name, known) or suggestion(name.key, known) or hint
    if dtype := foreign.TYPES.get(name.key):
        hint = f"if it is meant as a type, write {dtype}"
    return NoValue(f"{name.text} has no value", name.span, hint)


def _as_keyword(name: ast.Name, known: Iterable[str]) -> str:
    """The hint for Python's `F(x, name=1)`, which is a comparison here."""
    from tilebasic.syntax.foreign import hint_for

    row, span = name.span.source.line(name.span.line), name.span
    before, after = row[: span.column - 1].rstrip(), row[span.end_column - 1 :].lstrip()
    if not (before.endswith(",") and before.count("(") > before.count(")") and after[:1] == "="):
        return ""
    if name.key in ("AXIS", "AXES"):
        return "an axis is given with ALONG and no comma, as in SUM(x ALONG 1)"
    if name.key.startswith("KEEP") and hint_for(name.key):
        return hint_for(name.key)
    named = f"if it names an argument, write {name.text} := …, since = compares"
    return "; ".join(filter(None, (named, suggestion(name.key, known))))


def not_defined(name: ast.Name, known: Iterable[str]) -> TileBasicError:
    from tilebasic.syntax.foreign import hint_for

    hint = hint_for(name.key) or suggestion(name.key, known)
    hint = hint or "an array needs a DIM first; HELP at the prompt lists the functions"
    return TileBasicError(f"there is no function, kernel or array {name.text}", name.span, hint)


def suggestion(key: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(key, set(known) - {key}, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else ""


def flat_position(node: ast.Expr, array: HostArray, given: Sequence[Term]) -> int | None:
    """The quick way to one element of a host array, when nothing is unusual."""
    if (
        len(given) != len(array.shape)
        or array.nesting
        or array.storage.exact
        or array.has_marks
        or (array.tile and isinstance(node, ast.Call))
    ):
        return None
    at = array.offset
    for index, extent, stride in zip(given, array.shape, array.strides, strict=True):
        if type(index) is not int or not 0 <= index < extent:
            return None
        at += index * stride
    return at


def _is_bool_scalar(x: Term) -> bool:
    return isinstance(x, NUMERIC) and dtype_of(x) is BOOL and not shape_of(x)


def _not_an_array(node: ast.Expr, value: Term) -> TileBasicError:
    name = node.text if isinstance(node, ast.Name) else "this"
    has_parts = isinstance(value, tuple | np.ndarray) or shape_of(value)
    hint = f"its parts are written with square brackets: {name}[…]" if has_parts else ""
    return TileBasicError(f"{name} is {describe(value)}, not an array", node.span, hint)


def each_array(value: Term, change: Callable[[HostArray], Array]) -> Term:
    """The value, with each of the host's arrays in it changed."""
    if isinstance(value, tuple):
        return tuple([each_array(item, change) for item in value])
    return change(value) if isinstance(value, HostArray) else value


def refuse_temporary(array: Array, target: ast.Expr) -> None:
    if isinstance(array, HostArray) and array.temporary and not array.readonly:
        message = "this writes to a temporary array, so the result would be lost"
        raise TileBasicError(message, target.span, "assign the array to a variable first")
