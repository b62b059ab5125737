"""MMA, as a BLAS does it: packed panels and a register-blocked microkernel.

B is packed into panels a few vectors wide, and a patch of the result stays in registers for all of
K. With AVX2 a patch is 6 rows of 2 vectors, so each step along K is 2 loads, 6 broadcasts and 12
FMAs. With only a few rows, packing would cost more than it saves, and `few_rows` does without.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilebasic.devices.cpu import few_rows
from tilebasic.devices.cpu.factors import Factors, loaded_factors, runs_along_k
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.memory import Index, MemRef, Pointer
from tilebasic.devices.cpu.prefetch import Pacer
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.core import Type

_FEW_ROWS = 2
_FEW_DOT_ROWS = 16  # packing a B that runs along K transposes it, which costs more
_LONG_DOT = 32  # terms, enough to repay adding a vector's lanes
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
        if factors.m > few and isinstance(factors.rows, Vector):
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


def unread_overhang(plan: FusionPlan, load: ops.Load) -> int | None:
    """An axis along which nothing reads the load past its view's end, so that it needs no copy."""
    value = load.result
    while len(users := plan.users[value]) == 1 and not plan.fused.isdisjoint(users[0].results):
        value = users[0].result
    if len(users) != 1 or not isinstance(op := users[0], ops.Mma) or value is op.acc:
        return None
    if op.a.shape[-2] > _few_rows(plan, op) or not runs_along_k(plan, op.b) or op.a is op.b:
        return None
    return next((x.axis for x in loaded_factors(op) if x.load is load), None)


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
            pacer = factors.pacer(m // height * count, _UNROLLED, op.a, op.b)
            for top, rows in code.chunks(m, height, needed=factors.rows):
                left_side = self._left_side(top, rows, strip)
                for left, size in code.chunks(n, width, needed=factors.columns):
                    pacer.start_lap()
                    self._patch(left_side, panels, top, rows, ramp(left, size), pacer)

    def _pack(self, panels: _Panels) -> None:
        code, factors, b = self.code, self.factors, self.op.b
        if factors.tiles.is_crossed(b) and runs_along_k(factors.tiles.plan, b):
            factors.tiles.fill_across(panels, b, (*factors.batch, code.zero, code.zero))
            return
        for k in code.count(0, factors.k):
            for columns in code.vectors(factors.n, panels.width, needed=factors.columns):
                panels.write((k, columns), factors.read(b, k, columns))

    def _left_side(self, top: Vector, count: int, strip: MemRef) -> MemRef | None:
        """Rows of A that need converting are converted once, for all the panels."""
        factors = self.factors
        if self.op.a.dtype is factors.dtype:
            return None
        for row in self.code.count(0, count):
            for ks in self.code.vectors(factors.k, 2 * factors.vector):
                strip.write((row, ks), factors.read(self.op.a, top + row, ks))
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
        rows = [top + step for step in range(count)]
        sums = [Variable(factors.read(op.acc, row, columns)) for row in rows]
        panel = panels.start + columns.first * panels.depth
        for first, steps in code.chunks(factors.k, _UNROLLED, needed=factors.depth):
            pacer.advance(first)
            for k in (first + step for step in range(steps)):
                b = (panel + k * panels.width).load(columns.width)
                for place, (row, total) in enumerate(zip(rows, sums, strict=True)):
                    at = code.constant(place), k
                    a = strip.read(at) if strip else factors.read(op.a, row, k)
                    total.value = a.times_plus(b, total.value)
        for row, total in zip(rows, sums, strict=True):
            factors.write(row, columns, total.value)
