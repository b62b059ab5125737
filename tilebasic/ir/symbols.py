"""Numbers that remember how they were computed, so that a launch is worked out once for all sizes.

A `Symbol` is a size, a stride, an address or a scalar argument, with the value that it has in the
call at hand. Ordinary Python code runs on it as on an `int`. Arithmetic is written down, and each
comparison becomes a guard: a condition under which the code would have gone the same way. With
n = 1000 in register 2,

    blocks = (n + 255) // 256          r3 = r2 + 255; r4 = r3 >> 8
    if blocks > 2: ...                 guard 3 <= r4

What was written down is right for every n that passes the guards. Any other use of a symbol, such
as `int(n)`, `range(n)` or `hash(n)`, *pins* it: it adds the guard n == 1000.
"""

import ctypes
import operator
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from tilebasic.ir.core import Number, Type, Value
from tilebasic.semantics.dtypes import F64, I64, U64, DType

_LEAST, _GREATEST = I64.limits
_DOUBLE, _WORD = struct.Struct("=d"), struct.Struct("=q")


def wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def word_of(number: Number, dtype: DType) -> int:
    """A register holds a signed 64-bit word: an integer's low bits, or a float's as an F64."""
    return _WORD.unpack(_DOUBLE.pack(number))[0] if dtype.is_float else wrapped(int(number))


def number_in(word: int, dtype: DType) -> Any:
    if dtype.is_float:
        return _DOUBLE.unpack(_WORD.pack(word))[0]
    return word % (1 << 64) if dtype is U64 else word


def _single(word: int) -> ctypes.c_float:
    return ctypes.c_float(number_in(word, F64))


# What each instruction gives, on words. A result that does not fit one fails like a guard.
OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "shl": lambda a, count: wrapped(a << count),  # the count is a constant from 0 to 63
    "shr": operator.rshift,
    "lt": lambda a, b: int(a < b),
    "eq": lambda a, b: int(a == b),
    "select": lambda condition, a, b: a if condition else b,
    "move": lambda a: a,
    "to_f64": lambda a: word_of(a, F64),
    "round_to_f32": lambda a: word_of(_single(a).value, F64),
    "f32_bits": lambda a: int.from_bytes(bytes(_single(a)), "little"),
}
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "shl": 0, "shr": 0, "mul": 1, "floordiv": 1}


class Instruction(NamedTuple):
    operation: str
    result: int  # a register
    operands: tuple[int, ...]  # registers; -1 is the first constant, -2 the second...


class NeedsValues(Exception):
    """Something cannot be done on a symbol. Start again, with plain numbers for these inputs."""

    def __init__(self, *symbols: "Symbol") -> None:
        self.registers = frozenset[int]().union(*(symbol.sources for symbol in symbols))


def _arithmetic(operation: str, swapped: bool = False) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        operands = _integer(self), _integer(other)
        return compute(operation, *operands[:: -1 if swapped else 1])

    return method


def _integer(x: Any) -> "Integer":
    if isinstance(x, Symbol) and not x.is_opaque:
        return x.guards.simplest(x)
    return operator.index(x)


def _is_less(a: "Integer", b: "Integer") -> bool:
    result: bool = peek(a) < peek(b)
    if isinstance(a, Symbol) and isinstance(b, int):
        a.guards.require(a, *((_LEAST, b - 1) if result else (b, _GREATEST)))
    elif isinstance(a, int) and isinstance(b, Symbol):
        b.guards.require(b, *((a + 1, _GREATEST) if result else (_LEAST, a)))
    else:
        pinned(compute("lt", a, b))
    return result


def _is_equal(a: "Integer", b: "Integer") -> bool:
    a, b = (b, a) if isinstance(a, int) else (a, b)
    result: bool = peek(a) == peek(b)
    if isinstance(a, Symbol) and isinstance(b, int):
        low, high = a.guards.bounds(a)
        if result or not low < b < high:  # then a range says it, as for a size that is not 0
            return not (_is_less(a, b) or _is_less(b, a))
    pinned(compute("eq", a, b))
    if result and isinstance(a, Symbol) and isinstance(b, Symbol):
        a.guards.merge(a, b)
    return result


class Symbol(Value):
    """To a builder it is a scalar that is not known yet."""

    __slots__ = ("guards", "is_late", "register", "sources", "word")

    def __init__(
        self, guards: "Guards", register: int, word: int, sources: frozenset[int], is_late: bool
    ) -> None:
        super().__init__(Type(I64))
        self.guards, self.register, self.word = guards, register, word
        self.sources = sources  # the registers of the inputs that it comes from
        self.is_late = is_late  # it has no value until the launches start, after every guard

    @property
    def is_opaque(self) -> bool:
        """Its word is not its value, so it can be passed on but not computed with."""
        return self.dtype.is_float or self.dtype is U64

    def retyped(self, dtype: DType) -> Self:
        """The same word."""
        twin = type(self)(self.guards, self.register, self.word, self.sources, self.is_late)
        twin.type = Type(dtype)
        return twin

    def pinned(self) -> Any:
        self.guards.require(self, self.word, self.word)
        return number_in(self.word, self.dtype)

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __and__ = __rand__ = _arithmetic("and")
    __or__ = __ror__ = _arithmetic("or")
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", True)
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv"), _arithmetic("floordiv", True)
    __mod__, __rmod__ = _arithmetic("mod"), _arithmetic("mod", True)
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("shr")

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __lt__(self, other: Any) -> bool:
        return _is_less(_integer(self), _integer(other))

    def __gt__(self, other: Any) -> bool:
        return _is_less(_integer(other), _integer(self))

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Symbol | int | float | np.generic):
            return NotImplemented
        if self.is_opaque or not isinstance(other, Symbol | int):
            return bool(self.pinned() == other)
        return _is_equal(_integer(self), _integer(other))

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, form: str) -> str:
        return format(self.pinned(), form)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.pinned(), dtype or self.dtype.numpy)


Integer = int | Symbol


def peek(x: Any) -> Any:
    """The value in this call, with no guard. Nothing that is kept may rest on it."""
    return number_in(x.word, x.dtype) if isinstance(x, Symbol) else x


def pinned(x: Any) -> Any:
    return x.pinned() if isinstance(x, Symbol) else x


_is_generalising = ContextVar("is_generalising", default=False)


@contextmanager
def generalising() -> Iterator[None]:
    """Guards then ask only that the code be right, and not that it be the fastest there is."""
    before = _is_generalising.set(True)
    try:
        yield
    finally:
        _is_generalising.reset(before)


def for_speed(x: Any) -> Any:
    """A number that only chooses among ways that are all right."""
    return peek(x) if _is_generalising.get() else x


def happens_to_be(x: Any, number: int) -> bool:
    """`x == number`, where the code for the case that it is not would be right if it were."""
    return bool(for_speed(x) == number and x == number)


def compute(operation: str, *operands: Integer) -> Any:
    """One of `OPERATIONS`. It is how to compare, or to choose, without adding a guard."""
    operands = tuple(x.guards.simplest(x) if isinstance(x, Symbol) else x for x in operands)
    word = OPERATIONS[operation](*(x.word if isinstance(x, Symbol) else x for x in operands))
    symbols = [x for x in operands if isinstance(x, Symbol)]
    if not symbols:
        return word
    if any(wrapped(x) != x for x in (word, *operands) if isinstance(x, int)):
        for symbol in symbols:
            symbol.pinned()
        return word
    first, last = operands[0], operands[-1]
    if operation in ("add", "mul", "or") and isinstance(first, int):
        first, last = operands = last, first
    if isinstance(last, int) and last == _NEUTRAL.get(operation):
        return first
    if isinstance(last, int) and (operation, last) in (("mul", 0), ("mod", 1)):
        return 0
    if first is last and operation in ("sub", "eq", "lt"):
        return word
    if operation == "select" and isinstance(first, int):
        return operands[1] if first else last
    if operation in ("floordiv", "mod") and isinstance(last, int) and last > 0 == last & last - 1:
        by = ("shr", last.bit_length() - 1) if operation == "floordiv" else ("and", last - 1)
        operation, operands = by[0], (first, by[1])
    return symbols[0].guards.compute(operation, operands, word)


class Guards:
    """The instructions that symbols have made: the `checks`, and the `steps` that follow them."""

    def __init__(self, registers: int) -> None:
        self.registers = registers  # how many are taken
        self.checks: list[Instruction] = []
        self.steps: list[Instruction] = []
        self.constants: dict[int, int] = {}  # each one's operand
        self._known: dict[object, Symbol] = {}
        self._bounds: dict[int, tuple[int, int]] = {}  # of registers, once the guards have passed
        self._guards: dict[int, int] = {}  # the place in `checks` of each register's one guard
        self._equals: dict[int, Symbol] = {}

    def input(self, register: int, word: int, dtype: DType = I64, least: int = _LEAST) -> Symbol:
        self._bounds[register] = least, _GREATEST
        return Symbol(self, register, word, frozenset([register]), False).retyped(dtype)

    def late(self, register: int | None = None) -> Symbol:
        """What a register, by default a new one, holds when a step reads it."""
        return Symbol(self, self.take(1) if register is None else register, 0, frozenset(), True)

    def take(self, count: int) -> int:
        self.registers += count
        return self.registers - count

    def operands(self, *values: Integer) -> tuple[int, ...]:
        table = self.constants
        return tuple(
            x.register if isinstance(x, Symbol) else table.setdefault(int(x), ~len(table))
            for x in values
        )

    def compute(self, operation: str, values: tuple[Integer, ...], word: int) -> Symbol:
        symbols, operands = [x for x in values if isinstance(x, Symbol)], self.operands(*values)
        is_late = any(symbol.is_late for symbol in symbols)
        key = operation, operands, is_late
        if key not in self._known:
            sources = frozenset[int]().union(*(symbol.sources for symbol in symbols))
            result = self._known[key] = Symbol(self, self.take(1), word, sources, is_late)
            instruction = Instruction(operation, result.register, operands)
            (self.steps if is_late else self.checks).append(instruction)
        return self._known[key]

    def bounds(self, symbol: Symbol) -> tuple[int, int]:
        return self._bounds.get(symbol.register, (_LEAST, _GREATEST))

    def require(self, symbol: Symbol, low: int, high: int) -> None:
        """Add the guard low <= symbol <= high, or tighten the one that it has."""
        if symbol.is_late:
            raise NeedsValues(symbol)
        old = self.bounds(symbol)
        new = self._bounds[symbol.register] = max(low, old[0]), min(high, old[1])
        if new != old:
            place = self._guards.setdefault(symbol.register, len(self.checks))
            self.checks[place : place + 1] = [Instruction("guard", 0, self.operands(symbol, *new))]

    def merge(self, a: Symbol, b: Symbol) -> None:
        """A guard has made them equal, so that what is computed from one serves for the other."""
        if a.register != b.register:
            first, second = sorted((a, b), key=lambda symbol: symbol.register)
            self._equals[second.register] = first

    def simplest(self, symbol: Symbol) -> Integer:
        """What the guards so far make it equal to."""
        if symbol.is_late or symbol.is_opaque:
            return symbol
        low, high = self.bounds(symbol)
        if low == high:
            return low
        equal = self._equals.get(symbol.register)
        return symbol if equal is None else self.simplest(equal)

    def converted(self, symbol: Symbol, dtype: DType) -> Symbol:
        """As a float type for which there is no instruction."""
        raise NeedsValues(symbol)


def map_integers(function: str, *operands: Integer) -> Integer | None:
    """One of the IR's functions on I64 scalars, or None if it has no instructions or would wrap.

    A comparison gives 0 or 1, under a guard.
    """
    a, b = operands[0], operands[-1]
    if function in _COMPARISONS:
        return int(_COMPARISONS[function](a, b))
    if function in ("neg", "abs"):
        result = -a if function == "neg" else abs(a)
    elif function in _AS_THEY_ARE or (function == "shr" and isinstance(b, int) and 0 <= b < 64):
        result = compute(function, *operands)
    else:
        return None
    return result if isinstance(result, Symbol) or wrapped(result) == result else None


_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")}
_AS_THEY_ARE = ("add", "sub", "mul", "floordiv", "mod", "min", "max", "and", "or", "select")
