"""The user's program, and the variables and definitions that are live at the prompt."""

import os
from collections.abc import Iterator
from contextlib import suppress

from tilebasic.check.names import assigned
from tilebasic.errors import Span, TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import check_routine, extend, new_module
from tilebasic.host.module import Module
from tilebasic.host.program import run_program
from tilebasic.host.spelling import check_spellings
from tilebasic.repl.listing import Listing
from tilebasic.syntax import ast
from tilebasic.syntax.outline import Line
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import quoted, rows_of, text_of

_Declaration = ast.Definition | ast.Const | ast.Import


class Workspace:
    def __init__(self) -> None:
        self.listing = Listing()
        self.module = new_module()
        self.path: str | None = None  # of the last LOAD or SAVE
        self.saved_text = ""
        self._adopted: dict[str, str] = {}  # the text of each declaration that the module has
        self._adopted_text = ""
        self._unready: set[str] = set()  # declared, in a program whose error keeps them from use
        self._earlier_imports: list[Module] = []  # from before a LOAD; they last until a RUN

    @property
    def is_unsaved(self) -> bool:
        return bool(self.listing.lines) and self.listing.text != self.saved_text

    @property
    def names(self) -> set[str]:
        """The keys of the user's variables and definitions."""
        return {*self.module.frame.variables, *self.module.routines, *self._adopted}

    def parse(self) -> ast.Program:
        return parse(self.listing.text, self.path or "<program>")

    def define(self, typed: ast.Program) -> None:
        """Keep the definitions that were typed, even if they turn out to need more work."""
        self.catch_up()
        extend(self.module, typed)
        for key, node in typed.definitions.items():
            self._keep(key, node)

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
        old, before, self.module = self.module, self.module.frame, module
        self._adopted = {key: _source(node) for key, node in _declarations(program)}
        self._unready, self._earlier_imports = set(), []
        try:
            run_program(program, interpreter, module)
        finally:
            for key in before.variables.keys() - before.constants - self.names:
                module.frame.variables[key] = before.variables[key]
                if key in before.declared:
                    module.frame.declared.add(key)
                if key in before.borrowed:
                    module.frame.borrowed[key] = before.borrowed[key]
            old.release()

    def adopt(self) -> ast.Program:
        """Make the listing's declarations the live ones, and return those that were not."""
        self._adopted_text = self.listing.text
        listed = dict(self.listing.declarations())
        self._forget(self._adopted.keys() - listed.keys())
        try:
            return self._adopt_changes(self.parse())
        except TileBasicError:
            texts = {key: self.listing.text_at(listed[key]) for key in self._adopted}
            self._forget({k for k, text in texts.items() if not self._adopted[k].endswith(text)})
            raise
        finally:
            self._unready = listed.keys() - self._adopted.keys()

    def _adopt_changes(self, program: ast.Program) -> ast.Program:
        new = {k: n for k, n in _declarations(program) if self._adopted.get(k) != _source(n)}
        changes = ast.Program(program.source, tuple(new.values()))
        extend(self.module, changes)
        self._adopted |= {key: _source(node) for key, node in new.items()}
        return changes

    def catch_up(self) -> None:
        """After numbered lines, which need not make a whole program until it is RUN."""
        if self.listing.text != self._adopted_text:
            with suppress(TileBasicError):
                self.adopt()

    def set_imports_aside(self) -> None:
        """For a new program, whose own imports will hide them."""
        self._earlier_imports = list(self.module.imports)
        self._forget_imports()

    def _forget_imports(self) -> None:
        """Those that the program still has are read again when it is next adopted."""
        self.module.imports[:] = self._earlier_imports
        self._adopted = {key: text for key, text in self._adopted.items() if not _is_import(key)}

    def moved_to(self, path: str) -> Listing:
        """The program as a file there must have it, for its IMPORTs to find their files."""
        moved = Listing(self.listing.text)
        for key, _ in self.listing.declarations():
            if _is_import(key) and (new := _rebased(key, self.path or "", path)) != key:
                moved.rewrite(key, f"IMPORT {new}")
        return moved

    def _forget(self, keys: set[str]) -> None:
        for key in keys:
            self.module.forget(key)
            del self._adopted[key]
        if any(map(_is_import, keys)):
            self._forget_imports()

    def _keep(self, key: str, node: _Declaration) -> None:
        is_current, source = self.listing.text == self._adopted_text, _source(node)
        if _is_import(key):  # it was typed relative to the current folder
            key = _rebased(key, "", self.path or "")
            source = f"IMPORT {key}"
        self.listing.define(key, source + _comment_after(node.span), comments_above(node.span))
        self._adopted[key] = source
        self._unready.discard(key)
        if is_current:
            self._adopted_text = self.listing.text

    def _drop(self, key: str) -> None:
        self.module.forget(key)
        self._adopted.pop(key, None)
        self._adopted_text = ""


def _declarations(program: ast.Program) -> Iterator[tuple[str, _Declaration]]:
    for node in program.body:
        if isinstance(node, ast.Const):
            yield node.name.key, node
        elif isinstance(node, ast.Import):
            yield quoted(node.path), node
    yield from program.definitions.items()


def _is_import(key: str) -> bool:
    return key.startswith('"')


def _rebased(key: str, old_file: str, new_file: str) -> str:
    """An IMPORT's string, changed only if that keeps it from losing its file."""
    name = key[1:-1].replace('""', '"')
    old, new = (os.path.join(os.path.dirname(file), name) for file in (old_file, new_file))
    if os.path.exists(new) or not os.path.exists(old):
        return key
    start = os.path.realpath(os.path.dirname(new_file))
    return quoted(os.path.relpath(os.path.realpath(old), start))


def _keys_read(block: ast.Block) -> set[str]:
    """Those that it does not set itself."""
    keys = {node.key for node in ast.walk(*block) if isinstance(node, ast.Name)}
    return keys - assigned(*block).keys()


def _source(node: _Declaration) -> str:
    if isinstance(node, ast.Import):
        return f"IMPORT {quoted(node.path)}"
    return f"CONST {text_of(node.span)}" if isinstance(node, ast.Const) else text_of(node.span)


def comments_above(span: Span) -> str:
    rows = rows_of(span.source)[: span.line - 1]
    start = len(rows)
    while start and Line(rows[start - 1]).is_comment:
        start -= 1
    return "".join(f"{row}\n" for row in rows[start:])


def _comment_after(span: Span) -> str:
    rest = span.source.line(span.end_line)[span.end_column - 1 :]
    return rest.rstrip() if Line(rest).is_comment else ""
