"""Integer division by zero is an error, unless the lane overhangs or a WHERE discards it."""

import numpy as np
import pytest

import tilebasic as tb
from tests.check.helpers import failure, in_kernel, lowered, printed, underlined
from tests.kernels.helpers import assert_equal, kernel, one_emulator
from tilebasic.ir import ops
from tilebasic.ir.simplify import simplify

SETUP = "d = ARANGE(3) : m = RESHAPE(ARANGE(4), 2, 2) : z = MIN(d) : "
FUNCTIONS = """
FUNCTION Share(a, b)
  RETURN a \\ b
END FUNCTION
FUNCTION Last(a, b)
  IF a > -1 THEN b = b * b \\ b
  RETURN b
END FUNCTION
"""


def on_both_sides(expression):
    statements = f"{SETUP}PRINT {expression}"
    return f"{statements}\n{FUNCTIONS}", in_kernel(statements, FUNCTIONS)


@pytest.mark.parametrize(
    "expression",
    [
        "d \\ 0",
        "7 MOD d",
        "d \\ z",
        "INT(7 / d)",
        "CDIV(7, d)",
        "WHERE(d < 2, 7 \\ d, 0)",
        "WHERE(d > 0, 0, 7 \\ d)",
        "WHERE(7 \\ d > 0, 1, 0)",
        "WHERE(d > 0, SUM(7 \\ d), 0)",
        "WHERE(d > 0, CUMSUM(7 \\ d), 0)",
        "WHERE(d > 0, Share(7, d), 0)",
        "WHERE(m <> 1, TRANSPOSE(7 \\ (m - 1)), 0)",
        "SCAN(Last, 2 - d)",
    ],
)
def test_an_error(expression):
    for text in on_both_sides(expression):
        assert failure(text).message.startswith("Division by zero")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("WHERE(d <> 0, 7 \\ d, -1)", "-1  7  3"),
        ("WHERE(d = 0, -1, MAX(ABS(7 MOD d), 0) + CDIV(1, d))", "-1  1  2"),
        ("WHERE(b := 7 \\ d, c := d = 0, a := 0)", "0  7  3"),
        ("WHERE(d > 0, WHERE(d < 2, INT(7 / d), 5), 0)", "0  7  5"),
        ("WHERE(d > 0, Share(7 \\ d, 1), 0)", "0  7  3"),
        ("WHERE(z <> 0, 7 \\ z, 9)", "9"),
        ("SUM(WHERE(m <> 2, TRANSPOSE(7 \\ (m - 1)), 0))", "3"),
        ("SUM(WHERE(COLUMN(ARANGE(2)) > 0, SUM(6 \\ m ALONG 1), 0))", "5"),
        ("REDUCE(Last, d + 1)", "3"),
    ],
)
def test_discarded(expression, expected):
    for text in on_both_sides(expression):
        assert printed(text) == expected


def test_the_error_points_at_the_division():
    assert underlined(failure(f"{SETUP}PRINT WHERE(d < 2, 7 MOD d, 0)")) == "MOD"


def test_no_elements_divide_by_anything():
    assert printed("PRINT SIZE(ARANGE(0) MOD 0)") == "0"


EDGES = """
    KERNEL Edges(X(N), D(N), OUT Y(N), OUT Z(N), OUT S(2))
      TILE X(4), Y(4), Z(4), D(4) {pad}
      left = N - BID * 4 - ARANGE(4) : divisor = D(BID)
      Y(BID) = X(BID) \\ divisor + 100 MOD divisor
      Z(BID) = 100 \\ left + 1
      S[BID] = SUM(X(BID) \\ left) + REDUCE(Last, X(BID)) * 0
    END KERNEL
"""


@one_emulator
@pytest.mark.parametrize("pad", ["", "PAD 0"])
def test_overhang_is_no_error_but_data_is(pad, device):
    edges = kernel(EDGES.format(pad=pad) + FUNCTIONS, device)
    x, d, left = np.arange(10, 16), np.arange(1, 7), np.arange(6, 0, -1)
    y, z, sums = edges(x, d)
    assert_equal(y, x // d + 100 % d)
    assert_equal(z, 100 // left + 1)
    assert_equal(sums, np.add.reduceat(x // left, [0, 4]))
    for arguments in [(x, d - 6), (x * (d != 2), d)]:
        with pytest.raises(tb.TileBasicError, match="Division by zero"):
            edges(*arguments)


@pytest.mark.parametrize("pad", ["", "PAD 0"])
def test_overhang_on_the_host(pad):
    setup = f"X = ARANGE(6) + 1 : TILE X(4) {pad} : "
    assert printed(setup + "PRINT SUM(X(1) \\ X(1))") == "2"
    assert printed(setup + "d = X(1) : PRINT SUM(60 \\ (d * 2))") == "11"
    assert "Division by zero" in failure(setup + "PRINT 1 \\ (X(1) - 5)").message


def with_edges(pad, expression):
    """The same six elements on the host, and in a kernel."""
    lines = f"TILE X(4) {pad} : VIEW V = RESHAPE(X, 2, 3) : TILE V(4, 4) {pad}\n"
    lines += f"i = ARANGE(4) : t = V(0, 0) : PRINT {expression}\n"
    setup = "DIM X(6) AS I64 : X[_] = ARANGE(6) + 1\n"
    return setup + lines, f"KERNEL K(X(6))\nGRID 1\n{lines}END KERNEL\n{setup}K(X)"


@pytest.mark.parametrize("pad", ["", "PAD 0"])
@pytest.mark.parametrize(
    "divisor", ["CAT(X(1), i)", "WHERE(i < 3, X(0), 0)", "(X(1) + X(0) - 4)", "CAT(X[_], i)"]
)
def test_a_zero_that_does_not_overhang(pad, divisor):
    for text in with_edges(pad, f"12 \\ {divisor}"):
        assert failure(text).message.startswith("Division by zero")


@pytest.mark.parametrize("pad", ["", "PAD 0"])
@pytest.mark.parametrize(
    ("divisor", "expected"),
    [
        ("t[_, 0]", 60 + 15),
        ("SUM(t ALONG 1)", 10 + 4),
        ("WHERE(i > 0, X(1), 1)", 60 + 10),
        ("X[X(1) - 1]", 12 + 10),
    ],
)
def test_overhang_is_followed_alike_on_both_sides(pad, divisor, expected):
    for text in with_edges(pad, f"SUM(60 \\ {divisor})"):
        assert printed(text) == str(expected)


@pytest.mark.parametrize("fold", ["REDUCE", "SCAN"])
def test_a_subscript_in_a_combiner(fold):
    def texts(values):
        statement = f"PRINT MAX({fold}(Pick, {values}))"
        pick = (
            "\nFUNCTION Pick(a, b)\n t = ARANGE(4) : RETURN MAX(t[a], t[b]) \\ SGN(b)\nEND FUNCTION"
        )
        return statement + pick, in_kernel(statement, pick)

    for text in texts("ARANGE(3) + 1"):
        assert printed(text) == "3"
    for text in texts("ARANGE(4) + 1"):
        assert failure(text).message.startswith("Subscript out of range")


@pytest.mark.parametrize(
    "divisor", ["7", "MAX(x, 1)", "(x OR 1)", "WHERE(x = 0, 1, x)", "(ARANGE(4) + 1)", "(N + 1)"]
)
def test_a_divisor_that_cannot_be_zero_costs_nothing(divisor):
    text = f"""
        KERNEL K(D(N), OUT Y(N))
          TILE D(4), Y(4)
          x = D(BID) : Y(BID) = x \\ {divisor}
        END KERNEL
    """
    simplified = simplify(lowered(text, D=np.zeros(6, np.int32), Y=np.zeros(6, np.int32)).kernel)
    assert not [op for op in simplified.walk() if isinstance(op, ops.Check)]
