import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.kernels.helpers import floats
from tests.stdlib.helpers import assert_close, compiled, everywhere, exact, scattered


def decoded(codes, scales, k):
    """The weights that a packer's arrays stand for, by the manual's description."""
    scales = exact(scales)
    if codes.dtype == np.uint16:
        words = torch.from_numpy(codes.astype(np.int64)).view(len(scales), 1, -1, codes.shape[1])
        levels = (words >> torch.arange(0, 16, 4).view(4, 1, 1) & 15) - 8
        return (levels * scales[:, None, None]).flatten(0, 2)[:k]
    if codes.dtype != np.int8:
        scales = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:k, : codes.shape[1]]
    return exact(codes) * scales


# Each packer's call, and its greatest error as a part of the greatest weight.
PACKERS = {
    "I4": (lambda std, w: std.QuantiseI4(w), 1 / 7.5),
    "I4 by 32": (lambda std, w: std.QuantiseI4(w, 32), 1 / 7.5),
    "I8": (lambda std, w: std.QuantiseI8(w), 1 / 253),
    "F8": (lambda std, w: std.QuantiseF8(w), 1 / 27),
}


@everywhere
@pytest.mark.parametrize("kind", PACKERS)
def test_packers(std, kind):
    (pack, tolerance), w = PACKERS[kind], scattered(floats(150, 21, dtype="BF16"))
    w[:, 3] = 0
    errors = (decoded(*pack(std, w), 150) - exact(w)).abs()
    assert errors.max() <= tolerance * exact(w).abs().max() and not errors[:, 3].any()


def check_linear(std, kind, m, k, n, dtype, arrange=np.asarray):
    x, w = arrange(floats(m, k, dtype=dtype)), floats(n, k, dtype="BF16", seed=1).T
    bias, residual = floats(n, dtype=dtype, seed=2), floats(m, n, dtype=dtype, seed=3)
    codes, scales = PACKERS[kind][0](std, w)
    expected = (exact(x) @ decoded(codes, scales, k) + exact(bias)).relu() + exact(residual)
    given = x, arrange(codes), arrange(scales), bias, tb.std.Relu, residual
    assert_close(std.QuantisedLinear(*given), expected, dtype)


@compiled
@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize(("m", "k", "n", "dtype"), [(1, 576, 300, "F32"), (70, 333, 135, "BF16")])
def test_linear(std, kind, m, k, n, dtype):
    check_linear(std, kind, m, k, n, dtype)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize(
    "case", [(5, 4500, 72, "F16"), (600, 256, 3000, "BF16"), (3, 130, 9, "F64")]
)
def test_linear_in_other_tiles(std, kind, case):
    check_linear(std, kind, *case)


@pytest.mark.slow
@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    ("kind", "m", "dtype"),
    [("I4", 1, "F32"), ("I4 by 32", 40, "BF16"), ("F8", 20, "BF16")],
)
def test_linear_on_tensor_cores(std, kind, m, dtype):
    check_linear(std, kind, m, 200, 48, dtype)


@pytest.mark.devices("reference", "gpu")
@pytest.mark.parametrize("kind", PACKERS)
def test_linear_of_scattered_and_empty_arrays(std, kind):
    check_linear(std, kind, 3, 140, 9, "F32", scattered)
    for m, k, n in ((0, 5, 3), (2, 0, 3), (2, 5, 0)):
        packed = PACKERS[kind][0](std, floats(k, n))
        assert_close(std.QuantisedLinear(floats(m, k), *packed), np.zeros((m, n)), "F32")


@everywhere
def test_a_product_of_two_scaled_factors(std):
    x, w = floats(20, 300, dtype="BF16"), floats(300, 136, dtype="BF16", seed=1)
    x[3] *= 1000
    (a, a_scales), b = std.QuantiseRowsF8(x), std.QuantiseF8(w)
    left = exact(a) * exact(a_scales).repeat_interleave(128, 1)[:, :300]
    assert ((left - exact(x)).abs().amax(1) <= exact(x).abs().amax(1) / 27).all()
    actual, expected = std.ScaledMatMul(a, a_scales, *b), left @ decoded(*b, 300)
    actual[3], expected[3] = actual[3] / 1024, expected[3] / 1024
    assert_close(actual, expected, "BF16")
