"""Where the host keeps marks: beside each NumPy value, and in the storage of each variable.

A storage's `marks` is one bit for each mask of `Marks.packed`. It is a single number if all its
elements agree, and otherwise a second storage of such numbers, which views cut alike.
"""

import weakref
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tilebasic.operations import masks
from tilebasic.operations.absence import seen_in_loop
from tilebasic.operations.absent_folds import AbsentFolds
from tilebasic.operations.eager import EagerBuilder, host_array
from tilebasic.operations.marks import DATA, NEUTRAL, UNMARKED, Marks
from tilebasic.semantics.dtypes import U8
from tilebasic.values.core import (
    Array,
    Data,
    HostArray,
    KnownData,
    Numeric,
    Operand,
    Place,
    Term,
    shape_of,
)

_T = TypeVar("_T")
DATA_BITS, NEUTRAL_BITS, UNMARKED_BITS = (
    sum(1 << at for at, part in enumerate(marks.packed()) if part)
    for marks in (DATA, NEUTRAL, UNMARKED)
)
_marks: dict[int, tuple[weakref.ref[np.ndarray], Marks]] = {}  # by the id of a NumPy array


class MarkingBuilder(AbsentFolds, EagerBuilder):
    has_edges = False  # something has been read that may have absent lanes

    def _lookup(self, x: object) -> Marks | None:
        entry = _marks.get(id(x))
        return entry[1] if entry else None

    def _attach(self, x: _T, marks: Marks | None, is_new: bool) -> _T | Data:
        if not marks and not isinstance(x, np.ndarray):
            return x
        tile = np.asanyarray(x)  # only an absent scalar is an array of no axes
        if not tile.shape and not marks:
            return tile[()]
        if not is_new and tile is x:
            tile = tile.view()
            getattr(tile, "__dict__", {}).update(getattr(x, "__dict__", {}))
        if marks:
            key, forget = id(tile), _marks.pop
            _marks[key] = weakref.ref(tile, lambda _: forget(key, None)), marks
        return tile

    def scalar(self, x: Term, what: str) -> Numeric:
        x = super().scalar(x, what)
        return x[()] if isinstance(x, np.ndarray) else x

    def copied(self, x: Numeric) -> Numeric:
        return self.marked(x.copy("K"), self.marks_of(x)) if isinstance(x, KnownData) else x

    # ------------------------------------------------------------ arrays

    def _stored_marks(self, place: Place) -> Marks | None:
        array = host_array(place.array)
        self.has_edges |= bool(place.is_tile or array.pad is not None or array.has_marks)
        if (shadow := _shadow(array)) is None:
            marks = _uniform(array.storage.marks if not array.nesting else None)
        else:
            with self.bare():
                bits = self.load(replace(place, array=shadow.but(pad=np.uint8(NEUTRAL_BITS))))
            planes = [np.asarray(bits) & (1 << at) != 0 for at in range(6)]
            found = {plane.tobytes(): self.mask_of(plane) for plane in planes}
            marks = Marks.unpacked([found[plane.tobytes()] for plane in planes])
        if marks and array.is_watched is not None:
            return seen_in_loop(marks, array.is_watched)
        return marks

    def _marks_of_variable(self, x: Term) -> Marks | None:
        return self._stored_marks(Place.whole(x)) if isinstance(x, Array) else self.marks_of(x)

    def load_all(self, array: Array) -> Data:
        x = super().load_all(array)
        if self._is_bare:
            return x
        marks = self._stored_marks(Place.whole(array))
        return self.marked(x, self._picked(marks, None, shape_of(x)))

    def unmarked(self, array: HostArray) -> HostArray:
        """New zeros are neutral until they are written, as a kernel's are."""
        array.storage.marks = UNMARKED_BITS
        return array

    def own(self, x: Term) -> Term:
        if isinstance(x, np.ndarray) and not x.shape:
            return x
        if not isinstance(x, np.ndarray | HostArray):
            return x
        with self.bare():
            array = host_array(super().own(x))
        if isinstance(x, np.ndarray) or array.storage is not x.storage:
            self.keep_marks(array, x)
        return array if array.is_watched is None else array.but(is_watched=None)

    def keep_marks(self, array: Array, x: Term) -> None:
        assert isinstance(array, HostArray)
        marks = self._marks_of_variable(x)
        parts = (marks or UNMARKED).packed()
        has_edge = any(atom.is_edge for atom in masks.atoms(*parts))
        if marks and marks.padded and array.dtype.is_integer:  # it may yet be a divisor
            padding = masks.both(marks.padded, masks.others(marks.data))
            has_edge |= bool(np.any(np.asarray(self.tile_of(padding))))
        if array.nesting or not marks or (marks.present is True and not has_edge):
            is_data, is_fresh = marks and marks.data is not False, not marks or marks.repeats
            array.storage.marks = None if is_data else UNMARKED_BITS if is_fresh else NEUTRAL_BITS
            return
        flat = np.full(array.storage.read().size, DATA_BITS, np.uint8)
        array.storage.marks = self._storage_of(flat)
        shadow = _shadow(array)
        assert shadow
        planes = (
            np.uint8(1 << at) * np.asarray(self.tile_of(part)) for at, part in enumerate(parts)
        )
        shadow.numpy(write=True)[...] = sum(planes)

    def store(self, place: Place, x: Data) -> None:
        shadow = _shadow(place.array)
        super().store(place, x)
        if shadow:  # only the part that is stored loses its marks
            super().store(replace(place, array=shadow), np.uint8(DATA_BITS))
            host_array(place.array).storage.marks = shadow.storage

    def copy(self, place: Place, source: Array) -> bool:
        return not _shadow(place.array) and super().copy(place, source)

    # ------------------------------------------------------------ accumulators

    def in_loop(self, x: Term, is_watched: bool) -> Term:
        if not isinstance(x, HostArray):
            return super().in_loop(x, is_watched)
        return x if x.storage.marks == UNMARKED_BITS else x.but(is_watched=is_watched)

    def updated(self, old: Operand, new: Operand) -> Operand:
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


def _uniform(bits: object) -> Marks | None:
    return DATA if bits is None else NEUTRAL if bits == NEUTRAL_BITS else None
