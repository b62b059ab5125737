"""`x[mask]` and `x[mask] = y` on the host, where the mask has the shape of x.

Any filter can be a gather at the indices of its true elements, as `subscripts.py` makes it. But
those take 8 bytes for each axis of each element, so a picture's would be 24 times its size.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from tilebasic.operations import subscripts
from tilebasic.operations.builder import Builder
from tilebasic.values.core import Array, Data, HostArray, Place, Term, shape_of
from tilebasic.values.unrounded import keeping_bits


class WholeFilter(NamedTuple):
    elements: np.ndarray
    mask: np.ndarray

    def read(self) -> Data:
        return _picked(self.elements, self.mask)

    def write(
        self, b: Builder, array: Array, value: Term, update: Callable[[Term], Term] | None
    ) -> bool:
        """It declines a value with absent lanes, which a scatter skips."""
        if not update and not b.is_all_present(value := b.data(value)):
            return False
        picked = Place.whole(array.but(shape=(int(np.count_nonzero(self.mask)),)))
        new = subscripts.fitted(b, picked, update(self.read()) if update else value)
        b.store(Place.whole(array), _replaced(self.elements, self.mask, new))
        return True


def whole_filter(b: Builder, base: Term, given: Sequence[Term]) -> WholeFilter | None:
    if b.in_kernel or len(given) != 1 or not subscripts.is_filter(given[0]):
        return None
    if isinstance(base, HostArray) and (base.nesting or base.coordinates is not None):
        return None
    if shape_of(base) != given[0].shape:
        return None
    both = b.typed(base), b.typed(given[0])
    if not all(map(b.is_all_present, both)):
        return None
    return WholeFilter(*cast("tuple[np.ndarray, np.ndarray]", both))


@keeping_bits
def _picked(x: np.ndarray, mask: np.ndarray) -> Data:
    picked: np.ndarray = np.asarray(x)[np.asarray(mask)]
    return picked


@keeping_bits
def _replaced(x: np.ndarray, mask: np.ndarray, new: Data) -> Data:
    result = np.array(x)
    result[np.asarray(mask)] = new
    return result
