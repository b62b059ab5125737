"""EXPLAIN on the cpu device, TIME of a host expression, and TRACE of a halo."""

import re

import numpy as np
import pytest

import tilebasic as tb
from tests.inspection.helpers import error, kernel, output

X = np.ones((40, 96), np.float32)
TILED = "TILE X(8, 32), Y(8, 32) : i = BID(0) : j = BID(1)"
COLUMNS = "j * 32 + ARANGE(32)"


@pytest.mark.parametrize(
    ("first", "line", "said", "unsaid"),
    [
        (
            TILED + ' : PAD X = "wrap"',
            "Y(i, j) = SHIFTED(X(i, j), 1, 1)",
            "read in place",
            "gathered",
        ),
        (
            TILED + " : PAD X = 0 : v = 0",
            "FOR d = 0 TO N \\ 9 : v += SHIFTED(X(i, j), 0, d) : NEXT : Y(i, j) = v",
            "stay in registers",
            "no copy or test",
        ),
        (
            TILED,
            "v = X(i, j) - SHIFTED(X(i, j), 1, 0) : Y(i, j) = v : PRINT MAX(v)",
            "folds it, with 1 write",
            "scratch",
        ),
        (TILED, "Y(i, j) = X(i, j) / MAX(X(i, j))", "overhangs is copied", "run as one"),
        (TILED, f"Y(i, j) = X[i, INT(X(i, j)) + {COLUMNS}]", "checked in every lane", "X is scatt"),
        (TILED, "Y(i, j) = X[i, INT(X(i, j)) MOD N]", "X is gathered", "checked"),
        (TILED, "Y(i, j) = F32(SIN(F64(X(i, j))))", "vectorised", "one lane"),
        (
            "GRID M",
            "FOR j = 1 TO N - 1 : Y[BID, j] = X[BID, j - 1] + 1 : NEXT",
            "vectorised, ",
            "not v",
        ),
        (
            "GRID M",
            "FOR j = 1 TO N - 1 : Y[BID, j] = Y[BID, j - 1] * 3 : NEXT",
            "not vectorised",
            "every",
        ),
        (
            "GRID M",
            "FOR j = 0 TO N - 1 : Y[BID, j] = X[0, INT(X[0, j])] : NEXT",
            "every iteration",
            "at a time",
        ),
    ],
)
def test_each_line_says_what_became_of_it(first, line, said, unsaid):
    program = tb.compile(kernel("X(M, N), OUT Y(M, N)", f"{first}\n{line}"), device="cpu")
    (launch,) = program.K.explain(X).launches
    decisions = "\n".join(launch.lines[2].decisions)
    assert launch.arch == "cpu" and said in decisions and unsaid not in decisions


def test_a_stencil_on_a_transposed_array_is_told_the_cause():
    body = f'{TILED} : PAD X = "wrap"\nY(i, j) = SHIFTED(X(i, j), 1, 1)'
    (launch,) = tb.compile(kernel("X(M, N), OUT Y(M, N)", body), "cpu").K.explain(X.T).launches
    assert "the stride of its last axis is not 1" in " ".join(launch.lines[2].decisions)


def test_a_gpu_is_explained_on_request(tmp_path):
    text = kernel("X(N), OUT Y(N)", "TILE X(100), Y(100)\nv = X(BID) : Y(BID) = v")
    text += "A = ONES(400)[TO STEP 2]\nEXPLAIN K(ONES(400)[TO STEP 2])\nEXPLAIN GPU K(A)"
    cpu, gpu = output(tmp_path, text, "--device", "cpu").split("K, compiled for sm_")
    assert "X is copied an element at a time" in cpu and "held as" not in cpu
    assert "held as 128" in gpu and "warps" in gpu


def test_time_takes_an_expression_and_repeats_no_effect(tmp_path):
    text = """FUNCTION Say(x)\nPRINT "said"\nRETURN x\nEND FUNCTION
    A = ONES(9, 9)\nTIME (A + 1) @ A\nTIME Say(1)\nTIME Say(1) + 1 LET t = seconds\nPRINT t > 0"""
    shown = re.sub(r"time +\S+ \S+,", "time", output(tmp_path, text))
    lines = [re.sub(r"\d+ runs", "n runs", line.strip()) for line in shown.splitlines()]
    assert lines[:2] == ["(A + 1) @ A on the host", "time the median of n runs"]
    assert lines[2:] == ["said", "Say(1) on the host", "time in one run", "said", "TRUE"]
    assert "the median of" in output(tmp_path, "TIME Relu(ONES(3)) + 1")
    assert "no figure called bytes" in error(tmp_path, "TIME 1 + 1 LET bytes")


def test_f64_is_rated_against_its_own_peak():
    twice = tb.compile(kernel("X(N), OUT Y(N)", "TILE X(8), Y(8)\nY(BID) = 2 * X(BID)"), "cpu").K
    assert "F64" in twice.time(np.ones(8)).launches[0].compute_limit.name


def test_trace_marks_the_halo(tmp_path):
    body = "TILE X(4) PAD 0, Y(4)\nY(BID) = SHIFTED(X(BID), -1) + SHIFTED(X(BID), 1)"
    shown = output(tmp_path, kernel("X(N), OUT Y(N)", body) + "TRACE K(ONES(16))")
    assert re.search(r"reads X\(1\) and a halo +writes Y\(1\)\nh r h \. ", shown)


def test_a_ragged_tile_that_wraps_has_a_halo(tmp_path):
    body = 'TILE X(8) PAD "wrap", Y(8)\nY(BID) = SHIFTED(X(BID), -1) + X(BID) + SHIFTED(X(BID), 1)'
    shown = output(tmp_path, kernel("X(N), OUT Y(N)", body) + "TRACE K(ONES(28))")
    assert re.search(r"reads X\(3\) and a halo +writes Y\(3\)\nh \. h r ", shown)
