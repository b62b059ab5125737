"""Tables of numbers in .csv and .tsv files.

The text is read a chunk of lines at a time. NumPy's C reader takes the chunks that hold only plain
numbers and missing values. Any other is read a cell at a time, which understands more and knows
where each cell is. So a row such as `7,"1,234.5"` slows only its own chunk.
"""

import codecs
import csv
import functools
import io
import itertools
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.formats.cells import MISSING, guarded, is_text, marks_of, number_in
from tilebasic.formats.table_layout import Record, find_layout, names_in, records
from tilebasic.semantics.dtypes import BY_NUMPY_NAME
from tilebasic.semantics.formatting import format_shape

CHUNK_CHARACTERS = 1 << 17
_SAMPLE_LINES = 100
_WRITTEN_CELLS = 1 << 14
_TOTAL = re.compile(r"\W*((?:grand )?totals?|sum(?:me)?|gesamt)\b", re.IGNORECASE)
_MARK_NAMES = {".": "point", ",": "comma"}

# Excel's plain "CSV" is in the Windows code page.
codecs.register_error(
    "windows-1252",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


class Table:
    def __init__(self, text: IO[str], delimiters: str) -> None:
        self._text = text
        lines = list(itertools.islice(text, _SAMPLE_LINES))
        while sum(map(bool, map(str.strip, lines))) < _SAMPLE_LINES and (line := text.readline()):
            lines += [line, *itertools.islice(text, len(lines))]
        self._layout = find_layout(lines, delimiters)
        self.names = self._layout.names
        self._wanted = self._layout.columns
        self._mark = ""  # the decimal mark, once a cell has shown it
        self._has_searched = self._has_gaps = False
        self._dtypes: list[type] = []  # those that a chunk may still have

    def take_first_row_as_names(self) -> None:
        """For a header such as `town,2023,2024`, which only a request by name shows to be one."""
        first, *rest = self._layout.sample
        self.names = names_in(first, self._layout.columns)
        self._layout = self._layout._replace(first_line=first.line + 1, sample=rest)

    def may_start_with_names(self) -> bool:
        return not self.names and any(map(is_text, self._layout.sample[0].cells))

    def read(self, name: str | None) -> NDArray[Any]:
        """One column by its exact name, or else all."""
        if name is not None:
            if self.names.count(name) > 1:
                raise TileBasicError(f'{self.names.count(name)} columns are called "{name}"')
            self._wanted = self._layout.columns[self.names.index(name) :][:1]
        self._mark = self._stated_mark(self._layout.sample)
        table = self._read_body()
        return table if name is None else table[:, 0]

    def _read_body(self) -> NDArray[Any]:
        parts, mark = [np.empty((0, len(self._wanted)), np.int64)], self._mark or self._usual_mark()
        self._dtypes, last = [np.int64, np.float64], ""
        for line, chunk in self._chunks():
            part = self._read_plain(chunk)
            parts.append(self._read_cells(chunk, line) if part is None else part)
            if parts[-1].dtype.kind == "f":
                self._dtypes = [np.float64]
            if self._mark not in ("", mark):  # the chunks so far were read with the wrong one
                return self._read_body()
            last = chunk if len(parts[-1]) else last
        table = np.concatenate(parts)
        self._check_for_total(table, last)
        return table

    def _check_for_total(self, table: NDArray[Any], chunk: str) -> None:
        line = chunk.rstrip(' \n"' + self._layout.delimiter).rpartition("\n")[2]
        if len(table) > 1 and (label := _TOTAL.match(line)):
            with np.errstate(all="ignore"):
                is_sum = np.allclose(np.nansum(table[:-1], 0), table[-1], rtol=0.01)
            if is_sum:
                message = f'its last row, "{label[1]}", is the sum of the others'
                raise TileBasicError(message, hint="delete that row, or rename it if it is data")

    def _body(self) -> IO[str]:
        self._text.seek(0)
        for _ in range(self._layout.first_line - 1):
            self._text.readline()
        return self._text

    def _chunks(self) -> Iterator[tuple[int, str]]:
        """Each with the number of its first line. None ends inside quotes."""
        text, line = self._body(), self._layout.first_line
        while chunk := text.read(CHUNK_CHARACTERS):
            pieces = [chunk + text.readline()]
            is_open = _ends_in_quotes(pieces[0])
            while is_open and (more := text.readline()):
                pieces.append(more)
                is_open ^= _ends_in_quotes(more)
            yield line, (chunk := "".join(pieces))
            line += chunk.count("\n")

    def _read_plain(self, chunk: str) -> NDArray[Any] | None:
        delimiter = self._layout.delimiter
        if _ends_in_quotes(chunk):
            return None
        mark = self._mark or self._usual_mark()
        if mark == ",":
            if delimiter == ",":
                return None
            chunk = chunk.replace(".", "?").replace(",", ".")
        if not self._has_gaps and (part := self._parse(chunk)) is not None:
            return part
        self._has_gaps = True  # so the next chunk may well have some too
        return self._parse(_with_nans(chunk, delimiter))

    def _parse(self, chunk: str) -> NDArray[Any] | None:
        attempts = (self._parse_as(chunk, dtype) for dtype in self._dtypes)
        return next((part for part in attempts if part is not None), None)

    def _parse_as(self, chunk: str, dtype: type) -> NDArray[Any] | None:
        """The other columns are read too, as one letter each, so that each row's are counted."""
        (delimiter, columns, _, _, sample), wanted = self._layout, self._wanted
        cells = max(len(sample[0].cells) if sample else 0, columns.stop)
        spans = [
            ("left", "U1", columns.start),
            ("before", "U1", wanted.start - columns.start),
            ("wanted", dtype, len(wanted)),
            ("after", "U1", columns.stop - wanted.stop),
            ("right", "U1", cells - columns.stop),
        ]
        fields = np.dtype([(name, kind, (count,)) for name, kind, count in spans if count])
        # Old NumPy only warns of 1.5 as an integer.
        with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
            rows = np.loadtxt(
                chunk.split("\n") if '"' not in chunk else io.StringIO(chunk),
                fields,
                comments=None,
                delimiter=delimiter,
                quotechar='"',
                ndmin=1,
            )
            sides = [side for side in ("left", "right") if side in (fields.names or ())]
            if not any((rows[side] != "").any() for side in sides):
                return np.ascontiguousarray(rows["wanted"])
        return None

    def _read_cells(self, chunk: str, line: int) -> NDArray[Any]:
        is_open = _ends_in_quotes(chunk)
        numbers = []
        for row in records(io.StringIO(chunk), self._layout.delimiter, line, strict=is_open):
            self._check_width(row)
            numbers += [self._number(row, column) for column in self._wanted]
        return np.array(numbers, None if numbers else np.int64).reshape(-1, len(self._wanted))

    def _check_width(self, row: Record) -> None:
        columns, count = self._layout.columns, len(row.cells)
        if count < columns.stop or any(row.cells[columns.stop :] + row.cells[: columns.start]):
            has = f"{count} cell{'s' * (count != 1)}, but the table has {columns.stop}"
            hint = "a missing value needs an empty cell, and a note below the table must go"
            if count >= columns.stop:
                has = f"a cell outside the table's {len(columns)} columns"
                hint = f'text or a number with "{self._layout.delimiter}" in it needs quotes'
            raise TileBasicError(f"line {row.line} has {has}", hint=hint)

    def _number(self, row: Record, column: int) -> int | float:
        cell = row.cells[column]
        if cell.upper() in MISSING:
            return math.nan
        mark = self._decimal_mark() if "," in cell or "." in cell else "."
        if mark and (number := number_in(cell, mark)) is not None:
            return number
        usual = self._usual_mark()
        if not mark and usual in cell and (number := number_in(cell, usual)) is not None:
            return number
        name = self.names and self.names[column - self._layout.columns.start]
        place = f"line {row.line}, column {column + 1}" + (f" ({name})" if name else "")
        shown = json.dumps(cell if len(cell) <= 40 else cell[:40] + "...", ensure_ascii=False)
        if is_text(cell):
            hint = "a missing value is an empty cell or NA"
            if len(self._layout.columns) > 1:
                hint += "; LOADARRAY(path$, name$) reads one column by its header, and no others"
            raise TileBasicError(f"{place}: {shown} is not a number", hint=hint)
        hint = "save the table with one decimal mark, and no separators of thousands"
        if mark:
            message = (
                f"{place}: {shown} does not fit the decimal {_MARK_NAMES[mark]} of other cells"
            )
        else:
            message = f"{place}: {shown} may have a decimal mark, or a separator of thousands"
        raise TileBasicError(message, hint=hint)

    def _usual_mark(self) -> str:
        return "," if self._layout.delimiter == ";" else "."

    def _decimal_mark(self) -> str:
        """It is empty if no cell in the whole table tells."""
        if not self._mark and not self._has_searched:
            self._has_searched, position = True, self._text.tell()
            lines = iter(self._body().readline, "")
            self._mark = self._stated_mark(records(lines, self._layout.delimiter))
            self._text.seek(position)
        return self._mark

    def _stated_mark(self, rows: Iterable[Record]) -> str:
        """The columns that are read have the first say, and a column of text has none."""
        sample, elsewhere = self._layout.sample, ""

        @functools.cache
        def holds_numbers(column: int) -> bool:
            return not any(is_text(cell) for row in sample for cell in row.cells[column:][:1])

        for row in rows:
            for column, cell in enumerate(row.cells):
                if ("," in cell or "." in cell) and len(marks := marks_of(cell)) == 1:
                    if column in self._wanted:
                        return marks
                    elsewhere = elsewhere or marks * holds_numbers(column)
        return elsewhere


def _with_nans(chunk: str, delimiter: str) -> str:
    """With "nan" in each gap, and without blank rows. NumPy finds gaps faster than `str` does."""
    d = re.escape(delimiter)
    chunk = f"\n{chunk}\n"
    for gap in MISSING:
        if gap and gap[0] in chunk:
            chunk = re.sub(rf"{gap}(?<=[{d}\n]{gap})(?=[{d}\n])", "nan", chunk)
    codes = np.frombuffer(chunk.encode("ascii", "replace"), np.uint8)  # one for each character
    cuts, ends = codes == ord(delimiter), codes == ord("\n")
    if (ends[:-1] & (cuts | (codes == ord(" ")))[1:]).any():
        filled, blanks = re.subn(rf"\n[ {d}]+(?=\n)", "", chunk)
        if blanks:
            return _with_nans(filled, delimiter)
    gaps = np.flatnonzero(cuts[:-1] & (cuts | ends)[1:] | ends[:-1] & cuts[1:]) + 1
    return "nan".join(chunk[a:b] for a, b in itertools.pairwise([0, *gaps.tolist(), len(chunk)]))


def _ends_in_quotes(text: str) -> bool:
    return '"' in text and text.count('"') % 2 == 1  # a search is far faster than a count


@contextmanager
def opened(file: IO[bytes], path: str, delimiters: str) -> Iterator[Table]:
    encoding = json.detect_encoding(file.read(4))  # UTF-8 or UTF-16, with a BOM or without
    file.seek(0)
    errors = "windows-1252" if encoding.startswith("utf-8") else "strict"
    with io.TextIOWrapper(file, encoding, errors) as text:
        try:
            yield Table(text, delimiters)
        except TileBasicError as error:
            if error.message.startswith(path):
                raise
            raise TileBasicError(f"{path}: {error.message}", hint=error.hint) from None


def save(file: IO[bytes], arrays: Mapping[str, NDArray[Any]], delimiter: str) -> None:
    """The arrays go side by side. One with the name "" has no header."""
    names: list[str] = []
    for name, array in arrays.items():
        if array.ndim > 2:
            shape = format_shape(array.shape)
            raise TileBasicError(f"a table holds vectors and matrices, but this is {shape}")
        names += [f"{name}_{i}" for i in range(array.shape[1])] if array.ndim == 2 else [name]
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
