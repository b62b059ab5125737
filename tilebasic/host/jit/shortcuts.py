"""Python functions that stand for built-ins, on arguments of certain types.

Each gives the built-in's own result, or raises an exception, and then the built-in decides.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from operator import add

import numpy as np

from tilebasic.semantics.functions import FUNCTIONS
from tilebasic.values.core import HostArray

Shortcuts = dict[tuple[str | type, ...], Callable[..., object]]  # by name and argument types

_NUMBERS = (int, float)
_FLOATS = (np.float32, np.float64)
_INTEGERS = (np.int32, np.int64)
_to_i64 = partial(add, np.int64(0))  # ten times as quick as a cast
FLOAT_FUNCTIONS = {
    **{name: name.lower() for name in ("SIN", "COS", "TAN", "SINH", "COSH", "TANH", "ERF")},
    **{name: name.lower() for name in ("ASIN", "ACOS", "ERFC", "EXPM1", "LOG1P", "LOG10")},
    "SQR": "sqrt",
    "EXP": "exp",
    "EXP2": "exp2",
    "LOG": "log",
    "LOG2": "log2",
    "ATN": "atan",
}


def _each(name: str, function: Callable[..., object], *types: Iterable[type]) -> Shortcuts:
    return {(name, *chosen): function for chosen in product(*types)}


def _least(x: float, y: float) -> float:
    return x if x < y else y if y < x else _same(x, y)


def _greatest(x: float, y: float) -> float:
    return x if x > y else y if y > x else _same(x, y)


def _same(x: float, y: float) -> float:
    """NaN, and zeros of two signs, are the built-in's."""
    return x if x == y and math.copysign(1, x) == math.copysign(1, y) else _unusual()


def _mixed(function: Callable[[float, float], float], kind: type) -> Callable[..., object]:
    """For a float with a plain number."""
    return lambda x, y: function(kind(x), kind(y))


def _rounding(function: Callable[[float], int]) -> Callable[..., object]:
    return lambda x: math.copysign(function(x), x)


def _to_places(x: float, digits: int) -> float:
    scale = 10.0**digits
    is_usual = 0 <= digits <= 22 and abs(x * scale) < 2**52
    return math.copysign(round(x * scale) / scale, x) if is_usual else _unusual()


def _unusual() -> float:
    raise ValueError


def _clamp(x: float, low: float, high: float) -> float:
    return _least(_greatest(x, low), high)


def _where(condition: bool, x: object, y: object) -> object:
    return x if condition else y


def _middle(s: str, start: int, count: int) -> object:
    return s[start - 1 : start - 1 + count] if start > 0 and count >= 0 else _unusual()


# The C library may differ from NumPy in the last bit, so the interpreter always takes these.
MATHS: dict[tuple[str | type, ...], Callable[..., float]] = {
    **{("ATAN2", *types): math.atan2 for types in product(_NUMBERS, repeat=2)},
    **{("HYPOT", *types): math.hypot for types in product(_NUMBERS, repeat=2)},
    **{(name, kind): getattr(math, f) for name, f in FLOAT_FUNCTIONS.items() for kind in _NUMBERS},
}

SHORTCUTS: Shortcuts = {
    **MATHS,
    **{
        (name, kind): FUNCTIONS[f].meaning
        for name, f in FLOAT_FUNCTIONS.items()
        for kind in _FLOATS
    },
    **_each("ABS", abs, (*_NUMBERS, *_FLOATS, *_INTEGERS)),
    **_each("INT", math.floor, _NUMBERS),
    **_each("INT", lambda x: _to_i64(math.floor(x)), _FLOATS),
    **_each("SGN", lambda x: type(x)(1 if x > 0 else -1 if x < 0 else x), _NUMBERS),
    **{("MIN", kind, kind): min for kind in (int, *_INTEGERS)},
    **{("MAX", kind, kind): max for kind in (int, *_INTEGERS)},
    **{("MIN", kind, kind): _least for kind in (float, *_FLOATS)},
    **{("MAX", kind, kind): _greatest for kind in (float, *_FLOATS)},
    **{
        (name, *pair): _mixed(function, kind)
        for name, function in (("MIN", _least), ("MAX", _greatest))
        for kind in (float, *_FLOATS)
        for other in {int, float} - {kind}
        for pair in ((kind, other), (other, kind))
    },
    ("MIN", int, int, int): min,
    ("MAX", int, int, int): max,
    ("FLOOR", float): _rounding(math.floor),
    ("CEIL", float): _rounding(math.ceil),
    ("ROUND", float): _rounding(round),
    ("ROUND", float, int): _to_places,
    ("POPCOUNT", int): lambda x: (x % 2**64).bit_count(),
    **_each("ISINF", math.isinf, (*_NUMBERS, *_FLOATS)),
    **_each("CLAMP", lambda *xs: _clamp(*map(float, xs)), (float,), _NUMBERS, _NUMBERS),
    **{("WHERE", bool, kind, kind): _where for kind in (*_NUMBERS, *_FLOATS, *_INTEGERS)},
    **_each("RSQRT", lambda x: 1 / math.sqrt(x), _NUMBERS),
    ("CLAMP", int, int, int): lambda x, low, high: min(max(x, low), high),
    ("CDIV", int, int): lambda x, y: -(-x // y),
    **_each("I32", partial(add, np.int32(0)), (int, np.int32)),
    **_each("I64", _to_i64, (int, *_INTEGERS)),
    **_each("F32", np.float32, (float, *_FLOATS, np.int32)),
    **_each("F64", np.float64, (*_NUMBERS, *_FLOATS, *_INTEGERS)),
    **_each("SIZE", len, (tuple, list)),
    ("SIZE", HostArray): lambda a: math.prod(a.shape),
    ("SIZE", HostArray, int): lambda a, axis: a.shape[axis],
    ("RANK", HostArray): lambda a: len(a.shape),
    ("LEN", str): len,
    ("ASC", str): ord,
    ("STR$", int): str,
    ("CHR$", int): lambda code: chr(code) if code < 0xD800 else _unusual(),
    ("MID$", str, int, int): _middle,
    ("RIGHT$", str, int): lambda s, count: _middle(s, max(len(s) - count, 0) + 1, count),
    ("INSTR", str, str): lambda s, part: s.find(part) + 1,
    ("LEFT$", str, int): lambda s, count: _middle(s, 1, count),
}
