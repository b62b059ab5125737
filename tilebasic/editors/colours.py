"""The Pygments lexer. It colours text as the prompt does, with the parser's own lexer and words."""

from collections.abc import Iterator

from pygments import token
from pygments.lexer import Lexer

_TOKENS = {
    "": token.Whitespace,
    "keyword": token.Keyword,
    "builtin": token.Name.Builtin,
    "name": token.Name,
    "number": token.Number,
    "string": token.String,
    "comment": token.Comment.Single,
    "unknown": token.Text,  # not Error, which Sphinx refuses: a manual may write `…`
    **dict.fromkeys(("lpar", "rpar", "lsqb", "rsqb"), token.Punctuation),
    **dict.fromkeys(("comma", "colon", "semicolon"), token.Punctuation),
}


def roles(row: str) -> Iterator[tuple[int, str, str]]:
    """Each piece of a row: where it starts, its role such as `keyword`, and its text."""
    from tilebasic.repl.highlighting import highlighted  # Pygments loads every lexer that it finds

    start = 0
    for style, text, *_ in highlighted(row):
        if text:
            yield start, style.removeprefix("class:"), text
        start += len(text)


class TileBasicLexer(Lexer):
    name = "TileBASIC"
    aliases = ["tilebasic", "tbas"]  # noqa: RUF012
    filenames = ["*.tbas"]  # noqa: RUF012
    mimetypes = ["text/x-tilebasic"]  # noqa: RUF012

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, token._TokenType, str]]:
        done = 0
        for row in text.split("\n"):
            for start, role, piece in roles(row):
                yield done + start, _TOKENS.get(role, token.Operator), piece
            done += len(row) + 1
            if done <= len(text):
                yield done - 1, token.Whitespace, "\n"
