"""Rewrites a FOR that is a `While` in the IR as a `For`, which can be reversed.

A FOR is a `While` if it may be left early, or its counter is a float or is assigned. A copy with
no effects first counts its iterations, and a `For` then runs the body that many times:

    while go {h, go = step(h)}    ->    n = while go {g, go = step(g); n += 1}
                                        for 0 to n {h = step(h)}
"""

from collections.abc import Sequence

from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Kernel, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.simplify import simplify
from tilebasic.semantics.dtypes import I64


def count_iterations(kernel: Kernel) -> Kernel:
    has_any = any(isinstance(op, ops.While) and op.is_from_for for op in kernel.walk())
    return simplify(_Counting(kernel).run()) if has_any else kernel


class _Counting(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.While) and op.is_from_for):
            return self.copy(op)
        b, inits = self.b, tuple(map(self.new, op.inits))
        types, zero = (Type(I64), *(init.type for init in inits)), b.constant(0)
        counter = _WithoutEffects(self.kernel, b)
        counter.replacements = dict(self.replacements)
        with b.inside(block_of(*types)) as counting:
            again, *following = counter.inline(op.body, counting.args[1:])
            counting.yields = (again, b.map("add", counting.args[0], 1), *following)
        with b.inside(block_of(*types)) as body:
            body.yields = self.inline(op.body, body.args[1:])[1:]
        b.span = op.span
        count = b.emit(ops.While(self.new(op.condition), (zero, *inits), counting))[0]
        return b.emit(ops.For(zero, count, inits, body))


class _WithoutEffects(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Store | ops.Scatter | ops.Print):
            return ()
        if isinstance(op, ops.Atomic):  # as a read of an OUT array, it is refused if it is needed
            op = ops.Gather(op.view, op.indices, self.b.constant(0, op.result.dtype))
        return self.copy(op)
