"""Writes each stage of the GPU compilers' work on the kernels that a program launches."""

from collections import Counter
from pathlib import Path

from tilebasic.atomic import write_file, writing
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.compiler import compile_kernel
from tilebasic.devices.gpu.printer import format_scheduled
from tilebasic.devices.tileir.assembler import disassemble, find_tool
from tilebasic.devices.tileir.compiler import to_bytecode
from tilebasic.ir.core import Kernel
from tilebasic.ir.printer import format_kernel


class Dumper:
    """A kernel that is compiled again, for other arguments, is `Name-2`, then `Name-3`.

    Tile IR is written if NVIDIA's tools for it are installed, and alone for the tileir device.
    """

    def __init__(self, folder: str, target: Target) -> None:
        self.folder = Path(folder)
        self.target = target
        self._seen: set[str] = set()
        self._counts: Counter[str] = Counter()

    def __call__(self, kernel: Kernel, device: str) -> None:
        text = format_kernel(kernel)
        if text in self._seen:
            return
        self._seen.add(text)
        self._counts[kernel.name.upper()] += 1
        count = self._counts[kernel.name.upper()]
        stem = kernel.name if count == 1 else f"{kernel.name}-{count}"
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        self._write(f"{stem}.ir", text)
        if device == "tileir" or (find_tool("tileirdisasm") and not kernel.threads):
            self._write(f"{stem}.tilebc", bytecode := to_bytecode(kernel, self.target.arch).data)
            self._write(f"{stem}.tileir", disassemble(bytecode))
        if device == "tileir":
            return
        compiled = compile_kernel(kernel, self.target)
        self._write(f"{stem}.schedule", format_scheduled(compiled.scheduled))
        self._write(f"{stem}.ll", compiled.emitted.llvm)
        self._write(f"{stem}.ptx", compiled.program.ptx)

    def _write(self, name: str, text: str | bytes) -> None:
        write_file(self.folder / name, text)
