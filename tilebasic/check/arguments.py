"""What a kernel is specialised on, and where the compiled kernel's inputs come from.

Descriptions are hashable: launches with equal ones, and equal `Lowered.fixed` sizes, share code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from tilebasic.ir.core import Kernel, Shape
from tilebasic.ir.symbols import Symbol, for_speed, happens_to_be, pinned
from tilebasic.layout.nested import Modes
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import Numeric, Resolver, Term, Weak, dtype_of, is_weak
from tilebasic.values.core import collapse as collapse

SMALL = 2**31
LARGEST_DIVISOR = 16
# The most products of each type that are sure to add up within I32.
_MOST_PRODUCTS = {DType.I8: (SMALL - 1) // 128**2, DType.U8: (SMALL - 1) // 255**2}


def divisor_of(number: int, largest: int = LARGEST_DIVISOR) -> int:
    """The greatest power of two, up to `largest`, that divides it."""
    rest = for_speed(number) % largest
    divisor = int(rest & -rest) if rest > 0 else largest
    if number is not for_speed(number):
        pinned(number % divisor)
    return divisor


class IntegerFacts(NamedTuple):
    """What is known of a size, a stride or an integer scalar."""

    divisor: int  # a power of two, up to 16
    small: bool  # its magnitude is below 2**31
    negative: bool

    @classmethod
    def of(cls, number: int, largest: int = LARGEST_DIVISOR) -> "IntegerFacts":
        return cls(divisor_of(number, largest), -SMALL < number < SMALL, number < 0)


class ArrayArgument(NamedTuple):
    """For `X()`, and an array LIKE it, describe the shape and strides that `collapse` gives."""

    dtype: DType
    extents: tuple[IntegerFacts, ...]
    strides: tuple[IntegerFacts | None, ...]  # None for a stride of 1
    alignment: int  # of the first element, in bytes, up to 16
    small: bool  # each element is less than 2**31 elements from the first
    group: int  # arrays that may overlap share a group
    new: bool = False  # an OUT array that the launch has made
    nesting: Modes | None = None  # if it has one, `extents` and `strides` are those of its leaves
    is_long: bool | None = (
        None  # of 8-bit integers: whether products along an axis may overflow I32
    )

    @property
    def is_in_vectors(self) -> bool:
        """Whether its rows start and end at multiples of 16 bytes."""
        counts = [stride or n for stride, n in zip(self.strides, self.extents, strict=True)]
        sizes = [self.alignment, *(count.divisor * self.dtype.size for count in counts)]
        return self.strides.count(None) == 1 and min(sizes) >= LARGEST_DIVISOR

    @classmethod
    def of(
        cls,
        dtype: DType,
        shape: Shape,
        strides: Sequence[int],
        pointer: int,
        group: int,
        new: bool = False,
        divisors: Sequence[int] = (),
    ) -> "ArrayArgument":
        """`divisors` are the greatest that matter for each extent."""
        reach = sum((n - 1) * abs(stride) for n, stride in zip(shape, strides, strict=True))
        vector = LARGEST_DIVISOR // dtype.size  # the elements that one instruction can move
        steps = tuple(
            None if happens_to_be(step, 1) else IntegerFacts.of(step, vector) for step in strides
        )
        extents = tuple(map(IntegerFacts.of, shape, divisors or [LARGEST_DIVISOR] * len(shape)))
        most = _MOST_PRODUCTS.get(dtype)
        is_long = any(n > most for n in shape) if most else None
        alignment = divisor_of(pointer)
        return cls(dtype, extents, steps, alignment, reach < SMALL, group, new, is_long=is_long)


class ScalarArgument(NamedTuple):
    dtype: DType  # I64 or F64 if it is weak; a narrow one is passed widened
    weak: bool
    facts: IntegerFacts | None

    @classmethod
    def of(cls, value: Numeric) -> "ScalarArgument":
        """`value` is one of `Binding.values`."""
        dtype = dtype_of(value)
        # Not its divisor: a counter passed to each launch would compile the kernel five times.
        facts = IntegerFacts.of(_integer(value), largest=1) if dtype.is_integer else None
        return cls(dtype, is_weak(value), facts)


def _integer(value: Numeric) -> Any:
    number = value.value if isinstance(value, Weak) else value
    if not isinstance(number, Symbol):
        return int(cast(int, number))
    word = number.retyped(DType.I64)
    return SMALL if number.is_opaque and word < 0 else word  # any large U64 will do


@dataclass(frozen=True, eq=False)
class ConstantArgument:
    """A CONST parameter's value. Unlike the values themselves, 1, 1.0 and TRUE differ."""

    value: Term | None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantArgument) and _key(self.value) == _key(other.value)

    def __hash__(self) -> int:
        return hash(_key(self.value))


def _key(value: Term | None) -> object:
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return type(value), repr(value) if hasattr(value, "__float__") else value


Argument = ArrayArgument | ScalarArgument | ConstantArgument


class NeedsWiderOutput(Exception):
    """A new OUT array with no AS is given an integer sum, so the launch must make it wider."""

    def __init__(self, key: str, dtype: DType) -> None:
        self.key, self.dtype = key, dtype


class Origin(NamedTuple):
    """Where a launch finds a number. `key` is a parameter's, and empty for an extent of OVER."""

    kind: Literal["extent", "stride", "scalar", "over", "device"]
    key: str
    axis: int = 0


SM_COUNT = Origin("device", "SMS")  # it is only ever a constant

Limits = dict[int, int]  # the longest that some axes may be


@dataclass(frozen=True, eq=False)
class Lowered:
    kernel: Kernel
    arrays: tuple[str, ...]  # the parameter of each of `kernel.arrays`
    scalars: tuple[Origin, ...]  # one for each of `kernel.scalars`
    fixed: dict[Origin, int]  # sizes used as constants: the kernel is right only for these values
    overwritten: dict[str, Limits]  # OUT arrays that are wholly stored and never read
    chosen: dict[str, Term]  # the value of each CHOOSE name
    resolved: tuple[
        tuple[Resolver, str, Term | None], ...
    ]  # the top-level names that were looked up

    def needs_zeros(self, key: str, shape: Shape) -> bool:
        limits = self.overwritten.get(key)
        return limits is None or any(shape[axis] > most for axis, most in limits.items())
