"""What each line's accesses cost a warp: sectors of global memory, and passes of shared memory.

A warp that reads 32 neighbouring F32s touches 4 sectors of 32 bytes, and at a stride of 8 it
touches 32. In shared memory, a stride of 1 takes one pass, and a stride of 32 takes 32, since every
word is then in one bank.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.inspection.debug.races import VERBS
from tilebasic.inspection.units import format_figure
from tilebasic.inspection.watching import Indices, WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Shape
from tilebasic.ir.threads import MAX_THREADS, WARP, OwnArray

SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
_WARPS = MAX_THREADS // WARP


class WarpAccess(NamedTuple):
    block: Shape
    warp: int
    units: int
    lanes: Indices  # that take part
    addresses: Indices  # of each of those, in bytes


@dataclass
class WarpCost:
    """Of one line's accesses to one array."""

    line: int
    access: str  # such as "reads A"
    is_shared: bool
    worst: WarpAccess = field(repr=False, compare=False)  # the first with the most units
    accesses: int = 0  # one for each warp that has a thread in the op
    units: int = 0  # sectors, or passes
    wasteful: int = 0  # accesses that are uncoalesced, or have a bank conflict
    excess: int = 0  # units beyond those that such accesses need

    def __str__(self) -> str:
        each = self.units / self.accesses
        if self.is_shared:
            unit = "pass" if each == 1 else "passes"
            verdict = f"{self.wasteful:,} with bank conflicts", "no bank conflicts"
        else:
            unit = "sector" if each == 1 else "sectors"
            verdict = f"{self.wasteful:,} uncoalesced", "coalesced"
        count = f"{self.accesses:,} access{'es' * (self.accesses > 1)}"
        return (
            f"line {self.line} {self.access}: {count} of {format_figure(each)} {unit}, "
            f"{verdict[not self.wasteful]}"
        )


class WarpCosts(Observer):
    def __init__(self, launch: WatchedLaunch) -> None:
        self._launch = launch
        self._costs: dict[tuple[int, str, bool], WarpCost] = {}

    @property
    def costs(self) -> list[WarpCost]:
        return sorted(self._costs.values(), key=lambda cost: cost.line)

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        """Coalesced is no more sectors than neighbours would need, aligned or not."""
        size, warps = op.view.array.dtype.size, np.flatnonzero(lanes.inside) // WARP
        # A GPU's storage starts on a sector, wherever the host's does.
        places = lanes.places - buffer.first + self._launch.array_of(op).array.offset
        touched, _ = _distinct(warps, places * size // SECTOR_BYTES)
        needed = -(-np.bincount(warps, minlength=_WARPS) * size // SECTOR_BYTES) + 1
        units = np.bincount(touched, minlength=_WARPS)
        self._add(op, op.view.array.name, _worst(run, lanes, places * size, units), units, needed)

    def sharing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        """A bank gives one word in a pass, to all the threads that want that word."""
        array, warps = op.view.array, np.flatnonzero(lanes.inside) // WARP
        assert isinstance(array, OwnArray)
        width = max(array.dtype.size // BANK_BYTES, 1)
        words = (lanes.places * array.dtype.size // BANK_BYTES)[:, None] + np.arange(width)
        warps, words = _distinct(warps.repeat(width), words.ravel())
        by_bank = np.bincount(warps * BANKS + words % BANKS, minlength=_WARPS * BANKS)
        by_bank = by_bank.reshape(_WARPS, BANKS)
        units, needed = by_bank.max(axis=1), -(-by_bank.sum(axis=1) // BANKS)
        worst = _worst(run, lanes, lanes.places * array.dtype.size, units)
        self._add(op, array.label, worst, units, needed)

    def _add(
        self, op: ops.Access, name: str, worst: WarpAccess, units: Indices, needed: Indices
    ) -> None:
        """The last two have a number for each warp."""
        line, is_shared = op.span.line if op.span else 0, isinstance(op.view.array, OwnArray)
        if units.any():
            key = line, f"{VERBS[op.effect]} {name}", is_shared
            cost = self._costs.setdefault(key, WarpCost(*key, worst))
            cost.worst = worst if worst.units > cost.worst.units else cost.worst
            cost.accesses += int(np.count_nonzero(units))
            cost.units += int(units.sum())
            cost.wasteful += int(np.count_nonzero(units > needed))
            cost.excess += int(np.maximum(units - needed, 0).sum())


def _worst(run: BlockRun, lanes: Footprint, addresses: Indices, units: Indices) -> WarpAccess:
    warp, threads = int(units.argmax()), np.flatnonzero(lanes.inside)
    own = threads // WARP == warp
    return WarpAccess(run.coordinates, warp, int(units[warp]), threads[own] % WARP, addresses[own])


def _distinct(warps: Indices, units: Indices) -> tuple[Indices, Indices]:
    """Each pair of a warp and a unit, once."""
    pairs = np.unique(units * _WARPS + warps)
    return pairs % _WARPS, pairs // _WARPS
