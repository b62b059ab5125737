"""Writes each stage of the GPU compiler's work on the kernels that a program launches."""

from collections import Counter
from pathlib import Path

from tilebasic.atomic import write_file, writing
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.compiler import compile_kernel
from tilebasic.devices.gpu.printer import format_scheduled
from tilebasic.ir.core import Kernel
from tilebasic.ir.printer import format_kernel


class Dumper:
    """A kernel that is compiled again, for other arguments, is `Name-2`, then `Name-3`."""

    def __init__(self, folder: str, target: Target) -> None:
        self.folder = Path(folder)
        self.target = target
        self._seen: set[str] = set()
        self._counts: Counter[str] = Counter()

    def __call__(self, kernel: Kernel) -> None:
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
        compiled = compile_kernel(kernel, self.target)
        self._write(f"{stem}.schedule", format_scheduled(compiled.scheduled))
        self._write(f"{stem}.ll", compiled.emitted.llvm)
        self._write(f"{stem}.ptx", compiled.program.ptx)

    def _write(self, name: str, text: str) -> None:
        write_file(self.folder / name, text)
