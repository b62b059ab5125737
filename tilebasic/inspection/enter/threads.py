"""Supplies a paused THREAD KERNEL's TID and its own arrays, one statement at a time."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.check.arrays import Strided
from tilebasic.check.threads import ThreadBuilder
from tilebasic.devices.reference.threads import ThreadsRun
from tilebasic.errors import TileBasicError
from tilebasic.inspection.recording import RecordingBuilder
from tilebasic.ir.core import Block, Shape
from tilebasic.ir.threads import Declare, OwnArray, ThreadIndex
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.formatting import plural

# A flag for each thread. A tile kernel's block counts as one thread.
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class ByThread:
    """A number that each thread has for itself."""

    numbers: NDArray[Any]
    is_held: Mask  # the others are on another path, and their numbers mean nothing


class PausedThreadBuilder(RecordingBuilder, ThreadBuilder):
    def __init__(self, extents: Shape) -> None:
        super().__init__()
        self._threads = extents
        self._arrays: dict[Hashable, Strided] = {}
        self._line: Hashable = None
        self._made = 0

    def start_line(self, line: Hashable) -> None:
        self._line, self._made = line, 0

    def thread_index(self, axis: int | None) -> Any:
        extents = self._threads
        if axis is None:
            return self.ir.value(ThreadIndex(math.prod(extents)))
        if not -len(extents) <= axis < len(extents):
            axes = plural(len(extents), "axis", "axes")
            raise TileBasicError(f"there is no TID({axis}): THREADS has {axes}")
        return self.ir.value(ThreadIndex(extents[axis], math.prod(extents[:axis])))

    def allocate(self, name: str, shape: Shape, dtype: DType, is_shared: bool) -> Strided:
        """A DIM or a SHARED in a loop is the same memory on every pass."""
        self._made += 1
        key = (self._line, self._made, shape, dtype)
        if array := self._arrays.get(key):
            assert isinstance(array.memory, OwnArray)
            self.ir.emit(Declare(array.memory))
        else:
            array = self._arrays[key] = super().allocate(name, shape, dtype, is_shared)
        return array


class PausedThreads(ThreadsRun):
    def run_line(self, block: Block) -> None:
        try:
            deque(self.steps_of(block, (), ()), maxlen=0)
        finally:
            self._write_prints()
