"""What can be known of the benchmark kernels' speed with no GPU."""

import re

import numpy as np
import pytest

from benchmarks.cases import CASES
from tests.devices.gpu.listing import Listing
from tests.devices.gpu.scheduling import tile_ir
from tests.kernels.helpers import kernel
from tilebasic.devices.base import Device, Executable
from tilebasic.devices.cuda.sass import assemble
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.compiler import compile_kernel

SIZES = dict.fromkeys("mnkrws", 4096) | {"v": 1 << 20, "b": 2, "h": 2, "d": 128}
WIDE_LOAD, WIDE_STORE = r"LDG\..*128", r"STG\..*128"

# The most instructions that a warp may spend on one trip of the loop that multiplies. About 130 of
# attention's are for huge scores alone, and up to 400 for the iterations that are masked.
HOPPER_LOOPS = {
    **dict.fromkeys(("matmul", "bf16", "transposed", "tiles", "function", "relu", "batched"), 64),
    "gated": 112,
    "attention": 830,
    "causal": 980,
    "window": 1130,
    "distance": 1090,
    "std_matmul": 64,
    "std_attention": 1080,
}
PORTABLE_LOOPS = {"matmul": 420, "causal": 1500}


class Compiling(Device, Executable):
    """A device that keeps a kernel's PTX and runs nothing."""

    name, description, processors = "gpu", "a compiler alone", 132

    def __init__(self, arch):
        self.target = TARGETS[arch]

    def compile(self, kernel):
        self.ptx = compile_kernel(kernel, self.target).program.ptx
        return self

    def launch(self, arrays, scalars, stream=0):
        pass


def clean_machine_code(name, arch):
    case, device = CASES[name], Compiling(arch)
    case.call(case.inputs(SIZES, np.empty), device)
    return Listing(device.ptx, arch)


def main_loop_size(code, opcode):
    """Where a loop has been split on its masks, the shortest part does most of the work."""
    return min(map(len, code.innermost_loops(opcode)))


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *((name, "sm_90a") for name in ("add", "transpose", "sum", "softmax", "layernorm")),
        ("add", "sm_80"),
        ("softmax", "sm_120"),
    ],
)
def test_a_streaming_kernel_moves_16_bytes_at_a_time(name, arch):
    code = clean_machine_code(name, arch)
    scalars = name == "layernorm"  # it reads the row's first element on its own
    assert code.count(WIDE_LOAD) == code.count(r"LDG\.") - scalars > 0
    assert code.count(WIDE_STORE) == code.count(r"STG\.")


@pytest.mark.parametrize("name", HOPPER_LOOPS)
def test_hopper_multiplies_with_wgmma_from_tma(name):
    code = clean_machine_code(name, "sm_90a")
    assert code.count("UTMALDG") and code.count("UTMASTG") and not code.count("HMMA")
    assert main_loop_size(code, "HGMMA") <= HOPPER_LOOPS[name]


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
@pytest.mark.parametrize("name", PORTABLE_LOOPS)
def test_other_gpus_multiply_with_mma_sync_from_asynchronous_copies(name, arch):
    code = clean_machine_code(name, arch)
    for loop in code.innermost_loops("HMMA"):
        assert code.count("LDGSTS.*128", loop) and code.count("LDSM", loop)
    assert main_loop_size(code, "HMMA") <= PORTABLE_LOOPS[name]


def test_spills_are_seen():
    """The checks above can fail: the same PTX, held to too few registers."""
    case, device = CASES["layernorm"], Compiling("sm_90a")
    case.call(case.inputs(SIZES | {"w": 32768}, np.empty), device)
    starved = re.sub(r"\.(max|req)ntid[^{]*", ".maxnreg 24\n", device.ptx)
    assert assemble(starved, "sm_90a").spilled_bytes > 0


@pytest.mark.parametrize(("hint", "value"), [("", "SORT(x)"), ("HINT WARPS = 1", "x + 1")])
def test_the_largest_tile_gives_code_of_moderate_length(hint, value):
    source = f"""
    KERNEL Large(A(N), OUT B(N))
      {hint}
      TILE A(65536), B(65536)
      x = A(BID)
      B(BID) = {value}
    END KERNEL
    """
    device = Compiling("sm_90a")
    kernel(source, device)(np.empty(1 << 20, np.float32))
    assert device.ptx.count("\n") < (15_000 if "SORT" in value else 2_000)


def test_threads_that_read_a_slot_fence_before_tma_refills_it():
    """F32 is multiplied by ordinary loads, which are in another proxy than TMA's writes."""
    device, square = Compiling("sm_90a"), np.empty((512, 512), np.float32)
    CASES["matmul"].call([square, square], device)
    before_release = device.ptx.partition("mbarrier.arrive.shared")[0]
    assert "fence.proxy.async" in before_release.rpartition("ld.shared")[2]


@pytest.mark.parametrize(
    ("arch", "body", "is_early"),
    [
        ("sm_90a", "Y(BID) = X(BID)", True),
        ("sm_90a", "FOR i = 1 TO N : Y(BID) += X(BID) : NEXT", False),
        ("sm_80", "Y(BID) = X(BID)", False),
    ],
)
def test_only_brief_blocks_start_early_and_wait_before_they_read(arch, body, is_early):
    source = f"KERNEL K(X(N), OUT Y(N))\nTILE X(64), Y(64)\n{body}\nEND KERNEL"
    program = compile_kernel(tile_ir(source, np.ones(99, "f")), TARGETS[arch]).program
    assert program.starts_early == is_early
    assert program.ptx.find("griddepcontrol.wait") < program.ptx.index("ld.global")
