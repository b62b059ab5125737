"""Finds and renames every use of a name, in its file and in the files that import it.

A renaming is tried before it is offered: the files are read again with the new name, and it is
refused unless every name in them still stands for what it did.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from glob import escape, glob
from itertools import islice

from tilebasic.editors.project import Place, Project, start_of
from tilebasic.editors.symbols import Symbols, Use
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.calls import is_in_library
from tilebasic.syntax import ast, words
from tilebasic.syntax.lexer import lex
from tilebasic.syntax.source import programs_under, read_text

_MOST_FILES = 5000  # that are searched for importers


class Usage:
    """The uses of the name at a place. `folders` are searched for other files that have some."""

    def __init__(self, project: Project, place: Place, folders: Iterable[str]) -> None:
        self.origin = origin_at(project, place)
        self._unsaved, self._real = project.unsaved, cache(os.path.realpath)
        self._projects: dict[str, Project] = {self._real(project.main.path): project}
        home = self._real(self.origin.span.source.name)
        for path in self._others(project, home, folders):
            with suppress(TileBasicError):
                if (real := self._real(path)) not in self._projects and self._mentions(real):
                    other = Project(path, self._unsaved)
                    if home in (self._real(file.path) for file in other.files):
                        self._projects[real] = other
        self._uses = {path: Symbols(each).uses() for path, each in self._projects.items()}
        wanted = self._identity(self.origin)
        self._spans = {
            path: [use.name.span for use in uses if self._identity(use.origin) == wanted]
            for path, uses in self._uses.items()
        }

    @property
    def spans(self) -> list[Span]:
        return [span for spans in self._spans.values() for span in spans]

    def _others(self, project: Project, home: str, folders: Iterable[str]) -> Iterator[str]:
        declarations = [
            d for m in (project.module, *project.module.imports) for d in m.declarations()
        ]
        parameters = (p for d in declarations for p in getattr(d, "parameters", ()))
        if any(node.name is self.origin for node in (*declarations, *parameters)):
            yield from (*(file.path for file in project.files), *self._unsaved)
            beside = glob(os.path.join(escape(os.path.dirname(home)), "*.*bas"))
            yield from filter(os.path.isfile, beside)
            for folder in {*folders}:
                yield from islice(programs_under(folder), _MOST_FILES)

    def _mentions(self, path: str) -> bool:
        return self.origin.key in (self._unsaved.get(path) or read_text(path)).upper()

    def _identity(self, name: ast.Name | None) -> tuple[str, Place] | None:
        """The same for a name in two parses of one text."""
        return (self._real(name.span.source.name), start_of(name.span)) if name else None

    def check_renaming(self, new: str) -> None:
        old = self.origin.text
        if [token.type for token in lex(new)] != ["NAME"] or new != new.strip():
            raise TileBasicError(
                f"{new} is not a name: that is a letter, then letters, digits or _"
            )
        if new.upper() in words.RESERVED:
            raise TileBasicError(f"{new.upper()} is a reserved word")
        if any((old[-1] == suffix) != (new[-1] == suffix) for suffix in "$%"):
            raise TileBasicError(f"{old} and {new} hold different things: keep the $ or % as it is")
        if is_in_library(self.origin.span) and not self._is_in_main():
            raise TileBasicError(f"{old} belongs to the library")
        texts = dict(self._unsaved)
        for path, project in self._projects.items():
            if self._spans[path] and project.main.parsed.errors:
                raise TileBasicError(f"mend the syntax errors in {os.path.basename(path)} first")
            texts[path] = _replaced(project.main.program.source.text, self._spans[path], new)
        renamed = {path: Project(each.main.path, texts) for path, each in self._projects.items()}
        after = {path: Symbols(project).uses() for path, project in renamed.items()}
        is_broken = any(renamed[p].main.parsed.errors for p, spans in self._spans.items() if spans)
        if is_broken or self._meanings(after) != self._meanings(self._uses):
            raise TileBasicError(f"{new} already means something else where {old} is seen")

    def _is_in_main(self) -> bool:
        return os.path.realpath(self.origin.span.source.name) == next(iter(self._projects))

    def _meanings(self, uses: Mapping[str, list[Use]]) -> list[int]:
        """A number for each use, which is the same for the uses of one thing."""
        numbers: dict[object, int] = {None: 0}
        origins = (self._identity(use.origin) for each in uses.values() for use in each)
        return [numbers.setdefault(origin, len(numbers)) for origin in origins]


def origin_at(project: Project, place: Place) -> ast.Name:
    use = Symbols(project).use_at(place)
    if use is None or use.origin is None:
        raise TileBasicError("there is no name of the program's own here")
    return use.origin


def _replaced(text: str, spans: list[Span], new: str) -> str:
    rows = text.split("\n")
    for span in reversed(spans):
        row = rows[span.line - 1]
        rows[span.line - 1] = row[: span.column - 1] + new + row[span.end_column - 1 :]
    return "\n".join(rows)
