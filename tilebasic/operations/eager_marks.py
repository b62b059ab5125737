"""Where the host keeps marks: beside each NumPy value, and in the storage of each variable.

A storage's `marks` is one bit for each mask of `Marks.packed`: a single number if all its elements
agree, and otherwise a second storage of such numbers, which views cut as they cut the first.
"""

import weakref
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tilebasic.operations import masks
from tilebasic.operations.absence import seen_in_loop
from tilebasic.operations.absent_folds import AbsentFolds
from tilebasic.operations.eager import EagerBuilder
from tilebasic.operations.marks import DATA, NEUTRAL, UNMARKED, Marks
from tilebasic.semantics.dtypes import U8
from tilebasic.values.core import Array, HostArray, Place

_marks: dict[int, tuple[weakref.ref[Any], Marks]] = {}  # by the id of a NumPy array


class MarkingBuilder(AbsentFolds, EagerBuilder):
    def _lookup(self, x: Any) -> Marks | None:
        entry = _marks.get(id(x))
        return entry[1] if entry else None

    def _attach(self, x: Any, marks: Marks | None, is_new: bool) -> Any:
        if not isinstance(x, np.ndarray):
            x = np.asarray(x) if marks else x  # only an absent scalar is an array of no axes
        elif not x.shape and not marks:
            return x[()]
        elif not is_new:
            source, x = x, x.view()
            getattr(x, "__dict__", {}).update(getattr(source, "__dict__", {}))
        if marks:
            key, forget = id(x), _marks.pop
            _marks[key] = weakref.ref(x, lambda _: forget(key, None)), marks
        return x

    def scalar(self, x: Any, what: str) -> Any:
        x = super().scalar(x, what)
        return x[()] if isinstance(x, np.ndarray) else x

    def overhang(self, x: Any) -> Any:
        """Where only some lanes are data, the rest were read from past an edge."""
        marks = self.marks_of(x)
        if not marks:
            return None
        inside = marks.present if isinstance(marks.data, bool) else marks.data
        return None if inside is True else self.tile_of(masks.others(inside))

    def copied(self, x: Any) -> Any:
        return self.marked(x.copy(order="K"), self.marks_of(x))

    # ------------------------------------------------------------ arrays

    def _stored_marks(self, place: Place) -> Marks | None:
        array = place.array
        assert isinstance(array, HostArray)
        if (shadow := _shadow(array)) is None:
            marks = _uniform(array.storage.marks if not array.nesting else None)
        else:
            with self.bare():
                bits = self.load(
                    replace(place, array=replace(shadow, pad=np.uint8(_bits(NEUTRAL))))
                )
            planes = [bits & (1 << at) != 0 for at in range(5)]
            found = {plane.tobytes(): self.mask_of(plane) for plane in planes}
            marks = Marks.unpacked([found[plane.tobytes()] for plane in planes])
        if marks and array.is_watched is not None:
            return seen_in_loop(marks, array.is_watched)
        return marks

    def _marks_of_variable(self, x: Any) -> Marks | None:
        return self._stored_marks(Place.whole(x)) if isinstance(x, Array) else self.marks_of(x)

    def load_all(self, array: Array) -> Any:
        x = super().load_all(array)
        if self._is_bare:
            return x
        marks = self._stored_marks(Place.whole(array))
        return self.marked(x, self._picked(marks, None, array.shape))

    def unmarked(self, array: HostArray) -> HostArray:
        """New zeros are neutral until they are written, as a kernel's are."""
        array.storage.marks = _bits(UNMARKED)
        return array

    def own(self, x: Any) -> Any:
        if isinstance(x, np.ndarray) and not x.shape:
            return x
        if not isinstance(x, np.ndarray | HostArray):
            return x
        with self.bare():
            array = super().own(x)
        if isinstance(x, np.ndarray) or array.storage is not x.storage:
            self.keep_marks(array, x)
        return array if array.is_watched is None else replace(array, is_watched=None)

    def keep_marks(self, array: Array, x: Any) -> None:
        assert isinstance(array, HostArray)
        marks = self._marks_of_variable(x)
        parts = (marks or UNMARKED).packed()
        has_edge = any(atom.is_edge for atom in masks.atoms(*parts))
        if array.nesting or not marks or (marks.present is True and not has_edge):
            is_data, is_fresh = marks and marks.data is not False, not marks or marks.repeats
            array.storage.marks = None if is_data else _bits(UNMARKED if is_fresh else NEUTRAL)
            return
        flat = np.full(array.storage.read().size, _bits(DATA), np.uint8)
        array.storage.marks = self._storage_of(flat)
        shadow = _shadow(array)
        assert shadow
        planes = (np.uint8(1 << at) * self.tile_of(part) for at, part in enumerate(parts))
        shadow.numpy(write=True)[...] = sum(planes)

    def store(self, place: Place, x: Any) -> None:
        shadow = _shadow(place.array)
        super().store(place, x)
        if shadow:  # only the part that is stored loses its marks
            assert isinstance(place.array, HostArray)
            super().store(replace(place, array=shadow), np.uint8(_bits(DATA)))
            place.array.storage.marks = shadow.storage

    def copy(self, place: Place, source: Array) -> bool:
        return not _shadow(place.array) and super().copy(place, source)

    # ------------------------------------------------------------ accumulators

    def in_loop(self, x: Any, is_watched: bool) -> Any:
        if not isinstance(x, HostArray):
            return super().in_loop(x, is_watched)
        return x if x.storage.marks == _bits(UNMARKED) else replace(x, is_watched=is_watched)

    def updated(self, old: Any, new: Any) -> Any:
        if isinstance(new, HostArray) and _shadow(new):
            new = self.load_all(new)
        return super().updated(old, new) if isinstance(new, np.ndarray) else new


def _shadow(array: Array) -> HostArray | None:
    """The marks of its elements, unless they all agree."""
    assert isinstance(array, HostArray)
    marks = array.storage.marks
    if marks is None or isinstance(marks, int) or array.nesting:
        return None
    return HostArray(
        dtype=U8, shape=array.shape, storage=marks, offset=array.offset, strides=array.strides
    )


@lru_cache
def _bits(marks: Marks) -> int:
    return sum(1 << at for at, part in enumerate(marks.packed()) if part)


def _uniform(bits: Any) -> Marks | None:
    return DATA if bits is None else NEUTRAL if bits == _bits(NEUTRAL) else None
