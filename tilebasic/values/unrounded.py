"""F32 values that are computed from integers and plain numbers, and still have all their bits.

`ARANGE(1001) / 1000` is F32 by its type, but element 100 must be 0.1 when it is stored in F64. So
it is an ordinary F32 array that also holds `exact`, the values before they were rounded. Work on
such values alone is done on `exact`. Any other work, like any code that knows nothing of this
module, sees the F32. A kernel's run-time values get the same meaning from `check/precision.py`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tilebasic.semantics.dtypes import F64
from tilebasic.values.core import HostArray, Known, KnownData, NumericT, dtype_of

_Method = TypeVar("_Method", bound=Callable[..., object])
_T = TypeVar("_T")
_SAFELY_FINITE = 1e38


class Unrounded(np.float32):
    """A scalar."""

    exact: np.float64

    def __float__(self) -> float:
        return float(self.exact)

    def __repr__(self) -> str:
        return f"unrounded({float(self)})"  # constants are told apart by this

    def item(self, *index: object) -> float:
        return float(self.exact)

    def copy(self, order: Any = "C") -> "Unrounded":
        return self


class RoundedTile(np.ndarray):
    exact: np.ndarray | None = None  # of any type. What NumPy derives from a tile has none.

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order) if self.exact is None else unrounded(self.exact.copy())


def unrounded(exact: Known) -> KnownData:
    """A number, or an array of integers or F64, as F32."""
    result: Unrounded | RoundedTile
    if isinstance(exact, np.ndarray):
        result = RoundedTile(exact.shape, np.float32)
        with np.errstate(all="ignore"):
            result[...], result.exact = exact, exact
        return result
    if abs(float(exact)) < _SAFELY_FINITE:
        result = Unrounded(exact)
    else:
        with np.errstate(all="ignore"):
            result = Unrounded(exact)
    result.exact = np.float64(exact)
    return result


def is_unrounded(x: object) -> bool:
    return type(x) is Unrounded or (type(x) is RoundedTile and x.exact is not None)


def widest(x: _T) -> _T | KnownData:
    """The F64 behind an unrounded value. Any other comes back as it is."""
    if isinstance(x, Unrounded | RoundedTile) and x.exact is not None:
        return x.exact.astype(np.float64, copy=False)
    return x


def rounded(x: NumericT) -> NumericT | KnownData:
    """The plain F32."""
    return np.asarray(x)[()] if type(x) in (Unrounded, RoundedTile) else x


def exact_array(array: HostArray) -> HostArray | None:
    """The F64 elements behind an array of unrounded ones."""
    if array.storage.exact is None or array.nesting:
        return None
    pad = None if array.pad is None else np.float64(np.asarray(widest(array.pad)))
    return array.but(dtype=F64, storage=array.storage.exact, pad=pad)


def keeping_bits(method: _Method) -> _Method:
    """If all of a method's floats are unrounded, it is run in F64, and so are its results."""

    @wraps(method)
    def run(*args: object, **options: object) -> object:
        data = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else (arg,))]
        if not any(map(is_unrounded, data)) or any(map(_is_typed_float, data)):
            return method(*args, **options)
        return _each(_narrowed, method(*(_each(widest, arg) for arg in args), **options))

    return cast(_Method, run)


def _is_typed_float(x: object) -> bool:
    return isinstance(x, np.ndarray | np.generic) and dtype_of(x).is_float and not is_unrounded(x)


def _narrowed(x: KnownData) -> KnownData:
    return unrounded(x) if x.dtype == np.float64 else x


def _each(change: Callable[..., object], x: object) -> object:
    return type(x)(map(change, x)) if type(x) is list or type(x) is tuple else change(x)
