"""A stand-in for the tileir device, for machines with no GPU."""

from tests.emulator.driver import EmulatedDriver
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.tileir.compiler import PORTABLE_PASSES, compile_kernel, to_bytecode
from tilebasic.ir import ops
from tilebasic.ir.verifier import verify
from tilebasic.runtime.devices import find_device


class Assembling(CudaDevice):
    """Assembles each kernel for these architectures, or with none only writes its bytecode. Then
    `runner` runs what the portable passes make of it."""

    name = "tileir"

    def __init__(self, *architectures, runner="reference"):
        super().__init__(EmulatedDriver(sm_count=132), TARGETS["sm_90a"])
        self.architectures, self.kernels, self.cubins = architectures, [], []
        self.driver.arch = "sm_90"
        self.runner = find_device(runner)

    def compile(self, kernel):
        self.kernels.append(kernel)
        self.cubins += [compile_kernel(kernel, arch) for arch in self.architectures]
        if not self.architectures:
            to_bytecode(kernel, "sm_90")
        if not any(isinstance(op, ops.Print) for op in kernel.walk()):  # it would show added lanes
            for each in PORTABLE_PASSES:
                kernel = each(kernel)
            verify(kernel)
        return self.runner.compile(kernel)
