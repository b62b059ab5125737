"""Works out, on the host, the scalars that are known at launch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number, Op, Value
from tilebasic.ir.symbols import map_integers, pinned
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.functions import FUNCTIONS, apply

# An integer; ("scalar", place); ("constant", number, type); ("cast" or "bitcast", operand,
# type); or a function's name and its operands. Unlike a `Value` it can be stored as JSON.
Formula = int | Sequence[Any]

SCALAR_OPS = (ops.Constant, ops.Map, ops.Cast, ops.Bitcast)
_LONGEST_FORMULA = 2000
_DEEPEST_CONSTANT = 16


def evaluate_op(op: Op, operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The result of one of `SCALAR_OPS`."""
    match op:
        case ops.Constant(number, dtype):
            return np.asarray(number, dtype.numpy)
        case ops.Map(function):
            return apply(function, *operands)
        case ops.Cast(_, dtype):
            return cast(operands[0], dtype)
        case ops.Bitcast(_, dtype):
            return operands[0].view(dtype.numpy)
    raise TypeError(f"{op} is not elementwise")


def constant_lanes(value: Value) -> NDArray[np.generic] | None:
    """Its lanes, if they are the same in every block of every launch."""
    return _constant_lanes(value, {}, _DEEPEST_CONSTANT)


def _constant_lanes(
    value: Value, known: dict[Value, NDArray[np.generic] | None], depth: int
) -> NDArray[np.generic] | None:
    op = value.op
    if value in known or not depth or not op:
        return known.get(value)
    known[value] = None
    if isinstance(op, (*SCALAR_OPS, ops.Iota, *ops.MOVES)):
        operands = [
            x for v in op.operands if (x := _constant_lanes(v, known, depth - 1)) is not None
        ]
        if len(operands) == len(op.operands):
            known[value] = _result_of(op, operands)
    return known[value]


def _result_of(op: Op, operands: Sequence[NDArray[np.generic]]) -> NDArray[np.generic]:
    match op:
        case ops.Iota(length):
            return np.arange(length, dtype=np.int64)
        case ops.Broadcast(_, shape):
            return np.broadcast_to(operands[0], shape)
        case ops.Reshape(_, shape):
            return operands[0].reshape(shape)
        case ops.Permute(_, order):
            return operands[0].transpose(order)
    return evaluate_op(op, operands)


def evaluate_setup(kernel: Kernel, scalars: Sequence[Number]) -> dict[Value, NDArray[Any]]:
    """The kernel's scalars, and every value of its `setup`."""
    known = {
        scalar.value: np.asarray(number, scalar.value.dtype.numpy)
        for scalar, number in zip(kernel.scalars, scalars, strict=True)
    }
    for op in kernel.setup.ops:
        known[op.result] = evaluate_op(op, [known[operand] for operand in op.operands])
    return known


def evaluate_grid(kernel: Kernel, scalars: Sequence[Any]) -> tuple[Any, ...]:
    """From numbers, or from `Symbol`s."""
    needed = set(kernel.grid)
    for op in reversed(kernel.setup.ops):
        needed.update(op.operands if op.result in needed else ())
    known = {scalar.value: x for scalar, x in zip(kernel.scalars, scalars, strict=True)}
    for op in kernel.setup.ops:
        if op.result in needed:
            result = None
            if isinstance(op, ops.Map) and op.args[-1].dtype is DType.I64:
                result = map_integers(op.function, *(known[x] for x in op.args))
            if result is None:
                typed = (np.asarray(pinned(known[x]), x.dtype.numpy) for x in op.operands)
                result = evaluate_op(op, list(typed)).item()
            known[op.result] = result
    return tuple(known[extent] for extent in kernel.grid)


def formula_of(kernel: Kernel, value: Value) -> Formula | None:
    """How to compute an integer scalar from the kernel's scalars, if it depends on nothing else.

    A formula repeats what the IR shares, so one that would be very long is None too.
    """
    return _formula(kernel, value, iter(range(_LONGEST_FORMULA, 0, -1)))


def _formula(kernel: Kernel, value: Value, room: Iterator[int]) -> Formula | None:
    op = value.op
    if not next(room, 0):
        return None
    if op is None:
        places = [at for at, scalar in enumerate(kernel.scalars) if scalar.value is value]
        return ("scalar", places[0]) if places else None
    if isinstance(op, ops.Constant):
        return int(op.value) if op.dtype is DType.I64 else ("constant", op.value, op.dtype.name)
    if not isinstance(op, SCALAR_OPS):
        return None
    operands = [_formula(kernel, operand, room) for operand in op.operands]
    if None in operands:
        return None
    if isinstance(op, ops.Map):
        return (op.function, *operands)
    return (type(op).__name__.lower(), *operands, value.dtype.name)


def evaluate_formula(formula: Formula, kernel: Kernel, scalars: Sequence[Any]) -> Any:
    """From numbers, or from `Symbol`s."""

    def evaluate(part: Formula) -> Any:
        """An I64 is an `int` or a symbol, and any other type is NumPy's."""
        match part:
            case int():
                return part
            case ("scalar", place):
                dtype = kernel.scalars[place].value.dtype
                return scalars[place] if dtype is DType.I64 else typed(scalars[place], dtype)
            case ("constant", number, dtype):
                return typed(number, DType[dtype])
            case ("cast", operand, dtype):
                return cast(typed(evaluate(operand)), DType[dtype])
            case ("bitcast", operand, dtype):
                return typed(evaluate(operand)).view(DType[dtype].numpy)
        operands = list(map(evaluate, part[1:]))
        is_index = not any(isinstance(x, np.ndarray) for x in operands)
        result = map_integers(part[0], *operands) if is_index else None
        if result is None:
            return apply(part[0], *map(typed, operands))
        return np.asarray(bool(result)) if FUNCTIONS[part[0]].gives_bool else result

    def typed(x: Any, dtype: DType = DType.I64) -> NDArray[Any]:
        return x if isinstance(x, np.ndarray) else np.asarray(pinned(x), dtype.numpy)

    result = evaluate(formula)
    return int(result) if isinstance(result, np.ndarray) else result
