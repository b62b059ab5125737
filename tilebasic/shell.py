"""Commands, by the rules of Windows or of POSIX."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence

_IS_WINDOWS = os.name == "nt"
_SPECIAL_TO_CMD = frozenset("&|<>^();,'`$@{}#")  # or to PowerShell


def command_line(words: Sequence[str]) -> str:
    """For a person to paste into a shell."""
    if not _IS_WINDOWS:
        return shlex.join(words)
    quoted = (subprocess.list2cmdline([word]) for word in words)
    return " ".join(f'"{x}"' if _SPECIAL_TO_CMD & set(x) and x[0] != '"' else x for x in quoted)


def command_with(command: str, argument: str) -> list[str]:
    """The words of a command as a user has written it, such as EDITOR's, and one more."""
    if not _IS_WINDOWS:
        return [*shlex.split(command), argument]
    # There a backslash is plain, a path with spaces often has no quotes, and `code` is `code.cmd`.
    words = [command] if os.path.isfile(command) else shlex.split(command, posix=False)
    program, *rest = (word.strip('"') for word in words)
    return [shutil.which(program) or program, *rest, argument]
