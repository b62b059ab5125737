"""Writes the starters as files, for a learner's own editor."""

import textwrap
from pathlib import Path

from tilebasic.atomic import writing
from tilebasic.course.folder import Course
from tilebasic.course.lesson import Lesson
from tilebasic.shell import command_line

_WIDTH = 96


def export(course: Course, folder: Path) -> tuple[list[Path], list[Path]]:
    """The files written, and those that were there already and are left alone."""
    texts = {folder / file_name(x): _starter_file(x, course) for x in course.lessons}
    written, kept = [], []
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        with writing(path):
            try:
                with path.open("x", encoding="utf-8") as file:
                    file.write(text)
                written.append(path)
            except FileExistsError:
                kept.append(path)
    return written, kept


def file_name(lesson: Lesson) -> str:
    return f"{lesson.path.stem}.tbas"


def learn_command(course: Course, *words: str) -> str:
    """As a shell takes it, from any folder."""
    own = [] if course.is_shipped else ["--course", str(course.folder.resolve())]
    return command_line(["tilebasic", "learn", *own, *words])


def _starter_file(lesson: Lesson, course: Course) -> str:
    commands = {
        "The lesson and its picture:": ("show", lesson.name),
        "A hint:": ("hint", lesson.name),
        "Check this file:": ("check", lesson.name, file_name(lesson)),
    }
    lines = [f"Lesson {lesson.number}: {lesson.title}", "", *_wrapped(lesson["Task"].text), ""]
    lines += (f"{what:28}{learn_command(course, *words)}" for what, words in commands.items())
    comment = "".join(f"' {line}".rstrip() + "\n" for line in "\n".join(lines).splitlines())
    return f"{comment}\n{with_try(lesson, 'Starter')}"


def with_try(lesson: Lesson, heading: str) -> str:
    parts = [lesson[heading].code]
    if "Try" in lesson:
        parts.append(
            f"' These lines run with the file, and the grader skips them.\n{lesson['Try'].code}"
        )
    return "\n".join(parts)


def _wrapped(markdown: str) -> list[str]:
    lines: list[str] = []
    for at, part in enumerate(markdown.split("```")):
        if at % 2:
            lines += (f"    {line}" for line in part.splitlines()[1:])
        else:
            for paragraph in part.replace("`", "").strip().split("\n\n"):
                lines += textwrap.wrap(paragraph, _WIDTH)
    return lines
