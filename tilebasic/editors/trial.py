"""Runs the checker over code whose arguments are not known, and notes each value's shape and type.

Whatever a launch could choose (a size, a CONST parameter, a CHOOSE) is an *unknown*: a scalar that
has a name but no value. An IF on one takes both sides, and a variable on which the sides differ is
dropped. The checker needs a number for a tile's extent, so there an unknown is given a *probe*: a
large prime, which is turned back into its name afterwards.

    CHOOSE BM FROM 64, 128      BM is an unknown
    TILE X(BM, 32)              its probe is 10007
    t = TRANSPOSE(X(BID, 0))    32 x 10007 is noted as (32, "BM")

Nothing is computed but scalars, and the number of steps is limited. A statement that fails only
leaves its variables undecided.
"""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

from tilebasic.check import joins, names
from tilebasic.check.arrays import KernelArray
from tilebasic.check.branches import Branches
from tilebasic.check.builder import KernelBuilder, NeedsSizes
from tilebasic.check.emitter import TooLong
from tilebasic.check.evaluator import KernelEvaluator
from tilebasic.check.flow import Undecided
from tilebasic.check.forms import Form, number_of
from tilebasic.check.inlining import Inliner
from tilebasic.check.joins import Conflict
from tilebasic.check.loops import Loops
from tilebasic.check.threads import ThreadBuilder
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.calls import is_in_library
from tilebasic.ir import core
from tilebasic.ir.core import Shape, Type, Value
from tilebasic.operations import operators, subscripts
from tilebasic.operations.builder import flatten
from tilebasic.semantics.dtypes import BOOL, I64, DType
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NUMERIC,
    Array,
    Place,
    Routine,
    Weak,
    dtype_of,
    is_known,
    is_weak,
    kind_of,
    shape_of,
)

_ANY_DEVICE = {"SMS": 1, "DEVICE$": "cpu"}  # the library's results have one shape on all
_LEAST_PROBE = 10_000
_STEPS = 10_000  # expressions that a trial may evaluate, beside some for each of its lines
_STEPS_A_LINE = 20
_LEAVING = (ast.Return, ast.Label, ast.Goto, ast.Gosub)

Extent = int | str  # a number, a formula in names, or "?"


class Sighting(NamedTuple):
    """A value in one trial."""

    shape: tuple[Extent, ...]
    dtype: DType
    is_weak: bool
    is_array: bool
    tile: tuple[Extent, ...]
    source: str  # the array parameter that it is read from, unchanged


class TrialBuilder(KernelBuilder):
    def __init__(self, variant: int) -> None:
        """Trials of another `variant` have other probes."""
        super().__init__()
        self.ir.limits_tiles = False  # probes and the host's arrays are larger
        self.unknowns: set[Value] = set()
        self.names: dict[Form, str] = {}
        self.probes: dict[Form, int] = {}
        self.probed: dict[int, Value] = {}
        numbers = itertools.count(_LEAST_PROBE * (1 + variant % 2))
        self._primes = (n for n in numbers if all(n % d for d in range(2, 200)))

    def unknown(self, dtype: DType = I64) -> Value:
        self.unknowns.add(value := Value(Type(dtype)))
        return value

    def name(self, x: Any, text: str) -> None:
        x = x.value if isinstance(x, Weak) else x
        if isinstance(x, Value) and not x.shape:
            self.names.setdefault(self.ir.forms.of(x), text)

    def load(self, place: Place) -> Any:
        return Value(Type(place.array.dtype, subscripts.shape_of_place(self, place)))

    def store(self, place: Place, x: Any) -> None:
        """It changes no shape or type."""

    def length(self, x: Any, what: str) -> int:
        return self.integer(self._probe(self.extent(x, what)), what)

    def _probe(self, x: Any) -> int:
        form = self.ir.forms.of(x)
        if (number := number_of(form)) is not None:
            return number
        if form not in self.probes:
            self.probes[form] = next(self._primes)
            self.probed[self.probes[form]] = x
        return self.probes[form]

    def may_be_probed(self, extent: Any) -> bool:
        return bool(self.probes) and isinstance(extent, Integral) and int(extent) >= _LEAST_PROBE

    def is_fixed_at_launch(self, x: Value) -> bool:
        """Whether it is made of unknowns and constants, so that a real launch would fold it."""
        pending, seen = [x], {x}
        for value in pending:
            if not (value.op or value in self.unknowns):
                return False
            pending += (fresh := set(value.op.operands if value.op else ()) - seen)
            seen |= fresh
        return True

    def spelt(self, extent: Any) -> Extent:
        if not is_known(extent):
            return self._formula(self.ir.forms.of(extent))
        factors, rest = [], int(extent)
        for form, probe in self.probes.items():
            while rest and rest % probe == 0:
                factors.append(str(self._formula(form)))
                rest //= probe
        if "?" in factors or (factors and self.may_be_probed(rest)):
            return "?"
        return "*".join([str(rest)] * (rest != 1) + factors) if factors else rest

    def _formula(self, form: Form) -> Extent:
        if (number := number_of(form)) is not None:
            return number
        if form in self.names:
            return self.names[form]
        terms = []
        for unknowns, times in sorted(form, key=lambda term: (term[1] < 0, not term[0], term)):
            factors = [self.names.get(frozenset([((one,), 1)]), "?") for one in unknowns]
            if "?" in factors:
                return "?"
            product = "*".join([str(abs(times))] * (abs(times) != 1 or not factors) + factors)
            terms.append("+-"[times < 0] + product)
        text = "".join(terms).removeprefix("+")
        return text if len(terms) == 1 else f"({text})"


class ThreadTrialBuilder(TrialBuilder, ThreadBuilder):
    def zeros(self, shape: Shape, dtype: DType, like: Any = None) -> Any:
        return self.allocate("local", shape, dtype, is_shared=False)


class _StrictBranches(Branches):
    """Where only one side of an IF will ever be checked, the two do not promote each other."""

    builder: TrialBuilder

    def _pass_over(self, statement: ast.Statement, error: TileBasicError) -> None:
        """A call goes on past a statement that fails too, unless that may have left or jumped."""
        if self.flow.errors is not None or any(
            isinstance(inner, _LEAVING) for inner in ast.statements((statement,))
        ):
            super()._pass_over(statement, error)
        else:
            with self.flow.collecting([]):
                super()._pass_over(statement, error)

    def _join(self, values: list[Any], before: Any, condition: Value) -> Any:
        numbers = [joins.held(x) for x in values if x is not None and joins.is_numeric(x)]
        if len({(kind_of(x), shape_of(x)) for x in numbers}) > 1 and (
            not self.builder.grid or self.builder.is_fixed_at_launch(condition)
        ):
            return undecided()
        return super()._join(values, before, condition)


def undecided() -> Conflict:
    return Conflict(Undecided("is not known until the program runs"))


class Trial(KernelEvaluator):
    builder: TrialBuilder

    def __init__(self, builder: TrialBuilder, routine: Routine) -> None:
        super().__init__(builder, routine)
        self.branches = _StrictBranches(self, builder, self.flow)
        self._loops = Loops(self, builder, self.flow, self.branches)
        self._inliner = Inliner(self, builder, self.flow, self.branches)
        self.sightings: dict[ast.Expr, Sighting] = {}
        self.in_calls: dict[Span | None, dict[ast.Expr, Sighting]] = {}  # that its own body makes
        self.has_guessed_types = False
        self._sources: dict[Value, str] = {}
        span = routine.node.span
        self._steps = _STEPS + _STEPS_A_LINE * (span.end_line - span.line)
        self.flow.is_trial = True
        self._checked_loops = {kind: self.statements[kind] for kind in (ast.For, ast.While)}
        self.statements |= dict.fromkeys(self._checked_loops, self._loop)

    def run(self, block: ast.Block) -> None:
        """It raises nothing. If it takes too long, it keeps what it noted before that statement."""
        try:
            with self.flow.collecting([]):
                self.branches.run(block)
        except (TooLong, RecursionError):
            line = self.builder.span.line if self.builder.span else 0
            ended = [node for node in block if node.span.end_line < line]
            self._forget(*block[len(ended) * (len(self.flow.calls) == 1) :])
        except TileBasicError:
            self._forget(*block)

    def execute(self, node: ast.Statement) -> None:
        try:
            super().execute(node)
        except (TooLong, RecursionError):
            self.builder.span = node.span
            raise
        except Exception:  # the checker was not written for unknowns, and may fail anyhow
            raise Undecided("the statement failed", node.span) from None

    # ------------------------------------------------------------ notes

    def note(self, node: ast.Expr, value: Any) -> None:
        if len(self.flow.calls) > 2 or not isinstance(value, (*NUMERIC, Array)):
            return
        spelt, is_array = self.builder.spelt, isinstance(value, Array)
        source = value.memory.name if isinstance(value, KernelArray) else ""
        self.sightings[node] = Sighting(
            tuple(map(spelt, shape_of(value))),
            dtype_of(value),
            is_weak(value),
            is_array or not self.builder.grid,
            tuple(map(spelt, getattr(value, "tile", None) or ())),
            self._sources.get(value, "") if isinstance(value, Value) else source,
        )

    def _forget(self, *nodes: ast.Node) -> None:
        for node in ast.walk(*nodes):
            if isinstance(node, ast.Expr):
                self.sightings.pop(node, None)
                self.in_calls.pop(node.span, None)

    def call_routine(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], span: Span | None
    ) -> Any:
        outer, self.sightings = self.sightings, {}
        self.in_calls.pop(span, None)
        try:
            result = super().call_routine(routine, args, keywords, span)
            if len(self.flow.calls) == 1:
                self.in_calls[span] = self.sightings
            return result
        finally:
            self.sightings = outer

    def evaluate(self, node: ast.Expr) -> Any:
        self._steps -= 1
        if self._steps < 0:
            raise TooLong
        value = super().evaluate(node)
        self.note(node, value)
        return value

    def callee(self, node: ast.Expr) -> Any:
        value = super().callee(node)
        self.note(node, value)
        return value

    def bind(self, name: ast.Name, value: Any) -> None:
        super().bind(name, value)
        self.note(name, self.frame.variables[name.key])

    def declare(self, name: ast.Name, value: Any, borrowed: bool = False) -> None:
        super().declare(name, value, borrowed)
        self.note(name, value)

    def tile(self, node: ast.Tile) -> None:
        super().tile(node)
        self.note(node.name, self.frame.variables[node.name.key])

    def _read(self, node: ast.Call | ast.Index, array: Array, given: Sequence[Any]) -> Any:
        value = super()._read(node, array, given)
        if isinstance(value, Value) and isinstance(array, KernelArray):
            self._sources[value] = array.memory.name
        return value

    # ------------------------------------------------------------ keeping guesses out

    def define(self, name: ast.Name, value: Any) -> None:
        self.bind(name, value)
        self.frame.constants.add(name.key)
        if len(self.flow.calls) == 1:
            self.builder.name(value, name.text)

    def condition(self, node: ast.Expr) -> Any:
        with suppress(TileBasicError, NeedsSizes):
            return super().condition(node)
        return self.builder.unknown(BOOL)

    def _chain(self, node: ast.Chain, count: int | None = None) -> Any:
        link, b = node.links[0], self.builder
        if not self.has_guessed_types or link.op not in ("=", "<>"):
            return super()._chain(node, count)
        sides = self.evaluate(node.first), self.evaluate(link.operand)
        items = list(flatten(sides))
        if any(isinstance(x, DType) for x in items):
            return b.unknown(BOOL)
        return self.at(link, operators.binary, b, link.op, *sides)

    def call(
        self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any], span: Span | None
    ) -> Any:
        b, name = self.builder, function.name if isinstance(function, Builtin) else ""
        if name in _ANY_DEVICE and span and is_in_library(span):
            return _ANY_DEVICE[name]
        if name == "BITCAST" and self.has_guessed_types:
            raise Undecided("its shape depends on a type that is given at launch")
        result = super().call(function, args, keywords, span)
        if name == "GIVEN" and b.grid and any(isinstance(x, Array) for x in args):
            return b.unknown(BOOL)
        if name not in ("SIZE", "SHAPE", "TILES", "STRIDE"):
            return result
        is_array = any(isinstance(x, Array) for x in (*args, *keywords.values()))
        is_guess = is_array and (name == "STRIDE" or (name == "TILES" and bool(b.probes)))

        def hidden(x: Any) -> Any:
            if isinstance(x, tuple):
                return tuple(map(hidden, x))
            if not (b.may_be_probed(x) or (is_guess and is_known(x))):
                return x
            value = b.probed.get(int(x)) or b.unknown()
            return Weak(value) if is_weak(x) else value

        return hidden(result)

    def _loop(self, node: ast.For | ast.While) -> None:
        variables = self.frame.variables
        before = dict(variables)
        try:
            self._checked_loops[type(node)](node)
        except (TileBasicError, NeedsSizes):
            variables.clear()
            variables.update(before)
            self._forget(node)
            self.any_iteration(node)

    def any_iteration(self, node: ast.For | ast.While) -> None:
        """Try a loop's body once, assuming nothing of the variables that it sets."""
        b, variables = self.builder, self.frame.variables
        for key, wholly in names.assigned(node).items():
            if wholly or not isinstance(variables.get(key), Array):
                variables[key] = undecided()
        with self.branches.apart(core.Block(), dict(variables)):
            if isinstance(node, ast.While):
                self.condition(node.condition)
            elif node.counter.key not in names.assigned(*node.body):
                with suppress(TileBasicError, NeedsSizes):
                    parts = [self.scalar(part) for part in (node.start, node.step) if part]
                    if not any(dtype_of(part).is_float for part in parts):
                        self.bind(node.counter, b.size(Value(Type(I64))))
            self.branches.run(node.body)
        if any(isinstance(inner, ast.Return) for inner in ast.statements(node.body)):
            raise Undecided("a loop returns", node.span)
