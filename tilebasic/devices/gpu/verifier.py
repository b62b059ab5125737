"""Holds the scheduled IR to its rules, after any pass. A failure is a fault in the compiler."""

from collections.abc import Iterator, Sequence

from tilebasic.devices.gpu import ops as gpu
from tilebasic.devices.gpu.layouts import LANE_BITS, RegisterLayout, log2, permuting, shrinking
from tilebasic.devices.gpu.passes.dependences import ELEMENTWISE, uses_within
from tilebasic.devices.gpu.printer import format_scheduled
from tilebasic.devices.gpu.scheduled import RegisterTile, ScheduledKernel, SharedTile
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.verifier import MalformedIR, verify


def verify_scheduled(kernel: ScheduledKernel) -> None:
    for role in kernel.roles:
        verify(_Erasing(role).run())
        values = [value for block in role.body.all_blocks() for value in block.own_values()]
        faults = [*_buffers(role, role.body, {}), *_waits(role)]
        if any(isinstance(value.type, RegisterTile) for value in values):
            faults += [f"{x.type} does not cover its tile" for x in values if not _covers(role, x)]
            faults += [f"{op} mixes layouts" for op in role.walk() if not _layouts_agree(role, op)]
        if role is not kernel:
            meets = (op for op in role.walk() if isinstance(op, gpu.Convert | gpu.Barrier))
            faults += [f"the producer's warps cannot meet for {op}" for op in meets]
        if faults:
            raise MalformedIR(f"{faults[0]}, in\n{format_scheduled(kernel)}")


def _plain(kind: Type) -> Type:
    return Type(kind.dtype, kind.shape)


class _Erasing(Rewriter):
    """A copy with the tile IR's types, for that IR's verifier."""

    def argument_type(self, old: Value) -> Type:
        return _plain(old.type)

    def rewrite(self, op: Op) -> Sequence[Value]:
        results = self.copy(op)
        for new, old in zip(results, op.results, strict=True):
            if old.op is not op or _plain(old.type) != _plain(new.type):
                raise MalformedIR(f"{op} has a result that is not its own")
        return results


def _covers(role: ScheduledKernel, value: Value) -> bool:
    layout = role.layout(value)
    return layout.bits == value.size - 1 and len(layout.threads) == LANE_BITS + log2(role.warps)


def _layouts_agree(role: ScheduledKernel, op: Op) -> bool:
    def same(*values: Value) -> bool:
        return len({role.layout(value) for value in values if value.size > 1}) <= 1

    def holds(value: Value, layout: object) -> bool:
        if isinstance(layout, RegisterLayout):
            return role.layout(value) == layout
        return isinstance(value.type, SharedTile)

    match op:
        case ops.Broadcast(source, shape):
            return holds(source, role.layout(op.result).mapped(shrinking(shape, source.shape)))
        case ops.Permute(source, order):
            return holds(op.result, role.layout(source).mapped(permuting(source.shape, order)))
        case gpu.LaggingMultiply(only_finishes=True):
            return holds(op.acc, op.acc_layout) and same(op.acc, op.results[0])
        case gpu.Multiply(a, b, acc):
            operands = holds(a, op.a_layout) and holds(b, op.b_layout)
            return operands and holds(acc, op.acc_layout) and same(acc, op.results[0])
        case gpu.Window():
            whole = role.layout(op.results[0])
            tiles = (index for indices in op.indices for index in indices if index.size > 1)
            shrunk = (holds(x, whole.mapped(shrinking(op.shape, x.shape))) for x in tiles)
            return same(*op.results) and all(shrunk)
        case ops.For() | ops.While():
            return all(same(*flow) for flow in ops.carried_by(op))
        case ops.If(_, then, otherwise):
            return all(map(same, op.results, then.yields, otherwise.yields))
    is_lanewise = isinstance(op, (*ELEMENTWISE, ops.Reshape, ops.Access, ops.Scan, gpu.Ahead))
    return not is_lanewise or same(*op.operands, *op.results)


def _buffers(role: ScheduledKernel, block: Block, outer: dict[Value, range]) -> Iterator[str]:
    """No buffer is used after its `Free`, and those that are live at once do not overlap."""
    live, freed = dict(outer), set[Value]()
    rings = [range(x.offset, x.offset + x.stages * x.slot_bytes) for x in role.rings]
    for op in block.ops:
        if freed and not freed.isdisjoint(uses_within(op)):
            yield f"{op} uses a buffer that has been freed"
        if isinstance(op, gpu.Free):
            live.pop(op.address, None)
            tiles = (x for x in block.ops if isinstance(x, gpu.TileAt) and x.base is op.address)
            freed.update([op.address, *(tile.result for tile in tiles)])
        elif isinstance(op, gpu.Allocate | gpu.ScratchSpace) and op.offset is not None:
            span = range(op.offset, op.offset + op.size)
            clashes = (
                x.start < span.stop and span.start < x.stop for x in (*live.values(), *rings)
            )
            if any(clashes) or span.stop > role.shared_bytes:
                yield f"{op} is not in free shared memory"
            live.update(dict.fromkeys(op.results, span))
        for inner in op.blocks:
            yield from _buffers(role, inner, live)


def _waits(role: ScheduledKernel) -> Iterator[str]:
    """Once waits are placed, a `wgmma`'s result is read only after one, and slots are released."""
    every = list(role.walk())
    slots = {op.ring for op in every if isinstance(op, gpu.NextSlot)}
    ended = {op.ring for op in every if isinstance(op, gpu.Release | gpu.FillSlot | gpu.BulkLoad)}
    yield from (f"no slot of {ring} is handed on" for ring in slots - ended)
    if not any(isinstance(op, gpu.Await | gpu.OverlappedFor) for op in every):
        return
    for block in role.body.all_blocks():
        running: set[Value] = set()
        for op in block.ops:
            if isinstance(op, gpu.Await):
                running.difference_update(op.values)
            elif isinstance(op, gpu.Multiply) and gpu.is_wgmma(op):
                if {op.a, op.b} & running:
                    yield f"{op} reads a product that has not been awaited"
                running = running - {op.acc} | {op.result}
            elif running and not running.isdisjoint(uses_within(op)):
                yield f"{op} reads a product that has not been awaited"
