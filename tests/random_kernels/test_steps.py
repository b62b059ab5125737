"""Random stepped slices along memory, which a GPU loads and stores as whole vectors if it can."""

import random

import numpy as np
import pytest

from tests.devices.gpu.scheduling import verifying
from tests.emulator import emulated_gpu
from tests.kernels.helpers import assert_equal, integers, kernel
from tests.random_kernels.compare import open_device

KERNEL = """
KERNEL Steps(X(M, N), OUT Y(M, N) AS TYPEOF(X), count)
  GRID CDIV(M, 2), CDIV(N, {span})
  VIEW Source = X[_, {start} TO count - 1] : VIEW Target = Y[_, {start} TO count - 1]
  PAD X = 5, Y = 0, Source = 7, Target = 0
  top = BID(0) * 2 : at = BID(1) * {span} : total = 0
  FOR i = 0 TO {last}
    total += {source}[top TO top + 1, at + i + {shift} TO at + i + {shift} + {reach} STEP {step}]
  NEXT
  {stores}
END KERNEL
"""
STORE = "{target}[top TO top + 1, at + {n} TO at + {n} + {reach} STEP {step}] = total + {n}"


def check(seed, device):
    choices = random.Random(seed)
    pick = lambda *options: choices.choice(options)  # noqa: E731
    step, lanes = pick(2, 2, 4, 3), pick(8, 16, 32, 12)
    parts = {"step": step, "span": step * lanes, "reach": step * (lanes - 1)}
    parts |= {"start": pick(0, 0, 16, 1), "shift": pick(0, 0, 1, -16, 16), "last": pick(0, 1, 2)}
    parts |= {"source": pick("X", "X", "Source"), "target": pick("Y", "Target")}
    places = choices.sample(range(step), pick(step, step, 1))
    source = KERNEL.format(**parts, stores="\n  ".join(STORE.format(**parts, n=n) for n in places))
    width = pick(48, 112, 112, 101)
    x = integers(3, width + 16, low=0, high=20, dtype=pick("U8", "F16", "F32"))
    x = pick(x[:, :width], x[:, :width].copy())
    count = width - pick(0, 0, 1, 6)
    print(source, x.shape, x.strides, count)
    expected, actual = (kernel(source, each)(x, count) for each in ("reference", device))
    assert_equal(np.asarray(actual), expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_emulated_gpu(seed):
    with verifying():
        check(seed, emulated_gpu("sm_90a"))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(100))
def test_gpu(seed):
    check(seed, open_device("gpu"))
