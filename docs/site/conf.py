"""Sphinx's settings. `build.py` runs it."""

from collections.abc import Iterator

from pygments.lexer import Lexer
from pygments.lexers import TextLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text, _TokenType
from sphinx.application import Sphinx

from tilebasic import __version__
from tilebasic.repl.highlighting import highlighted

project = "TileBASIC"
release = __version__
extensions = ["myst_parser"]
myst_heading_anchors = 4  # the anchors that GitHub gives, so that one link serves both
smartquotes = False  # -- starts an option, and ' a comment
highlight_language = "text"
html_theme = "furo"
html_title = f"TileBASIC {release}"
html_copy_source = False
html_show_copyright = False
html_use_index = False

_TOKENS = {
    "class:keyword": Keyword,
    "class:builtin": Name.Builtin,
    "class:number": Number,
    "class:string": String,
    "class:comment": Comment,
}


class BasicLexer(Lexer):
    """Colours a program as the prompt does."""

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, _TokenType, str]]:
        at = 0
        for row in text.removesuffix("\n").split("\n"):
            for style, piece, *_ in (*highlighted(row), ("", "\n")):
                yield at, _TOKENS.get(style, Text), piece
                at += len(piece)


def setup(app: Sphinx) -> None:
    lexers = {"basic": BasicLexer, "tbas": BasicLexer, "session": TextLexer, "ipython": TextLexer}
    for name, lexer in lexers.items():
        app.add_lexer(name, lexer)
