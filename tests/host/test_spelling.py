"""Two spellings of one name are never silently two things."""

from pathlib import Path

import pytest

import tilebasic as tb
from tests.command import tilebasic


def run(text):
    Path("main.tbas").write_text(text)
    tb.run("main.tbas", device="reference")


def kernel(parameters, body):
    return f"KERNEL K({parameters})\nGRID 1\n{body}\nEND KERNEL\n"


def function(header, body):
    return f"FUNCTION {header}\n{body}\nEND FUNCTION\n"


# Each with the spelling that is replaced, and the one that replaces it.
REFUSED = [
    (kernel("X(N), OUT Y(N)", "S = X[_] : s = SUM(S) : Y[_] = S / s"), "S s"),
    ("N = 10 : FOR n = 1 TO N : NEXT : PRINT N * n", "N n"),
    ("N = 10 : FOR n = 1 TO 3 : NEXT : PRINT N", "N n"),
    ("FOR I = 1 TO 2 : FOR i = 1 TO 2 : NEXT : PRINT I : NEXT", "I i"),
    ("FOR i = 1 TO 2 : I = 5 : PRINT i : NEXT", "i I"),
    ("T = 1 : t = 2 : PRINT t : PRINT T", "T t"),
    ("T = 1 : t = 2 : PRINT T : t = 3 : PRINT t", "T t"),
    ("T = 1 : t = 2 : T += 1 : PRINT t", "T t"),
    ("A, a = 1, 2 : PRINT A + a", "A a"),
    ('A$ = "x" : a$ = "y" : PRINT A$ + a$', "A$ a$"),
    ("DATA 1, 2\nREAD V, v : PRINT V - v", "V v"),
    ("IF TRUE THEN R = 1\nWHILE FALSE : r = 2 : WEND : PRINT R, r", "R r"),
    ("a = 2 : DIM A(a) : PRINT a", "a A"),
    ("DIM A(2) : A = A + 1 : a = 5 : A[0] = 1", "A a"),
    ("Sum = 1 : sum = 2 : SUM = 3 : PRINT Sum, SUM", "Sum SUM"),
    (function("F(X)", "x = X * 2 : RETURN X"), "X x"),
    (function("F(A(M, m))", "RETURN M"), "M m"),
    (kernel("X(N), OUT Y(N), n", "Y[0] = N"), "N n"),
    (kernel("X(N), OUT Y(N)", "x = X[0] : Y[1] = X[1]"), "X x"),
    ("CONST N = 3\n" + function("F(n)", "RETURN n * N"), "N n"),
    (
        "INPUT X()\nDIM Y LIKE X\nTILE X(4), Y(4)\nS = 1 : s = 2\nY(BID) = S / s\nOUTPUT Y",
        "S s",
    ),
]


@pytest.mark.parametrize(("text", "spellings"), REFUSED)
def test_both_places_are_shown(text, spellings):
    for front in (run, tb.compile):
        with pytest.raises(tb.TileBasicError, match="names ignore case") as caught:
            front(text)
        spans = caught.value.notes[0][1], caught.value.span
        shown = [x.source.line(x.line)[x.column - 1 : x.end_column - 1] for x in spans]
        assert shown == spellings.split()


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("total = 0 : FOR i = 1 TO 3 : Total = total + i : NEXT : PRINT Total", "6"),
        ("total = 0 : FOR i = 1 TO 3 : Total += I : NEXT : PRINT total; TOTAL", "66"),
        ("x = 1 : X = 2 : PRINT x", "2"),
        ("x = 1 : PRINT X; : X = 2 : PRINT X; : x = 3 : PRINT x", "123"),
        ("FOR i = 1 TO 2 : NEXT : FOR I = 1 TO 2 : NEXT : FOR i = 4 TO 4 : PRINT i : NEXT", "4"),
        ("DIM A(2) : a[0] = 3 : TILE a(1) : PRINT A[0]", "3"),
        ("SUM = 1 : sum = 2 : PRINT SUM(ONES(3)) + sum", "5"),
        (function("F(x)", "RETURN 2 * X") + "X = 1 : f = 2 : PRINT F(x := f) + X", "5"),
        ("CONST N = 3\n" + function("F(n)", "RETURN n") + "PRINT F(1) + N", "4"),
    ],
)
def test_careless_spelling_still_works(text, printed, capsys):
    run(text)
    assert capsys.readouterr().out == f"{printed}\n"


def test_imports(capsys):
    Path("a.tbas").write_text("CONST N = 1\n" + function("Norm(x)", "RETURN N"))
    Path("b.tbas").write_text("CONST n = 2\n" + function("norm(x)", "RETURN n"))
    Path("c.tbas").write_text(function("Bad(X)", "x = 1 : RETURN X"))
    both = 'IMPORT "a.tbas"\nIMPORT "b.tbas"\nIMPORT "c.tbas"\n'
    for text in ("PRINT N, n", "PRINT Norm(0), norm(0)", function("F()", "RETURN N + n")):
        with pytest.raises(tb.TileBasicError, match=r"(?s)^b.tbas.*ignore case.*a.tbas"):
            run(both + text)
    with pytest.raises(tb.TileBasicError, match=r"^c.tbas.*ignore case"):
        run(both + "PRINT Bad(2)")
    run(both + "PRINT n + norm(0)")
    assert capsys.readouterr().out == "4\n"


def test_check_reports_it():
    Path("main.tbas").write_text("S = 1 : s = 2 : PRINT S, s")
    status, _, err = tilebasic("check", "main.tbas")
    assert status == 1 and "names ignore case" in err


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("S = 1\ns = 2\ns\nS\ns", "2\n2\n"),
        ("S = 1\ns = 2\nS\ns\ns = 3\ns", "2\n3\n"),
        ("S = 1\ns = 2 : PRINT S, s\nS", "1\n"),
        ("10 N = 5\nRUN\nFOR n = 1 TO 2 : NEXT\nN\nNEW\nn = 1\nN", "1\n"),
        ("CONST N = 1\nCONST n = 2\nN + n", ""),
    ],
)
def test_the_prompt_remembers_earlier_lines(typed, shown):
    _, out, err = tilebasic("--device", "reference", stdin=typed)
    assert out == shown and err.count("names ignore case") == 1


def test_a_refused_definition_is_kept_but_cannot_be_called():
    text = function("F(X)", "x = 1 : RETURN X")
    _, out, err = tilebasic("--device", "reference", stdin=text + "F(2)\n3\nLIST")
    assert out == "3\n" + text and err.count("names ignore case") == 2
