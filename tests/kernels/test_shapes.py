"""Moving a tile's elements about."""

import numpy as np
import pytest

from tests.kernels.helpers import assert_equal, check_table, integers, kernel, one_emulator

pytestmark = one_emulator


def counted(*shape, dtype=np.int32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"), [(16, 32, np.float16), (6, 20, np.int32), (12, 10, np.int8)]
)
def test_reshape_and_transpose(device, rows, columns, dtype):
    a = counted(rows, columns, dtype=dtype)
    cube = a.reshape(2, rows // 2, columns)
    table = {
        "TRANSPOSE(a)": a.T,
        f"RESHAPE(a, {a.size})": a.ravel(),
        f"RESHAPE(a, {columns}, {rows})": a.reshape(columns, rows),
        f"RESHAPE(TRANSPOSE(a), {rows}, {columns})": a.T.reshape(rows, columns),
        "PERMUTE(cube, 2, 0, 1)": cube.transpose(2, 0, 1),
        "PERMUTE(cube, 1, 0, 2)": cube.transpose(1, 0, 2),
        "TRANSPOSE(cube)": cube.transpose(0, 2, 1),
        f"RESHAPE(a, 1, {rows}, 1, {columns})": a.reshape(1, rows, 1, columns),
    }
    check_table(device, {"a": a}, table, before=f"cube = RESHAPE(a, 2, {rows // 2}, {columns})")


def test_broadcasting(device):
    a, row, column = counted(5, 24), integers(24), integers(5, 1)
    cube = integers(3, 1, 24)
    table = {
        "a + row": a + row,
        "a * col": a * column,
        "col - row": column - row,
        "cube + col": cube + column,
        "COLUMN(row) * row": np.outer(row, row),
        "BROADCAST(row, 7, 24)": np.tile(row, (7, 1)),
        "WHERE(col > 0, row, 99)": np.where(column > 0, row, 99),
        "10 * COLUMN(ARANGE(3)) + ARANGE(7)": 10 * np.arange(3)[:, None] + np.arange(7),
        "FULL(k, 2, 3) + ONES(2, 3) + ZEROS(3)": np.full((2, 3), 6, np.float32),
        "TRANSPOSE(a) + row[0 TO 4]": a.T + row[:5],
    }
    check_table(device, {"a": a, "row": row, "col": column, "cube": cube, "k": 5}, table)


@pytest.mark.parametrize(("rows", "columns"), [(16, 64), (7, 36)])
def test_reading_parts_of_a_tile(device, rows, columns):
    a, picks = counted(rows, columns, dtype=np.float32), integers(11, low=0, high=rows - 1)
    half = columns // 2
    table = {
        "a[3, 5]": a[3, 5],
        "a[k, k + 1]": a[4, 5],
        "a[2, _]": a[2],
        "a[_, k]": a[:, 4],
        f"a[_, 0 TO {half - 1}]": a[:, :half],
        f"a[_, {half} TO {columns - 1}]": a[:, half:],
        f"a[1 TO 5 STEP 2, 1 TO {columns - 1} STEP 2]": a[1:6:2, 1::2],
        "a[5 TO 0 STEP -1, 3]": a[5::-1, 3],
        "a[k - 1 TO k + 1, _]": a[3:6],
        "a[picks, _]": a[picks],
        "a[picks, picks + 9]": a[picks, picks + 9],
        "a[COLUMN(picks), ARANGE(3)]": a[picks, :3],
        "CAT(a, -a ALONG 0)": np.concatenate([a, -a], 0),
        "CAT(a, a[_, 0 TO 2] ALONG 1)": np.concatenate([a, a[:, :3]], 1),
    }
    check_table(device, {"a": a, "picks": picks, "k": 4}, table)


def test_assigning_to_parts_of_a_tile(device):
    source = """
    KERNEL Edit(A(6, 20), k, OUT B(6, 20), OUT Squares(5))
      GRID 1
      t = A[_, _]
      kept = t
      t[0, 0] = -1
      t[k, _] = 7
      t[_, 10 TO 13] = kept[_, 0 TO 3]
      t[k + 1, k] += 100
      B[_, _] = t
      DIM Local(5) AS I32
      FOR i = 0 TO 4
        Local[i] = i * i
      NEXT
      Squares[_] = Local
    END KERNEL
    """
    a = counted(6, 20)
    expected = a.copy()
    expected[0, 0], expected[2], expected[:, 10:14] = -1, 7, a[:, :4]
    expected[3, 2] += 100
    edited, squares = kernel(source, device)(a, 2)
    assert_equal(edited, expected)
    assert_equal(squares, [0, 1, 4, 9, 16])
