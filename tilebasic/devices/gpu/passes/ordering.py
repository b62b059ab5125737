"""Keeps a block's reads and writes in program order, although different threads do them."""

from collections.abc import Set
from dataclasses import replace

from tilebasic.devices.gpu.ops import Barrier, BulkStore
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import users_of, written_groups


def order_atomics(kernel: ScheduledKernel) -> ScheduledKernel:
    """If nothing reads what is written, nobody can tell in which order blocks see it."""
    written, users = written_groups(kernel), users_of(kernel)
    accesses = (op for op in kernel.walk() if isinstance(op, ops.Access))
    reads = (x for op in accesses if op.view.array.group in written for x in op.results)
    return replace(kernel, atomics_order=any(users[value] for value in reads))


def place_barriers(kernel: ScheduledKernel) -> ScheduledKernel:
    _MemoryOrdering(kernel).place(kernel.body, [])
    return kernel


class _MemoryOrdering:
    def __init__(self, kernel: ScheduledKernel) -> None:
        self.kernel, self.facts, self.written = kernel, Facts.of(kernel), written_groups(kernel)

    def _matters(self, op: ops.Access) -> bool:
        """TMA is given only the stores that no other access depends on."""
        return op.view.array.group in self.written and not isinstance(op, BulkStore)

    def _accesses(self, block: Block) -> list[ops.Access]:
        return [op for op in block.walk() if isinstance(op, ops.Access) and self._matters(op)]

    def place(self, block: Block, pending: list[ops.Access]) -> list[ops.Access]:
        """`pending` are the accesses since the last barrier. Returns those at the block's end."""
        placed: list[Op] = []
        for op in block.ops:
            if isinstance(op, ops.Access) and self._matters(op):
                if any(self._conflict(earlier, op) for earlier in pending):
                    placed.append(Barrier(orders_memory=True, span=op.span))
                    pending = []
                pending = [*pending, op]
            elif isinstance(op, ops.If):
                pending = [*{*self.place(op.then, pending), *self.place(op.otherwise, pending)}]
            elif isinstance(op, ops.For | ops.While):
                left, again = self.place(op.body, pending), self._accesses(op.body)
                changing = _made_in(op.body)
                if any(self._conflict(a, b, changing) for a in left if a in again for b in again):
                    op.body.ops.append(Barrier(orders_memory=True, span=op.span))
                    left = []
                pending = [*{*pending, *left}]
            placed.append(op)
        block.ops = placed
        return pending

    def _conflict(
        self, first: ops.Access, second: ops.Access, changing: Set[Value] = frozenset()
    ) -> bool:
        """`changing` are the values that may be different by the time of the second."""
        atomics = [op for op in (first, second) if isinstance(op, ops.Atomic)]
        if atomics and self.kernel.atomics_order:
            return True
        if first.view.array.group != second.view.array.group:
            return False
        if len(atomics) == 2:
            return atomics[0].kind != atomics[1].kind or atomics[0].kind in ("swap", "cas")
        if Effect.WRITE not in first.effect | second.effect:
            return False
        has_moved = not changing.isdisjoint((first.view.offset, *first.view.strides))
        return has_moved or not self._same_threads(first, second)

    def _same_threads(self, first: ops.Access, second: ops.Access) -> bool:
        """Whether each element that both touch is touched by one and the same thread."""
        keys = []
        for op in (first, second):
            if not isinstance(op, ops.Load | ops.Store):
                return False
            tile = op.value if isinstance(op, ops.Store) else op.result
            is_aligned = all(map(self.facts.divides, tile.shape, op.origin))
            if not is_aligned or self.kernel.layout(tile).copies:
                return False
            keys.append((op.view, tile.shape, self.kernel.layout(tile)))
        return keys[0] == keys[1]


def _made_in(block: Block) -> set[Value]:
    arguments = (arg for inner in block.all_blocks() for arg in inner.args)
    return {*arguments, *(result for op in block.walk() for result in op.results)}
