"""The evaluator inside a kernel. Its parts lower branches, loops and calls."""

from collections.abc import Mapping, Sequence
from functools import cache

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.check.branches import Branches
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.constants import constant_array
from tilebasic.check.flow import RETURNED, Flow
from tilebasic.check.inlining import Inliner
from tilebasic.check.joins import Conflict, Maybe
from tilebasic.check.loops import Loops
from tilebasic.check.rules import call_with_rule, launches
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.expressions import TYPES, each_array
from tilebasic.evaluator.frame import Frame
from tilebasic.evaluator.precedence import FIRST_RELEASE
from tilebasic.evaluator.rules import rule_of
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir.core import Value
from tilebasic.syntax import ast
from tilebasic.values.core import Array, Resolver, Routine, Term, Weak


class KernelEvaluator(Evaluator):
    builder: KernelBuilder

    def __init__(self, builder: KernelBuilder, routine: Routine) -> None:
        self.resolved: dict[tuple[Resolver, str], Term | None] = {}  # the top-level names read
        self._constant_array = cache(constant_array)
        frame = Frame(self._resolver(routine), routine.name, {RETURNED: False})
        super().__init__(builder, frame, BUILTINS)
        self.flow = Flow(routine)
        self.branches = Branches(self, builder, self.flow)
        self._loops = Loops(self, builder, self.flow, self.branches)
        self._inliner = Inliner(self, builder, self.flow, self.branches)

    def _resolver(self, routine: Routine) -> Resolver:
        def resolve(key: str) -> Term | None:
            found = self.resolved[routine.resolve, key] = routine.resolve(key)
            return found if found is None else each_array(found, self._constant_array)

        return resolve

    def call_routine(
        self,
        routine: Routine,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
    ) -> Term | None:
        def inline(callee: Routine, given: Sequence[Term]) -> Term | None:
            return self._inliner.call(callee, self._resolver(callee), given, {}, span)

        resolve, node = self._resolver(routine), routine.node
        if self.builder.is_for_gradient and node.rule and isinstance(node, ast.Function):
            seen = Routine(node, resolve)
            if not launches(rule_of(seen)):
                return call_with_rule(self._inliner, inline, seen, args, keywords, span)
        return self._inliner.call(routine, resolve, args, keywords, span)

    def short_circuit(self, left: Term, link: ast.Link) -> Term:
        if not isinstance(left, Value):
            return super().short_circuit(left, link)
        return self.branches.short_circuit(left, link)

    def bind(self, name: ast.Name, value: Term) -> None:
        super().bind(name, value)
        value = self.frame.variables[name.key]
        value = value.value if isinstance(value, Weak) else value
        self.flow.spellings[name.key] = name.text
        if isinstance(value, Value):
            value.name = value.name or name.text
            self.flow.places[value] = name.span

    def declare(self, name: ast.Name, value: Term, borrowed: bool = False) -> None:
        super().declare(name, value, borrowed)
        if isinstance(value, Value):
            self.bind(name, value)

    def variable(self, name: ast.Name) -> Term:
        if isinstance(held := self.frame.variables.get(name.key), Maybe):
            self.flow.doubt(name.key, held)
        return super().variable(name)

    def _name(self, name: ast.Name) -> Term:
        is_later = name.key not in FIRST_RELEASE and (
            name.key in self.builtins or name.key in TYPES
        )
        if is_later and name.key not in self.frame.variables:
            self.flow.doubt(name.key, None)  # an earlier iteration may set a variable called sms
        try:
            return super()._name(name)
        except TileBasicError:
            self.flow.doubt(name.key, None)
            raise

    def argument(self, node: ast.Expr) -> Term:
        value = super().argument(node)
        if isinstance(node, ast.Name) and isinstance(value, Builtin):
            self.flow.doubt(node.key, None)  # a variable that is called max, say
        return value

    def _array(self, name: ast.Name, statement: str) -> Array:
        held = self.frame.variables.get(name.key)
        if isinstance(held, Conflict) and held.array:
            return held.array
        return super()._array(name, statement)
