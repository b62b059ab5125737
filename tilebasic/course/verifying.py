"""Holds a lesson to its own grader, for whoever writes one."""

import contextlib
import io
from collections.abc import Iterator

from tilebasic.course import pages
from tilebasic.course.grader import POISON_HINT, Verdict, grade
from tilebasic.course.lesson import Lesson
from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.program import run_program
from tilebasic.inspection.statements import handlers
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse


def faults_of(lesson: Lesson, seed: int | None = None) -> list[TileBasicError]:
    """None if it can be shown, its solution passes, and its starter and mistakes fail."""
    try:
        return list(_faults(lesson, seed))
    except TileBasicError as error:
        return [error]


def _faults(lesson: Lesson, seed: int | None) -> Iterator[TileBasicError]:
    with contextlib.redirect_stdout(io.StringIO()):
        pages.show_lesson(lesson, lesson.number)
        if "Try" in lesson:
            tried = parse(lesson["Solution"].code + lesson["Try"].code, f"{lesson.path} (Try)")
            run_program(tried, Interpreter(Launcher("reference"), handlers=handlers()))
    if not (verdict := grade(lesson, lesson.solution, seed)).has_passed:
        yield TileBasicError("the solution fails", lesson["Solution"].span, _reasons(verdict))
    if grade(lesson, lesson["Starter"].program(), seed, retries=False).has_passed:
        yield TileBasicError("the starter passes", lesson["Starter"].span)
    for section, answer, reasons in lesson.mistakes:
        program = parse(answer, f"{lesson.path} ({section.heading})")
        verdict = grade(lesson, program, seed, any(words in POISON_HINT for words in reasons))
        if verdict.has_passed:
            yield TileBasicError("this mistake passes", section.span)
        elif missing := [words for words in reasons if words not in _reasons(verdict)]:
            message = f'this mistake fails, but the grader does not say "{missing[0]}"'
            yield TileBasicError(message, section.span, _reasons(verdict))


def _reasons(verdict: Verdict) -> str:
    """Without the answer's own lines, in which any word might stand."""
    said = [text for error in verdict.errors for text in (error.message, error.hint) if text]
    return "\n  ".join([f"in the case '{verdict.cases[-1].title}':", *said])
