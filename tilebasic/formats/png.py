"""Pictures as U8 or U16 arrays: H x W for grey, H x W x 3 for colour, H x W x 4 with alpha.

Pillow has no mode for 16-bit colour, and keeps only the high byte of each sample. So such a file is
decoded twice, the second time as if it were little-endian, which gives the low bytes: the sample
0x1234 is read as 0x12 and then as 0x34.
"""

import struct
import warnings
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.formats.elements import CHUNK_BYTES
from tilebasic.semantics.dtypes import BY_NUMPY_NAME
from tilebasic.semantics.formatting import format_shape

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_DEPTH_OFFSET = 24
_GREY, _COLOUR, _PALETTE, _GREY_ALPHA, _COLOUR_ALPHA = 0, 2, 3, 4, 6


def load(file: IO[bytes], name: str) -> NDArray[Any]:
    file.seek(_DEPTH_OFFSET)
    depth, kind = file.read(2).ljust(2)
    pixels, clear = _decode(file)
    if depth == 16 and kind == _GREY_ALPHA:  # its four bytes fit Pillow's four channels
        return _decode(file, "RGBA")[0].view(">u2")[..., [0, 0, 0, 1]]
    if depth == 16 and kind != _GREY:
        pixels = pixels.astype(np.uint16)
        pixels <<= 8
        pixels |= _decode(file, "RGB;16L" if kind == _COLOUR else "RGBA;16L")[0]
    if clear is None:
        return pixels
    # Pillow scales the samples up to 8 bits, but leaves the transparent colour at the file's depth.
    largest, opaque = (1 << depth) - 1, pixels.dtype.type(np.iinfo(pixels.dtype).max)
    clear = (np.array(clear) & largest) * int(opaque) // largest
    alpha = np.atleast_3d(pixels != clear).any(axis=2) * opaque
    return np.dstack([np.broadcast_to(np.atleast_3d(pixels), (*alpha.shape, 3)), alpha])


def _decode(file: IO[bytes], raw_mode: str = "") -> tuple[NDArray[Any], Any]:
    """The pixels, and the colour that stands for transparency, if one does."""
    from PIL.PngImagePlugin import PngImageFile

    file.seek(0)
    with warnings.catch_warnings(action="ignore"):
        image: Any = PngImageFile(file)  # `Image.open` has a limit on pixels; ours is the memory
        if raw_mode:
            image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
        clear = None if image.mode == "P" else image.info.pop("transparency", None)
        is_deep = image.mode.startswith("I")
        mode = "L" if is_deep or image.mode in ("1", "L") else "RGB"
        mode = "RGBA" if image.has_transparency_data else mode
        width, height = image.size
        pixels = np.empty((height, width, len(mode)), np.uint16 if is_deep else np.uint8)
        pixels = pixels[..., 0] if mode == "L" else pixels
        rows = max(CHUNK_BYTES // width, 1)  # converting it whole would take three more copies
        for top in range(0, height, rows):
            strip = image.crop((0, top, width, min(top + rows, height)))
            pixels[top : top + rows] = np.asarray(strip if is_deep else strip.convert(mode))
    return pixels, clear


def save(file: IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    [array] = arrays.values()
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or array.size == 0:
        shape = format_shape(array.shape) or "a scalar"
        raise TileBasicError(f"a picture is H x W, H x W x 3 or H x W x 4, but this is {shape}")
    if array.dtype not in (np.uint8, np.uint16):
        message = f"a picture holds U8 or U16, but this holds {BY_NUMPY_NAME[array.dtype.name]}"
        raise TileBasicError(
            message, hint="scale it to between 0 and 255, and cast it with U8(...)"
        )
    _write(file, np.atleast_3d(array))


def _write(file: IO[bytes], array: NDArray[Any]) -> None:
    """Pillow cannot write 16 bits of colour, and a browser has no Pillow."""

    def write_chunk(kind: bytes, data: bytes) -> None:
        file.write(len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4))

    height, width, channels = array.shape
    kind, compressor = {1: _GREY, 3: _COLOUR, 4: _COLOUR_ALPHA}[channels], zlib.compressobj()
    file.write(_SIGNATURE)
    write_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * array.itemsize, kind))
    above = np.zeros(width * channels * array.itemsize, np.uint8)
    for pixels in array:  # each row starts with filter 2, which subtracts the row above
        row = np.frombuffer(pixels.astype(array.dtype.newbyteorder(">")).tobytes(), np.uint8)
        if data := compressor.compress(b"\2" + (row - above).tobytes()):
            write_chunk(b"IDAT", data)
        above = row
    write_chunk(b"IDAT", compressor.flush())
    write_chunk(b"IEND", b"")
