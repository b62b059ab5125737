"""Folds constants, shares equal ops, hoists scalars, and drops what is dead or proven.

The kernel is copied through a builder that simplifies each op as it is emitted:

    (i + 2) + 3         becomes i + 5
    x + a @ b           becomes MMA(a, b, x), if nothing else uses the product
    N * 4, in a loop    moves to the kernel's `setup`, since N is known at launch
    Check(i < 10)       goes, if `facts.py` proves it
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, common_shape
from tilebasic.ir.core import Block, Effect, Kernel, Number, Op, Value
from tilebasic.ir.deadcode import remove_dead_code
from tilebasic.ir.evaluate import SCALAR_OPS, evaluate_op
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter, users_of, written_groups
from tilebasic.semantics.dtypes import BOOL, F32, F64, I32, I64, DType

_COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor", "eq", "ne")


def simplify(kernel: Kernel) -> Kernel:
    """A new kernel, in which every scalar that is known at launch is computed in `setup`."""
    simplified = _Simplifier(kernel).run()
    remove_dead_code(simplified)
    return simplified


class _Simplifier(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts(kernel)
        self.users = users_of(kernel)
        super().__init__(kernel, _FoldingBuilder(self.facts, written_groups(kernel)))

    def entering(self, block: Block, owner: Op | None) -> None:
        if isinstance(owner, ops.For):
            self.facts.count(block.args[0], owner.start, owner.stop)
        elif owner is None:
            for coordinate, extent in zip(block.args, self.kernel.grid, strict=True):
                self.facts.count(coordinate, None, self.new(extent))

    def new(self, old: Value) -> Value:
        value = super().new(old)
        if value.op is None and value.dtype is I64 and not value.shape:
            known = self.facts.range(value)
            if known.low == known.high:
                return self.b.constant(known.low)
        return value

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.If(condition, then, otherwise):
                if (taken := ops.constant_of(self.new(condition))) is not None:
                    return self.inline(then if taken else otherwise, ())
            case ops.For(start, stop, inits, body):
                start, stop, inits = self.new(start), self.new(stop), tuple(map(self.new, inits))
                if self.facts.at_most(stop, start):
                    return inits
                if self.facts.at_most(start, stop, 1) and self.facts.at_most(stop, start, -1):
                    return self.inline(body, (start, *inits))
            case ops.Map("select", (outer, Value(op=ops.Map("select", inner)) as kept, other)):
                # Two masks with one filler are one mask, which a device can skip with one test.
                if self.new(inner[2]) is self.new(other) and len(self.users[kept]) == 1:
                    mask = self.b.map("and", self.new(inner[0]), self.new(outer))
                    return (self.b.map("select", mask, self.new(inner[1]), self.new(other)),)
            case ops.Map("add", (left, right)):
                for product, addend in ((right, left), (left, right)):
                    if fused := self._accumulate(product, self.new(addend)):
                        return (fused,)
            case ops.Reduce(combine="add") | ops.Scan(combine="add"):
                if narrower := self._in_32_bits(op):
                    return (narrower,)
        return self.copy(op)

    def _in_32_bits(self, op: ops.Reduce | ops.Scan) -> Value | None:
        """A 64-bit sum, if its range shows that 32 bits give the same."""
        (source,) = map(self.new, op.args)
        if source.dtype is not I64 or not self.facts.range_of_sum(source, op).fits(I32):
            return None
        return self.b.cast(self.b.value(replace(op, args=(self.b.cast(source, I32),))), I64)

    def _accumulate(self, product: Value, addend: Value) -> Value | None:
        """`x + a @ b` is `MMA(a, b, x)`, if nothing else needs the product."""
        mma = self.new(product).op
        if (
            isinstance(product.op, ops.Mma)
            and isinstance(mma, ops.Mma)
            and ops.constant_of(mma.acc) == 0
            and len(self.users[product]) == 1
            and mma in reversed(self.b.block.ops)
            and not isinstance(addend.op, ops.Broadcast)
        ):
            return self.b.value(ops.Mma(mma.a, mma.b, addend, mma.tf32, span=mma.span))
        return None


class _FoldingBuilder(OpBuilder):
    def __init__(self, facts: Facts, written: set[int]) -> None:
        super().__init__()
        self.facts = facts
        self.written = written
        self.scopes: list[tuple[Block, list[Hashable]]] = []  # each with the keys that it has added
        self.seen: dict[Hashable, tuple[Value, ...]] = {}
        self.depths: dict[Value, int] = {}

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self.depths.update(dict.fromkeys(block.args, len(self.scopes)))
        self.scopes.append((block, []))
        with super().inside(block):
            yield block
        for key in self.scopes.pop()[1]:
            del self.seen[key]

    def emit(self, op: Op) -> tuple[Value, ...]:
        if isinstance(op, ops.Check) and ops.constant_of(op.condition):
            return ()
        if folded := self._fold(op):
            return (folded,)
        key = self._key(op)
        if key in self.seen:
            return self.seen[key]
        depth = len(self.scopes) - 1
        if isinstance(op, SCALAR_OPS) and not op.result_types()[0].shape:
            # These cannot fail, so they go as far out as their operands allow.
            depth = max((self.depths.get(value, 0) for value in op.operands), default=0)
        current, (self.block, keys) = self.block, self.scopes[depth]
        results, self.block = super().emit(op), current
        if key:
            self.seen[key] = results
            keys.append(key)
        for result in results:
            self.depths[result] = depth
            self.facts.learn(result)
        return results

    def _key(self, op: Op) -> tuple[object, ...] | None:
        """Equal for ops of which the second adds nothing; None if there are no such ops."""
        if isinstance(op, ops.Constant):
            return (repr(op.value), op.dtype)
        if isinstance(op, ops.Check):
            return (ops.Check, op.condition)
        if isinstance(op, ops.Access):
            is_repeatable = op.view.array.group not in self.written
        else:
            is_repeatable = op.effect is Effect.NONE and not op.blocks
        return (type(op), *op.parts().values()) if is_repeatable else None

    def _fold(self, op: Op) -> Value | None:
        match op:
            case ops.Iota(1):
                return self.constant(0, I64, (1,))
            case ops.Cast(source, dtype) if source.dtype is dtype:
                return source
            case ops.Map() | ops.Cast() | ops.Bitcast():
                return self._fold_constants(op) or self._fold_algebra(op) or self._shrink(op)
            case ops.Broadcast(source, shape) | ops.Reshape(source, shape) if source.shape == shape:
                return source
            case ops.Broadcast(Value(op=ops.Broadcast(inner)), shape):
                return self.broadcast(inner, shape)
            case ops.Reshape(Value(op=ops.Reshape(inner)), shape):
                return self.reshape(inner, shape)
            case ops.Reshape(source, shape) if not source.shape:
                return self.broadcast(source, shape)
            case ops.Reshape(Value(op=ops.Broadcast(inner))) | ops.Permute(
                Value(op=ops.Broadcast(inner))
            ) if not inner.shape:
                return self.broadcast(inner, op.result_types()[0].shape)
            case ops.Permute(Value(op=ops.Permute(inner, first)), second):
                return self.permute(inner, [first[axis] for axis in second])
            case ops.Reduce((source,), axes) if all(source.shape[axis] == 1 for axis in axes):
                return source
        return None

    def _fold_constants(self, op: Op) -> Value | None:
        operands = op.operands
        numbers = [ops.constant_of(value) for value in operands]
        if None in numbers:
            return None
        arrays = [np.asarray(n, v.dtype.numpy) for n, v in zip(numbers, operands, strict=True)]
        (kind,), number = op.result_types(), evaluate_op(op, arrays).item()
        if isinstance(op, ops.Bitcast) and kind.dtype.is_float and np.isnan(number):
            return None  # a constant does not keep a NaN's bits
        return self.constant(number, kind.dtype, kind.shape)

    def _shrink(self, op: Op) -> Value | None:
        """Elementwise work on broadcast operands is done before the broadcast."""
        sources = {v: v.op.source for v in op.operands if isinstance(v.op, ops.Broadcast)}
        if len(sources) < len(set(op.operands)):
            return None
        shape = op.result_types()[0].shape
        small = common_shape(sources.values())
        if small == shape:
            return None
        shrunk = op.with_operands(lambda value: self.broadcast(sources[value], small))
        return self.broadcast(self.value(shrunk), shape)

    def _fold_algebra(self, op: Op) -> Value | None:
        match op:
            case ops.Cast(Value(op=ops.Cast(inner)) as middle, dtype):
                are_integers = inner.dtype.is_integer and middle.dtype.is_integer
                fits = (
                    are_integers
                    and middle.dtype.is_narrow
                    and self.facts.range(inner).fits(middle.dtype)
                )
                if fits or _holds_exactly(middle.dtype, inner.dtype):
                    return self.cast(inner, dtype)
            case ops.Map("select", (condition, yes, no)):
                if (taken := ops.constant_of(condition)) is not None:
                    return yes if taken else no
                return yes if yes is no else None
            case ops.Map("not", (Value(op=ops.Map("not", (inner,))),)):
                return inner
            case ops.Map(function, (a, b)):
                if function in _COMMUTATIVE and ops.constant_of(a) is not None:
                    return self.map(function, b, a)
                if a.dtype.is_integer:
                    return self._fold_integers(function, a, b) or self._fold_order(function, a, b)
                number = ops.constant_of(b)
                if a.dtype is BOOL and number is not None and function != "xor":
                    return a if number == (function == "and") else b
                if function == "div" and number and number != 1 and _has_exact_inverse(number):
                    return self.map("mul", a, 1 / number)
                return a if number == 1 and function in ("mul", "div", "pow") else None
        return None

    def _fold_integers(self, function: str, a: Value, b: Value) -> Value | None:
        number = ops.constant_of(b)
        match function, number:
            case ("add" | "sub" | "or" | "xor" | "shl" | "shr", 0) | ("mul" | "floordiv", 1):
                return a
            case ("mul" | "and", 0) | ("mod", 1):
                return self.constant(0, a.dtype, a.shape)
            case "sub", int() if a.dtype.is_signed:
                return self.map("add", a, self.map("neg", b))
            case "add" | "mul", int():
                match a.op:
                    case ops.Map(inner, (x, y)) if inner == function and ops.constant_of(y):
                        return self.map(function, x, self.map(function, y, b))
        return None

    def _fold_order(self, function: str, a: Value, b: Value) -> Value | None:
        at_most = self.facts.at_most
        if function in ("min", "max"):
            ordered = (a, b) if at_most(a, b) else (b, a) if at_most(b, a) else None
            return ordered[function == "max"] if ordered else None
        if function in ("lt", "le"):
            strict = function == "lt"
            if (holds := at_most(a, b, strict)) or at_most(b, a, not strict):
                return self.constant(holds, BOOL, a.shape)
            if a.shape and (test := self._bounds_test(function, unmoved(a), unmoved(b))):
                return self.broadcast(test, a.shape)
        if function in ("eq", "ne") and ops.constant_of(b) == 0 and self.facts.is_nonzero(a):
            return self.constant(function == "ne", BOOL, a.shape)
        if function in ("eq", "ne") and (a is b or at_most(a, b, 1) or at_most(b, a, 1)):
            return self.constant((a is b) == (function == "eq"), BOOL, a.shape)
        return None

    def _bounds_test(self, function: str, a: Value, b: Value) -> Value | None:
        """One test for all lanes: a wrapped or clamped index is in any array but an empty one."""
        strict, args = function == "lt", []
        for side in (a, b):
            args.append(tuple(map(unmoved, side.op.args)) if isinstance(side.op, ops.Map) else ())
        at_most = self.facts.at_most
        if not b.shape and at_most(a, b, strict):
            return self.constant(True, BOOL)
        match a.op, b.op:
            case ops.Map("mod"), _ if strict and args[0][1] is b and not b.shape:
                return self.map("lt", 0, b) if self.facts.range(b).low >= 0 else None
            case ops.Map("max"), _ if not b.shape:
                for lanes, bound in (args[0], args[0][::-1]):
                    if not bound.shape and at_most(lanes, b, strict):
                        return self.map(function, bound, b)
            case _, ops.Map("min") if not a.shape:
                for lanes, bound in (args[1], args[1][::-1]):
                    if not bound.shape and at_most(a, lanes, strict):
                        return self.map(function, a, bound)
        return None


def unmoved(value: Value) -> Value:
    """The scalar or tile whose lanes it repeats or rearranges."""
    while isinstance(value.op, ops.Broadcast | ops.Reshape | ops.Permute):
        value = value.op.source
    return value


def _has_exact_inverse(number: Number) -> bool:
    """Whether it is a power of two, and far from the ends of F32's range."""
    fraction, exponent = math.frexp(number)
    return abs(fraction) == 0.5 and abs(exponent) < 64


def _holds_exactly(wide: DType, narrow: DType) -> bool:
    if narrow.is_float or wide.is_float:
        return narrow.is_float and wide in (F32, F64) and wide.bits > narrow.bits
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]
