"""The ops that each thread does on its own registers."""

from collections.abc import Callable
from functools import partial

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.emit import casts, elements, functions, packed, ptx
from tilebasic.devices.gpu.emit.code import B32, B64, Code, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.ops import QuickDivide, RoundToTf32, ShiftedExp
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.semantics.dtypes import I32, I64, U32, U64, DType

_LONGEST_CHAIN = 64
_NARROW = [dtype for dtype in DType if dtype.is_float and dtype.is_narrow]


def emit_constant(s: State, op: ops.Constant) -> None:
    s.define(op.result, [elements.constant(op.value, op.dtype)])


def emit_iota(s: State, op: ops.Iota) -> None:
    layout = s.layout(op.result)
    own = s.coordinate(layout, (op.length,), 0)
    indices = layouts.subsets(layout.registers)
    s.define(op.result, [s.code.zext(s.code.plus(own, index), B64) for index in indices])


def emit_renaming(s: State, op: ops.Broadcast | ops.Reshape | ops.Permute) -> None:
    """The layouts were chosen so that each thread already has what it needs."""
    indices = layouts.subsets(s.layout(op.result).registers)
    if not isinstance(op, ops.Reshape):
        moves = (
            layouts.unpermuting(op.source.shape, op.order)
            if isinstance(op, ops.Permute)
            else layouts.shrinking(op.shape, op.source.shape)
        )
        indices = [layouts.apply(moves, index) for index in indices]
    s.define(op.result, [s.tiles[op.source].registers[index] for index in indices])


def _each(s: State, op: Op, function: Callable[..., Register]) -> None:
    """Apply a function register by register, once for equal operands."""
    rows = list(zip(*(s.tiles[value].in_order() for value in op.operands), strict=True))
    keys = [tuple(map(id, row)) for row in rows]
    results = {key: function(*row) for key, row in dict(zip(keys, rows, strict=True)).items()}
    s.define(op.result, [results[key] for key in keys])


def emit_map(s: State, op: ops.Map) -> None:
    code, dtype = s.code, op.args[-1].dtype
    if op.result in s.fusable:
        _each(s, op, partial(code.fmul, flags=functions.FUSABLE))
        return
    if op.function == "mod" and dtype is I64 and _is_wrapped_index(s, *op.args):
        _each(s, op, partial(_wrapped_index, code))
        return
    indices = [value for value in (*op.args, op.result) if value.dtype is I64]
    is_narrow = dtype is I64 and s.facts.fits_32_bits(*indices)
    if dtype is I64:
        is_natural = op.function in ("floordiv", "mod") and all(
            s.facts.range(v).low >= 0 for v in indices
        )
        dtype = (U32 if is_narrow else U64) if is_natural else I32 if is_narrow else I64

    def in_32_bits(*args: Register) -> Register:
        args = tuple(code.trunc(arg, B32) if arg.type == B64 else arg for arg in args)
        result = functions.apply(code, op.function, dtype, *args)
        return code.sext(result, B64) if result.type == B32 else result

    _each(s, op, in_32_bits if is_narrow else partial(functions.apply, code, op.function, dtype))
    if dtype.is_integer and op.function not in ("select", "xor"):
        _lengthen_chain(s, op)


def _is_wrapped_index(s: State, index: Value, period: Value) -> bool:
    """Whether 32 bits hold both but for the index's sign, as with `(r - 1) MOD N`."""
    x, n, most = s.facts.range(index), s.facts.range(period), U32.limits[1]
    return n.low != n.high and min(x.low + most, n.low) >= 0 and max(x.high, n.high) <= most


def _wrapped_index(code: Code, index: Register, period: Register) -> Register:
    """Below 0, `x MOD n` is `n - 1 - (NOT x) MOD n`. A 64-bit division is a long subroutine."""
    sign, n = code.trunc(code.ashr(index, B64(63)), B32), code.trunc(period, B32)
    n = code.intrinsic("umax", n, B32(1))
    rest = code.urem(code.xor(code.trunc(index, B32), sign), n)
    return code.zext(code.add(code.xor(rest, sign), code.and_(n, sign)), B64)


def _lengthen_chain(s: State, op: ops.Map | ops.Cast) -> None:
    """Hide the far end of a chain of integer arithmetic: LLVM takes cubic time to analyse one."""
    result = op.result
    length = s.chains[result] = 1 + max(s.chains.get(operand, 0) for operand in op.operands)
    if length > _LONGEST_CHAIN and result.dtype.bits >= 32:
        move, kind = f"mov.b{result.dtype.bits}", elements.kind_of(result.dtype)
        s.define(result, [ptx.compute(s.code, move, kind, x) for x in s.tiles[result].in_order()])


def emit_quick_divide(s: State, op: QuickDivide) -> None:
    _each(s, op, partial(functions.quick_divide, s.code))


def emit_shifted_exp(s: State, op: ShiftedExp) -> None:
    xs, shifts, *scales = (s.tiles[value].in_order() for value in op.args)
    # Weights that go on to tensor cores lose far more when they are cast.
    is_narrowed = any(isinstance(x, ops.Cast) and x.dtype in _NARROW for x in s.users[op.result])
    error = 2.0**-13 if is_narrowed else 6e-6
    s.define(
        op.result,
        functions.shifted_exp(s.code, op.function, xs, op.scale or scales[0][0], shifts, error),
    )


def emit_round_to_tf32(s: State, op: RoundToTf32) -> None:
    def rounded(value: Register) -> Register:
        return s.code.bitcast(ptx.compute(s.code, "cvt.rn.tf32.f32", B32, value), value.type)

    _each(s, op, rounded)


def emit_cast(s: State, op: ops.Cast) -> None:
    source, order = s.tiles[op.source], packed.in_pairs(s, op.result)
    values = [source.registers[index] for index in order]
    results = casts.cast(s.code, s.target, values, source.dtype, op.dtype)
    s.tiles[op.result] = HeldTile(source.layout, op.dtype, dict(zip(order, results, strict=True)))
    if op.dtype.is_integer:
        _lengthen_chain(s, op)


def emit_bitcast(s: State, op: ops.Bitcast) -> None:
    _each(s, op, lambda value: s.code.bitcast(value, elements.kind_of(op.dtype)))
