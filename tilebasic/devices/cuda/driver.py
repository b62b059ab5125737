"""The little that running a `Program` needs of a GPU. `cuda_driver.py` has the real one."""

import ctypes
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilebasic.devices.cuda.program import Program

TENSOR_MAP_BYTES = 128

# The functions of CUDA's driver that a tape calls by itself, as cuda.h declares them.
LAUNCH, ENCODE, IS_CAPTURING = "cuLaunchKernelEx", "cuTensorMapEncodeTiled", "cuStreamIsCapturing"


class Clocks(NamedTuple):
    """At their peak."""

    cycles_per_second: float
    bytes_per_second: float  # of global memory


class LoadedProgram(ABC):
    """A loaded program."""

    function: int  # its CUfunction

    @abstractmethod
    def resident_blocks(self, cluster: int) -> int:
        """How many CUDA blocks run at once, in clusters of this size."""

    @abstractmethod
    def unload(self) -> None:
        """No launch of it may be running."""


class Driver(ABC):
    """One GPU. Streams are CUDA's handles, and 0 is the default stream."""

    name: str
    arch: str  # exactly, such as "sm_103"
    ordinal: int
    sm_count: int

    def __init__(self) -> None:
        self.has_other_streams = ctypes.c_int64()  # set by a launch on any but the default one

    @abstractmethod
    def load(self, program: Program) -> LoadedProgram: ...

    @abstractmethod
    def address_of(self, function: str) -> int:
        """Of `LAUNCH`, `ENCODE` or `IS_CAPTURING`."""

    @abstractmethod
    def retry(self, function: str, arguments: Sequence[int]) -> None:
        """One of those has failed. Mend that, or raise the error."""

    @abstractmethod
    def allocate(self, size: int, stream: int) -> int: ...

    @abstractmethod
    def free(self, pointer: int, size: int, stream: int) -> None:
        """Takes effect after the work that is already on the stream."""

    @abstractmethod
    def allocate_pinned(self, size: int) -> int:
        """Zeros that the host and the GPU both reach at this address. They are never freed."""

    @abstractmethod
    def zero(self, pointer: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def upload(self, pointer: int, host_address: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def download(self, host_address: int, pointer: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def set_flag(self, pointer: int) -> None:
        """Write a 32-bit 1 now, ahead of whatever is running."""

    @abstractmethod
    def wait(self, stream: int | None) -> None:
        """Wait for one stream, or for all. Ctrl-C interrupts it."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether the stream records a CUDA graph, and so cannot be waited for."""

    def time(self, launch: Callable[[], None], wait: Callable[[], None], stream: int) -> float:
        """The seconds that a launch on the stream takes. `wait` waits for the stream."""
        wait()
        start = time.perf_counter()
        launch()
        wait()
        return time.perf_counter() - start

    def clocks(self) -> Clocks | None:
        return None
