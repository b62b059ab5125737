"""Collects the gradients of views, and gives the total for any view of the same storage.

Mostly the views are the same elements, as X and `RESHAPE(X, M, N)` are. One gradient then serves
with no copy, and several are added in pairs. Otherwise they are added into zeros, in F32 or F64,
that are laid out as the storage is.
"""

from collections import defaultdict
from dataclasses import replace

from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.host.backward.workshop import Workshop, permuted
from tilebasic.runtime.arrays import movable
from tilebasic.runtime.strides import axis_order, overlaps_itself, reach
from tilebasic.values.core import HostArray, collapse


def may_overlap(a: HostArray, b: HostArray) -> bool:
    """For two views of one storage."""
    if a.nesting or b.nesting:
        return True
    (a_low, a_high), (b_low, b_high) = reach(a.shape, a.strides), reach(b.shape, b.strides)
    if not (a_high and b_high):
        return a.shape == b.shape  # an empty array's gradient still has to be passed on
    return a.offset + a_low < b.offset + b_high and b.offset + b_low < a.offset + a_high


def _in_memory_order(view: HostArray) -> tuple[HostArray, list[int]]:
    order = axis_order(view.shape, view.strides)
    return permuted(view, order), order


def _are_same_elements(a: HostArray, b: HostArray) -> bool:
    x, y = (_in_memory_order(view)[0] for view in (a, b))
    return a.offset == b.offset and collapse(x.shape, x.strides) == collapse(y.shape, y.strides)


class Totals:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._shares: dict[object, list[tuple[HostArray, HostArray]]] = defaultdict(list)
        self._sums: dict[object, HostArray] = {}  # flat, and as long as the storage

    def add(self, view: HostArray, gradient: HostArray) -> None:
        self._shares[view.storage].append((view, gradient))

    def of(self, view: HostArray) -> HostArray | None:
        """In the view's type, or None for zeros. It may be one of the arrays that were added."""
        shop = self._shop
        shares = [share for share in self._shares[view.storage] if may_overlap(share[0], view)]
        if view.storage in self._sums or not all(_are_same_elements(x, view) for x, _ in shares):
            return shop.copy(self._summed(view), view)
        if not shares:
            return None
        total, *others = (self._seen_as(view, *share) for share in shares)
        for gradient in others:
            dtype = view.dtype if gradient is others[-1] else view.dtype.widened
            before, total = total, shop.like(view, dtype)
            shop.add(before, gradient, total)
        return total if total.dtype is view.dtype else shop.copy(total, view)

    def replace(self, view: HostArray, gradient: HostArray | None) -> None:
        """Give the view's elements this gradient, or zeros, in place of all that they had."""
        self._shop.builder.transfer(self._summed(view), gradient or self._shop.repeated(None, view))

    def _seen_as(self, wanted: HostArray, view: HostArray, gradient: HostArray) -> HostArray:
        if (view.shape, view.strides) == (wanted.shape, wanted.strides):
            return gradient
        ordered, order = _in_memory_order(wanted)
        found = self._shop.reshaped(permuted(gradient, _in_memory_order(view)[1]), ordered.shape)
        return permuted(found, [order.index(axis) for axis in range(len(order))])

    def _summed(self, view: HostArray) -> HostArray:
        shop, storage = self._shop, view.storage
        if storage not in self._sums:
            count = movable(view).size // view.dtype.size
            self._sums[storage] = shop.flat(count, view.dtype.widened, zeroed=True)
        sums = self._sums[storage]

        def part(x: HostArray) -> HostArray:
            return replace(sums, shape=x.shape, offset=x.offset, strides=x.strides)

        for other, gradient in self._shares.pop(storage, ()):
            if overlaps_itself(other.shape, other.strides):
                hint = "make the view in the kernel"
                raise NotDifferentiable("a FUNCTION's view that repeats elements", None, hint)
            shop.add(part(other), gradient, part(other))
        return part(view)
