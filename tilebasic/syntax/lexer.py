"""Cuts text into the grammar's terminals. It refuses nothing, so the editor can use it too.

`PRINT x ' it` gives two NAMEs and a COMMENT. Which names are keywords is for postlex.py to say.
"""

import re
from collections.abc import Iterator

from tilebasic.errors import Source, Span
from tilebasic.syntax.tables import tables


class Token(str):
    """Its text, with its terminal in the grammar and where it starts."""

    __slots__ = ("column", "line", "start", "type")
    type: str
    line: int
    column: int
    start: int  # as an index into the text

    def __new__(cls, kind: str, text: str, line: int, column: int, start: int = 0) -> "Token":
        token = str.__new__(cls, text)
        token.type, token.line, token.column, token.start = kind, line, column, start
        return token

    @property
    def key(self) -> str:
        return self.upper()

    @property
    def end(self) -> int:
        return self.start + len(self)


def lex(text: str) -> Iterator[Token]:
    """What is no terminal is UNKNOWN: one character, or a string that is not closed."""
    line_start = len(text) - len(text.lstrip("\n"))  # a part of a program may start far down
    line, pattern = line_start + 1, re.compile(f'{tables().pattern}|(?P<UNKNOWN>".*|.)')
    for found in pattern.finditer(text, line_start):
        kind, start = found.lastgroup or "", found.start()
        if kind != "SPACE":
            yield Token(kind, found[0], line, start - line_start + 1, start)
        if kind == "_NEWLINE":
            line, line_start = line + 1, start + 1


def token_span(source: Source, token: Token) -> Span:
    line, column = token.line, token.column
    return Span(source, line, column, line, column + len(token.rstrip("\n")))
