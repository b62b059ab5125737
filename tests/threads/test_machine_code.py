"""What NVIDIA's assembler makes of the ladder's thread kernels."""

import numpy as np
import pytest

from tests.devices.gpu.listing import Listing
from tests.threads.test_running import LADDER
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.compiler import compile_kernel
from tilebasic.host import loading
from tilebasic.inspection.calls import KernelCall
from tilebasic.syntax.parser import parse_file


@pytest.mark.parametrize(
    ("name", "arch", "products", "most_loads"),
    [
        # One operand comes four at a time; with register tiles, both do.
        ("BYSHAREDTILES", "sm_90a", 16, 16 + 4),
        ("BYSHAREDTILES", "sm_120", 16, 16 + 4),
        ("BYREGISTERTILES", "sm_80", 256, 16 + 16),
    ],
)
def test_the_main_loop_is_unrolled_and_in_registers(name, arch, products, most_loads):
    routine = loading.load(parse_file(str(LADDER))).routines[name]
    call = KernelCall.of(routine, list(np.zeros((2, 256, 256), np.float32))).bind()
    program = compile_kernel(call.variant(()).lowered.kernel, TARGETS[arch]).program
    code = Listing(program.ptx, arch)
    (loop,) = code.innermost_loops("FFMA")
    assert code.count("FFMA", loop) == products
    assert code.count("LDS", loop) <= most_loads
    assert code.count("BAR", loop) == 2
