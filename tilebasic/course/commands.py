"""What `tilebasic learn WORD ...` does. Each command returns the exit status."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

from tilebasic.course import pages
from tilebasic.course.exporting import export, file_name, learn_command
from tilebasic.course.tutor import Tutor
from tilebasic.course.verifying import flaws_of
from tilebasic.course.watching import Watcher, files_to_watch
from tilebasic.render.terminal import progress_bar
from tilebasic.semantics.formatting import plural
from tilebasic.shell import command_line
from tilebasic.syntax.parser import parse_file


def _list(tutor: Tutor) -> int:
    tutor.show_list()
    return 0


def _show(tutor: Tutor, name: str) -> int:
    lesson = tutor.course.find(name)
    starter = lesson["Starter"].code
    tutor.show(lesson, starter.count("\n") + 1)
    pages.show_code(starter)
    return 0


def _hint(tutor: Tutor, name: str) -> int:
    lesson = tutor.course.find(name)
    tutor.hint(lesson, learn_command(tutor.course, "solution", lesson.name))
    return 0


def _solution(tutor: Tutor, name: str) -> int:
    tutor.show_solution(tutor.course.find(name))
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


def _watch(tutor: Tutor, *words: str) -> int:
    *name, path = map(Path, words or ["."])
    files = {path: tutor.course.find(words[0])} if name else files_to_watch(tutor.course, path)
    watcher = Watcher(list(files))
    print(f"Watching {path}. Save a file to have it checked; Ctrl-C stops.", flush=True)
    with suppress(KeyboardInterrupt):
        for saved in chain([path] * (path in files), watcher.saves()):
            print()
            pages.heading(f"{time.strftime('%X')}  {saved}")
            lesson = files[saved]
            has_passed = tutor.check(lesson, partial(parse_file, saved))
            if has_passed and len(files) > 1 and (following := tutor.next_after(lesson)):
                print(f"Next: {saved.with_name(file_name(following))}")
            sys.stdout.flush()
    return 0


def _publish(tutor: Tutor, folder: str) -> int:
    from tilebasic.course.publishing import publish

    lessons = tutor.course.lessons
    with progress_bar("Publishing", len(lessons)) as advance:
        publish(tutor.course, Path(folder), advance)
    print(f"Published {plural(len(lessons), 'lesson')} in {folder}.")
    print(f"A learner begins with: {command_line(['tilebasic', 'learn', '--course', folder])}")
    return 0


def _mark(
    tutor: Tutor, folder: str, seed: int = 0, csv: str = "marks.csv", feedback: str | None = None
) -> int:
    from tilebasic.course.marking import learners_in, mark_class

    course, sheet = tutor.course, Path(csv)
    remarks = Path(feedback) if feedback else sheet.parent / f"{sheet.stem}-feedback"
    course.require_solutions("mark")
    learners = learners_in(Path(folder), [remarks, course.folder])
    with _counting("Marking", len(learners)) as advance:
        totals = mark_class(course, learners, seed, sheet, remarks, advance)
    mean = round(sum(totals) / len(totals), 1)
    pages.show_code(f"Marked {plural(len(totals), 'learner')} on {course.title}.")
    print(f"The mean is {mean:g} of {course.points:g}.")
    print(f"The marks are in {sheet}, and a page for each learner is in {remarks}.")
    return 0


@contextmanager
def _counting(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar in a terminal, and otherwise a line for each tenth."""
    done = count(1)

    def report() -> None:
        if (now := next(done)) * 10 // total > (now - 1) * 10 // total:
            print(f"{title}: {now} of {total}", file=sys.stderr)

    with progress_bar(title, total) as advance:
        yield advance if sys.stderr.isatty() else report


def _verify(tutor: Tutor, *names: str) -> int:
    tutor.course.require_solutions("verify")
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
    "watch": _watch,
    "verify": _verify,
    "publish": _publish,
    "mark": _mark,
}
