import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import TYPES, assert_equal, floats, integers, is_float
from tests.stdlib.helpers import assert_close, compiled, exact, scattered

quick = pytest.mark.devices("reference", "gpu")
slow = pytest.mark.slow


def awkward(shape, dtype):
    """With many ties, and every odd value that a float has."""
    x = integers(*shape, low=-200, high=200, dtype=dtype)
    if is_float(x.dtype):
        x[..., 5::400], x[..., 9::3], x[..., 7::90], x[..., 4::50] = np.nan, -np.inf, np.inf, -0.0
        x[..., 8::700] = -np.nan
    return x


def check(result, x, descending, k=None):
    values, places = result
    order = exact(x).sort(dim=-1, descending=descending, stable=True).indices[..., :k].numpy()
    assert_close(places, order, "I64")
    assert values.dtype == x.dtype
    assert values.tobytes() == np.take_along_axis(x, order, -1).tobytes()


@slow
@quick
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(std, dtype):
    x = awkward((2, 30), dtype)
    x = x // 2**12 * 2**12 if dtype == "U64" else x  # which float64 holds
    check(std.Sorted(x), x, False)
    if dtype != "BOOL":
        check(std.TopK(x, 29), x, True, 29)


@pytest.mark.devices("reference")
def test_the_ends_of_64_bits(std):
    for dtype in (np.int64, np.uint64):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        x = np.array([most, least + 1, most - 1, least, most], dtype)
        assert_equal(std.Sorted(x)[1], [3, 1, 2, 0, 4])
        assert_equal(std.TopK(x, 5)[1], [0, 4, 2, 1, 3])


@slow
@quick
@pytest.mark.parametrize(
    ("shape", "descending", "dtype"),
    [
        ((2, 37, 5), True, "F32"),
        ((0, 5), False, "F32"),
        ((3, 0), False, "F32"),
        ((1,), False, "F64"),
        ((4200,), True, "F16"),
    ],
    ids=str,
)
def test_sorted(std, shape, descending, dtype):
    x = awkward(shape, dtype)
    check(std.Sorted(x, descending), x, descending)


@compiled
def test_long_rows_in_any_order(std):
    for x in (
        awkward((9000,), "F32"),
        np.arange(9000.0),
        -np.arange(9000.0),
        np.full(9000, np.nan),
    ):
        check(std.Sorted(np.float32(x)), np.float32(x), False)


@slow
@quick
@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((0, 5), 2, "F32"),
        ((2, 3, 1000), 7, "F16"),
        ((3, 0), 0, "F32"),
        ((2, 2001), 0, "F16"),
        ((2, 1000), 1000, "F16"),
        ((2, 70001), 300, "I32"),
        ((1, 140_001), 300, "F32"),  # a tournament of groups
    ],
    ids=str,
)
def test_top_k(std, shape, k, dtype):
    x = awkward(shape, dtype)
    check(std.TopK(x, k), x, True, k)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 4096), "BF16"), ((2, 20481), "F32"), ((2, 8192), "I64"), ((300_001,), "F16")],
    ids=str,
)
def test_many_tiles(std, shape, dtype):
    x = awkward(shape, dtype)
    check(std.Sorted(x), x, False)
    check(std.TopK(x, 4000), x, True, 4000)


@pytest.mark.devices("gpu")
def test_a_large_k_of_a_far_longer_row(std):
    x = awkward((1, 800_001), "F16")
    check(std.TopK(x, 3000), x, True, 3000)


@pytest.mark.devices("reference", "cpu", "gpu")
def test_top_k_with_far_more_candidates_than_usual(std):
    places = np.arange(20_000)
    x = np.float32([0 * places, places * (places % 512 < 100), np.full(20_000, -np.inf)])
    check(std.TopK(x, 200), x, True, 200)


@quick
@pytest.mark.parametrize("dtype", ["F32", "F8E4M3", "I8", "U16"])
def test_the_overhang_of_a_group_never_wins(std, dtype):
    least = {"F32": -np.inf, "F8E4M3": -448, "I8": -128, "U16": 0}[dtype]
    x = np.full((1, 1001), least, TYPES[dtype])
    x[0, 500] = 1
    check(std.TopK(x, 9), x, True, 9)


@quick
def test_top_k_of_scattered_rows(std):
    x = scattered(floats(1, 1030))
    check(std.TopK(x, 3), x, True, 3)
    with pytest.raises(tb.TileBasicError, match="between 0 and the width of a row, 1030"):
        std.TopK(x, 1031)


@pytest.mark.devices("gpu")
def test_a_scattered_long_row(std):
    x = scattered(floats(1, 4300, dtype="F16"))
    check(std.Sorted(x), x, False)
