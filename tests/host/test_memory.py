"""Elementwise work on a host array needs little memory beyond its result."""

import math
import tracemalloc

import numpy as np
import pytest

from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import load
from tilebasic.runtime.launcher import Launcher
from tilebasic.semantics import pieces
from tilebasic.syntax.parser import parse

COUNT = 100_000
START = f"X = RANDN({COUNT}) * 9 : D = F64(X) : J = I32(ARANGE({COUNT})) : M = RESHAPE(X, 100, -1)"


def run(expression):
    """Its value, and its peak memory in sizes of X."""
    start, program = parse(START), parse(f"result = {expression}")
    frame, interpreter = load(start).frame, Interpreter(Launcher("reference"))
    interpreter.run(start.body, frame)
    tracemalloc.start()
    interpreter.run(program.body, frame)
    peak = tracemalloc.get_traced_memory()[1] / (4 * COUNT)
    tracemalloc.stop()
    return frame.variables, peak


@pytest.mark.parametrize(
    "expression", ["ERF(X)", "RANDOM(7, J)", "CLOSE(X, X)", "I32(X)", "BF16(D)", "J < X"]
)
def test_peak(expression, monkeypatch):
    np.dtype(pytest.importorskip("ml_dtypes").bfloat16)  # so that its import is not counted
    monkeypatch.setattr(pieces, "_PIECE", 4096)  # as small beside X as it is beside large arrays
    assert run(expression)[1] <= 3


@pytest.mark.parametrize("expression", ["J ^ E", "E ^ E"])
def test_peak_of_integer_powers(expression):
    """E, and three more arrays of I64, each of which is twice X."""
    assert run(f"J MOD 4 : E = result : result = {expression}")[1] <= 9


def test_pieces_keep_their_places():
    variables, _ = run(
        "(ERF(TRANSPOSE(M)), I8(M[_, 999 TO 0 STEP -1] * 9), RANDOM(COLUMN(ARANGE(2)), J), "
        "RANDOM(1, 99999), CLOSE(X, X + (J = 99999)), CLOSE(X, D))"
    )
    m = variables["M"].numpy()
    erf, cast, drawn, last, *closeness = variables["RESULT"]
    assert (erf.numpy() == np.vectorize(math.erf)(m.T).astype(np.float32)).all()
    assert (cast.numpy() == np.trunc(np.clip(m[:, ::-1] * 9, -128, 127))).all()
    assert drawn.numpy()[1, -1] == last != drawn.numpy()[0, -1]
    assert closeness == [False, True]
