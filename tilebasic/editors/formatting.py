"""Lays a program out in one style. Only white space and the case of keywords change.

    for i=0 to n-1:x[ i ]=-i        FOR i = 0 TO n - 1 : x[i] = -i
    print x;i  ' both         ->      PRINT x; i  ' both
    next                            NEXT

Lines are never joined or split. The result is parsed again, and refused unless it has the same
syntax tree and comments.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby

from tilebasic.atomic import write_file
from tilebasic.errors import TileBasicError
from tilebasic.syntax import outline
from tilebasic.syntax.lexer import Token
from tilebasic.syntax.outline import INDENT
from tilebasic.syntax.recovery import Parsed, parse_past_errors
from tilebasic.syntax.source import programs_under, read_text

_OPERAND_ENDS = frozenset({"NAME", "NUMBER", "STRING", "RPAR", "RSQB", "UNDERSCORE"})
_AS_TYPED = frozenset({"NAME", "NUMBER", "STRING", "COMMENT"})
_OPENERS, _CLOSERS = ("LPAR", "LSQB"), ("RPAR", "RSQB")


def formatted(text: str, name: str = "<text>") -> str:
    """It raises the first syntax error. A byte-order mark and the kind of line ending are kept."""
    parsed = parse_past_errors(text, name)
    if parsed.errors:
        raise parsed.errors[0]
    ending = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    rows = [row for row, run in groupby(_rows(parsed)) for row in (run if row else [""])]
    body = "\n".join(rows).strip("\n")
    result = "\ufeff" * text.startswith("\ufeff") + (body and body + "\n").replace("\n", ending)
    if result != text:
        again = parse_past_errors(result, name)
        if again.errors and not again.tokens:  # it has grown too large
            raise again.errors[0]
        if again.errors or _content(again) != _content(parsed):
            raise TileBasicError(f"formatting would change what {name} means")
    return result


def _content(parsed: Parsed) -> tuple[list[str], list[str]]:
    return list(map(repr, parsed.program.block)), [text.rstrip() for text in parsed.comments]


def _rows(parsed: Parsed) -> Iterator[str]:
    lines = outline.lines_of(parsed.program.source.text)
    rows = groupby((t for t in parsed.tokens if t != "\n"), lambda token: token.line)
    tokens, line_number = {number: list(run) for number, run in rows}, 1
    for line, depth in zip(lines, _depths(lines), strict=True):
        layout = _LineLayout(parsed.program.source.text, depth)
        for _ in range(line.text.count("\n") + 1):
            yield layout.row(tokens.get(line_number, []))
            line_number += 1


def _depths(lines: list[outline.TextLine]) -> list[int]:
    """How many blocks each line is inside. If all are numbered, they nest in that order."""
    order = list(range(len(lines)))
    if all(line.number is not None or line.is_comment or not line.tokens for line in lines):
        numbers = [0]
        for line in lines:
            numbers.append(numbers[-1] if line.number is None else line.number)
        order.sort(key=lambda at: numbers[at + 1])
    depths, blocks = [0] * len(lines), list[str]()
    for at in order:
        first, before = next(iter(lines[at].statements), None), len(blocks)
        lines[at].follow(blocks)
        steps_out = first and (outline.closes(first) or first[0].key in ("ELSE", "ELSEIF"))
        depths[at] = max(min(before - 1, len(blocks)), 0) if steps_out else before
    return depths


class _LineLayout:
    """Of one line, and those that its open brackets join to it."""

    def __init__(self, text: str, depth: int) -> None:
        self._text = text
        self._margin = len(INDENT) * depth
        self._brackets: list[list[int]] = []  # the margins for each one's contents, and its end
        self._previous: Token | None = None
        self._is_sign = self._is_data = False

    def row(self, tokens: list[Token]) -> str:
        if not tokens:
            return ""
        margin = self._brackets[-1][tokens[0].type in _CLOSERS] if self._brackets else self._margin
        parts = [" " * margin]
        if not self._brackets and tokens[0].type == "NUMBER":
            number, *tokens = tokens
            parts = [number + (" " + parts[0]) * bool(tokens)]
        margin = width = len(parts[0])
        for before, token, after in zip([None, *tokens], tokens, [*tokens[1:], None], strict=False):
            text = token.rstrip() if token.type in _AS_TYPED else token.key
            parts.append(self._gap(before, token) + text if before else text)
            width += len(parts[-1])
            if token.type in _OPENERS:
                hangs = after is None or after.type == "COMMENT"
                self._brackets.append([margin + len(INDENT) if hangs else width, margin])
            elif token.type in _CLOSERS:
                self._brackets.pop()
            self._follow(token)
        return "".join(parts)

    def _follow(self, token: Token) -> None:
        if token.type == "COMMENT":
            return
        is_infix = self._previous is not None and self._previous.type in _OPERAND_ENDS
        self._is_sign = token.type in ("PLUS", "MINUS") and not is_infix
        self._is_data = token.type == "_DATA" or (self._is_data and token not in (":", "ELSE"))
        self._previous = token

    def _gap(self, before: Token, token: Token) -> str:
        typed = self._text[before.end : token.start]
        if token.type == "COMMENT":
            return " " * max(len(typed), 1)
        if self._is_sign:
            return typed * self._is_data  # READ can give a datum's text
        if before.type in _OPENERS or token.type in (*_CLOSERS, "COMMA", "SEMICOLON"):
            return " " * (before.type == "_PRINT")
        return " " * (token.type not in _OPENERS or before.type not in _OPERAND_ENDS)


def format_files(paths: Iterable[str], only_check: bool, complain: Callable[[str], None]) -> int:
    """The `format` command. Returns its exit status."""
    status = 0
    found = (programs_under(path) if os.path.isdir(path) else [path] for path in paths)
    for path in chain.from_iterable(found):
        try:
            if os.path.exists(path) and not os.path.isfile(path):
                raise TileBasicError(f"cannot read {path}: it is not a file")
            text = read_text(path)
            if (result := formatted(text, path)) == text:
                continue
            if not only_check:
                write_file(path, result)
            print(f"{'would format' if only_check else 'formatted'} {path}")
            status |= only_check
        except TileBasicError as error:
            complain(f"{error}\n{path} is left as it was" if error.span else str(error))
            status = 1
    return status
