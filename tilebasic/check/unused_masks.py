"""Removes the masking of absent lanes that nothing goes on to use.

`Y(i, j) = x - MAX(x ALONG 1)` masks x by two edges, its last row and its last column, but the store
leaves out the rows past Y's end. So each value is given its *demand*, the edges beyond which its
lanes do not matter, from the stores backwards. An edge that is in its own demand becomes TRUE.

A softmax would mask twice, with -INF for MAX and with 0 after EXP. Where only sums and products use
the exponentials, they are taken of the masked scores instead, and the second mask goes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from tilebasic.check.emitter import Emitter
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Kernel, Op, Value
from tilebasic.operations import masks
from tilebasic.operations.marks import Marks
from tilebasic.operations.masks import Atom, Mask
from tilebasic.values.core import Numeric

Edges = frozenset[Atom]

_ALL_LANES: Edges = frozenset()


class MaskedFill(NamedTuple):
    """A `select` that keeps lanes of `source` within `edges`, and has `value` in the rest."""

    edges: Edges
    source: Numeric
    value: Numeric


@dataclass
class MaskNotes:
    """What the checker notes as it goes."""

    marks: dict[Value, Marks] = field(default_factory=dict)
    edges: dict[Value, Atom] = field(default_factory=dict)  # each is used once
    fills: dict[Op, MaskedFill] = field(default_factory=dict)
    needs: dict[Value, Edges] = field(default_factory=dict)  # second names for what is stored
    holds: int = 0  # fills that keep an accumulator's lanes


def drop_unused_masks(kernel: Kernel, notes: MaskNotes, ir: Emitter) -> None:
    """In place."""
    if not notes.edges:
        return
    demand = _Demand(kernel, notes, ir).of
    if _share_softmax_masks(kernel, notes, demand):
        demand = _Demand(kernel, notes, ir).of
    for tile, edge in notes.edges.items():
        if edge in demand.get(tile, ()) and isinstance(tile.op, ops.Map):
            tile.op.function, tile.op.args = "eq", (tile.op.args[0],) * 2


class _Demand:
    def __init__(self, kernel: Kernel, notes: MaskNotes, ir: Emitter) -> None:
        self.notes, self.ir = notes, ir
        self.of: dict[Value, Edges] = {}  # a value that nothing needs has none
        self._flows: dict[Value, tuple[Value, ...]] = {}  # into the results of IFs and loops
        self._depths: dict[Value, int] = {}  # of the loops that carry values
        self._pending: list[Value] = []
        for op in kernel.walk():
            self._start(op)
        while self._pending:
            value = self._pending.pop()
            for source, edges in self._sources(value, self.of[value]):
                self._need(source, edges)

    def _start(self, op: Op) -> None:
        roots: Iterable[Value] = op.operands if op.effect & (Effect.WRITE | Effect.REPORT) else ()
        if isinstance(op, ops.If):
            roots = (op.condition,)
            flows = zip(op.then.yields, op.otherwise.yields, strict=True)
            self._flows.update(zip(op.results, flows, strict=True))
        elif isinstance(op, ops.For | ops.While):
            is_counted = isinstance(op, ops.For)
            roots = op.operands[:2] if is_counted else (op.operands[0], op.body.yields[0])
            for init, arg, after, result in ops.carried_by(op):
                self._flows[arg] = self._flows[result] = (init, after)
                self._depths[arg] = self.ir.depth_of(op.results[0])
        elif op.blocks:
            roots = (x for inner in op.walk() for x in inner.operands if inner is not op)
        for value in roots:
            self._need(value, _ALL_LANES)

    def _need(self, value: Value, edges: Edges) -> None:
        shape = value.shape
        edges = frozenset(e for e in edges if -e.axes[0] <= len(shape) and shape[e.axes[0]] > 1)
        if value not in self.of or not self.of[value] <= edges:
            self.of[value] = self.of.get(value, edges) & edges
            self._pending.append(value)

    def _sources(self, value: Value, edges: Edges) -> Iterator[tuple[Value, Edges]]:
        op = value.op
        if value in self._depths:  # another iteration may have other edges
            depth = self._depths[value]
            edges = frozenset(e for e in edges if self.ir.is_available(e.source, depth))
        if value in self._flows:
            yield from ((source, edges) for source in self._flows[value])
        elif isinstance(op, ops.Map) and op in self.notes.fills:
            kept = edges | self.notes.fills[op].edges
            yield from zip(op.args, (edges, kept, edges), strict=True)
        elif value in self.notes.needs and isinstance(op, ops.Reshape):
            yield op.source, edges | self.notes.needs[value]
        elif isinstance(op, ops.Reshape):
            yield op.source, _moved(edges, masks.kept_axes(op.shape, op.source.shape))
        elif isinstance(op, ops.Permute):
            back = {new: old for old, new in masks.permuted_axes(op.order).items()}
            yield op.source, _moved(edges, back)
        elif isinstance(op, ops.PRODUCTS):
            a, b, acc, *scales = op.operands
            yield acc, edges
            for side, factor in enumerate((a, b, *scales)):
                yield factor, frozenset(e for e in edges if e.axes != (-1 - side % 2,))
        elif op:
            is_aligned = isinstance(
                op, (*ops.LANE_WISE, ops.Broadcast, ops.Reduce, ops.Scan, ops.Gather)
            )
            yield from ((source, edges if is_aligned else _ALL_LANES) for source in op.operands)


def _moved(edges: Edges, axes: Mapping[int, int]) -> Edges:
    return frozenset(replace(e, axes=(axes[e.axes[0]],)) for e in edges if e.axes[0] in axes)


def _share_softmax_masks(kernel: Kernel, notes: MaskNotes, demand: Mapping[Value, Edges]) -> bool:
    """`WHERE(p, EXP(s - m), 0)` is `EXP(WHERE(p, s, -INF) - m)`, if m is from the latter's MAX."""
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in kernel.walk():
        if not op.results or op.blocks or op.effect.value or op.results[0] in demand:
            for value in (*op.operands, *(x for block in op.blocks for x in block.yields)):
                users[value].append(op)

    def present(x: Value, edges: Edges) -> Mask:
        marks = notes.marks.get(x)
        return masks.given(marks.present if marks else True, dict.fromkeys(edges, True))

    def zeroings(x: Value) -> Iterator[ops.Map | None]:
        for op in users[x]:
            if isinstance(op, ops.Cast):
                yield from zeroings(op.result)
            else:
                fill = notes.fills.get(op)
                is_zeroing = (
                    fill and fill.source is x and type(fill.value) is int and not fill.value
                )
                yield op if is_zeroing and isinstance(op, ops.Map) else None

    has_changed = False
    for op in kernel.walk():
        if not (isinstance(op, ops.Map) and op.function in ("exp", "exp2")):
            continue
        fills, gap = list(zeroings(op.result)), _difference(op.args[0], users)
        if not fills or None in fills or not gap:
            continue
        edges = frozenset.intersection(*(demand[fill.result] for fill in fills if fill))
        for peak in _maxima(gap.args[1]):
            masked = peak.args[0]
            fill = notes.fills.get(masked.op) if masked.op else None
            if not fill or fill.source is not gap.args[0] or fill.value != -inf:
                continue
            lanes, rank = present(fill.source, edges), len(masked.shape)
            has_all_rows = masks.bounds_of_any(lanes, [axis - rank for axis in peak.axes])[0]
            if has_all_rows is True and lanes == present(op.result, edges):
                gap.args, has_changed = (masked, gap.args[1]), True
                for zeroing in filter(None, fills):
                    zeroing.args = (zeroing.args[0], *zeroing.args[1:2] * 2)
                    del notes.fills[zeroing]
                break
    return has_changed


def _difference(x: Value, users: Mapping[Value, list[Op]]) -> ops.Map | None:
    """The subtraction that x is a positive multiple of, if nothing else uses it."""
    while isinstance(op := x.op, ops.Map) and len(users[x]) == 1:
        if op.function == "sub":
            return op
        factors = [arg for arg in op.args if not 0 < (ops.constant_of(arg) or 0) < inf]
        if op.function != "mul" or len(factors) != 1:
            break
        (x,) = factors
    return None


def _maxima(x: Value) -> Iterator[ops.Reduce]:
    """The reductions by MAX that have gone into x with no arithmetic."""
    pending, seen = [x], {x}
    while pending:
        op = pending.pop().op
        if isinstance(op, ops.Reduce) and op.combine == "max":
            yield op
        elif isinstance(op, ops.MOVES) or (
            isinstance(op, ops.Map) and op.function in ("max", "select")
        ):
            pending += (new := set(op.operands) - seen)
            seen |= new
