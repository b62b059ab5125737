"""Reads tables of numbers from .csv and .tsv files.

The text is read a chunk of lines at a time. `table_chunks.py` takes the chunks that hold only
numbers and gaps in their common spellings. Any other is read here a cell at a time, which
understands more and knows where each cell is. So an odd row slows only its own chunk.
"""

import codecs
import difflib
import io
import itertools
import json
import math
import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.formats.cells import is_missing, is_text, name_key, number_in
from tilebasic.formats.decimal_marks import DecimalMark
from tilebasic.formats.table_chunks import ChunkReader, ends_in_quotes
from tilebasic.formats.table_layout import Record, find_layout, is_comment, records
from tilebasic.semantics.formatting import plural

CHUNK_CHARACTERS = 1 << 17
_SAMPLE_LINES = 100
_SUMMARY = re.compile(
    r"\W*(?:((?:grand )?totals?|sum(?:me)?|gesamt)|(average|mean|mittelwert))\b", re.IGNORECASE
)
_MARK_NAMES = {".": "point", ",": "comma"}

# Excel's plain "CSV" is in the Windows code page.
codecs.register_error(
    "windows-1252",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


class Table:
    def __init__(self, text: IO[str], delimiters: str, name: str | None) -> None:
        self._text = text
        lines = list(itertools.islice(text, _SAMPLE_LINES))
        while sum(map(_may_be_row, lines)) < _SAMPLE_LINES and (line := text.readline()):
            lines += [line, *itertools.islice(text, len(lines))]
        self._layout = find_layout(lines, delimiters, name)
        self.names = self._layout.names

    def has_column(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.names)

    def read(self, columns: Sequence[str | int] | None = None) -> NDArray[Any]:
        """The columns with these names or numbers, or else all."""
        asked = self._layout.columns if columns is None else list(map(self._find, columns))
        self._wanted = sorted(set(asked))
        self._mark = DecimalMark(self._layout, set(asked), self._all_rows)
        self._mark.look_ahead(chunk for _, chunk in self._chunks())
        table = self._read_body()
        return table if [*asked] == self._wanted else table[:, np.searchsorted(self._wanted, asked)]

    def _find(self, column: str | int) -> int:
        columns, names = self._layout.columns, self.names
        if isinstance(column, int):
            if column not in range(len(columns)):
                has = f"it has {plural(len(columns), 'column')}, counted from 0"
                raise TileBasicError(f"{has}, so there is no column {column}")
            return columns[column]
        if not names:
            hint = "ask for a column by its number, as in LOADARRAY(path$, 0)"
            raise TileBasicError(f'it has no header, so no column is called "{column}"', hint=hint)
        found = [i for i, name in enumerate(names) if name == column]
        found = found or [i for i, name in enumerate(names) if name_key(name) == name_key(column)]
        if len(found) > 1:
            hint = f"ask for one by its number, as in LOADARRAY(path$, {found[0]})"
            raise TileBasicError(f'{len(found)} columns are called "{names[found[0]]}"', hint=hint)
        if not found:
            near = difflib.get_close_matches(column, names, 8, cutoff=0)
            shown = ", ".join(_quoted(name) for name in names if name in near)
            hint = f"it has {shown}" + ", ..." * (len(names) > 8)
            raise TileBasicError(f'no column is called "{column}"', hint=hint)
        return columns[found[0]]

    def _read_body(self) -> NDArray[Any]:
        parts = [np.empty((0, len(self._wanted)), np.int64)]
        mark = self._mark.settled or self._mark.usual
        reader, last = ChunkReader(self._layout, set(self._wanted)), ""
        for line, chunk in self._chunks():
            part = reader.read(chunk, mark, is_certain=bool(self._mark.settled))
            parts.append(self._read_cells(chunk, line) if part is None else part)
            if self._mark.settled not in ("", mark):  # the chunks so far had the wrong one
                return self._read_body()
            last = chunk if len(parts[-1]) else last
        kinds = {part.dtype.kind for part in parts}
        if kinds == {"i", "u"} and not any((part < 0).any() for part in parts):
            parts = [part.view(np.uint64) for part in parts]
        table = np.concatenate(parts)
        self._check_for_summary(table, last)
        return table

    def _check_for_summary(self, table: NDArray[Any], chunk: str) -> None:
        line = chunk.rstrip(' \n"' + self._layout.delimiter).rpartition("\n")[2]
        if len(table) < 2 or not (label := _SUMMARY.match(line)):
            return
        what, fold = ("sum", np.nansum) if label[1] else ("mean", np.nanmean)
        with warnings.catch_warnings(action="ignore"):
            fits = np.isclose(fold(table[:-1], 0), table[-1], rtol=0.01)
        if fits.any() and (fits | np.isnan(table[-1])).all():
            message = f'its last row, "{label[1] or label[2]}", is the {what} of the others'
            raise TileBasicError(message, hint="delete that row, or rename it if it is data")

    def _body(self) -> IO[str]:
        self._text.seek(0)
        for _ in range(self._layout.first_line - 1):
            self._text.readline()
        return self._text

    def _all_rows(self) -> Generator[Record]:
        """Once closed, it leaves the text where it was."""
        position = self._text.tell()
        try:
            yield from records(iter(self._body().readline, ""), self._layout.delimiter)
        finally:
            self._text.seek(position)

    def _chunks(self) -> Iterator[tuple[int, str]]:
        """Each with the number of its first line. None ends inside quotes."""
        text, line = self._body(), self._layout.first_line
        while chunk := text.read(CHUNK_CHARACTERS):
            pieces = [chunk + text.readline()]
            is_open = ends_in_quotes(pieces[0])
            while is_open and (more := text.readline()):
                pieces.append(more)
                is_open ^= ends_in_quotes(more)
            yield line, (chunk := "".join(pieces))
            line += chunk.count("\n")

    def _read_cells(self, chunk: str, line: int) -> NDArray[Any]:
        is_open = ends_in_quotes(chunk)
        numbers = []
        for row in records(io.StringIO(chunk), self._layout.delimiter, line, strict=is_open):
            self._check_width(row)
            numbers += [self._number(row, column) for column in self._wanted]
        dtype: type = np.float64
        if float not in map(type, numbers):
            is_large = max(numbers, default=0) >= 1 << 63
            dtype = np.int64 if not is_large else np.uint64 if min(numbers) >= 0 else dtype
        return np.array(numbers, dtype).reshape(-1, len(self._wanted))

    def _check_width(self, row: Record) -> None:
        columns, count = self._layout.columns, len(row.cells)
        if count < columns.stop or any(row.cells[columns.stop :] + row.cells[: columns.start]):
            has = f"{plural(count, 'cell')}, but the table has {columns.stop}"
            hint = "a missing value needs an empty cell, and a note below the table must go"
            if count >= columns.stop:
                has = f"a cell outside the table's {plural(len(columns), 'column')}"
                hint = f"a cell with {_quoted(self._layout.delimiter)} in it needs quotes"
            raise TileBasicError(f"line {row.line} has {has}", hint=hint)

    def _number(self, row: Record, column: int) -> int | float:
        cell = row.cells[column]
        if is_missing(cell):
            return math.nan
        mark = self._mark.search() if "," in cell or "." in cell else "."
        if mark and (number := number_in(cell, mark)) is not None:
            return number
        usual = self._mark.usual
        if not mark and usual in cell and (number := number_in(cell, usual)) is not None:
            return number
        name = self.names and self.names[column - self._layout.columns.start]
        place = f"line {row.line}, column {column + 1}" + (f" ({name})" if name else "")
        shown = _quoted(cell)
        if is_text(cell):
            raise TileBasicError(f"{place}: {shown} is not a number", hint=self._hint_on_text(row))
        hint = "save the table with one decimal mark, and no separators of thousands"
        if mark:
            message = (
                f"{place}: {shown} does not fit the decimal {_MARK_NAMES[mark]} of other cells"
            )
        else:
            message = f"{place}: {shown} may have a decimal mark, or a separator of thousands"
        raise TileBasicError(message, hint=hint)

    def _hint_on_text(self, row: Record) -> str:
        columns, sample = self._layout.columns, self._layout.sample
        if self.names and row == sample[0] and all(map(is_text, filter(None, row.cells))):
            return (
                f"line {self._layout.header_line} was taken for the header: delete it if it is a "
                f"title, or delete line {row.line} if that holds units or notes"
            )
        numeric = [i for i, column in enumerate(columns) if self._layout.holds_numbers(column)]
        if not numeric or all(map(self._layout.holds_numbers, self._wanted)):
            return "a missing value is an empty cell or NA"
        shown = [_quoted(self.names[i]) if self.names else str(i) for i in numeric[:6]]
        choice = ", ".join(shown) + ", ..." * (len(numeric) > 6)
        call = f"LOADARRAY(path$, {choice if len(shown) == 1 else f'({choice})'})"
        doubt = "" if self.names else f", or their names if line {sample[0].line} is a header"
        return (
            f"a missing value is an empty cell or NA; for columns of numbers, write {call}{doubt}"
        )


def _may_be_row(line: str) -> bool:
    return not line.isspace() and not is_comment(line)


def _quoted(text: str) -> str:
    return json.dumps(text if len(text) <= 40 else text[:40] + "...", ensure_ascii=False)


@contextmanager
def opened(file: IO[bytes], path: str, delimiters: str, name: str | None = None) -> Iterator[Table]:
    """`name` is that of a column, if one is known."""
    encoding = json.detect_encoding(file.read(4))  # UTF-8 or UTF-16, with a BOM or without
    file.seek(0)
    errors = "windows-1252" if encoding.startswith("utf-8") else "strict"
    with io.TextIOWrapper(file, encoding, errors) as text:
        try:
            yield Table(text, delimiters, name)
        except TileBasicError as error:
            raise TileBasicError(f"{path}: {error.message}", hint=error.hint) from None
