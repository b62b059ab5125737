"""From LLVM text to machine code, and from machine code to something that can be called."""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilebasic.devices.cpu.protocol import LOOP_LABEL, VECTORISE
from tilebasic.devices.cpu.target import CpuTarget, host_target
from tilebasic.devices.llvm.passes import run_once
from tilebasic.interrupts import uninterrupted


@cache
def machine(target: CpuTarget, jit: bool = True) -> Any:
    if target.triple == host_target().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # On Windows, llvmlite then writes ELF in place of COFF, whose relocations its linker lacks.
    model = "jitdefault" if "windows" in target.triple else "small"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel=model, jit=jit
    )


def optimised(text: str, target: CpuTarget) -> Any:
    # A context of its own takes the module's constants with it when it goes.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(machine(target).target_data)
    module.verify()  # on a faulty module, LLVM's later stages end the process
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine(target), options)
    if text.startswith(VECTORISE):
        passes = builder.getModulePassManager()
    else:  # code on tiles is vectorised and unrolled already, so a few passes do all there is to do
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    run_once(passes, module, builder)
    return module


@uninterrupted()  # llvmlite frees twice what LLVM has taken over, if stopped just then
def object_code(text: str, target: CpuTarget) -> bytes:
    return bytes(machine(target).emit_object(optimised(text, target)))


@uninterrupted()
def assembly(text: str, target: CpuTarget) -> str:
    return str(machine(target).emit_assembly(optimised(text, target)))


@uninterrupted()
def vectorised_loops(text: str, target: CpuTarget) -> dict[int, int]:
    """The labels of the loops that LLVM vectorises, each with the lanes of its vectors."""
    code, widths = str(optimised(text, target)), dict[int, int]()
    labels = dict(re.findall(rf'^(!\d+) = !{{!"{LOOP_LABEL}(\d+)"}}', code, re.M))
    loops = dict(re.findall(r"^(!\d+) = distinct !{(.*)}", code, re.M))
    for block in code.split("\n\n"):
        if (end := re.search(r"!llvm.loop (!\d+)", block)) and (
            lanes := re.findall(r"<(\d+) x", block)
        ):
            for label in filter(None, map(labels.get, loops[end[1]].split(", "))):
                widths[int(label)] = max(widths.get(int(label), 0), min(map(int, lanes)))
    return widths


@uninterrupted()
def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> Any:
    """Gives each export's address by its name, and holds the code for as long as it lives.

    Unlike LLVM's older engine, this one raises an exception for a missing symbol.
    """
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        library.export_symbol(name)
    for name, address in (imports or {}).items():
        library.import_symbol(name, address)
    machine(host_target())
    # A linker never forgets a library, so each has its own, which it keeps alive.
    linker = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)
    return library.link(linker, "library")
