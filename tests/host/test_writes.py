"""No write to an array is lost."""

import pytest

from tests.command import error_of, output_of

DEFINITIONS = """
KERNEL Fill(OUT Y(N), v = 7)
  TILE Y(4)
  Y(BID) = v
END KERNEL
KERNEL Copy(X(N), OUT Y(N))
  TILE X(4), Y(4)
  Y(BID) = X(BID)
END KERNEL
SUB Clear(A)
  ASSERT SIZE(A) > 0
  FOR i = 0 TO SIZE(A) - 1 : A[i] = 0 : NEXT
END SUB
SUB Order(A)
  IF A[0] > A[1] THEN A[0], A[1] = A[1], A[0]
END SUB
SUB Bump(A)
  VIEW V = A[0 TO 1]
  V += 1
END SUB
SUB Both(A, B)
  A[0] = 1 : B[0] = 2
END SUB
SUB Pass(X, Y)
  Copy(X, RESHAPE(Y, -1))
END SUB
SUB Shown(A)
  Clear(A) : PRINT A
END SUB
SUB Through(Work, Y)
  Fill(Work) : Copy(Work, Y)
END SUB
FUNCTION Cleared(A)
  Clear(A) : RETURN A
END FUNCTION
FUNCTION Swapped(A, B)
  RETURN B, A
END FUNCTION
DIM Z(3)
"""


@pytest.mark.parametrize(
    "line",
    [
        *("Fill(F32(Z))", "Fill(F16(Z), 1)", "Fill(Z + 0)", "Fill(Y := ZEROS(3))"),
        *("LAUNCH Fill(ZEROS(4)[0 TO 1])", "Copy(Z, Cleared(ONES(3)))", "Pass(Z, F32(Z))"),
        *("Clear(F32(Z))", "Order(Z * 1)", "Bump(F32(Z))", "Both(Z, F32(Z))"),
        *("Cleared(ONES(3))[0] = 1", "ATOMIC_ADD(ZEROS(3)[0], 1)"),
    ],
)
def test_a_write_to_a_temporary_is_refused(line):
    assert "the result would be lost" in error_of(DEFINITIONS + line)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Shown(ONES(2))", "0  0"),
        ("PRINT Cleared(ONES(2))", "0  0"),
        ("Through(ZEROS(3), Z) : PRINT Z", "7  7  7"),
        ("Pass(ONES(3), Z) : PRINT Z", "1  1  1"),
        ("t = (Z, 1) : Fill(t[0]) : PRINT t[0]", "7  7  7"),
        ("Fill(Z[0 TO 1]) : PRINT Z", "7  7  0"),
    ],
)
def test_a_write_that_can_be_seen_is_allowed(line, expected):
    assert output_of(DEFINITIONS + line) == expected + "\n"


@pytest.mark.parametrize(
    ("line", "shown", "expected"),
    [
        ("A, B = B, A", "A[0]; B[0]", "29"),
        ("A, B, C = B, C, A", "A[0]; B[0]; C[0]", "239"),
        ("A, B = Swapped(A, B)", "A[0]; B[0]", "29"),
        ("A, B = A, A", "A[0]; B[0]", "91"),
        ("B, C = A, A", "A[0]; B[0]; C[0]", "911"),
        ("A, t = B, (A, 5)", "A[0]; B[0]; t[0][0]", "229"),
        ("t = (B, C) : VIEW V = t[0][_] : t = (t[1], t[0])", "t[0][0]; t[1][0]; B[0]", "392"),
        ("t = (B,) : VIEW V = t[0][_] : t += (C,)", "t[0][0]; t[1][0]; B[0]", "932"),
        ("A[_], B[_] = B, A", "A[0]; B[0]", "91"),
    ],
)
def test_arrays_that_change_names_keep_their_views(line, shown, expected):
    start = "A = FULL(1, 2) : B = FULL(2, 2) : C = FULL(3, 2) : VIEW V = A[0 TO 0]\n"
    assert output_of(f"{DEFINITIONS}{start}{line}\nV[0] = 9 : PRINT {shown}") == expected + "\n"
