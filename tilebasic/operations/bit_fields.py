"""Cuts elements into narrower fields of bits, and joins fields into wider elements.

The lowest bits come first, as in memory. With 4-bit fields:

    &H21  &H43     <->     1  2  3  4

To cut, each lane is repeated and shifted right by its place among the copies. To join, each is
shifted left by its place in its run, and the run is reduced with OR.
"""

from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import I32, U8, U16, U32, U64, DType
from tilebasic.values.core import Data, dtype_of

UNSIGNED = {dtype.bits: dtype for dtype in (U8, U16, U32, U64)}


def bits_of(b: Builder, x: Data) -> Data:
    """As integers that are not negative, and wide enough for arithmetic."""
    unsigned = UNSIGNED[dtype_of(x).bits]
    return b.cast(b.bitcast(x, unsigned), unsigned.widened)


def from_bits(b: Builder, bits: Data, dtype: DType) -> Data:
    return b.bitcast(b.cast(bits, UNSIGNED[dtype.bits]), dtype)


def split(b: Builder, x: Data, width: int, axis: int) -> Data:
    """Each lane's fields of `width` bits, side by side along the axis."""
    count = dtype_of(x).bits // width
    copies = bits_of(b, b.repeat(x, count, axis))
    place = b.map("and", b.cast(b.positions(copies.shape, axis), I32), count - 1)
    shift = b.cast(b.map("mul", place, width), dtype_of(copies))
    return b.map("and", b.map("shr", copies, shift), (1 << width) - 1)


def join(b: Builder, fields: Data, width: int, axis: int, dtype: DType) -> Data:
    """The inverse of `split`. The axis holds a whole number of runs."""
    count, wide = dtype.bits // width, UNSIGNED[dtype.bits].widened
    before, after = fields.shape[:axis], fields.shape[axis + 1 :]
    runs = (*before, fields.shape[axis] // count, count, *after)
    shift = b.cast(b.map("mul", b.positions(runs, axis + 1), width), wide)
    joined = b.reduce("or", b.map("shl", b.reshape(b.cast(fields, wide), runs), shift), (axis + 1,))
    return from_bits(b, b.reshape(joined, (*before, runs[axis], *after)), dtype)
