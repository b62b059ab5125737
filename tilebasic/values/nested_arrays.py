"""A host array whose modes are nested."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.layout import nested
from tilebasic.semantics.formatting import ElementText, format_element
from tilebasic.values.core import HostArray


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedArray(HostArray):
    """One stride cannot describe such an axis, so `strides` is empty."""

    nesting: nested.Modes
    leaf_strides: tuple[int, ...]

    @classmethod
    def of(cls, fine: HostArray, nesting: nested.Modes) -> "NestedArray":
        own = _fields(fine, shape=tuple(map(nested.size, nesting)), strides=(), nesting=nesting)
        return cls(**own, leaf_strides=fine.strides)

    @property
    def fine(self) -> HostArray:
        """With an axis for each leaf."""
        shape = tuple(nested.leaves(self.nesting))
        return HostArray(**_fields(self, shape=shape, strides=self.leaf_strides, nesting=None))

    @property
    def in_row_major_order(self) -> HostArray:
        """As `fine`, with its axes so ordered that a reshape gives this array's elements."""
        fine, order = self.fine, nested.row_major_order(self.nesting)
        shape, strides = (tuple(x[at] for at in order) for x in (fine.shape, fine.strides))
        return replace(fine, shape=shape, strides=strides)

    def numpy(self, write: bool = False) -> np.ndarray:
        """This may be a copy."""
        assert not write
        return self.in_row_major_order.numpy().reshape(self.shape)


def _fields(array: HostArray, **changes: Any) -> dict[str, Any]:
    kept = {field.name: getattr(array, field.name) for field in fields(HostArray)}
    return {**kept, "tile": None, **changes}


def strided(array: HostArray) -> HostArray:
    """The same elements in the same row-major order, with a stride for each axis."""
    return array.in_row_major_order if isinstance(array, NestedArray) else array


def on_common_axes(first: HostArray, second: HostArray) -> tuple[HostArray, HostArray] | None:
    """Two arrays of one shape, cut into the same strided axes; None if they nest differently."""
    nestings = {array.nesting for array in (first, second) if array.nesting}
    if len(nestings) != 1:
        return None if nestings else (first, second)
    (nesting,) = nestings
    return cut(first, nesting), cut(second, nesting)


def cut(array: HostArray, nesting: nested.Modes) -> HostArray:
    """With an axis for each leaf. An array that is nested must be nested in this way."""
    if isinstance(array, NestedArray):
        return array.fine
    pairs = zip(map(nested.compact_strides, nesting), array.strides, strict=True)
    strides = tuple(n * stride for steps, stride in pairs for n in nested.leaves(steps))
    return replace(array, shape=tuple(nested.leaves(nesting)), strides=strides, tile=None)


def element_text(x: Any) -> ElementText:
    """How to show a value's elements. Those of IDENTITY, or of a view of it, are coordinates."""
    shape = getattr(x, "coordinates", None)
    if shape is None:
        return format_element
    return lambda index: nested.text(nested.hierarchical(int(index), shape))


def coordinate_texts(array: HostArray) -> NDArray[np.str_]:
    return np.array([*map(element_text(array), array.numpy().flat)], str).reshape(array.shape)
