"""`learn verify`: tests a lesson against its own grader.

The solution must pass. The starter must fail, and each mistake must fail with its `>` words.

Release 0.2.0 read a tile's overhang as padding even with no PAD, so a course may list `MAX(X(0))`
as a mistake. That answer is now right, and the entry is called obsolete rather than faulty. The
test is to give each bare TILE a `PAD INF` or a `PAD -INF`: that changes the verdict on such an
answer, while the solution, which chose its own padding, still passes.
"""

import contextlib
import io
import random
from collections.abc import Iterator
from typing import NamedTuple

from tilebasic.course import pages
from tilebasic.course.grader import Verdict, grade
from tilebasic.course.lesson import Lesson, Mistake
from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.program import run_program
from tilebasic.inspection.statements import handlers
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse

_OBSOLETE_HINT = (
    "with no PAD, the overhang is now absent and takes no part in any result; "
    "give the tile a PAD, or take this out of the lesson"
)


class Flaw(NamedTuple):
    error: TileBasicError
    is_obsolete: bool = False  # and so no fault


def flaws_of(lesson: Lesson, seed: int | None = None) -> list[Flaw]:
    try:
        return list(_flaws(lesson, random.getrandbits(64) if seed is None else seed))
    except TileBasicError as error:
        return [Flaw(error)]


def _flaws(lesson: Lesson, seed: int) -> Iterator[Flaw]:
    with contextlib.redirect_stdout(io.StringIO()):
        pages.show_text(lesson, lesson.number)
        pages.show_task(lesson)
        if "Try" in lesson:
            tried = parse(lesson["Solution"].code + lesson["Try"].code, f"{lesson.path} (Try)")
            run_program(tried, Interpreter(Launcher("reference"), handlers=handlers()))
    if not (verdict := grade(lesson, lesson.solution, seed)).has_passed:
        yield Flaw(TileBasicError("the solution fails", lesson["Solution"].span, _reasons(verdict)))
    starter = Mistake(lesson["Starter"], lesson["Starter"].code, [])
    for mistake in (starter, *lesson.mistakes):
        section, answer, reasons = mistake
        if mistake is starter:
            name, program = "the starter", section.program()
        else:
            name, program = "this mistake", parse(answer, f"{lesson.path} ({section.heading})")
        verdict = grade(lesson, program, seed)
        missing = [words for words in reasons if words not in _reasons(verdict)]
        if not (verdict.has_passed or missing):
            continue
        if _relied_on_padding(lesson, program, verdict, seed):
            yield Flaw(TileBasicError(f"{name} is obsolete", section.span, _OBSOLETE_HINT), True)
        elif verdict.has_passed:
            yield Flaw(TileBasicError(f"{name} passes", section.span))
        else:
            message = f'{name} fails, but the grader does not say "{missing[0]}"'
            yield Flaw(TileBasicError(message, section.span, _reasons(verdict)))


def _relied_on_padding(lesson: Lesson, answer: ast.Program, verdict: Verdict, seed: int) -> bool:
    return any(
        _reasons(grade(lesson, _padded(answer, pad), seed)) != _reasons(verdict)
        and grade(lesson, _padded(lesson.solution, pad), seed).has_passed
        for pad in ("INF", "-INF")
    )


def _padded(program: ast.Program, pad: str) -> ast.Program:
    """With this PAD on each TILE of an array that is given none anywhere."""
    nodes = list(ast.walk(*program.definitions.values()))
    tiles = [node for node in nodes if isinstance(node, ast.Tile)]
    chosen = {node.name.key for node in nodes if isinstance(node, ast.Pad)}
    chosen |= {tile.name.key for tile in tiles if tile.pad}
    ends = [(x.span.end_line, x.span.end_column) for x in tiles if x.name.key not in chosen]
    lines = program.source.text.split("\n")
    for number, column in sorted(ends, reverse=True):
        line = lines[number - 1]
        lines[number - 1] = f"{line[: column - 1]} PAD {pad}{line[column - 1 :]}"
    return parse("\n".join(lines), program.source.name)


def _reasons(verdict: Verdict) -> str:
    """Without the answer's own lines, in which any word might stand."""
    said = [text for error in verdict.errors for text in (error.message, error.hint) if text]
    return "\n  ".join([f"in the case '{verdict.cases[-1].title}':", *said])
