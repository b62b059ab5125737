"""Removes ops, and values carried by loops and branches, that nothing observable needs."""

from collections.abc import Iterable, Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Kernel, Op, Value

_OBSERVABLE = Effect.WRITE | Effect.REPORT


def remove_dead_code(kernel: Kernel) -> None:
    """In place."""
    live = needed_by(kernel, (op for op in kernel.walk() if op.effect & _OBSERVABLE), kernel.grid)
    keep_only(kernel.setup, live)
    keep_only(kernel.body, live)


def needed_by(kernel: Kernel, roots: Iterable[Op], values: Iterable[Value] = ()) -> set[Op | Value]:
    """The roots and values given, and all that they depend on, by data or by control."""
    needs: dict[Op | Value, list[Op | Value]] = {}
    for op in kernel.walk():
        needs.setdefault(op, []).extend(_own_operands(op))
        for block in op.blocks:
            needs.update({inner: [op] for inner in block.ops})
        needs.update({result: [op] for result in op.results})
        for result, arg, sources in _carried(op):
            needs[result] += [arg] if arg else sources
            if arg:
                needs[arg] = [result, *sources]
    live: set[Op | Value] = set()
    pending: list[Op | Value] = [*roots, *values]
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    return live


def axes_behind(kernel: Kernel, roots: list[Op], values: list[Value]) -> set[int]:
    """The axes of the grid that some ops and values depend on."""
    needed = needed_by(kernel, roots, values)
    return {axis for axis, coordinate in enumerate(kernel.body.args) if coordinate in needed}


def _own_operands(op: Op) -> list[Value]:
    """What the op needs whichever of its results are wanted."""
    match op:
        case ops.For(start, stop):
            return [start, stop]
        case ops.While(condition, _, body):
            return [condition, body.yields[0]]
        case ops.If(condition):
            return [condition]
    return [*op.operands, *(value for block in op.blocks for value in block.yields)]


def _carried(op: Op) -> list[tuple[Value, Value | None, list[Value]]]:
    """Each result of a control op, the argument that carries it, and what flows into them."""
    if isinstance(op, ops.If):
        flows = zip(op.results, op.then.yields, op.otherwise.yields, strict=True)
        return [(result, None, [a, b]) for result, a, b in flows]
    if isinstance(op, ops.For | ops.While):
        return [(result, arg, [init, after]) for init, arg, after, result in ops.carried_by(op)]
    return []


def keep_only(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if isinstance(op, ops.CONTROL):
            _drop_dead_results(op, [result in live for result in op.results])
        for inner in op.blocks:
            keep_only(inner, live)


def _drop_dead_results(op: ops.For | ops.While | ops.If, kept: list[bool]) -> None:
    def select(values: Sequence[Value]) -> tuple[Value, ...]:
        flags = [True] * (len(values) - len(kept)) + kept  # a counter or a condition comes first
        return tuple(value for value, keep in zip(values, flags, strict=True) if keep)

    op.results = select(op.results)
    for block in op.blocks:
        block.yields = select(block.yields)
    if not isinstance(op, ops.If):
        op.inits, op.body.args = select(op.inits), select(op.body.args)
