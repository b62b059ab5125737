"""What the GPU compiler made of each op, in words."""

import re
from collections.abc import Iterator

from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.cuda.sass import MachineCode
from tilebasic.devices.gpu import ops as gpu
from tilebasic.devices.gpu import patches
from tilebasic.devices.gpu.addressing import aligned_elements, contiguity, shape_of
from tilebasic.devices.gpu.compiler import Compiled
from tilebasic.devices.gpu.layouts import VECTOR_BYTES, RegisterLayout, axis_mask, union
from tilebasic.devices.gpu.precomputing.candidates import Candidates
from tilebasic.devices.gpu.precomputing.offers import choose
from tilebasic.devices.gpu.precomputing.splitting import name_of, split
from tilebasic.devices.gpu.scheduled import Note, ScheduledKernel
from tilebasic.devices.gpu.scratch import scratch_bytes
from tilebasic.inspection.explain.compiling import GpuCall
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op
from tilebasic.ir.facts import Facts
from tilebasic.semantics.formatting import plural

_SHORT_OF_REGISTERS = ("C7511", "C7512")


def after_precomputing(call: GpuCall) -> tuple[Kernel, list[Note]]:
    """The kernel that multiplies at this call's sizes, and what is made for it beforehand."""
    lowered = call.variant.lowered
    candidates = Candidates(lowered.kernel, call.target)
    chosen, notes = choose(candidates.offers, lowered.kernel, call.bound.scalars(lowered)), []
    for place, tiles in chosen.items():
        found = candidates.found[place]
        text = (
            f"{name_of(found)} is precomputed for all blocks by a kernel of its own, "
            f"into a workspace of {tiles * found.offer.tile_bytes:,} bytes"
        )
        notes.append(Note(found.span, text))
    picked = [candidates.found[place] for place in chosen]
    return split(candidates.kernel, picked).main if picked else lowered.kernel, notes


def decisions(compiled: Compiled) -> Iterator[Note]:
    """The compiler's own notes, and what its finished IR shows."""
    yield from compiled.scheduled.notes
    if (merged := compiled.scheduled.merged) > 1:
        text = f"{merged} neighbouring blocks run as one, to make longer rows"
        yield Note(compiled.scheduled.span, text)
    consumers, *producer = compiled.scheduled.roles
    facts = Facts.of(consumers)
    for op in consumers.walk():
        if text := _decision(op, consumers, facts):
            yield Note(op.span, text)
    for op in (op for role in producer for op in role.walk() if isinstance(op, gpu.Copy)):
        yield Note(op.span, f"{op.view.array.name} is loaded ahead by the producer's cp.async")


def serialised_multiplies(compiled: Compiled, code: MachineCode) -> Iterator[Note]:
    """`ptxas` says only that it has serialised `wgmma`, which it does to all of a kernel's."""
    for number in re.findall(r"\((C75\d\d)\).* serialized", "\n".join(code.warnings))[:1]:
        remedy = "use the product only after the last MMA that adds to it, outside any IF"
        if number in _SHORT_OF_REGISTERS or code.spilled_bytes:
            remedy = "it is short of registers, so make the tiles smaller"
        for op in filter(gpu.is_wgmma, compiled.scheduled.walk()):
            yield Note(op.span, f"ptxas has serialised wgmma ({number}), which is slow: {remedy}")


def _decision(op: Op, kernel: ScheduledKernel, facts: Facts) -> str:
    match op:
        case gpu.Copy():
            return f"{op.view.array.name} is copied to shared memory by the consumer threads"
        case gpu.StoreShared():
            return f"{op.source.name or 'an operand'} goes through shared memory, to be multiplied"
        case gpu.Barrier(orders_memory=True):
            return "the block's threads wait for each other here, to keep reads and writes in order"
        case ops.Load() | ops.Gather() if op.results and op.result.size > 1:
            return _access(op, "read", kernel.layout(op.result), facts)
        case gpu.Window():
            return _window(op, kernel.layout(op.results[0]), facts)
        case ops.Store() | ops.Scatter() if op.value.size > 1:
            return _access(op, "written", kernel.layout(op.value), facts)
        case gpu.Convert() if kernel.layout(op.source).threads != kernel.layout(op.result).threads:
            return f"{op.source.name or 'a tile'} moves between threads, into another layout"
        case Rearrange() | ops.Take() if scratch_bytes(op, kernel, set()):
            return f"{op.source.name or 'a tile'} is indexed through shared memory"
        case ops.Reduce() | ops.Scan():
            return _fold(op, kernel)
    return ""


def _access(op: ops.Access, verb: str, layout: RegisterLayout, facts: Facts) -> str:
    array, shape, run = op.view.array, shape_of(op), contiguity(op, facts)
    if run is None:
        reason = "its indices are not known to be contiguous"
        if isinstance(op, ops.Load | ops.Store):
            reason = "no axis of the tile has a stride of 1"
        return f"{array.name} is {verb} an element at a time, not coalesced, since {reason}"
    held = layout.run_in_registers(shape, run.axis)
    size = min(run.vector, held) * array.dtype.size
    text = f"{array.name} is {verb} {size} byte{'s' * (size > 1)} at a time by each thread"
    if size >= VECTOR_BYTES:
        return text
    if held < run.vector:
        reason = "each thread holds only that many contiguous bytes of this tile"
    elif run.vector == shape[run.axis]:
        reason = "the tile is no wider"
    elif array.alignment < VECTOR_BYTES:
        reason = f"the array does not start at a multiple of {VECTOR_BYTES} bytes"
    elif aligned_elements(op.view, run.view_axis, facts) == run.vector:
        reason = f"its rows are not known to start at multiples of {VECTOR_BYTES} bytes"
    else:
        reason = f"the tile is not known to start at a multiple of {VECTOR_BYTES} bytes"
    return f"{text}, not {VECTOR_BYTES}, since {reason}"


def _window(op: gpu.Window, layout: RegisterLayout, facts: Facts) -> str:
    array, pieces = op.view.array, patches.pieces(op, layout, facts)
    size = max(piece.length for piece in pieces) * array.dtype.size
    text = (
        f"{len(op.results)} reads of {array.name} share their elements: each thread gets "
        f"{len(op.results) << layout.registers.bit_count()} from {plural(len(pieces), 'load')} "
        f"of up to {plural(size, 'byte')}"
    )
    if patches.widest_vector(op, facts) > 1:
        return text
    return f"{text}. For vectors, make each row contiguous, and a multiple of {VECTOR_BYTES} bytes"


def _fold(op: ops.Reduce | ops.Scan, kernel: ScheduledKernel) -> str:
    tile, is_scan = op.args[0], isinstance(op, ops.Scan)
    axes = (op.axis,) if isinstance(op, ops.Scan) else op.axes
    layout, folded = kernel.layout(tile), union(axis_mask(tile.shape, axis) for axis in axes)
    steps = (
        (layout.registers, "within each thread's registers"),
        (union(layout.lanes), "across a warp by shuffles"),
        (union(layout.warps), "across warps through shared memory"),
    )
    route = ", then ".join(words for bits, words in steps if bits & folded)
    return route and f"the {'scan' if is_scan else 'reduction'} goes {route}"
