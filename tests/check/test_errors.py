"""Each error names its cause in the user's terms, and points at it."""

import numpy as np
import pytest

import tilebasic as tb
from tests.check.helpers import failure, kernel, routine, underlined
from tilebasic.check.definition import check_definition

DEFINITIONS = """
CONST Width = 4
FUNCTION Twice(x)
  RETURN 2 * x
END FUNCTION
FUNCTION Forever(x)
  RETURN Forever(x)
END FUNCTION
FUNCTION Either(x)
  IF x > 0 THEN RETURN ONES(2)
  RETURN ONES(3)
END FUNCTION
FUNCTION Partial(x)
  IF x > 0 THEN RETURN 1
END FUNCTION
FUNCTION Wary(a, b)
  ASSERT b < 5
  RETURN a + b
END FUNCTION
FUNCTION Loud(a, b)
  PRINT a
  RETURN a
END FUNCTION
"""


def source(body):
    return f"KERNEL K(A(M, N), B(M, N), OUT C(M, N), s = 1)\n{body}\nEND KERNEL\n{DEFINITIONS}"


def launch(body):
    return source(body) + "DIM X(8, 8)\nY = K(X, F16(X))"


TILED = "TILE A(4, 4), B(4, 4), C(4, 4)\n"

# The kernel's body, part of the error, and what is underlined.
AT_DEFINITION = [
    (
        "TILE A(128, 64), B(32, 256)\nx = MMA(A(0, 0), B(0, 0), 0)",
        "A's tile is 128 x 64 but B's is 32 x 256: MMA needs 64 = 32",
        "MMA(A(0, 0), B(0, 0), 0)",
    ),
    (TILED + "x = ONES(3) : y = x + A(0, 0)", "x is 3 but A's tile is 4 x 4", "+"),
    (TILED + "C(0, 0) = ONES(2, 8)", "C's tile is 4 x 4 but the value is 2 x 8", "C(0, 0)"),
    ("TILE A(N)\nx = A(0)", "A has 2 axes but is given 1 subscript", "A(0)"),
    ("x = A[0, 0, 0]", "A has 2 axes but is given 3 subscripts", "A[0, 0, 0]"),
    ("TILE A(1, 2, 3)", "A has 2 axes but its tile has 3", "A(1, 2, 3)"),
    ("x = A(0, 0)", "TILE A(…), or write A[…]", "A(0, 0)"),
    ("total = 1 : x = totl", "did you mean TOTAL?", "totl"),
    ("IF FALSE THEN x = Thrice(1)", "there is no function, kernel or array Thrice", "Thrice"),
    ("x = x + 1", "x has no value", "x"),
    ("FOR i = 0 TO s\nIF i THEN count += 1\nNEXT", "count has no value", "count"),
    ("FOR i = 0 TO s\nIF i > best THEN best = i\nNEXT", "best has no value", "best"),
    ("x = Twice(1, 2)", "too many arguments", "Twice(1, 2)"),
    ("x = Twice(y := 2)", "Twice has no parameter", "Twice(y := 2)"),
    ("x = Forever(1)", "Forever calls itself", "Forever(x)"),
    ("x = Either(BID)", "the result of Either is 3 on one path to here and 2 on another", "Either"),
    ("K(A, B, C)", "cannot launch", "K(A, B, C)"),
    ("c = 1", "use C[_] = …; names ignore case, so c is C", "c"),
    ("A[0, 0] = 1", "A is read-only", "A[0, 0]"),
    ("m = 1", "m is a constant or a size", "m"),
    ("width = 1", "width is a constant or a size", "width"),
    ("FOR n = 0 TO 1 : NEXT", "n is a constant or a size", "n"),
    (TILED + "IF A(0, 0) > 0 THEN x = 1", "WHERE(c, a, b)", "A(0, 0) > 0"),
    ("x = ZEROS(s)", "must be known when the kernel is compiled", "ZEROS(s)"),
    ("x = A[0, 0 TO BID]", "the length of a slice of A", "x"),
    ("x = ZEROS(257, 255)", "131,072 elements once each extent is rounded up", "ZEROS(257, 255)"),
    ("x = RANDN(3)", "RANDOM(seed, counters)", "RANDN(3)"),
    ("INPUT x", "INPUT works only on the host", "INPUT x"),
    ("GRID BID", "the grid must be known before the kernel starts", "GRID BID"),
    ("GRID 1\nGRID 2", "only one GRID", "GRID 2"),
    ("IF s THEN GRID 1", "GRID cannot be in a loop, or in an IF", "GRID 1"),
    ("GRID 1\nx = BID(1)", "there is no BID(1): the grid has 1 axis", "BID(1)"),
    ("HINT WARPS = 3", "WARPS must be a power of two", "3"),
    ("HINT SPEED = 3", "WARPS, STAGES and OCCUPANCY", "SPEED"),
    ("x = SCAN(Wary, ONES(4))", "must be pure", "SCAN(Wary, ONES(4))"),
    ("x = REDUCE(Loud, ONES(4))", "must be pure", "REDUCE(Loud, ONES(4))"),
    ("t = ONES(4) : t[ARANGE(2)] = 0", "cannot be assigned through", "t[ARANGE(2)] = 0"),
    ('IF s THEN t = "a" ELSE t = "b"\nPRINT t', "only numbers and tiles may depend", "t"),
    ("IF N > 8 THEN TILE A(8) ELSE TILE A(2)\nx = A(0, 0)", "put TILE before the IF", "A(0, 0)"),
    ("FOR i = 0 TO s : TILE A(8) : NEXT\nx = A(0, 0)", "put TILE before the IF", "A(0, 0)"),
    ("IF s THEN PAD A = 1\nx = A[0, 0]", "A has a different PAD on each path", "A"),
]

AT_LAUNCH = [
    (TILED + "x = A(0, 0) @ B(0, 0)", "cast the second with F32(…)", "@"),
    (TILED + "C(0, 0) = ARANGE(4)", "declare its type: OUT C(…) AS I64", "C(0, 0)"),
    ("TILE C(N)\nC(0, 0) = ONES(5)", "C's tile is 8 but the value is 5", "C(0, 0)"),
    ("x = 1", "K needs a GRID line: its first OUT array, C, has no TILE", "K"),
    ("TILE C(4)\nIF s THEN TILE C(2)", "more than one TILE", "K"),
    ('GRID 1\nASSERT N = 4, "N is 4"\nx = A[0] + ONES(4)', "Assertion failed: N is 4", None),
    (TILED + "x = A(2, 0)", "tile 2 along axis 0 of A, whose number of tiles is 2", "A(2, 0)"),
    ("GRID 1\nx = B[0, s + 6 TO s + 7]", "7 TO 8 along axis 1 of B, whose size is 8", None),
    ("GRID 1\nVIEW R = A[0 TO 3]\nx = R[4, 0]", "4 along axis 0 of R, whose size is 4", "R[4, 0]"),
    ("GRID 1\nVIEW R = RESHAPE(A, 3, N)", "do not multiply to the 64 elements of A", None),
    ("GRID 1\nIF s = 0 THEN t = 1\nPRINT t", "t has no value", "t"),
    ("GRID 1\nFOR i = 0 TO s\nIF i < s THEN PRINT t\nt = i\nNEXT", "t has no value", "t"),
    ("GRID 1\nFOR i = 0 TO 3 STEP s - 1 : NEXT", "STEP 0", "s - 1"),
    ("GRID 1\nFOR x = F32(2 ^ 24 - 2) TO 1E9 : NEXT", "not change x from 1.677722E+07", "x"),
    ("GRID 1\nx = Partial(-s)", "Partial ended with no value", "Partial"),
]


@pytest.mark.parametrize(("body", "message", "place"), AT_DEFINITION)
def test_found_at_definition(body, message, place):
    with pytest.raises(tb.TileBasicError) as caught:
        check_definition(routine(source(body)))
    assert message in str(caught.value)
    assert underlined(caught.value) == place


@pytest.mark.parametrize(("body", "message", "place"), AT_LAUNCH)
def test_found_at_launch(body, message, place):
    check_definition(routine(source(body)))
    error = failure(launch(body))
    assert message in str(error)
    assert place in (None, underlined(error))


def test_two_shapes_show_both_lines():
    error = failure(launch("GRID 1\nt = ONES(2)\nFOR i = 0 TO s\nPRINT t\nt = ONES(3)\nNEXT"))
    assert error.message == "t is 2 on one path to here and 3 on another"
    assert [(text, span.line) for text, span in error.notes] == [
        ("here it is 2", 3),
        ("here it is 3", 6),
    ]


def test_an_error_in_a_function_shows_the_call():
    error = failure(launch('GRID 1\nx = Twice("a")'))
    assert [(text, span.line) for text, span in error.notes] == [("in this call of Twice", 3)]


@pytest.mark.parametrize(
    "text",
    [
        "KERNEL K(Ids(N), Mask(N), OUT Y(N))\nGRID 1\nY[Ids[0 TO 3]] = Mask[0] AND TRUE",
        "KERNEL K(X(N), CONST F, CONST T, OUT Y(N) AS T)\nTILE X(N), Y(N)\nY(0) = F(X(0))",
        "KERNEL K(X(), OUT Y LIKE X, CONST W = 2 * SIZE(X))\nTILE Y(W)\nY(BID) = ONES(8)",
        "KERNEL K(X(N))\nCHOOSE W FROM 1E6, 4\nGRID 1\nx = ZEROS(W)",
        "KERNEL K()\nPRINT BID(3)",
        "KERNEL K(X(N))\nIF RANK(X) = 2 THEN PRINT X[0, 0] ELSE PRINT X[0]",
    ],
)
def test_what_some_launch_could_accept_passes(text):
    check_definition(routine(f"{text}\nEND KERNEL"))


@pytest.mark.parametrize("stated", ["0", '""', "FALSE", "2"])
def test_a_parameter_needs_a_type_before_any_launch(stated):
    with pytest.raises(tb.TileBasicError, match="a type is needed here"):
        check_definition(routine(f"KERNEL K(X(N) AS {stated})\nGRID 1\nEND KERNEL"))


ARGUMENTS = """
    KERNEL K(A(M, N), B(N + pad) AS F64, OUT C(M - 2), pad AS I32 = 0)
      GRID 1
    END KERNEL"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 3)),), "K needs an argument for B"),
        ((np.ones(3), np.ones(3)), "K needs 2 axes in A, but it is 3"),
        ((1, np.ones(3)), "K needs an array for A, not an integer"),
        ((np.ones((2, 3)), np.ones(3), 1), "K needs B to be 4, not 3"),
        ((np.ones((2, 3)), np.ones(3, "f")), "K needs B to hold F64, not F32"),
        ((np.ones((2, 3)), np.ones(3), 0.5), "K needs I32 for pad, not a float"),
        ((np.ones((2, 3)), np.ones(3), 2**31), "2147483648 does not fit in I32"),
        ((np.ones((1, 3)), np.ones(3)), "cannot make C with a negative size"),
        ((np.ones((2, 3)), np.ones(3), 0, 0), "too many arguments"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(tb.TileBasicError) as caught:
        kernel(ARGUMENTS)(*arguments)
    assert message in caught.value.message


def test_a_size_must_agree_wherever_it_recurs():
    error = failure(source("GRID 1") + "K(ONES(2, 3), ONES(2, 4))")
    assert error.message == "K's size N is 3 in A (2 x 3) but 4 in B (2 x 4)"


def test_calls_that_multiply_without_end_are_refused():
    doubling = "".join(
        f"FUNCTION F{n}(x)\nRETURN F{n + 1}(x) + F{n + 1}(x)\nEND FUNCTION\n" for n in range(40)
    )
    text = f"KERNEL K()\nPRINT F0(1)\nEND KERNEL\n{doubling}FUNCTION F40(x)\nRETURN 0\nEND FUNCTION"
    with pytest.raises(tb.TileBasicError, match="operations once its calls are inlined"):
        check_definition(routine(text))
