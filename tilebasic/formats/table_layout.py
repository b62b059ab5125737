"""Works out from a table's first lines how it was saved.

    Rainfall;;          a title: it has fewer cells than the header
    Town;Days;mm        the header: the fullest row above the numbers
    Bonn;12;61,5        the first row with numbers, where the rows below have theirs

The delimiter is the one that leaves the most characters in numbers: here ";", with six against one.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilebasic.errors import TileBasicError
from tilebasic.formats.cells import is_text, marks_of, unguarded


class Record(NamedTuple):
    line: int  # where it starts, counted from 1
    cells: list[str]  # without the space around them


class TableLayout(NamedTuple):
    delimiter: str
    columns: range  # empty columns at the sides are left out
    names: tuple[str, ...]  # one for each column, or none
    first_line: int  # of those below the header
    sample: list[Record]  # the first rows of numbers


def records(
    lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = False
) -> Iterator[Record]:
    """Blank rows are left out, but for a lone "", which stands for a missing value."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) or (row == [""] and delimiter == ","):
                yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        hint = f"look for a quote that is not closed ({error})"
        raise TileBasicError(f"line {line} cannot be cut into cells", hint=hint) from None


def find_layout(lines: Sequence[str], delimiters: str) -> TableLayout:
    """The first of `delimiters` is the usual one."""
    if stated := re.fullmatch(r'"?sep=([,;:|\t])"?\s*', lines[0] if lines else ""):
        lines, delimiters = ["", *lines[1:]], stated[1]
    delimiter = _delimiter(lines, delimiters)
    rows = list(records(lines, delimiter))
    start = _first_numbers(rows)
    header = _header(rows[:start], rows[start:])
    body = [row for row in rows if row.line > header.line] if header else rows[start:]
    filled = [i for row in [*body, *filter(None, [header])] for i in _filled(row)]
    if not filled:
        raise TileBasicError("it has no header and no numbers")
    columns = range(min(filled), _width(header, body))
    if not header:
        _check_for_one_column(rows[:start], body, delimiter)
    names = names_in(header, columns) if header else ()
    first_line = body[0].line if body else len(lines) + 1
    return TableLayout(delimiter, columns, names, first_line, body)


def names_in(header: Record, columns: range) -> tuple[str, ...]:
    cells = header.cells + [""] * columns.stop
    cells[0] = cells[0].removeprefix("# ")  # as numpy.savetxt writes it
    return tuple(unguarded(cells[i]) for i in columns)


def _filled(row: Record) -> list[int]:
    return [i for i, cell in enumerate(row.cells) if cell]


def _delimiter(lines: Sequence[str], delimiters: str) -> str:
    def score(delimiter: str) -> int:
        rows = [row.cells for row in records(lines, delimiter)]
        if delimiter != delimiters[0] and 2 * sum(len(row) > 1 for row in rows) < len(rows):
            return -1
        return sum(len(cell) for row in rows for cell in row if marks_of(cell))

    present = [d for d in delimiters if d == delimiters[0] or any(d in line for line in lines)]
    return max(present, key=score) if len(present) > 1 else present[0]


def _first_numbers(rows: Sequence[Record]) -> int:
    """The index of the body's first row. A title may have a number too, as "Year:,2024" has."""

    def has_number(row: Record) -> bool:
        return any(not is_text(row.cells[i]) for i in _filled(row))

    start = next((i for i, row in enumerate(rows) if has_number(row)), len(rows))
    for i in range(start + 1, len(rows) - 1):
        above, row = rows[start:i], rows[i]
        if has_number(row) or len(_filled(row)) < 2:
            continue
        is_fuller = all(len(_filled(other)) < len(_filled(row)) for other in above)
        are_notes = all(len(_filled(other)) < 2 or is_text(other.cells[0]) for other in above)
        is_apart = row.line > above[-1].line + 1 and not is_text(rows[i + 1].cells[0])
        return i + 1 if are_notes and (is_fuller or is_apart) else start
    return start


def _header(above: Sequence[Record], body: Sequence[Record]) -> Record | None:
    """Of rows that are equally full, it is the first, unless a blank line sets that apart."""
    header, last = None, 0
    for row in above:
        extra = len(_filled(row)) - len(_filled(header)) if header else 1
        is_comment = header and header.cells[0].startswith("#")
        if extra > 0 or (extra == 0 and (row.line > last + 1 or is_comment)):
            header = row
        last = row.line
    if not header or not body:
        return header
    used = [i for row in body for i in _filled(row)] or [0]
    is_title = max(_filled(header), default=0) <= min(used) < max(used)
    return None if is_title else header


def _width(header: Record | None, body: Sequence[Record]) -> int:
    """No more than the header or the first row has cells: a longer row is a mistake."""
    first = header or body[0]
    used = max(i + 1 for row in [first, *body] for i in _filled(row))
    return min(used, len(first.cells))


def _check_for_one_column(titles: Sequence[Record], body: Sequence[Record], delimiter: str) -> None:
    if delimiter != "," or not titles or len(titles[-1].cells) > 1:
        return
    if all(re.fullmatch(r"[-+]?\d+(,\d+)?", ",".join(row.cells)) for row in body):
        raise TileBasicError(
            f"line {titles[-1].line} may be a title above two columns of integers, "
            "or the header of one column with decimal commas",
            hint="for two columns give each a name, and for one add sep=; as the first line",
        )
