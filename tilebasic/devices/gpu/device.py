"""The `gpu` device."""

import json
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from tilebasic.devices.base import Executable
from tilebasic.devices.cache import cached
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.discovery import open_device
from tilebasic.devices.cuda.executable import GpuExecutable
from tilebasic.devices.cuda.program import Program, TensorMap
from tilebasic.devices.gpu.precomputing.launching import Precomputer
from tilebasic.devices.gpu.precomputing.offers import Offer
from tilebasic.ir.core import Kernel
from tilebasic.semantics.dtypes import DType

if TYPE_CHECKING:
    from tilebasic.devices.gpu.scheduled import ScheduledKernel


class GpuDevice(CudaDevice):
    name = "gpu"

    def compile(self, kernel: Kernel) -> Executable:
        """If some operand can be precomputed, the code waits for a launch's sizes."""
        lowered: dict[Kernel, ScheduledKernel] = {}

        def build() -> bytes:
            from tilebasic.devices.gpu.compiler import finish, lower_kernel

            scheduled = lowered[kernel] = lower_kernel(kernel, self.target)
            if scheduled.has_detours:
                from tilebasic.devices.gpu.precomputing.candidates import Candidates

                if offers := Candidates(kernel, self.target).offers:
                    return json.dumps(offers).encode()
            return encode_program(finish(scheduled).program)

        found = cached("gpu", kernel, repr(self.target), build)
        if not found.startswith(b"["):
            return self.load(kernel, decode_program(found))
        offers = [Offer(*parts) for parts in json.loads(found)]
        return Precomputer(kernel, offers, self.target, partial(self._compile_as_it_is, lowered))

    def _compile_as_it_is(
        self, lowered: dict[Kernel, "ScheduledKernel"], kernel: Kernel
    ) -> GpuExecutable:
        def build() -> bytes:
            from tilebasic.devices.gpu.compiler import finish, lower_kernel

            scheduled = lowered.pop(kernel, None) or lower_kernel(kernel, self.target)
            return encode_program(finish(scheduled).program)

        program = cached("gpu", kernel, f"{self.target} as it is", build)
        return self.load(kernel, decode_program(program))


def open_gpu(ordinal: int = 0) -> GpuDevice:
    return open_device(GpuDevice, ordinal)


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
