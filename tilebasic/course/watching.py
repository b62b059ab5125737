"""`learn watch`: notices when an exported file is saved."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tilebasic.course.exporting import file_name
from tilebasic.course.folder import Course
from tilebasic.course.lesson import Lesson
from tilebasic.errors import TileBasicError

_SECONDS_BETWEEN_LOOKS = 0.15

_Stamp = tuple[int, int, int]


def files_to_watch(course: Course, path: Path) -> dict[Path, Lesson]:
    """`path` is a folder that `export` wrote, or one of its files."""
    folder = path if path.is_dir() else path.parent
    files = {folder / file_name(lesson): lesson for lesson in course.lessons}
    if not path.exists():
        raise TileBasicError(f"there is no file or folder called {path}")
    if not path.is_dir() and path not in files:
        hint = "name the lesson too: tilebasic learn watch LESSON FILE"
        raise TileBasicError(f"{path} is not named after a lesson", hint=hint)
    if not any(file.exists() for file in files):
        raise TileBasicError(f"{path} has no lesson's file", hint="learn export DIR writes them")
    return files if path.is_dir() else {path: files[path]}


class Watcher:
    """Polls, which works on shared drives too, and with editors that save by renaming."""

    def __init__(self, paths: list[Path]) -> None:
        self._seen = {path: _stamp(path) for path in paths}

    def saves(self) -> Iterator[Path]:
        """A file comes once it has stopped changing, so that half a save is not graded."""
        before = dict(self._seen)
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for path, seen in self._seen.items():
                stamp, earlier = _stamp(path), before[path]
                before[path] = stamp
                if stamp and stamp == earlier and stamp != seen:
                    self._seen[path] = stamp
                    yield path


def _stamp(path: Path) -> _Stamp | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None
