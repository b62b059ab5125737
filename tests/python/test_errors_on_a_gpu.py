"""A GPU runs ahead of the host. Each error must still reach the thread whose launch made it."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilebasic as tb
from tilebasic.runtime.launcher import Launcher

pytestmark = pytest.mark.devices("sm_80", "gpu")

SOURCE = """
KERNEL Copy(X(N), OUT Y(N))
  TILE X(4), Y(4)
  ASSERT X[0] <> 13, "unlucky"
  Y(BID) = X(BID)
END KERNEL

SUB FailTwice(X)
  Y = Copy(X)
  ASSERT FALSE, "later"
END SUB
"""
COPY = tb.compile(SOURCE).Copy.routine
GOOD, BAD = np.ones(4, np.float32), np.full(4, 13, np.float32)


def test_a_thread_does_not_take_anothers_error(device, monkeypatch):
    copy, synchronize = tb.compile(SOURCE, device).Copy, device.synchronize
    has_launched, other_is_done = threading.Event(), threading.Event()
    copy(GOOD)

    def after_the_other_has_had_its_chance():
        if not has_launched.is_set():
            has_launched.set()
            other_is_done.wait(0.5)
        synchronize()

    monkeypatch.setattr(device, "synchronize", after_the_other_has_had_its_chance)
    with ThreadPoolExecutor(2) as pool:
        bad = pool.submit(copy, BAD)
        assert has_launched.wait(60)
        good = pool.submit(copy, GOOD)
        good.add_done_callback(lambda _: other_is_done.set())
    assert good.result().tolist() == [1] * 4
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        bad.result()


def test_a_call_that_fails_on_the_host_leaves_no_error_for_the_next(device):
    kernels = tb.compile(SOURCE, device)
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        kernels.FailTwice(BAD)
    assert kernels.Copy(GOOD).tolist() == [1] * 4


def test_sync_raises_what_a_launch_left_behind_and_only_once(device):
    Launcher(device).call(tb.compile(SOURCE).Copy.routine, [BAD], {})
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        tb.sync()
    tb.sync()


def launch_without_waiting(device, x):
    """As a call on a GPU's own torch tensors does."""
    Launcher(device).call(tb.compile(SOURCE).Copy.routine, [x], {})


def test_an_error_waits_for_its_own_thread(device, tmp_path):
    (tmp_path / "good.tbas").write_text(SOURCE + "Y = Copy(ONES(4))")
    with ThreadPoolExecutor(1) as other:
        other.submit(launch_without_waiting, device, BAD).result()
        gc.collect()  # its kernel is gone, and the waits below unload that
        launch_without_waiting(device, GOOD)
        assert tb.compile(SOURCE, device).Copy(GOOD).tolist() == [1] * 4
        assert tb.run("good.tbas", device)["Y"].tolist() == [1] * 4
        tb.sync()
        with pytest.raises(tb.TileBasicError, match=r"unlucky \(in block 0 of Copy"):
            other.submit(tb.sync).result()
        other.submit(tb.sync).result()


def test_the_error_of_a_thread_that_has_ended_comes_at_sync_alone(device):
    for x in (BAD, *[GOOD] * 40):  # more threads than have mailboxes ready
        thread = threading.Thread(target=Launcher(device).call, args=(COPY, [x], {}))
        thread.start()
        thread.join()
    assert tb.compile(SOURCE, device).Copy(GOOD).tolist() == [1] * 4
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        tb.sync()
    tb.sync()


@pytest.mark.parametrize("grid", [(5,), (2, 3, 4), (2, 1, 1, 1, 1, 1, 1, 1, 20)])
def test_an_error_names_its_block_with_a_plan_that_serves_many_grids(device, grid):
    body = f"GRID {', '.join('g' + str(at) for at in range(len(grid)))}\nASSERT BID <> BLOCKS - bad"
    names = "".join(f", g{at}" for at in range(len(grid)))
    check = tb.compile(f"KERNEL Check(bad{names})\n{body}\nEND KERNEL", device).Check
    check(0, *(n + 1 if n > 1 else n for n in grid))
    last = ", ".join(str(n - 1) for n in grid) if len(grid) < 9 else 39
    with pytest.raises(tb.TileBasicError, match=rf"in block \(?{last}\)? of"):
        check(1, *grid)
