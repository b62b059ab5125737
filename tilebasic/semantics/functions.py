"""The elementwise functions that every device implements, and what each one means.

All operands share one type, which is never a narrow one: those are widened first. The exceptions
are BOOL, for the functions that say so, and `select`, which moves values of any type.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilebasic.semantics.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType
from tilebasic.semantics.pieces import piecewise

WHOLE = frozenset({I32, I64, U32, U64})
REAL = frozenset({F32, F64})
NUMBER = WHOLE | REAL
BITS = WHOLE | {BOOL}


@dataclass(frozen=True)
class Function:
    arity: int
    accepts: frozenset[DType]
    meaning: Callable[..., Any]
    gives_bool: bool = False


def _shift_left(x: np.ndarray, count: np.ndarray) -> Any:
    return np.where((count >= 0) & (count < 8 * x.itemsize), x << count, x.dtype.type(0))


def _shift_right(x: np.ndarray, count: np.ndarray) -> Any:
    bits = 8 * x.itemsize
    return np.where((count >= 0) & (count < bits), x >> count, x >> bits - 1 >> 1)


def _erf(x: np.ndarray) -> Any:
    def erf(run: np.ndarray) -> np.ndarray:
        return np.fromiter(map(math.erf, run.ravel().tolist()), x.dtype).reshape(run.shape)

    return piecewise(erf, x)


FUNCTIONS: dict[str, Function] = {
    "add": Function(2, NUMBER, np.add),
    "sub": Function(2, NUMBER, np.subtract),
    "mul": Function(2, NUMBER, np.multiply),
    "neg": Function(1, NUMBER, np.negative),
    "abs": Function(1, NUMBER, np.abs),
    "min": Function(2, NUMBER, np.minimum),  # NaN wins
    "max": Function(2, NUMBER, np.maximum),
    "div": Function(2, REAL, np.divide),
    "floordiv": Function(2, WHOLE, np.floor_divide),  # by 0 gives 0; the least by -1 wraps
    "mod": Function(2, NUMBER, np.mod),  # has the divisor's sign; an integer by 0 gives 0
    "and": Function(2, BITS, np.bitwise_and),
    "or": Function(2, BITS, np.bitwise_or),
    "xor": Function(2, BITS, np.bitwise_xor),
    "not": Function(1, BITS, np.invert),
    "shl": Function(2, WHOLE, _shift_left),  # a count out of range shifts every bit out
    "shr": Function(2, WHOLE, _shift_right),
    "eq": Function(2, NUMBER, np.equal, gives_bool=True),
    "ne": Function(2, NUMBER, np.not_equal, gives_bool=True),
    "lt": Function(2, NUMBER, np.less, gives_bool=True),
    "le": Function(2, NUMBER, np.less_equal, gives_bool=True),
    "select": Function(3, frozenset(DType), np.where),  # the first operand is BOOL
    "floor": Function(1, REAL, np.floor),
    "ceil": Function(1, REAL, np.ceil),
    "round": Function(1, REAL, np.rint),
    "sqrt": Function(1, REAL, np.sqrt),
    "rsqrt": Function(1, REAL, lambda x: 1 / np.sqrt(x)),
    "exp": Function(1, REAL, np.exp),
    "exp2": Function(1, REAL, np.exp2),
    "log": Function(1, REAL, np.log),
    "log2": Function(1, REAL, np.log2),
    "pow": Function(2, REAL, np.power),
    "sin": Function(1, REAL, np.sin),
    "cos": Function(1, REAL, np.cos),
    "tan": Function(1, REAL, np.tan),
    "atan": Function(1, REAL, np.arctan),
    "atan2": Function(2, REAL, np.arctan2),
    "sinh": Function(1, REAL, np.sinh),
    "cosh": Function(1, REAL, np.cosh),
    "tanh": Function(1, REAL, np.tanh),
    "erf": Function(1, REAL, _erf),
}

# The functions that a reduction or a scan may name. All are commutative.
COMBINERS = ("add", "mul", "min", "max", "and", "or")


def apply(name: str, *operands: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(FUNCTIONS[name].meaning(*operands))


def identity(combiner: str, dtype: DType) -> int | float:
    """The value that a combiner leaves everything unchanged by."""
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    all_ones = -1 if dtype.is_signed else high
    return {"add": 0, "mul": 1, "min": high, "max": low, "and": all_ones, "or": 0}[combiner]
