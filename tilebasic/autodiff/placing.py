"""Decides how each array's gradient reaches memory, and how each result's gradient is read.

- If each element is read once, in one block, its gradient is stored.
- If all blocks along some axes of the grid read one tile, as a norm reads its gain, a block walks a
  *strip* of those axes. It sums the gradient in registers, and stores it as that strip's *part*.
- Otherwise the gradient is added to zeros, by atomics unless one block makes all the reads.

Reads that lie within one tile, such as its first column or a second pass in a rare branch, are
summed into that tile's gradient first, and so are those of several loops over the same tiles. So
they do not stop it from being stored.
"""

import itertools
from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tilebasic.autodiff.activity import Read, Write
from tilebasic.autodiff.sharing import Reach, Sharing, shape_of
from tilebasic.ir import ops
from tilebasic.ir.hazards.dependence import indices_of


class Mode(Enum):
    STORED = auto()  # in the array's type
    PARTS = auto()  # in F32 or F64, with a leading axis for the strips
    ADDED = auto()  # in F32 or F64


class Reads(NamedTuple):
    """One way to see an array's reads. Only the gradients of the `main` ones go to its memory."""

    main: Sequence[Read]
    thin: Sequence[Read] = ()  # the first row, column or element of `main[0]`
    nested: Sequence[Read] = ()  # any others within `main[0]`
    cover: Sequence[Reach] | None = None  # what it takes for `main` to read every element
    passes: Sequence[Read] = ()  # of later loops, over the tiles that `main[0]` reads in its own


class Placing(NamedTuple):
    reads: Reads
    mode: Mode
    is_zeroed: bool
    hoisted: Sequence[Read]  # summed over a strip
    is_atomic: bool


def ways_to_read(sharing: Sharing, reads: Sequence[Read]) -> list[Reads]:
    """The best first. Any but the last is right only if its `cover` holds."""
    if len(reads) > 1 and len(set(map(sharing.pass_of, reads))) == 1:
        return [_plainly(sharing, reads[:1], ())._replace(passes=reads[1:])]
    tiles = [op for op in reads if isinstance(op, ops.Load) and not sharing.paths[op]]
    if not tiles or len({op.view for op in reads}) > 1 or not sharing.is_regular(reads):
        return [_plainly(sharing, reads, ())]
    tile = max(tiles, key=lambda op: op.result.size)
    thin = [op for op in reads if op is not tile and not sharing.paths[op] and _is_thin(op, tile)]
    others = [op for op in reads if op is not tile and op not in thin]
    plain, axes = _plainly(sharing, [tile, *others], thin), sharing.axes_of(tile)
    are_within = all(sharing.is_private(op, tile, axes) for op in (tile, *others))
    if others and are_within and not plain.cover and (cover := sharing.cover([tile])):
        return [Reads([tile], thin, others, cover), plain]
    return [plain]


def _plainly(sharing: Sharing, main: Sequence[Read], thin: Sequence[Read]) -> Reads:
    axes = frozenset[int]().union(*map(sharing.axes_of, main))
    is_disjoint = main and sharing.are_disjoint(main, axes)
    return Reads(main, thin, (), sharing.cover(main) if is_disjoint else None)


def _is_thin(op: Read, tile: ops.Load) -> bool:
    shape = shape_of(op)
    fits = shape is not None and all(n in (1, m) for n, m in zip(shape, tile.shape, strict=True))
    return fits and indices_of(op) == tile.origin


def strip_axes(sharing: Sharing, arrays: Iterable[tuple[Reads, bool]]) -> frozenset[int]:
    """The axes of the grid along which blocks read the same tiles, outside any loop or branch.

    Those inside count too for an array that comes with True, since its parts are small.
    """
    summed = (op for it, small in arrays for op in it.main if small or not sharing.paths[op])
    shared = [axes for op in summed if (axes := sharing.axes - sharing.axes_of(op))]
    return (frozenset.intersection(*shared) or max(shared, key=len)) if shared else frozenset()


def place(
    sharing: Sharing, reads: Reads, is_covered: bool, has_small_parts: bool, strips: frozenset[int]
) -> Placing:
    main = reads.main
    shared = [op for op in main if strips and not strips & sharing.axes_of(op)]
    hoisted = [op for op in shared if not sharing.paths[op]]
    if not hoisted and (not main or sharing.are_disjoint(main, sharing.axes)):
        return Placing(reads, Mode.STORED, not is_covered, hoisted, False)
    if shared == list(main) and is_covered and sharing.are_disjoint(main, sharing.axes - strips):
        if hoisted == shared:
            return Placing(reads, Mode.PARTS, False, hoisted, False)
        if has_small_parts:  # a loop's tiles are summed in the part itself
            return Placing(reads, Mode.PARTS, True, hoisted, False)
    pairs = itertools.combinations_with_replacement(main, 2)
    is_private = (
        sharing.is_regular(main)
        and all(map(sharing.has_own_lanes, main))
        and all(sharing.is_private(a, b, sharing.axes) for a, b in pairs)
    )
    return Placing(reads, Mode.ADDED, True, hoisted, not is_private)


def overwriters(sharing: Sharing, writes: Sequence[Write]) -> dict[Write, list[Write]] | None:
    """For each write to one array, the later stores that may replace what it wrote.

    None if that cannot be told. Then each store takes its gradient out of a copy, and leaves zeros.
    """
    if all(isinstance(op, ops.Atomic) for op in writes):
        return {op: [] for op in writes}
    if any(isinstance(op, ops.Atomic) for op in writes):
        return None
    if not sharing.are_ordered(writes, sharing.axes):
        return None
    later = {
        a: [b for b in writes[at + 1 :] if sharing.overlap(a, b)] for at, a in enumerate(writes)
    }
    return later if all(shape_of(op) for found in later.values() for op in found) else None


def depends_on_layout(sharing: Sharing, reads: Sequence[Read], strides: Collection[object]) -> bool:
    """Whether the kernel cuts a view by its array's strides, so that a gradient needs the same."""
    extents = [extent for op in reads for extent in op.view.extents]
    return not sharing.slice(extents).isdisjoint(strides)
