"""The `tileir` device."""

from tilebasic.devices.cache import cached
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.discovery import open_device, why_no_gpu
from tilebasic.devices.cuda.executable import GpuExecutable
from tilebasic.devices.cuda.program import Program
from tilebasic.devices.tileir.assembler import assembler_identity, require_tool
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel

_OLDEST_DRIVER = 13000


class TileIrDevice(CudaDevice):
    name = "tileir"

    def compile(self, kernel: Kernel) -> GpuExecutable:
        def build() -> bytes:
            from tilebasic.devices.tileir.compiler import compile_kernel

            return compile_kernel(kernel, self.driver.arch)

        cubin = cached("tileir", kernel, f"{self.driver.arch} {assembler_identity()}", build)
        return self.load(kernel, Program("", threads=1, shared_bytes=0, cubin=cubin))


def why_no_tileir(ordinal: int = 0) -> str | None:
    try:
        require_tool("tileiras")
    except TileBasicError as error:
        return f"{error.message}: {error.hint}"
    return why_no_gpu(ordinal, _OLDEST_DRIVER)


def open_tileir(ordinal: int = 0) -> TileIrDevice:
    if reason := why_no_tileir(ordinal):
        raise TileBasicError(reason)
    return open_device(TileIrDevice, ordinal)
