"""Finds races among a block's threads, reads of unset shared memory, and divergent SYNCs.

Only SYNC orders threads, so each SYNC forgets all accesses before it. Until then, each element
remembers which threads last touched it. In `S[TID] = x : y = S[31 - TID]`, thread 0 reads S[31],
which thread 31 has written since the last SYNC: a race.
"""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.devices.reference.threads import ThreadsRun
from tilebasic.devices.reports import format_block
from tilebasic.inspection.debug.races import CLASHES, VERBS, History, histories_of, line_of
from tilebasic.inspection.findings import Finding, format_line, note
from tilebasic.inspection.watching import Indices, WatchedLaunch
from tilebasic.ir import ops, threads
from tilebasic.ir.core import Effect, Op
from tilebasic.ir.threads import MAX_THREADS, OwnArray


class ThreadRaces(Observer):
    """A mark in a history is an access's number times `MAX_THREADS`, plus the thread's."""

    def __init__(self, launch: WatchedLaunch) -> None:
        self._launch = launch
        self._histories = histories_of(launch, np.int64)
        self._accesses: list[ops.Access] = []  # since the last SYNC
        self._first = 1  # the number of the first of them
        self._is_set: dict[OwnArray, NDArray[np.bool_]] = {}
        self._found: dict[Hashable, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def _order_all(self) -> None:
        self._first += len(self._accesses)
        self._accesses = []

    def started(self, run: BlockRun) -> None:
        self._order_all()
        self._is_set = {}

    def syncing(self, run: BlockRun, op: Op) -> bool:
        assert isinstance(run, ThreadsRun) and isinstance(op, threads.Sync)
        self._order_all()
        if op.span not in self._found and not run.active.all():
            error = run.failure(op, int(run.active.sum()))
            message = f"{error.message}: thread {run.active.argmin()} is the first that does not"
            self._found[op.span] = Finding("sync", message, op.span, run.coordinates, error.hint)
        return True

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        if (history := self._histories.get(op.view.array.group)) and lanes.places.size:
            element = self._launch.array_of(op).element_at
            self._touch(run, op, history, history.cells(buffer, lanes.places), lanes, element)

    def sharing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        array = op.view.array
        assert isinstance(array, OwnArray)
        if not lanes.places.size:
            return
        if array.group not in self._histories:
            self._histories[array.group] = History([buffer], np.int64)
        self._check_set(run, op, array, lanes)
        element = partial(_shared_element, array)
        self._touch(run, op, self._histories[array.group], lanes.places[:, None], lanes, element)

    def _check_set(self, run: BlockRun, op: ops.Access, array: OwnArray, lanes: Footprint) -> None:
        if array not in self._is_set:
            self._is_set[array] = np.zeros(array.size, bool)
        is_set, key = self._is_set[array], (array, line_of(op))
        needs_old = op.effect & Effect.READ and getattr(op, "kind", "") != "swap"
        if needs_old and key not in self._found and not is_set[lanes.places].all():
            lane = is_set[lanes.places].argmin()
            self._found[key] = Finding(
                "unset",
                f"thread {np.flatnonzero(lanes.inside)[lane]} of {format_block(run.coordinates)} "
                f"{VERBS[op.effect]} {_shared_element(array, lanes.places[lane])}, "
                "which no thread of the block has written",
                op.span,
                run.coordinates,
                "shared memory does not start as zeros: write each element, and SYNC, first",
            )
        if op.effect & Effect.WRITE:
            is_set[lanes.places] = True

    def _touch(
        self,
        run: BlockRun,
        op: ops.Access,
        history: History,
        cells: Indices,
        lanes: Footprint,
        element: Callable[[int], str],
    ) -> None:
        floor, own = self._first * MAX_THREADS, np.flatnonzero(lanes.inside)[:, None]
        marks = np.broadcast_to(floor + len(self._accesses) * MAX_THREADS + own, cells.shape)
        self._accesses.append(op)
        # The latest mark of this kind, and the latest by another thread than that one's.
        last, other = history.last[op.effect]
        before = last[cells]
        last[cells] = marks
        is_other = (before - last[cells]) % MAX_THREADS != 0
        other[cells[is_other]] = before[is_other]
        is_hidden = last[cells] != marks
        other[cells[is_hidden]] = marks[is_hidden]
        for kind in CLASHES[op.effect]:
            seen = history.last[kind][:, cells]
            clashing = (seen >= floor) & (seen % MAX_THREADS != own)
            for number in np.unique(seen[clashing] // MAX_THREADS) if clashing.any() else ():
                theirs = self._accesses[number - self._first]
                if (key := frozenset(map(line_of, (op, theirs)))) not in self._found:
                    where = np.argwhere((clashing & (seen // MAX_THREADS == number)).swapaxes(0, 1))
                    lane, slot, cell = where[0]
                    pair = own[lane, 0], seen[slot, lane, cell] % MAX_THREADS
                    self._found[key] = _race(run, op, theirs, pair, element(lanes.places[lane]))


def _shared_element(array: OwnArray, place: int) -> str:
    return f"{array.label}[{', '.join(map(str, np.unravel_index(place, array.shape)))}]"


def _race(
    run: BlockRun, op: ops.Access, theirs: ops.Access, pair: tuple[int, int], element: str
) -> Finding:
    verb, hint = VERBS[theirs.effect], "threads run in any order; put a SYNC between the two"
    if line_of(op) == line_of(theirs):
        hint = "give each thread its own element, by TID, or combine their values with ATOMIC_ADD"
        if op is not theirs:
            hint += "; or read into a variable, SYNC, and then write"
    return Finding(
        "race",
        f"race between threads of {format_block(run.coordinates)}: thread {pair[0]} "
        f"{VERBS[op.effect]} {element} on {format_line(op.span)}, and thread {pair[1]} {verb} it "
        f"on {format_line(theirs.span)}, with no SYNC between",
        op.span,
        run.coordinates,
        hint,
        note(f"thread {pair[1]} {verb} it here", theirs.span, unless=op.span),
    )
