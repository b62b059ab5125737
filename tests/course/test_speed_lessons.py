"""The lessons on speed pass other good answers, and fail those that only look good."""

import pytest

from tilebasic.course.folder import Course
from tilebasic.course.grader import grade
from tilebasic.syntax.parser import parse

BOTH_IN_ONE_THREAD = {
    "THREADS 64": "THREADS 32",
    "64 + TID": "64 + 2 * TID",
    "IF i MOD 2 = 0 THEN": "",
    "ELSE": "Y[i] = v : i += 1 : v = X[i]",
    "END IF": "",
}
CONTIGUOUS_PARTS = {
    "TILES(C, 1)\n": "TILES(C, 1), 8\n  each = CDIV(TILES(A, 1), 8)\n",
    "0 TO TILES(A, 1) - 1": "BID(2) * each TO MIN((BID(2) + 1) * each, TILES(A, 1)) - 1",
    "C(BID(0), BID(1)) = acc": "ATOMIC_ADD(C(BID(0), BID(1)), acc)",
}
GUARDED_LOAD = {
    "angle = 0": "angle = 0 : ahead = X[0, TID]",
    "push = X[s, TID]": "push = ahead\n    IF s + 1 < N THEN ahead = X[s + 1, TID]",
}
USED_AT_ONCE = GUARDED_LOAD | {"X[s + 1, TID]": "X[s + 1, TID] * 2 / 2"}


@pytest.mark.parametrize(
    ("name", "changes", "fault"),
    [
        ("occupancy", {"T = 32": "T = 256"}, None),
        ("occupancy", {"T = 32, SPAN = 4224": "T = 64, SPAN = 64"}, None),
        ("occupancy", {"T = 32, SPAN = 4224": "T = 1024, SPAN = 1024"}, None),
        ("occupancy", {"T = 32": "T = 768"}, "vacant"),
        ("divergence", BOTH_IN_ONE_THREAD, None),
        ("divergence", {"64": "1"}, "instructions"),
        ("pipelining", GUARDED_LOAD, None),
        ("pipelining", USED_AT_ONCE, "cycles"),
        ("split", CONTIGUOUS_PARTS, None),
        (
            "split",
            {"(16, 32), B(32, 16), C(16, 16)": "(4, 32), B(32, 4), C(4, 4)", "16, 16": "4, 4"},
            "traffic",
        ),
    ],
)
def test_a_changed_starter(name, changes, fault):
    lesson = Course().find(name)
    code = lesson["Starter"].code
    for old, new in changes.items():
        assert old in code
        code = code.replace(old, new)
    messages = [error.message for error in grade(lesson, parse(code), seed=0).errors]
    assert fault in messages[0] if fault else not messages
