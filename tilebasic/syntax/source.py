"""Source text as the parser takes it, and the limits on it."""

import os
from collections.abc import Iterator
from functools import lru_cache

from tilebasic.errors import Source, Span, TileBasicError

MAX_BYTES = 1 << 20
MAX_DEPTH = 100


class Incomplete(TileBasicError):
    """The text ends inside a block or a bracket, so more lines could make it right."""


def make_source(text: str, name: str) -> Source:
    if len(text) > MAX_BYTES:
        raise _too_large(name)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Source(name, text if text.endswith("\n") else text + "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TileBasicError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise _too_large(name)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TileBasicError(
            f"{name} is not UTF-8 text: line {line} has the byte 0x{data[error.start]:02X}",
            hint="save the file with the encoding UTF-8",
        ) from None


def programs_under(folder: str) -> Iterator[str]:
    """The .tbas and .bas files at any depth, outside hidden folders."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        paths = (os.path.join(parent, name) for name in sorted(files))
        yield from (p for p in paths if p.lower().endswith((".tbas", ".bas")) and os.path.isfile(p))


def _too_large(name: str) -> TileBasicError:
    return TileBasicError(
        f"{name} is larger than the 1 MB that a program may be",
        hint="keep data in files for LOADARRAY, and split code with IMPORT",
    )


@lru_cache(maxsize=1)
def rows_of(source: Source) -> list[str]:
    return source.text.split("\n")


def text_of(span: Span) -> str:
    rows = rows_of(span.source)[span.line - 1 : max(span.line, span.end_line)]
    rows[-1] = rows[-1][: span.end_column - 1]
    return "\n".join(rows)[span.column - 1 :]


def quoted(text: str) -> str:
    """As a string literal."""
    return '"' + text.replace('"', '""') + '"'
