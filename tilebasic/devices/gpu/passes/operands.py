"""Where the operands of a kernel's products come from, and which way round they are best taken.

`wgmma` reads its right operand from shared memory alone, and its left from there or from registers.
So if the right one is computed, as `CAST(codes * scale)` is, and the left is a plain tile, it is
cheaper to compute the transposed product, `TRANSPOSE(b) @ TRANSPOSE(a)`. That is a flipped product.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from tilebasic.devices.gpu import layouts, tma, units
from tilebasic.devices.gpu.addressing import async_copy_bytes, contiguity, is_zero_bits
from tilebasic.devices.gpu.layouts import VECTOR_BYTES, Images
from tilebasic.devices.gpu.ops import RoundToTf32
from tilebasic.devices.gpu.passes.dependences import (
    ELEMENTWISE,
    RENAMING,
    Read,
    in_loops,
    uses_within,
)
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.devices.gpu.units import INSTRUCTIONS
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups
from tilebasic.semantics.dtypes import F32, F64

_LEAST_WGMMA_COLUMNS = 16


class Detour(Enum):
    """How an operand reaches the tensor cores, if not by the GPU's best copy."""

    COPIED_BY_THREADS = auto()
    COMPUTED_IN_REGISTERS = auto()
    THROUGH_SHARED_MEMORY = auto()  # after it is computed
    IN_SMALL_PIECES = auto()


class OperandSource(NamedTuple):
    """The tile that an operand is made from, lane for lane."""

    tile: Value
    to_operand: Images  # from the tile's bits
    is_transposed: bool  # its neighbours, in memory or in registers, run down the columns
    is_plain: bool  # it can be fetched as it is
    rounds: bool  # by TMA, to TF32


class Operands:
    def __init__(self, kernel: ScheduledKernel) -> None:
        self.kernel, self.facts, self.written = kernel, Facts.of(kernel), written_groups(kernel)
        self.products = [op for op in kernel.walk() if isinstance(op, ops.Mma)]
        self.loops = dict(in_loops(kernel.body))
        self.sources = {x: self._trace(x) for op in self.products for x in (op.a, op.b)}
        # All are flipped or none, so that their results have one layout.
        self.are_flipped = self._flipping_pays()

    def _trace(self, operand: Value) -> OperandSource:
        images, tile, steps = tuple(layouts.bits_of(operand.size - 1)), operand, []
        while not isinstance(op := tile.op, ops.Broadcast) and (inputs := _inputs(tile)):
            if isinstance(op, ops.Permute):
                moves = layouts.permuting(op.source.shape, op.order)
                images = tuple(layouts.apply(images, bit) for bit in moves)
            steps += [op] * (not isinstance(op, RENAMING))
            tile = min(inputs, key=lambda value: isinstance(value.op, ops.Broadcast))
        run = contiguity(op, self.facts) if isinstance(op, Read) else None
        step = layouts.axis_step(tile.shape, run.axis) if run else 1
        is_transposed = layouts.apply(images, step) == layouts.axis_step(operand.shape, -2)
        rounds = [type(step) for step in steps] == [RoundToTf32] and self.suits_tma(op)
        is_plain = (rounds or not steps) and self._can_fetch(op)
        return OperandSource(tile, images, is_transposed, is_plain, rounds)

    def _can_fetch(self, op: Op | None) -> bool:
        """Shared memory is filled ahead of time, which is right only if memory does not change."""
        if not isinstance(op, Read) or op.view.array.group in self.written:
            return False
        return isinstance(op, ops.Load) or async_copy_bytes(op, self.facts) > 0

    def suits_tma(self, op: Op | None) -> bool:
        try:
            return isinstance(op, ops.Load) and bool(
                tma.Describer(self.kernel, self.facts).axes(op)
            )
        except tma.Declined:
            return False

    def is_direct(self, operand: Value, is_left: bool) -> bool:
        """Whether `wgmma` can read it as it is fetched: in 16 bits, or along the summed axis."""
        source = self.sources[operand]
        return source.is_plain and (operand.dtype.size == 2 or source.is_transposed != is_left)

    def detour(self, mma: ops.Mma, operand: Value, is_left: bool) -> Detour | None:
        """Only for what a loop gives the tensor cores, and makes from loads and indices alone."""
        if not self.loops[mma] or why_not_tensor_cores(mma) or _needs_earlier_work(operand):
            return None
        target, source = self.kernel.target, self.sources[operand]
        is_wgmma, read = target.has_wgmma and not self.why_not_wgmma(mma), source.tile.op
        if isinstance(read, Read):
            run = contiguity(read, self.facts)
            if not run or run.vector * read.result.dtype.size < VECTOR_BYTES:
                return Detour.IN_SMALL_PIECES
        if not (self.is_direct(operand, is_left) if is_wgmma else source.is_plain):
            in_registers = is_left or self.are_flipped
            return Detour.COMPUTED_IN_REGISTERS if in_registers else Detour.THROUGH_SHARED_MEMORY
        assert isinstance(read, Read)
        if not is_zero_bits(read.pad):
            return Detour.THROUGH_SHARED_MEMORY
        return Detour.COPIED_BY_THREADS if target.has_tma and not self.suits_tma(read) else None

    def has_detours(self) -> bool:
        sides = ((mma, x, x is mma.a) for mma in self.products for x in (mma.a, mma.b))
        return any(self.detour(*side) for side in sides)

    def _leaves(self, operand: Value) -> Iterator[Value]:
        """The tiles from which it is computed lane by lane."""
        pending, seen = [operand], set()
        while pending:
            if (value := pending.pop()) not in seen and value.size > 1:
                seen.add(value)
                pending += (inputs := _inputs(value))
                if not (inputs or isinstance(value.op, ops.Iota)):
                    yield value

    def is_decoded(self, mma: ops.Mma, operand: Value) -> bool:
        """Whether it is made anew for each product, from loads alone."""
        reads = [leaf.op for leaf in self._leaves(operand) if isinstance(leaf.op, Read)]
        is_fresh = any(self.loops[read] == self.loops[mma] for read in reads)
        return is_fresh and len(reads) == len([*self._leaves(operand)])

    def is_made_anew(self, mma: ops.Mma, operand: Value) -> bool:
        """Whether each run of the product is sure to get it in registers that were just written."""
        loops, last = self.loops[mma], operand
        while not isinstance(last.op, ELEMENTWISE) and (inputs := _inputs(last)):
            last = inputs[0]
        is_computed = isinstance(last.op, ELEMENTWISE) and self.loops.get(last.op) == loops
        own = set((loops[-1].body if loops else self.kernel.body).args)
        return any(
            is_computed or isinstance(leaf.op, Read | ops.Mma)
            for leaf in self._leaves(operand)
            if leaf in own or (leaf.op and self.loops.get(leaf.op) == loops)
        )

    def _flipping_pays(self) -> bool:
        def may_flip(mma: ops.Mma) -> bool:
            rows, columns = mma.acc.shape[-2:]
            fits = not (why_not_tensor_cores(mma) or _why_not_wgmma(mma, columns, rows))
            is_easy = self.sources[mma.b].is_plain or self.is_decoded(mma, mma.b)
            return fits and is_easy and self.is_direct(mma.a, True)

        # A flipped result has each row spread over the warps, which makes folding it dear.
        folds = any(isinstance(op, ops.Reduce | ops.Scan) and x for op, x in self.loops.items())
        wanted = any(not self.is_direct(mma.b, False) for mma in self.products)
        has_warps = self.kernel.hints.warps in (None, 0, *units.WGMMA_WARPS)
        may = self.kernel.target.has_wgmma and has_warps and not folds
        return may and wanted and all(map(may_flip, self.products))

    def rows_and_columns(self, mma: ops.Mma) -> tuple[int, int]:
        rows, columns = mma.acc.shape[-2:]
        return (columns, rows) if self.are_flipped else (rows, columns)

    def why_not_wgmma(self, mma: ops.Mma) -> str:
        return _why_not_wgmma(mma, *self.rows_and_columns(mma))


def _needs_earlier_work(tile: Value) -> bool:
    """Whether it is made from a product, or from a tile that a loop carries."""
    pending, seen = [tile], set()
    while pending:
        if (value := pending.pop()) not in seen and value.shape:
            seen.add(value)
            if not value.op or isinstance(value.op, ops.Mma | ops.For | ops.While):
                return True
            pending += uses_within(value.op)
    return False


def _inputs(tile: Value) -> list[Value]:
    """What it is computed from lane by lane, if it is. A guarded mask counts as its usual arm."""
    if isinstance(op := tile.op, ops.If) and not op.then.ops:
        return [op.then.yields[op.results.index(tile)]]
    return op.operands if isinstance(op, (*ELEMENTWISE, *RENAMING)) else []


def why_not_tensor_cores(mma: ops.Mma) -> str:
    dtype, (rows, depth), columns = mma.a.dtype, mma.a.shape[-2:], mma.b.shape[-1]
    instruction = INSTRUCTIONS.get(dtype)
    if not instruction or instruction.accumulator is not mma.acc.dtype:
        return f"tensor cores do not sum {dtype} products in {mma.acc.dtype}"
    if dtype is F32 and not mma.tf32:
        return "tensor cores take F32 only if both operands are wrapped in TF32()"
    if rows < instruction.rows or depth < instruction.depth or columns < units.COLUMNS:
        least = f"{instruction.rows} x {instruction.depth}"
        return f"tensor cores need at least {least} times {instruction.depth} x {units.COLUMNS}"
    return ""


def _why_not_wgmma(mma: ops.Mma, rows: int, columns: int) -> str:
    if mma.a.dtype is F64:
        return "wgmma has no F64"
    if rows < units.WARPGROUP_ROWS or columns < _LEAST_WGMMA_COLUMNS:
        return "wgmma needs a result of at least 64 x 16"
    return ""
