"""What tileiras makes of our bytecode."""

import os
from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from benchmarks.cases import CASES, ODD, RAGGED
from tests.command import output_of
from tests.devices.tileir.assembling import Assembling
from tests.kernels.helpers import assert_equal, integers, kernel
from tests.kernels.test_scaled_mma import E8M0, MXFP4
from tests.random_kernels.compare import differences
from tests.random_kernels.generate import generate
from tilebasic.devices.cuda.sass import disassemble
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.tileir.compiler import compile_kernel
from tilebasic.errors import DoesNotFit
from tilebasic.inspection.explain.listing import listing
from tilebasic.inspection.explain.tileir import resources

pytestmark = pytest.mark.tileir
DOUBLE = "KERNEL Double(X(N), OUT Y(N))\nTILE X(64), Y(64)\nY(BID) = X(BID) * 2\nEND KERNEL\n"


def kernel_of(name):
    device, case = Assembling(), CASES[name]
    case.call(case.inputs(RAGGED | {"m": 8, "s": 8}, np.zeros), device)
    return device.kernels[-1]


@pytest.mark.parametrize(
    ("name", "arch", "instruction"),
    [
        ("matmul", "sm_90", "HGMMA"),
        ("matmul", "sm_100", "UTCHMMA"),
        ("matmul", "sm_120", "HMMA"),
        ("causal", "sm_90", "HGMMA"),
        ("causal", "sm_100", "UTCHMMA"),
    ],
)
def test_products_use_the_tensor_cores_and_tma(name, arch, instruction):
    found = dict(resources(kernel_of(name), arch))
    assert (found["tensor cores"], found["TMA"]) == (f"yes, by {instruction}", "yes")


@pytest.mark.parametrize("name", ["add", "softmax"])
def test_streaming_kernels_use_wide_loads(name):
    code = disassemble(compile_kernel(kernel_of(name), "sm_90"))
    assert "UTMA" not in code and ("LDG.E.128" in code or "LDG.E.64" in code)


@pytest.mark.parametrize(("arch", "instruction"), [("sm_100", "UTCQMMA"), ("sm_120", "QMMA.SF")])
def test_block_scaled_products_use_blackwells_own(arch, instruction):
    tiles = "TILE A(128, 64), B(128, 64), ScaleA(128, 4), ScaleB(128, 4), C(128, 128)"
    source = "\n".join(tiles if " TILE " in line else line for line in MXFP4.splitlines())
    device, codes, scales = Assembling(), np.zeros((8, 64), np.uint8), np.ones((8, 4), E8M0)
    kernel(source, device)(codes, codes, scales, scales)
    assert "mmaf_scaled" in str(listing(device.kernels[0], TARGETS[arch], "TILEIR").lines)
    assert instruction in disassemble(compile_kernel(device.kernels[0], arch))


def test_nothing_traps_or_calls_malloc():
    source = "KERNEL K(X(64), I(64), OUT Y(64))\nGRID 1\nt = X[_]\nY[_] = t[I[_]]\nEND KERNEL"
    device = Assembling("sm_90")
    kernel(source, device)(np.arange(64), np.arange(64))
    code = disassemble(device.cubins[0])
    assert "BPT.TRAP" not in code and "CALL.ABS" not in code


def test_what_the_assembler_refuses_is_an_error_with_a_line():
    with pytest.raises(DoesNotFit, match=r"sm_80.*f8E4M3FN") as caught:
        kernel(DOUBLE.replace("* 2", "* F8E4M3(X(BID))"), Assembling("sm_80"))(np.ones(4, "f"))
    assert caught.value.span.line in (1, 3)


@pytest.mark.parametrize(("stage", "word"), [("TILEIR", "mmaf"), ("SASS", "HGMMA")])
def test_each_stage_stands_beside_its_lines(stage, word):
    lines = listing(kernel_of("matmul"), TARGETS["sm_90"], stage, is_tileir=True).lines
    first = next(at for at, (text, _) in enumerate(lines) if word in text)
    assert "acc = MMA(" in [text for text, is_source in lines[:first] if is_source][-1]
    assert not any("loc(" in text for text, _ in lines)


def test_explain_and_dump_need_no_gpu():
    assert "mulf" in output_of(DOUBLE + "EXPLAIN TILEIR Double(RAND(99))")
    output_of(DOUBLE + "Y = Double(RAND(99))", "--dump", "out", "--arch", "sm_100")
    assert {"Double.ptx", "Double.tileir"} < set(os.listdir("out"))
    assert "mulf" in Path("out/Double.tileir").read_text()
    assert Path("out/Double.tilebc").read_bytes().startswith(b"\x7fTileIR")


@pytest.mark.devices("tileir")
@pytest.mark.parametrize("seed", range(8))
def test_random_kernels(device, seed):
    case = generate(seed, small=isinstance(device, Assembling))  # a large one takes long
    assert not differences(case, device), case.source


@pytest.mark.devices("tileir")
@pytest.mark.parametrize("name", ["add", "softmax", "matmul", "gated", "causal", "std_matmul"])
@pytest.mark.parametrize("sizes", [RAGGED, ODD], ids=["ragged", "odd"])
def test_the_benchmark_kernels(device, name, sizes):
    CASES[name].check(sizes, device)


@pytest.mark.devices("tileir")
def test_a_loop_that_swaps_and_transposes(device):
    source = """
    KERNEL Swap(X(P, 12, 12), OUT Y(P, 12, 12))
      TILE X(12, 12), Y(12, 12)
      t = X(BID(0), 0, 0) : u = t + 1
      FOR i = 1 TO BID(0)
        t, u = u, TRANSPOSE(t) + i
      NEXT
      Y(BID(0), 0, 0) = t * 100 + u
    END KERNEL
    """
    x = integers(6, 12, 12, dtype="F32")
    for trips, (t, y) in enumerate(zip(x, kernel(source, device)(x), strict=True)):
        u = t + 1
        for i in range(1, trips + 1):
            t, u = u, t.T + i
        assert_equal(y, t * 100 + u)


@pytest.mark.devices("tileir")
def test_explain_tells_of_the_device_in_use(device):
    (explained,) = tb.compile(DOUBLE, device).Double.explain(np.ones(99, np.float32)).launches
    assert "num_worker_warps" in explained.resources["hints"]
    assert "X: through a view" in explained.lines[2].decisions
    with pytest.raises(tb.TileBasicError, match="no stage PTX on the tileir device"):
        explained.code("PTX")
