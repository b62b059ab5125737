"""Values in registers, with Python's operators. Each operator writes an LLVM instruction.

With x a vector of 8 F32, `(x < 0).choose(0, x)` writes an `fcmp` and a `select` on <8 x float>.
"""

import struct
from collections.abc import Sequence

import numpy as np

from tilebasic.devices.llvm.text import Writer
from tilebasic.ir.core import Number
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, U8, U16, U32, U64, DType

UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
_ELEMENTS = {dtype: f"i{dtype.bits}" for dtype in DType} | {BOOL: "i1", F32: "float", F64: "double"}


def type_name(dtype: DType, width: int = 1) -> str:
    """A narrow float is held as its bits, since LLVM would call helpers that may be missing."""
    return _ELEMENTS[dtype] if width == 1 else f"<{width} x {_ELEMENTS[dtype]}>"


def mangled(dtype: DType, width: int) -> str:
    """A type, as it stands in an intrinsic's name."""
    element = f"f{dtype.bits}" if dtype in (F32, F64) else _ELEMENTS[dtype]
    return element if width == 1 else f"v{width}{element}"


def constant(code: Writer, number: Number, dtype: DType = I64, width: int = 1) -> "Vector":
    if dtype in (F32, F64):
        text = "0x" + struct.pack(">d", float(dtype.numpy.type(number))).hex()
    elif dtype.is_float:
        text = str(np.asarray(number, dtype.numpy).view(UNSIGNED[dtype.bits].numpy))
    else:
        half = 1 << dtype.bits - 1
        text = str((int(number) + half) % (2 * half) - half)
    if width > 1:
        text = f"splat ({type_name(dtype)} {text})"
    return Vector(code, dtype, width, text, number)


class Vector:
    """A vector, or with a width of 1 a scalar, which operators repeat across the other's lanes."""

    __slots__ = ("_name", "code", "dtype", "number", "width")

    def __init__(
        self, code: Writer, dtype: DType, width: int, name: str, number: Number | None = None
    ) -> None:
        self.code = code
        self.dtype = dtype
        self.width = width
        self._name = name
        self.number = number  # of a constant

    @property
    def name(self) -> str:
        return self._name

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    @property
    def first(self) -> "Vector":
        return self.lane(0)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _result(self, text: str, dtype: DType | None = None, width: int = 0) -> "Vector":
        return Vector(self.code, dtype or self.dtype, width or self.width, self.code.assign(text))

    def like(self, other: "Operand") -> "Vector":
        """A number takes this value's type."""
        return other if isinstance(other, Vector) else constant(self.code, other, self.dtype)

    def _matched(self, *others: "Operand") -> list["Vector"]:
        values = [self, *map(self.like, others)]
        width = max(value.width for value in values)
        return [value.spread(width) for value in values]

    # ------------------------------------------------------------ arithmetic

    def binary(self, opcode: str, other: "Operand", dtype: DType | None = None) -> "Vector":
        left, right = self._matched(other)
        return left._result(f"{opcode} {left}, {right.name}", dtype)

    def _by_kind(self, floating: str, signed: str, unsigned: str) -> str:
        return floating if self.dtype.is_float else signed if self.dtype.is_signed else unsigned

    def __add__(self, other: "Operand") -> "Vector":
        other = self.like(other)
        if self.dtype is I64:
            if self.number is not None and other.number is not None:
                return self.like(_wrap(self.number + other.number)).spread(self._widest(other))
            for a, b in ((self, other), (other, self)):
                if b.number == 0 and b.width == 1:
                    return a
                if isinstance(a, Ramp) and b.width == 1:
                    return Ramp(a.first + b, a.step, a.width)
            if isinstance(self, Ramp) and isinstance(other, Ramp):
                return Ramp(self.first + other.first, _wrap(self.step + other.step), self.width)
        return self.binary("fadd" if self.dtype.is_float else "add", other)

    def __mul__(self, other: "Operand") -> "Vector":
        other = self.like(other)
        if self.dtype is I64:
            if self.number is not None and other.number is not None:
                return self.like(_wrap(self.number * other.number)).spread(self._widest(other))
            for a, b in ((self, other), (other, self)):
                if b.number == 1 and b.width == 1:
                    return a
                if isinstance(a, Ramp) and b.number is not None:
                    return Ramp(a.first * int(b.number), _wrap(a.step * b.number), a.width)
        return self.binary("fmul" if self.dtype.is_float else "mul", other)

    def _widest(self, other: "Vector") -> int:
        return max(self.width, other.width)

    def __neg__(self) -> "Vector":
        return self._result(f"fneg {self}") if self.dtype.is_float else self * -1

    def __sub__(self, other: "Operand") -> "Vector":
        if self.dtype is I64:
            return self + -self.like(other)
        return self.binary("fsub" if self.dtype.is_float else "sub", other)

    def __rsub__(self, other: Number) -> "Vector":
        return self.like(other) - self

    def __truediv__(self, other: "Operand") -> "Vector":
        """Integers truncate, and the caller rules out a divisor of 0."""
        return self.binary(self._by_kind("fdiv", "sdiv", "udiv"), other)

    def __rtruediv__(self, other: Number) -> "Vector":
        return self.like(other) / self

    def __mod__(self, other: "Operand") -> "Vector":
        """C's remainder, which has the dividend's sign."""
        return self.binary(self._by_kind("frem", "srem", "urem"), other)

    def __and__(self, other: "Operand") -> "Vector":
        return self.binary("and", other)

    def __or__(self, other: "Operand") -> "Vector":
        return self.binary("or", other)

    def __xor__(self, other: "Operand") -> "Vector":
        return self.binary("xor", other)

    def __invert__(self) -> "Vector":
        return self ^ (1 if self.dtype is BOOL else -1)

    def __lshift__(self, other: "Operand") -> "Vector":
        return self.binary("shl", other)

    def __rshift__(self, other: "Operand") -> "Vector":
        return self.binary("ashr" if self.dtype.is_signed else "lshr", other)

    def __lt__(self, other: "Operand") -> "Vector":
        return self.binary(self._by_kind("fcmp olt", "icmp slt", "icmp ult"), other, BOOL)

    def __le__(self, other: "Operand") -> "Vector":
        return self.binary(self._by_kind("fcmp ole", "icmp sle", "icmp ule"), other, BOOL)

    def __gt__(self, other: "Operand") -> "Vector":
        return self.binary(self._by_kind("fcmp ogt", "icmp sgt", "icmp ugt"), other, BOOL)

    def __ge__(self, other: "Operand") -> "Vector":
        return self.binary(self._by_kind("fcmp oge", "icmp sge", "icmp uge"), other, BOOL)

    def equals(self, other: "Operand") -> "Vector":
        return self.binary("fcmp oeq" if self.dtype.is_float else "icmp eq", other, BOOL)

    def differs(self, other: "Operand") -> "Vector":
        return self.binary("fcmp une" if self.dtype.is_float else "icmp ne", other, BOOL)

    def is_nan(self) -> "Vector":
        return self.differs(self)

    def intrinsic(self, function: str, *others: "Operand") -> "Vector":
        """An LLVM intrinsic whose operands and result share a type."""
        values = self._matched(*others)
        width = values[0].width
        suffix = mangled(self.dtype, width)
        name = self.code.call(values[0].type, f"llvm.{function}.{suffix}", *values)
        return Vector(self.code, self.dtype, width, name)

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.dtype.is_float else self.at_least(-self)

    def at_most(self, limit: "Operand") -> "Vector":
        """A NaN stays, and a limit of NaN is no limit: one instruction on x86."""
        if self.dtype.is_float:
            return (self > limit).choose(limit, self)
        return self.intrinsic("smin" if self.dtype.is_signed else "umin", limit)

    def at_least(self, limit: "Operand") -> "Vector":
        if self.dtype.is_float:
            return (self < limit).choose(limit, self)
        return self.intrinsic("smax" if self.dtype.is_signed else "umax", limit)

    def times_plus(self, factor: "Operand", term: "Operand") -> "Vector":
        """Fused wherever the target can, so that a value computed twice has the same bits."""
        if self.dtype.is_float and self.code.has_fma:
            return self.intrinsic("fma", factor, term)
        return self * factor + term

    def choose(self, yes: "Operand", no: "Operand") -> "Vector":
        """Of this BOOL. At least one of the two is not a number."""
        model = yes if isinstance(yes, Vector) else no
        assert isinstance(model, Vector)
        yes, no, _ = model.like(yes)._matched(no, model.like(0).spread(self.width))
        return yes._result(f"select {self}, {yes}, {no}")

    # ------------------------------------------------------------ types

    def convert(self, opcode: str, dtype: DType) -> "Vector":
        return self._result(f"{opcode} {self} to {type_name(dtype, self.width)}", dtype)

    def view(self, dtype: DType) -> "Vector":
        """The same bits as another type."""
        if _ELEMENTS[dtype] == _ELEMENTS[self.dtype]:
            return self if dtype is self.dtype else Vector(self.code, dtype, self.width, self.name)
        return self.convert("bitcast", dtype)

    @property
    def bits(self) -> "Vector":
        return self.resize(U8) if self.dtype is BOOL else self.view(UNSIGNED[self.dtype.bits])

    def resize(self, dtype: DType) -> "Vector":
        """From BOOL or an integer type to an integer type, wrapping."""
        if self.dtype is BOOL or dtype.bits > self.dtype.bits:
            return self.convert("sext" if self.dtype.is_signed else "zext", dtype)
        return self.convert("trunc", dtype) if dtype.bits < self.dtype.bits else self.view(dtype)

    # ------------------------------------------------------------ lanes

    def spread(self, width: int) -> "Vector":
        """A scalar in each of `width` lanes."""
        if self.width == width:
            return self
        assert self.width == 1
        if self.number is not None:
            return constant(self.code, self.number, self.dtype, width)
        kind = type_name(self.dtype, width)
        first = self.code.assign(f"insertelement {kind} poison, {self}, i32 0")
        text = f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer"
        return self._result(text, width=width)

    def lane(self, place: "Vector | int") -> "Vector":
        if self.width == 1:
            return self
        at = place if isinstance(place, Vector) else f"i32 {place}"
        return self._result(f"extractelement {self}, {at}", width=1)

    def with_lane(self, place: int, scalar: "Vector") -> "Vector":
        if self.width == 1:
            return scalar
        return self._result(f"insertelement {self}, {scalar}, i32 {place}")

    def pick(self, places: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Vector by their places in this vector, and then in `other`."""
        if len(places) == 1 or self.width == 1:
            return self.lane(places[0]).spread(len(places))
        mask = f"<{len(places)} x i32> <{', '.join(f'i32 {place}' for place in places)}>"
        second = other or f"{self.type} poison"
        return self._result(f"shufflevector {self}, {second}, {mask}", width=len(places))

    def any(self) -> "Vector":
        if self.width == 1:
            return self
        name = self.code.call("i1", f"llvm.vector.reduce.or.v{self.width}i1", self)
        return Vector(self.code, BOOL, 1, name)


class Ramp(Vector):
    """I64 lanes that rise by a constant step. As an offset, a step of 1 is one plain access."""

    __slots__ = ("_first", "is_aligned", "step")

    def __init__(self, first: Vector, step: int, width: int, is_aligned: bool = False) -> None:
        super().__init__(first.code, I64, width, "")
        self._first = first
        self.step = step
        self.is_aligned = is_aligned  # the step is 1, and `first` a multiple of a width of 2 ** n

    @property
    def first(self) -> Vector:
        return self._first

    @property
    def name(self) -> str:
        steps = ", ".join(f"i64 {_wrap(self.step * lane)}" for lane in range(self.width))
        return self.code.assign(f"add {self.first.spread(self.width)}, <{steps}>")

    @property
    def last(self) -> Vector:
        return self.first + _wrap(self.step * (self.width - 1))

    def __and__(self, other: "Operand") -> Vector:
        number = self.like(other).number
        if self.is_aligned and number is not None:
            if number % self.width == 0:
                return self.first & number
            if 0 < number < self.width:
                return Ramp(self.like(0), 1, self.width) & number
        return super().__and__(other)

    def __xor__(self, other: "Operand") -> Vector:
        number = self.like(other).number
        if not self.is_aligned or number is None:
            return super().__xor__(other)
        low = int(number) % self.width
        run = Ramp(self.first ^ number - low, 1, self.width)
        return Shuffled(run, [place ^ low for place in range(self.width)])


class Shuffled(Vector):
    """A ramp's lanes in another order, as the partners in a sorting network or an FFT are."""

    __slots__ = ("order", "run")

    def __init__(self, run: Ramp, order: Sequence[int]) -> None:
        super().__init__(run.code, I64, run.width, "")
        self.run = run
        self.order = order

    @property
    def name(self) -> str:
        return self.run.pick(self.order).name


class Variable:
    """A register that can be assigned."""

    def __init__(self, initial: Vector) -> None:
        self._slot = initial.code.slot(initial.type)
        self._model = initial
        self.value = initial

    @property
    def value(self) -> Vector:
        model = self._model
        name = model.code.assign(f"load {model.type}, ptr {self._slot}")
        return Vector(model.code, model.dtype, model.width, name)

    @value.setter
    def value(self, new: "Operand") -> None:
        model = self._model
        model.code.write(f"store {model.like(new).spread(model.width)}, ptr {self._slot}")


def ramp(first: Vector, width: int, is_aligned: bool = False) -> Vector:
    return first if width == 1 else Ramp(first, 1, width, is_aligned)


def _wrap(number: Number) -> int:
    return (int(number) + (1 << 63)) % (1 << 64) - (1 << 63)


Operand = Vector | Number
