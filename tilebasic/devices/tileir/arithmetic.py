"""Our elementwise functions, casts and named folds in Tile IR's ops.

Tile IR leaves division by zero and long shifts undefined, and we do not, so those are guarded.
`expansion.py` has already replaced the functions and casts that it lacks.
"""

import math
from collections.abc import Callable

from tilebasic.devices.tileir.bytecode import Field, Opcode, Region
from tilebasic.devices.tileir.dialect import TileValue, TileWriter, Values
from tilebasic.ir.core import Number, with_item
from tilebasic.semantics.dtypes import BOOL, F32, I32, U32, U64, DType
from tilebasic.semantics.functions import identity

NEAREST, _TOWARD_ZERO, _FULL, _TRUNCATE = 0, 1, 5, 6  # rounding modes
_MAY_WRAP, _FLUSHES, _NAN_WINS, _SATURATES = 0, 1, 1, 1
_RELATIONS = {"eq": 0, "ne": 1, "lt": 2, "le": 3}

# Each function's op, with its attributes.
_Form = tuple[Opcode, *tuple[Field, ...]]
_FLOAT: dict[str, _Form] = {
    **{name: (Opcode[f"{name.upper()}F"], 0, NEAREST) for name in ("add", "sub", "mul", "div")},
    **{name: (Opcode[f"{name.upper()}F"], _NAN_WINS) for name in ("min", "max")},
    **{name: (Opcode[f"{name.upper()}F"],) for name in ("neg", "abs", "rem")},
    **{name: (Opcode[name.upper()],) for name in ("floor", "ceil", "log", "log2", "pow", "atan2")},
    **{name: (Opcode[name.upper()],) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    "quick_div": (Opcode.DIVF, 0, _FULL),  # within two units in the last place
    "fma": (Opcode.FMA, 0, NEAREST),
    "sqrt": (Opcode.SQRT, 0, NEAREST),
    "rsqrt": (Opcode.RSQRT, 0),
    "exp": (Opcode.EXP, _FULL),
    "exp2": (Opcode.EXP2, 0),
    "tanh": (Opcode.TANH, _FULL),
}
_INTEGER: dict[str, _Form] = {
    **{name: (Opcode[f"{name.upper()}I"], _MAY_WRAP) for name in ("add", "sub", "mul", "neg")},
    **{name: (Opcode[f"{name.upper()}I"],) for name in ("and", "or", "xor", "abs")},
}

Operand = TileValue | Number


class Arithmetic(TileWriter):
    def map(self, function: str, *operands: Operand) -> TileValue:
        """A scalar is broadcast, and a number takes the type of the last value."""
        values = [x for x in operands if isinstance(x, TileValue)]
        shape, dtype = max(x.shape for x in values), values[-1].dtype
        args = [
            self.broadcast(x, shape) if isinstance(x, TileValue) else self.constant(x, dtype, shape)
            for x in operands
        ]
        if function == "select":
            return self.value(Opcode.SELECT, args[-1].type, *args)
        if function in _RELATIONS:
            opcode = Opcode.CMPF if dtype.is_float else Opcode.CMPI
            kind = function != "ne" if dtype.is_float else dtype.is_signed  # ordered, or signed
            return self.value(opcode, (BOOL, shape), _RELATIONS[function], kind, *args)
        return self._float(function, *args) if dtype.is_float else self._integer(function, *args)

    def _apply(self, form: _Form, *args: TileValue) -> TileValue:
        return self.value(form[0], args[0].type, *form[1:], *args)

    def _float(self, function: str, *args: TileValue) -> TileValue:
        x = args[0]
        if x.dtype is F32 and function in ("exp", "exp2"):  # one instruction, as on `gpu`
            x = self.map("mul", x, 1 / math.log(2)) if function == "exp" else x
            return self._apply((Opcode.EXP2, _FLUSHES), x)
        if function != "mod":
            return self._apply(_FLOAT[function], *args)
        rest, divisor = self.map("rem", *args), args[1]
        is_negative = self.map("lt", divisor, 0)
        differ = self.map("xor", self.map("lt", rest, 0), is_negative)
        moved = self.map("select", differ, self.map("add", rest, divisor), rest)
        zero = self.map("select", is_negative, self.constant(-0.0, x.dtype), 0)
        return self.map("select", self.map("eq", rest, 0), zero, moved)

    def _integer(self, function: str, *args: TileValue) -> TileValue:
        a, b = args[0], args[-1]
        dtype = a.dtype
        if function == "abs" and not dtype.is_signed:
            return a
        if function in _INTEGER:
            return self._apply(_INTEGER[function], *args)
        if function == "not":
            return self.map("xor", a, -1 if dtype.is_signed else dtype.limits[1])
        if function in ("min", "max"):
            return self._apply((Opcode[f"{function.upper()}I"], dtype.is_signed), a, b)
        if function in ("floordiv", "mod"):
            return self._divide(a, b)[function == "mod"]
        count = self.bitcast(b, U32 if dtype.bits == 32 else U64)
        clamped = self.bitcast(self.map("min", count, dtype.bits - 1), dtype)
        form = (Opcode.SHLI, _MAY_WRAP) if function == "shl" else (Opcode.SHRI, dtype.is_signed)
        shifted = self._apply(form, a, clamped)
        if function == "shr" and dtype.is_signed:
            return shifted
        return self.map("select", self.map("lt", count, dtype.bits), shifted, 0)

    def truncating_divide(self, a: TileValue, b: TileValue, sign: bool = False) -> Values:
        """The quotient and the remainder. The divisor is not 0."""
        return self._apply((Opcode.DIVI, sign, _TOWARD_ZERO), a, b), self._apply(
            (Opcode.REMI, sign), a, b
        )

    def _divide(self, a: TileValue, b: TileValue) -> Values:
        f, is_signed = self.map, a.dtype.is_signed
        is_trivial = f("or", f("eq", b, 0), f("eq", b, -1)) if is_signed else f("eq", b, 0)
        quotient, rest = self.truncating_divide(a, f("select", is_trivial, 1, b), is_signed)
        if is_signed:
            is_past = f("and", f("ne", rest, 0), f("lt", f("xor", rest, b), 0))
            quotient = f("select", is_past, f("sub", quotient, 1), quotient)
            rest = f("select", is_past, f("add", rest, b), rest)
        return f("select", is_trivial, f("mul", a, b), quotient), rest

    def cast(self, x: TileValue, to: DType) -> TileValue:
        source, kind = x.dtype, (to, x.shape)
        if source is to:
            return x
        if source.is_float and source.is_narrow and to is not F32:
            return self.cast(self.cast(x, F32), to)
        if to is BOOL:
            return self.map("ne", x, 0)
        if source.is_float and to.is_float:
            return self.value(Opcode.FTOF, kind, NEAREST, x)
        if source.is_float and to.is_narrow:
            low, high = to.limits
            return self.cast(self.map("max", self.map("min", self.cast(x, I32), high), low), to)
        if source.is_float:
            cut = self.value(Opcode.FTOI, kind, _SATURATES, to.is_signed, _TRUNCATE, x)
            return self.map("select", self.map("ne", x, x), 0, cut)
        if to.is_float and to.is_narrow:
            return self.cast(self.cast(x, F32), to)
        if to.is_float:
            x = self.cast(x, I32) if source.is_narrow else x
            return self.value(Opcode.ITOF, kind, x.dtype.is_signed, NEAREST, x)
        if source is BOOL or source.bits < to.bits:
            return self.value(Opcode.EXTI, kind, source.is_signed, x)
        if source.bits > to.bits:
            return self.value(Opcode.TRUNCI, kind, _MAY_WRAP, x)
        return self.bitcast(x, to)

    # ------------------------------------------------------------ folds

    def reduce(self, function: str, x: TileValue, axis: int) -> TileValue:
        """The axis stays, with size 1."""

        def fold(x: TileValue, start: bytes, body: Region) -> TileValue:
            kind = x.element, x.shape[:axis] + x.shape[axis + 1 :]
            (folded,) = self.emit(Opcode.REDUCE, [kind], axis, [start], [x], regions=[body])
            return self.reshape(folded, with_item(x.shape, axis, 1))

        return self._fold(function, x, fold) if x.shape[axis] > 1 else x

    def reduce_all(self, function: str, x: TileValue) -> TileValue:
        for axis in range(len(x.shape)):
            x = self.reduce(function, x, axis)
        return self.reshape(x, ())

    def scan(self, function: str, x: TileValue, axis: int) -> TileValue:
        def fold(x: TileValue, start: bytes, body: Region) -> TileValue:
            return self.emit(Opcode.SCAN, [x.type], axis, False, [start], [x], regions=[body])[0]

        return self._fold(function, x, fold) if x.shape[axis] > 1 else x

    def _fold(
        self, function: str, x: TileValue, fold: Callable[[TileValue, bytes, Region], TileValue]
    ) -> TileValue:
        wide = self.cast(x, x.dtype.widened)
        start = self.attribute(identity(function, x.dtype), wide.dtype)
        types = [(wide.dtype, ())] * 2
        body, _ = self.build(types, lambda pair: [self.map(function, *pair)], Opcode.YIELD)
        return self.cast(fold(wide, start, body), x.dtype)
