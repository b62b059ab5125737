"""Translated work on whole arrays gives what the evaluator gives, down to layouts and marks."""

import random
import signal
import sys
import tracemalloc

import numpy as np
import pytest

import tilebasic as tb
from tests.command import output_of
from tests.emulator import emulated_gpu
from tests.host.test_translation import both_ways
from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.jit import body, tiles
from tilebasic.host.program import run_program
from tilebasic.repl.session import Session
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse
from tilebasic.values.core import HostArray

KERNELS = """
KERNEL Add(X(N), OUT Y(N), by)
  TILE X(4), Y(4)
  Y(BID) = X(BID) + CAST(by, TYPEOF(X))
END KERNEL
KERNEL Two(X(N), OUT Y(N), OUT Z(1) AS F64)
  TILE X(4), Y(4) : GRID TILES(X)
  Y(BID) = X(BID) : ATOMIC_ADD(Z[0], SUM(F64(X(BID))))
END KERNEL
"""
START = """
CONST Table = F64(ARANGE(4))
FUNCTION Slope(Y, t)
  RETURN -Y * 0.5 + t
END FUNCTION
FUNCTION Same(Y)
  RETURN Y
END FUNCTION
FUNCTION Own(Y, i)
  Z = Y : Z[0] = 1
  IF i = 6 THEN Z = Z + Z
  RETURN Z
END FUNCTION
FUNCTION Bumped(Y)
  Y[1] += 1
  RETURN Y[1]
END FUNCTION
FUNCTION Both(X, Y)
  RETURN Y, X * 2
END FUNCTION
FUNCTION Twice(X)
  RETURN Add(Add(X, 1), 1)
END FUNCTION
SUB Grow(Y, by)
  Y += by
END SUB
DIM F(4), D(4) AS F64, W(4) AS I32, Z(4) AS F64, M(4, 4) AS F64
F[_] = ARANGE(4) - 1.5 : D[_] = F / 3 : W[_] = ARANGE(4) - 1 : M[_] = COLUMN(D) + F
R = ARANGE(4) / 10 : L = ARANGE(4) : K = [1.5, -2, 0, 4] : H = F16(F) : N = COLUMN(D) * K
A = D : B = R : C = K : s = 0.5
"""
VECTORS = ["A", "A", "B", "B", "C", "C", "D", "D", "F", "R", "K", "Z", "W", "L", "Table"]
VECTORS += ["M[i MOD 4]", "N[_, 1]", "D[3 TO 0 STEP -1]", "TRANSPOSE(M)[2]", "[i, 2, s, 1]"]
SCALARS = ["2", "0.1", "i", "s", "(i - 5)", "F[1]", "D[2]", "R[3]", "W[3]", "1E300", "TRUE"]


class Writer(random.Random):
    def scalar(self, depth):
        if not depth or self.random() < 0.6:
            return self.choice(SCALARS)
        x, y = self.vector(depth - 1), self.vector(depth - 1)
        folds = (f"{name}({x})" for name in ("SUM", "MAX", "MIN", "MEAN", "ARGMAX"))
        others = (
            f"ANY({x} > {y})",
            f"(F64({x}) @ F64({y}))",
            f"Two({x})[1][0]",
            f"Add(Same({x})[TO i \\ 7], 1)[0]",
            f"Same({x})[1]",
        )
        return self.choice([*folds, *others, f"Bumped({self.choice('ABD')})"])

    def matrix(self, depth):
        x, y = self.vector(depth), self.vector(depth)
        return self.choice(["M", "TRANSPOSE(N)", f"(COLUMN({x}) * {y})", f"(M + {x})", "(M @ N)"])

    def vector(self, depth=2):
        if not depth or self.random() < 0.2:
            return self.choice(VECTORS) if self.random() < 0.99 else "H"
        x, y, n = self.vector(depth - 1), self.vector(depth - 1), self.scalar(depth - 1)
        y = n if self.random() < 0.4 else y
        x, y = (x, y) if self.random() < 0.7 else (y, x)
        z, op = self.vector(depth - 1), self.choice(["+", "-", "*", "+", "-", "*", "/", "MOD"])
        function = self.choice(["ABS", "SQR", "EXP", "LOG", "F32", "F64", "-", "CUMSUM", "FLOOR"])
        return self.choice(
            [
                *[f"({x} {op} {y})"] * 8,
                *[f"{function}({z})"] * 3,
                *(f"({z} ^ {self.choice('2345')})", f"{self.choice(['MIN', 'MAX'])}({x}, {y})"),
                f"WHERE({z} {self.choice(['<', '>=', '='])} {n}, {x}, {y})",
                f"WHERE(L > 1 AND NOT W = i, {n}, {z})",
                f"SUM({self.matrix(depth - 1)} ALONG {self.choice('01')})",
                *(f"({self.matrix(0)} @ F64({z}))", f"CLAMP({z}, -1, {n})", f"({z} * (L > 1))"),
                *(f"Slope({z}, {n})", f"Same({z})", f"Own({z}, i)", f"Add({z}, i)", f"Twice({z})"),
            ][: 99 if self.random() < 0.9 else 8]
        )

    def statement(self):
        x, name, other = self.vector(), *self.sample("ABC", 2)
        x = f"RESHAPE({x}, 4)" if "ALONG" in x else x
        return self.choice(
            [
                *[f"{name} = {x}"] * 6,
                *(f"{name} {self.choice('+-*')}= {x}", f"D += {x}", f"F -= {x}", f"F = {x}"),
                *(f"{name}, {other} = {other}, {name}", f"{name}, {other} = {x}, {name}"),
                *(f"{name}, {other} = Both({other}, {name})", f"{name}, s = {name}, s + 1"),
                *(f"{name}[1 TO 2] = ({x})[0 TO 1]", f"M[i MOD 4] = {x}", f"R[_] = {x}"),
                *(f"M[_, 1] += {x}", f"{name}[i \\ 2 TO] = {self.scalar(1)}", "W[TO 1] = i"),
                *(f"N = {self.matrix(1)}", f"s = {self.scalar(2)}", f"{name}[i MOD 4] = 1"),
                *(f"Add({x}, Z, s)", "Add(M[1], M[2], i)", f"Grow({name}, i)"),
                *(
                    "Add(D, Z, 1) : Z[1 TO] = s",
                    f"Add(D, Z, i) : {name}[_] = Z",
                    "Z[1 TO] = Z[TO 2]",
                ),
                f"IF MAX(ABS({x})) > 2 THEN {name} = {name} / 4",
            ]
        )

    def program(self):
        lines = "\n".join(self.statement() for _ in range(self.randint(2, 4)))
        return f"{KERNELS}{START}FOR i = 0 TO 7\n{lines}\nNEXT"


def state_after(text, device="reference"):
    try:
        variables = run_program(parse(text), Interpreter(Launcher(device)))
    except TileBasicError as error:
        return str(error)
    assert not any(
        x.storage is y.storage
        for x in variables.values()
        for y in variables.values()
        if x is not y and isinstance(x, HostArray) and isinstance(y, HostArray)
    )
    return {key: describe(value) for key, value in variables.items()}


def describe(x):
    if not isinstance(x, HostArray):
        return repr(x)
    exact = x.storage.exact and repr(x.storage.exact.read().tolist())
    marks = "some" if x.has_marks else x.storage.marks
    return x.name, x.temporary, x.dtype, x.strides, repr(x.numpy().tolist()), exact, marks


def check(seed, monkeypatch, device="reference"):
    text = Writer(seed).program()
    monkeypatch.setattr(tiles, "LARGE", 1 if seed % 2 else tiles.LARGE)
    monkeypatch.setattr(body, "LAPS_UNWATCHED", sys.maxsize)
    monkeypatch.setattr(body, "COST_IN_STEPS", 0)
    expected = state_after(text, device)
    monkeypatch.setattr(body, "LAPS_UNWATCHED", -1)
    assert state_after(text, device) == expected, text[text.index("FOR i") :]
    return expected


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, monkeypatch):
    check(seed, monkeypatch)


@pytest.mark.slow
def test_random_programs_whose_arrays_move(monkeypatch):
    for seed in range(100, 120):
        check(seed, monkeypatch, emulated_gpu("sm_80"))


@pytest.mark.slow
def test_more_random_programs(monkeypatch):
    results = [check(seed, monkeypatch) for seed in range(12, 100)]
    assert sum(isinstance(x, dict) for x in results) > 50


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("FOR i = 0 TO 9 : A = D[0 TO i \\ 2] + 1 : NEXT", "0 TO 4 along axis 0 of D"),
        ("FOR i = 0 TO 9 : A, C = C, A : s = A[i \\ 2] : NEXT", "4 along axis 0 of A"),
        ("FOR i = 0 TO 9 : A = D + D[i \\ 9 TO] : NEXT", "they do not broadcast"),
        ("FOR i = 0 TO 9 : Add(D, Z[i \\ 9 TO], 1) : NEXT", "Add(D, Z"),
        ("FOR i = 0 TO 9 : Add(D, Z[i \\ 9 TO], 1) OVER 1 : NEXT", "error"),
        ("FOR i = 9 TO 0 STEP -1 : L = L \\ i : NEXT", "Division by zero"),
        ("FOR i = 0 TO 9 : W = W * 1 + i * 250000000 : NEXT", "does not fit in I32"),
        ("FOR i = 0 TO 9 : A = A + 1 : IF i = 8 THEN VIEW A = D\nNEXT", "cannot be assigned"),
        ("FOR i = 0 TO 9 : s = MAX(D[i \\ 2 TO]) : NEXT", "MAX of no elements"),
        ("FOR i = 0 TO 9 : Grow(D, 1) : IF i = 8 THEN Grow(D + 1, 1)\nNEXT", "would be lost"),
        ("FOR i = 0 TO 9 : Z = Slope(D[i \\ 9 TO] * 2, D) : NEXT", "Y * 0.5 + t"),
    ],
)
def test_errors(lines, expected, monkeypatch):
    assert expected in both_ways(KERNELS + START + lines, monkeypatch).err


def test_elements_follow_a_swap():
    text = "DIM A(1), B(1) : FOR i = 1 TO 1001 : A[0] += 1 : A, B = B, A : NEXT : PRINT A[0]; B[0]"
    assert output_of(text) == "500501\n"


def test_a_rescaling_is_followed_to_the_last_tile(monkeypatch):
    text = """X = F64(ARANGE(30)) : TILE X(4) : acc = F64(ARANGE(4))
    FOR i = 0 TO 7
      fade = 1 + X[i] / 64 : old = acc * fade : acc = old + X(i)
    NEXT
    PRINT acc"""
    acc, x = np.arange(4.0), np.arange(32.0) * (np.arange(32) < 30)
    for i in range(8):
        acc = acc * (1 + i / 64) + x[4 * i : 4 * i + 4]
    np.testing.assert_allclose(np.array(both_ways(text, monkeypatch).out.split(), float), acc)


@pytest.mark.parametrize(
    "loop",
    [
        "Add(A, C, i * s) : A, C = C, A",
        "A = Add(A, 1) : A, C = Two(A) : B = A",
        "Add(M[i MOD 2], M[2, _], 1) : A = Twice(A)",
        "C = Slope(A + s * A, i) : A += C / 1E9 : IF MAX(ABS(C)) < 0 THEN EXIT FOR",
        "Z[_] = 0 : Z[1 TO 2] = (D[TO 1] + D[2 TO]) / 2 : s = Two(Z)[1][0] + D @ Z",
        "N = WHERE(COLUMN(W) > 0, M / COLUMN(W), N) : R = SIN(R) * 0.5",
    ],
)
def test_a_hot_loop_leaves_the_evaluator(loop, monkeypatch):
    steps, evaluate = [], Interpreter.evaluate
    monkeypatch.setattr(Interpreter, "evaluate", lambda e, x: steps.append(1) or evaluate(e, x))
    counts = []
    for laps in (200, 300):
        steps.clear()
        text = f"{KERNELS}{START}FOR i = 1 TO {laps}\n{loop}\nNEXT"
        run_program(parse(text), Interpreter(Launcher("cpu")))
        counts.append(len(steps))
    assert counts[1] <= counts[0]


def test_fills_and_copies_stay_on_the_device(monkeypatch):
    gpu, downloads = emulated_gpu("sm_80"), []
    download = gpu.memory.download
    monkeypatch.setattr(gpu.memory, "download", lambda *a: downloads.append(1) or download(*a))
    loop = "FOR i = 1 TO 40 : Add(A, C, 1) : C[TO 1] = i : A[_] = C : B = A : NEXT"
    text = f"{KERNELS}DIM A(4), C(4) : Add(A, A, 0) : {loop}"
    variables = run_program(parse(text), Interpreter(Launcher(gpu)))
    assert not downloads and variables["B"].numpy().tolist() == [40] * 4


def test_a_long_expression_needs_few_arrays():
    source = """FUNCTION Steps(X)
      Y = X
      FOR i = 1 TO 40 : Y = ((Y + X) * 0.5 - X * X + ABS(X)) / 2 + X : NEXT
      RETURN Y
    END FUNCTION"""
    steps, x = tb.compile(source, device="cpu").Steps, np.ones(1 << 17)
    steps(x)
    tracemalloc.start()
    try:
        np.testing.assert_allclose(steps(x), 5 / 3)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4.5 * x.nbytes


def test_ctrl_c_stops_a_loop_of_launches_and_keeps_its_arrays():
    session = Session("cpu")
    session.submit(KERNELS.strip().split("END KERNEL")[0] + "END KERNEL")
    session.submit("DIM A(4) AS F64 : n = 0 : FOR i = 1 TO 3 : A = Add(A, 0) : NEXT")
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        session.submit("WHILE TRUE : A = Add(A, 1) : n += 1 : WEND")
    signal.signal(signal.SIGVTALRM, usual)
    variables = session.workspace.module.frame.variables
    assert variables["N"] > 200 and variables["A"].numpy()[3] - variables["N"] in (0, 1)


def test_a_tool_sees_every_launch_of_a_translated_loop():
    source = """SUB Twice(A)
      Add(A, A, 1) : Add(A, A, 1)
    END SUB
    FUNCTION Steps(X)
      A = X : B = X
      FOR t = 1 TO 100 : Add(A, B, 1) : A, B = B, A : Twice(A) : NEXT
      RETURN A
    END FUNCTION"""
    steps = tb.compile(KERNELS + source, device="cpu").Steps
    assert steps(np.zeros(4)).tolist() == [300] * 4
    report = steps.trace(np.zeros(4))
    assert report.launch_count == 300 and report.value.tolist() == [300] * 4
