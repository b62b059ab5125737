"""The top level of a file, or of a session at the prompt."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tilebasic.errors import ConstantHasEffects, Source, TileBasicError
from tilebasic.evaluator.frame import Frame
from tilebasic.host.data import DataList
from tilebasic.runtime.locks import compiling
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Resolver, Routine, TopLevel

_T = TypeVar("_T")


class ConstantNotReady(TileBasicError):
    """A CONST was needed before its line had run, and could not be worked out on its own."""


class Module(TopLevel):
    """Calling one resolves a name: among its own, then what it imports, then in `library`.

    A constant whose line has not run is worked out when first needed, by `evaluate`. So is one
    that has become *outdated*: after `CONST B = A * 2`, giving A a new meaning drops B's value.
    """

    def __init__(self, library: Resolver, evaluate: Callable[[ast.Const, Frame], None]) -> None:
        self.frame = Frame(self)
        self.data = DataList()
        self.routines: dict[str, Routine] = {}
        self.imports: list[Module] = []  # direct or not; the earlier hide the later
        self.file: Source | None = None  # of an import, by its absolute path
        self.derived: dict[object, Any] = {}  # what holds until a name changes its meaning
        self._library = library
        self._evaluate = evaluate
        self._constants: dict[str, ast.Const] = {}
        self._early_values: dict[ast.Const, Any] = {}
        self._evaluating: set[str] = set()
        self.outdated: set[str] = set()  # constants whose lines had run
        self._variables_read: dict[str, dict[str, Any]] = {}  # by each constant, when its line ran
        self._users: dict[str, set[str]] = {}  # the declarations that have mentioned each key
        self._unindexed: set[str] = set()  # those that are not yet in `_users`

    def add(self, program: ast.Program) -> None:
        """Its definitions and constants replace whatever has had their names until now."""
        constants = {c.name.key: c for c in program.body if isinstance(c, ast.Const)}
        keys = {*constants, *program.definitions}
        self._outdate_users(keys)
        for key in keys:
            self.forget(key)
        self._unindexed |= keys
        self.routines |= {key: Routine(node, self) for key, node in program.definitions.items()}
        self._constants |= constants
        self.data.add(program)

    def forget(self, key: str) -> None:
        self.derived.clear()
        if self.declaration_of(key):
            self._outdate_users({key})
        self.outdated.discard(key)
        self._variables_read.pop(key, None)
        if constant := self._constants.pop(key, None):
            self._early_values.pop(constant, None)
        for table in (self.routines, self.frame.variables, self.frame.borrowed):
            table.pop(key, None)
        self.frame.constants.discard(key)
        self.frame.declared.discard(key)

    def set_imports(self, imports: list["Module"]) -> None:
        if changed := {*imports} ^ {*self.imports}:
            self.derived.clear()
            self._outdate_users({n.name.key for module in changed for n in module.declarations()})
        self.imports = list(imports)

    def _outdate_users(self, keys: set[str]) -> None:
        """Drop the value of each constant that mentions one of them, however indirectly."""
        if not (self.frame.constants or self._early_values):
            return
        while self._unindexed:
            node = self.declaration_of(user := self._unindexed.pop())
            for name in ast.walk(node) if node else ():
                if isinstance(name, ast.Name):
                    self._users.setdefault(name.key, set()).add(user)
        pending, seen = list(keys), set(keys)
        for key in pending:
            pending += (users := self._users.get(key, set()) - seen)
            seen |= users
        for key in seen - keys:
            if constant := self._constants.get(key):
                self._early_values.pop(constant, None)
                if key in self.frame.constants:
                    self.outdated.add(key)
                    self.frame.constants.remove(key)
                    del self.frame.variables[key]

    def update_constants(self) -> list[ast.Name]:
        """Work the outdated ones out again. One that fails will give its error when it is used."""
        updated = []
        for constant in (self._constants[key] for key in sorted(self.outdated)):
            with suppress(TileBasicError):
                self(constant.name.key)
                self.adopt_early_value(constant, self.frame)
                updated.append(constant.name)
        return updated

    def declarations(self) -> list[ast.Definition | ast.Const]:
        return [*self._constants.values(), *(routine.node for routine in self.routines.values())]

    def release(self) -> None:
        """Let go of its values now. Cycles and caches of compiled code may keep it for long."""
        for module in (self, *self.imports):
            module.frame.variables.clear()
            module.frame.constants.clear()
            module._constants.clear()
            module._early_values.clear()
            module.derived.clear()
            module._variables_read.clear()

    def declaration_of(self, key: str) -> ast.Definition | ast.Const | None:
        return self.routines[key].node if key in self.routines else self._constants.get(key)

    def routine(self, key: str) -> Routine | None:
        """As calling it, but no constant is worked out."""
        for module in (self, *self.imports):
            if module.declaration_of(key) or key in module.frame.constants:
                return module.routines.get(key)
        found = self._library(key)
        return found if isinstance(found, Routine) else None

    def __call__(self, key: str) -> Any:
        for module in (self, *self.imports):
            if key in module.routines:
                return module.routines[key]
            if key in module.frame.constants:
                return module.frame.variables[key]
            if constant := module._constants.get(key):
                if constant in module._early_values:
                    return module._early_values[constant]
                with compiling:  # so that only this thread can be evaluating it
                    if key not in module._evaluating:
                        return module._early_value(constant)
        return self._library(key)

    def _early_value(self, constant: ast.Const) -> Any:
        key = constant.name.key
        if constant not in self._early_values:
            frame = Frame(self)
            for name, value in self._variables_read.get(key, {}).items():
                value = self.frame.variables.get(name) if value is None else value
                if value is not None and not self.declaration_of(name):
                    frame.variables[name] = value
            self._evaluating.add(key)
            try:
                self._evaluate(constant, frame)
            except ConstantHasEffects:
                raise
            except TileBasicError as error:
                raise ConstantNotReady(error.message, error.span, error.hint, error.notes) from None
            finally:
                self._evaluating.remove(key)
            self._early_values[constant] = frame.variables[key]
        return self._early_values[constant]

    def adopt_early_value(self, constant: ast.Const, frame: Frame) -> bool:
        """Run a CONST that has been worked out already, so that it has one value only."""
        if frame is not self.frame:
            return False
        key = constant.name.key
        if constant not in self._early_values:
            keys = {name.key for name in ast.walk(constant.value) if isinstance(name, ast.Name)}
            read = {k: frame.variables[k] for k in keys - frame.constants if k in frame.variables}
            self._variables_read[key] = {  # holding an array would keep it in memory
                k: None if isinstance(v, HostArray | tuple) else v for k, v in read.items()
            }
            return False
        frame.variables[key] = self._early_values[constant]
        frame.constants.add(key)
        self.outdated.discard(key)
        return True


@dataclass(frozen=True)
class PythonRoutine(Routine):
    """A FUNCTION whose body is `run`, which takes the interpreter and the arguments."""

    run: Callable[..., Any] = field(kw_only=True, repr=False)


def module_of(routine: Routine) -> Module:
    assert isinstance(routine.resolve, Module)
    return routine.resolve


def derived(routine: Routine, make: Callable[[Routine], _T]) -> _T:
    """`make(routine)`, kept until a name in the routine's module is redefined."""
    table, key = module_of(routine).derived, (make, routine.node)
    found: _T | None = table.get(key)
    if found is None:
        found = table[key] = make(routine)
    return found
