"""The entry point: its parameters, the split into roles, and the loop over blocks."""

import re
from dataclasses import replace
from typing import NamedTuple

from llvmlite import ir

from tilebasic.devices.gpu.emit import elements, multiply, ptx
from tilebasic.devices.gpu.emit.body import BodyEmitter
from tilebasic.devices.gpu.emit.code import B8, B32, B64, VOID, Code, Register
from tilebasic.devices.gpu.emit.grid import for_each_block
from tilebasic.devices.gpu.emit.pipeline import Pipeline
from tilebasic.devices.gpu.emit.state import Parameters, State
from tilebasic.devices.gpu.layouts import Layout
from tilebasic.devices.gpu.ops import SHARED_ALIGNMENT
from tilebasic.devices.gpu.plan import Plan
from tilebasic.devices.gpu.program import ENTRY
from tilebasic.devices.gpu.units import WARPGROUP
from tilebasic.ir.core import Kernel
from tilebasic.ir.facts import Facts

TRIPLE = "nvptx64-nvidia-cuda"
_SHARED_SPACE = 3
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 56, 224


class Emitted(NamedTuple):
    llvm: str
    threads: int
    shared_bytes: int


def emit_kernel(kernel: Kernel, plan: Plan) -> Emitted:
    module = ir.Module()
    module.triple = TRIPLE
    s = open_entry(module, kernel, plan)
    pipeline = Pipeline(s)
    body = BodyEmitter(s, pipeline)
    body.emit(kernel.setup)
    # Two warpgroups need more than an even share of the registers, which the producer can give
    # up only if it is a whole warpgroup too.
    trades_registers = bool(plan.producer) and plan.warps == 2 * WARPGROUP
    threads = 32 * (plan.warps + (WARPGROUP if trades_registers else bool(plan.producer)))
    if plan.producer:
        pipeline.start(threads)
        _split_roles(s, body, pipeline, trades_registers)
    else:
        _consume(s, body, pipeline)
    s.code.ret_void()
    body.exits.finish(Layout.uniform(plan.warps).copies)
    return Emitted(with_attributes(str(module), plan, threads), threads, s.allocator.peak)


def open_entry(module: ir.Module, kernel: Kernel, plan: Plan) -> State:
    memory = ir.GlobalVariable(module, ir.ArrayType(B8, 0), "shared", addrspace=_SHARED_SPACE)
    memory.align = SHARED_ALIGNMENT
    map_count, array_count = len(plan.tensor_maps), len(kernel.arrays)
    kinds = [ir.PointerType()] * map_count + [B64] * (array_count + len(kernel.scalars) + 2)
    function = ir.Function(module, ir.FunctionType(VOID, kinds), ENTRY)
    function.calling_convention = "ptx_kernel"
    code = Code(function.append_basic_block("entry"))
    maps, (*given, status, launch) = function.args[:map_count], function.args[map_count:]
    for place, tensor_map in enumerate(maps):
        tensor_map.name = f"map{place}"
    arrays = dict(zip(kernel.arrays, given[:array_count], strict=True))
    parameters = Parameters([code.ptrtoint(m, B64) for m in maps], arrays, status, launch)
    s = State(code, kernel, plan, parameters, code.ptrtoint(memory, B32))
    for scalar, bits in zip(kernel.scalars, given[array_count:], strict=True):
        s.define(scalar.value, [elements.from_bits(code, bits, scalar.value.dtype)])
    if s.units:
        s.warp = ptx.shuffle(code, "idx", code.lshr(s.thread, B32(5)), 0)
    return s


def _consume(s: State, body: BodyEmitter, pipeline: Pipeline) -> None:
    def run(coordinates: list[Register]) -> None:
        s.thread = ptx.fresh_thread_number(s.code)
        body.emit(s.kernel.body, coordinates)

    with multiply.turns(s):
        for_each_block(s, pipeline.cluster_size, run)
    pipeline.finish_stores()


def _split_roles(s: State, body: BodyEmitter, pipeline: Pipeline, trades_registers: bool) -> None:
    code, producer, thread = s.code, s.plan.producer, s.thread
    assert producer

    def produce(coordinates: list[Register]) -> None:
        body.emit(producer, coordinates)

    with code.if_else(code.compare(s.warp, "<", s.warps)) as (as_consumer, as_producer):
        with as_consumer:
            if trades_registers:
                ptx.set_register_limit(code, "inc", _CONSUMER_REGISTERS)
            _consume(s, body, pipeline)
        with as_producer:
            if trades_registers:
                ptx.set_register_limit(code, "dec", _PRODUCER_REGISTERS)
            s.thread, s.facts = thread, Facts.of(replace(s.kernel, body=producer))
            pipeline.is_producer = True
            with code.if_then(code.compare(thread, "==", 32 * s.warps)):
                for_each_block(s, pipeline.cluster_size, produce)
                pipeline.finish_loads()


def with_attributes(text: str, plan: Plan, threads: int) -> str:
    """`llvmlite.ir` cannot spell these."""
    for place in range(len(plan.tensor_maps)):
        by_value = f'ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %"map{place}"'
        text = text.replace(f'ptr %"map{place}"', by_value, 1)
    bounds = f'"nvvm.maxntid"="{threads}"'
    if plan.occupancy:
        bounds += f' "nvvm.minctasm"="{plan.occupancy}"'
    return re.sub(r"\)( +!dbg !\d+)?\n{", rf") {bounds}\1\n{{", text, count=1)
