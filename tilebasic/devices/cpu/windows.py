"""Chooses the loops over a window that run with their tiles in registers.

    FOR d = -r TO r : acc += W[d + r] * SHIFTED(X(BID), d) : NEXT

cannot be unrolled if r is known only at run time, and a pass over the whole of `acc` for each d
would be mostly loads and stores. But no lane needs another's value. So the loops change places: for
a few vectors of `acc` at a time, the whole FOR runs (`window_loops.py`).
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilebasic.devices.cpu.axes import SHORTEST_ROW, lane_axis, operands_at, own_axes
from tilebasic.devices.cpu.ops import RowGather
from tilebasic.devices.cpu.row_reads import Plan, RowRead, has_rows
from tilebasic.devices.cpu.walls import affine_form
from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Block, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.unrolling import slides

_MOST_CARRIED = 4
_MOST_TILES = 64


class Window(NamedTuple):
    reads: list[RowRead]
    tiles: set[Value]  # all that it computes, which are fused


def choose_windows(plan: Plan, block: Block) -> Iterator[tuple[ops.For, Window]]:
    for op in block.ops:
        if isinstance(op, ops.For) and (window := _window(plan, op)):
            yield op, window
        else:
            for inner in op.blocks:
                yield from choose_windows(plan, inner)


def _window(plan: Plan, loop: ops.For) -> Window | None:
    carried = [x for x in loop.results if x.shape]
    if not 0 < len(carried) <= _MOST_CARRIED:
        return None
    shape, controls, tiles = carried[0].shape, list[Op](), set[Value]()
    changing = set[Value]()  # the carried tiles, and those that are computed from them
    for op in loop.walk():
        own = {x for x in (*op.results, *(x for b in op.blocks for x in b.args)) if x.shape}
        if isinstance(op, ops.For | ops.If):
            controls.append(op)
            changing |= own
        elif not _may_repeat(plan, op, changing, tiles) or len(tiles) > _MOST_TILES:
            return None
        else:
            tiles |= own
            changing |= set() if changing.isdisjoint(op.operands) else own
    if shape[lane_axis(shape)] < SHORTEST_ROW or any(x.shape != shape for x in changing):
        return None
    if not any(isinstance(op, ops.For) and _slides(op) for op in controls):
        return None
    roots = [x for op in controls for b in op.blocks for x in (*op.operands, *b.yields) if x.shape]
    reads = _reads(roots, tiles)
    return None if reads is None else Window(reads, tiles)


def _slides(loop: ops.For) -> bool:
    def spanning(op: Op) -> Iterable[Value]:
        if isinstance(op, RowGather):
            return (index for index in (*op.rows, op.columns) if index.shape)
        return op.indices if isinstance(op, ops.Take) else ()

    return slides(loop, lambda step: abs(step or 0) < SHORTEST_ROW, spanning)


def _may_repeat(plan: Plan, op: Op, changing: set[Value], tiles: set[Value]) -> bool:
    """Whether it can be done again for each vector."""
    if isinstance(op, ops.Access) and op.view.array.group in plan.written:
        return False
    if not any(x.shape for x in (*op.results, *op.operands)):
        return isinstance(op, (*SCALAR_OPS, ops.Gather, ops.Check))
    if isinstance(op, SCALAR_OPS):
        return True
    if not (changing.isdisjoint(op.operands) and len(op.results) == 1 and op.result.shape):
        return False
    if isinstance(op, ops.Load):
        return has_rows(op, op.result)
    if isinstance(op, ops.Take):  # a slice of a tile that was made before the loop
        return _is_slice(plan, op) and op.source not in tiles
    is_move = source_axes(op) is not None and op.result not in plan.crossed
    return is_move or isinstance(op, ops.Iota | RowGather)


def _is_slice(plan: Plan, op: ops.Take) -> bool:
    """Whether its rows are runs of the source's."""
    forms = [affine_form(plan.facts, index, own_axes(index)) for index in op.indices]
    lanes = forms[lane_axis(op.source.shape)]
    return all(forms) and lanes is not None and lanes[0] == {lane_axis(op.result.shape): 1}


def _reads(roots: list[Value], tiles: set[Value]) -> list[RowRead] | None:
    """None unless the rows of every load lie along those of the roots."""
    lane, reads = lane_axis(roots[0].shape), list[RowRead]()
    waiting = [(root, own_axes(root)) for root in dict.fromkeys(roots)]
    seen = set(waiting)
    while waiting:
        value, axes = waiting.pop()
        if value not in tiles or not value.op:
            continue
        if isinstance(op := value.op, ops.Load | RowGather):
            if axes[lane_axis(value.shape)] != lane or _reads_inside(op, tiles):
                return None
            reads.append(RowRead(op, axes))
        later = [x for x in dict.fromkeys(operands_at(op, axes)) if x not in seen]
        seen.update(later)
        waiting += later
    return reads


def _reads_inside(op: Op, tiles: set[Value]) -> bool:
    """Whether its indices come from another of the loop's loads."""
    waiting, seen = [op], set[Value]()
    while waiting:
        later = tiles.intersection(waiting.pop().operands) - seen
        seen |= later
        waiting += (x.op for x in later if x.op)
    return any(isinstance(x.op, ops.Access) for x in seen)
