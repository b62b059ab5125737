import numpy as np
import pytest

from tests.inspection.helpers import call_of, kernel
from tilebasic.inspection.debug.report import debug

X = np.array([-3, -1, -4, -2, -5], np.float32)
COMBINERS = """
FUNCTION Larger(a, b)
  IF a > b THEN RETURN a ELSE RETURN b
END FUNCTION
"""


def findings(body, x=X, pad="PAD 0"):
    """`v` is X in a tile of 8, and `ok` says which lanes are inside."""
    lines = f"TILE X(8) {pad}, Y(8) : GRID 1\nv = X(0) : ok = INSIDE(X(0)) : VIEW W = X\n{body}"
    report = debug(call_of(kernel("X(N), OUT Y(N) AS F32", lines) + COMBINERS, x))
    return [finding for finding in report.findings if finding.kind != "unwritten"]


IN_PAIRS = "TILE W(2)\nacc = {}\nFOR j = 0 TO 2 : acc = {} : NEXT\nY(0) = {}(acc)"
WRONG = [
    "Y(0) = MAX(v)",
    "Y(0) = ARGMAX(v)",
    "Y(0) = PROD(v)",
    "Y(0) = SUM(EXP(v))",
    "Y(0) = SUM(v + 1)",
    "Y(0) = SUM((v - SUM(v) / N) ^ 2)",
    "Y(0) = SUM(v + SUM(v))",
    "Y(0) = SUM(v >= 0)",
    "Y(0) = SUM(WHERE(v > -2, 1, 0))",
    "Y(0) = ALL(v < 0)",
    "Y(0) = REDUCE(Larger, v)",
    "Y(0) = CUMSUM((v + 1)[7 TO 0 STEP -1])",
    "Y(0) = SORT(-v)",
    "Y(0) = ARGSORT(-v)",
    "Y(0) = RESHAPE(v + 1, 1, 8) @ COLUMN(v + 1)",
    "Y(0) = SUM(SUM(COLUMN(EXP(v)) * ONES(4) ALONG 1))",
    "IF N > 1 THEN m = MAX(v) ELSE m = 0\nY(0) = m",
    "ATOMIC_ADD(Y[INT(-v) MOD 5], 1)",
    "Y[INT(-v) MOD 5] = 1",
    "Y(0) = -9 : ATOMIC_MAX(Y[0 * ARANGE(8)], v)",
    "ATOMIC_ADD(Y[0], SUM(v + 1))",
    IN_PAIRS.format("0", "acc + EXP(W(j))", "SUM"),
    IN_PAIRS.format("-INF", "MAX(acc, W(j))", "MAX"),
    IN_PAIRS.format("-INF", "MAX(acc, MAX(W(j)))", "ABS"),
]
RIGHT = [
    "Y(0) = EXP(v) + 1",
    "Y(0) = SUM(v)",
    "Y(0) = MIN(v)",
    "Y(0) = MAX(ABS(v))",
    "Y(0) = ARGMIN(v)",
    "Y(0) = MAX(WHERE(ok, v, -INF))",
    "Y(0) = SUM(EXP(v) * ok)",
    "Y(0) = SUM(v >= 0 AND ok)",
    "Y(0) = SUM(WHERE(ARANGE(8) < N, v + 1, 0))",
    "Y(0) = CUMSUM(v + 1)",
    "Y(0) = SORT(v)",
    "Y(0) = REDUCE(Larger, -v)",
    "Y(0) = RESHAPE(v + 1, 1, 8) @ COLUMN(v)",
    "Y(0) = SUM(COLUMN(v + 1) * v ALONG 1)",
    "unused = MAX(v) : Y(0) = v",
    "Y(0) = WHERE(ok, v, MAX(v))",
    "e = WHERE(ok, EXP(v - MAX(v)), 0) : Y(0) = e / SUM(e)",
    "ATOMIC_ADD(Y[INT(-v) MOD 5], I32(ok))",
    "PAD W = 0 : Y(0) = SUM((W[-1 TO 3] - W[0 TO 4]) ^ 2)",
    "PAD W = 7 : Y[0 TO 4] = W[-1 TO 3] + W[0 TO 4] + W[1 TO 5]",
    IN_PAIRS.format("0", "acc + W(j)", "SUM"),
    IN_PAIRS.format("0", "acc + ONES(3, 1) * W(j)", "SUM"),
    IN_PAIRS.format("9", "MAX(acc, MAX(W(j)))", "ABS"),
]


@pytest.mark.parametrize("body", WRONG)
def test_padding_that_changes_a_result(body):
    (finding,) = findings(body)
    assert (finding.kind, finding.block) == ("padding", (0,))


@pytest.mark.parametrize("body", WRONG)
def test_absent_lanes_are_no_finding_even_beside_another_arrays_pad(body):
    assert findings(f"VIEW P = X : PAD P = 7\n{body}\nY[0] = P[-1]", pad="") == []


def test_a_pad_is_found_beside_absent_lanes():
    (finding,) = findings("TILE W(8) PAD 0\nY(0) = MAX(v) + MAX(W(0))", pad="")
    assert "to -1 on line 5, rather than -2" in finding.message


@pytest.mark.parametrize("body", RIGHT)
def test_no_false_alarm(body):
    assert findings(body) == []


@pytest.mark.parametrize("body", ["Y(0) = MAX(v)", "Y(0) = SUM(EXP(v))", "Y(0) = SORT(v)[7]"])
def test_a_neutral_pad_cures_it(body):
    assert findings(body, pad="PAD -INF") == []


def test_it_says_what_the_result_should_be_and_how_to_get_it():
    (finding,) = findings("m = MAX(v)\nY(0) = m")
    assert "as 0, which sets Y[0] to 0 on line 5, rather than -1" in finding.message
    assert (finding.span.line, finding.notes[0][1].line) == (4, 3)
    assert "PAD -INF" in finding.hint
    (finding,) = findings("Y(0) = SUM(v + 1)")
    assert "to -7 on line 4, rather than -10" in finding.message
    assert "use PAD" not in finding.hint and "INSIDE" in finding.hint


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_other_types(dtype):
    assert len(findings("Y(0) = MAX(v)", X.astype(dtype))) == 1
    assert findings("Y(0) = MAX(v)", X.astype(dtype), "PAD -INF") == []


def test_a_whole_tile_has_no_padding():
    assert findings("Y(0) = MAX(v)", -np.arange(1, 9, dtype=np.float32)) == []
