"""The entry point: its parameters, the split into roles, and the loop over blocks."""

import re
from typing import NamedTuple

from llvmlite import ir

from tilebasic.devices.cuda.program import ENTRY
from tilebasic.devices.gpu.emit import elements, multiply, ptx
from tilebasic.devices.gpu.emit.body import BodyEmitter
from tilebasic.devices.gpu.emit.code import B8, B32, B64, BIT, VOID, Code, Register
from tilebasic.devices.gpu.emit.grid import for_each_block
from tilebasic.devices.gpu.emit.pipeline import Pipeline
from tilebasic.devices.gpu.emit.state import EntryParameters, State
from tilebasic.devices.gpu.layouts import RegisterLayout
from tilebasic.devices.gpu.scheduled import SHARED_ALIGNMENT, Producer, ScheduledKernel
from tilebasic.errors import Span
from tilebasic.ir import ops

TRIPLE = "nvptx64-nvidia-cuda"
_SHARED_SPACE = 3


class Emitted(NamedTuple):
    llvm: str
    threads: int
    shared_bytes: int
    places: list[Span]  # what the code's line numbers stand for


def emit_kernel(kernel: ScheduledKernel) -> Emitted:
    module = ir.Module()
    module.triple = TRIPLE
    s, producer = open_entry(module, kernel), kernel.producer
    pipeline = Pipeline(s)
    body = BodyEmitter(s, pipeline)
    body.emit(kernel.setup)
    threads = 32 * (kernel.warps + (producer.warps if producer else 0))
    if producer:
        if any(isinstance(op, ops.While) for op in kernel.walk()):
            s.stopped = s.code.alloca(BIT)
            s.code.store(BIT(0), s.stopped)
        pipeline.start(threads)
        _split_roles(s, producer, body, pipeline)
    else:
        _consume(s, body, pipeline)
    s.code.ret_void()
    body.exits.finish(RegisterLayout.uniform(kernel.warps).copies)
    text = with_attributes(str(module), kernel, threads)
    return Emitted(text, threads, kernel.shared_bytes, s.places)


def open_entry(module: ir.Module, kernel: ScheduledKernel) -> State:
    memory = ir.GlobalVariable(module, ir.ArrayType(B8, 0), "shared", addrspace=_SHARED_SPACE)
    memory.align = SHARED_ALIGNMENT
    map_count, array_count = len(kernel.tensor_maps), len(kernel.arrays)
    kinds = [ir.PointerType()] * map_count + [B64] * (array_count + len(kernel.scalars) + 2)
    function = ir.Function(module, ir.FunctionType(VOID, kinds), ENTRY)
    function.calling_convention = "ptx_kernel"
    code = Code(function.append_basic_block("entry"))
    maps, (*given, status, launch) = function.args[:map_count], function.args[map_count:]
    for place, tensor_map in enumerate(maps):
        tensor_map.name = f"map{place}"
    arrays = dict(zip(kernel.arrays, given[:array_count], strict=True))
    parameters = EntryParameters([code.ptrtoint(m, B64) for m in maps], arrays, status, launch)
    s = State(code, kernel, parameters, code.ptrtoint(memory, B32))
    for scalar, bits in zip(kernel.scalars, given[array_count:], strict=True):
        s.define(scalar.value, [elements.from_bits(code, bits, scalar.value.dtype)])
    if s.units:
        s.warp = ptx.shuffle(code, "idx", code.lshr(s.thread, B32(5)), 0)
    return s


def _consume(s: State, body: BodyEmitter, pipeline: Pipeline) -> None:
    def run(coordinates: list[Register]) -> None:
        s.thread = ptx.fresh_thread_number(s.code)
        body.emit(s.kernel.body, coordinates)

    with multiply.ping_pong(s):
        for_each_block(s, pipeline.cluster_size, run)
    pipeline.finish_stores()


def _split_roles(s: State, producer: Producer, body: BodyEmitter, pipeline: Pipeline) -> None:
    code, thread, first = s.code, s.thread, 32 * s.warps

    def produce(coordinates: list[Register]) -> None:
        body.emit(producer.body, coordinates)

    with code.if_else(code.compare(s.warp, "<", s.warps)) as (as_consumer, as_producer):
        with as_consumer:
            if producer.registers:
                ptx.set_register_limit(code, "inc", producer.registers[1])
            _consume(s, body, pipeline)
        with as_producer:
            if producer.registers:
                ptx.set_register_limit(code, "dec", producer.registers[0])
            s.take_role(s.kernel.roles[-1])
            s.thread, s.is_producer = thread, True
            runs = code.compare(s.warp, "<", first // 32 + producer.issuing_warps)
            if producer.issuing_warps == 1 and not producer.copying_warps:
                runs = code.compare(thread, "==", first)
            elif not producer.copying_warps:
                s.thread, runs = B32(first), code.and_(runs, ptx.elect(code))
            with code.if_then(runs):
                for_each_block(s, pipeline.cluster_size, produce)
                pipeline.finish_loads()


def with_attributes(text: str, kernel: ScheduledKernel, threads: int) -> str:
    """`llvmlite.ir` cannot spell these."""
    for place in range(len(kernel.tensor_maps)):
        by_value = f'ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %"map{place}"'
        text = text.replace(f'ptr %"map{place}"', by_value, 1)
    bounds = f'"nvvm.maxntid"="{threads}"'
    if kernel.occupancy:
        bounds += f' "nvvm.minctasm"="{kernel.occupancy}"'
    return re.sub(r"\)( +!dbg !\d+)?\n{", rf") {bounds}\1\n{{", text, count=1)
