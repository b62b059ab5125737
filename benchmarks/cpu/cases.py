"""What is timed. Each case checks our answer against a peer's, and gives the rivals' calls."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl
import torch
from torch.nn import functional

from benchmarks import exported, llama, shapes
from benchmarks.gpt2 import tokens_per_second
from benchmarks.kernels import path_of, program
from benchmarks.table import Row
from benchmarks.timing import best_times
from tilebasic.devices.cpu.device import CpuDevice

OURS = "tilebasic"
Rivals = dict[str, Callable[[], object]]


class Setting(NamedTuple):
    threads: int
    rounds: int

    def load(self, name: str) -> Any:
        return program(name, CpuDevice(self.threads))


CASES: dict[str, Callable[[str, Setting], Row | list[Row]]] = {}


def race(name: str, work: float, unit: str, note: str = "") -> Callable[..., Any]:
    """`work` is the operations, or bytes, of one call."""

    def register(prepare: Callable[[Setting], Rivals]) -> Callable[[Setting], Rivals]:
        def measure(name: str, setting: Setting) -> Row:
            times = best_times(prepare(setting), setting.rounds, setting.threads == 1)
            ours = times.pop(OURS)
            ratios = {peer: seconds / ours for peer, seconds in times.items()}
            return Row(name, OURS, ours * 1e3, work / ours / 1e9, unit, ratios=ratios, note=note)

        CASES[name] = measure
        return prepare

    return register


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _check(ours: Any, theirs: Any) -> None:
    ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
    if not torch.allclose(ours, theirs, rtol=1e-4, atol=1e-4 * float(theirs.abs().mean())):
        raise AssertionError("our answer differs from the peer's")


@race("multiply", 2 * 2048**3, "GFLOP/s", "floor 0.65")
def multiply(setting: Setting) -> Rivals:
    kernel, (a, b, c) = setting.load("matmul").Multiply, _normal(3, 2048, 2048)
    x, y, z = map(torch.from_numpy, (a, b, c))
    kernel(a, b, c)
    _check(c, a @ b)
    return {
        OURS: lambda: kernel(a, b, c),
        "NumPy": lambda: np.matmul(a, b, out=c),
        "torch": lambda: torch.matmul(x, y, out=z),
    }


@race("plus", 12 << 26, "GB/s", "floor 0.85")
def plus(setting: Setting) -> Rivals:
    kernel, a = setting.load("streams").Plus, _normal(1 << 26)
    b, c = a[::-1].copy(), np.zeros_like(a)
    x, y, z = map(torch.from_numpy, (a, b, c))
    kernel(a, b, c)
    _check(c, a + b)
    return {
        OURS: lambda: kernel(a, b, c),
        "NumPy": lambda: np.add(a, b, out=c),
        "torch": lambda: torch.add(x, y, out=z),
    }


@race("flip", 8 << 26, "GB/s", "floor 0.85")
def flip(setting: Setting) -> Rivals:
    kernel, a = setting.load("streams").Flip, _normal(8192, 8192)
    b = np.zeros_like(a)
    x, y = map(torch.from_numpy, (a, b))
    kernel(a, b)
    _check(b, x.T.contiguous())
    return {
        OURS: lambda: kernel(a, b),
        "NumPy": lambda: np.copyto(b, a.T),
        "torch": lambda: y.copy_(x.T),
    }


@race("total", 4 << 26, "GB/s", "floor 0.85")
def total(setting: Setting) -> Rivals:
    kernel, a = setting.load("streams").Total, np.abs(_normal(1 << 26))
    _check(kernel(a)[0], np.float32(a.sum(dtype=np.float64)))
    return {OURS: lambda: kernel(a), "NumPy": a.sum, "torch": torch.from_numpy(a).sum}


@race("softmax", 8 << 25, "GB/s", "floor 0.9")
def softmax(setting: Setting) -> Rivals:
    kernel, a = setting.load("rows").RowSoftmax, _normal(8192, 4096)
    b = np.zeros_like(a)
    x, y = map(torch.from_numpy, (a, b))
    kernel(a, b)
    _check(b, torch.softmax(x, 1))
    return {OURS: lambda: kernel(a, b), "torch": lambda: torch.softmax(x, 1, out=y)}


@race("norm", 8 << 25, "GB/s", "floor 0.9")
def norm(setting: Setting) -> Rivals:
    kernel, a, (gain, bias) = setting.load("rows").RowNorm, _normal(8192, 4096), _normal(2, 4096)
    b = np.zeros_like(a)
    x, *affine = map(torch.from_numpy, (a, gain, bias))
    peer = functools.partial(functional.layer_norm, x, (4096,), *affine)
    kernel(a, gain, bias, b)
    _check(b, peer())
    return {OURS: lambda: kernel(a, gain, bias, b), "torch": peer}


@race("attend", 4 * 8 * 2048**2 * 64, "GFLOP/s", "floor 0.6")
def attend(setting: Setting) -> Rivals:
    kernel, (q, k, v, o) = setting.load("attention").Attend, _normal(4, 1, 8, 2048, 64)
    operands = map(torch.from_numpy, (q, k, v))
    peer = functools.partial(functional.scaled_dot_product_attention, *operands)
    kernel(q, k, v, o)
    _check(o, peer())
    return {OURS: lambda: kernel(q, k, v, o), "torch": peer}


def _one_row(setting: Setting, column_major: bool) -> Rivals:
    """Each call takes the next of many matrices, as a model's layers do, so none is in cache."""
    kernel, a, c = setting.load("matmul").Multiply, _normal(1, 768), _normal(1, 3072)
    weights = (
        [w.T for w in _normal(24, 3072, 768)] if column_major else list(_normal(24, 768, 3072))
    )
    x, z, tensors = torch.from_numpy(a), torch.from_numpy(c), list(map(torch.from_numpy, weights))
    kernel(a, weights[0], c)
    _check(c, a @ weights[0])
    return {
        OURS: lambda: [kernel(a, w, c) for w in weights],
        "NumPy": lambda: [np.matmul(a, w, out=c) for w in weights],
        "torch": lambda: [torch.matmul(x, w, out=z) for w in tensors],
    }


for _order in ("row", "column"):
    race(f"one-row-{_order}-major", 24 * 768 * 3072 * 4, "GB/s", "24 of 1 x 768 x 3072")(
        functools.partial(_one_row, column_major=_order == "column")
    )


@race("small-launch", 12_000, "GB/s", "Plus on 1000 elements")
def launch(setting: Setting) -> Rivals:
    kernel, (a, b, c) = setting.load("streams").Plus, torch.from_numpy(_normal(3, 1000))
    kernel(a, b, c)
    _check(c, a + b)
    return {OURS: lambda: kernel(a, b, c), "torch": lambda: torch.add(a, b, out=c)}


CASES["new-length"] = lambda name, setting: shapes.new_length_row("cpu")
CASES["matmul-variants"] = lambda name, setting: shapes.variant_row("MatMul")
CASES["attention-variants"] = lambda name, setting: shapes.variant_row("Attention")


def second_thread(name: str, setting: Setting) -> Row:
    def limited(call: Callable[[], object], threads: int) -> None:
        with controller.limit(limits=threads, user_api="blas"):
            call()

    controller, rivals = threadpoolctl.ThreadpoolController(), {}
    for threads in (1, 2):
        calls = multiply(setting._replace(threads=threads))
        rivals[f"{OURS}{threads}"] = calls[OURS]
        rivals[f"NumPy{threads}"] = functools.partial(limited, calls["NumPy"], threads)
    times = best_times(rivals, setting.rounds)
    ours, theirs = (times[f"{who}1"] / times[f"{who}2"] for who in (OURS, "NumPy"))
    return Row(
        name, OURS, None, ours, "times", ratios={"NumPy's": ours / theirs}, note="floor 0.85"
    )


_FIRST_CALL = """
import sys, time, numpy, tilebasic
kernel = tilebasic.load(sys.argv[1], device="cpu").Multiply
a = numpy.ones((256, 256), numpy.float32)
start = time.perf_counter()
assert (kernel(a, a) == 256).all()
print(time.perf_counter() - start)
"""


def cold_compile(name: str, setting: Setting) -> Row:
    """The first call in a new process with an empty cache, importing LLVM included."""
    times = []
    for _ in range(setting.rounds):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", _FIRST_CALL, str(path_of("matmul"))]
            environment = os.environ | {"TILEBASIC_CACHE": cache}
            times.append(float(subprocess.check_output(command, env=environment)))
    return Row(name, OURS, min(times) * 1e3, note="at most 1500 ms")


def start_up(name: str, setting: Setting) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        hello = Path(folder, "hello.tbas")
        hello.write_text("PRINT 6 * 7\n")
        commands = {
            OURS: [sys.executable, "-m", "tilebasic", str(hello)],
            "NumPy": [sys.executable, "-c", "import numpy"],
        }
        # Both start from compiled bytecode, as they do once pip has installed them.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        rivals = {
            who: functools.partial(subprocess.check_output, line, text=True, env=environment)
            for who, line in commands.items()
        }
        if [rival() for rival in rivals.values()] != ["42\n", ""]:
            raise AssertionError("the program printed something else")
        ours, theirs = best_times(rivals, setting.rounds).values()
    return Row(
        name,
        OURS,
        ours * 1e3,
        ours / theirs,
        "times",
        note="as long as importing NumPy; at most 2.5",
    )


def gpt2(name: str, setting: Setting) -> Row:
    return tokens_per_second("cpu", setting.rounds, CpuDevice(setting.threads))


def small_llama(name: str, setting: Setting) -> list[Row]:
    return llama.tokens_per_second("135m", "cpu", 2, CpuDevice(setting.threads))


def ten_times(name: str, setting: Setting) -> Row:
    """Both sizes are well past the caches."""
    kernel, small = setting.load("rows").RowSoftmax, _normal(3000, 4096)
    large = np.tile(small, (10, 1))
    pairs = {"small": (small, np.empty_like(small)), "large": (large, np.empty_like(large))}
    rivals = {size: functools.partial(kernel, *pair) for size, pair in pairs.items()}
    short, long = best_times(rivals, setting.rounds, setting.threads == 1).values()
    _check(pairs["large"][1][-3000:], torch.from_numpy(small).softmax(1))
    return Row(
        name, OURS, long * 1e3, long / short, "times", note="as long, for ten times the rows"
    )


CASES |= {"ten-times": ten_times, "second-thread": second_thread, "gpt2": gpt2}
CASES |= {"llama_135m": small_llama, "export": lambda *_: exported.rows("cpu", (64, 1024))}
CASES |= {"cold-compile": cold_compile, "start-up": start_up}
