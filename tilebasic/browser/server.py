"""Answers the page's requests, which playground/src/protocol.ts lists.

A request and its reply are JSON. Output goes to the page as it is made:

    Server(course, send, read).handle('{"action": "run", "name": "a.tbas", "text": "PRINT 1", …}')

calls `send("text", "1\\n")`, and returns '{"marks": [], "saved": {}}'. The page keeps the learner's
programs, and gives them with each request, so that IMPORT and LOAD find them in the current folder.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilebasic.browser.screen import Kind, Screen
from tilebasic.course.folder import Course
from tilebasic.course.grader import Case, Verdict, grade
from tilebasic.course.verdicts import details, headline
from tilebasic.editors.diagnostics import find_errors
from tilebasic.editors.project import Project
from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import load
from tilebasic.host.program import run_program
from tilebasic.inspection.statements import handlers
from tilebasic.render.document import Document
from tilebasic.repl.listing import Listing
from tilebasic.repl.session import Session
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.outline import lines_of, open_blocks
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import Incomplete

if TYPE_CHECKING:
    from tilebasic.inspection.enter.stepper import Stepper

Reply = dict[str, object]

_PROGRAM = re.compile(r"[^/\\\0]+\.t?bas", re.IGNORECASE)


class _PageSession(Session):
    """LEARN opens the page's course, which has the progress."""

    def __init__(self, screen: Screen, course: Course) -> None:
        super().__init__("reference")
        self.console, self._screen, self._course = screen, screen, course

    def obey(self, word: str, rest: str) -> None:
        if word != "LEARN":
            super().obey(word, rest)
            return
        from tilebasic.course.tutor import WORDS

        name = rest.strip('"')
        is_named = name and name.upper() not in WORDS
        self._screen.send("learn", self._course.find(name).name if is_named else "")

    def _pause(self, stepper: "Stepper") -> None:
        self._screen.stepper = lambda: stepper
        super()._pause(stepper)


class Server:
    def __init__(
        self, course: str, send: Callable[[Kind, str], None], read: Callable[[], str | None]
    ) -> None:
        self._course, self._screen = Course(course), Screen(send, read)
        self._programs: dict[str, str] = {}  # as they were written to the folder
        self._actions: dict[str, Callable[..., Reply]] = {
            "run": self._run,
            "check": self._check,
            "submit": self._submit,
            "isComplete": self._is_complete,
            "restore": self._restore,
            "diagnose": self._diagnose,
            "hover": self._hover,
            "format": self._format,
        }

    def handle(self, request: str) -> str:
        """Stop raises KeyboardInterrupt in here, and the reply is then null."""
        fields: dict[str, Any] = json.loads(request)
        action = self._actions[fields.pop("action")]
        self._screen.columns = fields.pop("columns", self._screen.columns)
        os.environ["COLUMNS"] = str(self._screen.columns)
        try:
            self._write_programs(fields.pop("programs", self._programs))
            with self._screen.attached():
                return json.dumps(action(**fields))
        except KeyboardInterrupt:
            return "null"
        finally:
            self._screen.stepper = lambda: None

    # Programs

    def _run(self, name: str, text: str) -> Reply:
        errors, before = list[TileBasicError](), _stamps()
        interpreter = Interpreter(Launcher("reference"), handlers=handlers())
        try:
            module = load(program := parse(text, name))
            try:
                run_program(program, interpreter, module)
            finally:
                module.release()
        except Exception as error:
            errors.append(TileBasicError.of(error))
            self._screen.complain(str(errors[0]))
        marks = _marks(errors, name) + _marks(self._screen.findings, name, "warning")
        return {"marks": marks, "saved": self._collect_files(before)}

    def _check(self, lesson: str, name: str, text: str) -> Reply:
        found = self._course.find(lesson)
        try:
            verdict = grade(found, parse(text, name))
        except Exception as error:
            verdict = Verdict([Case()], [TileBasicError.of(error)])
        return {
            "passed": verdict.has_passed,
            "headline": headline(found, verdict),
            "html": self._screen.html(Document("", list(details(verdict)))),
            "marks": _marks(verdict.errors[:1], name) + _marks(verdict.errors[1:], name, "warning"),
        }

    def _write_programs(self, programs: Mapping[str, str]) -> None:
        for name in self._programs.keys() - programs.keys():
            Path(name).unlink(missing_ok=True)
        written = {}
        for name, text in programs.items():
            with suppress(OSError):  # its name may be too long, and it still runs
                if _PROGRAM.fullmatch(name):
                    if self._programs.get(name) != text:
                        Path(name).write_bytes(text.encode(errors="replace"))
                    written[name] = text
        self._programs = written

    def _collect_files(self, before: Mapping[str, object]) -> dict[str, str]:
        """Returns the programs that have been saved since. Other new files go to the page."""
        saved = {}
        for name, stamp in _stamps().items():
            if before.get(name) != stamp and _PROGRAM.fullmatch(name):
                saved[name] = Path(name).read_text("utf-8", "replace")
            elif before.get(name) != stamp:
                self._screen.send_file(name, Path(name).read_bytes())
        self._programs |= saved
        return saved

    # The prompt

    @cached_property
    def _session(self) -> Session:
        return _PageSession(self._screen, self._course)

    def _submit(self, text: str) -> Reply:
        session, before, is_stopped = self._session, _stamps(), False
        paused = session.stepper
        self._screen.stepper = lambda: paused
        try:
            self._screen.attempt(partial(session.submit, text))
        except KeyboardInterrupt:
            is_stopped = True
        if session.has_left:
            del self._session
        stepper = self._session.stepper
        return {
            "program": self._session.workspace.listing.text,
            "paused": stepper.place if stepper else "",
            "stopped": is_stopped,
            "saved": self._collect_files(before),
        }

    def _is_complete(self, text: str) -> Reply:
        try:
            self._session.check_syntax(text)
        except TileBasicError as error:
            # A block with a mistake in it stays open too, so that it can be mended.
            lines = (line for line in lines_of(text) if line.number is None)
            return {"complete": not (isinstance(error, Incomplete) or open_blocks(lines))}
        return {"complete": True}

    def _restore(self, text: str) -> Reply:
        """Nothing runs until a line needs one of its definitions."""
        workspace = self._session.workspace
        workspace.listing = Listing(text)
        workspace.note_change("IMPORT")
        return {}

    # The editor

    def _diagnose(self, name: str, text: str) -> Reply:
        project = _project(name, text)
        return {"marks": _marks((x for batch in find_errors(project) for x in batch), name)}

    def _hover(self, name: str, text: str, line: int, column: int) -> Reply:
        from tilebasic.browser.markup import to_html
        from tilebasic.editors.assistance import Assistant

        found = Assistant(_project(name, text)).hover((line, column))
        return {"html": to_html(found[0]) if found else ""}

    def _format(self, name: str, text: str) -> Reply:
        from tilebasic.editors.formatting import formatted

        try:
            return {"text": formatted(text, name), "marks": []}
        except TileBasicError as error:
            self._screen.complain(str(error))
            return {"text": text, "marks": _marks([error], name)}


def _project(name: str, text: str) -> Project:
    return Project(name, {os.path.realpath(name): text})


def _stamps() -> dict[str, object]:
    found = {entry.name: entry.stat() for entry in os.scandir() if entry.is_file()}
    return {name: (x.st_ino, x.st_mtime_ns, x.st_size) for name, x in found.items()}


def _marks(errors: Iterable[TileBasicError], name: str, severity: str = "error") -> list[Reply]:
    """Where to underline each in the editor's file. One in the library is marked at its call."""
    marks: list[Reply] = []
    for error in errors:
        spans = (error.span, *(span for _, span in error.notes))
        if span := next((x for x in spans if x and x.source.name == name), None):
            message = "\n".join(filter(None, (error.message, error.hint)))
            places = {"from": (span.line, span.column), "to": (span.end_line, span.end_column)}
            marks.append({**places, "message": message, "severity": severity})
    return marks
