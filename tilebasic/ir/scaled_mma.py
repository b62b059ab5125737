"""Expands `ScaledMma` into plain products, in one of two ways.

If a tensor core's type holds each factor times its scale exactly, the factors are scaled first and
multiplied once. That is so for the MX formats, whose scales are powers of two:

    acc + BF16(a * a_scale) @ BF16(b * b_scale)

Otherwise each block is multiplied in the factors' own type, and its product is scaled:

    acc + (a[_, block 0] @ b[block 0, _]) * (a_scale[_, 0] * b_scale[0, _]) + ...
"""

from collections.abc import Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import BF16, F8E4M3, F8E5M2, F8E8M0, F16, F32, I8, I32, U8

# The bits that each type adds to a product's significand.
_BITS = {F8E8M0: 0, F8E5M2: 3, F8E4M3: 4, I8: 7, U8: 8, BF16: 8, F16: 11}
_IN_BF16, _IN_TF32, _IN_F32 = 8, 11, 24
_LEAST_BLOCK = 16  # that is worth a product of its own
_MOST_BLOCKS = 16


def expand_scaled_mma(kernel: Kernel) -> Kernel:
    has_any = any(isinstance(op, ops.ScaledMma) for op in kernel.walk())
    return _Expanding(kernel).run() if has_any else kernel


class _Expanding(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.ScaledMma):
            return self.copy(op)
        op, count = op.with_operands(self.new), op.a_scale.shape[-1]
        bits = max(
            _BITS.get(x.dtype, _IN_F32) + _BITS.get(scale.dtype, _IN_F32)
            for x, scale in ((op.a, op.a_scale), (op.b, op.b_scale))
        )
        has_fine_blocks = op.block < _LEAST_BLOCK or count > _MOST_BLOCKS
        if has_fine_blocks or not op.a.dtype.is_narrow or (count > 1 and bits <= _IN_BF16):
            return (self._scale_factors(op, bits),)
        total = op.acc
        for block in range(count):
            total = self.b.map("add", total, self._block_product(op, block))
        return (total,)

    def _scale_factors(self, op: ops.ScaledMma, bits: int) -> Value:
        b, wide = self.b, op.acc.dtype
        dtype = BF16 if wide is F32 and bits <= _IN_BF16 else wide

        def scaled(x: Value, scale: Value, axis: int) -> Value:
            if ops.constant_of(scale) == 1:
                return b.cast(x, dtype)
            spread = b.repeat(b.cast(scale, dtype), op.block, axis % len(x.shape))
            return b.cast(b.map("mul", b.cast(x, wide), b.cast(spread, wide)), dtype)

        left, right = scaled(op.a, op.a_scale, -1), scaled(op.b, op.b_scale, -2)
        return b.value(ops.Mma(left, right, op.acc, dtype is F32 and bits <= _IN_TF32))

    def _block_product(self, op: ops.ScaledMma, block: int) -> Value:
        b, wide = self.b, op.acc.dtype
        fits_i32 = op.a.dtype in (I8, U8) and op.block * 255**2 <= I32.limits[1]
        start = b.constant(0, I32 if fits_i32 else wide, op.acc.shape)
        left, right = (self._part(x, axis, block, op.block) for x, axis in ((op.a, -1), (op.b, -2)))
        product = b.cast(b.value(ops.Mma(left, right, start)), wide)
        rows, columns = self._part(op.a_scale, -1, block, 1), self._part(op.b_scale, -2, block, 1)
        return b.map("mul", product, b.map("mul", b.cast(rows, wide), b.cast(columns, wide)))

    def _part(self, x: Value, axis: int, number: int, length: int) -> Value:
        """One of the runs of this length along an axis."""
        if x.shape[axis] == length:
            return x
        b, shape = self.b, list(x.shape)
        shape[axis] = length
        indices = [b.iota(tuple(shape), each) for each in range(len(shape))]
        indices[axis] = b.map("add", indices[axis], number * length)
        return b.value(ops.Take(x, tuple(indices)))
