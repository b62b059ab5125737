"""The user's program, and the variables and definitions that are live at the prompt.

The listing is text, and the module is what statements run in. The module *adopts* the listing's
declarations: its definitions, CONSTs and IMPORTs. A typed one goes into both at once. Numbered
lines go only into the listing, and are adopted when a statement may need them: after
`10 CONST N = 4`, `PRINT 1` adopts nothing, and `PRINT N` does. Lines that were added at the end are
parsed alone. Any other change has the whole program parsed again.
"""

import os
from collections import ChainMap
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Any

from tilebasic.check.names import assigned
from tilebasic.errors import Span, TileBasicError
from tilebasic.host.data import DataList
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import absolute, check_routine, extend, new_module
from tilebasic.host.module import Module
from tilebasic.host.program import run_program
from tilebasic.host.spelling import check_spellings
from tilebasic.repl.listing import Listing
from tilebasic.syntax import ast
from tilebasic.syntax.headings import comments_above
from tilebasic.syntax.outline import TextLine, lines_of
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import quoted, text_of
from tilebasic.syntax.words import DEFINITIONS

_DECLARING = frozenset({*DEFINITIONS, "CONST", "IMPORT", "DATA"})
_Declaration = ast.Definition | ast.Const | ast.Import


class Workspace:
    def __init__(self) -> None:
        self.listing = Listing()
        self.module = new_module()
        self.path: str | None = None  # of the last LOAD or SAVE
        self.saved_text = ""
        self._adopted: dict[str, str] = {}  # the text of each declaration that the module has
        self._changed: set[str] | None = None  # words of the lines that are yet to be adopted
        self._in_definitions: set[TextLine] = set()  # as of the last adoption
        self._listed_data: list[ast.Datum] = []  # likewise
        self._parsed: tuple[int, int] | None = None  # lines and rows, if all changes come after
        self._unready: set[str] = set()  # declared, in a program whose error keeps them from use
        self._earlier_imports: list[Module] = []  # from before a LOAD; they last until a RUN

    @property
    def is_unsaved(self) -> bool:
        return bool(self.listing.lines) and self.listing.text != self.saved_text

    @property
    def home(self) -> str:
        """The folder that the program's IMPORTs start from."""
        with suppress(OSError):  # the current folder may have been deleted
            return absolute(os.path.dirname(self.path or ""))
        return ""

    @property
    def names(self) -> Set[str]:
        """The keys of the user's variables and definitions."""
        return ChainMap[str, Any](
            self.module.frame.variables, self.module.routines, self._adopted
        ).keys()

    def store(self, line: TextLine) -> None:
        at, old = self.listing.store(line)
        words, lines = line.keys | (old.keys if old else set()), self.listing.lines
        beside = [old] if old else [lines[at - 1], lines[(at + 1) % len(lines)]]
        parsed = self._parsed if self._parsed and at >= self._parsed[0] else None
        if not words.isdisjoint(_DECLARING):
            self.note_change(*words)
        elif self._unready or all(other in self._in_definitions for other in beside):
            self.note_change()
        self._parsed = parsed

    def note_change(self, *words: str) -> None:
        """After a change to the listing that may affect a declaration, or one of these words."""
        self._changed, self._parsed = self._changed or set(), None
        self._changed.update(words)

    def parse(self) -> ast.Program:
        return parse(self.listing.text, self.path or "<program>")

    def define(self, typed: ast.Program) -> None:
        """Keep the definitions that were typed, even if they turn out to need more work."""
        if self._changed is not None and self._may_use(typed, self._changed):
            self.catch_up()
        extend(self.module, typed)
        for key, node in typed.definitions.items():
            self._keep(key, node)

    def _may_use(self, typed: ast.Program, changed: set[str]) -> bool:
        """Whether it can depend on a declaration that has not been adopted."""
        nodes, variables = list(ast.walk(*typed.block)), self.module.frame.variables
        keys = {node.key for node in nodes if isinstance(node, ast.Name)}
        return (
            "IMPORT" in changed
            or any(isinstance(node, ast.Read | ast.Restore | _Declaration) for node in nodes)
            or any(key in changed or key in self._adopted or key in self._unready for key in keys)
            or any(isinstance(variables.get(key), tuple) for key in keys)  # of FUNCTIONs
        )

    def execute(self, typed: ast.Program, interpreter: Interpreter) -> None:
        """Run the statements that were typed, and keep the constants and imports among them."""
        try:
            if self._unready and self._unready & _keys_read(typed.body):
                self.adopt()  # for its error
            self.check(typed)
            interpreter.run(typed.body, self.module.frame)
            interpreter.launcher.synchronize()
        finally:
            for key, node in _declarations(typed):
                if isinstance(node, ast.Const) and key not in self.module.frame.constants:
                    self._drop(key)  # it failed, so any earlier one comes back
                elif not isinstance(node, ast.Definition):
                    self._keep(key, node)
        self.module.update_constants()

    def check(self, program: ast.Program) -> None:
        check_spellings(self.module, program)
        for key, node in program.definitions.items():
            if isinstance(node, ast.Kernel):
                check_routine(self.module.routines[key])

    def run(self, interpreter: Interpreter) -> None:
        """As its file would run, with no variable set. Those that it leaves unset come back."""
        program = self.parse()
        module = new_module()
        extend(module, program)
        old, self.module = self.module, module
        self._adopted = {key: _source(node) for key, node in _declarations(program)}
        self._unready, self._earlier_imports, self._parsed = set(), [], None
        self._listed_data = list(module.data.items)
        try:
            run_program(program, interpreter, module)
        finally:
            self._take_variables(old)

    def start_afresh(self, path: str | None, saved_text: str) -> None:
        """For another program. The variables stay, and so do the imports, until a RUN."""
        old, self.module = self.module, new_module()
        self.path, self.saved_text, self._adopted, self._listed_data = path, saved_text, {}, []
        self._earlier_imports, old.imports = old.imports, []  # so that they are not released
        self.module.set_imports(self._earlier_imports)
        self._take_variables(old)

    def _take_variables(self, old: Module) -> None:
        before, frame = old.frame, self.module.frame
        for key in before.variables.keys() - before.constants - set(self.names):
            frame.variables[key] = before.variables[key]
            if key in before.declared:
                frame.declared.add(key)
            if key in before.borrowed:
                frame.borrowed[key] = before.borrowed[key]
        old.release()

    def adopt(self) -> ast.Program:
        """Make the listing's declarations the live ones, and return those that were not."""
        self._changed, self._parsed, self._in_definitions = None, None, set(self.listing.homes())
        listed = dict(self.listing.declarations())
        self._forget(self._adopted.keys() - listed.keys())
        try:
            changes = self._adopt_changes(self.parse())
            self._parsed = len(self.listing.lines), self.listing.text.count("\n")
            return changes
        except TileBasicError:
            texts = {key: self.listing.text_at(listed[key]) for key in self._adopted}
            self._forget({k for k, text in texts.items() if not self._adopted[k].endswith(text)})
            raise
        finally:
            self._unready = listed.keys() - self._adopted.keys()

    def _adopt_changes(self, program: ast.Program) -> ast.Program:
        new = {k: n for k, n in _declarations(program) if self._adopted.get(k) != _source(n)}
        changes = ast.Program(program.source, tuple(new.values()))
        count, listed = len(self.module.data.items), DataList()
        extend(self.module, changes)
        listed.add(program)
        if listed.items != self._listed_data or len(self.module.data.items) != count:
            self.module.data, self._listed_data = listed, list(listed.items)
        self._adopted |= {key: _source(node) for key, node in new.items()}
        return changes

    def catch_up(self) -> None:
        """After numbered lines, which need not make a whole program until it is RUN."""
        if self._changed is not None and not self._adopt_end():
            with suppress(TileBasicError):
                self.adopt()

    def _adopt_end(self) -> bool:
        """Whether the lines after those that were parsed could be adopted by themselves."""
        if not self._parsed or not {"DATA", "IMPORT"}.isdisjoint(self._changed or ()):
            return False
        count, rows = self._parsed
        end = Listing()
        end.lines = self.listing.lines[count:]
        try:
            program = parse("\n" * rows + end.text, self.path or "<program>", self._adopted)
        except TileBasicError:
            return False
        new = dict(_declarations(program))
        if any(key in self._adopted for key in new):
            return False
        extend(self.module, ast.Program(program.source, tuple(new.values())))
        self._adopted |= {key: _source(node) for key, node in new.items()}
        self._in_definitions.update(end.homes())
        self._changed, self._parsed = None, (len(self.listing.lines), rows + end.text.count("\n"))
        return True

    def _forget_imports(self) -> None:
        """Those that the program still has are read again when it is next adopted."""
        self.module.set_imports(self._earlier_imports)
        self._adopted = {key: text for key, text in self._adopted.items() if not _is_import(key)}

    def _forget(self, keys: set[str]) -> None:
        for key in keys:
            self.module.forget(key)
            del self._adopted[key]
        if any(map(_is_import, keys)):
            self._forget_imports()

    def _keep(self, key: str, node: _Declaration) -> None:
        source = _source(node)
        if _is_import(key):  # it was typed relative to the current folder
            key = _rebased(key, "", self.home)
            source = f"IMPORT {key}"
        self.listing.define(key, source + _comment_after(node.span), comments_above(node.span))
        self._adopted[key], self._parsed = source, None
        self._unready.discard(key)
        if self._unready or any(x.number is not None or "DATA" in x.keys for x in lines_of(source)):
            self.note_change()

    def _drop(self, key: str) -> None:
        self.module.forget(key)
        self._adopted.pop(key, None)
        self.note_change(key)


def _declarations(program: ast.Program) -> Iterator[tuple[str, _Declaration]]:
    for node in program.body:
        if isinstance(node, ast.Const):
            yield node.name.key, node
        elif isinstance(node, ast.Import):
            yield quoted(node.path), node
    yield from program.definitions.items()


def _is_import(key: str) -> bool:
    return key.startswith('"')


def moved(listing: Listing, old_folder: str, new_folder: str) -> Listing:
    """The program as it must be in another folder, for its IMPORTs to find the same files."""
    result = Listing(listing.text)
    for key, _ in listing.declarations():
        if _is_import(key) and (new := _rebased(key, old_folder, new_folder)) != key:
            result.rewrite(key, f"IMPORT {new}")
    return result


def _rebased(key: str, old_folder: str, new_folder: str) -> str:
    """An IMPORT's string, changed only if it would otherwise name another file."""
    name = key[1:-1].replace('""', '"')
    if not os.path.exists(os.path.join(old_folder, name)):
        return key
    old, new = (os.path.realpath(os.path.join(f, name)) for f in (old_folder, new_folder))
    return key if old == new else quoted(os.path.relpath(old, os.path.realpath(new_folder)))


def _keys_read(block: ast.Block) -> set[str]:
    """Those that it does not set itself."""
    keys = {node.key for node in ast.walk(*block) if isinstance(node, ast.Name)}
    return keys - assigned(*block).keys()


def _source(node: _Declaration) -> str:
    if isinstance(node, ast.Import):
        return f"IMPORT {quoted(node.path)}"
    return f"CONST {text_of(node.span)}" if isinstance(node, ast.Const) else text_of(node.span)


def _comment_after(span: Span) -> str:
    rest = span.source.line(span.end_line)[span.end_column - 1 :]
    return rest.rstrip() if TextLine(rest).is_comment else ""
