"""What can be checked without NVIDIA's tools."""

import numpy as np
import pytest

import tilebasic as tb
from tests.command import tilebasic
from tests.devices.tileir.assembling import Assembling
from tests.kernels.helpers import assert_equal, kernel
from tests.random_kernels.compare import differences
from tests.random_kernels.generate import generate
from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.devices.tileir import assembler
from tilebasic.devices.tileir.addressing import PointerAccess, ViewAccess
from tilebasic.devices.tileir.bytecode import Numbered, encode, signed
from tilebasic.devices.tileir.compiler import prepare
from tilebasic.ir import ops


def test_varints_lists_and_zigzag():
    assert encode(1, 300, [Numbered(5), 128], b"x") == bytes([1, 0xAC, 2, 2, 5, 0x80, 1, 120])
    assert [signed(n) for n in (0, -1, 1, -2, -(2**63))] == [0, 1, 2, 3, 2**64 - 1]


@pytest.mark.parametrize("seed", range(8))
def test_the_portable_passes_keep_the_meaning(seed):
    case = generate(seed, small=True)
    assert not differences(case, Assembling()), case.source


@pytest.mark.parametrize(
    ("read", "step", "kind", "is_guarded"),
    [
        ("X(BID)", 1, ViewAccess, False),
        ("X(BID * k)", 1, ViewAccess, True),
        ("X[BID * 64 - 1 TO BID * 64 + 62]", 1, PointerAccess, False),
        ("X(BID)", -1, PointerAccess, False),
    ],
)
def test_a_view_is_used_only_where_it_is_defined(read, step, kind, is_guarded):
    source = f"KERNEL K(X(N), k, OUT Y(N))\nTILE X(64) PAD 0, Y(64)\nY(BID) = {read}\nEND KERNEL"
    device, x = Assembling(), np.arange(60, dtype=np.float32)
    device.memory = None  # a copy to the device would lose the stride
    result = kernel(source, device)(x[::step], 0)
    assert_equal(result, np.append(0, x[:-1]) if "TO" in read else x[::step])
    prepared = list(prepare(device.kernels[0], "sm_90").walk())
    (load,) = (op for op in prepared if isinstance(op, ops.Access) and op.results)
    assert isinstance(load, kind)
    assert any(isinstance(op, ops.If) and op.results for op in prepared) == is_guarded


def test_a_thread_kernel_is_refused_at_its_line():
    source = "\nTHREAD KERNEL K(OUT Y(32) AS I64)\nGRID 1\nTHREADS 32\nY[TID] = TID\nEND KERNEL"
    with pytest.raises(tb.TileBasicError, match="Tile IR has no threads") as caught:
        kernel(source, Assembling())()
    assert caught.value.span.line == 2


def test_nothing_falls_back_when_the_assembler_or_the_gpu_is_missing(monkeypatch, tmp_path):
    if not why_no_gpu():
        pytest.skip("the device may be open already")
    (tmp_path / "main.tbas").write_text("PRINT 1")
    for path, words in (("tileiras", why_no_gpu()), (None, "pip install '.[tileir]'")):
        monkeypatch.setattr(assembler, "find_tool", lambda name, path=path: path)
        status, out, err = tilebasic("main.tbas", "--device", "tileir")
        assert (status, out) == (1, "") and words in err
        with pytest.raises(tb.TileBasicError):
            tb.compile("", device="tileir")
