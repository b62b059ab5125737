import numpy as np
import pytest
from torch.nn import functional

import tilebasic as tb
from tests.kernels.helpers import floats, integers
from tests.stdlib.helpers import assert_close, compiled, everywhere, exact, scattered


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def check(std, images, filters, stride, padding, dtype, arrange):
    x, w = arrange(floats(*images, dtype=dtype)), arrange(floats(*filters, dtype=dtype, seed=1))
    bias = floats(filters[0], dtype=dtype, seed=2)
    x.flat[x.size // 2 : x.size // 2 + 1] = np.nan  # which must reach only the patches that hold it
    actual = std.Conv2D(x, w, stride, padding, bias)
    assert_close(actual, functional.conv2d(*map(exact, (x, w, bias)), stride, padding), dtype)
    assert actual.flags.c_contiguous or arrange is channels_last
    assert actual.transpose(0, 2, 3, 1).flags.c_contiguous or arrange is not channels_last


@compiled
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize(
    ("images", "filters", "stride", "padding", "dtype"),
    [
        ((0, 2, 4, 4), (3, 2, 1, 1), 1, 0, "F32"),
        ((2, 3, 31, 30), (20, 3, 7, 7), 2, 3, "F32"),
        ((3, 24, 5, 8), (9, 24, 1, 1), 1, 0, "F16"),
    ],
    ids=str,
)
def test_convolution(std, images, filters, stride, padding, dtype, arrange):
    check(std, images, filters, stride, padding, dtype, arrange)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize(
    "case",
    [
        ((1, 1, 1, 1), (1, 1, 1, 1), 1, 0, "F64"),
        ((2, 19, 23, 131), (140, 19, 3, 5), (1, 3), (0, 2), "F16"),
        ((9, 64, 28, 28), (128, 64, 3, 3), 2, 1, "BF16"),
        ((1, 512, 7, 7), (72, 512, 3, 3), 1, 1, "F16"),
        ((2, 40, 9, 9), (16, 40, 1, 1), 2, 0, "F64"),
    ],
    ids=str,
)
def test_convolution_in_other_tiles(std, case, arrange):
    check(std, *case, arrange)


@pytest.mark.slow
@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    ("images", "filters", "stride", "padding", "arrange"),
    [
        ((2, 32, 6, 8), (16, 32, 3, 3), 2, 1, channels_last),
        ((1, 3, 9, 11), (8, 3, 3, 5), (2, 3), (1, 2), np.asarray),
    ],
    ids=["boxes", "few channels"],
)
def test_convolution_on_tensor_cores(std, images, filters, stride, padding, arrange):
    check(std, images, filters, stride, padding, "F16", arrange)


@everywhere
def test_convolution_of_scattered_arrays(std):
    x, w = scattered(floats(2, 3, 9, 12, dtype="F16")), scattered(floats(5, 3, 2, 3, dtype="F16"))
    assert_close(std.Conv2D(x, w), functional.conv2d(exact(x), exact(w)), "F16")
    with pytest.raises(tb.TileBasicError, match="larger than a picture"):
        std.Conv2D(w, x)


@pytest.mark.devices("reference", "gpu")
def test_convolution_of_bytes_and_of_no_channels(std):
    x, w = integers(2, 5, 6, 6, dtype="I8"), integers(3, 5, 3, 3, dtype="I8")
    assert_close(
        std.Conv2D(x, w, Padding=1), functional.conv2d(exact(x), exact(w), padding=1), "I32"
    )
    biased = std.Conv2D(floats(1, 0, 4, 4), floats(2, 0, 3, 3), Bias=np.float32([5, 7]))
    assert_close(biased, np.broadcast_to([[[5]], [[7]]], (1, 2, 2, 2)), "F32")
