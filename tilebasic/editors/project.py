"""A file as an editor has it, with the files that it imports. Nothing of them is run."""

import os
import re
from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import accumulate

from tilebasic.editors.host_trial import constant_value
from tilebasic.errors import ConstantHasEffects, Span, TileBasicError
from tilebasic.evaluator.frame import Frame
from tilebasic.host.loading import extend, find_in_library
from tilebasic.host.module import Module
from tilebasic.syntax import ast
from tilebasic.syntax.lexer import Token
from tilebasic.syntax.outline import open_brackets
from tilebasic.syntax.parser import defined_names
from tilebasic.syntax.recovery import parse_past_errors
from tilebasic.syntax.source import read_text
from tilebasic.syntax.words import DEFINITIONS

Place = tuple[int, int]  # a line and a column, from 1

_END = re.compile(rf"[\s\d]*END\s+({'|'.join(DEFINITIONS)})\b", re.I)


def start_of(span: Span) -> Place:
    return span.line, span.column


class File:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.parsed = parse_past_errors(text, path)
        self.program = self.parsed.program

    @cached_property
    def _starts(self) -> list[Place]:
        return [(token.line, token.column) for token in self.parsed.tokens]

    def count_before(self, place: Place) -> int:
        """How many of its tokens start before the place."""
        return bisect_right(self._starts, (place[0], place[1] - 1))

    def token_at(self, place: Place) -> Token | None:
        """The one under a cursor, or else a word that ends there."""
        count = self.count_before(place)
        near = [
            token
            for token in self.parsed.tokens[max(count - 1, 0) : count + 1]
            if token.line == place[0] and token.column <= place[1] <= token.column + len(token)
        ]
        return next((token for token in near if token[0].isalpha()), near[-1] if near else None)

    def definition_at(self, line: int) -> ast.Definition | None:
        nodes = (node for node in self.program.block if isinstance(node, ast.Definition))
        return next((node for node in nodes if node.span.line <= line <= node.span.end_line), None)


@lru_cache(maxsize=64)
def _latest(path: str) -> dict[str, File]:
    """The version of a file that was last read, by its text."""
    return {}


def open_file(path: str, unsaved: Mapping[str, str]) -> File:
    """`unsaved` has the text of the editor's files, by their real paths."""
    text = unsaved.get(os.path.realpath(path))
    if text is None and os.path.exists(path) and not os.path.isfile(path):
        raise TileBasicError(f"cannot read {path}: it is not a file")  # a pipe would never end
    text, latest = read_text(path) if text is None else text, _latest(path)
    if text not in latest:
        latest.clear()
        latest[text] = File(path, text)
    return latest[text]


def without_bodies(rows: list[str], kept: int) -> list[str]:
    """With the rows inside each definition made blank, but for the one that has row `kept`."""
    result, start = list(rows), None
    for at, row in enumerate(rows):
        if defined_names(row):
            start = at
        elif start is not None and _END.match(row):
            if not start <= kept <= at:
                depths = accumulate(map(open_brackets, rows[start:at]))
                body = next((n for n, depth in enumerate(depths, start + 1) if depth <= 0), at)
                result[body:at] = [""] * (at - body)
            start = None
    return result


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Project:
    def __init__(self, path: str, unsaved: Mapping[str, str]) -> None:
        self.unsaved = unsaved
        self.main = open_file(path, unsaved)
        self.files = [self.main]
        self.imported: dict[ast.Import, File] = {}
        self._stamps: dict[str, object] = {}  # of the imported paths, when they were read
        self.import_errors: list[TileBasicError] = []
        self._undecided: set[ast.Const] = set()
        self._leads_to: dict[str, ast.Import] = {}  # the main file's IMPORT for each other file
        self.module = self._new_module()
        try:
            extend(self.module, self.main.program, self._new_module, self._import)
        except TileBasicError as error:  # an IMPORT names no file
            self.import_errors.append(error)
            self.module.add(self.main.program)

    def is_current(self) -> bool:
        """Whether what it imports is unchanged on the disk."""
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def _new_module(self) -> Module:
        return Module(find_in_library, self._evaluate)

    def _evaluate(self, constant: ast.Const, frame: Frame) -> None:
        value = None if constant in self._undecided else constant_value(constant, frame.resolve)
        if value is None:
            self._undecided.add(constant)
            raise ConstantHasEffects("this constant has no value until the program runs")
        frame.variables[constant.name.key] = value

    def _import(self, path: str, node: ast.Import) -> ast.Program:
        blamed = self._leads_to[path] = self._leads_to.get(node.span.source.name, node)
        self._stamps[path] = _stamp(path)
        try:
            file = open_file(path, self.unsaved)
        except TileBasicError as error:
            self.import_errors.append(error.at(blamed.span))
            return parse_past_errors("", path).program
        self.files.append(file)
        self.imported[node] = file
        for first in file.parsed.errors[:1]:
            message = f"{os.path.basename(path)} has an error: {first.message}"
            notes = (("it is here", first.span),) if first.span else ()
            self.import_errors.append(TileBasicError(message, blamed.span, notes=notes))
        return file.program

    def declaration_of(self, key: str) -> ast.Definition | ast.Const | None:
        """A top-level name of the file, of what it imports, or of the library."""
        for module in (self.module, *self.module.imports):
            if found := module.declaration_of(key):
                return found
        routine = find_in_library(key)
        return routine.node if routine else None
