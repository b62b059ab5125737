"""`learn mark`: grades a class's files, and writes the marks and a page for each learner.

A lesson's points are won whole, by passing its open and its hidden cases. Every learner meets the
same data, which comes from the seed and the lesson's name.
"""

import contextlib
import csv
import hashlib
import io
import os
import random
import re
import stat
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from tilebasic.atomic import check_writable, write_file, writing
from tilebasic.course import grader, pages
from tilebasic.course.exporting import file_name
from tilebasic.course.folder import Course
from tilebasic.course.isolation import HardDeadline, run_isolated
from tilebasic.course.lesson import Lesson, Par
from tilebasic.errors import TileBasicError
from tilebasic.memory import is_out_of_memory
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import read_text

_LONGEST_REMARK = 8000  # characters
_LONGEST_NAME = 240  # bytes, of a page's file
_STOPPED = "The answer was stopped: it took too long, or too much memory."
# What a spreadsheet leaves as it is: a word, or an integer that it can hold and prints the same.
_PLAIN_CELL = re.compile(r"[^\W\d_].*|[1-9][0-9]{0,10}", re.S)
# But it reads these words as a truth value or a date: True, may04, Jan 5.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH_ENDINGS = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
_CONVERTED_WORD = re.compile(rf"true|false|({_MONTHS})({_MONTH_ENDINGS})?\W*\d[\d\W]*", re.I)


class Mark(NamedTuple):
    has_passed: bool
    remark: str


class _Task(NamedTuple):
    lesson: Lesson
    seed: int
    par: Par


def learners_in(folder: Path, others: Collection[Path]) -> list[Path]:
    """Its subfolders, except hidden ones and `others`."""
    skipped = {path.resolve() for path in others}
    try:
        paths = [x for x in folder.iterdir() if not x.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise TileBasicError(f"cannot read {folder}: {error.strerror}") from None
    found = [x for x in paths if os.path.isdir(x) and x.resolve() not in skipped]
    if not found:
        hint = "it needs a subfolder for each, with the files that learn export wrote"
        raise TileBasicError(f"{folder} has no learners", hint=hint)
    return sorted(found, key=lambda path: (path.name.casefold(), path.name))


def mark_class(
    course: Course,
    learners: list[Path],
    seed: int,
    sheet: Path,
    feedback: Path,
    advance: Callable[[], None],
) -> list[float]:
    """Returns each learner's total. `advance` is called as each learner is finished."""
    check_writable(sheet)
    tasks = [_task(lesson, seed) for lesson in course.lessons]
    with writing(feedback):
        feedback.mkdir(parents=True, exist_ok=True)
    pending: dict[Path, dict[Lesson, Mark]] = {learner: {} for learner in learners}
    scores: dict[Path, list[float]] = {}
    jobs = ((learner, task) for learner in learners for task in tasks)
    for (learner, task), mark in run_isolated(lambda job: _mark(*job), jobs):
        pending[learner][task.lesson] = mark or Mark(False, _STOPPED)
        if len(pending[learner]) == len(tasks):
            marks = pending.pop(learner)
            scores[learner] = [x.points * marks[x].has_passed for x in course.lessons]
            write_file(feedback / _page_name(learner.name), _page(course, learner.name, marks))
            advance()
    write_file(sheet, _sheet(course, {learner.name: scores[learner] for learner in learners}))
    return [sum(scores[learner]) for learner in learners]


def _task(lesson: Lesson, seed: int) -> _Task:
    """A fault in the lesson is raised here, before it can cost anyone a mark."""
    own = random.Random(f"{seed} {lesson.name}").getrandbits(64)
    verdict = grader.grade_solution(lesson, own)
    with contextlib.redirect_stdout(io.StringIO()):
        pages.show_verdict(lesson, verdict)  # so that each job need not import what it uses
    return _Task(lesson, own, verdict.par)


def _mark(learner: Path, task: _Task) -> Mark:
    """Runs in a process of its own."""
    lesson, deadline = task.lesson, HardDeadline(grader.SECONDS_A_CASE)
    try:
        program = parse(_submitted(learner, file_name(lesson)), file_name(lesson))
    except TileBasicError as error:
        return Mark(False, str(error).replace(f"{learner}{os.sep}", ""))
    try:
        verdict = grader.grade(lesson, program, task.seed, task.par, deadline)
    except Exception as error:  # its text might quote a hidden case
        unusable = "The check could not use the answer's result."
        return Mark(False, _STOPPED if is_out_of_memory(error) else unusable)
    if verdict.is_hidden:  # an answer can print a case's data, or put it in an error
        return Mark(False, f"It passes the open cases, but fails hidden case {len(verdict.cases)}.")
    os.environ.update(COLUMNS="100", TTY_COMPATIBLE="0")  # a page is the same from any terminal
    os.environ.pop("FORCE_COLOR", None)
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        pages.show_verdict(lesson, verdict)
    return Mark(verdict.has_passed, shown.getvalue()[:_LONGEST_REMARK])


def _submitted(learner: Path, name: str) -> str:
    """A link could lead to another's work or the teacher's files, and a pipe might never end."""
    try:
        if learner.is_symlink() or not stat.S_ISREG((learner / name).lstat().st_mode):
            raise TileBasicError(f"{name} must be an ordinary file, in an ordinary folder")
    except OSError:
        raise TileBasicError(f"no file called {name} was handed in") from None
    return read_text(learner / name)


def _page(course: Course, name: str, marks: dict[Lesson, Mark]) -> str:
    total = sum(lesson.points for lesson, mark in marks.items() if mark.has_passed)
    parts = [f"{course.title}\n{_printable(name)}: {total:g} of {course.points:g}"]
    for lesson in course.lessons:
        has_passed, remark = marks[lesson]
        score = f"{lesson.points * has_passed:g} of {lesson.points:g}"
        lines = (f"    {_printable(line)}".rstrip() for line in remark.rstrip().split("\n"))
        parts.append("\n".join([f"Lesson {lesson.number}, {lesson.title}: {score}", *lines]))
    return "\n\n".join(parts) + "\n"


def _page_name(name: str) -> str:
    if len(raw := os.fsencode(name)) > _LONGEST_NAME:
        name = f"{name[:50]}-{hashlib.sha256(raw).hexdigest()[:16]}"
    return f"{name}.txt"


def _printable(text: str) -> str:
    """Control characters, and bytes that are not text, are spelt out."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def _sheet(course: Course, scores: dict[str, list[float]]) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(["learner", *(lesson.name for lesson in course.lessons), "total"])
    for name, row in scores.items():
        cell = _printable(name)
        numbers = [int(x) if x == int(x) else round(x, 6) for x in (*row, sum(row))]
        is_plain = _PLAIN_CELL.fullmatch(cell) and not _CONVERTED_WORD.fullmatch(cell)
        table.writerow([cell if is_plain else f"'{cell}", *numbers])
    # Without the byte order mark, Excel would take accents for another encoding.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")
