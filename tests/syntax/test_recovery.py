"""The parser, going on past errors."""

import random
import re
from pathlib import Path

import pytest

from tilebasic.errors import TileBasicError
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse
from tilebasic.syntax.recovery import MOST_ERRORS, parse_past_errors
from tilebasic.syntax.words import KEYWORDS

ROOT = Path(__file__).parents[2]
PIECES = [*sorted(KEYWORDS), *"()[],:;'\"=_#\n\n\n\r\t\0\U0001f600", "END IF", "99", "9" * 30]


def damaged(dice, text):
    """A few lines of a program, cut short or with some words changed."""
    rows = text.split("\n")
    start = dice.randrange(len(rows)) * dice.randrange(2)
    parts = re.findall(r"\w+|.", "\n".join(rows[start : start + 14]), re.S)
    for _ in range(dice.randrange(5)):
        at = dice.randrange(len(parts) + 1)
        parts[at : at + dice.randrange(3)] = [f" {dice.choice(PIECES)} "] * dice.randrange(2)
    return "".join(parts[: dice.choice([None, dice.randrange(len(parts) + 1)])])


def errors(text):
    return [(error.span.line, error.message) for error in parse_past_errors(text).errors]


def test_each_mistake_gives_one_error():
    text = """\
a = (1 + 2
b = 3 +* 4
c = A[0:3]
d = "open
FOR i = 0 TO
  e = 1 # 2
NEXT
WEND
f = (4
IF a THEN
  EXIT FOR
  1 + 2
KERNEL K(A(N), OUT B)
  WHILE a
END KERNEL
GOTO 50
x = : y =
"""
    assert errors(text) == [
        (1, "this ( is never closed"),
        (2, "expected a value, but found *"),
        (3, "expected , or ], but found :"),
        (4, "this string has no closing quote"),
        (5, "expected a value, but the line ends"),
        (6, "# has no meaning here"),
        (8, "WEND without WHILE"),
        (9, "this ( is never closed"),
        (10, "this IF has no END IF"),
        (11, "EXIT FOR is not inside a FOR"),
        (12, "this is a value, not a statement"),
        (13, "OUT B needs a shape"),
        (14, "this WHILE has no WEND"),
        (16, "there is no line 50"),
        (17, "expected a value, but found :"),
        (17, "expected a value, but the line ends"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "KERNEL K(A(N),\n         OUT B(N)\n  TILE A(4)\nEND KERNEL",
        "FOR i = 0 TO 1\n  FOR j = 0 TO 1\n  NEXT k\nNEXT i",
        "IF a THEN FOR i = 0 TO 1\nPRINT 1",
        "IF a PRINT 1\nPRINT 2",
        'PRINT LEN("abc)\nPRINT 2',
        "x = F(1, $\n  2)",
        "9" * 30 + " PRINT 1",
    ],
)
def test_an_error_has_no_echo(text):
    assert len(errors(text)) == 1


def test_a_stand_in_keeps_the_block_and_the_names():
    text = "FUNCTION F(a, b c)\n  DIM T(, U(2)\n  x, y = 1 +\n  RETURN x\nEND FUNCTION\nPRINT 1"
    program = parse_past_errors(text).program
    function = program.definitions["F"]
    assert [parameter.name.text for parameter in function.parameters] == ["a", "b"]
    assert list(map(type, function.body)) == [ast.Dim, ast.Assign, ast.Assign, ast.Return]
    assert list(map(type, program.body)) == [ast.Print]


def test_comments_are_kept():
    parsed = parse_past_errors("' one\nx = F(1, ' two\n 2) : REM three\ny = ) ' four")
    found = [(comment.line, comment) for comment in parsed.comments]
    assert found == [(1, "' one"), (2, "' two"), (3, "REM three"), (4, "' four")]


@pytest.mark.parametrize("row", ["x = (\n", "#\n", "NEXT\n", "IF a THEN\n", "x = +\n"])
def test_endless_errors_are_cut_short(row):
    assert 0 < len(errors(row * 5000)) <= MOST_ERRORS + 100


def test_it_agrees_with_ordinary_parsing():
    dice = random.Random(19)
    texts = [path.read_text() for path in sorted(ROOT.glob("programs/*bas"))]
    texts += [path.read_text() for path in sorted(ROOT.glob("tests/host/golden/*bas"))]
    for text in [*texts, *(damaged(dice, dice.choice(texts)) for _ in range(300))]:
        parsed = parse_past_errors(text)
        try:
            expected = repr(parse(text).block)
        except TileBasicError:
            assert parsed.errors, text
        else:
            assert (parsed.errors, repr(parsed.program.block)) == ([], expected), text
