"""Hands a text to the user's own editor."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tilebasic.errors import TileBasicError
from tilebasic.shell import command_with

_USUAL = ("editor", "nano", "pico", "vi", "emacs", "notepad")


def edited(text: str, beside: Path | None = None) -> str:
    """The text as it was saved, with a mark for any byte that is not UTF-8.

    The editor's file is in a folder that is named for the draft `beside`, for RECOVER to find.
    """
    usual = next(filter(shutil.which, _USUAL), "vi")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or usual
    try:
        prefix, parent = (f"{beside.stem}.edit-", beside.parent) if beside else (None, None)
        with TemporaryDirectory(prefix=prefix, dir=parent) as folder:
            path = Path(folder, "program.tbas")
            path.write_text(text.removesuffix("\n") + "\n", "utf-8", errors="replace")
            if status := subprocess.call(command_with(editor, str(path))):
                raise TileBasicError(f"{editor} ended with status {status}, so nothing is changed")
            return path.read_text("utf-8-sig", errors="replace").removesuffix("\n")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "VISUAL, or else EDITOR, names the editor"
        raise TileBasicError(f"cannot edit with {editor}: {reason}", hint=hint) from None
