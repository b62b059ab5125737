"""Layouts and the arrays over them, on the host and in kernels."""

import numpy as np
import pytest

import tilebasic as tb
from tests.command import error_of, output_of
from tests.kernels.helpers import assert_equal, integers, kernel, one_emulator

A = np.arange(48).reshape(6, 8)
MATRIX = "DIM A(6, 8) AS I64\nA[_] = RESHAPE(ARANGE(48), 6, 8)\n"
# TILED(A, (2, 4)): row r + 2 * c and column i + 3 * j hold element (r, c) of tile (i, j).
TILES = A.reshape(3, 2, 2, 4).transpose(3, 1, 2, 0).reshape(8, 6)
LAST = "  ".join(f"(0,{10**7 - back})" for back in (4, 3, 2, 1))


def run(tmp_path, text, device="reference"):
    path = tmp_path / "main.tbas"
    path.write_text(text)
    return tb.run(path, device=device)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("L(3, 2)", "14"),
        ("L(13)", "11"),
        ("L(1, (1, 1))", "11"),
        ("L(ARANGE(3), 1)", "1  3  5"),
        ("L(_, (1, _))", "(4,2):(2,8)"),
        ("L[1]", "(2,2):(1,8)"),
        ("(SIZE(L), SIZE(L, 1), COSIZE(L), RANK(L), DEPTH(L))", "(16, 4, 16, 2, 2)"),
        ("(SHAPE(L), STRIDE(L, 1))", "((4, (2, 2)), (1, 8))"),
        ("COMPOSE(L, INVERSE(L))(9)", "9"),
        ("COALESCE(LAYOUT(LAYOUT(4), LAYOUT(2, 4))) = LAYOUT(8)", "TRUE"),
        ("DIVIDE(LAYOUT((4, 6)), (_, 2))", "(4,(2,3)):(1,(4,8))"),
        ("LAYOUT(TRANSPOSE(A))", "(8,6):(1,8)"),
        ("LAYOUT(TILED(A, (2, 4)))", "((2,4),(3,2)):((8,1),(16,4))"),
        ("STRIDE(TILED(A, (2, 4)), 1)", "(16, 4)"),
        ("FLATCOORD(L, (1, (1, 1)))", "(1, 3)"),
        ("A[FLATCOORD(A, 7)]", "9"),
        ("TILED(IDENTITY(6, 8), (2, 4))[3, (2, 1)]", "(5, 5)"),
        ("TILED(IDENTITY(4, 4), (2, 2))[(_, _), 1]", "(2,0)  (2,1)\n(3,0)  (3,1)"),
        ("IDENTITY(3, 3)[ARANGE(2), 2]", "(0,2)  (1,2)"),
        ("IDENTITY(1, 10 ^ 7)", "(0,0)  (0,1)  (0,2)  (0,3)  ...  " + LAST + "\n(1 x 10000000)"),
        ("STORAGE(A[2, _])[5]", "5"),
        ('STR$(L[0]) + "!"', "4:2!"),
    ],
)
def test_values(expression, expected):
    text = f"{MATRIX}L = LAYOUT((4, (2, 2)), (2, (1, 8)))\nPRINT {expression}"
    assert output_of(text) == expected + "\n"


READS = {
    "T[_]": TILES,
    "T[_, (2, 1)]": A[4:6, 4:8].ravel("F"),
    "T[(_, _), (2, 1)]": A[4:6, 4:8],
    "T[(1, _), (_, 1)]": A[1::2, 4:8].T,
    "T[(_, 1), 4 TO 5]": A[2:6, 5].reshape(2, 2).T,
    "T[2 TO 5, _]": TILES[2:6],
    "T[1 TO 6 STEP 2, 1 TO 4]": TILES[1:7:2, 1:5],
    "T[ARANGE(3) * 3, 5]": TILES[::3, 5],
    "TRANSPOSE(T)[(1, 1), _]": TILES[:, 4],
    "RESHAPE(T, 4, 12)": TILES.reshape(4, 12),
    "TILED(T[(_, _), 5], (1, 2))[(0, _), (1, _)]": A[5, 4:8].reshape(2, 2).T,
    "COMPOSE(A[1 TO 4, 6], LAYOUT((2, 2), (2, 1)))": A[1:5, 6].reshape(2, 2),
    "COMPOSE(TRANSPOSE(A), LAYOUT(16, 3))": A.ravel()[::3],
    "DIVIDE(A[3, 7 TO 0 STEP -1], 4)": A[3, ::-1].reshape(2, 4).T,
    "COMPOSE(A * 2, (2, LAYOUT(4, 2)))": 2 * A[:2, ::2],
}


def test_reading_views_on_the_host(tmp_path):
    lines = [f"R{at} = {text}" for at, text in enumerate(READS)]
    found = run(tmp_path, "\n".join([MATRIX, "VIEW T = TILED(A, (2, 4))", *lines]))
    for at, expected in enumerate(READS.values()):
        assert_equal(found[f"R{at}"], expected)
    assert_equal(found["T"], TILES)


@one_emulator
def test_reading_views_in_a_kernel(device):
    outs = [f"OUT R{at}{x.shape}".replace(",)", ")") for at, x in enumerate(READS.values())]
    lines = [f"R{at}[_] = {text}" for at, text in enumerate(READS)]
    header = f"KERNEL K(A(M, N), {', '.join(outs)})\nGRID 1\nVIEW T = TILED(A, (2, 4))"
    results = kernel("\n".join([header, *lines, "END KERNEL"]), device)(A)
    for result, expected in zip(results, READS.values(), strict=True):
        assert_equal(result, expected)


def test_writing_through_views_on_the_host(tmp_path):
    text = """VIEW T = TILED(A, (2, 4))
      Copy = T
      TILE Copy(5, 4) : Edge = Copy(1, 1)
      T[(_, _), (1, 0)] = -1 : T[3, 5] += 100 : T[1 TO 2, 0] = ARANGE(2) + 70
      T[_, 3] = Copy[_, (2, 0)] : ATOMIC_ADD(T[(0, 3), 2], 5)
      DIM B LIKE T : B[_] = Copy : Under = STORAGE(B)
      DIM Back(LAYOUT(3, -2)) : Back[_] = ARANGE(3) + 1 : Reversed = STORAGE(Back)"""
    found, expected = run(tmp_path, MATRIX + text), A.copy()
    expected[2:4, :4], expected[:2, 4:] = -1, A[4:, :4]
    expected[5, 5] += 100
    expected[4, 3] += 5
    expected[1, 0], expected[0, 1] = 70, 71
    assert_equal(found["A"], expected)
    assert_equal(found["Edge"], np.pad(TILES[5:, 4:], ((0, 2), (0, 2))))
    assert_equal(found["Under"], A.ravel())
    assert_equal(found["Reversed"], [3, 0, 2, 0, 1])


def test_a_nested_view_is_passed_with_no_copy(tmp_path, device):
    text = """KERNEL Shift(X(M, N), OUT Y LIKE X)
        TILE X(3, 4), Y(3, 4)
        Y(BID(0), BID(1)) = X(BID(0), BID(1)) + 100 * BID(1)
      END KERNEL
      KERNEL Flat(X(), OUT Y(SIZE(X)))
        TILE X(32), Y(32)
        Y(BID) = X(BID)
      END KERNEL
      KERNEL Corners(T(M, N), OUT Y(N))
        GRID N
        Y[BID] = T[(1, 3), BID]
      END KERNEL
      DIM B(8, 6) AS I64
      VIEW T = TILED(A, (2, 4))
      Shift(T, TILED(TRANSPOSE(B), (2, 4)))
      New = Shift(T) : InOrder = Flat(T) : Last = Corners(T)
      OnDevice = TILED(TRANSPOSE(B), (2, 4))"""
    found, shifted = run(tmp_path, MATRIX + text, device), TILES + 100 * (np.arange(6) // 4)
    assert_equal(found["B"].T.reshape(3, 2, 2, 4).transpose(3, 1, 2, 0).reshape(8, 6), shifted)
    assert_equal(found["New"], shifted)
    assert_equal(found["OnDevice"], shifted)
    assert_equal(found["InOrder"], TILES.ravel())
    assert_equal(found["Last"], TILES[7])


def test_a_kernel_tiles_its_arrays_whatever_their_strides(device):
    flip = kernel(
        """KERNEL Flip(X(M, N), OUT Y(N, M))
          VIEW From = TILED(X, (4, 8)) : VIEW Into = TILED(Y, (8, 4))
          GRID SIZE(From, 1)
          i, j = HIERCOORD(From, (0, BID))[1]
          Into[(_, _), (j, i)] = TRANSPOSE(From[(_, _), BID])
        END KERNEL""",
        device,
    )
    for x in (integers(8, 24), integers(8, 48)[::-1, ::2], integers(8, 40)[:, :24]):
        assert_equal(flip(x), x.T)


def test_threads_take_their_values_by_a_layout(tmp_path, device):
    text = """THREAD KERNEL Own(OUT Y(4, 8) AS I64, CONST TV)
        GRID 1 : THREADS SIZE(TV, 0)
        SHARED S(LAYOUT((4, 8), (9, 1))) AS I64
        DIM Mine(LAYOUT((SHAPE(TV)[1],))) AS I64
        VIEW Part = COMPOSE(S, TV)[TID, _]
        Mine[(1, 1)] = 50
        FOR v = 0 TO SIZE(Part) - 1 : Part[v] = TID + Mine[v] : NEXT
        SYNC
        FOR row = 0 TO 3 : Y[row, TID] = S[row, TID] : NEXT
      END KERNEL
      Y = Own(TV := LAYOUT(((2, 4), (2, 2)), ((8, 1), (4, 16))))"""
    expected = np.zeros(32, int)
    for a, b, c, d in np.ndindex(2, 4, 2, 2):
        expected[8 * a + b + 4 * c + 16 * d] = a + 2 * b + 50 * c * d
    assert_equal(run(tmp_path, text, device)["Y"], expected.reshape(4, 8, order="F"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("VIEW V = COMPOSE(A, LAYOUT(7, 8))", "7:8 reaches index 48, and the array has 48"),
        ("VIEW V = COMPOSE(A, (2, 9))", "9:1 reaches index 8, and the array's mode 8:1 has 8"),
        ("VIEW V = TILED(A, (4, 4))", "do not divide a mode of 6 elements exactly"),
        ("VIEW V = COMPOSE(A, LAYOUT(4, 4))", "the stride 4 and the extent 6"),
        ("x = TILED(A, (2, 4))[_, (3, 0)]", "Subscript out of range: 3"),
        ("x = TILED(A, (2, 4))[_, (0, 0, 0)]", "(_,(0,0,0)) does not fit the shape ((2,4),(3,2))"),
        ("VIEW V = READONLY(TILED(A, 2)) : V[0, 0] = 1", "V is read-only"),
        ("L = LAYOUT((2, 3), 1)", "the stride 1 is not nested as the shape (2,3) is"),
        ("L = LAYOUT((2, 1.5))", "must be an integer, not 1.5"),
        ("x = LAYOUT(4) + 1", "+ does not work on a layout"),
    ],
)
@pytest.mark.parametrize("in_kernel", [False, True])
def test_refusals(line, words, in_kernel):
    launch = f"KERNEL K(OUT A(M, N))\nGRID 1\n{line}\nEND KERNEL\nK(A)"
    assert words in error_of(MATRIX + (launch if in_kernel else line))


def test_show_draws_offsets_and_holders():
    rows = [line.split() for line in output_of("SHOW LAYOUT((2, 3), (3, 1))").splitlines()]
    assert rows[2:4] == [["0", "0", "1", "2"], ["1", "3", "4", "5"]]
    out = output_of("SHOW (LAYOUT((2, 2), (2, 1)), (2, 3))")
    rows = [line.split() for line in out.splitlines()]
    assert rows[2:4] == [["0", "T0V0", "T1V0", "."], ["1", "T0V1", "T1V1", "."]]
    assert "index 7, and a tile of 2 x 3 has 6" in error_of("SHOW (LAYOUT((4, 2)), (2, 3))")
