"""Finds what is subtracted only to keep numbers in range, and so cancels.

A softmax subtracts its row's maximum m. Add d to m, and follow what that does to each value:

    x - m          falls by d
    e = EXP(...)   is multiplied by EXP(-d), and so is SUM(e)
    e / SUM(e)     does not change

So m's gradient is exactly zero. Treating m as a constant saves two reductions, and their rounding.

An online softmax's running maximum cancels too. A change to it in one iteration rescales the sums
that the loop carries, and the next iteration, or the code after the loop, undoes that.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value

Use = tuple[Op, int]  # an operand, by its place
Sources = Callable[[Op], list[tuple[int, Value]]]  # the operands that an op's gradient flows to


class _Change(NamedTuple):
    """A value gains `rate * d`, or is multiplied by the EXP of that."""

    is_factor: bool
    rate: Fraction
    lanes: NDArray[np.int64]  # for each lane, which lane of m its d is from
    uses: frozenset[Use] = frozenset()  # of m, that it comes from


def cancelling_uses(kernel: Kernel, sources: Sources) -> set[Use]:
    found: set[Use] = set()
    blocks = kernel.body.all_blocks()
    for block in blocks:
        for shift in dict.fromkeys(_subtracted(block, sources)):
            left_out: set[Use] = set()
            while escaping := (trial := _Trial({shift: _unit(shift)}, left_out, sources)).run(
                block
            ):
                left_out |= escaping
            found |= trial.uses
    for block in blocks:
        for loop in (op for op in block.ops if isinstance(op, ops.For)):
            for _, inside, following, _ in ops.carried_by(loop):
                match following.op:
                    case ops.Map("max", args) as rising if inside in args and sources(rising):
                        uses: set[Use] = {(rising, 0), (rising, 1)}
                        if _cancels_round(block, loop, following, found | uses, sources):
                            found |= uses
    return found


def _unit(shift: Value) -> _Change:
    return _Change(False, Fraction(1), np.arange(shift.size).reshape(shift.shape))


def _cancels_round(
    outer: Block, loop: ops.For, best: Value, cut: set[Use], sources: Sources
) -> bool:
    """Whether what a change to `best` does to the carried values is undone, wherever they go."""

    def uncut(op: Op) -> list[tuple[int, Value]]:
        return [(at, x) for at, x in sources(op) if (op, at) not in cut]

    def escapes(starts: tuple[Value, ...], block: Block) -> bool:
        changes = {x: change for x, change in zip(starts, carried, strict=True) if change}
        return bool(_Trial(changes, set(), uncut).run(block))

    first = _Trial({best: _unit(best)._replace(uses=frozenset([(loop, 0)]))}, set(), uncut)
    if first.run(Block(ops=loop.body.ops)):
        return False
    carried = list(map(first.changes.get, loop.body.yields))
    return not (escapes(loop.body.args[1:], loop.body) or escapes(loop.results, outer))


def _subtracted(block: Block, sources: Sources) -> Iterator[Value]:
    for op in block.ops:
        if isinstance(op, ops.Map) and op.function == "sub" and 1 in dict(sources(op)):
            shift = op.args[1]
            while _is_move(shift.op) and shift.op in block.ops:
                shift = shift.op.operands[0]
            if shift.size < op.result.size:
                yield shift


def _is_move(op: Op | None) -> bool:
    is_float_cast = isinstance(op, ops.Cast) and op.source.dtype.is_float and op.dtype.is_float
    return is_float_cast or isinstance(op, ops.Broadcast | ops.Reshape | ops.Permute)


class _Trial:
    """Changes m where the ops of one block use it, but for the uses that are left out."""

    def __init__(self, changes: dict[Value, _Change], left_out: set[Use], sources: Sources) -> None:
        self.changes = changes
        self._left_out, self._sources = left_out, sources
        self.uses: set[Use] = set()

    def run(self, block: Block) -> set[Use]:
        """The uses that lead to the first change that gets out, or that it cannot follow."""
        for op in block.ops:
            inner = (x for b in op.blocks for x in (*b.yields, *_operands(b)))
            leaving = [*inner, *(op.operands if op.blocks or op.effect else ())]
            if escaping := self._uses_behind(leaving):
                return escaping
            if op.blocks or op.effect:
                continue
            changed = {at: change for at, x in self._sources(op) if (change := self._at(op, at, x))}
            if not changed:
                continue
            uses = frozenset[Use]().union(*(change.uses for change in changed.values()))
            if (change := _follow(op, changed)) is None:
                return set(uses)
            if change.rate:
                self.changes[op.result] = change._replace(uses=uses)
        return self._uses_behind(list(block.yields))

    def _at(self, op: Op, at: int, operand: Value) -> _Change | None:
        change = self.changes.get(operand)
        if change is None or change.uses or _is_move(op):
            return change
        if (op, at) in self._left_out:
            return None
        self.uses.add((op, at))
        return change._replace(uses=frozenset([(op, at)]))

    def _uses_behind(self, values: list[Value]) -> set[Use]:
        return {use for x in values if x in self.changes for use in self.changes[x].uses}


def _operands(block: Block) -> Iterator[Value]:
    for op in block.walk():
        yield from op.operands
        yield from (x for inner in op.blocks for x in inner.yields)


def _follow(op: Op, changed: dict[int, _Change]) -> _Change | None:
    first, *others = changed.values()
    agree = (
        x.is_factor == first.is_factor and np.array_equal(x.lanes, first.lanes) for x in others
    )
    if not (isinstance(op, ops.Mma) or all(agree)):
        return None
    match op:
        case ops.Cast():
            return first
        case ops.Broadcast(_, shape):
            return first._replace(lanes=np.broadcast_to(first.lanes, shape))
        case ops.Reshape(_, shape):
            return first._replace(lanes=first.lanes.reshape(shape))
        case ops.Permute(_, order):
            return first._replace(lanes=first.lanes.transpose(order))
        case ops.Reduce((x,), axes, "add" | "min" | "max" as combine):
            lanes = first.lanes.min(axes, keepdims=True)
            count = x.size // op.result.size if combine == "add" and not first.is_factor else 1
            is_even = (first.lanes == lanes).all()
            return first._replace(rate=first.rate * count, lanes=lanes) if is_even else None
        case ops.Mma(_, _, acc) if first.is_factor and 0 in changed and 1 not in changed:
            return _through_product(first, changed.get(2), acc)
        case ops.Map("select", (Value(op=ops.Map("eq", (x, end))), _, same)) if x is same:
            is_infinite = ops.constant_of(end) == -math.inf  # where no change could move it
            return first if is_infinite and 1 not in changed else None
        case ops.Map(function, args):
            rates = [changed[at].rate if at in changed else Fraction(0) for at in range(len(args))]
            if function == ("log" if first.is_factor else "exp"):
                return first._replace(is_factor=not first.is_factor)
            numbers = list(map(ops.constant_of, args))
            rate = (_of_factors if first.is_factor else _of_terms)(function, rates, numbers)
            return None if rate is None else first._replace(rate=rate)
    return None


def _through_product(left: _Change, acc_change: _Change | None, acc: Value) -> _Change | None:
    """A factor for each row of the left operand is one for each row of the product."""
    rows = left.lanes[..., :1]
    change = left._replace(lanes=np.broadcast_to(rows, acc.shape))
    if acc_change is None:
        suits = ops.constant_of(acc) == 0
    else:
        suits = acc_change[:2] == change[:2] and np.array_equal(acc_change.lanes, change.lanes)
    return change if suits and (left.lanes == rows).all() else None


def _of_terms(function: str, rates: list[Fraction], numbers: list[float | None]) -> Fraction | None:
    by = numbers[-1]
    match function:
        case "add":
            return rates[0] + rates[1]
        case "sub":
            return rates[0] - rates[1]
        case "neg":
            return -rates[0]
        case "mul" | "div" if by and math.isfinite(by):
            return rates[0] * Fraction(by) if function == "mul" else rates[0] / Fraction(by)
        case "select":
            return _common(rates[1:], [x is not None and math.isinf(x) for x in numbers[1:]])
    return None


def _of_factors(
    function: str, rates: list[Fraction], numbers: list[float | None]
) -> Fraction | None:
    match function:
        case "mul":
            return rates[0] + rates[1]
        case "div":
            return rates[0] - rates[1]
        case "add" | "sub" | "select":
            return _common(rates[-2:], [x == 0 for x in numbers[-2:]])
    return None


def _common(rates: list[Fraction], suits_any: list[bool]) -> Fraction | None:
    found = {rate for rate, is_free in zip(rates, suits_any, strict=True) if not is_free}
    return found.pop() if len(found) == 1 else None
