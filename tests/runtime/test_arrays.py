"""Arrays move only when they must."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import tilebasic as tb
from tests.runtime.separate import Separate
from tilebasic.errors import TileBasicError
from tilebasic.runtime.arrays import copy_on_device, from_numpy, new_array, reference_to
from tilebasic.runtime.storage import Placement
from tilebasic.semantics.dtypes import F32

TWICE = """
KERNEL Twice(A(M, N), OUT B(M, N))
  TILE A(4, 4), B(4, 4)
  B(BID(0), BID(1)) = 2 * A(BID(0), BID(1))
END KERNEL
"""


def run(tmp_path, text):
    """What the program asked of the device's memory, and its variables."""
    path, device = tmp_path / "program.tbas", Separate()
    path.write_text(TWICE + text)
    return device.memory.log, tb.run(path, device)


def test_results_stay_on_the_device_between_launches(tmp_path, capsys):
    text = "A = F32(RESHAPE(ARANGE(16), 4, 4))\nA = Twice(Twice(Twice(A)))\nPRINT A[1, 1]; A[0, 1]"
    log, _ = run(tmp_path, text)
    assert capsys.readouterr().out == "408\n"
    assert log == [("upload", 64), ("download", 64)]


def test_a_change_on_the_host_is_sent_again(tmp_path):
    _, variables = run(tmp_path, "A = ONES(4, 4)\nB = Twice(A)\nA[1, 2] = 5\nA += 1\nB = Twice(A)")
    assert variables["B"][1].tolist() == [4, 4, 12, 4]


def test_slices_are_copied_and_filled_on_the_device(tmp_path):
    log, variables = run(
        tmp_path,
        """
        DIM Cache(6, 4)
        B = Twice(F32(RESHAPE(ARANGE(16), 4, 4)))
        Cache[1 TO 2, _] = B[2 TO 3, _]
        Cache[5, _] = 7
        Cache[2 TO 4, _] = Cache[1 TO 3, _]
        B = Cache
        VIEW Lower = B[2 TO 5]
        B = Twice(Lower)
        """,
    )
    assert variables["B"].tolist() == [[32, 36, 40, 44], [48, 52, 56, 60], [0] * 4, [14] * 4]
    first_download = [kind for kind, _ in log].index("download")
    assert [size for kind, size in log if kind == "upload"] == [64]
    assert {kind for kind, _ in log[first_download:]} == {"download"}


def test_a_declared_array_is_not_zeroed_for_a_kernel_that_fills_it(tmp_path):
    text = "DIM A(4, 4), B(4, 4), C(8, 4)\nTwice(A, B)\nTwice(A, C[0 TO 3])"
    log, variables = run(tmp_path, text)
    assert [size for kind, size in log if kind == "zero"] == [64, 128]
    assert not variables["B"].any() and not variables["C"].any()


@pytest.mark.devices("sm_80", "gpu")
@pytest.mark.parametrize(
    ("cut", "dtype"),
    [
        (lambda x: x, np.float32),
        (lambda x: x.T, np.float16),
        (lambda x: x[::-1, 1::3], np.float64),
        (lambda x: np.broadcast_to(x[0, 1], (9, 5)), np.int32),
    ],
)
def test_copies_on_a_gpu(device, cut, dtype):
    source = cut(np.arange(40 * 48, dtype=np.float32).reshape(40, 48))
    rows, columns = source.shape
    whole = from_numpy(np.full((rows + 1, columns), -1, dtype))
    reference_to(whole, Placement(device), writes=True)
    assert copy_on_device(replace(whole, shape=source.shape), from_numpy(source))
    assert whole.numpy().tolist() == [*source.tolist(), [-1] * columns]


@pytest.mark.devices("sm_80", "gpu")
@pytest.mark.parametrize(
    "element", [ml_dtypes.float8_e5m2(-np.inf), np.float16(-1.5), np.float64(-0.1), np.True_]
)
def test_a_fill_on_a_gpu_keeps_every_bit(device, element):
    target = from_numpy(np.zeros(5, element.dtype))
    reference_to(target, Placement(device), writes=True)
    assert copy_on_device(target, from_numpy(np.broadcast_to(element, 5)))
    assert target.numpy().tobytes() == 5 * element.tobytes()


def test_an_array_larger_than_memory_is_refused():
    with pytest.raises(TileBasicError, match=r"needs 4e\+06 GB"):
        new_array(F32, (10**8, 10**7))
