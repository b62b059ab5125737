"""Atomics, a lane at a time, unless they can first be totalled in scratch (`totals.py`)."""

from tilebasic.devices.cpu.functions import apply
from tilebasic.devices.cpu.indexed import EmittedView, inside
from tilebasic.devices.cpu.memory import Index, Pointer, Struct
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.cpu.totals import Totals, count_places, may_total, views_to_defer
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import UNSIGNED, Variable, Vector
from tilebasic.ir import ops
from tilebasic.ir.core import Type, View
from tilebasic.semantics.dtypes import I64

_FEWEST_LANES = 64  # that are worth totalling within a block
_LANES_FOR_EACH_PLACE = 2
_PLACES_FOR_EACH_LANE = 4  # that can be cleared and scanned in the time of one locked update
_MOST_BYTES = 2 << 20  # of a thread's totals, for all views together
_STARTED = -1


class Atomics:
    def __init__(self, tiles: Tiles, member: Struct) -> None:
        self.tiles, self.code, self.member = tiles, tiles.code, member
        # For each view, its totals, and how many more lanes are to be updated without them.
        self.deferred: dict[View, tuple[Totals, Pointer]] = {}

    def begin_range(self, first: Vector, stop: Vector) -> None:
        """The first range that a thread runs resets its totals, and an empty one adds them in."""
        code, tiles, views = self.code, self.tiles, views_to_defer(self.tiles.plan)
        if not views:
            return
        checks = (op for op in tiles.plan.kernel.walk() if isinstance(op, ops.Check))
        tiles.scratch.take(self, I64, max((len(op.shown) for op in checks), default=1))  # a report
        is_first = self.member.has_totals.load().equals(0)
        self.member.has_totals.store(1)
        for view, kind in views.items():
            dtype = view.array.dtype
            most = _MOST_BYTES // len(views) // dtype.size
            totals = Totals(tiles, view, kind, tiles.scratch.take(view, dtype, most + 1))
            wait = tiles.scratch.take(totals, I64, 1)
            self.deferred[view] = totals, wait
            with code.when(is_first):
                places = count_places(totals.window, most)
                wait.store((places <= most).choose(places / _PLACES_FOR_EACH_LANE, 1 << 62))
        with code.when(first >= stop):
            for view, (totals, wait) in self.deferred.items():
                with code.when(wait.load().equals(_STARTED)):
                    self._add_in(view, totals)
            code.give(0)

    def _add_in(self, view: View, totals: Totals) -> None:
        for index, total in totals.changed():
            _update_one(self.tiles.window(view), totals.kind, index, total, None)

    def update(self, op: ops.Atomic) -> None:
        code, tiles, size = self.code, self.tiles, op.value.size
        if op.view in self.deferred:
            totals, wait = self.deferred[op.view]
            with code.when(wait.load().bits < size, rarely=True):
                totals.clear()
                wait.store(_STARTED)
            for is_started in code.branches(wait.load().equals(_STARTED)):
                if is_started:
                    totals.add(op)
                else:
                    wait.store(wait.load() - size)
                    self._update_lanes(op)
        elif may_total(tiles.plan, op) and size >= _FEWEST_LANES:
            most = size // _LANES_FOR_EACH_PLACE
            for is_small in code.branches(count_places(tiles.window(op.view), most) <= most):
                if is_small:
                    self._total_in_block(op, most)
                else:
                    self._update_lanes(op)
        else:
            self._update_lanes(op)

    def _total_in_block(self, op: ops.Atomic, most: int) -> None:
        with self.tiles.temporary(Type(op.value.dtype, (most + 1,))) as room:
            totals = Totals(self.tiles, op.view, op.kind, room.start)
            totals.clear()
            totals.add(op)
            self.code.write("fence seq_cst")  # it orders the block's accesses, whatever it adds
            self._add_in(op.view, totals)

    def _update_lanes(self, op: ops.Atomic) -> None:
        tiles, shape = self.tiles, op.value.shape
        if shape and tiles.plan.users[op.result]:
            tiles.kept[op.result] = tiles.room_for(op.result)
        for index in self.code.nest(shape):
            *place, value = tiles.all_at([*op.indices, op.value], index)
            expected = tiles.at(op.expected, index) if op.expected else None
            old = _update_one(tiles.window(op.view), op.kind, tuple(place), value, expected)
            if not shape:
                tiles.scalars[op.result] = old
            elif op.result in tiles.kept:
                tiles.kept[op.result].write(index, old)


def _update_one(
    window: EmittedView, kind: str, index: Index, value: Vector, expected: Vector | None
) -> Vector:
    memory, extents = window
    code = value.code
    old = Variable(value.like(0))
    with code.when(inside(index, extents)):
        place = (memory.start + memory.offset(index)).to(UNSIGNED[value.dtype.bits])
        if expected is not None:
            bits = place.exchange_if(expected.bits, value.bits)
        elif kind == "swap":
            bits = place.update("xchg", value.bits)
        elif value.dtype.is_integer:
            is_unsigned_order = kind in ("min", "max") and not value.dtype.is_signed
            bits = place.update("u" * is_unsigned_order + kind, value.bits)
        else:
            bits = _update_float(place, kind, value)
        old.value = bits.view(value.dtype)
    return old.value


def _update_float(place: Pointer, kind: str, value: Vector) -> Vector:
    code, wide = value.code, value.dtype.widened
    seen = Variable(place.observe())
    with code.repeat() as done:
        before = seen.value
        new = apply(kind, [cast(before.view(value.dtype), wide), cast(value, wide)])
        seen.value = place.exchange_if(before, cast(new, value.dtype).bits)
        code.jump_if(seen.value.equals(before), done)
    return seen.value
