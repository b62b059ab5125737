"""Takes the parser on past each error, for an editor. Ordinary parsing never loads this.

A statement that is refused is taken back off the parser's stack, and a stand-in is parsed in its
place. The stand-in opens the same block and sets the same names, to a *hole*: a name with no text.
So one mistake gives one error, and the rest of the program keeps its structure:

    FOR i = 0 TO                FOR i = <hole> TO <hole>
      x = 1 +          ->         x = <hole>
      PRINT x                     PRINT x
                                NEXT

A bracket that is never closed ends with its line, and a block is closed where it has to be.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tilebasic.errors import Source, TileBasicError
from tilebasic.syntax import ast, mistakes, words
from tilebasic.syntax.accumulators import give_roles
from tilebasic.syntax.lexer import Token, lex, token_span
from tilebasic.syntax.machine import Machine
from tilebasic.syntax.nesting import Nesting
from tilebasic.syntax.outline import split
from tilebasic.syntax.parser import defined_names
from tilebasic.syntax.postlex import PostLexer
from tilebasic.syntax.source import make_source
from tilebasic.syntax.structure import make_program

MOST_ERRORS = 200  # after which the rest of the text is not read

# A stand-in is written as terminals. `?` is a hole, and `name` a name from the refused statement.
_STAND_INS = {
    "_IF": "? _THEN",
    "_ELSEIF": "? _THEN",
    "_WHILE": "?",
    "_FOR": "name EQUAL ? _TO ?",
    **dict.fromkeys(("_RETURN", "_GRID", "_THREADS"), "?"),
    **dict.fromkeys(("_NEXT", "_WEND", "_END_IF", "_END_KERNEL", "_END_FUNCTION", "_END_SUB"), ""),
}
_EACH_ITEM = {
    **dict.fromkeys(("CONST", "_VIEW", "_PAD"), "name EQUAL ?"),
    **dict.fromkeys(("_DIM", "_SHARED", "_TILE"), "name LPAR ? RPAR"),
    **dict.fromkeys(("_INPUT", "_READ"), "name"),
}
_DEFINITIONS = {words.RESERVED[word] for word in words.DEFINITIONS}


class Parsed(NamedTuple):
    program: ast.Program
    errors: list[TileBasicError]  # in the order of the text
    tokens: list[Token]  # all of the text, with its comments. A keyword has its terminal's type.
    broken: set[int]  # the lines that have a stand-in

    @property
    def comments(self) -> list[Token]:
        return [token for token in self.tokens if token.type == "COMMENT"]


def parse_past_errors(text: str, name: str = "<text>") -> Parsed:
    """It raises nothing. With no errors, the program is the one that `parse` gives."""
    try:
        source = make_source(text, name)
    except TileBasicError as error:
        return Parsed(ast.Program(Source(name, "\n"), ()), [error], [], set())
    tokens, recovery = list(lex(source.text)), _Recovery(source)
    block = recovery.parse(tokens)
    program = make_program(source, block, False, recovery.report)
    give_roles(block)
    places = {(span.line, span.column): e for e in recovery.errors[::-1] if (span := e.span)}
    return Parsed(program, [places[at] for at in sorted(places)], tokens, recovery.broken)


class _Stray(Exception):
    """A statement closes or continues a block that is not open."""


class _MendedNesting(Nesting):
    def __init__(self, recovery: "_Recovery") -> None:
        super().__init__(recovery.source)
        self.recovery = recovery

    def follow(self, token: Token) -> None:
        while True:
            try:
                return super().follow(token)
            except TileBasicError as error:
                if not self.blocks or error.span != token_span(self.source, self.blocks[-1].token):
                    self.recovery.report(error)
                    raise _Stray from None
                self._close(error)

    def close_one_line_if(self) -> None:
        while True:
            try:
                return super().close_one_line_if()
            except TileBasicError as error:
                self._close(error)

    def finish(self) -> None:
        while self.blocks:
            self._close(self._unclosed(self.blocks[-1]))

    def _close(self, error: TileBasicError) -> None:
        block, recovery = self.blocks.pop(), self.recovery
        if block.token.line not in recovery.broken and not recovery.is_cut_short:
            recovery.report(error)
        closer = "_" + words.END_OF[block.word].replace(" ", "_")
        for token in _spelt(f"COLON {closer} COLON", recovery.last):
            recovery.take(token)


class _Recovery(PostLexer):
    def __init__(self, source: Source) -> None:
        super().__init__(source, defined_names(source.text).__contains__, at_prompt=False)
        self.nesting, self.machine = _MendedNesting(self), Machine(source)
        self.errors: list[TileBasicError] = []
        self.broken: set[int] = set()
        self.is_cut_short = False
        self.last = Token("_NEWLINE", "\n", 1, 1)  # that was taken
        self._pending: list[Token] = []  # of the statement under way
        self._blamed: set[int] = set()  # the lines whose error makes any other there doubtful
        self._brackets: list[Token] = []

    def parse(self, tokens: list[Token]) -> ast.Block:
        for token in self.process(tokens):
            self.take(token)
        block: ast.Block = self.machine.finish()
        return block

    def report(self, error: TileBasicError) -> None:
        if error.span and error.span.line not in self._blamed:
            self.errors.append(error)

    def _blame(self, error: TileBasicError, lines: Iterable[int]) -> None:
        self.report(error)
        self._blamed.update(lines)

    # ------------------------------------------------------------ lines

    def _lines(self, tokens: Iterable[Token]) -> Iterator[list[Token]]:
        run, start = list(tokens), 0
        at = 0

        def rest() -> Iterator[Token]:
            nonlocal at
            for at in range(start, len(run)):
                if (token := run[at]).type == "UNKNOWN":
                    error = mistakes.bad_character(self.source, token.line, token.column)
                    self._blame(error, [token.line])
                    token.type = "REFUSED"  # by the grammar, so that the statement gets a stand-in
                yield token

        while start < len(run) and self._goes_on():
            try:
                for line in super()._lines(rest()):
                    start = at + 1
                    yield line
                    if not self._goes_on():
                        return
            except TileBasicError as raised:
                error, last = raised, run[at].line
                if self._brackets and run[at].type not in ("RPAR", "RSQB"):
                    last = self._brackets[0].line
                    if run[at].type not in ("LPAR", "LSQB"):
                        opener = [b for b in self._brackets if b.line == last][-1]
                        error = self._never_closed(opener, TileBasicError)
                line, end = _through_line(run, start, last)
                self._blame(error, range(run[start].line, line[-1].line + 1))
                start = end
                yield line

    def _goes_on(self) -> bool:
        self.is_cut_short = len(self.errors) >= MOST_ERRORS
        return not self.is_cut_short

    def _follow_brackets(self, token: Token, brackets: list[Token]) -> None:
        self._brackets = brackets
        super()._follow_brackets(token, brackets)

    # ------------------------------------------------------------ statements

    def _statement(self, line: list[Token], start: int, end: int) -> Iterator[Token]:
        with suppress(_Stray):
            yield from super()._statement(line, start, end)

    def take(self, token: Token) -> None:
        """The parser is fed a statement at a time, with the token that ends it."""
        pending, kind, self.last = self._pending, token.type, token
        pending.append(token)
        if kind == "LINE_NUMBER":
            pending += _spelt("COLON", token)
        elif kind not in ("_NEWLINE", "COLON", "_ELSE") and not (
            kind == "_THEN" and pending[0].type in ("_IF", "_ELSEIF")
        ):
            return
        self._pending = []
        try:
            self.machine.feed_or_undo(pending)
        except TileBasicError as error:
            lines = range(pending[0].line, token.line + 1)
            self.broken.update(lines)
            is_split = token == ":" and sum((t in "([") - (t in ")]") for t in pending if t) > 0
            self._blame(error, lines if is_split else ())  # as `A[0:3]` is
            *refused, ending = pending
            self.machine.feed_or_undo(
                [*_stand_in(refused), *([] if ending.type == "_THEN" else [ending])]
            )


def _through_line(run: list[Token], start: int, last: int) -> tuple[list[Token], int]:
    """The tokens to the end of line `last`, and on while a comma ends a line; and what is next."""
    line: list[Token] = []
    for at in range(start, len(run)):
        token = run[at]
        if token.type == "NAME":
            token.type = words.RESERVED.get(token.key, "NAME")
        if token.type not in ("_NEWLINE", "COMMENT"):
            line.append(token)
        elif token == "\n" and token.line >= last:
            following = run[at + 1].key if at + 1 < len(run) else "END"
            is_statement = following in words.RESERVED and following != "CONST"
            if line[-1:] != [","] or is_statement or _is_assignment(run[at + 1 : at + 3]):
                break
    return [*line, run[at]], at + 1


def _is_assignment(tokens: list[Token]) -> bool:
    return tokens[-1].type in ("EQUAL", "UPDATE") or tokens[0].key in words.STATEMENT


def _spelt(terminals: str, place: Token, name: Token | None = None) -> list[Token]:
    def made(kind: str) -> Token:
        if kind == "name" and name:
            return name
        return Token("NAME" if kind in ("?", "name") else kind, "", place.line, place.column)

    return list(map(made, terminals.split()))


def _stand_in(refused: list[Token]) -> list[Token]:
    at = int(refused[0].type in ("THREAD", "_LET") and len(refused) > 1)
    if refused[0].type == "_LET" and refused[at].type != "NAME":
        return []
    first, rest, place = refused[at], refused[at + 1 :], refused[-1]
    name = rest[0] if rest and rest[0].type == "NAME" else None

    def each(names: Iterable[Token], terminals: str, between: str) -> list[Token]:
        return [t for one in names for t in _spelt(f"{between} {terminals}", place, one)][1:]

    if first.type in _STAND_INS:
        return [first, *_spelt(_STAND_INS[first.type], place, name)]
    if first.type in _DEFINITIONS:
        parameters = each(_first_names(rest[2:]), "name EQUAL ?", "COMMA")
        opening = refused[: at * (first.type == "_KERNEL")]
        heading = [*opening, first, *_spelt("name LPAR", place, name)]
        return [*heading, *parameters, *_spelt("RPAR", place)]
    if first.type in _EACH_ITEM:
        items = each(_first_names(rest), _EACH_ITEM[first.type], "COMMA")
        return [first, *items] if items else []
    ends = (n for n, token in enumerate(refused) if token.type in ("_ASSIGN", "UPDATE", "_FROM"))
    targets = refused[at : next(ends, 0)]
    if first.type == "_CHOOSE":
        targets = [token for token in targets if token.type in ("NAME", "COMMA")]
    names = (part[0] for part in split(targets, ",") if [t.type for t in part] == ["NAME"])
    return each(names, "name _ASSIGN ?", "COLON")


def _first_names(tokens: list[Token]) -> list[Token]:
    """The first name of each item of a list, once each."""
    items = ([token for token in item if token.type == "NAME"] for item in split(tokens, ","))
    return list({item[0].key: item[0] for item in items if item}.values())
