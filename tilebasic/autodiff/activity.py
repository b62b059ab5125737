"""Finds the values that a gradient flows through, and refuses what it cannot flow through.

A value is *active* if it depends smoothly on an array whose gradient is wanted, and a result that
has a gradient depends smoothly on it. In `Y(BID) = X(BID) * EXP(W(BID))` with only X wanted, the
tile of X and the product are active, and the EXP is not.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from tilebasic.autodiff.folds import has_rule
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.autodiff.rules import source_at, sources_of
from tilebasic.autodiff.shifts import Use, cancelling_uses
from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Effect, Kernel, Op, Value
from tilebasic.ir.gradient_rule import WithRule

Write = ops.Store | ops.Scatter | ops.Atomic
Read = ops.Load | ops.Gather


class Activity:
    def __init__(
        self,
        kernel: Kernel,
        wanted: Collection[ArrayMemory],
        seeded: Collection[ArrayMemory],
        outs: Collection[ArrayMemory],
    ) -> None:
        """`seeded` are those of the `outs` that have a gradient."""
        self._kernel, self._cut = kernel, set[Use]()
        self.writes = [
            op for op in kernel.walk() if isinstance(op, Write) and op.view.array in seeded
        ]
        reads = [
            op for op in kernel.walk() if isinstance(op, ops.Access) and op.effect & Effect.READ
        ]
        floats = [op for op in reads if op.result.dtype.is_float]
        self._starts = [op.result for op in floats if op.view.array in (*wanted, *outs)]
        self._settle()
        self._cut = cancelling_uses(kernel, self.sources)
        self._settle()
        active = [op for op in floats if op.result in self.values]
        self.reads = [op for op in active if isinstance(op, Read) and op.view.array in wanted]
        for op in active:
            if op.view.array in outs:
                raise reading_an_out(op)
        self._refuse_others()

    def sources(self, op: Op) -> list[tuple[int, Value]]:
        """The active operands that the gradient of its result flows to, with their places."""
        if self.values.isdisjoint(op.results):
            return []
        return [(at, x) for at, x in self._operands(op) if x in self.values]

    def is_involved(self, op: Op) -> bool:
        """Whether reversing it has any effect."""
        return any(x in self.writes or not self.values.isdisjoint(x.results) for x in op.walk())

    def _operands(self, op: Op) -> list[tuple[int, Value]]:
        return [(at, source_at(op, at)) for at in sources_of(op) if (op, at) not in self._cut]

    def _flows(self) -> Iterator[tuple[Value, Value]]:
        """Each value, with one that it is computed from."""
        for op in self._kernel.walk():
            if isinstance(op, ops.If):
                for side in op.blocks:
                    yield from zip(op.results, side.yields, strict=True)
            elif isinstance(op, ops.For | ops.While):
                for before, inside, following, after in ops.carried_by(op):
                    yield from ((inside, before), (inside, following), (after, inside))
            elif isinstance(op, WithRule):
                yield from itertools.product(op.results, op.inputs)
            else:
                captured = [x for inner in op.walk() if inner is not op for x in inner.operands]
                sources = [*(x for _, x in self._operands(op)), *captured]
                yield from ((result, x) for result in op.results for x in sources)

    def _settle(self) -> None:
        sources, users = defaultdict(list), defaultdict(list)
        for value, source in self._flows():
            sources[value].append(source)
            users[source].append(value)
        stored = (op.value for op in self.writes)
        self.values = _reached(self._starts, users) & _reached(stored, sources)
        choices = ("select", "min", "max")
        maps = (op for op in self._kernel.walk() if isinstance(op, ops.Map))
        chosen = (x for op in maps if op.function in choices for x in op.args)
        self.may_be_discarded = _reached(chosen, sources)

    def _refuse_others(self) -> None:
        for op in self._kernel.walk():
            if isinstance(op, ops.While) and self.is_involved(op):
                raise NotDifferentiable("a WHILE", op.span, "a FOR can be, and EXIT FOR may end it")
            if isinstance(op, ops.Atomic) and op.kind != "add" and op in self.writes:
                raise NotDifferentiable(f"ATOMIC_{op.kind.upper()}", op.span, "ATOMIC_ADD can be")
            is_fold = isinstance(op, ops.Reduce | ops.Scan) and op.blocks and not has_rule(op)
            if is_fold and self.is_involved(op):
                what = "a REDUCE or a SCAN whose function has a loop, a tile or a rule"
                raise NotDifferentiable(what, op.span)


def reading_an_out(op: ops.Access) -> NotDifferentiable:
    what = f"a kernel that reads its OUT array {op.view.array.name}"
    return NotDifferentiable(what, op.span, "take the old values as an input of their own")


def _reached(starts: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    found, pending = set[Value](), list(starts)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges.get(value, ())
    return found
