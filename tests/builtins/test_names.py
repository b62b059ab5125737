"""No addition to the language takes a name from a program that was written before it."""

import pytest

from tests.check.helpers import printed
from tilebasic.builtins.catalog import BUILTINS
from tilebasic.evaluator.precedence import FIRST_RELEASE
from tilebasic.host.loading import library_files

LATER = sorted({*BUILTINS, *library_files(), "CONTINUE", "USING", "F8E8M0"} - FIRST_RELEASE)

PROGRAM = """
FUNCTION OfParameter(word)
  RETURN word + 1
END FUNCTION
FUNCTION OfVariables()
  word = 3 : word += 1 : PRINT word; word - 1
  word = ARANGE(4) : word(1) = 7 : PRINT word(1); word (2); word[3]
  TILE word(2) : PRINT word(1)
  word = LAYOUT(4, 2) : RETURN word(3)
END FUNCTION
KERNEL OfSize(Source(word), OUT Target(word))
  TILE Source(4), Target(4)
  Target(BID) = Source(BID) * word
END KERNEL
KERNEL OfEarlierIteration(OUT Target(1))
  GRID 1
  FOR i = 0 TO 1
    IF i > 0 THEN Target[0] = word
    word = 5
  NEXT
END KERNEL
PRINT OfParameter(1); OfVariables(); OfSize(ONES(1)); OfEarlierIteration()
"""
DEFINED = "FUNCTION word(x)\nRETURN 2 * x\nEND FUNCTION\nPRINT word(4)"
CALLED = "SUB word\nPRINT 8\nEND SUB\nword"
CONSTANT = "CONST word = ARANGE(9)\nPRINT word(8)"


@pytest.mark.parametrize("name", [name for name in LATER if name[-1] != "$"])
def test_a_later_name_is_free(name):
    assert printed(PROGRAM.replace("word", name)) == "43\n723\n2  3\n2615"
    assert {printed(text.replace("word", name)) for text in (DEFINED, CALLED, CONSTANT)} == {"8"}


def test_a_function_that_was_called_first_stays_callable():
    assert (
        printed("FOR i = 1 TO 300 : hypot = HYPOT(ONES(2) * 3, 4) : NEXT : PRINT hypot") == "5  5"
    )


def test_arguments_that_are_no_subscripts_reach_the_function():
    text = "std = ZEROS(2) : std[0] = STD([1.0, 5]) : std[1] = STD([1, 7] ALONG 0)"
    assert printed(f"{text} : PRINT std(1); std") == "32  3"
