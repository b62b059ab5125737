"""MMA, as a BLAS does it: packed panels and a register-blocked microkernel.

B is packed into panels a few vectors wide, and a patch of the result stays in registers for all of
K. With AVX2 a patch is 6 rows of 2 vectors, so each step along K is 2 loads, 6 broadcasts and 12
FMAs. With only a few rows, packing would cost more than it saves, and `few_rows` does without.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilebasic.devices.cpu import few_rows
from tilebasic.devices.cpu.factors import Factors, runs_along_k
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.prefetch import Pacer
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.cpu.transpose import transposed
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.core import Type

_FEW_ROWS = 8
_FEW_DOT_ROWS = 16  # packing a B that runs along K transposes it, which costs more
_LONG_DOT = 32  # terms, enough to repay adding a vector's lanes
_FEW_PANELS = 4
_UNROLLED = 4  # steps along K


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
    target, few = tiles.room_for(op.result), _few_rows(tiles.plan, op)
    for batch in tiles.code.nest(tiles.wanted(op.result)[:-2]):
        factors = Factors(tiles, op, target, batch)
        cases: Iterable[bool] = [factors.m <= few]
        if factors.m > few and factors.rows.number is None:
            cases = tiles.code.branches(factors.rows <= few)
        for are_few in cases:
            if not are_few:
                _PackedProduct(factors).emit()
            elif runs_along_k(tiles.plan, op.b):
                few_rows.dot_products(factors, min(factors.m, few))
            else:
                few_rows.scaled_rows(factors)
    return target


def _few_rows(plan: FusionPlan, op: ops.Mma) -> int:
    """The most rows for which B is not packed."""
    (m, k), n = op.a.shape[-2:], op.b.shape[-1]
    if n == 1:
        return m
    return _FEW_DOT_ROWS if runs_along_k(plan, op.b) and k >= _LONG_DOT else _FEW_ROWS


class _PackedProduct:
    def __init__(self, factors: Factors) -> None:
        self.factors, self.code, self.op = factors, factors.code, factors.op

    def _patch_shape(self) -> tuple[int, int]:
        """As many sums as leave registers for a row of the panel and an element of A."""
        target, n, vector = self.code.target, self.factors.n, self.factors.vector
        vectors = 4 if target.registers == 32 and n > 2 * vector else 2
        if n <= vector:
            vectors = 1
        spare = vectors + (1 if target.has_fma and self.factors.dtype.is_float else 3)
        return min((target.registers - spare) // vectors, 8), vectors * vector

    def emit(self) -> None:
        code, factors, op = self.code, self.factors, self.op
        m, n, k = factors.m, factors.n, factors.k
        height, width = self._patch_shape()
        count = math.ceil(n / width)
        with (
            factors.tiles.temporary(Type(factors.dtype, (count, k + 1, width))) as room,
            factors.tiles.temporary(Type(factors.dtype, (height, k))) as strip,
        ):
            panels = _Panels(room.start, k + 1, width)
            self._pack(panels)
            # Waiting for a strip of A costs less than prefetching it, if many panels use it.
            awaited = (op.b,) if count > _FEW_PANELS else (op.a, op.b)
            pacer = factors.pacer(m // height * count, _UNROLLED, *awaited)
            for top, rows in self._strips(height):
                left_side = self._left_side(top, rows, strip)
                for left, size in code.chunks(n, width, needed=factors.columns):
                    pacer.start_lap()
                    self._patch(left_side, panels, top, rows, ramp(left, size), pacer)

    def _strips(self, height: int) -> Iterator[tuple[Vector, int]]:
        """The first row and the height of each patch. The last row may not be wanted."""
        code, rows, m = self.code, self.factors.rows, self.factors.m
        if rows.number is not None:
            yield from code.chunks(m, height)
            return
        tall = rows / height * height
        yield from ((top, height) for top in code.count(0, tall, height))
        yield from ((top, 2) for top in code.count(tall, rows, 2))

    def _rows(self, top: Vector, count: int) -> list[Vector]:
        """A row that is not wanted repeats the one before."""
        rows = [top + step for step in range(count)]
        return [*rows[:-1], rows[-1].at_most(self.factors.rows - 1)] if count == 2 else rows

    def _pack(self, panels: _Panels) -> None:
        code, factors, b = self.code, self.factors, self.op.b
        if factors.tiles.is_crossed(b) and runs_along_k(factors.tiles.plan, b):
            self._pack_transposed(panels)
            return
        whole = factors.columns & -panels.width
        for k in code.count(0, factors.depth):
            if factors.columns.number is None:  # scratch may hold subnormals, which are slow
                with code.when(whole < factors.columns):
                    panels.place(k, whole).store(0, panels.width)
            for columns in factors.across(panels.width):
                panels.write((k, columns), factors.read(b, k, columns))

    def _pack_transposed(self, panels: _Panels) -> None:
        """Reads squares along K, and writes them along N. A column that is not wanted repeats."""
        code, factors, b = self.code, self.factors, self.op.b
        side, last = min(8, factors.vector), factors.columns - 1
        for left, width in code.chunks(factors.n, side, needed=factors.columns):
            columns = [(left + step).at_most(last) for step in range(width)]
            for first, height in code.spans(factors.depth, side, 1):
                reads = ((*factors.batch, ramp(first, height), column) for column in columns)
                square = [factors.tiles.at(b, at).spread(height) for at in reads]
                for step, vector in enumerate(transposed(square, side)):
                    panels.write((first + step, ramp(left, width)), vector)

    def _left_side(self, top: Vector, count: int, strip: MemRef) -> MemRef | None:
        """Rows of A that need converting are converted once, for all the panels."""
        factors = self.factors
        if self.op.a.dtype is factors.dtype:
            return None
        for place in self.code.count(0, count):
            row = (top + place).at_most(factors.rows - 1)
            for span in factors.code.spans(factors.depth, factors.vector, 1):
                strip.write((place, ramp(*span)), factors.read(self.op.a, row, ramp(*span)))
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
        code, factors, op = self.code, self.factors, self.op
        rows = self._rows(top, count)
        sums = [Variable(factors.read(op.acc, row, columns)) for row in rows]
        panel = panels.start + columns.first * panels.depth
        for first, steps in code.spans(factors.depth, _UNROLLED, 1):
            if steps == _UNROLLED:
                pacer.advance(first)
            for k in (first + step for step in range(steps)):
                b = (panel + k * panels.width).load(columns.width)
                for place, (row, total) in enumerate(zip(rows, sums, strict=True)):
                    at = code.constant(place), k
                    a = strip.read(at) if strip else factors.read(op.a, row, k)
                    total.value = a.times_plus(b, total.value)
        for row, total in zip(rows, sums, strict=True):
            factors.write(row, columns, total.value)
