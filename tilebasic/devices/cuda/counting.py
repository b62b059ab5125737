"""Writes a loop's integers in terms of its counter, so that later addresses are known early.

    WHILE at < K                      FOR i = 0 TO CDIV(K - first, 64) - 1
      x = A[at TO at + 63]      ->      at = first + i * 64
      at += 64                          x = A[at TO at + 63]

Only loops that load tiles are changed. A FOR does not look at the stop flag, so a WHILE becomes one
only if its bounds fit 32 bits. Any other, such as a FOR with an EXIT, stays a WHILE, and is given a
counter as its first carried value.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Kernel, Op, Type, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import I64

Loop = ops.For | ops.While


class _Induction(NamedTuple):
    init: Value
    step: Value


def count_loops(kernel: Kernel) -> Kernel:
    loops = (op for op in kernel.walk() if isinstance(op, Loop))
    found = {loop: inductions for loop in loops if (inductions := _inductions(loop))}
    return _Counting(kernel, found).run() if found else kernel


def _invariant(value: Value, loop: Loop) -> Value | None:
    """The value from outside the loop that it is, or is a broadcast of."""
    inside = set(loop.body.own_values())
    if value in inside and isinstance(value.op, ops.Broadcast):
        value = value.op.source
    return None if value in inside else value


def _if_it_goes_on(value: Value, loop: Loop) -> Value:
    """What a loop yields if there is a next iteration. An EXIT leaves its counter alone."""
    tests = [loop.body.yields[0]] if isinstance(loop, ops.While) else []
    for test in tests:
        match test.op, value.op:
            case ops.Map("and", parts), _:
                tests += parts
            case ops.Map("not", (stops,)), ops.Map("select", (asked, _, no)) if asked is stops:
                return no
            case _, ops.Map("select", (Value(op=ops.Map("not", (asked,))), _, no)) if asked is test:
                return no
    return value


def _inductions(loop: Loop) -> dict[Value, _Induction]:
    """The carried integers that grow by the same amount in each iteration."""
    found: dict[Value, _Induction] = {}
    for init, arg, after, _ in ops.carried_by(loop):
        match _if_it_goes_on(after, loop).op:
            case ops.Map("add", (left, right)) if arg.dtype.is_integer and arg in (left, right):
                if step := _invariant(right if left is arg else left, loop):
                    found[arg] = _Induction(init, step)
    reads = (op for op in loop.body.walk() if isinstance(op, ops.Load | ops.Gather))
    return found if found and any(op.result.size > 1 for op in reads) else {}


class _Counting(Rewriter):
    def __init__(self, kernel: Kernel, found: dict[Loop, dict[Value, _Induction]]) -> None:
        super().__init__(kernel)
        self.found, self.facts = found, Facts.of(kernel)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.For) and op in self.found:
            return self._counted(op, self.new(op.start), self.new(op.stop))
        if isinstance(op, ops.While) and op in self.found:
            trips = self._trips(op)
            return self._counted(op, self.b.constant(0), trips)
        return self.copy(op)

    def _trips(self, loop: ops.While) -> Value | None:
        b, test, first = self.b, loop.body.yields[0].op, loop.condition.op
        if not isinstance(test, ops.Map) or test.function not in ("lt", "le"):
            return None
        counters = [arg for _, arg, after, _ in ops.carried_by(loop) if after is test.args[0]]
        bound, induction = test.args[1], self.found[loop].get(counters[0]) if counters else None
        if not induction or bound.dtype is not I64 or _invariant(bound, loop) is not bound:
            return None
        if (
            not self.facts.fits_32_bits(bound, *induction)
            or self.facts.range(induction.step).low < 1
        ):
            return None
        init, step = map(self.new, induction)
        last = b.map("sub", self.new(bound), int(test.function == "lt"))
        trips = b.map("add", b.map("floordiv", b.map("sub", last, init), step), 1)
        is_same_test = isinstance(first, ops.Map) and first.function == test.function
        if first and is_same_test and first.operands == [induction.init, bound]:
            return trips
        return b.map("select", self.new(loop.condition), b.map("max", trips, 1), 0)

    def _counted(self, loop: Loop, start: Value, stop: Value | None) -> Sequence[Value]:
        b, span = self.b, loop.span
        carried = [arg for _, arg, _, _ in ops.carried_by(loop)]
        with b.inside(block_of(Type(I64), *(arg.type for arg in carried))) as body:
            counter, *args = body.args
            done = b.map("sub", counter, start)
            for at, arg in enumerate(carried):
                args[at].name = arg.name
                if arg in self.found[loop]:
                    init, step = map(self.new, self.found[loop][arg])
                    args[at] = b.map("add", init, b.map("mul", b.cast(done, arg.dtype), step))
            if isinstance(loop, ops.For):
                body.yields = self.inline(loop.body, (counter, *args))
            else:
                again, *nexts = self.inline(loop.body, args)
                body.yields = (*(() if stop else (again, b.map("add", counter, 1))), *nexts)
        inits = tuple(map(self.new, loop.inits))
        if stop:
            return b.emit(ops.For(start, stop, inits, body, span=span))
        assert isinstance(loop, ops.While)
        return b.emit(ops.While(self.new(loop.condition), (start, *inits), body, span=span))[1:]
