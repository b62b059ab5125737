"""Chooses the loads that a loop nest reads straight from their arrays, a row at a time.

That is how a stencil's shifted tiles are read with no copy, even at an array's edges (`rows.py`).
A load qualifies if every nest that reads it only computes lane by lane and writes the result, and
nothing writes its array in the meantime. Any other load is a tile in memory (`boxes.py`).
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from tilebasic.devices.cpu.axes import SHORTEST_ROW, Axes, lane_axis, operands_at, own_axes
from tilebasic.devices.cpu.ops import RowGather, Shuffle
from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Block, Effect, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.facts import Facts

_LONG_ROW = 1024  # bytes. Tiles of such rows that do not overlap are seldom edge tiles.


class Plan(Protocol):
    """What a `FusionPlan` has decided by now."""

    blocks: dict[Op, Block]
    crossed: dict[Value, int]
    facts: Facts
    fused: set[Value]
    joint: dict[Op, list[ops.Store | ops.Scatter]]

    @property
    def written(self) -> Collection[int]: ...
    @property
    def row_nests(self) -> Collection[Op]: ...
    def members(self, op: Op) -> Sequence[Op]: ...
    def expression(self, value: Value) -> set[Op]: ...
    def sources(self, values: Iterable[Value]) -> frozenset[Value]: ...
    def last_reads(self, block: Block) -> dict[Value, int]: ...


class RowRead(NamedTuple):
    op: ops.Load | RowGather
    axes: Axes


def written_by(nest: Op) -> Value:
    """Or folded by it."""
    if isinstance(nest, ops.Reduce):
        return nest.args[0]
    return nest.value if isinstance(nest, ops.Store) else nest.result


def choose_row_reads(plan: Plan, block: Block) -> dict[Op, list[RowRead]]:
    """For each op of the block whose nest runs by rows, what it reads in that way."""
    found = {op: _reads(plan, op) for op in block.ops if _is_plain_nest(plan, op)}
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in block.ops if any(found.values()) else ():
        if plan.fused.isdisjoint(op.results):
            inner = {value for body in op.blocks for value in plan.last_reads(body)}
            for value in plan.sources(op.operands) | inner:
                readers[value].append(plan.members(op)[-1])
    yielded, versions = plan.sources(block.yields), _versions(plan, block)
    direct = {(nest, read.op) for nest, reads in found.items() for read in reads}

    def qualifies(load: ops.Load | RowGather) -> bool:
        group, nests = load.view.array.group, readers[load.result]
        if plan.blocks[load] is not block or load.result in yielded:
            return False
        if isinstance(load, ops.Load) and _is_one_short_row(load.result):
            return False
        is_unchanged = (versions[nest].get(group) == versions[load].get(group) for nest in nests)
        return all((nest, load) in direct for nest in nests) and all(is_unchanged)

    loads = {load for _, load in direct if qualifies(load)}
    wanted = {nest for nest, load in direct if load in loads and _gains(plan, load, nest)}
    loads = {load for load in loads if _gains(plan, load) or wanted >= {*readers[load.result]}}
    chosen = {nest: [x for x in reads if x.op in loads] for nest, reads in found.items()}
    for op in block.ops:
        if isinstance(op, RowGather) and op not in loads:  # its own nest copies it to scratch
            chosen[op] = [RowRead(op, own_axes(op.result))]
    return {nest: reads for nest, reads in chosen.items() if reads}


def _is_one_short_row(tile: Value) -> bool:
    """Even at an edge, that is quicker to copy than a nest of rows is to set up."""
    return tile.size == max(tile.shape) and tile.size * tile.dtype.size <= _LONG_ROW


def has_rows(op: ops.Load | ops.Store, value: Value) -> bool:
    lane = lane_axis(value.shape)
    return value.shape[lane] >= SHORTEST_ROW and ops.constant_of(op.view.strides[lane]) == 1


def _is_plain_nest(plan: Plan, op: Op) -> bool:
    if op in plan.row_nests:
        return op is plan.members(op)[-1]
    if op in plan.joint:
        return False
    if isinstance(op, ops.Store):
        return has_rows(op, op.value) and not (op.value in plan.crossed and op.value in plan.fused)
    if not (isinstance(op, SCALAR_OPS) or source_axes(op) is not None) or not op.result.shape:
        return False
    if op.result in plan.fused or op.result in plan.crossed:
        return False
    return not any(isinstance(part, Shuffle) for part in plan.expression(op.result))


def _reads(plan: Plan, nest: Op) -> list[RowRead]:
    """The loads whose rows the nest reads along its own, and in no other way."""
    roots = list(map(written_by, plan.members(nest)))
    lane, reads, others = lane_axis(roots[0].shape), list[RowRead](), set[Value]()
    seen, waiting = set[tuple[Value, Axes]](), [(root, own_axes(root)) for root in roots[::-1]]
    while waiting:
        value, axes = item = waiting.pop()
        if item in seen or not value.shape:
            continue
        seen.add(item)
        op = value.op
        is_computed = value in plan.fused or op is nest
        if isinstance(op, RowGather) or (isinstance(op, ops.Load) and has_rows(op, value)):
            if axes[lane_axis(value.shape)] == lane:
                reads.append(RowRead(op, axes))
                continue
        elif op and is_computed and (operands := list(operands_at(op, axes))):
            waiting += reversed(operands)
            continue
        others |= plan.sources([value])
    return [read for read in reads if read.op.result not in others]


def _versions(plan: Plan, block: Block) -> dict[Op, dict[int, Op]]:
    """Before each op, the last one to have written each group of arrays."""
    versions, current = {}, dict[int, Op]()
    for op in block.ops:
        versions[op] = current
        members = plan.members(op)
        done = (x for member in members for x in member.walk() if op is members[-1])
        writes = (x for x in done if isinstance(x, ops.Access) and Effect.WRITE in x.effect)
        if changes := {write.view.array.group: op for write in writes}:
            current = current | changes
    return versions


def _gains(plan: Plan, load: ops.Load | RowGather, nest: Op | None = None) -> bool:
    """Whether, as a tile in memory, it would often be a copy."""
    if is_shifted(load) or load.view.array.group in plan.written:
        return True
    length = load.shape[lane_axis(load.shape)]
    is_short = length < load.result.size and length * load.result.dtype.size < _LONG_ROW
    return nest in plan.row_nests or (is_short and isinstance(nest, ops.Store))


def is_shifted(op: Op | None) -> bool:
    """Whether it reads rows that need not start where tiles do, as a stencil's."""
    if not isinstance(op, ops.Load):
        return isinstance(op, RowGather)
    return not all(n == 1 or _is_multiple(x, n) for x, n in zip(op.origin, op.shape, strict=True))


def _is_multiple(origin: Value, length: int) -> bool:
    if isinstance(origin.op, ops.Map) and origin.op.function == "mul":
        origin = origin.op.args[1]
    number = ops.constant_of(origin)
    return number is not None and number % length == 0
