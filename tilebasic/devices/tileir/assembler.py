"""Runs NVIDIA's `tileiras` and `tileirdisasm`. Neither needs a GPU."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from tilebasic.errors import TileBasicError

_PACKAGE, _FOLDER = "nvidia-cuda-tileiras", "nvidia/cu13/bin"
_LOCATION = re.compile(r'loc\("\w+":(\d+):\d+\): ')


class Rejected(TileBasicError):
    """The tool failed on some bytecode."""

    line = 0  # of the op at fault, if the bytecode marks lines and the tool says


@cache
def find_tool(name: str) -> str | None:
    """In NVIDIA's wheel, or else on the PATH."""
    try:
        folder = str(metadata.distribution(_PACKAGE).locate_file(_FOLDER))
    except metadata.PackageNotFoundError:
        return shutil.which(name)
    return shutil.which(name, path=folder)


def require_tool(name: str) -> str:
    if path := find_tool(name):
        return path
    hint = "install the tileir extra: in TileBASIC's source folder, pip install '.[tileir]'"
    raise TileBasicError(f"{name} was not found", hint=hint)


def assembler_identity() -> str:
    """Changes when `tileiras` does, and takes no time to find."""
    status = os.stat(path := require_tool("tileiras"))
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def assemble(bytecode: bytes, arch: str, with_lines: bool = False) -> bytes:
    """A cubin that runs on that architecture alone."""
    with tempfile.TemporaryDirectory() as folder:
        cubin, keep = Path(folder, "kernel.cubin"), ["--lineinfo"] * with_lines
        _run("tileiras", bytecode, folder, "--gpu-name", arch.rstrip("a"), "-o", cubin.name, *keep)
        return cubin.read_bytes()


def disassemble(bytecode: bytes, with_lines: bool = False) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return _run("tileirdisasm", bytecode, folder, *["--print-debug-info"] * with_lines)


def _run(tool: str, bytecode: bytes, folder: str, *options: str) -> str:
    Path(folder, "kernel.tilebc").write_bytes(bytecode)
    # With these set, it would take ptxas and NVVM from a toolkit of another version.
    environment = {
        name: x for name, x in os.environ.items() if name not in ("CUDA_HOME", "CUDA_PATH")
    }
    command = [require_tool(tool), "kernel.tilebc", *options]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if not done.returncode:
        return done.stdout
    cause = done.stderr.strip().partition("\n")[0] or f"it ended with status {done.returncode}"
    error = Rejected(f"{tool} failed: {_LOCATION.sub('', cause).replace('error: ', '')}")
    error.line = int(found[1]) if (found := _LOCATION.search(cause)) else 0
    raise error
