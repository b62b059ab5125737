"""Arrays in files: the format is chosen by the extension, and an array in it by its name."""

import difflib
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.atomic import check_writable, locked, new_draft, replacing, writing
from tilebasic.errors import TileBasicError
from tilebasic.formats import npy, pictures, png, safetensors, shards, table_writer, tables
from tilebasic.memory import is_out_of_memory
from tilebasic.packages import missing_module
from tilebasic.semantics.dtypes import BY_NUMPY_NAME

UNNAMED = "array"  # what an array is called in an archive, if it was given no name


class Archive(NamedTuple):
    """What a format needs that holds several arrays, by name."""

    magic: tuple[int, bytes]  # what every such file has, and where
    names: Callable[[IO[bytes]], Collection[str]]
    # Writes the arrays of an old file, with those of a new one. The mapping gives, for each
    # name to write, the name in the new file.
    merge: Callable[[IO[bytes], IO[bytes], IO[bytes], Mapping[str, str]], None]


class FileFormat(NamedTuple):
    load: Callable[[IO[bytes], str], NDArray[Any]] | None  # a table has `delimiters` instead
    save: Callable[[IO[bytes], Mapping[str, NDArray[Any]]], None] | None
    archive: Archive | None = None
    delimiters: str = ""  # those that a table may have, with the usual one first


FORMATS = {
    ".npy": FileFormat(npy.load, npy.save),
    ".npz": FileFormat(
        npy.load_from_archive,
        npy.save_archive,
        Archive((0, b"PK"), npy.archive_names, npy.merge_archives),
    ),
    ".safetensors": FileFormat(
        safetensors.load, safetensors.save, Archive((8, b"{"), safetensors.names, safetensors.merge)
    ),
    ".csv": FileFormat(None, partial(table_writer.save, delimiter=","), delimiters=",;\t|"),
    ".tsv": FileFormat(None, partial(table_writer.save, delimiter="\t"), delimiters="\t;"),
    ".png": FileFormat(png.load, png.save),
    **dict.fromkeys((".jpg", ".jpeg", ".tif", ".tiff"), FileFormat(pictures.load, None)),
}


def load_array(path: str, name: str | None = None, preferred: str = UNNAMED) -> NDArray[Any]:
    """With no `name`, a file of several arrays gives the one called `preferred`, in any case."""
    if path.endswith(shards.SUFFIX):
        files = _shards(path)
        name = _choose(path, files, name, preferred)
        return load_array(files[name], name)
    kind = format_of(path)
    if not kind.load:
        return _load_table(path, preferred) if name is None else load_columns(path, [name])[:, 0]
    with _reading(path) as file:
        if name is not None:
            _require_archive(path)
        chosen = _choose(path, kind.archive.names(file), name, preferred) if kind.archive else ""
        array = kind.load(file, chosen)
    if array.dtype.name not in BY_NUMPY_NAME:
        hint = "NumPy files lose the types BF16 and F8: keep those in .safetensors"
        message = f"{path} holds {array.dtype}, which is not an element type"
        raise TileBasicError(message, hint=hint if array.dtype.kind == "V" else "")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _load_table(path: str, preferred: str) -> NDArray[Any]:
    """The column called `preferred` if there is one, and otherwise all."""
    with _reading(path) as file, tables.opened(file, path, format_of(path).delimiters) as table:
        is_one = preferred != UNNAMED and table.has_column(preferred)
        return table.read([preferred])[:, 0] if is_one else table.read()


def load_columns(path: str, columns: Sequence[str | int]) -> NDArray[Any]:
    """A matrix of a table's columns, by their names or their numbers."""
    if path.endswith(shards.SUFFIX) or not (delimiters := format_of(path).delimiters):
        hint = "another file gives one array at a time, by a name in quotes"
        raise TileBasicError(f"{path} is not a .csv or .tsv table, so it has no columns", hint=hint)
    if not columns:
        raise TileBasicError("the tuple of columns is empty")
    name = next((column for column in columns if isinstance(column, str)), None)
    with _reading(path) as file, tables.opened(file, path, delimiters, name) as table:
        return np.ascontiguousarray(table.read(columns))


def array_names(path: str) -> tuple[str, ...]:
    if path.endswith(shards.SUFFIX):
        return tuple(_shards(path))
    if delimiters := format_of(path).delimiters:
        with _reading(path) as file, tables.opened(file, path, delimiters) as table:
            return table.names
    archive = _require_archive(path)
    with _reading(path) as file:
        return tuple(archive.names(file))


def _shards(path: str) -> dict[str, str]:
    with _reading(path) as file:
        return shards.files_by_name(file)


def _require_archive(path: str) -> Archive:
    if not (archive := format_of(path).archive):
        hint = "only .npz, .safetensors, .csv and .tsv files have names"
        raise TileBasicError(f"{path} holds one array, with no name", hint=hint)
    return archive


@contextmanager
def _reading(path: str) -> Iterator[IO[bytes]]:
    with _opened(path) as file:
        try:
            yield file
        except TileBasicError:
            raise
        except Exception as error:  # each decoder has its own kinds, and lets others through
            if missing_module(error):
                raise TileBasicError.of(error) from None
            if is_out_of_memory(error):
                raise TileBasicError(f"there is not enough memory to read {path}") from None
            message = f"{path} is damaged, or is not a {Path(path).suffix} file of numbers"
            raise TileBasicError(message, hint=str(error).partition("\n")[0][:200]) from None


def _opened(path: str) -> IO[bytes]:
    try:
        if not Path(path).is_fifo():
            return open(path, "rb")
        kind = format_of(path)
        if kind.archive or kind.load is npy.load:  # opening it would wait for a writer
            raise TileBasicError(f"cannot read {path}: it is a pipe, not a file")
        return io.BytesIO(Path(path).read_bytes())
    except OSError as error:
        raise TileBasicError(f"cannot read {path}: {error.strerror}") from None


def save_array(path: str, array: NDArray[Any]) -> None:
    with _saving(path, {"" if format_of(path).delimiters else UNNAMED: array}, in_any_case=False):
        pass


def save_named(path: str, named: Iterable[tuple[str, NDArray[Any]]]) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    for name, array in named:
        if not name or "\0" in name:
            raise TileBasicError("an array's name cannot be empty, or hold CHR$(0)")
        if name in arrays:
            raise TileBasicError(f'two arrays cannot both be called "{name}"')
        arrays[name] = array
    if not format_of(path).delimiters:
        _require_archive(path)
    with _saving(path, arrays, in_any_case=False):
        pass


def saving(path: str, array: NDArray[Any], name: str) -> AbstractContextManager[None]:
    """For an OUTPUT, whose name is a variable's. That is no header for a matrix."""
    is_matrix = format_of(path).delimiters and array.ndim > 1
    return _saving(path, {"" if is_matrix else name: array}, in_any_case=True)


@contextmanager
def _saving(path: str, arrays: Mapping[str, NDArray[Any]], in_any_case: bool) -> Iterator[None]:
    """Writes the arrays at once. They reach `path` only if the block ends with no exception.

    An archive keeps the other arrays that it has by then.
    """
    kind, save = format_of(path), _writer(path)
    with ExitStack() as lock, replacing(path) as draft:
        with writing(path), draft.open("wb") as file:
            save(file, arrays)
        yield
        if not kind.archive:
            return
        lock.enter_context(locked(path))
        if kept := names_to_keep(path):
            names = {_spelt_as_in(kept, name) if in_any_case else name: name for name in arrays}
            with _reading(path) as old, new_draft(path) as merged, writing(path):
                with draft.open("rb") as new, merged.open("wb") as file:
                    kind.archive.merge(file, old, new, names)
                merged.replace(draft)


def _writer(path: str) -> Callable[[IO[bytes], Mapping[str, NDArray[Any]]], None]:
    if not (save := format_of(path).save):
        message = f"cannot write {path}: {Path(path).suffix} files are only read"
        raise TileBasicError(message, hint="save a picture as .png, or any array as .npy")
    return save


def names_to_keep(path: str) -> Collection[str]:
    """Those in the archive that is about to be written. A file of another kind has none."""
    _writer(path)
    check_writable(path)
    if not (archive := format_of(path).archive) or not Path(path).exists():
        return ()
    at, magic = archive.magic
    try:
        with _reading(path) as file:
            return archive.names(file) if file.read(at + len(magic))[at:] == magic else ()
    except TileBasicError as error:
        error.hint = "its other arrays could not be kept: delete it, or write to another file"
        raise


def _spelt_as_in(names: Collection[str], name: str) -> str:
    alike = [other for other in names if other.upper() == name.upper()]
    return alike[0] if len(alike) == 1 else name


def format_of(path: str) -> FileFormat:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS or "\0" in path:
        hint = f"its name must end in one of {', '.join(FORMATS)}"
        if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
            hint += "; a spreadsheet opens a .csv file, and writes one with Save As"
        raise TileBasicError(f'"{path}" is not the name of an array file', hint=hint)
    return FORMATS[suffix]


def _choose(path: str, names: Collection[str], name: str | None, preferred: str) -> str:
    if name is not None:
        fitting = [name] if name in names else []
    else:
        preferred = _spelt_as_in(names, preferred)
        fitting = [n for n in names if len(names) == 1 or n == preferred]
    if len(fitting) == 1:
        return fitting[0]
    shown = difflib.get_close_matches(name or "", names, 5, cutoff=0) if name else [*names][:5]
    hint = f"it has {', '.join(shown) or 'none'}{', ...' if len(names) > 5 else ''}"
    if name is not None:
        raise TileBasicError(f'{path} has no array called "{name}"', hint=hint)
    message = f"{path} holds {len(names)} arrays: say which with LOADARRAY(path$, name$)"
    raise TileBasicError(message, hint=hint)
