"""Lets a builder compute with `Symbol`s, so that the language's own code can be run on sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilebasic.ir.symbols import OPERATIONS, NeedsValues, Symbol, map_integers
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.functions import FUNCTIONS
from tilebasic.values.core import Weak, dtype_of, is_known, shape_of

_EXACT_IN_F64 = 2**53


class SymbolicScalars(Builder):
    """Comes before another builder. Whatever it cannot do exactly raises `NeedsValues`."""

    def _map(self, function: str, operands: Sequence[Any]) -> Any:
        symbols = [x for x in operands if isinstance(x, Symbol)]
        if not symbols:
            return super()._map(function, operands)
        others = [x for x in operands if not isinstance(x, Symbol)]
        if dtype_of(operands[-1]) is I64 and all(is_known(x) and not shape_of(x) for x in others):
            integers = (x if isinstance(x, Symbol) else int(x) for x in operands)
            result = map_integers(function, *integers)
            if isinstance(result, Symbol):
                return result
            if result is not None:
                return (np.bool_ if FUNCTIONS[function].gives_bool else np.int64)(result)
        raise NeedsValues(*symbols)

    def cast(self, x: Any, dtype: DType) -> Any:
        if not isinstance(x, Symbol):
            return super().cast(x, dtype)
        if x.dtype is dtype:
            return x
        if dtype.is_float:
            return _as_float(x, dtype)
        if not x.is_opaque and dtype is BOOL:
            return np.bool_(x != 0)
        low, high = dtype.limits
        if not x.is_opaque and low <= x <= min(high, I64.limits[1]):
            return x.retyped(dtype)
        raise NeedsValues(x)

    def unrounded(self, x: Any) -> Any:
        """Its register keeps all the bits, until it is `rounded`."""
        return _as_float(x, F64).retyped(F32) if isinstance(x, Symbol) else super().unrounded(x)

    def rounded(self, x: Any) -> Any:
        return _as_float(x, F32) if isinstance(x, Symbol) else super().rounded(x)

    def constant(self, x: Any, what: str) -> Any:
        return super().constant(pinned_value(x), what)


def _as_float(x: Symbol, dtype: DType) -> Symbol:
    if x.is_late or (not x.dtype.is_float and (x.is_opaque or abs(x) >= _EXACT_IN_F64)):
        raise NeedsValues(x)
    if dtype not in (F32, F64):
        return x.guards.converted(x, dtype)
    steps = ["to_f64"] * (not x.dtype.is_float) + ["round_to_f32"] * (dtype is F32)
    for operation in steps:
        x = x.guards.compute(operation, (x,), OPERATIONS[operation](x.word))
    return x.retyped(dtype)


def unwrapped(x: Any) -> Any:
    return x.value if isinstance(x, Weak) else x


def pinned_value(x: Any) -> Any:
    """A program's value with plain numbers for its symbols."""
    if type(x) is tuple:
        return tuple(map(pinned_value, x))
    if isinstance(x, Weak) and isinstance(x.value, Symbol):
        return x.value.pinned()
    return x.dtype.numpy.type(x.pinned()) if isinstance(x, Symbol) else x
