"""The emitter of each op in a tile kernel's scheduled IR."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.gpu import ops as gpu
from tilebasic.devices.gpu.emit import (
    atomics,
    exchange,
    folds,
    functions,
    memory,
    multiply,
    packed,
    ptx,
    reports,
    shared,
    values,
    windows,
)
from tilebasic.devices.gpu.emit.code import Register
from tilebasic.devices.gpu.emit.control import Emitters, Walker
from tilebasic.devices.gpu.emit.pipeline import Pipeline
from tilebasic.devices.gpu.emit.state import State
from tilebasic.devices.gpu.scheduled import shared_type
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op


def _emit_convert(s: State, op: gpu.Convert) -> None:
    s.tiles[op.result] = exchange.convert(s, s.tiles[op.source], s.layout(op.result))


def _emit_allocate(s: State, op: gpu.Allocate) -> None:
    assert op.offset is not None
    s.define(op.result, [s.address(op.offset)])


def _emit_store_shared(s: State, op: gpu.StoreShared) -> None:
    tile, layout = s.tiles[op.source], shared_type(op.buffer).layout
    shared.write(s, tile, layout, s.scalar(op.buffer), s.is_first_copy(tile.layout))


def _emit_load_shared(s: State, op: gpu.LoadShared) -> None:
    layout, stored = s.layout(op.result), shared_type(op.buffer).layout
    reader = shared.Reader(s, layout, op.result.dtype, stored, s.scalar(op.buffer))
    s.tiles[op.result] = reader.read()


def _emit_barrier(s: State, op: gpu.Barrier) -> None:
    if op.fences:
        ptx.publish_to_async_proxy(s.code)
    with s.code.if_then(s.has_next_block) if op.between_blocks else nullcontext():
        s.barrier()


_EMITTERS: dict[type[Op], Callable[[State, Any], None]] = {
    ops.Constant: values.emit_constant,
    ops.Iota: values.emit_iota,
    ops.Map: values.emit_map,
    gpu.QuickDivide: values.emit_quick_divide,
    gpu.ShiftedExp: values.emit_shifted_exp,
    gpu.Packed: packed.emit_packed,
    gpu.IntegerField: packed.emit_integer_field,
    ops.Cast: values.emit_cast,
    ops.Bitcast: values.emit_bitcast,
    ops.Broadcast: values.emit_renaming,
    ops.Reshape: values.emit_renaming,
    ops.Permute: values.emit_renaming,
    gpu.Convert: _emit_convert,
    Rearrange: exchange.emit_rearrange,
    ops.Take: exchange.emit_take,
    ops.Load: memory.emit_read,
    ops.Gather: memory.emit_read,
    gpu.Window: windows.emit_window,
    ops.Store: memory.emit_write,
    ops.Scatter: memory.emit_write,
    ops.Atomic: atomics.emit_atomic,
    gpu.Barrier: _emit_barrier,
    gpu.HintedLoad: memory.emit_read,
    gpu.HintedStore: memory.emit_write,
    gpu.RoundToTf32: values.emit_round_to_tf32,
    gpu.Multiply: multiply.emit_multiply,
    gpu.LaggingMultiply: multiply.emit_multiply,
    gpu.Await: multiply.emit_await,
    gpu.PingPongWait: lambda s, _: multiply.wait_for_other(s),
    gpu.PingPongSignal: lambda s, _: multiply.signal_other(s),
    gpu.Allocate: _emit_allocate,
    gpu.Free: lambda s, op: None,
    gpu.ScratchSpace: lambda s, op: s.open_scratch(op.offset, op.size),
    gpu.TileAt: lambda s, op: s.define(op.result, [s.code.plus(s.scalar(op.base), op.offset)]),
    gpu.StoreShared: _emit_store_shared,
    gpu.LoadShared: _emit_load_shared,
    gpu.Copy: memory.emit_copy,
    gpu.CommitCopies: lambda s, _: ptx.commit_copies(s.code),
    gpu.AwaitCopies: lambda s, op: ptx.await_copies(s.code, op.pending),
    NumberedPrint: reports.emit_print,
}


class BodyEmitter(Walker):
    def __init__(self, s: State, pipeline: Pipeline) -> None:
        self.exits = reports.Exits(s)
        emitters: Emitters = {
            **{kind: partial(emitter, s) for kind, emitter in _EMITTERS.items()},
            ops.Reduce: lambda op: folds.emit_reduce(s, op, self._combiner(op)),
            ops.Scan: lambda op: folds.emit_scan(s, op, self._combiner(op)),
            NumberedCheck: partial(reports.emit_check, s, self.exits),
            gpu.OverlappedFor: self._emit_overlapped_for,
            gpu.NextSlot: pipeline.emit_next_slot,
            gpu.FillSlot: pipeline.emit_fill,
            gpu.Release: pipeline.emit_release,
            gpu.BulkLoad: pipeline.emit_bulk_load,
            gpu.BulkStore: pipeline.emit_bulk_store,
        }
        super().__init__(s, emitters)

    def must_stop(self, saw_flag: Register) -> Register:
        """All the threads or none, since they meet at barriers."""
        return ptx.any_in_block(self.s.code, saw_flag, self.s.barrier_number, 32 * self.s.warps)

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
