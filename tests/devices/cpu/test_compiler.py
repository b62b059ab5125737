"""The code that comes out, for this processor and for others."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from tests.random_kernels.compare import run
from tests.random_kernels.generate import generate
from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.devices.cpu.emit import emit_kernel
from tilebasic.devices.cpu.pool_code import IMPORTS, pool_module
from tilebasic.devices.cpu.target import named_target
from tilebasic.devices.reference.device import ReferenceDevice
from tilebasic.ir.simplify import simplify

PROGRAMS = Path(__file__).parents[3] / "programs"
C_LIBRARY = re.compile(
    r"mem(cpy|set|move)|(sin|cos|sincos|tan|atan2?|exp2?|log2?|pow|erf|sinh|cosh|tanh"
    r"|fmod|floor|ceil|rint|ldexp)f?"
)


def called_by(assembly):
    return set(re.findall(r"^\s+(?:callq?|bl)\s+_?([a-zA-Z_]\w*)", assembly, re.M))


class CrossCompiler(ReferenceDevice):
    """Keeps each kernel's code for another processor, and runs it on the reference."""

    def __init__(self, target):
        super().__init__()
        self.target = named_target(target)

    def compile(self, kernel):
        self.text = emit_kernel(simplify(kernel), self.target).text
        self.assembly = jit.assembly(self.text, self.target)
        return super().compile(kernel)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("avx512", r"vfmadd\w+ps.*%zmm"),
        ("avx2", r"vfmadd\w+ps.*%ymm"),
        ("baseline", r"mulps.*%xmm"),
        ("neon", r"fmla.*\.4s"),
    ],
)
def test_a_product_uses_whole_vectors_and_spills_none(target, instruction):
    device, a = CrossCompiler(target), np.ones((8, 8), np.float32)
    tb.load(PROGRAMS / "matmul.tbas", device=device).Multiply(a, a)
    blocks = re.split(r"\n\.?LBB\w+:", device.assembly)
    hottest = max(blocks, key=lambda block: len(re.findall(instruction, block)))
    loop = hottest[: list(re.finditer(instruction, hottest))[-1].end()]
    assert len(re.findall(instruction, loop)) >= 24
    assert not re.search(r"(16|32|64)-byte (Folded )?Spill", loop)


@pytest.mark.parametrize("target", ["neon", "avx512", "baseline"])
def test_code_needs_nothing_but_the_c_library(target):
    device = CrossCompiler(target)
    for seed in range(200, 205):
        run(generate(seed, small=True), device)
        assert not [name for name in called_by(device.assembly) if not C_LIBRARY.fullmatch(name)]


def test_the_pool_compiles_for_arm():
    target = named_target("neon")
    called = called_by(jit.assembly(pool_module(target), target))
    own = {"work", "run_chunks", "wake", "check_signals", "take", "launch"}
    assert called == {*IMPORTS, *own, "memcpy"}


def test_the_code_does_not_grow_with_the_tile():
    device = CrossCompiler("avx2")
    softmax, sizes = tb.load(PROGRAMS / "rows.tbas", device=device).RowSoftmax, []
    for width in (256, 65536):
        softmax(np.ones((2, width), np.float32))
        sizes.append(device.text.count("\n"))
    assert sizes[1] <= 1.1 * sizes[0]


def test_a_missing_symbol_is_an_exception():
    target = CpuDevice().target
    text = "declare void @nowhere()\ndefine void @run() {\n call void @nowhere()\n ret void\n}"
    with pytest.raises(RuntimeError):
        jit.load(jit.object_code(text, target), ["run"])


def test_a_cached_kernel_is_not_compiled_again(monkeypatch):
    x = np.arange(5, dtype=np.float32)
    tb.load(PROGRAMS / "streams.tbas", device=CpuDevice()).Plus(x, x)
    monkeypatch.delattr(jit, "object_code")
    again = tb.load(PROGRAMS / "streams.tbas", device=CpuDevice()).Plus(x, x)
    assert again.tolist() == [0, 2, 4, 6, 8]
