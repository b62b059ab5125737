"""A repeated call does no work but its launches."""

from unittest import mock

import numpy as np
import numpy.ma  # now, and not while `zeros` is a mock
import pytest

import tilebasic as tb
from tilebasic.api import standard_library
from tilebasic.devices.base import Device, Executable
from tilebasic.host.interpreter import Interpreter
from tilebasic.runtime import storage


class Idle(Device, Executable):
    """Lowers kernels and counts their launches, but compiles and runs nothing."""

    name, description, processors, launches = "idle", "", 132, 0

    def compile(self, kernel):
        return self

    def launch(self, arrays, scalars, stream=0):
        self.launches += 1


def half(*shape):
    return np.empty(shape, np.float16)


def ids(*shape):
    return np.zeros(shape, np.int64)


CALLS = [
    ("MatMul", half(100, 64), half(64, 72)),
    ("MatMul", half(1, 64), half(64, 72)),
    ("MatMul", half(3, 100, 64), half(3, 64, 72)),
    ("Linear", half(2, 50, 64), half(64, 72), half(72), tb.std.Gelu),
    ("Attention", *half(3, 2, 2, 100, 64), True),
    ("Softmax", half(3, 5, 1000)),
    ("Softmax", half(3, 50257)),
    ("CrossEntropy", half(3, 1000), ids(3)),
    ("CrossEntropy", half(3, 50257), ids(3)),
    ("LayerNorm", half(3, 5, 1000), half(1000), half(1000)),
    ("RmsNorm", half(3, 20000), half(20000)),
    ("RmsNorm", half(3, 100).astype("f"), half(100), 0.1, half(3, 100).astype("f")),
    ("Rope", half(3, 4, 5, 8), half(5, 4), half(5, 4)),
    ("SwiGlu", half(3, 100), half(3, 100)),
    ("AdamW", *half(4, 3, 100), 1),
    ("PrefixSum", half(3, 1000)),
    ("SumAll", half(3, 1000)),
    ("Embed", half(9, 768), ids(2, 5)),
    ("Transposed", half(9, 768)),
    ("Map", half(9, 768), tb.std.Relu),
    ("Add", half(9, 768), half(9, 768)),
    ("Dropout", half(9, 768), 0.5, 1),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: f"{call[0]}{call[1].shape}")
def test_one_launch_with_no_interpreting_and_no_zeroing(call):
    name, *arguments = call
    device = Idle()
    entry = getattr(standard_library(device), name)
    entry(*arguments)
    with (
        mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError),
        mock.patch.object(storage.np, "zeros", side_effect=AssertionError),
    ):
        entry(*arguments)
    assert device.launches == 2


SEVERAL_LAUNCHES = [
    ("Conv2D", half(2, 3, 10, 10), half(8, 3, 3, 3)),
    ("MatMul", half(64, 30000), half(30000, 72)),
    ("QuantisedLinear", half(3, 256), np.empty((64, 72), np.uint16), half(2, 72)),
    ("GroupedMatMul", half(3, 64), half(2, 64, 72), ids(2)),
    ("SumAll", half(3, 16384)),
    ("PrefixSum", half(3, 20000)),
    ("TopK", half(3, 5000), 4),
    ("Histogram", ids(3, 16), 8),
]


@pytest.mark.parametrize(
    "call", CALLS + SEVERAL_LAUNCHES, ids=lambda call: f"{call[0]}{call[1].shape}"
)
def test_another_batch_size_is_not_interpreted(call):
    name, first, *rest = call
    entry = getattr(standard_library(Idle()), name)

    def with_batch(size):
        def resized(x):
            is_batched = isinstance(x, np.ndarray) and len(x) == len(first) > 1
            return np.zeros((size, *x.shape[1:]), x.dtype) if is_batched else x

        entry(*map(resized, (first, *rest)))

    with_batch(8)
    with mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError):
        with_batch(16)


@pytest.mark.parametrize(("width", "is_zeroed"), [(5, False), (8, False), (9, True)])
def test_one_tile_a_row_saves_the_zeroing_only_if_it_is_wide_enough(width, is_zeroed):
    text = "KERNEL K(X(M, N), OUT Y(M, N))\nTILE Y(4, 8) : Y(BID(0), 0) = 1\nEND KERNEL"
    with mock.patch.object(storage.np, "zeros", wraps=np.zeros) as zeros:
        tb.compile(text, Idle()).K(half(6, width))
    assert zeros.called == is_zeroed


def test_the_reference_device_shows_what_was_left_unwritten():
    text = "FUNCTION F()\nA = EMPTY(F16, 2) : A[0] = 1 : RETURN A\nEND FUNCTION"
    np.testing.assert_equal(tb.compile(text, "reference").F(), [1, np.nan])
