"""What translated code computes on whole arrays: the evaluator's NumPy calls, with little else.

Only ordinary values come here: of a wide signed type or BOOL, and with no absent lane. Anything
else raises an exception, and then the evaluator decides. For `A + 0.5 * B` on F64 vectors:

    t0 = combined("mul", 0.5, loaded(B))        F64, and data since B is
    t1 = combined("add", loaded(A), t0)         if they are large, in t0's memory

With no absent lane, the marks of `operations/marks.py` fit one integer, and those of a lane-wise
result are the AND of its operands'. It is `DATA`, `NO_MARKS`, or `NEUTRAL` with a bit for each axis
along which the value has been broadcast, counted from the last.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilebasic.host.jit.views import Unusual
from tilebasic.runtime.storage import require_memory
from tilebasic.semantics.dtypes import BOOL, F32, F64, I32, I64, DType
from tilebasic.semantics.functions import FLOAT, FUNCTIONS
from tilebasic.semantics.promotion import Kind, promote, promote_to_float
from tilebasic.values.core import MAX_AXES
from tilebasic.values.unrounded import Unrounded, unrounded

DATA, NEUTRAL, NO_MARKS = 0, 1 << MAX_AXES, -1
LARGE = 1 << 14  # elements, from which it pays to reuse an operand's memory

_KINDS: dict[type, Kind] = {dtype.numpy.type: Kind(dtype) for dtype in (BOOL, I32, I64, F32, F64)}
_KINDS |= {Unrounded: Kind(F32), bool: Kind(BOOL), int: Kind(I64, True), float: Kind(F64, True)}
_WIDENING = ("add", "sub", "mul", "mod", "floordiv")

Scalar = Any  # of one of the types in `_KINDS`


class Tile:
    __slots__ = ("elements", "is_spare", "kind", "marks")

    def __init__(
        self, elements: np.ndarray, kind: type, marks: int, is_spare: bool = False
    ) -> None:
        self.elements = elements  # in F64 if they are unrounded
        self.kind = kind  # the type of one of them
        self.marks = marks
        self.is_spare = is_spare  # nothing else holds the elements


class _Rule(NamedTuple):
    meaning: Callable[..., Any]
    work: np.dtype  # to which the operands are converted
    result: type
    may_reuse: bool  # the result can be written over an operand


def dtype_for(kind: type) -> DType:
    return _KINDS[kind].dtype


@cache
def _rule(function: str, *types: type) -> _Rule:
    """As `Builder.unify` and `Builder.map` would treat such operands."""
    kinds, known = [_KINDS[kind] for kind in types], FUNCTIONS[function]
    if known.accepts == FLOAT:
        dtype = promote_to_float(*kinds, scalars=False).dtype
    else:
        dtype = promote(*kinds, widen=function in _WIDENING or known.gives_bool).dtype
    has_integer = any(not kind.dtype.is_float and not kind.weak for kind in kinds)
    if known.gives_bool and dtype.is_float and has_integer:  # which are compared exactly
        raise Unusual
    has_bool = any(kind.dtype is BOOL for kind in kinds)
    if dtype not in known.accepts or (BOOL in known.accepts and has_bool != (dtype is BOOL)):
        raise Unusual
    is_unrounded = dtype is F32 and np.float32 not in types
    work = (F64 if is_unrounded else dtype).numpy
    result = np.bool_ if known.gives_bool else Unrounded if is_unrounded else work.type
    may_reuse = isinstance(known.meaning, np.ufunc) and not known.gives_bool
    return _Rule(known.meaning, work, result, may_reuse)


def of_scalar(x: Scalar) -> Tile:
    number: Scalar = x.exact if type(x) is Unrounded else x
    return Tile(number, type(x), NO_MARKS)


def spread(marks: int, before: tuple[int, ...], after: tuple[int, ...]) -> int:
    """After a broadcast."""
    if marks == NO_MARKS or math.prod(before) == math.prod(after):
        return marks
    for axis in range(len(after)):
        marks |= (after[~axis] != (before[~axis] if axis < len(before) else 1)) << axis
    return marks | NEUTRAL


def _moved(marks: int) -> int:
    """After a change of shape or a reduction."""
    return NEUTRAL if marks > 0 else marks


def _reserve(*arrays: np.ndarray) -> None:
    if math.prod(x.size for x in arrays) > LARGE**2:
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        require_memory(math.prod(shape) * arrays[-1].itemsize)


# ---------------------------------------------------------------- lane by lane


def _computed(meaning: Callable[..., Any], arrays: tuple[np.ndarray, ...], out: Any) -> Any:
    """Translated code traps overflow and division by zero, which for floats are no errors."""
    try:
        return meaning(*arrays) if out is None else meaning(*arrays, out=out)
    except FloatingPointError:  # NumPy raises it when it has finished
        if arrays[0].dtype.kind != "f":
            raise
        with np.errstate(all="ignore"):
            return meaning(*arrays) if out is None else out


def mapped(function: str, x: Tile) -> Tile:
    meaning, work, kind, may_reuse = _rule(function, x.kind)
    a = np.asarray(x.elements, work)
    out = a if x.is_spare and may_reuse and a.size >= LARGE else None
    return Tile(_computed(meaning, (a,), out), kind, x.marks, True)


def combined(function: str, x: Tile | Scalar, y: Tile | Scalar) -> Tile:
    x, y = x if type(x) is Tile else of_scalar(x), y if type(y) is Tile else of_scalar(y)
    meaning, work, kind, may_reuse = _rule(function, x.kind, y.kind)
    a, b = arrays = np.asarray(x.elements, work), np.asarray(y.elements, work)
    if a.ndim and b.ndim and a.shape != b.shape:
        _reserve(a, b)
        result = _computed(meaning, arrays, None)
        marks = spread(x.marks, a.shape, result.shape) & spread(y.marks, b.shape, result.shape)
        return Tile(result, kind, marks, True)
    out = a if x.is_spare else b if y.is_spare else None
    if out is not None and not (out.size >= LARGE and may_reuse and out.flags.c_contiguous):
        out = None
    return Tile(_computed(meaning, arrays, out), kind, x.marks & y.marks, True)


def raised(x: Tile, exponent: int) -> Tile:
    """To the power 2, 3 or 4."""
    x.is_spare &= exponent != 3
    square = combined("mul", x, x)
    return square if exponent == 2 else combined("mul", square, x if exponent == 3 else square)


def converted(dtype: DType, x: Tile) -> Tile:
    """To a float type."""
    dtype_for(x.kind)
    return Tile(x.elements.astype(dtype.numpy), dtype.numpy.type, x.marks, True)


def chosen(condition: Tile, x: Tile | Scalar, y: Tile | Scalar) -> Tile:
    """WHERE. The result counts as data if any of its lanes is, as a variable would."""
    x, y = x if type(x) is Tile else of_scalar(x), y if type(y) is Tile else of_scalar(y)
    _, work, kind, _ = _rule("select", x.kind, y.kind)
    if condition.kind is not np.bool_:
        raise Unusual
    arrays = condition.elements, np.asarray(x.elements, work), np.asarray(y.elements, work)
    _reserve(*arrays)
    result = np.where(*arrays)
    test, yes, no = (
        spread(tile.marks, array.shape, result.shape)
        for tile, array in zip((condition, x, y), arrays, strict=True)
    )
    marks = test & yes & no
    if test != DATA and (yes == DATA) != (no == DATA):
        marks = DATA if (arrays[0].any() if yes == DATA else not arrays[0].all()) else NEUTRAL
    return Tile(result, kind, marks, True)


# ---------------------------------------------------------------- across lanes


def _result(x: Tile, folded: Any, kind: type, along: int | None) -> Tile | Scalar:
    if along is not None:
        return Tile(folded, kind, _moved(x.marks), True)
    return unrounded(folded) if kind is Unrounded else bool(folded) if kind is np.bool_ else folded


def _reduced(combiner: str, x: Tile, along: int | None, running: type | None = None) -> Any:
    ufunc: Any = FUNCTIONS[combiner].meaning
    return ufunc.reduce(x.elements, along, running, keepdims=along is not None)


def total(x: Tile, along: int | None = None) -> Tile | Scalar:
    kind = x.kind if dtype_for(x.kind).is_float else np.int64
    folded = _reduced("add", x, along, np.int64 if kind is np.int64 else np.float64)
    return _result(x, folded.astype(kind) if kind is np.float32 else folded, kind, along)


def mean(x: Tile, along: int | None = None) -> Tile | Scalar:
    count = x.elements.size if along is None else x.elements.shape[along]
    if not dtype_for(x.kind).is_float:
        raise Unusual
    if along is not None:
        return combined("div", total(x, along), count)
    return _result(x, combined("div", total(x), count).elements, x.kind, None)


def folded(combiner: str, x: Tile, along: int | None = None) -> Tile | Scalar:
    """MIN or MAX of numbers, or ANY or ALL of BOOLs."""
    if (dtype_for(x.kind) is BOOL) != (combiner in ("and", "or")):
        raise Unusual
    return _result(x, _reduced(combiner, x, along), x.kind, along)


def position(find: Callable[[np.ndarray], np.intp], x: Tile) -> np.int64:
    dtype_for(x.kind)
    return np.int64(find(x.elements))


def product(x: Tile, y: Tile) -> Tile | Scalar:
    """`x @ y`, of vectors and matrices of one float type."""
    a, b = x.elements, y.elements
    if x.kind is not y.kind or not dtype_for(x.kind).is_float or a.ndim > 2 or b.ndim > 2:
        raise Unusual
    shape = a.shape[:-1] + b.shape[1:]
    require_memory(math.prod(shape) * a.itemsize)
    result = np.matmul(a if a.ndim == 2 else a[None], b if b.ndim == 2 else b[:, None])
    result += 0  # the accumulator's, which leaves no -0
    if not shape:
        return _result(x, result[0, 0], x.kind, None)
    marks = x.marks if x.marks == y.marks <= DATA else NEUTRAL
    return Tile(result if len(shape) == 2 else result.reshape(shape), x.kind, marks, True)


# ---------------------------------------------------------------- shapes


def stacked(*scalars: Scalar) -> Tile:
    _, work, kind, _ = _rule("select", *dict.fromkeys(map(type, scalars)))
    exact = [x.exact if type(x) is Unrounded else x for x in scalars]
    return Tile(np.array(exact, work), kind, NO_MARKS, True)


def column(x: Tile) -> Tile:
    (length,) = x.elements.shape
    return Tile(x.elements.reshape(length, 1), x.kind, _moved(x.marks))


def transposed(x: Tile) -> Tile:
    return Tile(x.elements.swapaxes(-1, -2), x.kind, _moved(x.marks))
