"""Kinds of fault that users of other tile languages have met."""

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import TYPES, assert_equal, check_table, integers, kernel, one_emulator
from tests.kernels.test_mma import MULTIPLY, operands, product

compiled_and_fast = pytest.mark.devices("cpu", "gpu")


@compiled_and_fast
def test_more_than_two_billion_elements(device):
    kernels = tb.compile(
        """
        KERNEL Increment(OUT X(N))
          TILE X(16384)
          X(BID) += 1
        END KERNEL

        KERNEL Corners(A(M, N), Rows(3), OUT Last(3), OUT Tail(8))
          GRID 1
          TILE A(8)
          Last[_] = A[Rows[_], N - 1]
          Tail[_] = A(M - 1, TILES(A, 1) - 1)
        END KERNEL
        """,
        device=device,
    )
    memory = np.zeros(65537 * 32768, np.int8)
    kernels.Increment(memory[: 2**31 + 5])
    assert np.count_nonzero(memory) == 2**31 + 5
    assert_equal(memory[2**31 - 1 : 2**31 + 6], [1, 1, 1, 1, 1, 1, 0])
    memory[-8:] = range(2, 10)
    last, tail = kernels.Corners(memory.reshape(65537, 32768), np.int32([0, 65535, 65536]))
    assert_equal(last, [1, 1, 9])
    assert_equal(tail, np.arange(2, 10))


@one_emulator
def test_division_floors_everywhere(device):
    table = {}
    for seven, two, many, shape in [
        ("-7", "2", "-36", 1),
        ("i", "j", "k", 1),
        ("t", "u", "v", 3),
        ("t", "2", "v", 3),
    ]:
        table[rf"{seven} \ {two}"] = np.full(shape, -4)
        table[f"{seven} MOD {two}"] = np.full(shape, 1)
        table[f"CDIV({many}, 5)"] = np.full(shape, -7)
    tiles = {
        name: np.full(3, value, np.int32) for name, value in {"t": -7, "u": 2, "v": -36}.items()
    }
    check_table(device, {"i": -7, "j": 2, "k": -36} | tiles, table)


@one_emulator
def test_the_first_maximum_wins_and_padding_never_does(device):
    ties = np.zeros(1000, np.float32)
    ties[[37, 900]] = 5
    inputs = {"nans": np.float32([np.nan, 6, 8]), "ties": ties, "few": np.float32([-3, -2, -1])}
    table = {"ARGMAX(nans)": 0, "ARGMAX(ties)": 37, "MAX(few)": -1.0, "MAX(few_in(0))": -1.0}
    check_table(device, inputs, table, before="TILE few_in(8) PAD -INF")


def test_f32_products_are_not_tf32(device):
    a = np.full((64, 32), 1 + 2**-12, np.float32)
    assert_equal(kernel(MULTIPLY, device)(a, np.eye(32, dtype=np.float32), BN=32), a)


def test_nan_beyond_a_slice_stays_out_of_a_product(device):
    a, b = np.full((2, 64, 64), np.nan, np.float16)
    a[:17, :33] = b[:33, :5] = 1
    assert_equal(kernel(MULTIPLY, device)(a[:17, :33], b[:33, :5]), np.full((17, 5), 33))


@one_emulator
def test_a_store_and_then_a_transposed_load(device):
    source = """
    KERNEL Turn(A(32, 32), OUT Scratch(32, 32), OUT B(32, 32))
      GRID 1
      Scratch[_, _] = A[_, _]
      VIEW Turned = TRANSPOSE(Scratch)
      B[_, _] = Turned[_, _]
    END KERNEL
    """
    a = integers(32, 32, high=999)
    assert_equal(kernel(source, device)(a)[1], a.T)


def test_a_pipeline_of_any_length(device):
    source = """
    KERNEL Partial(A(64, K), B(K, 64), Trips(P), OUT C(P, 64, 64) AS F32)
      HINT STAGES = 4
      TILE A(64, 32), B(32, 64), C(64, 64)
      acc = ZEROS(64, 64)
      FOR s = 0 TO Trips[BID(0)] - 1
        acc = MMA(A(0, s), B(s, 0), acc)
      NEXT
      C(BID(0), 0, 0) = acc
    END KERNEL
    """
    (a, b), trips = operands(64, 64, 7 * 32), np.int32([0, 1, 2, 3, 5, 7, 0, 4])
    expected = [product(a[:, : 32 * count], b[: 32 * count]) for count in trips]
    assert_equal(kernel(source, device)(a, b, trips), expected)


def test_a_loop_over_an_axis_of_any_length(device):
    multiply = kernel(MULTIPLY, device)
    for trips in (0, 1, 2, 3, 5, 7):
        a, b = operands(64, 64, 32 * trips)
        assert_equal(multiply(a, b), product(a, b))


def test_products_of_misaligned_operands(device):
    a, b = operands(20, 24, 511)
    assert_equal(kernel(MULTIPLY, device)(a, b), product(a, b))
    a, b = operands(20, 24, 64)
    shifted = np.append(a[0, 0], a)[1:].reshape(a.shape)
    assert_equal(kernel(MULTIPLY, device)(shifted, b), product(a, b))


def test_a_two_by_two_product(device):
    a, b = np.float16([[1, 2], [3, 4]]), np.float16([[5, 6], [7, 8]])
    assert_equal(kernel(MULTIPLY, device)(a, b, BM=2, BN=2, BK=2), [[19, 22], [43, 50]])


@one_emulator
def test_counters_accumulators_and_literals(device):
    before = """
      FOR i = 0 TO 3 : NEXT
      FOR j = 1 TO 0 : NEXT
      s = 0
      FOR k = 1 TO trips
        s += bytes
      NEXT
    """
    inputs = {"bytes": np.int8([100, -100, 7]), "trips": 3, "tenth": 0.1, "one": np.ones(2)}
    inputs |= {"h": np.float16([1.5]), "g": np.array([2], TYPES["BF16"])}
    table = {"i": 4, "j": 1, "s": [300, -300, 21], "h + g": np.float32(3.5)}
    table |= {"one * 0.1": [0.1, 0.1], "one * tenth": [0.1, 0.1]}
    check_table(device, inputs, table, before=before)


@one_emulator
def test_an_atomic_maximum_with_minus_zero(device):
    source = """
    KERNEL Raise(V(1), OUT Cell(1))
      GRID 1
      ATOMIC_MAX(Cell[0], V[0])
    END KERNEL
    """
    cell = np.float32([-5])
    kernel(source, device)(np.float32([-0.0]), cell)
    assert cell[0] == 0


@compiled_and_fast
def test_a_grid_of_one_by_seventy_thousand(device):
    source = """
    KERNEL Mark(OUT Y(1, 70000) AS I64)
      TILE Y(1, 1)
      Y(BID(0), BID(1)) = BID(1) + 1
    END KERNEL
    """
    assert_equal(kernel(source, device)()[0], np.arange(70000) + 1)


@one_emulator
def test_a_row_of_a_thousand_in_one_tile(device):
    source = """
    KERNEL RowSoftmax(X(M, N), OUT Y(M, N))
      TILE X(N), Y(N)
      e = EXP(X(BID, 0) - MAX(X(BID, 0)))
      Y(BID, 0) = e / SUM(e)
    END KERNEL
    """
    softmax = kernel(source, device)
    for width in (1000, 1016):  # alike but for the size that is used as a constant
        e = np.exp(x := integers(3, width, dtype="F32"))
        assert_equal(softmax(x), e / e.sum(1, keepdims=True), rtol=3e-5)


@one_emulator
def test_a_changed_function_is_not_served_from_the_cache(device):
    source = """
    KERNEL Apply(X(4), OUT Y(4))
      GRID 1
      Y[_] = F(X[_])
    END KERNEL
    FUNCTION F(x)
      RETURN x {} 3
    END FUNCTION
    """
    x = np.int32([1, 2, 3, 4])
    assert_equal(kernel(source.format("+"), device)(x), x + 3)
    assert_equal(kernel(source.format("*"), device)(x), x * 3)


@pytest.mark.devices("sm_80", "sm_90a", "gpu")
def test_tiles_beyond_shared_memory_are_right_or_refused(device):
    a, b = operands(128, 128, 512)
    try:
        result = kernel(MULTIPLY, device)(a, b, BM=128, BN=128, BK=512)
    except tb.TileBasicError as error:
        assert "shared memory" in error.message
        assert "128 x 512" in str(error)
    else:
        assert_equal(result, product(a, b))


@pytest.mark.devices("reference", "cpu", "gpu")
def test_the_largest_tile(device):
    source = """
    KERNEL Centre(X(N), OUT Y(N))
      TILE X(N), Y(N)
      Y(BID) = X(BID) - MAX(X(BID))
    END KERNEL
    """
    centre, x = kernel(source, device), integers(65537, dtype="F32")
    assert_equal(centre(x[:-1]), x[:-1] - 9)
    with pytest.raises(tb.TileBasicError, match=r"65,?536"):
        centre(x)
