"""The machine code that NVIDIA's assembler makes of PTX. It needs no GPU."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tilebasic.errors import TileBasicError


@dataclass(frozen=True)
class MachineCode:
    text: str
    registers: int
    spilled_bytes: int
    stack_bytes: int  # of local memory, spills included
    warnings: tuple[str, ...]  # also the notes that wgmma was serialised, which are numbered C75xx


def assemble(ptx: str, arch: str, with_lines: bool = False) -> MachineCode:
    """`with_lines` keeps the PTX's line numbers, as comments in the text."""
    keep = ["-lineinfo"] * with_lines
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        report = _run("ptxas", "-v", *keep, f"-arch={arch}", str(source), "-o", str(binary)).stderr
        text = disassemble(binary.read_bytes(), with_lines)

    def total(words: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {words}", report)))

    warnings = tuple(line for line in report.splitlines() if re.search(r"warning|\(C75", line))
    registers, spills, stack = map(total, ("registers", "bytes spill stores", "bytes stack frame"))
    return MachineCode(text, registers, spills, stack, warnings)


def disassemble(cubin: bytes, with_lines: bool = False) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (binary := Path(folder, "kernel.cubin")).write_bytes(cubin)
        return _run("nvdisasm", "-c", *["-g"] * with_lines, str(binary)).stdout


def _run(tool: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    hint = "install the sass extra: in TileBASIC's source folder, pip install '.[sass]'"
    missing = TileBasicError(f"{tool} was not found", hint=hint)
    try:
        from cuda.pathfinder import find_nvidia_binary_utility
    except ImportError:
        raise missing from None
    if (path := find_nvidia_binary_utility(tool)) is None:
        raise missing
    done = subprocess.run([path, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise TileBasicError(f"{tool} failed: {done.stderr.strip()}")
    return done
