"""Comparisons. One of an integer with a float rounds neither.

`1700000001 < 1700000001.5` is true, though F32 holds one number for both. So the float is
truncated, and the integers are compared. Only where they are equal does the fraction decide.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import F32, F64, I32, I64, U64
from tilebasic.semantics.pieces import piecewise
from tilebasic.values.core import Data, Index, Numeric, Operand, dtype_of, is_number, is_weak

_RELATIONS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "lt", ">=": "le"}
_EXACT_INTEGERS = {F32: 2**24, F64: 2**53}


def compare(b: Builder, op: str, x: Operand, y: Operand) -> Data:
    order = -1 if op[0] == ">" else 1
    sides = [b.data(x), b.data(y)]
    b.common_shape(sides, (x, y))
    if dtype_of(x).is_float != dtype_of(y).is_float:
        swap = -1 if dtype_of(x).is_float else 1
        integer, number = sides[::swap]
        if not _converts_exactly(integer, number):
            mixed = partial(_mixed, b, _RELATIONS[op], order=order * swap)
            if type(integer) is np.ndarray and type(number) is np.ndarray:
                return piecewise(mixed, integer, number)
            return mixed(integer, number)
    return b.map(_RELATIONS[op], *b.unify(sides)[0][::order])


def _converts_exactly(integer: Numeric, number: Numeric) -> bool:
    """Whether both would come through promotion unchanged."""
    if is_weak(number) and not is_weak(integer):
        return False
    limits = (integer,) if is_weak(integer) and is_number(integer) else dtype_of(integer).limits
    return bool(max(map(abs, limits)) <= _EXACT_INTEGERS[dtype_of(number).widened])


def _mixed(b: Builder, relation: str, integer: Numeric, number: Numeric, order: int) -> Data:
    """`order` is 1 if the integer is the relation's first operand, and -1 if it is the second."""
    dtype, held = dtype_of(integer).widened, dtype_of(number).widened
    if is_weak(integer) and is_number(integer) and integer > I64.limits[1]:
        dtype = U64
    integer, number = b.typed(integer, dtype), b.typed(number, held)
    if (ratio := b.as_ratio(number)) and dtype is not U64:
        return _with_ratio(b, relation, integer, number, order, ratio)
    b.note_comparison(number)
    truncated = b.cast(number, dtype)
    # Past the greatest integer, the cast has saturated, and any smaller float stands for it.
    is_past = b.map("le", float(dtype.limits[1] + 1), number)
    back = b.map("select", is_past, 0.0, b.typed(truncated, held))
    is_tie = b.map("or", b.map("eq", integer, truncated), b.map("ne", number, number))
    fine = b.map(relation, *(back, number)[::order])
    return _either(b, is_tie, fine, b.map(relation, *(integer, truncated)[::order]))


def _with_ratio(
    b: Builder, relation: str, integer: Data, number: Data, order: int, ratio: Sequence[Index]
) -> Data:
    """In integers alone, for a float that is `offset + dividend / divisor`."""
    integer, offset, dividend, divisor = (b.typed(x, I64) for x in (integer, *ratio))
    floor = b.map("add", offset, b.map("floordiv", dividend, divisor))
    excess = b.cast(b.map("ne", b.map("mod", dividend, divisor), 0), I32)
    fine = b.map(relation, *(0, excess)[::order])
    exact = _either(
        b, b.map("eq", integer, floor), fine, b.map(relation, *(integer, floor)[::order])
    )
    unbounded = b.map(relation, *(0.0, b.rounded(number))[::order])
    return _either(b, b.map("eq", divisor, 0), unbounded, exact)


def _either(b: Builder, condition: Data, yes: Data, no: Data) -> Data:
    """`select`, in a form that folds when one side is constant."""
    return b.map("or", b.map("and", condition, yes), b.map("and", b.map("not", condition), no))
