"""Stands in for a terminal, and passes all that a program shows to the page."""

import base64
import contextlib
import io
import json
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal

from tilebasic.errors import TileBasicError
from tilebasic.render.document import Drawable
from tilebasic.render.html import fragment
from tilebasic.render.streams import page_display
from tilebasic.repl.console import Console

if TYPE_CHECKING:
    from tilebasic.inspection.enter.stepper import Stepper

Kind = Literal["text", "warning", "error", "code", "heading", "html", "file", "offer", "learn"]


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, write: Callable[[str], None], read: Callable[[], str | None]) -> None:
        self._write, self._read = write, read

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._write(text)
        return len(text)

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        line = self._read()
        if line is None:
            raise KeyboardInterrupt
        return line + "\n"


class Screen(Console):
    """`send` takes each output's kind and text. `read` waits for a line, or None after Stop."""

    def __init__(self, send: Callable[[Kind, str], None], read: Callable[[], str | None]) -> None:
        self._send, self._read = send, read
        self.columns = 80
        self.findings: list[TileBasicError] = []  # of DEBUG, in this request
        self.stepper: Callable[[], Stepper | None] = lambda: None
        self._steps: list[Drawable] = []  # held back, to be drawn as one picture

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        out = _Stream(lambda text: self.send("text", text), self._read)
        err = _Stream(lambda text: self.send("warning", text), self._read)
        streams, token = (sys.stdin, sys.stdout, sys.stderr), page_display.set(self.show)
        sys.stdin, sys.stdout, sys.stderr, self.findings = out, out, err, []
        try:
            yield
        finally:
            sys.stdin, sys.stdout, sys.stderr = streams
            page_display.reset(token)
            self._draw_steps()

    def send(self, kind: Kind, text: str) -> None:
        self._draw_steps()
        self._send(kind, text)

    def send_file(self, name: str, data: bytes) -> None:
        self.send("file", json.dumps({"name": name, "base64": base64.b64encode(data).decode()}))

    def html(self, drawable: Drawable) -> str:
        """A table's cells have more padding here than in a terminal."""
        return fragment(drawable.document(), is_styled=False, columns=self.columns * 4 // 5)

    def show(self, drawable: Drawable) -> None:
        self.findings += (finding.as_error() for finding in getattr(drawable, "findings", ()))
        if self.stepper():
            self._steps.append(drawable)
        else:
            self.send("html", self.html(drawable))

    def _draw_steps(self) -> None:
        parts, self._steps = self._steps, []
        if not parts:
            return
        from tilebasic.inspection.enter.events import StepEvent
        from tilebasic.inspection.enter.walkthrough import progress_of

        events = [part for part in parts if isinstance(part, StepEvent)]
        if (stepper := self.stepper()) and len(events) == len(parts):
            parts = [progress_of(stepper, events)]
        for part in parts:
            self._send("html", self.html(part))

    # As the prompt's console

    @property
    def width(self) -> int:
        return self.columns

    def confirm(self, question: str) -> bool:
        self.send("text", f"{question}? [y/N] ")
        return (self._read() or "").strip().lower() in ("y", "yes")

    def offer(self, text: str, cursor: int | None = None) -> None:
        self.send("offer", text)

    def edit(self, text: str) -> str | None:
        hint = 'EDIT a name or a line here, or SAVE "name" and open it in the Editor'
        raise TileBasicError("this prompt cannot edit a whole program", hint=hint)

    def code(self, text: str) -> None:
        self.send("code", text + "\n")

    def heading(self, text: str) -> None:
        self.send("heading", text + "\n")

    def complain(self, text: str) -> None:
        self.send("error", text + "\n")
