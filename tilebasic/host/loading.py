"""Makes modules of programs, of the files they import, and of the standard library.

Imports are read breadth first, each file once, so they may form a cycle. A module sees all that it
can reach. After `IMPORT "a"` and `IMPORT "b"`, a name is looked for in the program, then in b, then
in a, then in what those import, and last in the library.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from tilebasic.errors import ConstantHasEffects, Source, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.frame import Frame
from tilebasic.folders import data_folder
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.module import ConstantNotReady, Module
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.stack import deep_stack
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse_file
from tilebasic.syntax.source import read_text
from tilebasic.values.core import Routine

# Only a definition under comments that start with two apostrophes is an entry of the library.
_ENTRY = re.compile(r"^''.*\n(?:KERNEL|FUNCTION|SUB) (\w+)", re.M)

_refuses_effects = ContextVar("refuses_effects", default=False)


def new_module() -> Module:
    return Module(find_in_library, _evaluate_constant)


def load(program: ast.Program) -> Module:
    """Its definitions, constants and imports. No statement runs."""
    module = new_module()
    extend(module, program)
    return module


def _parse_import(path: str, node: ast.Import) -> ast.Program:
    try:
        return parse_file(path)
    except TileBasicError as error:
        raise error.at(node.span) from None


def extend(
    module: Module,
    program: ast.Program,
    make_module: Callable[[], Module] = new_module,
    read: Callable[[str, ast.Import], ast.Program] = _parse_import,
) -> None:
    """Add a program to a module, reading each file that it imports once."""
    files = {os.path.realpath(program.source.name): module}
    direct: dict[Module, list[Module]] = {}
    pending = [(module, program)]
    for importer, text in pending:
        direct[importer] = []
        for node in text.body:
            if isinstance(node, ast.Import):
                path = _imported_path(node)
                if (real := os.path.realpath(path)) not in files:
                    files[real], imported = make_module(), read(path, node)
                    files[real].file = Source(absolute(path), imported.source.text)
                    pending.append((files[real], imported))
                direct[importer].insert(0, files[real])
    for importer, text in pending:
        importer.add(text)
    for importer, _ in pending:
        importer.set_imports([*_reachable(importer, direct), *importer.imports])


def absolute(path: str) -> str:
    """Unlike `os.path.abspath`, it keeps `..`, which after a link is not the folder before it."""
    return str(Path(path).absolute())


def _imported_path(node: ast.Import) -> str:
    if "\0" in node.path or not node.path:
        raise TileBasicError("IMPORT needs the name of a file", node.span)
    return os.path.join(os.path.dirname(node.span.source.name), node.path)


def _reachable(start: Module, direct: dict[Module, list[Module]]) -> list[Module]:
    found = [start]
    for module in found:
        found += (other for other in direct[module] if other not in found)
    return found[1:]


class _WithoutEffects(Interpreter):
    """Works a constant out for a check, which must not draw, read, write or launch anything."""

    def __init__(self) -> None:
        super().__init__(Launcher())
        self.statements |= dict.fromkeys((*self.io.table(), ast.End), self._refuse)
        self.statements |= dict.fromkeys((ast.Inspect, ast.Show, ast.Plot), self._refuse)

    def _refuse(self, node: ast.Statement | None = None) -> NoReturn:
        raise ConstantHasEffects("this constant has no value until the program runs")

    def call(self, function: Any, *args: Any, **named: Any) -> Any:
        if isinstance(function, Builtin) and function.has_effects:
            self._refuse()
        return super().call(function, *args, **named)

    def launch(self, *args: Any, **named: Any) -> NoReturn:
        self._refuse()


def _evaluate_constant(constant: ast.Const, frame: Frame) -> None:
    interpreter = _WithoutEffects() if _refuses_effects.get() else Interpreter(Launcher())
    interpreter.run((constant,), frame)


def check_routine(routine: Routine, allow_effects: bool = False) -> None:
    """What can be checked before a call. One that needs a constant still to come is left alone.

    `allow_effects` is for a file whose lines will never run, and so never set its constants.
    """
    from tilebasic.check.definition import check_definition

    before = _refuses_effects.set(not allow_effects)
    try:
        with deep_stack(), suppress(ConstantNotReady, ConstantHasEffects):
            check_definition(routine)
    finally:
        _refuses_effects.reset(before)


@cache
def library_files() -> dict[str, Path]:
    """The file of each entry of the standard library, by its key."""
    paths = sorted(data_folder("stdlib").glob("*.tbas"))
    return {name.upper(): path for path in paths for name in _ENTRY.findall(read_text(path))}


@cache
def _library_module(path: Path) -> Module:
    def final_module() -> Module:
        module = new_module()
        module.is_final = True
        return module

    module = final_module()
    extend(module, _parse_library(str(path)), final_module, lambda name, _: _parse_library(name))
    return module


_parse_library = cache(parse_file)  # most files import the same few


def find_in_library(key: str) -> Routine | None:
    path = library_files().get(key)
    return _library_module(path).routines[key] if path else None
