"""Checks and PRINTs, which leave records for `executable` to read."""

import operator
from contextlib import nullcontext
from functools import reduce

from tilebasic.devices import reports
from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.indexed import margin
from tilebasic.devices.cpu.memory import MemRef, Pointer, Struct
from tilebasic.devices.cpu.protocol import PRINT_BYTES, Team
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.vectors import Ramp, Variable, Vector, constant, ramp
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.core import Value
from tilebasic.semantics.dtypes import I32, I64, U8, U64


class Reporter:
    def __init__(self, tiles: Tiles, member: Struct, block: Vector) -> None:
        self.tiles, self.code = tiles, tiles.code
        self.member, self.block = member, block

    def check(self, op: NumberedCheck) -> None:
        code, tiles = self.code, self.tiles
        values = op.shown
        tiles.scratch.size = max(tiles.scratch.size, 8 * len(values))
        condition = op.condition
        is_uniform = isinstance(condition.op, ops.Broadcast) and not condition.op.source.shape
        first = [(code.zero,) * len(condition.shape)]
        bounds = None if is_uniform else _bounds(condition, tiles.plan.fused)
        with code.when(self._may_be_outside(*bounds), rarely=True) if bounds else nullcontext():
            width = code.target.lanes(8) if bounds else tiles.width_for(condition)
            for index in first if is_uniform else tiles.sweep(condition, width):
                fails = ~tiles.at(condition, index)
                with code.when(fails.any(), rarely=True):
                    lane = _first_true(fails)
                    place = tuple(at.first + lane if isinstance(at, Ramp) else at for at in index)
                    self._fail(op, tiles.all_at(values, place))

    def _may_be_outside(self, subscripts: Value, extent: Value | None) -> Vector:
        """One test for the whole tile, absent lanes and all."""
        code, tiles, op = self.code, self.tiles, subscripts.op
        is_short = isinstance(op, ops.Cast) and op.source.dtype is I32
        dtype = I32 if is_short and subscripts in tiles.plan.fused else I64
        limit = code.constant(dtype.limits[1])
        limit = (tiles.scalars[extent].at_least(0).at_most(limit) if extent else limit).resize(
            dtype
        )
        margins: dict[int, Variable] = {}  # for each width of vector
        length = subscripts.shape[lane_axis(subscripts.shape)]
        width = min(2 * code.target.lanes(dtype.size), length)
        for size in {width, length % width} - {0}:
            margins[size] = Variable(code.constant(0, dtype).spread(size))
        for index in tiles.sweep(subscripts, width):
            size = max(at.width for at in index)
            margins[size].value |= margin(tiles.at(subscripts, index).resize(dtype), limit)
        return reduce(operator.or_, ((each.value < 0).any() for each in margins.values()))

    def _fail(self, op: NumberedCheck, values: list[Vector]) -> None:
        """The thread runs no more blocks, so its scratch is free to hold the values."""
        member = self.member
        for place, value in enumerate(values):
            (Pointer.at(member.scratch.load(), U64) + place).store(value.bits.resize(U64))
        member.failed.store(self.block)
        member.site.store(op.site)
        Struct(Team, member.team.load()).limit.update("min", self.block)
        self.code.give(0)

    def print(self, op: NumberedPrint) -> None:
        member, start = self.member, self.member.printed.load()
        stop = start + reports.record_size(op)
        with self.code.when(member.overflowed.load().equals(0)):
            for fits in self.code.branches(stop <= PRINT_BYTES):
                if fits:
                    member.printed.store(stop)
                    self._record(op, Pointer.at(member.prints.load(), U8) + start)
                else:
                    member.overflowed.store(self.block + 1)

    def _record(self, op: NumberedPrint, place: Pointer) -> None:
        place.to(I64).store(self.block)
        (place.to(I64) + 1).store(op.site)
        place += 16
        for value in op.operands:
            self.tiles.fill(MemRef.packed(place.to(value.dtype), value.shape), value)
            place += reports.padded_size(value)


def _bounds(condition: Value, fused: set[Value]) -> tuple[Value, Value | None] | None:
    """A tile of I64 and an extent, if the condition holds wherever `0 <= tile < extent`."""
    match condition.op if condition.size > 1 and condition in fused else None:
        case ops.Map("select", (_, present, absent)) if ops.constant_of(absent):
            return _bounds(present, fused)
        case ops.Map("le", (low, tile)) if tile.dtype is I64 and ops.constant_of(low) == 0:
            return tile, None
        case ops.Map("lt", (tile, high)) if tile.dtype is I64 and not unbroadcast(high).shape:
            return tile, unbroadcast(high)
        case ops.Map("and", (first, second)):
            upper = _bounds(second, fused)
            return upper if upper and _bounds(first, fused) == (upper[0], None) else None
    return None


def _first_true(mask: Vector) -> Vector:
    code = mask.code
    if mask.width == 1:
        return constant(code, 0)
    places = mask.choose(ramp(constant(code, 0), mask.width), mask.width)
    return Vector(
        code, I64, 1, code.call("i64", f"llvm.vector.reduce.umin.v{mask.width}i64", places)
    )
