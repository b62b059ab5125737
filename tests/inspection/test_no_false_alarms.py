"""DEBUG finds nothing in the library or in the example programs."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilebasic as tb
from tests.inspection.helpers import run
from tilebasic.host.interpreter import Ended, Interpreter
from tilebasic.host.ports import Ports
from tilebasic.host.program import run_program
from tilebasic.inspection.debug.report import Debugger
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse

# Ragged sizes, on each of an entry's kernels. `Low` is all negative, which 0 would beat.
CALLS = """
MatMul(Low(37, 70), Low(70, 45)) ; MatMul(Low(70), Low(70, 45)) ; MatMul(Low(2, 9, 7), Low(2, 7, 5))
Linear(Low(37, 70), Low(70, 45), Low(45), Sigmoid) ; Conv2D(Low(1, 3, 9, 10), Low(5, 3, 3, 2))
Conv2D(Low(2, 3, 9, 10), Low(5, 3, 3, 2), 2, 1) ; GroupedMatMul(Low(9, 7), Low(2, 7, 5), [2, 8])
0 : Codes, Scales = QuantiseI4(Low(70, 45)) : Y = QuantisedLinear(Low(70), Codes, Scales)
0 : Codes, Scales = QuantiseI8(Low(70, 45)) : Y = QuantisedLinear(Low(5, 70), Codes, Scales)
0 : A, S = QuantiseRowsF8(Low(3, 70)) : B, T = QuantiseF8(Low(70, 9)) : C = ScaledMatMul(A, S, B, T)
Attention(Low(1, 2, 70, 24), -Low(1, 1, 90, 24), Low(1, 1, 90, 24))
Attention(Low(1, 1, 70, 24), -Low(1, 1, 90, 24), Low(1, 1, 90, 24), TRUE)
Attention(Low(1, 2, 1, 24), -Low(1, 1, 600, 24), Low(1, 1, 600, 24), Bias := Low(600))
PagedAttention(Low(1, 2, 1, 8), -Low(3, 1, 5, 8), Low(3, 1, 5, 8), FULL(2, 1, 2), FULL(7, 1))
PackedAttention(Low(90, 2, 8), -Low(90, 1, 8), Low(90, 1, 8), 20 * ARANGE(3) ^ 2, TRUE)
Softmax(Low(7, 37)) ; Softmax(Low(2, 16411)) ; LogSoftmax(Low(7, 37))
CrossEntropy(Low(7, 37), ARANGE(7)) ; CrossEntropy(Low(2, 16411), ARANGE(2))
LayerNorm(Low(7, 37), Low(37), Low(37)) ; LayerNorm(Low(2, 16411), Low(16411), Low(16411))
RmsNorm(Low(7, 37), Low(37)) ; RmsNorm(Low(2, 16411), Low(16411))
Map(Low(7, 37), Gelu) ; Map(Low(9), Silu) ; Map(Low(9), Relu) ; Add(Low(7, 37), Low(7, 37))
Transposed(Low(70, 37)) ; SumAll(Low(20001)) ; PrefixSum(Low(7, 37)) ; PrefixSum(Low(2, 20001))
Histogram(1 + ARANGE(100) MOD 7, 20) ; TopK(Low(3, 37), 5) ; TopK(Low(1, 300), 130)
Rope(Low(3, 7, 6), Low(7, 3), Low(7, 3)) ; SwiGlu(Low(7, 37), Low(7, 37))
RmsNorm(Low(7, 37), Low(37), Residual := Low(7, 37))
0 : W = Low(9) : M = Low(9) : V = -Low(9) : AdamW(W, Low(9), M, V, 2)
Sorted(Low(3, 37)) ; Sample(Low(3, 37), 1, TopP := 0.5) ; Sample(Low(2, 700), 1, TopK := 5)
Fft(Low(3, 96)) ; Ifft(Low(37), Low(37)) ; Cholesky(99 * EYE(67) + Low(67, 67) / 2)
Solve(Low(35, 35), Low(35, 3)) ; Compact(Low(9, 3), Low(9) < -1.5) ; Histogram(Low(70), 5, -2, 0)
SparseMatMul([0, 2, 2, 3], [0, 2, 1], Low(3), Low(3)) ; SparseMatMul([0, 1], [2], Low(1), Low(3, 5))
Embed(Low(9, 37), ARANGE(7)) ; Dropout(Low(7, 37), 0.5, 1)
"""


@pytest.mark.parametrize("call", re.split(r" ; |\n", CALLS.strip()))
def test_the_library(tmp_path, call):
    text = "result = " + re.sub(r"Low\(([^)]*)\)", r"(-1 - RAND(\1))", call)
    assert run(tmp_path, text, "--debug") == (0, "", "")


def test_every_entry_is_tried():
    assert set(dir(tb.std)) <= set(re.findall(r"\w+", CALLS))


PROGRAMS = sorted((Path(__file__).parents[2] / "programs").glob("*.*bas"))
SMALLER = {
    "Throws = 1000000": "Throws = 2500",
    "Stars = 1000": "Stars = 100",
    "Side = 256": "Side = 70",
    "Picture(600, 800, 3)": "Picture(20, 40, 3)",
    "20000": "2100",
    "\nn = 32\n": "\nn = 10\n",
    "  laps = 1\n": "  RETURN 1\n",
    "RANDN(1000, 704)": "RANDN(130, 136)",
    "RANDN(704, 304)": "RANDN(136, 304)",
    "Points = 600": "Points = 90",
}


class FirstLaunches(Debugger):
    """Ends the program when it is only repeating itself."""

    counts: Counter

    def __call__(self, routine, *rest):
        self.counts[routine] += 1
        if self.counts[routine] > 6:
            raise Ended
        return super().__call__(routine, *rest)


def tiny_gpt2(path, width=64):
    shapes = {"wte.weight": (70, width), "wpe.weight": (16, width)}
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        shapes |= {f"{name}.weight": (width,), f"{name}.bias": (width,)}
    layers = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    for name, (k, n) in layers.items():
        shapes |= {f"h.0.{name}.weight": (k * width, n * width), f"h.0.{name}.bias": (n * width,)}
    return saved(shapes, path)


def tiny_llama(path):
    layer = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (64,))
    layer |= {f"self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (40, 64), "mlp.up_proj": (40, 64), "mlp.down_proj": (64, 40)}
    shapes = {f"model.layers.0.{name}.weight": shape for name, shape in layer.items()}
    return saved(shapes | {"model.embed_tokens.weight": (70, 64), "model.norm.weight": (64,)}, path)


def saved(shapes, path):
    normal = np.random.default_rng(0).standard_normal
    save_file({name: 0.2 * normal(shape, np.float32) for name, shape in shapes.items()}, path)
    return path


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_the_programs(path):
    text = path.read_text("utf-8")
    for large, small in SMALLER.items():
        text = text.replace(large, small)
    shape = (19, 70) if path.stem == "denoise" else (19, 70, 3)
    np.save("picture.npy", np.random.default_rng(0).integers(0, 255, shape, np.uint8))
    np.save("square.npy", np.ones((64, 64), np.float32))
    np.save("tokens.npy", np.arange(5))
    inputs = {"Picture": "picture.npy", "P": "square.npy", "Q": "square.npy"}
    weights = (tiny_llama if path.stem == "llama" else tiny_gpt2)("model.safetensors")
    inputs |= {"Weights": weights, "Tokens": "tokens.npy", "Count": "3"}
    debugger = FirstLaunches()
    debugger.counts, launcher = Counter(), Launcher("reference", debugger)
    run_program(parse(text, str(path)), Interpreter(launcher, Ports(inputs.items())))
    assert debugger.counts and "\n".join(map(str, debugger.findings)) == ""
