"""What the editor offers while a line is typed: names, and the form of the call at the cursor."""

import re
from collections.abc import Callable, Iterable, Iterator, Set

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.devices import DEVICE_NAMES
from tilebasic.host.loading import find_in_library, library_files
from tilebasic.repl import help
from tilebasic.repl.commands import COMMANDS
from tilebasic.repl.session import Session
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import words
from tilebasic.syntax.headings import signature_of
from tilebasic.syntax.outline import lines_of, open_calls, parameters_in, tokens

_FILE_COMMAND = re.compile(r"\s*(?:LOAD|SAVE|RUN)\s+([^\"]*)", re.IGNORECASE)


class PromptCompleter(Completer):
    """`names` gives the keys of the user's own, and `program` some text that spells them."""

    def __init__(
        self, names: Callable[[], Set[str]], program: Callable[[], str], commands: Iterable[str]
    ) -> None:
        self._names, self._program, self._commands = names, program, commands
        self._spellings: dict[str, str] = {}

    def learn(self, text: str) -> None:
        """Variables are known by their keys, but are offered as the user spelt them."""
        self._spellings |= _words_in(text)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        row = document.current_line_before_cursor
        found = tokens(row)
        last = found[-1] if found and found[-1].end == len(row) else None
        if last and last[0] == '"':
            return _files(row[last.start + 1 :], event)
        if command := _FILE_COMMAND.fullmatch(row):
            return _files(command[1], event)
        if last and last.type in ("COMMENT", "NUMBER"):
            return ()
        typed = last.key if last and last.type == "NAME" else ""
        earlier = [token.key for token in found[: len(found) - bool(typed)]]
        others = document.text_before_cursor[: document.cursor_position - len(typed)]
        matches: dict[str, Completion] = {}
        for name, kind in self._candidates(earlier, others):
            if name.upper().startswith(typed):
                matches.setdefault(name.upper(), Completion(name, -len(typed), display_meta=kind))
        return matches.values()

    def _candidates(self, earlier: list[str], text: str) -> Iterator[tuple[str, str]]:
        if earlier == ["DEVICE"]:
            yield from ((name, "device") for name in DEVICE_NAMES)
            return
        if earlier == ["LEARN"]:
            from tilebasic.course.tutor import WORDS

            yield from ((word, "course") for word in WORDS)
            return
        spellings = _words_in(self._program()) | self._spellings
        yield from ((spellings.get(key, key), "yours") for key in sorted(self._names()))
        if earlier == ["HELP"]:
            yield from ((page.title, page.group.lower()) for page in help.written_pages().values())
        if not earlier:
            yield from ((word, "command") for word in self._commands)
        yield from ((word, "keyword") for word in sorted(words.KEYWORDS))
        yield from ((name, "built-in") for name in sorted(BUILTINS))
        yield from ((name, "type") for name in DType.__members__)
        yield from ((name, "library") for name in help.library_names())
        yield from ((name, "") for name in _words_in(text).values())


class Names(PromptCompleter):
    def __init__(self, session: Session) -> None:
        super().__init__(lambda: session.names, lambda: session.workspace.listing.text, COMMANDS)


def _words_in(text: str) -> dict[str, str]:
    return {t.key: str(t) for t in tokens(text) if t.type == "NAME"}


def _files(typed: str, event: CompleteEvent) -> Iterable[Completion]:
    return PathCompleter(expanduser=True).get_completions(Document(typed), event)


def hint(session: Session, before_cursor: str) -> StyleAndTextTuples:
    """The form of the innermost call that is open, or else of the statement."""
    line = lines_of(before_cursor)[-1]
    for key, index, _ in reversed(open_calls(line.tokens)):
        if signature := _signature(session, key):
            return _with_parameter_marked(signature, index)
    first = line.statements[-1][0] if line.statements else None
    page = first and first.end < len(line.text) and help.written_pages().get(first.key)
    if page and first and page.group != "Concepts" and first.key not in ("END", *session.names):
        return [("", next((form for form in page.forms if first.key in form), ""))]
    return []


def _signature(session: Session, key: str) -> str | None:
    module = session.workspace.module
    routine = next((m.routines[key] for m in (module, *module.imports) if key in m.routines), None)
    if key in module.frame.declared:
        return None
    if not routine and key in BUILTINS:
        return BUILTINS[key].signature
    if not routine and key in library_files():
        routine = find_in_library(key)
    return signature_of(routine.node) if routine else None


def _with_parameter_marked(signature: str, index: int) -> StyleAndTextTuples:
    parameters = parameters_in(signature)
    if index >= len(parameters):
        return [("", signature)]
    start, end = parameters[index]
    return [
        ("", signature[:start]),
        ("class:parameter", signature[start:end]),
        ("", signature[end:]),
    ]
