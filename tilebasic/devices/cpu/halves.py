"""U64 lanes that are held as two vectors of U32, for the 32 x 32-bit products of hashes and RANDOM.

x86 multiplies only the even lanes of a vector in that way. Left to itself, LLVM moves lanes between
registers of the two widths at each step. Here, `U32((U64(x) * c) SHR 32)` is one multiplication of
x's even lanes and one of its odd lanes, and a shuffle that picks the high half of each product.
"""

from tilebasic.devices.llvm.vectors import Operand, Vector, type_name
from tilebasic.semantics.dtypes import U32, U64, DType


class Halves(Vector):
    __slots__ = ("high", "low")

    def __init__(self, low: Vector, high: Vector | None = None) -> None:
        """With no high half, it is 0. The width is even."""
        super().__init__(low.code, U64, low.width, "")
        self.low, self.high = low, high

    @property
    def name(self) -> str:
        low = self.low.resize(U64)
        return (low | self.high.resize(U64) << 32 if self.high else low).name

    def resize(self, dtype: DType) -> Vector:
        return self.low if dtype is U32 else super().resize(dtype)

    def __rshift__(self, other: Operand) -> Vector:
        if self.high and self.like(other).number == 32:
            return Halves(self.high)
        return super().__rshift__(other)

    def __mul__(self, other: Operand) -> Vector:
        factor = self.like(other).number
        if self.high or factor is None or not 0 <= factor < 1 << 32:
            return super().__mul__(other)
        pairs = _recut(self.low, U64)
        even, odd = (_recut(x * factor, U32) for x in (pairs & 0xFFFFFFFF, pairs >> 32))
        lows = [lane - lane % 2 + lane % 2 * self.width for lane in range(self.width)]
        return Halves(even.pick(lows, odd), even.pick([place + 1 for place in lows], odd))


def _recut(x: Vector, dtype: DType) -> Vector:
    """The same bits, in lanes of another size."""
    width = x.width * x.dtype.size // dtype.size
    return Vector(x.code, dtype, width, x.code.assign(f"bitcast {x} to {type_name(dtype, width)}"))
