"""The ops that only compute: each takes its operands' arrays and gives its results'."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Op
from tilebasic.ir.evaluate import evaluate_op
from tilebasic.semantics.casts import cast

Tile = NDArray[Any]  # never changed once it is made


def _take(op: ops.Take, operands: Sequence[Tile]) -> Tile:
    source, *indices = operands
    clamped = (np.clip(index, 0, n - 1) for index, n in zip(indices, source.shape, strict=True))
    return np.asarray(source[tuple(clamped)])


def _mma(op: ops.Mma | ops.ScaledMma, operands: Sequence[Tile]) -> Tile:
    a, b, acc, *scales = (cast(operand, op.acc.dtype) for operand in operands)
    with np.errstate(all="ignore"):
        if isinstance(op, ops.ScaledMma):
            a, b = a * scales[0].repeat(op.block, -1), b * scales[1].repeat(op.block, -2)
        return np.asarray(acc + a @ b)


MEANINGS: dict[type[Op], Callable[[Any, Sequence[Tile]], Tile]] = {
    ops.Constant: evaluate_op,
    ops.Map: evaluate_op,
    ops.Cast: evaluate_op,
    ops.Bitcast: evaluate_op,
    ops.Iota: lambda op, _: np.arange(op.length, dtype=np.int64),
    ops.Broadcast: lambda op, operands: np.broadcast_to(operands[0], op.shape),
    ops.Reshape: lambda op, operands: operands[0].reshape(op.shape),
    ops.Permute: lambda op, operands: operands[0].transpose(op.order),
    ops.Take: _take,
    ops.Mma: _mma,
    ops.ScaledMma: _mma,
}
