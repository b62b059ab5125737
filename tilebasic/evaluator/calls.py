"""Matches a call's arguments to parameters, and shows in an error which call led to it."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tilebasic.errors import CheckFailed, Span, TileBasicError
from tilebasic.evaluator.expressions import suggestion
from tilebasic.folders import data_folder
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import Routine

_T = TypeVar("_T")

_MOST_NOTES = 4


def usage(routine: Routine) -> str:
    names = (("OUT " if p.is_out else "") + p.name.text for p in routine.node.parameters)
    return f"it is {routine.name}({', '.join(names)})"


def missing_argument(routine: Routine, parameter: ast.Parameter) -> TileBasicError:
    message = f"{routine.name} needs an argument for {parameter.name.text}"
    return TileBasicError(message, hint=usage(routine))


def note_call(error: TileBasicError, routine: Routine, call: Span) -> None:
    """Show the call that led to an error. One that the library raised is the caller's to mend."""
    if error.span and is_in_library(error.span) and not is_in_library(call):
        blame_caller(error, routine, call)
    elif len(error.notes) < _MOST_NOTES:
        error.notes += ((f"in this call of {routine.name}", call),)


def called_from(error: TileBasicError, routine: Routine, call: Span | None) -> TileBasicError:
    """On the host, only an error inside another file shows the call that led there."""
    home = routine.node.span.source
    is_inside = isinstance(routine.node, ast.Function) or (
        error.span and (error.span.source is home or is_in_library(routine.node.span))
    )
    if is_inside and call and call.source is not home:
        note_call(error, routine, call)
    return error


def blame_caller(error: TileBasicError, routine: Routine, call: Span | None) -> None:
    """Move an error out of the library, to a call of one of its entries. Python's has no span."""
    if not error.span or not is_in_library(error.span):
        return
    reason = ""
    if isinstance(error, CheckFailed):
        reason = error.reason.removeprefix(f"{routine.name}: ")
        is_own = reason != error.reason or error.span.source is routine.node.span.source
        if error.in_kernel and not is_own:
            return  # an earlier launch's, which a GPU reports late
        if re.match(r"\w+: ", reason):
            return  # the same, from another entry of this file
    error.notes = () if reason else (("the library found it here", error.span),)
    error.message, error.span = f"{routine.name}: {reason or error.message}", call
    error.args = (error.message,)


def is_in_library(span: Span) -> bool:
    return Path(span.source.name).parent == data_folder("stdlib")


def match_arguments(
    routine: Routine,
    args: Sequence[_T],
    keywords: Mapping[str, _T],
    skips: Callable[[ast.Parameter, _T], bool] | None = None,
) -> dict[str, _T]:
    """Each argument by its parameter's key. If `skips` holds, it goes to a later parameter."""
    parameters = routine.node.parameters
    if not keywords and not skips and len(args) <= len(parameters):
        return {parameter.name.key: x for parameter, x in zip(parameters, args, strict=False)}
    given = {}
    remaining = iter(parameters)
    for value in args:
        parameter = next((p for p in remaining if not (skips and skips(p, value))), None)
        if parameter is None:
            most = plural(len(parameters), "parameter")
            message = f"too many arguments: {routine.name} has {most} and is given {len(args)}"
            raise TileBasicError(message, hint=usage(routine))
        given[parameter.name.key] = value
    keys = [parameter.name.key for parameter in parameters]
    for name, value in keywords.items():
        key = name.upper()
        if key not in keys:
            hint = suggestion(key, keys) or usage(routine)
            raise TileBasicError(f"{routine.name} has no parameter {name}", hint=hint)
        if key in given:
            raise TileBasicError(f"{routine.name} is given {name} twice", hint=usage(routine))
        given[key] = value
    return given
