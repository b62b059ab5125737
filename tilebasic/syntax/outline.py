"""The lines, statements and blocks of text that may be unfinished or wrong, as an editor needs.

`10 FOR i = 1 TO 3 : IF x THEN 40` is a `TextLine` with the number 10, three statements and a jump
to 40. It leaves a FOR open. Nothing here raises an error.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

from tilebasic.syntax import words
from tilebasic.syntax.lexer import Token, lex

INDENT = "  "
MOST_DIGITS = 18  # of a line number
_BLOCK_WORDS = {*words.END_OF, *words.START_OF}
_BRACKETS = {"(": 1, "[": 1, ")": -1, "]": -1}


def tokens(text: str) -> list[Token]:
    return [token for token in lex(text) if not token.isspace()]


def split(run: Iterable[Token], separator: str) -> Iterator[list[Token]]:
    """The parts between the separators that no bracket encloses."""
    part: list[Token] = []
    depth = 0
    for token in run:
        depth += _BRACKETS.get(token.key, 0)
        if token.key == separator and depth <= 0:
            yield part
            part = []
        else:
            part.append(token)
    yield part


def open_brackets(text: str) -> int:
    return sum(_BRACKETS.get(token.key, 0) for token in tokens(text))


def open_calls(run: list[Token]) -> list[tuple[str, int, str]]:
    """For each open bracket: the name before it, the commas since, and any `name :=` under way."""
    calls: list[tuple[str, int, str]] = []
    for before, token in zip([None, *run], run, strict=False):
        if token.key in ("(", "["):
            calls.append((before.key if before and token.key == "(" else "", 0, ""))
        elif calls and token.key in (")", "]"):
            calls.pop()
        elif calls and token.key == ",":
            calls[-1] = calls[-1][0], calls[-1][1] + 1, ""
        elif calls and before and token.key == ":=":
            calls[-1] = *calls[-1][:2], before.key
    return calls


def parameters_in(signature: str) -> list[tuple[int, int]]:
    """Where each starts and ends. Square brackets mark what may be left out."""
    run = tokens(signature.replace("[", " ").replace("]", " "))
    opening = next((at for at, token in enumerate(run) if token.key == "("), len(run))
    return [(part[0].start, part[-1].end) for part in split(run[opening + 1 : -1], ",") if part]


class TextLine:
    """A line of a program, with the lines that an open bracket joins to it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokens(text)
        self.keys = {token.key for token in self.tokens}
        self.number = int(self.tokens[0].key) if self._is_numbered() else None

    def _is_numbered(self) -> bool:
        if len(self.tokens) < 2 or not _is_line_number(self.tokens[0]):
            return False
        second = self.tokens[1]
        return second.type in ("NAME", "COMMENT") and second.key not in words.INFIX

    @property
    def is_comment(self) -> bool:
        return [token.type for token in self.tokens] == ["COMMENT"]

    @cached_property
    def statements(self) -> list[list[Token]]:
        """THEN and ELSE each end one."""
        code = [t for t in self.tokens[self.number is not None :] if t.type != "COMMENT"]
        found: list[list[Token]] = []
        for part in split(code, ":"):
            found.append([])
            for token in part:
                found[-1].append(token)
                if token.key in ("THEN", "ELSE"):
                    found.append([])
        return [statement for statement in found if statement]

    @property
    def targets(self) -> list[Token]:
        """The line numbers that it jumps to."""
        pairs = zip(self.tokens, self.tokens[1:], strict=False)
        return [b for a, b in pairs if a.key in words.BEFORE_LINE_NUMBER and _is_line_number(b)]

    def follow(self, blocks: list[str]) -> None:
        """Bring a list of the open blocks up to the end of this line."""
        for statement in () if self.keys.isdisjoint(_BLOCK_WORDS) else self.statements:
            keys = [token.key for token in statement]
            if opened := self.opens(statement):
                blocks.append(opened)
            elif closed := closes(statement):
                for _ in range(1 + (keys[0] == "NEXT") * keys.count(",")):
                    while closed in blocks and blocks.pop() != closed:
                        pass

    def opens(self, statement: list[Token]) -> str | None:
        first = statement[statement[0].key == "THREAD" and len(statement) > 1].key
        if first == "IF":
            is_block = statement is self.statements[-1] and statement[-1].key == "THEN"
            return first if is_block else None
        return first if first in words.END_OF else None


def closes(statement: list[Token]) -> str | None:
    first_words = statement[: 1 + (statement[0].key == "END")]
    return words.START_OF.get(" ".join(first_words).upper())


def _is_line_number(token: Token) -> bool:
    return token.type == "NUMBER" and token.isdigit() and len(token) <= MOST_DIGITS


def lines_of(text: str) -> list[TextLine]:
    lines, joined, depth = [], [], 0
    for row in text.split("\n"):
        joined.append(row)
        depth += open_brackets(row)
        if depth <= 0:
            lines.append(TextLine("\n".join(joined)))
            joined, depth = [], 0
    return [*lines, TextLine("\n".join(joined))] if joined else lines


def open_blocks(lines: Iterable[TextLine]) -> list[str]:
    blocks: list[str] = []
    for line in lines:
        line.follow(blocks)
    return blocks


def indentation(before: str, row: str = "") -> str:
    """For a row that comes after the text `before`."""
    lines = lines_of(before)
    if open_brackets(lines[-1].text) > 0:
        return INDENT * (len(open_blocks(lines[:-1])) + 2)
    first = next(iter(TextLine(row).statements), None)
    steps_out = first is not None and bool(closes(first) or first[0].key in ("ELSE", "ELSEIF"))
    return INDENT * (len(open_blocks(line for line in lines if line.number is None)) - steps_out)
