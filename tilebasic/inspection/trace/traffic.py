"""Counts what a launch reads and writes, and notes which tiles each block touches."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Lanes
from tilebasic.inspection.calls import tile_counts
from tilebasic.inspection.trace.warps import WarpCosts
from tilebasic.inspection.watching import Indices, WatchedArray, WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Shape

Touched = dict[Shape, set[int]]  # by block: the row-major numbers of tiles


@dataclass(eq=False)
class ArrayTraffic:
    """An array with no TILE counts as cut into single elements, or into bands if it is large."""

    array: WatchedArray
    read: int = 0  # elements, each as often as it is touched; padding is not
    written: int = 0
    readers: Touched = field(default_factory=lambda: defaultdict(set))
    writers: Touched = field(default_factory=lambda: defaultdict(set))

    @cached_property
    def shape(self) -> Shape:
        """A kernel sees `X()` flat."""
        is_flat = not self.array.parameter.extents and len(self.array.tile or (0,)) == 1
        return (self.array.size,) if is_flat else self.array.array.shape

    @cached_property
    def tile(self) -> Shape:
        """An extent for each axis."""
        most = 1024 if len(self.shape) == 1 else 64
        tile = self.array.tile or tuple(max(-(-n // most), 1) for n in self.shape)
        return (1,) * (len(self.shape) - len(tile)) + tile

    @cached_property
    def counts(self) -> Shape:
        return tile_counts(self.shape, self.tile)

    def tiles_at(self, places: Indices) -> list[int]:
        index = np.unravel_index(self.array.numbers(places), self.shape)
        tiles = [at // length for at, length in zip(index, self.tile, strict=True)]
        found: list[int] = np.unique(np.ravel_multi_index(tiles, self.counts)).tolist()
        return found


class Traffic(Observer):
    """Without `by_tile` it keeps the totals alone, which is quicker."""

    def __init__(self, launch: WatchedLaunch, by_tile: bool = True) -> None:
        self.launch, self._by_tile = launch, by_tile
        self.arrays = {memory: ArrayTraffic(array) for memory, array in launch.arrays.items()}
        self.warps = WarpCosts(launch) if launch.kernel.threads and by_tile else None
        self.operations = 0  # multiplications and additions by MMA, on padding too

    @property
    def bytes_read(self) -> int:
        return sum(part.read * memory.dtype.size for memory, part in self.arrays.items())

    @property
    def bytes_written(self) -> int:
        return sum(part.written * memory.dtype.size for memory, part in self.arrays.items())

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Lanes) -> None:
        part, count = self.arrays[op.view.array], lanes.places.size
        tiles = part.tiles_at(lanes.places) if count and self._by_tile else []
        if op.effect & Effect.READ:
            part.read += count
            if tiles:
                part.readers[run.coordinates].update(tiles)
        if op.effect & Effect.WRITE:
            part.written += count
            if tiles:
                part.writers[run.coordinates].update(tiles)

    def ran(self, run: BlockRun, op: Op) -> None:
        if isinstance(op, ops.Mma):
            self.operations += 2 * math.prod(op.acc.shape) * op.a.shape[-1]
