"""Kills, full disks, Ctrl-C and forks."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import tilebasic as tb
from tests.command import tilebasic
from tilebasic.runtime import devices, stack
from tilebasic.runtime.locks import compiling

TWICE = "KERNEL Twice(X(N), OUT Y(N))\nTILE X(8), Y(8)\nY(BID) = 2 * X(BID)\nEND KERNEL\n"
# At its 200th byte, a write either fails as on a full disk, or ends the process as a kill does.
CUT_SHORT = """
import resource, signal, sys
from tilebasic import cli
from tilebasic.syntax.parser import parse
parse("")  # may cache the grammar
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
sys.exit(cli.main(["--device", "cpu"]))
"""
SAVES = {
    "old.tbas": f"10 REM {'long ' * 99}\nSAVE old.tbas",
    "old.npy": 'SAVEARRAY("old.npy", RAND(99))',
}


def cut_short(lines, action):
    command = [sys.executable, "-B", "-c", CUT_SHORT, action]
    return subprocess.run(command, input=lines, capture_output=True, text=True)


@pytest.mark.parametrize("name", SAVES)
def test_a_kill_during_a_save_leaves_the_old_file(name):
    Path(name).write_text("old")
    assert cut_short(SAVES[name], "SIG_DFL").returncode == -signal.SIGXFSZ
    assert sorted(path.stat().st_size for path in Path().iterdir()) == [3, 200]
    assert Path(name).read_text() == "old"


@pytest.mark.parametrize("name", SAVES)
def test_a_full_disk_is_an_error_that_leaves_only_the_old_file(name):
    Path(name).write_text("old")
    assert f"cannot write {name}" in cut_short(SAVES[name], "SIG_IGN").stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "old"}


def test_a_kill_during_a_cache_write_harms_no_later_run(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEBASIC_CACHE", str(tmp_path))
    lines = TWICE + "PRINT SUM(Twice(ONES(21)))"
    assert cut_short(lines, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert [path.suffix for path in tmp_path.glob("kernels-*/*/*")] == [".part"]
    assert tilebasic("--device", "cpu", stdin=lines) == (0, "42\n", "")


def test_ctrl_c_waits_until_llvm_has_given_back_what_it_took(monkeypatch):
    link, linked = llvm.JITLibraryBuilder.link, []

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        linked.append(link(*arguments))
        return linked[-1]

    twice = tb.compile(TWICE, "cpu").Twice
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(llvm.JITLibraryBuilder, "link", interrupted)
        twice(np.ones(21))
    assert len(linked) == 1 and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert twice(np.ones(21)).sum() == 42


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("lock", [compiling, devices._opening, stack._lock])
def test_a_fork_while_another_thread_holds_a_lock(lock):
    twice, has_begun = tb.compile(TWICE, "reference").Twice, threading.Event()

    def hold():
        with lock:
            has_begun.set()
            threading.Event().wait(0.2)

    threading.Thread(target=hold).start()
    has_begun.wait()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(int(twice(np.ones(21)).sum()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42


def test_writing_a_file_leaves_a_c_librarys_handler_in_place():
    script = """if True:
        import faulthandler, os, signal, tilebasic.atomic
        faulthandler.register(signal.SIGTERM)
        tilebasic.atomic.write_file("a", "")
        os.kill(os.getpid(), signal.SIGTERM)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
