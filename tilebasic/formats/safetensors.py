"""The .safetensors format: the length of a JSON header, the header, then the arrays' bytes.

The library checks a file, but the bytes are moved here. It cannot give NumPy an F8 array, and it
holds up to three copies of what it writes.
"""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.formats.elements import CHUNK_BYTES, write_elements
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, DType

_TYPE_NAMES = {dtype: dtype.name.replace("F8", "F8_") for dtype in DType}
_TYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}
_METADATA = "__metadata__"


class _Entry(NamedTuple):
    dtype: str
    shape: list[int]
    size: int  # in bytes
    start: int = 0  # in its file


def names(file: IO[bytes]) -> Collection[str]:
    import safetensors

    try:
        with safetensors.safe_open(file.name, framework="numpy") as checked:
            return list(checked.keys())
    except safetensors.SafetensorError as error:
        if not (unknown := re.search(r"unknown variant `(\w+)`", str(error))):
            raise
        message = f"{file.name} has an array of {unknown[1]}, a type that safetensors does not know"
        raise TileBasicError(message, hint="pip install --upgrade safetensors") from None


def _read_header(file: IO[bytes]) -> tuple[dict[str, _Entry], object]:
    """With its metadata, if any."""
    file.seek(0)
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    metadata, tensors = header.pop(_METADATA, None), {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        tensors[name] = _Entry(entry["dtype"], entry["shape"], end - start, file.tell() + start)
    return tensors, metadata


def _write_header(file: IO[bytes], tensors: Mapping[str, _Entry], metadata: object) -> None:
    header, end = {} if metadata is None else {_METADATA: metadata}, 0
    for name, (dtype, shape, size, _) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)


def load(file: IO[bytes], name: str) -> NDArray[Any]:
    tensor = _read_header(file)[0][name]
    if tensor.dtype not in _TYPES:
        raise TileBasicError(f"{name} holds {tensor.dtype}, which is not an element type")
    file.seek(tensor.start)
    flat: NDArray[Any] = np.fromfile(file, _TYPES[tensor.dtype].numpy, math.prod(tensor.shape))
    return flat.reshape(tensor.shape)


def save(file: IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    """The widest elements go first, so that every array is aligned."""
    if _METADATA in arrays:
        raise TileBasicError(f"a .safetensors file keeps the name {_METADATA} for itself")
    ordered = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))
    tensors = {
        name: _Entry(_TYPE_NAMES[BY_NUMPY_NAME[array.dtype.name]], list(array.shape), array.nbytes)
        for name, array in ordered.items()
    }
    _write_header(file, tensors, None)
    for array in ordered.values():
        write_elements(file, array, array.dtype)


def merge(file: IO[bytes], old: IO[bytes], new: IO[bytes], names: Mapping[str, str]) -> None:
    (tensors, metadata), fresh = _read_header(old), _read_header(new)[0]
    tensors |= {key: fresh[name] for key, name in names.items()}
    order = sorted(
        tensors, key=lambda key: -tensors[key].size / (math.prod(tensors[key].shape) or 1)
    )
    _write_header(file, {key: tensors[key] for key in order}, metadata)
    for key in order:
        source, size = new if key in names else old, tensors[key].size
        source.seek(tensors[key].start)
        for done in range(0, size, CHUNK_BYTES):
            file.write(source.read(min(CHUNK_BYTES, size - done)))
