"""The built-ins on strings. Positions count from 1, as in other BASICs."""

import re
import sys

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.layout.core import Layout
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.formatting import format_value
from tilebasic.values.core import Term, describe, shape_of
from tilebasic.values.unrounded import widest

_NUMBER = re.compile(
    r"\s*([-+]?)(?:&H(?P<hex>[0-9A-F]{1,16})|(?P<integer>[0-9]{1,20})(?![0-9.]|E[-+]?[0-9])"
    r"|(?P<float>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:E[-+]?[0-9]+)?|INF\b|NAN\b))\s*",
    re.IGNORECASE,
)


def leading_number(text: str) -> tuple[int | float | None, str]:
    """The number that a text starts with, if any, and the rest of the text."""
    found = _NUMBER.match(text)
    if not found:
        return None, text
    number: int | float
    if found["float"] or int(found["integer"] or 0) >= 1 << 64:
        number = float(found["float"] or found["integer"])
    else:
        number = int(found["integer"]) if found["integer"] else int(found["hex"], 16)
    return -number if found[1] == "-" else number, text[found.end() :]


def string(value: Term, what: str) -> str:
    if not isinstance(value, str):
        raise TileBasicError(f"{what} must be a string, but it is {describe(value)}")
    return value


def _at_least(b: Builder, least: int, value: Term, what: str) -> int:
    number: int = b.integer(value, what)
    if number < least:
        raise TileBasicError(f"{what} must be {least} or more, but it is {number}")
    return number


@builtin(
    "Host", "LEN(s$)", "How many characters a string has.", 'PRINT LEN("tile")', "4", only="host"
)
def length(b: Builder, s: Term) -> int:
    if shape_of(s) or isinstance(s, tuple):
        raise TileBasicError(f"LEN takes a string, not {describe(s)}", hint="use SIZE")
    return len(string(s, "LEN's argument"))


@builtin(
    "Host",
    "STR$(x)",
    "A number, type or layout as PRINT shows it.",
    'PRINT STR$(1.5) + "!"',
    "1.5!",
    only="host",
)
def to_text(b: Builder, x: Term) -> str:
    return str(x) if isinstance(x, DType | Layout) else format_value(b.known(x))


@builtin(
    "Host",
    "REPR$(x)",
    "A number with the fewest digits that read back as the same value of its type, or an array of "
    'them in square brackets. In a kernel, PRINT USING "&"; x shows the same.',
    'PRINT REPR$(0.1 + 0.2); " "; REPR$(F32([1 / 3, 2]))',
    "0.30000000000000004 [0.33333334, 2.0]",
    only="host",
)
def to_exact_text(b: Builder, x: Term) -> str:
    from tilebasic.semantics.using import exact_text

    return exact_text(np.asarray(widest(b.known(x))))


@builtin(
    "Host",
    "VAL(s$)",
    "The number that a string starts with, or 0.",
    'PRINT VAL("12 tiles") + 1',
    "13",
    only="host",
)
def to_number(b: Builder, s: Term) -> int | float:
    number, _ = leading_number(string(s, "VAL's argument"))
    return 0 if number is None else number


@builtin(
    "Host",
    "CHR$(code)",
    "The character with a Unicode code point.",
    "PRINT CHR$(65)",
    "A",
    only="host",
)
def character(b: Builder, code: Term) -> str:
    number = b.integer(code, "CHR$'s argument")
    if not 0 <= number <= sys.maxunicode or 0xD800 <= number <= 0xDFFF:
        raise TileBasicError(f"no character has the number {number}")
    return chr(number)


@builtin(
    "Host",
    "ASC(s$)",
    "The Unicode code point of a string's first character.",
    'PRINT ASC("A")',
    "65",
    only="host",
)
def character_code(b: Builder, s: Term) -> int:
    if not (text := string(s, "ASC's argument")):
        raise TileBasicError("ASC needs a character, but the string is empty")
    return ord(text[0])


@builtin(
    "Host",
    "MID$(s$, start[, count])",
    "Part of a string. The first character is at 1.",
    'PRINT MID$("TileBASIC", 5, 3)',
    "BAS",
    only="host",
)
def middle(b: Builder, s: Term, start: Term, count: Term | None = None) -> str:
    rest = string(s, "MID$'s first argument")[_at_least(b, 1, start, "MID$'s start") - 1 :]
    return rest if count is None else rest[: _at_least(b, 0, count, "MID$'s count")]


@builtin(
    "Host",
    "LEFT$(s$, count)",
    "The start of a string.",
    'PRINT LEFT$("TileBASIC", 4)',
    "Tile",
    only="host",
)
def left(b: Builder, s: Term, count: Term) -> str:
    return string(s, "LEFT$'s first argument")[: _at_least(b, 0, count, "LEFT$'s count")]


@builtin(
    "Host",
    "RIGHT$(s$, count)",
    "The end of a string.",
    'PRINT RIGHT$("TileBASIC", 5)',
    "BASIC",
    only="host",
)
def right(b: Builder, s: Term, count: Term) -> str:
    text = string(s, "RIGHT$'s first argument")
    return text[max(len(text) - _at_least(b, 0, count, "RIGHT$'s count"), 0) :]


@builtin(
    "Host",
    "INSTR([start, ]s$, part$)",
    "The position of the first occurrence of part$ in s$, counting from 1, or 0 if there is none.",
    'PRINT INSTR("TileBASIC", "B")',
    "5",
    only="host",
)
def find(b: Builder, first: Term, second: Term, third: Term | None = None, /) -> int:
    start, s, part = (1, first, second) if third is None else (first, second, third)
    skipped = _at_least(b, 1, start, "INSTR's start") - 1
    return string(s, "what INSTR searches").find(string(part, "what INSTR seeks"), skipped) + 1
