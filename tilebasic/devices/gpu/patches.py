"""Which part of a `Window` each thread holds, and which loads bring it.

A thread holds a patch: a vector along memory, in a few neighbouring rows. For a 5-point stencil
and a patch of 2 x 4, that takes four vectors and four single elements, in place of 40 loads:

        . v v v v .
        s v v v v s
        s v v v v s
        . v v v v .
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.addressing import aligned_elements, shape_of
from tilebasic.devices.gpu.layouts import LANE_BITS, RegisterLayout, axis_bits, log2
from tilebasic.devices.gpu.ops import Window
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Shape, View
from tilebasic.ir.facts import Facts

_SMALLEST, _USUAL = 4, 16  # elements of a patch
_MOST_BYTES = 512  # that a thread moves, without the halo
_LIGHT_BYTES = 24  # for each lane, with which a usual patch fits 128 registers
_MOST_WARPS = 16  # that can each have as many

Place = tuple[int, int]  # along an axis: a `Shift`'s function, and the position that it is given
Element = tuple[Place, ...]


class Piece(NamedTuple):
    """One load, of `length` neighbours from `first` on. Only `elements` are wanted of them."""

    first: int
    length: int
    elements: list[Element]


def bytes_per_lane(kernel: Kernel) -> int:
    """Of a kernel's tiles in memory. The reads of a window that overlap count once."""
    total = 0
    for op in kernel.walk():
        if isinstance(op, Window):
            apart = {tuple(shift.function for shift in shifts) for shifts in op.shifts}
            total += op.pad.dtype.size * len(apart)
        elif isinstance(op, ops.Access) and math.prod(shape_of(op)) > 1:
            total += op.view.array.dtype.size
    return total


def patch_size(kernel: Kernel, largest: int) -> int:
    """How many elements of its largest tile each of a stencil's threads holds."""
    fits = 1 << log2(max(_MOST_BYTES // bytes_per_lane(kernel), _SMALLEST))
    return max(min(fits, _USUAL), min(largest // (32 * _MOST_WARPS), 2 * _USUAL))


def wants_early_loads(kernel: ScheduledKernel) -> bool:
    """Whether it is a light stencil with no vectors, or with so large a block that an SM has few.

    Its loads must be in flight together, but `ptxas` saves registers by starting each just
    before its use.
    """
    windows = [op for op in kernel.body.ops if isinstance(op, Window)]
    if not windows or any(op.blocks for op in kernel.body.ops):
        return False
    facts = Facts.of(kernel)
    is_scalar = any(widest_vector(op, facts) == 1 for op in windows)
    return (is_scalar or kernel.warps >= _MOST_WARPS // 2) and bytes_per_lane(
        kernel
    ) <= _LIGHT_BYTES


def memory_axis(view: View, shape: Shape) -> int:
    """The axis that runs through neighbours in memory, or else the last."""
    pairs = enumerate(zip(view.strides, shape, strict=True))
    units = [axis for axis, (stride, n) in pairs if n > 1 and ops.constant_of(stride) == 1]
    return max(units, default=len(shape) - 1)


def widest_vector(op: Window, facts: Facts) -> int:
    """How many elements of a row are aligned together, and all inside the view or all outside."""
    view, axis = op.view, memory_axis(op.view, op.shape)
    if ops.constant_of(view.strides[axis]) != 1:
        return 1
    edge = facts.range(view.extents[axis]).divisor
    starts = max(shifts[axis].aligned for shifts in op.shifts)
    return min(aligned_elements(view, axis, facts), edge, starts, op.shape[axis])


def elements_of(op: Window, registers: int) -> Iterator[tuple[int, int, Element]]:
    """Each result's number with each of its registers, and the element that belongs there."""
    for register in layouts.subsets(registers):
        at = [layouts.coordinate(op.shape, axis, register) for axis in range(len(op.shape))]
        for tap, shifts in enumerate(op.shifts):
            pairs = zip(shifts, at, strict=True)
            yield tap, register, tuple((shift.function, shift.by + n) for shift, n in pairs)


def pieces(op: Window, layout: RegisterLayout, facts: Facts) -> list[Piece]:
    axis = memory_axis(op.view, op.shape)
    vector = min(widest_vector(op, facts), layout.run_in_registers(op.shape, axis))
    aligned = {shifts[axis].function: min(shifts[axis].aligned, vector) for shifts in op.shifts}
    runs: dict[Element, list[Element]] = defaultdict(list)
    for element in sorted({element for *_, element in elements_of(op, layout.registers)}):
        function, at = element[axis]
        along = function, at // aligned[function]
        runs[(*element[:axis], along, *element[axis + 1 :])].append(element)
    found = []
    for run in runs.values():
        (_, first), (_, last) = run[0][axis], run[-1][axis]
        length = 1 << (first ^ last).bit_length()
        found.append(Piece(first & -length, length, run))
    return found


def patch_layout(windows: Sequence[Window], vector: int, warps: int) -> RegisterLayout:
    """For windows of one shape. The patch grows along the axis that adds the fewest elements."""
    shape = windows[0].shape
    axis = memory_axis(windows[0].view, shape)
    along, size = axis_bits(shape, axis), math.prod(shape)
    count = max(log2(size) - LANE_BITS - log2(warps), 0)
    held = along[: min(log2(vector), count)]
    across = [axis_bits(shape, other) for other in reversed(range(len(shape))) if other != axis]

    def loaded(bits: list[int]) -> int:
        registers = layouts.union([*held, bits[0]])
        return sum(len({x for *_, x in elements_of(op, registers)}) for op in windows)

    while len(held) < count and any(across):
        held.append(min(filter(None, across), key=loaded).pop(0))
    free = [bit for bit in along if bit not in held] + [bit for bits in across for bit in bits]
    return layouts.spread(size, free, free, warps)
