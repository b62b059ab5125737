"""An export, called from C on the cpu and on a GPU."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilebasic as tb
from benchmarks.kernels import program
from tests.export.helpers import exported, needs_c, tensor
from tilebasic.api import standard_library

pytestmark = [needs_c, pytest.mark.devices("cpu", "gpu")]

SOURCE = """
KERNEL Scale(X(N), OUT Y(N), by, shift AS I16 = 0, CONST Width = 64)
  TILE X(Width), Y(Width)
  Y(BID) = X(BID) * by + shift
END KERNEL

KERNEL Pick(X(M), Places(N), OUT Y(N))
  TILE Places(32), Y(32)
  ASSERT X[0] < 100, "100% too large"
  Y(BID) = X[Places(BID)]
END KERNEL

KERNEL Total(X(N), OUT T(1))
  TILE X(64) : GRID TILES(X)
  T[0] += SUM(X(BID))
END KERNEL

KERNEL Count(X(N), OUT T(1))
  TILE X(64) : GRID TILES(X)
  ATOMIC_ADD(T[0], SUM(X(BID)))
END KERNEL

KERNEL Affine(X(), OUT Y LIKE X, by AS F32, shift = 0)
  TILE X(64), Y(64)
  Y(BID) = X(BID) * by + shift
END KERNEL

KERNEL Signed(X(N), OUT Y(N), negates)
  TILE X(64), Y(64)
  Y(BID) = WHERE(negates, -X(BID), X(BID))
END KERNEL

FUNCTION Flagged(X, doubles, negates, isSafe)
  ASSERT isSafe
  IF doubles THEN RETURN Signed(Affine(X, 2), negates)
  RETURN Signed(X, negates)
END FUNCTION

FUNCTION NewAndOld(X)
  RETURN Affine(X, 2), X
END FUNCTION

FUNCTION Both(X, by)
  Y = Scale(Scale(X, by), 2)
  RETURN Y, Count(Y)
END FUNCTION
"""


@pytest.fixture
def on(device):
    """Moves an array to the device."""
    return lambda x: torch.from_numpy(x).cuda() if device.name == "gpu" else x


@pytest.fixture
def kernels(device):
    return tb.compile(SOURCE, device)


def host(x):
    return x if isinstance(x, np.ndarray) else x.cpu().numpy()


def normal(*shape, dtype="f"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def test_a_product_at_other_sizes_has_pythons_bits(device, on, tmp_path):
    multiply, dtype = program("matmul", device).Multiply, "e" if device.name == "gpu" else "f"
    call = exported(multiply, tmp_path, *(on(normal(256, 256, dtype=dtype)) for _ in range(3)))
    sizes = [(256, 256, 256), (1001, 72, 520), (1, 8, 8), (5, 0, 8), (0, 8, 8), (3, 8, 0)]
    for m, k, n in sizes + [(4096, 512, 4096)] * (device.name == "gpu"):
        a, b, c = (normal(max(x, 1), y + 8, dtype=dtype) for x, y in ((m, k), (k, n), (m, n)))
        a, b, c = on(a)[:m, :k], on(b)[:k, :n], on(c)[:m, :n]
        call(a, b, c)
        expected = host(a).astype("d") @ host(b).astype("d")
        np.testing.assert_allclose(host(c), expected, rtol=2e-3, atol=2e-3)
        np.testing.assert_array_equal(host(c), host(multiply(a, b)))


def test_code_for_an_odd_example_takes_any_length_and_stride(kernels, on, tmp_path):
    x = on(normal(4004))
    call = exported(kernels.Scale, tmp_path, x[1:1502:3], on(normal(501)), 0.5, 1, Width=128)
    for view in (x[:0], x[3:4], x[:1024], x[2::3], x[1:]):
        y = on(np.zeros(len(view), "f"))
        call(view, y, 3.0, -7)
        np.testing.assert_allclose(host(y), host(view) * 3 - 7, atol=2e-6)


def test_an_argument_that_breaks_an_assumption_is_named(kernels, device, on, tmp_path):
    x, y = on(normal(1024)), on(np.zeros(1024, "f"))
    call = exported(kernels.Scale, tmp_path, x, 0.5, 1)
    for arguments, complaint in [
        ((None, y), "X is NULL"),
        ((tensor(x, data=None), y), "X has NULL for its data"),
        ((tensor(x, shape=None), y), "X has a NULL shape"),
        ((x, tensor(y, bits=64)), "Y must hold F32"),
        ((x, tensor(y, device_type=4)), "Y has the device_type 4"),
        ((x.reshape(32, 32), y), "X has ndim = 2, but the code needs 1"),
        ((x[:512], y), "work needs X->shape[0] == Y->shape[0]"),
        ((x[::2], y[:512]), "work needs X->strides[0] == 1"),
        ((x[1:513], y[:512]), "work needs X->data % 16 == 0"),
        ((x[:511], y[:511]), "work needs X->shape[0] % 4 == 0"),
        ((y[4:], y[:-4]), "work needs X and Y to overlap only as"),
    ]:
        status, message = call.attempt(*arguments, 2.0, 0)
        assert status == 1 and message.startswith(complaint) and not host(y).any()
    assert "shift <= 32767" in call.attempt(x, y, 2.0, 1 << 20)[1]
    call(tensor(x, strides=None, data=tensor(x)[0].data - 64, byte_offset=64), y, 2.0, 0)
    np.testing.assert_array_equal(host(y), host(x) * 2)


def test_work_in_place_stays_in_place(kernels, on, tmp_path):
    x, other = on(normal(64)), on(np.ones(400, "f"))
    exported(kernels.Scale, tmp_path, x, x, 0.5)(other, other, 3.0)
    assert (host(other) == 3).all()


def test_a_run_time_error_is_a_status_and_the_next_call_works(kernels, on, tmp_path):
    x, places, y = on(normal(9)), on(np.arange(99) % 9), on(normal(99))
    call = exported(kernels.Pick, tmp_path, x, places, y)
    places[70] = -3
    status, message = call.attempt(x, places, y)
    assert status == 2 and ":10: Subscript out of range: -3 along axis 0 of X" in message
    assert message.endswith("whose size is 9 (in block 2 of Pick)")
    places[70] = 3
    assert "100% too large" in call.attempt(x + 200, places, y)[1]
    call(x, places, y)
    np.testing.assert_array_equal(host(y), host(x)[host(places)])


def test_sizes_at_which_blocks_would_race_are_refused(kernels, on, tmp_path):
    total = on(np.zeros(1, "f"))
    call = exported(kernels.Total, tmp_path, on(normal(60)), total)
    call(on(np.ones(64, "f")), total)
    assert call.attempt(on(np.ones(128, "f")), total)[0] == 1 and host(total)[0] == 64
    with pytest.raises(tb.TileBasicError, match="race between blocks"):
        kernels.Total.export(on(normal(128)), total, to=tmp_path / "racing")


def test_a_function_takes_arrays_for_its_results(kernels, on, tmp_path):
    call = exported(kernels.Both, tmp_path, on(normal(256)), 0.5)
    assert "(DLTensor *X, double by, DLTensor *result1, DLTensor *result2, void *stream)" in (
        (tmp_path / "work.h").read_text()
    )
    y, total = on(normal(4000)), on(normal(1))
    for _ in range(2):
        call(on(np.ones(4000, "f")), 3.0, y, total)
        assert (host(y) == 6).all() and host(total)[0] == 24000
    assert call.attempt(on(normal(4000)), 3.0, y[:400], total)[0] == 1


def test_an_odd_example_of_a_function_takes_results_of_any_shape(kernels, on, tmp_path):
    call = exported(kernels.NewAndOld, tmp_path, on(normal(5, 7)))
    for shape in itertools.product((0, 1, 3, 4, 600), repeat=2):
        x, new, old = on(normal(*shape)), on(np.zeros(shape, "f")), on(np.zeros(shape, "f"))
        call(x, new, old)
        np.testing.assert_array_equal([host(new), host(old)], [2 * host(x), host(x)])


def test_results_that_would_spoil_each_other_are_refused(kernels, on, tmp_path):
    x, y, z = (on(np.full(8, n, "f")) for n in (1, 0, 0))
    call = exported(kernels.NewAndOld, tmp_path, x)
    repeated = tensor(y, strides=(ctypes.c_int64 * 1)(0))
    for results in ((x, y), (y, y), (repeated, z)):
        assert call.attempt(x, *results)[0] == 1
    assert (host(x) == 1).all() and not host(y).any()


def test_a_flat_array_may_have_short_axes_anywhere(kernels, on, tmp_path):
    call = exported(kernels.Affine, tmp_path, on(normal(3, 5, 7)), 0.5)
    for shape in itertools.product((0, 1, 4), repeat=3):
        x, y = on(normal(*shape)), on(np.zeros(shape, "f"))
        call(x, y, 2.0)
        np.testing.assert_array_equal(host(y), 2 * host(x))


def test_a_declared_float_is_a_double_and_an_integer_may_be_any(kernels, on, tmp_path):
    x, y = on(np.ones(4, "f")), on(np.zeros(4, "f"))
    call = exported(kernels.Affine, tmp_path, x, 2, 3)
    assert "double by, int64_t shift" in (tmp_path / "work.h").read_text()
    for shift in (0, -5, 1 << 50, -1 << 50, -1 << 63):
        call(x, y, 0.5, shift)
        assert (host(y) == np.float32(0.5 + shift)).all()


def test_a_bool_is_passed_at_run_time(kernels, on, tmp_path):
    x, y = on(np.ones(5, "f")), on(np.zeros(5, "f"))
    call = exported(kernels.Flagged, tmp_path, x, True, np.False_, True)
    assert "bool doubles, bool negates, bool isSafe" in (tmp_path / "work.h").read_text()
    for doubles, negates in itertools.product((False, True), repeat=2):
        call(x, doubles, negates | 0x100, True, y)  # the rest of a bool's register may be anything
        assert (host(y) == (1 + doubles) * (1 - 2 * negates)).all()
    assert call.attempt(x, True, True, False, y) == (1, "work needs isSafe != 0")


@pytest.mark.slow
def test_a_library_entry(device, on, tmp_path):
    q, k, v, out = (on(x) for x in normal(4, 2, 4, 200, 64, dtype="e"))
    attention = standard_library(device).Attention
    exported(attention, tmp_path, q, k, v, Causal=False)(q, k, v, True, out)
    wide = (torch.from_numpy(host(x)).double() for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True)
    np.testing.assert_allclose(host(out), expected, atol=3e-3)


def test_threads_call_at_once_and_each_has_its_own_error(kernels, on, tmp_path):
    x, places = on(normal(9)), np.arange(40000) % 9
    call = exported(kernels.Pick, tmp_path, x, on(places), on(normal(40000)))

    def work(wrong):
        mine, y = places.copy(), on(np.zeros(40000, "f"))
        mine[-1] = wrong
        for _ in range(20):
            status, message = call.attempt(x, on(mine), y)
            assert (f"range: {wrong} along" in message, status) == (
                (True, 2) if wrong else (False, 0)
            )
        assert wrong or (host(y) == host(x)[mine]).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, (0, 50, 0, 70)))


@pytest.mark.gpu
def test_a_stream_and_a_graph(kernels, device, on, tmp_path):
    if device.name != "gpu":
        pytest.skip("only a GPU has streams")
    x, y = on(normal(4096)), on(normal(4096))
    call, graph = exported(kernels.Scale, tmp_path, x, y, 0.5), torch.cuda.CUDAGraph()
    call(x, y, 2.0)
    with torch.cuda.graph(graph):
        call(x, y, 4.0, stream=torch.cuda.current_stream().cuda_stream)
    x += 1
    graph.replay()
    assert torch.equal(y, 4 * x)
