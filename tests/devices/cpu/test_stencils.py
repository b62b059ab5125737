"""Rows read in place, merged blocks, split loops and narrowed integers, against the reference.

Every array touches a page that ends the process if it is read.
"""

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.cpu import random_stencils
from tests.random_kernels.arrays import fenced
from tilebasic.devices.cpu.device import CpuDevice

STENCILS = {
    "a box": "SHIFTED(X(i, j), -1, 0) + SHIFTED(X(i, j), 1, -1) + SHIFTED(X(i, j), 0, 2)",
    "far and at run time": "SHIFTED(X(i, j), d, -70) + SHIFTED(X(i, j), 0, d)",
    "positions": "SHIFTED(X(i, j), 0, 1) + (j * 24 + ARANGE(24)) MOD 3 + SUM(X[i, 0 TO 7])",
    "the cut": "SHIFTED(X(i, j), 0, 1) + ARANGE(24) + j",
    "a kept tile": "MAX(MIN(SHIFTED(X(i, j), 1, 1), X(i, j)) ALONG 0) + SHIFTED(X(i, j), 0, -1)",
    "steps": "X[COLUMN(i * 8 + 2 * ARANGE(4)), j * 48 + 2 * ARANGE(24) - 1] + X[i, 9 - ARANGE(24)]",
    "own indices": "X[COLUMN((i * 4 + ARANGE(4) + H - 1) MOD H), ABS(j * 24 + ARANGE(24) - 2)]",
}
SHAPES = [(9, 101), (3, 7), (2, 33)]


def guarded(array, side):
    order = "F" if np.isfortran(array) else "C"
    copy = fenced(array.size, array.dtype, side).reshape(array.shape, order=order)
    copy[...] = array
    return copy


def agree(source, cpu, *calls):
    """Each call is a list of arguments, of which the arrays are compared afterwards."""
    kernels = [tb.compile(source, device=device).K for device in (cpu, "reference")]
    for place, args in enumerate(calls):
        results = []
        for kernel in kernels:
            side = ("before", "after")[place % 2]
            copies = {id(x): guarded(x, side) for x in args if isinstance(x, np.ndarray)}
            try:
                kernel(*(copies.get(id(x), x) for x in args))
                results.append([x.tolist() for x in copies.values()])
            except tb.TileBasicError as error:
                results.append(str(error))
        assert results[0] == results[1], args


def numbers(shape, dtype):
    return np.random.default_rng(shape).integers(0, 80, shape).astype(dtype)


def stencil_agrees(name, pad, dtype, cpu):
    source = f"""KERNEL K(X(H, W), OUT Y(H, W), d)
      TILE X(4, 24) PAD {pad}, Y(4, 24) : i = BID(0) : j = BID(1)
      Y(i, j) = {STENCILS[name]}
    END KERNEL"""
    arrays = [numbers(shape, dtype) for shape in SHAPES for _ in range(2)]
    agree(source, cpu, *([x, np.zeros_like(x), -3] for x in arrays))


@pytest.mark.parametrize(("place", "name"), list(enumerate(STENCILS)))
def test_a_stencil(place, name):
    pad, dtype = ["5", '"wrap"', '"reflect"'][place % 3], [np.uint8, np.float64][place % 2]
    stencil_agrees(name, pad, dtype, CpuDevice(threads=2))


@pytest.mark.slow
@pytest.mark.parametrize("name", STENCILS)
@pytest.mark.parametrize(("pad", "dtype"), [("5", "f8"), ('"wrap"', "u1"), ('"clamp"', "i2")])
def test_a_stencil_with_each_width_of_vector(cpu, name, pad, dtype):
    stencil_agrees(name, pad, dtype, cpu)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_random_stencil(seed):
    random_stencils.check(seed, CpuDevice(threads=2))


FORMS = {
    "two fields, one in place": "Y(i, j) += v : Z(i, j) = v * SHIFTED(X(i, j), 0, 2)",
    "a total": "Y(i, j) = v : ATOMIC_ADD(R[0], SUM(WHERE(INSIDE(Y(i, j)), v, 0)))",
    "a total of the overhang too": "Y(i, j) = v : ATOMIC_ADD(R[0], SUM(v))",
    "folds alone": "v = WHERE(c < W, v, 0) : ATOMIC_ADD(R[0], SUM(v)) : ATOMIC_MAX(R[1], MAX(v))",
    "a fold for each block": "R[BID] = MIN(WHERE(INSIDE(Y(i, j)), v, INF)) : Y(i, j) = v",
    "walls": "Y(i, j) = WHERE(c > 1 AND c < W - 1 AND COLUMN(i * 4 + ARANGE(4)) <> 0, v, c = 0)",
    "a window": """n = 0 : FOR a = -d TO d : FOR b = -d TO 1
        IF a <> b THEN v += SHIFTED(X(i, j), a, b) : n += 1
      NEXT : NEXT : Y(i, j) = v + n""",
    "slices in a loop": """t = X[i * 4 TO i * 4 + 3, j * 24 - 2 TO j * 24 + 25] ^ 2
      FOR b = 0 TO d + 2 : v += b * t[_, b TO b + 23] : NEXT : Y(i, j) = v""",
    "indices": """PAD Y = 0 : u = COLUMN(i * 4 + ARANGE(4))
      Y[u + 1, c - 2] = v + X[u, c] + X[0, c]""",
    "slices of a halo": """t = 2 * X[i * 4 - 1 TO i * 4 + 4, j * 24 - 1 TO j * 24 + 25]
      Y(i, j) = t[0 TO 3, 3 TO 26] - t[2 TO 5, 0 TO 23]""",
}


def form_agrees(name, pad, dtype, order, cpu):
    source = f"""KERNEL K(X(H, W), OUT Y(H, W), OUT Z(H, W), OUT R(99), d)
      TILE X(4, 24) PAD {pad}, Y(4, 24), Z(4, 24) : i = BID(0) : j = BID(1)
      c = j * 24 + ARANGE(24) : v = SHIFTED(X(i, j), -1, -1) + SHIFTED(X(i, j), 1, 1)
      {FORMS[name]}
    END KERNEL"""
    shapes = [(9, 101), (2, 1), (3, 7), (5, 9), (2, 33), (7, 49)]
    fields = [np.asarray(numbers(shape, dtype), order=order) for shape in shapes]
    agree(source, cpu, *([x, x + 1, x + 2, np.zeros(99), 2] for x in fields))


@pytest.mark.parametrize(("place", "name"), list(enumerate(FORMS)))
def test_a_form_of_stencil(place, name):
    form_agrees(name, ['"wrap"', "5"][place % 2], np.float64, "C", CpuDevice(threads=2))


@pytest.mark.slow
@pytest.mark.parametrize(("place", "name"), list(enumerate(FORMS)))
def test_a_form_of_stencil_on_column_major_arrays(place, name):
    form_agrees(name, ["0", '"clamp"'][place % 2], np.float32, "F", CpuDevice(threads=2))


def test_a_total_of_merged_blocks_neither_overflows_nor_drifts():
    source = """KERNEL K(X(H, W), OUT R(1))\nTILE X(4, 32) : GRID TILES(X)
    i = BID(0) : j = BID(1)\nATOMIC_ADD(R[0], SUM(X(i, j) + 99 * SHIFTED(X(i, j), 1, 0)))
    END KERNEL"""
    kernel = tb.compile(source, device=CpuDevice(threads=1)).K
    for x in (np.full((128, 4096), 60_000, np.uint16), np.full((128, 4096), 0.1, np.float32)):
        kernel(x, total := np.zeros(1, np.int64 if x.dtype.kind == "u" else np.float64))
        assert total[0] == pytest.approx(float(x[0, 0]) * 4096 * (128 + 99 * 127), rel=1e-5)


def test_a_float_total_of_integers_may_pass_the_largest_integer():
    source = """KERNEL K(X(H, W), OUT R(1) AS F64)\nTILE X(4, 32) PAD 0 : GRID TILES(X)
    ATOMIC_ADD(R[0], SUM(X(BID(0), BID(1)) + SHIFTED(X(BID(0), BID(1)), 1, 0)))\nEND KERNEL"""
    total = tb.compile(source, device=CpuDevice(threads=1)).K(np.full((8, 512), 2**54))
    assert total == 2.0**54 * 512 * (8 + 7)


def test_a_stencil_of_a_column_major_array_may_be_only_totalled():
    source = """KERNEL K(X(H, W), OUT R(1))\nTILE X(8, 32) PAD 1 : GRID TILES(X)
    ATOMIC_ADD(R[0], SUM(X(BID(0), BID(1)) * SHIFTED(X(BID(0), BID(1)), 1, 0)))\nEND KERNEL"""
    x = np.asfortranarray(np.arange(21 * 70).reshape(21, 70) % 7, np.float32)
    wide = np.pad(x, ((0, 4), (0, 26)), constant_values=1)
    assert tb.compile(source, device=CpuDevice(threads=1)).K(x) == (wide[:-1] * wide[1:]).sum()


def test_column_major_blocks_still_fail_in_order():
    source = """KERNEL K(X(H, W), OUT Y(H, W), d)\nTILE X(16, 16) PAD 0, Y(16, 16)
    ASSERT BID(1) < d\nY(BID(0), BID(1)) = SHIFTED(X(BID(0), BID(1)), 1, 0)\nEND KERNEL"""
    x = np.asfortranarray(numbers((40, 50), np.float32))
    agree(source, CpuDevice(threads=1), [x, x + 1, 2], [x, x + 1, 9])


@pytest.mark.parametrize("gap", [0, 16])
def test_a_large_result_that_may_go_around_the_cache(gap):
    source = """KERNEL K(X(H, W), OUT Y(H, W))\nTILE X(8, 64) PAD "wrap", Y(8, 64)
    i = BID(0) : j = BID(1) : a = SHIFTED(X(i, j), 1, -2) + SHIFTED(X(i, j), -1, 2)
    Y(i, j) = a - X(i, j) * SHIFTED(X(i, j), 0, 1)\nEND KERNEL"""
    size, memory = 2048 * 1026, numbers((2 * 2048 * 1026 + gap,), np.float64)
    x, y = memory[:size].reshape(2048, -1), memory[size + gap :].reshape(2048, -1)
    tb.compile(source, device=CpuDevice(threads=2)).K(x, y)
    around = np.roll(x, (-1, 2), (0, 1)) + np.roll(x, (1, -2), (0, 1))
    assert (y == around - x * np.roll(x, -1, 1)).all()


def test_more_blocks_than_are_merged_at_once():
    source = """KERNEL K(X(N), OUT Y(N))\nTILE X(100) PAD "wrap", Y(100)
    Y(BID) = SHIFTED(X(BID), -1) - SHIFTED(X(BID), 1)\nEND KERNEL"""
    x = numbers((300_001,), np.float64)
    actual = tb.compile(source, device=CpuDevice(threads=2)).K(x)
    assert (actual == np.roll(x, 1) - np.roll(x, -1)).all()


@pytest.mark.parametrize(
    "line",
    [
        "Y[_, 0 TO 20] = 2 * X[_, 0 TO 20] + 1",
        "Y[_, 1 TO 21] = X[_, 0 TO 20] + 1",
        "Y[_, -3 TO 17] = X[_, -3 TO 17] + X[0, -3 TO 17]",
        "t = X[_, 0 TO 20] : Y[_, 0 TO 20] = 7 : Y[_, 1 TO 21] = t",
    ],
)
def test_a_store_that_replaces_what_it_reads(cpu, line):
    source = f"KERNEL K(X(3, W), OUT Y(3, W))\nGRID 1 : PAD X = 1, Y = 0\n{line}\nEND KERNEL"
    arrays = [numbers((3, width), np.float32) for width in (23, 19, 3)]
    agree(source, cpu, *([x, x] for x in arrays))


LOOPS = [
    "Y[j] = X[j - 1] + X[2 * j] + X[N - 1 - j]",
    "Y[j] = X[MAX(j - 2, 0)] + X[(j + 1) MOD N] + X[(j + last) MOD N] + X[ABS(j - 3)]",
    "IF j = 0 OR j >= N - 2 THEN Y[j] = -1 ELSE Y[j] = X[j - 1] + X[j + 1]",
    "IF j > 0 AND j < N - 1 THEN Y[j] = X[j - 1] + X[j + 1] + X[j + 2]",
    "IF j < 2 OR j > N - 1 THEN s = 1 ELSE Y[j] = X[j - 2] + X[j + 1]",
    "Y[j + 1] = Y[j] + X[WHERE(j = 0, N - 1, j - 1)]",
    "s += X[j] * X[INT(X[j]) MOD 5] : Y[j] = s",
    "FOR d = -1 TO 1 : Y[j] += X[MIN(j + d, N - 1)] : NEXT",
    "Y[j] = X[j * 4611686018427387904 + j] + X[j + 9223372036854775800]",
]


@pytest.mark.parametrize("pads", ["", "PAD X = 3, Y = 0"])
@pytest.mark.parametrize("body", LOOPS)
def test_a_scalar_loop_and_its_first_error(body, pads):
    source = f"""KERNEL K(X(N), OUT Y(N), first, last)
      GRID 1 : s = 0.0 : {pads}
      FOR j = first TO last
        {body}
      NEXT
    END KERNEL"""
    x, ends = numbers((45,), np.float32), [(1, 21), (0, 44), (2, 50), (9, 3), (30, 30)]
    agree(source, CpuDevice(threads=1), *([x, np.zeros_like(x), *pair] for pair in ends))


@pytest.mark.parametrize(
    ("loop", "column", "pads"),
    [
        ("FOR b = j * 16 + 1 TO MIN(j * 16 + 16, W - 2)", "b", "PAD X = 3, Y = 0"),
        ("FOR b = 0 TO 15", "j * 16 + b", "PAD X = 3, Y = 0"),
        ("FOR b = 0 TO MIN(15, W - 3 - j * 16)", "j * 16 + b", "PAD X = 3, Y = 0"),
        ("FOR b = 0 TO MIN(15, H)", "j * 16 + b", "PAD X = 3, Y = 0"),
        ("FOR b = 0 TO 7", "j * 16 + b", "PAD X = 3, Y = 0"),
        ("FOR b = 0 TO 15", "j * 16 + b + 1", ""),
        ("FOR b = 0 TO 0", "j + 1", ""),
    ],
)
def test_blocks_of_single_elements(loop, column, pads):
    source = f"""KERNEL K(X(H, W), OUT Y(H, W), n)
      GRID H, n : i = BID(0) : j = BID(1) : {pads}
      {loop}
        c = {column} : Y[i, c] = X[i, c - 1] + 2 * X[i, c] + 3 * X[i, c + 1] + c
      NEXT
    END KERNEL"""
    x = numbers((3, 75), np.float32)
    agree(source, CpuDevice(threads=1), *([x, x * 0, n] for n in (1, 3, 4, 73, 80)))


def test_a_running_maximum_keeps_a_nan(cpu):
    source = """KERNEL K(X(M, N), OUT Y(M))\nGRID M : most = -INF
    FOR j = 0 TO N - 1 : most = MAX(most, X[BID, j]) : NEXT : Y[BID] = most\nEND KERNEL"""
    x = numbers((4, 77), np.float32)
    x[1, 40] = x[2, 76] = np.nan
    np.testing.assert_array_equal(tb.compile(source, device=cpu).K(x), x.max(1))


def test_merged_blocks_stop_at_a_tile_that_is_out_of_range():
    source = """KERNEL K(X(H, W), OUT Y(H, W), m, n)\nTILE X(2, 16) PAD 0, Y(2, 16) : GRID m, n
    Y(BID(0), BID(1)) = SHIFTED(X(BID(0), BID(1)), 1, 1)\nEND KERNEL"""
    x, grids = numbers((7, 50), np.float32), [(4, 4), (3, 2), (4, 5), (6, 4), (9, 9)]
    agree(source, CpuDevice(threads=1), *([x, x + 1, *grid] for grid in grids))


def test_an_error_in_an_unrolled_loop_names_its_line():
    source = """KERNEL K(X(N), OUT Y(N))\nGRID 1
    FOR d = 0 TO 2 : Y[d] = X[d] : NEXT
    FOR d = 0 TO 2 : Y[d] = X[d + 3] : NEXT\nEND KERNEL"""
    agree(source, CpuDevice(), [np.ones(5, np.float32), np.zeros(5, np.float32)])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16])
def test_narrowed_arithmetic_keeps_every_value(cpu, dtype):
    source = """KERNEL K(P(N), Q(N), OUT Y(6, N) AS I64)
      TILE P(64), Q(64), Y(64) : GRID TILES(P) : a = P(BID) : b = Q(BID)
      Y(0, BID) = (a + 2 * b + 3) \\ 5 : Y(1, BID) = ABS(a - b) MOD 7 + ((a - b) SHR 2)
      Y(2, BID) = WHERE(a + b > 200, a * b, -a) : Y(3, BID) = (a - b) \\ 3 + (a SHL 7)
      Y(4, BID) = (a > 3) + (b > 3) - (a = b) : Y(5, BID) = MIN(a + 1, b) XOR (a - 1)
    END KERNEL"""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low + 1, 0, 1, 5, 100, high - 1, high], dtype)
    agree(source, cpu, [np.repeat(values, 8), np.tile(values, 8), np.zeros((6, 64), np.int64)])


@pytest.mark.parametrize(
    "value",
    [
        "SORT(X[r, c] ALONG 2)[_, _, 2] + SORT(X[r, c] ALONG 2)[_, _, 5]",
        "SUM(X[r, c] * (n + 1) ALONG 2)[_, _, 0]",
        "ARGSORT(X[r, c] ALONG 2)[_, _, 1]",
    ],
)
def test_a_window_along_a_short_axis(value):
    source = f"""KERNEL K(X(H, W), OUT Y(H, W))
      TILE Y(2, 32) : PAD X = NAN : n = ARANGE(6)
      r = RESHAPE(BID(0) * 2 + ARANGE(2), 2, 1, 1) + n \\ 3
      c = CLAMP(RESHAPE(BID(1) * 32 + ARANGE(32), 1, 32, 1) + n MOD 3 - 1, 0, W - 1)
      v = {value} : Y(BID(0), BID(1)) = WHERE(v = v, v, -1)
    END KERNEL"""
    x = numbers((5, 41), np.float32) - 40
    agree(source, CpuDevice(), [x, np.zeros_like(x)])


@pytest.mark.slow
@pytest.mark.parametrize("pad", ["5", '"wrap"'])
def test_blocks_merge_along_two_axes(pad):
    source = f"""KERNEL K(X(D, H, W), OUT Y(D, H, W))
      TILE X(2, 4, 16) PAD {pad}, Y(2, 4, 16) : i = BID(0) : j = BID(1) : k = BID(2)
      v = SHIFTED(X(i, j, k), 1, -1, 0) - SHIFTED(X(i, j, k), 0, 1, -1)
      Y(i, j, k) = v + COLUMN(j * 4 + ARANGE(4))
    END KERNEL"""
    arrays = [numbers(shape, np.float32) for shape in [(3, 141, 19), (5, 7, 37)]]
    agree(source, CpuDevice(threads=2), *([x, np.zeros_like(x)] for x in arrays))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 100), "f8"), ((16, 1024), "f4"), ((3, 64), "i8")]
)
def test_sorted_rows(cpu, shape, dtype):
    source = f"""KERNEL K(X(M, N), OUT Y(M, N))\nTILE X{shape}, Y{shape}
    Y(BID, 0) = SORT(X(BID, 0) ALONG 1)\nEND KERNEL"""
    x = np.random.default_rng(0).normal(0, 99, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[:, :6] = np.nan, 0.0, np.inf, -0.0, -np.inf, np.nan
    actual = tb.compile(source, device=cpu).K(x)
    np.testing.assert_array_equal(actual, np.sort(x))
    assert np.signbit(actual).sum() == np.signbit(x).sum()


@pytest.mark.parametrize(
    ("pad", "value"),
    [
        ("5", "SHIFTED(X(i, j, 0), 1, -1, 0) + SHIFTED(X(i, j, 0), 0, 0, 1) * (ARANGE(3) + 1)"),
        ('"reflect"', "SHIFTED(X(i, j, 0), -1, 2, 0) + MAX(SHIFTED(X(i, j, 0), 0, -1, 0) ALONG 2)"),
        ('"wrap"', "SHIFTED(X(i, j, 0), 0, -2, 0) - SHIFTED(X(i, j, 0), 1, 1, 0)"),
    ],
)
def test_interleaved_pixels(pad, value):
    source = f"""KERNEL K(X(H, W, 3), OUT Y(H, W, 3))
      TILE X(2, 16, 3) PAD {pad}, Y(2, 16, 3) : i = BID(0) : j = BID(1)
      Y(i, j, 0) = {value}
    END KERNEL"""
    arrays = [numbers((3, width, 3), np.uint8) for width in (37, 3)]
    agree(source, CpuDevice(), *([x, np.zeros_like(x)] for x in arrays))


def test_pixels_that_are_not_packed_get_code_of_their_own():
    source = """KERNEL K(X(H, W, 3), OUT Y(H, W, 3) AS U8)\nTILE X(2, 16, 3), Y(2, 16, 3)
    Y(BID(0), BID(1), 0) = X(BID(0), BID(1), 0) + 1\nEND KERNEL"""
    kernel = tb.compile(source, device=CpuDevice()).K
    for channels in (3, 5, 3):
        x = numbers((3, 37, channels), np.uint8)[..., :3]
        assert (kernel(x) == x + 1).all()
