"""Rounds every tile's extents up to powers of two.

The extra lanes hold anything at all, so each op that could let them out masks them.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilebasic.ir import ops
from tilebasic.ir.axes import long_extents, source_axes
from tilebasic.ir.core import Block, Kernel, Number, Op, Shape, Type, Value, View
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.functions import identity


def rounded(shape: Shape) -> Shape:
    return tuple(1 << (extent - 1).bit_length() for extent in shape)


def round_extents(kernel: Kernel) -> Kernel:
    return _Rounding(kernel).run()


class _Rounding(Rewriter):
    def argument_type(self, old: Value) -> Type:
        return Type(old.dtype, rounded(old.shape))

    def rewrite(self, op: Op) -> Sequence[Value]:
        if all(rounded(value.shape) == value.shape for value in (*op.operands, *op.results)):
            return self.copy(op)
        b, new = self.b, self.new
        match op:
            case ops.Iota(length):
                return (b.iota(rounded((length,))),)
            case ops.Broadcast(source, shape):
                return (b.broadcast(new(source), rounded(shape)),)
            case ops.Reshape(source, shape):
                return (self._reshape(source, shape),)
            case ops.Take(source, indices):
                limits = zip(indices, source.shape, strict=True)
                clamped = tuple(b.map("min", new(index), extent - 1) for index, extent in limits)
                return b.emit(ops.Take(new(source), clamped))
            case ops.Load(_, _, shape):
                load = op.with_operands(new)
                view = self._clip(load.view, load.origin, shape)
                return b.emit(replace(load, view=view, shape=rounded(shape), stepped=None))
            case ops.Store(_, _, value):
                store = op.with_operands(new)
                return b.emit(
                    replace(store, view=self._clip(store.view, store.origin, value.shape))
                )
            case ops.Scatter() | ops.Atomic():
                indices = (self._fill(op.indices[0], -1), *map(new, op.indices[1:]))
                return b.emit(replace(op.with_operands(new), indices=indices))
            case ops.Check(condition):
                return b.emit(replace(op.with_operands(new), condition=self._fill(condition, True)))
            case ops.Reduce((source,), axes, str(combine)):
                filled = self._fill(source, identity(combine, source.dtype), axes)
                return b.emit(ops.Reduce((filled,), axes, combine))
            case ops.Reduce(args, (axis,), Block() as combine):
                return self._last_of_scan(args, axis, combine)
            case ops.Mma(left, right, acc, tf32):
                used = right.shape[-1], right.shape[-2]
                left, right = self._zero_tail(left, -1), self._zero_tail(right, -2)
                return b.emit(ops.Mma(left, right, new(acc), tf32, used=used))
        return self.copy(op)

    def _fill(self, old: Value, number: Number, axes: Sequence[int] | None = None) -> Value:
        """The rounded tile, with `number` in the lanes that were added along `axes`."""
        b, value = self.b, self.new(old)
        for axis in range(len(old.shape)) if axes is None else axes:
            if value.shape[axis] > old.shape[axis]:
                is_inside = b.map("lt", b.iota(value.shape, axis % len(old.shape)), old.shape[axis])
                value = b.map("select", is_inside, value, number)
        return value

    def _zero_tail(self, old: Value, axis: int) -> Value:
        op = old.op
        while isinstance(op, ops.Permute | ops.Reshape) and source_axes(op) is not None:
            op = op.source.op
        is_padded = isinstance(op, ops.Load) and ops.constant_of(op.pad) == 0
        return self.new(old) if is_padded else self._fill(old, 0, (axis,))

    def _clip(self, view: View, origin: Sequence[Value], shape: Shape) -> View:
        """A view that ends where the tile did, so that the added lanes are overhang."""
        extents = (
            extent if n == power else self.b.map("min", extent, self.b.map("add", start, n))
            for extent, start, n, power in zip(
                view.extents, origin, shape, rounded(shape), strict=True
            )
        )
        return replace(view, extents=tuple(extents))

    def _reshape(self, source: Value, shape: Shape) -> Value:
        b, result = self.b, rounded(shape)
        if long_extents(source.shape) == long_extents(shape):
            return b.reshape(self.new(source), result)
        place = b.constant(0)
        for axis, extent in enumerate(shape):
            place = b.map("add", b.map("mul", place, extent), b.iota(result, axis))
        indices = []
        for extent in reversed(source.shape):
            indices.append(b.map("mod", place, extent))
            place = b.map("floordiv", place, extent)
        return b.value(ops.Take(self.new(source), tuple(reversed(indices))))

    def _last_of_scan(self, args: Sequence[Value], axis: int, combine: Block) -> list[Value]:
        """A user's function has no known identity, but added lanes cannot affect a scan."""
        b, last = self.b, args[0].shape[axis] - 1
        scans = self.copy(ops.Scan(tuple(args), axis, combine))
        shape = tuple(1 if other == axis else n for other, n in enumerate(scans[0].shape))
        indices = [b.iota(shape, other) for other in range(len(shape))]
        indices[axis] = b.constant(last, shape=shape)
        return [b.value(ops.Take(scan, tuple(indices))) for scan in scans]
