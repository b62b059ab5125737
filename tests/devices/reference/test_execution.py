"""What a debugger needs. The meaning of each op is tested in tests/kernels."""

import numpy as np

import tilebasic as tb
from tilebasic.devices.reference.device import ReferenceDevice
from tilebasic.devices.reference.execution import Observer
from tilebasic.devices.reference.launch import Execution
from tilebasic.inspection.calls import KernelCall
from tilebasic.ir import ops
from tilebasic.runtime.arrays import from_numpy, reference_to
from tilebasic.runtime.launcher import Launcher

SOURCE = """KERNEL Count(OUT Y(N))
  TILE Y(4)
  FOR i = 1 TO 2
    Y(BID) += 1
  NEXT
END KERNEL
"""


def test_an_observer_sees_each_access():
    seen = []

    class Watcher(Observer):
        def accessing(self, run, op, buffer, lanes):
            seen.append((run.coordinates, type(op), op.span.line, lanes.places.tolist()))

    tb.compile(SOURCE, ReferenceDevice([Watcher()])).Count(np.zeros(6))
    assert seen == [
        ((block,), kind, 4, places)
        for block, places in enumerate([[0, 1, 2, 3], [4, 5]])
        for kind in (ops.Load, ops.Store) * 2
    ]


def test_a_block_can_be_paused_and_resumed():
    launcher, y = Launcher("reference"), np.zeros(6)
    call = KernelCall.of(tb.compile(SOURCE).Count.routine, [y]).bind()
    lowered, arrays = call.variant(()).lowered, [reference_to(from_numpy(y), launcher.place, True)]
    _, second = Execution(lowered.kernel, arrays, call.scalars(lowered)).blocks()
    before_stores = (op for op in second.steps() if isinstance(op, ops.Store))
    assert [y[4] for _ in before_stores] == [0, 1]
    assert y.tolist() == [0, 0, 0, 0, 2, 2]
