"""What built-ins are written against: NumPy on the host, and IR in a kernel.

"Data" is a typed scalar or tile. The abstract methods take data and convert nothing; the others
bring a program's values to that form, and explain to the user when that cannot be done.
"""

import math
import operator
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple, overload

import numpy as np

from tilebasic.errors import Span, TileBasicError
from tilebasic.ir.core import Shape, Value
from tilebasic.layout.nested import Modes
from tilebasic.semantics import casts
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.functions import apply
from tilebasic.semantics.promotion import Hexadecimal, WrongType, promote, promote_to_float
from tilebasic.values.core import (
    MAX_AXES,
    NUMERIC,
    Array,
    Data,
    Extent,
    Index,
    Known,
    KnownData,
    Numeric,
    NumericT,
    Operand,
    Place,
    Term,
    Weak,
    describe,
    dtype_of,
    format_shape,
    is_known,
    is_number,
    is_weak,
    kind_of,
    shape_of,
)
from tilebasic.values.unrounded import is_unrounded, rounded, unrounded, widest

DIVISION_BY_ZERO = "Division by zero"
Combine = Callable[[Sequence[Data]], Sequence[Numeric]]
Message = Sequence[str | Numeric]

# What each function gives on Python's integers, which never wrap.
EXACT: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "max": max,
    "neg": operator.neg,
    "abs": abs,
}


class Division(NamedTuple):
    is_sound: Data  # BOOL, which broadcasts to the value that the quotient has become
    span: Span | None


class Deferred(NamedTuple):
    divisions: list[Division]
    scope: object  # one that is made in any other cannot wait


class Builder(ABC):
    in_kernel: bool
    in_tile_kernel = False
    powers: dict[Data, tuple[Data, Data]]  # in a kernel: the base and exponent behind some floats
    deferred: Deferred | None = None  # the divisions that wait for a WHERE: see `divisors.py`
    has_integer_sum = False  # so far; a kernel's new OUT array then widens to hold one
    guesses_types = False  # a kernel is being checked before its arguments are known
    span: Span | None = None  # of the source being evaluated
    call: Callable[[Term, Sequence[Term]], Term | None]  # the evaluator sets it

    # ------------------------------------------------------------ data

    def map(self, function: str, *operands: Numeric) -> Data:
        """Operands broadcast. A Python number takes the type of the last that is not one."""
        typed = [
            x
            for x in operands[function == "select" :]
            if not isinstance(x, int) and type(x) is not float
        ]
        dtype = dtype_of(typed[-1] if typed else operands[-1])
        data = [self.typed(x, dtype) if is_weak(x) else self.typed(x) for x in operands]
        return self._map(function, data)

    def _map(self, function: str, operands: Sequence[Data]) -> Data:
        if all(map(is_unrounded, operands[function == "select" :])):
            result = apply(function, *(np.asarray(widest(x)) for x in operands))[()]
            return unrounded(result) if dtype_of(result) is F64 else result
        return apply(function, *map(np.asarray, operands))[()]

    def cast(self, x: Data, dtype: DType) -> Data:
        return x if dtype_of(x) is dtype else casts.cast(np.asarray(widest(x)), dtype)[()]

    def unrounded(self, x: Known | Value) -> Data:
        """Integers, or a weak float, as an F32 that keeps their bits: see `values/unrounded.py`."""
        assert is_known(x)
        return unrounded(x)

    def rounded(self, x: Data) -> Data:
        """An F32 that has no more bits than that."""
        return rounded(x)

    def is_unrounded(self, x: object) -> bool:
        return is_unrounded(x)

    def bounds(self, x: Data) -> tuple[int, int]:
        """Two numbers that every lane of integers lies between."""
        x = np.asarray(x)
        return (int(x.min()), int(x.max())) if x.size else (0, 0)

    def as_ratio(self, x: Data) -> Sequence[Index] | None:
        """Integers that give a float as `offset + dividend / divisor`, if that spares it F64."""
        return None

    def note_comparison(self, x: Data) -> None:  # noqa: B027
        """This float is about to be compared with integers."""

    def bitcast(self, x: Data, dtype: DType) -> Data:
        return np.asarray(x).view(dtype.numpy)[()]

    @abstractmethod
    def iota(self, length: int) -> Data: ...

    @abstractmethod
    def broadcast(self, x: Data, shape: Shape) -> Data: ...

    @abstractmethod
    def reshape(self, x: NumericT, shape: Shape) -> NumericT | Data: ...

    @abstractmethod
    def permute(self, x: Data, order: Sequence[int]) -> Data: ...

    @abstractmethod
    def concatenate(self, parts: Sequence[Data], axis: int) -> Data: ...

    def of_scalars(self, scalars: Sequence[Data], shape: Shape) -> Data:
        """A tile of these, in row-major order."""
        return self.reshape(self.concatenate([self.reshape(x, (1,)) for x in scalars], 0), shape)

    @abstractmethod
    def repeat(self, x: Data, count: int, axis: int) -> Data:
        """As NumPy's: each lane is followed by its copies."""

    @abstractmethod
    def reduce(self, combiner: str, x: Data, axes: tuple[int, ...]) -> Data:
        """The axes stay, with size 1."""

    @abstractmethod
    def scan(self, combiner: str, x: Data, axis: int) -> Data: ...

    @abstractmethod
    def fold(
        self, combine: Combine, xs: Sequence[Data], axis: int, running: bool
    ) -> Sequence[Data]:
        """A reduction, or a scan if `running`. The types rise to those that `combine` gives."""

    @abstractmethod
    def first_extreme(self, combiner: str, x: Data, axis: int) -> Data:
        """Where along the axis the first "min" or "max" is. The axis stays."""

    @abstractmethod
    def sort(self, x: Data, axis: int, positions: bool) -> Data: ...

    @abstractmethod
    def mma(self, left: Data, right: Data, acc: Data, scales: Sequence[Data] = ()) -> Data:
        """As `ir.ops.Mma`, but the leading axes of `left` and `right` broadcast to `acc`'s.

        With two `scales` it is a `ScaledMma`. With none, one factor may be I8 and the other U8.
        """

    def nonzero(self, mask: Data) -> Sequence[Data]:
        """For each axis, the indices of the lanes that are true."""
        raise WrongType(
            "a kernel cannot filter by a BOOL, since a tile's shape is fixed",
            hint="WHERE(c, a, b) selects by a BOOL",
        )

    def has_long_sum(self, left: Data, right: Data) -> bool:
        """Whether these are tiles of 8-bit arrays whose whole product might overflow I32."""
        return False

    def as_tf32(self, x: Data) -> Data:
        """Note that data has been rounded to TF32."""
        return x

    @abstractmethod
    def check(self, condition: Numeric, message: Message, hint: str = "") -> None:
        """As `ir.ops.Check`."""

    def check_division(self, is_sound: Data, quotient: Term | None, hint: str) -> None:
        self.check(is_sound, (DIVISION_BY_ZERO,), hint)

    def overhang(self, x: Data) -> Data | None:
        """The lanes that were computed from beyond an array's edge, or None."""
        return None

    @property
    def scope(self) -> object:
        """In a kernel, the block whose values can be used here."""
        return None

    # ------------------------------------------------------------ memory

    def reserve(self, shape: Shape, dtype: DType) -> None:  # noqa: B027
        """On the host, refuse to work on more elements than memory holds.

        Repeated ones take no memory, but NumPy would go through them for days, deaf to Ctrl-C.
        """

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DType, like: Term | None = None) -> Array | Data:
        """What DIM makes."""

    @abstractmethod
    def own(self, x: Term) -> Term:
        """A copy of an array or a tile, for a variable to hold."""

    @abstractmethod
    def load(self, place: Place) -> Data: ...

    @abstractmethod
    def store(self, place: Place, x: Data) -> None:
        """`x` has the array's type, and broadcasts to the place."""

    @abstractmethod
    def atomic(self, kind: str, array: Array, indices: Sequence[Data], *values: Data) -> Data:
        """Indices and values have one shape. The values are the new one, then the expected."""

    @abstractmethod
    def view(self, place: Place) -> Array | Data:
        """A slice as an array; as data, if it cannot be one. So too with the next two."""

    @abstractmethod
    def permuted(self, array: Array, order: Sequence[int]) -> Array: ...

    @abstractmethod
    def reshaped(self, array: Array, shape: tuple[Extent, ...]) -> Operand: ...

    @abstractmethod
    def strides(self, array: Array) -> tuple[Extent, ...]: ...

    @abstractmethod
    def restrided(self, array: Array, extents: Shape, strides: Sequence[int]) -> Array:
        """Some of a strided array's elements, counted in memory from its first."""

    @abstractmethod
    def nested(self, fine: Array, nesting: Modes) -> Array:
        """The axes of an array, gathered into nested modes."""

    @abstractmethod
    def fine(self, array: Array) -> Array:
        """What `nested` was given."""

    @abstractmethod
    def read_tile(self, x: Data, place: Place) -> Data:
        """Part of data whose shape is that of `place.array`."""

    def write_tile(self, x: Data, place: Place, part: Data) -> Data:
        """A copy of the tile with part of it replaced. The host's variables hold no tiles."""
        raise NotImplementedError

    def load_all(self, array: Array) -> Data:
        return self.load(Place.whole(array))

    def copy(self, place: Place, source: Array) -> bool:
        """Store an array without reading it here, if that is possible."""
        return False

    def contains(self, array: Array, indices: Sequence[Index]) -> Numeric:
        return self.all(*map(self.within, indices, array.shape))

    def check_storable(self, array: Array, x: Operand) -> None:
        if array.readonly:
            hint = f"declare it as OUT {array.spelling}(…)" if self.in_kernel else ""
            raise TileBasicError(f"{array.name} is read-only", hint=hint)
        if dtype_of(x).is_float and not array.dtype.is_float:
            raise WrongType(
                f"a float cannot be stored in {array.name}, which holds {array.dtype}",
                hint=f"INT(x) rounds down, and {array.dtype}(x) rounds toward zero",
            )

    # ------------------------------------------------------------ absent lanes: see absence.py

    def count_present(self, x: Data, axes: tuple[int, ...]) -> Index:
        """How many lanes a reduction takes in. The axes stay, unless it is one number."""
        return math.prod(shape_of(x)[axis] for axis in axes)

    @abstractmethod
    def is_all_present(self, x: object) -> bool:
        """Whether it is certain that no lane is absent."""

    @abstractmethod
    def either_present(self, x: Term, y: Term) -> tuple[Term, Term]:
        """Two scalars, of which an absent one is replaced by the other."""

    @abstractmethod
    def in_loop(self, x: Term, is_watched: bool) -> Term:
        """An accumulator, as the loop that updates it reads it."""

    @abstractmethod
    def updated(self, old: Operand, new: Operand) -> Operand:
        """An accumulator's next value, which is the old one wherever the new is absent."""

    def keep_marks(self, array: Array, x: Term) -> None:  # noqa: B027
        """Give a host variable the marks of the value that it has just been filled with."""

    def copied(self, x: Numeric) -> Numeric:
        """Data that shares no memory with an array."""
        return x

    @abstractmethod
    def sm_count(self) -> int: ...

    # ------------------------------------------------------------ what only kernels know

    def grid_value(self, name: str, axis: int | None) -> Numeric:
        """BID or BLOCKS."""
        raise NotImplementedError

    def thread_index(self, axis: int | None) -> Numeric:
        raise TileBasicError("TID has a value only in a THREAD KERNEL", hint="BID is the block's")

    def shuffle(self, x: Numeric, lane: Extent) -> Numeric:
        raise TileBasicError("SHUFFLE works only in a THREAD KERNEL")

    def constant(self, x: Term, what: str) -> Term:
        """The value, which must be known when a kernel is compiled."""
        return x

    def simplified(self, index: Extent) -> Extent:
        """The integer scalar as an `int`, if its run-time parts cancel."""
        return index

    def size(self, extent: Extent) -> Numeric:
        """An extent as a program sees it."""
        return extent

    def label(self, x: object) -> str:
        """What the user would call a value, or nothing."""
        return x.name if isinstance(x, Array) else ""

    # ------------------------------------------------------------ indices

    @overload
    def index(self, function: str, *operands: Extent) -> Extent: ...
    @overload
    def index(self, function: str, *operands: Index) -> Index: ...
    @overload
    def index(self, function: str, *operands: Numeric) -> Numeric: ...
    def index(self, function: str, *operands: Numeric) -> Numeric:
        """`map` on I64 scalars and tiles. What is known comes back as a Python number.

        On the host that is exact, so a subscript far outside an array cannot wrap round into it.
        """
        x, y = operands[0], operands[-1]
        if type(x) is type(y) is int and function in EXACT and (y or function != "floordiv"):
            exact = EXACT[function](*operands)
            if not self.in_kernel or abs(exact) < 2**63:
                return exact
        if type(y) is int and y == {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(function):
            return x
        if type(x) is int and x == {"add": 0, "mul": 1}.get(function):
            return y
        result = self.map(function, *operands)
        return result.item() if isinstance(result, np.generic) else result

    def product(self, extents: Sequence[Extent]) -> Extent:
        total: Extent = math.prod(n for n in extents if is_known(n))
        for extent in extents:
            total = total if is_known(extent) else self.index("mul", total, extent)
        return total

    def count_tiles(self, extent: Extent, tile: Extent) -> Extent:
        return self.index("floordiv", self.index("add", extent, self.index("sub", tile, 1)), tile)

    def within(self, index: Index, extent: Extent) -> Numeric:
        if type(index) is int and type(extent) is int:
            return 0 <= index < extent
        return self.all(self.index("le", 0, index), self.index("lt", index, extent))

    def all(self, *conditions: Numeric) -> Numeric:
        result: Numeric = True
        for condition in conditions:
            if condition is not True:
                result = condition if result is True else self.index("and", result, condition)
        return result

    def positions(self, shape: Shape, axis: int) -> Data:
        """Each lane's coordinate along an axis, with size 1 along the others."""
        alone = tuple(n if other == axis else 1 for other, n in enumerate(shape))
        return self.reshape(self.iota(shape[axis]), alone)

    # ------------------------------------------------------------ a program's values

    def data(self, x: Term | None) -> Numeric:
        """A number or a tile, perhaps weak. An array is read."""
        if isinstance(x, NUMERIC):
            return x
        if isinstance(x, Array):
            return self.load_all(x)
        hint = "VAL(s$) reads a number from a string" if isinstance(x, str) else ""
        raise TileBasicError(f"a number is needed here, not {describe(x)}", hint=hint)

    def known(self, x: Term) -> Known:
        """The same, on the host, where everything is at hand."""
        return typing.cast(Known, self.data(x))

    def as_array(self, x: Term, what: str) -> Array:
        """The result of one of the host's expressions is put in an array of its own."""
        x = self.own(x) if isinstance(x, np.ndarray) else x
        if not isinstance(x, Array):
            raise TileBasicError(f"{what} needs an array, not {describe(x)}")
        return x

    def typed(self, x: Term, dtype: DType | None = None) -> Data:
        """As data of `dtype`, which a weak integer must fit; or of its type on its own."""
        x = self.data(x)
        if dtype is None:
            dtype = dtype_of(x)
            dtype = F32 if self.in_kernel and is_weak(x) and dtype is F64 else dtype
        elif type(x) is Hexadecimal:
            x = x.in_type(dtype)
        if dtype.is_integer and isinstance(x, int | Weak) and dtype_of(x) is I64:
            self._check_fits(x, dtype)
        if dtype is not F32:
            return self.convert(x, dtype)
        if is_weak(x) or not dtype_of(x).is_float:
            return self.unrounded(x.value if isinstance(x, Weak) else x)
        return self.cast(typing.cast(Data, x), F32)

    def convert(self, x: Numeric, dtype: DType) -> Data:
        """A cast that the program asks for: integers wrap, and F32 is rounded."""
        if isinstance(x, Weak):
            x = x.value
        elif isinstance(x, int | float) and not isinstance(x, np.float64):
            x = int(x) if type(x) is Hexadecimal else x
            if type(x) is int and not -(2**63) <= x < 2**64:
                raise TileBasicError(f"{x} is too large for an integer", hint="write a float")
            if not dtype.is_narrow and abs(x) < 2**31 and (dtype.is_float or dtype.is_signed):
                return dtype.scalar(x)  # the same, and much quicker
            return self.cast(np.asarray(x)[()], dtype)
        elif dtype is F32 and dtype_of(x) is F32:
            return self.rounded(x)
        return self.cast(x, dtype)

    def _check_fits(self, x: int | Weak, dtype: DType) -> None:
        low, high = dtype.limits
        trouble = f" does not fit in {dtype}, which holds {low} to {high}"
        hint = "cast to a wider type first"
        if isinstance(x, int):
            if not low <= x <= high:
                raise WrongType(f"{x}{trouble}", hint=hint)
        elif dtype is not I64:
            above = self.index("le", low, x.value)
            below = self.index("le", x.value, min(high, I64.limits[1]))
            self.check(self.all(above, below), (x.value, trouble), hint)

    def weakened(self, x: Numeric, weak: bool = True) -> Numeric:
        """An I64 or F64 scalar as a weak number, if `weak`."""
        if not weak or dtype_of(x) is BOOL:
            return bool(x) if isinstance(x, np.bool_) else x
        return Weak(x) if isinstance(x, Value) else x.item() if isinstance(x, KnownData) else x

    def unify(
        self, values: Sequence[Term], widen: bool = True, floats: bool = False
    ) -> tuple[list[Data], bool]:
        """Operands that broadcast together, as data of one type; and whether that is weak."""
        operands = [self.data(x) for x in values]
        shape = self.common_shape(operands, values)
        kinds = map(kind_of, operands)
        kind = (
            promote_to_float(*kinds, scalars=not shape) if floats else promote(*kinds, widen=widen)
        )
        return [self.typed(x, kind.dtype) for x in operands], kind.weak

    def common_shape(self, operands: Sequence[object], sources: Sequence[object] = ()) -> Shape:
        shape: Shape = ()
        seen = None
        for operand, source in zip(operands, sources or operands, strict=True):
            other = shape_of(operand)
            if not other or other == shape:
                continue
            for a, b in zip(reversed(shape), reversed(other), strict=False):
                if a != b and 1 not in (a, b):
                    raise TileBasicError(
                        f"{self.contrast(seen, shape, source, other)}: they do not broadcast",
                        hint="from the last axis back, extents must be equal or 1; "
                        "COLUMN(v) makes a vector n x 1",
                    )
            pairs = zip_longest(reversed(shape), reversed(other), fillvalue=1)
            shape, seen = tuple(b if a == 1 else a for a, b in pairs)[::-1], source
            check_size(shape)
        return shape

    def contrast(self, x: object, x_shape: Shape, y: object, y_shape: Shape) -> str:
        first, second = self.label(x) or "the first", self.label(y) or "the second"
        if first.endswith("'s tile"):
            second = second.removesuffix(" tile")
        return f"{first} is {format_shape(x_shape)} but {second} is {format_shape(y_shape)}"

    def scalar(self, x: Term, what: str) -> Numeric:
        """One number. A tile of one element will do."""
        if isinstance(x, Operand):
            x = self.data(x)
            if math.prod(shape_of(x)) == 1:
                return self.reshape(x, ()) if shape_of(x) else x
        raise TileBasicError(f"{what} must be one number, not {describe(x)}")

    def extent(self, x: Term, what: str) -> Extent:
        """An integer, as an `int` or a run-time I64. A known float like `8 / 2` will do."""
        x = self.scalar(x, what)
        if is_number(x) and (not dtype_of(x).is_float or float(x).is_integer()):
            return int(x)
        if dtype_of(x).is_float:
            found = f"{float(x):g}" if is_number(x) else "a float"
            hint = "\\ divides and rounds down, and CDIV(a, b) rounds up"
            raise WrongType(f"{what} must be an integer, not {found}", hint=hint)
        return typing.cast(Value, self.convert(x, I64))

    def integer(self, x: Term, what: str) -> int:
        return int(typing.cast(int, self.extent(self.constant(self.scalar(x, what), what), what)))

    def length(self, x: Term, what: str) -> int:
        """An `integer` that is an extent of a tile or a layout."""
        return self.integer(x, what)

    def extents(self, args: Sequence[Term], what: str = "an extent") -> Shape:
        """A shape, from integers and tuples of them."""
        shape = tuple(self.length(x, what) for x in flatten(args))
        if any(n < 0 for n in shape):
            raise TileBasicError(f"{what} cannot be negative, and this is {min(shape)}")
        check_rank(len(shape))
        check_size(shape)
        return shape

    def axis(self, axis: Term, x: Term) -> int:
        number, rank = self.integer(axis, "an axis"), len(shape_of(x))
        if not -rank <= number < rank:
            raise TileBasicError(
                f"there is no axis {number} in {describe(x)}",
                hint="axes count from 0, or from the end when negative",
            )
        return number % rank

    def truth(self, x: Term) -> Numeric:
        """A number or a tile as BOOL: true where it is not 0."""
        return self.weakened(self.convert(self.data(x), BOOL))


def flatten(values: Sequence[Term]) -> list[Term]:
    return [y for x in values for y in (flatten(x) if isinstance(x, tuple) else (x,))]


def check_rank(rank: int) -> None:
    if rank > MAX_AXES:
        raise TileBasicError(f"this has {rank} axes, and the limit is {MAX_AXES}")


def check_size(shape: Shape) -> None:
    """An empty array counts too, since its strides must fit in 64 bits."""
    if math.prod(n or 1 for n in shape) >= 2**59:
        raise TileBasicError(f"an array of {format_shape(shape)} is larger than any memory")


def element_type(x: Term) -> DType:
    if not isinstance(x, DType):
        hint = "write a type such as F32, or TYPEOF(A)"
        raise TileBasicError(f"a type is needed here, not {describe(x)}", hint=hint)
    return x
