"""Takes tuples apart where paths join, so that each item crosses as a variable of its own.

    t = (m, (l, acc))     becomes     T = Outline(2)      T[0] = m
                                      T[1] = Outline(2)   T[1][0] = l   T[1][1] = acc

Paths on which the outlines differ are in conflict, as they are for any two constants.
"""

from collections.abc import Iterable

from tilebasic.check.flow import RESULT, Variables
from tilebasic.check.joins import Conflict, Maybe, Outline
from tilebasic.errors import TileBasicError


def owner(key: str) -> str:
    """The variable that an item belongs to."""
    return key.partition("[")[0]


def take_apart(variables: Variables, keys: Iterable[str]) -> None:
    """Those of these variables that hold tuples."""
    for key in keys:
        if key != RESULT and isinstance(value := variables.get(key), tuple):
            items = {f"{key}[{at}]": item for at, item in enumerate(value)}
            variables.update({key: Outline(len(value)), **items})
            take_apart(variables, items)


def put_together(variables: Variables) -> None:
    def whole(key: str) -> object:
        outline = variables.get(key)
        if not isinstance(outline, Outline):
            return outline
        items = [whole(f"{key}[{at}]") for at in range(outline.length)]
        if any(item is None or isinstance(item, Maybe) for item in items):
            return Conflict(TileBasicError("is set on only some paths", hint="set it before them"))
        return next((item for item in items if isinstance(item, Conflict)), tuple(items))

    parts = [key for key in variables if "[" in key]
    variables.update({key: whole(key) for key in variables.keys() - parts})
    for key in parts:
        del variables[key]
