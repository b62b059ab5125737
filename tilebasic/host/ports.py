"""A program's ways in and out: the terminal, and the values and files named by its caller."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.semantics.formatting import Cursor


def port_key(name: str) -> str:
    """`--input path=...` serves `INPUT Path$`, since a shell would take the `$` for itself."""
    return name.upper().rstrip("$%")


class Ports:
    """Each of `inputs` answers one INPUT: a string as if typed, anything else as it is.

    `advice` says how the caller gives an input, if it can, from a `name` and a kind of `value`.
    """

    def __init__(
        self,
        inputs: Iterable[tuple[str, Any]] = (),
        outputs: Mapping[str, str] | None = None,
        advice: str = "",
    ) -> None:
        self.cursor, self.advice = Cursor(), advice
        self._inputs: dict[str, list[Any]] = {}
        for name, value in inputs:
            self._inputs.setdefault(port_key(name), []).append(value)
        self._paths = {port_key(name): path for name, path in (outputs or {}).items()}
        self._saved: set[str] = set()
        self._closing = ExitStack()

    def write(self, text: str) -> None:
        """Takes what a method of `cursor` returned."""
        sys.stdout.write(text)

    def end_line(self) -> None:
        if self.cursor.column:
            self.write(self.cursor.newline())

    def is_given(self, name: str) -> bool:
        return bool(self._inputs.get(port_key(name)))

    def given(self, name: str) -> Any:
        """The caller's next value for a name, or None."""
        values = self._inputs.get(port_key(name))
        return values.pop(0) if values else None

    def is_interactive(self) -> bool:
        return sys.stdin.isatty()

    def is_watched(self) -> bool:
        """Whether a person reads what is written, rather than a pipe or a file."""
        return sys.stdout.isatty()

    def ask(self, prompt: str) -> str | None:
        """A line of input, or None at its end."""
        self.write(prompt)
        sys.stdout.flush()
        line = sys.stdin.readline()
        if not (line and self.is_interactive()):
            self.write("\n")  # a terminal would have echoed it
        self.cursor.column = 0
        return line.removeprefix("\ufeff").rstrip("\r\n") if line else None

    def has_file_for(self, name: str) -> bool:
        return port_key(name) in self._paths

    def save(self, name: str, array: NDArray[Any]) -> None:
        from tilebasic.formats.array_files import saving

        if (key := port_key(name)) in self._saved:
            message = f"this is a second OUTPUT {name}, which would replace the first in its file"
            hint = "OUTPUT one array that holds both, or write each with SAVEARRAY"
            raise TileBasicError(message, hint=hint)
        self._closing.enter_context(saving(self._paths[key], array, name))
        self._saved.add(key)

    @contextmanager
    def open(self) -> Iterator[None]:
        """The output files take their places when this ends, and only if all went well."""
        for path in self._paths.values():
            from tilebasic.formats.array_files import names_to_keep

            names_to_keep(path)  # for its errors, before any work is done
        with self._closing:
            self._closing.callback(self.end_line)
            yield
            for key in self._paths.keys() - self._saved:
                message = f"the program ended before OUTPUT {key}, so no output file was written"
                raise TileBasicError(message)
