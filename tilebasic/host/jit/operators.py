"""Translates operators: into Python's own where those agree with ours, and else into calls.

Result types are not worked out here. They are found by trying the real operator on samples.
Translated code runs with NumPy's overflow and division by zero set to raise, so those are exits.
"""

import sys
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.host.builder import HostBuilder
from tilebasic.host.jit.profile import NOTHING, Types
from tilebasic.host.jit.source import Operand, PythonSource, Untranslatable
from tilebasic.operations import operators
from tilebasic.runtime.launcher import Launcher
from tilebasic.semantics.dtypes import F32, F64, U8, DType
from tilebasic.semantics.functions import FUNCTIONS
from tilebasic.semantics.promotion import holds, promote
from tilebasic.values.core import kind_of
from tilebasic.values.unrounded import Unrounded, unrounded

BOOLS: Types = frozenset({bool, np.bool_})
JOINABLE: tuple[Types, ...] = (frozenset({str}), frozenset({tuple}))
_SYMBOLS = {"=": "==", "<>": "!=", "\\": "//", "MOD": "%", "AND": "&", "OR": "|", "XOR": "^"}
_SHIFTS = {"SHL": "<<", "SHR": ">>"}
_LOGIC = ("AND", "OR", "XOR")
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
_WIDE = {dtype.numpy.type: dtype for dtype in DType if not dtype.is_narrow}
UNBOXED = {dtype.numpy.type: dtype for dtype in DType if dtype is F64 or not dtype.is_float}
_SAMPLES = {DType: F32, tuple: (), str: "1", Unrounded: unrounded(1.0)}
_MOST_CASES = 6
_LONGEST_CODE = 80  # Python's parser recurses on each bracket
_BYTES_AN_ITEM = 32  # at most, while strings or tuples are joined
_SCALARS = HostBuilder(Launcher())  # it never meets an array, so it never looks for a device


def is_plain(types: Types) -> bool:
    """Whether they are those of values that never change: anything but arrays and functions."""
    return bool(types) and all(issubclass(t, (int, float, np.generic, *_SAMPLES)) for t in types)


def _sample(kind: type) -> Any:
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
        if op in _SHIFTS:
            return is_alike and not wide.is_float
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
    types, pairs = _results(op, x, y), list(product(x.types, y.types))
    if op == "+" and x.types == y.types and types in JOINABLE:
        x, y = s.held(x), s.held(y)
        check_length(s, x, y)
        joined = s.temporary(f"{x.code} + {y.code}")
        if y.is_flat:
            s.add(f"if {x.code} is evaluator.immutable: evaluator.immutable = {joined}")
        return Operand(joined, types)
    if (x.unboxed or y.unboxed) and len(types) == 1:
        with s.attempt():
            return _unboxed(s, op, x, y, *types)
    if all(_is_native(op, *pair) for pair in pairs):
        return _native(s, op, x, y, types)
    if 1 < len(pairs) <= _MOST_CASES:
        return _by_cases(s, op, s.held(x), s.held(y))
    if len(pairs) == 1 and types:
        with s.attempt():
            return _mixed(s, op, x, y, *pairs[0], *types)
    return _called(s, op, x, y, types)


def _unboxed(s: PythonSource, op: str, x: Operand, y: Operand, result: type) -> Operand:
    """F64 and integers, computed as Python numbers."""
    left, right = x.unboxed or x, y.unboxed or y
    typed = (x.types | y.types) - {int, float}
    if op in _SHIFTS or (op in _LOGIC and np.bool_ in typed):
        raise Untranslatable
    if {result} in (left.types, right.types) and result in _WIDE and len(typed) == 1:
        return binary(s, op, left, right)  # one is boxed already, and NumPy boxes the result
    if not left.types | right.types <= {int, float} or not typed <= UNBOXED.keys():
        raise Untranslatable
    dtype = F32
    with suppress(TileBasicError):
        dtype = promote(*(kind_of(_sample(kind)) for kind in x.types | y.types)).dtype
    wide = dtype.numpy.type
    if result not in (bool, wide) or dtype is F32 or not _is_native(op, wide, wide):
        raise Untranslatable
    limits = (-(2**53), 2**53) if dtype.is_float else dtype.limits
    left = left if x.unboxed and dtype.is_integer else within(s, left, *limits)
    right = right if y.unboxed and dtype.is_integer else within(s, right, *limits)
    code = f"({left.code} {_SYMBOLS.get(op, op)} {right.code})"
    if result is bool:
        return Operand.of(code, bool)
    number = Operand.of(s.temporary(code), float if dtype.is_float else int)
    return s.boxed(within(s, number, *limits), result)


def _called(s: PythonSource, op: str, x: Operand, y: Operand, types: Types) -> Operand:
    call = f"{s.name(operators.binary)}(evaluator.builder, {s.name(op)}, {x.code}, {y.code})"
    return s.guarded(s.temporary(call), types)


def _by_cases(s: PythonSource, op: str, x: Operand, y: Operand) -> Operand:
    result, types, word = s.temporary("None"), NOTHING, "if"
    for left, right in product(x.types, y.types):
        test = f"type({x.code}) is {s.name(left)} and type({y.code}) is {s.name(right)}"
        with s.block(f"{word} {test}"):
            case = binary(s, op, x.of_type(left), y.of_type(right))
            s.add(f"{result} = {case.code}")
        types, word = types | case.types, "elif"
    return Operand(result, types)


def _mixed(
    s: PythonSource, op: str, x: Operand, y: Operand, left: type, right: type, result: type
) -> Operand:
    """Numbers of narrow or different types are first converted to the type that they meet in."""
    kinds = {left, right}
    if not all(issubclass(kind, int | float | np.generic) for kind in kinds):
        raise Untranslatable
    is_typed_float = any(kind_of(_sample(t)).dtype.is_float for t in kinds - {float, Unrounded})
    if op in _COMPARISONS and not is_typed_float and kinds & {float, Unrounded}:
        return binary(s, op, _as_python(s, x), _as_python(s, y))  # which compares them exactly
    if result is Unrounded and op in ("+", "-", "*", "/"):
        exact = binary(s, op, *(converted(s, side, float) for side in (x, y)))
        return Operand.of(s.temporary(f"{s.name(unrounded)}({exact.code})"), Unrounded)
    if result is float and op == "\\":
        x, y = s.held(x), s.held(y)
        s.exit_if(f"not (abs({x.code}) < 1e15 and 1e-15 < {y.code} < 1e15)")  # no INF, and no -0
        return Operand.of(f"({x.code} // {y.code})", float)
    if result is float and op == "/":
        return binary(s, op, converted(s, x, float), converted(s, y, float))
    wide = promote(*(kind_of(_sample(kind)) for kind in kinds)).dtype.numpy.type
    typed = kinds - {int, float}
    is_exact = all(holds(_WIDE[wide], kind_of(_sample(kind)).dtype) for kind in typed)
    if not (is_exact if op in _COMPARISONS else result is wide):
        raise Untranslatable
    x, y = (side if side.types <= {int, float} else converted(s, side, wide) for side in (x, y))
    if not _is_native(op, *x.types, *y.types) or any(map(_is_integer, typed)):
        raise Untranslatable
    return _native(s, op, x, y, frozenset({result}))


def _as_python(s: PythonSource, x: Operand) -> Operand:
    return converted(s, x, float if x.types <= {float, Unrounded} else int)


def converted(s: PythonSource, x: Operand, kind: type) -> Operand:
    """To a type that holds it. An `int` that does not fit is an exit."""
    if x.types == {kind}:
        return x
    if x.unboxed and kind in (int, float):
        return converted(s, x.unboxed, kind)
    if x.types == {Unrounded} and kind is not float:
        return x.of_type(kind) if kind is np.float32 else converted(s, converted(s, x, float), kind)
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
        x = x if wides else within(s, x.of_type(int), 1 - 2**63, 2**63 - 1)
        y = within(s, y.of_type(int), 0, min((dtype.bits for dtype in wides), default=64) - 1)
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
    if types and (type(x.constant) is int or type(x.constant) is float):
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
    if x.types == y.types == types == {int}:
        y = within(s, y, 0, 63)
        return s.in_64_bits(Operand.of(f"({x.code} ** {y.code})", int))
    if (
        type(y.constant) is int
        and y.constant in (2, 3, 4)
        and x.types <= {int, float, Unrounded, *_WIDE}
    ):
        x = s.held(x)
        square = binary(s, "*", x, x)
        square = s.held(square)
        return (
            square if y.constant == 2 else binary(s, "*", square, x if y.constant == 3 else square)
        )
    if x.types | y.types <= {int, float} and type(y.constant) is float and y.constant % 1:
        power = FUNCTIONS["pow"].meaning
        return Operand.of(s.temporary(f"float({s.name(power)}(float({x.code}), {y.code}))"), float)
    return _called(s, "^", x, y, types)
