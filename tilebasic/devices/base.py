"""What the runtime needs of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilebasic.ir.core import Kernel, Number, Shape
from tilebasic.semantics.dtypes import DType

if TYPE_CHECKING:
    from tilebasic.devices.tape import Tape


class ArrayRef(NamedTuple):
    """Where an array is, in its device's memory."""

    pointer: int  # of the element whose indices are all 0
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]  # in elements, and of any sign
    owner: object  # keeps the memory alive
    readonly: bool = False


Workspace = Callable[[int], ArrayRef]  # gives so many bytes, which last for one call's launches
Launch = tuple["Executable", Sequence[ArrayRef]]


class Executable(ABC):
    """A compiled kernel. Its arguments follow the kernel's `arrays` and `scalars`.

    PRINT goes to `sys.stdout`. A failed check is raised as a TileBasicError, in the thread that
    launched: by the launch or, on a device that runs ahead of the host, by a later one or by
    `Device.synchronize`.
    """

    @abstractmethod
    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        """The caller keeps the arrays' memory alive."""

    def record(self, tape: "Tape", arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        """Add a launch to a tape. Any number may be a `Symbol`. This way calls back into Python."""
        tape.stop(self.launch, arrays, scalars, tape.stream)

    def split_launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Any], workspace: Workspace
    ) -> list[Launch]:
        """The fastest way to do one launch at these sizes. All take the same scalars."""
        return [(self, arrays)]


class Allocation(ABC):
    """Device memory, aligned to 256 bytes, that is given back when this object is collected."""

    pointer: int


class Memory(ABC):
    """The memory of a device that does not share the host's. Calls are ordered on their stream."""

    @abstractmethod
    def allocate(self, size: int, stream: int = 0) -> Allocation: ...

    @abstractmethod
    def zero(self, pointer: int, size: int, stream: int = 0) -> None: ...

    @abstractmethod
    def upload(self, pointer: int, host_address: int, size: int, stream: int = 0) -> None:
        """The host's bytes may be changed as soon as this returns."""

    @abstractmethod
    def download(self, host_address: int, pointer: int, size: int, stream: int = 0) -> None:
        """Returns when the bytes are there."""


class Device(ABC):
    name: str  # one of `DEVICE_NAMES`
    description: str  # for people: the processor's name
    processors: int  # how many blocks keep it busy: the SMs of a GPU, or the threads of a CPU
    has_threads = True  # if not, the reference device runs thread kernels for it
    uses_llvm = False  # if so, its launches may as well be played by machine code
    memory: Memory | None = None  # None if kernels work on the host's memory

    @abstractmethod
    def compile(self, kernel: Kernel) -> Executable:
        """Raises `DoesNotFit` if the kernel's tiles are too large for the device."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all launches, and raise the first run-time error among this thread's."""

    def raise_unclaimed(self) -> None:  # noqa: B027
        """After `synchronize`: raise an error of a thread that cannot ask for it any more."""
