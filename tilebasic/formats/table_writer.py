"""Writes arrays as a .csv or .tsv table that reads back exactly."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.formats.cells import guarded
from tilebasic.semantics.dtypes import BY_NUMPY_NAME
from tilebasic.semantics.formatting import format_shape

_WRITTEN_CELLS = 1 << 14


def save(file: IO[bytes], arrays: Mapping[str, NDArray[Any]], delimiter: str) -> None:
    """The arrays go side by side. One with the name "" has no header."""
    names: list[str] = []
    for name, array in arrays.items():
        if array.ndim > 2:
            shape = format_shape(array.shape)
            raise TileBasicError(f"a table holds vectors and matrices, but this is {shape}")
        names += [f"{name}_{i}" for i in range(array.shape[1])] if array.ndim == 2 else [name]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TileBasicError(f'two columns cannot both be called "{repeated[0]}"')
    blocks = [a if a.ndim == 2 else a.reshape(-1, 1) for a in arrays.values()]
    if len({len(block) for block in blocks}) > 1:
        lengths = ", ".join(f"{name} has {len(b)}" for name, b in zip(arrays, blocks, strict=True))
        raise TileBasicError(f"a table's columns must have one length, but {lengths}")
    if not names or ("" in arrays and not blocks[0].size):
        raise TileBasicError("an empty array cannot be a table, but for a column with a name")
    if "" not in arrays:
        header = io.StringIO()
        writer = csv.writer(header, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(map(guarded, names))
        # Excel takes a file for UTF-8 only if it has a BOM.
        file.write(header.getvalue().encode("utf-8" if "".join(names).isascii() else "utf-8-sig"))
    height = max(_WRITTEN_CELLS // len(names), 1)
    for top in range(0, len(blocks[0]), height):
        columns = [column for block in blocks for column in _texts(block[top : top + height])]
        rows = map(delimiter.join, zip(*columns, strict=True))
        file.write(("\n".join(rows) + "\n").encode())


def _texts(block: NDArray[Any]) -> Sequence[Sequence[str]]:
    """A list for each column. A float has the fewest digits that give the same F64."""
    if not BY_NUMPY_NAME[block.dtype.name].is_float:
        integers = block.view(np.uint8) if block.dtype == bool else block
        return [list(map(str, column)) for column in integers.T.tolist()]
    with np.errstate(invalid="ignore"):
        wide = block.astype(np.float64)
    texts = [list(map(repr, column)) for column in wide.T.tolist()]
    for row, column in np.argwhere(np.isnan(wide) & np.signbit(wide)):
        texts[column][row] = "-nan"
    return texts
