"""The spread and the middle of some numbers."""

import math

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.builtins.folds import axes_of, mean, reduced, refuse_empty
from tilebasic.operations import operators
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import I64
from tilebasic.values.core import Array, Numeric, Place, Range, Term, dtype_of, shape_of


@builtin(
    "Reduce",
    "VAR(x[, ddof := 0] [ALONG axis])",
    "The variance: the sum of squared differences from the mean, over their number less ddof. "
    "With ddof := 1 it is a sample's.",
    'PRINT VAR(ARANGE(5)); " "; VAR(ARANGE(5), ddof := 1)',
    "2 2.5",
)
def variance(b: Builder, x: Term, *, ddof: Term = 0, along: Term | None = None) -> Numeric:
    x = b.typed(x)
    gaps = b.typed(operators.binary(b, "-", x, mean(b, x, along=along)))
    count = b.count_present(x, axes_of(b, x, along))
    count = b.typed(b.reshape(count, ()) if along is None else count, I64)
    freedom = operators.keeping_type(
        b, "max", operators.binary(b, "-", count, b.scalar(ddof, "ddof")), 0
    )
    return operators.binary(b, "/", reduced(b, "add", b.map("mul", gaps, gaps), along), freedom)


@builtin(
    "Reduce",
    "STD(x[, ddof := 0] [ALONG axis])",
    "The standard deviation: the square root of VAR.",
    "PRINT STD([2, 4, 4, 4, 5, 5, 7, 9])",
    "2",
)
def deviation(b: Builder, x: Term, *, ddof: Term = 0, along: Term | None = None) -> Numeric:
    return operators.maths(b, "sqrt", variance(b, x, ddof=ddof, along=along))


@builtin(
    "Reduce",
    "MEDIAN(x [ALONG axis])",
    "The middle element in order of size, or the mean of the middle two. NaN propagates.",
    "PRINT MEDIAN([7, 1, 2, 4])",
    "3",
)
def median(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
    x = b.typed(x)
    axes, shape = axes_of(b, x, along), shape_of(x)
    refuse_empty("MEDIAN", x, axes)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if shape:
        x = b.permute(x, (*kept, *axes))
    rows = b.reshape(x, (*(shape[axis] for axis in kept), math.prod(shape[axis] for axis in axes)))
    last, length = len(kept), rows.shape[-1]
    ordered, count = b.sort(rows, last, positions=False), b.count_present(rows, (last,))
    places = b.positions(rows.shape, last)
    if not b.in_kernel and b.is_all_present(rows):  # only the middle counts, and a NaN at the end
        places = np.unique([(length - 1) // 2, length // 2, length - 1])
        tile = Array(dtype=dtype_of(ordered), shape=rows.shape)
        whole = (Range(0, n) for n in rows.shape[:-1])
        ordered = b.read_tile(ordered, Place(tile, (*whole, places)))
    (ordered,), _ = b.unify([ordered], floats=True)
    # Twice a lane's distance from the middle is 0 for an odd count, and 1 for an even one.
    distance = b.map("abs", b.map("sub", b.map("add", b.map("mul", places, 2), 1), count))
    halves = b.map("select", b.map("le", distance, 1), b.map("mul", ordered, 0.5), 0)
    is_whole = b.map("or", b.map("eq", distance, 0), b.map("ne", ordered, ordered))
    middle = b.reduce("add", b.map("select", is_whole, ordered, halves), (last,))
    return b.reshape(
        middle, () if along is None else tuple(1 if a in axes else n for a, n in enumerate(shape))
    )
