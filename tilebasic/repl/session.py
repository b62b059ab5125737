"""What the prompt does with what is typed, apart from any terminal.

The text is cut into runs of three kinds. Numbered lines (`10 PRINT x`) are stored, commands (`RUN`)
are obeyed, and statements (`x = 1`) are parsed together and run.
"""

import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import groupby

from tilebasic.errors import StrayWord, TileBasicError
from tilebasic.repl.commands import COMMANDS
from tilebasic.repl.state import PromptState
from tilebasic.syntax import ast
from tilebasic.syntax.outline import TextLine, lines_of, open_brackets
from tilebasic.syntax.parser import parse_prompt
from tilebasic.syntax.source import Incomplete, make_source
from tilebasic.syntax.words import DEFINITIONS

_DECLARING = (*DEFINITIONS, "THREAD", "CONST")
_WORD = re.compile(r"\s*([A-Z]+)(?![\w$%])\s*(.*?)\s*", re.IGNORECASE | re.DOTALL)
_ASSIGNMENT = re.compile(r"([-+*/]?=|,\s*[A-Z].*=|[(\[].*[)\]]\s*[-+*/]?=)\s*\S", re.IGNORECASE)


def command_in(line: TextLine, names: Set[str]) -> tuple[str, str] | None:
    """A command's word and the rest. A name of the user's hides one that is not in capitals."""
    code = [token for token in line.tokens if token.type != "COMMENT"]
    found = _WORD.fullmatch(line.text[: code[-1].end]) if code else None
    if not found or (word := found[1].upper()) not in COMMANDS or _ASSIGNMENT.match(found[2]):
        return None
    rest = "" if found[2] == "()" else found[2]
    if word == "EXIT" and rest:
        return None
    is_used = found[2].startswith(tuple("([") if found[1] == word else tuple("([+-*/\\@^<>=:"))
    if word in names and (is_used or not (found[2] or found[1] == word)):
        return None
    return word, rest


class Session(PromptState):
    """`submit` raises the errors in what it is given, and the session stays usable."""

    _comments = ""  # typed on lines of their own, and kept for a definition to follow

    def submit(self, text: str) -> None:
        """Take one line, a block, or a paste, which ends at its first error."""
        try:
            with self._advising(text):
                for kind, lines in self._parts(self._with_comments(text)):
                    if self.has_left:
                        break
                    if kind == "statements":
                        self._execute(self._parse(lines))
                    for line in lines if kind == "numbered" else ():
                        self._store(line)
                    for line in lines if kind == "commands" else ():
                        self._obey(line)
        finally:
            self.interpreter.ports.end_line()
            self.keep_draft()

    def check_syntax(self, text: str) -> None:
        """Raises `Incomplete` if more lines are due. An error's line counts from the first."""
        skipped = 0
        with self._advising(text):
            for kind, lines in self._parts(text):
                if kind == "statements":
                    self._parse(lines, skipped)
                elif kind == "numbered" and open_brackets(lines[-1].text) > 0:
                    raise Incomplete("a bracket is never closed")
                skipped += sum(line.text.count("\n") + 1 for line in lines)

    @contextmanager
    def _advising(self, text: str) -> Iterator[None]:
        """A line's first word, if it is at fault, may have been meant as a command."""
        try:
            yield
        except StrayWord as error:
            found = _WORD.fullmatch(text)
            if found and error.span and found[1].upper() == error.span.text.upper():
                error.hint = self._advice(found[1].upper(), error.hint)
            raise

    def _advice(self, word: str, hint: str) -> str:
        from tilebasic.repl.help import written_pages

        if self.tutor and word in self.tutor.words:
            return f"did you mean LEARN {word}?"
        if word in written_pages():
            return f"see HELP {word}"
        close = get_close_matches(word, [*COMMANDS, *self.names, *written_pages()], 1, 0.7)
        return f"did you mean {close[0]}?" if close and close[0] in COMMANDS else hint

    def _with_comments(self, text: str) -> str:
        comments, self._comments = self._comments, ""
        line = TextLine(text)
        if line.is_comment:
            self._comments = f"{comments}{text.strip()}\n"
        return comments + text if line.tokens and line.tokens[0].key in _DECLARING else text

    def _parts(self, text: str) -> Iterator[tuple[str, list[TextLine]]]:
        """Runs of commands, of numbered lines and of statements."""
        lines = lines_of(make_source(text, "what was typed").text[:-1])
        targets = {int(t.key) for line in lines if line.number is None for t in line.targets}
        is_one_program = any(line.number in targets for line in lines)
        blocks: list[str] = []

        def kind_of(line: TextLine) -> str:
            if not blocks and line.number is not None and not is_one_program:
                return "numbered"
            if not blocks and command_in(line, self.names):
                return "commands"
            line.follow(blocks)
            return "statements"

        return ((kind, list(run)) for kind, run in groupby(lines, kind_of))

    def _parse(self, lines: list[TextLine], skipped: int = 0) -> ast.Program:
        return parse_prompt("\n" * skipped + "\n".join(line.text for line in lines), self.names)

    def _store(self, line: TextLine) -> None:
        if open_brackets(line.text) > 0:
            raise TileBasicError(f"a bracket in line {line.number} is never closed")
        self.workspace.store(line)

    def _obey(self, line: TextLine) -> None:
        if not self.has_left and (command := command_in(line, self.names)):
            self.keep_draft()
            self.obey(*command)

    def obey(self, word: str, rest: str) -> None:
        COMMANDS[word](self, rest)

    def _execute(self, typed: ast.Program) -> None:
        if not typed.body and not typed.definitions:
            return
        enters = any(isinstance(x, ast.Inspect) and x.word == "ENTER" for x in typed.body)
        if self.stepper and not typed.definitions and not enters:
            self.stepper.execute(typed.body)
            return
        if self.stepper and typed.definitions:
            print(f"Left {self.stepper.place}, which ran the earlier definitions.")
            self.stepper = None
        if self.tutor and (text := self.tutor.starter_for(typed, self.names)):
            print("You have entered no answer yet, so this runs the starter.")
            starter = parse_prompt(text, self.names)
            self.workspace.define(starter)
            self.workspace.execute(starter, self.interpreter)
        self.workspace.define(typed)
        self.keep_draft()
        self.workspace.execute(typed, self.interpreter)
        if self.tutor and any(map(self.tutor.wants, typed.definitions)):
            COMMANDS["LEARN"](self, "CHECK")
