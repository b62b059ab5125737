"""Compiles a call for the GPU present, or else for Hopper, as a launch there would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from tilebasic.devices.base import ArrayRef, Device, Executable
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.devices.cuda.target import TARGETS, Target
from tilebasic.devices.gpu.compiler import lower_kernel
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import is_in_library
from tilebasic.inspection.calls import KernelCall
from tilebasic.ir.core import Kernel, Number
from tilebasic.runtime import tuning
from tilebasic.runtime.binding import Call
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.variants import Variant
from tilebasic.syntax import ast
from tilebasic.values.core import Routine


class _Imagined(Device, Executable):
    """Enough of an H100 to settle a CHOOSE."""

    name = "gpu"
    description = "Hopper, since there is no GPU here"
    processors = 132
    target = TARGETS["sm_90a"]

    def compile(self, kernel: Kernel) -> Executable:
        lower_kernel(kernel, self.target)
        return self

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        raise TileBasicError("there is no GPU to run this on")


@cache
def _default_gpu() -> Device:
    return _Imagined() if why_no_gpu() else find_device("gpu")


@dataclass(frozen=True)
class GpuCall:
    """A call, with the alternative that it would take on a GPU."""

    bound: Call
    variant: Variant
    target: Target
    description: str
    is_tileir: bool


def gpu_for(device: Device | None) -> Device:
    """`device` is the one in use, which serves if it is a GPU."""
    return device if isinstance(device, CudaDevice) else _default_gpu()


def for_gpu(call: KernelCall, device: Device | None = None) -> GpuCall:
    gpu = gpu_for(device)
    assert isinstance(gpu, CudaDevice | _Imagined)
    bound = call.bind(gpu)
    target, is_tileir = gpu.target, gpu.name == "tileir"
    if is_tileir and isinstance(gpu, CudaDevice):
        target = replace(target, arch=gpu.driver.arch)
    return GpuCall(bound, tuning.choose(bound, gpu), target, gpu.description, is_tileir)


def needs_results(function: Routine) -> bool:
    """Whether, if its launches were skipped, it could loop for ever, or print or save nonsense."""
    if is_in_library(function.node.span):
        return False
    if not only_launches(function):
        return True
    called = [function]
    for routine in called:
        if isinstance(routine.node, ast.Kernel) or is_in_library(routine.node.span):
            continue
        nodes = list(ast.walk(routine.node))
        if any(isinstance(node, ast.While | ast.Goto) for node in nodes):
            return True
        named = map(routine.resolve, {node.key for node in nodes if isinstance(node, ast.Name)})
        called += [found for found in named if isinstance(found, Routine) and found not in called]
    return False
