"""Works out the tiles that are made of constants and positions alone."""

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS, evaluate_op

Numbers = NDArray[np.generic]


class KnownLanes:
    def __init__(self) -> None:
        self._numbers: dict[Value, Numbers | None] = {}

    def of(self, value: Value, depth: int = 24) -> Numbers | None:
        if value not in self._numbers and value.op and depth:
            self._numbers[value] = self._evaluate(value.op, depth)
        return self._numbers.get(value)

    def _evaluate(self, op: Op, depth: int) -> Numbers | None:
        if isinstance(op, ops.Iota):
            return np.arange(op.length)
        if not isinstance(op, (*SCALAR_OPS, ops.Broadcast, ops.Reshape, ops.Permute)):
            return None
        known = []
        for operand in op.operands:
            if (numbers := self.of(operand, depth - 1)) is None:
                return None
            known.append(numbers)
        match op:
            case ops.Broadcast(_, shape):
                return np.broadcast_to(known[0], shape)
            case ops.Reshape(_, shape):
                return known[0].reshape(shape)
            case ops.Permute(_, order):
                return known[0].transpose(order)
        return np.asarray(evaluate_op(op, known))
