"""The rule of `Take`, which slices of tiles, CAT and `t[indices]` are made of.

Each lane of the source gets the sum of the lanes that read it. Where the index along each axis is
a line, that is another `Take`, with the line inverted:

    y[i] = x[2 * i + 1]        dx[j] = g[(j - 1) / 2], where that is one of g's lanes

So it is for constant indices that swap lanes in pairs. Any others are summed in scratch memory.
The language never uses a lane whose index is out of range, so those lanes are dropped.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilebasic.autodiff.gradients import Gradient
from tilebasic.autodiff.scratch import BackwardBuilder
from tilebasic.ir import ops
from tilebasic.ir.axes import long_axes
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Type, Value
from tilebasic.ir.evaluate import constant_lanes
from tilebasic.semantics.dtypes import BOOL, I64

_MOST_READERS = 8  # of one lane, that are summed by a `Take` each


class _Line(NamedTuple):
    """The index `(start + step * i) // divisor`, or that modulo `period`. i runs along `axis`."""

    start: Value
    axis: int | None = None
    step: int = 0
    divisor: int = 1
    period: int = 0

    @property
    def is_straight(self) -> bool:
        return self.divisor == 1 and not self.period


def take_along(b: OpBuilder, x: Value, axis: int, index: Value) -> Value:
    indices = (index if at == axis else b.iota(index.shape, at) for at in range(len(x.shape)))
    return b.value(ops.Take(x, tuple(indices)))


def through_take(b: BackwardBuilder, op: ops.Take, g: Gradient, at: int) -> Gradient:
    grad = g.clean(b)
    if total := _by_inverting(b, op, grad):
        return Gradient(total)
    if _swaps_pairs(op):
        return Gradient(b.value(ops.Take(grad, op.indices)))
    sums = b.scratch("sums", Type(grad.dtype, op.source.shape))
    b.put(sums, b.constant(0, grad.dtype, op.source.shape))
    b.add_into(sums, op.indices, grad)
    return Gradient(b.get(sums))


def _by_inverting(b: OpBuilder, op: ops.Take, grad: Value) -> Value | None:
    lines = [line for index in op.indices if (line := _line(b, index))]
    axes = [line.axis for line in lines if line.axis is not None]
    if len(lines) < len(op.indices) or len(set(axes)) < len(axes):
        return None
    if math.prod(line.divisor for line in lines) > _MOST_READERS:
        return None
    if any(line.period and line.period < grad.shape[line.axis or 0] for line in lines):
        return None
    shape = op.source.shape
    if repeated := tuple(a for a, n in enumerate(grad.shape) if a not in axes and n > 1):
        grad = b.value(ops.Reduce((grad,), repeated, "add"))
    total = None
    readers = [list(_readers(b, line, b.iota(shape, a), grad)) for a, line in enumerate(lines)]
    for choice in itertools.product(*readers):
        indices, is_read = [b.constant(0, I64, shape)] * len(grad.shape), b.constant(True, BOOL)
        for line, (index, holds) in zip(lines, choice, strict=True):
            is_read = b.map("and", is_read, holds)
            if line.axis is not None:
                indices[line.axis] = index
        taken = b.value(ops.Take(grad, tuple(indices))) if axes else b.reshape(grad, ())
        share = b.map("select", is_read, taken, 0)
        total = b.map("add", total, share) if total else share
    return total


def _readers(b: OpBuilder, line: _Line, j: Value, grad: Value) -> Iterator[tuple[Value, Value]]:
    """Each i whose index may be j, with whether it is."""
    if line.axis is None:
        yield j, b.map("eq", j, line.start)
        return
    for rest in range(line.divisor):
        distance = b.map("sub", b.map("add", b.map("mul", j, line.divisor), rest), line.start)
        i = b.map("floordiv", distance if line.step > 0 else b.map("neg", distance), abs(line.step))
        holds = b.map("eq", b.map("mod", distance, abs(line.step)), 0)
        if line.period:
            i, holds = b.map("mod", i, line.period), b.map("lt", j, line.period)
        within = b.map("and", b.map("le", 0, i), b.map("lt", i, grad.shape[line.axis]))
        yield i, b.map("and", holds, within)


def _line(b: OpBuilder, index: Value) -> _Line | None:
    if not index.shape:
        return _Line(index)
    match index.op:
        case ops.Iota():
            return _Line(b.constant(0), 0, 1)
        case ops.Broadcast(source) | ops.Reshape(source) if line := _line(b, source):
            if line.axis is None or source.shape[line.axis] == 1:
                return _Line(line.start) if line.is_straight else None
            if isinstance(index.op, ops.Broadcast):
                return line
            before, after = long_axes(source.shape), long_axes(index.shape)
            if [source.shape[a] for a in before] == [index.shape[a] for a in after]:
                return line._replace(axis=after[before.index(line.axis)])
        case ops.Map("neg", (x,)) if (line := _line(b, x)) and line.is_straight:
            return _Line(b.map("neg", line.start), line.axis, -line.step)
        case ops.Map(function, (x, y)) if (left := _line(b, x)) and (right := _line(b, y)):
            if left.is_straight and right.is_straight:
                return _combined(b, function, left, right)
    return None


def _combined(b: OpBuilder, function: str, x: _Line, y: _Line) -> _Line | None:
    start, number = b.map(function, x.start, y.start), ops.constant_of(y.start)
    if x.axis is None and y.axis is None:
        return _Line(start)
    if function in ("add", "sub") and None in (x.axis, y.axis):
        step = x.step + (y.step if function == "add" else -y.step)
        return _Line(start, y.axis if x.axis is None else x.axis, step)
    if y.axis is not None or not number:
        return None
    if function == "mul":
        return _Line(start, x.axis, x.step * int(number))
    if function in ("floordiv", "mod") and number > 0 and abs(x.step) == 1:
        return (
            x._replace(divisor=int(number)) if function != "mod" else x._replace(period=int(number))
        )
    return None


def _swaps_pairs(op: ops.Take) -> bool:
    indices = [lanes for index in op.indices if (lanes := constant_lanes(index)) is not None]
    if len(indices) < len(op.indices) or op.source.shape != op.result.shape:
        return False
    places = np.ravel_multi_index(np.array(indices, np.intp), op.source.shape, mode="clip").ravel()
    return bool(np.array_equal(places[places], np.arange(places.size)))
