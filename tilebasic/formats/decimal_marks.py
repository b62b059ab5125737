"""Which of the point and the comma is a table's decimal mark.

A cell such as `1,5` or `1.234.567` settles it, while `1,234` fits both. The first rows nearly
always have such a cell. If they do not, the rest is searched only when the answer matters.
"""

import functools
import re
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing

from tilebasic.formats.cells import marks_of
from tilebasic.formats.table_layout import Record, TableLayout

# By delimiter: what text must have if a cell in it has the unusual mark. The character is far
# quicker to look for than the pattern.
_SIGNS = {",": ('"', r',\d+"'), ";": (".", r"\.\d")}
_OTHER_SIGNS = (",", r",\d")


class DecimalMark:
    def __init__(
        self, layout: TableLayout, wanted: Collection[int], rows: Callable[[], Generator[Record]]
    ) -> None:
        """`rows` gives all the table's."""
        self._layout, self._wanted, self._rows = layout, wanted, rows
        self._has_searched = False
        self.usual = "," if layout.delimiter == ";" else "."
        self.settled = self._stated_in(layout.sample)  # empty until a cell has shown it

    def search(self) -> str:
        """It is empty if no cell in the whole table tells."""
        if not self.settled and not self._has_searched:
            with closing(self._rows()) as rows:
                self._has_searched, self.settled = True, self._stated_in(rows)
        return self.settled

    def look_ahead(self, chunks: Iterable[str]) -> None:
        """Searches if a cell such as 1.234 is wanted, which a later row may show to be 1234."""
        cells = (cell for i in self._wanted for cell in self._layout.sampled(i))
        if not self.settled and any(self.usual in cell for cell in cells):
            character, pattern = _SIGNS.get(self._layout.delimiter, _OTHER_SIGNS)
            if any(character in chunk and re.search(pattern, chunk) for chunk in chunks):
                self.search()

    def _stated_in(self, rows: Iterable[Record]) -> str:
        """The columns that are read have the first say, and a column of text has none."""
        holds_numbers, elsewhere = functools.cache(self._layout.holds_numbers), ""
        for row in rows:
            for column, cell in enumerate(row.cells):
                if ("," in cell or "." in cell) and len(marks := marks_of(cell)) == 1:
                    if column in self._wanted:
                        return marks
                    elsewhere = elsewhere or marks * holds_numbers(column)
        return elsewhere
