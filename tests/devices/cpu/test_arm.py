"""With `pytest tests/kernels --arm`, these compile what an Arm machine would."""

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.cpu.arm import CompilingForArm
from tests.random_kernels.compare import run
from tests.random_kernels.generate import generate

NARROWING = """
KERNEL Narrow(X(M, N), OUT Y(M, N), CONST Lanes)
  TILE X(8, Lanes), Y(8, Lanes)
  Y(BID(0), BID(1)) = CAST(X(BID(0), BID(1)), TYPEOF(Y))
END KERNEL
"""


@pytest.mark.parametrize("lanes", [3, 7])
@pytest.mark.parametrize(("wide", "narrow"), ["qB", "qb", "iB", "dB", "q?", "qh"])
def test_odd_lanes_are_narrowed_and_stored(wide, narrow, lanes):
    x, device = np.arange(9 * lanes).reshape(9, lanes).astype(wide), CompilingForArm()
    for each in (device, "cpu"):
        y = np.zeros(x.shape, narrow)
        tb.compile(NARROWING, each).Narrow(x, y, lanes)
        np.testing.assert_array_equal(y, x.astype(narrow))
    assert {code[:4] for code in device.objects} == {b"\x7fELF", b"\xcf\xfa\xed\xfe"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300, 330))
def test_random_kernels_compile(seed):
    run(generate(seed), device := CompilingForArm())
    assert device.objects
