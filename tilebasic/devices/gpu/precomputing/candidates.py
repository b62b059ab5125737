"""Finds the operands that could be precomputed, and decides for a launch's sizes which of them are.

Precomputing a tile costs its reads and one write, at the speed of device memory. Each use then
saves what the multiply would have lost, which depends on the way that the operand had to take.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilebasic.devices.cuda.combiners import scalarise_combiners
from tilebasic.devices.cuda.counting import count_loops
from tilebasic.devices.cuda.rounding import round_extents
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.passes.boxes import find_boxes
from tilebasic.devices.gpu.passes.dependences import Read, in_loops
from tilebasic.devices.gpu.passes.gathers import mask_gathers
from tilebasic.devices.gpu.passes.operands import Detour, Operands
from tilebasic.devices.gpu.passes.stepping import widen_stepped
from tilebasic.devices.gpu.passes.tf32 import find_tf32
from tilebasic.devices.gpu.precomputing.spaces import Spaces, TileSpace, Unforeseeable
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.errors import Span
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.evaluate import Formula, evaluate_formula, formula_of
from tilebasic.ir.facts import Facts
from tilebasic.ir.passes import optimise
from tilebasic.ir.symbols import Integer

MOST_BYTES = 1 << 29  # for one operand
_LEAST_ELEMENTS = 1 << 24  # that a launch takes of an operand; below it, one more launch costs more

# What a multiply loses for each element, as the bytes that device memory could move in that time.
_LOSSES = {
    Detour.COPIED_BY_THREADS: 0.4,
    Detour.COMPUTED_IN_REGISTERS: 0.55,
    Detour.THROUGH_SHARED_MEMORY: 1.0,
    Detour.IN_SMALL_PIECES: 2.0,
}
_EACH_EXTRA_BYTE = 0.7  # that it reads from the L2 cache


class Candidate(NamedTuple):
    operand: Value
    is_transposed: bool  # in the workspace
    space: TileSpace
    least_reuse: int  # at which it pays
    tiles: Formula
    uses: Formula
    span: Span | None  # of its product

    @property
    def tile_bytes(self) -> int:
        return self.operand.size * self.operand.dtype.size

    @property
    def most_tiles(self) -> int:
        return MOST_BYTES // self.tile_bytes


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
        seen_as = ScheduledKernel.of(widen_stepped(kernel), target)
        operands = Operands(find_tf32(mask_gathers(seen_as)))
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
                    is_transposed = runs_down if operand.dtype.size == 2 else not is_left
                    reuse = _least_reuse(operand, space.steps, _LOSSES[detour])
                    tiles, uses = (formula_of(kernel, x) for x in (space.tiles, space.uses))
                    if tiles is not None and uses is not None:
                        yield Candidate(operand, is_transposed, space, reuse, tiles, uses, mma.span)

    def choose(self, scalars: Sequence[Any]) -> dict[int, Integer]:
        """The places of those that pay, each with its count of tiles. Sizes may be symbols."""
        chosen = {}
        for place, found in enumerate(self.found):
            tiles, uses = (
                evaluate_formula(x, self.kernel, scalars) for x in (found.tiles, found.uses)
            )
            is_large = uses >= _LEAST_ELEMENTS // found.operand.size
            if is_large and 0 < tiles <= found.most_tiles and uses >= tiles * found.least_reuse:
                chosen[place] = tiles
        return chosen


def _least_reuse(operand: Value, steps: Sequence[Op], loss: float) -> int:
    reads = [inner for op in steps for inner in op.walk() if isinstance(inner, Read)]
    read = sum(op.result.size * op.result.dtype.size for op in reads) / operand.size
    loss += max(read - operand.dtype.size, 0) * _EACH_EXTRA_BYTE
    return max(round((read + operand.dtype.size) / loss), 2)
