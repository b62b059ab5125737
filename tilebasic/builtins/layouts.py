"""Layouts: making them, applying them, and their algebra."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.layout import algebra, nested
from tilebasic.layout.core import Layout
from tilebasic.layout.nested import KEEP, Nested, leaves
from tilebasic.operations import tensors
from tilebasic.operations.builder import Builder
from tilebasic.operations.coordinates import apply_layout, coordinate_in, numbers_of
from tilebasic.values.core import (
    Array,
    HostArray,
    Place,
    Term,
    describe,
    dtype_of,
    has_axes,
    row_major,
    shape_of,
)

_LIMIT = 2**62
_L = "L = LAYOUT((4, (2, 2)), (2, (1, 8)))\n"


def _nested(
    read: Callable[[Term, str], int], x: Term, what: str, others: tuple[type, ...] = ()
) -> Any:
    """Constant integers in tuples. Leaves of the `others` types stay as they are."""
    if isinstance(x, tuple) and not x:
        raise TileBasicError(f"{what} cannot hold an empty tuple")
    if isinstance(x, tuple):
        return tuple(_nested(read, item, what, others) for item in x)
    return x if isinstance(x, others) else read(x, what)


def _tiler(b: Builder, x: Term) -> algebra.Tiler:
    tiler: algebra.Tiler = _nested(b.length, x, "a tiler's extent", (Layout, type(KEEP)))
    return tiler


def _within_limits(layout: Layout) -> Layout:
    if max(layout.size, layout.cosize, *map(abs, leaves(layout.stride))) >= _LIMIT:
        raise TileBasicError(f"the layout {layout} is too large for 64-bit offsets")
    return layout


def layout_of(b: Builder, x: Term) -> Layout:
    """A shape stands for its compact layout, and a tile for its row-major one."""
    if isinstance(x, Layout):
        return x
    if isinstance(x, Array):
        return tensors.layout_of(b, x)
    if isinstance(x, tuple) and x and all(isinstance(item, Layout) for item in leaves(x)):
        return _within_limits(Layout.of_modes(layout_of(b, item) for item in x))
    if not has_axes(x):
        return _within_limits(Layout.compact(_nested(b.length, x, "a layout's extent")))
    return Layout(shape, row_major(shape)) if len(shape := shape_of(x)) > 1 else Layout(shape[0], 1)


def _rearranged(b: Builder, x: Term, change: Callable[[Layout, bool], Layout]) -> Term:
    """`change` is told whether the layout is of elements, which the result must stay among."""
    if isinstance(x, np.ndarray):
        x = b.own(x)
    layout = _within_limits(change(layout_of(b, x), has_axes(x)))
    if not has_axes(x):
        return layout
    if isinstance(x, Array):
        return tensors.over(b, x, layout)
    at = [b.positions(layout.sizes, axis) for axis in range(layout.rank)]
    offsets = b.broadcast(b.typed(apply_layout(b, layout, [tuple(at)])), layout.sizes)
    flat = Array(dtype=dtype_of(x), shape=(x.size,))
    return b.read_tile(b.reshape(x, (x.size,)), Place(flat, (offsets,)))


_declare = partial(builtin, "Layouts")


@_declare(
    "LAYOUT(shape[, stride])",
    "A CuTe layout: the function from coordinates to offsets that has this nested shape and "
    "stride. With no stride, it is compact and column-major. LAYOUT(A) is an array's layout, "
    "and LAYOUT(L1, L2…) has the given layouts as its modes.",
    _L + 'PRINT L; " "; L(3, 2); " "; LAYOUT((2, 3))',
    "(4,(2,2)):(2,(1,8)) 14 (2,3):(1,2)",
)
def make(b: Builder, shape: Term, stride: Term | None = None, *modes: Term) -> Layout:
    if stride is None:
        return layout_of(b, shape)
    if all(isinstance(x, Layout) for x in (shape, stride, *modes)):
        return layout_of(b, (shape, stride, *modes))
    if modes:
        hint = "put the extents in brackets of their own: LAYOUT((2, 3, 4))"
        raise TileBasicError(f"LAYOUT cannot take {2 + len(modes)} numbers or tuples", hint=hint)
    extents = _nested(b.length, shape, "a layout's extent")
    return _within_limits(Layout(extents, _nested(b.integer, stride, "a layout's stride")))


@_declare(
    "COSIZE(L)",
    "The span of a layout's offsets: the greatest minus the least, plus 1.",
    "PRINT COSIZE(LAYOUT(4, 2))",
    "7",
)
def cosize(b: Builder, layout: Term) -> int:
    return layout_of(b, layout).cosize


@_declare("DEPTH(L)", "How deeply a layout's brackets are nested.", _L + "PRINT DEPTH(L)", "2")
def depth(b: Builder, layout: Term) -> int:
    return layout_of(b, layout).depth


@_declare(
    "COALESCE(L[, profile])",
    "The layout with the fewest modes that maps each single index to the same offset. A tuple "
    "as the profile coalesces each mode separately.",
    "PRINT COALESCE(LAYOUT((2, (1, 6)), (1, (6, 2))))",
    "12:1",
)
def coalesce(b: Builder, layout: Term, profile: Term = 1) -> Term:
    return _rearranged(b, layout, lambda x, _: algebra.coalesce(x, _tiler(b, profile)))


@_declare(
    "COMPOSE(A, B)",
    "The layout that applies B and then A. In COMPOSE, DIVIDE and TILED, an array as the first "
    "argument gives a view, and a tuple as the second applies each of its items to one mode.",
    "PRINT COMPOSE(LAYOUT((6, 2), (8, 2)), LAYOUT((4, 3), (3, 1)))",
    "((2,2),3):((24,2),8)",
)
def compose(builder: Builder, a: Term, b: Term) -> Term:
    return _rearranged(builder, a, lambda x, inside: algebra.compose(x, _tiler(builder, b), inside))


@_declare(
    "COMPLEMENT(L[, size])",
    "The offsets at which copies of L must start, so that together they cover 0 to size - 1 "
    "exactly once.",
    "PRINT COMPLEMENT(LAYOUT(4, 2), 24)",
    "(2,3):(1,8)",
)
def complement(b: Builder, layout: Term, size: Term | None = None) -> Layout:
    wanted = None if size is None else layout_of(b, size).size
    return algebra.complement(layout_of(b, layout), wanted)


@_declare(
    "DIVIDE(A, B)",
    "CuTe's logical divide, with two modes: the elements of A that B picks, and the offset at "
    "which each such tile starts.",
    "PRINT DIVIDE(LAYOUT(12), LAYOUT(4))",
    "(4,3):(1,4)",
)
def divide(builder: Builder, a: Term, b: Term) -> Term:
    return _rearranged(builder, a, lambda x, exact: algebra.divide(x, _tiler(builder, b), exact))


@_declare(
    "TILED(x, shape)",
    "The zipped divide, ((tile), (rest)): T[(_, _), (i, j)] is one tile, and T[_, (i, j)] is the "
    "same elements on one axis.",
    "PRINT TILED(LAYOUT((4, 6)), (2, 3))",
    "((2,3),(2,2)):((1,4),(2,12))",
)
def tiled(b: Builder, x: Term, shape: Term) -> Term:
    return _rearranged(b, x, lambda y, exact: algebra.zipped_divide(y, _tiler(b, shape), exact))


@_declare(
    "PRODUCT(A, B)",
    "CuTe's logical product, with two modes: A, and the offsets at which its copies start when "
    "they are arranged as B.",
    "PRINT PRODUCT(LAYOUT((2, 2), (4, 1)), LAYOUT(6))",
    "((2,2),(2,3)):((4,1),(2,8))",
)
def product(builder: Builder, a: Term, b: Term) -> Layout:
    if not isinstance(a, Layout | tuple) and shape_of(a):
        hint = "PROD multiplies an array's elements, and LAYOUT(A) is its layout"
        raise TileBasicError(f"PRODUCT needs a layout, not {describe(a)}", hint=hint)
    return _within_limits(algebra.product(layout_of(builder, a), _tiler(builder, b)))


@_declare(
    "INVERSE(L)",
    "The right inverse: R with L(R(n)) = n, for each n from 0 up to the first offset that L "
    "does not reach.",
    "PRINT INVERSE(LAYOUT((2, 3), (3, 1)))",
    "(3,2):(2,1)",
)
def inverse(b: Builder, layout: Term) -> Layout:
    if len(shape_of(layout)) > 1 and not getattr(layout, "nesting", None):
        hint = "Solve(A, b) solves a system, and Solve(A, EYE(n)) gives the inverse matrix; "
        hint += "for the inverse of its layout, write INVERSE(LAYOUT(A))"
        raise TileBasicError("INVERSE inverts a layout, not a matrix", hint=hint)
    return algebra.right_inverse(layout_of(b, layout))


def _shape(b: Builder, x: Term) -> Nested:
    if isinstance(x, Array):  # whose strides need not be known
        shape: Nested = _nested(b.integer, x.nesting or x.shape, f"the shape of {x.name}")
        return shape
    return layout_of(b, x).shape


@_declare(
    "HIERCOORD(L, n)",
    "Converts an index, or any coordinate, to the coordinate that is nested like the shape of L.",
    _L + "PRINT HIERCOORD(L, 13)",
    "(1, (1, 1))",
)
def hiercoord(b: Builder, layout: Term, n: Term) -> Term:
    shape = _shape(b, layout)
    return numbers_of(nested.hierarchical(coordinate_in(b, n, shape), shape))


@_declare(
    "FLATCOORD(L, n)",
    "Converts an index, or any coordinate, to one number for each top-level mode.",
    _L + "PRINT FLATCOORD(L, 13)",
    "(1, 3)",
)
def flatcoord(b: Builder, layout: Term, n: Term) -> Term:
    shape = _shape(b, layout)
    sizes = tuple(map(nested.size, shape)) if isinstance(shape, tuple) else shape
    return numbers_of(
        nested.hierarchical(nested.index_of(coordinate_in(b, n, shape), shape), sizes)
    )


@_declare(
    "INDEXOF(L, coord)",
    "Converts any coordinate to a single index, in which the first mode varies fastest.",
    _L + "PRINT INDEXOF(L, (1, (1, 1)))",
    "13",
)
def indexof(b: Builder, layout: Term, coord: Term) -> Term:
    shape = _shape(b, layout)
    return numbers_of(nested.index_of(coordinate_in(b, coord, shape), shape))


@_declare(
    "IDENTITY(shape…)",
    "The array whose elements are their own coordinates. In arithmetic and in kernels, each is "
    "the INDEXOF of its coordinate.",
    "PRINT IDENTITY((2, 3))",
    "(0,0)  (0,1)  (0,2)\n(1,0)  (1,1)  (1,2)",
    only="host",
)
def identity(b: Builder, shape: Term, *more: Term) -> Term:
    compact = layout_of(b, _shape(b, (shape, *more) if more else shape))
    indices = replace(b.as_array(b.iota(compact.size), "IDENTITY"), coordinates=compact.shape)
    return tensors.over(b, indices, compact)


@_declare(
    "STORAGE(A)",
    "All the memory under an array or a view, as a view with one axis.",
    "DIM B(LAYOUT((2, 2), (1, 3)))\nB[_] = 7\nPRINT STORAGE(B)",
    "7  7  0  7  7",
    only="host",
)
def storage(b: Builder, a: Term) -> Term:
    a = b.as_array(a, "STORAGE")
    assert isinstance(a, HostArray)
    reach = a.storage.reach
    flat = b.restrided(tensors.split(b, a)[0], (len(reach),), (1,))
    assert isinstance(flat, HostArray)
    return replace(flat, offset=reach.start, pad=None, pad_mode=None)
