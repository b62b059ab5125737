"""The `gpu` device."""

import json
from dataclasses import asdict
from typing import Any

from tilebasic.devices.base import Executable
from tilebasic.devices.cache import cached
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.discovery import open_device
from tilebasic.devices.cuda.executable import GpuExecutable
from tilebasic.devices.cuda.program import Program, TensorMap
from tilebasic.ir.core import Kernel
from tilebasic.semantics.dtypes import DType


class GpuDevice(CudaDevice):
    name = "gpu"

    def compile(self, kernel: Kernel) -> Executable:
        """If an operand may be worth precomputing, the code waits for a launch's sizes."""

        def build() -> bytes:
            from tilebasic.devices.gpu.compiler import finish, lower_kernel

            scheduled = lower_kernel(kernel, self.target)
            return b"" if scheduled.has_detours else encode_program(finish(scheduled).program)

        if program := cached("gpu", kernel, repr(self.target), build):
            return self.load(kernel, decode_program(program))
        from tilebasic.devices.gpu.precomputing.launching import Precomputer

        return Precomputer(kernel, self.target, self.compile_whole)

    def compile_whole(self, kernel: Kernel) -> GpuExecutable:
        def build() -> bytes:
            from tilebasic.devices.gpu.compiler import compile_kernel

            return encode_program(compile_kernel(kernel, self.target).program)

        program = cached("gpu", kernel, f"{self.target} whole", build)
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
