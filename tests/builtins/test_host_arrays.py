import numpy as np
import pytest

import tilebasic as tb
from tests.check.helpers import failure, printed

PROGRAMS = {
    "assignment copies": ("A = ARANGE(3) : B = A : B[0] = 9 : PRINT A", "0  1  2"),
    "a slice is copied": ("A = ARANGE(3) : B = A[0 TO 1] : B[0] = 9 : PRINT A", "0  1  2"),
    "a cast is copied": ("A = ARANGE(3) : B = I64(A) : B[0] = 9 : PRINT A", "0  1  2"),
    "a tile is copied": ("A = ARANGE(2) : TILE A(2) : t = A(0) : t[0] = 9 : PRINT A", "0  1"),
    "a view is not": ("A = ARANGE(3) : VIEW B = A[2 TO 0 STEP -1] : B[0] = 9 : PRINT A", "0  1  9"),
    "+= is in place": ("A = ARANGE(3) : VIEW B = A[_] : A += 1 : PRINT B", "1  2  3"),
    "+= keeps the type": ("DIM A(2) AS F16 : A += 1.5 : PRINT TYPEOF(A)", "F16"),
    "slices swap": (
        "A = ARANGE(2) : A[0 TO 0], A[1 TO 1] = A[1 TO 1], A[0 TO 0] : PRINT A",
        "1  0",
    ),
    "an overlapping copy": ("A = ARANGE(4) : A[1 TO 3] = A[0 TO 2] : PRINT A", "0  0  1  2"),
    "two shapes are not close": ("PRINT CLOSE(ONES(2), ONES(2, 1))", "FALSE"),
    "PRINT shows an item as it was": (
        'A = ARANGE(2) : PRINT A; "|"; ATOMIC_SWAP(A[0], 7)',
        "0  1|0",
    ),
    "round brackets": ("DIM A(2, 2) : A(1, 0) = 4 : A(1, 0) += 1 : PRINT A[1, 0]", "5"),
    "an edge tile": ("A = ARANGE(3) : TILE A(2) PAD -1 : PRINT A(1); A(7)", "2  -1-1  -1"),
    "an edge store": ("DIM A(3) : TILE A(2) : A(1) = 5 : PRINT A", "0  0  5"),
    "a padded slice": ("A = ARANGE(3) : PAD A = 7 : PRINT A[4 TO -2 STEP -2]", "7  2  0  7"),
    "a padded gather": ("A = ARANGE(3) : PAD A = 7 : PRINT A[ARANGE(3) * 2 - 1]", "7  1  7"),
    "a padded scatter": ("DIM A(3) : PAD A = 0 : A[ARANGE(3) * 2 - 1] = 4 : PRINT A", "0  4  0"),
    "an infinite pad": ("DIM A(1) AS I8 : PAD A = -INF : PRINT A[1]", "-128"),
    "a column fits a row": ("DIM A(2) : A[_] = COLUMN(ARANGE(2)) : PRINT A", "0  1"),
    "LIKE keeps the order": ("DIM A(2, 3) : DIM B LIKE TRANSPOSE(A) : PRINT STRIDE(B)", "(1, 3)"),
    "a reshaped view": (
        "DIM A(2, 4) : VIEW B = RESHAPE(A[_, 0 TO 3 STEP 2], 4) : B[3] = 1 : PRINT A[1]",
        "0  0  1  0",
    ),
    "empty arrays": ("DIM A(0, 3) : PRINT SUM(A); SIZE(A @ ONES(3, 2)); SIZE(A[1 TO 0])", "000"),
    "no limit on size": ("PRINT SUM(ONES(1000, 1000) ALONG 0)[0, 5]", "1000"),
    "percent floors": (
        "n% = -2.5 : DIM A%(1) : A%(0) = -0.5 : PRINT n%; A%(0); TYPEOF(n%)",
        "-3-1I32",
    ),
    "a variable hides no call": ("mean = ONES(2) : PRINT MEAN(mean)", "1"),
    "DIM hides a call": ("DIM Sum(2) : PRINT SUM(1)", "0"),
    "repeats all apply": ("DIM H(2) AS I32 : ATOMIC_ADD(H[ARANGE(5) MOD 2], 1) : PRINT H", "3  2"),
    "by reference": ("SUB S(X)\nX[0] = 1\nEND SUB\nDIM A(2, 2) : S(A[_, 1]) : PRINT A[0]", "0  1"),
    "a parameter's sizes": ("SUB S(X(M, N))\nPRINT M; N\nEND SUB\nS(ONES(2, 3))", "23"),
    "a temporary goes by value": ("SUB S(X)\nX = X + 1 : PRINT X\nEND SUB\nS(ZEROS(1))", "1"),
    "a returned argument is copied": (
        "FUNCTION F(X)\nRETURN X\nEND FUNCTION\nDIM A(1) : B = F(A) : B[0] = 1 : PRINT A",
        "0",
    ),
    "an array returned twice": (
        "FUNCTION F()\nDIM X(1)\nRETURN X, X\nEND FUNCTION\nA, B = F() : B[0] = 1 : PRINT A",
        "0",
    ),
    "an array from a constant's tuple is copied": (
        "CONST T = (ARANGE(2),)\nFUNCTION F()\nRETURN T[0]\nEND FUNCTION\n"
        "B = F() : B[0] = 9 : PRINT T[0]",
        "0  1",
    ),
    "a far tile is padding": ("A = ONES(3) : TILE A(4) PAD 7 : PRINT A(2 ^ 62)", "7  7  7  7"),
    "a huge step": ("PRINT ARANGE(3)[1 TO 2 STEP 9223372036854775807]", "1"),
    "a store to all that there is": ("DIM A(2) : PAD A = 0 : A[1 TO INF] = 2 : PRINT A", "0  2"),
    "a product of nothing": ("PRINT SIZE(ZEROS(1E15, 0, 0) @ ZEROS(0, 0))", "0"),
    "an expression is an array": (
        "PRINT STRIDE(ONES(2, 3)); STORAGE(ARANGE(2)); READONLY(ONES(1))",
        "(3, 1)0  11",
    ),
    "arguments as the manual names them": (
        'PRINT MID$(s$ := "abc", start := 2); COSIZE(L := LAYOUT(4, 2))',
        "bc7",
    ),
}

ERRORS = {
    "PRINT ONES(3)[0 TO INF]": "Subscript out of range: 0 TO",
    "DIM A(3) : PRINT A[-9E18 TO 9E18]": "Subscript out of range",
    "DIM A(3) : PAD A = 0 : PRINT A[0 TO 9E18]": "the machine has",
    "DIM A(3) : PAD A = 0 : A[0 TO 9E18] = ONES(1)": "larger than any memory",
    "DIM A(LAYOUT((1E8, 1E8), (0, 0))) : A[_] = 1": "the machine has",
    "DIM A(1, 1) : i = FULL(0, 3E6) : PRINT A[COLUMN(i), i]": "the machine has",
    "PRINT ONES(3E6, 1) + ONES(3E6)": "the machine has",
    "PRINT RESHAPE(ZEROS(0), 0, 1E30)": "larger than any memory",
    "PRINT ZEROS(1E15, 0) + ZEROS(1E15, 1, 0)": "larger than any memory",
    "PRINT SUM(ZEROS(0, 1E15) ALONG 0)": "1:7: error: there is not enough memory",
    "PRINT RESHAPE(ZEROS(4), -1, 3)": "into -1 x 3: it has 4 elements, not a multiple of 3",
    "PRINT LAYOUT(10, 1E17)(1E18)": "Overflow",
    "VIEW V = ONES(2)": "a new array, not part of one",
    "PRINT SUM(b := 1)": "SUM does not take an argument named b",
    "PRINT ATAN2(1, y := 1)": "ATAN2 is given y twice",
    "DIM A(2) AS INTEGER": "write I32",
    "A(2) = 1": "needs a DIM",
    "DIM A(2) AS I32 : A[0] = 1.5": "a float cannot be stored in A, which holds I32",
    "DIM A(2) AS U8 : A[0] = 256": "256 does not fit in U8",
    "DIM A(2) : A[_] = ONES(3)": "this part of A is 2 but the value is 3",
    "DIM A(4) : TILE A(2) : PRINT A(2)": "Subscript out of range: tile 2",
    "DIM A(4) : PRINT A[2 TO 4]": "Subscript out of range: 2 TO 4",
    "DIM A(4) : PRINT A[0 TO 2 STEP 0]": "STEP cannot be 0",
    "DIM A(4) : TILE A(0)": "must be positive",
    "DIM A(4) : VIEW R = A[_] : r = 1": "names ignore case, so r is R",
    "DIM A(4) : VIEW R = READONLY(A) : R[0] = 1": "R is read-only",
    "DIM A(2, 3) : VIEW R = RESHAPE(TRANSPOSE(A), 6)": "without a copy",
    "CONST A = ARANGE(2) : A[0] = 1": "A is read-only",
    "SUB S(X(N, N))\nEND SUB\nS(ONES(2, 3))": "S needs X's size along axis 1 to be 2, not 3",
    "SUB S(X)\nX = 1\nEND SUB\nDIM A(1) : S(A)": "use X[_] = …",
    "CONST N = 1 : n = 2": "n is a constant",
    "t = (1, 2, 3) : a, b = t": "2 values are needed, not a tuple of 3",
    "a$ = 1": "a$ holds a string",
    "x = 1 : PRINT x[0]": "x is an integer, and has no elements",
    "PRINT MAX(ZEROS(0))": "MAX of no elements",
    "PRINT ONES(1E6, 1E6) + 1": "memory",
    "PRINT ARANGE(1E15)": "the machine has",
    "IF ONES(2) THEN PRINT": "WHERE",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    text, expected = PROGRAMS[name]
    assert printed(text) == expected


@pytest.mark.parametrize("text", ERRORS)
def test_error(text):
    assert ERRORS[text] in str(failure(text))


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("tilebasic.runtime.storage._host_memory", lambda: 20_000_000)


def test_a_string_that_keeps_doubling_is_stopped_by_the_memory_there_is(little_memory):
    error = failure('s$ = "a" : WHILE TRUE : s$ += s$ : WEND')
    assert error.message == f"String too long: no memory for {2**24:,} characters"


def test_so_is_a_tuple(little_memory):
    error = failure("t = (1,) : FOR i = 1 TO 21 : t += t : NEXT")
    assert error.message == f"Tuple too long: no memory for {2**20:,} items"


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("bits", [8, 25, 26, 27, 31])
def test_integer_products_are_exact_and_wrap(dtype, bits, monkeypatch):
    monkeypatch.setattr("tilebasic.operations.eager._PRODUCTS_AT_ONCE", 50)
    random = np.random.default_rng(bits)
    a, b = (random.integers(2 ** (bits - 1), 2**bits, s, dtype) for s in ((2, 3, 7), (7, 4)))
    multiply = tb.compile("FUNCTION F(A, B)\nRETURN A @ B\nEND FUNCTION").F
    for left in (a, -a):
        np.testing.assert_array_equal(multiply(left, b), left @ b, strict=True)


def test_a_comparison_needs_memory_only_for_its_bools(little_memory):
    assert printed("PRINT ALL(COLUMN(ARANGE(2000)) < ARANGE(2000) + 2000)") == "TRUE"
    assert "the machine has" in str(failure("PRINT SIZE(COLUMN(ARANGE(2000)) + ARANGE(2000))"))


FOLDS = """
FUNCTION Chain(a1, b1, a2, b2)
  RETURN a1 * a2, b1 * a2 + b2
END FUNCTION
FUNCTION Latest(a, b)
  IF b = 0 THEN RETURN a
  RETURN b
END FUNCTION
FUNCTION Fold(a, b)
  p, scanned = SCAN(Chain, a, b ALONG 0)
  p, reduced = REDUCE(Chain, a, b ALONG 0)
  RETURN scanned, reduced, SCAN(Latest, b ALONG 0)
END FUNCTION
"""


@pytest.mark.parametrize("count", [1, 2, 3, 6, 7, 13])
def test_folds_keep_their_order(count):
    a, b = np.random.default_rng(count).integers(-2, 3, (2, count, 3))
    scanned, latest = b.copy(), b.copy()
    for row in range(1, count):
        scanned[row] += scanned[row - 1] * a[row]
        latest[row] = np.where(b[row] == 0, latest[row - 1], b[row])
    results = tb.compile(FOLDS, device="reference").Fold(a, b)
    for result, expected in zip(results, (scanned, scanned[-1:], latest), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("F32(1.0001), F32(1)", True),
        ("F32(1.0003), F32(1)", False),
        ("1.0001, 1", False),
        ("BF16(1.05), 1", True),
        ("I64(9007199254740993), I64(9007199254740992)", False),
        ("10, 11, 0.1", True),
        ("NAN, NAN", True),
        ("INF, INF", True),
        ("1E308, INF, 10", False),
        ("NAN, 1, 10", False),
        ("ONES(2), F32(ARANGE(2)), INF", True),
        ("FULL(1E308, 3), FULL(1.5E308, 3)", False),
    ],
)
def test_close(arguments, expected):
    assert printed(f"PRINT CLOSE({arguments})") == str(expected).upper()
