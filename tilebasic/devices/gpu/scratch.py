"""How much shared memory an op's threads need, to exchange values."""

from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.gpu.layouts import RegisterLayout, axis_mask, bits_of, log2, union
from tilebasic.devices.gpu.ops import Convert, Window
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.facts import Facts, ValueRange
from tilebasic.semantics.dtypes import I32, I64, U32, U64

MOST_BYTES = 32 << 10  # a larger tile is exchanged in parts
LEAST_BYTES = 2048  # parts are no smaller, however little room there is
_BARRIER_COST = 16  # in shuffles
_LEAST_COUNTED_LANES = 4096
_LANES_PER_COUNTER = 4


def packed_bits(source: RegisterLayout, target: RegisterLayout, element_bytes: int) -> int:
    """The bits of the index that tell apart the elements that one shuffle moves together."""
    return union(bits_of(source.registers & target.registers)[: log2(max(4 // element_bytes, 1))])


def is_shuffled(
    source: RegisterLayout, target: RegisterLayout, element_bytes: int, offset: int = 0
) -> bool:
    """Whether each warp holds all that it needs, and shuffles cost less than shared memory."""
    warps = zip(source.warps, target.warps, strict=True)
    if any(old and (old != new or old & offset) for old, new in warps):
        return False
    lanes = zip(source.lanes, target.lanes, strict=True)
    moved = [new for old, new in lanes if old and (old != new or old & offset)]
    trades = sum(bool(new & source.registers) for new in moved)
    held, wanted = (1 << (x.registers & target.bits).bit_count() for x in (source, target))
    together = 1 << packed_bits(source, target, element_bytes).bit_count()
    words = (held + wanted) * min(element_bytes, 4) // 4
    return not moved or (trades * held // 2 + wanted) // together <= words + _BARRIER_COST


def counters(op: ops.Atomic, kernel: ScheduledKernel) -> int:
    """In how many cells of shared memory the block may sum an atomic's lanes first."""
    dtype, lanes = op.value.dtype, op.value.size
    is_count = op.kind == "add" and dtype in (I32, U32, I64, U64) and not kernel.atomics_order
    if not is_count or len(op.indices) > 1 or lanes < _LEAST_COUNTED_LANES:
        return 0
    if dtype.bits == 64:  # a cell has 32 bits, which must hold the block's total
        low, high, _ = Facts.of(kernel).range(op.value)
        if not ValueRange(low * lanes, high * lanes).fits(I32):
            return 0
    return lanes // _LANES_PER_COUNTER


def always_meets(op: Op) -> bool:
    """Whether an op that has scratch is sure to pass a barrier."""
    return not isinstance(op, ops.Atomic)


def scratch_bytes(op: Op, kernel: ScheduledKernel, written: set[int]) -> int:
    sizes = _exchanges(op, kernel, written)
    # Small tiles each get a place of their own, which saves a barrier between them.
    total = sum(max(size, 16) for size in sizes) if len(sizes) > 1 else sum(sizes)
    return total if total <= LEAST_BYTES else min(max(sizes), MOST_BYTES)


def _exchanges(op: Op, kernel: ScheduledKernel, written: set[int]) -> list[int]:
    def size(value: Value, without: int = 0) -> int:
        return value.dtype.size << (kernel.layout(value).bits & ~without).bit_count()

    match op:
        case Convert(source):
            stays = is_shuffled(kernel.layout(source), kernel.layout(op.result), source.dtype.size)
            return [] if stays else [size(source)]
        case Rearrange(source, _, images, offset):
            target = kernel.layout(op.result).mapped(images)
            stays = is_shuffled(kernel.layout(source), target, source.dtype.size, offset)
            return [] if stays else [source.dtype.size << target.bits.bit_count()]
        case ops.Take(source):
            return [size(source)]
        case ops.Reduce(args) | ops.Scan(args):
            folded = _folded_first(op, kernel.layout(args[0]))
            return [] if folded is None else [size(arg, folded) for arg in args]
        case ops.Atomic() if cells := counters(op, kernel):
            return [cells * I32.size]
        case ops.Atomic() if kernel.atomics_order and kernel.layout(op.value).copies:
            return [size(op.value)]  # for the old values
        case ops.Load() | ops.Gather() | Window() if op.view.array.group in written:
            return [size(result) for result in op.results if kernel.layout(result).copies]
        case ops.Print():
            return [I64.size]
    return []


def _folded_first(op: ops.Reduce | ops.Scan, layout: RegisterLayout) -> int | None:
    """The bits that are folded away before warps meet, if they ever do."""
    axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,)
    mask = union(axis_mask(op.args[0].shape, axis) for axis in axes)
    across = mask & union(layout.warps)
    if not across:
        return None
    commutes = isinstance(op, ops.Reduce) and isinstance(op.combine, str)
    return mask & ~across if commutes else mask & bits_of(across)[0] - 1
