"""Asks for the next tiles a little at a time, from inside the loops that work on this one.

The CPU's own prefetcher cannot guess a tile's next row, and rests while a block computes. So
while a loop works on row 3 of `X(BID)`, it prefetches row 3 of `X(BID + 1)`, a cache line for each
64 bytes of its own progress.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.axes import lane_axis, row_axis
from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.memory import LINE, MemRef, Pointer
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.ir.core import Shape
from tilebasic.semantics.dtypes import U8

_MOST_PER_ITERATION = 16  # prefetches for one stream; a loop that would need more cannot hide them


class Stream(NamedTuple):
    """Rows of bytes that will soon be used."""

    start: Pointer
    rows: int
    row_step: Vector
    row_bytes: int
    end: Vector  # of the rows that are in the array. To prefetch an unmapped page is slow.

    @staticmethod
    def of(memory: MemRef, shape: Shape, room: Sequence[Vector]) -> "Stream":
        """Of a box with contiguous rows. Past its last two long axes, only the first slice."""
        lane, size = lane_axis(shape), memory.start.dtype.size
        down = row_axis(shape)
        rows, step = (
            (1, memory.strides[lane]) if down is None else (shape[down], memory.strides[down])
        )
        end = step.like(1) if down is None else room[down].at_most(rows)
        return Stream(memory.start.to(U8), rows, step * size, shape[lane] * size, end)


class Pacer:
    """Spreads streams over `laps` runs of an inner loop that goes up to `length` by `step`."""

    def __init__(
        self, code: CpuCode, streams: Sequence[Stream], laps: int, length: int, step: int
    ) -> None:
        self._streams = streams
        self._laps, self._length, self._step = max(laps, 1), length, min(step, length)
        self._done = Variable(code.zero) if streams else None
        self._runs: list[tuple[Pointer, int]] = []  # a start, and bytes for each position

    def start_lap(self) -> None:
        if self._done:
            lap = self._done.value
            self._done.value = lap + 1
            self._runs = [run for stream in self._streams for run in self._share(stream, lap)]

    def _share(self, stream: Stream, lap: Vector) -> list[tuple[Pointer, int]]:
        start, rows, row_step, row_bytes, end = stream
        count = math.ceil(rows / self._laps)
        splits = max(self._laps // rows, 1).bit_length() - 1
        size = math.ceil(row_bytes / (1 << splits))
        pace = math.ceil(size / self._length)
        if count * math.ceil(pace * self._step / LINE) > _MOST_PER_ITERATION:
            return []
        row, piece = ((lap >> splits) * count).at_most(end - count), lap & (1 << splits) - 1
        first = start + (row * row_step + piece * size)
        runs = [(first + row_step * later, pace) for later in range(count)]
        for run, _ in runs:
            run.prefetch()  # `advance` fetches the line that each stretch ends in
        return runs

    def advance(self, position: Vector) -> None:
        for start, pace in self._runs:
            for ahead in range(pace * self._step, 0, -LINE):
                (start + (position * pace + (ahead - 1))).prefetch()
