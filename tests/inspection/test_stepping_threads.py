"""ENTER of a thread kernel."""

import numpy as np
import pytest

from tests.inspection.helpers import call_of, kernel, typed, value
from tilebasic.errors import TileBasicError
from tilebasic.inspection.enter.stepper import Stepper

TID = np.arange(8)


def paused(body, threads="8"):
    """The body starts on line 3."""
    lines = f"GRID 1 : THREADS {threads}\n{body}"
    return Stepper(call_of("THREAD " + kernel("OUT Y(8) AS I64", lines)))


def result(stepper):
    stepper.finish()
    return value(stepper, "Y").tolist()


PATHS = {
    "branches": (
        "IF TID < 2 THEN\nv = 1\nELSEIF TID MOD 2 THEN\nv = TID\nELSE\nv = -1\nEND IF\nY[TID] = v",
        [1, 1, -1, 3, -1, 5, -1, 7],
    ),
    "types that differ": (
        "v = I8(1) : IF TID > 3 THEN v = 0.5\nY[TID] = INT(4 * v)",
        [4] * 4 + [2] * 4,
    ),
    "trips that differ": (
        "v = 0\nFOR i = 1 TO TID : v += i : NEXT\nY[TID] = 100 * v + i",
        100 * TID.cumsum() + TID + 1,
    ),
    "an exit from two loops": (
        "n = 0\nWHILE TRUE : FOR i = 1 TO 3 : n += 1\nIF n > TID THEN EXIT WHILE\nNEXT : WEND\n"
        "Y[TID] = 10 * n + i",
        10 * (TID + 1) + TID % 3 + 1,
    ),
    "a tuple, and an iteration that some skip": (
        "t = (0, 1)\nFOR i = 0 TO 3\nIF i = TID THEN CONTINUE FOR\n"
        "t = (t[0] + i, t[1] * 2)\nNEXT\nY[TID] = t[0] + t[1]",
        [14, 13, 12, 11, 22, 22, 22, 22],
    ),
    "an exit from the kernel": ("IF TID > 5 THEN EXIT KERNEL\nY[TID] = 1", TID <= 5),
    "shared memory": (
        "SHARED S(8) AS I64\nS[TID] = TID : SYNC\nY[TID] = S[7 - TID] + SHUFFLE(TID, TID XOR 1)",
        7 - TID + (TID ^ 1),
    ),
    "arrays declared in a loop": (
        "v = 0\nFOR i = 1 TO 2 : SHARED S(8) AS I64 : DIM R(1) AS I64 : v += 0.5\n"
        "IF i = 1 THEN S[TID] = TID\n"
        "R[0] += 5 : Y[TID] = S[TID] + R[0] : NEXT",
        TID + 5,
    ),
    "a view and a bound that outlive many lines": (
        "VIEW W = Y[TID TO TID] : v = 0\nFOR i = 1 TO 60 + TID : v += TID * 2 : NEXT\nW[0] = v",
        (60 + TID) * TID * 2,
    ),
}


@pytest.mark.parametrize(("body", "expected"), PATHS.values(), ids=PATHS)
def test_threads_part_and_meet(body, expected):
    assert result(paused(body)) == list(expected)


def test_what_is_typed_in_a_branch_holds_for_its_threads_alone(capsys):
    stepper = paused("v = 1\nIF TID(1) = 1 THEN\nv += 1\nEND IF\nY[TID] = v", "4, 2")
    stepper.step(3)
    assert capsys.readouterr().out.endswith("next  5  v += 1\n         only for threads 4 to 7\n")
    typed(stepper, "v = 10 * TID(0) : IF TID = 6 THEN PRINT v")
    assert capsys.readouterr().out.endswith("0:   .   .   .   .   0  10  20  30\n20\n")
    assert result(stepper) == [1, 1, 1, 1, 1, 11, 21, 31]


def test_a_variable_that_only_some_threads_have():
    stepper = paused("IF TID < 3 THEN v = 7\nY[TID] = v")
    with pytest.raises(TileBasicError, match="v has no value, for thread 3"):
        stepper.finish()
    assert value(stepper, "v").is_held.tolist() == list(TID < 3)


def test_a_sync_that_some_threads_miss():
    with pytest.raises(TileBasicError, match=r"main.tbas:3:.*only 3 of the block's 8 threads"):
        paused("IF TID < 3 THEN SYNC").finish()


def test_shared_and_own_arrays_can_be_looked_at():
    stepper = paused("SHARED S(2, 4) : DIM R(2)\nS[TID \\ 4, TID MOD 4] = TID : R[1] = TID")
    stepper.finish()
    assert value(stepper, "S[1]").tolist() == [4, 5, 6, 7]
    assert value(stepper, "R").tolist() == [[0, tid] for tid in TID]
