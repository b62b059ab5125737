"""Holds a kernel to the rules of `ops.py`. A failure here is a fault in the compiler."""

import math
from collections.abc import Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Kernel, Op, Type, Value
from tilebasic.ir.printer import format_kernel
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64
from tilebasic.semantics.functions import COMBINERS, FUNCTIONS

INDEX, CONDITION = Type(I64), Type(BOOL)


class MalformedIR(Exception):
    pass


def verify(kernel: Kernel) -> None:
    try:
        known = {scalar.value for scalar in kernel.scalars}
        _verify_block(kernel.setup, known)
        _verify_block(kernel.body, known)
        if not (_types(kernel.grid) == _types(kernel.body.args) == [INDEX] * len(kernel.grid)):
            raise MalformedIR("the grid and the block's coordinates do not match")
    except MalformedIR as fault:
        raise MalformedIR(f"{fault}, in\n{format_kernel(kernel)}") from None


def _verify_block(block: Block, known: set[Value]) -> None:
    """Adds the block's own values to those that are in scope."""
    known.update(block.args)
    for op in block.ops:
        if not known.issuperset(op.operands):
            raise MalformedIR(f"{op} uses a value that is out of scope")
        if tuple(_types(op.results)) != op.result_types() or not _is_well_typed(op):
            raise MalformedIR(f"{op} is ill-typed")
        for inner in op.blocks:
            _verify_block(inner, known)
            known.difference_update(inner.own_values())
        known.update(op.results)
    if not known.issuperset(block.yields):
        raise MalformedIR("a block yields a value that is out of scope")


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _are_indices(indices: Sequence[Value], rank: int, shape: tuple[int, ...]) -> bool:
    return rank > 0 and _types(indices) == [Type(I64, shape)] * rank


def _is_well_typed(op: Op) -> bool:
    if any(extent < 1 for result in op.results for extent in result.shape):
        return False
    match op:
        case ops.Map(name, args):
            function, kind = FUNCTIONS[name], args[-1].type
            expected = [kind] * function.arity
            if name == "select":
                expected[0] = Type(BOOL, kind.shape)
            return kind.dtype in function.accepts and _types(args) == expected
        case ops.Bitcast(source, dtype):
            return source.dtype.bits == dtype.bits and BOOL not in (source.dtype, dtype)
        case ops.Broadcast(source, shape):
            pairs = zip(source.shape, shape, strict=False)
            return len(source.shape) in (0, len(shape)) and all(a in (1, b) for a, b in pairs)
        case ops.Reshape(source, shape):
            return source.size == math.prod(shape)
        case ops.Permute(source, order):
            return sorted(order) == list(range(len(source.shape)))
        case ops.Take(source, indices):
            return _are_indices(indices, len(source.shape), op.result.shape)
        case ops.Access():
            return _is_well_typed_access(op)
        case ops.Reduce(args, axes, combine):
            return _is_fold(args, axes, combine)
        case ops.Scan(args, axis, combine):
            return _is_fold(args, (axis,), combine)
        case ops.Mma(a, b, acc):
            return _are_factors(a, b, acc) and a.dtype is b.dtype and not acc.dtype.is_narrow
        case ops.ScaledMma(a, b, acc, a_scale, b_scale):
            fit = all(_are_factors(*pair, acc) for pair in ((a, b), (a_scale, b_scale)))
            are_floats = (
                acc.dtype in (F32, F64) and a_scale.dtype.is_float and b_scale.dtype.is_float
            )
            return fit and are_floats and a.dtype is b.dtype and not a.shape[-1] % a_scale.shape[-1]
        case ops.Check(condition):
            shapes = {value.shape for value in op.operands}
            return condition.dtype is BOOL and shapes <= {(), condition.shape}
        case ops.For(start, stop, inits, body):
            takes = _types(body.args) == [INDEX, *_types(inits)]
            return (
                start.type == stop.type == INDEX and takes and _types(body.yields) == _types(inits)
            )
        case ops.While(condition, inits, body):
            gives = _types(body.yields) == [CONDITION, *_types(inits)]
            return condition.type == CONDITION and gives and _types(body.args) == _types(inits)
        case ops.If(condition, then, otherwise):
            return condition.type == CONDITION and _types(then.yields) == _types(otherwise.yields)
    return True


def _are_factors(a: Value, b: Value, product: Value) -> bool:
    (*batch, m, k), n = a.shape, b.shape[-1]
    return (b.shape, product.shape) == ((*batch, k, n), (*batch, m, n))


def _is_well_typed_access(op: ops.Access) -> bool:
    view = op.view
    rank, dtype = len(view.extents), view.array.dtype
    if not _are_indices((view.offset, *view.extents, *view.strides), 2 * rank + 1, ()):
        return False
    match op:
        case ops.Load(_, origin, shape, pad):
            return _are_indices(origin, rank, ()) and len(shape) == rank and pad.type == Type(dtype)
        case ops.Store(_, origin, value):
            return _are_indices(origin, rank, ()) and (len(value.shape), value.dtype) == (
                rank,
                dtype,
            )
        case ops.Gather(_, indices, pad):
            return _are_indices(indices, rank, op.result.shape) and pad.type == Type(dtype)
        case ops.Scatter(_, indices, value):
            return _are_indices(indices, rank, value.shape) and value.dtype is dtype
        case ops.Atomic(_, kind, indices, value, expected):
            compares = (expected and expected.type) == (value.type if kind == "cas" else None)
            return _are_indices(indices, rank, value.shape) and value.dtype is dtype and compares
    return True


def _is_fold(args: Sequence[Value], axes: Sequence[int], combine: str | Block) -> bool:
    shape = args[0].shape
    if any(arg.shape != shape for arg in args) or not set(axes) <= set(range(len(shape))):
        return False
    if isinstance(combine, str):
        return (
            combine in COMBINERS and len(args) == 1 and args[0].dtype in FUNCTIONS[combine].accepts
        )
    scalars = [Type(arg.dtype) for arg in args]
    is_pure = all(op.effect is Effect.NONE for op in combine.walk())
    fits = _types(combine.args) == scalars * 2 and _types(combine.yields) == scalars
    return len(axes) == 1 and is_pure and fits
