import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.inspection.helpers import MULTIPLY, call_of, error, kernel, output
from tilebasic.devices.cuda import sass
from tilebasic.devices.gpu.compiler import compile_kernel
from tilebasic.devices.gpu.layouts import apply, subsets
from tilebasic.inspection.explain.compiling import for_gpu
from tilebasic.inspection.explain.listing import listing
from tilebasic.inspection.explain.placement import formulas, holders
from tilebasic.inspection.explain.report import explain
from tilebasic.runtime.arrays import from_numpy

HALVES = np.zeros((256, 128), np.float16), np.zeros((128, 256), np.float16)
DOUBLE = kernel("X(N), OUT Y(N)", "TILE X(1000), Y(1000)\nv = X(BID)\nY(BID) = EXP(v)")
hopper = pytest.mark.devices("sm_90a")


@pytest.fixture
def no_assembler(monkeypatch):
    """It takes most of an explanation's time, for the count of registers alone."""
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)


def said(explanation, number):
    line = next(line for line in explanation.lines if line.number == number)
    return "\n".join(line.values + line.decisions)


@hopper
def test_a_matmul(device):
    gpu_call = for_gpu(call_of(MULTIPLY, *HALVES), device)
    explanation = explain(gpu_call)
    program = compile_kernel(gpu_call.variant.lowered.kernel, device.target).program
    assert "A: 2 x 2 tiles of 128 x 64 F16" in said(explanation, 2)
    assert "acc: 128 x 128 F32 from the first iteration on" in said(explanation, 4)
    assert "A is loaded by TMA" in said(explanation, 5)
    assert "C gets 128 x 128 F16" in said(explanation, 7)
    resources = explanation.resources
    assert f"({program.threads} threads)" in resources["warps"]
    assert resources["shared memory"].startswith(f"{program.shared_bytes:,} bytes")
    assert "wgmma" in resources["tensor cores"] and "wgmma" in program.ptx
    assert 64 < int(resources["registers"].split()[0]) <= 255  # acc alone takes 64 a thread


@pytest.mark.devices("sm_80")
def test_the_gpu_in_use_is_the_one_explained(device, no_assembler):
    explanation = explain(for_gpu(call_of(MULTIPLY, *HALVES), device))
    assert "sm_80" in explanation.arch and "mma.sync" in explanation.resources["tensor cores"]


@pytest.mark.parametrize(
    ("tiling", "words"),
    [
        ("X(4, 32)", "v: 4 x 32 F32; lanes may be absent along axis 0 and 1"),
        ("X(4, N)", "rest masked; lanes may be absent along axis 0"),
        ("X(4, 32) PAD 0", "v: 4 x 32 F32"),
    ],
)
def test_it_says_which_lanes_may_be_absent(tiling, words, no_assembler):
    source = kernel("X(M, N), OUT Y(1)", f"TILE {tiling} : GRID 1\nv = X(0, 0)\nY[0] = MAX(v)")
    (line,) = explain(for_gpu(call_of(source, np.ones((3, 21), np.float32)))).lines[2].values
    assert line.endswith(words)


@hopper
def test_why_a_fast_path_was_not_taken(device, no_assembler):
    small = MULTIPLY.replace("128", "8").replace("64", "4")
    singles = explain(for_gpu(call_of(small, *(x.astype(np.float32) for x in HALVES)), device))
    assert singles.resources["tensor cores"].startswith("no") and "TF32" in said(singles, 5)
    x = np.zeros(4001, np.float32)
    shifted = replace(from_numpy(x), offset=1, shape=(4000,))
    reasons = [(x, "16 bytes at a time"), (shifted, "does not start at"), (x[::2], "not coalesced")]
    for array, words in reasons:
        assert words in said(explain(for_gpu(call_of(DOUBLE, array), device)), 3)


@hopper
def test_serialised_wgmma_is_named_on_its_line(device, monkeypatch):
    warning = "ptxas info : (C7512) wgmma.mma_async instructions are serialized due to registers"
    code = sass.MachineCode("", 168, 0, 0, (warning,))
    monkeypatch.setattr(sass, "assemble", lambda *_: code)
    words = said(explain(for_gpu(call_of(MULTIPLY, *HALVES), device)), 5)
    assert "serialised wgmma (C7512)" in words and "make the tiles smaller" in words


@hopper
def test_the_picture_and_the_formulas_agree_with_the_layout(device, tmp_path):
    gpu_call = for_gpu(call_of(MULTIPLY, *HALVES), device)
    scheduled = compile_kernel(gpu_call.variant.lowered.kernel, device.target).scheduled
    layout = next(x.type.layout for op in scheduled.walk() for x in op.results if x.name == "acc")
    threads, registers = holders(layout, 128 * 128)
    # NVIDIA's accumulator fragment: lane 5 holds columns 2 and 3 of rows 1 and 9.
    assert [threads[row * 128 + column] for row in (1, 9) for column in (2, 3)] == [5] * 4
    cases = [(0, 0), (5, 3), (77, 20), (255, 63)]
    indices = [apply(layout.threads, t) | subsets(layout.registers)[r] for t, r in cases]
    assert [(threads[index], registers[index]) for index in indices] == cases
    lines = "\n".join(formulas((128, 128), layout))
    text = "\n".join(f"t = {t} : r = {r}\n{lines}\nPRINT row * 128 + column" for t, r in cases)
    assert list(map(int, output(tmp_path, text).split())) == indices


@hopper
@pytest.mark.parametrize(
    ("stage", "multiplies"),
    [
        ("IR", "= mma"),
        ("SCHEDULE", "nextslot ring0"),
        ("LLVM", "wgmma.mma_async"),
        ("PTX", "wgmma.mma_async"),
        ("SASS", "HGMMA"),
    ],
)
def test_each_stage_stands_beside_its_lines(device, stage, multiplies):
    ir = for_gpu(call_of(MULTIPLY, *HALVES), device).variant.lowered.kernel
    lines, beside = listing(ir, device.target, stage).lines, Counter()
    for text, is_source in lines:
        assert "!dbg" not in text and ".loc" not in text.split()
        if is_source:
            source = text.split(" ", 1)[1]
        elif multiplies in text:
            beside[source] += 1
    assert beside.most_common()[0][0] == "line 5: acc = MMA(A(BID(0), s), B(s, BID(1)), acc)"
    assert len(beside) == 1 or stage == "SASS"  # the assembler's own table of lines is rough


@hopper
def test_the_listing_has_the_instructions_that_run(device):
    def opcodes(lines):
        return sorted(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]+)\s.*;", "\n".join(lines), re.M))

    gpu_call = for_gpu(call_of(DOUBLE, np.zeros(4000, np.float32)), device)
    ptx = compile_kernel(gpu_call.variant.lowered.kernel, device.target).program.ptx
    assert ".loc" not in ptx.split()
    lines = listing(gpu_call.variant.lowered.kernel, device.target, "PTX").lines
    assert opcodes(text for text, _ in lines) == opcodes(ptx.splitlines())


def test_sass_says_what_to_install(tmp_path, no_assembler):
    assert "pip install '.[sass]'" in error(tmp_path, DOUBLE + "EXPLAIN SASS K(ONES(9))")
    assert "thread:register" in output(tmp_path, DOUBLE + "EXPLAIN K(ONES(9))")


def test_nothing_runs_and_narrow_terminals_are_respected(tmp_path, monkeypatch, no_assembler):
    monkeypatch.setenv("COLUMNS", "40")
    picture = tmp_path / "e.png"
    out = output(tmp_path, DOUBLE + f'DIM Y(9)\nEXPLAIN K(ONES(9), Y) TO "{picture}"\nPRINT SUM(Y)')
    assert out.endswith("\n0\n") and max(map(len, out.splitlines())) <= 40 and picture.exists()


def test_a_library_function_and_a_dead_branch(tmp_path, no_assembler):
    out = output(tmp_path, "EXPLAIN RmsNorm(ONES(1, 200), ONES(200))")
    assert "KERNEL ShortNorm" in out and "a constant condition rules this out" in out


@hopper
def test_a_precomputed_operand_is_named_with_its_workspace(device, no_assembler):
    source = MULTIPLY.replace("A(BID(0), s)", "F16(A(BID(0), s) * 2)")
    for size, words in ((256, "A is loaded by TMA"), (4096, "workspace of 33,554,432 bytes")):
        square = np.empty((size, size), np.float16)
        assert words in said(explain(for_gpu(call_of(source, square, square), device)), 5)
