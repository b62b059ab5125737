"""Arrays in .npy, .npz, .safetensors and .png files."""

import difflib
import io
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from tilebasic.atomic import check_writable, locked, new_draft, replacing, writing
from tilebasic.errors import TileBasicError
from tilebasic.formats import npy, png, safetensors, shards
from tilebasic.memory import is_out_of_memory
from tilebasic.packages import missing_module
from tilebasic.semantics.dtypes import BY_NUMPY_NAME

UNNAMED = "array"  # what an array is called in an archive, if it was given no name


class Archive(NamedTuple):
    """What a format needs that holds several arrays, by name."""

    magic: tuple[int, bytes]  # what every such file has, and where
    names: Callable[[IO[bytes]], Collection[str]]
    # Writes the arrays of an old file, with the one array of a new file under this name.
    merge: Callable[[IO[bytes], IO[bytes], IO[bytes], str], None]


class FileFormat(NamedTuple):
    load: Callable[[IO[bytes], str], NDArray[Any]]
    save: Callable[[IO[bytes], str, NDArray[Any]], None]
    archive: Archive | None = None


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
    ".png": FileFormat(png.load, png.save),
}


def load_array(path: str, name: str | None = None, preferred: str = UNNAMED) -> NDArray[Any]:
    """With no `name`, a file of several arrays gives the one called `preferred`, in any case."""
    if path.endswith(shards.SUFFIX):
        files = _shards(path)
        name = _choose(path, files, name, preferred)
        return load_array(files[name], name)
    kind = format_of(path)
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


def array_names(path: str) -> tuple[str, ...]:
    if path.endswith(shards.SUFFIX):
        return tuple(_shards(path))
    archive = _require_archive(path)
    with _reading(path) as file:
        return tuple(archive.names(file))


def _shards(path: str) -> dict[str, str]:
    with _reading(path) as file:
        return shards.files_by_name(file)


def _require_archive(path: str) -> Archive:
    if not (archive := format_of(path).archive):
        hint = "only .npz and .safetensors files have names"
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
        if format_of(path).load is not png.load:  # opening it would wait for a writer
            raise TileBasicError(f"cannot read {path}: it is a pipe, not a file")
        return io.BytesIO(Path(path).read_bytes())
    except OSError as error:
        raise TileBasicError(f"cannot read {path}: {error.strerror}") from None


def save_array(path: str, array: NDArray[Any], name: str | None = None) -> None:
    if name is not None and (not name or "\0" in name):
        raise TileBasicError("an array's name cannot be empty, or hold CHR$(0)")
    if name is not None:
        _require_archive(path)
    with saving(path, array, name or UNNAMED, in_any_case=False):
        pass


@contextmanager
def saving(path: str, array: NDArray[Any], name: str, in_any_case: bool = True) -> Iterator[None]:
    """Writes the array at once. It reaches `path` only if the block ends with no exception.

    An archive keeps the other arrays that it has by then.
    """
    kind = format_of(path)
    with ExitStack() as lock, replacing(path) as draft:
        with writing(path), draft.open("wb") as file:
            kind.save(file, name, array)
        yield
        if not kind.archive:
            return
        lock.enter_context(locked(path))
        if names := names_to_keep(path):
            name = _spelt_as_in(names, name) if in_any_case else name
            with _reading(path) as old, new_draft(path) as merged, writing(path):
                with draft.open("rb") as new, merged.open("wb") as file:
                    kind.archive.merge(file, old, new, name)
                merged.replace(draft)


def names_to_keep(path: str) -> Collection[str]:
    """Those in the archive that is about to be written. A file of another kind has none."""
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
