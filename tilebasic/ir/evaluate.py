"""Works out, on the host, the scalars that are known at launch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number, Op, Value
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.functions import apply

# An integer; ("scalar", place); ("constant", number, type); ("cast" or "bitcast", operand,
# type); or a function's name and its operands. Unlike a `Value` it can be stored as JSON.
Formula = int | Sequence[Any]

SCALAR_OPS = (ops.Constant, ops.Map, ops.Cast, ops.Bitcast)
_LONGEST_FORMULA = 2000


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


def evaluate_setup(kernel: Kernel, scalars: Sequence[Number]) -> dict[Value, NDArray[Any]]:
    """The kernel's scalars, and every value of its `setup`."""
    known = {
        scalar.value: np.asarray(number, scalar.value.dtype.numpy)
        for scalar, number in zip(kernel.scalars, scalars, strict=True)
    }
    for op in kernel.setup.ops:
        known[op.result] = evaluate_op(op, [known[operand] for operand in op.operands])
    return known


def evaluate_grid(kernel: Kernel, scalars: Sequence[Number]) -> tuple[int, ...]:
    known = evaluate_setup(kernel, scalars)
    return tuple(int(known[extent]) for extent in kernel.grid)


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


def evaluate_formula(formula: Formula, kernel: Kernel, scalars: Sequence[Number]) -> int:
    def evaluate(part: Formula) -> NDArray[Any]:
        match part:
            case int():
                return np.asarray(part, np.int64)
            case ("scalar", place):
                return np.asarray(scalars[place], kernel.scalars[place].value.dtype.numpy)
            case ("constant", number, dtype):
                return np.asarray(number, DType[dtype].numpy)
            case ("cast", operand, dtype):
                return cast(evaluate(operand), DType[dtype])
            case ("bitcast", operand, dtype):
                return evaluate(operand).view(DType[dtype].numpy)
        return apply(part[0], *map(evaluate, part[1:]))

    return int(evaluate(formula))
