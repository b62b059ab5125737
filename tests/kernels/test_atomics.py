"""Every atomic, with lanes and blocks that meet."""

import numpy as np
import pytest

from tests.kernels.helpers import TYPES, assert_equal, integers, is_float, kernel, one_emulator

pytestmark = one_emulator

UFUNCS = {"ADD": np.add, "MIN": np.minimum, "MAX": np.maximum}
BIT_UFUNCS = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


@pytest.mark.parametrize("name", ["I8", "U16", "I32", "U32", "I64", "F16", "BF16", "F32", "F64"])
def test_every_lane_applies(device, name):
    ufuncs = UFUNCS if is_float(TYPES[name]) else UFUNCS | BIT_UFUNCS
    lines = [f"ATOMIC_{kind}(Cells[{row}, at], v)" for row, kind in enumerate(ufuncs)]
    source = f"""
    KERNEL Meet(Values(N), Places(N), OUT Cells(R, C), OUT Swapped(C), OUT Before(N))
      TILE Values(20), Places(20), Before(20)
      GRID TILES(Values)
      v = Values(BID) : at = Places(BID)
      {" : ".join(lines)}
      Before(BID) = ATOMIC_SWAP(Swapped[at], v)
    END KERNEL
    """
    values, places = integers(60, dtype=name), integers(60, low=0, high=10)
    cells, swapped = integers(len(ufuncs), 11, dtype=name, seed=1), integers(11, dtype=name, seed=2)
    expected, first = cells.copy(), swapped.copy()
    for row, ufunc in enumerate(ufuncs.values()):
        ufunc.at(expected[row], places, values)
    before = kernel(source, device)(values, places, cells, swapped)
    assert_equal(cells, expected)
    for cell in range(11):  # each value that was put in has come out, or is still there
        put, taken = (
            [first[cell], *values[places == cell]],
            [*before[places == cell], swapped[cell]],
        )
        assert sorted(map(float, put)) == sorted(map(float, taken))


def test_old_values_and_edges(device):
    source = """
    KERNEL Tickets(OUT Count(2) AS I32, OUT Lanes(3, 50) AS I32, OUT Each(3) AS I32, OUT Sums(7) AS F32)
      GRID 3
      Lanes[BID, _] = ATOMIC_ADD(Count[0 * ARANGE(50)], 1)
      Each[BID] = ATOMIC_ADD(Count[1], 1)
      TILE Sums(5)
      ATOMIC_ADD(Sums(0), 1)
      ATOMIC_ADD(Sums(1), F32(ARANGE(5)))
    END KERNEL
    """  # noqa: E501
    count, lanes, each, sums = kernel(source, device)()
    assert_equal(count, [150, 3])
    assert_equal(np.sort(lanes, None), np.arange(150))
    assert_equal(np.sort(each), [0, 1, 2])
    assert_equal(sums, [3, 3, 3, 3, 3, 0, 3])


@pytest.mark.parametrize("name", ["U8", "F16", "F32", "I64"])
def test_compare_and_swap_has_one_winner(device, name):
    source = """
    KERNEL Claim(OUT Owner(4), OUT Seen(3, 8))
      GRID 3
      lane = ARANGE(8)
      Seen[BID, _] = ATOMIC_CAS(Owner[lane MOD 4], 0, CAST(BID * 8 + lane + 1, TYPEOF(Owner)))
    END KERNEL
    """
    owner = np.array([0, 0, 99, 0], TYPES[name])
    seen = kernel(source, device)(owner).reshape(6, 4)
    assert_equal(seen[:, 2], np.full(6, 99))
    for cell in (0, 1, 3):
        (winner,) = np.flatnonzero(seen[:, cell] == 0)
        assert owner[cell] == 4 * winner + cell + 1
        assert_equal(np.delete(seen[:, cell], winner), np.full(5, owner[cell]))
    assert owner[2] == 99


def test_a_lock_orders_plain_accesses(device):
    source = """
    KERNEL Locked(OUT Total(200) AS I32, OUT Lock(1) AS I32)
      GRID 6
      WHILE ATOMIC_CAS(Lock[0], 0, 1) <> 0
      WEND
      Total[_] = Total[199 - ARANGE(200)] + I32(ARANGE(200))
      ATOMIC_SWAP(Lock[0], 0)
    END KERNEL
    """
    total, lock = kernel(source, device)()
    assert_equal(total, np.full(200, 3 * 199))
    assert_equal(lock, [0])


def test_nan_wins_an_atomic_minimum_or_maximum(device):
    source = """
    KERNEL Extremes(V(4), OUT Low(4), OUT High(4))
      GRID 1
      ATOMIC_MIN(Low[_], V[_]) : ATOMIC_MAX(High[_], V[_])
    END KERNEL
    """
    cells, values = np.float32([np.nan, 1, -2, -np.inf]), np.float32([1, np.nan, -3, np.inf])
    low, high = cells.copy(), cells.copy()
    kernel(source, device)(values, low, high)
    assert_equal(low, [np.nan, np.nan, -3, -np.inf])
    assert_equal(high, [np.nan, np.nan, -2, np.inf])


@one_emulator
def test_many_lanes_add_to_few_counts_of_64_bits(device):
    source = """
    KERNEL Count(X(N), OUT Down(5) AS I64, OUT Huge(5) AS I64)
      TILE X(4096) : GRID TILES(X)
      ATOMIC_ADD(Down[X(BID)], -3)
      ATOMIC_ADD(Huge[X(BID)], 2 ^ 30)
    END KERNEL
    """
    x = integers(8192, low=0, high=4)
    down, huge = kernel(source, device)(x)
    assert_equal(down, -3 * np.bincount(x))
    assert_equal(huge, 2**30 * np.bincount(x))
