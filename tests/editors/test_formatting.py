"""`tilebasic format`."""

import random
import re
from pathlib import Path
from unittest import mock

import pytest

from tests.command import tilebasic
from tests.syntax.test_recovery import damaged
from tilebasic.editors import formatting
from tilebasic.editors.formatting import formatted
from tilebasic.errors import TileBasicError
from tilebasic.syntax.lexer import lex
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import programs_under

ROOT = Path(__file__).parents[2]
FOLDERS = ("programs", "stdlib", "benchmarks", "tests")
PATHS = [Path(path) for folder in FOLDERS for path in programs_under(ROOT / folder)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x=-a*(b- -1)^-2:y[ _,1 to 2 ]+=f (x)", "x = -a * (b - -1) ^ -2 : y[_, 1 TO 2] += f(x)"),
        ("print(1);a,b ;:print ,not(c)", "PRINT (1); a, b; : PRINT , NOT (c)"),
        ("data=sum(t along-1)+F(k:=(1 ,))", "data = sum(t ALONG -1) + F(k := (1,))"),
        ("data - 5,-5,inf", "DATA - 5, -5, inf"),
        ("x=1'a  \ny=2    rem  b", "x = 1 'a\ny = 2    rem  b"),
        ("\n\nx=1\n\n \n\t\ny=1e5\n\n", "x = 1\n\ny = 1e5"),
        (
            "if a then\n'c\nif b then x else y\nelseif c then\nz\nend   if",
            "IF a THEN\n  'c\n  IF b THEN x ELSE y\nELSEIF c THEN\n  z\nEND IF",
        ),
        (
            "for i=0 to 1:for j=0 to 1\nx\nnext j,i",
            "FOR i = 0 TO 1 : FOR j = 0 TO 1\n    x\nNEXT j, i",
        ),
        ("30 next\n10 for i=0 to 1\n20 x\n25", "30 NEXT\n10 FOR i = 0 TO 1\n20   x\n25"),
        (
            "kernel K(a(n), ' c\nout b like a)\nx=f(\n1,\n-2\n)\nend kernel",
            "KERNEL K(a(n), ' c\n         OUT b LIKE a)\n  x = f(\n    1,\n    -2\n  )\nEND KERNEL",
        ),
    ],
)
def test_the_style(text, expected):
    assert formatted(text) == expected + "\n"
    assert formatted(expected) == expected + "\n"


def test_the_mark_and_the_line_ending_are_kept():
    assert formatted("\ufeffx=1\r\ny=2") == "\ufeffx = 1\r\ny = 2\r\n"
    assert formatted("") == ""


def content(text):
    comments = [token.rstrip() for token in lex(text) if token.type == "COMMENT"]
    return repr(parse(text).block), comments


def ruffled(dice, text):
    """With other white space between its tokens."""
    gaps = ["", " ", " ", "  ", "\t"]
    return "".join(
        token + ("" if token.type == "COMMENT" else dice.choice(gaps[token[-1].isalnum() :]))
        for token in lex(text)
    )


def test_meaning_and_comments_are_kept_and_once_is_enough():
    dice, count = random.Random(19), 0
    texts = [path.read_text("utf-8") for path in PATHS]
    changed = (damaged(dice, dice.choice(texts)).replace("\r", "") for _ in range(150))
    for text in (*texts, *changed):
        text = re.sub(r", ", lambda _: dice.choice([", "] * 200 + [", ' note\n"]), text)
        try:
            before = content(text := ruffled(dice, text))
        except TileBasicError:
            continue
        result, count = formatted(text), count + 1
        assert content(result) == before, text
        assert formatted(result) == result, text
    assert count > 40


def test_our_own_files_are_in_the_style():
    assert len(PATHS) > 30
    assert tilebasic("format", "--check", *(ROOT / folder for folder in FOLDERS)) == (0, "", "")


def test_the_command():
    Path("sub").mkdir()
    ugly, bad, good = Path("sub/ugly.tbas"), Path("bad.tbas"), Path("good.bas")
    for path, text in ((ugly, "x=1"), (bad, "x=(1"), (good, "x = 1\n")):
        path.write_text(text)
    assert tilebasic("format", "--check", ugly, good) == (1, f"would format {ugly}\n", "")
    assert ugly.read_text() == "x=1"
    status, out, err = tilebasic("format", "none.tbas", bad, "sub")
    assert (status, out) == (1, f"formatted {ugly}\n")
    assert "cannot read none.tbas" in err and "never closed" in err and "left as it was" in err
    assert (ugly.read_text(), bad.read_text()) == ("x = 1\n", "x=(1")
    assert tilebasic("format", ugly) == (0, "", "")
    assert tilebasic("format").status == tilebasic("check", good, "--check").status == 2


def test_a_failed_write_loses_nothing():
    (path := Path("a.tbas")).write_text("x=1")
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        status, _, err = tilebasic("format", path)
    assert status == 1 and "No space" in err
    assert path.read_text() == "x=1" and not list(Path().glob(".*.part"))


def test_a_layout_that_would_change_the_meaning_is_refused():
    with (
        mock.patch.object(formatting._LineLayout, "_gap", return_value=""),
        pytest.raises(TileBasicError, match="would change"),
    ):
        formatted("PRINT a")
