"""Says how long a launch will take on the reference device, which would otherwise seem to hang."""

import math
import sys
import time

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.inspection.units import format_wait
from tilebasic.render.streams import fitted

SAMPLE = 2.0  # seconds of blocks to judge by
WORTH_SAYING = 10.0  # seconds still to go


class Forecast(Observer):
    """Speaks at most once, and only to a terminal."""

    def __init__(self) -> None:
        self._start, self._blocks, self._is_due = 0.0, 0, sys.stderr.isatty()

    def started(self, run: BlockRun) -> None:
        self._start = self._start or time.perf_counter()

    def finished(self, run: BlockRun) -> None:
        self._blocks += 1
        spent = time.perf_counter() - self._start
        if not self._is_due or spent < SAMPLE:
            return
        self._is_due, count = False, math.prod(run.execution.grid)
        if (left := spent * (count / self._blocks - 1)) > WORTH_SAYING:
            message = (
                f"These {count:,} blocks will take about {format_wait(left)} more on the reference "
                "device. Ctrl-C stops them, and smaller arrays are quicker."
            )
            print(fitted(message, sys.stderr), file=sys.stderr)
