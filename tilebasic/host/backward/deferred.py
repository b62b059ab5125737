"""Arrays whose launches wait until something needs their elements.

BACKWARD runs a FUNCTION again on such arrays, to learn what it launches. Each write to a `Deferred`
storage makes a new `Version`, which knows how to compute itself and from which others. For

    H = First(X) : Y = Second(H)

the backward kernel of Second needs H, so First is launched then. Second never is. A version that
something has read is never written over, and nor is an argument: the next one starts as a copy.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from numpy.typing import NDArray

from tilebasic.devices.base import Device
from tilebasic.host.backward.workshop import Workshop
from tilebasic.runtime.arrays import fine, movable
from tilebasic.runtime.storage import Placement, Storage
from tilebasic.runtime.strides import reach
from tilebasic.values.core import HostArray

_numbers = itertools.count()


@dataclass(eq=False)
class Work:
    """A launch or a copy, to be done after the `earlier` ones that it needs."""

    action: Callable[[], object] | None
    earlier: Sequence["Work"] = ()
    number: int = field(default_factory=_numbers.__next__)

    def finish(self) -> None:
        found, pending = set[Work](), [self]
        while pending:
            if (work := pending.pop()).action and work not in found:
                found.add(work)
                pending += work.earlier
        for work in sorted(found, key=lambda work: work.number):
            action, work.action, work.earlier = work.action, None, ()
            assert action
            action()


DONE = Work(None)


@dataclass(eq=False)
class Version:
    elements: HostArray  # all of the storage's, flat, in memory that is not deferred
    work: Work = DONE
    is_shared: bool = False  # it is an argument, or something has read it


class Snapshot(NamedTuple):
    """An array as it was at one time. `array` holds its elements once `work` is finished."""

    array: HostArray
    work: Work = DONE

    def computed(self) -> HostArray:
        self.work.finish()
        return self.array


class Deferred(Storage):
    """`on_host_use` is called before the host reads or writes its elements."""

    def __init__(
        self, shop: Workshop, version: Version, on_host_use: Callable[["Deferred", bool], None]
    ) -> None:
        super().__init__(version.elements.dtype, version.elements.shape[0])
        self._shop, self._version, self._on_host_use = shop, version, on_host_use

    def snapshot(self, view: HostArray) -> Snapshot:
        self._version.is_shared = True
        return Snapshot(self._placed(view), self._version.work)

    def overwrite(self, view: HostArray) -> Snapshot:
        """Where a write to the view goes, and the work that comes first. `written` follows."""
        old = self._version
        self.exact = self.marks = None
        if old.is_shared:
            copy = self._shop.flat(old.elements.shape[0], self.dtype)
            work = Work(lambda: self._shop.builder.transfer(copy, old.elements), [old.work])
            self._version = Version(copy, work)
        return Snapshot(self._placed(view), self._version.work)

    def written(self, work: Work) -> None:
        self._version = Version(self._version.elements, work)

    def _placed(self, view: HostArray) -> HostArray:
        elements = self._version.elements
        offset = elements.offset + view.offset
        return replace(view, storage=elements.storage, offset=offset, temporary=False)

    def address(self, device: Device) -> int:
        elements = self._version.elements
        return movable(elements).address(device) + elements.offset * self.dtype.size

    def read(self) -> NDArray[Any]:
        self._on_host_use(self, False)
        self._version.work.finish()
        return self._part_of(self._version.elements.storage.read())

    def write(self) -> NDArray[Any]:
        self._on_host_use(self, True)
        self.overwrite(self._version.elements).computed()
        return self._part_of(self._version.elements.storage.write())

    def _part_of(self, flat: NDArray[Any]) -> NDArray[Any]:
        elements = self._version.elements
        return flat[elements.offset : elements.offset + elements.shape[0]]

    def pointer(self, place: Placement, writes: bool) -> NoReturn:
        raise AssertionError("a launch is given a snapshot")


def span_of(array: HostArray) -> tuple[HostArray, int]:
    """The memory from its lowest element to its highest, and the place of its first one in that."""
    leaves = fine(array)
    low, high = reach(leaves.shape, leaves.strides)
    offset = array.offset + low
    span = HostArray(
        dtype=array.dtype, shape=(high - low,), storage=array.storage, offset=offset, strides=(1,)
    )
    return span, -low


def snapshot(array: HostArray) -> Snapshot:
    """A constant's elements never change."""
    storage = array.storage
    return storage.snapshot(array) if isinstance(storage, Deferred) else Snapshot(array)
