"""Lets a builder compute with `Symbol`s, so that the language's own code can be run on sizes."""

from collections.abc import Sequence

import numpy as np

from tilebasic.ir.core import Value
from tilebasic.ir.symbols import OPERATIONS, NeedsValues, Symbol, map_integers
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.functions import FUNCTIONS
from tilebasic.values.core import Data, Known, Term, Weak, dtype_of, is_number

_EXACT_IN_F64 = 2**53


class SymbolicScalars(Builder):
    """Comes before another builder. Whatever it cannot do exactly raises `NeedsValues`."""

    def _map(self, function: str, operands: Sequence[Data]) -> Data:
        symbols = [x for x in operands if isinstance(x, Symbol)]
        if not symbols:
            return super()._map(function, operands)
        if dtype_of(operands[-1]) is I64 and all(
            isinstance(x, Symbol) or is_number(x) for x in operands
        ):
            integers = (x if isinstance(x, Symbol) else int(np.asarray(x)) for x in operands)
            result = map_integers(function, *integers)
            if isinstance(result, Symbol):
                return result
            if result is not None:
                return (BOOL if FUNCTIONS[function].gives_bool else I64).scalar(result)
        raise NeedsValues(*symbols)

    def cast(self, x: Data, dtype: DType) -> Data:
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

    def unrounded(self, x: Known | Value) -> Data:
        """Its register keeps all the bits, until it is `rounded`."""
        return _as_float(x, F64).retyped(F32) if isinstance(x, Symbol) else super().unrounded(x)

    def rounded(self, x: Data) -> Data:
        return _as_float(x, F32) if isinstance(x, Symbol) else super().rounded(x)

    def constant(self, x: Term, what: str) -> Term:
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


def unwrapped(x: Term) -> Term:
    return x.value if isinstance(x, Weak) else x


def pinned_value(x: Term) -> Term:
    """A program's value with plain numbers for its symbols."""
    if type(x) is tuple:
        return tuple(map(pinned_value, x))
    if isinstance(x, Weak) and isinstance(x.value, Symbol):
        number: float = x.value.pinned()
        return number
    return x.dtype.scalar(x.pinned()) if isinstance(x, Symbol) else x
