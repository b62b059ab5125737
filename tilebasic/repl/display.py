"""How the prompt shows values and definitions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilebasic.host.interpreter import Interpreter
from tilebasic.host.module import Module
from tilebasic.repl.console import Console
from tilebasic.semantics.formatting import format_grid, format_shape
from tilebasic.syntax import ast
from tilebasic.syntax.headings import comments_above, header_of
from tilebasic.syntax.source import text_of
from tilebasic.values.core import NUMERIC, HostArray, Routine, dtype_of, is_weak, shape_of
from tilebasic.values.nested_arrays import element_text

_WIDEST_VALUE = 60


def echo(interpreter: Interpreter, typed: ast.Expr, console: Console) -> None:
    """A name alone calls a definition that needs no arguments, and describes any other."""
    if isinstance(typed, ast.Name) and isinstance(named := interpreter.argument(typed), Routine):
        if any(parameter.default is None for parameter in named.node.parameters):
            console.code(header_of(named.node))
            return
        typed = ast.Call(typed.span, typed, (), (), None)
    evaluate: Any = (
        interpreter.call_or_tile if isinstance(typed, ast.Call) else interpreter.evaluate
    )
    value = evaluate(typed)
    interpreter.ports.end_line()
    has_arrays = isinstance(value, tuple) and any(map(_is_array, value))
    for item in value if has_arrays else [] if value is None else [value]:
        if _is_array(item):
            elements = np.asarray(interpreter.builder.data(item))
            console.heading(_kind_of(item))
            if np.size(elements):
                print(format_grid(elements, console.width, element_text(item))[0])
        else:
            print(interpreter.io.text(item))


def _is_array(value: Any) -> bool:
    return isinstance(value, HostArray | np.ndarray) and bool(shape_of(value))


def _kind_of(array: HostArray | np.ndarray[Any, Any]) -> str:
    text = f"{format_shape(array.shape)} {dtype_of(array)}"
    tile = getattr(array, "tile", None)
    return f"{text}, in tiles of {format_shape(tile)}" if tile else text


def variables(module: Module, interpreter: Interpreter) -> Iterator[str]:
    """A line for each variable and constant. No array is fetched from its device."""
    frame = module.frame
    widest = max(map(len, frame.variables), default=0)
    for key, value in sorted(frame.variables.items()):
        if _is_array(value):
            shown = _kind_of(value)
        elif isinstance(value, tuple) and any(map(_is_array, value)):
            shown = f"a tuple of {len(value)}"
        else:
            shown = f'"{value}"' if isinstance(value, str) else interpreter.io.text(value)
            shown = " ".join(shown.split("\n"))
            shown = shown if len(shown) <= _WIDEST_VALUE else f"{shown[:_WIDEST_VALUE]}..."
            if isinstance(value, NUMERIC) and not is_weak(value):
                shown += f" ({dtype_of(value)})"
        note = ", constant" if key in frame.constants else ", a view" * (key in frame.borrowed)
        yield f"{key:<{widest}}  {shown}{note}"


def with_helpers(routine: Routine) -> str:
    """A definition's source, then all that it uses from its file and that file's imports."""
    assert isinstance(routine.resolve, Module)
    homes: dict[ast.Definition | ast.Const, Module] = {routine.node: routine.resolve}
    found = list(homes)
    for node in found:
        for key in (name.key for name in ast.walk(node) if isinstance(name, ast.Name)):
            for module in (homes[node], *homes[node].imports):
                if used := module.declaration_of(key):
                    found += [] if used in homes else [used]
                    homes[used] = module
                    break
    constants = [node for node in found if isinstance(node, ast.Const)]
    parts = [comments_above(n.span) + text_of(n.span) for n in found if n not in constants]
    heading = "".join(f"CONST {text_of(node.span)}\n" for node in constants)
    return heading + "\n" * bool(heading) + "\n\n".join(parts)
