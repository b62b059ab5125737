"""Counts the bytes and operations that a launch needs, from its scalars alone.

It evaluates only the IR's index arithmetic, for all blocks at once: each scalar is an array with an
element for each block. Large grids and long loops are sampled. The overhang does not count, so for
`Y(BID) = 2 * X(BID)` on 10 F32s in tiles of 4, the blocks have 4, 4 and 2 elements, which makes 80
bytes and 10 operations. That takes milliseconds, where the reference device might take hours.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilebasic.ir import ops
from tilebasic.ir.axes import long_extents
from tilebasic.ir.core import ArrayMemory, Block, Effect, Kernel, Number, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS, evaluate_op, evaluate_setup
from tilebasic.ir.scaled_mma import expand_scaled_mma
from tilebasic.semantics.dtypes import F64, DType

_MOST_BLOCKS = 8192  # of a larger grid, a sample is followed
_MOST_TRIPS = 64  # likewise of a longer loop
_UNKNOWN_TRIPS = 1e30  # enough to reach every element, and to be noticed among the operations


class Work(NamedTuple):
    bytes: int  # no element counts more than once for reading and once for writing
    operations: int | None  # by MMA if there is one, or else on floats; None if the data decides
    product: ops.Mma | None
    is_f64: bool  # most of the operations on floats are


def count_work(kernel: Kernel, scalars: Sequence[Number], shapes: Sequence[Shape]) -> Work:
    """`shapes` are those of the kernel's arrays."""
    kernel = expand_scaled_mma(kernel)
    counter = _Counter(kernel, scalars)
    sizes = dict(zip(kernel.arrays, map(math.prod, shapes), strict=True))
    moved = sum(
        min(round(count), sizes.get(array, 0)) * array.dtype.size
        for (array, _), count in counter.elements.items()
    )
    product = next((op for op in kernel.walk() if isinstance(op, ops.Mma)), None)
    operations = counter.multiplied if product else sum(counter.computed.values())
    total = round(operations) if operations < _UNKNOWN_TRIPS else None
    return Work(moved, total, product, 2 * counter.computed[F64] > sum(counter.computed.values()))


class _Counter:
    def __init__(self, kernel: Kernel, scalars: Sequence[Number]) -> None:
        self.elements: dict[tuple[ArrayMemory, Effect], float] = defaultdict(float)
        self.multiplied = 0.0
        self.computed: dict[DType, float] = defaultdict(float)
        self._known: dict[Value, Any] = dict(evaluate_setup(kernel, scalars))
        self._inside: dict[Value, list[Any]] = {}  # how much of each axis is not padding
        grid = [int(self._known[extent]) for extent in kernel.grid]
        if count := math.prod(grid):
            numbers = np.arange(min(count, _MOST_BLOCKS))
            if count > _MOST_BLOCKS:
                numbers = np.random.default_rng(0).integers(count, size=_MOST_BLOCKS)
            self._known.update(zip(kernel.body.args, np.unravel_index(numbers, grid), strict=True))
            runs = count * (kernel.threads or 1) / numbers.size
            self._follow(kernel.body, np.full(numbers.size, runs), _MOST_TRIPS)

    def _follow(self, block: Block, weights: Any, most_trips: int) -> None:
        """`weights` says how many runs of the block each of those followed stands for."""
        known = self._known
        for op in block.ops:
            if isinstance(op, SCALAR_OPS) and all(operand in known for operand in op.operands):
                operands = np.broadcast_arrays(*(known[operand] for operand in op.operands))
                known[op.result] = evaluate_op(op, operands)
            elif isinstance(op, ops.If):
                self._follow_if(op, weights, most_trips)
            elif isinstance(op, ops.For) and op.start in known and op.stop in known:
                self._follow_for(op, weights, most_trips)
            elif isinstance(op, ops.For | ops.While):
                self._follow(op.body, weights * _UNKNOWN_TRIPS, most_trips)
            else:
                self._count(op, weights)

    def _follow_if(self, op: ops.If, weights: Any, most_trips: int) -> None:
        known, share = self._known, self._known.get(op.condition)
        self._follow(op.then, weights if share is None else weights * share, most_trips)
        self._follow(op.otherwise, weights * (0 if share is None else ~share), most_trips)
        for result, a, b in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
            if share is not None and a in known and b in known:
                known[result] = np.where(share, known[a], known[b])
            elif a in self._inside:
                self._inside[result] = self._inside[a]

    def _follow_for(self, op: ops.For, weights: Any, most_trips: int) -> None:
        """The last trip, which is often a partial one, stands for itself alone."""
        start, stop = self._known[op.start], self._known[op.stop]
        earlier = np.maximum(stop - start - 1, 0)
        samples = np.clip(earlier, 1, most_trips)
        trips = [
            (start + earlier * (at + 0.5) // samples, (at < samples) * earlier / samples)
            for at in range(min(int(earlier.max()), most_trips))
        ]
        for count, share in (*trips, (stop - 1, stop > start)):
            self._known[op.body.args[0]] = np.asarray(count, np.int64)
            self._follow(op.body, weights * share, max(most_trips // 8, 1))

    def _extents(self, value: Value) -> list[Any]:
        return self._inside.get(value) or list(map(float, value.shape))

    def _count(self, op: Op, weights: Any) -> None:
        extents = self._inside_extents(op)
        if op.results:
            self._inside[op.results[0]] = extents

        def total(parts: Sequence[Any]) -> float:
            return float(np.sum(math.prod(parts, start=weights)))

        if isinstance(op, ops.Access):
            for effect in op.effect:
                self.elements[op.view.array, effect] += total(extents)
        elif isinstance(op, ops.Mma):
            depth = np.minimum(self._extents(op.a)[-1], self._extents(op.b)[-2])
            self.multiplied += total([2, depth, *extents])
        elif isinstance(op, ops.Reduce | ops.Scan) and op.args[0].dtype.is_float:
            self.computed[op.args[0].dtype] += total(self._extents(op.args[0]))
        elif isinstance(op, ops.Map) and op.result.dtype.is_float and op.function != "select":
            self.computed[op.result.dtype] += total(extents)

    def _inside_extents(self, op: Op) -> list[Any]:
        match op:
            case ops.Load() | ops.Store():
                shape = op.shape if isinstance(op, ops.Load) else op.value.shape
                return list(map(self._overlap, op.origin, shape, op.view.extents))
            case ops.Scatter():
                return self._extents(op.value)
            case ops.Map(_, args):
                axes = zip(*map(self._extents, args), strict=True)
                return [np.min(np.broadcast_arrays(*axis), 0) for axis in axes]
            case ops.Cast(source) | ops.Bitcast(source):
                return self._extents(source)
            case ops.Permute(source, order):
                return [self._extents(source)[axis] for axis in order]
            case ops.Broadcast(source, shape) if source.shape:
                axes_ = zip(self._extents(source), source.shape, shape, strict=True)
                return [inside if old == new else inside * new for inside, old, new in axes_]
            case ops.Reshape(source, shape) if long_extents(shape) == long_extents(source.shape):
                pairs = zip(self._extents(source), source.shape, strict=True)
                kept = iter([inside for inside, n in pairs if n > 1])
                return [next(kept) if n > 1 else 1.0 for n in shape]
            case ops.Reduce(args, axes_):
                return [1.0 if at in axes_ else n for at, n in enumerate(self._extents(args[0]))]
            case ops.Mma(a, b):
                return [*self._extents(a)[:-1], self._extents(b)[-1]]
        return list(map(float, op.results[0].shape)) if op.results else []

    def _overlap(self, origin: Value, length: int, extent: Value) -> Any:
        if origin not in self._known or extent not in self._known:
            return float(length)
        start, end = self._known[origin].astype(np.float64), self._known[extent]
        return np.maximum(np.minimum(start + length, end) - np.maximum(start, 0), 0)
