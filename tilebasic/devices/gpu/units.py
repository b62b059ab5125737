"""The three ways to multiply tiles, and the layouts that each one needs."""

import math
from enum import Enum
from typing import NamedTuple

from tilebasic.devices.gpu.layouts import RegisterLayout, axis_bits, bits_of, log2, spread
from tilebasic.ir.core import Shape
from tilebasic.semantics.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, U8, DType


class Unit(Enum):
    WGMMA = "wgmma"  # tensor cores, a warpgroup at a time, straight from shared memory
    MMA = "mma.sync"  # tensor cores, a warp at a time, from registers
    FMA = "fma"  # ordinary multiply-adds

    def __str__(self) -> str:
        return self.value


class MmaInstruction(NamedTuple):
    """A warp's tensor-core instruction: `rows` x `depth` times `depth` x 8."""

    operand: str
    accumulator: DType
    rows: int
    depth: int


INSTRUCTIONS = {
    F16: MmaInstruction("f16", F32, 16, 16),
    BF16: MmaInstruction("bf16", F32, 16, 16),
    F32: MmaInstruction("tf32", F32, 16, 8),
    F64: MmaInstruction("f64", F64, 8, 4),
    I8: MmaInstruction("s8", I32, 16, 32),
    U8: MmaInstruction("u8", I32, 16, 32),
    F8E4M3: MmaInstruction("e4m3", F32, 16, 32),
    F8E5M2: MmaInstruction("e5m2", F32, 16, 32),
}
COLUMNS = 8
WARPGROUP = 4  # warps
WARPGROUP_ROWS = 64
WGMMA_WARPS = range(WARPGROUP, 4 * WARPGROUP + 1)  # that a block may have, to use it


def per_word(dtype: DType) -> int:
    """How many elements share one register of an operand."""
    return max(4 // dtype.size, 1)


def accumulator_layout(
    unit: Unit, dtype: DType, shape: Shape, warps: int, whole_rows: bool, b_by_columns: bool = False
) -> RegisterLayout:
    """`whole_rows` keeps each row within one warp where it can, to serve as a left operand.

    If B is stored by columns, lanes that were four columns apart would read it from the same banks.
    """
    size = math.prod(shape)
    rows, columns = axis_bits(shape, -2), axis_bits(shape, -1)
    batch = bits_of(size - shape[-2] * shape[-1])
    if unit is Unit.FMA:
        held = min(0 if b_by_columns else 2, len(columns), max(log2(size // 32 // warps or 1), 0))
        lanes = [*columns[held : held + 3], *rows[:2], *columns[held + 3 :], *rows[2:], *batch]
        # Warps take the last bits of the order, and leave each thread a part that is nearly square.
        places = {bit: at + 0.5 for at, bit in enumerate(x for x in rows if x not in lanes[:5])}
        places |= {bit: at for at, bit in enumerate(x for x in columns if x not in lanes[:5])}
        order = sorted((*columns[held:], *rows), key=lambda bit: places.get(bit, 0))
        return spread(size, [*order, *batch], lanes, warps)

    threads = [*columns[1:3], *rows[:3]]
    if unit is Unit.WGMMA:
        threads += rows[4:6]
        rows, columns = rows[6:], columns[6:]
    else:
        rows, columns = rows[log2(INSTRUCTIONS[dtype].rows) :], columns[3:]
    chosen: list[int] = []
    while len(threads) + len(chosen) < 5 + log2(warps):
        by_rows = rows and (whole_rows or unit is Unit.WGMMA or len(rows) >= len(columns))
        free = batch or (rows if by_rows else columns)
        chosen.append(free.pop() if free else 0)
    return RegisterLayout.of(size, threads + sorted(chosen, key=lambda bit: bit or size))


def operand_layout(
    unit: Unit, dtype: DType, acc: RegisterLayout, of: Shape, shape: Shape, k: int
) -> RegisterLayout:
    """What each thread needs of an operand, to update what it holds of an accumulator.

    `of` is the accumulator's shape, and `k` is the operand's summed axis: -1 or -2.
    """
    kept = [axis for axis in range(-len(shape), 0) if axis != k]
    moves = {
        old: new
        for axis in kept
        for old, new in zip(axis_bits(of, axis), axis_bits(shape, axis), strict=True)
    }
    threads = [moves.get(bit, 0) for bit in acc.threads]
    if unit is not Unit.FMA:
        first = log2(per_word(dtype))
        threads[:5] = [*axis_bits(shape, k)[first : first + 2], *axis_bits(shape, -3 - k)[:3]]
    return RegisterLayout.of(math.prod(shape), threads)
