"""Coalesce, compose, complement, divide, product and inverse.

A layout, shape:stride, is a function from coordinates to offsets. These make one from others:

    coalesce((2, 4):(1, 2)) = 8:1        the same function, on fewer modes
    compose(8:2, 4:2) = 4:4              every second element of 8:2
    divide(8:1, 4) = (4, 2):(1, 4)       the place in a tile of 4, then which tile
"""

from collections.abc import Callable
from types import EllipsisType
from typing import Any

from tilebasic.errors import TileBasicError
from tilebasic.layout.core import Layout, Leaf
from tilebasic.layout.nested import KEEP, compact_strides, leaves, nest_like

# A layout; n, for n:1; KEEP; or a tuple, which has a tiler for each of the first modes.
Tiler = Layout | int | EllipsisType | tuple["Tiler", ...]


def _by_mode(operation: Callable[[Layout, Layout], Layout], layout: Layout, tiler: Tiler) -> Layout:
    if tiler is KEEP:
        return layout
    if isinstance(tiler, tuple):
        pairs = zip(_modes_for(layout, tiler), (*tiler, *[KEEP] * layout.rank), strict=False)
        return Layout.of_modes(_by_mode(operation, mode, part) for mode, part in pairs)
    return operation(layout, tiler if isinstance(tiler, Layout) else Layout(tiler, 1))


def _modes_for(layout: Layout, tiler: tuple[Any, ...]) -> list[Layout]:
    if len(tiler) > layout.rank:
        raise TileBasicError(
            f"the tuple has {len(tiler)} items, but {layout} has rank {layout.rank}",
            hint="a tuple has an item for each mode; write LAYOUT(shape) to treat the modes as one",
        )
    return layout.modes


def _merged(parts: list[Leaf]) -> list[Leaf]:
    merged: list[Leaf] = []
    for extent, stride in parts:
        if merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0] * extent, merged[-1][1])
        else:
            merged.append((extent, stride))
    return merged


def coalesce(layout: Layout, profile: Tiler = 1) -> Layout:
    """The same function of one number, on the fewest modes; done at each leaf of `profile`."""

    def flat(part: Layout, _: Layout) -> Layout:
        kept = [leaf for leaf in part.leaves if leaf[0] != 1]
        return Layout.of_leaves(_merged(kept)) if part.size else Layout(0, 0)

    return _by_mode(flat, layout, profile)


def compose(outer: Layout, tiler: Tiler, inside: bool = False) -> Layout:
    """The layout `R` with `R(c) = outer(tiler(c))`. It may go on past `outer` unless `inside`."""

    def checked(part: Layout, inner: Layout) -> Layout:
        low, high = inner.reach
        if inside and (low < 0 or high > part.size):
            whose = "the array" if part is outer else f"the array's mode {part}"
            raise TileBasicError(
                f"this view would lie outside its array: {inner} reaches index "
                f"{low if low < 0 else high - 1}, and {whose} has {part.size} elements"
            )
        return _compose(part, inner)

    return _by_mode(checked, outer, tiler)


def _compose(outer: Layout, inner: Layout) -> Layout:
    # The last mode says how the layout goes on past its size, so it stays even if it is of 1.
    *others, last = (outer.leaves if outer.size else []) or [(1, 0)]
    modes = _merged([*(leaf for leaf in others if leaf[0] != 1), last])
    highest = [0] * len(modes)  # the greatest coordinate that `inner` reaches in each
    try:
        parts = [_walk(modes, *leaf, highest) for leaf in inner.leaves]
        for (extent, _), reached in zip(modes[:-1], highest, strict=False):
            if reached >= extent:
                raise TileBasicError(
                    f"the second's modes together reach {reached} in a mode of size {extent}, "
                    "and a layout cannot carry into the next"
                )
    except TileBasicError as error:
        raise TileBasicError(
            f"{outer} cannot be composed with {inner}: {error.message}",
            hint="no layout has these offsets; each mode of the second must cut the first's evenly",
        ) from None
    shape = nest_like(inner.shape, (part.shape for part in parts))
    return Layout(shape, nest_like(inner.shape, (part.stride for part in parts)))


def _walk(modes: list[Leaf], count: int, step: int, highest: list[int]) -> Layout:
    """The offsets of `count` elements that are `step` apart."""
    if step == 0 or count == 0:
        return Layout(count, 0)
    if step < 0 and count > 1 and len(modes) > 1:
        raise TileBasicError(f"the stride {step} leads to coordinates below 0")
    found: list[Leaf] = []
    for place, (extent, stride) in enumerate(modes[:-1]):
        if count > 1 and step % extent:
            taken = count if (count - 1) * step < extent else _fitting(extent, count, step)
            found.append((taken, step * stride))
            highest[place] += (taken - 1) * step
            count //= taken
        step = -(-step // extent)
    if count > 1 or not found:
        found.append((count, step * modes[-1][1]))
    return Layout.of_leaves(found)


def _fitting(extent: int, count: int, step: int) -> int:
    """How many steps fit in a mode that they go on beyond."""
    if extent % step:
        raise TileBasicError(
            f"stride divisibility fails, as neither of the stride {step} and the extent {extent} "
            "divides the other"
        )
    if count % (extent // step):
        raise TileBasicError(
            f"shape divisibility fails, as a mode of size {extent} holds {extent // step} elements "
            f"at stride {step}, and {extent // step} does not divide the {count} that are wanted"
        )
    return extent // step


def complement(layout: Layout, size: int | None = None) -> Layout:
    """Where copies of the layout must start to cover `size` offsets, by default its cosize."""
    gaps, covered = [], 1
    for stride, extent in sorted((s, n) for n, s in layout.leaves if s and n > 1):
        if stride < 0:
            raise TileBasicError(f"{layout} has no complement: its stride {stride} is negative")
        if stride < covered:
            raise TileBasicError(
                f"{layout} has no complement: its modes of lesser stride span {covered}, "
                f"which does not divide its stride {stride}",
                hint="its modes must not overlap or interleave",
            )
        gaps.append((stride // covered, covered))
        covered = extent * stride
    wanted = layout.cosize if size is None else size
    return coalesce(Layout.of_leaves([*gaps, (-(-wanted // covered), covered)]))


def divide(layout: Layout, tiler: Tiler, exact: bool = False) -> Layout:
    """The logical divide, (tile, rest). The last tile may overhang unless `exact`."""

    def split(part: Layout, tile: Layout) -> Layout:
        if not tile.size:
            raise TileBasicError(f"{part} cannot be divided by {tile}, which is empty")
        both = Layout.of_modes([tile, complement(tile, part.size)])
        if exact and (both.size, both.cosize) != (part.size, part.size):
            raise TileBasicError(
                f"tiles of {tile} do not divide a mode of {part.size} elements exactly: "
                f"{both.sizes[1]} of them have {both.size} elements, and span {both.cosize}",
                hint="a view must divide exactly; TILE cuts an array into tiles with ragged edges",
            )
        return _compose(part, both)

    return _by_mode(split, layout, tiler)


def zipped_divide(layout: Layout, tiler: Tiler, exact: bool = False) -> Layout:
    """((tile of each mode), (rest of each mode))."""
    if tiler is KEEP:
        return Layout.of_modes([layout, Layout(1, 0)])
    if not isinstance(tiler, tuple):
        return divide(layout, tiler, exact)
    modes = _modes_for(layout, tiler)
    halves = [zipped_divide(*pair, exact).modes for pair in zip(modes, tiler, strict=False)]
    tiles, rests = ([half[side] for half in halves] for side in (0, 1))
    return Layout.of_modes(map(Layout.of_modes, (tiles, rests + modes[len(tiler) :])))


def product(layout: Layout, tiler: Tiler) -> Layout:
    """The logical product: (the layout, where its copies start)."""

    def repeat(part: Layout, pattern: Layout) -> Layout:
        starts = _compose(complement(part, part.size * pattern.cosize), pattern)
        return Layout.of_modes([part, starts])

    return _by_mode(repeat, layout, tiler)


def right_inverse(layout: Layout) -> Layout:
    """The layout `R` with `layout(R(n)) = n`, for the offsets from 0 that follow with no gap."""
    flat = coalesce(layout)
    steps = zip(flat.leaves, leaves(compact_strides(flat.shape)), strict=True)
    found, covered = [], 1
    for (extent, stride), step in sorted(steps, key=lambda entry: entry[0][1]):
        if stride == covered:
            found.append((extent, step))
            covered *= extent
    return coalesce(Layout.of_leaves(found))
