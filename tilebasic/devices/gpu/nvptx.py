"""LLVM IR to PTX."""

from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.emit.entry import TRIPLE
from tilebasic.devices.llvm import casts
from tilebasic.devices.llvm.passes import run_once
from tilebasic.errors import TileBasicError
from tilebasic.interrupts import uninterrupted


@cache
def _machine(arch: str, ptx_version: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(arch, f"+ptx{ptx_version}", opt=2)


@cache
def _libdevice() -> bytes:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError):
        message = "this kernel needs NVIDIA's maths library, libdevice, which is not installed"
        raise TileBasicError(message, hint="pip install cuda-pathfinder nvidia-nvvm") from None


def _undefined(module: Any) -> list[str]:
    declared = (function.name for function in module.functions if function.is_declaration)
    return [name for name in declared if not name.startswith("llvm.")]


def _link(module: llvm.ModuleRef, library: llvm.ModuleRef) -> None:
    library.triple, library.data_layout = TRIPLE, module.data_layout
    names = [function.name for function in library.functions if not function.is_declaration]
    module.link_in(library)
    for name in names:
        module.get_function(name).linkage = "internal"


@uninterrupted()  # llvmlite frees twice what LLVM has taken over, if stopped just then
def to_ptx(text: str, target: Target, unroll: bool = False) -> str:
    machine, context = _machine(target.arch, target.ptx_version), llvm.create_context()
    module = llvm.parse_assembly(text, context)
    module.data_layout = str(machine.target_data)
    module.verify()
    if wanted := [name for name in _undefined(module) if name.startswith("cast.")]:
        _link(module, llvm.parse_assembly(casts.library(wanted), context))
    if _undefined(module):
        _link(module, llvm.parse_bitcode(_libdevice(), context))
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Tiles are unrolled and vectorised already.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = unroll
    passes = llvm.create_pass_builder(machine, options)
    run_once(passes.getModulePassManager(), module, passes)
    if missing := _undefined(module):
        raise LookupError(f"the GPU has no function {missing[0]}")
    return str(machine.emit_assembly(module))
