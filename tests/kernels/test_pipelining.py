"""Loops whose loads a GPU starts early, and operands that are not plain tiles."""

from itertools import pairwise

import numpy as np
import pytest

from tests.devices.gpu.scheduling import verifying
from tests.kernels.helpers import assert_equal, integers, kernel, one_emulator
from tilebasic.errors import TileBasicError


@pytest.fixture(autouse=True)
def verified():
    with verifying():
        yield


@pytest.fixture
def scale(request):
    """A real GPU gets more blocks than it has SMs, and loops that go round each ring."""
    return 12 if request.node.get_closest_marker("gpu") else 1


def small(*shape, dtype="F16", seed=0):
    return integers(*shape, low=-2, high=2, dtype=dtype, seed=seed)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def test_gathered_operands_and_a_row_of_scales(device, scale):
    source = """
    KERNEL Gathers(X(T, K), W(K, N), Pages(K), Rows(M), Gain(K \\ 32, N), OUT Y(M, N) AS F32)
      TILE Rows(64), Pages(32), Gain(32), Y(64, 32)
      PAD X = 0, W = 0, Pages = -1
      acc = 0
      FOR s = 0 TO TILES(Pages, 0) - 1
        left = X[Rows(BID(0)), s * 32 TO s * 32 + 31]
        acc += (left @ W[Pages(s), BID(1) * 32 TO BID(1) * 32 + 31]) * Gain(s, BID(1))
      NEXT
      Y(BID(0), BID(1)) = acc
    END KERNEL
    """
    m, n, k = 70 * scale, 32 * scale * scale, 96 * scale
    x, w, gain = small(50, k), small(k, n), small(n, k // 32, dtype="F32").T
    rows, pages = integers(m, low=-1, high=50), integers(k, low=0, high=k - 1)
    left = np.where(((rows >= 0) & (rows < 50))[:, None], x[rows % 50], 0)
    expected = product(left, w[pages] * gain.repeat(32, 0))
    assert_equal(kernel(source, device)(x, w, pages, rows, gain), expected)


@pytest.mark.parametrize("rows", [16, 32])
def test_packed_weights(device, scale, rows):
    source = f"""
    KERNEL Packed(X(M, K), Codes(K \\ 2, N), Scales(Runs, N), OUT Y(M, N) AS F32, CONST BM)
      HINT WARPS = {rows // 8}
      TILE X(BM, 16), Codes(16, 64), Scales(64), Y(BM, 64)
      acc = 0
      FOR r = 0 TO Runs - 1
        bytes = Codes(r, BID(1)) : scale = Scales(r, BID(1))
        acc = MMA(X(BID(0), 2 * r), F16(((bytes AND 15) - 8) * scale), acc)
        acc = MMA(X(BID(0), 2 * r + 1), F16(((bytes SHR 4) - 8) * scale), acc)
      NEXT
      Y(BID(0), BID(1)) = acc
    END KERNEL
    """
    m, n, runs = rows * scale - 3, 80 * scale, 3 * scale
    x, scales = small(m, 32 * runs), small(runs, n)
    levels = integers(runs, 2, 16, n, low=0, high=15, dtype="U8")
    codes = (levels[:, 0] | levels[:, 1] << 4).reshape(-1, n)
    weights = ((levels - 8.0) * scales[:, None, None]).reshape(-1, n)
    assert_equal(kernel(source, device)(x, codes, scales, BM=rows), product(x, weights))


@one_emulator
@pytest.mark.parametrize("orders", ["CF", "CC", "FC"])
def test_tf32_operands_round_to_the_nearest_even_in_any_order(device, scale, orders):
    source = """
    KERNEL Rounded(A(M, K), B(K, N), OUT C(M, N))
      TILE A(64, 32), B(32, 64), C(64, 64)
      acc = 0
      FOR s = 0 TO TILES(A, 1) - 1
        acc = MMA(TF32(A(BID(0), s)), TF32(B(s, BID(1))), acc)
      NEXT
      C(BID(0), BID(1)) = acc
    END KERNEL
    """
    n = 64 * scale
    # Multiples of 2 ** -12 between 1 and 2, so that a quarter of them are ties.
    x = 1 + integers(n, n, low=0, high=4095, dtype="F32") / 4096
    x[0, :2] = np.array([0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        rounded = np.round(x * 1024) / 1024
    eye, run = np.eye(n, dtype=np.float32), kernel(source, device)
    for a, b, spoilt in ((x, eye, np.s_[0]), (eye, x, np.s_[:, :2])):
        expected = rounded.copy()
        expected[spoilt] = np.nan
        assert_equal(
            run(*(np.asarray(y, order=o) for y, o in zip((a, b), orders, strict=True))), expected
        )


@one_emulator
@pytest.mark.parametrize("first", ["MAX(Edges[BID(0)], 0)", "Edges[BID(0)]"])
def test_views_whose_bounds_are_loaded(device, scale, first):
    source = f"""
    KERNEL Ragged(X(T, K), W(K, 32), Edges(E), OUT Y(T, 32) AS F32)
      GRID E - 1, 2
      PAD X = 0, Y = 0
      first = {first} : last = Edges[BID(0) + 1] - 1
      VIEW Mine = X[first TO last, _] : VIEW Result = Y[first TO last, _]
      TILE Mine(64, 64) PAD 0, Result(64, 32) PAD 0, W(64, 32)
      acc = 0
      FOR s = 0 TO TILES(W, 0) - 1
        acc = MMA(Mine(BID(1), s), W(s, 0), acc)
      NEXT
      Result(BID(1), 0) = acc + SUM(acc ALONG 0)
    END KERNEL
    """
    edges = np.cumsum([-5, *[70, 0, 9] * scale * scale]).astype(np.int32)
    x, w = small(edges[-1] - 2, 80 * scale), small(80 * scale, 32)
    plain, expected = product(x, w), np.zeros((len(x), 32))
    for start, end in zip(edges.clip(0 if "MAX" in first else -5), edges[1:], strict=False):
        for top in range(start, end, 64):
            part = slice(max(top, 0), min(top + 64, end))
            expected[part] = plain[part] + plain[part].sum(0)
    assert_equal(kernel(source, device)(x, w, edges), expected)


@one_emulator
@pytest.mark.parametrize("dtype", ["F32", "BF16"])
def test_tiles_that_a_loop_stores_and_adds(device, scale, dtype):
    source = f"""
    KERNEL Walk(A(M, 16), B(16, N), OUT C(M, N), OUT Total(61, N) AS {dtype})
      TILE A(64, 16), B(16, 32), C(64, 32), Total(64, 32)
      GRID TILES(A, 0)
      j = 0
      WHILE j < TILES(B, 1)
        result = A(BID, 0) @ B(0, j)
        C(BID, j) = result
        ATOMIC_ADD(Total(0, j), SGN(result))
        j += 1
      WEND
    END KERNEL
    """
    a, b = small(128 * scale * min(scale, 10), 16), small(16, 80 * scale)
    stored, total = kernel(source, device)(a, b)
    assert_equal(stored, product(a, b))
    assert_equal(total, np.sign(product(a, b)).reshape(-1, 64, b.shape[1]).sum(0)[:61])


@one_emulator
def test_a_patch_of_several_axes(device, scale):
    source = """
    KERNEL Patch(X(N, H, W, 32), F(3, 32, 32), OUT Y(N, H, W, 32) AS F32)
      TILE Y(4, 4, 4, 32)
      PAD X = 0
      i = BID(0) * 4 : top = BID(1) * 4 : acc = 0
      FOR s = 0 TO 2
        left = BID(2) * 4 + s - 1
        patch = X[i TO i + 3, top TO top + 3, left TO left + 3, _]
        acc = MMA(RESHAPE(patch, 64, 32), F[s, _, _], acc)
      NEXT
      Y(BID(0), BID(1), BID(2), 0) = RESHAPE(acc, 4, 4, 4, 32)
    END KERNEL
    """
    x, filters = small(3 * scale, 3 * scale, 6, 32), small(3, 32, 32)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    expected = sum(product(padded[:, :, s : s + 6], filters[s]) for s in range(3))
    assert_equal(kernel(source, device)(x, filters), expected)


@one_emulator
def test_loads_that_start_early_in_registers(device):
    source = """
    KERNEL Bag(Table(V, 256), Ids(N), Ends(E), OUT Y(E - 1, 256) AS F32)
      HINT STAGES = 2
      GRID E - 1
      acc = ZEROS(256) : at = Ends[BID] * 2
      FOR j = Ends[BID] TO Ends[BID + 1] - 1
        acc += Table[Ids[j], _] * Table[0, at MOD 256]
        at += 2
      NEXT
      Y[BID, _] = acc
    END KERNEL
    """
    table, ids = small(9, 256, dtype="BF16"), integers(7, low=0, high=8)
    ends, wide = np.array([0, 0, 1, 7, 7], np.int32), table.astype(np.float32)
    terms = wide[ids] * wide[0, :14:2, None]
    expected = [terms[a:b].sum(0) for a, b in pairwise(ends)]
    assert_equal(kernel(source, device)(table, ids, ends), expected)


@pytest.mark.devices("sm_90a", "gpu")
def test_a_failed_check_ends_a_while_whose_block_has_a_producer(device):
    source = """
    KERNEL Stuck(A(M, 16), B(16, 16), OUT C(M, 16) AS F32, OUT Flag(1) AS I32)
      TILE A(64, 16), C(64, 16)
      ASSERT BID(0) <> 1
      result = A(BID(0), 0) @ B[_, _]
      WHILE ATOMIC_ADD(Flag[0], 0) = 0 : WEND
      ASSERT Flag[0] = 1
      C(BID(0), 0) = result
    END KERNEL
    """
    with pytest.raises(TileBasicError, match=r"BID\(0\) <> 1"):
        kernel(source, device)(small(128, 16), small(16, 16))


@pytest.mark.parametrize("last", [0, 2, 99])
def test_a_loop_that_exits_early_has_loaded_ahead_in_vain(device, scale, last):
    source = """
    KERNEL Some(A(M, K), B(K, N), Gain(K), Last(1), OUT C(M, N) AS F32)
      TILE A(64, 16), B(16, 16), Gain(16), C(64, 16)
      acc = 0
      FOR s = 0 TO TILES(A, 1) - 1
        acc = MMA(A(BID(0), s), B(s, BID(1)), acc) + SUM(Gain(s))
        IF s = Last[0] THEN EXIT FOR
      NEXT
      C(BID(0), BID(1)) = acc - MAX(acc ALONG 0)
    END KERNEL
    """
    a, b, gain = small(64 * scale, 80), small(80, 16 * scale), small(80, dtype="F32")
    used = 16 * (last + 1)
    sums = (product(a[:, :used], b[:used]) + gain[:used].sum()).reshape(scale, 64, -1)
    expected = (sums - sums.max(1, keepdims=True)).reshape(64 * scale, -1)
    assert_equal(kernel(source, device)(a, b, gain, np.int32([last])), expected)


@pytest.mark.parametrize("step", [2, 3])
def test_a_patch_that_steps_from_before_its_array(device, scale, step):
    source = """
    KERNEL Strided(X(N, H, W, 16), F(3, 16, 16), OUT Y(N, Down, Across, 16) AS F32, CONST Gap)
      TILE Y(8, 8, 16), F(16, 16)
      PAD X = 0
      acc = 0
      FOR d = 0 TO 2
        top = BID(1) * 8 * Gap + d - 1 : left = BID(2) * 8 * Gap - d
        patch = X[BID(0), top TO top + 7 * Gap STEP Gap, left TO left + 7 * Gap STEP Gap, _]
        acc = MMA(RESHAPE(patch, 64, 16), F(d, 0, 0), acc)
      NEXT
      Y(BID(0), BID(1), BID(2), 0) = RESHAPE(acc, 8, 8, 16)
    END KERNEL
    """
    x, f = small(scale, 19, 13, 16), small(3, 16, 16)
    y, padded = (
        np.zeros((scale, 10, 7, 16), np.float32),
        np.pad(x, [(0, 0), (1, 20), (2, 20), (0, 0)]),
    )
    kernel(source, device)(x, f, y, Gap=step)
    taps = (padded[:, d::step, 2 - d :: step][:, :10, :7] for d in range(3))
    assert_equal(y, sum(map(product, taps, f)))


def test_a_view_of_four_axes_whose_start_moves(device, scale):
    source = """
    KERNEL Dilated(X(B, H, T, 16), W(16, 16), Heads(H), OUT Y(B, H, 2, 64, 16) AS F32)
      GRID B, H, 2
      VIEW Mine = X[_, _, BID(2) TO T - 1 STEP 2, _]
      TILE Mine(64, 16) PAD 0
      acc = 0
      FOR s = 0 TO 1
        acc = MMA(Mine(BID(0), Heads[BID(1)], s, 0), W[_, _], acc)
      NEXT
      Y[BID(0), BID(1), BID(2), _, _] = acc
    END KERNEL
    """
    x, w = small(scale, 2, 151, 16), small(16, 16)
    padded = np.pad(x, [(0, 0), (0, 1), (0, 105), (0, 0)])[:, [2, 0]]
    expected = product(padded.reshape(scale, 2, 2, 64, 2, 16).sum(2).swapaxes(2, 3), w)
    assert_equal(kernel(source, device)(x, w, np.int32([2, 0])), expected)


def test_tiles_that_are_named_by_ranges_of_indices(device, scale):
    source = """
    KERNEL Ranges(A(M, K), B(N, K), OUT C(N, M) AS F32)
      GRID CDIV(M, 64), CDIV(N, 24)
      PAD A = 0, B = 0, C = 0
      rows = BID(0) * 64 + ARANGE(64) : columns = BID(1) * 24 + ARANGE(24)
      terms = ARANGE(16) - 8 : acc = 0
      FOR s = 0 TO K \\ 16 + 1
        acc += A[COLUMN(rows), terms] @ B[columns, COLUMN(terms)]
        terms += 16
      NEXT
      C[columns, COLUMN(rows)] = acc
    END KERNEL
    """
    a, b = small(72 * scale, 40), small(30 * scale, 40)
    assert_equal(kernel(source, device)(a, b), product(b, a.T))
