"""Keeps unsaved work where the next session can find it, as plain source.

A draft is `<process>-<random>.tbas`. A `.json` file beside it has the rest of `Unsaved`.
"""

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tilebasic.atomic import write_file
from tilebasic.errors import TileBasicError
from tilebasic.folders import state_folder
from tilebasic.syntax.source import read_text

_OWN_NAME = f"{os.getpid()}-{os.urandom(4).hex()}.tbas"  # a process's number can come round again


class Unsaved(NamedTuple):
    program: str
    home: str = ""  # the folder that the program's IMPORTs start from
    typing: str = ""  # what was in the editor, and not yet entered


class Draft:
    """One session's file, named for its process. It exists only while there is unsaved work."""

    def __init__(self) -> None:
        self.folder = _folder()
        self.path = self.folder / _OWN_NAME
        self._kept: Unsaved | None = None
        self._has_warned = False

    def keep(self, work: Unsaved | None) -> bool:
        """Whether the work is now safe. A folder that cannot be written does not stop the work."""
        try:
            if work != self._kept:
                self._write(work)
        except (OSError, TileBasicError):
            if not self._has_warned:
                print(f"warning: cannot keep unsaved work in {self.folder}", file=sys.stderr)
            self._has_warned = True
            return False
        self._kept = work
        return True

    def _write(self, work: Unsaved | None) -> None:
        if not work:
            discard(self.path)
            return
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not self._kept or work[1:] != self._kept[1:]:
            notes = {"format": 1, "home": work.home, "typing": work.typing}
            write_file(self.path.with_suffix(".json"), json.dumps(notes))
        if not self._kept or work.program != self._kept.program:
            write_file(self.path, work.program)


def read_draft(path: Path) -> Unsaved:
    work = Unsaved(read_text(path))
    with suppress(OSError, ValueError, LookupError, TypeError):
        notes = json.loads(path.with_suffix(".json").read_bytes())
        work = work._replace(home=str(notes["home"]), typing=str(notes["typing"]))
    for saved in path.parent.glob(f"{path.stem}.edit-*/*.tbas"):  # by the user's own editor
        text = saved.read_text("utf-8-sig", errors="replace")
        work = work._replace(typing=text.rstrip()) if work.typing else work._replace(program=text)
    return work


def discard(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".json").unlink(missing_ok=True)
    for folder in path.parent.glob(f"{path.stem}.edit-*"):
        shutil.rmtree(folder, ignore_errors=True)


def last_abandoned() -> Path | None:
    """The newest file of a session that ended without being left."""
    with suppress(OSError):
        drafts = filter(_has_ended, _folder().glob("*-*.tbas"))
        return max(drafts, key=lambda path: path.stat().st_mtime_ns, default=None)
    return None


def _folder() -> Path:
    return state_folder() / "unsaved"


def _has_ended(draft: Path) -> bool:
    if draft.name == _OWN_NAME:
        return False
    owner = draft.name.partition("-")[0]
    # On Windows the probe would be a Ctrl-C.
    if sys.platform == "win32" or not owner.isdecimal() or int(owner) == os.getpid():
        return True
    try:
        os.kill(int(owner), 0)
        return draft.stat().st_mtime < _time_of_boot()  # since when its number may be another's
    except (OSError, OverflowError):
        return True


def _time_of_boot() -> float:
    if sys.platform != "linux":
        return 0
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
