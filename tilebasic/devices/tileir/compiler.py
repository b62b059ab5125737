"""The passes that prepare a kernel for Tile IR, in order."""

import contextlib
from collections.abc import Callable

from tilebasic.devices.cuda.combiners import scalarise_combiners
from tilebasic.devices.cuda.counting import count_loops
from tilebasic.devices.cuda.masks import guard_masks
from tilebasic.devices.cuda.rearranging import find_rearrangements
from tilebasic.devices.cuda.rounding import round_extents
from tilebasic.devices.numbering import number_reports
from tilebasic.devices.tileir.addressing import choose_addressing
from tilebasic.devices.tileir.assembler import Rejected, assemble
from tilebasic.devices.tileir.expansion import expand
from tilebasic.devices.tileir.folds import unroll_folds
from tilebasic.devices.tileir.lowering import Bytecode, write_bytecode
from tilebasic.devices.tileir.scaled import keep_scaled_products
from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.ir.core import Kernel
from tilebasic.ir.passes import COMMON_PASSES
from tilebasic.ir.simplify import simplify

Pass = Callable[[Kernel], Kernel]

# These give ordinary IR, which any device could run.
PORTABLE_PASSES: list[Pass] = [
    scalarise_combiners,
    *COMMON_PASSES,
    count_loops,
    round_extents,  # from here on every extent is a power of two
    unroll_folds,
    simplify,
    expand,
    simplify,
]
_LAST_PASSES: list[Pass] = [choose_addressing, find_rearrangements, simplify, guard_masks]
_FIRST_WITH_SCALES = 100


def _capability(arch: str) -> int:
    return int(arch.strip("sm_a"))


def prepare(kernel: Kernel, arch: str) -> Kernel:
    if kernel.threads:
        raise TileBasicError(
            f"{kernel.name} is a thread kernel, and Tile IR has no threads",
            kernel.span,
            hint="run it on the gpu device",
        )
    keeping = [keep_scaled_products] * (_capability(arch) >= _FIRST_WITH_SCALES)
    for each in (number_reports, *keeping, *PORTABLE_PASSES, *_LAST_PASSES):
        kernel = each(kernel)
    return kernel


def to_bytecode(kernel: Kernel, arch: str, with_lines: bool = False) -> Bytecode:
    return write_bytecode(prepare(kernel, arch), _capability(arch), with_lines)


def compile_kernel(kernel: Kernel, arch: str) -> bytes:
    """A cubin. If the assembler refuses, the error is at the line that it blames."""
    with contextlib.suppress(Rejected):
        return assemble(to_bytecode(kernel, arch).data, arch)
    return assemble_with_lines(kernel, to_bytecode(kernel, arch, with_lines=True), arch)


def assemble_with_lines(kernel: Kernel, bytecode: Bytecode, arch: str) -> bytes:
    try:
        return assemble(bytecode.data, arch, with_lines=True)
    except Rejected as error:
        span = dict(enumerate(bytecode.places, 1)).get(error.line, kernel.span)
        hint = "try smaller tiles, or the gpu device"
        raise DoesNotFit(f"for {arch}, {error.message}", span, hint=hint) from None
