"""Follows which blocks are open, so that a missing end can be blamed on its opening line."""

from dataclasses import dataclass

from tilebasic.errors import Source, StrayWord, TileBasicError
from tilebasic.syntax.lexer import Token, token_span
from tilebasic.syntax.source import MAX_DEPTH, Incomplete
from tilebasic.syntax.words import DEFINITIONS, END_OF, START_OF


@dataclass
class OpenBlock:
    word: str
    token: Token
    one_line: bool = False
    has_else: bool = False


class Nesting:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.blocks: list[OpenBlock] = []

    def follow(self, token: Token) -> None:
        """Take the first token of a statement."""
        word = token.type.strip("_").replace("_", " ")
        if word in END_OF:
            self._open(word, token)
        elif word in ("ELSE", "ELSEIF"):
            block = self._innermost(word, token)
            if block.has_else:
                raise self._error(f"the IF on line {block.token.line} has had its ELSE", token)
            block.has_else = word == "ELSE"
        elif word in START_OF:
            if self._innermost(word, token).one_line:
                raise self._error("a one-line IF takes no END IF", token, _BLOCK_IF)
            self.blocks.pop()

    def close_one_line_if(self) -> None:
        if not (block := self.blocks[-1]).one_line:
            raise self._unclosed(block, "what starts inside a one-line IF must end on that line")
        self.blocks.pop()

    def finish(self) -> None:
        if self.blocks:
            raise self._unclosed(self.blocks[-1], kind=Incomplete)

    def _open(self, word: str, token: Token) -> None:
        if word in DEFINITIONS and self.blocks:
            hint = f"the {word} on line {token.line} must be outside every block"
            raise self._unclosed(self.blocks[-1], hint)
        if len(self.blocks) == MAX_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_DEPTH} deep", token)
        self.blocks.append(OpenBlock(word, token))

    def _innermost(self, word: str, token: Token) -> OpenBlock:
        start = START_OF.get(word, "IF")
        if not any(block.word == start for block in self.blocks):
            kind = StrayWord if start == "FOR" else TileBasicError  # NEXT is also a word of LEARN
            hint = _BLOCK_IF if start == "IF" else ""
            raise kind(f"{word} without {start}", token_span(self.source, token), hint)
        block = self.blocks[-1]
        if block.word == start:
            return block
        if block.one_line:
            raise self._error(f"a one-line IF cannot hold the {word} of an outer {start}", token)
        hint = f"{END_OF[block.word]} must come before the {word} on line {token.line}"
        raise self._unclosed(block, hint)

    def _unclosed(
        self, block: OpenBlock, hint: str = "", kind: type[TileBasicError] = TileBasicError
    ) -> TileBasicError:
        span = token_span(self.source, block.token)
        if not hint and block.word == "IF" and "ELSE IF" in self.source.text.upper():
            hint = "write ELSEIF as one word: ELSE IF starts an IF of its own"
        return kind(f"this {block.word} has no {END_OF[block.word]}", span, hint)

    def _error(self, message: str, token: Token, hint: str = "") -> TileBasicError:
        return TileBasicError(message, token_span(self.source, token), hint)


_BLOCK_IF = "an IF with a statement after THEN ends with its line; in a block, THEN ends the line"
