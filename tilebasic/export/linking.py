"""Joins an export's modules into one object file, in which only two functions are public."""

from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.interrupts import uninterrupted


@uninterrupted()
def link(
    modules: Sequence[tuple[str, CpuTarget, str]], host: CpuTarget, public: Mapping[str, str]
) -> bytes:
    """Each module has its own processor, and a prefix for its names. `public` renames functions."""
    llvm.initialize_native_asmparser()  # for CPUID
    context, whole = llvm.create_context(), None
    for text, target, prefix in modules:
        # The launcher must run on any processor, to say that this one cannot run the kernels.
        own = f'#0 = {{ "target-cpu"="{target.cpu}" "target-features"="{target.features}"'
        optimised = str(jit.optimised(text.replace("#0 = {", own), target))
        module = llvm.parse_assembly(optimised, context)
        for value in (*module.functions, *module.global_variables):
            if prefix and not value.is_declaration:
                value.name = prefix + value.name
        if whole is None:
            whole = module
        else:
            whole.link_in(module)
    assert whole is not None
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.linkage == llvm.Linkage.external:
            value.name = f"tilebasic.{value.name}"
            value.linkage = "internal"
    for name, final in public.items():
        function = whole.get_function(f"tilebasic.{name}")
        function.name, function.linkage = final, "external"
    whole.verify()
    return bytes(jit.machine(host, jit=False).emit_object(whole))
