"""Which tiles a value can be, over a whole launch, and how often they are used.

A value that follows from `BID(0)` and a loop's counter `s` is one of rows x steps tiles. Those two
are the variables of its space. So is `BID \\ n` or `BID MOD n`, if no more of `BID` is needed.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tilebasic.devices.gpu.passes.dependences import Loop, Read, uses_within
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Effect, Kernel, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups


class Unforeseeable(Exception):
    """The value, or how often it is needed, is known only as the kernel runs."""


class SpaceVariable(NamedTuple):
    """A scalar of the kernel's body. Its values are `length` from `first` on, known at launch."""

    value: Value
    first: Value
    length: Value


class TileSpace(NamedTuple):
    variables: list[SpaceVariable]
    steps: list[Op]  # that compute the value from them, in order
    tiles: Value  # how many it can be
    uses: Value  # about how often the launch needs one


class Spaces:
    """For a simplified kernel, to whose `setup` it adds."""

    def __init__(self, kernel: Kernel, facts: Facts) -> None:
        self.kernel, self.facts, self.written = kernel, facts, written_groups(kernel)
        self.b = OpBuilder(kernel.setup)
        self.fixed = {*(scalar.value for scalar in kernel.scalars), *kernel.setup.own_values()}
        self.extents = dict(zip(kernel.body.args, kernel.grid, strict=True))

    def of(self, value: Value, loops: Sequence[Loop]) -> TileSpace:
        """`loops` are those around its user."""
        counted = [loop for loop in loops if isinstance(loop, ops.For)]
        counters = {loop.body.args[0]: loop for loop in counted}
        steps, leaves = self._slice(value, self._is_part)
        axes = [self._axis(leaf) for leaf in leaves if leaf not in counters]
        if len(set(axes)) < len(axes):  # two parts of a coordinate may be all of it
            steps, leaves = self._slice(value, lambda _: False)
        if len(counted) < len(loops) or counted[-1].body.args[0] not in leaves:
            raise Unforeseeable
        variables = [self._coordinate(leaf) for leaf in leaves if leaf not in counters]
        variables += [self._counter(loop, set(axes)) for x, loop in counters.items() if x in leaves]
        uses = self._product([*self.kernel.grid, *map(self._usual_trips, counted)])
        return TileSpace(variables, steps, self._product([x.length for x in variables]), uses)

    def follows_grid(self, value: Value) -> bool:
        """Whether a scalar is computed from coordinates and counters, with no data."""
        try:
            return not any(isinstance(op, Read) for op in self._slice(value, lambda _: False)[0])
        except Unforeseeable:
            return False

    def _slice(self, value: Value, stops: Callable[[Value], bool]) -> tuple[list[Op], list[Value]]:
        """The ops that compute a value, and the values at which the search for them ended."""
        needed, steps, leaves = {value}, [], []
        for op in reversed([*self.kernel.body.walk()]):
            if needed.isdisjoint(op.results):
                continue
            if stops(op.results[0]):
                leaves.append(op.result)
                continue
            if not all(map(self._is_repeatable, op.walk())):
                raise Unforeseeable
            inside = (block for inner in op.walk() for block in inner.blocks)
            needed |= set(uses_within(op)) - {x for block in inside for x in block.own_values()}
            steps.append(op)
        arguments = (arg for block in self.kernel.body.all_blocks() for arg in block.args)
        return steps[::-1], [*leaves[::-1], *(arg for arg in arguments if arg in needed)]

    def _is_repeatable(self, op: Op) -> bool:
        if isinstance(op, Read):
            return op.view.array.group not in self.written
        return op.effect is Effect.NONE and not isinstance(op, ops.For | ops.Mma)

    def _is_part(self, value: Value) -> bool:
        match value.op:
            case ops.Map("floordiv" | "mod", (whole, by)) if whole in self.extents:
                return by in self.fixed and self.facts.range(by).low >= 0
        return False

    def _axis(self, leaf: Value) -> Value:
        axis = leaf.op.operands[0] if leaf.op else leaf
        if axis not in self.extents:  # a loop carries it
            raise Unforeseeable
        return axis

    def _coordinate(self, leaf: Value) -> SpaceVariable:
        b, count = self.b, self.extents[self._axis(leaf)]
        if isinstance(leaf.op, ops.Map):
            by = b.map("max", leaf.op.args[1], 1)
            parts = b.map("add", b.map("floordiv", b.map("sub", count, 1), by), 1)
            count = parts if leaf.op.function == "floordiv" else b.map("min", count, by)
        return SpaceVariable(leaf, b.constant(0), count)

    def _counter(self, loop: ops.For, axes: set[Value]) -> SpaceVariable:
        """Over all blocks. The bounds must not move with the value's own `axes`.

        Then the counter goes no further than it does in some block, and what `simplify` has proved
        from the loop's bounds still holds, such as that a view is inside its array.
        """
        first, stop = self._extreme(loop.start, False, axes), self._extreme(loop.stop, True, axes)
        return SpaceVariable(loop.body.args[0], first, self._length(first, stop))

    def _extreme(self, bound: Value, is_greatest: bool, axes: set[Value]) -> Value:
        """A bound's value in the corner of the grid where it is greatest, or least."""
        b, corner, pending, seen = self.b, {}, [(bound, is_greatest)], set()
        while pending:
            if (item := pending.pop()) in seen or item[0] in self.fixed:
                continue
            seen.add(item)
            value, rises = item
            if value not in self.extents:
                pending += ((operand, rises == agrees) for operand, agrees in self._trend(value))
            elif value in axes or (value, not rises) in seen:
                raise Unforeseeable
            else:
                corner[value] = b.map("sub", self.extents[value], 1) if rises else b.constant(0)
        return self._at(bound, corner)

    def _trend(self, value: Value) -> list[tuple[Value, bool]]:
        """The operands that it moves with, each with whether it moves the same way."""
        match value.op:
            case ops.Map("add" | "min" | "max" | "sub" as function, (left, right)):
                return [(left, True), (right, function != "sub")]
            case ops.Map("neg", (source,)):
                return [(source, False)]
            case ops.Map("mul" | "floordiv" as function, (left, right)):
                if function == "mul" and left in self.fixed:
                    left, right = right, left
                if right in self.fixed and self.facts.range(right).low >= 0:
                    return [(left, True)]
        raise Unforeseeable

    def _usual_trips(self, loop: ops.For) -> Value:
        middle = {x: self.b.map("floordiv", extent, 2) for x, extent in self.extents.items()}
        return self._length(self._at(loop.start, middle), self._at(loop.stop, middle))

    def _at(self, value: Value, coordinates: dict[Value, Value]) -> Value:
        """A scalar of the body, in the block that has these coordinates."""
        if value in self.fixed:
            return value
        steps, leaves = self._slice(value, lambda _: False)
        if not (all(isinstance(op, SCALAR_OPS) for op in steps) and set(leaves) <= {*coordinates}):
            raise Unforeseeable
        known = dict(coordinates)
        for op in steps:
            known[op.result] = self.b.value(op.with_operands(lambda x: known.get(x, x)))
        return known[value]

    def _length(self, first: Value, stop: Value) -> Value:
        return self.b.map("max", self.b.map("sub", stop, first), 0)

    def _product(self, factors: Sequence[Value]) -> Value:
        """It stops growing at about 2**62, since a launch's arithmetic must not overflow."""
        b, most = self.b, 1 << 31
        return reduce(
            lambda x, y: b.map("mul", b.map("min", x, most), b.map("min", y, most)), factors
        )
