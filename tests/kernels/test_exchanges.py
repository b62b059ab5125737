"""Tiles whose lanes change places, in ways that keep them in a thread, in a warp, or in neither."""

import numpy as np
import pytest

from tests.kernels.helpers import assert_equal, check_table, integers, kernel, one_emulator


@one_emulator
@pytest.mark.parametrize(("dtype", "warps"), [("F32", 4), ("F16", 2), ("I8", 1), ("I64", 8)])
def test_indices_that_are_known_when_compiling(device, dtype, warps):
    x, rows, columns = integers(16, 64, low=-99, high=99, dtype=dtype), np.arange(16), np.arange(64)
    table = {f"x[_, ARANGE(64) XOR {mask}]": x[:, columns ^ mask] for mask in (1, 12, 63)}
    table |= {f"x[ARANGE(16) XOR {mask}, _]": x[rows ^ mask] for mask in (1, 15)}
    table |= {
        "x[_, 32 TO 63]": x[:, 32:],
        "x[8 TO 15, 1 TO 63 STEP 2]": x[8:, 1::2],
        "x[15 TO 15, _]": x[15:],
        "x[13, 37]": x[13, 37],
        "x[_, ARANGE(64) \\ 4]": x[:, columns // 4],
        "x[_, ARANGE(64) MOD 8 * 8 + ARANGE(64) \\ 8]": x[:, columns % 8 * 8 + columns // 8],
        "x[_, (ARANGE(64) + 1) MOD 64]": np.roll(x, -1, 1),
        "CAT(x[_, 32 TO 63], x[_, 16 TO 31], x[_, 0 TO 15] ALONG 1)": np.hstack(
            [x[:, 32:], x[:, 16:32], x[:, :16]]
        ),
    }
    check_table(device, {"x": x}, table, before=f"HINT WARPS = {warps}")


@one_emulator
@pytest.mark.parametrize("dtype", ["F32", "F16", "I8"])
def test_transposes_within_a_warp(device, dtype):
    inputs = {f"x{m}": integers(m, 256 // m, low=-99, high=99, dtype=dtype) for m in (2, 4, 16, 64)}
    table = {f"TRANSPOSE({name})": x.T for name, x in inputs.items()}
    check_table(device, inputs, table, before="HINT WARPS = 1")


@pytest.mark.devices("sm_90a", "gpu")
def test_a_large_tile_is_reversed_in_parts(device):
    source = """
    KERNEL Back(X(64, 256), OUT Y(64, 256), OUT Z(32, 256))
      GRID 1
      x2 = X[_] + 1
      Y[_] = x2[63 - COLUMN(ARANGE(64)), 255 - ARANGE(256)] + x2
      Z[_] = x2[63 TO 32 STEP -1, _]
    END KERNEL
    """
    x = integers(64, 256, low=-999, high=999, dtype="I64")
    y, z = kernel(source, device)(x)
    assert_equal(y, x[::-1, ::-1] + x + 2)
    assert_equal(z, x[:31:-1] + 1)


@one_emulator
@pytest.mark.parametrize("shape", [(64, 64), (16, 256)])
def test_folds_down_columns_that_many_warps_share(device, shape):
    x = integers(*shape, dtype="I16")
    latest = np.take_along_axis(x, np.maximum.accumulate((x != 0) * np.c_[: len(x)]), 0)
    table = {"SUM(x ALONG 0)": x.sum(0, keepdims=True), "CUMSUM(x ALONG 0)": x.cumsum(0)}
    table |= {"SCAN(Latest, x ALONG 0)": latest, "REDUCE(Latest, x ALONG 0)": latest[-1:]}
    table = {text: np.int16(expected) for text, expected in table.items()}
    function = "FUNCTION Latest(a, b)\n RETURN WHERE(b <> 0, b, a)\n END FUNCTION"
    check_table(device, {"x": x}, table, before="HINT WARPS = 8", definitions=function)
