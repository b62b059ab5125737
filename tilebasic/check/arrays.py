"""Arrays and views inside a kernel. Numbers here are `int`s or I64 scalars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

from tilebasic.errors import TileBasicError
from tilebasic.ir import core
from tilebasic.ir.core import Shape, Value
from tilebasic.layout.nested import Modes, size
from tilebasic.operations.builder import Builder
from tilebasic.operations.stencils import brought_inside, may_overhang
from tilebasic.operations.tensors import fine_indices
from tilebasic.semantics.dtypes import F64
from tilebasic.values.core import Array, Data, Extent, Index, Numeric, Place, Range, is_known


class ViewAxis(NamedTuple):
    """An axis of an `ir.View`. The array's index 0 is the view's index `origin`."""

    extent: Extent
    stride: Extent
    origin: Extent = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelArray(Array):
    memory: core.ArrayMemory
    overhangs: bool = False  # some of it may lie outside the array that it was cut from
    load_all: Callable[[Data | None], Data] | None = None  # a better way to read it, given the pad


@dataclass(frozen=True, kw_only=True, eq=False)
class Strided(KernelArray):
    """An axis that was indexed by one element stays in `axes`, with that index as its origin.

    That keeps the offset, extents and strides the same for every block, as TMA needs.
    """

    offset: Extent
    axes: tuple[ViewAxis, ...]
    order: tuple[int, ...]  # which of `axes` each of the array's own is


@dataclass(frozen=True, kw_only=True, eq=False)
class Mapped(KernelArray):
    """A view that strides cannot describe. It is read by gathers."""

    base: KernelArray
    locate: Callable[[Sequence[Index]], list[Index]]  # from its indices to the base's


def mapped(
    base: KernelArray, shape: tuple[Extent, ...], locate: Callable[[Sequence[Index]], list[Index]]
) -> Mapped:
    return Mapped(
        dtype=base.dtype,
        shape=shape,
        name=base.name,
        pad=base.pad,
        pad_mode=base.pad_mode,
        readonly=base.readonly,
        memory=base.memory,
        base=base,
        locate=locate,
    )


def addresses(
    b: Builder, array: KernelArray, indices: Sequence[Index], is_read: bool = False
) -> tuple[Strided, list[Index]]:
    """The strided array underneath, and an index for each of its `axes`."""
    inside: Numeric = True
    while True:
        tested = indices
        if is_read and array.pad_mode:  # then only an empty array has lanes outside it
            indices, tested = brought_inside(b, array, indices), [0] * len(indices)
        if not isinstance(array, Mapped):
            break
        inside = b.all(inside, *map(b.within, tested, array.shape))
        indices, array = array.locate(indices), array.base
    assert isinstance(array, Strided)
    if inside is not True:
        indices = [b.index("select", cast(Index, inside), indices[0], -1), *indices[1:]]
    found: list[Index] = [axis.origin for axis in array.axes]
    for at, index in zip(array.order, indices, strict=True):
        found[at] = b.index("add", found[at], index)
    return array, found


def select(b: Builder, place: Place, own_edges: bool) -> Strided:
    """The slice of a strided array. Without edges of its own, it can only be used as one box."""
    array = place.array
    assert isinstance(array, Strided)
    offset, axes, order = array.offset, list(array.axes), []
    for at, x, extent in zip(array.order, place.subscripts, array.shape, strict=True):
        if not isinstance(x, Range):
            axes[at] = axes[at]._replace(origin=b.index("add", axes[at].origin, cast(Extent, x)))
            continue
        order.append(at)
        is_unit = is_known(x.step) and x.step == 1
        if is_unit and (not own_edges or x == Range(0, extent)):
            axes[at] = axes[at]._replace(origin=b.index("add", axes[at].origin, x.start))
        else:
            axes[at], skipped = _restrict(b, axes[at], x)
            offset = b.index("add", offset, skipped)
    return replace(
        array,
        shape=tuple(part.length for part in place.ranges),
        tile=None,
        overhangs=array.overhangs or array.pad is not None,
        load_all=None,
        offset=offset,
        axes=tuple(axes),
        order=tuple(order),
    )


def _restrict(b: Builder, axis: ViewAxis, part: Range[Extent]) -> tuple[ViewAxis, Extent]:
    """The axis of just those indices that are in both, and the offset of the first of them."""
    start = b.index("add", axis.origin, part.start)
    rises = b.index("lt", 0, part.step)
    pace = b.index("max", b.index("abs", part.step), 1)
    from_end = b.index("sub", b.index("sub", axis.extent, 1), start)
    lead = _choose(b, rises, start, from_end)  # how far in from the end at which it enters
    first = b.index("max", b.index("neg", b.index("floordiv", lead, pace)), 0)
    fitting = b.index("neg", b.index("floordiv", b.index("sub", lead, axis.extent), pace))
    count = b.index("max", b.index("sub", b.index("min", fitting, part.length), first), 0)
    at = b.index("add", start, b.index("mul", first, part.step))
    count = _choose(b, b.within(at, axis.extent), count, 0)  # whatever has overflowed above
    stride = b.index("mul", axis.stride, part.step)
    return ViewAxis(count, stride, b.index("neg", first)), b.index("mul", at, axis.stride)


def _choose(b: Builder, condition: Numeric, x: Extent, y: Extent) -> Extent:
    if is_known(condition):
        return x if condition else y
    return b.index("select", cast(Value, condition), x, y)


def sliced(b: Builder, place: Place) -> KernelArray:
    array = place.array
    assert isinstance(array, KernelArray)

    def locate(indices: Sequence[Index]) -> list[Index]:
        own = iter(indices)
        return [
            b.index("add", x.start, b.index("mul", next(own), x.step))
            if isinstance(x, Range)
            else x
            for x in place.subscripts
        ]

    def load_all(pad: Data | None) -> Data:
        return b.load(replace(place, array=replace(array, pad=pad)))

    if array.pad_mode and may_overhang(place):  # its overhang is elsewhere in the array
        view = mapped(array, tuple(part.length for part in place.ranges), locate)
        return replace(view, load_all=load_all)
    if isinstance(array, Strided):
        return replace(select(b, place, own_edges=True), load_all=load_all)
    return mapped(array, tuple(part.length for part in place.ranges), locate)


def permuted(b: Builder, array: KernelArray, order: Sequence[int]) -> KernelArray:
    shape = tuple(array.shape[axis] for axis in order)

    def load_all(pad: Data | None) -> Data:
        return b.permute(b.load_all(replace(array, pad=pad)), order)

    if isinstance(array, Strided):
        axes = tuple(array.order[axis] for axis in order)
        return replace(array, shape=shape, order=axes, tile=None, load_all=load_all)
    places = [order.index(axis) for axis in range(len(order))]
    return mapped(array, shape, lambda indices: [indices[at] for at in places])


def reshaped(b: Builder, array: KernelArray, shape: tuple[Extent, ...]) -> KernelArray:
    def load_all(pad: Data | None) -> Data:
        return b.reshape(b.load_all(replace(array, pad=pad)), b.extents(shape))

    count = b.product(array.shape)
    message = ("RESHAPE's extents do not multiply to the ", count, f" elements of {array.name}")
    b.check(_multiply_to(b, shape, count), message)
    result = _split(b, array, shape) or regrouped(b, array, shape)
    return replace(result, load_all=load_all if all(map(is_known, array.shape)) else None)


def regrouped(b: Builder, array: KernelArray, shape: tuple[Extent, ...]) -> Mapped:
    """The same elements in row-major order, whatever the strides."""

    def locate(indices: Sequence[Index]) -> list[Index]:
        flat, *others = indices
        for index, extent in zip(others, shape[1:], strict=True):
            flat = b.index("add", b.index("mul", flat, extent), index)
        found = []
        for extent in reversed(array.shape[1:]):
            found.append(b.index("mod", flat, extent))
            flat = b.index("floordiv", flat, extent)
        return [flat, *reversed(found)]

    return mapped(array, shape, locate)


def _multiply_to(b: Builder, extents: Sequence[Extent], count: Extent) -> Numeric:
    product = b.convert(1, F64)  # which cannot wrap round to the right answer
    for extent in extents:
        product = b.map("mul", product, b.convert(extent, F64))
    positive = (b.index("le", 0, extent) for extent in extents)
    return b.all(b.index("eq", product, b.convert(count, F64)), *positive)


def _split(b: Builder, array: KernelArray, shape: tuple[Extent, ...]) -> Strided | None:
    """A reshape that only cuts one axis into several."""
    if not isinstance(array, Strided) or array.overhangs or len(shape) < len(array.shape):
        return None
    count = len(shape) - len(array.shape) + 1
    for cut, at in enumerate(array.order):
        old = array.shape[:cut] + array.shape[cut + 1 :]
        new = shape[:cut] + shape[cut + count :]
        if not all(_same(b, x, y) for x, y in zip(old, new, strict=True)):
            continue
        parts, stride = [], array.axes[at].stride
        for extent in reversed(shape[cut : cut + count]):
            parts.append(ViewAxis(extent, stride))
            stride = b.index("mul", stride, extent)
        fits = _multiply_to(b, [part.extent for part in parts], array.axes[at].extent)
        parts[-1] = parts[-1]._replace(extent=_choose(b, fits, parts[-1].extent, 0))
        moved = [other + (count - 1) * (other > at) for other in array.order]
        return replace(
            array,
            shape=shape,
            tile=None,
            axes=(*array.axes[:at], *reversed(parts), *array.axes[at + 1 :]),
            order=(*moved[:cut], *range(at, at + count), *moved[cut + 1 :]),
        )
    return None


def _same(b: Builder, x: Extent, y: Extent) -> bool:
    difference = b.simplified(b.index("sub", x, y))
    return is_known(difference) and difference == 0


def nested(b: Builder, fine: KernelArray, nesting: Modes) -> Mapped:
    shape = tuple(map(size, nesting))
    return replace(mapped(fine, shape, partial(fine_indices, b, nesting)), nesting=nesting)


def restrided(b: Builder, array: Array, extents: Shape, steps: Sequence[int]) -> Strided:
    if not isinstance(array, Strided) or array.overhangs:
        raise TileBasicError(
            f"{array.name} is a slice of an array with a PAD, so it may lie outside that array",
            hint="take the view first, and give it the PAD afterwards",
        )
    offset, is_inside = array.offset, b.all()
    for at, length in zip(array.order, array.shape, strict=True):
        extent, stride, origin = array.axes[at]
        offset = b.index("add", offset, b.index("mul", origin, stride))
        end = b.index("add", origin, length)
        is_inside = b.all(is_inside, b.index("le", 0, origin), b.index("le", end, extent))
    axes = list(map(ViewAxis, extents, steps))
    # After a failed check a slice may be cut short, and then no element of this is safe.
    axes[0] = axes[0]._replace(extent=_choose(b, is_inside, extents[0], 0))
    indexed = [axis for at, axis in enumerate(array.axes) if at not in array.order]
    order = tuple(range(len(indexed), len(indexed) + len(axes)))
    return replace(
        array,
        shape=extents,
        tile=None,
        load_all=None,
        offset=offset,
        axes=(*indexed, *axes),
        order=order,
    )


def strides(array: Array) -> tuple[Extent, ...]:
    if not isinstance(array, Strided):
        raise TileBasicError(f"{array.name} is not evenly spaced in memory, so it has no stride")
    return tuple(array.axes[at].stride for at in array.order)
