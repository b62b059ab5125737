"""Where a kernel keeps marks, and how it knows the edges in a program's own masks.

`WHERE(j * BN + ARANGE(BN) < T, score, -INF)` has the same edge as tile j of an array of T rows, so
it is seen to leave no lane absent, and nothing is masked twice.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from tilebasic.check.emitter import Emitter
from tilebasic.check.unused_masks import MaskedFill, MaskNotes
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Value
from tilebasic.operations import masks
from tilebasic.operations.absent_folds import AbsentFolds
from tilebasic.operations.marks import Marks
from tilebasic.operations.masks import Atom, Mask
from tilebasic.semantics.dtypes import I64
from tilebasic.values.core import Data, Extent, Numeric, Operand, Weak, shape_of

_DEEPEST = 12  # ops, in a mask of the program's


class _LaneRamp(NamedTuple):
    """Integers that are `slope` times the lane's place along one axis, plus some scalars."""

    axis: int | None
    slope: int
    terms: tuple[tuple[int, Value], ...]  # each with its sign


class KernelMarks(AbsentFolds):
    ir: Emitter

    def __init__(self) -> None:
        super().__init__()
        self.notes = MaskNotes()
        self.divisors: dict[Extent, int] = {}  # of sizes

    def _lookup(self, x: object) -> Marks | None:
        x = x.value if isinstance(x, Weak) else x
        return self.notes.marks.get(x) if isinstance(x, Value) else None

    def _attach(self, x: Any, marks: Marks | None, is_new: bool) -> Any:
        if isinstance(x, Weak):
            return Weak(self._attach(x.value, marks, is_new=False))
        if not isinstance(x, Value):
            return x
        if not is_new:
            x = self._alias(x)
        if marks:
            self.notes.marks[x] = marks
        return x

    def _alias(self, x: Value) -> Value:
        """The simplifier removes it."""
        alias = self.ir.value(ops.Reshape(x, x.shape))
        alias.name = x.name
        return alias

    def _is_same(self, known: Numeric, value: Numeric) -> bool:
        return super()._is_same(_unaliased(known), _unaliased(value))

    def _key_of(self, limit: Extent) -> tuple[object, ...]:
        return tuple(sorted(self.ir.forms.of(limit)))

    def constant_of(self, x: object) -> np.generic | None:
        if isinstance(x, Value) and (number := ops.constant_of(x)) is not None:
            x = x.dtype.numpy.type(number)
        return np.asarray(x).flat[0] if isinstance(x, np.generic) else None

    def _is_multiple(self, extent: Extent, length: int) -> bool:
        divisor = self.divisors.get(extent, 1)
        return divisor % length == 0 or super()._is_multiple(extent, length)

    def _tile_of_edge(self, atom: Atom) -> Data:
        tile = super()._tile_of_edge(atom)
        if atom.axes and isinstance(tile, Value):
            self.notes.edges[tile] = replace(atom, axes=(-1,))
        return tile

    def _select(self, keep: Mask, x: Numeric, value: Numeric) -> Data:
        result = super()._select(keep, x, value)
        if isinstance(result, Value) and isinstance(op := result.op, ops.Map):
            self.notes.fills[op] = MaskedFill(masks.bounding_edges(keep), x, value)
        return result

    def needed(self, x: Data, lanes: Mask) -> Data:
        if not (self.notes.edges and shape_of(x) and (edges := masks.bounding_edges(lanes))):
            return x
        alias = self._alias(cast(Value, x))
        self.notes.needs[alias] = edges
        return alias

    def _held(self, old: Operand, new: Operand, keep: Mask) -> Numeric:
        before = len(self.notes.fills)
        result = super()._held(old, new, keep)
        self.notes.holds += len(self.notes.fills) - before
        return result

    def updated(self, old: Operand, new: Operand) -> Operand:
        return super().updated(old, self.data(new))

    def _running_on(self, scans: Sequence[Data], edge: Atom, axis: int) -> Sequence[Data]:
        """Only the last tile of a walk pays for it."""
        with self.ir.inside(Block()) as ragged:
            ragged.yields = cast(tuple[Value, ...], tuple(super()._running_on(scans, edge, axis)))
        limit = edge.source if isinstance(edge.source, Value) else self.ir.constant(edge.source)
        overhangs = self.ir.map("lt", limit, *edge.extents)
        full = Block(yields=cast(tuple[Value, ...], tuple(scans)))
        return self.ir.emit(ops.If(overhangs, ragged, full))

    # ------------------------------------------------------------ the program's own masks

    def mask_of(self, condition: Numeric) -> Mask:
        found = self._edges_in(condition, _DEEPEST) if isinstance(condition, Value) else None
        return super().mask_of(condition) if found is None else found

    def _edges_in(self, value: Value, depth: int) -> Mask | None:
        """None if there are none."""
        match op := value.op if depth else None:
            case ops.Constant(truth):
                return bool(truth)
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                inner, axes = self._edges_in(source, depth - 1), _axes_after(op)
                if inner is None or any(axes.keys() < {*a.axes, *axes} for a in masks.atoms(inner)):
                    return None
                return masks.substituted(
                    inner, lambda a: masks.of(replace(a, axes=tuple(axes[old] for old in a.axes)))
                )
            case ops.Map("not" | "and" | "or" as function, args):
                found = [self._edges_in(arg, depth // 2 + 1 if depth > 2 else 0) for arg in args]
                if all(part is None for part in found):
                    return None
                whole = super().mask_of
                parts = [whole(x) if m is None else m for x, m in zip(args, found, strict=True)]
                if function == "not":
                    return masks.others(parts[0])
                return masks.both(*parts) if function == "and" else masks.either(*parts)
            case ops.Map("lt" | "le" as function, (small, large)) if small.dtype is I64:
                gap = _sum(_ramp(large, _DEEPEST), _ramp(small, _DEEPEST), -1)
                if gap and gap.axis and abs(gap.slope) == 1:
                    return self._where_positive(gap, value.shape[gap.axis], function == "le")
        return None

    def _where_positive(self, gap: _LaneRamp, length: int, or_zero: bool) -> Mask:
        falls = gap.slope < 0
        limit: Extent = int(or_zero == falls)
        with self.bare():
            for sign, term in gap.terms:
                limit = self.index("add" if (sign > 0) == falls else "sub", limit, term)
            edge = self.edge(limit, gap.axis, length)
        return edge if falls else masks.others(edge)


def _unaliased(x: Numeric) -> Numeric:
    while isinstance(x, Value) and isinstance(x.op, ops.Reshape) and x.op.source.shape == x.shape:
        x = x.op.source
    return x


def _axes_after(op: ops.Broadcast | ops.Reshape | ops.Permute) -> dict[int, int]:
    if isinstance(op, ops.Permute):
        return masks.permuted_axes(op.order)
    before = op.source.shape
    return masks.kept_axes(before, op.shape if isinstance(op, ops.Reshape) else before)


def _ramp(value: Value, depth: int) -> _LaneRamp | None:
    if not value.shape:
        return _LaneRamp(None, 0, ((1, value),))
    match op := value.op if depth else None:
        case ops.Iota(length):
            return _LaneRamp(-1, 1, ()) if length > 1 else _LaneRamp(None, 0, ())
        case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
            inner, axes = _ramp(source, depth - 1), _axes_after(op)
            if inner and inner.axis:
                return inner._replace(axis=axes[inner.axis]) if inner.axis in axes else None
            return inner
        case ops.Map("add" | "sub" as function, (a, b)):
            sign = 1 if function == "add" else -1
            return _sum(_ramp(a, depth - 1), _ramp(b, depth // 2), sign)
    return None


def _sum(a: _LaneRamp | None, b: _LaneRamp | None, sign: int) -> _LaneRamp | None:
    if not a or not b or (a.axis and b.axis and a.axis != b.axis):
        return None
    terms = (*a.terms, *((sign * own, term) for own, term in b.terms))
    return _LaneRamp(a.axis or b.axis, a.slope + sign * b.slope, terms)
