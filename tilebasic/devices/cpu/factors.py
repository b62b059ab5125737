"""One MMA of a batch, as the loops of `product` and `few_rows` read it.

Those loops read only the rows and columns whose sums are wanted, and only as far along K as the
arrays go. So a factor's edge tile is used where it lies, with no padded copy: 256 x 256 tiles cost
a 20 x 30 matrix no more than tiles of its own size would.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.demand import Edge
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.memory import Index, MemRef
from tilebasic.devices.cpu.prefetch import Pacer
from tilebasic.devices.cpu.tiles import Extents, Tiles
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Vector, ramp
from tilebasic.ir import ops
from tilebasic.ir.axes import replaced, source_axes
from tilebasic.ir.core import Value


class LoadedFactor(NamedTuple):
    """An operand that is a load padded with zeros, at most converted and rearranged."""

    load: ops.Load
    axis: int  # the load's that is summed

    @property
    def edge(self) -> Edge:
        return Edge(self.load.view.extents[self.axis], self.load.origin[self.axis])


def loaded_factors(op: ops.Mma) -> tuple[LoadedFactor, ...]:
    """Both operands, if both are such loads and end at the same place along K. Otherwise none."""
    rank = len(op.a.shape)
    a, b = _trace(op.a, rank - 1), _trace(op.b, rank - 2)
    return (a, b) if a and b and a.edge == b.edge else ()


def _trace(value: Value, axis: int) -> LoadedFactor | None:
    match op := value.op:
        case ops.Load() if ops.constant_of(op.pad) == 0:
            return LoadedFactor(op, axis)
        case ops.Cast(source):
            return _trace(source, axis)
        case ops.Permute(source) | ops.Reshape(source) if axis in (axes := source_axes(op) or []):
            return _trace(source, axes.index(axis))
    return None


def needed_inside(tiles: Tiles, load: ops.Load) -> Extents:
    """How much of each axis must be inside the view, for a load to be used where it lies."""
    plan, value = tiles.plan, load.result
    while len(users := plan.users[value]) == 1 and not plan.fused.isdisjoint(users[0].results):
        value = users[0].result
    if len(users) == 1 and isinstance(op := users[0], ops.Mma) and value is not op.acc:
        for factor in loaded_factors(op):
            if factor.load is load:
                return replaced(tiles.wanted(load.result), factor.axis, 0)
    return load.shape


def runs_along_k(plan: FusionPlan, b: Value) -> bool:
    grain = plan.crossed.get(b) if b in plan.fused else None
    return (lane_axis(b.shape) if grain is None else grain) == len(b.shape) - 2


class Factors:
    def __init__(self, tiles: Tiles, op: ops.Mma, target: MemRef, batch: Index) -> None:
        self.tiles, self.code, self.op = tiles, tiles.code, op
        self.target, self.batch = target, batch
        self.dtype = op.acc.dtype
        self.vector = self.code.target.lanes(self.dtype.size)
        self.m, self.k, self.n = *op.a.shape[-2:], op.b.shape[-1]
        # How much of each of those axes matters. Past the depth, both factors hold zeros.
        self.rows, self.columns = map(self.code.index, tiles.wanted(op.result)[-2:])
        self.depth = self.code.constant(self.k)
        for factor in loaded_factors(op)[:1]:
            extent, origin = (tiles.scalars[value] for value in factor.edge)
            self.depth = extent.intrinsic("ssub.sat", origin).at_most(self.k).at_least(0)

    def across(self, width: int) -> Iterator[Vector]:
        """Vectors of the wanted columns."""
        sizes = (size for size in dict.fromkeys((width, min(width, 4), 1)) if size <= self.n)
        return (ramp(*span) for span in self.code.spans(self.columns, *sizes))

    def read(self, value: Value, row: Vector, column: Vector) -> Vector:
        """In the accumulator's type."""
        lanes = cast(self.tiles.at(value, (*self.batch, row, column)), self.dtype)
        return lanes.spread(max(row.width, column.width))

    def write(self, row: Vector, columns: Vector, sums: Vector) -> None:
        self.target.write((*self.batch, row, columns), sums)

    def pacer(self, laps: int, step: int, *operands: Value) -> Pacer:
        """Prefetches the operands' next tiles, during `laps` loops along K."""
        loads, successors = self.tiles.plan.sources(operands), self.tiles.successors
        streams = [stream for load, stream in successors.items() if load in loads]
        return Pacer(self.code, streams, laps, self.k, step)
