"""Writes an array's elements without a copy of the whole array."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20


def write_elements(file: IO[bytes], array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """In row-major order, as `dtype`."""
    chunks: Any = np.nditer(
        array,
        ["external_loop", "buffered", "zerosize_ok"],
        order="C",
        buffersize=CHUNK_BYTES // dtype.itemsize,
    )
    for chunk in chunks:
        file.write(chunk.astype(dtype, copy=False).tobytes())
