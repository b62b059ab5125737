"""Integers in nested tuples: shapes, strides and coordinates. The first mode is fastest."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from tilebasic.errors import TileBasicError

Nested = int | tuple["Nested", ...]
Modes = tuple[Nested, ...]
KEEP = ...  # `_`: in a coordinate or a tiler, it leaves a mode as it is


def leaves(nested: Any) -> list[Any]:
    if not isinstance(nested, tuple):
        return [nested]
    return [leaf for item in nested for leaf in leaves(item)]


def nest_like(profile: Any, items: Iterable[Any]) -> Any:
    """The items, in order, in the places of the profile's leaves."""

    def fill(part: Any, rest: Iterator[Any]) -> Any:
        return tuple(fill(x, rest) for x in part) if isinstance(part, tuple) else next(rest)

    return fill(profile, iter(items))


def size(shape: Nested) -> int:
    count: int = math.prod(leaves(shape))
    return count


def depth(nested: Nested) -> int:
    return 1 + max(map(depth, nested), default=0) if isinstance(nested, tuple) else 0


def is_congruent(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_congruent, a, b))
    return not isinstance(a, tuple) and not isinstance(b, tuple)


def text(nested: Any) -> str:
    if type(nested) is tuple:
        return f"({','.join(map(text, nested))})"
    return "_" if nested is KEEP else str(nested) if isinstance(nested, SupportsIndex) else "?"


def compact_strides(shape: Nested) -> Nested:
    strides, step = [], 1
    for extent in leaves(shape):
        strides.append(step)
        step *= max(extent, 1)
    result: Nested = nest_like(shape, strides)
    return result


def row_major_order(modes: Modes) -> list[int]:
    """The places of the leaves from slowest to fastest, when the last mode is fastest."""
    places = nest_like(modes, range(len(leaves(modes))))
    return [at for mode in places for at in reversed(leaves(mode))]


def match(coordinate: Any, shape: Nested) -> list[tuple[Any, Nested]]:
    """Each leaf of a coordinate, with the part of the shape that it counts through."""

    def pairs(at: Any, part: Nested) -> Iterator[tuple[Any, Nested]]:
        if type(at) is not tuple:
            yield at, part
            return
        modes = part if isinstance(part, tuple) else (part,)
        if len(at) != len(modes):
            raise TileBasicError(
                f"the coordinate {text(coordinate)} does not fit the shape {text(shape)}",
                hint="give each mode one number, or a tuple that is nested as that mode is",
            )
        for item, mode in zip(at, modes, strict=True):
            yield from pairs(item, mode)

    return list(pairs(coordinate, shape))


def digits(index: int, extents: list[int]) -> list[int]:
    """The last digit takes all that is left, so a layout goes on past its size."""
    found = []
    for extent in extents[:-1]:
        index, digit = divmod(index, extent or 1)
        found.append(digit)
    return [*found, index][: len(extents)]


def hierarchical(coordinate: Nested, shape: Nested) -> Nested:
    """Any coordinate of the shape, as the one that is nested like it."""
    found = (d for at, part in match(coordinate, shape) for d in digits(at, leaves(part)))
    result: Nested = nest_like(shape, found)
    return result


def index_of(coordinate: Nested, shape: Nested) -> int:
    """Any coordinate of the shape, as one number."""
    index, step = 0, 1
    for at, part in match(coordinate, shape):
        index, step = index + at * step, step * size(part)
    return index
