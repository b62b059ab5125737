"""The library and the example programs agree with F64 over the whole range of each type."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.kernels.helpers import NAMES, TYPES, assert_equal, floats
from tests.stdlib.helpers import compiled, everywhere, exact

PROGRAMS = Path(__file__).parents[2] / "programs"
LONG = np.longdouble  # its range holds the squares of F64
WIDE = 16391  # too long for one tile

# The other devices are slow, so each takes some of the cases.
CASES = [
    pytest.param(device, dtype, width, marks=pytest.mark.gpu if device == "gpu" else ())
    for dtype, width, others in [
        ("F32", 100, ["reference", "sm_90a"]),
        ("BF16", 768, ["reference", "sm_80"]),
        ("F16", 37, ["reference"]),
        ("F64", 5, ["reference"]),
        ("F8E4M3", 5, ["reference", "sm_90a"]),
        ("F32", WIDE, []),
        ("F8E4M3", WIDE, []),
    ]
    for device in ("cpu", "gpu", *others)
]
each_case = pytest.mark.parametrize(("device", "dtype", "width"), CASES, indirect=["device"])


def spread_rows(dtype, count, width, seed=0):
    """Each has a scale and a shift of its own. The first four are the extremes."""
    info, random = ml_dtypes.finfo(TYPES[dtype]), np.random.default_rng([seed, width])
    least, most = LONG(float(info.tiny)), LONG(float(info.max))
    scales, shifts = least * (most / least) ** random.random((2, count, 1))
    shifts *= random.choice([-1, 0, 1], (count, 1))
    scales = np.where(random.random((count, 1)) < 0.3, shifts * 4 * float(info.eps), scales)
    scales[:4, 0], shifts[:4, 0] = [most, 0, 0, least * 64], [0, -most, most / 3, 0]
    rows = random.standard_normal((count, width)) * scales + shifts
    return np.clip(rows, -most, most).astype(np.float64).astype(TYPES[dtype])


def assert_rounded(actual, expected, unit=1.0):
    """To a few roundings of the result's type, on a result whose usual size is `unit`."""
    __tracebackhide__ = True
    step = float(ml_dtypes.finfo(actual.dtype).eps)
    tolerance = max(step, 1e-12 if actual.dtype == np.float64 else 2e-5)
    with np.errstate(over="ignore"):
        rounded = expected.astype(np.float64)
        if NAMES[actual.dtype] == "F8E4M3":
            rounded = np.clip(rounded, -448, 448)
        rounded = rounded.astype(actual.dtype)
    assert_equal(actual, rounded, tolerance, tolerance * unit)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def normalised(x, eps, centred):
    x = x.astype(np.float64).astype(LONG)
    if centred:
        x = x - x[:, :1]
        x = x - x.mean(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


@each_case
def test_softmax_and_its_relatives(std, dtype, width):
    x = spread_rows(dtype, 6 if width == WIDE else 16, width)
    if dtype != "F8E4M3":
        x[-1, : width - 2] = -np.inf
    expected = log_softmax(x.astype(np.float64).astype(LONG))
    assert_rounded(std.Softmax(x), np.exp(expected), 1 / width)
    assert_rounded(std.LogSoftmax(x), expected)
    assert_rounded(std.CrossEntropy(x, np.full(len(x), width - 1)), -expected[:, -1])


@each_case
def test_norms(std, dtype, width):
    x, ones = spread_rows(dtype, 6 if width == WIDE else 16, width), np.ones(width, TYPES[dtype])
    for eps in (1e-5, 0.0):
        assert_rounded(std.LayerNorm(x, ones, ones, eps), normalised(x, eps, True) + 1)
        assert_rounded(std.RmsNorm(x, ones, eps), normalised(x, eps, False))


@pytest.mark.devices("reference", "cpu", "gpu")
@pytest.mark.parametrize("width", [100, pytest.param(WIDE, marks=pytest.mark.slow)])
def test_rms_norm_of_rows_that_are_not_finite(std, width):
    x, ones = floats(5, width), np.ones(width, np.float32)
    x[0, 3], x[1, :2], x[2, 5], x[3, :2] = np.inf, (-np.inf, 3e38), np.nan, (np.inf, np.nan)
    expected = torch.rms_norm(exact(x), [width], eps=1e-5).numpy()
    assert_rounded(std.RmsNorm(x, ones), expected)
    assert_rounded(std.RmsNorm(x, ones, Residual=np.zeros_like(x))[0], expected)


@everywhere
def test_adamw_recovers_from_a_huge_gradient(std):
    weights = np.float32([1, 1, 1, 1, 1, np.inf, 3e38])
    first, second, peer = np.zeros_like(weights), np.zeros_like(weights), torch.tensor(weights)
    optimiser = torch.optim.AdamW([peer], 0.1)
    for step, gradient in enumerate(np.float32([[1e20, -3e19, 1e30, 1e-30, 0, 1, 1], [1] * 7]), 1):
        peer.grad = torch.tensor(gradient)
        optimiser.step()
        std.AdamW(weights, gradient, first, second, step, 0.1)
        assert_equal(weights, peer.numpy(), 1e-5)


@everywhere
def test_the_example_programs_rows(device):
    rows, ones = tb.load(PROGRAMS / "rows.tbas", device), np.ones(768, np.float32)
    x = spread_rows("F32", 12, 768)
    x[4] = 10000.1
    assert_rounded(rows.RowSoftmax(x), np.exp(log_softmax(x.astype(LONG))), 1 / 768)
    assert_rounded(rows.RowNorm(x, ones, 0 * ones), normalised(x, 1e-5, True))


@pytest.mark.devices("reference")
def test_the_other_examples_at_the_ends(device):
    swiglu, ones = tb.load(PROGRAMS / "python/swiglu.tbas", device), np.ones(2, np.float32)
    gate = np.float32([-np.inf, np.inf])
    assert_equal(swiglu.Forward(gate, ones), np.float32([0, np.inf]))
    assert_equal(np.stack(swiglu.Backward(gate, ones, ones)), np.float32([[0, 1], [0, np.inf]]))


@everywhere
@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_attention(std, device, dtype):
    """Scores are exact, since a rounding of one that is huge would change any answer."""
    random, most = np.random.default_rng(1), {"F16": 65504, "BF16": 2e36}[dtype]
    q, k = (random.integers(-3, 4, (1, 3, n, 16)).astype(float) for n in (16, 150))
    v = random.uniform(-1, 1, k.shape) * most
    top = 14 if dtype == "F16" else 58
    q[:, :2] *= 2.0 ** random.integers(-4, top, (2, 16, 1))
    k[:, 1] *= 2.0**top
    q[:, 2, :, 0], k[:, 2, :140, 0] = 1, -np.inf  # more than a whole tile of keys
    q, k, v = (x.astype(TYPES[dtype]) for x in (q, k, v))
    scores = np.einsum("bhsd,bhtd->bhst", np.float64(q), np.float64(k)) / 4
    expected = np.exp(log_softmax(scores)) @ np.float64(v)
    assert_rounded(std.Attention(q, k, v), expected, most)
    if dtype == "F16":
        attend = tb.load(PROGRAMS / "attention.tbas", device).Attend
        assert_rounded(attend(q, k, v), expected, most)


@compiled
def test_activations_at_the_ends(std):
    x = np.float32([-np.inf, -3e38, -100, 3e38, np.inf, np.nan])
    for function in (tb.std.Gelu, tb.std.Silu):
        assert_equal(std.Map(x, function), np.maximum(x, 0), atol=1e-30)
        assert_equal(function(x), np.maximum(x, 0), atol=1e-30)
        assert function(-np.inf) == 0
    for function in (tb.std.Gelu, tb.std.Silu, tb.std.Sigmoid):
        assert_equal(function(np.uint32([1, 200])), function(np.float32([1, 200])), 1e-6)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("one", "other", "wider"),
    [
        (np.uint8(200), np.int32(1000), "I32"),
        (np.uint8(200), np.int8(100), "I32"),
        (np.float16(1), np.float32(1e6), "F32"),
        (np.float16(1), np.int32(100000), "F32"),
        (np.float16(0.5), ml_dtypes.bfloat16(2**20), "F32"),
        (np.float32(1), np.float64(1e-12), "F64"),
    ],
)
def test_add_gives_the_wider_type(std, one, other, wider):
    for a, b in ((one, other), (other, one)):
        result = std.Add(np.full(2, a), np.full(2, b))
        assert (NAMES[result.dtype], result[0]) == (wider, float(a) + float(b))


@compiled
def test_sums_of_integers_have_64_bits(std):
    x = np.full(20000, 2**30, np.int32)
    assert std.SumAll(x)[0] == 20000 * 2**30
    assert_equal(std.PrefixSum(x), np.cumsum(x, dtype=np.int64))
    assert_equal(std.PrefixSum(x[:9]), np.cumsum(x[:9], dtype=np.int64))


@compiled
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(("number", "length"), [(np.int16(-30000), 9), (np.uint8(255), 40000)])
def test_products_of_narrow_integers_do_not_wrap(std, rows, number, length):
    a, b = np.full((rows, length), number), np.full((length, 2), number)
    expected = np.int64(a) @ np.int64(b)
    assert_equal(std.MatMul(a, b), expected)
    assert_equal(std.Linear(a[:, :1], b[:1], np.full(2, 2**40)), expected // length + 2**40)


@compiled
def test_other_mixed_types(std):
    q, v = floats(1, 1, 1, 16, dtype="F16"), np.full((1, 1, 1, 16), 100001)
    assert_equal(std.Attention(q, q, v), v, rtol=1e-6)  # F16 would overflow
    assert_equal(std.Attention(q, q, np.float32(v)), v, rtol=1e-6)
    loss = std.CrossEntropy(np.int32([[1700000000, 1700000001]]), np.array([0]))
    assert_equal(loss, [np.log(1 + np.e)], 1e-6)
