"""Carries the marks of `marks.py` through a builder's lane-wise, moving and memory operations.

Values are computed as if nothing were absent, so a kernel that only stores them pays nothing. Marks
decide which lanes `MIN` and `MAX` pass over, which are checked, and which atomics and scatters
write. `absent_folds.py` adds the operations that work across lanes.
"""

# The abstract methods that it calls are those of the next builder in line.
# mypy: disable-error-code=safe-super

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilebasic.ir.core import Shape, Value
from tilebasic.operations import masks, subscripts
from tilebasic.operations.builder import Message
from tilebasic.operations.marks import (
    DATA,
    NEUTRAL,
    UNMARKED,
    Follow,
    KnownLanes,
    MarkedValues,
    Marks,
    following,
    lane_wise,
)
from tilebasic.operations.masks import Atom, Mask, both, either, others
from tilebasic.semantics import casts
from tilebasic.semantics.dtypes import F32, I64, DType
from tilebasic.semantics.functions import apply
from tilebasic.values.core import (
    Array,
    Data,
    Extent,
    Index,
    Known,
    Numeric,
    NumericT,
    Operand,
    Place,
    Range,
    Term,
    dtype_of,
    is_known,
    shape_of,
)

# Devices may round these differently, so a result of theirs is known only if it is 0.
_APPROXIMATE = {"div", "pow", "rsqrt", "exp", "exp2", "log", "log2", "cos", "cosh", "atan2"}
_APPROXIMATE |= {"erfc", "expm1", "log1p", "log10", "asin", "acos", "hypot"}
_UNCHANGED_BY_0 = {"add": (0, 1), "or": (0, 1), "xor": (0, 1), "sub": (1,)}


class AbsentLanes(MarkedValues):
    """Comes before the builder that does the work."""

    def constant_of(self, x: object) -> np.generic | None:
        """The number in every lane, where knowing it can save a kernel some work."""
        return None

    def _is_multiple(self, extent: Extent, length: int) -> bool:
        return is_known(extent) and extent % length == 0

    def _stored_marks(self, place: Place) -> Marks | None:
        """Those of the elements in an array."""
        return DATA

    # ------------------------------------------------------------ lane by lane

    def _map(self, function: str, operands: Sequence[Data]) -> Data:
        found = list(map(self.marks_of, operands))
        if not any(found):
            return super()._map(function, operands)
        with self.bare():
            result = super()._map(function, operands)
        shape = shape_of(result)
        marks = [m and m.spread(shape_of(x), shape) for m, x in zip(found, operands, strict=True)]
        if function == "select":
            return self.marked(result, self._chosen(operands, marks), *operands)
        joint = lane_wise([m for m in marks if m])
        if function in ("min", "max") and marks[0] and marks[1]:
            for x, own, other in zip(operands, marks, reversed(marks), strict=True):
                assert own and other
                result = self.kept(result, either(others(own.data), other.present), x)
        known = self._known_after(function, operands, marks, shape)
        return self.marked(result, joint._replace(known=known), *operands)

    def _known_numbers(
        self, xs: Sequence[Data | None], marks: Sequence[Marks | None]
    ) -> list[KnownLanes | None]:
        found = []
        for x, own in zip(xs, marks, strict=True):
            known = own and own.known
            if (number := self.constant_of(x)) is not None:
                known = KnownLanes(number, True)
            found.append(known if known and isinstance(known.value, np.generic) else None)
        return found

    def _known_after(
        self, function: str, xs: Sequence[Data], marks: Sequence[Marks | None], shape: Shape
    ) -> KnownLanes | None:
        numbers = self._known_numbers(xs, marks)
        if len(known := [number for number in numbers if number]) == len(xs):
            value = apply(function, *(np.asarray(number.value) for number in known))[()]
            is_sure = value == 0 == known[0].value or function not in _APPROXIMATE
            return KnownLanes(value, both(*(number.lanes for number in known))) if is_sure else None
        if function == "shr" and numbers[0] and numbers[0].value == 0:
            return numbers[0]
        for at in _UNCHANGED_BY_0.get(function, ()):
            zero, other, own = numbers[at], xs[1 - at], marks[1 - at]
            if zero and zero.value == 0 and shape_of(other) == shape:
                if own and own.known:
                    return own.known._replace(lanes=both(own.known.lanes, zero.lanes))
                return KnownLanes(other, zero.lanes)
        return None

    def _chosen(self, operands: Sequence[Data], marks: Sequence[Marks | None]) -> Marks:
        """WHERE counts its condition, and the side that it chooses."""
        test, yes, no = (own or NEUTRAL for own in marks)
        repeats = frozenset.intersection(*(own.repeats for own in marks if own))
        if test.data is True:
            return DATA
        chosen = self.mask_of(operands[0])
        present, data, running = map(masks.choose, [chosen] * 3, yes[:3], no[:3])
        side = Marks(present, data, running, padded=masks.choose(chosen, yes.padded, no.padded))
        joint = lane_wise([test, side])._replace(repeats=repeats)
        decided, *numbers = self._known_numbers(operands, marks)
        candidates = []
        for number in filter(None, numbers):
            lanes = [n.lanes if n and n.value == number.value else False for n in numbers]
            candidates.append(KnownLanes(number.value, masks.choose(chosen, *lanes)))
        if decided and (taken := numbers[not decided.value]):
            candidates.append(KnownLanes(taken.value, both(decided.lanes, taken.lanes)))
        covering = (c for c in candidates if masks.implies(others(joint.present), c.lanes))
        return joint._replace(known=next(covering, candidates[-1] if candidates else None))

    def _converted(
        self, x: Numeric, convert: Callable[[], Data], number: Callable[[np.ndarray], np.ndarray]
    ) -> Data:
        if not (marks := self.marks_of(x)):
            return convert()
        with self.bare():
            result = convert()
        if result is x:
            return result
        (known,) = self._known_numbers([None], [marks])
        known = known and known._replace(value=number(np.asarray(known.value))[()])
        return self.marked(result, marks._replace(known=known))

    def cast(self, x: Data, dtype: DType) -> Data:
        cast = super().cast
        return self._converted(x, lambda: cast(x, dtype), lambda n: casts.cast(n, dtype))

    def bitcast(self, x: Data, dtype: DType) -> Data:
        bitcast = super().bitcast
        return self._converted(x, lambda: bitcast(x, dtype), lambda n: n.view(dtype.numpy))

    def unrounded(self, x: Known | Value) -> Data:
        unrounded = super().unrounded
        return self._converted(x, lambda: unrounded(x), lambda n: casts.cast(n, F32))

    def rounded(self, x: Data) -> Data:
        rounded = super().rounded
        return self._converted(x, lambda: rounded(x), lambda n: n)

    def check(self, condition: Numeric, message: Message, hint: str = "") -> None:
        condition = self.filled(condition, True)
        super().check(condition, message, hint)

    def overhang(self, x: Data) -> Data | None:
        marks = self._lookup(x) or NEUTRAL
        outside = either(others(marks.present), both(marks.padded, others(marks.data)))
        return None if outside is False else self.tile_of(outside)

    # ------------------------------------------------------------ moving lanes

    def _moving(
        self,
        xs: Sequence[NumericT],
        follow: Callable[[], Follow],
        move: Callable[[Sequence[Any]], Data],  # of `xs`, and of their masks
    ) -> Data:
        """`follow` gives what `mover` needs, if any input has marks."""
        found = list(map(self.marks_of, xs))
        if not any(found):
            return move(xs)
        with self.bare():
            result = move(xs)
        if len(xs) == 1 and result is xs[0]:
            return result
        moved = self.mover(list(map(shape_of, xs)), follow(), move)
        present, data, running = map(moved, *((own or NEUTRAL)[:3] for own in found))
        padded = moved(*((own or NEUTRAL).padded for own in found))
        marks = Marks(present, data, running, padded=padded)
        if len(xs) == 1 and (number := self._known_numbers([None], found)[0]):
            marks = marks._replace(known=number._replace(lanes=moved(number.lanes)))
        return self.marked(result, marks, *xs)

    def broadcast(self, x: Data, shape: Shape) -> Data:
        marks = self.marks_of(x)
        if not marks or shape_of(x) == shape:
            return super().broadcast(x, shape)
        with self.bare():
            result = super().broadcast(x, shape)
        return self.marked(result, marks.spread(shape_of(x), shape))

    def reshape(self, x: NumericT, shape: Shape) -> NumericT | Data:
        reshape = super().reshape
        return self._moving(
            [x],
            lambda: following(masks.kept_axes(shape_of(x), shape)),
            lambda xs: reshape(xs[0], shape),
        )

    def permute(self, x: Data, order: Sequence[int]) -> Data:
        permute = super().permute
        return self._moving(
            [x], lambda: following(masks.permuted_axes(order)), lambda xs: permute(xs[0], order)
        )

    def concatenate(self, parts: Sequence[Data], axis: int) -> Data:
        concatenate, rank = super().concatenate, len(parts[0].shape)
        kept = {other: other for other in range(-rank, 0) if other != axis - rank}
        return self._moving(
            parts, lambda: following(*[kept] * len(parts)), lambda xs: concatenate(xs, axis)
        )

    def repeat(self, x: Data, count: int, axis: int) -> Data:
        repeat, along = super().repeat, axis - len(x.shape)
        if count == 1:
            return x

        def follow(at: int, atom: Atom) -> Atom | None:
            if along not in atom.axes or not atom.is_edge:
                return None if along in atom.axes else atom
            with self.bare():
                limit = self.index("mul", atom.source, count)
                (edge,) = masks.atoms(
                    self.edge(limit, along, x.shape[axis] * count, atom.has_first)
                )
            return edge

        return self._moving([x], lambda: follow, lambda xs: repeat(xs[0], count, axis))

    def read_tile(self, x: Data, place: Place) -> Data:
        read = super().read_tile
        result = self._moving(
            [x], lambda: following(_whole_axes(place)), lambda xs: read(xs[0], place)
        )
        marks = self._picked(self.marks_of(result), self._index_marks(place), shape_of(result))
        return self.marked(result, marks, x)

    def _picked(self, own: Marks | None, index: Marks | None, shape: Shape) -> Marks | None:
        """Of some of a tile's lanes, which had the marks `own`."""
        if own and own.running is not False:  # the end of a scan, taken alone, is its total
            is_alone = others(self.any_along(own.present, shape, range(-len(shape), 0)))
            own = Marks(either(own.present, both(own.running, is_alone)), own.data)
        if not (own and index):
            return own or index
        present = both(own.present, index.present)
        data = both(either(own.data, index.data), present)
        return Marks(present, data, padded=either(own.padded, index.padded))

    def write_tile(self, x: Data, place: Place, part: Data) -> Data:
        write = super().write_tile
        if not (self.marks_of(x) or self.marks_of(part)) or place.is_gather:
            return write(x, place, part)
        part, kept = (
            self.broadcast(part, subscripts.shape_of_place(self, place)),
            _whole_axes(place),
        )
        axes = [{axis: axis for axis in kept}, {new: old for old, new in kept.items()}]
        return self._moving(
            [x, part], lambda: following(*axes), lambda xs: write(xs[0], place, xs[1])
        )

    # ------------------------------------------------------------ memory

    def _index_marks(self, place: Place) -> Marks | None:
        """A lane is absent if any of its subscripts is."""
        parts = (x.start if isinstance(x, Range) else x for x in place.subscripts)
        if not any(map(self.marks_of, parts)):
            return None
        indices, shape = subscripts.lanes(self, place)
        marks = [m.spread(shape_of(x), shape) for x in indices if (m := self.marks_of(x))]
        present = both(*(own.present for own in marks))
        data = both(either(*(own.data for own in marks)), present)
        return Marks(present, data, padded=either(*(own.padded for own in marks)))

    def _inside(self, place: Place, is_checked: bool) -> Mask:
        """The lanes of a slice or a tile that lie in its array. A checked tile has one at least."""
        axis, inside = -len(place.ranges), []
        with self.bare():
            for x, extent in zip(place.subscripts, place.array.shape, strict=True):
                if not isinstance(x, Range):
                    continue
                length = self.length(x.length, "a slice's length")
                if is_known(x.step) and x.step == 1:
                    if not (is_checked and self._is_multiple(extent, length)):
                        limit = self.index("sub", extent, x.start)
                        inside.append(self.edge(limit, axis, length, has_first=is_checked))
                    if not is_checked and place.is_tile:
                        inside.append(self.edge(self.index("add", x.start, 1), None, 1))
                    elif not is_checked:
                        inside.append(others(self.edge(self.index("neg", x.start), axis, length)))
                axis += 1
        return both(*inside)

    def load(self, place: Place) -> Data:
        if self._is_bare:
            return super().load(place)
        if place.unshifted and place.ranges and not place.is_gather:
            return self._load_shifted(place, place.unshifted)
        array, index = place.array, self._index_marks(place)
        with self.bare():
            is_safe = not index or index.present is True or array.pad is not None
            padded = place if is_safe else _padded(place, self.typed(0, array.dtype))
            result = super().load(padded)
        stored, shape = self._stored_marks(place), shape_of(result)
        marks = self._picked(stored, None, shape)
        is_uniform = not marks or marks.present is True
        if place.is_gather and is_uniform:
            marks = index or (marks and NEUTRAL)
            if array.pad is not None and array.dtype.is_integer:
                with self.bare():
                    inside = self.mask_of(self.contains(array, subscripts.lanes(self, place)[0]))
                marks = marks or NEUTRAL
                marks = marks._replace(padded=either(marks.padded, others(inside)))
            return self.marked(result, marks)
        if shape and not place.is_gather and (place.is_tile or array.pad is not None):
            marks = DATA if is_uniform or not marks else marks
            inside = self._inside(place, is_checked=array.pad is None)
            pad = self.constant_of(self.typed(0, array.dtype) if array.pad is None else array.pad)
            pad = None if array.pad_mode else pad
            marks = Marks(
                both(marks.present, inside) if array.pad is None else marks.present,
                both(marks.data, inside),
                known=None if pad is None else KnownLanes(pad, others(inside)),
                padded=marks.padded if array.pad is None else others(inside),
            )
        if index and (place.is_gather or index.present is not True):
            marks = self._picked(marks, index, shape)
        return self.marked(result, marks)

    def _load_shifted(self, place: Place, unshifted: Place) -> Data:
        """A lane is data only if it lies in the array both before and after the shift.

        Otherwise a sum of differences would count one more lane where the last tile overhangs.
        """
        array, zero = place.array, self.typed(0, place.array.dtype)
        x = self.load(
            Place(replace(array, pad=zero) if array.pad is None else array, place.subscripts)
        )
        marks = self.marks_of(x) or NEUTRAL
        before: Mask = True
        if unshifted.is_tile or array.pad is not None:
            before = self._inside(unshifted, is_checked=array.pad is None)
        if array.pad is not None:
            return self.marked(x, marks._replace(data=both(marks.data, before)), x)
        with self.bare():
            if all(is_known(part.step) and part.step == 1 for part in place.ranges):
                picked = zip(place.subscripts, array.shape, strict=True)
                is_there = (self.within(at, n) for at, n in picked if not isinstance(at, Range))
                after = both(self._inside(place, False), self.mask_of(self.all(*is_there)))
            else:
                after = self.mask_of(self.contains(array, subscripts.lanes(self, place)[0]))
        inside = both(before, after)
        known = (
            None
            if (number := self.constant_of(zero)) is None
            else KnownLanes(number, others(inside))
        )
        marks = Marks(both(marks.present, inside), both(marks.data, inside), known=known)
        return self.marked(self.kept(x, before, 0), marks, x)

    def store(self, place: Place, x: Data) -> None:
        index = self._index_marks(place)
        wanted = both(not index or index.present, not place.is_gather or self.present(x))
        if wanted is not True:
            indices, shape = subscripts.lanes(self, place)
            if self._inside_at(place.array, indices, wanted) is None:
                place = Place(place.array, self._skipping(indices, shape, wanted))
        elif not place.is_gather and self.marks_of(x):
            wanted = self._inside(place, is_checked=place.is_tile and place.array.pad is None)
        x = self.needed(x, wanted)
        with self.bare():
            super().store(place, x)

    def atomic(self, kind: str, array: Array, indices: Sequence[Data], *values: Data) -> Data:
        shape = shape_of(values[0])
        wanted = present = both(*map(self.present, (*indices, *values)))
        if present is not True:
            inside = self._inside_at(array, indices, present)
            if inside is not None:
                wanted = inside
            elif self._adds_nothing(kind, values[0], present):
                wanted = True
            else:
                indices = self._skipping(indices, shape, present)
        values = tuple([self.needed(x, wanted) for x in values])
        with self.bare():
            old = super().atomic(kind, array, indices, *values)
        return self.marked(old, Marks(present, present))

    def _inside_at(self, array: Array, indices: Sequence[Index], wanted: Mask) -> Mask | None:
        """The lanes that lie in the array, if it is plain that all of them are wanted."""
        with self.bare():
            inside = self.mask_of(self.contains(array, indices))
        return inside if masks.implies(inside, wanted) else None

    def _adds_nothing(self, kind: str, x: Data, present: Mask) -> bool:
        (number,) = self._known_numbers([None], [self.marks_of(x)])
        if kind not in _UNCHANGED_BY_0 or not number or number.value != 0:
            return False
        return masks.implies(others(present), number.lanes)

    def _skipping(self, indices: Sequence[Index], shape: Shape, wanted: Mask) -> tuple[Data, ...]:
        """Indices that are outside the array in every other lane."""
        first = self.kept(self.typed(indices[0], I64), wanted, -1)
        with self.bare():
            return subscripts.spread(self, (first, *indices[1:]), shape)

    # ------------------------------------------------------------ variables

    def either_present(self, x: Term, y: Term) -> tuple[Term, Term]:
        shared = self.present(x), self.present(y)
        if shape_of(x) or shape_of(y) or shared == (True, True):
            return x, y
        (x, y), _ = self.unify((x, y), widen=False)
        marks = Marks(either(*shared), False)
        return (
            self.marked(self.kept(x, shared[0], y), marks, x, y),
            self.marked(self.kept(y, shared[1], x), marks, x, y),
        )

    def in_loop(self, x: Term, is_watched: bool) -> Term:
        marks = self.marks_of(x)
        return self.marked(x, seen_in_loop(marks, is_watched), x) if marks else x

    def updated(self, old: Operand, new: Operand) -> Operand:
        shape, update = shape_of(new), self.marks_of(new)
        if not subscripts.broadcasts_to(shape_of(old), shape):
            return new
        before = self._marks_of_variable(old)
        before = before and before.spread(shape_of(old), shape)
        if not update:  # it has only met constants
            return self.marked(new, before and before._replace(known=None), new)
        filled, fresh, data, usable, _, padded = (before or UNMARKED).packed()
        filled = either(filled, update.present, fresh if not shape else False)
        keep = either(update.present, others(usable))
        result = new if keep is True else self._held(old, new, keep)
        padded = not dtype_of(new).is_float and either(
            padded, update.padded
        )  # only for `\` and MOD
        parts = (filled, False, either(data, update.data), either(usable, filled), False, padded)
        return self.marked(result, Marks.unpacked(parts), new)

    def _marks_of_variable(self, x: Term) -> Marks | None:
        return self.marks_of(x)

    def _held(self, old: Operand, new: Operand, keep: Mask) -> Numeric:
        if dtype_of(old) is not dtype_of(new) or isinstance(old, Array):
            (old, new), _ = self.unify((old, new), widen=False)
        return self.kept(self.data(new), keep, old)


def seen_in_loop(marks: Marks, is_watched: bool) -> Marks | None:
    """An accumulator is neutral. What only watches it skips the lanes that are still waiting."""
    present = marks.present if is_watched else either(marks.present, marks.waiting)
    padded = both(marks.padded, others(marks.data))
    return None if present is True and not padded else Marks(present, False, padded=padded)


def _padded(place: Place, pad: Data) -> Place:
    return replace(place, array=replace(place.array, pad=pad))


def _whole_axes(place: Place) -> dict[int, int]:
    """Where each axis goes that a slice takes whole."""
    if place.is_gather:
        return {}
    rank = len(place.subscripts)
    sliced = [at for at, x in enumerate(place.subscripts) if isinstance(x, Range)]
    return {
        old - rank: new - len(sliced)
        for new, old in enumerate(sliced)
        if place.subscripts[old] == Range(0, place.array.shape[old])
    }
