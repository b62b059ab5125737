"""Turns the tiles inside a REDUCE or SCAN function into scalars, one for each lane.

Each thread runs the function on values of its own, so a tile in it cannot be shared among the
block's threads as other tiles are.

    t = iota 3                       r = select (a >= 1) 1 0
    r = take t a           ->        r = select (a >= 2) 2 r
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from tilebasic.errors import DoesNotFit
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Kernel, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter

_MOST_LANES = 1024
_Lanes = np.ndarray  # of scalar `Value`s, in a tile's shape


def scalarise_combiners(kernel: Kernel) -> Kernel:
    return _Pass(kernel).run() if any(map(_has_tiles, kernel.walk())) else kernel


def _has_tiles(op: Op) -> bool:
    blocks = op.blocks if isinstance(op, ops.Reduce | ops.Scan) else ()
    return any(x.shape for block in blocks for inner in block.walk() for x in inner.results)


class _Pass(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.Reduce | ops.Scan) and _has_tiles(op)):
            return self.copy(op)
        combine = _Scalariser(self.b, self.new).block(op.blocks[0])
        return self.b.emit(replace(op.with_operands(self.new), combine=combine))


class _Scalariser:
    def __init__(self, b: OpBuilder, outer: Callable[[Value], Value]) -> None:
        self.b, self.outer = b, outer
        self.lanes: dict[Value, _Lanes] = {}

    def of(self, value: Value) -> _Lanes:
        return self.lanes[value] if value in self.lanes else np.array(self.outer(value))

    def flat(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([lane for value in values for lane in self.of(value).flat])

    def define(self, values: Sequence[Value], scalars: Sequence[Value]) -> None:
        rest = iter(scalars)
        for value in values:
            self.lanes[value] = np.array([next(rest) for _ in range(value.size)]).reshape(
                value.shape
            )

    def block(self, old: Block) -> Block:
        args = tuple(Value(Type(arg.dtype)) for arg in old.args for _ in range(arg.size))
        self.define(old.args, args)
        with self.b.inside(Block(args)) as block:
            for op in old.ops:
                if any(result.size > _MOST_LANES for result in op.results):
                    raise _refusal(op, f"a tile of over {_MOST_LANES:,} elements")
                self.define(op.results, self.scalars(op))
            block.yields = self.flat(old.yields)
        return block

    def scalars(self, op: Op) -> Sequence[Value]:
        """The lanes of its results, in row-major order."""
        b = self.b
        match op:
            case ops.Iota(length):
                return list(map(b.constant, range(length)))
            case ops.Broadcast(source, shape):
                return list(np.broadcast_to(self.of(source), shape).flat)
            case ops.Reshape(source):
                return self.flat([source])
            case ops.Permute(source, order):
                return list(self.of(source).transpose(order).flat)
            case ops.Take(source, indices):
                places = zip(*(self.of(index).flat for index in indices), strict=True)
                return [self.take(self.of(source), place) for place in places]
            case ops.Reduce((source,), axes, str(function)):
                rows = np.moveaxis(self.of(source), axes, range(-len(axes), 0))
                return [
                    reduce(partial(b.map, function), row)
                    for row in rows.reshape(op.result.size, -1)
                ]
            case ops.Scan((source,), axis, str(function)):

                def scan(row: _Lanes) -> _Lanes:
                    return np.array(list(accumulate(row, partial(b.map, function))))

                return list(np.apply_along_axis(scan, axis, self.of(source)).flat)
            case ops.If(condition, then, otherwise):
                return b.emit(
                    ops.If(self.of(condition).item(), self.block(then), self.block(otherwise))
                )
            case ops.For(start, stop, inits, body):
                first, last = self.flat([start, stop])
                return b.emit(ops.For(first, last, self.flat(inits), self.block(body)))
            case ops.Mma() | ops.Reduce() | ops.Scan():
                raise _refusal(op, "a matrix product, or another REDUCE or SCAN")
        return [self.one_lane(op, at) for at in range(op.result.size)]

    def one_lane(self, op: Op, at: int) -> Value:
        return self.b.value(op.with_operands(lambda x: self.of(x).flat[at]))

    def take(self, source: _Lanes, place: Sequence[Value]) -> Value:
        """An index is clamped to its axis."""
        found: Value = self.take(source[0, ...], place[1:]) if place else source.item()
        for at in range(1, len(source) if place else 0):
            is_reached = self.b.map("le", at, place[0])
            found = self.b.map("select", is_reached, self.take(source[at, ...], place[1:]), found)
        return found


def _refusal(op: Op, what: str) -> DoesNotFit:
    return DoesNotFit(
        f"on a GPU, a function given to REDUCE or SCAN cannot contain {what}", op.span
    )
