"""NumPy views of the host's arrays, through which translated code reads and writes elements."""

import numpy as np
from numpy.typing import NDArray

from tilebasic.semantics.dtypes import BOOL, F64
from tilebasic.values.core import HostArray

Elements = NDArray[np.generic] | memoryview


class Unusual(Exception):
    """Translated code has met a case that is the evaluator's."""


class Views(dict[type | None, "_ViewsFor"]):
    """`views[None][A]` is for reading A, and `views[float][A]` for storing a `float` in it.

    Anything else that touches an array may move it to a device, so this is cleared after that.
    """

    def __missing__(self, stored: type | None) -> "_ViewsFor":
        return self.setdefault(stored, _ViewsFor(stored))


class _ViewsFor(dict[HostArray, Elements]):
    def __init__(self, stored: type | None) -> None:
        self._stored = stored

    def __missing__(self, array: HostArray) -> Elements:
        if array.nesting or array.coordinates or (self._stored and not _takes(array, self._stored)):
            raise Unusual
        if array.storage.exact and not self._stored:
            raise Unusual
        elements = array.numpy(write=bool(self._stored))
        is_quicker = self._stored and not (array.dtype.is_float and array.dtype.is_narrow)
        return self.setdefault(array, elements.data if is_quicker else elements)


def _takes(array: HostArray, kind: type) -> bool:
    """Whether NumPy stores such a scalar as we do, when it does not raise an exception."""
    dtype = array.dtype
    if array.readonly or (array.name.endswith("%") and dtype.is_float):
        return False
    if kind in (dtype.numpy.type, bool):
        return True
    if dtype.is_float:
        return not dtype.is_narrow and (kind in _EXACT or (dtype is F64 and kind is np.int64))
    return kind is int or (dtype is not BOOL and issubclass(kind, np.integer))


# NumPy converts through a `float`, which holds these exactly. Translated code checks an `int`.
_EXACT = (int, float, np.float32, np.float64, np.int8, np.int16, np.int32, np.uint8, np.uint16)
