"""Every function and cast against NumPy, on random bits and on the awkward values."""

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.cpu.kernels import run_elementwise
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.functions import FUNCTIONS, apply

AWKWARD_FLOATS = [0, 1, 2, 3, 0.5, 2.5, 127.5, np.inf, np.nan, 1e-40, 87, 88.7, 89.3, 709.7, 710.3]
AWKWARD_FLOATS += [448, 464, 57344, 61440, 65519.9, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
AWKWARD_FLOATS += [1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-11 + 2.0**-40, 2.0**-25, 2.0**-10, np.pi / 2]
AWKWARD_INTEGERS = [0, 1, -1, 2, 7, -7, 31, 32, 63, 64, -(2**31), -(2**63), 2**40 + 2**32 + 1]
APPROXIMATE = {"exp", "exp2", "log", "log2", "pow", "sin", "cos", "tan", "atan", "atan2"}
APPROXIMATE |= {"sinh", "cosh", "tanh", "erf"}
APPROXIMATE |= {"erfc", "expm1", "log1p", "log10", "asin", "acos", "hypot"}


def samples(dtype, rng, count=4000):
    if dtype is BOOL:
        return rng.random(count) < 0.5
    bits = rng.integers(0, 256, count * dtype.size, np.uint8).view(dtype.numpy)
    if dtype.is_integer:
        short = bits >> rng.integers(0, dtype.bits, count).astype(dtype.numpy)
        return np.concatenate(
            [bits, short, rng.choice(AWKWARD_INTEGERS, count).astype(dtype.numpy)]
        )
    awkward = rng.choice(AWKWARD_FLOATS, count) * rng.choice([-1, 1], count)
    spread = rng.standard_normal(count) * np.exp(rng.uniform(-12, 14, count))
    values = np.concatenate([awkward, spread, rng.uniform(-5, 5, count)])
    return np.concatenate([bits, cast(values, dtype)])


def assert_same(got, wanted):
    if wanted.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"select"}))
def test_function_of_tiles(cpu, name):
    check_function(cpu, name, (35,))


@pytest.mark.parametrize("name", sorted(APPROXIMATE | {"floordiv", "mod", "shl", "shr", "round"}))
def test_function_of_scalars(name):
    check_function(CpuDevice(), name, ())


def check_function(cpu, name, tile):
    function, rng = FUNCTIONS[name], np.random.default_rng(1)
    for dtype in sorted(function.accepts, key=str):
        operands = [samples(dtype, rng) for _ in range(function.arity)]
        result = BOOL if function.gives_bool else dtype
        got = run_elementwise(cpu, lambda b, *x: b.map(name, *x), operands, result, tile)
        wanted = apply(name, *operands)
        if name in APPROXIMATE:  # a result that would be subnormal may be 0
            relative, smallest = {F32: (1e-6, 1e-38), F64: (2e-14, 2e-308)}[dtype]
            np.testing.assert_allclose(got, wanted, rtol=relative, atol=smallest)
        else:
            assert_same(got, wanted)


@pytest.mark.parametrize("name", ["sin", "tan", "expm1", "log1p"])
def test_a_zero_keeps_its_sign(cpu, name):
    for dtype in (F32, F64):
        zeros = np.tile(np.array([0.0, -0.0], dtype.numpy), 8)
        got = run_elementwise(cpu, lambda b, x: b.map(name, x), [zeros], dtype, (16,))
        assert got.tobytes() == zeros.tobytes()


@pytest.mark.parametrize("source", DType)
def test_casts(cpu, source):
    values = samples(source, np.random.default_rng(2))
    if source.is_float and source.is_narrow:
        values = np.arange(1 << source.bits).astype(f"u{source.size}").view(source.numpy)
    for target in DType:
        # The narrow floats go by way of F32, and the narrow integers differ only in size.
        if {source, target} & {F32, F64, I64}:
            got = run_elementwise(cpu, lambda b, x, to=target: b.cast(x, to), [values], target)
            assert_same(got, cast(values, target))


@pytest.mark.parametrize(
    ("name", "x", "wanted"),
    [("exp", 0, 1), ("exp", -np.inf, 0), ("exp2", 10, 1024), ("log", 1, 0), ("log2", 4096, 12)],
)
def test_round_results_are_exact(cpu, name, x, wanted):
    for dtype in (F32, F64):
        operand = np.full(9, x, dtype.numpy)
        assert (run_elementwise(cpu, lambda b, t: b.map(name, t), [operand], dtype) == wanted).all()


@pytest.mark.parametrize(("dtype", "limit"), [(F32, 2**24), (F64, 2**53)])
def test_powers_of_integers_are_exact_and_so_are_their_logarithms(cpu, dtype, limit):
    pairs = [(x, y) for x in range(-40, 3000) for y in range(54) if abs(x**y) < limit]
    operands = list(np.array(pairs, dtype.numpy).T.copy())
    got = run_elementwise(cpu, lambda b, *x: b.map("pow", *x), operands, dtype)
    assert got.tolist() == [x**y for x, y in pairs]
    tens = np.array([10**y for y in range(11)], dtype.numpy)
    assert run_elementwise(cpu, lambda b, x: b.map("log10", x), [tens], dtype).tolist() == [
        *range(11)
    ]


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "pow", "mod"])
def test_vectors_with_no_lane_for_the_slow_path(cpu, name):
    rng = np.random.default_rng(3)
    x = np.concatenate([np.arange(1, 600_000, 7) * (np.pi / 2), rng.uniform(0.5, 2, 9000)])
    operands = [x, rng.uniform(-700, 700, len(x)) / np.log(x)][: FUNCTIONS[name].arity]
    got = run_elementwise(cpu, lambda b, *x: b.map(name, *x), operands, F64)
    np.testing.assert_allclose(got, apply(name, *operands), rtol=2e-14 * (name != "mod"))


@pytest.mark.parametrize("dtype", [I64, DType.I32, DType.U32])
def test_a_divisor_that_all_lanes_share(cpu, dtype):
    source = """
    KERNEL Divide(X(N), D(1), OUT Q(N), OUT R(N))
      TILE X(24), Q(24), R(24)
      Q(BID) = X(BID) \\ D[0] : R(BID) = X(BID) MOD D[0]
    END KERNEL"""
    divide, x = tb.compile(source, device=cpu).Divide, samples(dtype, np.random.default_rng(4), 99)
    for divisor in np.array([1, 2, 64, 2**30, 2**31, 3, 96, -4]).astype(dtype.numpy):
        np.testing.assert_array_equal(divide(x, np.array([divisor])), np.divmod(x, divisor))
