"""Leads a learner through a course. LEARN and `tilebasic learn` both come here."""

import os
import re
from collections.abc import Callable, Set
from functools import partial
from typing import NamedTuple

from tilebasic.course import pages
from tilebasic.course.folder import Course
from tilebasic.course.grader import Case, Verdict, grade
from tilebasic.course.lesson import Lesson
from tilebasic.course.progress import Progress
from tilebasic.errors import TileBasicError
from tilebasic.syntax import ast
from tilebasic.syntax.parser import defined_names, parse

WORDS = ("LIST", "NEXT", "HINT", "CHECK", "STARTER", "SOLUTION")
_LAST_LINE = re.compile(r"\n[ \t]*END[ \t]+(KERNEL|FUNCTION|SUB)\b", re.I)
_KEYS = "Esc then Enter checks this. F1 hints. Ctrl-C sets it aside until `LEARN`."
_ROWS_AROUND = 3  # the edit: a line of advice above it, and the status bar


class Edit(NamedTuple):
    """Text for the line editor."""

    text: str
    cursor: int


class Tutor:
    words = WORDS

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        how_to_answer: str = _KEYS,
        how_to_change: str = "`EDIT {}` to change it",
    ) -> None:
        self._how_to_answer, self._how_to_change = how_to_answer, how_to_change
        self.course = Course(folder)
        self._progress = Progress(self.course.title)
        self._open: Lesson | None = None  # at the prompt
        self._unfinished: dict[Lesson, Edit] = {}  # answers that were set aside

    # For both

    def show_list(self) -> None:
        passed, lessons = self._progress.record.passed, self.course.lessons
        width = max(len(lesson.name) for lesson in lessons)
        for lesson in lessons:
            mark = "passed" if lesson.name in passed else "-"
            pages.show_code(f"{lesson.name:{width}}  {lesson.number:2}  {mark:6}  {lesson.title}")

    def show(self, lesson: Lesson, rows_below: int) -> None:
        from tilebasic.course.paging import page

        text = partial(pages.show_text, lesson, len(self.course.lessons))
        page(text, partial(pages.show_task, lesson), rows_below)
        with self._progress.changing() as record:
            record.current = lesson.name

    def hint(self, lesson: Lesson, how_to_see_solution: str) -> None:
        """One more than last time, after those that came before it."""
        hints = lesson.hints
        with self._progress.changing() as record:
            count = min(max(record.hints.get(lesson.name, 0), 0) + 1, len(hints))
            record.hints[lesson.name] = count
        for number, hint in enumerate(hints[:count], 1):
            pages.say(f"**Hint {number} of {len(hints)}.** {hint}")
        if count == len(hints):
            further = f" `{how_to_see_solution}` shows an answer." * (not lesson.is_published)
            pages.say(f"There are no {'more ' * bool(hints)}hints.{further}")

    def show_solution(self, lesson: Lesson) -> None:
        if lesson.is_published:
            raise TileBasicError("this copy of the course has no solutions")
        pages.show_code(lesson["Solution"].code)

    def check(self, lesson: Lesson, read: Callable[[], ast.Program]) -> bool:
        try:
            program = read()
        except TileBasicError as error:
            verdict = Verdict([Case()], [error])
        else:
            verdict = grade(lesson, program)
        if verdict.has_passed:
            with self._progress.changing() as record:
                record.passed += [lesson.name] * (lesson.name not in record.passed)
        pages.show_verdict(lesson, verdict)
        return verdict.has_passed

    def next_after(self, lesson: Lesson | None) -> Lesson | None:
        """The next that is not passed, going round to the start."""
        lessons, passed = self.course.lessons, self._progress.record.passed
        at = lesson.number if lesson else 0
        return next((x for x in lessons[at:] + lessons[:at] if x.name not in passed), None)

    # At the prompt

    @property
    def status(self) -> str:
        lesson = self._open
        return f"lesson {lesson.number}/{len(self.course.lessons)} {lesson.name}" if lesson else ""

    def wants(self, key: str) -> bool:
        """Whether a new definition of this name is an answer to the open lesson."""
        return self._open is not None and key in self._open.definitions

    def set_aside(self, edit: Edit) -> None:
        """If it is an answer, LEARN and LEARN HINT will bring it back."""
        if self._open and _answered(self._open, edit.text):
            self._unfinished[self._open] = edit

    def starter_for(self, typed: ast.Program, known: Set[str]) -> str:
        """The open lesson's starter, if these lines call it and nothing has taken its place."""
        if not self._open or typed.definitions or any(x in known for x in self._open.definitions):
            return ""
        called = (x.callee for x in ast.walk(*typed.body) if isinstance(x, ast.Call))
        is_called = any(isinstance(x, ast.Name) and self.wants(x.key) for x in called)
        return self._open["Starter"].code if is_called else ""

    def command(self, words: str, program: str) -> Edit | None:
        """Obeys what follows LEARN, and returns any text for the learner to edit and enter."""
        word = words.strip().strip('"').upper()
        if word == "LIST":
            self.show_list()
            return None
        if word and word not in WORDS:
            return self._start(self._find(word), program)
        lesson = self._open or self.course.named(self._progress.record.current)
        if not word or word == "NEXT":
            return self._go_on(lesson, bool(word), program)
        lesson = self._open = lesson or self.course.lessons[0]
        if word == "STARTER":
            return _starter(lesson)
        if word == "HINT":
            self.hint(lesson, "LEARN SOLUTION")
            return self._unfinished.get(lesson)
        if word == "SOLUTION":
            self.show_solution(lesson)
        else:
            self._check_at_prompt(lesson, program)
        return None

    def _find(self, word: str) -> Lesson:
        try:
            return self.course.find(word)
        except TileBasicError as error:
            error.hint += f"\nLEARN also takes {', '.join(WORDS)}"
            raise

    def _go_on(self, lesson: Lesson | None, is_leaving: bool, program: str) -> Edit | None:
        lessons = self.course.lessons
        if lesson and is_leaving and lesson.number < len(lessons):
            lesson = lessons[lesson.number]
        elif not lesson or is_leaving or self._is_done(lesson):
            lesson = self.next_after(lesson)
        if lesson:
            return self._start(lesson, program)
        pages.say("You have passed every lesson. `LEARN LIST` names them, and `LEARN 1` opens one.")
        return None

    def _is_done(self, lesson: Lesson) -> bool:
        return lesson.name in self._progress.record.passed and lesson not in self._unfinished

    def _start(self, lesson: Lesson, program: str) -> Edit | None:
        self._open = lesson
        own = _answered(lesson, program)
        edit = self._unfinished.get(lesson) or (None if own else _starter(lesson))
        self.show(lesson, _ROWS_AROUND + 1 + (edit.text.count("\n") if edit else 0))
        if not edit:
            pages.say(f"`EDIT {own}` brings back your answer, and `LEARN STARTER` starts afresh.")
            return None
        pages.say(self._how_to_answer)
        return edit

    def _check_at_prompt(self, lesson: Lesson, program: str) -> None:
        self._unfinished.pop(lesson, None)
        if not self.check(lesson, lambda: _with_answer_first(lesson, program)):
            own = _answered(lesson, program)
            again = self._how_to_change.format(own) if own else "`LEARN STARTER` to begin"
            pages.say(f"{again}, or `LEARN HINT`.")
        elif self.next_after(lesson):
            pages.say("`LEARN` goes on to the next lesson.")
        else:
            pages.say(f"That completes {self.course.title}.")


def _starter(lesson: Lesson) -> Edit:
    """The cursor is at the end of the first definition's body."""
    text = lesson["Starter"].code.rstrip()
    end = _LAST_LINE.search(text)
    return Edit(text, end.start() if end else len(text))


def _with_answer_first(lesson: Lesson, program: str) -> ast.Program:
    """So that a verdict counts lines as the editor showed them, whatever was defined before."""
    definitions, rows = parse(program, "<prompt>").definitions, program.split("\n")
    spans = [node.span for key, node in definitions.items() if key in lesson.definitions]
    own = {at for span in spans for at in range(span.line - 1, span.end_line)}
    order = sorted(range(len(rows)), key=lambda at: at not in own)
    return parse("\n".join(rows[at] for at in order), "<prompt>")


def _answered(lesson: Lesson, program: str) -> str:
    """The first of the lesson's definitions that the program has, if any."""
    defined, wanted = defined_names(program), lesson.definitions
    return next((node.name.text for key, node in wanted.items() if key in defined), "")
