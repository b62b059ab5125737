"""Feeds a session from a terminal or a pipe."""

import sys
from functools import partial

from tilebasic.repl.session import Session, command_in
from tilebasic.syntax.outline import TextLine, open_brackets


def converse(session: Session, first: str = "") -> int:
    """Starts as if `first` had been typed, and returns the exit status."""
    if not sys.stdin.isatty():
        return _read_pipe(session, first)
    from tilebasic.repl.terminal import Terminal

    Terminal(session).converse(first)
    return 0


def _read_pipe(session: Session, first: str) -> int:
    """Goes on after an error. A faulty block is refused whole."""
    status = 0
    while not session.has_left and (text := first or _read_entry(session)):
        first = ""
        if not session.console.attempt(partial(session.submit, text)):
            status = 1
    return status


def _read_entry(session: Session) -> str:
    """A line, or a block to its end. No more is read, since INPUT may want what follows."""
    rows: list[str] = []
    blocks: list[str] = []
    start = brackets = 0
    while row := sys.stdin.readline():
        rows.append(row.removeprefix("\ufeff"))
        brackets += open_brackets(row)
        if brackets > 0:
            continue
        line = TextLine("".join(rows[start:]))
        start, brackets = len(rows), 0
        if blocks or (line.number is None and not command_in(line, session.names)):
            line.follow(blocks)
        if not blocks:
            break
    return "".join(rows)
