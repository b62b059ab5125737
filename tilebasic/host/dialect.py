"""One-kernel programs: a file in the dialect of cuTile BASIC, rewritten as an ordinary KERNEL.

Its INPUTs and OUTPUTs become parameters, shaped by their DIMs, and the other statements the body:

    INPUT N, A()                    KERNEL Program(OUT B(N) AS F32, A(N))
    DIM A(N), B(N)                    TILE A(4), B(4)
    TILE A(4), B(4)          ->       B(BID) = A(BID) + 1
    B(BID) = A(BID) + 1             END KERNEL
    OUTPUT B
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import PurePath
from typing import Any

from tilebasic.errors import Span, TileBasicError
from tilebasic.syntax import ast


@dataclass(frozen=True)
class OneKernel:
    kernel: ast.Kernel
    inputs: tuple[ast.Name | ast.Call, ...]  # as INPUT has them: `N` or `A()`
    outputs: tuple[ast.Name, ...]
    sizes: dict[str, tuple[str, int]]  # the INPUTs that are an axis of an input array


def name_of(target: ast.Expr) -> ast.Name:
    """The variable in `x`, `A()` or `A[i]`."""
    if isinstance(target, ast.Call | ast.Index):
        return name_of(target.callee if isinstance(target, ast.Call) else target.base)
    assert isinstance(target, ast.Name)
    return target


def is_whole_array(target: ast.Expr) -> bool:
    """Whether a target of INPUT or READ has the form `A()`."""
    return isinstance(target, ast.Call) and not target.args


def as_one_kernel(program: ast.Program) -> OneKernel | None:
    """None unless the program reads a BID of the language's own outside its definitions."""
    if "BID" not in program.source.text.upper() or "BID" in program.definitions:
        return None
    uses = [n for n in ast.walk(*program.body) if isinstance(n, ast.Name) and n.key == "BID"]
    if not uses or "BID" in _assigned(program.body):
        return None
    return _DialectRewriter(program, uses[0].span).one_kernel()


def _assigned(block: ast.Block) -> set[str]:
    targets: list[ast.Expr] = []
    for node in ast.statements(block):
        match node:
            case ast.Assign() | ast.Read() | ast.Input() | ast.Inspect():
                targets += node.targets
            case ast.Update():
                targets.append(node.target)
            case ast.For():
                targets.append(node.counter)
            case ast.Const() | ast.Dim() | ast.View():
                targets.append(node.name)
    return {name_of(target).key for target in targets}


def _name(span: Span, text: str) -> ast.Name:
    return ast.Name(span, text, text.upper())


class _DialectRewriter:
    def __init__(self, program: ast.Program, span: Span) -> None:
        self.program = program
        self.span = span
        nodes = list(ast.statements(program.body))
        targets = [t for node in nodes if isinstance(node, ast.Input) for t in node.targets]
        self.inputs = {name_of(target).key: _input(target) for target in targets}
        for node in nodes:
            if isinstance(node, ast.Input) and any(node.defaults):
                raise TileBasicError("in a one-kernel program INPUT takes no default", node.span)
        self.outputs = {n.key: n for o in nodes if isinstance(o, ast.Output) for n in o.names}
        self.dims = {node.name.key: node for node in nodes if isinstance(node, ast.Dim)}
        self.data = [x for node in nodes if isinstance(node, ast.Data) for x in node.items]
        self.arrays = {**self.outputs} | {
            key: name_of(target) for key, target in self.inputs.items() if self._is_array(key)
        }
        assigned = (t for node in nodes if isinstance(node, ast.Assign) for t in node.targets)
        self.variables = {t.key for t in assigned if isinstance(t, ast.Name)} - self.inputs.keys()
        self.position = _name(span, "the position in DATA")

    def _is_array(self, key: str) -> bool:
        return isinstance(self.inputs[key], ast.Call) or key in self.dims

    def one_kernel(self) -> OneKernel:
        self._require_grid()
        sizes = self._sizes()
        scalars = (
            ast.Parameter(target.span, name_of(target), False, False, None, None, None, None)
            for key, target in self.inputs.items()
            if key not in self.arrays and key not in sizes
        )
        parameters = (*map(self._array_parameter, self.arrays.values()), *scalars)
        body = _by_element(self._block(self.program.body), self._untiled())
        if self.data:
            body = (ast.Assign(self.span, (self.position,), ast.Number(self.span, 0)), *body)
        stem = PurePath(self.program.source.name).stem
        name = stem if re.fullmatch(r"[A-Za-z]\w*", stem, re.ASCII) else "Program"
        kernel = ast.Kernel(
            self.span, _name(self.span, name), parameters, None, body, is_thread=False
        )
        inputs = tuple(
            ast.Call(target.span, name_of(target), (), (), None) if key in self.arrays else target
            for key, target in self.inputs.items()
        )
        return OneKernel(kernel, inputs, tuple(self.outputs.values()), sizes)

    def _require_grid(self) -> None:
        if any(isinstance(node, ast.Grid) for node in ast.statements(self.program.body)):
            return
        first = next(iter(self.outputs.values()), None)
        if first is None:
            hint = "BID belongs in a KERNEL, or in a one-kernel program that names its results"
            message = "this file reads BID, so it is one kernel, but it has no OUTPUT"
            raise TileBasicError(message, self.span, hint)
        if first.key in self.dims and first.key in self._untiled():
            hint = f"this file reads BID, so it is one kernel: it needs a TILE {first.text}(…)"
            message = f"the grid is the tiles of the first OUTPUT, but {first.text} has no TILE"
            raise TileBasicError(message, first.span, hint)

    def _untiled(self) -> set[str]:
        statements = ast.statements(self.program.body)
        tiled = {node.name.key for node in statements if isinstance(node, ast.Tile)}
        return {*self.arrays, *self.dims} - tiled

    def _sizes(self) -> dict[str, tuple[str, int]]:
        return {
            extent.key: (key, axis)
            for key, dim in reversed(self.dims.items())
            for axis, extent in enumerate(dim.extents)
            if key in self.inputs and isinstance(extent, ast.Name) and extent.key in self.inputs
        }

    def _array_parameter(self, name: ast.Name) -> ast.Parameter:
        dim, is_out = self.dims.get(name.key), name.key in self.outputs
        if name.key in self.inputs:
            dim = dim or ast.Dim(name.span, name, (), None, None)
        elif dim is None:
            hint = f"this file reads BID, so it is one kernel: give {name.text} a shape with DIM"
            raise TileBasicError(f"OUTPUT {name.text} is not an array", name.span, hint)
        elif not dim.dtype and not dim.like:
            dim = replace(dim, dtype=_name(dim.span, "I32" if name.key[-1] == "%" else "F32"))
        for size in dim.extents:
            if isinstance(size, ast.Name) and size.key in self.variables:
                message = f"{size.text} is a variable, so it cannot be a size of {name.text}"
                hint = (
                    f"this file reads BID, so it is one kernel: set {size.text} by CONST or INPUT"
                )
                raise TileBasicError(message, size.span, hint)
        if dim.like and not isinstance(dim.like, ast.Name):
            raise TileBasicError("LIKE needs the name of an INPUT array here", dim.like.span)
        like = dim.like if isinstance(dim.like, ast.Name) else None
        extents = None if like else dim.extents
        return ast.Parameter(dim.span, name, is_out, False, extents, like, dim.dtype, None)

    def _block(self, block: ast.Block) -> ast.Block:
        if block is self.program.body and isinstance(block[-1], ast.End):
            block = block[:-1]
        return tuple(new for node in block for new in self._statement(node))

    def _statement(self, node: ast.Statement) -> Iterator[ast.Statement]:
        match node:
            case ast.Input() | ast.Output() | ast.Data() | ast.Import():
                pass
            case ast.Dim() if node.name.key in self.arrays:
                pass
            case ast.Tile() if node.name.key not in self.arrays:
                if node.name.key not in self.dims:
                    yield ast.Dim(node.span, node.name, node.extents, None, None)
                else:
                    yield node
            case ast.End():
                yield ast.Exit(node.span, "KERNEL")
            case ast.Read():
                for target in node.targets:
                    yield from (self._read_array if is_whole_array(target) else self._read)(target)
            case ast.If():
                branches = tuple(replace(b, body=self._block(b.body)) for b in node.branches)
                yield ast.If(node.span, branches, self._block(node.otherwise))
            case ast.For() | ast.While():
                yield replace(node, body=self._block(node.body))
            case _:
                yield node

    def _read_array(self, target: ast.Expr) -> Iterator[ast.Statement]:
        """A loop for each axis, round a READ of one element."""
        span, name = target.span, name_of(target)
        tiles = (n for n in ast.statements(self.program.body) if isinstance(n, ast.Tile))
        local_tiles = {n.name.key: n for n in tiles if n.name.key not in self.arrays}
        declaration = self.dims.get(name.key) or local_tiles.get(name.key)
        if not declaration or not declaration.extents:
            raise TileBasicError(f"READ needs a DIM that gives the extents of {name.text}", span)
        counters = [_name(span, f"READ's index {axis}") for axis in range(len(declaration.extents))]
        body = tuple(self._read(ast.Index(span, name, tuple(counters))))
        for counter, extent in reversed([*zip(counters, declaration.extents, strict=True)]):
            last = ast.Chain(span, extent, (ast.Link(span, "-", ast.Number(span, 1)),))
            body = (ast.For(span, counter, ast.Number(span, 0), last, None, body),)
        yield from body

    def _read(self, target: ast.Expr) -> Iterator[ast.Statement]:
        """A choice by position, which the compiler resolves wherever the position is constant."""
        span = target.span
        if not self.data:
            raise TileBasicError("Out of DATA", span, "the program has no DATA statement")

        def position_is(op: str, number: int) -> ast.Expr:
            return ast.Chain(span, self.position, (ast.Link(span, op, ast.Number(span, number)),))

        def take(datum: ast.Datum) -> ast.Block:
            (value, text), name = datum, name_of(target)
            if name.key.endswith("$"):
                return (ast.Assign(span, (target,), ast.String(span, text)),)
            if not isinstance(value, str):
                return (ast.Assign(span, (target,), ast.Number(span, value)),)
            message = ast.String(span, f'{name.text} needs a number, not "{value}"')
            return *take((0, "")), ast.Assert(span, ast.Number(span, False), message)

        *choices, last = map(take, self.data)
        branches = tuple(ast.Branch(span, position_is("=", i), c) for i, c in enumerate(choices))
        yield ast.Assert(span, position_is("<", len(self.data)), ast.String(span, "Out of DATA"))
        yield from (ast.If(span, branches, last),) if branches else last
        yield ast.Update(span, self.position, "+", ast.Number(span, 1))


def _by_element(part: Any, arrays: set[str]) -> Any:
    """With `A(i)` as `A[i]` for each of these arrays."""
    if isinstance(part, tuple):
        return tuple(_by_element(item, arrays) for item in part)
    if not isinstance(part, ast.Node):
        return part
    part = replace(
        part, **{f.name: _by_element(getattr(part, f.name), arrays) for f in fields(part)}
    )
    match part:
        case ast.Call(callee=ast.Name(key=key), keywords=(), along=None) if key in arrays:
            return ast.Index(part.span, part.callee, part.args)
    return part


def _input(target: ast.Expr) -> ast.Name | ast.Call:
    if isinstance(target, ast.Name) or (isinstance(target, ast.Call) and not target.args):
        return target
    raise TileBasicError("in a one-kernel program INPUT takes names, as in N or A()", target.span)
