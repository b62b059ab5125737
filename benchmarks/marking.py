"""How the cost of `tilebasic learn mark` grows with the class: `python -m benchmarks.marking`.

The course is three of the shipped lessons. Two learners in three hand in the solutions, and the
third the starters. The time is the processor's, for the command and all its children.
"""

import csv
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tilebasic.course.exporting import file_name
from tilebasic.course.folder import MANIFEST, Course

_LESSONS = ("arrays", "tile", "edges")
_CLASSES = (30, 300)


def _seconds_used() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _seconds_to_mark(count: int, folder: Path) -> float:
    shipped = Course()
    lessons = list(map(shipped.find, _LESSONS))
    for path in (shipped.folder / MANIFEST, *(lesson.path for lesson in lessons)):
        shutil.copy(path, folder)
    for number in range(count):
        (learner := folder / "class" / f"learner {number:03}").mkdir(parents=True)
        for lesson in lessons:
            section = lesson["Solution" if number % 3 else "Starter"]
            (learner / file_name(lesson)).write_text(section.code)
    words = ["mark", folder / "class", "--course", folder, "--csv", folder / "marks.csv"]
    before = _seconds_used()
    subprocess.run(
        [sys.executable, "-m", "tilebasic", "learn", *map(str, words)],
        check=True,
        capture_output=True,
    )
    with (folder / "marks.csv").open(newline="") as file:
        totals = [int(row["total"]) for row in csv.DictReader(file)]
    assert totals == [len(lessons) * bool(number % 3) for number in range(count)]
    return _seconds_used() - before


def main() -> None:
    for count in _CLASSES:
        with tempfile.TemporaryDirectory() as folder:
            seconds = _seconds_to_mark(count, Path(folder))
        print(f"{count:4} learners: {seconds:6.1f} s, {seconds / count:.3f} s each", flush=True)


if __name__ == "__main__":
    main()
