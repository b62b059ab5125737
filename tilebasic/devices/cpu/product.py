"""MMA, as a BLAS does it: packed panels and a register-blocked microkernel.

B is packed into panels a few vectors wide, and a patch of the result stays in registers for all of
K. With AVX2 a patch is 6 rows of 2 vectors, so each step along K is 2 loads, 6 broadcasts and 12
FMAs. With only a row or two, packing would cost more than it saves, so B is read just once.
"""

import math
from dataclasses import dataclass

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.prefetch import Pacer
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.core import Type, Value

_FEW_ROWS = 2
_UNROLLED = 4  # steps along K
_STREAMS = 4  # rows or columns of B that are read side by side


@dataclass(frozen=True)
class _Panels:
    """B's columns, `width` at a time, each panel row-major. No vector may span two."""

    start: Pointer
    depth: int  # one more than K, or the panels would all compete for a few sets of the cache
    width: int

    def place(self, k: Vector, column: Vector) -> Pointer:
        within = column & self.width - 1
        return self.start + ((column - within) * self.depth + k * self.width + within)

    def write(self, index: Index, value: Vector) -> None:
        k, columns = index[-2:]
        self.place(k, columns.first).store(cast(value, self.start.dtype), columns.width)


def multiply(tiles: Tiles, op: ops.Mma) -> MemRef:
    target = tiles.room_for(op.result)
    *batches, rows, _ = tiles.wanted(op.result)
    for batch in tiles.code.nest(batches):
        _BlockedProduct(tiles, op, target, batch, rows).emit()
    return target


class _BlockedProduct:
    def __init__(
        self, tiles: Tiles, op: ops.Mma, target: MemRef, batch: Index, rows: Vector | int
    ) -> None:
        self.tiles, self.code, self.op = tiles, tiles.code, op
        self.target, self.batch, self.rows = target, batch, rows
        self.dtype = op.acc.dtype
        self.m, self.k, self.n = *op.a.shape[-2:], op.b.shape[-1]
        self.vector = self.code.target.lanes(self.dtype.size)
        self.b_is_crossed = tiles.is_crossed(op.b)
        grain = tiles.plan.crossed[op.b] if self.b_is_crossed else lane_axis(op.b.shape)
        self.b_runs_down = grain == len(batch)

    def emit(self) -> None:
        if self.m <= _FEW_ROWS or self.n == 1:
            self._unpacked()
        elif isinstance(self.rows, int):
            self._packed()
        else:
            for are_few in self.code.branches(self.rows <= _FEW_ROWS):
                self._unpacked() if are_few else self._packed()

    def _pacer(self, laps: int, length: int, step: int) -> Pacer:
        loads, successors = self.tiles.plan.sources([self.op.a, self.op.b]), self.tiles.successors
        streams = [stream for load, stream in successors.items() if load in loads]
        return Pacer(self.code, streams, laps, length, step)

    def _read(self, value: Value, row: Vector, column: Vector) -> Vector:
        lanes = cast(self.tiles.at(value, (*self.batch, row, column)), self.dtype)
        return lanes.spread(max(row.width, column.width))

    # ------------------------------------------------------------ few rows

    def _unpacked(self) -> None:
        for row in self.code.count(0, self.rows):
            if self.b_runs_down:
                self._dot_products(row)
            else:
                self._scaled_rows(row)

    def _scaled_rows(self, row: Vector) -> None:
        code, op, width = self.code, self.op, 2 * self.vector
        needed = self.tiles.wanted(op.result)[-1]
        for columns in code.vectors(self.n, width):
            self.target.write((*self.batch, row, columns), self._read(op.acc, row, columns))
        for first, count in code.chunks(self.k, _STREAMS):
            ks = [first + step for step in range(count)]
            scales = [self._read(op.a, row, k) for k in ks]
            for columns in code.vectors(self.n, width, needed=needed):
                total = self.target.read((*self.batch, row, columns))
                for k, scale in zip(ks, scales, strict=True):
                    total = scale.times_plus(self._read(op.b, k, columns), total)
                self.target.write((*self.batch, row, columns), total)

    def _dot_products(self, row: Vector) -> None:
        code, op = self.code, self.op
        width = min(self.k, self.vector * (2 if self.n > 1 else 4))
        for first, count in code.chunks(self.n, _STREAMS):
            columns = [first + step for step in range(count)]
            sums = [Variable(code.constant(0, self.dtype).spread(width)) for _ in columns]
            totals = [self._read(op.acc, row, column) for column in columns]
            for ks in code.vectors(self.k, width):
                a = self._read(op.a, row, ks)
                for place, column in enumerate(columns):
                    b = self._read(op.b, ks, column)
                    if ks.width == width:
                        sums[place].value = a.times_plus(b, sums[place].value)
                    else:
                        totals[place] += _sum_of_lanes(a * b)
            for column, total, partial in zip(columns, totals, sums, strict=True):
                self.target.write((*self.batch, row, column), total + _sum_of_lanes(partial.value))

    # ------------------------------------------------------------ many rows

    def _patch_shape(self) -> tuple[int, int]:
        """As many sums as leave registers for a row of the panel and an element of A."""
        target = self.code.target
        vectors = 4 if target.registers == 32 and self.n > 2 * self.vector else 2
        if self.n <= self.vector:
            vectors = 1
        spare = vectors + (1 if target.has_fma and self.dtype.is_float else 3)
        return min((target.registers - spare) // vectors, 8), vectors * self.vector

    def _packed(self) -> None:
        code, tiles = self.code, self.tiles
        height, width = self._patch_shape()
        columns = code.index(tiles.wanted(self.op.result)[-1])
        padded = Type(self.dtype, (-(-self.n // width), self.k + 1, width))
        with (
            tiles.temporary(padded) as room,
            tiles.temporary(Type(self.dtype, (height, self.k))) as strip,
        ):
            panels = _Panels(room.start, self.k + 1, width)
            self._pack(panels)
            pacer = self._pacer(self.m // height * math.ceil(self.n / width), self.k, _UNROLLED)
            for top, count in code.chunks(self.m, height, needed=self.rows):
                left_side = self._left_side(top, count, strip)
                for left, size in code.chunks(self.n, width, needed=columns):
                    pacer.start_lap()
                    self._patch(left_side, panels, top, count, ramp(left, size), pacer)

    def _pack(self, panels: _Panels) -> None:
        code, b = self.code, self.op.b
        if self.b_is_crossed and self.b_runs_down:
            self.tiles.fill_across(panels, b, (*self.batch, code.zero, code.zero))
            return
        for k in code.count(0, self.k):
            for columns in code.vectors(self.n, panels.width):
                panels.write((k, columns), self._read(b, k, columns))

    def _left_side(self, top: Vector, count: int, strip: MemRef) -> MemRef | None:
        """Rows of A that need converting are converted once, for all the panels."""
        if self.op.a.dtype is self.dtype:
            return None
        for row in self.code.count(0, count):
            for ks in self.code.vectors(self.k, 2 * self.vector):
                strip.write((row, ks), self._read(self.op.a, top + row, ks))
        return strip

    def _patch(
        self,
        strip: MemRef | None,
        panels: _Panels,
        top: Vector,
        count: int,
        columns: Vector,
        pacer: Pacer,
    ) -> None:
        code, op = self.code, self.op
        rows = [top + step for step in range(count)]
        sums = [Variable(self._read(op.acc, row, columns)) for row in rows]
        panel = panels.start + columns.first * panels.depth
        for first, steps in code.chunks(self.k, _UNROLLED):
            pacer.advance(first)
            for k in (first + step for step in range(steps)):
                b = (panel + k * panels.width).load(columns.width)
                for place, (row, total) in enumerate(zip(rows, sums, strict=True)):
                    a = strip.read((code.constant(place), k)) if strip else self._read(op.a, row, k)
                    total.value = a.times_plus(b, total.value)
        for row, total in zip(rows, sums, strict=True):
            self.target.write((*self.batch, row, columns), total.value)


def _sum_of_lanes(lanes: Vector) -> Vector:
    half = lanes.width // 2
    if not half:
        return lanes
    total = _sum_of_lanes(lanes.pick(range(half)) + lanes.pick(range(half, 2 * half)))
    return total + lanes.lane(2 * half) if lanes.width % 2 else total
