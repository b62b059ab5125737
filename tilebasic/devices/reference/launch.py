"""Runs a launch's blocks one after another."""

import math
from collections import deque
from collections.abc import Iterator

from tilebasic.devices.reference.execution import BlockRun, LaunchState
from tilebasic.devices.reference.threads import ThreadsRun
from tilebasic.devices.reports import block_coordinates
from tilebasic.ir.core import Shape


class Execution(LaunchState):
    def blocks(self) -> Iterator[BlockRun]:
        """In row-major order, none of them started."""
        for number in range(math.prod(self.grid)):
            yield self.block(block_coordinates(number, self.grid))

    def block(self, coordinates: Shape) -> BlockRun:
        return (ThreadsRun if self.kernel.threads else BlockRun)(self, coordinates)

    def run(self) -> None:
        for block in self.blocks():
            deque(block.steps(), maxlen=0)
