import ctypes
import gc
import tracemalloc
from pathlib import Path

import pytest

import tilebasic as tb
from tests.reliability.growth import growth, prompt_launches, python_launches, redefinitions
from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.target import host_target
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.emit.entry import TRIPLE
from tilebasic.devices.gpu.nvptx import to_ptx
from tilebasic.repl.session import Session


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize(("kind", "steps"), [(python_launches, 5000), (prompt_launches, 50)])
def test_launches_hold_nothing(device, kind, steps):
    grown = growth(kind(device), device, 10, steps)
    assert grown.objects.total() < 500, grown.objects.most_common(5)
    assert grown.host_bytes < 8 << 20 and grown.device_bytes <= 2 << 20  # of 20 MB of results


@pytest.mark.devices("reference")
def test_a_definition_that_is_replaced_is_let_go(device):
    grown = growth(redefinitions(device), device, 130, 33)
    assert grown.objects.total() < 500, grown.objects.most_common(5)


BIG = """
IMPORT "table.tbas"
KERNEL Twice(X(N), OUT Y(N))
  TILE X(65536), Y(65536)
  Y(BID) = Same(X(BID)) * 2
END KERNEL
FUNCTION Same(x)
  RETURN x
END FUNCTION
FUNCTION Both(X)
  RETURN Twice(Map(X, Same))
END FUNCTION
CONST Kept = ONES(250000)
A = Twice(Kept)
FOR i = 1 TO 3 : B = Both(Table) : NEXT
"""


@pytest.mark.parametrize("front", ["tb.run", "RUN"])
def test_a_run_keeps_no_array_alive(front):
    Path("table.tbas").write_text("CONST Table = ONES(250000)")
    Path("big.tbas").write_text(BIG)
    session = Session("cpu")

    def run():
        if front == "RUN":
            for line in ('LOAD "big.tbas"', "RUN", "RUN", "NEW"):
                session.submit(line)
        else:
            tb.run("big.tbas", "cpu")

    run()
    gc.disable()  # memory must not wait for the cycle collector
    tracemalloc.start()
    try:
        run()
        assert [trace for trace in tracemalloc.take_snapshot().traces if trace.size > 900_000] == []
    finally:
        tracemalloc.stop()
        gc.enable()


class _Heap(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = [(f"field{at}", ctypes.c_size_t) for at in range(10)]
    in_use = property(lambda self: self.field4 + self.field7)


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it needs glibc")
def test_llvm_keeps_next_to_nothing_of_a_compilation():
    heap, text = ctypes.CDLL(None).mallinfo2, "define void @run() {\nret void\n}"
    heap.restype, marks = _Heap, []
    for _ in range(2):
        for _ in range(20):
            jit.load(jit.object_code(text, host_target()), ["run"])
            to_ptx(f'target triple = "{TRIPLE}"\n{text}', TARGETS["sm_80"])
        gc.collect()
        marks.append(heap().in_use)
    assert (marks[1] - marks[0]) / 20 < 6000
