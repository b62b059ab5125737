"""Takes each CUDA block through the kernel's blocks, in the planned order."""

from collections.abc import Callable
from functools import reduce

from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.code import B64, BIT, Register
from tilebasic.devices.gpu.emit.state import State
from tilebasic.ir import ops

_BAND = 16  # rows of blocks that are walked together


def for_each_block(s: State, cluster_size: Register, run: Callable[[list[Register]], None]) -> None:
    """`run` is given the block's coordinates."""
    code = s.code
    # A kernel without loops starts early, as one with a producer does. Its blocks may then bunch
    # on the first SMs that are free, which would matter if they were long.
    has_loops = any(isinstance(op, ops.For | ops.While) for op in s.kernel.walk())
    if s.kernel.target.has_tma and not (s.kernel.producer or has_loops):
        ptx.follow_earlier_kernels(code)
    grid = [s.index(extent) for extent in s.kernel.grid]
    total = reduce(code.mul, grid)
    first, step = (code.zext(ptx.special(code, name), B64) for name in ("ctaid.x", "nctaid.x"))
    # Where the work is uneven, and there is enough of it, a light block follows each heavy one.
    in_pairs = B64(0)
    if s.kernel.order.uneven_axis is not None:
        in_pairs = code.zext(code.compare(total, ">", step), B64)
        first, step = code.shl(first, in_pairs), code.shl(step, in_pairs)

    def one_block(carried: list[Register]) -> tuple[Register, list[Register]]:
        (number,) = carried
        coordinates = _coordinates(s, number, list(grid), code.zext(cluster_size, B64))
        pairs = zip(coordinates[1:], grid[1:], strict=True)
        s.block_number = reduce(
            lambda n, x: code.add(code.mul(n, x[1]), x[0]), pairs, coordinates[0]
        )
        is_paired = code.trunc(code.and_(code.not_(number), in_pairs), BIT)
        following = code.select(
            is_paired, code.plus(number, 1), code.add(code.sub(number, in_pairs), step)
        )
        again = code.compare(following, "<", total)
        s.has_next_block = again
        run(coordinates)
        return again, [following]

    code.loop(code.compare(first, "<", total), [first], one_block)


def _coordinates(
    s: State, number: Register, grid: list[Register], cluster: Register
) -> list[Register]:
    code, order = s.code, s.kernel.order
    coordinates = {}

    def split(count: Register, by: Register) -> tuple[Register, Register]:
        quotient = code.udiv(count, by)
        return quotient, code.sub(count, code.mul(quotient, by))

    pair_bit = code.plus(cluster, -1)
    rank, number = code.and_(number, pair_bit), code.lshr(number, pair_bit)
    if order.cluster_axis is not None:
        grid[order.cluster_axis] = code.lshr(grid[order.cluster_axis], pair_bit)
    if (axis := order.uneven_axis) is not None:
        number, nth = split(number, grid[axis])
        half = code.lshr(nth, B64(1))
        from_end = code.sub(code.plus(grid[axis], -1), half)
        coordinates[axis] = code.select(code.masked_is(nth, 1, 0), from_end, half)
    elif order.banded:
        rows, columns = (grid[axis] for axis in order.banded)
        if len(grid) > 2:
            number, within = split(number, code.mul(rows, columns))
        else:
            within = number
        height = code.lshr(B64(_BAND), pair_bit)
        band, within = split(within, code.mul(height, columns))
        top = code.mul(band, height)
        column, row = split(within, code.intrinsic("umin", code.sub(rows, top), height))
        # Every other band runs backward, so that it starts on what is still in the cache.
        from_end = code.sub(code.plus(columns, -1), column)
        column = code.select(code.masked_is(band, 1, 0), column, from_end)
        coordinates = dict(zip(order.banded, (code.add(top, row), column), strict=True))
    others = [axis for axis in range(len(grid)) if axis not in coordinates]
    if order.column_major:
        others.reverse()
    for axis in reversed(others):
        number, coordinates[axis] = (
            (None, number) if axis == others[0] else split(number, grid[axis])
        )
    if (axis := order.cluster_axis) is not None:
        coordinates[axis] = code.add(code.mul(coordinates[axis], cluster), rank)
    return [coordinates[axis] for axis in range(len(grid))]
