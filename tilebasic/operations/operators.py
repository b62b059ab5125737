"""The operators."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeGuard, overload

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.operations import divisors
from tilebasic.operations.builder import EXACT, Builder
from tilebasic.operations.comparisons import compare
from tilebasic.operations.powers import as_integer, integer_powers
from tilebasic.semantics.dtypes import BOOL, I32, I64, U8, U16, U32, DType
from tilebasic.semantics.functions import apply
from tilebasic.semantics.promotion import Hexadecimal, WrongType
from tilebasic.values.core import (
    Array,
    Data,
    HostArray,
    Known,
    Numeric,
    Operand,
    Routine,
    Term,
    describe,
    dtype_of,
    is_number,
    is_weak,
    shape_of,
)
from tilebasic.values.unrounded import Unrounded, rounded, unrounded, widest

_COMPARISONS: dict[str, Callable[..., float]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LOGIC: dict[str, Callable[..., float]] = {
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
}
_ON_FLOATS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "MOD": operator.mod,
    **_COMPARISONS,
}
# Where Python's own operators give the right answer, but for overflow and division by zero.
QUICK: dict[tuple[type, type], dict[str, Callable[..., float]]] = {
    (int, int): {**_ON_FLOATS, **_LOGIC, "\\": operator.floordiv},
    (int, float): _ON_FLOATS,
    (float, int): _ON_FLOATS,
    (float, float): _ON_FLOATS,
    (bool, bool): _LOGIC,
    (str, str): _COMPARISONS,
}
# With the bytes that each item costs while the parts, the result and its copies are all held.
_JOINABLE: dict[type, tuple[str, str, int]] = {
    str: ("String", "characters", 2),
    tuple: ("Tuple", "items", 32),
}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul"}
_DIVISIONS = ("/", "\\", "MOD")
_WIDE_SCALARS: dict[type, DType] = {t.numpy.type: t for t in DType if not t.is_narrow}
_INTEGERS = {t.numpy.type for t in DType if t.is_integer}
_UNTYPED = {int, float, Unrounded, *_INTEGERS}
_EXACT_IN_F64 = 2**53
_LEAST, _GREATEST = I64.limits
_MOST_MULTIPLIES = 8  # the highest power of a float that is worked out by multiplying


class Overflow(TileBasicError):
    def __init__(self, dtype: DType) -> None:
        wider = "a float, such as F64(x)" if dtype.bits == 64 else "a wider type, such as I64(x)"
        super().__init__(f"Overflow: the result does not fit in {dtype}", hint=f"use {wider}")


@overload
def binary(b: Builder, op: str, x: Operand, y: Operand) -> Numeric: ...
@overload
def binary(b: Builder, op: str, x: Term, y: Term) -> Term: ...
def binary(b: Builder, op: str, x: Term, y: Term) -> Term:
    quick = QUICK.get((type(x), type(y)))
    if quick and op in quick:
        try:
            result = quick[op](x, y)
        except (ZeroDivisionError, OverflowError):
            pass
        else:
            if type(result) is int and not _LEAST <= result <= _GREATEST:
                raise Overflow(I64)
            return result
    elif op == "+" and type(x) is type(y) and type(x) in _JOINABLE:
        return _joined(b, x, y)
    elif (number := _on_elements(op, x, y)) is not None:
        return number
    elif Hexadecimal in (type(x), type(y)) and _is_plain(x) and _is_plain(y):
        return binary(b, op, +x, +y)
    if not (isinstance(x, Operand) and isinstance(y, Operand)):
        return _on_other_values(b, op, x, y)
    if op in _ARITHMETIC:
        return arithmetic(b, _ARITHMETIC[op], x, y)
    if op in _COMPARISONS:
        return b.weakened(compare(b, op, x, y), False)
    if op in _LOGIC:
        return _logic(b, op, x, y)
    if op in ("SHL", "SHR"):
        return _shift(b, op, x, y)
    if op == "/":
        return maths(b, "div", x, y)
    return power(b, x, y) if op == "^" else _divide_down(b, op, x, y)


def _is_plain(x: Term) -> TypeGuard[float]:
    return type(x) in (int, float, Hexadecimal)


def _joined(b: Builder, x: Any, y: Any) -> Term:
    """One that doubles in a loop would take all the memory in seconds, and be killed."""
    length, (kind, items, cost) = len(x) + len(y), _JOINABLE[type(x)]
    try:
        b.reserve((cost * length,), U8)
    except TileBasicError:
        raise TileBasicError(f"{kind} too long: no memory for {length:,} {items}") from None
    joined: str | tuple[Term, ...] = x + y
    return joined


def _on_elements(op: str, x: Any, y: Any) -> Known | None:
    """A quick way for a wide scalar with one like it or a weak one. None if that is not so."""
    kind, other = (type(x), y) if type(x) in _WIDE_SCALARS else (type(y), x)
    dtype = _WIDE_SCALARS.get(kind)
    if dtype is None or type(other) not in (kind, int, float if dtype.is_float else int):
        return _on_unrounded(op, x, y)
    if dtype.is_float:
        if op not in _ON_FLOATS or not abs(other) < _EXACT_IN_F64:
            return None
        if op in _COMPARISONS and type(other) is int:  # which NumPy would round
            return _COMPARISONS[op](float(x), float(y))
        with np.errstate(all="ignore"):
            result = _ON_FLOATS[op](x, y)
        return bool(result) if op in _COMPARISONS else result
    low, high = dtype.limits
    if op not in QUICK[int, int] or not low <= other <= high or (y == 0 and op in _DIVISIONS):
        return None
    result = QUICK[int, int][op](int(x), int(y))
    return result if type(result) is not int else kind(result) if low <= result <= high else None


def _on_unrounded(op: str, x: Any, y: Any) -> Known | None:
    """The same, for scalars that are integers, plain numbers or unrounded, and give a float."""
    kinds = {type(x), type(y)}
    if op not in _ON_FLOATS:
        return None
    if Unrounded in kinds and kinds & {np.float32, np.float64}:
        meet = rounded if np.float32 in kinds else widest
        return _on_elements(op, meet(x), meet(y))
    if not kinds <= _UNTYPED or not (Unrounded in kinds or (float in kinds and kinds & _INTEGERS)):
        return None
    x, y = (float(v) if type(v) in (float, Unrounded) else int(v) for v in (x, y))
    if y == 0 and op in _DIVISIONS:
        return None
    result = _ON_FLOATS[op](x, y)
    return result if op in _COMPARISONS else unrounded(result)


def unary(b: Builder, op: str, x: Term) -> Numeric:
    if op == "NOT":
        return not x if type(x) is bool else _logic(b, op, x)
    if op == "+":
        return b.data(x)
    x = int(x) if type(x) is Hexadecimal else x
    if type(x) is float:
        return -x
    return binary(b, "-", 0, x) if type(x) is int else keeping_type(b, "neg", x)


def arithmetic(b: Builder, function: str, *values: Operand) -> Numeric:
    operands, weak = b.unify(values)
    if function == "mul" and _may_overflow_i32(*values):
        operands = [b.cast(x, I64) for x in operands]
    return b.weakened(_checked(b, function, operands, weak), weak)


def _may_overflow_i32(x: Operand, y: Operand) -> bool:
    """Of U16 times U16, and of a tile of narrow integers times a large constant."""
    if dtype_of(x) is dtype_of(y) is U16:
        return True
    x, y = (y, x) if isinstance(x, int) else (x, y)
    dtype = dtype_of(x)
    is_narrow = bool(shape_of(x)) and dtype.is_integer and dtype.is_narrow
    return is_narrow and type(y) is int and max(map(abs, dtype.limits)) * abs(y) > I32.limits[1]


def maths(b: Builder, function: str, *values: Term) -> Numeric:
    if all(type(x) in (int, float) for x in values):
        return float(apply(function, *(np.asarray(x, np.float64) for x in values)))
    operands, weak = b.unify(values, floats=True)
    return b.weakened(b.map(function, *operands), weak)


def cast(b: Builder, x: Term, dtype: DType) -> Numeric:
    """`F16(x)` and the like."""
    data = as_integer(b, b.data(x), "cast") if dtype.is_integer else b.data(x)
    result = b.weakened(b.convert(data, dtype), False)
    is_alias = isinstance(x, HostArray) and x.dtype is dtype and not x.temporary
    return b.copied(result) if is_alias else result


def floor_to_integer(b: Builder, x: Term) -> Numeric:
    x = as_integer(b, b.data(x), "floor")
    floored = maths(b, "floor", x) if dtype_of(x).is_float else x
    return b.weakened(b.convert(floored, I64), is_weak(x))


def keeping_type(b: Builder, function: str, *values: Term) -> Numeric:
    if all(type(x) is float or (type(x) is int and abs(x) <= _GREATEST) for x in values):
        return b.weakened(apply(function, *map(np.asarray, values)))
    operands, weak = b.unify(values, widen=False)
    dtype = dtype_of(operands[0])
    if function == "neg" and not dtype.is_float and not dtype.is_signed:
        dtype = I64 if dtype is U32 else dtype.widened
    result = _checked(b, function, [b.cast(x, dtype.widened) for x in operands], weak, dtype)
    return b.weakened(b.cast(result, dtype), weak)


def _checked(
    b: Builder, function: str, operands: list[Data], weak: bool, dtype: DType | None = None
) -> Data:
    """Integers wrap, but for weak constants and the host's scalars."""
    dtype = dtype or dtype_of(operands[0])
    is_exact = dtype.is_integer and function in EXACT and (weak or not b.in_kernel)
    if is_exact and len(numbers := list(filter(is_number, operands))) == len(operands):
        low, high = dtype.limits
        if not low <= EXACT[function](*map(int, numbers)) <= high:
            raise Overflow(dtype)
    return b.map(function, *operands)


def _divide_down(b: Builder, op: str, x: Term, y: Term) -> Numeric:
    (x, y), weak = b.unify((x, y))
    if dtype_of(x).is_float:
        return b.weakened(b.map("mod", x, y) if op == "MOD" else _float_quotient(b, x, y), weak)
    if op == "MOD" or (is_number(y) and y == 0):
        result = b.map("mod" if op == "MOD" else "floordiv", x, y)
    else:
        result = _checked(b, "floordiv", [x, y], weak)
    divisors.check(b, x, y, result)
    return b.weakened(result, weak)


def _float_quotient(b: Builder, x: Data, y: Data) -> Data:
    """What goes with MOD. `1 / 0.1` rounds up to 10, though 0.1 goes into 1 only 9 times."""
    times = b.map("round", b.map("div", b.map("sub", x, b.map("mod", x, y)), y))
    is_finite = b.map("lt", b.map("abs", times), math.inf)
    return b.map("select", is_finite, times, b.map("floor", b.map("div", x, y)))


def power(b: Builder, x: Term, y: Term) -> Numeric:
    x, y = b.data(x), b.data(y)
    if is_number(y):
        if not dtype_of(x).is_float and not dtype_of(y).is_float and y >= 0:
            return _multiplied(b, x if is_weak(x) else _as_base(b, x, int(y)), int(y))
        if dtype_of(x).is_float and 1 <= y <= _MOST_MULTIPLIES and float(y).is_integer():
            if type(x) is not float or not is_weak(y):
                (x, _), weak = b.unify((x, y))
                x = b.weakened(x, weak)
            return _multiplied(b, x, int(y))
    elif not (dtype_of(x).is_float or dtype_of(y).is_float) and b.common_shape((x, y)):
        return integer_powers(b, x, y)
    return maths(b, "pow", x, y)


def _as_base(b: Builder, x: Numeric, exponent: int) -> Data:
    """A narrow integer widens to I32 or, if some of its powers would not fit that, to I64."""
    dtype = dtype_of(x)
    fits = max(map(abs, dtype.limits)) ** min(exponent, 64) <= I32.limits[1]
    return b.typed(x, dtype.widened if fits or not dtype.is_narrow else I64)


def _multiplied(b: Builder, x: Numeric, exponent: int) -> Numeric:
    if exponent == 0:
        return 1 if is_weak(x) else b.broadcast(b.typed(1, dtype_of(x)), shape_of(x))
    result = x
    for bit in bin(exponent)[3:]:
        result = binary(b, "*", result, result)
        result = binary(b, "*", result, x) if bit == "1" else result
    return result


def _logic(b: Builder, op: str, *values: Term) -> Numeric:
    dtypes = [dtype_of(x if isinstance(x, Array) else b.data(x)) for x in values]
    _refuse_floats(op, dtypes)
    if BOOL in dtypes and set(dtypes) != {BOOL}:
        raise WrongType(
            f"{op} cannot mix BOOL with an integer",
            hint="compare the number (x <> 0), or cast the BOOL (I32(x))",
        )
    operands, weak = b.unify(values, widen=BOOL not in dtypes)
    return b.weakened(b.map(op.lower(), *operands), weak)


def _shift(b: Builder, op: str, x: Operand, count: Operand) -> Numeric:
    _refuse_floats(op, [dtype_of(x), dtype_of(count)])
    if op == "SHL" and type(x) is int and type(count) is int and count >= 0:
        return binary(b, "*", x, 1 << min(count, 64))
    operands, weak = b.unify((x, count))
    return b.weakened(b.map(op.lower(), *operands), weak)


def _refuse_floats(op: str, dtypes: list[DType]) -> None:
    if any(dtype.is_float for dtype in dtypes):
        hint = "compare it (x <> 0), or make it an integer with INT(x)"
        raise WrongType(f"{op} does not work on a float", hint=hint)


def _on_other_values(b: Builder, op: str, x: Term, y: Term) -> Numeric:
    are_functions = all(isinstance(v, Routine) or hasattr(v, "signature") for v in (x, y))
    if op in ("=", "<>") and (type(x) is type(y) or are_functions):
        same = _equal_tuples(b, x, y) if isinstance(x, tuple) and isinstance(y, tuple) else x == y
        return same if op == "=" else unary(b, "NOT", same)
    hint = ""
    if isinstance(x, str) != isinstance(y, str):
        hint = "STR$(x) makes a string of a number, and VAL(s$) a number of a string"
    raise TileBasicError(f"{op} does not work on {describe(x)} and {describe(y)}", hint=hint)


def _equal_tuples(b: Builder, x: tuple[Term, ...], y: tuple[Term, ...]) -> Numeric:
    if [isinstance(item, tuple) for item in x] != [isinstance(item, tuple) for item in y]:
        return False
    pairs = zip(x, y, strict=True)
    return b.all(*(b.scalar(binary(b, "=", *pair), "a tuple's item") for pair in pairs))
