"""The host's side of `Status` and `Signals`: failed checks, PRINT and Ctrl-C."""

import ctypes
import itertools
import os
import sys
import threading
from dataclasses import dataclass
from weakref import WeakSet, WeakValueDictionary

from tilebasic.devices import reports
from tilebasic.devices.gpu.driver import Driver
from tilebasic.devices.gpu.program import PRINT_BYTES, Signals, Status
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel, Shape

# A launch's number counts up in its high bits, and its low bits say which `Origin` it had.
_ORIGINS = 1 << 24
_PATIENCE_SECONDS = 1.0
_STILL_RUNNING = (
    "Waiting for the GPU, where Ctrl-C ends a WHILE but not a FOR or a grid. Press it again to stop"
    " waiting; the GPU then stays busy until its kernel ends or this process does."
)


@dataclass(eq=False)
class Origin:
    """What it takes to word a launch's failure."""

    number: int
    kernel: Kernel
    grid: Shape


class Monitor:
    """Owns a device's `Status`, and does all the waiting for the device."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.signals = Signals.from_address(driver.allocate_pinned(ctypes.sizeof(Signals)))
        self.address = driver.allocate(ctypes.sizeof(Status), 0)
        self._prints = driver.allocate(PRINT_BYTES, 0)
        self.launches = itertools.count(_ORIGINS, _ORIGINS)
        self.lock = threading.RLock()  # held by whoever reads or resets the status
        self.may_be_stuck = False  # a kernel that may never end is on the default stream
        self.in_graphs: set[object] = set()  # executables, which a CUDA graph does not keep loaded
        self._origins: WeakValueDictionary[int, Origin] = WeakValueDictionary()
        self._origin_numbers = itertools.count()
        self._reset()
        _MONITORS.add(self)

    def new_origin(self, kernel: Kernel, grid: Shape) -> Origin:
        origin = Origin(next(self._origin_numbers) % _ORIGINS, kernel, grid)
        self._origins[origin.number] = origin
        return origin

    def wait(self, stream: int | None) -> None:
        """Wait for a stream, or for all. Ctrl-C ends every WHILE before it is raised."""
        try:
            self._driver.wait(stream)
        except KeyboardInterrupt:
            self._stop()
            raise
        if not stream:
            self.may_be_stuck = False

    def _stop(self) -> None:
        # If this wait is interrupted too, the alarm makes the next launch wait and clear the flag.
        self.signals.failed, self.may_be_stuck = 1, True
        self._driver.set_flag(self.address + Status.stop.offset)
        notice = threading.Timer(_PATIENCE_SECONDS, print, [_STILL_RUNNING], {"file": sys.stderr})
        try:
            notice.start()
            self._driver.wait(None)
        finally:
            notice.cancel()
        self._reset()

    def wait_if_stuck(self) -> None:
        """Comes before a call that may block where Ctrl-C cannot reach it."""
        if self.may_be_stuck:
            self.wait(0)

    def raise_failure(self) -> None:
        """Raise the first failed check, if there has been one, and forget it."""
        if not self.signals.failed:
            return
        with self.lock:
            self.wait(None)
            header = Status()
            self._driver.download(ctypes.addressof(header), self.address, ctypes.sizeof(header), 0)
            self._reset()
        if header.failed:
            raise self._failure(header)

    def _failure(self, header: Status) -> TileBasicError:
        origin = self._origins.get(header.launch % _ORIGINS)
        if origin is None:
            return TileBasicError("a check failed in a kernel that a CUDA graph launched")
        check = reports.check_sites(origin.kernel)[header.site]
        values = reports.decode_values(check, header.values)
        block = reports.block_coordinates(header.block, origin.grid)
        return reports.check_failure(origin.kernel, check, values, block)

    def write_prints(self, kernel: Kernel, stream: int) -> None:
        """Wait for the launch just made, and print for it. Hold `lock` from before that launch."""
        self.wait(stream)
        count, at = ctypes.c_uint64(), self.address + Status.printed.offset
        self._driver.download(ctypes.addressof(count), at, ctypes.sizeof(count), stream)
        if not count.value:
            return
        self._driver.zero(at, ctypes.sizeof(count), stream)
        data = ctypes.create_string_buffer(min(count.value, PRINT_BYTES))
        self._driver.download(ctypes.addressof(data), self._prints, len(data), stream)
        overflowed = count.value > PRINT_BYTES
        records = reports.decode_records(kernel, data.raw, overflowed)
        reports.write_prints(reports.in_block_order(records), overflowed)

    def _reset(self) -> None:
        header = Status(signals=ctypes.addressof(self.signals), prints=self._prints)
        self._driver.upload(self.address, ctypes.addressof(header), ctypes.sizeof(header), 0)
        self._driver.wait(0)
        self.signals.failed = 0


_MONITORS: WeakSet[Monitor] = WeakSet()


def _after_fork() -> None:
    """A child has no pinned memory. The alarm sends its launches to the driver, which refuses."""
    for monitor in _MONITORS:
        monitor.signals = Signals(failed=1)
        monitor.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
