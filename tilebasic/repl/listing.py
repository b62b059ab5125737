"""The program at the prompt: the text that LIST shows, RUN runs and SAVE writes.

It is kept as text, so that comments and faulty lines survive. A numbered line goes in by its
number. A declaration goes in by its key: with `CONST a = 1, b = 2` in the listing, `find("B")` is
the `Stretch` of `b = 2`, and `forget("B")` leaves `CONST a = 1`.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from tilebasic.errors import TileBasicError
from tilebasic.syntax.lexer import Token
from tilebasic.syntax.outline import MOST_DIGITS, TextLine, closes, lines_of, split, tokens
from tilebasic.syntax.words import DEFINITIONS


class Stretch(NamedTuple):
    """From a column of one line to a column of another, or of the same."""

    first: int
    start: int
    last: int
    end: int


class Listing:
    """Lines in the order in which they run. Any of them may have a number."""

    def __init__(self, text: str = "") -> None:
        self.lines = lines_of(text.rstrip()) if text.strip() else []
        self._header = set(takewhile(lambda line: line.is_comment, self.lines))  # of a file
        if all(x.number is not None or x.is_comment or not x.tokens for x in self.lines):
            self.lines = _by_number(self.lines)
        self._is_sorted: bool | None = None  # by `_order`; None until that is needed

    @property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)

    def between(self, low: int, high: int) -> list[TextLine]:
        return [x for x in self.lines if x.number is not None and low <= x.number <= high]

    def store(self, line: TextLine) -> tuple[int, TextLine | None]:
        """In the place of the line with its number, or before the next. Returns that line too."""
        assert line.number is not None
        lines = self.lines
        if self._is_sorted is None:
            self._is_sorted = all(a < b or a == b == -1 for a, b in pairwise(map(_order, lines)))
        if self._is_sorted:
            at = bisect_left(lines, line.number, key=_order)
        else:
            same = [at for at, other in enumerate(lines) if other.number == line.number]
            higher = (at for at, other in enumerate(lines) if _order(other) > line.number)
            at = same[-1] if same else next(higher, len(lines))
        if at < len(lines) and lines[at].number == line.number:
            old, lines[at] = lines[at], line
            return at, old
        if (outside := self._outside_unnumbered_definition(at)) != at:
            self._is_sorted = None
        lines.insert(outside, line)
        return outside, None

    def remove(self, lines: list[TextLine]) -> None:
        gone = set(lines)
        self.lines = [line for line in self.lines if line not in gone]

    def define(self, key: str, text: str, comments: str = "") -> None:
        """Keep a definition, a CONST or an IMPORT, in place of any with its key."""
        old, self._is_sorted = self.find(key), None
        if old and self._is_alone(old):
            self._replace(old, text, comments)
            return
        self.forget(key)
        at = self._before_numbered_lines()
        self.lines[at:at] = lines_of(comments + text)

    def rewrite(self, key: str, text: str) -> None:
        """Change a declaration where it stands, and nothing around it."""
        if old := self.find(key):
            before, after = self._around(old)
            self.lines[old.first : old.last + 1] = lines_of(before + text + after)

    def forget(self, key: str) -> bool:
        """A definition takes its comments along. Those above a CONST may be about much more."""
        old, self._is_sorted = self.find(key), None
        if old and self._is_alone(old):
            is_definition = not self.lines[old.first].keys.isdisjoint(DEFINITIONS)
            first = self._first_comment(old.first) if is_definition else old.first
            del self.lines[old.first if self.lines[first] in self._header else first : old.last + 1]
        elif old:
            before, after = self._around(old)
            rest = _joined(before.rstrip(), after.strip())
            self.lines[old.first : old.last + 1] = lines_of(rest.strip())
        return old is not None

    def source_of(self, key: str) -> str | None:
        """The whole lines of a definition or a CONST, and the comments above them."""
        place = self.find(key)
        lines = self.lines[self._first_comment(place.first) : place.last + 1] if place else []
        return "\n".join(line.text for line in lines) or None

    def text_at(self, place: Stretch) -> str:
        texts = [line.text for line in self.lines[place.first : place.last + 1]]
        texts[-1] = texts[-1][: place.end]
        return "\n".join(texts)[place.start :]

    def find(self, key: str) -> Stretch | None:
        if not any(key.upper() in line.keys for line in self.lines):
            return None  # as for most new definitions, and found far sooner
        return next((place for name, place in self.declarations() if name == key), None)

    def declarations(self) -> Iterator[tuple[str, Stretch]]:
        """Each by its key, which for an IMPORT is its string. A CONST's starts at its name."""
        blocks: list[str] = []
        opening = None
        for at, line in enumerate(self.lines):
            for statement in line.statements:
                start, end, word = statement[0].start, statement[-1].end, line.opens(statement)
                if word in DEFINITIONS:
                    names = statement[1 + (statement[0].key == "THREAD") :]
                    opening = (names[0].key, at, start) if names else None
                elif opening and closes(statement) in DEFINITIONS:
                    yield opening[0], Stretch(*opening[1:], at, end)
                    opening = None
                elif statement[0].key == "CONST" and not blocks and not opening:
                    for item in filter(None, split(statement[1:], ",")):
                        yield item[0].key, Stretch(at, item[0].start, at, item[-1].end)
                elif statement[0].key == "IMPORT" and statement[-1].type == "STRING":
                    yield str(statement[-1]), Stretch(at, start, at, end)
            line.follow(blocks)

    def renumber(self, start: int, step: int) -> None:
        """Number the numbered lines afresh, and make the jumps follow them."""
        numbered = [line for line in self.lines if line.number is not None]
        new = {line: start + step * index for index, line in enumerate(numbered)}
        if len(str(max(new.values(), default=0))) > MOST_DIGITS:
            raise TileBasicError(f"a line number can have at most {MOST_DIGITS} digits")
        homes = self.homes()
        moved = {line.number: number for line, number in new.items()}
        nearby = {(homes.get(line), line.number): number for line, number in new.items()}
        changed = []
        for line in self.lines:
            edits = [(line.tokens[0], new[line])] if line in new else []
            for target in line.targets:
                if (old := int(target.key)) not in moved:
                    hint = f"nothing was changed; the jump is in: {line.text.strip()}"
                    raise TileBasicError(f"there is no line {target.key}", hint=hint)
                edits.append((target, nearby.get((homes.get(line), old), moved[old])))
            changed.append(TextLine(_with_numbers(line.text, edits)) if edits else line)
        self.lines, self._is_sorted = changed, None

    def homes(self) -> dict[TextLine, Stretch]:
        """The definition that holds each line. Two that were typed apart may share numbers."""
        places = (place for _, place in self.declarations() if place.first < place.last)
        return {
            line: place for place in places for line in self.lines[place.first : place.last + 1]
        }

    def _outside_unnumbered_definition(self, at: int) -> int:
        """Where a line goes that is numbered below the one at `at`, and above all before it."""
        if not 0 < at < len(self.lines) or self.lines[at - 1].number is not None:
            return at
        if (before := self.lines[at - 1].statements) and closes(before[-1]) in DEFINITIONS:
            return at  # as is usual, and found far sooner
        home = self.homes().get(self.lines[at])
        if home and all(line.number is None for line in self.lines[home.first : at]):
            return self._first_comment(home.first)
        return at

    def _around(self, place: Stretch) -> tuple[str, str]:
        return self.lines[place.first].text[: place.start], self.lines[place.last].text[place.end :]

    def _is_alone(self, place: Stretch) -> bool:
        before, after = self._around(place)
        others = [*tokens(_without_const(before)), *tokens(after)]
        return all(token.type in ("NUMBER", "COMMENT") for token in others)

    def _replace(self, old: Stretch, text: str, comments: str) -> None:
        """The line keeps its number, since it may be a jump's target, and its comment."""
        if (after := self._around(old)[1]).strip() and TextLine(text).tokens[-1].type != "COMMENT":
            text += after
        number = self.lines[old.first].number
        first = self._first_comment(old.first) if comments else old.first
        if self.lines[first] in self._header:  # it stays, with any comment that is new below it
            header = {f"{line.text}\n" for line in self.lines[first : old.first]}
            comments = "".join(row for row in comments.splitlines(True) if row not in header)
            first = old.first
        if number is not None and old.first == old.last and "\n" not in text:
            text = f"{number} {text}"
        self.lines[first : old.last + 1] = lines_of(comments + text)

    def _first_comment(self, at: int) -> int:
        while at and self.lines[at - 1].is_comment:
            at -= 1
        return at

    def _before_numbered_lines(self) -> int:
        """A place outside every block."""
        if all(line.number is None for line in self.lines):
            return len(self.lines)
        blocks: list[str] = []
        outside = 0
        for at, line in enumerate(self.lines):
            if line.number is not None:
                break
            line.follow(blocks)
            outside = outside if blocks else at + 1
        return outside


def _order(line: TextLine) -> int:
    return -1 if line.number is None else line.number


def _by_number(lines: list[TextLine]) -> list[TextLine]:
    """A comment moves with the line below it, unless it is at the start or the end."""
    groups: list[list[TextLine]] = [[]]
    for line in lines:
        groups[-1].append(line)
        groups += [[]] * (line.number is not None)
    *numbered, end = groups
    start = [numbered[0].pop(0) for _ in numbered[0][:-1]] if numbered else []
    numbered.sort(key=lambda group: _order(group[-1]))
    return [*start, *(line for group in numbered for line in group), *end]


def _joined(before: str, after: str) -> str:
    """What stood on either side of a declaration, less the punctuation that it needed."""
    if after.startswith(","):
        return before + after[1:]
    before = _without_const(before)
    if before.endswith((",", ":")):
        return f"{before[:-1].rstrip()} {after}"
    return f"{before} {after.removeprefix(':').lstrip()}"


def _without_const(text: str) -> str:
    text = text.rstrip()
    return text[:-5].rstrip() if text.upper().endswith("CONST") else text


def _with_numbers(text: str, edits: list[tuple[Token, int]]) -> str:
    for token, number in reversed(edits):
        text = f"{text[: token.start]}{number}{text[token.end :]}"
    return text
