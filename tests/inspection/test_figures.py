"""TIME's and TRACE's figures as values, and the pictures of a warp's accesses."""

import numpy as np
import pytest

from tests.inspection.helpers import call_of, error, kernel, output
from tilebasic.inspection.trace.report import trace

TWICE = kernel("X(N), OUT Y(N)", "TILE X(4), Y(4)\nY(BID) = 2 * X(BID)")


def threads(body, count=32):
    return "THREAD " + kernel("X(N), OUT Y(N)", f"GRID 1 : THREADS {count}\n{body}")


def issue(body, count=32):
    return trace(call_of(threads(body, count), np.ones(2048, np.float32)))[0].issue


def test_a_function_gives_totals_over_every_launch(tmp_path):
    text = f"""{TWICE}
FUNCTION Thrice(X)
  RETURN K(K(K(X)))
END FUNCTION
FUNCTION Cost(n)
  TRACE Thrice(ONES(n)) LET moved = BYTES
  RETURN moved
END FUNCTION
DIM T(2) : total = 0
TRACE Thrice(ONES(10)) LET read, T[1] = written, blocks, launches
PRINT read; " "; T[1]; " "; blocks; " "; launches
TIME Thrice(ONES(10)) LET bytes, operations, seconds, launches
PRINT bytes; " "; operations; " "; seconds > 0; " "; launches
FOR n = 1 TO 40 : total += Cost(1) : NEXT : PRINT total
"""
    assert output(tmp_path, text) == "120 120 9 3\n240 30 TRUE 3\n960\n"


def test_programs_keep_the_new_words_as_names(tmp_path):
    (tmp_path / "own.tbas").write_text('SUB Plot(x = 1)\nPRINT "own"; x\nEND SUB\n')
    text = f"""IMPORT "own.tbas"
{TWICE}Plot(2) : Plot (3) : CALL Plot
bytes = 7 : banks = ARANGE(2) : bars = 3 : TRACE K(ONES(1)) LET moved = bytes
PRINT bytes; moved; banks(1); bars : SHOW banks
"""
    assert output(tmp_path, text).startswith("own2\nown3\nown1\n7813\nbanks: 2 I64")
    assert output(tmp_path, "plot = ARANGE(2) : plot[0] = 5 : PRINT plot") == "5  1\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("TIME K(X) LET second", "did you mean seconds?"),
        ("TRACE K(X) LET t = zzz", "its figures are bytes, read"),
        ("DEBUG K(X) LET bytes", "only TIME and TRACE"),
        ("TIME K(X) LET X[0]", "needs a figure's name"),
        ("CONST c = 1 : TRACE K(X) LET c = bytes", "constant"),
        ("SHOW BANKS K(X)", "THREAD KERNEL"),
        ("SHOW WARPS K(X)", "BANKS or SECTORS"),
    ],
)
def test_mistakes(tmp_path, line, words):
    assert words in error(tmp_path, f"{TWICE}X = ONES(3)\n{line}")


def test_a_warp_pays_for_each_side_that_any_of_its_threads_takes():
    body = (
        "v = X[TID]\nIF TID \\ {} MOD 2 = 0 THEN v = SIN(SIN(v)) ELSE v = COS(COS(v))\nY[TID] = v"
    )
    split, whole = issue(body.format(16), 64), issue(body.format(32), 64)
    assert split.issued - whole.issued == 2 * 2
    assert split.executed == whole.executed == 32 * whole.issued


@pytest.mark.parametrize(
    "load",
    [
        "v = X[TID]",
        "IF TID < 16 THEN v = X[TID] ELSE v = 1",
        "v = 1 : FOR i = 1 TO N \\ 2048 : v = X[TID] : NEXT",
        "v = 1 : i = 0 : WHILE i < 1 : v = X[TID] : i += 1 : WEND",
    ],
)
def test_a_load_stalls_only_its_first_use(load):
    work = "w = F32(TID) : FOR k = 1 TO 120 : w = SIN(w) : NEXT"
    early = issue(f"{load}\n{work}\nY[TID] = v + w").cycles
    late = issue(f"{work}\n{load}\nY[TID] = v + w").cycles
    assert 380 <= late - early < 400


@pytest.mark.parametrize(
    ("count", "floats", "warps"),
    [(32, 1, 32), (64, 1, 64), (33, 1, 64), (768, 1, 48), (128, 8192, 24), (256, 58112, 8)],
)
def test_occupancy(count, floats, warps):
    assert issue(f"SHARED S({floats})\nIF TID = 0 THEN S[0] = 1", count).resident == warps


def test_banks_and_sectors_of_the_costliest_warp(tmp_path):
    body = "SHARED S(99) : w = TID \\ 32\n"
    body += "IF TID MOD 32 < 4 THEN Y[w * TID * 4] = S[TID \\ 2 * w MOD 2 * 32]"
    text = f"""{threads(body, 64)}DIM Y(200)
SHOW BANKS K(ONES(200), Y) : SHOW SECTORS K(ONES(200), Y) : PRINT ALL(Y = 0)
SHOW BANKS K(ONES(200)) TO "{tmp_path}/a.png"
"""
    shown = output(tmp_path, text)
    assert "2 passes, in warp 1 of block 0\nthread 32 33 34 35\n  bank  0  0  0  0\n" in shown
    assert "  pass  1  1  2  2\n" in shown
    assert shown.endswith("thread 32 33 34 35\nsector 16 16 17 17\nTRUE\n")
    assert (tmp_path / "a.png").stat().st_size
