"""Makes expression nodes. Each public method is a rule of the grammar and takes its children."""

import math
import sys
from dataclasses import dataclass
from typing import Any

from tilebasic.errors import Source, Span, TileBasicError
from tilebasic.semantics.promotion import Hexadecimal
from tilebasic.syntax import ast
from tilebasic.syntax.lexer import Token, token_span
from tilebasic.syntax.source import MAX_DEPTH


@dataclass
class Suffix:
    """Arguments or indices, before they meet what they follow."""

    span: Span
    items: tuple[ast.Expr, ...]
    is_call: bool
    keywords: tuple[ast.Keyword, ...] = ()
    along: ast.Expr | None = None

    def applied_to(self, base: ast.Expr) -> ast.Call | ast.Index:
        span = joined(base.span, self.span)
        if self.is_call:
            return ast.Call(span, base, self.items, self.keywords, self.along)
        return ast.Index(span, base, self.items)


@dataclass
class Along:
    axis: ast.Expr


def joined(first: Span, last: Span) -> Span:
    return Span(first.source, first.line, first.column, last.end_line, last.end_column)


class ExpressionRules:
    def __init__(self, source: Source) -> None:
        self.source = source

    def on_name(self, span: Span, token: Token) -> ast.Name:
        return ast.Name(span, str(token), token.upper())

    def on_string(self, span: Span, token: Token) -> ast.String:
        text = token[1:-1].replace('""', '"')
        return ast.String(span, sys.intern(text))  # a quick launch knows a string by its address

    def on_number(self, span: Span, token: Token) -> ast.Number:
        value: int | float
        if token[0] == "&":
            value = Hexadecimal.of(int(token[2:], 16))
        elif math.isinf(value := float(token)):
            raise TileBasicError("this number is too large even for F64", span)
        elif token.isdigit():
            value = int(token.lstrip("0") or "0")
        if isinstance(value, int) and value >= 1 << 64:
            hint = "write it as a float, such as 1E20"
            raise TileBasicError("this integer does not fit in 64 bits", span, hint)
        return ast.Number(span, value)

    def on_whole(self, span: Span) -> ast.Whole:
        return ast.Whole(span)

    def on_tuple(self, span: Span, *items: ast.Expr) -> ast.Tuple:
        return ast.Tuple(span, items)

    def on_literal(self, span: Span, *items: ast.Expr) -> ast.Literal:
        return ast.Literal(span, items)

    def on_expressions(self, span: Span, *items: ast.Expr) -> tuple[ast.Expr, ...]:
        return items

    on_extents = on_expressions

    def on_slice(
        self, span: Span, start: ast.Expr | None, stop: ast.Expr | None, step: ast.Expr | None
    ) -> ast.Slice:
        return ast.Slice(span, start or ast.Whole(span), stop or ast.Whole(span), step)

    def on_chain(self, span: Span, first: ast.Expr, *rest: Any) -> ast.Chain:
        links = [
            ast.Link(token_span(self.source, operator), operator.upper(), operand)
            for operator, operand in zip(rest[::2], rest[1::2], strict=True)
        ]
        return ast.Chain(span, first, tuple(links))

    def on_comparison(self, span: Span, first: ast.Expr, *rest: Token | ast.Expr) -> ast.Chain:
        chain = self.on_chain(span, first, *rest)
        if len(chain.links) > 1:
            hint = "join two comparisons with AND, as in a < b AND b < c"
            raise TileBasicError("comparisons cannot be chained", chain.links[1].span, hint)
        return chain

    def on_unary(self, span: Span, *items: Token | ast.Expr) -> ast.Expr:
        """Two of an operator undo each other, so a long run keeps just one or two."""
        *operators, operand = items
        assert isinstance(operand, ast.Expr)
        undoing = [str(operator).upper() for operator in operators if operator != "+"]
        for op in undoing[: 2 - len(undoing) % 2] or ["+"]:
            operand = ast.Unary(span, op, operand)
        return operand

    def on_power(self, span: Span, *items: Token | ast.Expr) -> ast.Expr:
        """A sign covers all that is to its right: `2 ^ -3 ^ 2` is `2 ^ -(3 ^ 2)`."""
        if sum(isinstance(item, Token) for item in items) > MAX_DEPTH:
            raise TileBasicError(f"signed powers are nested more than {MAX_DEPTH} deep", span)
        operands: list[ast.Expr] = []  # from right to left
        for item in reversed(items):
            if isinstance(item, Token):
                sign = joined(token_span(self.source, item), span)
                operands = [ast.Unary(sign, str(item), _power(operands[-1].span, span, operands))]
            else:
                operands.append(item)
        return _power(span, span, operands)

    def on_postfix(self, span: Span, base: ast.Expr, *suffixes: Suffix) -> ast.Expr:
        if len(suffixes) > MAX_DEPTH:
            raise TileBasicError(f"more than {MAX_DEPTH} brackets follow one value", span)
        for suffix in suffixes:
            base = suffix.applied_to(base)
        return base

    on_kernel_call = on_target = on_postfix

    def on_indices(self, span: Span, *items: ast.Expr) -> Suffix:
        return Suffix(span, items, is_call=False)

    def on_along(self, span: Span, axis: ast.Expr) -> Along:
        return Along(axis)

    def on_setting(self, span: Span, name: ast.Name, value: ast.Expr) -> ast.Keyword:
        return ast.Keyword(span, name, value)

    def on_arguments(self, span: Span, *items: ast.Expr | ast.Keyword | Along) -> Suffix:
        args: list[ast.Expr] = []
        keywords: dict[str, ast.Keyword] = {}
        along = None
        for item in items:
            if isinstance(item, Along):
                along = item.axis
            elif isinstance(item, ast.Keyword):
                if keywords.setdefault(item.name.key, item) is not item:
                    raise TileBasicError(f"{item.name.text} is given twice", item.span)
            elif keywords:
                raise TileBasicError("an argument after a named one needs a name too", item.span)
            else:
                args.append(item)
        return Suffix(span, tuple(args), True, tuple(keywords.values()), along)


def _power(first: Span, last: Span, backwards: list[ast.Expr]) -> ast.Expr:
    if len(backwards) == 1:
        return backwards[0]
    return ast.Power(joined(first, last), tuple(reversed(backwards)))
