from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilebasic as tb
from tests.kernels.helpers import assert_equal, floats, integers
from tests.stdlib.helpers import assert_close, compiled, everywhere, exact, scattered

each_size = pytest.mark.parametrize(
    ("shape", "dtype"),
    [((0, 3), "F32"), ((1, 1), "F64"), ((3, 37, 70), "F16"), ((3, 70001), "F32")],
    ids=str,
)
ACTIVATIONS = {
    "Gelu": partial(functional.gelu, approximate="tanh"),
    "Silu": functional.silu,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
}


@compiled
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_on_the_host_and_in_a_kernel(std, name):
    x = np.append(np.linspace(-12, 12, 1001), [-1e4, 1e4, np.inf, np.nan]).astype(np.float32)
    function, expected = getattr(tb.std, name), ACTIVATIONS[name](exact(x))
    assert_equal(std.Map(x, function), expected, 1e-5, 1e-6)
    assert_equal(function(x), expected, 1e-5, 1e-6)
    assert function(-0.5) == pytest.approx(float(ACTIVATIONS[name](exact(-0.5))), 1e-13)


@compiled
@each_size
def test_map_add_and_transposed(std, shape, dtype):
    a, b = floats(2, *shape, dtype=dtype)
    assert_close(std.Map(a, F=tb.std.Silu), functional.silu(exact(a)), dtype)
    assert_close(std.Add(a, scattered(b)), exact(a) + exact(b), dtype)
    flipped = std.Transposed(a)
    assert flipped.flags.c_contiguous
    assert_close(flipped, exact(a).mT, dtype)


@compiled
@each_size
def test_sum_all(std, shape, dtype):
    x = np.abs(floats(*shape, dtype=dtype))
    assert_close(std.SumAll(x), [exact(x).sum()], "F32" if dtype == "F16" else dtype)


@everywhere
def test_narrow_integers_keep_their_type_and_wrap(std):
    x = np.array([100, -3], np.int8)
    np.testing.assert_array_equal(std.Add(x, x), x + x, strict=True)
    np.testing.assert_array_equal(std.Map(x, tb.std.Relu), np.maximum(x, 0), strict=True)


def test_sum_all_of_scattered_bytes(std):
    x = scattered(integers(130, 131, low=0, high=255, dtype="U8"))
    assert_close(std.SumAll(x), [x.sum()], "I64")


@compiled
@pytest.mark.parametrize(
    ("count", "bins", "dtype"),
    [(0, 3, "I32"), (5, 0, "I32"), (1, 1, "I64"), (40001, 256, "U8"), (200000, 70001, "I32")],
)
def test_histogram(std, count, bins, dtype):
    x = integers(count, low=0, high=max(bins - 1, 0), dtype=dtype)
    assert_close(std.Histogram(x, bins), np.bincount(x, minlength=bins)[:bins], "I64")


@everywhere
def test_histogram_leaves_other_numbers_out(std):
    x = scattered(integers(30, 7))
    assert_equal(std.Histogram(x, 5), np.bincount(x[(x >= 0) & (x < 5)]))


@compiled
@pytest.mark.parametrize(
    ("table", "ids"),
    [((5, 3), (0,)), ((1, 1), (1,)), ((500, 768), (3, 37)), ((3, 70001), (5,)), ((9, 2, 3), (4,))],
    ids=str,
)
def test_embed(std, table, ids):
    table, ids = floats(*table, dtype="F16"), integers(*ids, low=0, high=table[0] - 1)
    assert_close(std.Embed(table, ids), table[ids], "F16")


@everywhere
def test_embed_checks_its_ids(std):
    table = scattered(floats(5, 24))
    assert_equal(std.Embed(table, np.array([4, 0])), table[[4, 0]])
    for wrong in (-1, 5):
        with pytest.raises(tb.TileBasicError, match="every id must be a row"):
            std.Embed(table, np.array([0, wrong]))


@compiled
@each_size
def test_dropout_has_the_bits_that_the_host_gives(std, shape, dtype):
    x = floats(*shape, dtype=dtype)
    draw = tb.compile("FUNCTION Draw(n)\nRETURN RANDOM(7, ARANGE(n))\nEND FUNCTION").Draw
    wide = np.promote_types(x.dtype, np.float32)
    scaled = (x.astype(wide) * wide.type(1 / 0.7)).astype(x.dtype)
    assert_equal(std.Dropout(x, 0.3, 7), np.where(draw(x.size).reshape(shape) >= 0.3, scaled, 0))


@everywhere
def test_dropout_keeps_the_right_share(std):
    x = np.ones(2000, np.float32)
    assert_equal(std.Dropout(x, 0.0, 1), x)
    assert_equal(std.Dropout(x, 1.0, 1), 0 * x)
    first, second = std.Dropout(x, 0.75, 1), std.Dropout(x, 0.75, 2)
    assert set(first) == {0, 4} and 0.9 < first.mean() < 1.1 and (first != second).any()
    with pytest.raises(tb.TileBasicError, match="between 0 and 1"):
        std.Dropout(x, 1.5, 1)


@compiled
@pytest.mark.parametrize("shape", [(3001, 2, 2), (40, 3, 17), (5001, 3), (2, 9001)], ids=str)
def test_transposed_with_a_short_side(std, shape):
    x = floats(*shape)
    np.testing.assert_array_equal(std.Transposed(x), x.swapaxes(-1, -2))
