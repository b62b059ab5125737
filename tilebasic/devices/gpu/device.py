"""The `gpu` device."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from tilebasic.devices.base import Device
from tilebasic.devices.cache import cached
from tilebasic.devices.gpu.driver import Driver
from tilebasic.devices.gpu.launch import GpuExecutable
from tilebasic.devices.gpu.memory import GpuMemory
from tilebasic.devices.gpu.program import Program, TensorMap
from tilebasic.devices.gpu.status import Monitor
from tilebasic.devices.gpu.target import Target
from tilebasic.ir.core import Kernel
from tilebasic.semantics.dtypes import DType

_MAX_RETIRED = 32  # unloading a module means waiting for the GPU, so they go in batches


class GpuDevice(Device):
    name = "gpu"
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

    def compile(self, kernel: Kernel) -> GpuExecutable:
        def build() -> bytes:
            from tilebasic.devices.gpu.compiler import compile_kernel

            return encode_program(compile_kernel(kernel, self.target).program)

        return self.load(kernel, decode_program(cached("gpu", kernel, repr(self.target), build)))

    def load(self, kernel: Kernel, program: Program) -> GpuExecutable:
        if len(self._retired) > _MAX_RETIRED:
            self.synchronize()
        self._monitor.wait_if_stuck()
        return GpuExecutable(kernel, program, self.driver, self._monitor, self._retired)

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


def encode_program(program: Program) -> bytes:
    return json.dumps(asdict(program), default=lambda dtype: dtype.name).encode()


def _frozen(part: Any) -> Any:
    return tuple(map(_frozen, part)) if isinstance(part, list) else part


def _from_fields(raw: dict[str, Any]) -> Program | TensorMap:
    fields = {name: _frozen(part) for name, part in raw.items()}
    if "ptx" in fields:
        return Program(**fields)
    return TensorMap(dtype=DType[fields.pop("dtype")], **fields)


def decode_program(data: bytes) -> Program:
    program: Program = json.loads(data, object_hook=_from_fields)
    return program
