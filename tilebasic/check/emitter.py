"""The IR builder, with the language's limits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from tilebasic.check.forms import Forms
from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.ir.builder import Builder
from tilebasic.ir.core import Block, Op, Shape, Value
from tilebasic.operations.builder import check_rank
from tilebasic.values.core import format_shape

MAX_TILE = 65_536
MAX_OPS = 200_000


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


class Emitter(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.forms = Forms()
        self.nesting = 0
        self._count = 0

    def spend(self, count: int) -> None:
        self._count += count
        if self._count > MAX_OPS:
            raise TooLong

    def emit(self, op: Op) -> tuple[Value, ...]:
        self.spend(1)
        results = super().emit(op)
        for result in results:
            if result.shape:
                check_tile(result.shape)
        self.forms.record(op)
        return results

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self.forms.forget_memory()
        self.nesting += 1
        try:
            with super().inside(block):
                yield block
        finally:
            self.nesting -= 1
