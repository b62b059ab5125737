"""Chooses which neighbouring blocks run as one, to make longer and more rows.

Tiles that suit a GPU have short rows: 64 pixels are two vectors, after which a loop moves on to
another part of memory. `devices/merging.py` says when blocks can be merged.

A stencil may also fold its tile, if all that it does with the result is to total it by an atomic.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeGuard

from tilebasic.devices.cpu.axes import NARROW, lane_axis, row_axis, swap
from tilebasic.devices.cpu.ops import Interleave, Merged, MergedFold, MergedStore, Step
from tilebasic.devices.cpu.row_reads import written_by
from tilebasic.devices.merging import Merger
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import users_of
from tilebasic.ir.simplify import simplify
from tilebasic.semantics.dtypes import F32, F64, I32, I64

_ROW_BYTES = 16384
_ROWS = 128
_MOST_OPS = 4000


def may_merge(kernel: Kernel) -> bool:
    body = kernel.body.ops
    if len(body) > _MOST_OPS or any(
        x.blocks or isinstance(x, ops.Scatter | ops.Print) for x in body
    ):
        return False
    most_reads = max(Counter(filter(None, map(_array_read, body))).values(), default=0)
    if any(isinstance(op, ops.Atomic) for op in body) and (most_reads < 2 or not _totals(kernel)):
        return False
    if not (sinks := _sinks(kernel)):
        return False
    shape = written_by(sinks[0]).shape
    return most_reads > 2 or not (shape and shape[lane_axis(shape)] <= NARROW < math.prod(shape))


def merge_blocks(kernel: Kernel) -> Kernel | None:
    if not may_merge(kernel):  # it may have been rewritten since that was asked
        return None
    body, last = kernel.body, {op: None for chain in _totals(kernel) for op in chain[1:]}
    kernel = replace(
        kernel, body=replace(body, ops=[*(x for x in body.ops if x not in last), *last])
    )
    accesses = (op for op in body.ops if isinstance(op, ops.Access) and op not in last)
    size = max(op.view.array.dtype.size for op in accesses)
    if not (wide := _merged(kernel, 1, lane_axis, _ROW_BYTES // size)):
        return None
    # Rows follow one another in memory, so a tile of few of them is also made taller.
    has_rows = all(row_axis(written_by(op).shape) is not None for op in _sinks(wide))
    return (has_rows and _merged(wide, 2, row_axis, _ROWS)) or wide


def _array_read(op: Op) -> object:
    return op.view.array if isinstance(op, ops.Load | ops.Gather) else None


def _sinks(kernel: Kernel) -> list[Op]:
    folds = {chain[0] for chain in _totals(kernel)}
    return [op for op in kernel.body.ops if isinstance(op, ops.Store) or op in folds]


def _totals(kernel: Kernel) -> list[list[Op]]:
    """For each atomic, the ops to it from the fold that it totals. Nothing, unless all are such."""
    accesses = [op for op in kernel.body.ops if isinstance(op, ops.Access)]
    atomics = [op for op in accesses if isinstance(op, ops.Atomic)]
    users, chains = users_of(kernel) if atomics else {}, []
    others = {op.view.array.group for op in accesses if op not in atomics}
    for atomic in atomics:
        chain: list[Op] = [atomic]
        value = atomic.value
        while value.op and value.size == 1 and len(users[value]) == 1:
            chain.insert(0, value.op)
            if not _commutes(value.op, atomic.kind):
                break
            value = value.op.operands[0]
        is_total = isinstance(chain[0], ops.Reduce) and chain[0].combine == atomic.kind
        if not is_total or users[atomic.result] or atomic.view.array.group in others:
            return []
        if atomic.kind == "add" and value.dtype.is_integer and atomic.value.dtype.is_float:
            low, high, _ = Facts.of(kernel).range(chain[0].operands[0])
            if max(-low, high) * _ROW_BYTES * _ROWS > I64.limits[1]:
                return []  # many blocks' sum could overflow before it is made a float
        chains.append(chain)
    kinds = {(op.view.array.group, op.kind) for op in atomics}
    return chains if len(kinds) == len(dict(kinds)) or _have_own_places(atomics) else []


def _have_own_places(atomics: Sequence[ops.Atomic]) -> bool:
    places = {tuple(map(ops.constant_of, op.indices)) for op in atomics}
    is_known = len({op.view for op in atomics}) == 1 and not any(None in x for x in places)
    return is_known and len(places) == len(atomics)


def _commutes(op: Op, combine: str) -> bool:
    """Whether it may as well be done after the blocks' values are combined."""
    if not isinstance(op, ops.Cast):
        return isinstance(op, ops.Reshape | ops.Permute)
    if op.dtype.is_float:
        return op.dtype in (F32, F64) and combine in ("add", "min", "max")
    return op.dtype is I64 and op.source.dtype is I32


def _merged(
    kernel: Kernel, place: int, tile_axis: Callable[[Shape], int | None], most: int
) -> Kernel | None:
    """With up to `most` lanes along each `tile_axis`, and the grid's axis at `place` from its end.

    Any other order of blocks is as good, unless it decides which block's error is reported.
    """
    axes = {op: tile_axis(written_by(op).shape) or 0 for op in _sinks(kernel)}
    length, *others = {written_by(op).shape[axis] for op, axis in axes.items()}
    if others or length == 1 or most < 2 * length:
        return None
    merger, wanted = _Merger(kernel, axes, length, most // length), len(kernel.grid) - place
    for axis in range(wanted, -1, -1) if merger.find_uses() else ():
        if merger.is_sound(kernel.body.args[axis]) and (axis == wanted or _fails_alike(kernel)):
            merged, order = merger.run(), swap(len(kernel.grid), axis, wanted)
            merged.setup.yields = tuple(merged.grid[at] for at in order)
            merged.body.args = tuple(merged.body.args[at] for at in order)
            return simplify(merged)
    return None


def checked_limit(kernel: Kernel, op: Op) -> tuple[Value, Value] | None:
    """A coordinate, and the number that a check requires it to be below. No run goes past that."""
    match op:
        case ops.Check(Value(op=ops.Map("lt", (coordinate, limit)))) if (
            coordinate in kernel.body.args
        ):
            is_known = limit.op in kernel.setup.ops or any(x.value is limit for x in kernel.scalars)
            return (coordinate, limit) if is_known else None
    return None


def _fails_alike(kernel: Kernel) -> bool:
    """Whether every check depends on the launch's scalars alone, so the first block fails it."""
    varying = set(kernel.body.args)
    for op in kernel.body.ops:
        if isinstance(op, ops.Access) or not varying.isdisjoint(
            op.operands[:1] if isinstance(op, ops.Check) else op.operands
        ):
            if isinstance(op, ops.Check):
                return False
            varying.update(op.results)
    return True


class _Merger(Merger):
    lane_wise = (*Merger.lane_wise, Interleave)

    def must_agree(self, op: Op) -> TypeGuard[ops.Check]:
        return isinstance(op, ops.Check) and not checked_limit(self.kernel, op)

    def widened_sink(self, old: Op, wide: Op, axis: int) -> Op:
        earlier = old.steps if isinstance(old, Merged) else ()
        steps = (*earlier, Step(axis, self.length, self.factor))
        if isinstance(wide, ops.Store):
            return MergedStore(wide.view, wide.origin, wide.value, steps)
        assert isinstance(wide, ops.Reduce)
        (source,) = wide.args
        if wide.combine == "add" and source.dtype is I32 and self._is_widened(old.result):
            source = self.b.cast(source, I64)  # one block's sum fits I32, but not many's
        return MergedFold((source,), wide.axes, wide.combine, steps)

    def _is_widened(self, total: Value) -> bool:
        chain = next(chain for chain in _totals(self.kernel) if chain[0] is total.op)
        return any(isinstance(op, ops.Cast) for op in chain)
