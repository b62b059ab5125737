"""Arrays in .npy, .npz, .safetensors and .png files."""

import difflib
import json
import math
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.atomic import writing
from tilebasic.errors import TileBasicError
from tilebasic.semantics.dtypes import BF16, BY_NUMPY_NAME, F8E4M3, F8E5M2, DType
from tilebasic.semantics.formatting import format_shape

Chooser = Callable[[Collection[str]], str]


class Format(NamedTuple):
    load: Callable[[BinaryIO, Chooser], NDArray[Any]]
    save: Callable[[BinaryIO, str, NDArray[Any]], None]
    names: Callable[[BinaryIO], Collection[str]] | None = None
    seeks: bool = True


def load_array(path: str, name: str | None = None, preferred: str = "") -> NDArray[Any]:
    """With no `name`, a file of several arrays gives the one called `preferred`, in any case."""
    kind = format_of(path)
    if name is not None and not kind.names:
        raise TileBasicError(f"{path} holds one array, with no name", hint="leave the name out")
    with _reading(path) as file:
        array = kind.load(file, lambda names: _choose(path, names, name, preferred))
    if array.dtype.name not in BY_NUMPY_NAME:
        hint = "NumPy files lose the types BF16 and F8: keep those in .safetensors"
        message = f"{path} holds {array.dtype}, which is not an element type"
        raise TileBasicError(message, hint=hint if array.dtype.kind == "V" else "")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def array_names(path: str) -> tuple[str, ...]:
    names = format_of(path).names
    if not names:
        raise TileBasicError(f"{path} holds one array, with no name")
    with _reading(path) as file:
        return tuple(names(file))


@contextmanager
def _reading(path: str) -> Iterator[BinaryIO]:
    with _opened(path) as file:
        try:
            yield file
        except TileBasicError:
            raise
        except MemoryError:
            message = f"the array in {path} is larger than the memory there is"
            raise TileBasicError(message) from None
        except Exception as error:  # each decoder has its own kinds, and lets others through
            message = f"{path} is damaged, or is not a {Path(path).suffix} file of numbers"
            raise TileBasicError(message, hint=str(error).partition("\n")[0][:200]) from None


def _opened(path: str) -> BinaryIO:
    try:
        if format_of(path).seeks and Path(path).is_fifo():  # opening it would wait for a writer
            raise TileBasicError(f"cannot read {path}: it is a pipe, not a file")
        return open(path, "rb")
    except OSError as error:
        raise TileBasicError(f"cannot read {path}: {error.strerror}") from None


def save_array(path: str, draft: Path, array: NDArray[Any], name: str = "array") -> None:
    """Write to `draft` what is to become `path`."""
    kind = format_of(path)
    with writing(path), draft.open("wb") as file:
        kind.save(file, name, array)


def format_of(path: str) -> Format:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS or "\0" in path:
        hint = f"its name must end in one of {', '.join(FORMATS)}"
        raise TileBasicError(f'"{path}" is not the name of an array file', hint=hint)
    return FORMATS[suffix]


def _choose(path: str, names: Collection[str], name: str | None, preferred: str) -> str:
    if name is not None:
        fitting = [name] if name in names else []
    else:
        fitting = [n for n in names if len(names) == 1 or n.upper() == preferred.upper()]
    if len(fitting) == 1:
        return fitting[0]
    shown = difflib.get_close_matches(name or "", names, 5, cutoff=0) if name else [*names][:5]
    hint = f"it has {', '.join(shown) or 'none'}{', ...' if len(names) > 5 else ''}"
    if name is not None:
        raise TileBasicError(f'{path} has no array called "{name}"', hint=hint)
    message = f"{path} holds {len(names)} arrays: say which with LOADARRAY(path$, name$)"
    raise TileBasicError(message, hint=hint)


def _load_npy(file: Any, choose: Chooser) -> NDArray[Any]:
    array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    return array


def _npz_names(file: BinaryIO) -> Collection[str]:
    with zipfile.ZipFile(file) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def _load_npz(file: BinaryIO, choose: Chooser) -> NDArray[Any]:
    with zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        with archive.open(members[choose(members)]) as member:
            return _load_npy(member, choose)


def _in_numpy_type(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's files have no name for these types, but F32 holds all their values."""
    is_foreign = BY_NUMPY_NAME[array.dtype.name] in (BF16, F8E4M3, F8E5M2)
    return array.astype(np.float32) if is_foreign else array


def _save_npy(file: Any, name: str, array: NDArray[Any]) -> None:
    # Given a real file, NumPy writes through C's stdio, and misses a failure of its last flush.
    np.save(SimpleNamespace(write=file.write), _in_numpy_type(array))


def _save_npz(file: BinaryIO, name: str, array: NDArray[Any]) -> None:
    with (
        zipfile.ZipFile(file, "w") as archive,
        archive.open(f"{name}.npy", "w", force_zip64=True) as member,
    ):
        _save_npy(member, name, array)


_SAFETENSORS_TYPES = {dtype.name.replace("F8", "F8_"): dtype for dtype in DType}


def _safetensors_names(file: BinaryIO) -> Collection[str]:
    import safetensors

    with safetensors.safe_open(file.name, framework="numpy") as checked:
        return list(checked.keys())


def _load_safetensors(file: BinaryIO, choose: Chooser) -> NDArray[Any]:
    """The library checks the file. It cannot give NumPy an F8 array, so the bytes are read here."""
    name = choose(_safetensors_names(file))
    entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
    if entry["dtype"] not in _SAFETENSORS_TYPES:
        raise TileBasicError(f"{name} holds {entry['dtype']}, which is not an element type")
    dtype, shape = _SAFETENSORS_TYPES[entry["dtype"]].numpy, entry["shape"]
    start = entry["data_offsets"][0]
    flat: NDArray[Any] = np.fromfile(file, dtype, math.prod(shape), offset=start)
    return flat.reshape(shape)


def _save_safetensors(file: BinaryIO, name: str, array: NDArray[Any]) -> None:
    import safetensors.numpy

    file.write(safetensors.numpy.save({name: np.asarray(array, order="C")}))


_PNG_DEPTH_OFFSET = 24


def _load_png(file: BinaryIO, choose: Chooser) -> NDArray[Any]:
    from PIL import Image

    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=["PNG"]) as image:
        clear = None if image.mode == "P" else image.info.pop("transparency", None)
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
            samples = np.array(image)
            pixels = np.asarray(samples >> 8, np.uint8)
        else:
            opaque = "L" if image.mode in ("1", "L") else "RGB"
            mode = "RGBA" if image.has_transparency_data else opaque
            samples = pixels = np.array(image.convert(mode))
        if clear is None:
            return pixels
        # Pillow scales the samples to 8 bits, but leaves the clear colour at the file's depth.
        file.seek(_PNG_DEPTH_OFFSET)
        largest = (1 << file.read(1)[0]) - 1
    clear = np.array(clear) & largest
    if samples is pixels:
        clear = clear >> 8 if largest > 255 else clear * 255 // largest
    alpha = np.atleast_3d(samples != clear).any(axis=2) * np.uint8(255)
    return np.dstack([np.broadcast_to(np.atleast_3d(pixels), (*alpha.shape, 3)), alpha])


def _save_png(file: BinaryIO, name: str, array: NDArray[Any]) -> None:
    from PIL import Image

    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or array.size == 0:
        shape = format_shape(array.shape) or "a scalar"
        raise TileBasicError(f"a picture is H x W, H x W x 3 or H x W x 4, but this is {shape}")
    if array.dtype != np.uint8:
        message = f"a picture holds U8, but this holds {BY_NUMPY_NAME[array.dtype.name]}"
        raise TileBasicError(
            message, hint="scale it to between 0 and 255, and cast it with U8(...)"
        )
    Image.fromarray(array).save(file, format="PNG")


FORMATS = {
    ".npy": Format(_load_npy, _save_npy),
    ".npz": Format(_load_npz, _save_npz, _npz_names),
    ".safetensors": Format(_load_safetensors, _save_safetensors, _safetensors_names),
    ".png": Format(_load_png, _save_png, seeks=False),
}
