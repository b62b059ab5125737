"""Literals, ranges, statistics and random numbers, in kernels and on the host, held to NumPy."""

import math
import tracemalloc

import numpy as np
import pytest

import tilebasic as tb
from tests.absence.helpers import check
from tests.check.helpers import failure, in_kernel, printed
from tests.kernels.helpers import assert_equal, check_table, floats, integers, kernel, one_emulator

X, K = floats(6, 5), integers(3, 4, low=-900, high=900)
INPUTS = {"x": X, "k": K, "n": 3}
WITH_NAN = np.where(X > 1.2, np.nan, X)
EXACT = {
    "ARANGE(U64(1), 4) + ARGSORT(F8E8M0([1E30, 1E-30, 1E25,]))": np.int64([2, 4, 3]),
    "[1, 2, n]": np.int64([1, 2, 3]),
    "[[0.1, 2, 3], [4, 5, n]]": np.float64([[0.1, 2, 3], [4, 5, 3]]),
    "[[[1], [2], [3]]]": np.int64([[[1], [2], [3]]]),
    "[x[1, _], [1, 2, 3, 4, 5]]": np.float32([X[1], [1, 2, 3, 4, 5]]),
    "[k, -k]": np.stack([K, -K]),
    "[5, 6, 7, 8][n]": np.int64(8),
    "[TRUE, n > 3]": np.array([True, False]),
    "ARANGE(n, n + 4) + ARANGE(9, 1, -2)": np.arange(3, 7) + np.arange(9, 1, -2),
    "ARANGE(2, 9, 3)": np.arange(2, 9, 3),
    "ARANGE(U8, 254, 258)": np.uint8([254, 255, 0, 1]),
    "EYE(I8, 2, 3) + ZEROS(I8, 2, 3) + ONES(I8, 3) + FULL(I8, 5, 3)": np.eye(2, 3, dtype="i") + 6,
    "ROLL(x, n)": np.roll(X, 3),
    "ROLL(x, -7 ALONG 1)": np.roll(X, -7, 1),
    "ROLL(x, (1, n) ALONG (0, 1))": np.roll(X, (1, 3), (0, 1)),
    "MEDIAN(x ALONG 1)": np.median(X, 1, keepdims=True),
    "MEDIAN(WHERE(x > 1.2, NAN, x) ALONG 0)": np.median(WITH_NAN, 0, keepdims=True),
    "MEDIAN(k)": np.median(K),
    "MEDIAN([INF, 1, INF])": np.float32(math.inf),
    "ROUND(k, -2) + ROUND([50, 150, -250, -50], -2)": np.round(K, -2) + np.int64([0, 200, -200, 0]),
}
CLOSE = {
    "ARANGE(0.5, 1, 0.1)": np.arange(0.5, 1, 0.1),
    "LINSPACE(0.1, n, 7)": np.linspace(0.1, 3, 7),
    "LINSPACE(F64, 1, -1, 4)": np.linspace(1, -1, 4),
    "LINSPACE(2, 3, 1)": np.float64([2]),
    "VAR(F64(x))": np.var(X.astype(float)),
    "STD(F64(x), ddof := 1 ALONG 0)": np.std(X.astype(float), 0, ddof=1, keepdims=True),
    "VAR(k + 1700000000 ALONG 1)": np.var(K, 1, keepdims=True),
    "ROUND(F64(x) * 100, 2) + ROUND(F64(x) * 100, -1)": sum(
        np.round(X.astype(float) * 100, digits) for digits in (2, -1)
    ),
    "ROUND(F64([1E300, INF, 0.1]), 400)": np.float64([1e300, math.inf, 0.1]),
    "ROUND(F64([1E300, 7]), -400)": np.float64([0, 0]),
}


@one_emulator
def test_in_a_kernel(device):
    check_table(device, INPUTS, EXACT)
    check_table(device, INPUTS, CLOSE, rtol=1e-13, atol=0)


def test_on_the_host():
    for text, expected in (EXACT | CLOSE).items():
        module = tb.compile(f"FUNCTION F(x, k, n)\nRETURN CAST({text}, F64)\nEND FUNCTION")
        assert_equal(np.asarray(module.F(*INPUTS.values())), expected, 1e-13 * (text in CLOSE))


@pytest.mark.parametrize("device", [None, "reference", "cpu"])
def test_absent_lanes_take_no_part(device):
    lines = """
        TILE X(8, 8) : t = X(0, 0)
        R[0, _] = VAR(t) + MEDIAN(t) + MAX([t, t] - 9)
        R[1, _] = (STD(t ALONG 0) + MEDIAN(t ALONG 0))[0, 0 TO 4]
        R[2, _] = ROLL(ROLL(t, 2 ALONG 1), 1 ALONG 0)[0, 0 TO 4]
    """
    first = np.full(5, X.var() + np.median(X) + X.max() - 9)
    check(device, lines, {"X": X}, [first, X.std(0) + np.median(X, 0), np.roll(X[-1], 2)])


def test_the_types_that_are_made():
    made = "[1, 2]; [1, 2.5]; [F16(1), 2]; []; ARANGE(F64, 2); RAND(F64, 2); RANDN(BF16, 2); EYE(2)"
    text = "\n".join(f"PRINT TYPEOF({each})" for each in made.split("; "))
    assert printed(text).split() == ["I64", "F64", "F16", "F32", "F64", "F64", "BF16", "F32"]
    assert printed("PRINT MAX(RAND(BF16, 9999)) < 1; SIZE(ARANGE(3, 1))") == "TRUE0"


def test_a_literal_may_be_a_kernels_constant():
    assert printed(in_kernel("CONST W = [1, 2, 1] / 4\nPRINT SUM(W)")) == "1"


@pytest.mark.slow
def test_a_typed_maker_in_a_hot_loop():
    text = "t = 0\nFOR i = 1 TO 500 : t += RANDOM(F64, 1, i) : NEXT\n"
    assert printed(f"{text}PRINT CLOSE(t, SUM(RANDOM(F64, 1, ARANGE(1, 501))))") == "TRUE"


@one_emulator
@pytest.mark.slow
def test_random_numbers(device):
    source = """
    FUNCTION Draws(i)
      RETURN RANDOM(F64, 3, i), RANDOM(3, i), RANDOMN(4, i), RANDOMN(F64, 4, i)
    END FUNCTION
    KERNEL K(I(N), OUT A(N) AS F64, OUT B(N) AS F32, OUT C(N) AS F32, OUT D(N) AS F64)
      TILE I(128), A(128), B(128), C(128), D(128)
      A(BID), B(BID), C(BID), D(BID) = Draws(I(BID))
    END KERNEL
    """
    counters = np.arange(200)
    on_host = tb.compile(source).Draws(counters)
    drawn = kernel(source, device)(counters)
    for found, expected, error in zip(drawn, on_host, (0, 0, 1e-5, 1e-13), strict=True):
        assert_equal(found, expected, error, error)
    assert np.array_equal(np.floor(drawn[0] * 2**24), drawn[1] * 2**24)
    assert set(drawn[0] * 2**53 % 2) == {0, 1}


def test_normal_numbers_are_normal():
    draw = tb.compile("FUNCTION F(n)\nRETURN SORT(RANDOMN(9, ARANGE(n)))\nEND FUNCTION").F
    levels = 0.5 + np.vectorize(math.erf)(draw(40000) / math.sqrt(2)) / 2
    assert abs(levels - np.linspace(0, 1, 40000)).max() < 1.63 / 200  # Kolmogorov's test, at 1%


def test_rounding_leaves_a_number_with_no_such_digits(device):
    text = "KERNEL K(X(N), OUT Y(N))\nTILE X(4), Y(4)\nY(BID) = ROUND(X(BID), 1)\nEND KERNEL"
    x = np.float32([16777215, 8388607, -1e30, 1048575.5])
    assert_equal(tb.compile(text, device).K(x), x)


def test_filtering():
    source = """
    FUNCTION F(x, rows)
      y = x : y[y > 0] = 0 : y[y < -1] *= 2
      z = x : z[rows, _] = x[rows] + 1
      at = NONZERO(x > 0)
      RETURN x[x > 0], x[rows, 1 TO 2], TRANSPOSE(x)[_, rows], (x * 2)[x > 9], y, z, x[at]
    END FUNCTION
    """
    rows = X[:, 0] > 0
    y = np.where(X > 0, 0, np.where(X < -1, 2 * X, X))
    expected = X[X > 0], X[rows, 1:3], X.T[:, rows], X[X > 9], y, X + rows[:, None], X[X > 0]
    for found, wanted in zip(tb.compile(source).F(X, rows), expected, strict=True):
        assert_equal(found, wanted)
    assert printed("A = [4, 5, 6]\nTILE A(4)\nPRINT A(0)[A(0) < 5]; NONZERO(A(0) < 5)") == "40"


@pytest.mark.parametrize("x", [X, X[:1], X[:, :1], X[:1, :1], X[:0]], ids=lambda x: str(x.shape))
def test_a_filter_may_be_a_reduction(x):
    source = """
    FUNCTION F(x)
      RETURN x[ANY(x > 0 ALONG 1), _], x[_, ANY(x > 0 ALONG 0)]
    END FUNCTION
    """
    rows, columns = tb.compile(source).F(x)
    assert_equal(rows, x[(x > 0).any(1)])
    assert_equal(columns, x[:, (x > 0).any(0)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PRINT FULL(U8, 300, 2)", "300 does not fit in U8"),
        ("PRINT [[1, 2], [3]]", "one is 2 and another is 1"),
        ('PRINT [1, "a"]', "a number is needed here"),
        ("PRINT [U8(1), 300]", "does not fit in U8"),
        ("PRINT ARANGE(0, 5, 0)", "step cannot be 0"),
        ("PRINT ARANGE(0, INF)", "finite"),
        ("PRINT ARANGE(0, NAN)", "finite"),
        ("PRINT LINSPACE(0, 1, -1)", "cannot be negative"),
        ("PRINT VAR(ONES(2, 2), 1)", "cannot take 2 arguments"),
        ("PRINT MEDIAN([])", "of no elements"),
        ("PRINT ROLL(ONES(2, 2), (1, 1))", "one for each axis"),
        ("PRINT ROUND(9223372036854775807, -1)", "Overflow"),
        ("PRINT RAND(I32, 3)", "not I32"),
        ("PRINT ONES(3)[[TRUE, FALSE]]", "a filter of 2 does not fit"),
        ("PRINT INVERSE(EYE(2))", "not a matrix"),
        (in_kernel("t = ONES(3) : PRINT t[t > 0]"), "a kernel cannot filter"),
        (in_kernel("PRINT ARANGE(0, BID)"), "must be known when the kernel is compiled"),
    ],
)
def test_errors(text, message):
    assert message in failure(text).message


@pytest.mark.slow
def test_scalars_in_a_hot_loop_agree_with_arrays():
    text = "ROUND(x / 7, 2) + POPCOUNT(x) + HYPOT(x, 3) + LOG1P(ABS(x))"
    text += " + ERFC(x / 99) + ISINF(1 / x)"
    loop = f"DIM Y(600) AS F64\nFOR x = -300 TO 299 : Y[x + 300] = {text} : NEXT"
    assert printed(f"{loop}\nx = ARANGE(-300, 300) : PRINT CLOSE(Y, F64({text}))") == "TRUE"


@pytest.mark.parametrize("odd", [1.0, -0.0, -np.nan])
def test_the_hosts_sort_keeps_the_order_of_ties(odd):
    x = np.random.default_rng(0).choice([odd, abs(odd), 2, -3], (2, 300))
    found = tb.compile("FUNCTION F(x)\nRETURN SORT(x)\nEND FUNCTION").F(x)
    assert found.tobytes() == np.sort(x, kind="stable").tobytes()


def test_an_array_does_not_hide_a_call_with_more_arguments_than_it_has_axes():
    assert printed("roll = [5, 6]\nPRINT roll(1); ROLL([1, 2], 1)") == "62  1"


def test_filtering_a_large_array():
    source = """
    FUNCTION F(x)
      y = x : y[y > 0] = 0 : y[y < -1] *= 2
      z = x : VIEW t = TRANSPOSE(z) : t[t > 0] = ARANGE(SUM(t > 0))
      thirds = ARANGE(300) / 3 : thirds[thirds > 50] = 0.1
      rows = x : rows[x[_, 0] > 0, 1 TO] = x[0, 1 TO]
      order = ARANGE(300)[TO STEP -1] + 0 : order[order] = order
      RETURN x[x > 0], (x * 2)[x > 1], y, z, F64(thirds[thirds < 1]), rows, order
    END FUNCTION
    """
    x = np.random.default_rng(0).normal(size=(20, 30))
    z, rows, thirds = x.copy(), x.copy(), np.arange(300) / 3
    z.T[z.T > 0], rows[x[:, 0] > 0, 1:], thirds[thirds > 50] = range((x > 0).sum()), x[0, 1:], 0.1
    y = np.where(x > 0, 0, np.where(x < -1, 2 * x, x))
    expected = x[x > 0], 2 * x[x > 1], y, z, thirds[thirds < 1], rows, np.arange(300)
    for found, wanted in zip(tb.compile(source).F(x), expected, strict=True):
        assert_equal(found, wanted)


def test_filtering_a_picture_makes_no_indices():
    clip = tb.compile("FUNCTION F(x)\nx[x > 9] = 9\nRETURN SIZE(x[x > 0])\nEND FUNCTION").F
    x = np.full((1000, 1000, 3), 20, np.uint8)
    clip(x[:20])
    tracemalloc.start()
    count, peak = clip(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == x.size and (x == 9).all() and peak < 8 * x.nbytes
