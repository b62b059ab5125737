import numpy as np
import pytest

from tests.inspection.helpers import call_of, kernel
from tilebasic.inspection.debug.report import debug

PARAMETERS = "OUT Y(L), OUT Counter(2) AS I32"


def findings(body, shuffle=None):
    call = call_of(kernel(PARAMETERS, f"GRID 4\n{body}"), np.zeros(4, np.float32))
    found = debug(call, shuffle).findings
    return [finding for finding in found if finding.kind != "unwritten"]


RACES = {
    "two writers": "Y[0] = BID",
    "two writers of one value": "Y[0] = 1",
    "an update": "Y[0] += 1",
    "reads an earlier block's": "Y[BID] = Y[MAX(BID - 1, 0)]",
    "reads a later block's": "Y[BID] = Y[MIN(BID + 1, 3)]",
    "the writer is the last to read": "x = Y[0]\nIF BID = 3 THEN Y[0] = x + 1",
    "tiles that overlap": "PAD Y = 0\nY[BID TO BID + 1] = BID",
    "a scatter": "Y[(ARANGE(2) + BID) MOD 4] = 1",
    "zeroed by one block": "IF BID = 0 THEN Y[0] = 0\nATOMIC_ADD(Y[0], 1)",
    "read amid atomics": "ATOMIC_ADD(Y[0], 1)\nIF BID = 3 THEN Y[1] = Y[0]",
    "an atomic whose value is ignored": """
        Y[BID] = 1 : ATOMIC_ADD(Counter[0], 1)
        IF BID = 3 THEN Y[3] = Y[0]""",
    "a write after the release": """
        n = ATOMIC_ADD(Counter[0], 1) : Y[BID] = 1
        IF n = 3 THEN Y[BID] = SUM(Y[0 TO 3])""",
    "atomics on other cells": """
        Y[BID] = 1 : n = ATOMIC_ADD(Counter[BID MOD 2], 1)
        IF n = 1 AND BID = 3 THEN Y[3] = Y[2]""",
    "ordered only by luck": """
        Y[BID] = 1 : n = ATOMIC_ADD(Counter[0], 1)
        PRINT n + Y[MAX(BID - 1, 0)]""",
}
SAFE = {
    "its own element": "Y[BID] = 1 : Y[BID] += Y[BID]",
    "all read, none writes": "Y[BID] = Counter[0]",
    "atomics": "ATOMIC_ADD(Y[0], 1) : ATOMIC_MAX(Y[ARANGE(4)], BID)",
    "tickets": "Y[ATOMIC_ADD(Counter[0], 1)] = BID",
    "the last block sums": """
        Y[BID] = BID
        IF ATOMIC_ADD(Counter[0], 1) = BLOCKS - 1 THEN Y[0] = SUM(Y[0 TO 3]) : Counter[0] = 0""",
    "a lock": """
        WHILE ATOMIC_CAS(Counter[0], 0, 1) <> 0 : WEND
        Y[0] += 1
        ATOMIC_SWAP(Counter[0], 0)""",
    "a chain by tickets": """
        n = ATOMIC_ADD(Counter[0], 1)
        WHILE ATOMIC_ADD(Counter[1], 0) < n : WEND
        Y[n] = Y[0] + Y[MAX(n - 1, 0)] + 1
        ATOMIC_ADD(Counter[1], 1)""",
    "a loop that counts in memory": "WHILE Y[BID] < 3 : Y[BID] += 1 : WEND",
}


@pytest.mark.parametrize("shuffle", [None, 1])
@pytest.mark.parametrize("body", RACES.values(), ids=RACES)
def test_races_are_found(body, shuffle):
    assert {finding.kind for finding in findings(body, shuffle)} == {"race"}


@pytest.mark.parametrize("shuffle", [None, 1, 2])
@pytest.mark.parametrize("body", SAFE.values(), ids=SAFE)
def test_no_false_alarm(body, shuffle):
    assert findings(body, shuffle) == []


def test_a_race_names_both_lines_both_blocks_and_the_element():
    (race,) = findings("IF BID = 1 THEN Y[2] = 1\nIF BID = 3 THEN Y[3] = Y[2]")
    assert (race.span.line, race.block, race.notes[0][1].line) == (4, (3,), 3)
    assert "block 3 reads Y[2] on line 4, and block 1 writes it on line 3" in race.message


def test_arguments_that_overlap():
    source = kernel("X(N), OUT Y(N)", "TILE X(4), Y(4)\nY(BID) = 2 * X(BID)")
    x = np.zeros(17, np.float32)
    assert debug(call_of(source, x, x)).findings == []
    assert debug(call_of(source, x[:-1], x[1:])).findings == []  # a launch copies X first
    source = kernel("X(N), OUT Y(N)", "TILE X(4), Y(4)\nY(BID) = 0 : Y(BID) = 2 * X(BID)")
    assert debug(call_of(source, x, x)).findings == []
    (race,) = debug(call_of(source, x[:-1], x[1:])).findings
    assert "overlap" in race.hint and "X[4]" in race.message
    (race,) = debug(call_of(source, x.view(np.uint8)[16:32], x[:16])).findings
    assert race.kind == "race"
    assert debug(call_of(source, x[0:16:2], x[1:16:2])).findings == []


def test_elements_are_named_as_the_caller_sees_them():
    source = kernel("OUT Y(M, N)", "GRID 2\nY[1, 2] = BID")
    race, _ = debug(call_of(source, np.zeros((8, 9), np.float32).T[::-2, 1::2])).findings
    assert "writes Y[1, 2]" in race.message


@pytest.mark.parametrize("waits", ["3 - BID", "BID"], ids=["for later blocks", "for earlier ones"])
def test_waiting_for_a_block_that_may_not_have_started(waits):
    body = f"tries = 0\nWHILE ATOMIC_ADD(Counter[0], 0) < {waits} : tries += 1 : WEND\n"
    (stuck,) = findings(body + "ATOMIC_ADD(Counter[0], 1) : Y[BID] = tries")
    assert (stuck.kind, stuck.span.line) == ("waiting", 4) and "ticket" in stuck.hint


def test_a_loop_that_changes_nothing():
    (stuck,) = findings("i = BID\nWHILE i < 2 : j = i + 1 : WEND")
    assert stuck.block == (0,) and "never leaves" in stuck.message


def test_a_loop_on_an_input_waits_for_no_block():
    source = kernel("X(1)", "GRID 2\nWHILE X[0] > 0 : WEND")
    (stuck,) = debug(call_of(source, np.ones(1))).findings
    assert "never leaves" in stuck.message


def test_the_second_order_changes_nothing_and_prints_nothing(capsys):
    counter = np.zeros(1, np.int32)
    debug(call_of(kernel("OUT C(1)", "GRID 3\nPRINT ATOMIC_ADD(C[0], 1)"), counter))
    assert counter[0] == 3 and capsys.readouterr().out == "0\n1\n2\n"
