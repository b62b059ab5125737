"""A GPU's memory, as the runtime sees it."""

from tilebasic.devices.base import Allocation, Memory
from tilebasic.devices.cuda.driver import Driver
from tilebasic.devices.cuda.status import Monitor

_QUEUED_UPLOAD_BYTES = 64 << 10  # the driver may wait for the stream before a larger upload


class GpuAllocation(Allocation):
    pointer = 0

    def __init__(self, driver: Driver, size: int, stream: int) -> None:
        self._driver, self._size, self._stream = driver, size, stream
        self.pointer = driver.allocate(size, stream)

    def __del__(self) -> None:
        if self.pointer:
            self._driver.free(self.pointer, self._size, self._stream)


class GpuMemory(Memory):
    def __init__(self, driver: Driver, monitor: Monitor) -> None:
        self._driver, self._monitor = driver, monitor

    def allocate(self, size: int, stream: int = 0) -> Allocation:
        # An atomic on a byte swaps the whole word that holds it.
        return GpuAllocation(self._driver, size + size % 2, stream)

    def zero(self, pointer: int, size: int, stream: int = 0) -> None:
        if size:
            self._driver.zero(pointer, size, stream)

    def upload(self, pointer: int, host_address: int, size: int, stream: int = 0) -> None:
        if size > _QUEUED_UPLOAD_BYTES:
            self._monitor.wait_if_stuck()
        if size:
            self._driver.upload(pointer, host_address, size, stream)

    def download(self, host_address: int, pointer: int, size: int, stream: int = 0) -> None:
        self._monitor.wait(stream)
        self._monitor.raise_failure()
        if size:
            self._driver.download(host_address, pointer, size, stream)
