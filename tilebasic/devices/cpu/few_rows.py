"""MMA with too few rows to repay packing B, which is therefore read where it lies.

If B is contiguous along K, as a model's N x K weights are, each sum is a dot product. Those of 2
rows with 4 columns are taken together, a vector of K at a time, and their lanes are added at the
end. Otherwise each row of the result is a sum of B's rows, scaled by elements of A.
"""

import math
from collections.abc import Sequence

from tilebasic.devices.cpu.factors import Factors
from tilebasic.devices.cpu.memory import MemRef
from tilebasic.devices.cpu.prefetch import Pacer
from tilebasic.devices.cpu.transpose import side_by_side
from tilebasic.devices.llvm.vectors import Variable, Vector, ramp, type_name
from tilebasic.ir import ops
from tilebasic.ir.core import Type, Value
from tilebasic.semantics.dtypes import BF16, F32, U32

_STREAMS = 4  # rows or columns of B that are read side by side
_LONG_COLUMN = 2048  # bytes


def scaled_rows(factors: Factors) -> None:
    code, op, width = factors.code, factors.op, 2 * factors.vector
    for row in code.count(0, factors.rows):
        for columns in code.vectors(factors.n, width, needed=factors.columns):
            factors.write(row, columns, factors.read(op.acc, row, columns))
    for first, count in factors.code.spans(factors.depth, _STREAMS, 1):
        ks = [first + step for step in range(count)]
        for top, height in factors.code.spans(factors.rows, min(factors.m, 2), 1):
            rows = [top + step for step in range(height)]
            scales = [[factors.read(op.a, row, k) for k in ks] for row in rows]
            for columns in factors.across(width // height):
                lines = [factors.read(op.b, k, columns) for k in ks]
                for row, own in zip(rows, scales, strict=True):
                    total = factors.target.read((*factors.batch, row, columns))
                    for scale, line in zip(own, lines, strict=True):
                        total = scale.times_plus(line, total)
                    factors.write(row, columns, total)


def dot_products(factors: Factors, most_rows: int) -> None:
    with factors.tiles.temporary(Type(factors.dtype, (most_rows, factors.k))) as strip:
        _DotProducts(factors, strip).emit()


class _DotProducts:
    """A step along K takes two vectors. `strip` holds A, converted, in the order of their lanes."""

    def __init__(self, factors: Factors, strip: MemRef) -> None:
        self.factors, self.code, self.op, self.strip = factors, factors.code, factors.op, strip
        self.step = 2 * factors.vector
        self.whole = _rounded_down(factors.depth, self.step)  # the rest goes one term at a time
        self.b = self._unconverted(self.op.b)
        # A 32-bit word of BF16 holds two F32's upper halves, so a shift gives the even lanes and
        # a mask the odd ones. Widening them in order takes twice as long.
        self.is_paired = self.b.dtype is BF16 and factors.dtype is F32
        self.uses_strip = self.is_paired or self.op.a.dtype is not factors.dtype

    def _unconverted(self, b: Value) -> Value:
        is_widened = b.dtype is F32 and b in self.factors.tiles.plan.fused
        if is_widened and isinstance(b.op, ops.Cast) and b.op.source.dtype is BF16:
            return b.op.source
        return b

    def emit(self) -> None:
        code, factors = self.code, self.factors
        for row in code.count(0, factors.rows) if self.uses_strip else ():
            for first in code.count(0, self.whole, self.step):
                ks = ramp(first, self.step)
                lanes = factors.read(self.op.a, row, ks)
                if self.is_paired:
                    lanes = lanes.pick([*range(0, self.step, 2), *range(1, self.step, 2)])
                self.strip.write((row, ks), lanes)
        # Long columns that are far apart make long streams, which the hardware prefetches best.
        is_long = factors.k * self.b.dtype.size >= _LONG_COLUMN
        prefetched = () if is_long else (self.op.b,)
        pacer = factors.pacer(math.ceil(factors.n / _STREAMS), self.step, *prefetched)
        count = factors.columns / _STREAMS
        for group in code.count(0, count) if factors.n >= _STREAMS else ():
            pacer.start_lap()
            apart = [group + count * step for step in range(_STREAMS)]
            self._columns(apart if is_long else [ramp(group * _STREAMS, _STREAMS)], pacer)
        for column in code.count(_rounded_down(factors.columns, _STREAMS), factors.columns):
            self._columns([column], factors.pacer(1, self.step))

    def _columns(self, runs: list[Vector], pacer: Pacer) -> None:
        for top, height in self.factors.code.spans(self.factors.rows, min(self.factors.m, 2), 1):
            self._patch([top + step for step in range(height)], runs, pacer)

    def _patch(self, rows: list[Vector], runs: list[Vector], pacer: Pacer) -> None:
        """The columns come as one run of neighbours, or one by one."""
        code, factors, width = self.code, self.factors, self.factors.vector
        columns = [run.first + step for run in runs for step in range(run.width)]
        zero = code.constant(0, factors.dtype).spread(width)
        # One row has a sum for each of a step's vectors, to keep as many FMAs in flight as two do.
        sums = [[Variable(zero) for _ in columns] for _ in range(2)]
        for first in code.count(0, self.whole, self.step):
            pacer.advance(first)
            starts = first, first + width
            a = [[self._left(row, ramp(at, width)) for at in starts] for row in rows]
            for place, column in enumerate(columns):
                for half, b in enumerate(self._halves(ramp(first, self.step), column)):
                    for down in range(len(rows)):
                        total = sums[down if len(rows) > 1 else half][place]
                        total.value = a[down][half].times_plus(b, total.value)
        partial = [[total.value for total in line] for line in sums]
        if len(rows) == 1:
            partial = [[even + odd for even, odd in zip(*partial, strict=True)]]
        for row, line in zip(rows, partial, strict=True):
            totals = Variable(_sums_of_lanes(line))
            for k in code.count(self.whole, factors.depth):
                b = side_by_side([factors.read(self.b, k, column) for column in columns])
                totals.value = factors.read(self.op.a, row, k).times_plus(b, totals.value)
            for place, run in enumerate(runs):
                sums_of_run = totals.value.pick(range(place, place + run.width))
                factors.write(row, run, factors.read(self.op.acc, row, run) + sums_of_run)

    def _left(self, row: Vector, ks: Vector) -> Vector:
        if self.uses_strip:
            return self.strip.read((row, ks))
        return self.factors.read(self.op.a, row, ks)

    def _halves(self, ks: Vector, column: Vector) -> tuple[Vector, ...]:
        factors, width = self.factors, self.factors.vector
        if not self.is_paired:
            starts = ks.first, ks.first + width
            return tuple(factors.read(self.b, ramp(at, width), column) for at in starts)
        lanes = factors.tiles.at(self.b, (*factors.batch, ks, column)).spread(self.step)
        paired = self.code.assign(f"bitcast {lanes} to {type_name(U32, width)}")
        words = Vector(self.code, U32, width, paired)
        return (words << 16).view(F32), (words & 0xFFFF0000).view(F32)


def _rounded_down(count: Vector, step: int) -> Vector:
    return count & -step if count.number is None else count.like(int(count.number) & -step)


def _sums_of_lanes(vectors: Sequence[Vector]) -> Vector:
    """Lane i is the sum of vector i's lanes."""
    count = len(vectors)
    if count != _STREAMS or vectors[0].width < count:
        return side_by_side([_folded(lanes, 1) for lanes in vectors])
    vectors = [_folded(lanes, count) for lanes in vectors]
    evens, odds = range(0, 2 * count, 2), range(1, 2 * count, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.pick(evens, b) + a.pick(odds, b) for a, b in pairs]
    return vectors[0]


def _folded(lanes: Vector, width: int) -> Vector:
    """Adds a vector's halves until `width` lanes are left."""
    while lanes.width > width:
        half = lanes.width // 2
        lanes = lanes.pick(range(half)) + lanes.pick(range(half, 2 * half))
    return lanes
