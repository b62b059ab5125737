"""Reads the chunks of a table that hold only plain numbers and gaps, with NumPy's C reader.

A chunk is first respelt as that reader needs: `1,5;;NA` becomes `1.5;nan;nan`.
"""

import io
import itertools
import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.formats.cells import MISSING, SPACERS
from tilebasic.formats.table_layout import TableLayout

_NEGATIVE_ZERO = re.compile(r"-0(?!\d)")


class ChunkReader:
    def __init__(self, layout: TableLayout, wanted: Collection[int]) -> None:
        self._delimiter = layout.delimiter
        self._dtypes: list[type] = [np.int64, np.uint64, np.float64]  # those still worth trying
        self._needs = (False, False)  # filling gaps, and removing separators of thousands
        columns, sample = layout.columns, layout.sample
        cells = range(max(len(sample[0].cells) if sample else 0, columns.stop))
        roles = ("wanted" if i in wanted else "other" if i in columns else "outside" for i in cells)
        # The lengths of a row's runs of like cells, by names such as "wanted 0" and "other 1".
        runs = enumerate(itertools.groupby(roles))
        self._runs = {f"{role} {i}": len(list(run)) for i, (role, run) in runs}

    def read(self, chunk: str, mark: str, is_certain: bool) -> NDArray[Any] | None:
        """The wanted columns, or None if the chunk needs more care.

        Separators of thousands are removed only if the decimal mark `is_certain`.
        """
        if ends_in_quotes(chunk):
            return None
        # What one chunk has needed, the next may well need too, so that is tried first.
        for needs in dict.fromkeys([self._needs, (True, self._needs[1]), (True, is_certain)]):
            has_gaps, has_thousands = needs
            text = chunk
            if has_thousands or mark == ",":
                text = _with_points(text, self._delimiter, mark, has_thousands)
            part = self._parse(_with_nans(text, self._delimiter) if has_gaps else text)
            if part is not None:
                self._needs = needs
                return part
        return None

    def _parse(self, chunk: str) -> NDArray[Any] | None:
        for dtype in self._dtypes:
            if (part := self._parse_as(chunk, dtype)) is not None:
                self._dtypes = [dtype] if dtype is np.float64 else self._dtypes
                return part
        return None

    def _parse_as(self, chunk: str, dtype: type) -> NDArray[Any] | None:
        """The other columns are read too, as one letter each, so that each row's are counted."""
        runs = self._runs
        kinds = {"wanted": dtype, "other": "U1", "outside": "U4"}
        fields = [(name, kinds[name.split()[0]], (n,)) for name, n in runs.items()]
        # Old NumPy only warns of 1.5 as an integer.
        with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
            rows = np.loadtxt(
                chunk.split("\n") if '"' not in chunk else io.StringIO(chunk),
                np.dtype(fields),
                comments=None,
                delimiter=self._delimiter,
                quotechar='"',
                ndmin=1,
            )
            outside = (rows[name] for name in runs if "outside" in name)
            if any(((x != "") & (x != "nan")).any() for x in outside):
                return None
            part = np.concatenate([rows[name] for name in runs if "wanted" in name], axis=1)
            loses_sign = dtype is not np.float64 and not part.all() and _NEGATIVE_ZERO.search(chunk)
            return None if loses_sign else part
        return None


def _with_points(chunk: str, delimiter: str, mark: str, has_thousands: bool) -> str:
    """With a point as the decimal mark. A mark or a separator out of place spoils its cell."""
    comma = ","
    if delimiter == ",":  # those in quotes are told from delimiters by another character
        comma, codes = "\1", np.frombuffer(chunk.encode(), np.uint8).copy()
        codes[np.logical_xor.accumulate(codes == ord('"')) & (codes == ord(","))] = ord(comma)
        chunk = codes.tobytes().decode()
    for separator in ("." if mark == "," else comma) + SPACERS.replace(delimiter, ""):
        if has_thousands and separator in chunk:
            s, start = re.escape(separator), rf'[-+"\n{re.escape(delimiter)}][1-9]'
            groups = (start, start + r"\d", start + r"\d\d", s + r"\d\d\d")
            follows_group = "|".join(f"(?<={group}{s})" for group in groups)
            chunk = re.sub(rf"{s}(?=\d\d\d(?!\d))(?:{follows_group})", "", "\n" + chunk)
    return chunk.replace(".", "?").replace(comma, ".") if mark == "," else chunk


def _with_nans(chunk: str, delimiter: str) -> str:
    """With "nan" in each gap, and without blank rows. NumPy finds gaps faster than `str` does."""
    d = re.escape(delimiter)
    chunk = f"\n{chunk}\n"
    if " " in chunk and delimiter != " ":
        chunk = chunk.replace(delimiter + " ", delimiter)
    if '"' in chunk:  # a row of empty cells stays blank
        chunk = re.sub(rf'""(?:(?<={d}"")(?=[{d}\n])|(?<=\n"")(?={d}))', "", chunk)
    for gap in {*MISSING, *map(str.lower, MISSING), '""', '"NA"'}:
        if gap and gap[0] in chunk:
            chunk = re.sub(rf"{gap}(?<=[{d}\n]{gap})(?=[{d}\n])", "nan", chunk)
    codes = np.frombuffer(chunk.encode("ascii", "replace"), np.uint8)  # one for each character
    cuts, ends = codes == ord(delimiter), codes == ord("\n")
    empty = cuts | (codes == ord(" "))
    if (ends[:-2] & empty[1:-1] & (empty | ends)[2:]).any():  # how a blank row starts
        filled, blanks = re.subn(rf"\n[ {d}]+(?=\n)", "", chunk)
        if blanks:
            return _with_nans(filled, delimiter)
    gaps = np.flatnonzero(cuts[:-1] & (cuts | ends)[1:] | ends[:-1] & cuts[1:]) + 1
    return "nan".join(chunk[a:b] for a, b in itertools.pairwise([0, *gaps.tolist(), len(chunk)]))


def ends_in_quotes(text: str) -> bool:
    return '"' in text and text.count('"') % 2 == 1  # a search is far faster than a count
