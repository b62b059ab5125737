"""Totals in scratch, which stand in for many atomics on a small array.

With 256 bins, a million `ATOMIC_ADD`s become a million plain additions and at most 256 locked ones.
If nothing in the kernel could tell, a thread keeps its totals until it has run its last block. It
starts them only once it has made enough updates to repay clearing and scanning them.
"""

import operator
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

from tilebasic.devices.cpu.functions import apply
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.indexed import EmittedView, inside, run_is_inside
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.vectors import Ramp, Vector
from tilebasic.ir import ops
from tilebasic.ir.core import Op, View
from tilebasic.semantics.functions import COMBINERS, identity


def may_total(plan: FusionPlan, op: ops.Atomic) -> bool:
    return op.kind in COMBINERS and not (op.value.dtype.is_narrow or plan.users[op.result])


def views_to_defer(plan: FusionPlan) -> dict[View, str]:
    """Those whose updates may wait for the end of the launch, each with their kind.

    A block that uses an old value may be learning that other blocks' updates are done.
    """
    kernel, accesses = plan.kernel, defaultdict[int, list[Op]](list)
    for op in kernel.walk():
        if isinstance(op, ops.Atomic) and plan.users[op.result]:
            return {}
        if isinstance(op, ops.Access):
            accesses[op.view.array.group].append(op)
    given = {*kernel.setup.own_values(), *(scalar.value for scalar in kernel.scalars)}
    views = {}
    for group in accesses.values():
        updates = [op for op in group if isinstance(op, ops.Atomic) and may_total(plan, op)]
        if updates == group and len({(op.kind, op.value.dtype) for op in updates}) == 1:
            for op in updates:
                if given.issuperset((op.view.offset, *op.view.extents, *op.view.strides)):
                    views[op.view] = op.kind
    return views


def count_places(window: EmittedView, most: int) -> Vector:
    """The view's elements, or some number above `most` if there are more than that."""
    extents = (extent.at_least(0).at_most(most + 1) for extent in window.extents)
    return reduce(lambda a, b: (a * b).at_most(most + 1), extents)


class Totals:
    """One for each element of a view, and then a spare for the lanes that are outside it."""

    def __init__(self, tiles: Tiles, view: View, kind: str, start: Pointer) -> None:
        self.tiles, self.code, self.kind = tiles, tiles.code, kind
        extents = tuple(extent.at_least(0) for extent in tiles.window(view).extents)
        strides = [self.code.constant(1)]
        for extent in extents[:0:-1]:
            strides.insert(0, strides[0] * extent)
        self.count = reduce(operator.mul, extents)
        self.window = EmittedView(MemRef(start, tuple(strides)), extents)
        self.neutral = self.code.constant(identity(kind, start.dtype), start.dtype)

    def clear(self) -> None:
        for place in self.code.count(0, self.count + 1):
            (self.window.memory.start + place).store(self.neutral)

    def add(self, op: ops.Atomic) -> None:
        tiles, (memory, extents) = self.tiles, self.window
        for index in tiles.sweep(op.value, self.code.target.lanes(4)):
            *lanes, value = tiles.all_at([*op.indices, op.value], index)
            width, place = max((at.width for at in index), default=1), tuple(lanes)
            *rows, columns = place
            is_run = isinstance(columns, Ramp) and columns.step == 1
            is_run &= all(at.width == 1 for at in rows)
            for is_plain in (
                self.code.branches(run_is_inside(place, extents)) if is_run else [False]
            ):
                if is_plain:
                    self._combine(memory.start + memory.offset(place).first, value.spread(width))
                    continue
                offsets = inside(place, extents).choose(memory.offset(place), self.count)
                for lane in range(width):
                    self._combine(memory.start + offsets.lane(lane), value.lane(lane))

    def _combine(self, place: Pointer, value: Vector) -> None:
        place.store(apply(self.kind, [place.load(value.width), value]))

    def changed(self) -> Iterator[tuple[Index, Vector]]:
        """Loops over the totals that would change the array."""
        for index in self.code.nest(self.window.extents):
            total = self.window.memory.read(index)
            with self.code.when(total.differs(self.neutral)):
                yield index, total
