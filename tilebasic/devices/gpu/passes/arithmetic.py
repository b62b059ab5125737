"""Makes F32 tile arithmetic cheaper, within the accuracy that the language promises.

A positive constant scale moves past MAX, MIN and a WHERE that masks with infinity. That changes no
bit, since rounding keeps order. Beside tensor cores, where every instruction counts, it then folds
into an EXP from which a row's value is subtracted, so that no lane is scaled on its own:

    s = WHERE(mask, x * c, -INF)          t = WHERE(mask, x, -INF)
    m = MAX(s ALONG 1)              ->    m = MAX(t ALONG 1) * c
    EXP(s - m)                            ShiftedExp(t, m, c)

A scale that is known only at run time may be neither positive nor moderate. If it is not, a branch
applies it at once and leaves 1 in its place, so the same holds.

A division of tiles takes the quick instruction, or by a constant becomes a product, unless its
result is about to be floored or compared.
"""

import math
from collections.abc import Sequence

from tilebasic.devices.gpu.ops import QuickDivide, ShiftedExp
from tilebasic.ir import ops
from tilebasic.ir.contraction import is_step
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.semantics.dtypes import F32

_MODERATE = (1e-10, 1e10)


def cheapen_arithmetic(kernel: Kernel) -> Kernel:
    return _Arithmetic(kernel).run()


class _Arithmetic(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.users = users_of(kernel)
        self.multiplies = any(isinstance(op, ops.Mma) for op in kernel.walk())
        self.checked: set[Value] = set()  # the run-time scales that are known to be moderate

    def rewrite(self, op: Op) -> Sequence[Value]:
        on_tiles = isinstance(op, ops.Map | ops.Reduce) and op.args[-1].shape
        if on_tiles and op.results[0].dtype is F32:
            cheaper = self._cheapen(op.with_operands(self.new), op.results[0])
            return (cheaper,) if cheaper else self.copy(op)
        return self.copy(op)

    def _cheapen(self, op: Op, old: Value) -> Value | None:
        b = self.b
        match op:
            case ops.Map("mul", args) if self.multiplies and self._goes_to_exp(old):
                for tile, factor in (args, args[::-1]):
                    if (scalar := _scalar(factor)) and ops.constant_of(scalar) is None:
                        return self._scale_moderately(tile, scalar)
            case ops.Map("select", (condition, yes, no)):
                if (scaled := self._scaled(yes)) and _is_infinite(no):
                    return b.map("mul", b.map("select", condition, scaled[0], no), scaled[1])
                if (scaled := self._scaled(no)) and _is_infinite(yes):
                    return b.map("mul", b.map("select", condition, yes, scaled[0]), scaled[1])
            case ops.Reduce((source,), axes, "max" | "min" as combine) if scaled := self._scaled(
                source
            ):
                return b.map("mul", b.value(ops.Reduce((scaled[0],), axes, combine)), scaled[1])
            case ops.Map("exp" | "exp2" as function, (Value(op=ops.Map("sub", (left, shift))),)):
                if self.multiplies and isinstance(shift.op, ops.Broadcast):
                    tile, factor = self._scaled(left) or (left, b.constant(1, F32))
                    if scale := ops.constant_of(factor):
                        return b.value(ShiftedExp((tile, shift), scale, function))
                    return b.value(
                        ShiftedExp((tile, shift, b.broadcast(factor, tile.shape)), None, function)
                    )
            case ops.Map("div", (left, right)) if not any(map(is_step, self.users[old])):
                if divisor := _moderate(right):
                    return b.map("mul", left, 1 / divisor)
                return b.value(QuickDivide((left, right)))
        return None

    def _goes_to_exp(self, old: Value) -> bool:
        """Whether a tile, masked or not, has a shared value subtracted and then goes to EXP."""
        for user in self.users[old]:
            match user:
                case ops.Map("select", (_, *sides)) if any(map(_is_infinite, sides)):
                    if self._goes_to_exp(user.result):
                        return True
                case ops.Map("sub", (left, Value(op=ops.Broadcast()))) if left is old:
                    after = (x for x in self.users[user.result] if isinstance(x, ops.Map))
                    if any(x.function in ("exp", "exp2") for x in after):
                        return True
        return False

    def _scale_moderately(self, tile: Value, scale: Value) -> Value:
        b, (low, high) = self.b, _MODERATE
        is_moderate = b.map("and", b.map("lt", low, scale), b.map("lt", scale, high))
        with b.inside(Block()) as at_once:
            at_once.yields = (b.map("mul", tile, scale),)
        tile = b.value(ops.If(is_moderate, Block(yields=(tile,)), at_once))
        rest = b.map("select", is_moderate, scale, 1.0)
        self.checked.add(rest)
        return b.map("mul", tile, rest)

    def _scaled(self, value: Value) -> tuple[Value, Value] | None:
        """The tile and the moderate scalar whose product a value is."""
        match value.op:
            case ops.Map("mul", (tile, by)) if scale := _moderate(by):
                return tile, self.b.constant(scale, F32)
            case ops.Map("mul", (tile, by)) if (scalar := _scalar(by)) and scalar in self.checked:
                return tile, scalar
        return None


def _moderate(value: Value) -> float | None:
    """A positive constant that is far from overflow."""
    number = ops.constant_of(value)
    return number if number is not None and _MODERATE[0] < number < _MODERATE[1] else None


def _scalar(tile: Value) -> Value | None:
    """The scalar that every lane holds."""
    match tile.op:
        case ops.Broadcast(source) if not source.shape:
            return source
    return None


def _is_infinite(value: Value) -> bool:
    return math.isinf(ops.constant_of(value) or 0)
