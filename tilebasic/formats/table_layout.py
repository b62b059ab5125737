"""Works out from a table's first lines how it was saved.

    Rainfall;;          a title: it has fewer cells than the header
    Town;Days;mm        the header: the fullest row above the numbers
    Bonn;12;61,5        the first row with numbers, where the rows below have theirs

The delimiter is the one that cuts the rows best: here ";" leaves six characters in numbers, and ","
only one.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilebasic.errors import TileBasicError
from tilebasic.formats.cells import is_missing, is_text, marks_of, name_key, unguarded


class Record(NamedTuple):
    line: int  # where it starts, counted from 1
    cells: list[str]  # without the space around them


class TableLayout(NamedTuple):
    delimiter: str
    columns: range  # empty columns at the sides are left out
    names: tuple[str, ...]  # one for each column, or none
    header_line: int  # 0 if there is no header
    first_line: int  # of those below the header
    sample: list[Record]  # the first rows of numbers

    def sampled(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.sample if column < len(row.cells)]

    def holds_numbers(self, column: int) -> bool:
        return not any(map(is_text, self.sampled(column)))


def records(
    lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = False
) -> Iterator[Record]:
    """Blank rows are left out, but for a lone "", which stands for a missing value."""
    lines = ("\n" if text.isspace() else text for text in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) or row == [""]:
                yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        hint = f"look for a quote that is not closed ({error})"
        raise TileBasicError(f"line {line} cannot be cut into cells", hint=hint) from None


def is_comment(line: str) -> bool:
    return line.startswith(("# ", "#\n", "##"))


def find_layout(lines: Sequence[str], delimiters: str, name: str | None = None) -> TableLayout:
    """The first of `delimiters` is the usual one. A `name` that is asked for shows the header."""
    if any("\0" in line for line in lines[:2]):
        raise TileBasicError("it is not text", hint="in a spreadsheet, choose Save As, and CSV")
    if stated := re.fullmatch(r'"?sep=([,;:|\t ])"?\s*', lines[0] if lines else ""):
        lines, delimiters = ["", *lines[1:]], stated[1]
    # The last comment may be the header, as numpy.savetxt writes it.
    is_noted = lines and is_comment(lines[0])
    hidden = len(list(itertools.takewhile(is_comment, lines[1:]))) if is_noted else 0
    lines = [""] * hidden + [*lines[hidden:]]
    delimiter = _delimiter(lines, delimiters)
    rows = list(records(lines, delimiter))
    rows = _without_labelled_notes(rows[1:] if is_noted and _has_number(rows[0]) else rows)
    start = _first_numbers(rows)
    header = _header(rows[:start], rows[start:])
    if name is not None:
        header = _row_with(name, header, rows, start)
    body = [row for row in rows if row.line > header.line] if header else rows[start:]
    if header and _lacks_row_label(header, body, lines):
        header = Record(header.line, ["", *header.cells])
    filled = [i for row in [*body, *filter(None, [header])] for i in _filled(row)]
    if not filled:
        raise TileBasicError("it has no header and no numbers")
    columns = range(min(filled), _width(header, body))
    if not stated:
        _check_delimiter(header, rows[:start], body, delimiter)
    if not header:
        _check_for_numbered_columns(body)
    names = _names_in(header, columns) if header else ()
    first_line = body[0].line if body else len(lines) + 1
    return TableLayout(delimiter, columns, names, header.line if header else 0, first_line, body)


def _names_in(header: Record, columns: range) -> tuple[str, ...]:
    cells = header.cells + [""] * columns.stop
    cells[0] = cells[0].removeprefix("# ")
    return tuple(unguarded(cells[i]) for i in columns)


def _filled(row: Record) -> list[int]:
    return [i for i, cell in enumerate(row.cells) if cell]


def _has_number(row: Record) -> bool:
    return any(not is_text(row.cells[i]) for i in _filled(row))


def _delimiter(lines: Sequence[str], delimiters: str) -> str:
    def score(delimiter: str) -> tuple[bool, bool, int]:
        rows = list(records(lines, delimiter))
        cut = sum(len(row.cells) > 1 for row in rows)
        is_used = cut and (2 * cut >= len(rows) or len(rows[-1].cells) > 1)
        if not rows or not (is_used or delimiter == delimiters[0]):
            return False, False, -1
        is_even = cut > 1 and len({len(row.cells) for row in rows}) == 1
        return (
            not any(map(is_text, rows[-1].cells)) and len(rows[-1].cells) > 1,
            is_even and not _has_number(rows[0]) and _has_number(rows[-1]),
            sum(len(cell) for row in rows for cell in row.cells if marks_of(cell)),
        )

    present = [d for d in delimiters if d == delimiters[0] or any(d in line for line in lines)]
    delimiter = max(present, key=score) if len(present) > 1 else present[0]
    last = next((line.strip() for line in reversed(lines) if line.strip()), "")
    is_spaced = (
        " " in last and is_text(last) and 2 * sum(delimiter in x for x in lines) < len(lines)
    )
    return " " if is_spaced and not any(map(is_text, last.split()[1:])) else delimiter


def _without_labelled_notes(rows: list[Record]) -> list[Record]:
    """Those such as `Date:,1 May`, at the top and set apart by a blank row."""

    def is_note(row: Record) -> bool:
        return [row.cells[i].endswith(":") for i in _filled(row)] == [True, False]

    for i, (row, below) in enumerate(itertools.pairwise(rows)):
        if not is_note(row) and (len(_filled(row)) > 1 or _has_number(row)):
            break
        if is_note(row) and not is_note(below) and below.line > row.line + 1:
            return rows[i + 1 :]
    return rows


def _first_numbers(rows: Sequence[Record]) -> int:
    """The index of the body's first row. A title may have a number too, as "Year:,2024" has."""
    start = next((i for i, row in enumerate(rows) if _has_number(row)), len(rows))
    if start + 1 < len(rows) and rows[start].cells[0] == "" != rows[start + 1].cells[0]:
        start += _counts_up(rows[start].cells[1:])  # ",0,1" is pandas's header for a plain matrix
    for i in range(start + 1, len(rows) - 1):
        above, row = rows[start:i], rows[i]
        if _has_number(row) or len(_filled(row)) < 2:
            continue
        is_fuller = all(len(_filled(other)) < len(_filled(row)) for other in above)
        are_notes = all(len(_filled(other)) < 2 or is_text(other.cells[0]) for other in above)
        is_apart = row.line > above[-1].line + 1 and not is_text(rows[i + 1].cells[0])
        return i + 1 if are_notes and (is_fuller or is_apart) else start
    return start


def _header(above: Sequence[Record], body: Sequence[Record]) -> Record | None:
    """Of rows that are equally full, it is the first, unless a blank line sets that apart."""
    widest = max((len(row.cells) for row in body), default=0)
    if above and len(_filled(above[-1])) == widest > 1:  # then a wider row is prose
        above = [row for row in above if len(_filled(row)) <= widest]
    header, last = None, 0
    for row in above:
        extra = len(_filled(row)) - len(_filled(header)) if header else 1
        follows_comment = header and header.cells[0].startswith("#")
        if extra > 0 or (extra == 0 and (row.line > last + 1 or follows_comment)):
            header = row
        last = row.line
    if not header or not body:
        return header
    used = [i for row in body for i in _filled(row)] or [0]
    is_title = max(_filled(header), default=0) <= min(used) < max(used)
    return None if is_title else header


def _row_with(name: str, header: Record | None, rows: list[Record], start: int) -> Record | None:
    """The header that has the name, which may be one such as `town,2023,2024`."""
    others = rows[:start] if header else rows[: start + 1] + [r for r in rows if not _has_number(r)]
    for row in filter(None, [header, *others]):
        if name_key(name) in map(name_key, _names_in(row, range(len(row.cells)))):
            return row
    return header


def _lacks_row_label(header: Record, body: Sequence[Record], lines: Sequence[str]) -> bool:
    """R's write.table starts each row with a label in quotes, and has no header above those."""
    return bool(body) and all(
        lines[row.line - 1].startswith('"') and len(row.cells) == len(header.cells) + 1
        for row in body
    )


def _counts_up(cells: Sequence[str]) -> bool:
    return all(cell == str(i) for i, cell in enumerate(cells))


def _width(header: Record | None, body: Sequence[Record]) -> int:
    """No more than the header or the first row has cells: a longer row is a mistake."""
    first = header or body[0]
    used = max(i + 1 for row in [first, *body] for i in _filled(row))
    return min(used, len(first.cells))


def _check_delimiter(
    header: Record | None, above: Sequence[Record], body: Sequence[Record], delimiter: str
) -> None:
    """Refuses a table that may as well be one column as several."""
    joined = [",".join(row.cells) for row in body]
    if not joined or not all("," in marks_of(text) or is_missing(text) for text in joined):
        return
    if delimiter == "," and not header and above and len(above[-1].cells) == 1:
        raise TileBasicError(
            f"line {above[-1].line} may be a title above two columns of integers, "
            "or the header of one column with decimal commas",
            hint="for two columns give each a name, and for one add sep=; as the first line",
        )
    if any(len(row.cells) > 1 for row in body):
        return
    is_cut = header and re.search(r",\S", header.cells[0]) and delimiter == "\t"
    inside = "," if is_cut else " "
    if (is_cut or not header) and all(inside in text for text in joined):
        raise TileBasicError(
            f'"{joined[0]}" on line {body[0].line} may be one number or several',
            hint=f'add a first line: "sep=;" for one column, or "sep={inside}" for several',
        )


def _check_for_numbered_columns(body: Sequence[Record]) -> None:
    """Pandas heads a plain matrix with 0,1,2, and writes each of its floats with a point."""
    first, *rest = body
    below = [cell for row in rest for cell in row.cells if cell]
    are_floats = below and not any(cell.lstrip("-").isdigit() for cell in below)
    if len(first.cells) > 1 and _counts_up(first.cells) and are_floats:
        raise TileBasicError(
            f"line {first.line} may be data, or a header that numbers the columns",
            hint="if it is data, add a header above it; otherwise delete it, or ask for the "
            'columns by name, as in LOADARRAY(path$, ("0", "1"))',
        )
