"""Makes F32 tile arithmetic cheaper, within the accuracy that the language promises.

A positive constant scale moves past MAX, MIN and a WHERE that masks with infinity. That changes no
bit, since rounding keeps order. Beside tensor cores, where every instruction counts, it then folds
into an EXP from which a row's value is subtracted, so that no lane is scaled on its own:

    s = WHERE(mask, x * c, -INF)          t = WHERE(mask, x, -INF)
    m = MAX(s ALONG 1)              ->    m = MAX(t ALONG 1) * c
    EXP(s - m)                            ShiftedExp(t, m, c)

A division of tiles takes the quick instruction, or by a constant becomes a product, unless its
result is about to be floored or compared.
"""

import math
from collections.abc import Sequence

from tilebasic.devices.gpu.ops import QuickDivide, ShiftedExp
from tilebasic.ir import ops
from tilebasic.ir.contraction import is_step
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.semantics.dtypes import F32


def cheapen_arithmetic(kernel: Kernel) -> Kernel:
    return _Arithmetic(kernel).run()


class _Arithmetic(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.users = users_of(kernel)
        self.multiplies = any(isinstance(op, ops.Mma) for op in kernel.walk())

    def rewrite(self, op: Op) -> Sequence[Value]:
        on_tiles = isinstance(op, ops.Map | ops.Reduce) and op.args[-1].shape
        if on_tiles and op.results[0].dtype is F32:
            cheaper = self._cheapen(op.with_operands(self.new), op.results[0])
            return (cheaper,) if cheaper else self.copy(op)
        return self.copy(op)

    def _cheapen(self, op: Op, old: Value) -> Value | None:
        b = self.b
        match op:
            case ops.Map("select", (condition, yes, no)):
                if (scaled := _scaled(yes)) and _is_infinite(no):
                    return b.map("mul", b.map("select", condition, scaled[0], no), scaled[1])
                if (scaled := _scaled(no)) and _is_infinite(yes):
                    return b.map("mul", b.map("select", condition, yes, scaled[0]), scaled[1])
            case ops.Reduce((source,), axes, "max" | "min" as combine) if scaled := _scaled(source):
                return b.map("mul", b.value(ops.Reduce((scaled[0],), axes, combine)), scaled[1])
            case ops.Map("exp" | "exp2" as function, (Value(op=ops.Map("sub", (left, shift))),)):
                if self.multiplies and isinstance(shift.op, ops.Broadcast):
                    tile, scale = _scaled(left) or (left, 1.0)
                    return b.value(ShiftedExp((tile, shift), scale, function))
            case ops.Map("div", (left, right)) if not any(map(is_step, self.users[old])):
                if divisor := _moderate(right):
                    return b.map("mul", left, 1 / divisor)
                return b.value(QuickDivide((left, right)))
        return None


def _moderate(value: Value) -> float | None:
    """A positive constant that is far from overflow."""
    number = ops.constant_of(value)
    return number if number is not None and 1e-10 < number < 1e10 else None


def _scaled(value: Value) -> tuple[Value, float] | None:
    """The tile and the constant whose product a value is."""
    match value.op:
        case ops.Map("mul", (tile, factor)) if scale := _moderate(factor):
            return tile, scale
    return None


def _is_infinite(value: Value) -> bool:
    return math.isinf(ops.constant_of(value) or 0)
