"""Writes a file so that it is either whole or untouched."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tilebasic.errors import TileBasicError
from tilebasic.interrupts import before_dying


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if the block ends with no exception."""
    final = Path(os.path.realpath(path))
    with new_draft(path) as draft:
        yield draft
        with writing(path):
            with draft.open("r+b") as file:
                os.fsync(file)  # or a power cut could leave the new name on an empty file
            with suppress(FileNotFoundError):
                shutil.copymode(final, draft)
            draft.replace(final)


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    with replacing(path) as draft, writing(path):
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def check_writable(path: str | os.PathLike[str]) -> None:
    with new_draft(path):
        pass


@contextmanager
def new_draft(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty file beside `path`. It is deleted when the block ends, or the process is told to."""
    final = Path(os.path.realpath(path))
    draft = final.parent / f".{os.urandom(8).hex()}.part"

    def delete() -> None:
        with suppress(OSError):
            draft.unlink()

    with before_dying(delete):
        try:
            with writing(path):
                if final.exists():
                    if not (final.is_file() or final.is_dir()):  # the draft would take its place
                        raise OSError("it is a device or a pipe, not a file")
                    final.open("r+b").close()  # refuses a folder, or a file that is read-only
                draft.touch(exist_ok=False)
            yield draft
        finally:
            delete()


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """For reading a file and then replacing it. It locks the folder, if the system can."""
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            import fcntl

            folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blames the system's errors on `path`."""
    try:
        yield
    except OSError as error:
        raise TileBasicError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
