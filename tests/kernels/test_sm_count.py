"""SMS, in each place where a kernel or its caller may want it."""

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import integers, one_emulator

SOURCE = """
KERNEL Partial(X(N), OUT Sums(SMS))
  TILE X(16) : GRID SMS
  total = 0
  FOR t = BID TO TILES(X, 0) - 1 STEP SMS : total += SUM(X(t)) : NEXT
  Sums[BID] = total
END KERNEL

KERNEL Count(OUT Y(n) AS I64, n, twice = 2 * SMS)
  TILE Y(4)
  Y(BID) = twice
END KERNEL

FUNCTION Split(X)
  RETURN Partial(X), Count(SMS + 1 + 0 * LEN(DEVICE$))
END FUNCTION
"""


@one_emulator
def test_a_persistent_kernel_and_a_function_that_splits(device):
    module, x = tb.compile(SOURCE, device=device), integers(300, dtype="F32")
    for _ in range(4):  # the later calls go by a launch plan
        sums, counts = module.Split(x)
        assert (sums.shape, sums.sum()) == ((device.processors,), x.sum())
        assert np.array_equal(counts, [2 * device.processors] * (device.processors + 1))


@pytest.mark.slow
def test_explain_makes_the_choices_of_a_gpu(capsys):
    source = f"{SOURCE}\nFUNCTION Say()\nPRINT DEVICE$; SMS > 1\nRETURN Count(1)\nEND FUNCTION"
    tb.compile(source, device="reference").Say.explain()
    assert "gpuTRUE" in capsys.readouterr().out
