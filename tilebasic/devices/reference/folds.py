"""Reductions and scans. A program's own combiner runs on all the lanes at once if it can.

A reduction combines neighbours until one is left: a b c d e, then ab cd e, then abcd e. A scan
combines each lane with the one 1, 2, 4, ... before it. Both keep the order of the operands.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilebasic.devices.reference.tiles import Tile
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Value
from tilebasic.ir.evaluate import SCALAR_OPS, evaluate_op
from tilebasic.semantics.functions import FUNCTIONS

# Takes the earlier tiles and then the later ones, all of one shape, and gives one of each.
Combiner = Callable[[Sequence[Tile]], list[Tile]]


def combiner_of(block: Block, values: dict[Value, Tile], on_scalars: Combiner) -> Combiner:
    """`values` has those of the enclosing blocks, and `on_scalars` runs the block for one lane."""
    is_elementwise = all(
        isinstance(op, (*SCALAR_OPS, ops.If)) and not any(result.shape for result in op.results)
        for op in block.walk()
    )

    def at_once(tiles: Sequence[Tile]) -> list[Tile]:
        values.update(zip(block.args, tiles, strict=True))
        return [np.broadcast_to(tile, tiles[0].shape) for tile in _run_lanes(block, values)]

    def lane_by_lane(tiles: Sequence[Tile]) -> list[Tile]:
        results = [np.empty(tiles[0].shape, value.dtype.numpy) for value in block.yields]
        for lane in np.ndindex(tiles[0].shape):
            scalars = on_scalars([np.asarray(tile[lane]) for tile in tiles])
            for result, scalar in zip(results, scalars, strict=True):
                result[lane] = scalar
        return results

    return at_once if is_elementwise else lane_by_lane


def _run_lanes(block: Block, values: dict[Value, Tile]) -> list[Tile]:
    for op in block.ops:
        if isinstance(op, ops.If):
            sides = _run_lanes(op.then, values), _run_lanes(op.otherwise, values)
            for result, then, otherwise in zip(op.results, *sides, strict=True):
                values[result] = np.where(values[op.condition], then, otherwise)
        else:
            values[op.result] = evaluate_op(op, [values[operand] for operand in op.operands])
    return [values[value] for value in block.yields]


def _ufunc(name: str) -> Any:
    return FUNCTIONS[name].meaning


def reduce(tiles: Sequence[Tile], axes: tuple[int, ...], combine: str | Combiner) -> list[Tile]:
    if isinstance(combine, str):
        with np.errstate(all="ignore"):
            folded = _ufunc(combine).reduce(tiles[0], axes, tiles[0].dtype, keepdims=True)
        return [np.asarray(folded)]
    (axis,) = axes
    rows = [np.moveaxis(tile, axis, 0) for tile in tiles]
    while (count := len(rows[0])) > 1:
        paired = count - count % 2
        pairs = combine([row[:paired:2] for row in rows] + [row[1:paired:2] for row in rows])
        rows = [np.concatenate([new, row[paired:]]) for new, row in zip(pairs, rows, strict=True)]
    return [np.moveaxis(row, 0, axis) for row in rows]


def scan(tiles: Sequence[Tile], axis: int, combine: str | Combiner) -> list[Tile]:
    if isinstance(combine, str):
        with np.errstate(all="ignore"):
            return [_ufunc(combine).accumulate(tiles[0], axis, tiles[0].dtype)]
    rows = [np.moveaxis(tile, axis, 0) for tile in tiles]
    gap = 1
    while gap < len(rows[0]):
        tails = combine([row[:-gap] for row in rows] + [row[gap:] for row in rows])
        rows = [np.concatenate([row[:gap], tail]) for row, tail in zip(rows, tails, strict=True)]
        gap *= 2
    return [np.moveaxis(row, 0, axis) for row in rows]
