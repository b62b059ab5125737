"""Decides how each access reaches memory: through a view, or through a tile of pointers.

A view lets the assembler use TMA. It holds tiles at regular steps along positive strides, pads
with 0, NaN or an infinity, and is undefined for a tile that lies wholly outside. So an index is
tested first, and `simplify` drops the test where it can prove it, as it does a `Check`:

    load X (128 * i) (128)    ->    IF 0 <= i AND i < CDIV(N, 128) THEN view_load X (i) ELSE pad

Every other access gets each lane's place in its array, and a mask of the lanes that are inside.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar

import numpy as np

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Kernel, Op, Shape, Type, Value, View
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import BOOL, I32, I64

# As the bytecode numbers them, after 0 for zeros.
_PADDINGS = {"-0.0": 1, "nan": 2, "inf": 3, "-inf": 4}
_SMALLEST_VIEW = 32  # lanes


@dataclass(eq=False)
class ViewAccess(ops.Access):
    """The box of `shape` that starts at `index * steps`, and is not wholly outside."""

    index: tuple[Value, ...]
    steps: Shape
    shape: Shape


@dataclass(eq=False)
class ViewLoad(ViewAccess):
    padding: int

    effect: ClassVar[Effect] = Effect.READ

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.view.array.dtype, self.shape),)


@dataclass(eq=False)
class ViewStore(ViewAccess):
    value: Value

    effect: ClassVar[Effect] = Effect.WRITE


@dataclass(eq=False)
class PointerAccess(ops.Access):
    places: Value  # in elements, from the array's first
    mask: Value
    value: Value  # to write, or to read where the mask is false


@dataclass(eq=False)
class PointerLoad(PointerAccess):
    effect: ClassVar[Effect] = Effect.READ

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.value.dtype, self.places.shape),)


@dataclass(eq=False)
class PointerStore(PointerAccess):
    effect: ClassVar[Effect] = Effect.WRITE


@dataclass(eq=False)
class PointerAtomic(PointerAccess):
    kind: str
    expected: Value | None

    effect: ClassVar[Effect] = Effect.READ | Effect.WRITE

    def result_types(self) -> tuple[Type, ...]:
        return (self.value.type,)


def choose_addressing(kernel: Kernel) -> Kernel:
    return _Addressing(kernel).run()


class _Addressing(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.facts = Facts.of(kernel)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.Access):
            return self.copy(op)
        if isinstance(op, ops.Load | ops.Store):
            shape = op.shape if isinstance(op, ops.Load) else op.value.shape
            if self._suits_view(op, shape):
                return self._by_view(op, shape)
        b = self.b
        match op.with_operands(self.new):
            case ops.Load(view, origin, shape, pad):
                return b.emit(PointerLoad(view, *self._lanes(view, self._box(origin, shape)), pad))
            case ops.Gather(view, indices, pad):
                return b.emit(PointerLoad(view, *self._lanes(view, indices), pad))
            case ops.Store(view, origin, value):
                lanes = self._lanes(view, self._box(origin, value.shape))
                return b.emit(PointerStore(view, *lanes, value))
            case ops.Scatter(view, indices, value):
                return b.emit(PointerStore(view, *self._lanes(view, indices), value))
            case ops.Atomic(view, kind, indices, value, expected):
                lanes = self._lanes(view, indices)
                return b.emit(PointerAtomic(view, *lanes, value, kind, expected))
        return self.copy(op)

    def _box(self, origin: Sequence[Value], shape: Shape) -> list[Value]:
        return [self.b.map("add", self.b.iota(shape, axis), at) for axis, at in enumerate(origin)]

    def _lanes(self, view: View, indices: Sequence[Value]) -> tuple[Value, Value]:
        """A place may wrap round, but only in a lane that is masked."""
        f, narrow = self.b.map, partial(self.b.cast, dtype=I32 if view.array.small else I64)
        places, tests = narrow(view.offset), []
        for index, extent, stride in zip(indices, view.extents, view.strides, strict=True):
            places = f("add", f("mul", narrow(index), narrow(stride)), places)
            tests.append(f("and", f("le", 0, index), f("lt", index, extent)))
        return places, reduce(partial(f, "and"), tests)

    def _split(self, origin: Value, extent: int) -> tuple[Value | None, int]:
        """An origin as an index times a step. The index is None if it must be divided out."""
        match origin.op:
            case ops.Map("mul", (index, factor)) if (
                0 < (step := ops.constant_of(factor) or 0) < 2**30
            ):
                return index, int(step)
        return None, min(self.facts.range(origin).divisor, extent)

    def _suits_view(self, op: ops.Load | ops.Store, shape: Shape) -> bool:
        view, known = op.view, self.facts.range
        if math.prod(shape) < _SMALLEST_VIEW or (isinstance(op, ops.Load) and _padding(op) is None):
            return False
        return (
            all(known(stride).low >= 0 for stride in view.strides)
            and all(known(size).high > 0 for size in (*view.extents, *view.strides))
            # A tile that starts before the view must end before it too.
            and all(
                known(origin).low >= 0 or self._split(origin, n)[1] >= n
                for origin, n in zip(op.origin, shape, strict=True)
            )
        )

    def _by_view(self, op: ops.Load | ops.Store, shape: Shape) -> Sequence[Value]:
        b, f, new = self.b, self.b.map, op.with_operands(self.new)
        indices, steps, inside = [], [], b.constant(True, BOOL)
        for origin, extent, n in zip(op.origin, op.view.extents, shape, strict=True):
            factor, step = self._split(origin, n)
            index = self.new(factor) if factor else f("floordiv", self.new(origin), step)
            inside = f("and", inside, f("le", 0, index))
            for limit in _limits(extent):
                if not self.facts.at_most(origin, limit, 1):
                    count = f("floordiv", f("add", self.new(limit), step - 1), step)
                    inside = f("and", inside, f("lt", index, count))
            indices.append(index)
            steps.append(step)
        box, then, otherwise = (new.view, tuple(indices), tuple(steps), shape), Block(), Block()
        with b.inside(then):
            if isinstance(new, ops.Store):
                b.emit(ViewStore(*box, new.value))
            else:
                then.yields = b.emit(ViewLoad(*box, _padding(new) or 0))
                with b.inside(otherwise):
                    otherwise.yields = (b.broadcast(new.pad, shape),)
        return b.emit(ops.If(inside, then, otherwise))


def _limits(extent: Value) -> Iterator[Value]:
    """The values whose least it is."""
    match extent.op:
        case ops.Map("min", args):
            for arg in args:
                yield from _limits(arg)
        case _:
            yield extent


def _padding(load: ops.Load) -> int | None:
    number = ops.constant_of(load.pad)
    if number is None:
        return None
    is_zero = not any(np.asarray(number, load.pad.dtype.numpy).tobytes())
    return 0 if is_zero else _PADDINGS.get(repr(number)) if load.pad.dtype.bits > 8 else None
