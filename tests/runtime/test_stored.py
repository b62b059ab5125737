"""What version 0.2.0 left in the cache folder."""

import json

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
USES = "afc629fa508af8310bb27d431680421485f296dfca6dc475bb6d2aff461d8a46"
ENTRIES = {  # each call's file, and the digest of its IR
    "Mark(X, 2)": (
        "9db2797077ad1b3b94502e85947681b6439edaab06adcb0b7d9fd94f605e5c3c",
        "3b2bf28864c4b60014035af20b4a0bb0a49a0590b9f2e93044fc4bcae618410a",
    ),
    "LAUNCH Mark(X, 2.0, F16) OVER 1": (
        "6a78952611c510e9596a866a97f3ba747df106703528ca3e9f79e8ec97ebff91",
        "38f0f461e768012af7a3d8b168c483e884af4914a04f5887a6356022b6c51bca",
    ),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("tilebasic.runtime.tuning.cache_folder", lambda: tmp_path)


@pytest.fixture
def set_ir(monkeypatch):
    return lambda ir: monkeypatch.setattr("tilebasic.runtime.tuning.format_kernel", lambda _: ir)


@pytest.mark.parametrize("call", ENTRIES)
@pytest.mark.parametrize(("sine", "printed"), [(SINE, "2\n"), (SINE.replace("2", "3"), "600\n")])
def test_a_tuning_holds_unless_what_it_calls_has_changed(call, sine, printed, tmp_path):
    (tmp_path / "tuning-1").mkdir()
    for name, ir in ENTRIES.values():
        entry = {"version": 1, "choice": [1], "ir": ir, "uses": USES}
        (tmp_path / "tuning-1" / f"{name}.json").write_text(json.dumps(entry))
    assert output_of(f"{SOURCE}{sine}{call} : PRINT X[0]") == printed


@pytest.mark.parametrize("call", ["Mark(X, 2)", "Mark(X, 2, Passed)"])
def test_todays_tuning_outlives_a_change_of_compiler_but_not_of_source(call, set_ir, monkeypatch):
    monkeypatch.setattr("tilebasic.inspection.timing.rehearsal.PATIENCE", 0.01)
    passed = "FUNCTION Passed(x)\nRETURN x / 2\nEND FUNCTION\n"
    text = (SOURCE.replace("SIN(", "T(") + passed) if "Passed" in call else SOURCE + SINE
    output_of(f"{text}TUNE {call}")
    set_ir("other IR")
    assert output_of(f"{text}{call} : PRINT X[0]") == "2\n"
    assert output_of(f"{text.replace('/ 2', '/ 3')}{call} : PRINT X[0]") == "600\n"
