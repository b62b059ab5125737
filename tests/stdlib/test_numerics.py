"""Fourier transforms, linear systems and sparse data, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.sparse

import tilebasic as tb
from tests.kernels.helpers import NAMES, TYPES, assert_equal, floats, integers
from tests.stdlib.helpers import assert_close, compiled, everywhere, scattered
from tilebasic.folders import data_folder

quick = pytest.mark.devices("reference", "gpu")
slow = pytest.mark.slow
both_types = pytest.mark.parametrize("dtype", ["F32", "F64"])


def slowly(*cases):
    return [pytest.param(case, marks=slow) for case in cases]


def check_fft(std, shape, dtype, arrange=np.asarray):
    re, im = floats(2, *shape, dtype=dtype)
    for ours, theirs in ((std.Fft, np.fft.fft), (std.Ifft, np.fft.ifft)):
        expected = theirs(re.astype(complex) + 1j * im)
        assert_close(
            np.stack(ours(arrange(re), arrange(im))), [expected.real, expected.imag], dtype
        )


@quick
@pytest.mark.parametrize("n", [1, 12, *slowly(2, 8, 35, 2 * 41, 3 * 32, 2048, 8192)])
def test_fft_of_any_length(std, n):
    check_fft(std, (2, 3, n), "F64")


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("n", [15, 77, *slowly(40 * 9, 37, 47, 81 * 7)])
def test_fft_of_the_cpus_own_radices_and_padding(std, n):
    check_fft(std, (3, n), "F64")


@slow
@everywhere
def test_fft_of_odd_strides(std):
    check_fft(std, (3, 96), "F32", scattered)


@slow
@pytest.mark.devices("sm_90a", "gpu")
def test_fft_in_several_rounds(std):
    re, im = floats(2, 3, 256)
    expected = np.fft.fft(re.astype(complex) + 1j * im)
    assert_close(np.stack(std.Fft(re, im)), [expected.real, expected.imag], "F32")


@slow
@compiled
@pytest.mark.parametrize("n", [1 << 15, 16001])
def test_a_long_fft(std, n):
    check_fft(std, (n,), "F64")


@slow
@quick
@pytest.mark.parametrize(("given", "dtype"), [("I32", "F64"), ("F16", "F32"), ("F32", "F32")])
def test_fft_of_a_real_signal(std, given, dtype):
    x = integers(12, dtype=given)
    expected = np.fft.fft(x.astype(float))
    assert_close(np.stack(std.Fft(x)), [expected.real, expected.imag], dtype)


def definite(shape, dtype):
    a = floats(*shape, shape[-1], dtype="F64")
    return (a @ a.mT + shape[-1] * np.eye(shape[-1])).astype(TYPES[dtype])


def check_solvers(std, shape, dtype):
    a = definite(shape, dtype)
    lower = np.where(np.tri(shape[-1], dtype=bool), a, np.nan)
    assert_close(std.Cholesky(scattered(lower)), np.linalg.cholesky(a.astype(float)), dtype)
    a = a[..., np.random.default_rng(0).permutation(shape[-1]), :]  # so that it needs pivoting
    b = floats(*shape, 35, dtype=dtype)
    x = np.linalg.solve(a.astype(float), b)
    assert_close(std.Solve(scattered(a), scattered(b)), x, dtype)
    assert_close(std.Solve(a, b[..., 0]), x[..., 0], dtype)


@quick
@pytest.mark.parametrize("shape", [(2, 3, 3), *slowly((1,), (16,), (2, 33))], ids=str)
def test_cholesky_and_solve(std, shape):
    check_solvers(std, shape, "F64")


@slow
@pytest.mark.devices("cpu", "sm_90a", "gpu")
def test_a_batch_of_small_systems(std):
    check_solvers(std, (2, 3), "F64")


@slow
@compiled
def test_a_system_of_several_panels(std):
    check_solvers(std, (131,), "F32")


@slow
@quick
def test_cholesky_whose_tiles_wait_for_several_panels(device):
    step = tb.load(data_folder("stdlib") / "solvers.tbas", device=device).FactorAndUpdate
    a = definite((1, 30), "F64")
    work, lower = np.zeros((2, *a.shape))
    for k in range(8):
        step(a, work, lower, k, 3, 4)
    assert_close(lower, np.linalg.cholesky(a), "F64")


@quick
@both_types
@pytest.mark.parametrize("n", [3, *slowly(40)])
def test_a_matrix_that_is_singular_but_for_rounding(std, n, dtype):
    a = floats(n, n, dtype=dtype)
    a[1] = a[0] / 3 + a[2] / 7
    for singular in (a, a.T, a * 0, np.arange(n * n).reshape(n, n).astype(a.dtype)):
        with pytest.raises(tb.TileBasicError, match="Solve: A is singular"):
            std.Solve(singular, a[0])


def test_an_error_that_is_found_after_the_call_names_the_entry():
    program = tb.compile("FUNCTION F(A)\nRETURN Solve(A, A)\nEND FUNCTION", "cpu")
    with pytest.raises(tb.TileBasicError) as caught:
        program.F(np.ones((2, 2)))
    assert caught.value.message == "Solve: A is singular, so there is no unique solution"


@slow
@quick
def test_a_badly_scaled_or_conditioned_matrix_is_not_singular(std):
    a, scales = definite((5,), "F64"), np.logspace(-100, 100, 5)
    assert_close(std.Solve(a * scales, a @ np.ones(5)) * scales, np.ones(5), "F64")
    hilbert = 1 / (1 + np.add.outer(range(10), range(10)))
    assert_close(
        hilbert @ std.Solve(hilbert, hilbert[0] + hilbert[9]), hilbert[0] + hilbert[9], "F64"
    )


def sparse(m, n, density, dtype):
    """With an empty row and a full one."""
    dense = floats(m, n, dtype=dtype) * (np.random.default_rng(0).random((m, n)) < density)
    dense[1], dense[2, 1:] = 0, 1
    dense[:, 0] = 0
    return scipy.sparse.csr_array(dense)


@everywhere
@pytest.mark.parametrize(
    ("size", "columns", "dtype"),
    [
        ((261, 37, 0.1), (), "F64"),
        pytest.param((5, 300, 0.5), (), "F32", marks=slow),
        pytest.param((70, 9, 0.3), (3,), "F32", marks=slow),
        pytest.param((5, 9, 0.3), (131,), "F64", marks=slow),
    ],
)
def test_sparse_matmul(std, size, columns, dtype):
    a, x = sparse(*size, dtype), floats(size[1], *columns, dtype=dtype)
    x[0] = np.inf  # no entry is in this column
    found = std.SparseMatMul(*map(scattered, (a.indptr, a.indices, a.data, x)))
    assert_close(found, a.astype(float) @ x, dtype)


@slow
@everywhere
@pytest.mark.parametrize("x", [np.ones(3), np.ones((3, 5))], ids=["vector", "matrix"])
def test_a_malformed_csr(std, x):
    for starts, columns, message in [
        ([1, 1, 2], [0, 1], "Starts must begin with 0"),
        ([0, 1, 1], [0, 1], "Starts must end with the number of Values"),
        ([0], [0, 1], "Starts must end with the number of Values"),
        ([0, 2, 1, 2], [0, 1], "Starts must not decrease"),
        ([0, -1, 2], [0, 1], "Starts must not decrease"),
        ([0, 1 << 60, 2], [0, 1], "Starts must not decrease"),
        ([0, 1, 2], [0, 3], "each of Columns must be a row of X"),
        ([0, 1, 2], [-1, 0], "each of Columns must be a row of X"),
    ]:
        with pytest.raises(tb.TileBasicError, match=f"SparseMatMul: {message}"):
            np.asarray(std.SparseMatMul(np.array(starts), np.array(columns), np.ones(2), x))


@everywhere
@pytest.mark.parametrize(
    ("shape", "axes"), [((4100,), 1), pytest.param((7, 9, 3), 2, marks=slow)], ids=str
)
def test_compact(std, shape, axes):
    x, keep = floats(*shape, dtype="F64"), floats(*shape[:axes]) > 0.5
    for mask in (keep, keep & False):
        assert_equal(std.Compact(scattered(x), scattered(mask)), x[mask])
    if x.ndim == 2:
        assert_equal(std.Compact(x, x[:, :1] > 0), x[x[:, 0] > 0])


@pytest.mark.devices("reference", "cpu", "gpu")
@pytest.mark.parametrize("dtype", ["F64", *slowly("F32", "I32")])
def test_a_histogram_between_bounds(std, dtype):
    """Many of the numbers are on an edge, but for rounding."""
    x = np.round(3 * floats(4200, dtype="F64"), 1).astype(TYPES[dtype])
    if dtype != "I32":
        x[:3] = np.nan, np.inf, -np.inf
    for bounds in ((-1.1, 2.9), (0, 4)):
        assert_close(std.Histogram(x, 40, *bounds), np.histogram(x, 40, bounds)[0], "I64")


@slow
@pytest.mark.devices("reference", "cpu", "gpu")
def test_empty_arrays(std):
    none, index = np.ones(0), np.zeros(0, int)
    for found, shape in [
        (std.Fft(none, none)[0], (0,)),
        (std.Ifft(np.ones((0, 5)))[1], (0, 5)),
        (std.Cholesky(np.ones((0, 0))), (0, 0)),
        (std.Cholesky(np.ones((0, 3, 3))), (0, 3, 3)),
        (std.Solve(np.ones((0, 0)), none), (0,)),
        (std.Compact(np.ones((0, 3)), none > 0), (0, 3)),
        (std.SparseMatMul(np.array([0]), index, none, none), (0,)),
    ]:
        assert (found.shape, NAMES[found.dtype]) == (shape, "F64")
    assert_equal(std.SparseMatMul(np.zeros(3, int), index, none, none), [0, 0])
    assert_equal(std.Histogram(none, 2, 0, 1), [0, 0])
