"""Unrolls each REDUCE and SCAN that has a function of its own into steps on whole tiles.

Tile IR's folds need an identity, and its reduction may swap its operands. Ours promise only
associativity. Extents are powers of two here, so each step halves or doubles a run of lanes:

    REDUCE   a b c d   ->   ab cd      ->   abcd
    SCAN     a b c d   ->   a ab c cd  ->   a ab abc abcd

The function's scalars become tiles. An IF becomes a `select`, and a FOR runs for every lane as
long as any needs it.
"""

from collections.abc import Callable, Sequence

from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Block, Kernel, Op, Shape, Type, Value, with_item
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import I64


def unroll_folds(kernel: Kernel) -> Kernel:
    return _Unrolling(kernel).run()


class _Unrolling(Rewriter):
    shape: Shape | None = None  # inside a function, what its scalars have become

    def new(self, old: Value) -> Value:
        value = super().new(old)
        return value if self.shape is None else self.b.broadcast(value, self.shape)

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Reduce(args, (axis,), Block() as function):
                return self._reduce([*map(self.new, args)], axis, function)
            case ops.Scan(args, axis, Block() as function):
                return self._scan([*map(self.new, args)], axis, function)
            case ops.If(condition, then, otherwise) if self.shape is not None:
                sides = self.inline(then, ()), self.inline(otherwise, ())
                return self._select(self.new(condition), *sides)
            case ops.For() if self.shape is not None:
                return self._loop(op)
        return self.copy(op)

    def _select(self, mask: Value, yes: Sequence[Value], no: Sequence[Value]) -> list[Value]:
        return [self.b.map("select", mask, *pair) for pair in zip(yes, no, strict=True)]

    def _loop(self, op: ops.For) -> Sequence[Value]:
        b, start, stop = self.b, self.new(op.start), self.new(op.stop)
        axes, inits = tuple(range(len(start.shape))), tuple(map(self.new, op.inits))
        trips = b.reshape(b.value(ops.Reduce((b.map("sub", stop, start),), axes, "max")), ())
        with b.inside(block_of(Type(I64), *(x.type for x in inits))) as body:
            counter, carried = b.map("add", start, body.args[0]), body.args[1:]
            after = self.inline(op.body, (counter, *carried))
            body.yields = tuple(self._select(b.map("lt", counter, stop), after, carried))
        return b.emit(ops.For(b.constant(0), trips, inits, body))

    def _combine(self, function: Block, *tiles: Value) -> Sequence[Value]:
        self.shape = tiles[0].shape
        results, self.shape = self.inline(function, tiles), None
        return results

    def _take(
        self, tiles: Sequence[Value], axis: int, count: int, lane: Callable[[Value], Value]
    ) -> list[Value]:
        """`count` lanes along the axis, where the i-th is each tile's `lane(i)`."""
        shape = with_item(tiles[0].shape, axis, count)
        indices = [self.b.iota(shape, other) for other in range(len(shape))]
        indices[axis] = lane(indices[axis])
        return [self.b.value(ops.Take(tile, tuple(indices))) for tile in tiles]

    def _reduce(self, tiles: Sequence[Value], axis: int, function: Block) -> Sequence[Value]:
        f = self.b.map
        while half := tiles[0].shape[axis] // 2:
            even = self._take(tiles, axis, half, lambda i: f("mul", i, 2))
            odd = self._take(tiles, axis, half, lambda i: f("add", f("mul", i, 2), 1))
            tiles = self._combine(function, *even, *odd)
        return tiles

    def _scan(self, tiles: Sequence[Value], axis: int, function: Block) -> Sequence[Value]:
        for step in range(tiles[0].shape[axis].bit_length() - 1):
            tiles = self._join_runs(tiles, axis, 1 << step, function)
        return tiles

    def _join_runs(
        self, tiles: Sequence[Value], axis: int, run: int, function: Block
    ) -> Sequence[Value]:
        """Each second run of lanes takes in the last lane of the run before it."""
        f, shape = self.b.map, tiles[0].shape
        lasts = self._take(tiles, axis, shape[axis], lambda i: f("or", f("and", i, ~run), run - 1))
        is_second = f("ne", f("and", self.b.iota(shape, axis), run), 0)
        return self._select(is_second, self._combine(function, *lasts, *tiles), tiles)
