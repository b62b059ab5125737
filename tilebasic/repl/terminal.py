"""The prompt in a terminal."""

import os
import shutil
import sys
from functools import partial

from prompt_toolkit import print_formatted_text
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import FormattedText, StyleAndTextTuples
from prompt_toolkit.utils import is_dumb_terminal

from tilebasic.errors import TileBasicError
from tilebasic.render.streams import fitted
from tilebasic.repl.commands import UNSAVED
from tilebasic.repl.console import Console
from tilebasic.repl.editor import Editor, PlainEditor
from tilebasic.repl.highlighting import STYLE, highlighted
from tilebasic.repl.recovery import Draft, last_abandoned
from tilebasic.repl.session import Session
from tilebasic.runtime.devices import why_no_compiler

_FIRST_STEPS = "Try HELP or LEARN. BYE leaves."
_RECOVERABLE = "An earlier session ended with unsaved work. RECOVER brings it back."


class Terminal(Console):
    can_ask = True

    def __init__(self, session: Session) -> None:
        self.session = session
        self.editor = PlainEditor(session) if is_dumb_terminal() else Editor(session)
        self._next = Document()

    def converse(self, first: str) -> None:
        session = self.session
        session.console, session.draft = self, Draft()
        print(f"TileBASIC, on the {session.device.name} device. {_FIRST_STEPS}")
        if reason := why_no_compiler():
            print(f"It is the only device, and a slow one, since {reason}.")
        if last_abandoned():
            print(_RECOVERABLE)
        self.attempt(partial(session.submit, first))
        while not session.has_left:
            try:
                self._take_turn()
            except KeyboardInterrupt:
                print("\ninterrupted", file=sys.stderr)
            except EOFError:  # Ctrl-D twice, or the terminal has gone: the draft stays
                return

    def _take_turn(self) -> None:
        start, self._next = self._next, Document()
        try:
            text = self.editor.read(start)
        except KeyboardInterrupt:
            return
        except EOFError:
            if not self.session.workspace.is_unsaved or self.editor.agrees(f"{UNSAVED} Leave"):
                self.session.leave()
            return
        if self.attempt(partial(self._check, text)):
            self.attempt(partial(self.session.submit, text))

    def _check(self, text: str) -> None:
        """Several lines with a mistake in them come back, with the cursor on the mistake."""
        try:
            self.session.check_syntax(text)
        except TileBasicError as error:
            if "\n" in text.strip():
                self._next = Document(text)
                if error.span:
                    row, column = error.span.line - 1, error.span.column - 1
                    self._next = Document(text, self._next.translate_row_col_to_index(row, column))
            raise

    @property
    def width(self) -> int:
        return shutil.get_terminal_size().columns

    def confirm(self, question: str) -> bool:
        try:
            return self.editor.agrees(question)
        except (KeyboardInterrupt, EOFError):
            return False

    def offer(self, text: str, cursor: int | None = None) -> None:
        self._next = Document(text, cursor)

    def edit(self, text: str) -> str | None:
        try:
            return self.editor.read(Document(text), is_whole_program=True)
        except (KeyboardInterrupt, EOFError):
            return None

    def code(self, text: str) -> None:
        _show([part for row in text.split("\n") for part in (*highlighted(row), ("", "\n"))])

    def heading(self, text: str) -> None:
        _show([("class:heading", text), ("", "\n")])

    def complain(self, text: str) -> None:
        first, newline, rest = text.partition("\n")
        sys.stdout.flush()
        first, rest = fitted(first, sys.stderr), fitted(rest, sys.stderr)
        _show([("class:fault", first), ("", f"{newline}{rest}\n")], is_error=True)


def _show(fragments: StyleAndTextTuples, is_error: bool = False) -> None:
    file = sys.stderr if is_error else sys.stdout
    if os.environ.get("NO_COLOR") or is_dumb_terminal() or not file.isatty():
        file.write("".join(fragment[1] for fragment in fragments))
        return
    text = FormattedText(fragments)
    print_formatted_text(text, end="", file=file, style=STYLE, include_default_pygments_style=False)
