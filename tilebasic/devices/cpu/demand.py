"""Finds the rows and columns of each tile that reach only the overhang of a store.

They need not be computed. Each store demands the part of its tile that is inside the array, and
demands flow back through the ops until nothing changes. If `C(i, j) = MMA(a, b, acc)` stores 1 row
of a 64-row tile, only row 0 of `a` and of `acc` is demanded, and all of `b`.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilebasic.devices.cpu.ops import RowGather
from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups


class Edge(NamedTuple):
    """Along an axis, nothing matters from position `extent - origin` on."""

    extent: Value
    origin: Value


Edges = tuple[Edge | None, ...]


def edge_ops(kernel: Kernel, edges: dict[Value, Edges]) -> list[Op]:
    """The body's ops that the edges are computed by, which must be done before all else."""
    needed = {value for own in edges.values() for edge in own for value in edge or ()}
    found = []
    for op in reversed(kernel.body.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            found.append(op)
    return found[::-1]


def _early_values(kernel: Kernel) -> set[Value]:
    """The scalars that can be had at the start of a block, elements of its inputs included."""
    known = {*kernel.body.args, *kernel.setup.own_values(), *(s.value for s in kernel.scalars)}
    written = written_groups(kernel)
    for op in kernel.body.ops:
        is_constant = type(op) is ops.Gather and op.view.array.group not in written
        if (is_constant or isinstance(op, SCALAR_OPS)) and known.issuperset(op.operands):
            known.add(op.result)
    return known


def find_edges(kernel: Kernel, facts: Facts) -> dict[Value, Edges]:
    """What lies past a value's edges may hold anything. An edge's values are early ones."""
    early = _early_values(kernel)
    edges: dict[Value, Edges] = {}
    waiting = OrderedDict.fromkeys(kernel.body.walk())
    owners = {arg: op for op in waiting for block in op.blocks for arg in block.args}
    while waiting:
        op, _ = waiting.popitem()
        if isinstance(op, ops.Store):
            demands = [(op.value, _edges_of_store(op, early, facts))]
        else:
            demands = list(_demands(op, edges))
        for value, wanted in demands:
            before = edges.get(value)
            pairs = zip(before or wanted, wanted, strict=True)
            edges[value] = tuple(old if old == new else None for old, new in pairs)
            if edges[value] != before and (source := value.op or owners[value]) not in waiting:
                waiting[source] = None
                waiting.move_to_end(source, last=False)
    return edges


def _edges_of_store(op: ops.Store, early: set[Value], facts: Facts) -> Edges:
    axes = zip(op.view.extents, op.origin, op.value.shape, strict=True)
    return tuple(
        Edge(extent, origin)
        if n > 1 and {extent, origin} <= early and not facts.at_most(origin, extent, n)
        else None
        for extent, origin, n in axes
    )


def _entirely(values: Sequence[Value]) -> Iterator[tuple[Value, Edges]]:
    return ((value, (None,) * len(value.shape)) for value in values if value.shape)


def _demands(op: Op, edges: dict[Value, Edges]) -> Iterator[tuple[Value, Edges]]:
    """What an op needs of its operands, as far as is known what is needed of its results."""
    if isinstance(op, ops.For | ops.While | ops.If):
        yield from _demands_across_blocks(op, edges)
        return
    if len(op.results) > 1:  # one loop computes them all, so none may cut it short
        yield from _entirely(op.results)
    result = op.results[0] if op.results else None
    if not (result and result.shape) or op.blocks or isinstance(op, ops.Atomic):
        yield from _entirely(op.operands)
        return
    if (own := edges.get(result)) is None:
        return
    match op:
        case ops.Map() | ops.Cast() | ops.Bitcast() | ops.Gather():
            yield from ((value, own) for value in op.operands if value.shape)
        case RowGather(_, rows, columns):
            for row in (row for row in rows if row.shape):
                yield (
                    row,
                    tuple(edge if n > 1 else None for edge, n in zip(own, row.shape, strict=True)),
                )
            yield from _entirely([columns])
        case ops.Take(source, indices):
            yield from ((index, own) for index in indices)
            yield from _entirely([source])
        case ops.Reduce((source,), axes):
            yield source, tuple(None if axis in axes else edge for axis, edge in enumerate(own))
        case ops.Scan((source,)):
            yield source, own
        case ops.Mma(a, b, acc):
            yield from ((a, (*own[:-1], None)), (b, (*own[:-2], None, own[-1])), (acc, own))
        case _ if sources := source_axes(op):
            yield op.operands[0], tuple(None if axis is None else own[axis] for axis in sources)
        case _:
            yield from _entirely(op.operands)


def _demands_across_blocks(
    op: ops.For | ops.While | ops.If, edges: dict[Value, Edges]
) -> Iterator[tuple[Value, Edges]]:
    for place, result in enumerate(op.results, -len(op.results)):
        givers, takers = [block.yields[place] for block in op.blocks], [result]
        if not isinstance(op, ops.If):
            givers += (op.inits[place], result)
            takers.append(op.body.args[place])
        yield from ((giver, edges[taker]) for taker in takers if taker in edges for giver in givers)
