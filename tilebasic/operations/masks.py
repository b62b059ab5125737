"""Sets of a tile's lanes, as Boolean formulas that cost nothing until one is needed as a tile.

A formula is an ordered decision diagram, so equal sets have equal formulas. Its atoms are *edges*,
`lane < limit` along one axis, and BOOL tiles of which nothing is known. With `e` for the edge that
X and Y share, the lanes of `X(BID) * Y(BID)` that hold data are `either(e, e)`, which is `e`.

Axes are counted from the end, as -1, -2 and so on, so broadcasting changes no formula.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilebasic.ir.core import Shape

EDGE, TILE, CARRIED = range(3)  # what starts an atom's key, and so the order of atoms


@dataclass(frozen=True, order=True)
class Atom:
    key: tuple[Any, ...]
    axes: tuple[int, ...]  # those along which it varies
    extents: Shape = field(compare=False)  # along each of them
    source: Any = field(compare=False)  # an edge's limit, or the tile
    has_first: bool = field(compare=False, default=False)  # lane 0 is surely in it

    @property
    def is_edge(self) -> bool:
        return bool(self.key[0] == EDGE)


class Decision(NamedTuple):
    atom: Atom
    yes: "Mask"
    no: "Mask"


Mask = bool | Decision


def of(atom: Atom) -> Mask:
    return Decision(atom, True, False)


def choose(condition: Mask, yes: Mask, no: Mask) -> Mask:
    if isinstance(condition, bool):
        return yes if condition else no
    if yes == no:
        return yes
    if yes in (True, condition) and no is False:
        return condition
    top = condition.atom
    for mask in (yes, no):
        if isinstance(mask, Decision):
            is_same = mask.atom == top
            top = mask.atom if (mask.atom.has_first if is_same else mask.atom < top) else top
    high, low = map(choose, *(_sides(mask, top) for mask in (condition, yes, no)))
    return high if high == low else Decision(top, high, low)


def _sides(mask: Mask, atom: Atom) -> tuple[Mask, Mask]:
    return mask[1:] if isinstance(mask, Decision) and mask.atom == atom else (mask, mask)


def both(*masks: Mask) -> Mask:
    found: Mask = True
    for mask in masks:
        found = found if found == mask else choose(found, mask, False)
    return found


def either(*masks: Mask) -> Mask:
    found: Mask = False
    for mask in masks:
        found = found if found == mask else choose(found, True, mask)
    return found


def others(mask: Mask) -> Mask:
    return choose(mask, False, True)


def implies(x: Mask, y: Mask) -> bool:
    return choose(x, y, True) is True


def atoms(*masks: Mask) -> list[Atom]:
    """In order."""
    found: dict[Atom, Atom] = {}
    pending = list(masks)
    while pending:
        if isinstance(mask := pending.pop(), Decision):
            if mask.atom.has_first or mask.atom not in found:
                found[mask.atom] = mask.atom
            pending += mask[1:]
    return sorted(found.values())


def substituted(mask: Mask, new: Callable[[Atom], Mask]) -> Mask:
    if isinstance(mask, bool):
        return mask
    return choose(new(mask.atom), substituted(mask.yes, new), substituted(mask.no, new))


def given(mask: Mask, truths: Mapping[Atom, bool]) -> Mask:
    return substituted(mask, lambda atom: truths[atom] if atom in truths else of(atom))


def for_all(mask: Mask, free: Iterable[Atom]) -> Mask:
    """The lanes that are in the mask whatever these atoms are."""
    for atom in free:
        mask = both(given(mask, {atom: True}), given(mask, {atom: False}))
    return mask


def for_some(mask: Mask, free: Iterable[Atom]) -> Mask:
    return others(for_all(others(mask), free))


def along(mask: Mask, axes: Iterable[int]) -> list[Atom]:
    """Its atoms that vary along any of these axes."""
    return [atom for atom in atoms(mask) if not set(atom.axes).isdisjoint(axes)]


def bounding_edges(mask: Mask) -> frozenset[Atom]:
    """The edges that all of its lanes lie within."""
    return frozenset(a for a in atoms(mask) if a.is_edge and a.axes and implies(mask, of(a)))


def is_prefix(mask: Mask, axis: int) -> bool:
    """Whether, along the axis, its lanes all come before the others."""
    return all(
        atom.is_edge and implies(given(mask, {atom: False}), given(mask, {atom: True}))
        for atom in along(mask, [axis])
    )


def bounds_of_any(mask: Mask, axes: Iterable[int]) -> tuple[Mask, Mask]:
    """The rows along these axes that surely have a lane in the mask, and those that may."""
    varying = along(mask, tuple(axes))
    at_start = given(mask, {atom: True for atom in varying if atom.has_first})
    return for_all(at_start, varying), for_some(mask, varying)


def kept_axes(before: Shape, after: Shape) -> dict[int, int]:
    """Where a reshape puts each axis that it neither splits nor merges."""
    places: list[dict[tuple[int, int], int]] = [{}, {}]
    for shape, place in zip((before, after), places, strict=True):
        step = 1
        for axis in range(-1, -len(shape) - 1, -1):
            if shape[axis] > 1:
                place[step, shape[axis]] = axis
            step *= shape[axis]
    return {axis: places[1][run] for run, axis in places[0].items() if run in places[1]}


def permuted_axes(order: Iterable[int]) -> dict[int, int]:
    order = list(order)
    return {old - len(order): new - len(order) for new, old in enumerate(order)}
