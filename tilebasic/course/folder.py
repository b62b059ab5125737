"""A course: a folder of lessons."""

import os
import re
import tomllib
from pathlib import Path

from tilebasic.course.lesson import Lesson
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.expressions import suggestion
from tilebasic.folders import data_folder
from tilebasic.syntax.source import make_source, read_text

FORMAT = 2
MANIFEST = "course.toml"


class NoSuchLesson(TileBasicError):
    pass


class Course:
    """With no folder, the one that ships with TileBASIC."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.is_shipped = folder is None
        self.folder = data_folder("programs") / "lessons" if folder is None else Path(folder)
        version, self.title, self.is_published = _manifest(self.folder / MANIFEST)
        paths = [
            path
            for path in self.folder.iterdir()
            if path.suffix.lower() == ".md" and re.match(r"[0-9]", path.name)
        ]
        if not paths:
            hint = "a lesson is a file such as 01-first.md"
            raise TileBasicError(f"{self.folder} has no lessons", hint=hint)
        self.lessons = [
            Lesson(path, n, version, self.is_published)
            for n, path in enumerate(sorted(paths, key=_order), 1)
        ]
        self._by_name: dict[str, Lesson] = {}
        for lesson in self.lessons:
            if not re.fullmatch(r"[^\W\d][\w-]*", lesson.name):
                hint = (
                    "name it as in 01-first-steps.md: a number, a hyphen, and a name with no spaces"
                )
                raise TileBasicError(f"{lesson.path} does not have a lesson's name", hint=hint)
            if (other := self._by_name.setdefault(lesson.name, lesson)) is not lesson:
                raise TileBasicError(f"{other.path} and {lesson.path} are both called {other.name}")

    @property
    def points(self) -> float:
        return sum(lesson.points for lesson in self.lessons)

    def require_solutions(self, command: str) -> None:
        if self.is_published:
            message = f"{self.folder} is a published copy, which has no solutions"
            raise TileBasicError(message, hint=f"learn {command} needs the teacher's own folder")

    def named(self, name: str) -> Lesson | None:
        return self._by_name.get(name)

    def find(self, word: str) -> Lesson:
        """By its name, its number, or both as in its file's name."""
        word = word.lower()
        for lesson in self.lessons:
            if word in (lesson.name, lesson.path.stem.lower()) or word.lstrip("0") == str(
                lesson.number
            ):
                return lesson
        hint = (
            suggestion(word, self._by_name) or f"give a name, or a number up to {len(self.lessons)}"
        )
        raise NoSuchLesson(f"there is no lesson {word}", hint=hint)


def _order(path: Path) -> tuple[int, str]:
    return int(re.split(r"[^0-9]", path.name)[0]), path.name


def _manifest(path: Path) -> tuple[int, str, bool]:
    """The format, the title, and whether it is a published copy."""
    hint = f'a course\'s folder has a {MANIFEST} with the lines format = {FORMAT} and title = "..."'
    try:
        manifest = tomllib.loads(make_source(read_text(path), str(path)).text)
    except tomllib.TOMLDecodeError as error:
        raise TileBasicError(f"{path}: {error}", hint=hint) from None
    except TileBasicError as error:
        raise TileBasicError(error.message, hint=error.hint or hint) from None
    version, title = manifest.pop("format", None), manifest.pop("title", None)
    if type(version) is int and version > FORMAT:
        raise TileBasicError(f"{path} is in format {version}, which needs a newer TileBASIC")
    is_published = version == FORMAT and manifest.pop("published", False) is True
    if version not in (1, FORMAT) or not isinstance(title, str) or not title.strip() or manifest:
        raise TileBasicError(f"{path} must give a format and a title, and nothing else", hint=hint)
    return version, title, is_published
