"""The little that running a `Program` needs of a GPU. `cuda_driver.py` has the real one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from tilebasic.devices.gpu.program import Program

TENSOR_MAP_BYTES = 128
FORKED = (
    "the GPU cannot be used after a fork from a process that has used it:"
    " start processes with the 'spawn' method, or use the cpu device"
)

# Starts a kernel on a stream. The parameters are read before it returns.
Start = Callable[[int], None]


class TensorLayout(NamedTuple):
    """A tensor map but for its address. Axes are listed innermost first."""

    element_bytes: int
    extents: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of every axis but the innermost
    box: tuple[int, ...]
    swizzle: int


class Clocks(NamedTuple):
    """At their peak."""

    cycles_per_second: float
    bytes_per_second: float  # of global memory


class Module(ABC):
    """A loaded program."""

    @abstractmethod
    def resident_blocks(self, cluster: int) -> int:
        """How many CUDA blocks run at once, in clusters of this size."""

    @abstractmethod
    def starter(self, blocks: int, cluster: int, parameters: int) -> Start:
        """`parameters` is the address of a table that holds each parameter's address."""

    @abstractmethod
    def unload(self) -> None:
        """No launch of it may be running."""


class Driver(ABC):
    """One GPU. Streams are CUDA's handles, and 0 is the default stream."""

    name: str
    ordinal: int
    processors: int

    @abstractmethod
    def load(self, program: Program) -> Module: ...

    @abstractmethod
    def encode_tensor_map(self, pointer: int, layout: TensorLayout) -> bytes: ...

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
