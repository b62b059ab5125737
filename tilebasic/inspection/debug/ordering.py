"""The happens-before order that atomics give to the work of different blocks.

A block's run is cut into segments at each atomic. An atomic releases the segment before it to all
later atomics on the same elements, and acquires what they have released. A block that ignores the
old value cannot tell who came before it, so it acquires nothing. In

    Parts[BID] = x : IF ATOMIC_ADD(Done[0], 1) = BLOCKS - 1 THEN PRINT SUM(Parts)

each store is released through Done[0], and the last block acquires them all before it reads.
"""

import heapq
from collections.abc import Iterable

from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Kernel, Op
from tilebasic.ir.deadcode import needed_by


def acquiring_atomics(kernel: Kernel) -> set[Op]:
    """Those whose old values affect anything."""
    roots = (op for op in kernel.walk() if op.effect & (Effect.WRITE | Effect.REPORT))
    live = needed_by(kernel, roots)
    return {op for op in kernel.walk() if isinstance(op, ops.Atomic) and op.result in live}


class Ordering:
    """A graph of segments and releases, numbered as they happen. Number 0 is nothing."""

    def __init__(self) -> None:
        self._follows: list[tuple[int, ...]] = [()]
        self.start_block()

    def start_block(self) -> None:
        self.segment = self._add(())
        self._known: set[int] = set()
        self._frontier: list[int] = []  # known but not yet explored, negated: the latest is first

    def atomic(self, earlier_releases: Iterable[int], acquires: bool) -> int:
        """Ends the current segment, and gives the release that its elements now carry."""
        release = self._add((self.segment, *earlier_releases))
        self.segment = self._add((release if acquires else self.segment,))
        if acquires:
            self._learn(release)
        return release

    def has_seen(self, segment: int) -> bool:
        """Whether another block's segment is sure to come before the current one."""
        while self._frontier and -self._frontier[0] > segment:
            for earlier in self._follows[-heapq.heappop(self._frontier)]:
                self._learn(earlier)
        return segment in self._known

    def _add(self, follows: tuple[int, ...]) -> int:
        self._follows.append(follows)
        return len(self._follows) - 1

    def _learn(self, node: int) -> None:
        if node not in self._known:
            self._known.add(node)
            heapq.heappush(self._frontier, -node)
