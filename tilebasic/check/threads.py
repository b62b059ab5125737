"""THREAD KERNEL: scalars in place of tiles, and arrays that are a block's or a thread's own."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tilebasic.check.arrays import KernelArray, Strided, ViewAxis
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.emitter import Emitter
from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir import ops, threads
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.threads import MAX_THREADS, WARP, OwnArray, ThreadIndex
from tilebasic.operations.builder import Message
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import (
    Array,
    Data,
    Extent,
    Numeric,
    Place,
    Term,
    Weak,
    format_shape,
    is_known,
    row_major,
)

MAX_SHARED_BYTES = 227 << 10  # on the largest GPUs
MAX_LOCAL_BYTES = 16 << 10


def _no_tiles(what: str) -> TileBasicError:
    return TileBasicError(
        f"a thread works on one number at a time, and this is {what}",
        hint="take the elements one by one in a FOR loop; whole tiles belong in a plain KERNEL",
    )


class _ScalarEmitter(Emitter):
    def emit(self, op: Op) -> tuple[Value, ...]:
        for kind in op.result_types():
            if kind.shape:
                raise _no_tiles(f"a tile of {format_shape(kind.shape)}")
        return super().emit(op)


class ThreadBuilder(KernelBuilder):
    in_tile_kernel = False

    def __init__(self) -> None:
        super().__init__()
        self.ir = _ScalarEmitter()
        self._extents: Shape = ()
        self._indices: list[tuple[ThreadIndex, int | None]] = []
        self._numbers = itertools.count(1)

    def thread_index(self, axis: int | None) -> Numeric:
        if self.grid is None:
            raise TileBasicError("TID has no value among a kernel's parameters")
        op = ThreadIndex(0)  # THREADS may be still to come, so `finish` fills this in
        self._indices.append((op, axis))
        return self.ir.value(op)

    def shuffle(self, x: Numeric, lane: Extent) -> Numeric:
        held = self.value(self.convert(x, x.value.dtype) if isinstance(x, Weak) else x)
        lane = self.value(self.index("and", lane, WARP - 1))
        return self.weakened(self.ir.value(threads.Shuffle(held, lane)), isinstance(x, Weak))

    def check(self, condition: Numeric, message: Message, hint: str = "") -> None:
        if not is_known(condition) and self.grid:
            message = (*message, ", for thread ", self.thread_index(None))
        super().check(condition, message, hint)

    def load(self, place: Place) -> Data:
        return super().load(_element(place))

    def store(self, place: Place, x: Data) -> None:
        super().store(_element(place), x)

    def atomic(self, kind: str, array: Array, indices: Sequence[Data], *values: Data) -> Data:
        memory = array.memory if isinstance(array, KernelArray) else None
        if isinstance(memory, OwnArray) and not memory.is_shared:
            message = f"{array.name} belongs to one thread, so atomics do not apply to it"
            raise TileBasicError(message, hint="assign to it, or declare it with SHARED")
        return super().atomic(kind, array, indices, *values)

    def zeros(self, shape: Shape, dtype: DType, like: Term | None = None) -> Array | Data:
        needed = math.prod(shape) * dtype.size
        if needed > MAX_LOCAL_BYTES:
            raise DoesNotFit(
                f"{format_shape(shape)} {dtype} takes {needed:,} bytes, "
                f"and a thread's own array may take {MAX_LOCAL_BYTES:,}",
                hint="SHARED declares one array for the whole block",
            )
        return self.allocate("local", shape, dtype, is_shared=False)

    def allocate(self, name: str, shape: Shape, dtype: DType, is_shared: bool) -> Strided:
        number = next(self._numbers)
        memory = OwnArray(
            f"{name}#{number}", dtype, -number, threads.ALIGNMENT, True, shape, is_shared
        )
        self.ir.emit(threads.Declare(memory))
        axes = tuple(map(ViewAxis, shape, row_major(shape)))
        order = tuple(range(len(shape)))
        return Strided(dtype=dtype, shape=shape, memory=memory, offset=0, axes=axes, order=order)

    def statements(
        self, evaluator: Evaluator, at_top: Callable[[Any], None]
    ) -> dict[type, Callable[[Any], Any]]:
        kernel, lowered = evaluator.frame.label, set[ast.Shared]()

        def size_block(node: ast.Threads) -> None:
            if evaluator.frame.label != kernel:
                raise TileBasicError("THREADS must be in the THREAD KERNEL itself")
            at_top(node)
            self._size_block(self.extents(list(map(evaluator.evaluate, node.extents))))

        def share(node: ast.Shared) -> None:
            def make(shape: Shape, dtype: DType, like: Any) -> Strided:
                return self.allocate(node.name.text, shape, dtype, is_shared=True)

            if node in lowered:  # a loop's body comes round again
                evaluator.frame.borrowed.pop(node.name.key, None)
            dim = ast.Dim(node.span, node.name, node.extents, None, node.dtype)
            evaluator.declare(node.name, evaluator.new_array(dim, make), borrowed=True)
            lowered.add(node)

        return {
            ast.Threads: size_block,
            ast.Shared: share,
            ast.Sync: lambda node: self.ir.emit(threads.Sync()),
        }

    def _size_block(self, extents: Shape) -> None:
        if self._extents:
            raise TileBasicError("a kernel has only one THREADS")
        if not 1 <= len(extents) <= 3 or 0 in extents:
            raise TileBasicError("THREADS takes one, two or three positive extents")
        count = math.prod(extents)
        if count > MAX_THREADS:
            product = f"{format_shape(extents)} = " * (len(extents) > 1)
            raise DoesNotFit(
                f"this block has {product}{count:,} threads, and the limit is {MAX_THREADS:,}",
                hint="use more blocks, or give each thread several elements",
            )
        self._extents = extents

    def finish(self, kernel: Kernel) -> Kernel:
        extents = self._extents
        if not extents:
            hint = "THREADS x, y says how many threads each block has"
            raise TileBasicError(f"{kernel.name} needs a THREADS line", kernel.span, hint)
        for op, axis in self._indices:
            if axis is None:
                op.extent = math.prod(extents)
            elif -len(extents) <= axis < len(extents):
                op.extent, op.step = extents[axis], math.prod(extents[:axis])
            else:
                axes = plural(len(extents), "axis", "axes")
                raise TileBasicError(f"there is no TID({axis}): THREADS has {axes}", op.span)
        checks = sum(isinstance(op, ops.Check) for op in kernel.walk())
        meetings = (op for op in kernel.walk() if isinstance(op, threads.Meeting))
        for site, meeting in enumerate(meetings, checks):
            meeting.site = site
        threads.require_shared(kernel, MAX_SHARED_BYTES, "on any GPU")
        return replace(kernel, threads=math.prod(extents))


def _element(place: Place) -> Place:
    if place.ranges:
        extents = format_shape(tuple(part.length for part in place.ranges))
        raise _no_tiles(f"{extents} elements of {place.array.name}")
    return place
