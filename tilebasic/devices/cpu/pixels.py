"""Treats a row of interleaved pixels as one long row, so that vectors are not three lanes wide.

A colour picture is H x W x 3, and its tile 16 x 64 x 3. If its pixels are 3 elements apart, the
tile is also 16 x 192 of an H x 3W array, in which one pixel is three columns. Such a stride is
known only at launch, so `executable.py` compiles a kernel on pixels apart for packed ones.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tilebasic.devices.cpu.known_lanes import KnownLanes
from tilebasic.devices.cpu.ops import Interleave
from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Kernel, Op, Shape, Type, Value, View
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter

_MOST_CHANNELS = 4
_FEWEST_PIXELS = 8
_LEAST_READS = 3  # of pixels that are not stored as such, for the copy into planes to pay


def pixel_strides(kernel: Kernel) -> dict[int, int]:
    """The place of each scalar that is a stride between pixels, with its value when packed."""
    strides = {op.view.strides[-2]: shape[-1] for op, shape in _on_pixels(kernel)}
    return {at: strides[x.value] for at, x in enumerate(kernel.scalars) if x.value in strides}


def _on_pixels(kernel: Kernel) -> Iterator[tuple[ops.Access, Shape]]:
    """The accesses to tiles of whole pixels, each with its last two extents."""
    for op in kernel.walk():
        if isinstance(op, ops.Load | ops.Gather | ops.Store) and len(op.view.extents) > 1:
            shape = (op.value if isinstance(op, ops.Store) else op.result).shape[-2:]
            if len(shape) == 2 and shape[0] >= _FEWEST_PIXELS and 1 < shape[1] <= _MOST_CHANNELS:
                last = map(ops.constant_of, (op.view.extents[-1], op.view.strides[-1]))
                if list(last) == [shape[1], 1]:
                    yield op, shape


def flatten_pixels(kernel: Kernel) -> Kernel:
    packed = {op: x for op, x in _on_pixels(kernel) if ops.constant_of(op.view.strides[-2]) == x[1]}
    is_stored = any(isinstance(op, ops.Store) for op in packed)
    mixes_lanes = any(isinstance(op, ops.Mma | ops.Scan) for op in kernel.walk())
    if mixes_lanes or not (is_stored or len(packed) >= _LEAST_READS):
        return kernel
    return _Flattener(kernel, packed).run()


def in_channels(b: OpBuilder, column: Value, count: int) -> Value:
    """`column * count`, with a constant term last, so that neighbouring loads share a pointer."""
    match column.op:
        case ops.Map("add", (base, offset)) if ops.constant_of(offset) is not None:
            return b.map("add", in_channels(b, base, count), b.map("mul", offset, count))
    return b.map("mul", column, count)


def _flat(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-2] * shape[-1])


class _Flattener(Rewriter):
    """A flat tile stands for each one of pixels. An op that cannot use it gets it reshaped."""

    def __init__(self, kernel: Kernel, packed: dict[ops.Access, Shape]) -> None:
        super().__init__(kernel)
        self.packed, self.endings = packed, set(packed.values())
        self.known = KnownLanes()

    def _has_pixels(self, value: Value) -> bool:
        return value.shape[-2:] in self.endings

    def argument_type(self, old: Value) -> Type:
        return Type(old.dtype, _flat(old.shape)) if self._has_pixels(old) else old.type

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, (*SCALAR_OPS, *ops.CONTROL)):
            return self.copy(op)
        if (results := self._flattened(op)) is not None:
            return results
        flat = {value: self.new(value) for value in op.operands}
        self.replacements.update({x: self.b.reshape(new, x.shape) for x, new in flat.items()})
        results = self.copy(op)
        self.replacements.update(flat)
        pairs = zip(op.results, results, strict=True)
        return [self.b.reshape(new, self.argument_type(old).shape) for old, new in pairs]

    def _flattened(self, op: Op) -> Sequence[Value] | None:
        b = self.b
        match op:
            case ops.Reshape(source, shape) if self._has_pixels(source):
                return (b.reshape(self.new(source), self.argument_type(op.result).shape),)
            case ops.Broadcast(source, shape) if source.shape and self._has_pixels(op.result):
                row = b.broadcast(
                    b.reshape(self.new(source), source.shape), (*source.shape[:-2], *shape[-2:])
                )
                if source.shape[-2:] == (1, 1):
                    row = self.new(source)
                return (b.broadcast(b.reshape(row, _flat(row.shape)), _flat(shape)),)
            case ops.Load(view, origin) | ops.Store(view, origin) if op in self.packed:
                if ops.constant_of(origin[-1]) != 0:
                    return None
                *rows, column = map(self.new, origin[:-1])
                start = (*rows, in_channels(b, column, self.packed[op][1]))
                if isinstance(op, ops.Store):
                    return b.emit(ops.Store(self._view(view), start, self.new(op.value)))
                return b.emit(ops.Load(self._view(view), start, _flat(op.shape), self.new(op.pad)))
            case ops.Gather() if op in self.packed:
                return self._gather(op)
        return None

    def _view(self, old: View) -> View:
        extents, strides = (tuple(map(self.new, x)) for x in (old.extents, old.strides))
        extents = (*extents[:-2], self.b.map("mul", *extents[-2:]))
        return View(old.array, self.new(old.offset), extents, (*strides[:-2], strides[-1]))

    def _gather(self, op: ops.Gather) -> Sequence[Value] | None:
        """Of whole pixels, whose columns are the same in every row."""
        b, shape, (width, count) = self.b, _flat(op.result.shape), self.packed[op]
        *rows, columns, channels = map(unbroadcast, op.indices)
        order = self.known.of(channels)
        if order is None or channels.shape[-1:] != (count,) or (order != np.arange(count)).any():
            return None
        if columns.size != width or columns.shape[-2] != width:
            return None
        if any(row.shape[-2:] not in ((), (1, 1)) for row in rows):
            return None
        flat_rows = (b.reshape(self.new(row), row.shape[:-1]) for row in rows)
        lanes = b.value(Interleave(b.reshape(self.new(columns), (width,)), count))
        indices = tuple(b.broadcast(index, shape) for index in (*flat_rows, lanes))
        return b.emit(ops.Gather(self._view(op.view), indices, self.new(op.pad)))
