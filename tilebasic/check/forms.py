"""Scalars as polynomials, which shows that `r - 1 TO r + 30` has a constant length.

It also shows which sizes a scalar is made of, for when a constant is needed in its place.
"""

from collections.abc import Hashable, Iterable

from tilebasic.check.arguments import Origin
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.semantics.dtypes import I32, I64

Term = tuple[tuple[int, ...], int]  # the numbers of the unknowns multiplied, and a coefficient
Form = frozenset[Term]

_FORMED = (*SCALAR_OPS, ops.Gather)
_MOST_TERMS = 16
_HIGHEST_DEGREE = 6


def add(*forms: Iterable[Term]) -> Form:
    totals: dict[tuple[int, ...], int] = {}
    for form in forms:
        for unknowns, coefficient in form:
            totals[unknowns] = totals.get(unknowns, 0) + coefficient
    return frozenset([term for term in totals.items() if term[1]])


def multiply(x: Form, y: Form) -> Form:
    return add((tuple(sorted(a + b)), m * n) for a, m in x for b, n in y)


def constant(number: int) -> Form:
    return frozenset([((), number)] if number else [])


def number_of(form: Form) -> int | None:
    return None if any(unknowns for unknowns, _ in form) else sum(n for _, n in form)


class Forms:
    def __init__(self) -> None:
        self._forms: dict[Value, Form] = {}
        self._numbers: dict[Hashable, int] = {}
        self._sizes: list[frozenset[Origin] | None] = []  # of each unknown; None if it has more
        self._epoch = 0  # two reads of one element agree within an epoch

    def of(self, x: Value | int) -> Form:
        if isinstance(x, int):
            return constant(x)
        if x not in self._forms:
            self._forms[x] = self._unknown(x, None)
        return self._forms[x]

    def declare_size(self, value: Value, origin: Origin) -> None:
        self._forms[value] = self._unknown(value, frozenset([origin]))

    def sizes_in(self, *forms: Form) -> frozenset[Origin] | None:
        """None if the forms depend on more than sizes."""
        found: frozenset[Origin] = frozenset()
        for number in {number for form in forms for unknowns, _ in form for number in unknowns}:
            sizes = self._sizes[number]
            if sizes is None:
                return None
            found |= sizes
        return found

    def forget_memory(self) -> None:
        self._epoch += 1

    def record(self, op: Op) -> None:
        if op.effect is not Effect.NONE and Effect.WRITE in op.effect:
            self.forget_memory()
        if isinstance(op, ops.Constant):
            self._forms[op.result] = self._of_constant(op)
        elif isinstance(op, _FORMED) and not op.result.shape:
            self._forms[op.result] = self._of_result(op)

    def _of_constant(self, op: ops.Constant) -> Form:
        if op.dtype in (I32, I64) and abs(op.value) < 2**63:
            return constant(int(op.value))
        return self._unknown((repr(op.value), op.dtype), frozenset())

    def _of_result(self, op: Op) -> Form:
        operands = tuple(map(self.of, op.operands))
        if isinstance(op, ops.Gather):
            return self._unknown((op.view.array, self._epoch, operands), None)
        dtype = op.result.dtype
        form = _polynomial(op, operands) if dtype in (I32, I64) else None
        if form is not None and _is_small(form):
            return form
        key = (op.function if isinstance(op, ops.Map) else type(op).__name__, dtype, operands)
        return self._unknown(key, self.sizes_in(*operands))

    def _unknown(self, key: Hashable, sizes: frozenset[Origin] | None) -> Form:
        if key not in self._numbers:
            self._numbers[key] = len(self._sizes)
            self._sizes.append(sizes)
        return frozenset([((self._numbers[key],), 1)])


def _is_small(form: Form) -> bool:
    modest = (len(unknowns) <= _HIGHEST_DEGREE and abs(n) < 2**63 for unknowns, n in form)
    return len(form) <= _MOST_TERMS and all(modest)


def _polynomial(op: Op, operands: tuple[Form, ...]) -> Form | None:
    match op:
        case ops.Cast(source) if source.dtype is I32 or (
            source.dtype.is_integer and source.dtype.is_narrow
        ):
            return operands[0]
        case ops.Map("add"):
            return add(*operands)
        case ops.Map("sub"):
            return add(operands[0], multiply(constant(-1), operands[1]))
        case ops.Map("neg"):
            return multiply(constant(-1), operands[0])
        case ops.Map("mul"):
            return multiply(*operands)
    return None
