"""Memory that each block of a backward kernel has to itself: tapes, and tiles to sum into."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import ArrayMemory, Block, Op, Shape, Type, Value, View


class Scratch(NamedTuple):
    """An array of `depth` tiles for each block. It need not start as zeros."""

    view: View  # of all blocks' tiles, along its first axis
    depth: Value | int
    shape: Shape


class BackwardBuilder(OpBuilder):
    """`slot` numbers the block that is running, of `slots`. Its `strip` is one of `strips`.

    Both counts are known at launch.
    """

    slot: Value
    slots: Value
    strip: Value
    strips: Value

    def __init__(self) -> None:
        super().__init__()
        self.setup = self.block
        self.sizes: dict[ArrayMemory, Value] = {}  # of the scratch arrays, as scalars of `setup`
        self.stale_reads: list[ops.Access] = []  # of OUT arrays, which now hold gradients
        self.partly_discarded: set[Op] = set()  # products that a WHERE takes only some lanes of

    @contextmanager
    def branch(self, condition: Value, *otherwise: Value) -> Iterator[list[Value]]:
        """An IF. Append its values to the list, which afterwards holds its results."""
        values: list[Value] = []
        with self.inside(Block()) as then:
            yield values
        then.yields = tuple(values)
        values[:] = self.emit(ops.If(condition, then, Block(yields=otherwise)))

    def scratch(self, name: str, kind: Type, depth: Value | int = 1) -> Scratch:
        """`depth` is known at launch."""
        memory = ArrayMemory(
            f"{name}#{len(self.sizes)}", kind.dtype, -1 - len(self.sizes), 16, False
        )
        with self.inside(self.setup):
            count = self.map("mul", self.slots, depth)
            self.sizes[memory] = self.map("mul", count, kind.size)
            extents = (count, *map(self.constant, kind.shape))
            strides = tuple(self.constant(math.prod(kind.shape[at:])) for at in range(len(extents)))
            view = View(memory, self.constant(0), extents, strides)
        return Scratch(view, depth, kind.shape)

    def put(self, scratch: Scratch, value: Value, at: Value | int = 0) -> None:
        box = self.reshape(value, (1, *scratch.shape))
        self.emit(ops.Store(scratch.view, self._origin(scratch, at), box))

    def get(self, scratch: Scratch, at: Value | int = 0) -> Value:
        pad = self.constant(0, scratch.view.array.dtype)
        load = ops.Load(scratch.view, self._origin(scratch, at), (1, *scratch.shape), pad)
        return self.reshape(self.value(load), scratch.shape)

    def first(self, scratch: Scratch) -> Value:
        """The place of this block's first tile."""
        return self.map("mul", self.slot, scratch.depth)

    def add_into(self, scratch: Scratch, lanes: tuple[Value, ...], value: Value) -> None:
        """Lanes may repeat, or lie outside the tile."""
        indices = (self.broadcast(self.first(scratch), value.shape), *lanes)
        self.emit(ops.Atomic(scratch.view, "add", indices, value))

    def _origin(self, scratch: Scratch, at: Value | int) -> tuple[Value, ...]:
        return (self.map("add", self.first(scratch), at), *[self.constant(0)] * len(scratch.shape))
