"""Which loads and stores TMA can do, and the tensor maps that describe them.

A tensor map is fixed at launch, but a view's start and end may be known only on the GPU. The start
then becomes one more axis of the map, in steps of 16 bytes. An axis whose end varies is given a
large fixed extent, and the box is placed to overhang that edge as far as the tile overhangs
the view: of 128 rows with 100 inside, the first is row `extent - 100`. A last axis takes that large
coordinate off the address again, by a stride that makes the address wrap around 2**64. The map's
own address must stay the array's, since TMA reads there for a box that is wholly outside.

That leaves no edge for the view's start, so a tile that turns out to begin before such a view is
loaded a row at a time. A stepped slice needs none of this, as TMA can step through the whole array.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tilebasic.devices.cuda.program import TensorMap
from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.addressing import contiguity, is_zero_bits
from tilebasic.devices.gpu.layouts import BANK_BYTES, VECTOR_BYTES, RegisterLayout, SharedLayout
from tilebasic.devices.gpu.ops import Boxes
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Shape, Value, with_item
from tilebasic.ir.evaluate import Formula, formula_of
from tilebasic.ir.facts import Facts

STORE_BOX_BYTES = 2048
STORE_BYTES_PER_WARP = 2 * STORE_BOX_BYTES
_MAX_AXES = 5
_MAX_BOX = 256
_MAX_STEP = 8
_STRIDE_LIMIT = 1 << 40  # bytes
_FAR = (1 << 64) // _STRIDE_LIMIT  # the coordinate of a varying view's last row
_MIN_STORED_ROW_BYTES = 32
_SWIZZLE_ROWS = 8
_START_BIAS = 1 << 30  # keeps the coordinate positive for a view that starts before its array does


class Declined(Exception):
    """Why TMA cannot do it, to follow "since"."""


class BoxShape(NamedTuple):
    extents: Shape  # one for each axis of the view
    axes: tuple[int, ...]  # those that the tensor map needs, in the order of shared memory
    swizzle: int
    by_rows: int | None = None  # an axis along which the tile may start before a varying view
    steps: Shape = ()


class Described(NamedTuple):
    boxes: Boxes
    corner: tuple[Value, ...]
    extents: tuple[Value, ...]


class Describer:
    """Each method takes a box of global memory as the `Load` that would read it."""

    def __init__(self, kernel: ScheduledKernel, facts: Facts) -> None:
        self.kernel, self.facts = kernel, facts

    def load_box(self, load: ops.Load, layout: SharedLayout) -> BoxShape:
        """The largest box that TMA lays out as `layout` does."""
        if not is_zero_bits(load.pad):
            raise Declined("TMA can pad only with zeros")
        load, steps = self.as_mapped(OpBuilder(), load)
        axes, shape, size = self.axes(load), load.shape, layout.element_bytes
        is_swizzled = any(image.bit_count() > 1 for image in layout.offsets)
        box, used, bits = [1] * len(shape), [axes[0]], []
        for bit in sorted(layouts.bits_of(math.prod(shape) - 1), key=layout.offset):
            axis = next(axis for axis in axes if bit & layouts.axis_mask(shape, axis))
            most = (
                BANK_BYTES // size if is_swizzled and axis == axes[0] else _MAX_BOX // steps[axis]
            )
            follows = bit == box[axis] * layouts.axis_step(shape, axis) and axis not in used[:-1]
            if not follows or 2 * box[axis] > most:
                break
            box[axis] *= 2
            used += [axis] * (axis != used[-1])
            bits.append(bit)
        width = box[axes[0]] * size
        expected = layouts.packed(bits, size, width * is_swizzled)
        least = _SWIZZLE_ROWS * width if is_swizzled else BANK_BYTES
        is_enough = tuple(box) == shape or size << len(bits) >= least
        if not is_enough or any(expected.offset(bit) != layout.offset(bit) for bit in bits):
            raise Declined("TMA needs a tile of at least 8 rows that lie along memory")
        if width < VECTOR_BYTES:
            raise Declined("the tile is needed in an order other than that of memory")
        if used != [axis for axis in axes if axis in used]:
            axes = tuple(dict.fromkeys([*used, *axes]))
        ragged = [axis for axis in self._ragged(load, axes) if shape[axis] > 1]
        early = [axis for axis in ragged if self.facts.range(load.origin[axis]).low < 0]
        has_rows = used[1:] == early and width == BANK_BYTES and box[used[-1]] == shape[used[-1]]
        if early and not (has_rows and is_swizzled):
            raise Declined("the view may start before the array")
        return BoxShape(tuple(box), axes, width * is_swizzled, early[0] if early else None, steps)

    def store_box(self, load: ops.Load, layout: RegisterLayout) -> BoxShape:
        """A box that one warp holds all of. The tile must not start before the view."""
        axes, shape, size = self.axes(load), load.shape, load.view.array.dtype.size
        if not self.facts.divides(VECTOR_BYTES // size, load.view.extents[axes[0]]):
            raise Declined("its rows are not a multiple of 16 bytes long")
        in_warp, box = layout.with_registers(layouts.union(layout.lanes)), [1] * len(shape)
        for axis in axes:
            room = (BANK_BYTES if axis == axes[0] else STORE_BOX_BYTES) // size // math.prod(box)
            box[axis] = min(in_warp.run_in_registers(shape, axis), room)
        width = box[axes[0]] * size
        has_lanes = all(layout.mapped(layouts.shrinking(shape, tuple(box))).lanes)
        has_rows = math.prod(box) >= _SWIZZLE_ROWS * box[axes[0]]
        if not (has_lanes and has_rows and width >= _MIN_STORED_ROW_BYTES):
            raise Declined("no warp holds a whole box of it")
        return BoxShape(tuple(box), axes, width)

    def axes(self, load: ops.Load) -> tuple[int, ...]:
        """The axes of the view that the tensor map needs, the one along memory first."""
        load, _ = self.as_mapped(OpBuilder(), load)
        view, facts, run = load.view, self.facts, contiguity(load, self.facts)
        vector = VECTOR_BYTES // view.array.dtype.size
        if not run:
            raise Declined("no axis of the tile has a stride of 1")
        if run.vector < vector:
            raise Declined("the tile's rows do not start and end at multiples of 16 bytes")
        bounds = zip(view.extents, load.origin, load.shape, strict=True)
        trivial = [(ops.constant_of(n), ops.constant_of(at), m) == (1, 0, 1) for n, at, m in bounds]
        others = [at for at in reversed(range(len(trivial))) if at != run.axis and not trivial[at]]
        axes, strides = (run.axis, *others), [view.strides[axis] for axis in others]
        if any(formula_of(self.kernel, stride) is None for stride in strides):
            raise Declined("a stride changes from tile to tile")
        if any(facts.range(stride).low < 0 for stride in strides):
            raise Declined("a stride is negative")
        ragged = self._ragged(load, axes)
        reach = sum(facts.range(stride).high for stride in strides) * view.array.dtype.size
        fixed = (view.extents[axis] for axis in axes if axis not in ragged)
        if reach >= _STRIDE_LIMIT // 2 or not facts.fits_32_bits(*fixed):
            raise Declined("a size or stride may be too large")
        if not all(facts.divides(vector, stride) for stride in strides):
            raise Declined("a stride is not a multiple of 16 bytes")
        if len(axes) > (most := _MAX_AXES - 2 * self._moves(load, axes)):
            raise Declined(f"TMA takes at most {most} axes of such a view")
        if self._moves(load, axes):
            if not self.kernel.target.has_unbounded_tma:
                raise Declined("the view's bounds change from tile to tile")
            if not view.array.small or vector < 4:
                raise Declined("the view's start may need more than 31 bits")
            if run.axis in ragged and not facts.divides(vector, view.extents[run.axis]):
                raise Declined("the view's rows may not end at multiples of 16 bytes")
        return axes

    def as_mapped(self, b: OpBuilder, load: ops.Load) -> tuple[ops.Load, Shape]:
        """The same elements in the view that suits a tensor map best, and their steps in it."""
        every, run = tuple(range(len(load.shape))), contiguity(load, self.facts)
        steps = (1,) * len(every)
        if not (run and self._moves(load, every)):
            return load, steps
        if load.stepped and max(load.stepped[2]) <= _MAX_STEP and load.stepped[2][run.axis] == 1:
            whole = ops.Load(*load.stepped[:2], load.shape, load.pad)
            if not self._moves(whole, every):
                return whole, load.stepped[2]
        long = [axis for axis in every if load.shape[axis] > 1 and axis != run.axis]
        if len(every) <= _MAX_AXES - 2 or not long:
            return load, steps
        # Such a map has few axes to spare, so those of one element become a part of its start.
        view, origin = load.view, load.origin
        for axis in (axis for axis in every if load.shape[axis] == 1):
            at, extent, extents = origin[axis], view.extents[axis], view.extents
            if ops.constant_of(extent) == 1 and ops.constant_of(at) == 0:
                continue
            if self.facts.range(at).low < 0 or not self.facts.at_most(at, extent, 1):
                is_inside = b.map("and", b.map("le", 0, at), b.map("lt", at, extent))
                at, rows = (b.map("select", is_inside, x, 0) for x in (at, extents[long[-1]]))
                extents = with_item(extents, long[-1], rows)
            offset = b.map("add", view.offset, b.map("mul", at, view.strides[axis]))
            view = replace(view, offset=offset, extents=with_item(extents, axis, b.constant(1)))
            origin = with_item(origin, axis, b.constant(0))
        return ops.Load(view, origin, load.shape, load.pad), steps

    def _ragged(self, load: ops.Load, axes: tuple[int, ...]) -> list[int]:
        return [axis for axis in axes if formula_of(self.kernel, load.view.extents[axis]) is None]

    def _moves(self, load: ops.Load, axes: tuple[int, ...]) -> bool:
        return bool(self._ragged(load, axes)) or formula_of(self.kernel, load.view.offset) is None

    def describe(self, b: OpBuilder, load: ops.Load, box: BoxShape, number_type: str) -> Described:
        """Adds a tensor map, and works out the coordinates in it of a load from `as_mapped`."""
        steps = box.steps or (1,) * len(load.shape)
        view, dtype = load.view, load.view.array.dtype
        corner, extents, strides = (
            [values[axis] for axis in box.axes]
            for values in (load.origin, view.extents, view.strides)
        )
        offset, lengths = view.offset, [box.extents[axis] for axis in box.axes]
        gaps = tuple(steps[axis] for axis in box.axes) if max(steps) > 1 else ()
        if self._moves(load, box.axes):
            step = VECTOR_BYTES // dtype.size
            start, offset = view.offset, b.constant(0)
            back = b.constant((_STRIDE_LIMIT - _START_BIAS * VECTOR_BYTES // _FAR) // dtype.size)
            for axis in self._ragged(load, box.axes):
                at = box.axes.index(axis)
                inside = _count_inside(b, corner[at], extents[at], load.shape[axis])
                edge = _FAR + (at > 0)  # along memory, it must be a multiple of 16 bytes
                last = b.map("add", b.map("add", corner[at], inside), _FAR - edge)
                start = b.map("add", start, b.map("mul", last, strides[at]))
                corner[at], extents[at] = b.map("sub", edge, inside), b.constant(edge)
                if at:
                    back = b.map("sub", back, strides[at])
                else:  # a stride of 1 is too fine for the last axis to take back
                    start = b.map("sub", start, _FAR)
            start = b.map("add", b.map("shr", start, layouts.log2(step)), _START_BIAS)
            corner += [start, b.constant(_FAR)]
            extents += [b.constant((1 << 31) - 1), b.constant(_FAR + 1)]
            strides += [b.constant(step), back]
            lengths += [1, 1]
        tensor_map = TensorMap(
            array=self.kernel.arrays.index(view.array),
            dtype=dtype,
            offset=self._formula(offset),
            extents=tuple(map(self._formula, extents)),
            strides=tuple(map(self._formula, strides[1:])),
            box=tuple(lengths),
            swizzle=box.swizzle,
            number_type=number_type,
            prefetches=self.kernel.target.tma_prefetches,
            steps=gaps,
        )
        maps = self.kernel.tensor_maps
        maps += [tensor_map] * (tensor_map not in maps)
        boxes = Boxes(maps.index(tensor_map), box.axes, load.shape, box.extents, steps)
        return Described(boxes, tuple(corner), tuple(extents))

    def _formula(self, value: Value) -> Formula:
        formula = formula_of(self.kernel, value)
        assert formula is not None
        return formula


def _count_inside(b: OpBuilder, origin: Value, extent: Value, length: int) -> Value:
    """How many of a tile's rows are in the view, or 0 if its first is not."""
    starts_inside = b.map("and", b.map("le", 0, origin), b.map("lt", origin, extent))
    count = b.map("select", starts_inside, b.map("sub", extent, origin), 0)
    return b.map("min", count, length)


def box_layout(shape: Shape, box: BoxShape, element_bytes: int) -> SharedLayout:
    """Where each element of a tile is in its own box."""
    order = [bit for axis in box.axes for bit in layouts.axis_bits(box.extents, axis)]
    layout = layouts.packed(order, element_bytes, box.swizzle)
    return layout.through(layouts.shrinking(shape, box.extents))


def in_halves(box: BoxShape, shape: Shape) -> BoxShape | None:
    """A box of which the tile has an even number, if there is one."""
    if box.by_rows is not None:
        return None
    if box.extents != shape:
        return box
    if not box.swizzle or math.prod(shape) < 2 * _SWIZZLE_ROWS * shape[box.axes[0]]:
        return None
    last = next(axis for axis in reversed(box.axes) if shape[axis] > 1)
    return box._replace(extents=tuple(n >> (axis == last) for axis, n in enumerate(shape)))
