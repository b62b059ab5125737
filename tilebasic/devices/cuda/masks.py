"""Skips a WHERE in the iterations in which its mask is certain to keep every lane.

In a loop that multiplies, every instruction beside the tensor cores' counts. A mask made from
indices (a ragged edge, a diagonal, a window) is all true in most iterations, and a few scalars show
when. With `cols = j * 128 + ARANGE(128)`:

    WHERE(cols < T, s, -INF)   ->   IF j * 128 + 127 < T THEN s ELSE WHERE(cols < T, s, -INF)

A check of such indices is skipped in the same way.
"""

from collections.abc import Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import I64

_MAX_DEPTH = 12


def guard_masks(kernel: Kernel) -> Kernel:
    return _MaskGuards(kernel).run()


class _MaskGuards(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.facts = Facts.of(kernel)
        loops = (op.body for op in kernel.walk() if isinstance(op, ops.For))
        hot = (body for body in loops if any(isinstance(op, ops.Mma) for op in body.ops))
        self.hot = {op for body in hot for op in body.ops}

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Map("select", (mask, yes, no)) if (
                op in self.hot and mask.shape and yes.dtype.is_float
            ):
                keeps_yes = ops.constant_of(yes) is None
                if certain := self._always(mask, keeps_yes, _MAX_DEPTH):
                    with self.b.inside(Block()) as masked:
                        chosen = (self._recompute(mask), self.new(yes), self.new(no))
                        masked.yields = (self.b.map("select", *chosen),)
                    kept = Block(yields=(self.new(yes if keeps_yes else no),))
                    return self.b.emit(ops.If(certain, kept, masked))
            case ops.Check(condition) if op in self.hot and condition.shape:
                if certain := self._always(condition, True, _MAX_DEPTH):
                    with self.b.inside(Block()) as checked:
                        self.b.emit(op.with_operands(self._recompute))
                    return self.b.emit(ops.If(certain, Block(), checked))
        return self.copy(op)

    def _recompute(self, old: Value) -> Value:
        """A copy of a mask's tile ops, so that only the branch that needs them runs them."""
        if old.shape and isinstance(old.op, (ops.Map, ops.Iota, *ops.MOVES)):
            return self.b.value(old.op.with_operands(self._recompute))
        return self.new(old)

    def _always(self, mask: Value, truth: bool, depth: int) -> Value | None:
        """A scalar that, if true, shows that every lane of the mask is `truth`."""
        b = self.b
        if not mask.shape:
            return self.new(mask) if truth else b.map("not", self.new(mask))
        match mask.op if depth else None:
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                return self._always(source, truth, depth - 1)
            case ops.Map("not", (source,)):
                return self._always(source, not truth, depth - 1)
            case ops.Map("select", (_, yes, no)) if ops.constant_of(no) == truth:
                return self._always(yes, truth, depth - 1)
            case ops.Map("and" | "or" as function, args):
                left, right = (self._always(arg, truth, depth - 1) for arg in args)
                if left and right:
                    return b.map("and" if (function == "and") == truth else "or", left, right)
            case ops.Map("lt" | "le" as function, (small, large)) if small.dtype is I64:
                if not truth:
                    function, small, large = "le" if function == "lt" else "lt", large, small
                left, right = self._bound(small, True, depth), self._bound(large, False, depth)
                if left and right:
                    return b.map(function, left, right)
        return None

    def _bound(self, tile: Value, upper: bool, depth: int) -> Value | None:
        """A scalar that no lane is above, or below."""
        if not tile.shape:
            return self.new(tile)
        may_wrap = self.facts.range(tile)[:2] == I64.limits
        match tile.op if depth else None:
            case ops.Iota(length):
                return self.b.constant(length - 1 if upper else 0)
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                return self._bound(source, upper, depth - 1)
            case ops.Map("add" | "sub" as function, (a, b)) if not may_wrap:
                left = self._bound(a, upper, depth - 1)
                right = self._bound(b, upper == (function == "add"), depth - 1)
                return self.b.map(function, left, right) if left and right else None
            case ops.Map("mul", (a, b)) if not may_wrap and (factor := ops.constant_of(b)):
                left = self._bound(a, upper == (factor > 0), depth - 1)
                return self.b.map("mul", left, factor) if left else None
        return None
