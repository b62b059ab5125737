"""Finds the operands that could be precomputed, and how often a tile must be used for that to pay.

Precomputing a tile costs its reads and one write, at the speed of device memory. Each use then
saves what the multiply would have lost, which depends on the way that the operand had to take.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from tilebasic.devices.cuda.combiners import scalarise_combiners
from tilebasic.devices.cuda.counting import count_loops
from tilebasic.devices.cuda.rounding import round_extents
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.ops import IntegerField, Packed
from tilebasic.devices.gpu.passes.boxes import find_boxes
from tilebasic.devices.gpu.passes.dependences import ELEMENTWISE, Read, in_loops, uses_within
from tilebasic.devices.gpu.passes.gathers import mask_gathers
from tilebasic.devices.gpu.passes.operands import Detour, Operands
from tilebasic.devices.gpu.passes.packing import pack_arithmetic
from tilebasic.devices.gpu.passes.tf32 import find_tf32
from tilebasic.devices.gpu.precomputing.offers import Offer
from tilebasic.devices.gpu.precomputing.spaces import Spaces, TileSpace, Unforeseeable
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.errors import Span
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.evaluate import formula_of
from tilebasic.ir.facts import Facts
from tilebasic.ir.passes import optimise

# What a multiply loses for each element, as the bytes that device memory could move in that time.
_LOSSES = {
    Detour.COPIED_BY_THREADS: 0.13,
    Detour.COMPUTED_IN_REGISTERS: 0.2,
    Detour.THROUGH_SHARED_MEMORY: 0.7,
    Detour.IN_SMALL_PIECES: 2.0,
}
_EACH_INSTRUCTION = 0.11
_USUAL_BYTES = 256  # of the other operand, that each element is multiplied by
_EACH_EXTRA_BYTE, _EACH_BYTE_LESS = 0.7, 0.15  # that it reads, beside those of a precomputed one
_LEAST_LOSS = 0.05


class Candidate(NamedTuple):
    operand: Value
    is_transposed: bool  # in the workspace
    space: TileSpace
    offer: Offer
    span: Span | None  # of its product


class Candidates:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.found: list[Candidate] = []
        self.kernel = kernel
        kinds = {type(op) for op in kernel.walk()}
        # A PRINT needs its tiles' extents as they were written.
        if kernel.threads or ops.Print in kinds or kinds.isdisjoint(ops.PRODUCTS):
            return
        counted = count_loops(optimise(scalarise_combiners(kernel)))
        self.kernel = optimise(round_extents(find_boxes(counted)))
        self.found = [*{found.operand: found for found in self._find(target)}.values()]

    def _find(self, target: Target) -> Iterator[Candidate]:
        kernel, facts = self.kernel, Facts.of(self.kernel)
        # These passes decide what can be fetched as it is, and keep the products in order.
        seen_as = find_tf32(mask_gathers(ScheduledKernel.of(kernel, target)))
        operands = Operands(cast(ScheduledKernel, pack_arithmetic(seen_as)))
        spaces, products = Spaces(kernel, facts), [x for x in kernel.walk() if type(x) is ops.Mma]
        branches = [op for op in kernel.walk() if isinstance(op, ops.If)]
        by_data = {x for op in branches if not spaces.follows_grid(op.condition) for x in op.walk()}
        loops = dict(in_loops(kernel.body))
        for mma, seen in zip(products, operands.products, strict=True):
            if mma in by_data:
                continue
            for operand, taken, is_left in ((mma.a, seen.a, True), (mma.b, seen.b, False)):
                if not (detour := operands.detour(seen, taken, is_left)):
                    continue
                with contextlib.suppress(Unforeseeable):
                    space = spaces.of(operand, loops[mma])
                    # Only 16-bit operands are as fast across the summed axis as along it.
                    runs_down = operands.sources[taken].is_transposed
                    size = operand.dtype.size
                    is_transposed = runs_down if size == 2 else not is_left
                    work = _instructions(taken) + (is_transposed != runs_down) * 4 / size
                    loss = _LOSSES[detour] + work * _EACH_INSTRUCTION
                    if detour is Detour.COMPUTED_IN_REGISTERS:  # a long multiply hides much of it
                        loss /= max(mma.acc.shape[-1 if is_left else -2] * size / _USUAL_BYTES, 1)
                    reuse = _least_reuse(operand, space.steps, loss)
                    tiles, uses = (formula_of(kernel, x) for x in (space.tiles, space.uses))
                    if tiles is not None and uses is not None:
                        offer = Offer(operand.size, operand.size * size, reuse, tiles, uses)
                        yield Candidate(operand, is_transposed, space, offer, mma.span)

    @property
    def offers(self) -> list[Offer]:
        return [found.offer for found in self.found]


def _instructions(operand: Value) -> float:
    """About how many it takes to compute each element."""
    pending, seen = [operand], set[Op]()
    while pending:
        op = pending.pop().op
        if op and op not in seen and not isinstance(op, Read):
            seen.add(op)
            pending += (value for value in uses_within(op) if value.size >= operand.size)
    steps = [op for op in seen if isinstance(op, ELEMENTWISE)]
    in_pairs = (op for op in steps if isinstance(op, Packed | IntegerField))
    return len(steps) - sum(op.result.dtype.is_narrow for op in in_pairs) / 2


def _least_reuse(operand: Value, steps: Sequence[Op], loss: float) -> int:
    reads = [inner for op in steps for inner in op.walk() if isinstance(inner, Read)]
    read = sum(op.result.size * op.result.dtype.size for op in reads) / operand.size
    extra = read - operand.dtype.size
    loss += extra * (_EACH_EXTRA_BYTE if extra > 0 else _EACH_BYTE_LESS)
    return max(round((read + operand.dtype.size) / max(loss, _LEAST_LOSS)), 2)
