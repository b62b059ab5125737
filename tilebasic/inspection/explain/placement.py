"""Which thread and register holds each element of a kernel's tiles."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from tilebasic.devices.gpu.compiler import Compiled
from tilebasic.devices.gpu.layouts import RegisterLayout, axis_bits, bits_of
from tilebasic.devices.gpu.ops import BulkStore, Window
from tilebasic.devices.gpu.scheduled import RegisterTile
from tilebasic.ir import ops
from tilebasic.ir.core import Shape, Value
from tilebasic.render.panels import Labels, Panel
from tilebasic.semantics.formatting import format_shape, plural

_MOST_LAYOUTS = 6
_MOST_NAMES = 6


def holders(layout: RegisterLayout, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each element in row-major order: the first thread that has it, and in which register."""
    index = np.arange(size)

    def gathered(bits: Sequence[int]) -> np.ndarray:
        return sum(((index & bit != 0) << at for at, bit in enumerate(bits)), index * 0)

    return gathered(layout.threads), gathered(bits_of(layout.registers))


def placements(compiled: Compiled) -> Iterator[list[Panel] | str]:
    """Rows of a picture: one for each layout of the tiles that are named, read or written."""
    groups: dict[tuple[Shape, RegisterLayout], dict[str, None]] = {}
    for name, value in _tiles(compiled):
        if isinstance(value.type, RegisterTile):
            shape = tuple(n for n in value.shape if n > 1)
            groups.setdefault((shape, value.type.layout), {})[name] = None
    largest = sorted(groups, key=lambda key: -math.prod(key[0]))[:_MOST_LAYOUTS]
    if groups:
        yield "Each cell is thread:register, t:r in the formulas. 32 threads make a warp."
    for (shape, layout), names in groups.items():
        if (shape, layout) in largest:
            listed = [*names][:_MOST_NAMES] + ["..."] * (len(names) > _MOST_NAMES)
            yield ""
            yield f"{', '.join(listed)}: {format_shape(shape)}. {_summary(shape, layout)}"
            yield from formulas(shape, layout)
            yield [_panel(shape, layout)]
    if len(groups) > len(largest):
        yield f"Smaller tiles have {plural(len(groups) - len(largest), 'more layout')}."


def _tiles(compiled: Compiled) -> Iterator[tuple[str, Value]]:
    for op in compiled.scheduled.walk():
        if isinstance(op, ops.Store | ops.Scatter | BulkStore):
            yield f"{op.view.array.name} as stored", op.value
        for value in op.results:
            if value.name:
                yield value.name, value
            elif isinstance(op, ops.Load | ops.Gather | Window):
                yield f"{op.view.array.name} as loaded", value


def _summary(shape: Shape, layout: RegisterLayout) -> str:
    each, copies = 1 << layout.registers.bit_count(), 1 << layout.copies.bit_count()
    text = f"Each thread holds {plural(each, 'element')}"
    runs = [
        (n, axis) for axis in range(len(shape)) if (n := layout.run_in_registers(shape, axis)) > 1
    ]
    for length, axis in runs[-1:]:
        text += f", in runs of {length}" + f" along axis {axis}" * (len(shape) > 1)
    return text + (
        f", and {copies} threads hold copies; the first is shown." if copies > 1 else "."
    )


def formulas(shape: Shape, layout: RegisterLayout) -> Iterator[str]:
    """For each axis, the coordinate of what thread t holds in register r, as a BASIC expression."""
    names = {1: ["index"], 2: ["row", "column"]}.get(len(shape))
    for axis in range(len(shape)):
        weights = {bit: 1 << at for at, bit in enumerate(axis_bits(shape, axis))}
        sources = {"t": layout.threads, "r": bits_of(layout.registers)}
        terms = sorted(
            term
            for name, bits in sources.items()
            for term in _terms(name, [weights.get(bit, 0) for bit in bits])
        )
        yield f"  {names[axis] if names else f'axis {axis}'} = {' + '.join(t for _, t in terms)}"


def _terms(name: str, weights: Sequence[int]) -> Iterator[tuple[int, str]]:
    """One for each run of bits whose weights double."""
    runs = groupby(enumerate(weights), lambda bit: bit[1] and bit[1] / (1 << bit[0]))
    for run in ([*bits] for ratio, bits in runs if ratio):
        (first, weight), end = run[0], run[-1][0] + 1
        text = name + f" \\ {1 << first}" * (first > 0)
        text += f" MOD {1 << len(run)}" * (end < len(weights))
        yield weight, text + f" * {weight}" * (weight > 1)


def _panel(shape: Shape, layout: RegisterLayout) -> Panel:
    size = math.prod(shape)
    threads, registers = holders(layout, size)
    flat = (size,) if len(shape) == 1 else (size // shape[-1], shape[-1])
    numbers = np.arange(size).reshape(flat)
    return Labels(
        "",
        numbers,
        threads.reshape(flat),
        lambda number: f"{threads[number]}:{registers[number]}",
    )
