"""All that is worked out about a kernel before its backward kernel is written."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilebasic.autodiff import placing
from tilebasic.autodiff.activity import Activity, Write
from tilebasic.autodiff.placing import Placing, Reads
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.autodiff.sharing import Reach, Sharing
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import ArrayMemory, Block, Kernel, Value
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.rewrite import users_of

Covers = tuple[int | None, ...]  # for each wanted array: which way to read it covers it, if any


class Request(NamedTuple):
    wanted: tuple[ArrayMemory, ...]
    outs: tuple[ArrayMemory, ...]
    seeded: tuple[ArrayMemory, ...]  # the OUT arrays that have a gradient
    kept: tuple[ArrayMemory, ...]  # those whose old elements need a gradient too
    single_axes: tuple[int, ...]  # of the grid, whose extent is 1 in this launch


class Analysis:
    def __init__(self, kernel: Kernel, request: Request) -> None:
        self.kernel, self.outs = kernel, request.outs
        self.activity = Activity(kernel, request.wanted, request.seeded, request.outs)
        self.sharing = Sharing(kernel)
        self.reads = {
            array: [op for op in self.activity.reads if op.view.array is array]
            for array in request.wanted
        }
        self._ways = [placing.ways_to_read(self.sharing, reads) for reads in self.reads.values()]
        # The OUT arrays that the backward kernel writes: it leaves zeros where they were stored.
        self.consumed: list[ArrayMemory] = []
        self.overwriters: dict[Write, list[Write]] = {}  # for the writes to the others
        for array in request.seeded:
            self._order_writes(array, array in request.kept)

    def _order_writes(self, array: ArrayMemory, is_kept: bool) -> None:
        writes = [op for op in self.activity.writes if op.view.array is array]
        must_erase = is_kept and not all(isinstance(op, ops.Atomic) for op in writes)
        if not must_erase and (later := placing.overwriters(self.sharing, writes)) is not None:
            self.overwriters |= later
        elif array.dtype.bits == 8:
            raise NotDifferentiable(f"an F8 store that may overwrite {array.name}", writes[0].span)
        else:
            self.consumed.append(array)

    def may_keep_checks(self) -> bool:
        """Not if one might rest on what an OUT array holds."""
        users = users_of(self.kernel)
        return not any(
            isinstance(op, ops.Access) and op.view.array in self.outs and users[result]
            for op in self.kernel.walk()
            for result in op.results
        )

    def covers(self, scalars: Sequence[object], sizes: Sequence[int]) -> Covers:
        """For a launch, in which the wanted arrays have these numbers of elements."""

        def holds(reads: Reads, size: int) -> bool:
            if reads.cover is None:
                return False
            b = OpBuilder(Block(ops=list(self.kernel.setup.ops)))
            extents = reads.main[0].view.extents
            b.block.yields = (*extents, *(_slack(b, reach) for reach in reads.cover))
            numbers = evaluate_grid(replace(self.kernel, setup=b.block), scalars)
            is_whole = math.prod(numbers[: len(extents)]) == size
            return is_whole and all(slack >= 0 for slack in numbers[len(extents) :])

        return tuple(
            next((at for at, reads in enumerate(ways) if holds(reads, size)), None)
            for ways, size in zip(self._ways, sizes, strict=True)
        )

    def strip_axes(self, covers: Covers) -> frozenset[int]:
        return placing.strip_axes(self.sharing, self._chosen(covers))

    def placings(self, covers: Covers, strips: frozenset[int]) -> list[Placing]:
        pairs = zip(self._chosen(covers), covers, strict=True)
        return [placing.place(self.sharing, reads, at is not None, strips) for reads, at in pairs]

    def _chosen(self, covers: Covers) -> list[Reads]:
        return [ways[-1 if at is None else at] for ways, at in zip(self._ways, covers, strict=True)]


def _slack(b: OpBuilder, reach: Reach) -> Value:
    count = reach.steps or b.constant(1)
    if isinstance(count, tuple):
        count = b.map("sub", count[1], count[0])
    return b.map("sub", b.map("mul", count, reach.step), reach.extent)
