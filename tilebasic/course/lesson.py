"""One lesson, read from its Markdown file. docs/course.md describes the format."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tilebasic.errors import Source, Span, TileBasicError
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import make_source, read_text

_REQUIRED = ("Task", "Starter", "Solution", "Check")
_OPTIONAL = ("Picture", "Try", "Hints", "Elsewhere")
_HOMEWORK = ("Points", "Hidden")  # since format 2
_PUBLISHED = ("Task", "Starter", "Check", "Interface", "Par")  # what a published lesson needs
_MISTAKE = "Mistake"
_FENCE = "```"
_HEADING = re.compile(r"(##?)[ \t]+(\S.*?)\s*")
_ITEM = re.compile(r"^(?:[0-9]+[.)]|[-*])[ \t]+", re.M)

Par = dict[str, dict[str, int]]  # the solution's counts, for each thing that the grader asks of it


class LessonSection(NamedTuple):
    heading: str
    span: Span  # of the heading
    lines: list[str]

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()

    @property
    def items(self) -> list[str]:
        return [item.strip() for item in _ITEM.split(self.text) if item.strip()]

    @property
    def code(self) -> str:
        start, end = self._fences()
        return "".join(f"{line}\n" for line in self.lines[start + 1 : end])

    def program(self) -> ast.Program:
        """Its errors name lines of the lesson's file."""
        return parse(
            "\n" * (self.span.line + self._fences()[0] + 1) + self.code, self.span.source.name
        )

    def _fences(self) -> list[int]:
        fences = [at for at, line in enumerate(self.lines) if line.lstrip().startswith(_FENCE)]
        if len(fences) != 2:
            raise TileBasicError(
                f"this section needs one block of code, between {_FENCE}s", self.span
            )
        return fences


class Mistake(NamedTuple):
    """A plausible wrong answer, and words that the grader must say of it."""

    section: LessonSection
    answer: str
    reasons: list[str]


@dataclass(frozen=True)
class Lesson:
    path: Path
    number: int
    version: int  # of the course's format
    is_published: bool

    @property
    def name(self) -> str:
        return re.sub(r"^[0-9]+[-_ ]+(?=.)", "", self.path.stem).lower()

    @property
    def title(self) -> str:
        return self._sections[0].heading

    @property
    def text(self) -> str:
        return self._sections[0].text

    def __contains__(self, heading: str) -> bool:
        return any(_kind(section) == heading for section in self._sections[1:])

    def __getitem__(self, heading: str) -> LessonSection:
        return next(section for section in self._sections[1:] if _kind(section) == heading)

    @property
    def hints(self) -> list[str]:
        return self["Hints"].items if "Hints" in self else []

    @cached_property
    def solution(self) -> ast.Program:
        return self["Solution"].program()

    @cached_property
    def check(self) -> ast.Program:
        return self["Check"].program()

    @cached_property
    def hidden(self) -> ast.Program | None:
        """The hidden cases, which may use the check's definitions, constants and imports."""
        if "Hidden" not in self:
            return None
        own = self["Hidden"].program()
        shared = [x for x in self.check.body if isinstance(x, ast.Const | ast.Import)]
        definitions = (self.check.definitions | own.definitions).values()
        return ast.Program(own.source, (*definitions, *shared, *own.body))

    @cached_property
    def points(self) -> float:
        return float(self["Points"].text) if "Points" in self else 1

    @cached_property
    def pars(self) -> dict[int, Par]:
        """Of a published lesson, by the seed at which each was counted."""
        with suppress(ValueError, TypeError, AttributeError):
            if stored := json.loads(self["Par"].code):
                return {
                    int(seed): {key: {x: int(n) for x, n in par[key].items()} for key in par}
                    for seed, par in stored.items()
                }
        raise TileBasicError("this section is damaged; get a new copy", self["Par"].span)

    @cached_property
    def definitions(self) -> dict[str, ast.Definition]:
        """The solution's. A published lesson has only their first lines."""
        return (self["Interface"].program() if self.is_published else self.solution).definitions

    @cached_property
    def entries(self) -> dict[str, ast.Definition]:
        """The solution's definitions that the check names, which an answer must have too."""
        nodes = ast.walk(*self.check.block, *(self.hidden.block if self.hidden else ()))
        named = {node.key for node in nodes if isinstance(node, ast.Name)}
        found = {key: node for key, node in self.definitions.items() if key in named}
        if not found:
            raise TileBasicError("the check calls nothing in the solution", self["Check"].span)
        return found

    @property
    def mistakes(self) -> list[Mistake]:
        solution = self["Solution"].code
        return [
            Mistake(section, _patched(solution, section), _quoted(section))
            for section in self._sections[1:]
            if _kind(section) == _MISTAKE
        ]

    @cached_property
    def _sections(self) -> list[LessonSection]:
        sections = _split(make_source(read_text(self.path), str(self.path)))
        seen = set()
        required = _PUBLISHED if self.is_published else _REQUIRED
        kinds = (*required, *_OPTIONAL, *_HOMEWORK)
        for section in sections[1:]:
            kind = _kind(section)
            if kind in _HOMEWORK and self.version == 1:
                hint = "write format = 2 in course.toml"
                raise TileBasicError(f"format 1 has no section called {kind}", section.span, hint)
            if kind not in (*kinds, _MISTAKE):
                hint = f"the sections are {', '.join(kinds)} and {_MISTAKE}"
                raise TileBasicError(f"a lesson has no section called {kind}", section.span, hint)
            if kind in seen and kind != _MISTAKE:
                raise TileBasicError(f"a lesson has only one {kind}", section.span)
            if kind == "Points" and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", section.text):
                raise TileBasicError("this section needs a number, such as 5", section.span)
            seen.add(kind)
        if missing := [kind for kind in required if kind not in seen]:
            raise TileBasicError(f"this lesson needs a section '## {missing[0]}'", sections[0].span)
        return sections


def _kind(section: LessonSection) -> str:
    return section.heading.partition(":")[0].strip().capitalize()


def _split(source: Source) -> list[LessonSection]:
    """The first section is the title and the text under it."""
    sections: list[LessonSection] = []
    is_code = False
    for number, line in enumerate(source.text.split("\n"), 1):
        span = Span(source, number, 1, number, len(line) + 1)
        is_code ^= line.lstrip().startswith(_FENCE)
        found = None if is_code else _HEADING.fullmatch(line)
        if found and (sections or found[1] == "#"):
            sections.append(LessonSection(found[2], span, []))
        elif sections:
            sections[-1].lines.append(line)
        elif line.strip():
            raise TileBasicError("a lesson starts with its title, as in '# One tile'", span)
    if not sections:
        raise TileBasicError(f"{source.name} is empty")
    if is_code:
        raise TileBasicError(f"a {_FENCE} in this section is never closed", sections[-1].span)
    return sections


def _quoted(section: LessonSection) -> list[str]:
    reasons = [line[1:].strip() for line in section.lines if line.startswith(">")]
    if not reasons or not all(reasons):
        raise TileBasicError("a mistake needs a line '> words that the grader says'", section.span)
    return reasons


def _patched(solution: str, section: LessonSection) -> str:
    """Each run of - lines is replaced by the + lines after it. Code with neither stands alone."""
    lines = [line.strip() for line in section.code.splitlines() if line.strip()]
    if not lines or not lines[0].startswith("-"):
        return section.code
    changes: list[tuple[list[str], list[str]]] = []
    for before, line in zip(["+", *lines], lines, strict=False):
        if line[0] not in "+-":
            raise TileBasicError(f"'{line}' must start with - or +", section.span)
        if line[0] == "-" and before[0] == "+":
            changes.append(([], []))
        changes[-1][line[0] == "+"].append(line[1:].strip())
    answer = [line.strip() for line in solution.splitlines()]
    for old, new in changes:
        at = next((at for at in range(len(answer)) if answer[at : at + len(old)] == old), None)
        if at is None:
            raise TileBasicError(f"the solution has no lines '{' / '.join(old)}'", section.span)
        answer[at : at + len(old)] = new
    return "\n".join(answer)
