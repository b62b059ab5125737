"""The line editor: its keys, its history and its status bar."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from tilebasic.errors import TileBasicError
from tilebasic.folders import state_folder
from tilebasic.interrupts import before_dying
from tilebasic.repl import completion
from tilebasic.repl.highlighting import STYLE, Highlighter
from tilebasic.repl.outside_editor import edited
from tilebasic.repl.session import Session
from tilebasic.syntax.outline import INDENT, TextLine, indentation
from tilebasic.syntax.source import Incomplete

_SECONDS_UNSAVED = 0.2  # the most typing that a kill can lose
_HINT = "LEARN HINT"


class _SafeHistory(FileHistory):
    """Lasts only for the session if its file cannot be used."""

    def __init__(self) -> None:
        self.path = state_folder() / "history"
        super().__init__(self.path)

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
            super().store_string(string)


class Editor:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.names = completion.Names(session)
        self._is_whole_program = self._is_editing = self._is_save_due = False
        self._is_handed_over = False  # to the user's own editor
        # What is typed must stay in sight when the results go to a pipe.
        self._output = None if sys.stdout.isatty() else create_output(always_prefer_tty=True)
        self._prompt: PromptSession[str] = PromptSession(
            output=self._output,
            multiline=True,
            lexer=Highlighter(),
            completer=self.names,
            complete_while_typing=False,
            reserve_space_for_menu=4,
            history=_SafeHistory(),
            key_bindings=self._keys(),
            style=STYLE,
            include_default_pygments_style=False,
            bottom_toolbar=self._toolbar,
            prompt_continuation=lambda width, *_: " " * width,
            enable_suspend=True,
        )
        self._prompt.default_buffer.on_text_changed += self._save_soon

    def read(self, start: Document, is_whole_program: bool = False) -> str:
        """In a whole program, Enter only ever starts a line."""
        self._is_whole_program = is_whole_program
        mark = "| " if is_whole_program else _mark(self.session)
        self._is_editing, self._is_save_due = bool(start.text), False
        sys.stdout.flush()
        try:
            with before_dying(self._set_aside):
                text = self._prompt.prompt(
                    [("class:prompt", mark)], default=start, pre_run=self._save_soon
                )
        except BaseException as error:
            self._set_aside()
            if isinstance(error, KeyboardInterrupt):
                self.session.keep_draft()
                self._leave_with_tutor(self._prompt.default_buffer.document)
            raise
        text = text.encode(errors="replace").decode()  # bytes that are not text cannot be saved
        self.names.learn(text)
        return text

    def _set_aside(self) -> None:
        self._prompt.default_buffer.append_to_history()
        self._save()

    def _leave_with_tutor(self, document: Document) -> None:
        if self.session.tutor and not self._is_whole_program:
            from tilebasic.course.tutor import Edit

            self.session.tutor.set_aside(Edit(document.text, document.cursor_position))

    def _is_learning(self) -> bool:
        return bool(self.session.tutor) and not self._is_whole_program

    def _ask_for_hint(self, event: KeyPressEvent) -> None:
        """The edit comes back under the hint."""
        event.current_buffer.append_to_history()
        self._leave_with_tutor(event.current_buffer.document)
        event.app.exit(result=_HINT)

    def _save_soon(self, buffer: Buffer | None = None) -> None:
        if not self._is_save_due and (loop := self._prompt.app.loop):
            self._is_save_due = True
            loop.call_later(_SECONDS_UNSAVED, self._save)

    def _save(self) -> bool:
        """One line that was begun at the prompt is not worth a draft."""
        self._is_save_due = False
        text = self._prompt.default_buffer.text.encode(errors="replace").decode()
        if self._is_whole_program:
            return self.session.keep_draft(program=text, even_if_saved=self._is_handed_over)
        typing = text if self._is_editing or "\n" in text else ""
        return self.session.keep_draft(typing=f"{text}\n" if self._is_handed_over else typing)

    def agrees(self, question: str) -> bool:
        asking: PromptSession[str] = PromptSession(f"{question}? (y/n) ", output=self._output)
        return _is_yes(asking.prompt())

    def _keys(self) -> KeyBindings:
        keys, typing = KeyBindings(), has_focus("DEFAULT_BUFFER")
        keys.add("enter", filter=typing)(self._enter)
        keys.add("c-j", filter=typing)(self._enter)
        keys.add("tab", filter=typing & Condition(self._is_in_margin))(self._indent)
        keys.add("c-x", "c-e", filter=typing)(self._hand_over)
        keys.add("f1", filter=typing & Condition(self._is_learning))(self._ask_for_hint)
        return keys

    async def _hand_over(self, event: KeyPressEvent) -> None:
        buffer, draft = event.current_buffer, self.session.draft
        async with in_terminal():
            self._is_handed_over = True
            kept = draft.path if draft and self._save() else None
            try:
                buffer.document = Document(edited(buffer.text, kept))
            except TileBasicError as error:
                self.session.console.complain(str(error))
                return
            finally:
                self._is_handed_over = False
        buffer.validate_and_handle()

    def _is_in_margin(self) -> bool:
        return not self._prompt.default_buffer.document.current_line_before_cursor.strip()

    def _indent(self, event: KeyPressEvent) -> None:
        event.current_buffer.insert_text(INDENT)

    def _enter(self, event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
            return
        document = buffer.document
        is_hint = document.current_line.upper().split() == _HINT.split()
        if is_hint and document.cursor_position_row and self._is_learning():
            buffer.cursor_position += document.get_end_of_line_position()
            buffer.delete_before_cursor(len(document.current_line) + 1)
            self._ask_for_hint(event)
            return
        _align_row(buffer)
        if not self._is_whole_program and self._is_ready(buffer.document):
            buffer.validate_and_handle()
            return
        if buffer.document.line_count == 1 and not self._is_whole_program:
            buffer.cursor_position = len(buffer.text)
        buffer.insert_text("\n" + indentation(buffer.document.text_before_cursor))

    def _is_ready(self, document: Document) -> bool:
        if document.line_count > 1 and document.text_after_cursor.strip():
            return False
        return not _needs_more(self.session, document.text)

    def _toolbar(self) -> StyleAndTextTuples:
        document = self._prompt.default_buffer.document
        width = self._prompt.output.get_size().columns
        hint = completion.hint(self.session, document.text_before_cursor)
        return [*hint, ("", "\n"), ("class:status", self._status(document, width).ljust(width))]

    def _status(self, document: Document, width: int) -> str:
        """What matters least goes first when the terminal is narrow."""
        workspace, device = self.session.workspace, self.session.device
        file = os.path.basename(workspace.path or "program" * workspace.is_unsaved)
        file += " (not saved)" * workspace.is_unsaved
        file = (self.session.tutor and self.session.tutor.status) or file
        if self._is_whole_program:
            keys = "Esc Enter keeps, Ctrl-C cancels"
        elif document.line_count > 1:
            keys = f"Esc Enter runs, {'F1 hints, ' * self._is_learning()}Ctrl-C sets aside"
        elif self.session.stepper:
            keys = "STEP, CONT, LEAVE"
        else:
            keys = "LEARN, LEARN HINT, LEARN LIST" if self.session.tutor else "HELP, Tab completes"
        for parts in (
            (f"{device.name}: {device.description}", file, keys),
            (device.name, file, keys),
            (device.name, keys if document.line_count > 1 else file),
        ):
            if len(text := f" {' | '.join(filter(None, parts))}") <= width:
                break
        return text[:width]


class PlainEditor:
    """For a terminal whose cursor cannot move, such as an editor's shell window."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def read(self, start: Document, is_whole_program: bool = False) -> str:
        if is_whole_program:
            raise TileBasicError("this terminal cannot EDIT", hint="SAVE, edit the file, and LOAD")
        if start.text:
            print(start.text)
        text = input(_mark(self.session))
        while _needs_more(self.session, text):
            text += "\n" + input("... ")
        return text

    def agrees(self, question: str) -> bool:
        return _is_yes(input(f"{question}? (y/n) "))


def _mark(session: Session) -> str:
    return f"{session.stepper.place if session.stepper else ''}> "


def _is_yes(answer: str) -> bool:
    return answer.strip().lower() in ("y", "yes")


def _needs_more(session: Session, text: str) -> bool:
    """Not after a mistake, which is best reported on the line where it was made."""
    try:
        session.check_syntax(text)
    except TileBasicError as error:
        return isinstance(error, Incomplete)
    return False


def _align_row(buffer: Buffer) -> None:
    """Indent the cursor's row, now that it is known whether it ends a block."""
    document = buffer.document
    row = document.current_line
    start = document.cursor_position - document.cursor_position_col
    if not start or TextLine(row).number is not None:
        return
    aligned = indentation(document.text[: start - 1], row) + row.lstrip() if row.strip() else ""
    text = document.text[:start] + aligned + document.text[start + len(row) :]
    buffer.document = Document(text, max(start, document.cursor_position + len(aligned) - len(row)))
