"""A recipe is what a pickle holds in order to make its kernels again: source text, as plain data.

It names none of our classes, so they are free to change. There are three kinds:

    None                    the standard library
    ("file", name, text)    what `tb.load` or `tb.compile` read
    ("cells", scopes)       a notebook's definitions; the first scope is the notebook's own

A cell's CONST may come from a Python variable, so a scope also holds its constants' values. After
`n = 2` in Python, and the cell `CONST By = n + 1` with a FUNCTION that uses it, the scope is

    {"name": "<prompt>", "text": "CONST By = n + 1\\nFUNCTION ...", "constants": {"BY": 3}, ...}

A change to any of these forms needs a new `FORMAT`, and `load` must go on reading the earlier ones.
"""

import marshal
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import Source, Span, TileBasicError
from tilebasic.host import loading
from tilebasic.host.data import DataList
from tilebasic.host.module import Module
from tilebasic.layout.core import Layout
from tilebasic.runtime.arrays import storage_of
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, DType
from tilebasic.semantics.promotion import Hexadecimal
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse
from tilebasic.syntax.source import make_source, quoted, read_text, text_of
from tilebasic.values.core import HostArray, Known, PadMode, Routine
from tilebasic.values.nested_arrays import NestedArray
from tilebasic.values.unrounded import is_unrounded, unrounded

FORMAT = 1

_ARRAY_FIELDS = ("name", "shape", "offset", "strides", "tile", "nesting", "coordinates")


class ScopeRecipe(TypedDict):
    name: str
    text: str  # its IMPORTs, CONSTs and definitions
    constants: dict[str, object]  # by key, as `plain` gives them
    data: tuple[list[ast.Datum], dict[int | None, int], int]  # the fields of a `DataList`
    imports: list[int]  # other scopes that it sees


Recipe = tuple[str, str, str] | tuple[str, list[ScopeRecipe]] | None


@dataclass(eq=False)
class Loaded:
    program: ast.Program
    module: Module
    recipe: Recipe


def of_file(program: ast.Program, module: Module) -> Recipe:
    name = program.source.name
    return "file", loading.absolute(name) if module.imports else name, program.source.text


def of_cells(routine: Routine) -> Recipe:
    module = routine.resolve
    assert isinstance(module, Module)
    imports = [f"IMPORT {quoted(m.file.name)}\n" for m in reversed(module.imports) if m.file]
    nodes = module.declarations()
    text = "".join(imports) + declarations_text((isinstance(n, ast.Const), n.span) for n in nodes)
    values = {key: module.frame.variables[key] for key in module.frame.constants}
    constants = used_constants(values, [n.span for n in nodes if not isinstance(n, ast.Const)])
    data = astuple(module.data)
    scope = ScopeRecipe(name="<prompt>", text=text, constants=constants, data=data, imports=[])
    return "cells", [scope]


def declarations_text(declarations: Iterable[tuple[bool, Span]]) -> str:
    """Each is given as whether it is a CONST, whose span starts at its name, and its span."""
    return "".join(f"{'CONST ' * is_const}{text_of(span)}\n" for is_const, span in declarations)


def plain(value: Any, convert: Callable[[Any], object] | None = None) -> object:
    """A value in Python's own types. `convert` is for the parts of one that has parts."""
    convert = convert or plain
    if type(value) is tuple:
        return "tuple", [convert(part) for part in value]
    if isinstance(value, Hexadecimal):
        return "hexadecimal", int(value)
    if is_unrounded(value):
        return "unrounded", plain(value.exact)
    if isinstance(value, np.generic | np.ndarray):
        return "tile", value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, HostArray):
        exact = value.storage.exact
        return plain_array(vars(value), value.storage.read(), exact.read() if exact else None)
    if isinstance(value, DType):
        return "type", value.numpy_name
    if isinstance(value, Layout):
        return "layout", value.shape, value.stride
    return ("function", value.name.upper()) if hasattr(value, "name") else value


def plain_array(
    fields: Mapping[str, Any], storage: NDArray[Any], exact: NDArray[Any] | None = None
) -> object:
    kept = {name: fields[name] for name in (*_ARRAY_FIELDS, "leaf_strides") if name in fields}
    if mode := fields.get("pad_mode"):
        kept["pad_mode"] = mode.value
    data = storage.tobytes(), None if exact is None else exact.tobytes()
    return "array", fields["dtype"].numpy_name, *data, plain(fields["pad"]), kept


def used_constants(
    values: Mapping[str, object], users: list[Span], convert: Callable[[Any], object] = plain
) -> dict[str, object]:
    """Those that are named in any of the spans. Another could be a large array."""
    words = {word for span in users for word in re.findall(r"\w+[$%]?", text_of(span).upper())}
    return {key: convert(values[key]) for key in sorted(values.keys() & words)}


def _value(held: Any, module: Module) -> object:
    match held:
        case ("tuple", parts):
            return tuple(_value(part, module) for part in parts)
        case ("tile", kind, shape, data):
            return np.frombuffer(data, BY_NUMPY_NAME[kind].numpy).reshape(shape)[()]
        case ("hexadecimal", number):
            return Hexadecimal(number)
        case ("unrounded", exact):
            return unrounded(cast(Known, _value(exact, module)))
        case ("array", kind, data, exact, pad, fields):
            dtype, make = (
                BY_NUMPY_NAME[kind],
                NestedArray if "leaf_strides" in fields else HostArray,
            )
            fields = fields | {"pad": _value(pad, module), "readonly": True, "in_constant": True}
            fields["pad_mode"] = PadMode(fields["pad_mode"]) if "pad_mode" in fields else None
            storage = storage_of(np.frombuffer(data, dtype.numpy))
            storage.exact = storage_of(np.frombuffer(exact, np.float64)) if exact else None
            return make(dtype=dtype, storage=storage, **fields)
        case ("type", kind):
            return BY_NUMPY_NAME[kind]
        case ("layout", shape, stride):
            return Layout(shape, stride)
        case ("function", key):
            return module(key) or BUILTINS[key]
    return held


def load(version: int, recipe: Recipe) -> Loaded | None:
    """None is the standard library. The result is the last one, unless a file has changed."""
    if version > FORMAT:
        raise TileBasicError("a later release of TileBASIC pickled this kernel", hint="upgrade")
    if recipe is None:
        return None
    last = _last_loaded(marshal.dumps(recipe, 2))  # in version 2, equal data gives equal bytes
    if not last or not _is_current(last[0]):
        last[:] = [_load(recipe)]
    return last[0]


@lru_cache(maxsize=32)
def _last_loaded(key: bytes) -> list[Loaded]:
    return []


def _is_current(loaded: Loaded) -> bool:
    modules = loaded.module, *loaded.module.imports
    if any("LOADARRAY" in text_of(n.span).upper() for m in modules for n in m.declarations()):
        return False  # a constant may hold what was in the file
    try:
        return all(_read_again(m.file) == m.file for m in modules if m.file)
    except TileBasicError:
        return False


def _read_again(file: Source) -> Source:
    return make_source(read_text(file.name), file.name)


def _load(recipe: tuple[str, str, str] | tuple[str, list[ScopeRecipe]]) -> Loaded:
    if len(recipe) == 3:
        program = parse(recipe[2], recipe[1])
        return Loaded(program, loading.load(program), recipe)
    scopes = recipe[1]
    programs = [parse(scope["text"], scope["name"]) for scope in scopes]
    modules = list(map(loading.load, programs))
    for scope, module in zip(scopes, modules, strict=True):
        module.imports += (modules[at] for at in scope["imports"])
        module.data = DataList(*scope["data"])
    for scope, module in zip(scopes, modules, strict=True):
        module.frame.variables |= {k: _value(v, module) for k, v in scope["constants"].items()}
        module.frame.constants.update(scope["constants"])
    return Loaded(programs[0], modules[0], recipe)
