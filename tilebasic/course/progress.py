"""Which lessons a learner has passed, kept between sessions."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field

from tilebasic.atomic import write_file, writing
from tilebasic.errors import TileBasicError
from tilebasic.folders import state_folder
from tilebasic.syntax.source import read_text

FORMAT = 1
_LOCK_SECONDS = 30  # the longest wait for another process


@dataclass
class CourseRecord:
    """Of one course. Lessons go by name, so that they may be renumbered."""

    current: str = ""
    passed: list[str] = field(default_factory=list)
    hints: dict[str, int] = field(default_factory=dict)  # how many have been shown

    def __post_init__(self) -> None:
        kinds = [type(value) for value in (self.current, self.passed, self.hints)]
        if kinds != [str, list, dict] or not all(type(n) is int for n in self.hints.values()):
            raise TypeError


class Progress:
    """A file that cannot be read is left as it is, and progress then lasts only for the session."""

    def __init__(self, course: str) -> None:
        self._course, self._path = course, state_folder() / "progress.json"
        self._records: dict[str, CourseRecord] = {}
        self._is_kept = True

    @property
    def record(self) -> CourseRecord:
        """As it is now: another terminal may have changed it."""
        with self._or_warn():
            if self._is_kept and self._path.exists():
                self._records = self._read()
        return self._records.setdefault(self._course, CourseRecord())

    @contextmanager
    def changing(self) -> Iterator[CourseRecord]:
        """Reads, changes and writes under a lock, so that processes lose none of each other's."""
        from filelock import FileLock

        _ = self.record  # now, in case the folder is read-only and the lock fails
        with ExitStack() as locked:
            if self._is_kept:
                with self._or_warn(), writing(self._path):
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    locked.enter_context(FileLock(f"{self._path}.lock", timeout=_LOCK_SECONDS))
            yield self.record
            if self._is_kept:
                courses = {title: asdict(record) for title, record in self._records.items()}
                text = json.dumps({"format": FORMAT, "courses": courses}, indent=2)
                with self._or_warn():
                    write_file(self._path, text + "\n")

    def _read(self) -> dict[str, CourseRecord]:
        try:
            stored = json.loads(read_text(self._path).removeprefix("\ufeff"))
            if stored["format"] != FORMAT:
                raise TileBasicError(f"{self._path} is from another version of TileBASIC")
            return {title: CourseRecord(**fields) for title, fields in stored["courses"].items()}
        except (ValueError, TypeError, KeyError, AttributeError):
            raise TileBasicError(f"{self._path} is damaged; delete it to start afresh") from None

    @contextmanager
    def _or_warn(self) -> Iterator[None]:
        try:
            yield
        except (TileBasicError, OSError) as error:
            self._is_kept = False
            reason = TileBasicError.of(error).message
            print(f"warning: progress is not being saved: {reason}", file=sys.stderr)
