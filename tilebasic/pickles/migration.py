"""Turns the pickles of release 0.2.0 into recipes.

Those of files and of the library hold text already. A kernel from a notebook's cell was pickled
with its syntax tree and all of the notebook's variables, each under the path that its class had
then. Such a pickle first asks for `tilebasic.api.Function`. From then on, a stand-in answers for
each of those paths that has gone, and only keeps what it is given. The source text is cut out of
the old spans, and the constants' values are read by their old field names.
"""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, Self

import numpy as np

from tilebasic.pickles import recipes
from tilebasic.semantics.formatting import format_value

_OLD_MODULES = {
    "builtins": "asking atomics builder closeness declaration folds frame host layouts making maths"
    " multiply nested_arrays shapes strings threads values",
    "host": "data loading module",
    "runtime": "dlpack libraries loans storage",
    "syntax": "ast",
}


def reader(name: str, unpickle: Callable[..., object]) -> Callable[..., object]:
    """What answers for a name that `tilebasic.api` had."""
    if name == "standard_library":
        return lambda device: unpickle(1, None, device, None)
    if name == "_from_text":
        return lambda text, file, device: unpickle(1, ("file", file, text), device, None)
    _answer_for_old_paths()
    return lambda old, device: unpickle(1, _recipe(vars(old)["resolve"]), device, _key(old))


class _StandIn(tuple[Any, ...]):
    """A tuple, since some of the old classes were named tuples."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __new__(cls, *fields: object) -> Self:
        return super().__new__(cls, fields)


def _stand_in(name: str) -> type[_StandIn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (_StandIn,), {})


@cache
def _answer_for_old_paths() -> None:
    for folder, names in _OLD_MODULES.items():
        for path in (f"tilebasic.{folder}.{name}" for name in names.split()):
            try:
                module = importlib.import_module(path)
            except ModuleNotFoundError:
                module = sys.modules[path] = ModuleType(path)
            vars(module).setdefault("__getattr__", _stand_in)


def _recipe(notebook: object) -> recipes.Recipe:
    """Imports keep the text that they had, since the pickle does not say where their files were."""
    modules = [notebook]
    for module in modules:
        modules += (other for other in vars(module)["imports"] if other not in modules)
    return "cells", [_scope(vars(module), modules) for module in modules]


def _scope(module: dict[str, Any], modules: list[object]) -> recipes.ScopeRecipe:
    frame, data = vars(module["frame"]), vars(module["data"])
    constants = [vars(node)["span"] for node in module["_constants"].values()]
    definitions = [vars(routine.node)["span"] for routine in module["routines"].values()]
    values = {_key(node): value for node, value in module["_early_values"].items()}
    values |= {key: frame["variables"][key] for key in frame["constants"]}
    spans = [*constants, *definitions]
    items = [(x, x if isinstance(x, str) else format_value(x)) for x in data["_values"]]
    return recipes.ScopeRecipe(
        name=spans[0].source.name if spans else "",
        text=recipes.declarations_text((at < len(constants), s) for at, s in enumerate(spans)),
        constants=recipes.used_constants(
            values, definitions if module is vars(modules[0]) else spans, _plain
        ),
        data=(items, data["_line_starts"], data["_position"]),
        imports=[modules.index(other) for other in module["imports"]],
    )


def _key(old: object) -> str:
    """Of a routine or a CONST."""
    key: str = vars(vars(vars(old).get("node", old))["name"])["key"]
    return key


def _plain(value: Any) -> object:
    kind = type(value).__name__
    if kind == "Routine":
        return "function", _key(value)
    if kind not in ("HostArray", "NestedArray"):
        return recipes.plain(value, _plain)
    storage = vars(value.storage[0] if type(value.storage).__name__ == "Retyped" else value.storage)
    elements = np.zeros(storage["size"], np.uint8) if storage["_host"] is None else storage["_host"]
    whole = storage["size"] - storage["size"] % value.dtype.size
    return recipes.plain_array(vars(value), elements.view(np.uint8)[:whole])
