"""CONST arrays, whose elements a kernel holds in its code.

`W[1]` is a constant. `W[i]` is a tree of selects on the bits of i, which folds away once a loop
over i is unrolled. For W = (5, 6, 7, 8) that is

    select(i AND 2, select(i AND 1, 8, 7), select(i AND 1, 6, 5))

A longer array that is read at many indices is first made into a tile, by the same kind of tree.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilebasic.check import arrays
from tilebasic.check.arrays import Strided, ViewAxis
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import ArrayMemory, Value
from tilebasic.operations.builder import Builder
from tilebasic.values.core import Array, Data, HostArray, Index, is_known, row_major, shape_of
from tilebasic.values.unrounded import exact_array

MAX_TABLE = 4096  # elements, of an array that is read at indices that are not constant
_ROW = 16
_MOST_SELECTED = 64


@dataclass(frozen=True, eq=False)
class ConstantMemory(ArrayMemory):
    """No op is ever given this, since it is not among the kernel's arrays."""

    array: HostArray


def constant_array(array: HostArray) -> Strided:
    return Strided(
        dtype=array.dtype,
        shape=array.shape,
        name=array.name,
        readonly=True,
        memory=ConstantMemory(array.name, array.dtype, -1, 1, True, array),
        offset=0,
        axes=tuple(map(ViewAxis, array.shape, row_major(array.shape))),
        order=tuple(range(len(array.shape))),
    )


def is_constant(array: Array) -> bool:
    return isinstance(array, arrays.KernelArray) and isinstance(array.memory, ConstantMemory)


def read(
    b: Builder,
    array: Strided,
    indices: Sequence[Index],
    pad: Data,
    take: Callable[[Data, Value], Data],
) -> Data:
    """`indices` has one for each of the array's `axes`."""
    assert isinstance(array.memory, ConstantMemory)
    source = array.memory.array
    exact = exact_array(source)
    elements = (exact or source).numpy().flat
    count = math.prod(source.shape)

    def element(at: int) -> Data:
        return b.unrounded(float(elements[at])) if exact else elements[at]

    def choose(digits: Sequence[tuple[Index, int]], first: int) -> Data:
        """Each digit is a condition, and how far on the elements are where it holds."""
        if not digits:
            return element(first)
        (is_set, weight), *lower = digits
        low = choose(lower, first)
        if first + weight >= count:
            return low
        return b.map("select", is_set, choose(lower, first + weight), low)

    def bits(at: Index, limit: int, scale: int = 1) -> list[tuple[Index, int]]:
        weights = (1 << bit for bit in reversed(range((limit - 1).bit_length())))
        return [(b.index("ne", b.index("and", at, n), 0), n * scale) for n in weights]

    at: Index = array.offset
    for index, axis in zip(indices, array.axes, strict=True):
        at = b.index("add", at, b.index("mul", index, axis.stride))
    inside = b.all(*map(b.within, indices, (axis.extent for axis in array.axes)))
    if inside is False or not count:
        return pad
    if is_known(at):
        found = element(int(np.clip(at, 0, count - 1)))
    elif count > MAX_TABLE:
        raise TileBasicError(
            f"the CONST array {source.name} has {count:,} elements, "
            f"and a kernel can index one of up to {MAX_TABLE:,}",
            hint="pass it as an argument",
        )
    elif count <= _MOST_SELECTED or not shape_of(at):
        found = choose(bits(at, count), 0)
    else:
        shape = (-(-count // _ROW), _ROW)
        rows, columns = (b.positions(shape, axis) for axis in (0, 1))
        table = choose([*bits(rows, shape[0], _ROW), *bits(columns, _ROW)], 0)
        found = take(b.reshape(table, (math.prod(shape),)), at)
    return found if inside is True else b.map("select", inside, found, pad)
