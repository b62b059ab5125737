"""Runs neighbouring blocks of a kernel on single elements as one long loop, for LLVM.

If a block has one element, as in `Y[BID] = X[BID - 1] + X[BID + 1]`, the loop is over the blocks.
If its innermost loop has a stretch of a row, as in

    FOR j = BID(1) * 64 TO MIN(BID(1) * 64 + 63, W - 1)

the next block's stretch starts where that ends. So the first block's loop can simply go on.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilebasic.devices.cpu.ops import MergedCount, Step
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import Block, Effect, Kernel, Op, Type, Value
from tilebasic.ir.facts import Facts, combined
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.semantics.dtypes import I64

_MOST_TRIPS = 4096
_MOST_OPS = 1000
_LEAST_READS = 3  # of one array. With fewer, it is seldom worth the time to compile.


def merge_loops(kernel: Kernel) -> Kernel:
    every = list(kernel.body.walk())
    reads = Counter(op.view.array for op in every if isinstance(op, ops.Gather))
    if len(every) > _MOST_OPS or max(reads.values(), default=0) < _LEAST_READS:
        return kernel
    if ops.constant_of(kernel.grid[-1]) == 1 or not all(map(_is_plain, every)):
        return kernel
    if not (loops := [op for op in every if isinstance(op, ops.For)]):
        return _with_loop_over_blocks(kernel)
    extender = _Extender(kernel, loops[-1])
    return extender.run() if extender.is_sound() else kernel


def _is_plain(op: Op) -> bool:
    has_tiles = any(value.shape for value in (*op.results, *op.operands))
    return not (has_tiles or isinstance(op, ops.While | ops.Print | ops.Atomic))


def _count(b: OpBuilder, trips: int, is_over_blocks: bool) -> Value:
    most = _MOST_TRIPS // trips
    count = b.value(MergedCount((Step(0, trips, most),), is_over_blocks))
    return b.map("min", b.map("max", count, 1), most)  # for `facts.py` to know


def _with_loop_over_blocks(kernel: Kernel) -> Kernel:
    (*others, last), b = kernel.body.args, OpBuilder(block_of(Type(I64)))
    (first,) = b.block.args
    stop = b.map("add", first, _count(b, 1, is_over_blocks=True))
    b.emit(ops.For(first, b.map("min", stop, kernel.grid[-1]), (), Block((last,), kernel.body.ops)))
    return replace(kernel, body=Block((*others, first), b.block.ops))


class _Extender(Rewriter):
    def __init__(self, kernel: Kernel, loop: ops.For) -> None:
        super().__init__(kernel)
        self.loop, self.facts = loop, Facts.of(kernel)
        # The loop stops after `trips`, or before that at `limit` plus `beyond`.
        form = self.facts.linear(loop.stop)
        self.limit: Value | None = None
        self.least = next((x.op for x in form if x and _is_min(x) and form[x] == 1), None)
        self.trips = self.facts.difference(loop.stop, loop.start)
        if self.least and set(form) <= {self.least.result, None}:
            for whole, limit in (self.least.operands, self.least.operands[::-1]):
                if (gap := self.facts.difference(whole, loop.start)) is not None:
                    self.trips, self.limit = gap + form.get(None, 0), limit
                    self.beyond = form.get(None, 0)

    def is_sound(self) -> bool:
        """Whether an iteration of the next block is just one that is `trips` later in this block.

        Rows are then done in another order, so there must be no check to fail.
        """
        loop, facts, coordinate = self.loop, self.facts, self.kernel.body.args[-1]
        if not self.trips or not 0 < 2 * self.trips <= _MOST_TRIPS or loop.inits:
            return False
        own, users = set(loop.walk()), users_of(self.kernel)
        slip = facts.linear(loop.start).get(coordinate, 0) - self.trips

        def drifts(value: Value) -> bool:
            form = facts.linear(value) if value.dtype is I64 else {}
            return form.get(coordinate, 0) + slip * form.get(loop.body.args[0], 0) != 0

        ends = {self.least, loop.stop.op} if self.limit else set()
        if self.limit and facts.linear(self.limit).get(coordinate, 0) != slip:
            return False
        if not all(user is loop or user in ends for x in ends if x for user in users[x.result]):
            return False
        for op in (op for op in self.kernel.body.walk() if op is not loop and op not in ends):
            if isinstance(op, ops.Check) or (Effect.WRITE in op.effect and op not in own):
                return False
            if not _is_sum(op, facts) and any(map(drifts, (*op.operands, *_yields(op)))):
                return False
        return True

    def entering(self, block: Block, owner: Op | None) -> None:
        if owner is None and self.trips:
            self.span = self.b.map("mul", _count(self.b, self.trips, False), self.trips)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op is not self.loop:
            return self.copy(op)
        b, start = self.b, self.new(self.loop.start)
        stop = b.map("add", start, self.span)
        if self.limit:
            stop = b.map("min", stop, b.map("add", self.new(self.limit), self.beyond))
        return b.emit(ops.For(start, stop, (), self.copy_block(self.loop.body, None), span=op.span))


def _is_min(value: Value) -> bool:
    return isinstance(value.op, ops.Map) and value.op.function == "min"


def _is_sum(op: Op, facts: Facts) -> bool:
    """Whether its result's linear form is made of its operands', and so shows how it drifts."""
    match op:
        case ops.Map("add" | "sub" | "mul" as function, (x, y)) if x.dtype is I64:
            left, right = facts.linear(x), facts.linear(y)
            if function != "mul":
                return facts.linear(op.result) == combined(
                    left, right, 1 if function == "add" else -1
                )
            return not any(right) and facts.linear(op.result) == combined(
                {}, left, right.get(None, 0)
            )
    return False


def _yields(op: Op) -> list[Value]:
    return [value for block in op.blocks for value in block.yields]
