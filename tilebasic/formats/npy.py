"""NumPy's .npy files, and the .npz archives of them."""

import copy
import shutil
import zipfile
from collections.abc import Collection, Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.formats.elements import write_elements
from tilebasic.semantics.dtypes import BF16, BY_NUMPY_NAME, F8E4M3, F8E5M2, F8E8M0


def load(file: IO[bytes], name: str) -> NDArray[Any]:
    array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    return array


def save(file: IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    """The format has no name for BF16 or F8, but F32 holds all their values."""
    [array] = arrays.values()
    is_foreign = BY_NUMPY_NAME[array.dtype.name] in (BF16, F8E4M3, F8E5M2, F8E8M0)
    dtype = np.dtype(np.float32) if is_foreign else array.dtype
    is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    header = {"descr": dtype.str, "fortran_order": is_fortran, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    write_elements(file, array.T if is_fortran else array, dtype)


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {member.filename.removesuffix(".npy"): member for member in archive.infolist()}


def archive_names(file: IO[bytes]) -> Collection[str]:
    with zipfile.ZipFile(file) as archive:
        return _members(archive)


def load_from_archive(file: IO[bytes], name: str) -> NDArray[Any]:
    with zipfile.ZipFile(file) as archive, archive.open(_members(archive)[name]) as member:
        return load(member, name)


def save_archive(file: IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                save(member, {name: array})


def merge_archives(
    file: IO[bytes], old: IO[bytes], new: IO[bytes], names: Mapping[str, str]
) -> None:
    """Members are copied as bytes, so those that we could not load are kept too."""
    with (
        zipfile.ZipFile(old) as before,
        zipfile.ZipFile(new) as added,
        zipfile.ZipFile(file, "w") as merged,
    ):
        merged.comment, members, fresh = before.comment, _members(before), _members(added)
        for key in dict.fromkeys([*members, *names]):
            source, member = (added, fresh[names[key]]) if key in names else (before, members[key])
            entry = copy.copy(members.get(key, member))  # with the compression that it had
            with source.open(member) as read, merged.open(entry, "w", force_zip64=True) as written:
                shutil.copyfileobj(read, written)
