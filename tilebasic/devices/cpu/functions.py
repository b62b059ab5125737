"""`semantics.functions.FUNCTIONS`, and the other elementwise ops, on lanes."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tilebasic.devices.cpu import maths
from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.halves import Halves
from tilebasic.devices.cpu.ops import Interleave, Shuffle
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Ramp, Variable, Vector, ramp, type_name
from tilebasic.ir import ops
from tilebasic.ir.core import Op
from tilebasic.semantics.dtypes import F32, F64, I32, I64, U32, U64, DType


def _minimum(a: Vector, b: Vector) -> Vector:
    return b.is_nan().choose(b, a.at_most(b)) if a.dtype.is_float else a.at_most(b)


def _maximum(a: Vector, b: Vector) -> Vector:
    return b.is_nan().choose(b, a.at_least(b)) if a.dtype.is_float else a.at_least(b)


def _is_power_of_two(number: object) -> bool:
    return isinstance(number, int) and number > 0 and number.bit_count() == 1


def _safe_divisor(b: Vector) -> Vector:
    """The CPU traps on 0, and on the least number divided by -1."""
    return (b.equals(0) | b.equals(-1) if b.dtype.is_signed else b.equals(0)).choose(1, b)


def _quotient(a: Vector, b: Vector) -> Vector:
    """Integers are divided a lane at a time, but F64 in vectors, and exactly for 31 bits."""
    safe = _safe_divisor(b)
    if a.width == 1 or b.number is not None:
        return a / safe
    x, y = (cast(x.resize(I32), F64) for x in (a, safe))
    quotient = Variable((x / y).convert("fptosi", I32).resize(a.dtype))
    if a.dtype.bits >= 32:
        with a.code.when(((a | safe).bits >> 31).differs(0).any()):
            quotient.value = a / safe
    return quotient.value


def _floor_divide(a: Vector, b: Vector) -> Vector:
    if b.number is not None and _is_power_of_two(b.number):
        return a >> int(b.number).bit_length() - 1
    quotient = _quotient(a, b)
    if a.dtype.is_signed:
        rest = a - quotient * _safe_divisor(b)
        quotient -= (rest.differs(0) & ((rest ^ b) < 0)).resize(a.dtype)
        quotient = b.equals(-1).choose(-a, quotient)
    return b.equals(0).choose(0, quotient)


def _modulo(a: Vector, b: Vector) -> Vector:
    if a.dtype.is_float:
        rest = maths.remainder(a, b)
        floored = ((rest < 0) ^ (b < 0)).choose(rest + b, rest)
        return rest.equals(0).choose(rest.intrinsic("copysign", b), floored)
    if b.number is not None and _is_power_of_two(b.number):
        return a & b.number - 1
    if b.number is not None or not a.dtype.is_signed:
        return _floored_remainder(a, b)
    # A wrapped index is seldom more than one period out, and division is slow.
    near = Variable((a < 0).choose(a + b, (a >= b).choose(a - b, a)))
    with a.code.when(((near.value < 0) | (near.value >= b)).any()):
        near.value = _floored_remainder(a, b)
    return near.value


def _floored_remainder(a: Vector, b: Vector) -> Vector:
    rest = a - _quotient(a, b) * _safe_divisor(b)
    if not a.dtype.is_signed:
        return rest
    return (rest.differs(0) & ((rest ^ b) < 0)).choose(rest + b, rest)


def _by_one_divisor(divide: Callable[[Vector, Vector], Vector], a: Vector, b: Vector) -> Vector:
    """A divisor that all lanes share is often a power of two."""
    if a.dtype.is_float or a.width == 1 or b.width > 1 or b.number is not None:
        return divide(a, b)
    result = Variable(a.like(0).spread(a.width))
    for is_power in a.code.branches((b > 0) & (b & b - 1).equals(0)):
        if not is_power:
            result.value = _by_first_lane(divide, a, b)
        else:
            result.value = a >> (b - 1).intrinsic("ctpop") if divide is _floor_divide else a & b - 1
    return result.value


def _by_first_lane(divide: Callable[[Vector, Vector], Vector], a: Vector, b: Vector) -> Vector:
    """Neighbouring positions seldom cross a multiple of a row's length, so one division will do."""
    if not (isinstance(a, Ramp) and a.step == 1):
        return divide(a, b)
    length = b.at_least(1)
    row, column = a.first / length, a.first % length
    result = Variable(row.spread(a.width) if divide is _floor_divide else ramp(column, a.width))
    with a.code.when((a.first < 0) | (a.last < 0) | (b < 1) | (length - column < a.width)):
        result.value = divide(a, b)
    return result.value


def _shift_left(x: Vector, count: Vector) -> Vector:
    return (count.bits < x.dtype.bits).choose(x << count, 0)


def _shift_right(x: Vector, count: Vector) -> Vector:
    if count.number is not None and 0 <= count.number < x.dtype.bits:
        return x >> count
    if x.dtype.is_signed:
        return x >> count.bits.at_most(x.dtype.bits - 1).view(x.dtype)
    return (count < x.dtype.bits).choose(x >> count, 0)


_EXACT: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda x: abs(x) if x.dtype.is_float or x.dtype.is_signed else x,
    "min": _minimum,
    "max": _maximum,
    "div": operator.truediv,
    "floordiv": partial(_by_one_divisor, _floor_divide),
    "mod": partial(_by_one_divisor, _modulo),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shl": _shift_left,
    "shr": _shift_right,
    "eq": Vector.equals,
    "ne": Vector.differs,
    "lt": operator.lt,
    "le": operator.le,
    "select": Vector.choose,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
}


def _from_c_library(function: str, first: Vector, *others: Vector) -> Vector:
    if function not in ("erf", "erfc", "expm1", "log1p", "hypot"):  # LLVM has no intrinsic
        return first.intrinsic(function, *others)
    code, name = first.code, function + "f" * (first.dtype is F32)
    return Vector(code, first.dtype, 1, code.call(type_name(first.dtype), name, first, *others))


def apply(function: str, operands: Sequence[Vector], of_tiles: bool = True) -> Vector:
    """All lanes of a tile get one formula, however few at a time. Scalars get the C library's."""
    if function in _EXACT:
        return _EXACT[function](*operands)
    if of_tiles:
        return maths.FUNCTIONS[function](*operands)
    return _from_c_library(function, *operands)


def _converted(x: Vector, to: DType, target: CpuTarget) -> Vector:
    """Before AVX-512, x86 converts between I64 and floats one lane at a time."""
    if target.is_x86 and (x.dtype, to) == (U32, U64) and x.width % 4 == 0:
        return Halves(x)
    is_by_lane = target.is_x86 and target.vector_bytes < 64 and x.width > 1
    if not (is_by_lane and {x.dtype, to} in ({I64, F32}, {I64, F64})):
        return cast(x, to)
    if x.dtype is I64 and to is F64:  # each half is put in the low bits of a float's fraction
        low, high = x.bits & 0xFFFFFFFF | 0x433 << 52, x.bits >> 32 ^ (0x453 << 52 | 1 << 31)
        return high.view(F64) - (2.0**84 + 2.0**63 + 2.0**52) + low.view(F64)
    if x.dtype is I64:
        short, fits = cast(x.resize(I32), to), ((x + (1 << 31)).bits >> 32).equals(0)
    else:
        short, fits = x.convert("fptosi", I32).resize(to), abs(x) < 2.0**31
    result = Variable(short)
    with x.code.when((~fits).any(), rarely=True):
        result.value = cast(x, to)
    return result.value


def elementwise(code: CpuCode, op: Op, operands: Sequence[Vector], of_tiles: bool = True) -> Vector:
    match op:
        case ops.Constant(number, dtype):
            return code.constant(number, dtype)
        case ops.Map(function):
            return apply(function, operands, of_tiles)
        case ops.Cast(_, dtype):
            return _converted(operands[0], dtype, code.target)
        case ops.Bitcast(_, dtype):
            return operands[0].view(dtype)
    raise TypeError(f"{op} is not elementwise")


def cost_of(op: Op) -> int:
    """Roughly, the instructions for one vector of a fused op's result."""
    match op:
        case ops.Map("div" | "sqrt" | "rsqrt" | "min" | "max"):
            return 3
        case ops.Map(function):
            return 1 if function in _EXACT and function not in ("floordiv", "mod") else 16
        case ops.Cast(source, dtype):
            is_plain = source.dtype.bits > 8 and dtype in (F32, F64)
            return 1 if is_plain or not (source.dtype.is_float or dtype.is_float) else 6
        case ops.Take() | ops.Gather() | Interleave():
            return 16
        case Shuffle():
            return 5
    return 0
