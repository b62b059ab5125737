"""What a variable holds where paths meet.

A number or a tile crosses a join in a `Slot`, of the type to which the paths' values promote.

    IF c THEN x = 1 ELSE x = F32(y)     x is F32
    IF c THEN z = 1                     z is a `Maybe`: reading it checks that it was set
    IF c THEN t = A(0) ELSE t = B(0)    with tiles of two shapes, t is a `Conflict`
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeGuard, TypeVar

from tilebasic.check import carried_marks
from tilebasic.check.arrays import KernelArray
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.carried_marks import CarriedMarks
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.frame import Unsettled
from tilebasic.ir.core import Shape, Type, Value
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BOOL
from tilebasic.semantics.promotion import Hexadecimal, Kind, WrongType, promote
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NUMERIC,
    Numeric,
    Term,
    Weak,
    describe,
    format_shape,
    is_known,
    kind_of,
)

_T = TypeVar("_T")
_S = TypeVar("_S", bound="Slot | Conflict")


@dataclass(frozen=True)
class Maybe(Unsettled):
    """A variable that only some paths have assigned."""

    value: Numeric
    is_set: Value

    def settle(self, b: Builder, name: ast.Name) -> Term:
        b.check(self.is_set, (f"{name.text} has no value",), "assign it on every path to here")
        return self.value

    def peek(self) -> Numeric:
        return self.value


@dataclass(frozen=True)
class Conflict(Unsettled):
    """A variable on which the paths disagree. That is an error only if it is read."""

    error: TileBasicError
    array: KernelArray | None = None  # what TILE and PAD may start from again

    def settle(self, b: Builder, name: ast.Name) -> Term:
        error = self.error
        if error.span:
            raise error
        raise type(error)(f"{name.text} {error.message}", name.span, error.hint, error.notes)


@dataclass(frozen=True)
class Outline:
    """Stands for a tuple whose items cross a join one by one: see `tuples.py`."""

    length: int


Carried: TypeAlias = Numeric | Maybe | None  # what can cross a join. None stands for no value.


class Slot(NamedTuple):
    """The type in which a variable crosses a join."""

    kind: Kind
    shape: Shape
    may_be_unset: bool
    marks: CarriedMarks | None = None

    @property
    def types(self) -> list[Type]:
        flags = [*[Type(BOOL)] * self.may_be_unset, *(self.marks.types if self.marks else ())]
        return [Type(self.kind.dtype, self.shape), *flags]

    def pack(self, b: KernelBuilder, x: Carried) -> list[Value]:
        is_set = x.is_set if isinstance(x, Maybe) else x is not None
        data = b.typed(0 if x is None else held(x), self.kind.dtype)
        marks = self.marks.pack(held(x), self.shape) if self.marks else ()
        flags = [*[is_set] * self.may_be_unset, *marks]
        return list(b.values([b.broadcast(data, self.shape), *flags]))

    def unpack(self, values: Sequence[Value], name: str) -> Numeric | Maybe:
        values[0].name = name
        if self.marks:
            self.marks.unpack(values[0], values[1 + self.may_be_unset :])
        value = Weak(values[0]) if self.kind.weak else values[0]
        return Maybe(value, values[1]) if self.may_be_unset else value


def held(x: _T | Maybe) -> _T | Numeric:
    return x.value if isinstance(x, Maybe) else x


def is_numeric(x: object) -> TypeGuard[Numeric | Maybe]:
    return isinstance(held(x), NUMERIC)


def is_static(x: object) -> bool:
    """Whether a value uses nothing of the IR, and so can be used anywhere."""
    if isinstance(x, tuple):
        return all(map(is_static, x))
    return not isinstance(x, Value | Weak | KernelArray | Maybe)


def same(x: object, y: object) -> bool:
    if x is y:
        return True
    if type(x) is not type(y):
        return False
    if isinstance(x, tuple) and isinstance(y, tuple):
        return len(x) == len(y) and all(map(same, x, y))
    if isinstance(x, NUMERIC) and is_known(x):
        return repr(x) == repr(y)  # which tells the two zeros apart
    return bool(x == y)


def slot_for(values: Sequence[Carried], places: dict[Value, Span]) -> Slot | Conflict:
    """`places` says where tiles were assigned."""
    present = [x.value if isinstance(x, Maybe) else x for x in values if x is not None]
    tiles = list({x.shape: x for x in present if isinstance(x, Value) and x.shape}.values())
    if len(tiles) > 1:
        first, second = (format_shape(tile.shape) for tile in tiles[:2])
        notes = ((f"here it is {format_shape(x.shape)}", places[x]) for x in tiles if x in places)
        message = f"is {first} on one path to here and {second} on another"
        hint = "give it one shape on both, or use two variables"
        return Conflict(TileBasicError(message, None, hint, tuple(notes)))
    try:
        kind = promote(*map(kind_of, present), widen=False)
    except WrongType as error:
        return Conflict(WrongType(f"has two types here, and {error.message}", hint=error.hint))
    for x in present:
        x = x.in_type(kind.dtype) if type(x) is Hexadecimal else x
        if type(x) is int and kind.dtype.is_integer and not _fits(x, kind):
            message = (
                f"is {x} on one path to here and {kind.dtype} on another, which cannot hold it"
            )
            return Conflict(WrongType(message, hint="cast the other to a wider type"))
    may_be_unset = any(x is None or isinstance(x, Maybe) for x in values)
    return Slot(kind, tiles[0].shape if tiles else (), may_be_unset)


def with_marks(b: KernelBuilder, slot: _S, values: Sequence[object]) -> _S:
    """The slot, made to carry the marks of these values too."""
    if not isinstance(slot, Slot):
        return slot
    given = [held(x) for x in values if x is not None]
    return slot._replace(marks=carried_marks.join(b, given, slot.shape))


def _fits(number: int, kind: Kind) -> bool:
    low, high = kind.dtype.limits
    return low <= number <= high


def join_static(x: object, y: object) -> KernelArray | Conflict:
    """Two different values, of which one at least cannot be carried at run time."""
    for side in (x, y):
        if isinstance(side, Conflict):
            return side
    if isinstance(x, KernelArray) and isinstance(y, KernelArray) and x.shape is y.shape:
        if not same((x.pad, x.pad_mode), (y.pad, y.pad_mode)):
            error = TileBasicError(
                "has a different PAD on each path to here", hint="put PAD before the IF or the loop"
            )
            return Conflict(error, replace(x, tile=None, pad=None, pad_mode=None))
        if x.readonly == y.readonly and x.memory is y.memory:
            is_settled = x.tile == y.tile or (x.tile is None and x.tile_varies)
            return x if is_settled else replace(x, tile=None, tile_varies=True)
    if x is None or y is None:
        message = "is set only inside an IF or a loop that may not run"
        return Conflict(TileBasicError(message, hint="set it before that"))
    first, second = (
        describe((0,) * side.length if isinstance(side, Outline) else held(side)) for side in (x, y)
    )
    second = "a different one" if second == first else second
    return Conflict(
        TileBasicError(
            f"is {first} on one path to here and {second} on another",
            hint="only numbers and tiles may depend on the path taken at run time",
        )
    )
