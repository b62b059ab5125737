"""The reference device, as the runtime sees it."""

from collections.abc import Sequence

from tilebasic.devices.base import ArrayRef, Device, Executable
from tilebasic.devices.reference.execution import Observer
from tilebasic.devices.reference.launch import Execution
from tilebasic.ir.core import Kernel, Number


class ReferenceDevice(Device):
    name = "reference"
    description = "NumPy, one block at a time"
    processors = 1

    def __init__(self, observers: Sequence[Observer] = ()) -> None:
        self.observers = observers

    def compile(self, kernel: Kernel) -> Executable:
        return _Interpreted(kernel, self.observers)


class _Interpreted(Executable):
    def __init__(self, kernel: Kernel, observers: Sequence[Observer]) -> None:
        self._kernel = kernel
        self._observers = observers

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        Execution(self._kernel, arrays, scalars, self._observers).run()
