"""The device itself. LLVM is not imported until there is a kernel to compile."""

import os
import platform
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tilebasic.devices.base import Device, Executable
from tilebasic.devices.cpu.cores import usable_cores
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel

if TYPE_CHECKING:
    from tilebasic.devices.cpu.target import CpuTarget

MAX_THREADS = 1024


class CpuDevice(Device):
    name = "cpu"
    has_threads = False
    uses_llvm = True

    def __init__(self, threads: int | None = None, target: str = "host") -> None:
        """`target` is one of `target.named_target`'s names."""
        self.processors = threads or _chosen_threads() or usable_cores()
        self._target_name = target

    @cached_property
    def target(self) -> "CpuTarget":
        from tilebasic.devices.cpu.target import named_target

        return named_target(self._target_name)

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        threads = f"{self.processors} thread{'s' * (self.processors > 1)}"
        return f"{_processor_name()}, {self.target.vectors}, {threads}"

    def compile(self, kernel: Kernel) -> Executable:
        from tilebasic.devices.cpu.executable import CpuExecutable, executable_for
        from tilebasic.ir.passes import optimise

        build = partial(CpuExecutable, target=self.target, threads=self.processors)
        return executable_for(optimise(kernel), build)


def _chosen_threads() -> int | None:
    text = os.environ.get("TILEBASIC_THREADS", "").strip()
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
        raise TileBasicError(
            f"TILEBASIC_THREADS is {text!r}, which is not a count from 1 to {MAX_THREADS}",
            hint="unset it to use every core",
        )
    return int(text)


def _processor_name() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return (
                next(line for line in lines if line.startswith("model name")).split(":")[1].strip()
            )
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()
