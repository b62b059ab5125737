"""Views of the host's arrays, through which translated code reads and writes elements."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tilebasic.semantics.dtypes import BOOL, F16, F64, DType
from tilebasic.values.core import HostArray
from tilebasic.values.unrounded import Unrounded, exact_array

# NumPy converts through a `float`, which holds these exactly. Translated code checks an `int`.
_EXACT = (int, float, np.float32, np.float64, np.int8, np.int16, np.int32, np.uint8, np.uint16)


class _BothForms:
    """For storing a number that has no float type in an array of unrounded elements."""

    def __init__(self, array: HostArray, exact: HostArray) -> None:
        self._shown, self._exact = array.numpy(write=True), exact.numpy(write=True)
        array.storage.exact = exact.storage

    def __setitem__(self, at: int | tuple[int, ...], x: float) -> None:
        self._shown[at], self._exact[at] = x, float(x)


Use = Literal["read", "exact"] | DType | type
Elements = NDArray[np.generic] | memoryview | _BothForms


class Unusual(Exception):
    """Translated code has met a case that is the evaluator's."""


class Views(dict[Use, dict[HostArray, Elements]]):
    """`views["read"][A]` has A's elements, and `views[float][A]` is for storing a `float` in it.

    `views[I32][A]` has I32 elements as Python numbers, and `views["exact"][A]` the F64 behind
    unrounded ones. Anything else that touches an array may move it to a device, so all the views
    are cleared after that.
    """

    def __missing__(self, use: Use) -> dict[HostArray, Elements]:
        return self.setdefault(use, _ViewsFor(use, self))


class _ViewsFor(dict[HostArray, Elements]):
    def __init__(self, use: Use, views: Views) -> None:
        self._use, self._views = use, views

    def __missing__(self, array: HostArray) -> Elements:
        use, exact = self._use, exact_array(array)
        if array.nesting or array.coordinates or array.has_marks:
            raise Unusual
        if use == "read" and not exact:
            return self.setdefault(array, array.numpy())
        if use == "exact" and exact:
            return self.setdefault(array, exact.numpy().data)
        if use is array.dtype:
            return self.setdefault(array, array.numpy().data)
        if not isinstance(use, type) or not _takes(array, use):
            raise Unusual
        if exact and (use is Unrounded or not issubclass(use, np.floating)):
            return self.setdefault(array, _BothForms(array, exact))
        self._views.pop("exact", None)  # a typed float rounds them all
        elements = array.numpy(write=True)
        is_standard = not (array.dtype.is_float and array.dtype.is_narrow)
        return self.setdefault(array, elements.data if is_standard else elements)  # it is quicker


def _takes(array: HostArray, kind: type) -> bool:
    """Whether such a scalar is stored as the evaluator stores it, if no exception is raised."""
    dtype = array.dtype
    if array.readonly or (array.name.endswith("%") and dtype.is_float):
        return False
    if kind in (dtype.numpy.type, bool):
        return True
    if not dtype.is_float:
        return kind is int or (dtype is not BOOL and issubclass(kind, np.integer))
    if dtype.is_narrow:
        return dtype is F16 and kind in (int, float, np.float32)
    return kind in (*_EXACT, Unrounded) or (dtype is F64 and kind is np.int64)
