"""Makes F32 tile arithmetic cheaper, within the accuracy that the language promises."""

import math
from collections.abc import Sequence

from tilebasic.devices.gpu.ops import QuickDivide
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.semantics.dtypes import F32, I64

LOG2_E = math.log2(math.e)
_STEPS = ("floor", "ceil", "round", "mod", "eq", "ne", "lt", "le")


def cheapen_arithmetic(kernel: Kernel) -> Kernel:
    """Moves positive scales past WHERE and MAX and into EXP, and picks the quick division."""
    return _Arithmetic(kernel).run()


class _Arithmetic(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.users = users_of(kernel)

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
            case ops.Map("add" | "sub" as function, (left, right)) if scaled := _scaled(left):
                if (bias := _bias_by_position(right)) and self._only_weighs(old):
                    slope = b.map("mul", bias[0], 1 / scaled[1])
                    shifted = b.map(function, scaled[0], b.map("mul", slope, bias[1]))
                    return b.map("mul", shifted, scaled[1])
            case ops.Reduce((source,), axes, "max" | "min" as combine) if scaled := _scaled(source):
                return b.map("mul", b.value(ops.Reduce((scaled[0],), axes, combine)), scaled[1])
            case ops.Map("exp", (Value(op=ops.Map("sub", (left, right))),)):
                if (scaled := _scaled(left)) and isinstance(right.op, ops.Broadcast):
                    left = b.map("mul", scaled[0], scaled[1] * LOG2_E)
                    return b.map("exp2", b.map("sub", left, b.map("mul", right, LOG2_E)))
            case ops.Map("div", (left, right)) if not any(map(_is_step, self.users[old])):
                return b.value(QuickDivide((left, right)))
        return None

    def _only_weighs(self, score: Value) -> bool:
        """Whether a value goes nowhere but into `EXP(score - ...)` and the `MAX` for that."""
        for user in self.users[score]:
            match user:
                case ops.Map("select") if self._only_weighs(user.result):
                    pass
                case ops.Map("sub") if all(map(_is_exp, self.users[user.result])):
                    pass
                case ops.Reduce(combine="max"):
                    pass
                case _:
                    return False
        return True


def _is_exp(op: Op) -> bool:
    return isinstance(op, ops.Map) and op.function == "exp"


def _bias_by_position(value: Value) -> tuple[Value, Value] | None:
    """The slope and the indices whose product a value is.

    Any other term might be a mask of -1E30, at which a folded scale's rounding overflows EXP.
    """
    if isinstance(value.op, ops.Map) and value.op.function == "mul":
        for slope, place in (value.op.args, value.op.args[::-1]):
            is_index = isinstance(place.op, ops.Cast) and place.op.source.dtype is I64
            if isinstance(slope.op, ops.Broadcast) and is_index and not _is_steep(slope):
                return slope, place
    return None


def _is_steep(value: Value) -> bool:
    return abs(ops.constant_of(value) or 0) > 1


def _scaled(value: Value) -> tuple[Value, float] | None:
    """The tile and the moderate positive constant whose product a value is."""
    match value.op:
        case ops.Map("mul", (tile, factor)) | QuickDivide((tile, factor)):
            number = ops.constant_of(factor)
            if number is not None and 1e-10 < number < 1e10:
                return tile, 1 / number if isinstance(value.op, QuickDivide) else number
    return None


def _is_infinite(value: Value) -> bool:
    return math.isinf(ops.constant_of(value) or 0)


def _is_step(user: Op) -> bool:
    """Whether the last bit of an operand can change the result by a whole unit."""
    if isinstance(user, ops.Cast):
        return not user.dtype.is_float
    return isinstance(user, ops.Map) and user.function in _STEPS
