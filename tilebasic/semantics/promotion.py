"""The one rule that says in which type operands meet."""

from functools import cache, reduce
from typing import NamedTuple

from tilebasic.errors import TileBasicError
from tilebasic.semantics.dtypes import BF16, BOOL, F8E8M0, F16, F32, F64, I32, I64, U64, DType

SIGNIFICANT_BITS = {BF16: 8, F16: 11, F32: 24, F64: 53}


class WrongType(TileBasicError):
    """An error that other element types might not have given."""


class Kind(NamedTuple):
    """An operand's type. A weak one is held as I64 or F64, and adapts to what it meets."""

    dtype: DType
    weak: bool = False


class Hexadecimal(int):
    """A literal such as &HFFFF0000, which is also the negative I32 that has those bits."""

    @classmethod
    def of(cls, number: int) -> int:
        """Any other width is the same number in every type that holds it."""
        return cls(number) if number.bit_length() in (8, 16, 32, 64) else number

    def in_type(self, dtype: DType) -> int:
        is_negative = dtype.is_signed and self.bit_length() == dtype.bits
        return self - (1 << dtype.bits) if is_negative else int(self)


def holds(wide: DType, narrow: DType) -> bool:
    """Whether a cast from `narrow` to `wide` changes no value."""
    if narrow is F8E8M0:
        return wide in (F8E8M0, BF16, F32, F64)
    if narrow.is_float:
        return wide is narrow or (wide.is_float and wide.bits > narrow.bits)
    low, high = narrow.limits
    if wide.is_float:
        return wide is not F8E8M0 and max(-low, high) <= 1 << SIGNIFICANT_BITS.get(wide, 0)
    return wide.limits[0] <= low and high <= wide.limits[1]


@cache
def promote(*kinds: Kind, widen: bool = True) -> Kind:
    """Arithmetic widens narrow types first. Moving and selecting do not."""
    has_float = any(kind.dtype.is_float for kind in kinds)
    strong = [kind.dtype for kind in kinds if not kind.weak]
    if not strong:
        return Kind(F64 if has_float else I64, weak=True)
    if has_float and not any(dtype.is_float for dtype in strong):
        return Kind(F32)
    if has_float:
        strong.sort(key=lambda dtype: not dtype.is_float)
    dtype = reduce(_meet, (dtype.widened if widen else dtype for dtype in strong))
    return Kind(I32 if dtype is BOOL and len(strong) < len(kinds) else dtype)


def promote_to_float(*kinds: Kind, scalars: bool) -> Kind:
    """The type of `/` and of maths."""
    if any(kind.dtype.is_float for kind in kinds):
        return promote(*kinds)
    return Kind(F64, weak=True) if scalars else Kind(F32)


def _meet(a: DType, b: DType) -> DType:
    if a is b:
        return a
    same_family = (a.is_float, a.is_integer, a.is_signed) == (b.is_float, b.is_integer, b.is_signed)
    if same_family and (holds(a, b) or holds(b, a)):
        return a if holds(a, b) else b
    if a.is_narrow or b.is_narrow:
        return _meet(a.widened, b.widened)
    if a.is_float or b.is_float:
        return a if a.is_float else b
    if U64 in (a, b):
        raise WrongType(
            f"U64 and {b if a is U64 else a} cannot be mixed: no type holds both",
            hint="cast the signed one with U64(x) if it is never negative, or the other with "
            "I64(x) if it is below 2 ^ 63; BOOL and 8 or 16 bits count as I32",
        )
    return I64
