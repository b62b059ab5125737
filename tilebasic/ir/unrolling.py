"""Unrolls the short loops over a stencil's window, so that the whole stencil is one expression.

    FOR d = -1 TO 1 : acc += W[d + 1] * SHIFTED(X(BID), d) : NEXT

becomes three loads and three FMAs with constant weights. A CPU then passes over `acc` once, and a
GPU has all the loads in flight together. A loop that walks from tile to tile is left as it is, and
so is one with much arithmetic, which would gain little and take long to compile.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.core import Block, Kernel, Number, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.simplify import simplify

_MOST_TRIPS = 27
_MOST_READS = 54
_MOST_OPS = 12_000  # most of which are scalars that fold away
_MOST_WORK = 8  # ops on tiles of floats, for each read
_WIDEST_STEP = 4  # from one read of a window to the next
_LIGHT = {"add", "sub", "mul", "neg", "abs", "min", "max", "select", "div"}
_UNROLLABLE = (*SCALAR_OPS, *ops.MOVES, ops.Iota, ops.Load, ops.Gather, ops.Scatter, ops.Check)


class _Size(NamedTuple):
    ops: int = 0
    reads: int = 0
    work: int = 0

    def plus(self, other: "_Size", times: int = 1) -> "_Size":
        return _Size(*(a + times * b for a, b in zip(self, other, strict=True)))


def unroll_windows(kernel: Kernel) -> Kernel:
    """Of a simplified kernel, which it leaves simplified."""
    if kernel.threads or not any(isinstance(op, ops.For) for op in kernel.walk()):
        return kernel
    trips = _Windows(kernel).trips
    return simplify(unrolled(kernel, trips)) if trips else kernel


def unrolled(kernel: Kernel, trips: Mapping[ops.For, int]) -> Kernel:
    return _Unroller(kernel, trips).run() if trips else kernel


class _Unroller(Rewriter):
    def __init__(self, kernel: Kernel, trips: Mapping[ops.For, int]) -> None:
        super().__init__(kernel)
        self.trips = trips

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.For) and op in self.trips):
            return self.copy(op)
        carried = tuple(map(self.new, op.inits))
        for trip in range(self.trips[op]):
            carried = self.inline(op.body, (self.b.map("add", self.new(op.start), trip), *carried))
        return carried


class _Windows:
    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts.of(kernel)
        self.trips: dict[ops.For, int] = {}
        self._measure(kernel.body)

    def _measure(self, block: Block) -> _Size | None:
        """Chooses the loops to unroll. Gives None for a block that cannot be part of one."""
        total = _Size()
        for size in list(map(self._size_of, block.ops)):
            if size is None:
                return None
            total = total.plus(size)
        return total

    def _size_of(self, op: Op) -> _Size | None:
        sizes = [size for size in list(map(self._measure, op.blocks)) if size]
        if len(sizes) < len(op.blocks):
            return None
        if isinstance(op, ops.If):
            return sizes[0].plus(sizes[1])
        if not isinstance(op, ops.For):
            is_read = isinstance(op, ops.Load | ops.Gather)
            return _Size(1, is_read, _work(op)) if isinstance(op, _UNROLLABLE) else None
        trips = self.facts.difference(op.stop, op.start)
        if trips is None or trips > _MOST_TRIPS or not _slides(op):
            return None
        size = _Size().plus(sizes[0], trips)
        if size.reads > _MOST_READS or size.ops > _MOST_OPS or size.work > _MOST_WORK * size.reads:
            return None
        self.trips[op] = trips
        return size


def _work(op: Op) -> int:
    if not (isinstance(op, ops.Map) and op.result.shape and op.result.dtype.is_float):
        return 0
    return 1 if op.function in _LIGHT else 2 * _MOST_WORK


def _slides(loop: ops.For) -> bool:
    def spanning(op: Op) -> Iterable[Value]:
        indices = map(unbroadcast, op.indices) if isinstance(op, ops.Gather) else ()
        return (x for x in indices if bool(x.shape) == bool(op.result.shape))

    return slides(loop, lambda step: step is not None and abs(step) <= _WIDEST_STEP, spanning)


def slides(
    loop: ops.For,
    is_short: Callable[[Number | None], bool],
    spanning: Callable[[Op], Iterable[Value]],
) -> bool:
    """Whether the counter moves a read by a few elements, along an axis that the read spans.

    `is_short` judges a step, if it is known. `spanning` gives such indices of any op but a load.
    """
    near = {loop.body.args[0]}
    for op in loop.body.walk():
        match op:
            case ops.Load(_, origin, shape):
                if any(at in near and n > 1 for at, n in zip(origin, shape, strict=True)):
                    return True
            case _ if not near.isdisjoint(spanning(op)):
                return True
            case ops.Map("mul", (_, factor)) if not is_short(ops.constant_of(factor)):
                pass
            case _ if isinstance(op, (ops.Map, *ops.MOVES)) and not near.isdisjoint(op.operands):
                near.add(op.result)
    return False
