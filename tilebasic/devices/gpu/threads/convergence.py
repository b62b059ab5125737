"""Makes every thread reach each SYNC and SHUFFLE, so that no kernel can hang at one.

Where threads may part ways around one of these, they all go every way, each with a flag that says
whether it is really there. A check on the flags then reports what would have been a hang.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from tilebasic.devices.numbering import NumberedCheck
from tilebasic.ir import ops, threads
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Block, Effect, Kernel, Op, Type, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.threads import WARP, Shuffle, Sync, ThreadIndex
from tilebasic.semantics.dtypes import I64


@dataclass(eq=False)
class Count(Op):
    """In how many threads of the block, or of the warp, a condition holds. All must run this."""

    condition: Value
    in_block: bool

    effect: ClassVar[Effect] = Effect.READ

    def result_types(self) -> tuple[Type, ...]:
        return (Type(I64),)


def launched_threads(kernel: Kernel) -> int:
    return -(-kernel.threads // WARP) * WARP


def converge(kernel: Kernel) -> Kernel:
    return _Converger(kernel).run()


class _Converger(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.meets = cache(lambda op: {type(inner) for inner in op.walk()} & {Sync, Shuffle})
        self.active: Value | None = None  # None where all the threads are
        self.is_padded = launched_threads(kernel) > kernel.threads
        self.varying: set[Value] = set()  # what may differ from thread to thread
        known = -1
        while known < len(self.varying):
            known = len(self.varying)
            self._mark(kernel.body, self.is_padded)

    def _mark(self, block: Block, is_parted: bool) -> None:
        varying = self.varying
        for op in block.ops:
            if not op.blocks:
                if not isinstance(op, SCALAR_OPS) or varying.intersection(op.operands):
                    varying.update(op.results)
                continue
            parts = is_parted or self._parts(op)
            if isinstance(op, ops.If):
                flows = list(zip(op.results, op.then.yields, op.otherwise.yields, strict=True))
                varying.update(flow[0] for flow in flows if parts or varying.intersection(flow))
            elif isinstance(op, ops.For | ops.While):
                for init, arg, after, result in ops.carried_by(op):
                    if parts or init in varying or after in varying:
                        varying.update((arg, result))
                if isinstance(op, ops.For) and self._parts(op):
                    varying.add(op.body.args[0])
            for inner in op.blocks:
                self._mark(inner, parts)

    def _parts(self, op: Op) -> bool:
        """Whether threads may take different ways through a branch or a loop."""
        own = op.operands[: 2 if isinstance(op, ops.For) else 1]
        own += op.body.yields[:1] if isinstance(op, ops.While) else ()
        return not self.varying.isdisjoint(own)

    def entering(self, block: Block, owner: Op | None) -> None:
        if owner is None and self.is_padded:
            number = self.b.value(ThreadIndex(launched_threads(self.kernel)))
            self.active = self.b.map("lt", number, self.kernel.threads)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if self.meets(op) and op.blocks:
            if not self._parts(op):
                return self.copy(op)
            return self._branch(op) if isinstance(op, ops.If) else self._loop(op)
        if self.active is None or isinstance(op, (*SCALAR_OPS, ThreadIndex)):
            return self.copy(op)
        if isinstance(op, threads.Meeting):
            self._check_meeting(op, self.active)
            return self.copy(op)
        return self._only_if(self.active, None, lambda: self.copy(op))

    def _check_meeting(self, op: threads.Meeting, active: Value) -> None:
        b, count = self.b, self.kernel.threads
        if isinstance(op, Shuffle):
            numbers = [b.value(ThreadIndex(count)), self.new(op.lane)]
            holds = b.value(Shuffle(active, numbers[1]))
        else:
            numbers = [b.value(Count(active, in_block=True))]
            holds = b.map("eq", numbers[0], count)
        check = threads.missed(op, count, b.map("or", b.map("not", active), holds), *numbers)
        b.emit(NumberedCheck(check.condition, check.message, check.hint, op.site))

    def _with(self, active: Value | None, run: Callable[[], Sequence[Value]]) -> tuple[Value, ...]:
        outer, self.active, span = self.active, active, self.b.span
        results = tuple(run())
        self.active, self.b.span = outer, span
        return results

    def _only_if(
        self, condition: Value, active: Value | None, run: Callable[[], Sequence[Value]]
    ) -> Sequence[Value]:
        with self.b.inside(Block()) as then:
            then.yields = self._with(active, run)
        with self.b.inside(Block()) as otherwise:
            otherwise.yields = tuple(self.b.constant(0, value.dtype) for value in then.yields)
        return self.b.emit(ops.If(condition, then, otherwise))

    def _among_active(self, condition: Value) -> Value:
        return self.b.map("and", self.active, condition) if self.active else condition

    def _in_any(self, op: Op, condition: Value) -> Value:
        """Among the threads that have to stay together in the op."""
        return self.b.map("ne", self.b.value(Count(condition, Sync in self.meets(op))), 0)

    def _branch(self, op: ops.If) -> Sequence[Value]:
        b, condition = self.b, self.new(op.condition)

        def arm(block: Block, taken: Value) -> Sequence[Value]:
            active = self._among_active(taken)
            if not any(map(self.meets, block.ops)):
                return self._only_if(active, None, lambda: self.inline(block, ()))
            return self._only_if(self._in_any(op, active), active, lambda: self.inline(block, ()))

        sides = arm(op.then, condition), arm(op.otherwise, b.map("not", condition))
        return [b.map("select", condition, *pair) for pair in zip(*sides, strict=True)]

    def _loop(self, op: Op) -> Sequence[Value]:
        assert isinstance(op, ops.For | ops.While)
        b, inits = self.b, list(map(self.new, op.inits))
        if isinstance(op, ops.For):
            inits.insert(0, self.new(op.start))
            first = self._among_active(b.map("lt", inits[0], self.new(op.stop)))
        else:
            first = self._among_active(self.new(op.condition))
        with b.inside(block_of(first.type, *(init.type for init in inits))) as body:
            active, *carried = body.args
            after = list(self._with(active, lambda: self.inline(op.body, carried)))
            if isinstance(op, ops.For):
                after.insert(0, b.map("add", carried[0], 1))
            again = (
                b.map("lt", after[0], self.new(op.stop))
                if isinstance(op, ops.For)
                else after.pop(0)
            )
            again = b.map("and", active, again)
            kept = [b.map("select", active, *pair) for pair in zip(after, carried, strict=True)]
            body.yields = (self._in_any(op, again), again, *kept)
        results = b.emit(ops.While(self._in_any(op, first), (first, *inits), body))
        return results[len(results) - len(op.results) :]
