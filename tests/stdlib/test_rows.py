import numpy as np
import pytest
from torch import from_numpy
from torch.nn import functional

import tilebasic as tb
from tests.kernels.helpers import assert_equal, floats, integers
from tests.stdlib.helpers import assert_close, compiled, everywhere, exact, scattered

ROWS = [
    ((0, 5), "F32"),
    ((3, 0), "F32"),
    ((1,), "F32"),
    ((2, 37, 5), "BF16"),
    ((3, 1000), "F64"),
    ((9, 16391), "F16"),
    ((2, 2, 70001), "F32"),
]
each_size = pytest.mark.parametrize(("shape", "dtype"), ROWS, ids=str)


@compiled
@each_size
def test_softmax(std, shape, dtype):
    x = floats(*shape, dtype=dtype)
    assert_close(std.Softmax(x), exact(x).softmax(-1), dtype)


@compiled
@pytest.mark.parametrize("width", [0, 7, 20001])
def test_log_softmax_of_scattered_rows_with_a_wide_range(std, width):
    x = scattered(floats(2, 3, width) * 300)
    assert_close(std.LogSoftmax(x), exact(x).log_softmax(-1), "F32")


@everywhere
@pytest.mark.parametrize("width", [37, 16391])
def test_softmax_of_masked_rows(std, width):
    x = floats(3, width, dtype="F16")
    x[0, :-1], x[1, 3:], x[2] = -np.inf, -np.inf, -np.inf
    assert_close(std.Softmax(x), exact(x).softmax(-1), "F16")


@compiled
@pytest.mark.parametrize(("shape", "dtype"), [ROWS[0], *ROWS[2:]], ids=str)
def test_cross_entropy(std, shape, dtype):
    x, width = floats(*shape, dtype=dtype), shape[-1]
    labels = np.asarray(integers(*shape[:-1], low=0, high=width - 1, dtype="I64"))
    losses = functional.cross_entropy(
        exact(x).view(-1, width), from_numpy(labels).view(-1), reduction="none"
    )
    assert_close(std.CrossEntropy(x, labels), losses.view(labels.shape), max(dtype, "F32"))


@everywhere
@pytest.mark.parametrize("dtype", ["I64", "U8"])
def test_cross_entropy_of_integers(std, dtype):
    x, labels = integers(2, 5, low=0, high=4, dtype=dtype), np.array([4, 0])
    losses = functional.cross_entropy(exact(x), from_numpy(labels), reduction="none")
    assert_close(std.CrossEntropy(x, labels), losses, "F32")


@pytest.mark.devices("reference")
def test_a_wide_row_takes_a_float_label(std):
    x, labels = floats(2, 16391), np.array([16390, 3])
    losses = functional.cross_entropy(exact(x), from_numpy(labels), reduction="none")
    assert_close(std.CrossEntropy(x, np.float32(labels)), losses, "F32")


@everywhere
@pytest.mark.parametrize("width", [5, 16391])
def test_ignored_labels_have_no_loss(std, width):
    x = floats(3, width)
    x[1] = np.nan
    for labels, ignore in (([4, -100, 0], {}), ([4, 2, 2], {"Ignore": 2})):
        losses = functional.cross_entropy(
            exact(x), from_numpy(np.array(labels)), ignore_index=labels[1], reduction="none"
        )
        assert_close(std.CrossEntropy(x, np.array(labels), **ignore), losses, "F32")


@compiled
@pytest.mark.parametrize("width", [5, 16391])
def test_a_label_must_be_a_column(std, width):
    for label in (-1, width):
        with pytest.raises(tb.TileBasicError, match="every label must be a column"):
            std.CrossEntropy(floats(2, width), np.array([0, label]))
    with pytest.raises(tb.TileBasicError, match="Labels must have the shape"):
        std.CrossEntropy(floats(2, width), np.array([0]))


@compiled
@each_size
def test_norms(std, shape, dtype):
    x = (floats(*shape) + 3).astype(floats(1, dtype=dtype).dtype)
    gain, bias = floats(2, shape[-1], dtype=dtype)
    expected = functional.layer_norm(exact(x), shape[-1:], exact(gain), exact(bias))
    assert_close(std.LayerNorm(x, gain, bias), expected, dtype)
    expected = functional.rms_norm(exact(x), shape[-1:], exact(gain), 0.5)
    assert_close(std.RmsNorm(x, gain, eps=0.5), expected, dtype)


@everywhere
def test_a_negative_eps_spoils_only_the_rows_that_vary_less(std):
    x, ones = np.float32([[3, -3, 3, -3], [1, -1, 1, -1], [-3, -3, 3, 3]]), np.ones(4, np.float32)
    expected = x / np.sqrt([[5], [np.nan], [5]])
    np.testing.assert_allclose(std.RmsNorm(x, ones, -4.0), expected, 1e-5)
    np.testing.assert_allclose(std.RmsNorm(x, ones, -4.0, 0 * x)[0], expected, 1e-5)
    np.testing.assert_allclose(std.LayerNorm(x, ones, 0 * ones, -4.0), expected, 1e-5)


@everywhere
def test_layer_norm_keeps_its_digits_far_from_zero(std):
    x, ones = scattered(floats(2, 5, 24, dtype="F64") + 1e6), np.ones(24)
    assert_equal(std.LayerNorm(x, ones, 0 * ones), functional.layer_norm(exact(x), [24]), 0, 1e-8)


@compiled
@each_size
def test_prefix_sum(std, shape, dtype):
    x = floats(*shape, dtype=dtype)
    assert_close(std.PrefixSum(x), exact(x).cumsum(-1), dtype)


@compiled
def test_prefix_sum_of_long_vectors(std):
    x = integers(3_000_001, dtype="I8")
    assert_close(std.PrefixSum(x), np.cumsum(x), "I64")
    x = floats(2, 1_100_000)
    assert_close(std.PrefixSum(x), exact(x).cumsum(-1), "F32")
    assert_equal(std.PrefixSum(x), std.PrefixSum(x))


@everywhere
@pytest.mark.parametrize("width", [9, 17000])
def test_prefix_sum_keeps_every_bit_of_integers(std, width):
    x = integers(2, width, dtype="I64") * (2**40 + 1)
    assert_equal(std.PrefixSum(x), np.cumsum(x, -1))
