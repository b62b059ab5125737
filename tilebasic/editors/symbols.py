"""What each name in a file stands for.

A name inside a definition is its own if it is a parameter or a size, or is set anywhere there.
Otherwise it is a definition or a constant of the file, of its imports or of the library. Before
round brackets, only a name that is declared hides a function: in `mean = MEAN(x)` there are two.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.check import names
from tilebasic.editors.project import Place, Project, start_of
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.syntax.lexer import token_span

_DECLARATIONS = (ast.Dim, ast.Shared, ast.View, ast.Const)


class Use(NamedTuple):
    name: ast.Name
    origin: ast.Name | None  # where it is first given a meaning; None if it is built in or unknown


class Scope:
    """The variables of a definition, or of the top level."""

    def __init__(self, project: Project, node: ast.Definition | None) -> None:
        self._project = project
        self.roots: tuple[ast.Node, ...] = project.main.program.body
        self.variables: dict[str, ast.Name] = {}
        if node:
            self.roots = (*node.parameters, *filter(None, [node.rule]), *node.body)
            self.variables = {parameter.name.key: parameter.name for parameter in node.parameters}
        self.declared = set(self.variables)
        for parameter in node.parameters if node else ():
            for size in parameter.extents or ():
                if isinstance(size, ast.Name) and not (
                    parameter.is_out and isinstance(project.declaration_of(size.key), ast.Const)
                ):
                    self.variables.setdefault(size.key, size)
        statements = list(ast.statements(node.body if node else project.main.program.body))
        self.declared |= {s.name.key for s in statements if isinstance(s, _DECLARATIONS)}
        cut = {s.name for s in statements if isinstance(s, ast.Tile | ast.Pad)}
        for target in names.targets(*self.roots):
            name = target.callee if isinstance(target, ast.Call) and not target.args else target
            if isinstance(name, ast.Name) and not (
                name in cut and project.declaration_of(name.key)
            ):
                self.variables.setdefault(name.key, name)

    def origin_of(self, key: str, is_called: bool) -> ast.Name | None:
        declaration = self._project.declaration_of(key)
        is_function = isinstance(declaration, ast.Definition) or is_built_in(key)
        if key in self.variables and (key in self.declared or not (is_called and is_function)):
            return self.variables[key]
        return declaration.name if declaration else None

    def routine_called(self, key: str) -> ast.Definition | None:
        found = self._project.declaration_of(key)
        is_meant = isinstance(found, ast.Definition) and self.origin_of(key, True) is found.name
        return found if is_meant and isinstance(found, ast.Definition) else None

    def uses(self) -> Iterator[Use]:
        settled: dict[ast.Name, ast.Name | None] = {}
        for node in ast.walk(*self.roots):
            if isinstance(node, ast.Name) and node.text:
                origin = settled[node] if node in settled else self.origin_of(node.key, False)
                yield Use(node, origin)
            elif isinstance(node, ast.Hint):
                settled |= dict.fromkeys(setting.name for setting in node.settings)
            elif isinstance(node, ast.Call):
                routine = None
                if isinstance(node.callee, ast.Name):
                    settled[node.callee] = self.origin_of(node.callee.key, True)
                    routine = self.routine_called(node.callee.key)
                parameters = {p.name.key: p.name for p in routine.parameters} if routine else {}
                settled |= {given.name: parameters.get(given.name.key) for given in node.keywords}
            elif isinstance(node, ast.For):
                yield from self._after_next(node)

    def _after_next(self, loop: ast.For) -> Iterator[Use]:
        """The tree does not keep the `i` of `NEXT i`."""
        file, span = self._project.main, loop.span
        token = file.token_at((span.end_line, span.end_column))
        if token and token.type == "NAME" and token.key == loop.counter.key:
            name = ast.Name(token_span(span.source, token), str(token), token.key)
            yield Use(name, self.variables[token.key])


def is_built_in(key: str) -> bool:
    return key in BUILTINS or key in DType.__members__


class Symbols:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.scope = cache(lambda node: Scope(project, node))
        self._uses = cache(self._find_uses)

    def _find_uses(self, node: ast.Definition | None) -> dict[Place, Use]:
        own = [Use(node.name, node.name)] if node and node.name.text else []
        return {start_of(use.name.span): use for use in (*own, *self.scope(node).uses())}

    def scope_at(self, line: int) -> Scope:
        return self.scope(self._project.main.definition_at(line))

    def use_at(self, place: Place) -> Use | None:
        file = self._project.main
        token = file.token_at(place)
        start = (token.line, token.column) if token else place
        return self._uses(file.definition_at(place[0])).get(start) or self._uses(None).get(start)

    def uses(self) -> list[Use]:
        """All of the file's, in the order of its text."""
        nodes = [
            node for node in self._project.main.program.block if isinstance(node, ast.Definition)
        ]
        found = {place: use for node in (None, *nodes) for place, use in self._uses(node).items()}
        return [found[place] for place in sorted(found)]
