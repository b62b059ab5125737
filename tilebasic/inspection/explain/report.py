"""EXPLAIN: each line's shapes and types, and what the compiler decided."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from tilebasic.check import joins, names
from tilebasic.check.emitter import next_power_of_two
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.devices.cuda import sass
from tilebasic.devices.gpu.compiler import Compiled, compile_kernel
from tilebasic.devices.gpu.ops import Multiply
from tilebasic.devices.gpu.scheduled import Note
from tilebasic.devices.gpu.units import Unit
from tilebasic.errors import Source, Span, TileBasicError
from tilebasic.inspection.calls import (
    KernelCall,
    format_chosen,
    format_constant,
    format_grid,
    format_tiling,
)
from tilebasic.inspection.explain.compiling import GpuCall, for_gpu
from tilebasic.inspection.explain.decisions import (
    after_precomputing,
    decisions,
    serialised_multiplies,
)
from tilebasic.inspection.explain.listing import StageCode, listing
from tilebasic.inspection.explain.placement import placements
from tilebasic.inspection.recording import Recording, record
from tilebasic.ir.core import Shape
from tilebasic.ir.threads import OwnArray
from tilebasic.layout.core import Layout
from tilebasic.layout.nested import nest_like
from tilebasic.operations import masks
from tilebasic.render.document import Document, DocumentBlock, Drawable, Hanging
from tilebasic.runtime import tuning
from tilebasic.runtime.binding import Call, by_mode
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.variants import Variant
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NUMERIC,
    Array,
    dtype_of,
    format_shape,
    is_known,
    is_weak,
    shape_of,
)

_UNITS = {
    Unit.WGMMA: "yes, by wgmma: four warps at a time, straight from shared memory",
    Unit.MMA: "yes, by mma.sync: a warp at a time, from registers",
    Unit.FMA: "no, ordinary multiply-adds: see the line with MMA",
}


@dataclass(frozen=True)
class ExplainedLine:
    number: int
    text: str
    values: list[str]  # what it assigns and stores
    decisions: list[str]


@dataclass(frozen=True)
class Explanation(Drawable):
    """What EXPLAIN found for one launch."""

    kernel: str
    arch: str
    device: str
    lines: list[ExplainedLine]  # the kernel's, and then any of its FUNCTIONs' that have a decision
    resources: dict[str, str]
    layouts: Document = field(repr=False)
    _listing: Callable[[str], StageCode] = field(repr=False)

    def code(self, stage: str) -> StageCode:
        """Of "IR", "SCHEDULE", "LLVM", "PTX", "TILEIR" or "SASS"."""
        with deep_stack():
            return self._listing(str(stage).upper())

    def document(self) -> Document:
        blocks: list[DocumentBlock] = [""]
        for line in self.lines:
            indent = " " * (7 + len(line.text) - len(line.text.lstrip()))
            blocks.append(Hanging(f"{line.number:>3}  ", line.text, "strong"))
            blocks += (Hanging(f"{indent}| ", text, "value") for text in line.values)
            blocks += (Hanging(f"{indent}> ", text, "remark") for text in line.decisions)
        width = max(map(len, self.resources)) + 2
        blocks += ["", *(Hanging(name.ljust(width), x) for name, x in self.resources.items())]
        blocks += ["", self.layouts] if self.layouts.blocks else []
        return Document(f"{self.kernel}, compiled for {self.arch} ({self.device})", blocks)


def explain(gpu_call: GpuCall) -> Explanation:
    if gpu_call.is_tileir:
        return _explain_tileir(gpu_call)
    (kernel, precomputed), target = after_precomputing(gpu_call), gpu_call.target
    compiled = compile_kernel(kernel, target)
    layouts = Document(f"Where {kernel.name}'s tiles are", list(placements(compiled)), lines=11)
    notes, code = [*precomputed, *decisions(compiled)], None
    with contextlib.suppress(TileBasicError):  # the assembler is an extra
        code = sass.assemble(compiled.program.ptx, target.arch)
    notes += serialised_multiplies(compiled, code) if code else ()
    lines, resources = (
        _lines(gpu_call.bound, gpu_call.variant, notes),
        dict(_resources(gpu_call, compiled, code)),
    )
    stages = partial(listing, kernel, target)
    return Explanation(
        kernel.name, target.arch, gpu_call.description, lines, resources, layouts, stages
    )


def _explain_tileir(gpu_call: GpuCall) -> Explanation:
    from tilebasic.inspection.explain import tileir

    lowered, target = gpu_call.variant.lowered, gpu_call.target
    kernel, device = lowered.kernel, f"{gpu_call.description}, by Tile IR"
    notes = [Note(*note) for note in tileir.notes(kernel, target.arch)]
    lines = _lines(gpu_call.bound, gpu_call.variant, notes)
    resources = {"grid": format_grid(gpu_call.bound.grid(lowered))}
    resources |= {"CHOOSE": format_chosen(lowered.chosen)} if lowered.chosen else {}
    resources |= tileir.resources(kernel, target.arch)
    stages = partial(listing, kernel, target, is_tileir=True)
    return Explanation(kernel.name, target.arch, device, lines, resources, Document("", []), stages)


def explain_for_cpu(call: KernelCall, device: CpuDevice) -> Explanation:
    from tilebasic.inspection.explain.cpu import CpuDecisions

    bound = call.bind(device)
    variant = tuning.choose(bound, device)
    lowered, arch = variant.lowered, "cpu"
    decided = CpuDecisions(lowered.kernel, bound.scalars(lowered), device)
    lines = _lines(bound, variant, list(decided.notes()), rounds_extents=False)
    resources = {"grid": format_grid(bound.grid(lowered))}
    resources |= {"CHOOSE": format_chosen(lowered.chosen)} if lowered.chosen else {}
    resources |= decided.resources()

    def stages(stage: str) -> StageCode:
        gpu_call = for_gpu(call)
        return listing(gpu_call.variant.lowered.kernel, gpu_call.target, stage)

    name = lowered.kernel.name
    return Explanation(name, arch, device.description, lines, resources, Document("", []), stages)


def _lines(
    bound: Call, variant: Variant, notes: list[Note], rounds_extents: bool = True
) -> list[ExplainedLine]:
    node, kind = bound.variants.routine.node, partial(_kind, rounds_extents=rounds_extents)
    values: dict[tuple[Source, int], list[str]] = defaultdict(list)
    decided: dict[tuple[Source, int], dict[str, None]] = defaultdict(dict)

    def line_of(span: Span | None) -> tuple[Source, int]:
        return (span or node.span).source, (span or node.span).line

    values[line_of(node.span)] += _parameters(bound)
    recording = record(bound, variant)
    for statement in ast.statements(node.body):
        if statement in recording.outcomes:
            values[line_of(statement.span)] += _effects(statement, recording, bound, kind)
        elif not isinstance(statement, ast.Label):
            decided[line_of(statement.span)]["no code: a constant condition rules this out"] = None
    for span, text in notes:
        decided[line_of(span)][text] = None
    own = [(node.span.source, n) for n in range(node.span.line, node.span.end_line + 1)]
    return [
        ExplainedLine(n, file.line(n).expandtabs(4).rstrip(), values[file, n], [*decided[file, n]])
        for file, n in dict.fromkeys([*own, *decided])
    ]


def _parameters(bound: Call) -> Iterator[str]:
    for parameter in bound.variants.signature.parameters:
        name = parameter.name
        if array := bound.arrays.get(name.key):
            strides = f"strides {', '.join(map(str, array.strides))}"
            if array.nesting:
                strides = f"layout {Layout(array.nesting, nest_like(array.nesting, array.strides))}"
            yield f"{name.text}: {format_shape(by_mode(array).shape)} {array.dtype}, {strides}"
        else:
            is_fixed = parameter.is_const or parameter.is_array  # an optional one that is NONE
            when = "fixed at compile time" if is_fixed else "passed at each launch"
            yield f"{name.text} = {format_constant(bound.values[name.key])}, {when}"


def _effects(
    statement: ast.Statement, recording: Recording, bound: Call, kind: Callable[[Any], str]
) -> Iterator[str]:
    before, after, stores = recording.outcomes[statement]
    spellings = {n.key: n.text for n in ast.walk(statement) if isinstance(n, ast.Name)}
    is_compound = isinstance(statement, ast.For | ast.While | ast.If)
    for key in names.assigned(statement):
        old, new = joins.held(before.get(key)), joins.held(after.get(key))
        if isinstance(new, Array):
            if new is not old and not is_compound:
                yield f"{spellings[key]}: {_array(new, bound.arrays.get(key))}"
        elif not is_compound:
            yield f"{spellings[key]}: {kind(new)}{_absence(new, recording)}"
        elif joins.is_numeric(old) and joins.is_numeric(new) and kind(old) != kind(new):
            start = "after this" if isinstance(statement, ast.If) else "from the first iteration on"
            yield f"{spellings[key]}: {kind(new)} {start}"
    for place, value in () if is_compound else stores:
        yield f"{place.array.name} gets {kind(value)}"


def _array(array: Array, given: Any) -> str:
    if not array.tile:
        memory, kind = getattr(array, "memory", None), "a view of"
        if isinstance(memory, OwnArray):
            kind = "in shared memory," if memory.is_shared else "each thread's own"
        return f"{kind} {format_shape(array.shape)} {array.dtype}"
    is_given = given and len(given.shape) == len(array.shape)
    shape = given.shape if is_given else array.shape
    text = format_tiling(cast(Shape, shape), array.tile) if all(map(is_known, shape)) else ""
    text = (text or f"tiles of {format_shape(array.tile)}") + f" {array.dtype}"
    if array.pad_mode:
        text += f", padded by {array.pad_mode}"
    elif array.pad is not None and is_known(array.pad):
        text += f", padded with {format_constant(array.pad)}"
    return text


def _absence(value: Any, recording: Recording) -> str:
    """Which lanes the code allows to be absent, in some block and for some sizes."""
    present = recording.builder.present(value)
    if present is True:
        return ""
    shape, atoms = shape_of(value), masks.atoms(present)
    axes = sorted({str(axis + len(shape)) for atom in atoms for axis in atom.axes})
    where = f" along axis {' and '.join(axes)}" * bool(len(shape) > 1 and axes)
    return f"; lanes may be absent{where}" if shape else "; it may be absent"


def _kind(value: Any, rounds_extents: bool) -> str:
    if not isinstance(value, NUMERIC):
        return format_constant(value)
    shape, dtype = getattr(value, "shape", ()), dtype_of(value)
    if shape:
        rounded = tuple(map(next_power_of_two, shape)) if rounds_extents else shape
        extra = f", held as {format_shape(rounded)} with the rest masked" * (rounded != shape)
        return f"{format_shape(shape)} {dtype}{extra}"
    if is_known(value):
        return f"the constant {format_constant(value)}"
    return (
        f"a weak {'float' if dtype.is_float else 'integer'} scalar"
        if is_weak(value)
        else f"one {dtype}"
    )


def _resources(
    gpu_call: GpuCall, compiled: Compiled, code: sass.MachineCode | None
) -> Iterator[tuple[str, str]]:
    kernel, program, lowered = compiled.scheduled, compiled.program, gpu_call.variant.lowered
    grid = format_grid(gpu_call.bound.grid(lowered))
    if program.persistent:
        grid += "; persistent: each SM runs one after another"
    if program.cluster_axis is not None:
        grid += f"; pairs along axis {program.cluster_axis} can share loads as a cluster"
    yield "grid", grid
    if lowered.chosen:
        yield "CHOOSE", format_chosen(lowered.chosen)
    loaders = program.threads // 32 - kernel.warps
    roles = (
        f": {kernel.warps} compute, and the rest are the producer, which loads tiles"
        if loaders > 0
        else ""
    )
    yield "warps", f"{program.threads // 32} ({program.threads} threads) in a block{roles}"
    yield "shared memory", f"{program.shared_bytes:,} bytes of {kernel.target.shared_bytes:,}"
    if not lowered.kernel.threads:
        yield from _multiplying(compiled)
    if code:
        spills = f", and {plural(code.spilled_bytes, 'byte')} spill to memory: try smaller tiles"
        trade = ", until the consumer warps take the producer's" * ("setmaxnreg" in program.ptx)
        yield (
            "registers",
            f"{code.registers} for each thread{trade}" + spills * bool(code.spilled_bytes),
        )


def _multiplying(compiled: Compiled) -> Iterator[tuple[str, str]]:
    stages = compiled.scheduled.stages
    units = {op.unit: None for op in compiled.scheduled.walk() if isinstance(op, Multiply)}
    ahead = "tiles for later iterations load while this one runs"
    yield "stages", f"{stages}: {ahead if stages > 1 else 'no tile is loaded ahead'}"
    yield "tensor cores", "; ".join(map(_UNITS.__getitem__, units)) or "no: only MMA and @ use them"
