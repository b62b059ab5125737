"""Which names statements set and use."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tilebasic.syntax import ast


def targets(*statements: ast.Node) -> Iterator[ast.Expr]:
    """All that the statements assign or declare, at any depth."""
    for node in ast.walk(*statements):
        if isinstance(node, ast.Assign | ast.Input | ast.Read | ast.Inspect):
            yield from node.targets
        elif isinstance(node, ast.Update):
            yield node.target
        elif isinstance(node, ast.For):
            yield node.counter
        elif isinstance(node, ast.Choose):
            yield from node.names
        elif isinstance(node, ast.Const | ast.Dim | ast.View | ast.Tile | ast.Pad | ast.Shared):
            yield node.name


@lru_cache(maxsize=4096)
def assigned(*statements: ast.Node) -> dict[str, bool]:
    """The key of each variable that may change, and whether as a whole rather than in part."""
    found: dict[str, bool] = {}
    for target in targets(*statements):
        if isinstance(target, ast.Name):
            found[target.key] = True
        elif isinstance(target, ast.Index) and isinstance(target.base, ast.Name):
            found.setdefault(target.base.key, False)
    return found


@lru_cache(maxsize=4096)
def started(loop: ast.For | ast.While) -> set[str]:
    """The numeric variables that some statement of a loop gives a value without reading them."""
    found: set[str] = set()
    for node in ast.statements(loop.body):
        if isinstance(node, ast.Assign):
            read = {name.key for name in ast.walk(node.value) if isinstance(name, ast.Name)}
            found |= {name.key for name in node.targets if isinstance(name, ast.Name)} - read
        elif isinstance(node, ast.Dim):
            found.add(node.name.key)
    counter = loop.counter.key if isinstance(loop, ast.For) else None
    return {key for key in found if key != counter and key[-1] != "$"}


def only_updated(loop: ast.For | ast.While) -> set[str]:
    """The variables that a loop changes, but only by updating them from themselves."""
    keys = {key for key, wholly in assigned(loop).items() if wholly}
    for target in targets(loop):
        name = target.base if isinstance(target, ast.Index) else target
        if isinstance(name, ast.Name) and (name is not target or name.role is not ast.Role.UPDATE):
            keys.discard(name.key)
    return keys


@lru_cache(maxsize=1024)
def has_another_end(loop: ast.For) -> bool:
    """Whether its body may leave it, or move its counter."""
    leaving = (ast.Exit, ast.Return, ast.Goto, ast.Gosub, ast.End)
    leaves = any(isinstance(node, leaving) for node in ast.statements(loop.body))
    return leaves or loop.counter.key in assigned(*loop.body)


class Mentions:
    """Where the names of a definition stand."""

    def __init__(self, definition: ast.Node) -> None:
        self._places = {node: place for place, node in enumerate(ast.walk(definition))}
        self._names: dict[str, list[int]] = {}
        for node, place in self._places.items():
            if isinstance(node, ast.Name):
                self._names.setdefault(node.key, []).append(place)

    def is_outside(self, key: str, statements: Sequence[ast.Node]) -> bool:
        """Whether a name stands anywhere but in these neighbouring statements."""
        if not statements or statements[0] not in self._places or key not in self._names:
            return True
        start, end = self._places[statements[0]], self._places[_last_node(statements[-1])]
        return self._names[key][0] < start or self._names[key][-1] > end


mentions = lru_cache(maxsize=256)(Mentions)


@lru_cache(maxsize=4096)
def _last_node(statement: ast.Node) -> ast.Node:
    return deque(ast.walk(statement), maxlen=1)[0]
