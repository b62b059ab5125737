"""The top level of a file, or of a session at the prompt."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilebasic.errors import ConstantHasEffects, Source, TileBasicError
from tilebasic.evaluator.frame import Frame
from tilebasic.host.data import DataList
from tilebasic.runtime.locks import compiling
from tilebasic.syntax import ast
from tilebasic.values.core import Resolver, Routine

_T = TypeVar("_T")


class ConstantNotReady(TileBasicError):
    """A CONST was needed before its line had run, and could not be worked out on its own."""


class Module:
    """Calling one resolves a name: among its own, then what it imports, then in `library`.

    A constant whose line has not run is worked out when first needed, by `evaluate`.
    """

    def __init__(self, library: Resolver, evaluate: Callable[[ast.Const, Frame], None]) -> None:
        self.frame = Frame(self)
        self.data = DataList()
        self.routines: dict[str, Routine] = {}
        self.is_final = False  # nothing in it, or in what it imports, can be redefined
        self.imports: list[Module] = []  # direct or not; the earlier hide the later
        self.file: Source | None = None  # of an import, by its absolute path
        self.derived: dict[object, Any] = {}  # what holds until a name changes its meaning
        self._library = library
        self._evaluate = evaluate
        self._constants: dict[str, ast.Const] = {}
        self._early_values: dict[ast.Const, Any] = {}
        self._evaluating: set[str] = set()

    def add(self, program: ast.Program) -> None:
        """Its definitions and constants replace whatever has had their names until now."""
        constants = {c.name.key: c for c in program.body if isinstance(c, ast.Const)}
        if any(isinstance(node, ast.Import) for node in program.body):
            self.derived.clear()
        for key in (*constants, *program.definitions):
            self.forget(key)
        self.routines |= {key: Routine(node, self) for key, node in program.definitions.items()}
        self._constants |= constants
        self.data.add(program)

    def forget(self, key: str) -> None:
        self.derived.clear()
        if constant := self._constants.pop(key, None):
            self._early_values.pop(constant, None)
        for table in (self.routines, self.frame.variables, self.frame.borrowed):
            table.pop(key, None)
        self.frame.constants.discard(key)
        self.frame.declared.discard(key)

    def declarations(self) -> list[ast.Definition | ast.Const]:
        return [*self._constants.values(), *(routine.node for routine in self.routines.values())]

    def release(self) -> None:
        """Let go of its values now. Cycles and caches of compiled code may keep it for long."""
        for module in (self, *self.imports):
            module.frame.variables.clear()
            module.frame.constants.clear()
            module._early_values.clear()
            module.derived.clear()

    def declaration_of(self, key: str) -> ast.Definition | ast.Const | None:
        return self.routines[key].node if key in self.routines else self._constants.get(key)

    def routine(self, key: str) -> Routine | None:
        """As calling it, but no constant is worked out."""
        for module in (self, *self.imports):
            if module.declaration_of(key) or key in module.frame.constants:
                return module.routines.get(key)
        found: Routine | None = self._library(key)
        return found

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
        if frame is not self.frame or constant not in self._early_values:
            return False
        self.frame.variables[constant.name.key] = self._early_values[constant]
        self.frame.constants.add(constant.name.key)
        return True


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
