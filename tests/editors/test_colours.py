"""The Pygments lexer, and the VS Code extension's files."""

import json
import re
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

from pygments import token

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.syntax import words
from vscode import build

ROOT = Path(__file__).parents[2]


def lexer():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ((name, value),) = project["entry-points"]["pygments.lexers"].items()
    return EntryPoint(name, value, "pygments.lexers").load()()


def test_pygments():
    text = 'tile A(4) : data = sum(x) + &HF \' it\nPRINT "a""b"; F16 #\n'
    pieces = list(lexer().get_tokens_unprocessed(text))
    assert "".join(piece for _, _, piece in pieces) == text
    assert all(text.startswith(piece, at) for at, _, piece in pieces)
    wanted = {
        "tile": token.Keyword,
        "data": token.Name,
        "sum": token.Name.Builtin,
        "+": token.Operator,
        "&HF": token.Number,
        "' it": token.Comment.Single,
        '"a""b"': token.String,
        "#": token.Text,
    }
    assert wanted.items() <= {piece: kind for _, kind, piece in pieces}.items()


def scopes(row):
    """As TextMate finds them: the earliest match, and of those the first rule's."""
    found, at = {}, 0
    while matches := [
        (match, rule)
        for rule in build.grammar()["patterns"]
        if (match := re.compile(rule["match"]).search(row, at))
    ]:
        match, rule = min(matches, key=lambda pair: pair[0].start())
        scope = rule.get("name") or rule["captures"]["1"]["name"]
        found[match[int("captures" in rule)]], at = scope.removesuffix(".tilebasic"), match.end()
    return found


def test_the_extensions_colours():
    wanted = {
        "tile": "keyword.control",
        "pad": "keyword.control",
        "data": "variable.other",
        "format": "variable.other",
        "sum": "support.function",
        "BID": "constant.language",
        "F16": "storage.type",
        "1E-5": "constant.numeric",
        '"\'"': "string.quoted.double",
        "rem it": "comment.line",
    }
    row = '10 tile A(4) pad 1E-5 : data = sum(F16(format), BID, "\'") rem it'
    assert wanted.items() <= scopes(row).items()


def test_the_extension_knows_every_word(tmp_path):
    build.assemble(tmp_path)
    manifest = json.loads((tmp_path / "package.json").read_text())
    (language,), (grammar,) = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert (tmp_path / manifest["main"]).exists() and (
        tmp_path / language["configuration"]
    ).exists()
    written = set(re.findall(r"\w+", (tmp_path / grammar["path"]).read_text()))
    assert {word.rstrip("$") for word in (*words.KEYWORDS, *BUILTINS)} - written == {"REM"}
