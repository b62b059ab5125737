"""How many neighbouring elements one instruction can move for a memory op.

A tile of F16 whose rows have stride 1 and start at multiples of 8 elements moves 8 at a time, in
16 bytes. If rows are known only to start at even elements, it moves 2. For a gather, the indices
are searched for runs of neighbours: `Table[ids, _]` has one along each row.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.layouts import (
    BANK_BYTES,
    VECTOR_BYTES,
    RegisterLayout,
    SharedLayout,
    axis_bits,
    bits_of,
    log2,
)
from tilebasic.devices.gpu.ops import Transfer, Window
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Shape, Value, View
from tilebasic.ir.facts import ANY_POWER, Facts
from tilebasic.semantics.dtypes import BF16, F16, F32

_MAX_DEPTH = 32
_LEAST_READS = 3  # of one array, that make a stencil
_LEAST_COPY_BYTES = 4  # of one cp.async


class Contiguity(NamedTuple):
    """Along `axis` of the tile, each aligned run of `vector` elements is aligned in memory too."""

    axis: int
    view_axis: int
    vector: int
    span: int  # each aligned run of this many is neighbours in memory


def shape_of(op: ops.Access) -> Shape:
    if isinstance(op, ops.Load | Window | Transfer):
        return op.shape
    return op.value.shape if isinstance(op, ops.Store) else indices_of(op)[0].shape


def indices_of(op: ops.Access) -> tuple[Value, ...]:
    assert isinstance(op, ops.Gather | ops.Scatter | ops.Atomic)
    return op.indices


def is_zero_bits(value: Value) -> bool:
    """Whether it is a constant of zero bits, which is all that a copy engine can pad with."""
    number = ops.constant_of(value)
    return number == 0 and math.copysign(1, number) > 0


def unmasked(indices: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """Indices without the selects that put some lanes outside, and the masks of those selects."""
    plain, masks = [], []
    for index in indices:
        while isinstance(op := index.op, ops.Map) and op.function == "select":
            if (ops.constant_of(op.args[2]) or 0) >= 0:
                break
            masks.append(op.args[0])
            index = op.args[1]
        plain.append(index)
    return plain, masks


def contiguity(op: ops.Access, facts: Facts) -> Contiguity | None:
    """None if no axis of the tile is known to run through neighbours in memory."""
    view, shape, finder = op.view, shape_of(op), _Runs(facts)
    for unit in reversed(range(len(view.strides))):
        if ops.constant_of(view.strides[unit]) != 1:
            continue
        aligned = aligned_elements(view, unit, facts)
        if isinstance(op, ops.Load | ops.Store):
            if shape[unit] > 1:
                vector = min(aligned, shape[unit], facts.range(op.origin[unit]).divisor)
                return Contiguity(unit, unit, vector, shape[unit])
            continue
        for axis in reversed(range(len(shape))):
            indices, masks = unmasked(indices_of(op))
            runs = [finder.run(index, axis, _MAX_DEPTH) for index in (*indices, *masks)]
            along = runs.pop(unit)
            if along and along.step == 1 and all(run and run.step == 0 for run in runs):
                edge = facts.range(view.extents[unit]).divisor
                span = min(shape[axis], *(run.span for run in (along, *runs) if run))
                return Contiguity(axis, unit, min(aligned, along.divisor, edge, span), span)
    return None


def unaligned_stencils(kernel: Kernel, facts: Facts) -> set[int]:
    """The sizes of tiles that are read through several views of one array, not all in vectors."""
    reads: dict[tuple[object, int], list[bool]] = defaultdict(list)
    for block in kernel.body.all_blocks():
        for op in block.ops:
            if isinstance(op, ops.Load | ops.Gather) and op.result.size > 1:
                run = contiguity(op, facts)
                reads[(block, op.view.array), op.result.size].append(bool(run and run.vector > 1))
    return {size for (_, size), x in reads.items() if len(x) >= _LEAST_READS and not all(x)}


def atomic_lanes(op: ops.Atomic, target: Target) -> int:
    """The most neighbours that one instruction can update."""
    dtype = op.value.dtype
    if op.kind != "add" or dtype not in (F16, BF16, F32):
        return 1
    if target.has_vector_atomics:
        return VECTOR_BYTES // dtype.size
    return 1 if dtype is F32 else 2


def copy_layout(read: ops.Load | ops.Gather, facts: Facts, warps: int) -> RegisterLayout:
    """Which elements each thread moves, when it copies a tile to shared memory.

    Lanes cover a cache line, and then neighbouring rows. So a thread has few rows to find, and its
    addresses in shared memory differ by constants, since its rows are swizzled alike.
    """
    shape, run = shape_of(read), contiguity(read, facts)
    along, size = axis_bits(shape, run.axis if run else -1), math.prod(shape)
    held, in_line = log2(run.vector if run else 1), log2(BANK_BYTES // read.view.array.dtype.size)
    rows = [bit for bit in bits_of(size - 1) if bit not in along]
    return RegisterLayout.filling(size, [*along[held:in_line], *rows, *along[in_line:]], warps)


def async_copy_bytes(
    read: ops.Load | ops.Gather, facts: Facts, to: SharedLayout | None = None
) -> int:
    """How many bytes each cp.async can move, wherever the view ends; or 0 if it cannot be used."""
    size, run = read.view.array.dtype.size, contiguity(read, facts)
    if run and not facts.divides(run.vector, read.view.extents[run.view_axis]):
        return 0
    for bit in axis_bits(shape_of(read), run.axis)[: log2(run.vector)] if run else ():
        if to and to.offset(bit) != size:
            break
        size *= 2
    return size if size >= _LEAST_COPY_BYTES and is_zero_bits(read.pad) else 0


def aligned_elements(view: View, unit: int, facts: Facts) -> int:
    """To how many elements, up to 16 bytes, the start of each row along axis `unit` is aligned."""
    array = view.array
    pairs = enumerate(zip(view.strides, view.extents, strict=True))
    strides = [stride for axis, (stride, n) in pairs if axis != unit and facts.range(n).high > 1]
    divisors = (facts.range(value).divisor for value in (view.offset, *strides))
    return math.gcd(max(min(array.alignment, VECTOR_BYTES) // array.dtype.size, 1), *divisors)


class _Run(NamedTuple):
    """Along an axis an index starts at a multiple of `divisor`, and grows by `step`."""

    step: int
    divisor: int
    span: int = ANY_POWER  # that holds within each aligned run of this many lanes


class _Runs:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.known: dict[tuple[Value, int], _Run | None] = {}

    def run(self, index: Value, axis: int, depth: int) -> _Run | None:
        if (index, axis) not in self.known:
            self.known[index, axis] = self._find(index, axis, depth)
        return self.known[index, axis]

    def _find(self, index: Value, axis: int, depth: int) -> _Run | None:
        unchanging = _Run(0, self.facts.range(index).divisor if index.dtype.is_integer else 1)
        if not index.shape or index.shape[axis] == 1:
            return unchanging
        match index.op if depth else None:
            case ops.Iota():
                return _Run(1, ANY_POWER)
            case ops.Broadcast(source):
                return self.run(source, axis, depth - 1)
            case ops.Permute(source, order):
                return self.run(source, order[axis], depth - 1)
            case ops.Reshape(source, shape):
                for old in range(len(source.shape)):
                    inside = math.prod(source.shape[old + 1 :]) == math.prod(shape[axis + 1 :])
                    if inside and source.shape[old] == shape[axis]:
                        return self.run(source, old, depth - 1)
            case ops.Map(function, args):
                runs = [run for arg in args if (run := self.run(arg, axis, depth - 1))]
                if len(runs) < len(args):
                    return None
                steps, span = [run.step for run in runs], min(run.span for run in runs)
                divisor = min(run.divisor for run in runs)
                if not any(steps):
                    return unchanging._replace(span=span)
                if function == "add":
                    return _Run(sum(steps), divisor, span)
                if function == "lt" and steps == [1, 0]:  # an edge, which no aligned run crosses
                    return _Run(0, 1, min(span, divisor))
        return None
