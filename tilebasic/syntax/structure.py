"""The rules on where a statement may stand, and on what a line number may be used for."""

from collections.abc import Callable
from dataclasses import replace

from tilebasic.errors import Source, TileBasicError
from tilebasic.syntax import ast
from tilebasic.syntax.build_statements import as_call_statement
from tilebasic.syntax.words import DEFINITIONS

Report = Callable[[TileBasicError], None]


def _raise(error: TileBasicError) -> None:
    raise error


def make_program(
    source: Source, block: ast.Block, at_prompt: bool, report: Report = _raise
) -> ast.Program:
    """`report` is given each error. If it returns, so does this."""
    named = {
        statement.line
        for statement in ast.statements(block)
        if isinstance(statement, ast.Goto | ast.Gosub | ast.Restore) and statement.line is not None
    }
    block = _Tidier(named, at_prompt, report).block(block, ())
    _check_lines(block, set(), _labels(block, report), report)
    return ast.Program(source, block)


class _Tidier:
    """Drops unused line numbers, and settles what a bare expression is."""

    def __init__(self, named_lines: set[int], at_prompt: bool, report: Report) -> None:
        self.named_lines = named_lines
        self.at_prompt = at_prompt
        self.report = report

    def block(self, block: ast.Block, within: tuple[str, ...]) -> ast.Block:
        _check_defined_once(block, self.report)
        return tuple(
            self.statement(statement, within)
            for statement in block
            if not isinstance(statement, ast.Label) or statement.number in self.named_lines
        )

    def statement(self, node: ast.Statement, within: tuple[str, ...]) -> ast.Statement:
        match node:
            case ast.Echo() if not self.at_prompt or (within and within[0] in DEFINITIONS):
                try:
                    return as_call_statement(node.span, node.value)
                except TileBasicError as error:
                    self.report(error)
                    return ast.Print(node.span, (node.value,))
            case ast.Exit(span, kind) | ast.Continue(span, kind) if kind not in within:
                self.report(TileBasicError(f"{_word(node)} {kind} is not inside a {kind}", span))
            case ast.Import() if within:
                self.report(TileBasicError("IMPORT must be outside every block", node.span))
            case ast.Return() if node.value and "FUNCTION" not in within:
                self.report(TileBasicError("only a FUNCTION can RETURN a value", node.span))
            case ast.If():
                inner = (*within, "IF")
                branches = tuple(replace(b, body=self.block(b.body, inner)) for b in node.branches)
                return ast.If(node.span, branches, self.block(node.otherwise, inner))
            case ast.For() | ast.While() | ast.Definition():
                return replace(node, body=self.block(node.body, (*within, _word(node))))
        return node


def _word(node: ast.Statement) -> str:
    return "SUB" if isinstance(node, ast.Function) and node.is_sub else type(node).__name__.upper()


def _check_defined_once(block: ast.Block, report: Report) -> None:
    seen: dict[str, ast.Name] = {}
    for name in (node.name for node in block if isinstance(node, ast.Definition | ast.Const)):
        if (earlier := seen.setdefault(name.key, name)) is not name:
            notes = (("the first is here", earlier.span),)
            hint = "names ignore case" if earlier.text != name.text else ""
            report(TileBasicError(f"{name.text} is defined twice", name.span, hint, notes))


def _labels(block: ast.Block, report: Report) -> dict[int, ast.Label]:
    labels: dict[int, ast.Label] = {}
    for label in ast.statements(block):
        if isinstance(label, ast.Label) and labels.setdefault(label.number, label) is not label:
            notes = (("the first is here", labels[label.number].span),)
            report(
                TileBasicError(f"two lines are numbered {label.number}", label.span, notes=notes)
            )
    return labels


def _check_lines(
    block: ast.Block, outer: set[int], labels: dict[int, ast.Label], report: Report
) -> None:
    reachable = outer | {node.number for node in block if isinstance(node, ast.Label)}
    for node in block:
        if isinstance(node, ast.Goto | ast.Gosub | ast.Restore) and node.line is not None:
            if node.line not in labels:
                report(TileBasicError(f"there is no line {node.line}", node.span))
            elif node.line not in reachable and not isinstance(node, ast.Restore):
                message = f"cannot jump to line {node.line}: it is in another block"
                hint = "a jump may leave an IF or a loop, but not enter one or leave a definition"
                report(TileBasicError(message, node.span, hint))
        for inner in ast.blocks(node):
            _check_lines(
                inner, set() if isinstance(node, ast.Definition) else reachable, labels, report
            )
