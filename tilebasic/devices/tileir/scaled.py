"""Keeps the block-scaled products that Tile IR has an op for from being expanded.

Those are, from Blackwell on, the MX formats': F8 factors, with an F8E8M0 scale for each 32 along K.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import F8_LARGEST, F8E8M0, F32

_BLOCK = 32


@dataclass(eq=False)
class MxMma(Op):
    args: tuple[Value, ...]  # those of a `ScaledMma`

    def result_types(self) -> tuple[Type, ...]:
        return (self.args[2].type,)


def keep_scaled_products(kernel: Kernel) -> Kernel:
    return _Keeping(kernel).run()


class _Keeping(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.ScaledMma) and _is_mx(op):
            return self.b.emit(MxMma(tuple(map(self.new, op.operands))))
        return self.copy(op)


def _is_mx(op: ops.ScaledMma) -> bool:
    scales = {op.a_scale.dtype, op.b_scale.dtype}
    has_types = op.a.dtype in F8_LARGEST and scales == {F8E8M0} and op.acc.dtype is F32
    return has_types and op.block == _BLOCK and op.a.shape[-1].bit_count() == 1
