"""What `tilebasic learn WORD ...` does. Each command returns the exit status."""

import sys
from collections.abc import Callable
from pathlib import Path

from tilebasic.course import pages
from tilebasic.course.exporting import export, learn_command
from tilebasic.course.tutor import Tutor
from tilebasic.course.verifying import flaws_of
from tilebasic.operations.subscripts import plural
from tilebasic.syntax.parser import parse_file


def _list(tutor: Tutor) -> int:
    tutor.show_list()
    return 0


def _show(tutor: Tutor, name: str) -> int:
    lesson = tutor.course.find(name)
    tutor.show(lesson)
    pages.show_code(lesson["Starter"].code)
    return 0


def _hint(tutor: Tutor, name: str) -> int:
    lesson = tutor.course.find(name)
    tutor.hint(lesson, learn_command(tutor.course, "solution", lesson.name))
    return 0


def _solution(tutor: Tutor, name: str) -> int:
    pages.show_code(tutor.course.find(name)["Solution"].code)
    return 0


def _export(tutor: Tutor, folder: str) -> int:
    written, kept = export(tutor.course, Path(folder))
    print(f"Wrote {plural(len(written), 'starter', 'starters')} in {folder}.")
    if kept:
        print(f"Left alone {plural(len(kept), 'file that was', 'files that were')} there already.")
    if written:
        print(f"Begin with {written[0]}, whose first lines say how to check it.")
    return 0


def _check(tutor: Tutor, name: str, path: str) -> int:
    lesson = tutor.course.find(name)
    if not tutor.check(lesson, lambda: parse_file(path)):
        return 1
    if following := tutor.next_after(lesson):
        print(f"Next: {learn_command(tutor.course, 'show', following.name)}")
    return 0


def _verify(tutor: Tutor, *names: str) -> int:
    status = 0
    for lesson in list(map(tutor.course.find, names)) or tutor.course.lessons:
        flaws = flaws_of(lesson)
        is_faulty = not all(flaw.is_obsolete for flaw in flaws)
        verdict = "faulty" if is_faulty else "sound, with obsolete parts" if flaws else "sound"
        print(f"{lesson.name}: {verdict}", flush=True)
        for error, is_obsolete in flaws:
            print(error.text("note" if is_obsolete else "error"), file=sys.stderr)
        status |= is_faulty
    return status


COMMANDS: dict[str, Callable[..., int]] = {
    "list": _list,
    "show": _show,
    "hint": _hint,
    "solution": _solution,
    "export": _export,
    "check": _check,
    "verify": _verify,
}
