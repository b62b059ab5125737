"""A FUNCTION's launches are repeated only when interpreting it would give the same."""

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.command import tilebasic
from tests.kernels.helpers import assert_equal, floats
from tests.runtime.separate import Separate
from tilebasic.host.interpreter import Interpreter
from tilebasic.repl.session import Session
from tilebasic.runtime.launcher import Launcher

SOURCE = """
KERNEL Shift(X(), OUT Y LIKE X, by = 1)
  GRID 1
  TILE X(16), Y(16)
  Y(0) = 0
  Y(0) = X(0) + by
END KERNEL

KERNEL Tally(X(), OUT Total(2))
  GRID 1
  TILE X(16)
  Total[1] += SUM(X(0))
END KERNEL

FUNCTION Chain(X, by)
  DIM Sums(2)
  Tally(X[1], Sums)
  RETURN Shift(Shift(Sums, by), by), Shift(TRANSPOSE(X), by), SIZE(X)
END FUNCTION

SUB Into(X, Y)
  Shift(X, Y)
END SUB

FUNCTION Peeking(X)
  RETURN Shift(X, X[0])
END FUNCTION

FUNCTION PeekingLater(X)
  T = Tally(X)
  RETURN Shift(X, T[1])
END FUNCTION

FUNCTION Poking(X)
  Y = Shift(X)
  Y[0] = 50
  RETURN Y
END FUNCTION

FUNCTION Noisy(X, F)
  RETURN Shift(X, F())
END FUNCTION

FUNCTION Dice()
  RETURN RND
END FUNCTION

FUNCTION Talking(X)
  Greet()
  RETURN Shift(X)
END FUNCTION

SUB Greet()
  PRINT "hello"
END SUB
"""


@pytest.fixture
def kernels():
    return tb.compile(SOURCE, "reference")


@pytest.fixture
def interpreted(monkeypatch):
    """The calls that the interpreter makes, for real or as a dry run."""
    calls, call = [], Interpreter.call_from_python
    monkeypatch.setattr(Interpreter, "call_from_python", lambda *a: calls.append(a) or call(*a))
    return calls


def interpreted_launches(monkeypatch):
    """A dry run's do not count."""
    calls, call = [], Launcher.call

    def counted(launcher, *rest):
        calls.extend([rest] * (not launcher.observers))
        return call(launcher, *rest)

    monkeypatch.setattr(Launcher, "call", counted)
    return calls


def tensor(*numbers):
    return torch.tensor(numbers, dtype=torch.float32)


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.detach])
def test_new_elements_addresses_and_numbers(kernels, interpreted, convert):
    for start, by in [(0, 1), (10, 1), (20, 1), (0, 2), (10, 2)]:
        x = convert(tensor([0, 1, 2], [3, 4, 5]) + start)
        sums, turned, size = kernels.Chain(x, by)
        assert (sums.tolist(), size) == ([2 * by, 12 + 3 * start + 2 * by], 6)
        assert (type(turned), turned.tolist()) == (type(x), (x.T + by).tolist())
    assert len(interpreted) == 1


def test_overlap_is_seen_at_every_call(kernels, interpreted):
    for start in (8, 0, 4, 12, 0, 4):
        memory = tensor(*range(20))
        expected = memory.clone()
        expected[start : start + 8] = 0
        expected[start : start + 8] = expected[:8] + 1
        kernels.Into(memory[:8], memory[start : start + 8])
        assert memory.tolist() == expected.tolist()
    assert len(interpreted) == 3


def test_what_depends_on_more_than_layouts_is_interpreted_each_time(kernels, capsys):
    for n in (1, 2):
        assert kernels.Peeking(tensor(n, 5)).tolist() == [2 * n, 5 + n]
        assert kernels.PeekingLater(tensor(n, 5)).tolist() == [2 * n + 5, n + 10]
        assert kernels.Poking(tensor(n, 5)).tolist() == [50, 6]
        kernels.Talking(tensor(n))
    assert capsys.readouterr().out == "hello\nhello\n"
    zero = np.zeros(1)
    assert kernels.Noisy(zero, kernels.Dice) != kernels.Noisy(zero, kernels.Dice)


@pytest.mark.parametrize("device", ["reference", Separate()], ids=["shared", "own"])
def test_a_program_repeats_the_librarys_launches(device, tmp_path, monkeypatch):
    path = tmp_path / "program.tbas"
    path.write_text("""
        INPUT X(), W()
        DIM History(6, 2, 4)
        FOR i = 0 TO 5
          W[0, 0] = i
          Y = Linear(X, W, W[1], Relu)
          History[i] = Y
          X = Softmax(Y)
        NEXT
    """)
    calls = interpreted_launches(monkeypatch)
    x, w = floats(2, 4), floats(4, 4)
    history = tb.run(path, device, {"X": x.copy(), "W": w.copy()})["History"]
    for i in range(6):
        w[0, 0] = i
        y = np.maximum(x @ w + w[1], 0)
        assert_equal(history[i], y, rtol=1e-4, atol=1e-5)
        x = np.exp(y) / np.exp(y).sum(1, keepdims=True)
    assert len(calls) <= 4


def run_counting_launches(lines, tmp_path, monkeypatch):
    """The program's A, and how many of its launches were interpreted."""
    path = tmp_path / "program.tbas"
    path.write_text(f"{SOURCE}\nDIM A(2), B(2)\n{lines}")
    calls = interpreted_launches(monkeypatch)
    return tb.run(path, "reference")["A"].tolist(), len(calls)


@pytest.mark.parametrize(
    ("body", "by", "total", "count"),
    [
        ("Shift(A, B, by) : Shift(B, A)", "2", 30, 4),
        ("Shift(A, B, by) : Shift(B, A)", "i", 65, 4),
        ("Shift(A, B, by) : Shift(B, A, B[0])", "1", 2046, 20),
        ("Shift(A, B, by) : A[_] = B", "1", 10, 2),
        ("Shift(A, B, by) : A[_] = B + 0", "1", 10, 10),
        ("Shift(Shift(A), A) : IF by < 0 THEN PRINT Late", "1", 20, 20),
    ],
)
def test_a_programs_own_sub_is_repeated_when_it_can_be(
    body, by, total, count, tmp_path, monkeypatch
):
    lines = f"""
        SUB Advance(A, B, by)
          {body}
        END SUB
        FOR i = 1 TO 10 : Advance(A, B, {by}) : NEXT
        CONST Late = i
    """
    outcome = run_counting_launches(lines, tmp_path, monkeypatch)
    assert outcome == ([total, total], count)


@pytest.mark.parametrize(
    ("body", "check"),
    [
        ("Y = Shift(X) : TILE Y(2) : RETURN Y", "VIEW Z = F(A, 1) : ASSERT SIZE(Z(0)) = 2"),
        ("Y = Shift(X) : PAD Y = 7 : RETURN Y", "ASSERT F(A, 1)[5] = 7"),
        ("Shift(X, X) : RETURN x0", "ASSERT F64(F(A, I32(1) * 0.1)) = 0.1"),
        (
            "Shift(X, X) : RETURN x0 / 3",
            "ASSERT F64(F(A, F32(0.5))) <> 1 / 6 AND F64(F(A, I32(1) * 0.5)) = 1 / 6",
        ),
    ],
)
def test_a_repeated_call_keeps_tiles_padding_and_unrounded_bits(body, check, tmp_path, monkeypatch):
    lines = f"FUNCTION F(X, x0)\n{body}\nEND FUNCTION\nFOR i = 1 TO 4 : {check} : NEXT"
    assert run_counting_launches(lines, tmp_path, monkeypatch)[1] >= 4


def test_a_repeated_sub_follows_a_redefinition_at_the_prompt():
    define = "KERNEL Bump(OUT X(1))\nGRID 1\nX[0] += {}\nEND KERNEL\n".format
    loop = "FOR i = 1 TO 6 : Advance(A) : NEXT\n"
    typed = f"DIM A(1)\n{define(1)}SUB Advance(X)\nBump(X)\nEND SUB\n{loop}{define(10)}{loop}"
    assert tilebasic("--device", "reference", stdin=f"{typed}PRINT A[0]\n").out.endswith("66\n")


@pytest.mark.parametrize(
    ("change", "total"),
    [
        ("CONST Outer = 2", 36),
        ("CONST Inner = 3", 48),
        ("FUNCTION Passed(x)\nRETURN 2 * x\nEND FUNCTION", 36),
        ("x = 1", 24),
    ],
)
def test_a_plan_outlasts_a_run_but_not_a_change_of_what_it_uses(change, total, monkeypatch):
    session, loop = Session("reference"), "FOR i = 1 TO 12 : Advance(A, Passed) : NEXT"
    session.submit("""CONST Outer = 1 : CONST Inner = 1
        KERNEL Bump(OUT X(1), by, CONST F)
          GRID 1 : X[0] += F(by * Inner)
        END KERNEL
        FUNCTION Passed(x)
          RETURN x
        END FUNCTION
        SUB Advance(X, F)
          Bump(X, Outer, F)
        END SUB
        DIM A(1)""")
    session.submit(loop)
    session.submit(change)
    calls = interpreted_launches(monkeypatch)
    session.submit(f"{loop} : ASSERT A[0] = {total}")
    assert len(calls) == (total != 24)
