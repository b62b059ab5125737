"""A stand-in for the cpu device of an Arm machine. A fault of LLVM's there ends the process."""

from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.emit import emit_kernel
from tilebasic.devices.cpu.executable import with_packed_pixels
from tilebasic.devices.cpu.pixels import pixel_strides
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.reference.device import ReferenceDevice
from tilebasic.ir.passes import optimise

LINUX = CpuTarget("aarch64-unknown-linux-gnu", "generic", "")
MACOS = CpuTarget("arm64-apple-macosx14.0.0", "apple-m1", "")


class CompilingForArm(ReferenceDevice):
    """Compiles each kernel for Linux and for macOS, and runs it on the reference."""

    def __init__(self):
        super().__init__()
        self.objects = []

    def compile(self, kernel):
        forms = [] if kernel.threads else [optimise(kernel)]
        if forms and (strides := pixel_strides(forms[0])):
            forms.append(with_packed_pixels(forms[0], strides))
        for form in forms:
            for target in (LINUX, MACOS):
                self.objects.append(jit.object_code(emit_kernel(form, target).text, target))
        return super().compile(kernel)
