"""The `%%tilebasic` cell of IPython and Jupyter, whose variables are the notebook's own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilebasic.api import JitFunction
from tilebasic.errors import NoValue, TileBasicError
from tilebasic.host.data import DataList
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import check_routine, extend, new_module
from tilebasic.host.ports import Ports
from tilebasic.host.spelling import check_spellings
from tilebasic.inspection.statements import handlers
from tilebasic.repl.console import Console
from tilebasic.repl.display import echo
from tilebasic.repl.jupyter import CellCommands
from tilebasic.runtime.arrays import movable
from tilebasic.runtime.devices import check_device_name
from tilebasic.runtime.libraries import library_of, type_named
from tilebasic.runtime.loans import Loan
from tilebasic.runtime.plans import forget_plans
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse_prompt
from tilebasic.values.core import HostArray, Routine

if TYPE_CHECKING:
    from IPython.core.completer import CompletionContext, SimpleMatcherResult

_MAGIC = re.compile(r"\A\s*%%tilebasic\b.*\n|^ *%tilebasic +(?=.*\Z)", re.MULTILINE)
_SCALARS = (int, float, str, np.number, np.bool_)


class _CellError(TileBasicError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


class _CellPorts(Ports):
    def is_watched(self) -> bool:
        return True

    def ask(self, prompt: str) -> str | None:
        """Jupyter answers `input`, and has nothing on `sys.stdin`."""
        self.cursor.column = 0
        try:
            return input(prompt)
        except (EOFError, NotImplementedError):  # the latter, when nobody is there to ask
            return None


class _SharedVariable(NamedTuple):
    """The Python variable that one of TileBASIC's last stood for."""

    name: str
    value: Any


class _Redefinable(JitFunction):
    def redefine(self, routine: Routine) -> None:
        """Forget the launches that it repeats, since a definition that it uses may have changed."""
        super().__init__(routine, self._device)


def register(shell: Any) -> None:
    from IPython.core.completer import context_matcher

    cells = _Cells(shell.user_ns, shell.set_next_input)
    shell.register_magic_function(cells.run, "line_cell", "tilebasic")

    def complete_tilebasic(context: "CompletionContext") -> "SimpleMatcherResult":
        return cells.complete(context)

    matchers = shell.Completer.custom_matchers
    matchers[:] = [x for x in matchers if getattr(x, "__module__", "") != __name__]  # on a reload
    matchers.append(context_matcher(identifier="tilebasic")(complete_tilebasic))


class _Cells:
    def __init__(self, namespace: dict[str, Any], offer: Callable[[str], None]) -> None:
        self._namespace = namespace
        self._module = new_module()
        self._commands = CellCommands(self._module, offer)
        self._shared: dict[str, _SharedVariable] = {}
        self._functions: dict[str, _Redefinable] = {}

    def run(self, line: str, cell: str | None = None) -> None:
        """%%tilebasic [--device gpu|tileir|cpu|reference]

        Runs the cell as TileBASIC. It shares arrays, numbers and strings with Python by name, and
        Python can call its KERNELs, FUNCTIONs and SUBs. `%tilebasic` runs one line, such as HELP
        or LEARN.
        """
        try:
            device, text = (None, line) if cell is None else (_device_of(line), cell)
            self._forget_what_python_dropped()
            for part in self._commands.parts(text):
                if isinstance(part, tuple):
                    self._commands.obey(*part)
                elif part.strip():
                    program = parse_prompt(part, self._commands.names)
                    if starter := self._commands.starter_for(program):
                        print("You have entered no answer yet, so this runs the starter.")
                        self._define(parse_prompt(starter), device)
                    self._define(program, device)
                    self._execute(program.body, device)
                    self._commands.grade(program)
        except TileBasicError as error:
            raise _CellError(error.message, error.span, error.hint, error.notes) from None

    def complete(self, context: "CompletionContext") -> "SimpleMatcherResult":
        """In TileBASIC's text it offers TileBASIC's words, and hides Python's."""
        from IPython.core.completer import SimpleCompletion

        rows = context.full_text.split("\n")[: context.cursor_line]
        before = "\n".join([*rows, context.text_until_cursor])
        magic = _MAGIC.search(before)
        if not magic or before.rpartition("\n")[2].count('"') % 2:  # IPython knows the files
            return {"completions": []}
        typed = re.split(r"[^\w$%]", context.text_until_cursor)[-1]
        found = self._commands.completions(before[magic.end() :]) + [
            (name, "Python")
            for name, value in self._namespace.items()
            if name.startswith(typed) and name[:1].isalpha() and _can_be_shared(value)
        ]
        # IPython replaces the whole of its own token, which may start before the word.
        lead = context.token.removesuffix(typed) if context.token.endswith(typed) else ""
        words = [SimpleCompletion(lead + word, type=kind) for word, kind in dict(found).items()]
        return {"completions": words, "suppress": True}

    def _forget_what_python_dropped(self) -> None:
        """Or a cell would go on reading what has been deleted, or replaced by a list."""
        frame = self._module.frame
        for key, (name, _) in list(self._shared.items()):
            if not _can_be_shared(self._namespace.get(name)):
                del self._shared[key]
                if key in frame.variables and key not in frame.constants:
                    self._module.forget(key)

    def _define(self, program: ast.Program, device: str | None) -> None:
        extend(self._module, program)
        if any(isinstance(node, ast.Data) for node in ast.statements(program.block)):
            self._module.data = DataList()  # or running a changed cell would find its old DATA
            nodes = self._module.declarations()
            kept = tuple(node for node in nodes if node.name.key not in program.definitions)
            self._module.data.add(ast.Program(program.source, (*kept, *program.block)))
        forget_plans()  # any of them may have been passed a FUNCTION that has changed
        for key, routine in self._module.routines.items():
            if key in program.definitions:
                self._functions[key] = self._namespace[routine.name] = _Redefinable(routine, device)
            self._functions[key].redefine(routine)
        check_spellings(self._module, program)
        for key, node in program.definitions.items():
            if isinstance(node, ast.Kernel):
                check_routine(self._module.routines[key])

    def _execute(self, body: ast.Block, device: str | None) -> None:
        frame, names = self._module.frame, _spellings(body)
        taken = self._inputs(body)
        loan = Loan([shared.value for shared in taken.values()], device)
        for key, value in zip(taken, loan.values, strict=True):
            is_same = key in self._shared and self._shared[key].value is taken[key].value
            self._take(key, value, is_same)
        self._shared |= taken
        before = {key: _identity(value) for key, value in frame.variables.items()}
        interpreter = Interpreter(loan.launcher, _CellPorts(), handlers())
        interpreter.statements[ast.Echo] = lambda node: echo(interpreter, node.value, Console())
        try:
            interpreter.run(body, frame)
            loan.launcher.synchronize()
        except NoValue as error:
            for name in _names(*body):
                if error.span == name.span:
                    error.hint = self._why_unseen(name) or error.hint
            raise
        finally:
            interpreter.ports.end_line()
            names |= {name.key: name for name in self._module.update_constants()}
            values = {key: frame.variables[key] for key in names if key in frame.variables}
            changed = {k: v for k, v in values.items() if before.get(k) != _identity(v)}
            self._give(loan, {names[key]: value for key, value in changed.items()})

    def _inputs(self, body: ast.Block) -> dict[str, _SharedVariable]:
        """What to take from Python: by the cell's spelling, or else by that of an earlier cell."""
        own = {*self._module.routines, *self._module.frame.constants, *self._module.outdated}
        names = [name for name in _read_before_set(body) if name.key not in own]
        taken: dict[str, _SharedVariable] = {}
        for name in names:
            found = _SharedVariable(_in_python(name), self._namespace.get(_in_python(name)))
            if not _can_be_shared(found.value):
                continue
            if taken.setdefault(name.key, found).value is not found.value:
                message = f"Python has two variables that are both {name.text} to TileBASIC"
                raise TileBasicError(message, name.span, "rename one; names ignore case here")
        for name in names:
            if earlier := self._shared.get(name.key):
                taken.setdefault(
                    name.key, _SharedVariable(earlier.name, self._namespace[earlier.name])
                )
        return taken

    def _why_unseen(self, name: ast.Name) -> str | None:
        spelt = _in_python(name)
        if spelt in self._namespace and not _can_be_shared(value := self._namespace[spelt]):
            kind = type(value).__name__
            kind += f" of {value.dtype}" if isinstance(value, np.ndarray) else ""
            return f"a cell sees numbers, arrays of them and strings, but not Python's {kind}"
        for other, value in self._namespace.items():
            if other != spelt and other.upper() == spelt.upper() and _can_be_shared(value):
                return f"spell it {other}, as Python does"
        return None

    def _take(self, key: str, value: Any, is_same: bool) -> None:
        old = self._module.frame.variables.get(key)
        if not is_same:
            self._module.forget(key)
        elif isinstance(old, HostArray) and isinstance(value, HostArray):
            value = replace(value, tile=old.tile, pad=old.pad, pad_mode=old.pad_mode)
        self._module.frame.variables[key] = value

    def _give(self, loan: Loan, values: dict[ast.Name, Any]) -> None:
        """What Python has no form for, such as a layout, stays on this side."""
        shared = {name: value for name, value in values.items() if _has_python_form(value)}
        views = {name for name in shared if name.key in self._module.frame.borrowed}
        whole = [name for name in shared if name not in views or loan.gpu is not None]
        given = dict(zip(whole, loan.finish(tuple(shared[name] for name in whole)), strict=True))
        for name in views - given.keys():
            given[name] = shared[name].numpy(write=True)
            given[name].flags.writeable = not shared[name].readonly
        for name, value in given.items():
            self._namespace[_in_python(name)] = value
            self._shared[name.key] = _SharedVariable(_in_python(name), value)
        for name in values.keys() - given.keys():
            old = self._shared.pop(name.key, None)
            if old and old.value is self._namespace.get(old.name):
                del self._namespace[old.name]


def _device_of(line: str) -> str | None:
    match line.replace("=", " ").split():
        case []:
            return None
        case ["--device", name]:
            return check_device_name(name)
    raise TileBasicError("%%tilebasic takes only --device gpu, tileir, cpu or reference")


def _names(*nodes: ast.Node) -> list[ast.Name]:
    labels = {node.name for node in ast.walk(*nodes) if isinstance(node, ast.Keyword)}
    return [node for node in ast.walk(*nodes) if isinstance(node, ast.Name) and node not in labels]


def _spellings(body: ast.Block) -> dict[str, ast.Name]:
    return {name.key: name for name in reversed(_names(*body))}


def _read_before_set(body: ast.Block) -> Iterator[ast.Name]:
    keys_set: set[str] = set()
    for statement in body:
        targets = _set_by(statement)
        yield from (n for n in _names(statement) if n.key not in keys_set and n not in targets)
        keys_set.update(name.key for name in targets)


def _set_by(statement: ast.Statement) -> list[ast.Name]:
    match statement:
        case ast.Assign(targets=targets) | ast.Inspect(targets=targets):
            return [target for target in targets if isinstance(target, ast.Name)]
        case ast.Dim(name=name) | ast.View(name=name) | ast.Const(name=name):
            return [name]
    return []


def _in_python(name: ast.Name) -> str:
    return name.text.rstrip("$%")


def _can_be_shared(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.number):
        return type_named(value.dtype) is not None
    return isinstance(value, _SCALARS) or library_of(value) is not None


def _has_python_form(value: Any) -> bool:
    if isinstance(value, HostArray):
        return not (value.nesting or value.coordinates)
    return isinstance(value, _SCALARS)


def _identity(value: Any) -> Any:
    """Equal for an array before and after a TILE or a change of its elements."""
    if isinstance(value, HostArray):
        return movable(value), value.offset, value.shape, value.strides
    return type(value), repr(value)
