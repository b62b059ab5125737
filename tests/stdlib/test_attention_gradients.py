"""The rules of Attention and PackedAttention, against torch's gradients of the formula."""

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.kernels.helpers import floats
from tests.stdlib.attending import attention, inputs
from tests.stdlib.helpers import assert_close, exact, scattered

quick = pytest.mark.devices("reference", "gpu")
slow = pytest.mark.slow
SIZES = (2, 4, 2, 70, 90, 8, 5)
OPTIONS = [
    {},
    {"Causal": True},
    {"Window": 20, "Cap": 2, "Scale": 0.5},
    {"Causal": True, "Window": 9},
]


def compare(found, formula, arrays, grad, dtype):
    leaves = [exact(x).requires_grad_() for x in arrays]
    wanted = torch.autograd.grad(formula(*leaves), leaves, exact(grad))
    for ours, theirs in zip(found, wanted, strict=True):
        if dtype == "F64":
            assert_close(ours, theirs, dtype)
        else:
            assert (exact(ours) - theirs).norm() <= 1e-2 * theirs.norm()


def check(std, sizes, dtype="F64", arrange=np.asarray, Bias=None, **options):
    arrays = list(map(arrange, inputs(sizes, dtype)))
    grad = arrange(floats(*sizes[:2], sizes[3], sizes[-1], dtype=dtype, seed=5))
    found = std.Attention.backward(grad, *arrays, Bias=Bias, **options)
    is_mask = Bias is not None and Bias.dtype == bool

    def formula(q, k, v, bias=None):
        return attention(q, k, v, Bias=torch.from_numpy(Bias) if is_mask else bias, **options)

    compare(found, formula, arrays + [Bias] * (Bias is not None and not is_mask), grad, dtype)


@quick
@pytest.mark.parametrize("options", OPTIONS[2:], ids=str)
def test_options(std, options):
    check(std, SIZES, **options)


@slow
@quick
@pytest.mark.parametrize("shape", [(2, 1, 1, 90), (4, 70, 90)], ids=str)
def test_a_bias_has_a_gradient(std, shape):
    check(std, SIZES, Bias=floats(*shape, dtype="F64"), Cap=3)


@slow
@quick
def test_a_mask_that_leaves_a_query_no_keys(std):
    mask = floats(70, 90) > 0
    mask[3] = False
    check(std, SIZES, Bias=mask)


@slow
@quick
@pytest.mark.parametrize("sizes", [(1, 1, 1, 90, 3, 4), (1, 1, 1, 0, 3, 4)], ids=str)
def test_odd_sizes_and_strides(std, sizes):
    check(std, sizes, arrange=scattered, Window=50)


@slow
@pytest.mark.devices("sm_90a", "gpu")
def test_narrow_types(std):
    check(std, (1, 2, 1, 70, 90, 32), "F16", Bias=floats(70, 90, dtype="F16"), Causal=True)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("depth", [64, 96, 128, 256])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_many_blocks(std, depth, options):
    check(std, (4, 8, 4, 700, 777, depth), "BF16", **options)


def check_packed(std, lengths, keys, depth=8, dtype="F64", **options):
    """Three rows of NaN follow the last sequence, and get zeros."""
    starts, key_starts = np.cumsum([0, *lengths]), np.cumsum([0, *keys])
    q, grad = floats(2, starts[-1] + 3, 4, depth, dtype=dtype)
    k, v = floats(2, key_starts[-1] + 3, 2, depth, dtype=dtype, seed=1)
    q[-3:] = k[-3:] = v[-3:] = grad[-3:] = np.nan

    def formula(*arrays):
        sides = zip(arrays, (lengths, keys, keys), strict=True)
        parts = zip(*(x[:-3].transpose(0, 1).split(n, 1) for x, n in sides), strict=True)
        return torch.cat([attention(*part, **options) for part in parts], 1).transpose(0, 1)

    given = options | ({} if keys == lengths else {"KeyStarts": key_starts})
    found = std.PackedAttention.backward(grad, q, k, v, starts, **given)
    compare(found, formula, (q, k, v), grad[:-3], dtype)


@slow
@quick
def test_packed(std):
    check_packed(std, [1, 0, 70], [1, 0, 70], Causal=True)
    check_packed(std, [9, 5, 0], [70, 0, 4], **OPTIONS[2])


@pytest.mark.devices("gpu")
def test_packed_narrow_types(std):
    check_packed(std, [70, 3], [70, 3], 32, "F16", Causal=True)


@pytest.mark.devices("gpu")
def test_many_packed_blocks(std):
    check_packed(std, [900, 1, 333, 2048], [900, 1, 333, 2048], 128, "BF16", Causal=True)


@slow
def test_gradcheck_and_the_gradient_of_a_sum():
    q, k, v = (exact(x).requires_grad_() for x in inputs((1, 4, 2, 37, 133, 6, 5), "F64"))
    bias = exact(floats(4, 1, 133)).requires_grad_()
    options = {"Causal": True, "Scale": 0.4, "Window": 70, "Cap": 2.0}

    def ours(q, k, v, bias):
        return tb.std.Attention(q, k, v, Bias=bias, **options)

    assert torch.autograd.gradcheck(ours, (q, k, v, bias), fast_mode=True, nondet_tol=1e-12)
    sums = ours(q, k, v, bias).sum(), attention(q, k, v, Bias=bias, **options).sum()
    torch.testing.assert_close(*(torch.autograd.grad(total, (q, v)) for total in sums))
