import numpy as np
import pytest

import tilebasic as tb
from tests.inspection.helpers import MULTIPLY, call_of, error, kernel, output, run
from tilebasic.inspection.debug.report import debug
from tilebasic.inspection.trace.report import trace

COPY = "KERNEL Copy(X(N), OUT Y(N))\nTILE X(4), Y(4)\nGRID {}\nY(BID) = X(BID)\nEND KERNEL\n"
SHORT, WHOLE = COPY.format("N \\ 4"), COPY.format("TILES(Y)")
TEN = np.arange(10, dtype=np.float32)


def test_elements_never_written():
    (finding,) = debug(call_of(SHORT, TEN)).findings
    assert (finding.kind, finding.span.line, finding.block) == ("unwritten", 4, (1,))
    assert "2 of Y's 10 elements are never written, the first Y[8]" in finding.message


@pytest.mark.parametrize("body", ["GRID 1", "GRID 0\nY[0] = 1", "GRID 1\nIF N < 0 THEN Y[0] = 1"])
def test_an_array_never_written(body):
    (finding,) = debug(call_of(kernel("X(N), OUT Y(N)", body), TEN)).findings
    assert finding.message == "Y is never written, by any block" and finding.span


def test_empty_bins_and_empty_arrays_are_no_findings():
    assert not debug(call_of(kernel("OUT Y(9) AS I32", "GRID 2\nATOMIC_ADD(Y[0], 1)"))).findings
    assert not debug(call_of(WHOLE, TEN[:0])).findings


@pytest.mark.parametrize("place", ["at", "INT(X[3])"])
def test_the_caller_may_say_where_to_update_its_own_array(place):
    source = kernel("X(N), OUT Y(N), at", f"GRID 1\nY[{place}] = 1")
    assert not debug(call_of(source, TEN, TEN.copy(), 3)).findings
    assert [finding.kind for finding in debug(call_of(source, TEN, 3)).findings] == ["unwritten"]


def test_who_wrote_each_element():
    body = "TILE Y(2, 2)\nY(BID(0), BID(1)) = 1\nIF BID = 3 THEN Y[2, 3] = 2"
    report = debug(call_of(kernel("OUT Y(M, N)", body), np.zeros((4, 3), np.float32).T))
    authors = {index: report.authors.of("Y", index) for index in [(0, 2), (2, 1), (2, 3)]}
    assert [(a.block, a.span.line) for a in authors.values()] == [
        ((0, 1), 3),
        ((1, 0), 3),
        ((1, 1), 4),
    ]
    assert debug(call_of(SHORT, TEN)).authors.of("Y", (9,)) is None


def test_shuffled_blocks_each_run_once(capsys):
    debug(call_of(kernel("", "GRID 20\nPRINT BID")), shuffle=7)
    order = list(map(int, capsys.readouterr().out.split()))
    assert order != sorted(order) == list(range(20))


def test_traffic():
    traffic, made = trace(
        call_of(MULTIPLY, np.ones((130, 70), np.float16), np.ones((70, 300), np.float16))
    )
    assert traffic.bytes_read == 2 * (3 * 130 * 70 + 2 * 70 * 300)
    assert traffic.bytes_written == 2 * 130 * 300
    assert (made[0].numpy() == 70).all()


def test_the_statement_runs_the_kernel_and_reports_on_stdout(tmp_path):
    out = output(tmp_path, f"{SHORT}DIM Y(6)\nDEBUG Copy(ONES(6), Y)\nPRINT SUM(Y)")
    assert "main.tbas:4:1: warning: 2 of Y's" in out and out.endswith("1 finding.\n4\n")
    assert (
        output(tmp_path, f"{SHORT}DEBUG Copy(ONES(6)) OVER 2") == "Copy, 2 blocks: no findings.\n"
    )


def test_the_option_is_silent_when_all_is_well(tmp_path):
    assert run(tmp_path, f"{WHOLE}PRINT SUM(Copy(ONES(6)))", "--debug") == (0, "6\n", "")


def test_the_option_reports_each_finding_once_and_goes_on(tmp_path):
    text = f"{SHORT}FOR i = 1 TO 3 : PRINT SUM(Copy(ONES(6))) : NEXT"
    status, out, err = run(tmp_path, text, "--debug", "--device", "cpu")
    assert (status, out, err.count("never written")) == (1, "4\n4\n4\n", 1)


def test_a_stuck_kernel_ends_the_program(tmp_path):
    status, out, err = run(
        tmp_path, kernel("", "GRID 1\nWHILE TRUE : WEND") + "K : PRINT 1", "--debug"
    )
    assert (status, out) == (1, "") and "main.tbas:3:7: error: block 0 never leaves" in err


def test_a_run_time_error_is_an_error(tmp_path):
    assert "Subscript out of range" in error(tmp_path, f"{WHOLE}DEBUG Copy(ONES(6)) OVER 3")


@pytest.mark.parametrize("word", ["DEBUG", "TRACE", "EXPLAIN", "TUNE"])
def test_what_is_no_kernel_is_refused(tmp_path, word):
    assert "needs a KERNEL" in error(tmp_path, f"{word} SUM(ONES(3))")
    assert "Relu launches none" in error(tmp_path, f"{word} Relu(3)")
    assert "needs an argument for X" in error(tmp_path, f"{WHOLE}{word} Copy()")


def test_the_statements_work_from_python(tmp_path, capsys):
    (tmp_path / "a.tbas").write_text("DEBUG Softmax(ONES(2, 3))")
    tb.run(tmp_path / "a.tbas", "reference")
    assert capsys.readouterr().out.endswith("no findings.\n")
