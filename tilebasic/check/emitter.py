"""The IR builder, with the language's limits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from tilebasic.check.forms import Forms
from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.operations.builder import check_rank
from tilebasic.values.core import format_shape

MAX_TILE = 65_536
MAX_OPS = 200_000
_FARTHEST = 8  # ops, from a scalar back to those that it is made of
_T = TypeVar("_T")


class TooLong(Exception):
    """Inlining has made more ops than anything could compile."""


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


@lru_cache
def check_tile(shape: Shape) -> None:
    check_rank(len(shape))
    if 0 in shape:
        hint = "a kernel's tiles have at least one element"
        raise TileBasicError(f"this would be an empty tile, of {format_shape(shape)}", hint=hint)
    count = math.prod(map(next_power_of_two, shape))
    if count > MAX_TILE:
        rounded = " once each extent is rounded up to a power of two" * (count > math.prod(shape))
        raise DoesNotFit(
            f"a tile of {format_shape(shape)} has {count:,} elements{rounded}, "
            f"and the limit is {MAX_TILE:,}",
            hint="use smaller tiles, and a loop or more blocks",
        )


class Emitter(OpBuilder):
    limits_tiles = True

    def __init__(self) -> None:
        super().__init__()
        self.forms = Forms()
        self.nesting = 0
        self.depths: dict[Value, int] = {}  # the nesting at which each value was made
        self._count = 0

    def spend(self, count: int) -> None:
        self._count += count
        if self._count > MAX_OPS:
            raise TooLong

    def emit(self, op: Op) -> tuple[Value, ...]:
        self.spend(1)
        results = super().emit(op)
        for result in results:
            self.depths[result] = self.nesting
            if result.shape and self.limits_tiles:
                check_tile(result.shape)
        self.forms.record(op)
        return results

    def depth_of(self, value: Value) -> int:
        return self.depths.get(value, 0)

    def is_available(self, x: object, depth: int, reach: int = _FARTHEST) -> bool:
        """Whether a value is made at that nesting, or is a scalar that could be."""
        if not isinstance(x, Value) or self.depth_of(x) <= depth:
            return True
        if x.shape or not reach or not isinstance(x.op, SCALAR_OPS):
            return False
        return all(self.is_available(operand, depth, reach - 1) for operand in x.op.operands)

    def brought_out(self, x: _T) -> _T | Value:
        """An available value, worked out again if it was made in a block that has ended."""
        if not isinstance(x, Value) or self.depth_of(x) <= self.nesting or not x.op:
            return x
        return self.value(x.op.with_operands(self.brought_out))

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self.forms.forget_memory()
        self.nesting += 1
        self.depths.update(dict.fromkeys(block.args, self.nesting))
        try:
            with super().inside(block):
                yield block
        finally:
            self.nesting -= 1
