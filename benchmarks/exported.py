"""An exported kernel, called from a C program, beside the same kernel called from Python."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.kernels import PROGRAMS, program
from benchmarks.table import Row

_CALLS, _ROUNDS = 4, 5  # as in main.c


def _seconds(call: Callable[[], object], wait: Callable[[], None]) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(_CALLS):
        call()
    wait()
    return (time.perf_counter() - start) / _CALLS


def compare(main: Path, multiply: Any, torch_device: str, size: int) -> Row:
    """The best of a few turns each."""
    numbers = (np.arange(size * size) % 101 - 50).astype("f").reshape(size, size) / 7
    a, b, c = (torch.from_numpy(numbers).to(torch_device, copy=True) for _ in range(3))
    wait = torch.cuda.synchronize if torch_device == "cuda" else lambda: None
    command, ours, python = [main, *[str(size)] * 3, main.with_name("product")], [], []
    for _ in range(3):
        python += (_seconds(lambda: multiply(a, b, c), wait) for _ in range(_ROUNDS))
        ours.append(float(subprocess.check_output(command).split()[0]) / 1e3)
    if not np.array_equal(np.fromfile(command[-1], "f"), c.cpu().numpy().ravel()):
        raise AssertionError("the C program's product differs from Python's")
    rate, ratios = 2 * size**3 / min(ours) / 1e9, {"Python": min(python) / min(ours)}
    return Row(f"export_{size}", "from C", min(ours) * 1e3, rate, "GFLOP/s", ratios=ratios)


def rows(torch_device: str, sizes: tuple[int, ...]) -> list[Row]:
    multiply = program("matmul", "gpu" if torch_device == "cuda" else "cpu").Multiply
    options = [f"-DTILEBASIC={sys.executable};-m;tilebasic", "-DCMAKE_BUILD_TYPE=Release"]
    if torch_device == "cuda":
        major, minor = torch.cuda.get_device_capability()
        options.append(f"-DARCH=sm_{major}{minor}{'a' * (major == 9)}")
    with tempfile.TemporaryDirectory() as folder:
        for words in (["-S", PROGRAMS / "c", "-B", folder, *options], ["--build", folder]):
            subprocess.run(["cmake", *words], check=True, stdout=subprocess.DEVNULL)
        return [compare(Path(folder, "main"), multiply, torch_device, size) for size in sizes]
