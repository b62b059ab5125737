"""What EXPLAIN can tell of the tileir device: our few choices, and what the machine code shows."""

import contextlib
import re
from collections.abc import Iterator

from tilebasic.devices.cuda import sass
from tilebasic.devices.tileir.addressing import PointerLoad, PointerStore, ViewAccess
from tilebasic.devices.tileir.compiler import compile_kernel, prepare
from tilebasic.devices.tileir.tuning import choose_hints
from tilebasic.errors import Span, TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel


def notes(kernel: Kernel, arch: str) -> Iterator[tuple[Span | None, str]]:
    for op in prepare(kernel, arch).walk():
        match op:
            case ViewAccess(view):
                yield op.span, f"{view.array.name}: through a view"
            case PointerLoad(view, places) | PointerStore(view, places) if places.size > 1:
                yield (
                    op.span,
                    f"{view.array.name}: through a pointer for each lane",
                )
            case ops.Take():
                yield op.span, "these indices send the tile through global memory, which is slow"


def resources(kernel: Kernel, arch: str) -> Iterator[tuple[str, str]]:
    hints = choose_hints(prepare(kernel, arch))
    yield "hints", ", ".join(f"{name} = {x}" for name, x in hints.items())
    cubin = compile_kernel(kernel, arch)
    with contextlib.suppress(TileBasicError):  # the disassembler is an extra
        code = sass.disassemble(cubin)
        units = sorted(set(re.findall(r"\b[A-Z]+MMA\b", code)))
        yield "tensor cores", f"yes, by {' and '.join(units)}" if units else "no"
        yield "TMA", "yes" if re.search(r"\bUTMA(LDG|STG)", code) else "no"
        if re.search(r"\bSTL\b", code):
            yield "registers", "some values are kept in local memory: try smaller tiles"
