"""The values of expressions.

| Value | On the host | In a kernel |
|---|---|---|
| weak number, TRUE, FALSE | `int`, `float`, `bool` | the same if constant, else `Weak` |
| typed scalar | `np.generic` | the same if constant, else `ir.Value` |
| tile | `np.ndarray`, never changed in place | `ir.Value` |
| array or view | `HostArray` | another subclass of `Array` |
| the rest | `str`, `tuple`, `DType`, `Layout`, `Routine`, `Builtin`, `NONE` | the same |

Each of these unions holds the one before: `Data` (typed scalars and tiles), `Numeric` (and weak
numbers), `Operand` (and arrays), `Term` (everything). `Builder.data` and `Builder.typed` narrow a
term, or tell the user why they cannot.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from types import EllipsisType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypeGuard,
    TypeVar,
)

import numpy as np

from tilebasic.ir.core import Shape, Value
from tilebasic.layout.core import Layout
from tilebasic.layout.nested import Modes, Nested
from tilebasic.semantics.dtypes import BOOL, F64, I64, DType
from tilebasic.semantics.promotion import Hexadecimal, Kind
from tilebasic.syntax import ast

if TYPE_CHECKING:
    from typing_extensions import TypeIs

MAX_AXES = 8

_T = TypeVar("_T")

# From a name in upper case to a top-level constant's value or a `Routine`; None if there is none.
Resolver = Callable[[str], "Term | None"]


class TopLevel:
    """A `Resolver` that knows whether its names can be given new meanings."""

    is_final = False


def is_final(resolve: Resolver) -> bool:
    """Whether nothing that it finds can be redefined, as in the library."""
    return isinstance(resolve, TopLevel) and resolve.is_final


@dataclass(frozen=True)
class Routine:
    """A KERNEL, FUNCTION or SUB, with the top-level names that it sees."""

    node: ast.Definition
    resolve: Resolver = field(repr=False)
    _kept: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    def kept(self, make: Callable[["Routine"], _T]) -> _T:
        """`make(self)`, worked out once. Unlike a cache, this keeps no routine alive."""
        if make not in self._kept:
            self._kept.setdefault(make, make(self))
        result: _T = self._kept[make]
        return result

    def keep(self, make: Callable[["Routine"], _T], result: _T) -> None:
        """Say what `kept(make)` is to give."""
        self._kept[make] = result

    @property
    def name(self) -> str:
        return self.node.name.text


class NotGiven(Enum):
    """The value of an optional argument that was left out. Python calls it None."""

    NONE = "NONE"

    def __str__(self) -> str:
        return "NONE"


NONE = NotGiven.NONE


class PadMode(Enum):
    """A PAD that reads another of the array's elements: see `operations/stencils.py`."""

    WRAP = "wrap"
    CLAMP = "clamp"
    REFLECT = "reflect"

    def __str__(self) -> str:
        return f'"{self.value}"'


@dataclass(frozen=True, slots=True)
class Weak:
    """A weak number that is known only at run time, held in an I64 or F64 scalar."""

    value: Value


KnownData: TypeAlias = np.generic | np.ndarray
Data: TypeAlias = KnownData | Value  # a typed scalar or tile
Known: TypeAlias = int | float | KnownData  # a number or a tile that is at hand
Numeric: TypeAlias = Known | Value | Weak
Extent: TypeAlias = int | Value  # one integer: an `int`, or an I64 that is known at run time
Index: TypeAlias = int | Data  # the same or a tile of them, or a condition on them
_Extent = TypeVar("_Extent", bound=Extent, covariant=True)
NumericT = TypeVar("NumericT", bound=Numeric)


@dataclass(frozen=True, kw_only=True, eq=False)
class Array:
    """Memory seen through a shape. In a kernel an extent may be an I64 scalar."""

    dtype: DType
    shape: tuple[Extent, ...]
    name: str = "the array"
    tile: Shape | None = None  # extents of the last axes
    tile_varies: bool = False  # it has no `tile` because a kernel's paths have disagreed
    pad: Data | None = None  # a scalar of `dtype`; with one, nothing is out of range
    pad_mode: PadMode | None = None  # with one, `pad` is a 0 that only an empty array gives
    readonly: bool = False
    nesting: Modes | None = None  # the nested shape of its axes, if any is more than a number
    coordinates: Nested | None = None  # from IDENTITY: its elements are indices into this shape

    @property
    def spelling(self) -> str:
        """What stands for it in the code that a hint suggests."""
        return "name" if self.name == Array.name else self.name

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


class StorageLike(Protocol):
    """The memory behind host arrays. It may be on a device until one of these is called."""

    exact: "StorageLike | None"  # unrounded F32 elements in F64; a write leaves None here
    marks: "StorageLike | int | None"  # see operations/eager_marks.py; so too

    def read(self) -> np.ndarray:
        """All its elements, flat."""

    def write(self) -> np.ndarray:
        """The same, for a caller that is about to change them."""

    @property
    def reach(self) -> range:
        """Which of them a program may use."""


@dataclass(frozen=True, kw_only=True, eq=False)
class HostArray(Array):
    shape: Shape
    storage: StorageLike
    offset: int
    strides: tuple[int, ...]  # in elements
    temporary: bool = False  # no variable holds its storage, so assigning it need not copy
    is_copy: bool = False  # it is read-only just because it stands for a view, and is none
    in_constant: bool = False  # a constant's tuple holds its storage, so it is never temporary
    in_list: bool = False  # Python passed it in a list, which a FUNCTION takes with no copy
    is_watched: bool | None = None  # how a loop that updates it is reading it, if one is

    @property
    def has_marks(self) -> bool:
        """Whether some of its storage's elements may be absent."""
        return not (self.storage.marks is None or isinstance(self.storage.marks, int))

    @property
    def is_plain(self) -> bool:
        """Whether it can be written, and its elements are all that its storage has."""
        storage = self.storage
        return not (self.readonly or storage.exact or (storage.marks and self.has_marks))

    def but(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, which takes ten times as long."""
        changed = object.__new__(type(self))
        object.__setattr__(changed, "__dict__", self.__dict__ | changes)
        return changed

    def numpy(self, write: bool = False) -> np.ndarray:
        """Its elements on the host, with no copy."""
        flat = self.storage.write() if write else self.storage.read()
        if self.strides == (1,):
            return flat[self.offset : self.offset + self.shape[0]]
        if 0 in self.shape:
            return np.empty(self.shape, flat.dtype)
        size = flat.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), self.offset * size, strides)

    @staticmethod
    def over(
        storage: StorageLike, dtype: DType, shape: Shape, strides: Sequence[int] | None = None
    ) -> "HostArray":
        """All of a new storage, in row-major order unless there are `strides`."""
        array, own = object.__new__(HostArray), _NEW_FIELDS.copy()
        own["dtype"], own["shape"], own["storage"] = dtype, shape, storage
        own["strides"] = row_major(shape) if strides is None else strides
        object.__setattr__(array, "__dict__", own)
        return array


# In the usual order, on which the speed of Python's attributes depends.
_NEW_FIELDS = {x.name: x.default for x in fields(HostArray)} | {"offset": 0, "temporary": True}


class Range(NamedTuple, Generic[_Extent]):
    """`length` indices from `start` on. Each part is an integer scalar."""

    start: _Extent
    length: _Extent
    step: _Extent | int = 1


@dataclass(frozen=True, slots=True)
class Place:
    """Part of an array, already checked. Each axis has a `Range`, or an integer scalar or tile."""

    array: Array
    subscripts: tuple[Range[Extent] | Index, ...]
    is_tile: bool = False
    unshifted: "Place | None" = None  # what SHIFTED made it from. It may then overhang unchecked.

    @property
    def is_gather(self) -> bool:
        return any(shape_of(subscript) for subscript in self.subscripts)

    @property
    def ranges(self) -> list[Range[Extent]]:
        return [subscript for subscript in self.subscripts if isinstance(subscript, Range)]

    @classmethod
    def whole(cls, array: Array) -> "Place":
        return cls(array, tuple(Range(0, extent) for extent in array.shape))


class NamedFunction(Protocol):
    """A `Builtin`, which is declared in a later layer."""

    @property
    def name(self) -> str: ...

    @property
    def signature(self) -> str: ...


Operand: TypeAlias = Numeric | Array  # what arithmetic takes
# The value of any expression. `Value` is taken: it is the IR's.
Term: TypeAlias = (
    Numeric
    | Array
    | DType
    | Layout
    | Routine
    | NamedFunction
    | str
    | EllipsisType
    | NotGiven
    | tuple["Term", ...]
)


def row_major(shape: Shape) -> tuple[int, ...]:
    if len(shape) == 1:
        return (1,)
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def merge_axes(shape: Shape, *all_strides: Sequence[int]) -> tuple[Shape, list[tuple[int, ...]]]:
    """The same elements in the same order, on the fewest axes that suit all the strides."""
    if 0 in shape:
        return (0,), [(1,)] * len(all_strides)
    axes: list[tuple[int, tuple[int, ...]]] = []
    for extent, steps in zip(shape, zip(*all_strides, strict=True), strict=True):
        if extent == 1:
            continue
        if axes and axes[-1][1] == tuple(extent * step for step in steps):
            extent *= axes.pop()[0]
        axes.append((extent, steps))
    if not axes:
        return (1,), [(1,)] * len(all_strides)
    return tuple(n for n, _ in axes), list(zip(*(steps for _, steps in axes), strict=True))


def collapse(shape: Shape, strides: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """`merge_axes` for one array."""
    extents, (steps,) = merge_axes(shape, strides)
    return extents, steps


_PYTHON_TYPES = {bool: BOOL, int: I64, Hexadecimal: I64, float: F64}
_NUMPY_TYPES: dict[np.dtype, DType] = {}
NUMERIC = (int, float, np.generic, np.ndarray, Value, Weak)


def dtype_of(x: Operand) -> DType:
    """The type that holds a number, a tile or an array's elements."""
    if type(x) in _PYTHON_TYPES:
        return _PYTHON_TYPES[type(x)]
    if isinstance(x, Value | Array):
        return x.dtype
    if isinstance(x, Weak):
        return x.value.dtype
    dtype = x.dtype  # type: ignore[union-attr]  # mypy cannot see that Python's numbers are gone
    if dtype not in _NUMPY_TYPES:
        _NUMPY_TYPES[dtype] = next(kind for kind in DType if kind.numpy_name == dtype.name)
    return _NUMPY_TYPES[dtype]


def shape_of(x: object) -> Shape:
    return () if type(x) is Layout else getattr(x, "shape", ())


def has_axes(x: object) -> TypeGuard[np.ndarray | Value | Array]:
    return bool(shape_of(x))


def is_number(x: Numeric) -> TypeGuard[float]:
    """Whether it is one number that is at hand. NumPy's compare and convert as Python's do."""
    return is_known(x) and not shape_of(x)


def is_weak(x: object) -> bool:
    return type(x) in (int, float, Weak, Hexadecimal)


def kind_of(x: Operand) -> Kind:
    return Kind(dtype_of(x), is_weak(x))


def is_known(x: Numeric) -> "TypeIs[Known]":
    """Whether a number or tile is at hand now, rather than computed when a kernel runs."""
    return not isinstance(x, Value | Weak)


def format_shape(shape: tuple[Extent, ...]) -> str:
    extents = (str(n) if is_known(n) else getattr(n, "name", "") or "?" for n in shape)
    return " x ".join(extents) or "a scalar"


def describe(x: object) -> str:
    """What a value is, for a message."""
    if x is None:
        return "a call that returns nothing"
    if x is ...:
        return "_"
    if x is NONE:
        return "NONE"
    if isinstance(x, str):
        return "a string"
    if isinstance(x, tuple):
        return f"a tuple of {len(x)}"
    if isinstance(x, DType):
        return f"the type {x}"
    if not isinstance(x, Operand):
        return f"the function {x.name}" if hasattr(x, "name") else f"a {type(x).__name__.lower()}"
    if is_weak(x):
        return "a float" if dtype_of(x).is_float else "an integer"
    if not shape_of(x):
        return f"a scalar of {dtype_of(x)}"
    kind = "a tile" if isinstance(x, Value) else "an array"
    return f"{kind} of {format_shape(shape_of(x))} {dtype_of(x)}"
