"""Questions about arrays, tiles and the grid."""

import math

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.layout.core import Layout
from tilebasic.layout.nested import nest_like
from tilebasic.operations import operators, stencils, subscripts, tensors
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BOOL, I64
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import (
    NONE,
    Array,
    Data,
    Numeric,
    Place,
    Term,
    describe,
    dtype_of,
    is_number,
    shape_of,
)


def _shape(b: Builder, x: Term) -> tuple[Numeric, ...]:
    return tuple(map(b.size, x.shape)) if isinstance(x, Array) else shape_of(b.data(x))


def _mode(b: Builder, layout: Layout, axis: Term | None) -> Layout:
    if axis is None:
        return layout
    number = b.integer(axis, "a mode")
    if not -layout.rank <= number < layout.rank:
        raise TileBasicError(f"there is no mode {number} in {layout}, whose rank is {layout.rank}")
    return layout.modes[number]


@builtin(
    "Ask",
    "SIZE(x[, axis])",
    "How many elements an array, tile, tuple or layout has, or its extent along one axis.",
    'DIM A(2, 5)\nPRINT SIZE(A); " "; SIZE(A, -1)',
    "10 5",
)
def size(b: Builder, x: Term, axis: Term | None = None) -> Term:
    if isinstance(x, Layout):
        return _mode(b, x, axis).size
    if isinstance(x, tuple) and axis is None:
        return len(x)
    if axis is not None:
        return _shape(b, x)[b.axis(axis, x)]
    return b.size(b.product(x.shape)) if isinstance(x, Array) else math.prod(shape_of(b.data(x)))


@builtin(
    "Ask",
    "SHAPE(x)",
    "The extents, as a tuple. A layout's are nested.",
    "PRINT SHAPE(ZEROS(2, 5))[1]",
    "5",
)
def shape(b: Builder, x: Term) -> Term:
    return x.shape if isinstance(x, Layout) else _shape(b, x)


@builtin(
    "Ask",
    "STRIDE(A[, axis])",
    "The strides, in elements: a tuple of them all, or that of one axis.",
    'DIM A(2, 5)\nPRINT STRIDE(A, 0); " "; STRIDE(TRANSPOSE(A), 0)',
    "5 1",
)
def stride(b: Builder, a: Term, axis: Term | None = None) -> Term:
    if isinstance(a, Layout):
        return _mode(b, a, axis).stride
    fine, nesting = tensors.split(b, b.as_array(a, "STRIDE"))
    strides: tuple[Term, ...] = nest_like(nesting, map(b.size, b.strides(fine)))
    return strides if axis is None else strides[b.axis(axis, a)]


@builtin(
    "Ask",
    "RANK(x)",
    "How many axes an array, tile or layout has, or how many items a tuple has.",
    "PRINT RANK(ZEROS(2, 5))",
    "2",
)
def rank(b: Builder, x: Term) -> Term:
    if isinstance(x, Layout):
        return x.rank
    return len(x if isinstance(x, tuple) else _shape(b, x))


@builtin(
    "Ask",
    "TYPEOF(x)",
    "The element type. Types can be compared, cast to, and written after AS.",
    'PRINT TYPEOF(F16(1) + 1); " "; TYPEOF(ARANGE(3)) = I64',
    "F32 TRUE",
)
def typeof(b: Builder, x: Term) -> Term:
    return dtype_of(x if isinstance(x, Array) else b.typed(x))


@builtin(
    "Ask",
    "GIVEN(x)",
    "Whether an optional argument is there, and so is not NONE. In a kernel it is a constant.",
    'PRINT GIVEN(ONES(3)); " "; GIVEN(NONE)',
    "TRUE FALSE",
)
def given(b: Builder, x: Term) -> Term:
    return x is not NONE


@builtin(
    "Ask",
    "TILES(A[, axis])",
    "How many tiles a tiled array has: a tuple, or along one axis. Edge tiles count.",
    "DIM A(100, 30)\nTILE A(32, 32)\nPRINT TILES(A, 0)",
    "4",
)
def tiles(b: Builder, a: Term, axis: Term | None = None) -> Term:
    if not isinstance(a, Array):
        raise TileBasicError(f"TILES needs the name of a tiled array, not {describe(a)}")
    counts = subscripts.tile_counts(b, a)
    return tuple(map(b.size, counts)) if axis is None else b.size(counts[b.axis(axis, a)])


@builtin(
    "Ask",
    "INSIDE(place)",
    "The bounds mask of a tile, slice or gather, such as A(i) or A[ids]: TRUE for each element "
    "that lies inside the array.",
    "DIM A(6)\nTILE A(4)\nPRINT I32(INSIDE(A(1)))",
    "1  1  0  0",
    place="unchecked",
)
def inside(b: Builder, place: Place, /) -> Data:
    indices, extents = subscripts.lanes(b, place)
    return b.broadcast(b.typed(b.contains(place.array, indices), BOOL), extents)


@builtin(
    "Shape",
    "SHIFTED(place, distances…)",
    "The neighbours of a tile, slice or element: SHIFTED(U(i, j), -1, 0) has U[r - 1, c] where "
    "U(i, j) has U[r, c]. Past the array's edge it has the PAD, or else absent lanes.",
    'DIM A(6)\nA[_] = ARANGE(6)\nTILE A(3) PAD "wrap"\nPRINT SHIFTED(A(0), -1), SHIFTED(A, 2)',
    "5  0  1       2  3  4  5  0  1",
    place="read",
)
def shifted(b: Builder, place: Place, /, *distances: Term) -> Term:
    place = stencils.shifted(b, place, distances)
    stencils.check_shifted(b, place)
    return tensors.as_read(b, place.array, b.load(place))


@builtin("Ask", "CDIV(a, b)", "a / b, rounded up to an integer.", "PRINT CDIV(100, 32)", "4")
def cdiv(builder: Builder, a: Term, b: Term) -> Term:
    def binary(op: str, x: Numeric, y: Numeric) -> Numeric:
        return operators.binary(builder, op, x, y)

    a, b = builder.data(a), builder.data(b)
    if dtype_of(a).is_float or dtype_of(b).is_float:
        raise WrongType("CDIV needs integers", hint="CEIL(a / b) rounds a float up")
    if builder.in_kernel and dtype_of(a) is I64 and is_number(b) and b > 0:
        return binary("\\", binary("+", a, binary("-", b, 1)), b)  # as TILES has it
    down = binary("\\", a, b)
    # Not a comparison with 0, which would split a launch plan's sizes into multiples and the rest.
    rest = operators.keeping_type(builder, "abs", binary("MOD", a, b))
    return binary("+", down, operators.keeping_type(builder, "min", rest, 1))


@builtin(
    "Ask",
    "NEXTPOW2(n)",
    "The smallest power of two that is at least n.",
    'PRINT NEXTPOW2(1000); " "; NEXTPOW2(64)',
    "1024 64",
)
def nextpow2(b: Builder, n: Term) -> Term:
    if type(n) is int and abs(n) <= 1 << 62:  # as a host program's tile sizes are
        return 1 << (max(n, 1) - 1).bit_length()
    (x, one), weak = b.unify((n, 1))
    if dtype_of(x).is_float:
        raise WrongType("NEXTPOW2 needs an integer", hint="use INT(x)")
    x = b.map("sub", b.map("max", x, one), one)
    for shift in (1, 2, 4, 8, 16, 32):
        x = b.map("or", x, b.map("shr", x, shift))
    return operators.binary(b, "+", b.weakened(x, weak), 1)


@builtin(
    "Ask",
    "BID[(axis)]",
    "The block's coordinate along an axis of the grid. Alone, its number in row-major order.",
    "KERNEL Count(OUT Y(2, 3) AS I64)\n  GRID 2, 3\n  Y[BID(0), BID(1)] = BID\nEND KERNEL\n"
    "PRINT Count()",
    "0  1  2\n3  4  5",
    only="kernel",
    bare=True,
)
def bid(b: Builder, axis: Term | None = None) -> Term:
    return b.grid_value("BID", None if axis is None else b.integer(axis, "BID's axis"))


@builtin(
    "Ask",
    "BLOCKS[(axis)]",
    "The grid's extent along an axis. Alone, the number of blocks.",
    'KERNEL Say()\n  GRID 2, 3\n  IF BID = 0 THEN PRINT BLOCKS; " "; BLOCKS(1)\nEND KERNEL\nSay()',
    "6 3",
    only="kernel",
    bare=True,
)
def blocks(b: Builder, axis: Term | None = None) -> Term:
    return b.grid_value("BLOCKS", None if axis is None else b.integer(axis, "BLOCKS's axis"))


@builtin(
    "Ask",
    "SMS",
    "How many blocks keep the device busy: a GPU's SMs, or the threads of the cpu device. In a "
    "kernel it is a constant.",
    "PRINT SMS >= 1",
    "TRUE",
    bare=True,
    has_effects=True,
)
def sms(b: Builder) -> Term:
    return b.sm_count()
