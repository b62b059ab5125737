"""Checks and PRINTs, which leave records for `executable` to read."""

from tilebasic.devices import reports
from tilebasic.devices.cpu.memory import MemRef, Pointer, Struct
from tilebasic.devices.cpu.protocol import PRINT_BYTES, Team
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.vectors import Ramp, Vector, constant, ramp
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir import ops
from tilebasic.semantics.dtypes import I64, U8, U64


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
        for index in first if is_uniform else tiles.sweep(condition, tiles.width_for(condition)):
            fails = ~tiles.at(condition, index)
            with code.when(fails.any(), rarely=True):
                lane = _first_true(fails)
                place = tuple(at.first + lane if isinstance(at, Ramp) else at for at in index)
                self._fail(op, tiles.all_at(values, place))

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


def _first_true(mask: Vector) -> Vector:
    code = mask.code
    if mask.width == 1:
        return constant(code, 0)
    places = mask.choose(ramp(constant(code, 0), mask.width), mask.width)
    return Vector(
        code, I64, 1, code.call("i64", f"llvm.vector.reduce.umin.v{mask.width}i64", places)
    )
