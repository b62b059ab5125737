"""Writes what Tile IR lacks in terms of what it has. The result is ordinary IR.

ERF(x), ROUND(x) ...  by the formulas of `functions.py`
tile[k], k a scalar   the OR of the bits of the lanes where ARANGE = k
BF16(x), of an F64    by way of an F32 that is rounded to odd, so that it rounds only once
F8E4M3(x)             clamped first, with NaN and infinity put back by their bits
a @ b, of I32         a loop along K
"""

import math
from collections.abc import Sequence

from tilebasic.devices.llvm.casts import is_safe_in_f32
from tilebasic.devices.tileir.dialect import UNSIGNED
from tilebasic.devices.tileir.functions import FORMULAS
from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Kernel, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import (
    BF16,
    BOOL,
    F8_LARGEST,
    F8E5M2,
    F8E8M0,
    F16,
    F32,
    F64,
    I64,
    U8,
    U32,
    DType,
)

_F8_NAN, _F8_INFINITY = 0x7F, 0x7C


def expand(kernel: Kernel) -> Kernel:
    return _Expansion(kernel).run()


class _Expansion(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        b, new = self.b, self.new
        match op:
            case ops.Map(function, args) if formula := FORMULAS.get(function):
                return (formula(b, *map(new, args)),)
            case ops.Take(source, indices):
                return (self._take(new(source), [*map(new, indices)]),)
            case ops.Cast(x, to):
                return (self._cast(new(x), to),)
            case ops.Mma(left, right, acc) if not _is_native(left.dtype, acc.dtype):
                return (self._multiply(new(left), new(right), new(acc)),)
        return self.copy(op)

    def _lanes_at(self, tile: Value, axis: int, index: Value) -> Value:
        """At a scalar index, which is clamped. The axis stays, with size 1."""
        b, f, dtype = self.b, self.b.map, tile.dtype
        bits = tile if dtype is BOOL else b.bitcast(tile, UNSIGNED[dtype.bits])
        is_at = f(
            "eq", b.iota(tile.shape, axis), f("max", f("min", index, tile.shape[axis] - 1), 0)
        )
        chosen = f("select", is_at, b.cast(bits, bits.dtype.widened), 0)
        return b.bitcast(b.cast(b.value(ops.Reduce((chosen,), (axis,), "or")), bits.dtype), dtype)

    def _take(self, source: Value, indices: list[Value]) -> Value:
        for axis, index in enumerate(indices):
            scalar = index.op.source if isinstance(index.op, ops.Broadcast) else index
            if scalar.size == 1 and ops.constant_of(scalar) is None:
                source = self._lanes_at(source, axis, self.b.reshape(scalar, ()))
                indices[axis] = self.b.constant(0, shape=index.shape)
        return self.b.value(ops.Take(source, tuple(indices)))

    def _cast(self, x: Value, to: DType) -> Value:
        b, f = self.b, self.b.map
        if x.dtype is F8E8M0:  # its least is a subnormal F32
            code = b.cast(b.bitcast(x, U8), U32)
            power = b.bitcast(f("max", f("shl", code, 23), 1 << 22), F32)
            x = f("select", f("eq", code, 255), math.nan, power)
        if not (to.is_float and to.is_narrow):
            return b.cast(x, to)
        x = b.cast(x, F32) if is_safe_in_f32(x.dtype, to) else self._round_to_odd(x)
        if to is F8E8M0:
            size = f("abs", x)
            code = f("min", f("shr", f("add", b.bitcast(size, U32), 1 << 22), 23), 254)
            code = f("select", f("lt", size, 1.5 * 2.0**-127), 0, code)
            return b.bitcast(b.cast(f("select", f("ne", x, x), 255, code), U8), to)
        if to not in F8_LARGEST:
            return b.cast(x, to)
        largest = F8_LARGEST[to]
        bits = b.bitcast(b.cast(f("max", f("min", x, largest), -largest), to), U8)
        if to is F8E5M2:
            bits = f("select", f("eq", x, math.inf), _F8_INFINITY, bits)
            bits = f("select", f("eq", x, -math.inf), _F8_INFINITY | 0x80, bits)
        return b.bitcast(f("select", f("ne", x, x), _F8_NAN, bits), to)

    def _round_to_odd(self, x: Value) -> Value:
        """An F32 that is cut short, with its last bit set if any bit was lost."""
        b, f = self.b, self.b.map
        if x.dtype.is_integer and x.dtype.bits == 64:
            sticky = f("shl", f("shr", f("or", x, f("add", f("and", x, 2047), 2047)), 11), 11)
            x = f("select", f("lt", f("abs", b.cast(x, F64)), 2.0**53), x, sticky)
        x = b.cast(x, F64)
        near = b.cast(x, F32)
        back = b.cast(near, F64)
        is_over, is_under = (f("lt", f("abs", p), f("abs", q)) for p, q in ((x, back), (back, x)))
        cut = f("sub", b.bitcast(near, U32), b.cast(is_over, U32))
        return b.bitcast(f("or", cut, b.cast(f("or", is_over, is_under), U32)), F32)

    def _multiply(self, left: Value, right: Value, acc: Value) -> Value:
        b, rank = self.b, len(acc.shape)
        left, right = self._cast(left, acc.dtype), self._cast(right, acc.dtype)
        if acc.dtype.is_float:
            return b.value(ops.Mma(left, right, acc))

        with b.inside(block_of(Type(I64), acc.type)) as body:
            k, total = body.args
            product = b.map(
                "mul", self._lanes_at(left, rank - 1, k), self._lanes_at(right, rank - 2, k)
            )
            body.yields = (b.map("add", total, product),)
        return b.value(ops.For(b.constant(0), b.constant(left.shape[-1]), (acc,), body))


def _is_native(operands: DType, acc: DType) -> bool:
    if acc.is_float:
        return operands is acc or (acc is F32 and operands in (F16, BF16, *F8_LARGEST))
    return acc.bits == 32 and operands.is_integer and operands.bits == 8
