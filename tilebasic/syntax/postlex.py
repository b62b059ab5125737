"""Decides what the grammar cannot: which words are keywords, and where statements end.

It reads a line at a time. In `10 IF a = 1 THEN data = 2`, the 10 becomes a LINE_NUMBER, the first
`=` stays a comparison, the second becomes an assignment, `data` stays a name since it is assigned,
and an END IF is added. If every line of a file is numbered, they are passed on in that order.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise

from tilebasic.errors import Source, TileBasicError
from tilebasic.syntax import mistakes, words
from tilebasic.syntax.lexer import Token, token_span
from tilebasic.syntax.nesting import Nesting
from tilebasic.syntax.source import MAX_DEPTH, Incomplete

_CLOSER_OF = {"(": ")", "[": "]"}
_BRACKETS = frozenset({"LPAR", "RPAR", "LSQB", "RSQB"})
_OPERAND_ENDS = frozenset({"NAME", "NUMBER", "STRING", "RPAR", "RSQB"})
_SEPARATORS = frozenset({"_NEWLINE", "COLON"})
_STATEMENT_ENDS = _SEPARATORS | {"_ELSE", "_ELSEIF"}
_DEFINITIONS = frozenset({"THREAD", *(words.RESERVED[word] for word in words.DEFINITIONS)})
_INFIX = frozenset({"MULTIPLY", "CIRCUMFLEX", "COMPARE", "LSQB", *words.INFIX.values()})
_NEVER_IN_BRACKETS = frozenset(words.RESERVED.values()) - {
    *words.INFIX.values(),
    *("NOT", "_TO", "_STEP", "_ALONG", "_AS", "CONST"),
}


def _made(kind: str, place: Token) -> Token:
    return Token(kind, place, place.line, place.column)


class PostLexer:
    """A name that `is_defined` hides the statement word that is spelt like it."""

    def __init__(self, source: Source, is_defined: Callable[[str], bool], at_prompt: bool) -> None:
        self.source = source
        self.is_defined = is_defined
        self.at_prompt = at_prompt
        self.nesting = Nesting(source)

    def process(self, tokens: Iterable[Token]) -> Iterator[Token]:
        for line in self._in_order(self._lines(tokens)):
            yield from self._line(line)
        self.nesting.finish()

    def _in_order(self, lines: Iterator[list[Token]]) -> Iterable[list[Token]]:
        numbered: list[list[Token]] = []
        for line in lines:
            if self._is_numbered(line) and not self.at_prompt:
                numbered.append(line)
            elif len(line) > 1:
                return chain(numbered, [line], lines)
        return sorted(numbered, key=lambda line: (len(digits := line[0].lstrip("0")), digits))

    def _lines(self, tokens: Iterable[Token]) -> Iterator[list[Token]]:
        """Lines joined while a bracket is open, with their reserved words marked."""
        line: list[Token] = []
        brackets: list[Token] = []
        for token in tokens:
            if token.type == "NAME":
                token.type = words.RESERVED.get(token.upper(), "NAME")
            elif token.type == "COMMENT":
                continue
            elif token.type == "UNKNOWN":
                raise mistakes.bad_character(self.source, token.line, token.column)
            if brackets or token.type in _BRACKETS:
                self._follow_brackets(token, brackets)
            if token.type != "_NEWLINE":
                line.append(token)
            elif not brackets:
                yield [*line, token]
                line = []
        if brackets:
            raise self._never_closed(brackets[-1], Incomplete)

    def _follow_brackets(self, token: Token, brackets: list[Token]) -> None:
        if token in _CLOSER_OF:
            brackets.append(token)
            if len(brackets) > MAX_DEPTH:
                raise self._error(f"brackets are nested more than {MAX_DEPTH} deep", token)
        elif token.type in ("RPAR", "RSQB"):
            if not brackets:
                raise self._error(f"this {token} closes nothing", token)
            opener = brackets.pop()
            if token != _CLOSER_OF[opener]:
                raise self._error(f"this {opener} is closed by a {token}", opener)
        elif brackets and token.type in _NEVER_IN_BRACKETS and token.line != brackets[-1].line:
            raise self._never_closed(brackets[-1], TileBasicError)

    def _line(self, line: list[Token]) -> Iterator[Token]:
        start = 0
        if self._is_numbered(line):
            yield _made("LINE_NUMBER", line[0])
            start = 1
        while start < len(line):
            end = _statement_end(line, start)
            yield from self._statement(line, start, end)
            start = end

    def _is_numbered(self, line: list[Token]) -> bool:
        if line[0].type != "NUMBER" or not line[0].isdigit():
            return False
        if line[1].type in _SEPARATORS:
            return not self.at_prompt
        return line[1][0].isalpha() and line[1].type not in _INFIX

    def _statement(self, line: list[Token], start: int, end: int) -> Iterator[Token]:
        first = line[start]
        if first.type == "_NEWLINE":
            while self._in_one_line_if():
                yield from self._close_one_line_if(first)
            yield first
        elif first.type == "COLON":
            yield first
        elif first.type == "NUMBER" and start and line[start - 1].type in ("_THEN", "_ELSE"):
            yield from (_made("_GOTO", first), *line[start:end])
        else:
            if first.type in ("_ELSE", "_ELSEIF"):
                yield from self._before_else(first)
            tokens = self._with_keywords(line[start:end])
            self.nesting.follow(tokens[first.type == "THREAD" and len(tokens) > 1])
            yield from _split_next(tokens, self.nesting) if first.type == "_NEXT" else tokens
            if first.type == "_IF":
                yield from self._after_condition(tokens[-1], line[end])

    def _after_condition(self, last: Token, following: Token) -> Iterator[Token]:
        self.nesting.blocks[-1].one_line = following.type != "_NEWLINE"
        if last.type != "_THEN" and following.type == "_GOTO":
            yield _made("_THEN", following)

    def _before_else(self, token: Token) -> Iterator[Token]:
        blocks = self.nesting.blocks
        while len(blocks) > 1 and blocks[-1].one_line and blocks[-1].has_else:
            yield from self._close_one_line_if(token)
        yield _made("COLON", token)

    def _in_one_line_if(self) -> bool:
        return any(block.one_line for block in self.nesting.blocks)

    def _close_one_line_if(self, place: Token) -> Iterator[Token]:
        yield _made("COLON", place)
        self.nesting.close_one_line_if()
        yield _made("_END_IF", place)

    def _with_keywords(self, tokens: list[Token]) -> list[Token]:
        first = tokens[0]
        if first.type == "END" and len(tokens) > 1 and f"END {tokens[1].key}" in words.START_OF:
            return [self._end_of_block(first, tokens[1]), *tokens[2:]]
        for at, (token, following) in enumerate(pairwise(tokens[:3])):
            leading, after = words.PHRASES.get(token.key, ([], ()))
            if following.type in after and [each.type for each in tokens[:at]] == leading:
                token.type = f"_{token.key}"
        equals = _end_of_targets(tokens, first.type == "_LET")
        if equals is not None:
            if tokens[equals].type == "EQUAL":
                tokens[equals].type = "_ASSIGN"
        elif first.type == "NAME" and self._starts_statement(tokens):
            first.type = words.STATEMENT[first.upper()]
        for before, token in pairwise(tokens):
            if token.type != "NAME":
                continue
            if first.type in _DEFINITIONS and before.upper() == "OUT" and token.upper() != "LIKE":
                before.type = "OUT"
            elif first.type in _DEFINITIONS and token.upper() in words.RULE:
                token.type = words.RULE[token.upper()] if before.type in _OPERAND_ENDS else "NAME"
            elif before.type in _OPERAND_ENDS:
                token.type = words.AFTER_OPERAND.get(token.upper(), "NAME")
        return tokens

    def _end_of_block(self, end: Token, word: Token) -> Token:
        text = end.ljust(word.column - end.column) + word
        return Token(f"_END_{word.upper()}", text, end.line, end.column)

    def _starts_statement(self, tokens: list[Token]) -> bool:
        word = tokens[0].upper()
        if word not in words.STATEMENT:
            return False
        if word in words.YIELD_TO_CALLS and (len(tokens) == 1 or tokens[1].type == "LPAR"):
            is_spaced = len(tokens) > 1 and tokens[1].column > tokens[0].column + len(word)
            may_be_value = self.at_prompt and (self.is_defined(word) or not is_spaced)
            return _past_brackets(tokens, 1) < len(tokens) and not may_be_value
        if len(tokens) == 1:
            return not self.is_defined(word) and (word in words.STAND_ALONE or not self.at_prompt)
        if tokens[1].type == "LPAR":
            is_call = self.is_defined(word) and _past_brackets(tokens, 1) == len(tokens)
            return word in words.TAKE_A_BRACKET and not is_call
        if tokens[1].type == "LSQB" and word in words.TAKE_A_LITERAL:
            return tokens[1].column > tokens[0].column + len(word) and not self.is_defined(word)
        if self.at_prompt and tokens[1].type in ("PLUS", "MINUS"):
            return word == "DATA" and any(token.type == "COMMA" for token in tokens)
        return tokens[1].type not in _INFIX

    def _never_closed(self, bracket: Token, kind: type[TileBasicError]) -> TileBasicError:
        hint = mistakes.unclosed_hint(self.source, bracket)
        kind = TileBasicError if hint else kind  # the prompt need not wait for more lines
        return kind(f"this {bracket} is never closed", token_span(self.source, bracket), hint)

    def _error(self, message: str, token: Token) -> TileBasicError:
        return TileBasicError(message, token_span(self.source, token))


def _statement_end(line: list[Token], start: int) -> int:
    """A separator, an ELSE, and a condition up to its THEN each count as a statement."""
    first = line[start].type
    if first in _SEPARATORS or first == "_ELSE":
        return start + 1
    end = start + 1
    while line[end].type not in _STATEMENT_ENDS:
        if first in ("_IF", "_ELSEIF") and line[end].type in ("_THEN", "_GOTO"):
            return end + (line[end].type == "_THEN")
        end += 1
    return end


def _split_next(tokens: list[Token], nesting: Nesting) -> Iterator[Token]:
    """`NEXT j, i` is `NEXT j : NEXT i`."""
    for token in tokens:
        if token.type == "COMMA":
            yield _made("COLON", token)
            token = _made("_NEXT", token)
            nesting.follow(token)
        yield token


def _past_brackets(tokens: list[Token], at: int) -> int:
    depth = 0
    while at < len(tokens) and (depth or tokens[at].type in ("LPAR", "LSQB")):
        depth += (tokens[at].type in ("LPAR", "LSQB")) - (tokens[at].type in ("RPAR", "RSQB"))
        at += 1
    return at


def _end_of_targets(tokens: list[Token], at: int) -> int | None:
    """Where the `=` or `+=` is, if the tokens from `at` on are an assignment."""
    while at < len(tokens) and tokens[at].type == "NAME":
        at = _past_brackets(tokens, at + 1)
        if at == len(tokens) or tokens[at].type not in ("EQUAL", "UPDATE", "COMMA"):
            break
        if tokens[at].type != "COMMA":
            return at
        at += 1
    return None
