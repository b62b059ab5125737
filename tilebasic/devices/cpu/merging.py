"""Runs neighbouring blocks as one, with longer rows, where only the cut between them differs.

Tiles that suit a GPU have short rows: 64 pixels are two vectors, after which a loop moves on to
another part of memory. But in

    Y(BID(0), BID(1)) = X[r, BID(1) * 64 - 1 TO BID(1) * 64 + 62] + BID(1) * 64 + ARANGE(64)

each lane depends only on its column of Y, and not on which block it is in. So the first of several
blocks can do the work of all, with tiles that are as many times as wide.

To see that, each integer is given a *drift*: how much it changes for one column of Y if the column
is counted in the next block instead. BID(1) has 1, ARANGE(64) along the row has -64, and their sum
above has 0. Only sums, constant multiples and comparisons may be given values that drift.

A stencil may also fold its tile, if all that it does with the result is to total it by an atomic.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilebasic.devices.cpu.axes import NARROW, lane_axis, replaced, row_axis, source_axes, swap
from tilebasic.devices.cpu.ops import Interleave, Merged, MergedFold, MergedStore, Step
from tilebasic.devices.cpu.row_reads import written_by
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.ir.simplify import simplify
from tilebasic.semantics.dtypes import F32, F64, I32, I64

_ROW_BYTES = 16384
_ROWS = 128
_MOST_OPS = 4000

Use = tuple[Value, int | None]  # a value, and its axis that runs along the merged rows, if any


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
    """Of a kernel that `may_merge`."""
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
        return isinstance(op, ops.Reshape)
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


class _Merger(Rewriter):
    def __init__(self, kernel: Kernel, sinks: dict[Op, int], length: int, factor: int) -> None:
        super().__init__(kernel)
        self.sinks, self.length, self.factor = sinks, length, factor
        self.axes: dict[Value, dict[int | None, None]] = {}  # the ways in which each value is used
        self.uses: dict[tuple[Op, int | None], list[Use]] = {}
        self.wide: dict[Use, Value] = {}

    def find_uses(self) -> bool:
        for op in reversed(self.kernel.body.ops):
            if isinstance(op, ops.Check):  # its message may come from the first block
                self.axes.setdefault(op.condition, {})[None] = None
            for axis in self._axes_of(op):
                if (found := self._operand_uses(op, axis)) is None:
                    return False
                self.uses[op, axis] = found
                for value, own in found:
                    self.axes.setdefault(value, {})[own] = None
        return True

    def is_sound(self, coordinate: Value) -> bool:
        drifts: dict[Use, int] = {(coordinate, None): 1}
        for (op, axis), found in reversed(self.uses.items()):
            drift = self._drift(op, axis, [drifts.get(use, 0) for use in found])
            if drift is None:
                return False
            drifts.update({(result, axis): drift for result in op.results})
        return True

    def _operand_uses(self, op: Op, axis: int | None) -> list[Use] | None:
        """None if the op moves lanes along the axis, or mixes them."""
        if axis is None:
            return [(operand, None) for operand in op.operands]
        if op in self.sinks or isinstance(
            op, (*SCALAR_OPS, ops.Iota, Interleave, ops.Load, ops.Gather)
        ):
            return [(operand, axis if operand.shape else None) for operand in op.operands]
        if (axes := source_axes(op)) is not None:
            return [(op.operands[0], axes.index(axis) if axis in axes else None)]
        return None

    def _axes_of(self, op: Op) -> list[int | None]:
        if op in self.sinks or isinstance(op, ops.Atomic):
            return [self.sinks.get(op)]
        return list({axis: None for result in op.results for axis in self.axes.get(result, ())})

    def _drift(self, op: Op, axis: int | None, given: Sequence[int]) -> int | None:
        match op:
            case ops.Iota(length):
                return 0 if axis is None else -length
            case ops.Load(view) | ops.Store(view) if axis is not None:
                origin = 1 + 2 * len(view.extents) + axis
                return (
                    0 if tuple(given) == replaced([0] * len(given), origin, self.length) else None
                )
            case _ if not any(given):
                return 0
            case ops.Broadcast() | ops.Reshape() | ops.Permute():
                return given[0]
            case ops.Map("add" | "sub" as function) if op.result.dtype is I64:
                return given[0] + given[1] if function == "add" else given[0] - given[1]
            case ops.Map("neg"):
                return -given[0]
            case ops.Map("mul", (_, factor)) if (number := ops.constant_of(factor)) is not None:
                return given[0] * int(number)
            case ops.Map("lt" | "le" | "eq" | "ne") if given[0] == given[1]:
                return 0
        return None

    def rewrite(self, op: Op) -> Sequence[Value]:
        for axis in self._axes_of(op):
            if axis is not None:
                self._widen(op, axis)
        if op in self.sinks:
            return [self.wide[result, self.sinks[op]] for result in op.results]
        return self.copy(op)

    def _is_widened(self, total: Value) -> bool:
        chain = next(chain for chain in _totals(self.kernel) if chain[0] is total.op)
        return any(isinstance(op, ops.Cast) for op in chain)

    def _widen(self, op: Op, axis: int) -> None:
        uses = dict(self.uses[op, axis])
        wide = op.with_operands(lambda x: self.wide.get((x, uses[x])) or self.new(x))
        steps = (
            *(op.steps if isinstance(op, Merged) else ()),
            Step(axis, self.length, self.factor),
        )
        match wide:
            case ops.Store(view, origin, value):
                self.b.emit(MergedStore(view, origin, value, steps))
                return
            case ops.Reduce((source,), axes, combine):
                if combine == "add" and source.dtype is I32 and self._is_widened(op.result):
                    source = self.b.cast(source, I64)  # one block's sum fits I32, but not many's
                wide = MergedFold((source,), axes, combine, steps)
            case ops.Iota(length):
                wide = ops.Iota(length * self.factor)
            case ops.Load() | ops.Broadcast() | ops.Reshape():
                wide = replace(
                    wide, shape=replaced(wide.shape, axis, wide.shape[axis] * self.factor)
                )
        self.wide[op.result, axis] = self.b.value(wide)
