"""Translates work on whole arrays into calls of `tiles.py` and `variables.py`.

An operand is a `HostArray` that has not been read, a `Tile` that translated code has computed, or
a NumPy array from the evaluator. As there, an array is read only when its operator is applied.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilebasic.host.jit import tiles, variables
from tilebasic.host.jit.operators import is_plain, within
from tilebasic.host.jit.profile import ARRAYS, Types
from tilebasic.host.jit.shortcuts import FLOAT_FUNCTIONS
from tilebasic.host.jit.source import Operand, PythonSource, Untranslatable
from tilebasic.host.jit.tiles import Tile
from tilebasic.semantics.dtypes import F32, F64
from tilebasic.values.core import HostArray

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "\\": "floordiv", "MOD": "mod"}
_OPERATORS |= {"AND": "and", "OR": "or", "XOR": "xor"}
_RELATIONS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "lt", ">=": "le"}
_UNARY = {"-": "neg", "NOT": "not"}
_OF_TWO = {"MIN": "min", "MAX": "max", "ATAN2": "atan2", "HYPOT": "hypot"}
_FOLDS: dict[str, Callable[..., object]] = {
    "SUM": tiles.total,
    "MEAN": tiles.mean,
    "MIN": partial(tiles.folded, "min"),
    "MAX": partial(tiles.folded, "max"),
    "ANY": partial(tiles.folded, "or"),
    "ALL": partial(tiles.folded, "and"),
}
_OF_ONE: dict[str, Callable[..., object]] = {
    **{name: partial(tiles.mapped, f) for name, f in {**FLOAT_FUNCTIONS, "ABS": "abs"}.items()},
    **{dtype.name: partial(tiles.converted, dtype) for dtype in (F32, F64)},
    "ARGMIN": partial(tiles.position, np.argmin),
    "ARGMAX": partial(tiles.position, np.argmax),
    "COLUMN": tiles.column,
    "TRANSPOSE": tiles.transposed,
    **_FOLDS,
}
_EXACT_IN_F32 = 2**24


def is_array(x: Operand) -> bool:
    return bool(x.types) and x.types <= ARRAYS | {Tile}


def tile(s: PythonSource, x: Operand) -> Operand:
    """An array's elements. A number comes back as it is."""
    if x.types == {Tile} or is_plain(x.types):
        return x
    if not is_array(x) or not s.may_read_arrays:
        raise Untranslatable
    s.exit_if("evaluator.builder.has_edges")  # the evaluator then follows rescalings
    if x.types == {HostArray}:
        return Operand.of(f"{s.name(variables.loaded)}({x.code}, {bool(x.role)})", Tile)
    return Operand.of(f"{s.name(variables.taken_over)}(evaluator.builder, {x.code})", Tile)


def applied(s: PythonSource, function: Callable[..., object], *args: Operand | str) -> str:
    """The local that holds the result. Tiles are used once, so their locals let go of them."""
    operands = [tile(s, x) if isinstance(x, Operand) else Operand.of(x) for x in args]
    result = s.temporary(f"{s.name(function)}({', '.join(x.code for x in operands)})")
    if spent := [x.code for x in operands if Tile in x.types and x.code.isidentifier()]:
        s.add(f"{' = '.join(spent)} = None")
    return result


def _result(s: PythonSource, local: str, seen: Types) -> Operand:
    """Of a function that may give a scalar. `seen` are the types that the evaluator has given."""
    return s.guarded(local, seen if is_plain(seen) else frozenset({Tile}))


def binary(s: PythonSource, op: str, x: Operand, y: Operand, seen: Types) -> Operand:
    if op == "@" and is_array(x) and is_array(y):
        return _result(s, applied(s, tiles.product, x, y), seen)
    if op in _RELATIONS:
        x, y = (within(s, side, -_EXACT_IN_F32, _EXACT_IN_F32) for side in (x, y))
        x, y = (y, x) if op[0] == ">" else (x, y)
    if not (function := _OPERATORS.get(op) or _RELATIONS.get(op)):
        raise Untranslatable
    return Operand.of(applied(s, tiles.combined, repr(function), x, y), Tile)


def unary(s: PythonSource, op: str, x: Operand) -> Operand:
    if op not in _UNARY:
        raise Untranslatable
    return Operand.of(applied(s, tiles.mapped, repr(_UNARY[op]), x), Tile)


def power(s: PythonSource, x: Operand, y: Operand) -> Operand:
    if not is_array(x) or type(y.constant) is not int or y.constant not in (2, 3, 4):
        raise Untranslatable
    return Operand.of(applied(s, tiles.raised, x, y.code), Tile)


def built_in(
    s: PythonSource, name: str, args: Sequence[Operand], along: Operand | None, seen: Types
) -> Operand:
    """At least one of the arguments is an array."""
    count = len(args)
    if along:
        if name not in _FOLDS or count != 1 or along.types != {int}:
            raise Untranslatable
        return Operand.of(applied(s, _FOLDS[name], *args, along.code), Tile)
    if name == "TRANSPOSE" and count == 1 and HostArray in args[0].types:
        if args[0].types != {HostArray}:
            raise Untranslatable
        view = s.temporary(f"{s.name(variables.transposed)}({args[0].code})")
        return args[0]._replace(code=view, constant=None)
    if name in _OF_ONE and count == 1:
        return _result(s, applied(s, _OF_ONE[name], *args), seen)
    if name in _OF_TWO and count == 2:
        return Operand.of(applied(s, tiles.combined, repr(_OF_TWO[name]), *args), Tile)
    if name == "CLAMP" and count == 3 and is_array(args[0]):
        return built_in(s, "MIN", [built_in(s, "MAX", args[:2], None, seen), args[2]], None, seen)
    if name == "WHERE" and count == 3 and is_array(args[0]):
        return Operand.of(applied(s, tiles.chosen, *args), Tile)
    raise Untranslatable


def watched(s: PythonSource, x: Operand) -> Operand:
    """An accumulator that goes elsewhere is told what it is."""
    if not x.role:
        return x
    code = f"evaluator.builder.in_loop({x.code}, {x.role is x.role.WATCHED})"
    return Operand(s.temporary(code), x.types)


def passed(s: PythonSource, x: Operand) -> Operand:
    """For a FUNCTION's parameter."""
    if not is_array(x) or x.types == {HostArray}:
        return watched(s, x)
    if HostArray in x.types:
        raise Untranslatable
    s.forget_views()  # or they would keep every such array alive
    return Operand.of(applied(s, variables.as_array, x), HostArray)


def handed_over(s: PythonSource, x: Operand) -> Operand:
    """As the evaluator would have given it."""
    if x.types != {Tile}:
        return watched(s, x)
    return Operand(applied(s, variables.handed_over, "evaluator.builder", x), ARRAYS - {HostArray})
