"""Finds races between blocks: two accesses to an element, one a write, that nothing orders.

Blocks run one after another. For each element, a `History` keeps the last read, write and atomic,
and the last of each by a different block. A new access is compared with those that it conflicts
with, and is a race unless atomics order the two (see ordering.py). For `T[0] += x`, block 0 leaves
a read and a write on T[0]. Block 1's read finds that write, and the race is reported.
"""

import math
from typing import NamedTuple

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.devices.reports import format_block
from tilebasic.errors import Span
from tilebasic.inspection.debug.ordering import Ordering, acquiring_atomics
from tilebasic.inspection.findings import Finding, format_line, note
from tilebasic.inspection.watching import Indices, WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Shape
from tilebasic.ir.rewrite import written_groups

_READ, _WRITE, _ATOMIC = Effect.READ, Effect.WRITE, Effect.READ | Effect.WRITE
CLASHES = {_READ: (_WRITE, _ATOMIC), _WRITE: (_WRITE, _READ, _ATOMIC), _ATOMIC: (_WRITE, _READ)}
VERBS = {_READ: "reads", _WRITE: "writes", _ATOMIC: "atomically updates"}


class _BlockAccess(NamedTuple):
    op: ops.Access
    block: Shape
    segment: int


class History:
    """Who last touched each cell of some arrays that overlap. Accesses are numbered from 1."""

    def __init__(self, buffers: list[Buffer], marks: type = np.int32) -> None:
        self._start = min(buffer.address for buffer in buffers)
        end = max(buffer.address + buffer.elements.nbytes for buffer in buffers)
        self._unit = math.gcd(*(buffer.elements.itemsize for buffer in buffers))
        count = (end - self._start) // self._unit
        # For each kind of access: the last one, and the last by another block than that one's.
        self.last: dict[Effect, Indices] = {kind: np.zeros((2, count), marks) for kind in VERBS}
        self.releases = np.zeros(count, np.int32)

    def cells(self, buffer: Buffer, places: Indices) -> Indices:
        """A row for each place."""
        width = buffer.elements.itemsize // self._unit
        first = (buffer.address - self._start) // self._unit
        return (first + places * width)[:, None] + np.arange(width)


def histories_of(launch: WatchedLaunch, marks: type = np.int32) -> dict[int, History]:
    """For each group of arguments that may be written."""
    histories = {}
    for group in written_groups(launch.kernel):
        members = (array for memory, array in launch.arrays.items() if memory.group == group)
        if buffers := [array.buffer for array in members if array.size]:
            histories[group] = History(buffers, marks)
    return histories


class Races(Observer):
    def __init__(self, launch: WatchedLaunch) -> None:
        self._launch = launch
        self._histories = histories_of(launch)
        self._acquiring = acquiring_atomics(launch.kernel)
        self._ordering = Ordering()
        self._accesses: list[_BlockAccess] = []
        self._first_own = 1
        self._found: dict[frozenset[Span | None], Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        """One for each pair of places in the source."""
        return list(self._found.values())

    def started(self, run: BlockRun) -> None:
        self._ordering.start_block()
        self._first_own = len(self._accesses) + 1

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        history = self._histories.get(op.view.array.group)
        if history is None or not lanes.places.size:
            return
        access = _BlockAccess(op, run.coordinates, self._ordering.segment)
        cells = history.cells(buffer, lanes.places)
        for kind in CLASHES[op.effect]:
            self._compare(access, history.last[kind][:, cells], lanes.places)
        self._accesses.append(access)
        last, other = history.last[op.effect]
        other[cells] = np.where(last[cells] < self._first_own, last[cells], other[cells])
        last[cells] = len(self._accesses)
        if isinstance(op, ops.Atomic):
            earlier = np.unique(history.releases[cells]).tolist()
            history.releases[cells] = self._ordering.atomic(earlier, op in self._acquiring)

    def _compare(self, access: _BlockAccess, numbers: Indices, places: Indices) -> None:
        others = numbers[(numbers > 0) & (numbers < self._first_own)]
        for number in np.unique(others)[::-1] if others.size else ():
            other = self._accesses[number - 1]
            key = frozenset((line_of(access.op), line_of(other.op)))
            if key not in self._found and not self._ordering.has_seen(other.segment):
                place = places[(numbers == number).any(axis=(0, 2)).argmax()]
                element = self._launch.array_of(access.op).element_at(place)
                self._found[key] = _race(access, other, element)


def line_of(op: ops.Access) -> Span | None:
    """`C(0) += x` reads and writes, but is one mistake."""
    return op.span and Span(op.span.source, op.span.line, 1, op.span.line, 1)


def _race(access: _BlockAccess, other: _BlockAccess, element: str) -> Finding:
    op, theirs = access.op, other.op
    verb = VERBS[theirs.effect]
    what = "it too" if theirs.effect is op.effect else "it"
    if theirs.view.array is not op.view.array:
        what = f"the same memory as part of {theirs.view.array.name}"
    return Finding(
        "race",
        f"race between blocks: {format_block(access.block)} {VERBS[op.effect]} {element} on "
        f"{format_line(op.span)}, and {format_block(other.block)} {verb} {what} on "
        f"{format_line(theirs.span)}",
        op.span,
        access.block,
        f"blocks run in any order, or at once; {_remedy(op, theirs)}",
        note(f"{format_block(other.block)} {verb} it here", theirs.span, unless=op.span),
    )


def _remedy(op: ops.Access, other: ops.Access) -> str:
    kinds = {op.effect, other.effect}
    if _ATOMIC in kinds:
        return "set the array before the launch, and read it after; in between, use only atomics"
    if op.view.array is not other.view.array:
        return "these two arguments overlap, so give the result an array of its own"
    if kinds == {_WRITE} or line_of(op) == line_of(other):
        return "give each block its own elements, by BID, or combine their values with ATOMIC_ADD"
    return "write to another array, split the work into two launches, or use ATOMIC_ADD"
