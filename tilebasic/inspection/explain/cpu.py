"""What the cpu compiler decided: what is vectorised, copied, gathered or checked, and why."""

import math
from collections.abc import Collection, Iterator, Sequence

from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.axes import SHORTEST_ROW, lane_axis
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.devices.cpu.emit import emit_plan, loops_to_vectorise
from tilebasic.devices.cpu.executable import with_packed_pixels
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.loop_splitting import is_in_order
from tilebasic.devices.cpu.ops import InteriorFor, Merged, RowGather, Shuffle, SteppedGather
from tilebasic.devices.cpu.passes import prepare
from tilebasic.devices.cpu.pixels import pixel_strides
from tilebasic.devices.cpu.totals import views_to_defer
from tilebasic.devices.gpu.scheduled import Note
from tilebasic.inspection.units import format_bytes
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Number, Op, Value
from tilebasic.ir.passes import optimise
from tilebasic.semantics.formatting import plural


class CpuDecisions:
    def __init__(self, lowered: Kernel, scalars: Sequence[Number], device: CpuDevice) -> None:
        kernel, self._device = optimise(lowered), device
        strides = pixel_strides(kernel)
        if strides and all(scalars[at] == stride for at, stride in strides.items()):
            kernel = with_packed_pixels(kernel, strides)
        self._plan: FusionPlan = prepare(kernel)
        self._module = emit_plan(self._plan, device.target)
        loops = loops_to_vectorise(self._plan.kernel)
        widths = jit.vectorised_loops(self._module.text, device.target) if loops else {}
        self._widths: dict[Op, int] = {loops[number]: n for number, n in widths.items()}
        kept = {op.span for op in self._plan.kernel.walk() if isinstance(op, ops.For)}
        self._unrolled = {op.span for op in lowered.walk() if isinstance(op, ops.For)} - kept

    def resources(self) -> Iterator[tuple[str, str]]:
        device, target = self._device, self._device.target
        yield "threads", f"{device.processors}, of which a small launch uses one"
        yield "vectors", f"{target.vectors}: {target.lanes(4)} F32, or {target.lanes(1)} U8"
        yield "scratch", f"up to {format_bytes(self._module.scratch_bytes)} for each thread"
        yield "on a GPU", "EXPLAIN GPU describes the code that it would run"

    def notes(self) -> Iterator[Note]:
        yield from (Note(span, "unrolled: this leaves no loop") for span in self._unrolled)
        yield from self._notes_on(self._plan.kernel.body, None)

    def _notes_on(self, block: Block, loop: Op | None) -> Iterator[Note]:
        split = _split_loops(block.walk())
        for op in block.ops:
            if isinstance(op, ops.For) and not isinstance(op, InteriorFor) and op.span in split:
                continue  # it runs only at the ends
            yield from (Note(op.span, text) for text in self._texts(op, loop))
            for inner in op.blocks if isinstance(op, ops.CONTROL) else ():
                if isinstance(op, ops.If) and op.span in split and inner is op.otherwise:
                    continue
                yield from self._notes_on(inner, loop if isinstance(op, ops.If) else op)

    def _texts(self, op: Op, loop: Op | None) -> Iterator[str]:
        plan = self._plan
        match op:
            case ops.Load() | RowGather():
                yield self._load(op)
            case ops.Store():
                yield from self._store(op)
            case SteppedGather(view):
                yield f"{view.array.name} is read as vectors with step {op.step}, after a test"
            case ops.Gather(view) if op.result.shape:
                yield (
                    f"{view.array.name} is gathered: each lane is tested and loaded by itself, "
                    "unless a vector's indices turn out to step by 1. It is read as vectors if "
                    "one subscript steps by 1 along a row, and the others stay the same along it"
                )
                if view.strides and ops.constant_of(view.strides[-1]) != 1:
                    yield "the stride of its last axis is not 1, so pass a row-major copy too"
            case ops.Scatter(view) if op.value.shape:
                yield (
                    f"{view.array.name} is scattered, a lane at a time unless a vector's indices "
                    "turn out to step by 1. A tile or a slice is written as vectors"
                )
            case ops.Atomic(view) if view in views_to_defer(plan):
                yield (
                    f"each thread totals its updates of {view.array.name} with no locks, and adds "
                    "them in at the end, unless they are few or the array is over 2 MB"
                )
            case ops.Atomic(view) if any(operand.size > 1 for operand in op.operands):
                yield f"{view.array.name} is updated a lane at a time. Reduce the tile first"
            case ops.Check():
                yield from _check(op, loop)
            case InteriorFor():
                yield self._loop(op)
            case ops.Mma():
                yield "MMA is vectorised, with a patch of the result in registers"
            case ops.For() if op in plan.windows:
                yield "the whole loop runs on a few vectors at a time, which stay in registers"
            case ops.Reduce() if op in plan.row_nests:
                others = self._others(op) and f", with {self._others(op)}"
                yield f"vectorised: one loop does the arithmetic and folds it{others}"
            case ops.Reduce() | ops.Scan():
                yield from _short_rows(op.args[0], "the fold is")
            case Shuffle():
                yield "lanes change places in registers"
            case ops.Take(source) if op.result.shape:
                yield f"lanes are picked from {source.name or 'a tile'} in memory"
            case ops.Permute() if op.result in plan.crossed:
                yield "a tile is transposed, since its axes lie the other way in memory"
            case ops.Map("mod", (x, _)) if x.shape and x.dtype.is_float:
                if not self._device.target.has_fma:
                    yield f"MOD of {x.dtype} goes one lane at a time, since this CPU has no FMA"
        if isinstance(op, Merged):
            count = math.prod(step.most for step in op.steps)
            yield f"up to {count:,} neighbouring blocks run as one, to make longer rows"
        if isinstance(op, ops.Map | ops.Cast) and _is_kept(op.result, plan):
            yield f"{op.result.name} is computed in vectors by a loop of its own, into scratch"

    def _load(self, op: ops.Load | RowGather) -> str:
        name, plan = op.view.array.name, self._plan
        if any(op.result in window.tiles for window in plan.windows.values()):
            return (
                f"{name} is read in place as vectors, with a test of its edges in each iteration. "
                "A small window whose size is a constant needs none"
            )
        if op.result in plan.fused:
            return f"{name} is read in place as vectors, with no copy or test even at an edge"
        if isinstance(op, RowGather):
            return f"{name}'s rows are copied to scratch as vectors, since they are read again"
        if not _has_neighbours(op, op.result):
            return f"{name} is copied an element at a time. {_ALONG_MEMORY}"
        if not plan.is_unchanged_while_read(op):
            return f"{name} is copied to scratch, since the kernel may write the same memory first"
        axes = zip(op.origin, op.view.extents, op.shape, strict=True)
        if all(n == 1 or _fits(plan, origin, extent, n) for origin, extent, n in axes):
            return f"{name} is read in place as vectors"
        return (
            f"{name} is read in place as vectors, but a tile that overhangs is copied first. "
            "None does if the tile divides the array"
        )

    def _store(self, op: ops.Store) -> Iterator[str]:
        name = op.view.array.name
        if not _has_neighbours(op, op.value):
            yield f"{name} is copied out an element at a time. {_ALONG_MEMORY}"
        elif short := list(_short_rows(op.value, f"{name} is")):
            yield from short
        elif others := self._others(op):
            yield f"vectorised: one loop does the arithmetic for this and {others}"
        else:
            yield f"vectorised: one loop does the arithmetic and writes {name}"

    def _others(self, op: Op) -> str:
        """What else its loop computes."""
        others = [x for x in self._plan.members(op) if x is not op]
        folds = sum(isinstance(x, ops.Reduce) for x in others)
        counts = {"write": len(others) - folds, "fold": folds}
        own = "fold" if isinstance(op, ops.Reduce) else "write"
        return " and ".join(plural(n, "other " * (x == own) + x) for x, n in counts.items() if n)

    def _loop(self, op: InteriorFor) -> str:
        checks = "subscripts that follow the counter are checked once, before the loop"
        if op in self._widths:
            return f"vectorised, {self._widths[op]} iterations at a time; {checks}"
        body = list(op.body.walk())
        if is_in_order(op):
            why = "it updates a float in order. SUM of a tile may reorder, and is vectorised"
        elif any(isinstance(inner, ops.Check | ops.Print | ops.Atomic) for inner in body):
            why = "each iteration has a check, a PRINT or an atomic"
        else:
            why = "an iteration may read what an earlier one wrote, or its elements lie apart"
        return f"not vectorised: {why}; {checks}"


_ALONG_MEMORY = "To move it as vectors, make the tile long on the axis whose stride is 1"


def _split_loops(body: Iterator[Op]) -> Collection[object]:
    return {op.span for op in body if isinstance(op, InteriorFor)}


def _is_kept(value: Value, plan: FusionPlan) -> bool:
    return bool(value.name) and value.size >= 64 and value not in plan.fused


def _has_neighbours(op: ops.Load | ops.Store, tile: Value) -> bool:
    return tile.size == 1 or ops.constant_of(op.view.strides[lane_axis(tile.shape)]) == 1


def _fits(plan: FusionPlan, origin: Value, extent: Value, length: int) -> bool:
    return plan.facts.range(origin).low >= 0 and plan.facts.at_most(origin, extent, length)


def _short_rows(tile: Value, subject: str) -> Iterator[str]:
    if (length := tile.shape[lane_axis(tile.shape)]) < SHORTEST_ROW:
        lanes = plural(length, "lane")
        yield f"{subject} done in vectors of only {lanes}. Make the tile's last axis longer"


def _is_uniform(condition: Value) -> bool:
    """In the lanes that are present."""
    match condition.op:
        case ops.Broadcast(source):
            return not source.shape
        case ops.Map("select", (_, present, absent)):
            return _is_uniform(present) and _is_uniform(absent)
    return not condition.shape


def _check(op: ops.Check, loop: Op | None) -> Iterator[str]:
    is_subscript = str(op.message[0]).startswith("Subscript")
    what = "a subscript is" if is_subscript else "a condition is"
    if not _is_uniform(op.condition):
        cure = ". A CLAMP or a MOD to the array's size, or a PAD, needs no check" * is_subscript
        yield f"{what} checked in every lane{cure}"
    elif loop:
        why = ", since it does not simply follow the counter" * isinstance(loop, InteriorFor)
        yield f"{what} checked in every iteration{why}"
