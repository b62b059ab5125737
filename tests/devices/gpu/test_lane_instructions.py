"""The instructions that sorts, scans, atomics and 16-bit arithmetic come to."""

import ml_dtypes
import numpy as np
import pytest

from tests.devices.gpu.listing import Listing
from tests.devices.gpu.scheduling import Passes
from tests.devices.gpu.test_machine_code import Compiling
from tests.kernels.helpers import kernel

BF16 = ml_dtypes.bfloat16


def source_of(line, tile):
    return f"""
    KERNEL Each(X(M, N), Ids(M), OUT Y(M, N) AS TYPEOF(X))
      TILE X({tile}), Y({tile}), Ids({tile.split(",")[0]})
      t = X(BID(0), 0)
      {line}
    END KERNEL
    FUNCTION Chain(a, b, c, d)
      RETURN a * c, b * c + d
    END FUNCTION
    """


def arrays(width, dtype):
    x = np.empty((512, width), dtype)
    return x, np.empty(512, np.uint8), np.empty_like(x)


def machine_code(line, tile, width, dtype=BF16):
    device = Compiling("sm_90a")
    kernel(source_of(line, tile), device)(*arrays(width, dtype))
    return Listing(device.ptx, "sm_90a")


def test_short_rows_are_sorted_with_no_barrier():
    code = machine_code("Y(BID(0), 0) = SORT(t)", "32, N", 64, np.float32)
    assert code.count("SHFL") and not code.count("BAR|STS")


def test_a_scan_down_columns_does_not_spill():
    line = "p, q = SCAN(Chain, EXP(t), F32(t) ALONG 0) : Y(BID(0), 0) = p + q"
    assert machine_code(line, "128, N", 64).count("LDS") <= 24


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_rows_are_added_16_bytes_at_a_time(dtype):
    code = machine_code("ATOMIC_ADD(Y[Ids(BID(0)), _], t)", "8, N", 768, dtype)
    assert code.count(r"REDG.*(F32x4|BF16x8)") == code.count("REDG.*F") > 0


def test_codes_are_scaled_two_at_a_time():
    line = "Y(BID(0), 0) = (COLUMN(Ids(BID(0)) AND 15) - 8) * t"
    assert not machine_code(line, "32, N", 64).count("I2F|F2F|FMUL")


@pytest.mark.parametrize(
    ("index", "printed"),
    [
        ("ARANGE(8) XOR 2", "(1, 2, 4) 2"),
        ("7 - ARANGE(8)", "(1, 2, 4) 7"),
        ("ARANGE(8) \\ 2 + 4", "(0, 1, 2) 4"),
        ("(ARANGE(8) + 1) MOD 8", None),
        ("ARANGE(8) XOR (BID AND 7)", None),
    ],
)
def test_which_indices_become_rearrangements(index, printed):
    passes = Passes(source_of(f"Y(BID(0), 0) = t[_, {index}]", "1, 8"), *arrays(8, BF16))
    found = [line for line in passes["find_rearrangements"].splitlines() if "= rearrange" in line]
    assert [line[-len(printed) :] for line in found] == ([printed] if printed else [])
