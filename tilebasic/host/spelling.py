"""Refuses a program that uses two spellings of one name as if they were two names.

Each scope is read once, in the order of its text. A spelling goes *stale* when its name is set
under another, and stays so until it is set again itself. It is an error to read both a stale
spelling and the one that replaced it:

    S = X(BID) : s = SUM(S) : Y(BID) = S / s        S is stale, and s is read too
    total = 0 : Total = total + 1 : PRINT Total     careless, but total is not read again

Where either is a FOR counter, a DIM, a parameter or a size, reading the stale one is enough.
"""

from itertools import count
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.expressions import TYPES
from tilebasic.host.loading import library_files
from tilebasic.host.module import Module
from tilebasic.syntax import ast

_clock = count(1)


class _Setting(NamedTuple):
    name: ast.Name
    time: int
    kind: str  # "plain", "counter", "declared", or "outer" for a constant that a local name hides


class _NameHistory:
    """Of one name. Its tables go by spelling."""

    def __init__(self, first: _Setting) -> None:
        self.latest = first
        self.latest_strict: _Setting | None = None  # as a counter, or by a declaration
        self.settings: dict[str, _Setting] = {}
        self.last_read: dict[str, int] = {}  # while it was the latest
        self.clashes: dict[str, tuple[_Setting, ast.Name]] = {}  # the error that a read would be

    def copy(self) -> "_NameHistory":
        new = _NameHistory(self.latest)
        new.latest_strict, new.settings = self.latest_strict, self.settings.copy()
        new.last_read, new.clashes = self.last_read.copy(), self.clashes.copy()
        return new


class _Record:
    """What is kept of a module from one line at the prompt, or one cell, to the next."""

    def __init__(self) -> None:
        self.histories: dict[str, _NameHistory] = {}
        self.declared: set[ast.Node] = set()  # the constants and definitions seen
        self.passed: set[ast.Node] = set()  # the definitions with no error


_records: WeakKeyDictionary[Module, _Record] = WeakKeyDictionary()


def check_spellings(module: Module, program: ast.Program) -> None:
    """For a program that has been added to the module, and all the definitions that it calls."""
    pending = [(module, node) for node in reversed(program.definitions.values())]
    tops = {module: _TopLevel(module, pending)}

    def check_pending() -> None:
        while pending:
            owner, node = pending.pop()
            top = tops[owner] = tops.get(owner) or _TopLevel(owner, pending)
            if node not in top.passed:
                top.passed.add(node)
                _Local(top).definition(node)

    check_pending()
    tops[module].block(program.body)
    check_pending()
    for top in tops.values():  # only now, since a line that is refused sets nothing
        top.commit()


class _SpellingScope:
    def __init__(self) -> None:
        self.histories: dict[str, _NameHistory] = {}

    def history(self, key: str) -> _NameHistory | None:
        return self.histories.get(key)

    def read_outside(self, name: ast.Name, is_called: bool) -> None:
        """A name that stands for no variable of this scope."""
        raise NotImplementedError

    def is_function(self, key: str) -> bool:
        raise NotImplementedError

    def set(self, name: ast.Name, kind: str = "plain", key: str = "") -> None:
        key, setting = key or name.key, _Setting(name, next(_clock), kind)
        history = self.histories[key] = self.history(key) or _NameHistory(setting)
        if kind in ("counter", "declared"):
            history.latest_strict = setting
        elif history.settings.get(name.text, setting).kind == "declared":
            setting = setting._replace(kind="declared")
        history.latest = history.settings[name.text] = setting

    def read(self, name: ast.Name, history: _NameHistory) -> None:
        if clash := history.clashes.pop(name.text, None):
            raise _refusal(clash[0], history.settings[name.text], clash[1])
        own, latest, strict = history.settings.get(name.text), history.latest, history.latest_strict
        if own is latest:
            history.last_read[name.text] = next(_clock)
        elif own is None:
            return  # this spelling has never been set, so it can mean nothing else
        elif own.kind != "outer" and strict and strict.time > own.time:
            raise _refusal(own, strict, name)
        elif (
            own.kind in ("counter", "declared")
            or history.last_read.get(latest.name.text, 0) > own.time
        ):
            raise _refusal(own, latest, name)
        else:
            history.clashes.setdefault(latest.name.text, (own, name))

    def use(self, name: ast.Name, is_called: bool = False) -> None:
        history = self.history(name.key)
        # Only an array that is declared hides a call: `sum = SUM(x)` is one name for two things.
        hides = history and history.latest_strict and history.latest_strict.kind == "declared"
        if history and (hides or not (is_called and self.is_function(name.key))):
            self.read(name, history)
        else:
            self.read_outside(name, is_called)

    def uses(self, *parts: object) -> None:
        pending = list(reversed(parts))
        while pending:
            match part := pending.pop():
                case ast.Name():
                    self.use(part)
                case ast.Call(_, ast.Name() as callee, args, keywords, along):
                    self.use(callee, is_called=True)
                    pending += along, keywords, args
                case ast.Keyword():
                    pending.append(part.value)
                case ast.Node():
                    pending += reversed(vars(part).values())
                case tuple():
                    pending += reversed(part)

    def block(self, block: ast.Block) -> None:
        for node in block:
            match node:
                case ast.Assign(_, targets, value):
                    self.uses(value)
                    self._assign(*targets)
                case ast.Input() | ast.Read():
                    self._assign(*node.targets)
                case ast.Inspect() if node.targets:
                    self.uses(node.call, node.over)
                    self._assign(*node.targets)
                case ast.Update(_, target, _, value):
                    self.uses(target, value)
                    history = self.history(target.key) if isinstance(target, ast.Name) else None
                    if history and getattr(target, "text", "") in history.settings:
                        self._assign(target)
                case ast.Const(_, name, value) | ast.View(_, name, value):
                    self.uses(value)
                    self.set(name, "declared" if isinstance(node, ast.View) else "plain")
                case ast.Dim() | ast.Shared():
                    self.uses(node.extents, getattr(node, "like", None), node.dtype)
                    self.set(node.name, "declared")
                case ast.Choose(_, names, alternatives):
                    self.uses(alternatives)
                    self._assign(*names)
                case ast.For(_, counter, start, stop, step, body):
                    self.uses(start, stop, step)
                    self.set(counter, "counter")
                    self.block(body)
                case ast.While(_, condition, body):
                    self.uses(condition)
                    self.block(body)
                case ast.If(_, branches, otherwise):
                    for branch in branches:
                        self.uses(branch.condition)
                        self.block(branch.body)
                    self.block(otherwise)
                case _:
                    self.uses(node)

    def _assign(self, *targets: ast.Expr) -> None:
        for target in targets:
            match target:
                case ast.Name():
                    self.set(target)
                case ast.Call(_, ast.Name() as name, ()) if not self.history(name.key):
                    self.set(name)  # INPUT A()
                case _:
                    self.uses(target)


class _TopLevel(_SpellingScope):
    """A definition has a history apart from a variable of its name, under the key `NAME()`."""

    def __init__(self, module: Module, pending: list[tuple[Module, ast.Definition]]) -> None:
        super().__init__()
        self._pending, self._record = pending, _records.setdefault(module, _Record())
        self.passed, self._declared = set(self._record.passed), set[ast.Node]()
        self.constants: dict[str, ast.Name] = {}
        self._routines: dict[str, tuple[Module, ast.Definition]] = {}
        for owner in reversed([module, *module.imports]):
            for node in owner.declarations():
                key = node.name.key
                if isinstance(node, ast.Const):
                    self.constants[key] = node.name
                else:
                    self._routines[key], key = (owner, node), f"{key}()"
                self._declared.add(node)
                if node not in self._record.declared:
                    self.set(node.name, key=key)

    def history(self, key: str) -> _NameHistory | None:
        if key not in self.histories and key in self._record.histories:
            self.histories[key] = self._record.histories[key].copy()
        return self.histories.get(key)

    def read(self, name: ast.Name, history: _NameHistory) -> None:
        for key in (name.key, f"{name.key}()") if name.text in history.clashes else ():
            if kept := self._record.histories.get(key):  # a past line's read is reported once
                kept.clashes.pop(name.text, None)
        super().read(name, history)

    def read_outside(self, name: ast.Name, is_called: bool) -> None:
        if name.key in self._routines and (history := self.history(f"{name.key}()")):
            self._pending.append(self._routines[name.key])
            self.read(name, history)

    def is_function(self, key: str) -> bool:
        return key in self._routines or key in BUILTINS or key in TYPES or key in library_files()

    def commit(self) -> None:
        self._record.histories |= self.histories
        self._record.declared, self._record.passed = self._declared, self._declared & self.passed


class _Local(_SpellingScope):
    def __init__(self, top: _TopLevel) -> None:
        super().__init__()
        self._top = top

    def definition(self, node: ast.Definition) -> None:
        sizes = set[ast.Expr]()
        for parameter in node.parameters:
            self.set(parameter.name, "declared")
            for extent in parameter.extents or ():
                if isinstance(extent, ast.Name):
                    sizes.add(extent)
                    self.set(extent, "declared")
        for parameter in node.parameters:
            computed = (extent for extent in parameter.extents or () if extent not in sizes)
            self.uses(*computed, parameter.like, parameter.dtype, parameter.default)
        self.block(node.body)

    def set(self, name: ast.Name, kind: str = "plain", key: str = "") -> None:
        if name.key not in self.histories and name.key in self._top.constants:
            super().set(self._top.constants[name.key], "outer")
        super().set(name, kind)

    def read_outside(self, name: ast.Name, is_called: bool) -> None:
        if name.key in self._top.constants:
            self._top.use(name, is_called)
        else:
            self._top.read_outside(name, is_called)

    def is_function(self, key: str) -> bool:
        return self._top.is_function(key)


def _refusal(first: _Setting, second: _Setting, reading: ast.Name) -> TileBasicError:
    old, new = first.name, second.name
    return TileBasicError(
        f"{new.text} and {old.text} are one name, since names ignore case, so this replaces "
        f"{old.text}",
        new.span,
        "if they are two things, rename one; if they are one, spell it one way",
        ((f"{old.text} is set here", old.span), (f"{old.text} is read again here", reading.span)),
    )
