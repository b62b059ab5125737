"""Counts what a launch reads and writes, and notes which tiles each block touches."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.inspection.calls import tile_counts
from tilebasic.inspection.watching import WatchedArray, WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Shape
from tilebasic.semantics.dtypes import DType

Touched = dict[Shape, set[int]]  # by block: the row-major numbers of tiles


@dataclass
class ArrayTraffic:
    """An array with no TILE counts as cut into single elements, or into bands if it is large."""

    name: str
    dtype: DType
    shape: Shape
    tile: Shape  # an extent for each axis
    declared_tile: Shape | None
    read: int = 0  # elements inside the array, each as often as it is touched
    written: int = 0
    readers: Touched = field(default_factory=dict, repr=False)
    writers: Touched = field(default_factory=dict, repr=False)
    # By block: how many elements of each tile it has read, each as often as it was.
    amounts: dict[Shape, Counter[int]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, array: WatchedArray) -> Self:
        is_flat = not array.parameter.extents and len(array.tile or (0,)) == 1  # as `X()` is
        shape = (array.size,) if is_flat else array.array.shape
        most = 1024 if len(shape) == 1 else 64
        tile = array.tile or tuple(max(-(-n // most), 1) for n in shape)
        tile = (1,) * (len(shape) - len(tile)) + tile
        return cls(array.name, array.array.dtype, shape, tile, array.tile)

    @property
    def counts(self) -> Shape:
        """Of tiles, along each axis."""
        return tile_counts(self.shape, self.tile)

    def halo(self, block: Shape) -> set[int]:
        """The tiles that a block reads a little of, around one that it reads more than once."""
        amounts = self.amounts.get(block)
        if not amounts or not self.declared_tile:
            return set()

        def size(tile: int) -> int:
            axes = zip(np.unravel_index(tile, self.counts), self.tile, self.shape, strict=True)
            return math.prod(min(length, n - int(at) * length) for at, length, n in axes)

        times = {tile: amount / size(tile) for tile, amount in amounts.items()}
        centre = max(times, key=lambda tile: (times[tile], amounts[tile]))
        if times[centre] <= 1:
            return set()
        middle = np.unravel_index(centre, self.counts)
        # The overhang of a ragged tile may wrap, and read much of another.
        most = amounts[centre] / 2 if size(centre) == math.prod(self.tile) else math.inf

        def is_beside(tile: int) -> bool:
            axes = zip(np.unravel_index(tile, self.counts), middle, self.counts, strict=True)
            return all(abs(at - own) in (0, 1, count - 1) for at, own, count in axes)

        others = {tile for tile in amounts if amounts[tile] <= most and times[tile] < times[centre]}
        return others if len(others) == len(amounts) - 1 and all(map(is_beside, others)) else set()


class Traffic(Observer):
    def __init__(self, launch: WatchedLaunch) -> None:
        self._launch = launch
        self.arrays = {memory: ArrayTraffic.of(array) for memory, array in launch.arrays.items()}
        self.operations = 0  # multiplications and additions by MMA, overhang included

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        part, count = self.arrays[op.view.array], lanes.places.size
        if not count:
            return
        index = np.unravel_index(self._launch.array_of(op).numbers(lanes.places), part.shape)
        coordinates = [at // length for at, length in zip(index, part.tile, strict=True)]
        numbers = np.ravel_multi_index(coordinates, part.counts)
        tiles, amounts = (x.tolist() for x in np.unique(numbers, return_counts=True))
        if op.effect & Effect.READ:
            part.read += count
            own = part.amounts.setdefault(run.coordinates, Counter())
            own.update(dict(zip(tiles, amounts, strict=True)))
            part.readers.setdefault(run.coordinates, set()).update(tiles)
        if op.effect & Effect.WRITE:
            part.written += count
            part.writers.setdefault(run.coordinates, set()).update(tiles)

    def ran(self, run: BlockRun, op: Op) -> None:
        if isinstance(op, ops.PRODUCTS):
            self.operations += 2 * math.prod(op.acc.shape) * op.a.shape[-1]
