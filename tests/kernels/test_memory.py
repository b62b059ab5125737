"""Edges, strides, views, gathers, overlap and empty arrays."""

import numpy as np
import pytest

from tests.kernels.helpers import TYPES, assert_equal, floats, integers, kernel, one_emulator

pytestmark = one_emulator

ADD_ONE = """
KERNEL AddOne(A(M, N), OUT B(M, N) AS TYPEOF(A), CONST BM = 16, CONST BN = 32)
  TILE A(BM, BN), B(BM, BN)
  B(BID(0), BID(1)) = A(BID(0), BID(1)) + 1
END KERNEL
"""

# Each cuts a 24 x 40 view out of 96 x 96 elements.
VIEWS = {
    "aligned": lambda x: x[:24, 8:48],
    "misaligned": lambda x: x[1:25, 1:41],
    "odd rows": lambda x: x.ravel()[: 24 * 41].reshape(24, 41)[:, :40],
    "transposed": lambda x: x.T[:24, :40],
    "stepped": lambda x: x[:72:3, :80:2],
    "reversed": lambda x: x[30:6:-1, 50:10:-1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_and_nothing_else_is_written(device, view):
    cut = VIEWS[view]
    source, target = integers(96, 96, dtype="F16"), np.full((96, 96), -77, np.float16)
    expected = target.copy()
    cut(expected)[...] = cut(source) + 1
    kernel(ADD_ONE, device)(cut(source), cut(target))
    assert_equal(target, expected)


def test_a_broadcast_input(device):
    row = np.broadcast_to(floats(40), (24, 40))
    assert_equal(kernel(ADD_ONE, device)(row), row + 1)
    assert_equal(kernel(ADD_ONE, device)(row.T), row.T + 1)


@pytest.mark.parametrize(
    ("shape", "tile", "dtype"),
    [
        ((50, 90), (24, 40), "F32"),
        ((33, 64), (32, 64), "I8"),
        ((5, 7), (1, 1), "F64"),
        ((3, 1), (64, 3), "I16"),
        ((2, 1100), (1, 1000), "BF16"),
    ],
)
def test_tiles_of_any_size(device, shape, tile, dtype):
    a = integers(*shape, dtype=dtype)
    result = kernel(ADD_ONE, device)(a, BM=tile[0], BN=tile[1])
    assert result.dtype == a.dtype
    assert_equal(result, a.astype(np.float64) + 1)


def test_an_overhang_reads_as_the_pad(device):
    source = """
    KERNEL Edges(A(M, N), fill, OUT Plain(12, 16), OUT Padded(12, 16), OUT Real(12, 16) AS BOOL,
                 OUT Halo(9, 13), OUT Far(6, 8))
      TILE A(6, 8), Plain(6, 8), Padded(6, 8), Real(6, 8)
      i = BID(0) : j = BID(1)
      Plain(i, j) = A(i, j)
      Real(i, j) = INSIDE(A(i, j))
      PAD A = -5
      Padded(i, j) = A(i, j)
      IF BID = 0 THEN
        Halo[_, _] = A[-1 TO 7, -1 TO 11]
        Far[_, _] = A(fill, 0) + A[-1, 0] + A[0, N]
      END IF
    END KERNEL
    """
    a = integers(7, 11, dtype="F32")
    plain, padded, real, halo, far = kernel(source, device)(a, 9)
    assert_equal(plain, np.pad(a, [(0, 5), (0, 5)]))
    assert_equal(padded, np.pad(a, [(0, 5), (0, 5)], constant_values=-5))
    assert_equal(real, np.pad(np.ones((7, 11), bool), [(0, 5), (0, 5)]))
    assert_equal(halo, np.pad(a, 1, constant_values=-5))
    assert_equal(far, np.full((6, 8), -15))


def test_leading_axes_are_indexed_by_element(device):
    source = """
    KERNEL Swap(A(P, Q, M, N), OUT B(Q, P, N, M))
      TILE A(8, 16), B(16, 8)
      B(BID(0), BID(1), BID(2), BID(3)) = TRANSPOSE(A(BID(1), BID(0), BID(3), BID(2)))
    END KERNEL
    """
    a = floats(2, 3, 9, 20)
    assert_equal(kernel(source, device)(a), a.transpose(1, 0, 3, 2))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_flat_arrays_go_in_row_major_order(device, order):
    source = """
    KERNEL Number(X(), OUT Y LIKE X)
      TILE X(64), Y(64)
      Y(BID) = X(BID) * 1000 + I32(BID * 64 + ARANGE(64))
    END KERNEL
    """
    x = integers(3, 5, 14)[:, :, : 14 - order[0]].transpose(order)
    assert_equal(kernel(source, device)(x), x * 1000 + np.arange(x.size).reshape(x.shape))


def test_views_have_their_own_edges(device):
    source = """
    KERNEL Ragged(X(N), Starts(R), OUT Sums(R - 1), OUT Y(N))
      GRID R - 1
      first = Starts[BID] : last = Starts[BID + 1] - 1
      VIEW Part = X[first TO last]
      VIEW Back = Y[last TO first STEP -1]
      TILE Part(16), Back(16)
      total = 0
      FOR i = 0 TO TILES(Part, 0) - 1
        total += Part(i)
        Back(i) = Part(i)
      NEXT
      Sums[BID] = SUM(total)
    END KERNEL
    """
    x, starts = integers(60, dtype="F32"), np.int32([0, 5, 5, 42, 58, 60])
    parts = np.split(x, starts[1:-1])
    sums, y = kernel(source, device)(x, starts)
    assert_equal(sums, [part.sum() for part in parts])
    assert_equal(y, np.concatenate([part[::-1] for part in parts]))


def test_views_that_transpose_and_reshape(device):
    source = """
    KERNEL Views(A(M, N), OUT Turned(N, M), OUT Halves(M, N \\ 2))
      GRID 1
      VIEW T = TRANSPOSE(A)
      VIEW Pairs = RESHAPE(A, M, N \\ 2, 2)
      TILE T(16, 8), Turned(16, 8)
      Turned(0, 0) = T(0, 0)
      Halves[_, _] = Pairs[_, _, 1] - A[_, 0 TO N - 1 STEP 2]
    END KERNEL
    """
    a = floats(5, 12)
    turned, halves = kernel(source, device)(a)
    assert_equal(turned, a.T)
    assert_equal(halves, a[:, 1::2] - a[:, ::2])


@pytest.mark.parametrize(("dtype", "index"), [("F32", "I64"), ("F16", "U8")])
def test_gathers(device, dtype, index):
    source = """
    KERNEL Pick(Table(V, D), Ids(N), OUT Rows(N, D), OUT Cells(N), OUT Grid(N, 3), OUT Maybe(N))
      TILE Ids(8), Rows(8, D), Cells(8), Grid(8, 3), Maybe(8)
      GRID TILES(Ids)
      id = Ids(BID)
      Rows(BID, 0) = Table[id, _]
      Cells(BID) = Table[id, id MOD D]
      Grid(BID, 0) = Table[COLUMN(id), 2 * ARANGE(3)]
      PAD Table = 50
      Maybe(BID) = Table[3 * I32(id) - 10, 1]
    END KERNEL
    """
    table, ids = integers(20, 24, dtype=dtype), integers(19, low=0, high=19, dtype=index)
    rows, cells, grid, maybe = kernel(source, device)(table, ids)
    assert_equal(rows, table[ids])
    assert_equal(cells, table[ids, ids % 24])
    assert_equal(grid, table[ids, 0:6:2])
    assert_equal(maybe, [table[i, 1] if 0 <= i < 20 else 50 for i in 3 * ids.astype(int) - 10])


def test_scatters(device):
    source = """
    KERNEL Place(X(N, D), Order(N), OUT Rows(N, D), OUT Few(3), OUT Some(5))
      GRID 1
      Rows[Order[_], _] = X[_, _]
      Few[Order[_] MOD 3] = Order[_]
      PAD Some = 0
      Some[Order[_] - 2] = X[_, 0]
    END KERNEL
    """
    x, order = integers(13, 6), np.random.default_rng(0).permutation(13).astype(np.int32)
    rows, few, some = kernel(source, device)(x, order)
    assert_equal(rows[order], x)
    assert_equal(few % 3, [0, 1, 2])
    assert_equal(some, x[np.argsort(order)[2:7], 0])


def test_a_block_sees_its_own_writes_in_order(device):
    source = """
    KERNEL Churn(OUT A(N))
      GRID 1
      FOR i = 1 TO 3
        A[1 TO N - 1] = A[0 TO N - 2] + A[N - 1]
        A[0] = A[N \\ 2]
        A[_] = A[N - 1 - ARANGE(N)]
      NEXT
    END KERNEL
    """
    a = integers(300)
    expected = a.copy()
    for _ in range(3):
        expected[1:] = expected[:-1] + expected[-1]
        expected[0] = expected[150]
        expected = expected[::-1].copy()
    kernel(source, device)(a)
    assert_equal(a, expected)


def test_arguments_that_overlap(device):
    source = """
    KERNEL Twice(A(N), OUT B(N))
      GRID 1
      B[_] = A[_] + 1
      B[_] = A[_] * 2
    END KERNEL
    """
    twice = kernel(source, device)
    for start, stop, step in [(0, 256, 1), (4, 260, 1), (259, 3, -1), (256, 512, 1)]:
        memory = integers(512)
        expected = memory.copy()
        expected[start:stop:step] = expected[:256] + 1
        expected[start:stop:step] = expected[:256] * 2
        twice(memory[:256], memory[start:stop:step])
        assert_equal(memory, expected)


def test_a_new_output_starts_as_zeros(device):
    source = """
    KERNEL Partly(A(N), OUT Even(N), OUT Added(N))
      TILE A(8), Even(8), Added(8)
      IF BID MOD 2 = 0 THEN Even(BID) = A(BID)
      Added(BID) += A(BID)
    END KERNEL
    """
    a = integers(30, low=1)
    for _ in range(2):  # the second may be given the first's memory
        even, added = kernel(source, device)(a)
        assert_equal(even, a * (np.arange(30) // 8 % 2 == 0))
        assert_equal(added, a)
        even[:] = added[:] = 99


def test_empty_arrays(device):
    source = """
    KERNEL RowSums(A(M, N), OUT Sums(M))
      TILE A(4, 8), Sums(4)
      total = ONES(4, 1)
      FOR j = 0 TO TILES(A, 1) - 1
        total += SUM(A(BID, j) ALONG 1)
      NEXT
      Sums(BID) = total
    END KERNEL
    """
    row_sums = kernel(source, device)
    assert_equal(row_sums(np.zeros((0, 16), np.float32)), np.ones(0))
    assert_equal(row_sums(np.zeros((16, 0), np.float32)), np.ones(16))


def test_a_view_that_slides_sees_what_the_last_iteration_stored(device):
    source = """
    KERNEL Slide(OUT A(N))
      GRID 1
      HINT WARPS = 4
      FOR i = 0 TO N - 128
        VIEW Window = A[i TO i + 127]
        TILE Window(128)
        Window(0) = Window(0) * 2 + 1
      NEXT
    END KERNEL
    """
    a = integers(131)
    expected = a.copy()
    for i in range(4):
        expected[i : i + 128] = expected[i : i + 128] * 2 + 1
    kernel(source, device)(a)
    assert_equal(a, expected)


@pytest.mark.parametrize("dtype", ["I32", "I64", "U8"])
def test_a_slice_may_start_at_a_loaded_integer(device, dtype):
    source = """
    KERNEL Mark(Tops(M), OUT C(N))
      GRID M
      top = Tops[BID]
      C[top TO top + 3] = ARANGE(4) + 1
    END KERNEL
    """
    marks = np.zeros(11, np.float32)
    kernel(source, device)(np.array([6, 1], TYPES[dtype]), marks)
    assert marks.tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    ("dtype", "step", "length"), [("F16", 2, 104), ("F32", 2, 101), ("U8", 4, 112), ("F16", 4, 8)]
)
def test_stepped_slices_that_interleave(device, dtype, step, length):
    """Each row's groups of `step` are reversed, in a copy that stops one short of the row's end."""
    source = """
    KERNEL Reverse(X(M, N), OUT Y(M, N), CONST Gap, count)
      GRID CDIV(M, 4), CDIV(N, 32)
      VIEW From = X[_, 0 TO count - 1] : VIEW Into = Y[_, 0 TO count - 1]
      PAD From = 7, Into = 0
      top = BID(0) * 4 : at = BID(1) * 32
      {stores}
    END KERNEL
    """
    part = "[top TO top + 3, at + {} TO at + 31 STEP Gap]".format
    stores = (f"Into{part(n)} = From{part(step - 1 - n)}" for n in range(step))
    reverse = kernel(source.format(stores="\n".join(stores)), device)
    x = integers(6, length, low=10, high=99, dtype=dtype)
    for count in (length, length - 1):
        padded = np.full((6, 128), 7, x.dtype)
        padded[:, :count] = x[:, :count]
        expected = padded.reshape(6, -1, step)[..., ::-1].reshape(6, -1)[:, :length].copy()
        expected[:, count:] = 0
        assert_equal(reverse(x, Gap=step, count=count), expected)
