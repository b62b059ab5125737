"""Makes statement nodes. Each public method is a rule of the grammar and takes its children."""

import math
from collections.abc import Callable
from typing import Any

from tilebasic.errors import Span, TileBasicError
from tilebasic.syntax import ast
from tilebasic.syntax.build_expressions import ExpressionRules, joined
from tilebasic.syntax.lexer import Token, token_span
from tilebasic.syntax.source import text_of

Exprs = tuple[ast.Expr, ...]
_STAGES = ("CPU", "GPU", "IR", "SCHEDULE", "LLVM", "PTX", "TILEIR", "SASS")
_CHARTS, _SCALES = ("LINES", "BARS", "ROOFLINE"), ("LOGX", "LOGY")
_Figure = tuple[ast.Expr, ast.String]
_NAMED_DATA = {"INF": math.inf, "NAN": math.nan, "TRUE": True, "FALSE": False}


def _plain(node: Callable[..., ast.Node]) -> Callable[..., ast.Node]:
    """The rule for a node whose fields are just the children."""
    return staticmethod(node)


class StatementRules(ExpressionRules):
    on_assert = _plain(ast.Assert)
    on_branch = _plain(ast.Branch)
    on_const_item = _plain(ast.Const)
    on_expression_statement = _plain(ast.Echo)
    on_grid = _plain(ast.Grid)
    on_pad_item = _plain(ast.Pad)
    on_randomize = _plain(ast.Randomize)
    on_shared_item = _plain(ast.Shared)
    on_show = _plain(ast.Show)
    on_sync = _plain(ast.Sync)
    on_threads = _plain(ast.Threads)
    on_tile_item = _plain(ast.Tile)
    on_view_item = _plain(ast.View)
    on_while = _plain(ast.While)

    def on_start(self, span: Span, block: ast.Block) -> ast.Block:
        return block

    def on_block(self, span: Span, *items: ast.Statement | ast.Block) -> ast.Block:
        return tuple(s for item in items for s in (item if isinstance(item, tuple) else (item,)))

    def _items(self, span: Span, *items: ast.Statement | Token) -> ast.Block:
        return tuple(item for item in items if isinstance(item, ast.Statement))

    on_const = on_dim = on_view = on_tile = on_pad = on_shared = _items

    def on_label(self, span: Span, token: Token) -> ast.Label:
        return ast.Label(span, self._line_number(token))

    def _line_number(self, token: Token) -> int:
        span = token_span(self.source, token)
        if not token.isdigit():
            raise TileBasicError(f"{token} is not a line number", span)
        return int(self.on_number(span, token).value)

    def on_assign(self, span: Span, targets: Exprs, values: Exprs) -> ast.Assign:
        if len(values) > 1 and len(values) != len(targets):
            hint = "a tuple needs brackets: t = (1, 2)" if len(targets) == 1 else ""
            message = f"the left of = has {len(targets)} but the right has {len(values)} values"
            raise TileBasicError(message, span, hint)
        return ast.Assign(span, targets, _one_value(values))

    def on_update(self, span: Span, targets: Exprs, op: Token, value: ast.Expr) -> ast.Update:
        if len(targets) > 1 or not isinstance(targets[0], ast.Name | ast.Call | ast.Index):
            raise TileBasicError(f"{op} needs one variable or element on its left", span)
        return ast.Update(span, targets[0], op[0], value)

    def on_call_statement(self, span: Span, value: ast.Expr) -> ast.CallStatement:
        return as_call_statement(span, value)

    def on_print(self, span: Span, *items: ast.Expr | Token) -> ast.Print:
        return ast.Print(span, tuple(str(i) if isinstance(i, Token) else i for i in items))

    def on_print_using(self, span: Span, *items: ast.Expr | Token) -> ast.PrintUsing:
        return ast.PrintUsing(span, self.on_print(span, *items).items)

    def on_dim_item(
        self, span: Span, name: ast.Name, shape: Exprs | ast.Expr, dtype: ast.Expr | None
    ) -> ast.Dim:
        if isinstance(shape, ast.Expr):
            return ast.Dim(span, name, (), shape, dtype)
        if not shape:
            raise TileBasicError(f"DIM needs the size of {name.text}", span, "as in DIM A(10)")
        return ast.Dim(span, name, shape, None, dtype)

    def on_if(self, span: Span, *parts: Any) -> ast.If:
        return ast.If(span, parts[:-1], parts[-1] or ())

    def on_for(self, span: Span, counter: ast.Name, *parts: Any) -> ast.For:
        start, stop, step, body, closer = parts
        if closer is not None and closer.key != counter.key:
            message = f"NEXT {closer.text} does not match FOR {counter.text} on line {span.line}"
            raise TileBasicError(message, closer.span, "the innermost loop must end first")
        return ast.For(span, counter, start, stop, step, body)

    def on_exit(self, span: Span, _: Token, kind: Token) -> ast.Exit:
        return ast.Exit(span, kind.upper())

    def on_continue(self, span: Span, _: Token, kind: Token) -> ast.Continue:
        return ast.Continue(span, kind.upper())

    def on_return(self, span: Span, values: Exprs | None) -> ast.Return:
        return ast.Return(span, _one_value(values) if values else None)

    def on_choose(self, span: Span, chosen: ast.Expr, options: Exprs) -> ast.Choose:
        is_list = isinstance(chosen, ast.Tuple)
        items = chosen.items if isinstance(chosen, ast.Tuple) else (chosen,)
        names = tuple(item for item in items if isinstance(item, ast.Name))
        if not names or len(names) < len(items):
            raise TileBasicError("CHOOSE needs a name, or names in brackets", chosen.span)
        rows = tuple(o.items if is_list and isinstance(o, ast.Tuple) else (o,) for o in options)
        for row, option in zip(rows, options, strict=True):
            if len(row) != len(names):
                raise TileBasicError(f"each alternative needs {len(names)} values", option.span)
        return ast.Choose(span, names, rows)

    def on_hint(self, span: Span, *settings: ast.Keyword) -> ast.Hint:
        return ast.Hint(span, settings)

    def on_launch(self, span: Span, call: ast.Call, over: Exprs | None) -> ast.Launch:
        return ast.Launch(span, call, over or ())

    def on_input(
        self, span: Span, prompt: ast.String | None, *items: tuple[ast.Expr, ast.Expr | None]
    ) -> ast.Input:
        targets, defaults = zip(*items, strict=True)
        return ast.Input(span, prompt.value if prompt else None, targets, defaults)

    def on_input_item(
        self, span: Span, target: ast.Expr, default: ast.Expr | None
    ) -> tuple[ast.Expr, ast.Expr | None]:
        if default and not isinstance(target, ast.Name):
            raise TileBasicError("only a plain name can have a default in INPUT", span)
        return target, default

    def on_output(self, span: Span, *names: ast.Name) -> ast.Output:
        return ast.Output(span, names)

    def on_output_item(self, span: Span, name: ast.Name) -> ast.Name:
        return name

    def on_data(self, span: Span, *items: ast.Datum) -> ast.Data:
        return ast.Data(span, items)

    def on_datum(
        self, span: Span, sign: Token | None, item: ast.Number | ast.String | ast.Name
    ) -> ast.Datum:
        value = _NAMED_DATA.get(item.key, item.text) if isinstance(item, ast.Name) else item.value
        if not isinstance(value, str):
            return -value if sign == "-" else value, text_of(span)
        if sign:
            raise TileBasicError("DATA holds numbers and strings, not expressions", span)
        return value, value

    def on_read(self, span: Span, *targets: ast.Expr) -> ast.Read:
        return ast.Read(span, targets)

    def on_restore(self, span: Span, line: Token | None) -> ast.Restore:
        return ast.Restore(span, self._line_number(line) if line else None)

    def on_goto(self, span: Span, line: Token) -> ast.Goto:
        return ast.Goto(span, self._line_number(line))

    def on_gosub(self, span: Span, line: Token) -> ast.Gosub:
        return ast.Gosub(span, self._line_number(line))

    def on_end(self, span: Span, word: Token) -> ast.End:
        return ast.End(span, word.upper())

    def on_import(self, span: Span, path: ast.String) -> ast.Import:
        return ast.Import(span, path.value)

    def on_inspect(
        self,
        span: Span,
        word: Token,
        call: ast.Expr,
        over: Exprs | None,
        last: ast.Expr | tuple[_Figure, ...] | None,
    ) -> ast.Inspect:
        if isinstance(call, ast.Chain) and call.links[0].op == "=":
            hint = "TIME takes one call or expression, as in TIME K(A, B)"
            raise TileBasicError("TIME cannot time an assignment", call.links[0].span, hint)
        if over and not isinstance(call, ast.Call):
            raise TileBasicError("OVER needs a call of a KERNEL", call.span)
        path, figures = (None, last) if isinstance(last, tuple) else (last, ())
        if path and word.upper() != "TRACE":
            raise TileBasicError(f"{word.upper()} has no picture to save", path.span)
        targets, names = tuple(x for x, _ in figures), tuple(name for _, name in figures)
        if figures and word.upper() not in ("TIME", "TRACE"):
            raise TileBasicError("only TIME and TRACE have figures to LET", targets[0].span)
        return ast.Inspect(
            span, word.upper(), call, None, (), over or (), path, None, targets, names
        )

    def on_figures(self, span: Span, *figures: _Figure) -> tuple[_Figure, ...]:
        return figures

    def on_figure(self, span: Span, target: ast.Expr, name: ast.Name | None) -> _Figure:
        if not isinstance(named := name or target, ast.Name):
            raise TileBasicError("this needs a figure's name, as in LET T[i] = bytes", span)
        return target, ast.String(named.span, named.text)

    def on_explain(
        self,
        span: Span,
        stage: ast.Name | None,
        call: ast.Call,
        over: Exprs | None,
        path: ast.Expr | None,
    ) -> ast.Inspect:
        if stage and stage.key not in _STAGES:
            hint = f"the stages are {', '.join(_STAGES)}"
            raise TileBasicError(f"EXPLAIN has no stage called {stage.text}", stage.span, hint)
        if stage and stage.key != "GPU" and path:
            raise TileBasicError(f"EXPLAIN {stage.key} has no picture to save", path.span)
        key = stage.key if stage else None
        return ast.Inspect(span, "EXPLAIN", call, key, (), over or (), path, None, (), ())

    def on_export(
        self, span: Span, call: ast.Call, over: Exprs | None, path: ast.Expr
    ) -> ast.Inspect:
        return ast.Inspect(span, "EXPORT", call, None, (), over or (), path, None, (), ())

    def on_enter(
        self,
        span: Span,
        call: ast.Call,
        over: Exprs | None,
        at: Exprs | None,
        line: ast.Expr | None,
    ) -> ast.Inspect:
        return ast.Inspect(span, "ENTER", call, None, at or (), over or (), None, line, (), ())

    def on_show_warps(
        self, span: Span, what: ast.Name, call: ast.Call, over: Exprs | None, path: ast.Expr | None
    ) -> ast.Inspect:
        if what.key not in ("BANKS", "SECTORS"):
            message = f"before a call, SHOW takes BANKS or SECTORS, not {what.text}"
            raise TileBasicError(message, what.span)
        return ast.Inspect(span, "SHOW", call, what.key, (), over or (), path, None, (), ())

    def on_plot(
        self,
        span: Span,
        items: Exprs,
        over: Exprs | None,
        styles: frozenset[str] | None,
        path: ast.Expr | None,
    ) -> ast.Plot:
        return ast.Plot(span, ast.Tuple(span, items), path, over or (), styles or frozenset())

    def on_styles(self, span: Span, *names: ast.Name) -> frozenset[str]:
        for name in names:
            if name.key not in (*_CHARTS, *_SCALES):
                hint = f"the styles are {', '.join((*_CHARTS, *_SCALES))}"
                raise TileBasicError(f"PLOT has no style called {name.text}", name.span, hint)
        styles = frozenset(name.key for name in names)
        if len(styles.intersection(_CHARTS)) > 1:
            raise TileBasicError(f"PLOT draws only one of {', '.join(_CHARTS)}", span)
        if styles >= {"BARS", "LOGX"}:
            raise TileBasicError("bars have no LOGX", span, "LOGY scales their values")
        return styles

    def on_kernel(self, span: Span, thread: Token | None, *parts: Any) -> ast.Kernel:
        name, parameters, rule, body = parts
        return ast.Kernel(span, name, parameters, rule, body, is_thread=thread is not None)

    def on_function(self, span: Span, word: Token, *parts: Any) -> ast.Function:
        name, parameters, *rule, body = parts
        is_sub = word.type == "SUB"
        return ast.Function(span, name, parameters, None if is_sub else rule[0], body, is_sub)

    def on_rule(self, span: Span, backward: ast.Name, forward: ast.Name | None) -> ast.Rule:
        return ast.Rule(span, backward, forward)

    def on_parameters(self, span: Span, *items: ast.Parameter) -> tuple[ast.Parameter, ...]:
        seen: dict[str, ast.Name] = {}
        for name in (item.name for item in items):
            if (earlier := seen.setdefault(name.key, name)) is not name:
                hint = "names ignore case" if earlier.text != name.text else ""
                raise TileBasicError(f"two parameters are called {name.text}", name.span, hint)
        return items

    def on_parameter(
        self, span: Span, word: Token | None, name: ast.Name, *parts: Any
    ) -> ast.Parameter:
        shape, dtype, default = parts
        extents, like = (None, shape) if isinstance(shape, ast.Name) else (shape, None)
        mode = word.upper() if word else ""
        if mode == "OUT" and shape is None:
            hint = f"write OUT {name.text}(N) or OUT {name.text} LIKE another array"
            raise TileBasicError(f"OUT {name.text} needs a shape", span, hint)
        is_optional = isinstance(default, ast.Name) and default.key == "NONE"
        if shape is not None and ((default and not is_optional) or mode == "CONST"):
            hint = f"one that may be left out is written {name.text}(…) = NONE" if default else ""
            message = "an array parameter cannot be CONST or have a default"
            raise TileBasicError(message + " but NONE" * bool(default), span, hint)
        is_out, is_const = mode == "OUT", mode == "CONST"
        return ast.Parameter(span, name, is_out, is_const, extents, like, dtype, default)


def as_call_statement(span: Span, value: ast.Expr) -> ast.CallStatement:
    if isinstance(value, ast.Name):
        value = ast.Call(value.span, value, (), (), None)
    if not isinstance(value, ast.Call):
        hint = "PRINT it, or assign it to a variable"
        raise TileBasicError("this is a value, not a statement", value.span, hint)
    return ast.CallStatement(span, value)


def _one_value(values: Exprs) -> ast.Expr:
    if len(values) == 1:
        return values[0]
    return ast.Tuple(joined(values[0].span, values[-1].span), values)
