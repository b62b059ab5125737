"""The elementwise functions, on one register at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.code import FLOAT, Code, Register
from tilebasic.semantics.dtypes import F32, DType

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_INTEGER = {"add": "add", "sub": "sub", "mul": "mul", "neg": "neg", "xor": "xor"}
_INTEGER |= {"and": "and_", "or": "or_", "not": "not_"}
_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTRINSICS = {"abs": "fabs", "min": "minimum", "max": "maximum", "round": "rint"}
_INTRINSICS |= {"floor": "floor", "ceil": "ceil", "sqrt": "sqrt"}
FUSABLE = ("contract",)  # LLVM makes an FMA of a product and a sum that both have this flag

_GUARD_COST = 8  # instructions


def apply(code: Code, function: str, dtype: DType, *args: Register) -> Register:
    if function == "select":
        return code.select(*args)
    if dtype.is_float:
        return _float(code, function, dtype, *args)
    return _integer(code, function, dtype.is_signed, *args)


def quick_divide(code: Code, a: Register, b: Register) -> Register:
    return ptx.compute(code, "div.full.f32", FLOAT, a, b)


def shifted_exp(
    code: Code,
    function: str,
    xs: Sequence[Register],
    scale: float | Register,
    shifts: Sequence[Register],
    error: float,
) -> list[Register]:
    """`function(x * scale - shift)` as EXP2 of one FMA, with log2(e) folded into both terms.

    The two terms then round differently, so the greatest score cancels its row's maximum only to
    a unit or two in their last place. A thread with a shift for which that could pass a relative
    `error` subtracts first.
    """
    unit = 1 / math.log(2) if function == "exp" else 1.0
    is_scaled = not isinstance(scale, float) or scale != 1
    by = FLOAT(scale) if isinstance(scale, float) else scale
    distinct = {id(shift): shift for shift in shifts}

    def differences() -> list[Register]:
        scaled = (code.fmul(x, by) for x in xs)
        return [code.fsub(x, shift) for x, shift in zip(scaled, shifts, strict=True)]

    saved = len(xs) * (is_scaled + (unit != 1)) - 2 * len(distinct)
    if saved < _GUARD_COST:
        return [_QUICK[function](code, difference) for difference in differences()]
    sizes = (code.intrinsic("fabs", shift) for shift in distinct.values())
    largest = reduce(partial(code.intrinsic, "maxnum"), sizes)
    limit = error * 2**24 / (3.2 if is_scaled else 1)  # the shift's roundings, and the scale's
    factor, *rest = code.branches(
        code.fcmp_ordered(">", largest, FLOAT(limit)),
        lambda: [FLOAT(unit), *differences(), *[FLOAT(0)] * len(distinct)],
        lambda: [
            FLOAT(scale * unit) if isinstance(scale, float) else code.fmul(by, FLOAT(unit)),
            *xs,
            *(code.fmul(m, FLOAT(-unit)) for m in distinct.values()),
        ],
    )
    addends = dict(zip(distinct, rest[len(xs) :], strict=True))
    pairs = zip(rest[: len(xs)], shifts, strict=True)
    return [_exp2(code, code.intrinsic("fma", x, factor, addends[id(m)])) for x, m in pairs]


def _integer(code: Code, function: str, signed: bool, *args: Register) -> Register:
    a, b = args[0], args[-1]
    if function in _INTEGER:
        return getattr(code, _INTEGER[function])(*args)
    if function in _RELATIONS:
        return (code.icmp_signed if signed else code.icmp_unsigned)(_RELATIONS[function], a, b)
    if function in ("min", "max"):
        return code.intrinsic(("s" if signed else "u") + function, a, b)
    if function == "abs":
        return code.select(code.compare(a, "<", 0), code.neg(a), a) if signed else a
    if function in ("floordiv", "mod"):
        return _divide(code, a, b, signed)[function == "mod"]
    last = a.type(a.type.width - 1)
    count = code.intrinsic("umin", b, last)
    if function == "shr" and signed:
        return code.ashr(a, count)
    shifted = code.shl(a, count) if function == "shl" else code.lshr(a, count)
    return code.select(code.icmp_unsigned("<=", b, last), shifted, a.type(0))


def _divide(code: Code, a: Register, b: Register, signed: bool) -> tuple[Register, Register]:
    """The floored quotient and the remainder. Both are 0 if the divisor is."""
    zero, one = a.type(0), a.type(1)
    by_zero = code.compare(b, "==", 0)
    if not signed:
        safe = code.select(by_zero, one, b)
        return code.select(by_zero, zero, code.udiv(a, safe)), code.urem(a, safe)
    is_trivial = code.or_(by_zero, code.compare(b, "==", -1))  # LLVM leaves both undefined
    safe = code.select(is_trivial, one, b)
    quotient, rest = code.sdiv(a, safe), code.srem(a, safe)
    is_past = code.and_(code.compare(rest, "!=", 0), code.compare(code.xor(rest, b), "<", 0))
    floored = code.sub(quotient, code.zext(is_past, a.type))
    rest = code.select(is_past, code.add(rest, b), rest)
    return code.select(is_trivial, code.mul(a, b), floored), rest


def _float(code: Code, function: str, dtype: DType, *args: Register) -> Register:
    if function in _FLOAT:
        return getattr(code, _FLOAT[function])(*args, flags=() if function == "mul" else FUSABLE)
    if function in _RELATIONS:
        compare = code.fcmp_unordered if function == "ne" else code.fcmp_ordered
        return compare(_RELATIONS[function], *args)
    if function in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[function], *args)
    if function == "mod":
        return _float_remainder(code, dtype, *args)
    if dtype is F32 and function in _QUICK:
        return _QUICK[function](code, *args)
    return _libdevice(code, function, dtype, *args)


def _libdevice(code: Code, function: str, dtype: DType, *args: Register) -> Register:
    return code.call_named(f"__nv_{function}{'f' * (dtype is F32)}", args[0].type, *args)


def _float_remainder(code: Code, dtype: DType, a: Register, b: Register) -> Register:
    rest, zero = _libdevice(code, "fmod", dtype, a, b), a.type(0)
    differ = code.xor(code.fcmp_ordered("<", rest, zero), code.fcmp_ordered("<", b, zero))
    moved = code.select(differ, code.fadd(rest, b), rest)
    return code.select(
        code.fcmp_ordered("==", rest, zero), code.intrinsic("copysign", zero, b), moved
    )


def _exp2(code: Code, x: Register) -> Register:
    return ptx.compute(code, "ex2.approx.ftz.f32", FLOAT, x)


def _log2(code: Code, x: Register) -> Register:
    return ptx.compute(code, "lg2.approx.f32", FLOAT, x)


def _tanh(code: Code, x: Register) -> Register:
    """`tanh.approx` has only 11 good bits. This is within 3E-7, and gives x itself near 0."""
    grown = code.fadd(_exp2(code, code.fmul(x, FLOAT(2 / math.log(2)))), FLOAT(1))
    inverse = ptx.compute(code, "rcp.approx.ftz.f32", FLOAT, grown)
    is_tiny = code.fcmp_ordered("<", code.intrinsic("fabs", x), FLOAT(2.0**-7))
    return code.select(is_tiny, x, code.intrinsic("fma", inverse, FLOAT(-2), FLOAT(1)))


# The special-function unit is accurate enough for these.
_QUICK: dict[str, Callable[..., Register]] = {
    "exp2": _exp2,
    "exp": lambda code, x: _exp2(code, code.fmul(x, FLOAT(1 / math.log(2)))),
    "log2": _log2,
    "log": lambda code, x: code.fmul(_log2(code, x), FLOAT(math.log(2))),
    "rsqrt": lambda code, x: ptx.compute(code, "rsqrt.approx.f32", FLOAT, x),
    "tanh": _tanh,
}
