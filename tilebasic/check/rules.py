"""Calls of a FUNCTION that has a rule, in a kernel that is being lowered to be differentiated.

Both are inlined. For `FUNCTION Snap(x) BACKWARD Straight`, whose rule returns dy, `Snap(t)` is

    y = round t
    withrule (t) (y)  rule(dy): yield dy

A rule that launches kernels is for the host alone. In a kernel such a FUNCTION is derived as usual.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from tilebasic.check.builder import KernelBuilder
from tilebasic.check.inlining import Inliner
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator import rules
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Type, Value
from tilebasic.ir.gradient_rule import WithRule
from tilebasic.operations.builder import flatten
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, Array, Operand, Routine, Term, dtype_of, shape_of


def launches(routine: Routine) -> bool:
    """Whether it is a kernel, or anything that it names is one or uses BACKWARD."""
    reached = [routine]
    for each in reached:
        names = {x.key for x in ast.walk(*each.node.body) if isinstance(x, ast.Name)}
        if isinstance(each.node, ast.Kernel) or "BACKWARD" in names:
            return True
        called = (x.callee for x in ast.walk(*each.node.body) if isinstance(x, ast.Call))
        found = (each.resolve(x.key) for x in called if isinstance(x, ast.Name))
        reached += {x for x in found if isinstance(x, Routine) and x not in reached}
    return False


def call_with_rule(
    inliner: Inliner,
    inline: rules.Call,
    routine: Routine,
    args: Sequence[Term],
    keywords: Mapping[str, Term],
    span: Span | None,
) -> Term | None:
    """`routine` looks its names up as the kernel does."""
    b, variables = inliner.builder, inliner.evaluator.enter(routine, args, keywords).variables
    inputs = [_loaded(b, variables[p.name.key]) for p in routine.node.parameters]
    kept = rules.keep(inline, routine, inputs) if rules.keeper_of(routine) else ()
    result = kept[0] if kept else inline(routine, inputs)
    tiles = [x for x in flatten(inputs) if isinstance(x, Value)]
    outputs = [x for x in flatten([NONE if result is None else result]) if isinstance(x, Value)]
    floats = [x for x in outputs if x.dtype.is_float]
    if result is None or not floats or not any(x.dtype.is_float for x in tiles):
        return result
    with b.ir.inside(block_of(*(Type(x.dtype.widened, x.shape) for x in floats))) as block:
        given = iter(block.args)  # by place, since one value may be returned twice
        seeds = [next(given) if x.dtype.is_float else NONE for x in outputs]
        found = rules.call_rule(
            inline, routine, seeds, inputs, kept, lambda x: isinstance(x, Value)
        )
        pairs = [pair for pair in zip(tiles, found, strict=True) if pair[0].dtype.is_float]
        block.yields = tuple(map(partial(_gradient, b, routine), *zip(*pairs, strict=True)))
    b.span = span
    ruled = b.ir.emit(WithRule(tuple(x for x, _ in pairs), tuple(floats), block))
    new = iter([b.marked(x, b.marks_of(old)) for old, x in zip(floats, ruled, strict=True)])

    def replaced(value: Term) -> Term:
        if isinstance(value, tuple):
            return tuple(map(replaced, value))
        return next(new) if isinstance(value, Value) and value.dtype.is_float else value

    return replaced(result)


def _loaded(b: KernelBuilder, value: Term) -> Term:
    """A rule gives gradients of tiles, so a whole array or a slice is read first."""
    if not (isinstance(value, Array) and value.dtype.is_float):
        return value
    if value.tile:
        message = f"in a kernel, a FUNCTION with a rule takes tiles, and {value.name} is an array"
        raise TileBasicError(message, hint="pass one of its tiles, or give the kernel the rule")
    return b.data(value)


def _gradient(b: KernelBuilder, routine: Routine, tile: Value, gradient: Term) -> Value:
    """Zero in the lanes that are absent."""
    if isinstance(gradient, Operand) and not shape_of(gradient) and dtype_of(gradient).is_float:
        gradient = b.broadcast(b.value(b.data(gradient)), tile.shape)
    rules.check_gradient(routine, tile, gradient)
    wide = b.convert(b.data(gradient), tile.dtype.widened)
    return b.value(b.kept(wide, b.present(tile), 0))
