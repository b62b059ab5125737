"""Colours and indentation as regular expressions, for VS Code and the playground."""

import re
from collections.abc import Iterable

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.host.loading import library_files
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import words
from tilebasic.syntax.tables import tables


def terminal(name: str) -> str:
    """Its regular expression in the grammar."""
    found = re.search(rf"\(\?P<{name}>(.*?)\)(?:\|\(\?P<|$)", tables().pattern, re.S)
    assert found
    return found[1]


def any_of(names: Iterable[str]) -> str:
    return f"(?i:{'|'.join(map(re.escape, sorted(names)))})(?![A-Za-z0-9_$%])"


def grammar() -> dict[str, object]:
    """In TextMate's form. At each place, the first rule that matches wins."""

    def rule(scope: str, pattern: str) -> dict[str, object]:
        return {"match": pattern, "name": f"{scope}.tilebasic"}

    start = r"(?:^[ \t0-9]*|(?<=:)[ \t]*|(?<=[Tt][Hh][Ee][Nn]|[Ee][Ll][Ss][Ee])[ \t]+)"
    statement = {
        "match": rf"{start}({any_of(words.STATEMENT)})(?![ \t]*(?:[-+*/]?=|\[|,))",
        "captures": {"1": {"name": "keyword.control.tilebasic"}},
    }
    bare = [key for key, builtin in BUILTINS.items() if builtin.bare]
    clauses = any_of([*words.AFTER_OPERAND, "OUT"]) + r"(?=[ \t]+[-\w(.])"
    clauses += f'|{any_of(words.PHRASES)}(?=[ \\t]+[A-Za-z]|[ \\t]*")'
    patterns = [
        rule("comment.line", terminal("COMMENT")),
        rule("string.quoted.double", terminal("STRING")),
        statement,
        rule("keyword.control", f"{any_of(words.RESERVED)}|{clauses}"),
        rule("storage.type", any_of(DType.__members__)),
        rule("constant.language", any_of(bare)),
        rule("support.function", any_of([*BUILTINS, *library_files()]) + r"(?=[ \t]*\()"),
        rule("variable.other", terminal("NAME")),
        rule("constant.numeric", terminal("NUMBER")),
        rule("keyword.operator", r"[-+*/\\@^=<>]|:="),
    ]
    return {"scopeName": "source.tilebasic", "patterns": patterns}


def language() -> dict[str, object]:
    ends = "|".join(end.replace(" ", r"\s+") for end in words.START_OF)
    starts = "|".join(word for word in words.END_OF if word != "IF")
    opens = rf"(THREAD\s+)?({starts})\b(?!.*:\s*({ends})\b)|((ELSE)?IF\b.*\bTHEN|ELSE)\s*('.*)?$"
    return {
        "comments": {"lineComment": "'"},
        "brackets": [["(", ")"], ["[", "]"]],
        "autoClosingPairs": [
            {"open": pair[0], "close": pair[1], "notIn": ["string", "comment"]}
            for pair in ("()", "[]", '""')
        ],
        "wordPattern": terminal("NAME"),
        "indentationRules": {
            "increaseIndentPattern": {"pattern": rf"^\s*({opens})", "flags": "i"},
            "decreaseIndentPattern": {"pattern": rf"^\s*({ends}|ELSE|ELSEIF)\b", "flags": "i"},
        },
    }
