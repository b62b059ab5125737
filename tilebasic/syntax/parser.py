"""Parses text with grammar/tilebasic.lark."""

import os
import re
from collections.abc import Container

from tilebasic.errors import Source
from tilebasic.syntax import ast
from tilebasic.syntax.accumulators import give_roles
from tilebasic.syntax.lexer import lex
from tilebasic.syntax.machine import Machine
from tilebasic.syntax.postlex import PostLexer
from tilebasic.syntax.source import make_source, read_text
from tilebasic.syntax.structure import make_program
from tilebasic.syntax.words import DEFINITIONS

_DEFINITION = re.compile(
    rf"^[ \t\d]*(?:THREAD[ \t]+)?(?:{'|'.join(DEFINITIONS)})[ \t]+(\w+)", re.I | re.M
)


def parse(text: str, name: str = "<text>", defined: Container[str] = ()) -> ast.Program:
    """`defined` has the keys of any definitions that are not in the text."""
    return _parse(make_source(text, name), defined, at_prompt=False)


def parse_file(path: str | os.PathLike[str]) -> ast.Program:
    return parse(read_text(path), os.fspath(path))


def parse_prompt(text: str, defined: Container[str] = ()) -> ast.Program:
    """Like `parse`, but an expression is an `Echo`. Raises `Incomplete` if more lines are due."""
    return _parse(make_source(text, "<prompt>"), defined, at_prompt=True)


def defined_names(text: str) -> set[str]:
    """The keys of a text's definitions, found without parsing it."""
    return {name.upper() for name in _DEFINITION.findall(text)}


def _parse(source: Source, defined: Container[str], at_prompt: bool) -> ast.Program:
    machine, own = Machine(source), defined_names(source.text)
    post_lexer = PostLexer(source, lambda key: key in own or key in defined, at_prompt)
    for token in post_lexer.process(lex(source.text)):
        machine.feed(token)
    block = machine.finish()
    program = make_program(source, block, at_prompt)
    give_roles(block)
    return program
