"""Unrolls the short loops over a stencil's window, so that the whole stencil is one expression.

    FOR d = -1 TO 1 : acc += W[d + 1] * SHIFTED(X(BID), d) : NEXT

would pass over `acc` in memory three times. Unrolled, it is three loads and three FMAs for each
vector, with constant weights. A loop with much arithmetic gains nothing, and is left as it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.functions import cost_of
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter

_MOST_TRIPS = 27
_MOST_READS = 54
_MOST_OPS = 12_000  # most of which are scalars that fold away
_MOST_COST = 12  # of the arithmetic on tiles, for each read
_STAY_ROLLED = (
    ops.Mma,
    ops.Reduce,
    ops.Scan,
    ops.Atomic,
    ops.Print,
    ops.While,
    ops.Store,
    ops.Take,
)


class _Size(NamedTuple):
    ops: int = 0
    reads: int = 0
    cost: int = 0

    def plus(self, other: "_Size", times: int = 1) -> "_Size":
        return _Size(*(a + times * b for a, b in zip(self, other, strict=True)))


def unroll_windows(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, ops.For) for op in kernel.walk()):
        return kernel
    unroller = _Unroller(kernel)
    return unroller.run() if unroller.trips else kernel


class _Unroller(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.facts = Facts.of(kernel)
        self.trips: dict[Op, int] = {}
        self._measure(kernel.body)

    def _measure(self, block: Block) -> _Size | None:
        """Chooses the loops to unroll. Gives None for a block that cannot be part of one."""
        sizes = list(map(self._size_of, block.ops))
        total = _Size()
        for size in sizes:
            if size is None:
                return None
            total = total.plus(size)
        return total

    def _size_of(self, op: Op) -> _Size | None:
        inner = [self._measure(block) for block in op.blocks]
        sizes = [size for size in inner if size]
        if isinstance(op, _STAY_ROLLED) or len(sizes) < len(inner):
            return None
        if isinstance(op, ops.If):
            return sizes[0].plus(sizes[1])
        if not isinstance(op, ops.For):
            is_read = isinstance(op, ops.Load | ops.Gather)
            is_work = not is_read and any(x.size > 1 and x.dtype.is_float for x in op.results)
            return _Size(1, is_read, cost_of(op) * is_work)
        trips = self.facts.difference(op.stop, op.start)
        if trips is None or trips > _MOST_TRIPS:
            return None
        size = _Size().plus(sizes[0], trips)
        if not 0 < size.reads <= _MOST_READS or size.ops > _MOST_OPS:
            return None
        if size.cost > _MOST_COST * size.reads:
            return None
        self.trips[op] = trips
        return size

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.For) and op in self.trips):
            return self.copy(op)
        carried = tuple(map(self.new, op.inits))
        for trip in range(self.trips[op]):
            carried = self.inline(op.body, (self.b.map("add", self.new(op.start), trip), *carried))
        return carried
