"""The values of a program's DATA statements, and how far READ has come."""

from dataclasses import dataclass, field

from tilebasic.errors import TileBasicError
from tilebasic.syntax import ast


@dataclass
class DataList:
    items: list[ast.Datum] = field(default_factory=list)
    line_starts: dict[int | None, int] = field(default_factory=lambda: {None: 0})
    position: int = 0

    def add(self, program: ast.Program) -> None:
        for node in ast.statements(program.block):
            if isinstance(node, ast.Data):
                self.items += node.items
            elif isinstance(node, ast.Label):
                self.line_starts[node.number] = len(self.items)

    def restore(self, line: int | None) -> None:
        self.position = self.line_starts[line]

    def read(self, count: int) -> list[ast.Datum]:
        items = self.items[self.position : self.position + count]
        if len(items) < count:
            hint = f"READ needs {count} and {len(items)} are left; RESTORE starts again"
            raise TileBasicError("Out of DATA", hint=hint)
        self.position += count
        return items
