"""Sphinx's settings. `build.py` runs it."""

from pygments.lexers import TextLexer
from sphinx.application import Sphinx

from tilebasic import __version__
from tilebasic.editors.colours import TileBasicLexer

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


def setup(app: Sphinx) -> None:
    lexers = dict.fromkeys(("basic", "tbas"), TileBasicLexer)
    for name, lexer in (lexers | dict.fromkeys(("session", "ipython", "csv"), TextLexer)).items():
        app.add_lexer(name, lexer)
