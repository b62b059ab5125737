"""The cpu device beside NumPy and torch, all with the same number of threads."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import Row
from tilebasic.devices.cpu.device import CpuDevice

# Two make OpenBLAS use kernels for an older processor, and the last keeps Python's caches cold.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
# Where torch takes no `out`, let it reuse memory in huge pages, as our outputs do.
_SET = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
    "THP_MEM_ALLOC_ENABLE": "1",
}


def names() -> list[str]:
    """Each module of this folder adds its cases as it is imported."""
    from benchmarks.cpu.cases import CASES

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return list(CASES)


def describe() -> str:
    return CpuDevice().description


def run(names: list[str], quick: bool) -> Iterator[Row]:
    """In a new process, since the libraries read their settings as they are loaded."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET} | _SET
    command = [sys.executable, "-m", "benchmarks.cpu.measure", str(2 if quick else 5), *names]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, env=environment, cwd=root, stdout=subprocess.PIPE) as child:
        yield from (Row(**json.loads(line)) for line in child.stdout or ())
    if child.returncode:
        yield Row("cpu", "tilebasic", failure=f"the process ended with status {child.returncode}")
