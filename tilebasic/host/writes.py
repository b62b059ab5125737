"""Refuses a call that would write to a temporary array, since the write would be lost.

A temporary is an array that no variable holds, such as `F32(Z)` or `Z + 0`. It is refused for a
kernel's OUT parameter. It is refused for a parameter that a SUB or a FUNCTION writes, unless the
written elements may get out. With `Clear(F32(Z))` they cannot, and with `Show(F32(Z))` they can:

    SUB Clear(A) : A[_] = 0 : END SUB
    SUB Show(A) : A[0] = 0 : PRINT A : END SUB
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import match_arguments
from tilebasic.host.module import derived, module_of
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, HostArray, Routine

_OUTPUTS = (ast.Print, ast.Output, ast.Show, ast.Inspect)
_VIEWS = ("TRANSPOSE", "PERMUTE", "RESHAPE", "TILED")


def is_temporary(value: object) -> bool:
    """A read-only one has an error of its own."""
    if isinstance(value, HostArray):
        return value.temporary and not value.readonly
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.flags.writeable


def refuse_lost_writes(
    routine: Routine, args: Sequence[object], keywords: Mapping[str, object]
) -> None:
    if not any(map(is_temporary, (*args, *keywords.values()))):
        return
    node, uses = routine.node, derived(routine, _surveyed)
    if not uses.written:
        return
    given: dict[str, object] = {}
    with suppress(TileBasicError):  # the call itself will say what is wrong
        given = match_arguments(routine, args, keywords, _skips)
    kept = any(not is_temporary(given[key]) for key in uses.written & given.keys())
    has_outlet = isinstance(node, ast.Function) and (kept or uses.has_output or not node.is_sub)
    for parameter in node.parameters:
        key, name = parameter.name.key, parameter.name.text
        gets_out = has_outlet and key in uses.read
        if key in uses.written and not gets_out and is_temporary(given.get(key)):
            hint = "assign it to a variable, and pass that"
            if parameter.is_out:
                hint += f"; or leave {name} out to get a new array"
            message = f"{routine.name} writes to {name}, but is given a temporary array for it"
            raise TileBasicError(f"{message}, so the result would be lost", hint=hint)


def _skips(parameter: ast.Parameter, value: object) -> bool:
    return parameter.is_out and not (isinstance(value, HostArray | np.ndarray) or value is NONE)


@dataclass
class _Uses:
    """What a routine does with its parameters' elements, directly or through calls."""

    written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)  # other than to compute its own new elements
    has_output: bool = False  # it may print or save something


def parameters_written(routine: Routine) -> set[str]:
    """The keys of those that it may write."""
    return derived(routine, _surveyed).written


def _surveyed(routine: Routine) -> _Uses:
    return _uses(routine, {})


def _uses(routine: Routine, known: dict[Routine, _Uses]) -> _Uses:
    node = routine.node
    if isinstance(node, ast.Kernel):
        outs = {p.name.key for p in node.parameters if p.is_out}
        read = {p.name.key for p in node.parameters if len(outs) > 1 or not p.is_out}
        return _Uses(outs, read, any(isinstance(n, ast.Print) for n in ast.statements(node.body)))
    if routine not in known:
        known[routine] = _Uses()  # a recursive call adds nothing
        _Survey(routine, known).block(node.body)
    return known[routine]


class _Survey:
    def __init__(self, routine: Routine, known: dict[Routine, _Uses]) -> None:
        self.routine, self.known, self.uses = routine, known, known[routine]
        self.parameters = {p.name.key: p.name.key for p in routine.node.parameters}  # and views

    def block(self, block: ast.Block) -> None:
        for node in ast.statements(block):
            parts: Sequence[ast.Node] = list(_expressions(node))
            stored: set[str | None] = set()
            match node:
                case ast.View() if base := self.base(node.value):
                    self.parameters[node.name.key] = base
                    continue
                case ast.Tile() | ast.Pad() | ast.Dim():
                    continue
                case ast.Assign() | ast.Read() | ast.Input() | ast.Inspect():
                    stored = {self.base(t) for t in node.targets if not isinstance(t, ast.Name)}
                    for name in (t for t in node.targets if isinstance(t, ast.Name)):
                        self.uses.read.add(name.key)  # it is a working copy
                case ast.CallStatement() if self.base(node.call.callee):
                    self.uses.has_output = True  # it may be any SUB
                case ast.Update():
                    stored = {self.base(node.target)}
            read = {key for part in parts for key in self.reads(part)}
            self.uses.written |= {key for key in stored if key}
            self.uses.read |= read - stored
            self.uses.has_output |= isinstance(node, _OUTPUTS) or (
                isinstance(node, ast.Assert) and bool(read)
            )

    def base(self, node: ast.Expr) -> str | None:
        """The parameter that an expression is, or is a view of."""
        match node:
            case ast.Name():
                return self.parameters.get(node.key)
            case ast.Call(callee=ast.Name(key=key), args=(first, *_)) if key in _VIEWS:
                return self.base(first)
            case ast.Call(callee=inner) | ast.Index(base=inner):
                return self.base(inner)
        return None

    def reads(self, node: ast.Node) -> Iterator[str]:
        """The parameters whose elements it reads. What its calls write is noted on the way."""
        parts: Sequence[ast.Node] = list(_expressions(node))
        if isinstance(node, ast.Name) and node.key in self.parameters:
            yield self.parameters[node.key]
        elif isinstance(node, ast.Call) and isinstance(node.callee, ast.Name):
            parts = parts if self.base(node.callee) else self.call(node, node.callee.key)
        for part in parts:
            yield from self.reads(part)

    def call(self, node: ast.Call, key: str) -> Sequence[ast.Node]:
        """The arguments that it reads."""
        found = module_of(self.routine).routine(key)
        if found is None and (function := BUILTINS.get(key)):
            if function.place == "written" and node.args and (base := self.base(node.args[0])):
                self.uses.written.add(base)
            self.uses.has_output |= function.has_effects
            if function.group == "Ask" and node.args and isinstance(node.args[0], ast.Name):
                return node.args[1:]
        if found is None:
            return [*node.args, *node.keywords]
        uses, named = _uses(found, self.known), {k.name.key: k.value for k in node.keywords}
        self.uses.has_output |= uses.has_output
        given: dict[str, ast.Expr] = {}
        with suppress(TileBasicError):
            given = match_arguments(found, node.args, named, self.may_skip)
        bases = {name: base for name, value in given.items() if (base := self.base(value))}
        self.uses.written |= {bases[name] for name in uses.written & bases.keys()}
        return [value for name, value in given.items() if name in uses.read or name not in bases]

    def may_skip(self, parameter: ast.Parameter, value: ast.Expr) -> bool:
        return parameter.is_out and isinstance(value, ast.Number)


def _expressions(node: ast.Node) -> Iterator[ast.Node]:
    """What stands directly in a node, but for statements."""
    for field_value in vars(node).values():
        for part in field_value if isinstance(field_value, tuple) else (field_value,):
            if isinstance(part, ast.Branch):
                yield part.condition
            elif isinstance(part, ast.Node) and not isinstance(part, ast.Statement):
                yield part
