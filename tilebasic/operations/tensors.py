"""Arrays over layouts, on the host and in kernels alike.

An array whose modes are nested stands for a *fine* one, which has an axis for each leaf of the
nesting. Nested coordinates and slices are worked out on that, so they need no strides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.layout import nested
from tilebasic.layout.core import Layout
from tilebasic.layout.nested import leaves
from tilebasic.operations.builder import Builder, flatten
from tilebasic.values.core import Array, Data, Extent, Index, Place, Range, Term, is_known, shape_of

_MOST_LEAVES = 32


@dataclass(frozen=True)
class LayoutIndex:
    """An integer scalar or tile, with the operators that the pure functions on layouts use."""

    b: Builder
    value: Index

    def _apply(self, function: str, other: "Index | LayoutIndex") -> "LayoutIndex":
        return LayoutIndex(self.b, self.b.index(function, self.value, unwrapped(other)))

    def __add__(self, other: "Index | LayoutIndex") -> "LayoutIndex":
        return self._apply("add", other)

    __radd__ = __add__

    def __mul__(self, other: "Index | LayoutIndex") -> "LayoutIndex":
        return self._apply("mul", other)

    def __divmod__(self, other: "Index | LayoutIndex") -> tuple["LayoutIndex", "LayoutIndex"]:
        return self._apply("floordiv", other), self._apply("mod", other)


def unwrapped(x: Index | LayoutIndex) -> Index:
    return x.value if isinstance(x, LayoutIndex) else x


def digits(b: Builder, index: Index, mode: nested.Nested) -> list[Index]:
    counted: Any = LayoutIndex(b, index)
    return list(map(unwrapped, nested.digits(counted, leaves(mode))))


def fine_indices(b: Builder, nesting: nested.Modes, indices: Sequence[Index]) -> list[Index]:
    return [at for pair in zip(indices, nesting, strict=True) for at in digits(b, *pair)]


def split(b: Builder, array: Array) -> tuple[Array, tuple[Any, ...]]:
    """The fine array, and how its axes are nested."""
    if array.nesting is None:
        return array, array.shape
    fine = replace(b.fine(array), name=array.name, pad=array.pad, readonly=array.readonly)
    return fine, array.nesting


def joined(b: Builder, fine: Array, nesting: tuple[Any, ...]) -> Array:
    if not any(isinstance(mode, tuple) for mode in nesting):
        return fine
    return b.nested(fine, nesting)


def layout_of(b: Builder, array: Array) -> Layout:
    fine, nesting = split(b, array)
    what = f"the layout of {array.name}"
    constants = b.constant((*leaves(nesting), *b.strides(fine)), what)
    numbers = iter([b.integer(number, what) for number in flatten([constants])])
    layout = Layout(nested.nest_like(nesting, numbers), nested.nest_like(nesting, numbers))
    return layout.modes[0] if layout.rank == layout.depth == 1 else layout


def over(b: Builder, array: Array, layout: Layout) -> Array:
    """A view that starts where the array does. Each of its offsets must be one of the array's."""
    if len(layout.leaves) > _MOST_LEAVES:
        count = len(layout.leaves)
        raise TileBasicError(f"this has {count} extents, and an array may nest {_MOST_LEAVES}")
    b.extents(layout.sizes)
    fine = b.restrided(split(b, array)[0], *zip(*layout.leaves, strict=True))
    return joined(b, fine, tuple(mode.shape for mode in layout.modes))


def allocate(b: Builder, layout: Layout, make: Callable[[Shape], Array]) -> Array:
    """`make` gives new memory of a shape."""
    low, high = layout.reach
    flat = make(b.extents([high - low]))
    return over(
        b, b.as_array(b.view(Place(flat, (Range(-low, high),))), "DIM") if low else flat, layout
    )


def compact_like(layout: Layout) -> Layout:
    """The same shape with no gaps, its leaves lying in the same order."""
    extents, strides = zip(*layout.leaves, strict=True)
    steps, step = [0] * len(extents), 1
    for at in sorted(range(len(extents)), key=lambda at: abs(strides[at])):
        steps[at], step = step, step * max(extents[at], 1)
    return Layout(layout.shape, nested.nest_like(layout.shape, steps))


def unnested(b: Builder, array: Array, given: Sequence[Any]) -> tuple[Array, Sequence[Any]]:
    """Subscripts with no tuples among them, and the array with an axis for each."""
    if not any(type(x) is tuple for x in given):
        return array, given
    if len(given) == 1 < len(array.shape) and len(given[0]) == len(array.shape):
        given = given[0]  # one coordinate for all the axes
    fine, nesting = split(b, array)
    padded = (*given, *[nested.KEEP] * (len(nesting) - len(given)))
    try:
        subscripts, modes = zip(*nested.match(padded, nesting), strict=True)
    except TileBasicError:
        if type(array) is not Array:  # which would stand for a tile
            layout_of(b, array)  # how a parameter is nested is not known until the launch
        raise
    return joined(b, fine, modes), subscripts


def view(b: Builder, place: Place) -> Array | Data:
    """As `Builder.view`, but it keeps the nesting of the modes that it takes whole."""
    if place.array.nesting is None:
        return b.view(place)
    fine, nesting = split(b, place.array)
    subscripts: list[Range[Extent] | Index] = []
    kept = []
    for x, mode in zip(place.subscripts, nesting, strict=True):
        if not isinstance(x, Range):
            subscripts += digits(b, x, mode)
        elif parts := _fine_ranges(x, mode):
            subscripts += parts
            kept.append(nested.nest_like(mode, (part.length for part in parts)))
        else:
            return b.view(place)
    part = b.view(Place(fine, tuple(subscripts)))
    if isinstance(part, Array) and all(map(is_known, leaves(tuple(kept)))):
        return joined(b, part, tuple(kept))
    return b.view(place)


def _fine_ranges(x: Range[Extent], mode: nested.Nested) -> Sequence[Range[Extent]] | None:
    """A range of a mode as a range of each leaf, if it is a box of them."""
    if not isinstance(mode, tuple):
        return [x]
    start, length, step = x
    if not (is_known(start) and is_known(length) and is_known(step)):
        return None
    if step != 1 or start < 0 or length < 1:
        return None
    ends = (nested.digits(at, leaves(mode)) for at in (start, start + length - 1))
    parts = [Range(first, last - first + 1) for first, last in zip(*ends, strict=True)]
    is_box = all(part.length > 0 for part in parts)
    return parts if is_box and nested.size(tuple(p.length for p in parts)) == length else None


def permuted(b: Builder, array: Array, order: Sequence[int]) -> Array:
    if array.nesting is None:
        return b.permuted(array, order)
    fine, nesting = split(b, array)
    axes = nested.nest_like(nesting, range(len(fine.shape)))
    fine = b.permuted(fine, leaves(tuple(axes[axis] for axis in order)))
    return joined(b, fine, tuple(nesting[axis] for axis in order))


def as_read(b: Builder, array: Array, elements: Data) -> Term:
    """Elements as a program reads them: those of IDENTITY are coordinates."""
    if array.coordinates is None:
        return elements
    if shape_of(elements):
        return replace(b.as_array(elements, "IDENTITY"), coordinates=array.coordinates)
    return nested.hierarchical(int(np.asarray(elements)), array.coordinates)
