"""The scheduled IR as text."""

import re
from collections.abc import Callable, Iterator

from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir.core import Op
from tilebasic.ir.printer import format_kernel

_LAYOUT = re.compile(r"<(registers|bytes) \[[^>]*>")


def format_scheduled(kernel: ScheduledKernel, remark: Callable[[Op], str] = lambda op: "") -> str:
    """Layouts are long, so each is given a name at the top: #r0 in registers, and #s0 shared."""
    names: dict[str, str] = {}

    def name(found: re.Match[str]) -> str:
        return names.setdefault(found[0], f"#{'r' if found[1] == 'registers' else 's'}{len(names)}")

    more = {"producer": kernel.producer.body} if kernel.producer else {}
    first, _, rest = _LAYOUT.sub(name, format_kernel(kernel, remark, more)).partition("\n")
    legend = (f"layout {short} = {full[1:-1]}" for full, short in names.items())
    return "\n  ".join([first, *_decisions(kernel), *legend]) + "\n" + rest


def _decisions(kernel: ScheduledKernel) -> Iterator[str]:
    yield f"target {kernel.target.arch} warps={kernel.warps} shared_bytes={kernel.shared_bytes}"
    order = (f"{name}={value}" for name, value in vars(kernel.order).items())
    yield f"order {' '.join(order)} persistent={kernel.is_persistent}"
    if producer := kernel.producer:
        yield (
            f"producer warps={producer.warps} copying_warps={producer.copying_warps} "
            f"issuing_warps={producer.issuing_warps} "
            f"registers={producer.registers}"
        )
    for ring in kernel.rings:
        filler = "tma multicast" if ring.is_multicast else "tma" if ring.tma_bytes else "cp.async"
        yield f"{ring} {ring.stages}x{ring.slot_bytes} at {ring.offset} by {filler}"
    for place, spec in enumerate(kernel.tensor_maps):
        array = kernel.arrays[spec.array].name
        kind = spec.number_type or spec.dtype
        yield f"map{place} {array} {kind} box={spec.box} swizzle={spec.swizzle}"
