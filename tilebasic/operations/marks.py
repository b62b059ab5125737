"""What is known of each lane of a tile: whether it is data, absent or neutral.

The lanes of a tile that overhang an array with no PAD are *absent*. Those read from an array are
*data*. All others (constants, indices, PAD lanes, and data that has been broadcast) are *neutral*.
A lane-wise result is data if any operand is, and otherwise absent if any is. With 5 elements in X:

    x = X(0)           D D D D D A A A
    m = MAX(x)         N                    a scalar is never data
    EXP(x - m)         D D D D D A A A      so SUM of this skips three lanes

`MarkedValues` is the part of a builder that holds marks, and turns their masks into tiles and back.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from tilebasic.ir.core import Shape
from tilebasic.operations import masks
from tilebasic.operations.builder import Builder
from tilebasic.operations.masks import Atom, Decision, Mask, both, either, others
from tilebasic.values.core import Data, Extent, Numeric, NumericT, is_known, shape_of

_T = TypeVar("_T")
_MOST_ATOMS = 8  # a formula's size can double with each
_MOST_EDGES = 3  # that a formula keeps when it is cut down
_serials = itertools.count()

Follow = Callable[[int, Atom], Atom | None]  # from an input's place and one of its atoms


class KnownLanes(NamedTuple):
    """Lanes that surely hold a number, or the lanes of another tile. It saves masking them."""

    value: Data
    lanes: Mask


class Marks(NamedTuple):
    """A value that nothing read from an array has gone into has none."""

    present: Mask
    data: Mask
    running: Mask = False  # absent lanes in which a scan has left its running value
    waiting: Mask = False  # absent lanes of a loop's accumulator, which a later update may fill
    fresh: Mask = False  # present lanes that hold only what an accumulator starts from
    known: KnownLanes | None = None
    repeats: frozenset[int] = frozenset()  # the axes along which it was broadcast
    padded: Mask = False  # lanes computed from a PAD value, which may be divided by

    def packed(self) -> tuple[Mask, ...]:
        """As masks that seldom change together, for a variable to carry."""
        fresh = self.present if self.repeats else self.fresh
        filled, usable = both(self.present, others(fresh)), either(self.present, self.waiting)
        return filled, fresh, self.data, usable, self.running, self.padded

    @classmethod
    def unpacked(cls, parts: Sequence[Mask]) -> "Marks":
        filled, fresh, data, usable, running, padded = parts
        present = either(filled, fresh)
        waiting = both(usable, others(present))
        return cls(present, both(data, present), running, waiting, fresh, padded=padded)

    def spread(self, before: Shape, after: Shape) -> "Marks":
        """After a broadcast."""
        if math.prod(before) == math.prod(after):
            return self
        before = (1,) * (len(after) - len(before)) + before
        new = {axis for axis in range(-len(after), 0) if before[axis] != after[axis]}
        known = self.known if self.known and not shape_of(self.known.value) else None
        padded = both(self.padded, others(self.data)) if self.padded else False
        return self._replace(data=False, known=known, repeats=self.repeats | new, padded=padded)


DATA = Marks(True, True)
NEUTRAL = Marks(True, False)
UNMARKED = Marks(True, False, fresh=True)


def lane_wise(marks: Sequence[Marks]) -> Marks:
    """Of a result, from those of its operands that have any."""
    data = either(*(m.data for m in marks))
    present = either(data, both(*(m.present for m in marks)))
    running = both(others(present), *(either(m.present, m.running) for m in marks))
    repeats = frozenset.intersection(*(m.repeats for m in marks))
    padded = either(*(m.padded for m in marks))
    return Marks(present, data, running, repeats=repeats, padded=padded)


class MarkedValues(Builder):
    _is_bare = False

    @abstractmethod
    def _lookup(self, x: object) -> Marks | None: ...

    @abstractmethod
    def _attach(self, x: _T, marks: Marks | None, is_new: bool) -> _T | Data:
        """`x` with these marks. Unless it is new, that takes a second name for it."""

    def _key_of(self, limit: Extent) -> tuple[object, ...]:
        """Equal for run-time scalars that are equal."""
        raise NotImplementedError

    def marks_of(self, x: object) -> Marks | None:
        return None if self._is_bare else self._lookup(x)

    def present(self, x: object) -> Mask:
        marks = self.marks_of(x)
        return marks.present if marks else True

    def is_all_present(self, x: object) -> bool:
        return self.present(x) is True

    @contextmanager
    def bare(self) -> Iterator[None]:
        """Work on values as if they had no marks."""
        outer, self._is_bare = self._is_bare, True
        try:
            yield
        finally:
            self._is_bare = outer

    def marked(self, x: _T, marks: Marks | None, *inputs: object) -> _T | Data:
        """`x` has just been made from `inputs`, or is one of them."""
        if self._is_bare:
            return x
        shape = shape_of(x)
        if marks and not shape:
            marks = None if marks.present is True else marks._replace(data=False)
        if marks and len(masks.atoms(*marks[:5])) > _MOST_ATOMS:
            marks = self._cut_down(marks)
        if marks and marks.known and len(masks.atoms(marks.known.lanes)) > _MOST_ATOMS:
            marks = marks._replace(known=None)
        if marks and marks.padded and len(masks.atoms(marks.padded)) > _MOST_ATOMS:
            marks = marks._replace(padded=False)
        old = self._lookup(x)
        if marks is old:
            return x
        return self._attach(x, marks, old is None and not any(x is given for given in inputs))

    def _cut_down(self, marks: Marks) -> Marks:
        """Each formula becomes one tile, but for a few edges that all of its lanes lie within."""
        if marks.present is True:  # a wide stencil: some operand is data in all but its corners
            return DATA
        kept = sorted(masks.bounding_edges(marks.present))[:_MOST_EDGES]
        tiles: dict[Mask, Mask] = {}

        def shortened(mask: Mask) -> Mask:
            edges = [edge for edge in kept if masks.implies(mask, masks.of(edge))]
            rest = masks.given(mask, dict.fromkeys(edges, True)) if edges else mask
            if rest not in tiles:  # as it is: a kernel's `mask_of` would find the formula again
                tiles[rest] = MarkedValues.mask_of(self, self.tile_of(rest))
                tiles[others(rest)] = others(tiles[rest])
            return both(*map(masks.of, edges), tiles[rest])

        return Marks.unpacked(list(map(shortened, marks._replace(padded=False).packed())))

    # ------------------------------------------------------------ masks and tiles

    def edge(self, limit: Extent, axis: int | None, length: int, has_first: bool = False) -> Mask:
        """The lanes below `limit` along an axis. With no axis, all of them if it is positive."""
        limit = self.simplified(limit)
        if is_known(limit) and not 0 < limit < length:
            return bool(limit > 0)
        key = (((), int(limit)),) if is_known(limit) else self._key_of(limit)
        axes, extents = ((axis,), (length,)) if axis and length > 1 else ((), ())
        has_first = has_first or is_known(limit)
        return masks.of(Atom((masks.EDGE, key, length), axes, extents, limit, has_first))

    def mask_of(self, condition: Numeric) -> Mask:
        """The lanes in which BOOL data is true."""
        if is_known(condition) and (np.all(condition) or not np.any(condition)):
            return bool(np.all(condition))
        shape = shape_of(condition)
        axes = tuple(axis for axis in range(-len(shape), 0) if shape[axis] > 1)
        extents = tuple(shape[axis] for axis in axes)
        return masks.of(Atom((masks.TILE, next(_serials)), axes, extents, condition))

    def tile_of(self, mask: Mask, shape: Shape | None = None) -> Data:
        """As BOOL data of that shape; with none, of the least shape that broadcasts rightly."""
        with self.bare():
            tiles = {masks.of(atom): self._tile_of_atom(atom) for atom in masks.atoms(mask)}
            tile = self.typed(self._combined(mask, tiles))
            return tile if shape is None else self.broadcast(tile, shape)

    def _combined(self, mask: Mask, tiles: dict[Mask, Data]) -> Numeric:
        """`tiles` starts with each atom, and gains each part of the formula, since parts recur."""
        if not isinstance(mask, Decision):
            return mask
        if (found := tiles.get(mask)) is not None:
            return found
        atom = tiles[masks.of(mask.atom)]
        sides = [(True, mask.yes), (False, mask.no)]
        terms = []
        for (truth, side), (_, other) in zip(sides, reversed(sides), strict=True):
            if side is not False:
                test = atom if truth else self.map("not", atom)
                terms.append(self.all(other is True or test, self._combined(side, tiles)))
        tiles[mask] = found = self.typed(terms[0]) if len(terms) == 1 else self.map("or", *terms)
        return found

    def _tile_of_atom(self, atom: Atom) -> Data:
        tile = self._tile_of_edge(atom) if atom.is_edge else atom.source
        order = sorted(range(len(atom.axes)), key=atom.axes.__getitem__)
        extents = dict(zip(atom.axes, atom.extents, strict=True))
        if order != sorted(order):
            tile = self.permute(self.reshape(tile, atom.extents), order)
        return self.reshape(
            tile, tuple(extents.get(a, 1) for a in range(min(extents, default=0), 0))
        )

    def _tile_of_edge(self, atom: Atom) -> Data:
        return self.map("lt", self.iota(*atom.extents) if atom.axes else 0, atom.source)

    def mover(
        self,
        shapes: Sequence[Shape],
        follow: Follow,
        move: Callable[[Sequence[Data]], Data],
    ) -> Callable[..., Mask]:
        """From a mask for each input of an operation that moves lanes, to the result's mask.

        `follow` says what an input's atom becomes, if the move leaves it whole. The rest of a mask
        is made into a tile, and put through `move`.
        """
        done: dict[tuple[Mask, ...], Mask] = {}

        def moved(*parts: Mask) -> Mask:
            if isinstance(parts[0], bool) and all(part is parts[0] for part in parts):
                return parts[0]
            if parts in done:
                return done[parts]
            found = [{a: follow(at, a) for a in masks.atoms(p)} for at, p in enumerate(parts)]
            kept = next((new for each in found for new in each.values() if new), None)
            if kept:
                fixed = [[old for old, new in each.items() if new == kept] for each in found]
                yes, no = (
                    moved(*map(masks.given, parts, [dict.fromkeys(own, truth) for own in fixed]))
                    for truth in (True, False)
                )
                return masks.choose(masks.of(kept), yes, no)
            with self.bare():
                done[parts] = self.mask_of(move(list(map(self.tile_of, parts, shapes))))
            done[tuple(map(others, parts))] = others(done[parts])
            return done[parts]

        return moved

    def any_along(self, mask: Mask, shape: Shape, axes: Sequence[int]) -> Mask:
        """The rows along these axes, counted from the end, that have a lane in the mask."""
        surely, maybe = masks.bounds_of_any(mask, axes)
        if surely == maybe:
            return surely
        with self.bare():
            rows = self.reduce("or", self.tile_of(mask, shape), tuple(a + len(shape) for a in axes))
        return both(maybe, either(surely, self.mask_of(rows)))

    # ------------------------------------------------------------ masking

    def filled(self, x: NumericT, value: Numeric) -> NumericT | Data:
        """`x` with a number, or another tile's lanes, in place of its absent ones."""
        marks = self.marks_of(x)
        return self.kept(x, marks.present, value) if marks else x

    def kept(self, x: NumericT, keep: Mask, value: Numeric) -> NumericT | Data:
        """`WHERE(keep, x, value)`, in as few operations as will do. Its marks mean nothing."""
        marks = self.marks_of(x)
        if marks and marks.known and self._is_same(marks.known.value, value):
            needed = both(keep, others(marks.known.lanes))
            keep = either(keep, marks.known.lanes)
            for atom in reversed(masks.atoms(keep)):
                if masks.implies(needed, simpler := masks.for_all(keep, [atom])):
                    keep = simpler
        return x if keep is True else self._select(keep, x, value)

    def _is_same(self, known: Numeric, value: Numeric) -> bool:
        if isinstance(known, np.generic):
            return isinstance(value, int | float | np.generic) and bool(known.item() == value)
        return known is value

    def _select(self, keep: Mask, x: Numeric, value: Numeric) -> Data:
        with self.bare():
            return self.map("select", self.tile_of(keep), x, value)

    def needed(self, x: Data, lanes: Mask) -> Data:
        """`x`, of which only these lanes will be used."""
        return x


def following(*axes: Mapping[int, int]) -> Follow:
    """For `mover`, from where each input's untouched axes go."""

    def follow(at: int, atom: Atom) -> Atom | None:
        if not axes[at].keys() >= set(atom.axes):
            return None
        return replace(atom, axes=tuple(axes[at][axis] for axis in atom.axes))

    return follow
