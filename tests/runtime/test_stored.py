"""What version 0.1.0 left in the cache folder."""

import json
from hashlib import sha256

import pytest

from tests.command import output_of

SOURCE = """\
KERNEL Mark(OUT X(N), by, CONST T = F32)
  CHOOSE Rounds FROM 300, 1
  TILE X(8)
  v = X(BID)
  FOR i = 1 TO Rounds : v = SIN(v) : NEXT
  X(BID) = by * Rounds + 0 * v
END KERNEL
DIM X(8)
"""
SINE = "FUNCTION SIN(x)\nRETURN x / 2\nEND FUNCTION\n"
NAME = "tuning-1/9db2797077ad1b3b94502e85947681b6439edaab06adcb0b7d9fd94f605e5c3c.json"
ENTRY = {"version": 1, "choice": [1], "ir": sha256(b"the same IR").hexdigest()}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("tilebasic.runtime.tuning.cache_folder", lambda: tmp_path)


@pytest.fixture
def set_ir(monkeypatch):
    return lambda ir: monkeypatch.setattr("tilebasic.runtime.tuning.format_kernel", lambda _: ir)


@pytest.mark.parametrize(
    ("ir", "definitions", "printed"),
    [("the same IR", SINE, "2\n"), ("other IR", "", "2\n"), ("other IR", SINE, "600\n")],
)
def test_a_tuning_holds_unless_what_it_calls_may_have_changed(
    ir, definitions, printed, tmp_path, set_ir
):
    set_ir(ir)
    (tmp_path / NAME).parent.mkdir()
    (tmp_path / NAME).write_text(json.dumps(ENTRY))
    assert output_of(SOURCE + definitions + "Mark(X, 2) : PRINT X[0]") == printed


@pytest.mark.parametrize("call", ["Mark(X, 2)", "Mark(X, 2, Passed)"])
def test_todays_tuning_outlives_a_change_of_compiler_but_not_of_source(call, set_ir, monkeypatch):
    monkeypatch.setattr("tilebasic.inspection.timing.rehearsal.PATIENCE", 0.01)
    passed = "FUNCTION Passed(x)\nRETURN x / 2\nEND FUNCTION\n"
    text = (SOURCE.replace("SIN(", "T(") + passed) if "Passed" in call else SOURCE + SINE
    output_of(f"{text}TUNE {call}")
    set_ir("other IR")
    assert output_of(f"{text}{call} : PRINT X[0]") == "2\n"
    assert output_of(f"{text.replace('/ 2', '/ 3')}{call} : PRINT X[0]") == "600\n"
