"""Hands a warp-specialised kernel's stores to TMA, which also adds tiles atomically.

The epilogue then only writes shared memory, and the next block's multiplies start while the tile is
on its way. TMA's writes are not ordered with any other access, so nothing else in the kernel may
touch the same elements.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, reduce

from tilebasic.devices.boxes import as_box
from tilebasic.devices.gpu import tma
from tilebasic.devices.gpu.ops import BulkStore, Convert
from tilebasic.devices.gpu.passes.dependences import Loop, in_loops
from tilebasic.devices.gpu.passes.specialisation import drop_unused
from tilebasic.devices.gpu.passes.stages import leaves_two_stages
from tilebasic.devices.gpu.scheduled import RegisterTile, ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.semantics.dtypes import BF16, F16, F32

_NUMBER_TYPES = {F32: "FLOAT32", F16: "FLOAT16", BF16: "BFLOAT16"}


def store_by_tma(kernel: ScheduledKernel) -> ScheduledKernel:
    if not kernel.producer:
        return kernel
    storing = _Storing(kernel)
    for block in kernel.body.all_blocks():
        block.ops = [new for op in block.ops for new in storing.rewrite(op)]
    drop_unused(kernel)
    return kernel


class _Storing:
    def __init__(self, kernel: ScheduledKernel) -> None:
        self.kernel, self.describer = kernel, tma.Describer(kernel, Facts.of(kernel))
        self.accesses = {op: x for op, x in in_loops(kernel.body) if isinstance(op, ops.Access)}
        self.fits = leaves_two_stages(kernel, kernel.warps * tma.STORE_BYTES_PER_WARP)

    def rewrite(self, op: Op) -> Sequence[Op]:
        if not isinstance(op, ops.Store | ops.Atomic) or self.kernel.layout(op.value).copies:
            return [op]
        b, verb = OpBuilder(), "stored" if isinstance(op, ops.Store) else "added to"
        b.span = op.span
        try:
            self._bulk_store(b, op)
        except tma.Declined as why:
            self.kernel.note(op, f"{op.view.array.name} is not {verb} by TMA, since {why}")
            return [op]
        self.kernel.note(op, f"{op.view.array.name} is {verb} by TMA")
        return b.block.ops

    def _bulk_store(self, b: OpBuilder, op: ops.Store | ops.Atomic) -> None:
        adds, dtype = isinstance(op, ops.Atomic), op.value.dtype
        others = [x for x in self.accesses if x is not op]
        sharers = [x for x in others if x.view.array.group == op.view.array.group]
        has_atomics = any(isinstance(x, ops.Atomic) for x in self.accesses)
        if isinstance(op, ops.Store):
            origin, shape = op.origin, op.value.shape
            if not all(_moves_on(op, loop) for loop in self.accesses[op]):
                raise tma.Declined("a later iteration may store to the same elements")
        elif op.kind != "add" or dtype not in _NUMBER_TYPES:
            raise tma.Declined("it does only sums of F32, F16 and BF16")
        else:
            if not (found := as_box(b, op)) or found.order != tuple(sorted(found.order)):
                raise tma.Declined("its indices are not a tile's")
            origin, shape = found.origin, found.shape
            sharers = [x for x in sharers if not (isinstance(x, ops.Atomic) and x.kind == "add")]
        if sharers or (has_atomics and self.kernel.atomics_order):
            raise tma.Declined("a later access may have to see it")
        if not self.fits:
            raise tma.Declined("the shared memory is needed for the loads")
        load, _ = self.describer.as_mapped(b, ops.Load(op.view, origin, shape, op.value))
        value, layout = op.value, self.kernel.layout
        with suppress(tma.Declined):  # a tile need not change its layout for TMA's sake
            if (source := _unconverted(value)) and not layout(source).copies:
                self.describer.store_box(load, layout(source))
                value = b.value(ops.Reshape(source, value.shape))
                value.type = RegisterTile(dtype, value.shape, layout=layout(source))
        box = self.describer.store_box(load, layout(value))
        described = self.describer.describe(b, load, box, _NUMBER_TYPES[dtype] if adds else "")
        bulk = BulkStore(op.view, value, *described, tma.box_layout(shape, box, dtype.size), adds)
        early = [start for start in origin if self.describer.facts.range(start).low < 0]
        if not early:
            b.emit(bulk)
            return
        # TMA cannot start before the view. That is rare, and is left to the threads.
        with b.inside(Block()) as inside:
            b.emit(bulk)
        with b.inside(Block()) as before:
            if value is not op.value:
                kind, op.value = op.value.type, b.value(Convert(value))
                op.value.type = kind
            before.ops.append(op)
        least = reduce(lambda x, y: b.map("min", x, y), early)
        b.emit(ops.If(b.map("le", 0, least), inside, before))


def _unconverted(tile: Value) -> Value | None:
    """What it is converted from, perhaps under another shape."""
    while isinstance(tile.op, ops.Reshape):
        tile = tile.op.source
    return tile.op.source if isinstance(tile.op, Convert) else None


def _moves_on(store: ops.Store, loop: Loop) -> bool:
    """Whether each iteration stores to other elements: the tile moves by its length or more."""
    inside = {value for block in loop.body.all_blocks() for value in block.own_values()}

    @cache
    def pace(value: Value) -> int | None:
        if value not in inside:
            return 0
        match value.op:
            case None if isinstance(loop, ops.For) and value is loop.body.args[0]:
                return 1
            case ops.Map("add" | "sub" as function, (left, right)):
                first, second = pace(left), pace(right)
                if first is not None and second is not None:
                    return first + second if function == "add" else first - second
            case ops.Map("mul", (left, right)) if factor := ops.constant_of(right):
                return (first := pace(left)) and first * int(factor)
        return None

    if not inside.isdisjoint((store.view.offset, *store.view.strides)):
        return False
    paces = zip(map(pace, store.origin), store.value.shape, strict=True)
    return any(step and abs(step) >= length for step, length in paces)
