"""Moving elements about. Given an array, the first three give a view of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.operations import tensors
from tilebasic.operations.builder import Builder, check_rank, check_size, flatten
from tilebasic.operations.subscripts import broadcasts_to
from tilebasic.semantics.promotion import promote
from tilebasic.values.core import (
    Array,
    Data,
    Extent,
    HostArray,
    Index,
    Operand,
    Place,
    Range,
    Term,
    describe,
    dtype_of,
    format_shape,
    is_known,
    kind_of,
    shape_of,
)

_GRID = "x = RESHAPE(ARANGE(6), 2, 3)\n"


@builtin(
    "Shape",
    "RESHAPE(x, shape…)",
    "The same elements in row-major order, with a new shape. One extent may be -1, and is then "
    "inferred.",
    "PRINT RESHAPE(ARANGE(6), 2, -1)",
    "0  1  2\n3  4  5",
)
def reshape(b: Builder, x: Term, *shape: Term) -> Operand:
    x = x if isinstance(x, Array) else b.typed(x)
    extent = b.extent if isinstance(x, Array) else b.integer
    extents = [extent(n, "an extent") for n in flatten(shape)]
    check_rank(len(extents))
    count = b.product(shape_of(x))
    free = [axis for axis, n in enumerate(extents) if is_known(n) and n < 0]
    if [extents[axis] for axis in free] not in ([], [-1]):
        raise TileBasicError("RESHAPE's extents cannot be negative, except for one -1")
    asked = tuple(extents)
    for axis in free:
        extents[axis] = b.index("floordiv", count, b.product(extents[:axis] + extents[axis + 1 :]))
    known = tuple(n for n in extents if is_known(n))
    if is_known(count) and len(known) == len(extents):
        check_size(known)
        if count != b.product(extents):
            wanted = f"a multiple of {b.product((-1, *asked))}" if free else b.product(asked)
            raise TileBasicError(
                f"RESHAPE cannot turn {format_shape(shape_of(x))} into {format_shape(asked)}: "
                f"it has {count} elements, not {wanted}"
            )
    return b.reshaped(x, tuple(extents)) if isinstance(x, Array) else b.reshape(x, known)


def _permuted(b: Builder, x: Term, order: Sequence[int]) -> Array | Data:
    return tensors.permuted(b, x, order) if isinstance(x, Array) else b.permute(b.typed(x), order)


@builtin(
    "Shape",
    "TRANSPOSE(x)",
    "Swaps the last two axes.",
    _GRID + "PRINT TRANSPOSE(x)",
    "0  3\n1  4\n2  5",
)
def transpose(b: Builder, x: Term) -> Array | Data:
    rank = len(shape_of(x))
    if rank < 2:
        hint = "COLUMN(v) makes a vector n x 1" if rank else ""
        raise TileBasicError(f"TRANSPOSE needs two axes, and this is {describe(x)}", hint=hint)
    return _permuted(b, x, (*range(rank - 2), rank - 1, rank - 2))


@builtin(
    "Shape",
    "PERMUTE(x, axes…)",
    "Puts the axes in the order given.",
    "PRINT SIZE(PERMUTE(ZEROS(2, 3, 4), 2, 0, 1), 0)",
    "4",
)
def permute(b: Builder, x: Term, *axes: Term) -> Array | Data:
    order = [b.axis(axis, x) for axis in flatten(axes)]
    if sorted(order) != list(range(len(shape_of(x)))):
        raise TileBasicError(f"PERMUTE must name each axis once, and this is {describe(x)}")
    return _permuted(b, x, order)


@builtin(
    "Shape",
    "BROADCAST(x, shape…)",
    "Repeats x along its axes of size 1, and along new ones in front.",
    "PRINT BROADCAST(ARANGE(3), 2, 3)",
    "0  1  2\n0  1  2",
)
def broadcast(b: Builder, x: Term, *shape: Term) -> Array | Data:
    x, extents = b.typed(x), b.extents(shape)
    if not broadcasts_to(shape_of(x), extents):
        raise TileBasicError(
            f"{format_shape(shape_of(x))} does not broadcast to {format_shape(extents)}",
            hint="from the last axis back, each extent must be the new one or 1",
        )
    return b.broadcast(x, extents)


@builtin(
    "Shape",
    "COLUMN(v)",
    "Reshapes a vector of n elements to n x 1, as v[:, None] does in NumPy.",
    "PRINT COLUMN(ARANGE(2)) + ARANGE(3)",
    "0  1  2\n1  2  3",
)
def column(b: Builder, v: Term) -> Array | Data:
    v = b.typed(v)
    if len(shape_of(v)) != 1:
        raise TileBasicError(f"COLUMN needs one axis, and this is {describe(v)}")
    return b.reshape(v, (*v.shape, 1))


@builtin(
    "Shape",
    "CAT(a, b… [ALONG axis])",
    "Concatenates values, along axis 0 by default. Their other extents must be equal.",
    "PRINT CAT(ARANGE(2), ARANGE(3) ALONG 0)",
    "0  1  0  1  2",
)
def cat(builder: Builder, a: Term, b: Term, *others: Term, along: Term = 0) -> Array | Data:
    values = (a, b, *others)
    parts = [builder.typed(x) for x in values]
    axis, first = builder.axis(along, parts[0]), shape_of(parts[0])
    for value, shape in zip(values, map(shape_of, parts), strict=True):
        if len(shape) != len(first) or any(
            n != first[at] for at, n in enumerate(shape) if at != axis
        ):
            contrast = builder.contrast(a, first, value, shape)
            raise TileBasicError(f"{contrast}: CAT needs them equal except along axis {axis}")
    dtype = promote(*map(kind_of, parts), widen=False).dtype
    return builder.concatenate([builder.typed(part, dtype) for part in parts], axis)


@builtin(
    "Shape",
    "ROLL(x, shift [ALONG axis])",
    "Moves each element on by shift places, and those that leave the end come in at the start. "
    "With no axis, x is rolled in row-major order. Both may be tuples. Absent lanes stay put.",
    "PRINT ROLL(ARANGE(5), 2)",
    "3  4  0  1  2",
)
def roll(b: Builder, x: Term, shift: Term, *, along: Term | None = None) -> Data:
    x, shifts = b.typed(x), flatten([shift])
    if along is None:
        line = b.reshape(x, (math.prod(shape_of(x)),))
        return b.reshape(roll(b, line, shift, along=0), shape_of(x))
    axes = flatten([along])
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    if len(shifts) != len(axes):
        hint = "write ROLL(x, (1, 2) ALONG (0, 1))"
        raise TileBasicError("ROLL needs one shift, or one for each axis", hint=hint)
    for places, axis in zip(shifts, axes, strict=True):
        x = _rolled(b, x, b.extent(places, "ROLL's shift"), b.axis(axis, x))
    return x


def _rolled(b: Builder, x: Data, shift: Extent, axis: int) -> Data:
    if 0 in x.shape:
        return x
    count, tile = b.count_present(x, (axis,)), Array(dtype=dtype_of(x), shape=x.shape)

    def taken(source: Range[Extent] | Index) -> Data:
        subscripts = [
            source if at == axis else b.positions(x.shape, at) if shape_of(count) else Range(0, n)
            for at, n in enumerate(x.shape)
        ]
        return b.read_tile(x, Place(tile, tuple(subscripts)))

    if not b.in_kernel and b.is_all_present(x):  # NumPy copies far faster than it gathers
        moved = b.integer(shift, "ROLL's shift") % x.shape[axis]
        cut = x.shape[axis] - moved
        return b.concatenate([taken(Range(cut, moved)), taken(Range(0, cut))], axis)
    places = b.positions(x.shape, axis) if shape_of(count) else b.iota(x.shape[axis])
    source = b.index("mod", b.index("sub", places, b.index("mod", shift, count)), count)
    return taken(b.index("select", b.index("lt", places, count), source, places))


@builtin(
    "Shape",
    "NONZERO(x)",
    "The indices of the elements that are not 0, in row-major order. If x has several axes, it "
    "gives a tuple with an array of indices for each.",
    "PRINT NONZERO([5, 0, 7] > 0)\nPRINT NONZERO(EYE(2))[1]",
    "0  2\n0  1",
    only="host",
)
def nonzero(b: Builder, x: Term) -> Term:
    if not shape_of(x):
        raise TileBasicError(f"NONZERO needs an array, not {describe(x)}")
    first, *others = b.nonzero(b.typed(b.truth(x)))
    return (first, *others) if others else first


@builtin(
    "Shape",
    "READONLY(A)",
    "A view that cannot be written through. Of a tuple, it is a tuple of such views, which a "
    "FUNCTION takes without copying them.",
    "DIM A(3)\nVIEW R = READONLY(A)\nA[1] = 5\nPRINT R",
    "0  5  0",
)
def readonly(b: Builder, a: Term) -> Term:
    def in_tuple(item: Term) -> Term:
        if isinstance(item, HostArray):
            return replace(item, readonly=True, temporary=False, in_list=True)
        return readonly(b, item) if isinstance(item, tuple | Array) else item

    if isinstance(a, tuple):
        return tuple(map(in_tuple, a))
    return replace(b.as_array(a, "READONLY"), readonly=True)
