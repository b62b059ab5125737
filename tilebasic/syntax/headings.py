"""A definition's heading and comment, as HELP and Python's `help` show them."""

import re

from tilebasic.errors import Span
from tilebasic.syntax import ast
from tilebasic.syntax.outline import TextLine
from tilebasic.syntax.source import rows_of, text_of


def header_of(node: ast.Definition) -> str:
    """As in `KERNEL Add(A(N), OUT C(N))`."""
    return f"{node.words} {signature_of(node)}"


def signature_of(node: ast.Definition) -> str:
    parameters = (" ".join(text_of(parameter.span).split()) for parameter in node.parameters)
    return f"{node.name.text}({', '.join(parameters)})"


def comments_above(span: Span) -> str:
    rows = rows_of(span.source)[: span.line - 1]
    start = len(rows)
    while start and TextLine(rows[start - 1]).is_comment:
        start -= 1
    return "".join(f"{row}\n" for row in rows[start:])


def description_of(node: ast.Definition) -> list[str]:
    """The lines of the comment above it, without their marks."""
    return [
        re.sub(r"(?i)^\s*('+|REM) ?", "", row) for row in comments_above(node.span).splitlines()
    ]
