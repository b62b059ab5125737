"""The elementwise functions that every device implements, and what each one means.

All operands share one type, which is never a narrow one: those are widened first. The exceptions
are BOOL, for the functions that say so, and `select`, which moves values of any type.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilebasic.semantics.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType
from tilebasic.semantics.pieces import piecewise

INTEGER = frozenset({I32, I64, U32, U64})
FLOAT = frozenset({F32, F64})
NUMBER = INTEGER | FLOAT
BITS = INTEGER | {BOOL}


@dataclass(frozen=True)
class MapFunction:
    arity: int
    accepts: frozenset[DType]
    meaning: Callable[..., object]
    gives_bool: bool = False


def _shift_left(x: np.ndarray, count: np.ndarray) -> object:
    return np.where((count >= 0) & (count < 8 * x.itemsize), x << count, x.dtype.type(0))


def _shift_right(x: np.ndarray, count: np.ndarray) -> object:
    bits = 8 * x.itemsize
    return np.where((count >= 0) & (count < bits), x >> count, x >> bits - 1 >> 1)


def _by_element(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    """For what the C library has and NumPy lacks."""

    def of_run(run: np.ndarray) -> np.ndarray:
        return np.fromiter(map(function, run.ravel().tolist()), run.dtype).reshape(run.shape)

    return lambda x: piecewise(of_run, x)


FUNCTIONS: dict[str, MapFunction] = {
    "add": MapFunction(2, NUMBER, np.add),
    "sub": MapFunction(2, NUMBER, np.subtract),
    "mul": MapFunction(2, NUMBER, np.multiply),
    "neg": MapFunction(1, NUMBER, np.negative),
    "abs": MapFunction(1, NUMBER, np.abs),
    "min": MapFunction(2, NUMBER, np.minimum),  # NaN wins
    "max": MapFunction(2, NUMBER, np.maximum),
    "div": MapFunction(2, FLOAT, np.divide),
    "floordiv": MapFunction(2, INTEGER, np.floor_divide),  # by 0 gives 0; the least by -1 wraps
    "mod": MapFunction(2, NUMBER, np.mod),  # has the divisor's sign; an integer by 0 gives 0
    "and": MapFunction(2, BITS, np.bitwise_and),
    "or": MapFunction(2, BITS, np.bitwise_or),
    "xor": MapFunction(2, BITS, np.bitwise_xor),
    "not": MapFunction(1, BITS, np.invert),
    "shl": MapFunction(2, INTEGER, _shift_left),  # a count out of range shifts every bit out
    "shr": MapFunction(2, INTEGER, _shift_right),
    "eq": MapFunction(2, NUMBER, np.equal, gives_bool=True),
    "ne": MapFunction(2, NUMBER, np.not_equal, gives_bool=True),
    "lt": MapFunction(2, NUMBER, np.less, gives_bool=True),
    "le": MapFunction(2, NUMBER, np.less_equal, gives_bool=True),
    "select": MapFunction(3, frozenset(DType), np.where),  # the first operand is BOOL
    "floor": MapFunction(1, FLOAT, np.floor),
    "ceil": MapFunction(1, FLOAT, np.ceil),
    "round": MapFunction(1, FLOAT, np.rint),
    "sqrt": MapFunction(1, FLOAT, np.sqrt),
    "rsqrt": MapFunction(1, FLOAT, lambda x: 1 / np.sqrt(x)),
    "exp": MapFunction(1, FLOAT, np.exp),
    "exp2": MapFunction(1, FLOAT, np.exp2),
    "log": MapFunction(1, FLOAT, np.log),
    "log2": MapFunction(1, FLOAT, np.log2),
    "pow": MapFunction(2, FLOAT, np.power),
    "sin": MapFunction(1, FLOAT, np.sin),
    "cos": MapFunction(1, FLOAT, np.cos),
    "tan": MapFunction(1, FLOAT, np.tan),
    "atan": MapFunction(1, FLOAT, np.arctan),
    "atan2": MapFunction(2, FLOAT, np.arctan2),
    "sinh": MapFunction(1, FLOAT, np.sinh),
    "cosh": MapFunction(1, FLOAT, np.cosh),
    "tanh": MapFunction(1, FLOAT, np.tanh),
    "erf": MapFunction(1, FLOAT, _by_element(math.erf)),
    "erfc": MapFunction(1, FLOAT, _by_element(math.erfc)),
    "expm1": MapFunction(1, FLOAT, np.expm1),
    "log1p": MapFunction(1, FLOAT, np.log1p),
    "log10": MapFunction(1, FLOAT, np.log10),
    "asin": MapFunction(1, FLOAT, np.arcsin),
    "acos": MapFunction(1, FLOAT, np.arccos),
    "hypot": MapFunction(2, FLOAT, np.hypot),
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
