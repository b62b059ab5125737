import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from tests.command import tilebasic
from tests.inspection.helpers import call_of, error, kernel, typed, value
from tilebasic.errors import TileBasicError
from tilebasic.inspection.enter.block import PausedBlock
from tilebasic.inspection.enter.stepper import Stepper

SUMS = """\
KERNEL Sums(X(M, N), OUT Y(M), scale)
  TILE X(2, 4), Y(2)
  acc = 0 : passes = 0
  FOR j = 0 TO TILES(X, 1) - 1
    acc += X(BID, j)
  NEXT
  Y(BID) = SUM(acc ALONG 1) * scale
END KERNEL
"""
X = np.arange(18, dtype=np.float32).reshape(3, 6)


def test_steps_show_what_each_line_assigned(capsys):
    stepper = Stepper(call_of(SUMS, X, 1), (1,))
    stepper.step(4)
    assert capsys.readouterr().out == (
        "      2  TILE X(2, 4), Y(2)\n"
        "         X is 3 x 6 F32, in 2 x 2 tiles of 2 x 4\n"
        "         Y is 3 F32, in 2 tiles of 2\n"
        "      3  acc = 0 : passes = 0\n"
        "         acc = 0\n"
        "         passes = 0\n"
        "      4  FOR j = 0 TO TILES(X, 1) - 1\n"
        "         j = 0\n"
        "      5  acc += X(BID, j)\n"
        "         acc = 2 x 4 F32, with 4 absent (in brackets)\n"
        "          12   13   14   15\n"
        "         (0)  (0)  (0)  (0)\n"
        "next  4  FOR j = 0 TO TILES(X, 1) - 1\n"
    )
    stepper.step(99)
    out = capsys.readouterr().out
    assert "j = 2, so the loop has ended" in out and out.endswith("has finished.\n")


WALK = "FOR s = 0 TO last\n{}\nNEXT"


@pytest.mark.parametrize(
    "body",
    [
        "best = -INF\n" + WALK.format("best = MAX(best, X(s))") + "\nY(0) = MAX(best)",
        "a = 0\nFOR s = last TO 0 STEP -1 : a -= EXP(X(s)) : NEXT\nY(0) = SUM(a)",
        "t = X(last)\n" + WALK.format("u = X(s) * 2") + "\nY(0) = MEAN(t) + MAX(u)",
        "t = X(last)\nIF N > 1 THEN t = t - 1\nY(0) = MAX(t)",
        "t = X(last)[3 TO 0 STEP -1]\n" + WALK.format("u = X(s) * 2") + "\nY(0) = MAX(t)",
        "t = I32(X(last))\n" + WALK.format("t = t + 0.5") + "\nY(0) = MEAN(t)",
        "a = 1\n" + WALK.format("IF s > 0 THEN a *= X(s) / 9") + "\nY(0) = MEAN(a)",
        "a = 0\n" + WALK.format("a += X(s)") + "\nY(0) = MEAN(a)",
    ],
)
@pytest.mark.parametrize("length", [3, 142])
def test_stepping_treats_absent_lanes_as_a_launch_does(body, length):
    source = kernel("X(N), OUT Y(4)", f"TILE X(4), Y(4) : last = TILES(X, 0) - 1\n{body}")
    x = -1 - np.arange(length, dtype=np.float32) % 9
    stepper = Stepper(call_of(source, x), emit=lambda event: None)
    stepper.finish()
    assert value(stepper, "Y") == pytest.approx(tb.compile(source, "reference").K(x))


def test_events_are_data_and_show_draws_absent_lanes():
    events = []
    stepper = Stepper(call_of(SUMS, X, 1), (1,), events.append)
    stepper.step(1)
    typed(stepper, "t = X(BID, 1) : SHOW t")
    *_, assigned, picture = events
    assert (assigned.kind, assigned.name) == ("assigned", "t")
    assert assigned.value.tolist() == [[16, 17, None, None], [None] * 4]
    assert str(picture).splitlines()[2:] == ["0 16 17  .  .", "1  .  .  .  .", ". is absent"]
    typed(stepper, "a = MAX(t[1, _]) : k = MAX(t[0, _])")
    assert [event.text.strip() for event in events[-2:]] == ["a = (0), absent", "k = 17"]


def test_only_that_block_runs_and_on_copies():
    y = np.full(3, -1, np.float32)
    stepper = Stepper(call_of(SUMS, X, y, 2))
    stepper.finish()
    assert value(stepper, "Y").tolist() == [*(2 * X.sum(1)[:2]), -1] and (y == -1).all()


def test_what_is_typed_takes_effect(capsys):
    stepper = Stepper(call_of(SUMS, X, 1))
    stepper.step(4)
    typed(stepper, "acc = acc * 0 + 100 : scale = -1 : extra = BID + BLOCKS + N")
    typed(stepper, "FOR i = 1 TO 3 : extra += i : NEXT")
    typed(stepper, "PRINT extra; Relu(-2)")
    stepper.finish()
    assert "140\n" in capsys.readouterr().out
    assert value(stepper, "Y[0 TO 1]").tolist() == (-400 - X[:2, 4:].sum(1)).tolist()
    assert {"ACC", "EXTRA", "N"} <= stepper.names


def test_an_accumulator_has_its_shape_from_the_first_pass():
    stepper = Stepper(call_of(SUMS, X, 1))
    stepper.step(3)
    assert (value(stepper, "acc").shape, value(stepper, "acc").dtype) == ((2, 4), np.float32)


@pytest.mark.parametrize(
    "text", ["x1 = nope", "acc = X[9, 0]", "N = 1", "INPUT a", "1 \\ BID", "BID(3)"]
)
def test_a_mistake_changes_nothing(text):
    stepper = Stepper(call_of(SUMS, X, 1))
    stepper.step(4)
    with pytest.raises(TileBasicError):
        typed(stepper, text)
    stepper.finish()
    assert value(stepper, "Y[0]") == X[0].sum()


def test_a_line_that_fails_can_be_put_right_and_run_again():
    stepper = Stepper(call_of(kernel("OUT Y(3) AS I32", "GRID 1\ni = 3\nY[i] = 7")))
    with pytest.raises(TileBasicError, match=r"(?s)main.tbas:4:.*out of range"):
        stepper.finish()
    typed(stepper, "i = 1")
    stepper.step()
    assert value(stepper, "Y").tolist() == [0, 7, 0]


def test_control_flow():
    body = """
        GRID 2, 3 : CHOOSE top FROM 50, 60
        i = 0 : total = 0
        WHILE TRUE
          i += 1
          FOR j = 9 TO 1 STEP -2
            IF j < i THEN EXIT FOR
            IF total > top THEN EXIT WHILE
            total += j
          NEXT
        WEND
        IF BID = 4 THEN
          Y[0] = -1
        ELSEIF BID(1) = 2 THEN
          Y[0] = total : Y[1] = i : Y[2] = j : EXIT KERNEL
        END IF
        Y[0] = -2"""
    stepper = Stepper(call_of(kernel("OUT Y(3) AS I64", body)), (1, 2))
    stepper.finish()
    assert value(stepper, "Y").tolist() == [25 + 24 + 9, 3, 7]


def test_an_array_larger_than_any_tile_can_be_looked_at():
    stepper = Stepper(call_of(SUMS, np.ones((300, 300), np.float32), 1))
    assert value(stepper, "X").shape == (300, 300)
    stepper.step()
    assert value(stepper, "X").sum() == 90_000


def test_a_slice_that_names_its_block_twice_has_a_constant_length():
    body = "GRID 2\nY[0] = SUM(X[BID, BID * 2 TO BID * 2 + 3])"
    stepper = Stepper(call_of(kernel("X(M, N), OUT Y(1)", body), X), (1,))
    stepper.finish()
    assert value(stepper, "Y[0]") == X[1, 2:6].sum()


def test_a_integer_that_a_loop_carries_wraps_as_in_a_launch():
    body = "GRID 1 : h = 1\nFOR i = 1 TO 20 : h = h * 31 + 7 : NEXT\nY[0] = h"
    stepper, h = Stepper(call_of(kernel("OUT Y(1) AS I64", body))), 1
    stepper.finish()
    for _ in range(20):
        h = h * 31 + 7
    assert value(stepper, "Y[0]") == (h + 2**63) % 2**64 - 2**63


def test_views_can_be_looked_at_with_their_padding():
    stepper = Stepper(call_of(SUMS, X, 1))
    typed(stepper, "PAD X = -1 : VIEW V = X[2 TO 3, 5 TO 0 STEP -2] : VIEW T = TRANSPOSE(V)")
    assert value(stepper, "T").tolist() == [[17, -1], [15, -1], [13, -1]]
    assert value(stepper, "X[1]").tolist() == X[1].tolist()


def test_a_long_loop_keeps_only_the_tiles_that_it_needs(monkeypatch):
    monkeypatch.setattr("tilebasic.check.emitter.MAX_OPS", 1000)
    body = "TILE Y(65536) : acc = 0\nFOR i = 1 TO 150 : acc += Y(0) + i : NEXT\nY(0) = acc"
    stepper = Stepper(call_of(kernel("OUT Y(65536)", body)))
    tracemalloc.start()
    stepper.finish()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert value(stepper, "Y[0]") == 150 * 151 / 2 and peak < 150 * 4 * 65536


def test_a_wait_for_another_block_pauses_and_can_be_ended_by_hand(monkeypatch):
    monkeypatch.setattr("tilebasic.inspection.enter.stepper.MOST_WORK", 200)
    body = "GRID 2\nWHILE ATOMIC_ADD(Y[0], 0) < BID : WEND\nY[0] += 1"
    stepper = Stepper(call_of(kernel("OUT Y(1) AS I32", body)), (1,))
    with pytest.raises(TileBasicError, match=r"main.tbas:3:.*is paused here"):
        stepper.finish()
    typed(stepper, "Y[0] = 1")
    stepper.finish()
    assert value(stepper, "Y[0]") == 2


def test_a_long_loop_that_cannot_be_a_wait_runs_to_its_end(monkeypatch):
    monkeypatch.setattr("tilebasic.inspection.enter.stepper.MOST_WORK", 20)
    stepper = Stepper(call_of(kernel("OUT Y(1)", "GRID 1\nFOR i = 1 TO 30 : Y[0] += 1 : NEXT")))
    stepper.finish()
    assert value(stepper, "Y[0]") == 30


@pytest.mark.parametrize("moment", range(1, 9))
def test_ctrl_c_at_any_moment_loses_no_line_and_repeats_none(monkeypatch, moment):
    body = "GRID 1 : n = 0\nFOR i = 1 TO 3 : Y[0] += 1 : n += Y[0] : NEXT\nY[1] = n"
    stepper, calls = Stepper(call_of(kernel("OUT Y(2)", body))), []
    lower = PausedBlock.lower

    def interrupted(block, build):
        calls.append(lower(block, build))
        if len(calls) == moment:
            signal.raise_signal(signal.SIGINT)
        return calls[-1]

    monkeypatch.setattr(PausedBlock, "lower", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            stepper.finish()
    finally:
        signal.signal(signal.SIGINT, before)
    stepper.finish()
    assert value(stepper, "Y").tolist() == [3, 1 + 2 + 3]


def test_show_draws_an_arrays_tiles_and_a_host_statement_says_how_to_leave(capsys):
    stepper = Stepper(call_of(SUMS, X, 1))
    stepper.step()
    typed(stepper, "SHOW X")
    assert "X: 3 x 6 F32, in 2 x 2 tiles of 2 x 4" in capsys.readouterr().out
    with pytest.raises(TileBasicError, match=r"(?s)only on the host.*until CONT or LEAVE"):
        typed(stepper, "TIME Sums(X, 1)")


@pytest.mark.parametrize("at", [(2,), (-1,), (0, 0)])
def test_a_block_that_is_not_there(at):
    with pytest.raises(TileBasicError, match=r"(?s)has no block.*the last is AT 1"):
        Stepper(call_of(SUMS, X, 1), at)


def test_at_the_prompt():
    lines = "DIM Y(3)\nENTER Sums(ONES(3, 6), Y, 1) AT 1\nSTEP 4\n"
    lines += "SUM(acc)\nSHOW acc\nCONT\nPRINT SUM(Y)"
    status, out, err = tilebasic("--device", "reference", stdin=SUMS + lines)
    assert (status, err) == (0, "")
    assert "Paused in block 1 of Sums" in out and "\n4\nacc: 2 x 4 F32\n" in out
    assert out.endswith("has finished.\n0\n")


def test_not_in_a_file(tmp_path):
    assert "only at the prompt" in error(tmp_path, SUMS + "ENTER Sums(ONES(3, 6), 1)")


@pytest.mark.parametrize("number", [1, 2])
def test_the_manuals_sessions(tmp_path, number):
    page = (Path(__file__).parents[2] / "docs" / "looking-inside.md").read_text("utf-8")
    kernels = page.split("```basic\n")[1].split("```")[0]
    session = page.split("```console\n")[number].split("```")[0]
    (tmp_path / "kernels.tbas").write_text(kernels, "utf-8")
    lines = session.splitlines(keepends=True)
    typing = "".join(line[2:] for line in lines if line.startswith("> "))
    shown = "".join(line for line in lines if not line.startswith("> "))
    stdin = f'IMPORT "{tmp_path / "kernels.tbas"}"\n{typing}'
    assert tilebasic("--device", "reference", stdin=stdin) == (0, shown, "")


def test_running_to_a_line():
    typed = "ENTER Sums(ONES(3, 6), 1) AT 1 TO 5\nj\nCONT TO 5\nj\nCONT 9\nCONT TO 7\nSUM(acc)\n"
    _, out, err = tilebasic("--device", "reference", stdin=f"{SUMS}{typed}CONT TO 2\nSTEP")
    loop = "next  5  acc += X(BID, j)\n"
    assert f"{loop}0\n{loop}1\nnext  7  Y(BID) = SUM(acc ALONG 1) * scale\n6\nThe end" in out
    assert "Sums has no statement on line 9" in err and "7  Y(BID)" in err
    assert "STEP needs a paused block" in err
