"""Transposes a small matrix that is held in registers.

Each round of shuffles mixes pairs of rows, so 8 x 8 takes three rounds of eight.
"""

from collections.abc import Sequence

from tilebasic.devices.llvm.vectors import Vector


def side_by_side(scalars: Sequence[Vector]) -> Vector:
    lanes = scalars[0].spread(len(scalars))
    for place, scalar in enumerate(scalars[1:], 1):
        lanes = lanes.with_lane(place, scalar)
    return lanes


def transposed(rows: Sequence[Vector], side: int) -> list[Vector]:
    """There are at most `side` rows of at most `side` lanes, and `side` is a power of two."""
    height, width = len(rows), rows[0].width
    if width < side:
        rows = [row.pick([place % width for place in range(side)]) for row in rows]
    square = [rows[place % height] for place in range(side)]
    # Shuffles are cheap within 128 bits, so first come the small squares of that width.
    small = min(side, 16 // square[0].dtype.size)
    for _ in range(small.bit_length() - 1):
        square = _interleave(square, small)
    while small < side:
        square = _swap_corners(square, small)
        small *= 2
    return [row if height == side else row.pick(range(height)) for row in square[:width]]


def _interleave(square: list[Vector], small: int) -> list[Vector]:
    side, half = len(square), small // 2
    result = []
    for row in range(side):
        first, start = row - row % small + row % small // 2, row % 2 * half
        places = [at - at % small + start + at % small // 2 + at % 2 * side for at in range(side)]
        result.append(square[first].pick(places, square[first + half]))
    return result


def _swap_corners(square: list[Vector], small: int) -> list[Vector]:
    """In each square of twice this side, the top right and the bottom left change places."""
    side = len(square)
    result = []
    for row in range(side):
        places = [(at & ~small | row & small) + (side if at & small else 0) for at in range(side)]
        result.append(square[row & ~small].pick(places, square[row | small]))
    return result
