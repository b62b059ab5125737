"""Elements that arrays share, and that move between the host and a device when they must."""

import ctypes
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.base import Allocation, Device
from tilebasic.errors import TileBasicError
from tilebasic.semantics.dtypes import DType
from tilebasic.values import core as values

HOST_ALIGNMENT = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_pointer_at, _HEAD_BYTES = ctypes.c_void_p.from_address, object.__basicsize__


class Placement(NamedTuple):
    """Where work is done."""

    device: Device
    stream: int = 0
    allocate: Callable[[int], Allocation] | None = None  # in place of the device's own allocator


@cache
def _host_memory() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    installed = min(installed, sys.maxsize)  # which bounds an array, with 32-bit addresses
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(installed, int(limit)) if limit.isdigit() else installed


def require_memory(size: int) -> None:
    """Refuse an array that the system would promise, and then kill the process for filling."""
    if size > 1 << 24 and size > _host_memory():
        needs, has = min(size, 10**300) / 1e9, _host_memory() / 1e9
        raise TileBasicError(
            f"this array needs {needs:.4g} GB of memory, but the machine has {has:.4g} GB"
        )


def out_of_memory(size: int) -> TileBasicError:
    return TileBasicError(f"out of memory for an array of {size / 1e9:.4g} GB")


def address_of(array: NDArray[Any]) -> int:
    """The field that follows an object's head. `array.ctypes.data` takes microseconds."""
    return _pointer_at(id(array) + _HEAD_BYTES).value or 0


class _AddressRange:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }


def bytes_at(address: int, size: int, owner: object) -> NDArray[np.uint8]:
    """Someone else's memory, which the result keeps alive through `owner`."""
    return np.asarray(_AddressRange(address, size, owner)) if size else np.empty(0, np.uint8)


def new_elements(dtype: DType, size: int, zeroed: bool) -> tuple[NDArray[Any], int]:
    """`size` bytes of them, and their address."""
    require_memory(size)
    try:
        roomy = (np.zeros if zeroed else np.empty)(size + HOST_ALIGNMENT, np.uint8)
    except MemoryError:
        raise out_of_memory(size) from None
    skip = -(address := address_of(roomy)) % HOST_ALIGNMENT
    return np.ndarray(size // dtype.size, dtype.numpy, roomy, skip), address + skip


class Storage:
    """Its elements are current on the host, on one device, on both or, while new, on neither."""

    def __init__(self, dtype: DType, count: int, zeroed: bool = True) -> None:
        self.dtype = dtype
        self.size = count * dtype.size  # in bytes
        self.on_host = self.on_device = False
        self.place: Placement | None = None
        self.allocation: Allocation | None = None
        self._host: NDArray[Any] | None = None
        self._host_address = 0  # until it is asked for
        self.ready_on: Device | None = None  # whose kernels can read the elements as they are
        self.ready_at = 0  # their address there
        self.starts_as_zeros = zeroed
        self.exact: values.StorageLike | None = None
        self.marks: values.StorageLike | int | None = None

    def adopt_host(self, elements: NDArray[Any]) -> Self:
        self._host, self.on_host = elements, True
        return self

    def adopt_device(self, allocation: Allocation, place: Placement) -> Self:
        self.allocation, self.place, self.on_device = allocation, place, True
        return self

    @property
    def is_new(self) -> bool:
        return not (self.on_host or self.on_device)

    @property
    def reach(self) -> range:
        return range(self.size // self.dtype.size)

    def read(self) -> NDArray[Any]:
        """All the elements on the host, flat."""
        if self._host is None:
            zeroed = self.starts_as_zeros and not self.on_device
            self._host, self._host_address = new_elements(self.dtype, self.size, zeroed)
        if self.on_device and not self.on_host:
            self.fetch(self._host)
        self.on_host = True
        return self._host

    def write(self) -> NDArray[Any]:
        """The same, for a caller that is about to change them."""
        elements = self.read()
        if self.on_device:
            self.on_device, self.ready_on = False, None
        self.exact = self.marks = None
        return elements

    @property
    def host_address(self) -> int:
        assert self._host is not None
        self._host_address = self._host_address or address_of(self._host)
        return self._host_address

    def pointer(self, place: Placement, writes: bool) -> tuple[int, object]:
        """The first element's address for a kernel at `place`, and what keeps it alive."""
        if writes:
            self.exact = self.marks = None
        if (device := place.device).memory is None:
            if self.ready_on is not device:
                self.read()
                self.ready_on, self.ready_at = device, self._host_address or self.host_address
            if writes:
                self.on_device = False
            return self.ready_at, self._host
        if self.ready_on is not device:
            if not self.on_device or self.place is None or self.place.device is not device:
                self._move_to(place)
            assert self.allocation
            self.ready_on, self.ready_at = device, self.allocation.pointer
        if writes:
            self.on_host = False
        return self.ready_at, self.allocation

    def address(self, device: Device) -> int:
        """Without moving anything: the `pointer`, or a number as aligned and as far from others."""
        if device.memory is None:
            return id(self) << 64 if self._host is None else self.host_address
        is_there = self.place and self.place.device is device
        return self.allocation.pointer if self.allocation and is_there else id(self) << 64

    def fetch(self, elements: NDArray[Any]) -> None:
        self.download(address_of(elements), 0, self.size)

    def download(self, address: int, start: int, size: int) -> None:
        assert self.place and self.allocation
        device, stream, _ = self.place
        device.synchronize()  # raises the error of a kernel whose result this may be
        if size and device.memory:
            device.memory.download(address, self.allocation.pointer + start, size, stream)

    def _move_to(self, place: Placement) -> None:
        device, stream, allocate = place
        assert device.memory
        if self.place and self.place.device is not device:
            self.write()
            self.allocation = None
        if self.allocation is None:
            size = max(self.size, 1)
            self.allocation = allocate(size) if allocate else device.memory.allocate(size, stream)
        self.place = place
        if self.size and self.on_host:
            device.memory.upload(self.allocation.pointer, self.host_address, self.size, stream)
        elif self.size and self.starts_as_zeros:
            device.memory.zero(self.allocation.pointer, self.size, stream)
        self.on_device = True


@dataclass
class Retyped:
    """A storage of bytes, seen as elements of some type."""

    base: Storage
    dtype: DType
    reach: range  # the rest belongs to other arrays, or to none
    exact: values.StorageLike | None = None
    marks: values.StorageLike | int | None = None

    def read(self) -> NDArray[Any]:
        whole_elements = self.base.size - self.base.size % self.dtype.size
        return self.base.read()[:whole_elements].view(self.dtype.numpy)

    def write(self) -> NDArray[Any]:
        self.marks = None
        self.base.write()
        return self.read()
