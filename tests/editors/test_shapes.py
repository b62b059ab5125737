"""What an editor says of shapes and types is true of every launch."""

import pytest

from tests.command import output_of
from tilebasic.editors.assistance import Assistant
from tilebasic.editors.project import Project


def facts(text):
    """Of the last assignment to each name."""
    project = Project("/main.tbas", {"/main.tbas": text})
    hints = sorted(Assistant(project).hints(1, 999), key=lambda hint: hint[0].line)
    return {span.text: fact for span, fact in hints}


def told(text):
    return str(facts(text).get("t", "")).replace("\N{MULTIPLICATION SIGN}", "x")


def kernel(body):
    return f"""\
FUNCTION Width(element)
  IF element = F8E5M2 THEN RETURN 2
  RETURN 4
END FUNCTION
KERNEL K(X(M, N), H(M, N) AS F16, Bias(N) = NONE, alpha = 1, CONST Rows = 2, CONST Wide = FALSE)
  CHOOSE Cols FROM 4, 8
  GRID 1 : TILE X(2, 4), H(2, 4)
  {body}
END KERNEL
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = X(0, 0)", "2 x 4 TYPEOF(X)"),
        ("t = H(0, 0)", "2 x 4 F16"),
        ("t = H(0, 0) * alpha", "2 x 4 F32"),
        ("t = X(0, 0) * 2", "2 x 4"),
        ("t = X(0, 0) + H(0, 0)", "2 x 4"),
        ("t = CAST(H(0, 0), TYPEOF(X))", "2 x 4"),
        ("t = ANY(X(0, 0) > 0 ALONG 1)", "2 x 1 BOOL"),
        ("t = ARANGE(4) * alpha", "4"),
        ("t = ZEROS(Rows, Cols)", "Rows x Cols F32"),
        ("TILE H(Rows, N) : t = TRANSPOSE(H(0, 0))", "N x Rows F16"),
        ("t = RESHAPE(ZEROS(Rows, 4, Cols), -1)", "4*Rows*Cols F32"),
        ("t = ONES(N + 1, 2 * Rows)", "(N+1) x 2*Rows F32"),
        ("t = ONES(MIN(N, 4), CDIV(N, 100000))", "? x ? F32"),
        ("t = CAT(ONES(Rows), ONES(Cols))", "? F32"),
        ("t = ONES(MIN(SIZE(ONES(Rows)), 3))", "? F32"),
        ("CONST W = Width(TYPEOF(X)) : t = ONES(W)", "W F32"),
        ("u = ONES(2)\nIF Wide THEN u = ONES(4)\nt = u", ""),
        ("u = 0\nIF GIVEN(Bias) THEN u = ONES(4)\nt = u", ""),
        ("u = H(0, 0)\nIF Wide THEN u = F32(u)\nt = u", ""),
        ("u = 0\nIF BID = 0 THEN u = ONES(4)\nt = u", "4 F32"),
        ("u = 0\nFOR i = 0 TO M : u += H(i, 0) : NEXT\nt = u", "2 x 4 F32"),
        ("u = ONES(1)\nFOR i = 0 TO M : t = u : u = Rows(u) : NEXT", ""),
        ("FOR i = 0 TO nope : t = H(0, 0) : NEXT", "2 x 4 F16"),
        ("u = 1 +\nt = H(0, 0)", "2 x 4 F16"),
    ],
)
def test_in_a_kernel(body, expected):
    assert told(kernel(body)) == expected


def test_a_type_that_depends_on_the_launch_is_given_with_its_condition():
    remark = facts(kernel("t = X(0, 0) * 2"))["t"].remark
    assert remark == "It is F32 if X and Bias hold F32 or F16."


@pytest.mark.parametrize(
    ("launches", "expected"),
    [
        ("K(I8(ONES(4)))", "4 I32"),
        ("K(ONES(4)) : LAUNCH K(RAND(9))", "4 F32"),
        ("K(ONES(4)) : K(F64(ONES(4)))", "4"),
        ("K(ONES(4)) : INPUT A() : K(A)", "4"),
        ("K(ONES(4)) : other = (K, 1)", "4"),
    ],
)
def test_types_from_the_launches_in_the_file(launches, expected):
    text = f"KERNEL K(X(N))\nTILE X(4) : GRID 1\nt = X(0) * 2\nEND KERNEL\n{launches}"
    assert told(text) == expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (kernel("u = F(H(0, 0))"), "4 x 2 F16"),
        (kernel("u = F(X(0, 0)) : v = F(ONES(Rows, 4))"), "4 x ?"),
        (kernel("u = F(H(0, 0))") + "PRINT F(ONES(2, 4))", "4 x 2"),
        (kernel("u = F(H(0, 0)) : v = F(nope)"), ""),
        ("PRINT F(ONES(2, 4)) : other = (F, 1)", ""),
        ("SUB S(y)\nPRINT F(y)\nEND SUB\nPRINT F(ONES(2, 4))", ""),
        ("", ""),
    ],
)
def test_a_function_has_what_all_its_calls_agree_on(calls, expected):
    assert told(f"FUNCTION F(x)\nt = TRANSPOSE(x)\nRETURN t\nEND FUNCTION\n{calls}") == expected


@pytest.mark.parametrize(
    "text",
    [
        "n = 3 : t = SUM(RANDN(n, 500, 200) ALONG 1)",
        "DIM A(6, 4) AS I32 : TILE A(4, 4) : t = A(1, 0) * SIZE(A)",
        "A = ARANGE(9) : VIEW t = A[1 TO 7 STEP 2]",
        "t = FULL(0.5, 2, 2)",
        "t = MatMul(F16(ONES(2, 5)), F16(ONES(5, 3)))",
        "t = Attention(ONES(1, 2, 3, 16), ONES(1, 2, 5, 16), ONES(1, 2, 5, 16))",
        "FUNCTION F(x)\nCONST c = RND : n = c\nWHILE n < 1 : n += 1 : WEND\nASSERT n + c > 0\n"
        "RETURN TRANSPOSE(x)\nEND FUNCTION\nt = F(ONES(2, 3))",
        "A = ONES(2, 3)\nFOR i = 0 TO 2 : t = I32(A[_, i]) + i : NEXT",
        "KERNEL K(X(N), OUT Y(N, 2) AS U8)\nGRID 1\nEND KERNEL\nt = K(ONES(5))",
    ],
)
def test_on_the_host(text):
    fact = facts(text)["t"]
    assert output_of(f'{text}\nPRINT SHAPE(t); " "; TYPEOF(t)') == f"{fact.shape} {fact.dtype}\n"


@pytest.mark.parametrize(
    "text",
    [
        "INPUT n : t = ONES(n)",
        "u = ONES(2)\nIF RND > 0.5 THEN u = ONES(1)\nt = u",
        "u = ONES(2)\nFOR i = 0 TO 3 : t = u : u = CAT(u, u) : NEXT",
        "u = ONES(2)\n10 t = u\nu = ONES(3) : GOTO 10",
        "u = ONES(2) : GOSUB 10 : t = u : END\n10 u = ONES(3) : RETURN",
        "SUB S(u)\nFOR i = 1 TO 2 : t = u : u = CAT(u, u) : NEXT\nEND SUB\nS(ONES(2) + 1)",
        "FUNCTION F(x)\nWHILE RND < 0.5 : x = CAT(x, x) : WEND\nRETURN x\nEND FUNCTION\n"
        "t = F(ONES(2))",
        "FUNCTION F(x)\nIF RND < 0.5 THEN RETURN ONES(INT(RND * 9))\nRETURN x\nEND FUNCTION\n"
        "t = F(ONES(2))",
        "t = 2 ^ (ARANGE(4) - 1)",
        "KERNEL K(X(N), OUT Y(1))\nGRID 1 : Y[0] = SUM(X)\nEND KERNEL\nt = K(I8(ONES(5)))",
    ],
)
def test_what_only_running_would_tell(text):
    assert told(text) == ""


def test_a_figure_replaces_what_its_variable_held_and_a_chart_changes_nothing():
    start = "bytes = ONES(3) : A = ONES(2)\nTRACE Add(A, A) LET bytes\nPLOT A, bytes\n"
    assert told(f"{start}t = A") == "2 F32" and "3" not in told(f"{start}t = bytes")
