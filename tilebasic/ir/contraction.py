"""Finds the products that a device may fuse into an addition, as one FMA.

An FMA does not round its product, so it must not be used where the product has to cancel a rounded
copy of itself. With `s = x * 0.3` and x = 1E30, `s - MAX(s)` is 0 at the greatest lane, but fused
it is the rounding error of s, about 1E22, and its EXP is infinite. So a product stays rounded if

- anything but one sum uses it;
- the other term comes from a MAX or a MIN, as in a softmax that takes two passes; or
- the sum is a difference that goes to EXP, since that maximum may have been loaded from memory.
"""

from collections import defaultdict
from collections.abc import Iterator

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.rewrite import users_of

_LINEAR = ("add", "sub", "mul", "div", "neg", "select", "min", "max")
_STEPS = ("floor", "ceil", "round", "mod", "eq", "ne", "lt", "le")


def fusable_products(kernel: Kernel) -> set[Value]:
    users, extremes = users_of(kernel), _from_extremes(kernel)

    def goes_to_exp(value: Value, depth: int = 3) -> bool:
        maps = (user for user in users[value] if isinstance(user, ops.Map) and depth)
        return any(
            user.function in ("exp", "exp2")
            or (user.function in ("mul", "neg", "select") and goes_to_exp(user.result, depth - 1))
            for user in maps
        )

    def is_fusable(product: Value) -> bool:
        match users[product]:
            case [ops.Map("add" | "sub" as function, terms) as total]:
                if any(term in extremes for term in terms if term is not product):
                    return False
                return function == "add" or not goes_to_exp(total.result)
            case [ops.Reduce(combine="add")]:
                return True
        return False

    products = (op for op in kernel.walk() if isinstance(op, ops.Map) and op.function == "mul")
    return {op.result for op in products if op.result.dtype.is_float and is_fusable(op.result)}


def _from_extremes(kernel: Kernel) -> set[Value]:
    """The maxima and minima, and what is made of them by moving, scaling and adding."""
    flows: dict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for op in kernel.walk():
        for source, target in _flows(op):
            flows[source].append(target)
        match op:
            case ops.Map("min" | "max", args) if all(ops.constant_of(x) is None for x in args):
                pending.append(op.result)
            case ops.Reduce(combine=combine) | ops.Scan(combine=combine) if combine != "add":
                pending += op.results
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found and value.dtype.is_float:
            found.add(value)
            pending += flows[value]
    return found


def _flows(op: Op) -> Iterator[tuple[Value, Value]]:
    if isinstance(op, ops.For | ops.While):
        for init, arg, after, result in ops.carried_by(op):
            yield from ((init, arg), (after, arg), (arg, result))
    elif isinstance(op, ops.If):
        for block in op.blocks:
            yield from zip(block.yields, op.results, strict=True)
    elif op.function in _LINEAR if isinstance(op, ops.Map) else len(op.operands) == 1:
        yield from ((operand, result) for operand in op.operands for result in op.results)


def is_step(user: Op) -> bool:
    """Whether the last bit of an operand can change the result by a whole unit."""
    if isinstance(user, ops.Cast):
        return not user.dtype.is_float
    return isinstance(user, ops.Map) and user.function in _STEPS
