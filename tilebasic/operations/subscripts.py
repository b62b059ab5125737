"""From `A[…]` and `A(…)` to checked places, and what is stored in them."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeGuard, cast

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.operations import tensors
from tilebasic.operations.builder import Builder, check_rank
from tilebasic.operations.powers import as_integer
from tilebasic.semantics.dtypes import BOOL, F64, I64
from tilebasic.semantics.formatting import plural
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import (
    Array,
    Data,
    Extent,
    Index,
    Place,
    Range,
    Term,
    describe,
    dtype_of,
    format_shape,
    has_axes,
    is_known,
    shape_of,
)

WHOLE_AXIS = ...  # the value of `_`
OUT_OF_RANGE = "Subscript out of range: "
# `MAX(x, 1)`, in which NumPy would take the 1 for an axis.
_EXTREME_OF_TWO = r"\b(MAX|MIN)\(((?:[^(),\n]|\([^()\n]*\))+),\s*(-?\d)\s*\)"
_LINES_BACK = 10  # in which such a call may be to blame for a store that does not fit


class Slice(NamedTuple):
    """An end that is left off is `WHOLE_AXIS`."""

    start: Term
    stop: Term  # included
    step: Term


Given: TypeAlias = Term | Slice  # a subscript, as the program wrote it


def wrong_rank(name: str, rank: int, given: int, hint: str = "") -> TileBasicError:
    axes = plural(rank, "axis", "axes")
    return TileBasicError(f"{name} has {axes} but is given {plural(given, 'subscript')}", hint=hint)


def locate(b: Builder, array: Array, given: Sequence[Given]) -> Place:
    """`array[given]`."""
    if any(map(is_filter, given)):
        given = _filtered(b, array, given)
    if len(given) > len(array.shape):
        raise wrong_rank(array.name, len(array.shape), len(given))
    array, given = tensors.unnested(b, array, given)
    rank = len(array.shape)
    given = (*given, *[WHOLE_AXIS] * (rank - len(given)))
    ragged = [x for x in given if not isinstance(x, Slice) and not b.is_all_present(x)]
    return Place(array, tuple(_subscript(b, array, at, x, ragged) for at, x in enumerate(given)))


def is_filter(x: Given) -> TypeGuard[Data | Array]:
    return type(x) is not int and has_axes(x) and dtype_of(x) is BOOL


def _filtered(b: Builder, array: Array, given: Sequence[Given]) -> list[Given]:
    """A BOOL array stands for the indices of its true elements, along as many axes as it has.

    If it does not fit so, it loses its axes of size 1, which `ANY(… ALONG 1)` leaves.
    """
    found: list[Given] = []
    for at, x in enumerate(given):
        if not is_filter(x):
            found.append(x)
            continue
        indices = b.nonzero(b.typed(x))
        free = array.shape[len(found) : len(array.shape) - len(given[at + 1 :])]
        axes = list(range(len(x.shape)))
        if x.shape != free[: len(axes)]:
            axes = [axis for axis in axes if x.shape[axis] != 1] or [0]
        if tuple(x.shape[axis] for axis in axes) != free[: len(axes)]:
            raise TileBasicError(
                f"a filter of {format_shape(x.shape)} does not fit {array.name}, "
                f"which is {format_shape(array.shape)}, from axis {len(found)} on"
            )
        found += [indices[axis] for axis in axes]
    return found


def locate_tile(b: Builder, array: Array, given: Sequence[Given]) -> Place:
    """`array(given)`."""
    name, spelt, rank = array.name, array.spelling, len(array.shape)
    if array.tile is None:
        if not b.in_tile_kernel:
            return locate(b, array, given)
        hint = f"cut it into tiles with TILE {spelt}(…), or write {spelt}[…] for an element"
        raise _no_tiles(array, hint)
    if len(given) != rank:
        raise wrong_rank(name, rank, len(given), "a tile takes one coordinate for each axis")
    untiled = rank - len(array.tile)
    subscripts: list[Range[Extent] | Index] = []
    for axis, x in enumerate(given):
        if x is WHOLE_AXIS or shape_of(x):
            hint = f"slices and gathers are written with square brackets: {spelt}[…]"
            raise TileBasicError("a tile's coordinate must be one number", hint=hint)
        if axis < untiled:
            subscripts.append(_subscript(b, array, axis, x))
            continue
        at, length = _scalar_index(b, x), array.tile[axis - untiled]
        if array.pad is None:
            count = b.count_tiles(array.shape[axis], length)
            where = f" along axis {axis} of {name}, whose number of tiles is "
            b.check(b.within(at, count), (OUT_OF_RANGE, "tile ", at, where, count))
        subscripts.append(Range(b.index("mul", at, length), length))
    return Place(array, tuple(subscripts), is_tile=True)


def _no_tiles(array: Array, hint: str) -> TileBasicError:
    if array.tile_varies:
        hint = "put TILE before the IF or the loop; an IF on a CONST may choose one"
        return TileBasicError(
            f"{array.name} does not have the same TILE on every path to here", hint=hint
        )
    return TileBasicError(f"{array.name} has no tiles", hint=hint)


def tile_counts(b: Builder, array: Array) -> tuple[Extent, ...]:
    if array.tile is None:
        hint = f"cut it into tiles first, with TILE {array.spelling}(…)"
        raise _no_tiles(array, hint)
    lengths = (1,) * (len(array.shape) - len(array.tile)) + array.tile
    return tuple(map(b.count_tiles, array.shape, lengths))


def _scalar_index(b: Builder, x: Term) -> Extent:
    return cast(Extent, as_index(b, x))


def as_index(b: Builder, x: Term) -> Index:
    """An `int`, or I64 data."""
    if type(x) is int and abs(x) < 2**63:
        return x
    x = b.data(x)
    dtype = dtype_of(x)
    if shape_of(x) and not dtype.is_integer:
        hint = "WHERE(c, a, b) selects by a BOOL" if dtype is BOOL else "INT(x) makes integers"
        raise WrongType(f"an index must hold integers, not {dtype}", hint=hint)
    if dtype.is_float:
        x = b.map("floor", b.typed(x, F64 if dtype is F64 else dtype.widened))
    x = b.typed(x, I64)
    return int(x) if isinstance(x, np.generic) else x


def _subscript(
    b: Builder, array: Array, axis: int, x: Given, ragged: Sequence[Term] = ()
) -> Range[Extent] | Index:
    """A lane is not checked where one of the `ragged` subscripts beside it is absent."""
    extent = array.shape[axis]
    if x is WHOLE_AXIS:
        return Range(0, extent)
    where = f" along axis {axis} of {array.name}, whose size is "
    if not isinstance(x, Slice):
        at = as_index(b, x)
        if array.pad is None:
            inside, shown = b.within(at, extent), at
            for other in (as_index(b, y) for y in ragged if y is not x and shape_of(at)):
                inside = b.index("or", inside, b.index("ne", other, other))  # FALSE, or absent
                shown = b.broadcast(b.typed(at), shape_of(inside))
            b.check(inside, (OUT_OF_RANGE, shown, where, extent), _hint_on(at, array, axis))
        return at
    start, stop, step = _bounds(b, x, extent)
    part = Range(start, count_steps(b, start, stop, step), step)
    if array.pad is None:
        last = b.index("add", start, b.index("mul", b.index("sub", part.length, 1), step))
        inside = b.all(b.within(start, extent), b.within(last, extent))
        is_empty = part.length == 0 if is_known(part.length) else b.index("eq", part.length, 0)
        inside = b.index("or", is_empty, inside)
        blamed = start if type(start) is int and start < 0 else stop
        b.check(
            inside,
            (OUT_OF_RANGE, start, " TO ", stop, where, extent),
            _hint_on(blamed, array, axis),
        )
    return part


def _bounds(b: Builder, x: Slice, extent: Extent) -> tuple[Extent, Extent, Extent]:
    """An end that is left off is that of the axis, in the direction of the step."""

    def bound(part: Term, sign: int) -> Extent:
        if part is not WHOLE_AXIS:
            number = b.scalar(part, "a slice's bound")
            if b.guesses_types and not is_known(number) and dtype_of(number).is_float:
                raise WrongType("a slice's length depends on types that are given at launch")
            return _scalar_index(b, number)
        is_last, last = b.index("lt", 0, b.index("mul", step, sign)), b.index("sub", extent, 1)
        if is_known(is_last):
            return last if is_last else 0
        return b.index("select", is_last, last, 0)

    step = _scalar_index(b, b.scalar(x.step, "a slice's bound"))
    return bound(x.start, -1), bound(x.stop, 1), step


def as_given(b: Builder, x: Range[Extent] | Index) -> Given:
    if not isinstance(x, Range):
        return x
    last = b.index("add", x.start, b.index("mul", b.index("sub", x.length, 1), x.step))
    return Slice(x.start, last, x.step)


def _hint_on(at: Index, array: Array, axis: int) -> str:
    """For someone who knows Python, or classic BASIC, in which DIM gives the last index."""
    extent = array.shape[axis]
    if type(at) is int and at < 0:
        name = array.spelling if array.name.isidentifier() else "…"
        size = f"SIZE({name}, {axis})" if len(array.shape) > 1 else f"SIZE({name})"
        return f"a negative index does not count from the end: for that, write {size} - {-at}"
    if type(at) is not int or type(extent) is not int or not 0 < at == extent:
        return ""
    return f"DIM gives a size, not the last index, so the indices run from 0 to {extent - 1}"


def count_steps(b: Builder, start: Extent, stop: Extent, step: Extent) -> Extent:
    """How many of `start TO stop STEP step` there are."""
    b.check(b.index("ne", step, 0), ("STEP cannot be 0",))
    # The step is added first, so that `a TO b - 1` is plainly as divisible as a and b are.
    distance = b.simplified(b.index("sub", b.index("add", stop, step), start))
    return b.index("max", b.index("floordiv", distance, step), 0)


def shape_of_place(b: Builder, place: Place) -> Shape:
    return _arrange(b, place)[0]


def _arrange(b: Builder, place: Place) -> tuple[Shape, list[int], int]:
    """The shape as NumPy has it, each range's axis in it, and how many axes follow a gather's."""
    what = f"the length of a slice of {place.array.name} that is used as a tile"
    lengths = [b.length(part.length, what) for part in place.ranges]
    picks = [at for at, x in enumerate(place.subscripts) if not isinstance(x, Range)]
    picked = b.common_shape([place.subscripts[at] for at in picks])
    before = picks[0] if picks and picks[-1] - picks[0] == len(picks) - 1 else 0
    shape = (*lengths[:before], *picked, *lengths[before:])
    check_rank(len(shape))
    axes = [at if at < before else at + len(picked) for at in range(len(lengths))]
    return shape, axes, len(lengths) - before


def lanes(b: Builder, place: Place) -> tuple[list[Index], Shape]:
    """The place's shape, and for each axis of its array the indices, which broadcast to that."""
    shape, axes, after = _arrange(b, place)
    indices = []
    for x in place.subscripts:
        if isinstance(x, Range):
            steps = b.index("mul", b.positions(shape, axes.pop(0)), x.step)
            indices.append(b.index("add", x.start, steps))
        else:
            indices.append(b.reshape(x, shape_of(x) + (1,) * after) if shape_of(x) else x)
    return indices, shape


def spread(b: Builder, indices: Sequence[Index], shape: Shape) -> tuple[Data, ...]:
    return tuple(b.broadcast(b.typed(x), shape) for x in indices)


def storable(b: Builder, array: Array, x: Term, rank: int) -> Data:
    """The value in the array's type, without the axes of size 1 that it has beyond `rank`."""
    x = b.data(x)
    if array.name.endswith("%") and dtype_of(x).is_float:
        x = b.convert(b.map("floor", b.typed(x, F64)), array.dtype)
    x = as_integer(b, x, "exact") if array.dtype.is_integer else x
    b.check_storable(array, x)
    shape = list(shape_of(x))
    while len(shape) > rank and 1 in shape:
        shape.remove(1)
    return b.reshape(b.typed(x, array.dtype), tuple(shape))


def fitted(b: Builder, place: Place, x: Term) -> Data:
    """The value, ready to be stored in the place."""
    shape = shape_of_place(b, place)
    data = storable(b, place.array, x, len(shape))
    if not broadcasts_to(shape_of(data), shape):
        name = place.array.name
        target = f"{name}'s tile" if place.is_tile else f"this part of {name}"
        found = format_shape(shape_of(b.data(x)))
        hint = _misfit_hint(b, place, shape, shape_of(b.data(x)))
        raise TileBasicError(
            f"{target} is {format_shape(shape)} but the value is {found}", hint=hint
        )
    return data


def _misfit_hint(b: Builder, place: Place, wanted: Shape, found: Shape) -> str:
    array, name = place.array, place.array.spelling
    if not wanted and array.tile and broadcasts_to(found, array.tile):
        return f"square brackets take elements, and round ones take tiles: write {name}(…) = …"
    if math.prod(found) == math.prod(wanted):
        return "RESHAPE or TRANSPOSE it"

    def fits_without(axis: int) -> bool:
        reduced = [1 if at == axis % len(found) else n for at, n in enumerate(found)]
        while len(reduced) > len(wanted) and 1 in reduced:
            reduced.remove(1)
        return broadcasts_to(tuple(reduced), wanted) and math.prod(reduced) == math.prod(wanted)

    axes = [axis for axis in range(-len(found), len(found)) if fits_without(axis)]
    rows = b.span.source.text.split("\n")[: b.span.line][-_LINES_BACK:] if b.span and axes else []
    for word, x, number in reversed(re.findall(_EXTREME_OF_TWO, "\n".join(rows), re.I)):
        if -len(found) <= int(number) < len(found):
            axis = number if int(number) in axes else axes[-1]
            call = f"{word.upper()}({x}"
            meant = f"{call} ALONG {axis}) reduces an axis"
            return f"{call}, {number}) compares each element with {number}; {meant}"
    if not wanted:
        return f"reduce it to one value, as SUM does, or store it in a tile or a slice of {name}"
    return f"a reduction ALONG {axes[-1]} would make it fit" if axes else ""


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)


def item_of(b: Builder, items: tuple[Term, ...], given: Sequence[Given]) -> Term:
    """`items[given]`."""
    if len(given) != 1:
        raise TileBasicError("a tuple takes one subscript", hint="write t[i][j] for a nested one")
    (x,) = given
    if x is WHOLE_AXIS:
        return items
    if isinstance(x, Slice):
        ends = (n if n is WHOLE_AXIS else b.integer(n, "a slice of a tuple") for n in x)
        start, stop, step = cast("tuple[int, ...]", _bounds(b, Slice(*ends), len(items)))
        count = b.integer(count_steps(b, start, stop, step), "a slice of a tuple")
        return tuple(item_of(b, items, [start + at * step]) for at in range(count))
    at = b.integer(x, "the subscript of a tuple")
    if not -len(items) <= at < len(items):
        raise TileBasicError(f"{OUT_OF_RANGE}{at} in {describe(items)}")
    return items[at]
