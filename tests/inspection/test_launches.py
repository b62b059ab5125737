"""The statements, on a FUNCTION or a SUB that launches again and again."""

import sys

import numpy as np
import pytest

from tests.inspection.helpers import call_of, error, kernel, output
from tilebasic.inspection import forecast
from tilebasic.inspection.trace.report import trace

LOOP = """\
KERNEL Bump(OUT X(N), amount)
  CHOOSE T FROM 4, 8
  TILE X(T)
  X(BID) += amount
END KERNEL
SUB Climb(X)
  WHILE X[0] < 50 : Bump(X, X[0] + 1) : WEND
  Bump(X[0 TO 2], 1)
END SUB
DIM X(8)
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr("tilebasic.inspection.timing.rehearsal.PATIENCE", 0.01)
    monkeypatch.setattr("tilebasic.runtime.tuning.cache_folder", lambda: tmp_path)


@pytest.mark.parametrize(
    ("word", "heading", "ending"),
    [
        (
            "DEBUG",
            "no findings",
            "All 7 launches were checked, and each finding is shown once.\n64",
        ),
        ("TRACE", "All blocks together", "5 more launches with the same kernels and shapes.\n64"),
        ("EXPLAIN IR", "; line 4:", "5 more launches with the same kernels and shapes.\n0"),
        ("TIME", "Bump on reference", "s\n0"),
        ("TUNE", "fastest", ".\n0"),
    ],
)
def test_a_launch_that_repeats_is_shown_once_and_still_runs(tmp_path, word, heading, ending):
    out = output(tmp_path, f"{LOOP}{word} Climb(X)\nPRINT X[0]")
    assert out.count(heading) == 2 and out.endswith(f"{ending}\n")


def test_debug_checks_the_repeats_too(tmp_path):
    source = kernel("OUT Y(2), gap", "GRID 2\nY[BID * gap] = 1")
    out = output(
        tmp_path, source + "SUB S(Y)\nK(Y, 1) : K(Y, 0) : K(Y, 0)\nEND SUB\nDEBUG S(ONES(2))"
    )
    assert out.count("race between blocks") == 1


def test_explain_runs_a_function_only_if_it_needs_the_results(tmp_path):
    source = kernel("OUT Y(1), ok", "GRID 1\nASSERT ok : Y[0] = 7")
    wrapper = "SUB S()\nY = K({})\n{}\nEND SUB\nEXPLAIN IR S()"
    assert "; line 3:" in output(tmp_path, source + wrapper.format(0, ""))
    output(tmp_path, source + wrapper.format(1, f'SAVEARRAY("{tmp_path / "y.npy"}", Y)'))
    assert np.load(tmp_path / "y.npy") == [7]


def test_explain_goes_on_past_a_launch_that_fails(tmp_path):
    source = kernel("X(N), OUT Y(N)", "GRID 1\nASSERT BID = 1")
    wrapper = "SUB S()\nK(RAND(2)) : K(RAND(3))\nEND SUB\nEXPLAIN IR S() : PRINT 7"
    out = output(tmp_path, source + wrapper)
    assert (out.count("; line 3:"), out.count("launch fails"), out[-2:]) == (2, 1, "7\n")


def test_a_wrong_file_name_is_refused_before_anything_runs(tmp_path):
    source = kernel("", "GRID 1\nASSERT BID = 1")
    assert "must end in .png" in error(tmp_path, source + 'TRACE K() TO "k.jpg"')


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_once_of_a_long_wait(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(forecast, "SAMPLE", 0)
    monkeypatch.setattr(forecast, "WORTH_SAYING", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    trace(call_of(kernel("", "GRID 9")))
    assert capsys.readouterr().err.count("These 9 blocks will take") == is_terminal
