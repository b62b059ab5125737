"""The rule of each op: which of its operands the gradient flows to, and how.

A rule gets the op as it has been computed again in the backward kernel, the gradient of its result
and the place of one operand, and gives that operand's share. For `c = acc + a @ b`:

    a gets g @ TRANSPOSE(b)      b gets TRANSPOSE(a) @ g      acc gets g
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilebasic.autodiff.functions import SLOPES, through_map
from tilebasic.autodiff.gradients import Gradient, has_gradient
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.autodiff.scratch import BackwardBuilder
from tilebasic.autodiff.takes import take_along, through_take
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Op, Value, View
from tilebasic.ir.gradient_rule import WithRule
from tilebasic.ir.tf32 import rounded_to_tf32, tf32_source
from tilebasic.semantics.dtypes import BF16, BOOL


class Rule(NamedTuple):
    sources: Callable[[Any], Sequence[int]]  # the places of those operands
    share: Callable[[BackwardBuilder, Any, Gradient, int], Gradient]


def sources_of(op: Op) -> Sequence[int]:
    """Integers pass a gradient on too, so that a float made from a float's bits is refused."""
    rule = RULES[type(op)]
    gives_numbers = any(result.dtype is not BOOL for result in op.results)
    return rule.sources(op) if isinstance(rule, Rule) and gives_numbers else ()


def _first(op: Op) -> Sequence[int]:
    return (0,)


def _of_map(op: ops.Map) -> Sequence[int]:
    if tf32_source(op.result):
        return (0,)  # the test for NaN, which stands for what it tests
    if not op.result.dtype.is_float:
        return range(len(op.args))
    return [at for at, slope in enumerate(SLOPES[op.function].of) if slope]


def source_at(op: Op, at: int) -> Value:
    return (isinstance(op, ops.Map) and tf32_source(op.result)) or op.operands[at]


def _map(b: BackwardBuilder, op: ops.Map, g: Gradient, at: int) -> Gradient:
    return g if tf32_source(op.result) else through_map(b, op, g, at)


def _of_cast(op: ops.Cast) -> Sequence[int]:
    return (0,) if has_gradient(op.source.dtype) == has_gradient(op.dtype) else ()


def _cast(b: BackwardBuilder, op: ops.Cast, g: Gradient, at: int) -> Gradient:
    return g._replace(value=b.cast(g.value, op.source.dtype.widened))


def _bitcast(b: BackwardBuilder, op: ops.Bitcast, g: Gradient, at: int) -> Gradient:
    raise NotDifferentiable("a float that is made from the bits of another", op.span)


def _broadcast(b: BackwardBuilder, op: ops.Broadcast, g: Gradient, at: int) -> Gradient:
    before = op.source.shape or (1,) * len(op.shape)
    axes = tuple(axis for axis, n in enumerate(op.shape) if n != before[axis])
    total = b.value(ops.Reduce((g.clean(b),), axes, "add")) if axes else g.clean(b)
    return Gradient(b.reshape(total, op.source.shape))


def _reshape(b: BackwardBuilder, op: ops.Reshape, g: Gradient, at: int) -> Gradient:
    return g.moved(lambda x: b.reshape(x, op.source.shape))


def _permute(b: BackwardBuilder, op: ops.Permute, g: Gradient, at: int) -> Gradient:
    return g.moved(lambda x: b.permute(x, [op.order.index(axis) for axis in range(len(op.order))]))


def _of_fold(op: ops.Reduce | ops.Scan) -> Sequence[int]:
    return range(len(op.args))


def _reduce(b: BackwardBuilder, op: ops.Reduce, g: Gradient, at: int) -> Gradient:
    """Equal extremes share. `folds.py` has rewritten products and the program's own functions."""
    x = op.args[0]
    if op.combine == "add":
        return Gradient(b.broadcast(g.clean(b), x.shape))
    pair = (x, op.result) if op.combine == "max" else (op.result, x)
    wins = b.map("not", b.map("lt", *pair))
    count = b.value(ops.Reduce((b.cast(wins, x.dtype),), op.axes, "add"))
    return Gradient(b.map("select", wins, b.map("div", g.clean(b), count), 0))


def _scan(b: BackwardBuilder, op: ops.Scan, g: Gradient, at: int) -> Gradient:
    """A running sum from the other end."""
    shape = op.result.shape
    mirror = b.map("sub", shape[op.axis] - 1, b.iota(shape, op.axis))
    sums = b.value(ops.Scan((take_along(b, g.clean(b), op.axis, mirror),), op.axis, "add"))
    return Gradient(take_along(b, sums, op.axis, mirror))


def _mma(b: BackwardBuilder, op: ops.Mma, g: Gradient, at: int) -> Gradient:
    """The gradient is rounded to the operands' type, to stay on tensor cores. F8 uses BF16."""
    if at == 2:
        return g
    rank, other, grad = len(op.a.shape), op.operands[1 - at], g.clean(b)
    if op in b.partly_discarded or not _is_padded_finitely(other):
        other, grad = _without_stray_nans(b, other, grad, axis=rank - 2 + at)
    dtype = BF16 if other.dtype.bits == 8 else other.dtype
    grad = rounded_to_tf32(b, grad) if op.tf32 else b.cast(grad, dtype)
    other = b.permute(b.cast(other, dtype), (*range(rank - 2), rank - 1, rank - 2))
    left, right = (other, grad) if at else (grad, other)
    zero = b.constant(0, op.acc.dtype, op.operands[at].shape)
    return Gradient(b.cast(b.value(ops.Mma(left, right, zero, op.tf32)), dtype.widened))


def _is_padded_finitely(x: Value) -> bool:
    """Whether it is a tile as it was loaded, whose lanes past the edge hold a finite number."""
    x = tf32_source(x) or x
    match x.op:
        case ops.Reshape(source) | ops.Permute(source) | ops.Cast(source):
            return _is_padded_finitely(source)
        case ops.Load(pad=pad) | ops.Gather(pad=pad):
            number = ops.constant_of(pad)
            return number is not None and math.isfinite(number)
    return False


def _without_stray_nans(b: OpBuilder, other: Value, grad: Value, axis: int) -> tuple[Value, Value]:
    """A NaN or an infinity in an operand spoils only the lanes of `grad` that are not zero."""
    is_finite = b.map("lt", b.map("abs", b.cast(other, other.dtype.widened)), math.inf)
    is_spoilt = b.map("not", b.value(ops.Reduce((is_finite,), (axis,), "and")))
    spoilt = b.map("and", is_spoilt, b.map("ne", grad, 0))
    return b.map("select", is_finite, other, 0), b.map("select", spoilt, math.nan, grad)


def _of_read(op: ops.Load | ops.Gather) -> Sequence[int]:
    return (len(op.operands) - 1,)


def _pad(b: BackwardBuilder, op: ops.Load | ops.Gather, g: Gradient, at: int) -> Gradient:
    """The share of a PAD that is computed. `memory.py` gives the array its own."""
    outside = b.map("select", is_inside(b, op.view, lanes_of(b, op)), 0, g.clean(b))
    axes = tuple(range(len(outside.shape)))
    return Gradient(
        b.reshape(b.value(ops.Reduce((outside,), axes, "add")), ()) if axes else outside
    )


def lanes_of(b: OpBuilder, op: ops.Access) -> tuple[Value, ...]:
    """Each lane's index along each axis of the view."""
    if isinstance(op, ops.Gather | ops.Scatter | ops.Atomic):
        return op.indices
    assert isinstance(op, ops.Load | ops.Store)
    shape = op.shape if isinstance(op, ops.Load) else op.value.shape
    return tuple(b.map("add", start, b.iota(shape, axis)) for axis, start in enumerate(op.origin))


def is_inside(b: OpBuilder, view: View, lanes: Sequence[Value]) -> Value:
    inside = b.constant(True, BOOL)
    for index, extent in zip(lanes, view.extents, strict=True):
        within = b.map("and", b.map("le", 0, index), b.map("lt", index, extent))
        inside = b.map("and", inside, within)
    return inside


# A string says why an op needs no rule here.
RULES: dict[type[Op], Rule | str] = {
    ops.Map: Rule(_of_map, _map),
    ops.Cast: Rule(_of_cast, _cast),
    ops.Bitcast: Rule(_first, _bitcast),
    ops.Broadcast: Rule(_first, _broadcast),
    ops.Reshape: Rule(_first, _reshape),
    ops.Permute: Rule(_first, _permute),
    ops.Take: Rule(_first, through_take),
    ops.Reduce: Rule(_of_fold, _reduce),
    ops.Scan: Rule(_of_fold, _scan),
    ops.Mma: Rule(lambda op: (0, 1, 2), _mma),
    ops.Load: Rule(_of_read, _pad),
    ops.Gather: Rule(_of_read, _pad),
    **dict.fromkeys((ops.Store, ops.Scatter), "memory.py reads the result's gradient there"),
    ops.ScaledMma: "a common pass has expanded it",
    ops.Atomic: "a sum is like a store, and activity.py refuses the others",
    **dict.fromkeys((ops.For, ops.If), "sweep.py reverses it"),
    WithRule: "sweep.py inlines the program's own",
    ops.While: "activity.py refuses one that a gradient flows through",
    **dict.fromkeys((ops.Constant, ops.Iota), "it has no operands"),
    **dict.fromkeys((ops.Print, ops.Check), "it has no results"),
}
