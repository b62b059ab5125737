"""Lowers a kernel as a launch does, and records what each statement assigned and stored.

The IR has forgotten that by the time it is built. For `v = X(BID)`, the record says that `v` became
a 4 F32 tile, which EXPLAIN prints under the line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tilebasic.check.arguments import Lowered
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.evaluator import KernelEvaluator
from tilebasic.check.kernel import KernelChecker, within_limits
from tilebasic.check.threads import ThreadBuilder
from tilebasic.ir.core import Op, Shape, Value
from tilebasic.ir.ops import Access
from tilebasic.runtime.binding import Call
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.variants import DerivedVariants, Variant, variants_of
from tilebasic.syntax import ast
from tilebasic.values.core import Place


class Stored(NamedTuple):
    """A store by a statement."""

    place: Place
    value: Any


class Sorted(NamedTuple):
    source: Value
    axis: int
    gives_positions: bool


class RecordingBuilder(KernelBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.stores: list[Stored] = []
        self.sorts: dict[Value, Sorted] = {}
        self.padded_reads: set[Op] = set()

    def load(self, place: Place) -> Any:
        start = len(self.ir.block.ops)
        result = super().load(place)
        if place.array.pad is not None:
            self.padded_reads.update(x for x in self.ir.block.ops[start:] if isinstance(x, Access))
        return result

    def store(self, place: Place, x: Any) -> None:
        super().store(place, x)
        self.stores.append(Stored(place, x))

    def sort(self, x: Any, axis: int, positions: bool) -> Any:
        result = super().sort(x, axis, positions)
        self.sorts[self.value(result)] = Sorted(x, axis, positions)
        return result


class _RecordingThreadBuilder(RecordingBuilder, ThreadBuilder):
    @property
    def thread_extents(self) -> Shape:
        return self._extents


class Outcome(NamedTuple):
    """The kernel's own variables before and after a statement, and what it stored."""

    before: dict[str, Any]
    after: dict[str, Any]
    stores: Sequence[Stored]


class _RecordingEvaluator(KernelEvaluator):
    builder: RecordingBuilder
    outcomes: dict[ast.Statement, Outcome]

    def execute(self, node: ast.Statement) -> None:
        if len(self.flow.calls) > 1:
            super().execute(node)
            return
        before, count = dict(self.frame.variables), len(self.builder.stores)
        super().execute(node)
        # A loop's body is lowered until its types settle, so the last time is the one that counts.
        stores = self.builder.stores[count:]
        self.outcomes[node] = Outcome(before, dict(self.frame.variables), stores)


@dataclass(frozen=True)
class Recording:
    lowered: Lowered
    outcomes: dict[ast.Statement, Outcome]  # none for a statement on a dead side of an IF
    builder: RecordingBuilder
    thread_extents: Shape  # what THREADS says, and so () for a tile kernel

    def tile_of(self, key: str) -> Shape | None:
        """The last TILE that the kernel gives a parameter."""
        arrays = (outcome.after.get(key) for outcome in reversed(self.outcomes.values()))
        return next((tile for array in arrays if (tile := getattr(array, "tile", None))), None)


_recordings = WeakKeyDictionary[Variant, Recording]()


def record(bound: Call, variant: Variant) -> Recording:
    if variant not in _recordings:
        kind = _RecordingThreadBuilder if variant.lowered.kernel.threads else RecordingBuilder
        is_derived = isinstance(variants := bound.variants, DerivedVariants)
        if isinstance(variants, DerivedVariants):  # its lines are those of the forward kernel
            variants = variants_of(variants.forward)
        builder, signature = kind(), variants.signature
        evaluator = _RecordingEvaluator(builder, signature.routine)
        evaluator.outcomes = {}
        checker = KernelChecker(signature, variant.lowered.fixed, variant.choice, evaluator)
        with deep_stack(), within_limits(signature.routine):
            lowered = checker.lower(bound.arguments, len(bound.over))
        extents = builder.thread_extents if isinstance(builder, _RecordingThreadBuilder) else ()
        lowered = variant.lowered if is_derived else lowered
        _recordings[variant] = Recording(lowered, evaluator.outcomes, builder, extents)
    return _recordings[variant]
