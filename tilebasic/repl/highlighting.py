"""Colours for source text."""

from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.styles import Style

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.host.loading import library_files
from tilebasic.repl.commands import COMMANDS
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import words
from tilebasic.syntax.lexer import Token
from tilebasic.syntax.outline import tokens

# The terminal's own sixteen colours, which suit its background, light or dark.
STYLE = Style.from_dict(
    {
        "keyword": "ansimagenta bold",
        "builtin": "ansicyan",
        "number": "ansiyellow",
        "string": "ansigreen",
        "comment": "ansibrightblack italic",
        "prompt": "bold",
        "heading": "bold",
        "fault": "ansired bold",
        "bottom-toolbar": "noreverse",
        "status": "reverse",
        "parameter": "bold underline",
    }
)


def highlighted(row: str) -> StyleAndTextTuples:
    found = tokens(row)
    fragments: StyleAndTextTuples = []
    done = 0
    for before, token, after in zip([None, *found], found, [*found[1:], None], strict=False):
        fragments += [("", row[done : token.start])]
        fragments += [(f"class:{_role(before, token, after)}", str(token))]
        done = token.end
    return [*fragments, ("", row[done:])]


def _role(before: Token | None, token: Token, after: Token | None) -> str:
    """Most statement words and built-ins are also usable names, so their place decides."""
    key, following = token.key, after.key if after else ""
    if token.type != "NAME":
        return "string" if token[0] == '"' else token.type.lower()
    if key in words.RESERVED:
        return "keyword"
    if following == "=":
        return "name"
    starts = not before or before.key in (":", "THEN", "ELSE") or before.type == "NUMBER"
    if starts and (key in words.STATEMENT or key in COMMANDS):
        return "keyword"
    if key == "CONTINUE" and following in ("FOR", "WHILE"):
        return "keyword"
    if (
        key == "USING"
        and before
        and before.key == "PRINT"
        and after
        and after.type in ("STRING", "NAME")
    ):
        return "keyword"
    if key in (*words.AFTER_OPERAND, "OUT") and after and following not in (",", ")"):
        return "keyword"
    is_called = following == "(" or (key in BUILTINS and BUILTINS[key].bare)
    is_known = key in BUILTINS or key in library_files()
    return "builtin" if key in DType.__members__ or (is_called and is_known) else "name"


class Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        rows = document.lines
        return lambda index: highlighted(rows[index]) if index < len(rows) else []
