"""Translates operators: into Python's own where those agree with ours, and else into calls.

Result types are not worked out here. They are found by trying the real operator on samples.
Translated code runs with NumPy's overflow and division by zero set to raise, so those are exits.
"""

import sys
from contextlib import suppress
from functools import cache
from itertools import product

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.host.builder import HostBuilder
from tilebasic.host.jit.profile import Types
from tilebasic.host.jit.source import Operand, PythonSource, Untranslatable
from tilebasic.operations import operators
from tilebasic.runtime.launcher import Launcher
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, F32, U8, DType
from tilebasic.semantics.promotion import promote
from tilebasic.values.core import kind_of
from tilebasic.values.unrounded import unrounded

BOOLS: Types = frozenset({bool, np.bool_})
JOINABLE: tuple[Types, ...] = (frozenset({str}), frozenset({tuple}))
_SYMBOLS = {"=": "==", "<>": "!=", "\\": "//", "MOD": "%", "AND": "&", "OR": "|", "XOR": "^"}
_SHIFTS = {"SHL": "<<", "SHR": ">>"}
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
_WIDE = {dtype.numpy.type: dtype for dtype in DType if not dtype.is_narrow}
_SAMPLES = {DType: F32, tuple: (), str: "1", type(unrounded(1.0)): unrounded(1.0)}
_LONGEST_CODE = 80  # Python's parser recurses on each bracket
_BYTES_AN_ITEM = 32  # at most, while strings or tuples are joined
_SCALARS = HostBuilder(Launcher())  # it never meets an array, so it never looks for a device


def is_plain(types: Types) -> bool:
    """Whether they are those of values that never change: anything but arrays and functions."""
    return bool(types) and all(issubclass(t, (int, float, np.generic, *_SAMPLES)) for t in types)


def _sample(kind: type) -> object:
    return _SAMPLES[kind] if kind in _SAMPLES else kind(1)


@cache
def _result(op: str, *types: type) -> type | None:
    """None if it is an error."""
    apply = operators.binary if len(types) == 2 else operators.unary
    with suppress(TileBasicError):
        return type(apply(_SCALARS, op, *map(_sample, types)))
    return None


def _results(op: str, *operands: Operand) -> Types:
    if not all(is_plain(x.types) for x in operands):
        raise Untranslatable
    found = (_result(op, *types) for types in product(*(x.types for x in operands)))
    return frozenset(filter(None, found))


def _is_integer(kind: type) -> bool:
    return issubclass(kind, int) and kind is not bool


def _is_native(op: str, x: type, y: type) -> bool:
    """Whether Python's operator is ours, but for exceptions and the range of an `int`."""
    if wide := _WIDE.get(x) or _WIDE.get(y):
        weak = float if wide.is_float else int
        is_alike = {x, y} <= {wide.numpy.type, weak, int}
        return is_alike and op in operators.QUICK[weak, weak] and (wide.is_float or op != "/")
    if op in _SHIFTS:
        return _is_integer(x) and _is_integer(y)
    if x is y is DType:
        return op in ("=", "<>")
    x, y = (int if _is_integer(kind) else kind for kind in (x, y))
    return op in operators.QUICK.get((x, y), ())


def binary(s: PythonSource, op: str, x: Operand, y: Operand) -> Operand:
    if op == "@":
        raise Untranslatable
    types = _results(op, x, y)
    if op == "+" and x.types == y.types and types in JOINABLE:
        x, y = s.held(x), s.held(y)
        check_length(s, x, y)
        return Operand(s.temporary(f"{x.code} + {y.code}"), types)
    for left, right in ((x, y), _promoted(s, op, x, y, types)):
        if all(_is_native(op, *pair) for pair in product(left.types, right.types)):
            return _native(s, op, left, right, types)
    call = f"{s.name(operators.binary)}(evaluator.builder, {s.name(op)}, {x.code}, {y.code})"
    return s.guarded(s.temporary(call), types)


def _promoted(
    s: PythonSource, op: str, x: Operand, y: Operand, types: Types
) -> tuple[Operand, Operand]:
    """Operands of narrow or mixed types, converted to the type that they meet in."""
    kinds = x.types | y.types
    typed = [kind for kind in kinds - {int, float} if np.dtype(kind).name in BY_NUMPY_NAME]
    if op in _COMPARISONS and float in kinds and all(issubclass(t, np.integer) for t in typed):
        x, y = (converted(s, side, int) if side.types <= {*typed} else side for side in (x, y))
        return x, y  # Python compares these exactly
    if len(types) != 1 or not typed or any(kind is not np.dtype(kind).type for kind in typed):
        return x, y
    with suppress(TileBasicError):
        wide = promote(*(kind_of(_sample(kind)) for kind in kinds)).dtype.numpy.type
        is_exact = all(np.can_cast(kind, wide) and np.dtype(kind).itemsize < 8 for kind in typed)
        is_exact &= float not in kinds or all(kind_of(_sample(t)).dtype.is_float for t in typed)
        is_right = is_exact if op in _COMPARISONS else types == {wide}
        sides = [side.types <= {int, float, wide} or side.types <= {*typed} for side in (x, y)]
        if is_right and all(sides):
            x, y = (
                side if side.types <= {int, float, wide} else converted(s, side, wide)
                for side in (x, y)
            )
    return x, y


def converted(s: PythonSource, x: Operand, kind: type) -> Operand:
    """To a type that holds it. An `int` that does not fit is an exit."""
    if issubclass(kind, np.integer):  # ten times as quick as a cast
        return Operand.of(s.temporary(f"{s.name(kind(0))} + {x.code}"), kind)
    return Operand.of(f"{s.name(kind)}({x.code})", kind)


def _native(s: PythonSource, op: str, x: Operand, y: Operand, types: Types) -> Operand:
    wides = [_WIDE[kind] for kind in x.types | y.types if kind in _WIDE]
    for dtype in wides:
        if dtype.is_float or op in _COMPARISONS:  # NumPy would round an `int`, or let it be large
            exact = 1 << (24 if dtype is F32 and op in _COMPARISONS else 53)
            limits = (-exact, exact) if dtype.is_float else dtype.limits
            x, y = within(s, x, *limits), within(s, y, *limits)
    if len(set(wides)) == 1 and types <= {wides[0].numpy.type}:
        x, y = (_typed_constant(s, side, wides[0]) for side in (x, y))
    if op in _SHIFTS:
        x, y = within(s, _as_int(x), 1 - 2**63, 2**63 - 1), within(s, _as_int(y), 0, 63)
    code = f"({x.code} {_SHIFTS.get(op) or _SYMBOLS.get(op, op)} {y.code})"
    result = Operand(f"(True if {code} else False)" if wides and bool in types else code, types)
    shrinks = op == "MOD" and type(y.constant) is int and abs(y.constant) < 2**63
    result = result if shrinks or op == "SHR" else s.in_64_bits(result)
    may_fail = wides or op in ("\\", "MOD")  # and must do so before any later call
    return s.held(result) if may_fail or len(code) > _LONGEST_CODE else result


def _typed_constant(s: PythonSource, x: Operand, dtype: DType) -> Operand:
    """NumPy is quicker when it need not convert."""
    if isinstance(x.constant, int | float):
        with suppress(TileBasicError):
            return s.constant(_SCALARS.convert(_SCALARS.typed(x.constant, dtype), dtype))
    return x


def _as_int(x: Operand) -> Operand:
    return x._replace(types=frozenset({int}))


def within(s: PythonSource, x: Operand, low: int, high: int) -> Operand:
    """Exit if it is an `int` outside these limits."""
    if int not in x.types or (isinstance(x.constant, int) and low <= x.constant <= high):
        return x
    x = s.held(x)
    s.exit_if_integer(x, f"not {low} <= {x.code} <= {high}")
    return x


def check_length(s: PythonSource, x: Operand, y: Operand) -> None:
    """Before two strings or tuples are joined."""
    longest = 1
    with suppress(TileBasicError):
        while longest < sys.maxsize:
            _SCALARS.reserve((2 * longest, _BYTES_AN_ITEM), U8)
            longest *= 2
    s.exit_if(f"len({x.code}) + len({y.code}) > {longest}")


def unary(s: PythonSource, op: str, x: Operand) -> Operand:
    types = _results(op, x)
    if x.constant is not None and types and type(x.constant) in (int, float):
        with suppress(TileBasicError):
            return s.constant(operators.unary(_SCALARS, op, x.constant))
    if op == "NOT" and x.types <= BOOLS:
        return Operand.of(f"(not {x.code})", bool)
    if op == "-" and x.types <= {int, float, np.float32, np.float64, np.int32, np.int64}:
        return s.held(s.in_64_bits(Operand(f"(-{x.code})", types)))
    return s.guarded(
        s.temporary(f"{s.name(operators.unary)}(evaluator.builder, {s.name(op)}, {x.code})"), types
    )


def power(s: PythonSource, x: Operand, y: Operand, types: Types) -> Operand:
    """Its type depends on the exponent's sign, so `types` are those that have been seen."""
    if not (is_plain(x.types) and is_plain(y.types)):
        raise Untranslatable
    if type(y.constant) is int and x.types == {int} and 0 <= y.constant < 64:
        return s.in_64_bits(Operand.of(f"({x.code} ** {y.code})", int))
    if type(y.constant) is int and y.constant in (2, 3) and x.types <= {int, float, *_WIDE}:
        x = s.held(x)
        square = binary(s, "*", x, x)
        return square if y.constant == 2 else binary(s, "*", square, x)
    call = f"{s.name(operators.binary)}(evaluator.builder, '^', {x.code}, {y.code})"
    return s.guarded(s.temporary(call), types)
