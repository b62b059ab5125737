import numpy as np
import pytest
import torch
from torch.nn import functional

import tilebasic as tb
from tests.kernels.helpers import floats, integers
from tests.stdlib.helpers import assert_close, compiled, everywhere, exact, scattered


@compiled
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((0, 3), (3, 5), "F32"),
        ((3, 0), (0, 5), "F32"),
        ((3, 5), (5, 0), "F32"),
        ((1, 1), (1, 1), "F32"),
        ((1, 777), (777, 1301), "F16"),
        ((301, 511), (511, 523), "F16"),
        ((2000, 64), (64, 3000), "BF16"),
        ((1500, 70), (70, 1500), "F32"),
        ((70, 33), (33, 65), "F64"),
        ((2, 3, 7), (7, 5), "F32"),
        ((3, 7), (2, 7, 5), "F32"),
        ((2, 1, 3, 7), (3, 7, 5), "F32"),
        ((2, 1, 3, 2, 9), (3, 1, 9, 5), "F32"),
        ((0, 3, 7), (1, 7, 5), "F32"),
        ((301, 3, 3), (301, 3, 3), "F64"),
        ((40000,), (40000,), "F32"),
        ((4, 130, 72), (4, 72, 136), "F16"),
        ((7,), (7, 5), "F32"),
        ((7,), (3, 7, 5), "F32"),
        ((3, 7), (7,), "F32"),
        ((7,), (7,), "F32"),
    ],
    ids=str,
)
def test_matmul(std, left, right, dtype):
    a, b = floats(*left, dtype=dtype), floats(*right, dtype=dtype, seed=1)
    assert_close(std.MatMul(a, b), exact(a) @ exact(b), dtype)


@everywhere
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize(("dtype", "result"), [("I8", "I32"), ("F8E4M3", "F16")])
def test_matmul_of_bytes_stored_by_columns(std, rows, dtype, result):
    a, b = integers(rows, 144, dtype=dtype), integers(40, 144, dtype=dtype).T
    assert_close(std.MatMul(a, b), exact(a) @ exact(b), result)


@compiled
def test_matmul_of_scattered_batches(std):
    a, b = scattered(floats(2, 3, 17, 33)), scattered(floats(2, 3, 33, 5))
    assert_close(std.MatMul(a, b), exact(a) @ exact(b), "F32")


@pytest.mark.devices("reference")
def test_matmul_says_what_does_not_fit(std):
    with pytest.raises(tb.TileBasicError, match="has 3 columns, but the second has 4 rows"):
        std.MatMul(floats(2, 3), floats(4, 5))
    with pytest.raises(tb.TileBasicError, match="share a type, but are F16 and F32"):
        std.MatMul(floats(1, 3, dtype="F16"), floats(3, 5))
    with pytest.raises(tb.TileBasicError, match="one element for each column"):
        std.Linear(floats(2, 3), floats(3, 5), floats(4))


@everywhere
@pytest.mark.parametrize("leading", [(1,), (2, 35)], ids=str)
def test_linear(std, leading):
    x, w, bias = (floats(*shape, dtype="F16") for shape in ((*leading, 40), (40, 72), (72,)))
    expected = exact(x) @ exact(w) + exact(bias)
    activated = functional.gelu(expected, approximate="tanh")
    assert_close(std.Linear(x, w, bias, tb.std.Gelu), activated, "F16")
    assert_close(std.Linear(x, w, bias), expected, "F16")


@compiled
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [(1, 576, 70, "F32"), (1, 4109, 37, "BF16"), (5, 1101, 67, "F32"), (40, 300, 70, "F32")],
)
def test_linear_of_narrow_weights_stored_by_rows(std, m, k, n, dtype):
    x, w = floats(m, k, dtype=dtype), floats(n, k + 3, dtype="BF16", seed=1)
    w[:, k:] = np.nan
    residual = floats(m, n, dtype=dtype, seed=2)
    expected = (exact(x) @ exact(w[:, :k]).T).relu() + exact(residual)
    assert_close(std.Linear(x, w[:, :k].T, None, tb.std.Relu, residual), expected, dtype)


@everywhere
@pytest.mark.parametrize("ends", [[], [0, 5, 5, 70, 75], [77]], ids=str)
def test_grouped(std, ends):
    x, w = floats(77, 40, dtype="F16"), floats(len(ends), 24, 40, dtype="F16", seed=1)
    expected = torch.zeros(77, 24)
    for start, end, matrix in zip([0, *ends], ends, w, strict=False):
        expected[start:end] = exact(x[start:end]) @ exact(matrix).T
    actual = std.GroupedMatMul(x, w.transpose(0, 2, 1), np.array(ends, np.int32))
    assert_close(actual, expected, "F16")


@compiled
@pytest.mark.parametrize(
    ("m", "groups", "dtype"), [(0, 3, "F32"), (3000, 5, "BF16"), (500, 300, "F32")]
)
def test_grouped_of_many_rows_or_groups(std, m, groups, dtype):
    x, w = scattered(floats(m, 33, dtype=dtype)), floats(groups, 33, 270, dtype=dtype, seed=1)
    owners = np.sort(np.random.default_rng(0).integers(groups, size=m))
    ends = np.bincount(owners, minlength=groups).cumsum()
    pairs = zip(exact(x).tensor_split(ends[:-1].tolist()), exact(w), strict=True)
    assert_close(std.GroupedMatMul(x, w, ends), torch.cat([a @ b for a, b in pairs]), dtype)
