"""Describes a call's arguments, once, as *kinds* and *words*.

The kinds pick a list of launch plans, and the words are what a plan's tape reads. An F32 matrix
of 3 x 4 and the number 7 give

    kinds   ArrayKind(F32, rank=2, readonly=False, nesting=None), int
    words   its address, 3, 4, its strides 4, 1, and 7

Anything but an array, a number or a tuple is its own kind, and has no words.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilebasic.check.arguments import ConstantArgument
from tilebasic.evaluator.builtin import Builtin
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import word_of
from tilebasic.layout.nested import Modes
from tilebasic.runtime.arrays import fine
from tilebasic.semantics.dtypes import F64, U64, DType
from tilebasic.values.core import HostArray, dtype_of
from tilebasic.values.unrounded import Unrounded

# An array's address, type, shape, strides, whether it is read-only, and its nesting.
Located = tuple[int, DType, Shape, Shape, bool, Modes | None]
Locate = Callable[[Any], Located | None]  # which gives None for any other value


class ArrayKind(NamedTuple):
    dtype: DType
    rank: int  # of its leaves, if it is nested
    readonly: bool
    nesting: Modes | None


class NumberKind(NamedTuple):
    dtype: DType
    is_weak: bool


class TupleKind(NamedTuple):
    length: int  # the kinds of its items follow
    by_reference: bool  # a FUNCTION takes its arrays with no copy


_array_kind = lru_cache(maxsize=256)(ArrayKind)  # which is quicker than making one
_WEAK_INTEGER, _WEAK_FLOAT = NumberKind(DType.I64, True), NumberKind(F64, True)


def located(array: HostArray, start: int) -> Located:
    """`start` is the address of its storage."""
    leaves, address = fine(array), start + array.offset * array.dtype.size
    return address, array.dtype, leaves.shape, leaves.strides, array.readonly, array.nesting


def is_bare(value: object) -> bool:
    """Whether kinds and words say all of it but its elements. A FUNCTION's plan needs that."""
    if isinstance(value, HostArray):
        return value.pad is None and value.tile is value.nesting is value.coordinates is None
    if isinstance(value, Builtin):
        return not value.has_effects
    return not isinstance(value, np.ndarray | Unrounded)


class Description:
    def __init__(self, values: Iterable[Any], locate: Locate, from_lists: bool = False) -> None:
        self._from_lists = from_lists  # its tuples are Python's, whose arrays are not copied
        self.kinds: list[Hashable] = []
        self.words: list[int] = []
        self.arrays: list[Any] = []
        self._add(values, locate)

    def _add(self, values: Iterable[Any], locate: Locate) -> None:
        for value in values:
            if type(value) is int and -(1 << 63) <= value < 1 << 63:
                self._add_number(_WEAK_INTEGER, value)
            elif type(value) is float:
                self._add_number(_WEAK_FLOAT, word_of(value, F64))
            elif found := locate(value):
                address, dtype, shape, strides, readonly, nesting = found
                self.kinds.append(_array_kind(dtype, len(shape), readonly, nesting))
                self.words += (address, *shape, *strides)
                self.arrays.append(value)
            elif type(value) is tuple:
                shares = self._from_lists or any(getattr(x, "in_list", False) for x in value)
                self.kinds.append(TupleKind(len(value), shares))
                self._add(value, locate)
            elif isinstance(value, np.generic) and not isinstance(value, np.bool_):
                dtype = dtype_of(value)
                self._add_number(NumberKind(dtype, False), word_of(value.item(), dtype))
            elif type(value) is int and 0 <= value < 1 << 64:
                self._add_number(NumberKind(U64, True), word_of(value, U64))
            else:
                self.kinds.append(ConstantArgument(value))

    def _add_number(self, kind: NumberKind, word: int) -> None:
        self.kinds.append(kind)
        self.words.append(word)
