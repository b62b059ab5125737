"""The GPU compiler's passes, in order. Each takes the IR and gives it back, and may change it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tilebasic.devices.cuda.combiners import scalarise_combiners
from tilebasic.devices.cuda.counting import count_loops
from tilebasic.devices.cuda.masks import guard_masks
from tilebasic.devices.cuda.program import Program
from tilebasic.devices.cuda.rearranging import find_rearrangements
from tilebasic.devices.cuda.rounding import round_extents
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.emit.entry import Emitted, emit_kernel
from tilebasic.devices.gpu.nvptx import to_ptx
from tilebasic.devices.gpu.passes.advancing import advance_multiplies
from tilebasic.devices.gpu.passes.allocation import allocate_shared_memory
from tilebasic.devices.gpu.passes.arithmetic import cheapen_arithmetic
from tilebasic.devices.gpu.passes.assignment import assign_layouts
from tilebasic.devices.gpu.passes.block_order import choose_persistence, count_repeats, order_blocks
from tilebasic.devices.gpu.passes.boxes import find_boxes
from tilebasic.devices.gpu.passes.buffers import interleave_copies, place_buffers
from tilebasic.devices.gpu.passes.caching import choose_evictions
from tilebasic.devices.gpu.passes.engines import choose_engines
from tilebasic.devices.gpu.passes.expansion import expand_loops
from tilebasic.devices.gpu.passes.fetching import fetch_loads
from tilebasic.devices.gpu.passes.gathers import mask_gathers
from tilebasic.devices.gpu.passes.hoisting import hoist_invariants
from tilebasic.devices.gpu.passes.lagging import lag_multiplies
from tilebasic.devices.gpu.passes.merging import merge_blocks
from tilebasic.devices.gpu.passes.multiplies import count_warps, place_multiplies, widen_f8
from tilebasic.devices.gpu.passes.ordering import order_atomics, place_barriers
from tilebasic.devices.gpu.passes.packing import pack_arithmetic
from tilebasic.devices.gpu.passes.ping_pong import ping_pong
from tilebasic.devices.gpu.passes.specialisation import specialise_warps
from tilebasic.devices.gpu.passes.stages import assign_stages
from tilebasic.devices.gpu.passes.stepping import widen_stepped
from tilebasic.devices.gpu.passes.stores import store_by_tma
from tilebasic.devices.gpu.passes.tf32 import find_tf32
from tilebasic.devices.gpu.passes.waits import place_waits
from tilebasic.devices.gpu.passes.windows import find_windows
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.devices.gpu.threads.convergence import converge, launched_threads
from tilebasic.devices.gpu.threads.emit import emit_thread_kernel
from tilebasic.devices.gpu.threads.unrolling import unroll
from tilebasic.devices.numbering import number_reports
from tilebasic.ir.core import Kernel
from tilebasic.ir.passes import COMMON_PASSES
from tilebasic.ir.simplify import simplify
from tilebasic.ir.threads import WARP, require_shared, shared_offsets

Pass = Callable[[ScheduledKernel], Kernel]

PASSES: list[Pass] = [
    # On the tile IR.
    number_reports,
    scalarise_combiners,
    *COMMON_PASSES,
    count_loops,
    merge_blocks,
    find_windows,
    find_boxes,
    round_extents,  # from here on every extent is a power of two
    simplify,
    widen_stepped,
    hoist_invariants,
    mask_gathers,
    find_tf32,
    find_rearrangements,
    pack_arithmetic,
    cheapen_arithmetic,
    simplify,
    guard_masks,
    order_atomics,
    # What goes through shared memory, and who puts it there.
    count_warps,
    widen_f8,
    place_multiplies,
    fetch_loads,
    choose_engines,
    order_blocks,
    specialise_warps,  # from here on there may be two bodies
    assign_layouts,  # from here on every tile's type has a layout
    store_by_tma,
    # When it happens.
    assign_stages,
    expand_loops,
    place_buffers,
    interleave_copies,
    lag_multiplies,
    advance_multiplies,
    place_waits,
    place_barriers,
    ping_pong,
    choose_evictions,
    allocate_shared_memory,
    choose_persistence,
]


def fit_threads(kernel: ScheduledKernel) -> ScheduledKernel:
    """Counts a thread kernel's warps, and gives its SHARED arrays their offsets."""
    require_shared(kernel, kernel.target.shared_bytes, f"on {kernel.target.arch}")
    offsets, size = shared_offsets(kernel)
    warps = launched_threads(kernel) // WARP
    return replace(kernel, warps=warps, shared_arrays=offsets, shared_bytes=size)


THREAD_PASSES: list[Pass] = [
    fit_threads,
    number_reports,
    *COMMON_PASSES,
    unroll,
    simplify,
    converge,
]


@dataclass(frozen=True)
class Compiled:
    program: Program
    scheduled: ScheduledKernel
    emitted: Emitted


def run_passes(kernel: Kernel, target: Target) -> Iterator[tuple[str, ScheduledKernel]]:
    """Each pass's name, with the IR after it."""
    current: Kernel = ScheduledKernel.of(kernel, target)
    for each in THREAD_PASSES if kernel.threads else PASSES:
        assert isinstance(current, ScheduledKernel)
        current = each(current)
        assert isinstance(current, ScheduledKernel)
        yield each.__name__, current


def lower_kernel(kernel: Kernel, target: Target) -> ScheduledKernel:
    """Raises `DoesNotFit` if the kernel needs more shared memory than there is."""
    *_, (_, scheduled) = run_passes(kernel, target)
    return scheduled


def emit(kernel: ScheduledKernel) -> Emitted:
    return emit_thread_kernel(kernel) if kernel.threads else emit_kernel(kernel)


def compile_kernel(kernel: Kernel, target: Target) -> Compiled:
    return finish(lower_kernel(kernel, target))


def finish(scheduled: ScheduledKernel) -> Compiled:
    emitted = emit(scheduled)
    program = Program(
        ptx=to_ptx(emitted.llvm, scheduled.target, unroll=bool(scheduled.threads)),
        threads=emitted.threads,
        shared_bytes=emitted.shared_bytes,
        tensor_maps=tuple(scheduled.tensor_maps),
        persistent=scheduled.is_persistent,
        cluster_axis=scheduled.order.cluster_axis,
        uneven_axis=scheduled.order.uneven_axis,
        merged=scheduled.merged,
        repeats=count_repeats(scheduled),
    )
    return Compiled(program, scheduled, emitted)
