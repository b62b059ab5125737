"""The emitter of each op in a tile kernel's scheduled IR."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilebasic.devices.gpu import ops as gpu
from tilebasic.devices.gpu.emit import (
    atomics,
    exchange,
    folds,
    functions,
    memory,
    multiply,
    ptx,
    reports,
    shared,
    values,
)
from tilebasic.devices.gpu.emit.code import Register
from tilebasic.devices.gpu.emit.control import Emitters, Walker
from tilebasic.devices.gpu.emit.pipeline import Pipeline
from tilebasic.devices.gpu.emit.state import State
from tilebasic.devices.gpu.units import Unit
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op


def _emit_convert(s: State, op: gpu.Convert) -> None:
    s.tiles[op.result] = exchange.convert(s, s.tiles[op.source], s.layout(op.result))


def _emit_allocate(s: State, op: gpu.Allocate | gpu.Spill) -> None:
    size = op.size if isinstance(op, gpu.Allocate) else op.layout.size
    s.allocations[op.result] = offset = s.allocate(size)
    s.define(op.result, [s.address(offset)])


def _publish(s: State) -> None:
    if Unit.WGMMA in s.units:
        ptx.publish_to_async_proxy(s.code)
    s.barrier()


def _emit_spill(s: State, op: gpu.Spill) -> None:
    _emit_allocate(s, op)
    tile = s.tiles[op.source]
    shared.write(s, tile, op.layout, s.scalar(op.result), s.is_first_copy(tile.layout))
    _publish(s)


def _emit_await_copies(s: State, op: gpu.AwaitCopies) -> None:
    ptx.await_copies(s.code, op.pending)
    _publish(s)


_EMITTERS: dict[type[Op], Callable[[State, Any], None]] = {
    ops.Constant: values.emit_constant,
    ops.Iota: values.emit_iota,
    ops.Map: values.emit_map,
    gpu.QuickDivide: values.emit_quick_divide,
    gpu.ShiftedExp: values.emit_shifted_exp,
    ops.Cast: values.emit_cast,
    ops.Bitcast: values.emit_bitcast,
    ops.Broadcast: values.emit_renaming,
    ops.Reshape: values.emit_renaming,
    ops.Permute: values.emit_renaming,
    gpu.Convert: _emit_convert,
    ops.Take: exchange.emit_take,
    ops.Load: memory.emit_read,
    ops.Gather: memory.emit_read,
    ops.Store: memory.emit_write,
    ops.Scatter: memory.emit_write,
    ops.Atomic: atomics.emit_atomic,
    gpu.Barrier: lambda s, _: s.barrier(),
    gpu.Multiply: multiply.emit_multiply,
    gpu.Await: multiply.emit_await,
    gpu.TakeTurn: lambda s, _: multiply.take_turn(s),
    gpu.PassTurn: lambda s, _: multiply.pass_turn(s),
    gpu.Allocate: _emit_allocate,
    gpu.Spill: _emit_spill,
    gpu.Free: lambda s, op: s.allocator.free(s.allocations[op.address]),
    gpu.Copy: memory.emit_copy,
    gpu.CommitCopies: lambda s, _: ptx.commit_copies(s.code),
    gpu.AwaitCopies: _emit_await_copies,
    gpu.NumberedPrint: reports.emit_print,
}


class BodyEmitter(Walker):
    def __init__(self, s: State, pipeline: Pipeline) -> None:
        self.exits = reports.Exits(s)
        emitters: Emitters = {
            **{kind: partial(emitter, s) for kind, emitter in _EMITTERS.items()},
            ops.Reduce: lambda op: folds.emit_reduce(s, op, self._combiner(op)),
            ops.Scan: lambda op: folds.emit_scan(s, op, self._combiner(op)),
            gpu.NumberedCheck: partial(reports.emit_check, s, self.exits),
            gpu.OverlappedFor: self._emit_overlapped_for,
            gpu.NextSlot: pipeline.emit_next_slot,
            gpu.Release: pipeline.emit_release,
            gpu.BulkLoad: pipeline.emit_bulk_load,
            gpu.BulkStore: pipeline.emit_bulk_store,
        }
        super().__init__(s, emitters)

    def must_stop(self, saw_flag: Register) -> Register:
        """All the threads or none, since they meet at barriers."""
        return ptx.any_in_block(self.s.code, saw_flag)

    def _combiner(self, op: ops.Reduce | ops.Scan) -> folds.Combine:
        combine, dtype = op.combine, op.args[0].dtype
        if isinstance(combine, Block):
            return lambda earlier, later: self.emit(combine, [*earlier, *later])
        return lambda earlier, later: [
            functions.apply(self.s.code, combine, dtype, *earlier, *later)
        ]

    def _emit_overlapped_for(self, op: gpu.OverlappedFor) -> None:
        running = gpu.Await(tuple(op.results[at] for at in op.running), 0)
        self.emit_for(op, partial(multiply.emit_await, self.s, running))
