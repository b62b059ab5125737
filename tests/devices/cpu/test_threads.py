"""What depends on the pool: order, failures, signals, forks, and callers with threads."""

import multiprocessing
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilebasic as tb
from tilebasic.devices.cpu import jit, pool
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.devices.cpu.protocol import PRINT_BYTES, Team
from tilebasic.runtime.locks import compiling

SOURCE = """
FUNCTION Busy(n)
  x = 0.5
  FOR i = 1 TO n : x = x * 0.5 + 1 : NEXT
  RETURN x
END FUNCTION

KERNEL Count(OUT Totals(N), OUT Seen(B), work)
  GRID B
  Seen[BID] += INT(Busy(work) / 1.9)
  ATOMIC_ADD(Totals[ARANGE(64) MOD N], 1)
END KERNEL

KERNEL Rows(OUT Y(N), rows AS I32)
  GRID 1
  FOR r = 0 TO rows
    total = Y[0]
    FOR k = 0 TO 999 + r MOD 2 : total = total * 0.5 + Y[0] : NEXT
    Y[0] = total / 2
  NEXT
END KERNEL

KERNEL Talk(n, failing)
  GRID n
  PRINT BID; " "; Busy(20000 * (BID MOD 3 + 1))
  ASSERT BID < failing, "too far"
END KERNEL

KERNEL Chatter(n)
  GRID n
  PRINT BID, ARANGE(20000)
END KERNEL

KERNEL Stuck(OUT Flag(1), which)
  GRID 64
  Flag[0] = 0 * INT(Busy(100000))
  WHILE BID >= which AND ATOMIC_ADD(Flag[0], 0) = 0 : WEND
END KERNEL

KERNEL Endless(OUT Y(1), n)
  GRID 2
  Y[0] = Busy(n)
END KERNEL

KERNEL Abandoned(OUT Flag(1))
  GRID 2
  ASSERT BID = 0, "gave up"
  WHILE ATOMIC_ADD(Flag[0], 0) = 0 : WEND
END KERNEL
"""


@pytest.fixture(scope="module")
def kernels():
    return tb.compile(SOURCE, device=CpuDevice(threads=4))


def count(kernels, blocks=300, dtype=np.float32):
    totals, seen = np.zeros(2, dtype), np.zeros(blocks, np.int32)
    kernels.Count(totals, seen, 2000)
    return totals.tolist() == [32 * blocks] * 2 and (seen == 1).all()


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, np.float64])
def test_each_block_runs_once_and_no_atomic_is_lost(kernels, dtype):
    assert all(count(kernels, blocks, dtype) for blocks in (0, 1, 2, 3, 7, 1000))


def test_workers_wake_from_sleep_and_share_the_work(kernels):
    totals, seen = np.zeros(2, np.int32), np.zeros(400, np.int32)
    kernels.Count(totals, seen, 1)
    time.sleep(0.05)
    process, thread = time.process_time(), time.thread_time()
    kernels.Count(totals, seen, 200_000)
    assert time.thread_time() - thread < 0.9 * (time.process_time() - process)


def test_prints_come_in_block_order(kernels, capsys):
    kernels.Talk(200, 200)
    assert capsys.readouterr().out == "".join(f"{block} 2\n" for block in range(200))


def test_the_lowest_failing_block_is_reported_after_the_prints_before_it(kernels, capsys):
    for failing in (0, 1, 77, 150, 199):
        with pytest.raises(tb.TileBasicError, match=rf"too far \(in block {failing} of Talk\)"):
            kernels.Talk(200, failing)
        assert capsys.readouterr().out == "".join(f"{block} 2\n" for block in range(failing + 1))
    assert count(kernels)


def test_a_cut_keeps_the_first_blocks(kernels, capsys):
    kernels.Chatter(1000)
    *lines, notice = capsys.readouterr().out.splitlines()
    assert [int(line.split()[0]) for line in lines] == list(range(len(lines)))
    assert len(lines) >= PRINT_BYTES // (8 * 20003)
    assert "cut" in notice


@pytest.mark.parametrize(
    ("name", "argument"),
    [("Stuck", 0), ("Stuck", 60), ("Endless", 10**15), ("Rows", 2**30)],
    ids=str,
)
def test_ctrl_c_ends_a_launch(kernels, name, argument):
    kernel, cell = getattr(kernels, name), np.zeros(1, np.float32)
    kernel(cell, 100)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kernel(cell, argument)
    assert count(kernels)


def test_a_block_that_waits_for_a_failed_one_gives_up(kernels):
    with pytest.raises(tb.TileBasicError, match="gave up"):
        kernels.Abandoned(np.zeros(1, np.int32))


def test_several_python_threads_may_launch(kernels):
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(lambda blocks: count(kernels, blocks), range(100, 160)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_child_has_workers_of_its_own(kernels):
    def in_child():
        test_workers_wake_from_sleep_and_share_the_work(kernels)
        assert count(kernels)

    assert count(kernels)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_launch_leaves_llvm_alone(monkeypatch):
    """A fork waits for a compilation but not for a launch, so a child could find LLVM locked."""
    pool.library.cache_clear()
    monkeypatch.setattr(pool, "_pools", defaultdict(list))
    load, loaded_in_turn = jit.load, []

    def watched_load(*arguments):
        loaded_in_turn.append(compiling._is_owned())
        return load(*arguments)

    monkeypatch.setattr(jit, "load", watched_load)
    assert count(tb.compile(SOURCE, device=CpuDevice(threads=1)))
    assert loaded_in_turn == [True, True]


def test_threads_that_outnumber_the_cores_sleep_at_once(monkeypatch):
    monkeypatch.setattr(pool, "usable_cores", lambda: 2)
    spins = [Team.from_address(pool.Pool(size).address).spins for size in (2, 3)]
    assert spins[0] > spins[1] == 0


def test_the_count_of_threads_can_be_set(monkeypatch):
    monkeypatch.setenv("TILEBASIC_THREADS", " 3 ")
    assert CpuDevice().processors == 3


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "99999"])
def test_a_bad_count_of_threads_is_refused(monkeypatch, text):
    monkeypatch.setenv("TILEBASIC_THREADS", text)
    with pytest.raises(tb.TileBasicError, match="TILEBASIC_THREADS"):
        CpuDevice()
