"""Appends ops to a block, and gives each the span of the source being read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilebasic.errors import Span
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Number, Op, Shape, Type, Value
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType


class OpBuilder:
    def __init__(self, block: Block | None = None) -> None:
        self.block = block or Block()
        self.span: Span | None = None

    def emit(self, op: Op) -> tuple[Value, ...]:
        op.results = tuple([Value(kind, op) for kind in op.result_types()])
        op.span = op.span or self.span
        self.block.ops.append(op)
        return op.results

    def value(self, op: Op) -> Value:
        (result,) = self.emit(op)
        return result

    def adopt(self, op: Op, result: Value) -> None:
        """Emit an op as the new source of an existing value, whose users stay as they are."""
        self.emit(op)
        op.results, result.op = (result,), op

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def constant(self, number: Number, dtype: DType = I64, shape: Shape = ()) -> Value:
        """A float is rounded to `dtype`; an integer must fit it."""
        if dtype in (F32, F64) and abs(number) < 1e38:
            number = float(dtype.numpy.type(float(number)))  # the same, and much quicker
        elif dtype.is_float:
            number = float(cast(np.asarray(number, np.float64), dtype))
        else:
            number = bool(number) if dtype is BOOL else int(number)
        scalar = self.value(ops.Constant(number, dtype))
        return self.broadcast(scalar, shape) if shape else scalar

    def iota(self, shape: Shape, axis: int = 0) -> Value:
        """Each lane's coordinate along `axis`."""
        alone = tuple(n if other == axis else 1 for other, n in enumerate(shape))
        return self.broadcast(self.reshape(self.value(ops.Iota(shape[axis])), alone), shape)

    def map(self, function: str, *args: Value | Number) -> Value:
        """Operands are broadcast together, and a number takes the last value's type."""
        values = [arg for arg in args if isinstance(arg, Value)]
        shape, dtype = common_shape(values), values[-1].dtype
        given = (arg if isinstance(arg, Value) else self.constant(arg, dtype) for arg in args)
        return self.value(ops.Map(function, tuple([self.broadcast(arg, shape) for arg in given])))

    def cast(self, source: Value, dtype: DType) -> Value:
        return source if source.dtype is dtype else self.value(ops.Cast(source, dtype))

    def bitcast(self, source: Value, dtype: DType) -> Value:
        return source if source.dtype is dtype else self.value(ops.Bitcast(source, dtype))

    def broadcast(self, source: Value, shape: Shape) -> Value:
        """As in NumPy: missing axes are added in front."""
        if source.shape == shape:
            return source
        if source.shape:
            source = self.reshape(source, (1,) * (len(shape) - len(source.shape)) + source.shape)
        return source if source.shape == shape else self.value(ops.Broadcast(source, shape))

    def reshape(self, source: Value, shape: Shape) -> Value:
        return source if source.shape == shape else self.value(ops.Reshape(source, shape))

    def repeat(self, source: Value, count: int, axis: int) -> Value:
        """As NumPy's: each lane is followed by its copies."""
        before, after = source.shape[: axis + 1], source.shape[axis + 1 :]
        copies = self.broadcast(
            self.reshape(source, (*before, 1, *after)), (*before, count, *after)
        )
        return self.reshape(copies, (*before[:-1], before[-1] * count, *after))

    def permute(self, source: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return source
        return self.value(ops.Permute(source, tuple(order)))


def common_shape(values: Iterable[Value]) -> Shape:
    shapes = {value.shape for value in values} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else max(shapes, default=())


def block_of(*types: Type) -> Block:
    """An empty block that takes arguments of these types."""
    return Block(tuple(Value(kind) for kind in types))
