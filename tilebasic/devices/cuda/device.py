"""A device on an NVIDIA GPU, whichever compiler makes its programs."""

from collections.abc import Callable
from typing import Any

from tilebasic.devices.base import Device
from tilebasic.devices.cuda.driver import TENSOR_MAP_BYTES, Driver
from tilebasic.devices.cuda.executable import GpuExecutable
from tilebasic.devices.cuda.memory import GpuMemory
from tilebasic.devices.cuda.program import Program
from tilebasic.devices.cuda.status import Monitor
from tilebasic.devices.cuda.target import Target
from tilebasic.errors import DoesNotFit
from tilebasic.ir.core import Kernel

_MAX_RETIRED = 32  # unloading a module means waiting for the GPU, so they go in batches


class CudaDevice(Device):
    uses_llvm = True
    memory: GpuMemory

    def __init__(self, driver: Driver, target: Target) -> None:
        self.driver, self.target = driver, target
        self.ordinal = driver.ordinal
        self.description = driver.name
        self.processors = driver.sm_count
        self._monitor = Monitor(driver)
        self.memory = GpuMemory(driver, self._monitor)
        self._retired: list[Any] = []

    def load(self, kernel: Kernel, program: Program) -> GpuExecutable:
        self.require_room(kernel, program)
        if len(self._retired) > _MAX_RETIRED:
            self.synchronize()
        self._monitor.wait_if_stuck()
        return GpuExecutable(kernel, program, self.driver, self._monitor, self._retired)

    def require_room(self, kernel: Kernel, program: Program) -> None:
        words = len(kernel.arrays) + len(kernel.scalars) + 2
        size = TENSOR_MAP_BYTES * len(program.tensor_maps) + 8 * words
        if size > (most := self.target.parameter_bytes):
            cure = ", or update the driver" * (self.target.ptx_version < 81)
            raise DoesNotFit(
                f"the addresses, sizes and strides of {kernel.name}'s arguments take {size:,}"
                f" bytes, and a launch may pass {most:,}",
                kernel.span,
                hint=f"join some of the arrays into one with another axis{cure}",
            )

    def time(self, launch: Callable[[], None], stream: int) -> float:
        """The seconds that the GPU spends on a launch."""
        seconds = self.driver.time(launch, lambda: self._monitor.wait(stream), stream)
        self.synchronize()
        return seconds

    def synchronize(self) -> None:
        retired = []
        with self._monitor.lock:
            while self._retired:
                retired.append(self._retired.pop())
        try:
            self._monitor.wait(None)
        except BaseException:
            self._retired += retired
            raise
        for module, number, _ in retired:
            self._monitor.forget(number)
            module.unload()
        self._monitor.raise_failure()

    def raise_unclaimed(self) -> None:
        self._monitor.raise_unclaimed()
