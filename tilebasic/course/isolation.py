"""Runs untrusted work in processes of its own, so that what goes wrong in one spares the rest.

Each job is forked from this process, with its modules and caches already warm. It gets a fixed
amount of memory, can write no file, and is killed if it outlasts its `HardDeadline`.
"""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

from tilebasic.course.answer import Deadline
from tilebasic.errors import TileBasicError

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

MEMORY = 1 << 30  # bytes, beyond what the process starts with
_MOST_AT_ONCE = 4
_GRACE = 3  # times the deadline, for work that never stops to look at it


class HardDeadline(Deadline):
    """For an isolated job only: the timer's signal ends the process."""

    def restart(self) -> None:
        super().restart()
        signal.setitimer(signal.ITIMER_PROF, _GRACE * self._seconds)


def run_isolated(
    work: Callable[[_Job], _Result], jobs: Iterable[_Job]
) -> Iterator[tuple[_Job, _Result | None]]:
    """In the order that they end. The result is None if the process died."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise TileBasicError("this system cannot isolate an answer", hint="use Linux, or WSL")
    context, most = multiprocessing.get_context("fork"), min(os.cpu_count() or 1, _MOST_AT_ONCE)
    running: dict[Connection, tuple[_Job, BaseProcess]] = {}

    def collect() -> tuple[_Job, _Result | None]:
        ready = wait(list(running))
        pipe = next(pipe for pipe in running if pipe in ready)
        result = None
        with pipe, suppress(EOFError, OSError):
            result = pipe.recv()
        job, process = running.pop(pipe)
        _end(process)
        return job, result

    try:
        for job in jobs:
            if len(running) == most:
                yield collect()
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(work, job, sender), daemon=True)
            with sender, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                process.start()  # Python warns of BLAS's threads, which handle a fork themselves
            running[receiver] = job, process
        while running:
            yield collect()
    finally:
        for _, other in running.values():
            _end(other)


def _end(process: BaseProcess) -> None:
    process.kill()
    process.join()
    process.close()


def _run(work: Callable[[_Job], _Result], job: _Job, sender: Connection) -> None:
    import resource

    sys.dont_write_bytecode = True
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its jobs
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # a library's last words, when memory runs out
    limits = {resource.RLIMIT_FSIZE: 0, resource.RLIMIT_CORE: 0}
    with suppress(OSError):  # only Linux has this file, and only Linux enforces the limit
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        limits[resource.RLIMIT_AS] = pages * resource.getpagesize() + MEMORY
    for kind, limit in limits.items():
        with suppress(ValueError):  # there is a lower one already
            resource.setrlimit(kind, (limit, limit))
    sender.send(work(job))
