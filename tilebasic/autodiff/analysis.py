"""All that is worked out about a kernel before its backward kernel is written."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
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

_MOST_IN_PARTS = 1 << 20  # elements, with a part for each SM. They must stay in the cache.


class Cover(NamedTuple):
    """What a launch's sizes say of a wanted array."""

    way: int | None  # to read it, that reads every element
    has_small_parts: bool


Covers = tuple[Cover, ...]


class Request(NamedTuple):
    wanted: tuple[ArrayMemory, ...]
    outs: tuple[ArrayMemory, ...]
    seeded: tuple[ArrayMemory, ...]  # the OUT arrays that have a gradient
    kept: tuple[ArrayMemory, ...]  # those whose old elements need a gradient too
    single_axes: tuple[int, ...]  # of the grid, whose extent is 1 in this launch
    apart: tuple[ArrayMemory, ...]  # those whose views share no element in this launch


class Analysis:
    def __init__(self, kernel: Kernel, request: Request) -> None:
        self.kernel, self.outs = kernel, request.outs
        self.activity = Activity(kernel, request.wanted, request.seeded, request.outs)
        self.sharing = Sharing(kernel, request.apart)
        self.multiplies = any(isinstance(op, ops.Mma) for op in kernel.walk())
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

    def covers(self, scalars: Sequence[object], sizes: Sequence[int], sms: int) -> Covers:
        """For a launch, in which the wanted arrays have these numbers of elements."""

        def holds(reads: Reads, size: int) -> bool:
            if reads.cover is None:
                return False
            b = OpBuilder(Block(ops=list(self.kernel.setup.ops)))
            views = dict.fromkeys(op.view for op in reads.main)
            counts = (reduce(partial(b.map, "mul"), view.extents) for view in views)
            b.block.yields = (*counts, *(_slack(b, reach) for reach in reads.cover))
            numbers = evaluate_grid(replace(self.kernel, setup=b.block), scalars)
            is_whole = sum(numbers[: len(views)]) == size
            return is_whole and all(slack >= 0 for slack in numbers[len(views) :])

        def cover(ways: Sequence[Reads], size: int) -> Cover:
            way = next((at for at, reads in enumerate(ways) if holds(reads, size)), None)
            is_looped = way is not None and any(self.sharing.paths[op] for op in ways[way].main)
            is_shared = any(self.sharing.axes_of(op) < self.sharing.axes for op in ways[0].main)
            may_sum = is_looped and is_shared and not self.multiplies
            return Cover(way, may_sum and size * sms <= _MOST_IN_PARTS)

        return tuple(map(cover, self._ways, sizes))

    def strip_axes(self, covers: Covers) -> frozenset[int]:
        pairs = zip(self._chosen(covers), (x.has_small_parts for x in covers), strict=True)
        return placing.strip_axes(self.sharing, pairs)

    def placings(self, covers: Covers, strips: frozenset[int]) -> list[Placing]:
        return [
            placing.place(self.sharing, reads, way is not None, has_small_parts, strips)
            for reads, (way, has_small_parts) in zip(self._chosen(covers), covers, strict=True)
        ]

    def _chosen(self, covers: Covers) -> list[Reads]:
        pairs = zip(self._ways, covers, strict=True)
        return [ways[-1 if way is None else way] for ways, (way, _) in pairs]


def _slack(b: OpBuilder, reach: Reach) -> Value:
    count = reach.steps or b.constant(1)
    if isinstance(count, tuple):
        count = b.map("sub", count[1], count[0])
    return b.map("sub", b.map("mul", count, reach.step), reach.extent)
