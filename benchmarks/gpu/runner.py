"""Runs the workloads in child processes, so that a hang or a fault costs only its own rows.

This process never starts CUDA, so it can fork, and its children need not import torch again.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection

import torch
import triton

from benchmarks import exported, llama, shapes, train_llama
from benchmarks.gpt2 import tokens_per_second
from benchmarks.gpu import (
    attention,
    everyday,
    gradients,
    host,
    layers,
    matmul,
    numerics,
    products,
    rows,
    selection,
    sequences,
    serving,
    stencils,
    streams,
    threads,
    tileir,
    training,
)
from benchmarks.gpu.contest import Contest, measure, warm_up
from benchmarks.table import Row, describe_failure

_FAMILIES = (streams, stencils, rows, matmul, attention, threads, tileir)
CONTESTS = {w.name: w.contest for family in _FAMILIES for w in family.WORKLOADS}
CONTESTS |= {f"serving/{name}": make for name, make in serving.CONTESTS.items()}
CONTESTS |= {f"training/{name}": make for name, make in training.CONTESTS.items()}
CONTESTS |= {f"everyday/{name}": make for name, make in everyday.CONTESTS.items()}
CONTESTS |= layers.CONTESTS | sequences.CONTESTS | selection.CONTESTS
CONTESTS |= numerics.CONTESTS
CONTESTS |= gradients.CONTESTS | products.CONTESTS
_JOBS = {name: lambda quick, n=name: measure(n, _contest(n), quick) for name in CONTESTS}
_JOBS |= {"launch": host.launch_rows, "compile": host.compile_rows}
_JOBS |= {"gradients/memory": gradients.memory_rows}
_JOBS |= {f"train_llama_{batch}": partial(train_llama.step_rows, batch) for batch in (8, 24)}
_JOBS |= {"new-length": lambda quick: [shapes.new_length_row("cuda")]}
_JOBS |= {"gpt2": lambda quick: [tokens_per_second("cuda", 5 if quick else 15)]}
_JOBS |= {
    f"llama_{shape}": lambda quick, s=shape: llama.tokens_per_second(s, "cuda", 3, None, not quick)
    for shape in llama.SHAPES
}
_JOBS |= {"export": lambda quick: exported.rows("cuda", (128, 4096))}
_WARM_UP_SECONDS = 150
_JOB_SECONDS = 40
_LONG_JOB_SECONDS = 300
_LONG_JOBS = ("gpt2", "llama", "train_", "export", "training/gated_attention")  # slow to compile
_MAX_CHILDREN = 16  # each holds a CUDA context and one workload's arrays
_FORK = multiprocessing.get_context("fork")


def names() -> list[str]:
    return list(_JOBS)


def _contest(name: str) -> Contest:
    torch.manual_seed(0)
    return CONTESTS[name]()


def describe() -> str:
    versions = f"torch {torch.__version__}, Triton {triton.__version__}"
    return f"{torch.cuda.get_device_name()}, {versions}, cuDNN {torch.backends.cudnn.version()}"


def run(chosen: Sequence[str], quick: bool) -> Iterator[Row]:
    if not torch.cuda.device_count():
        sys.exit("error: torch finds no CUDA GPU; try --device cpu")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a daemon can have no children
    os.environ.setdefault("FLA_CACHE_RESULTS", "0")  # or it keeps what it timed on a busy GPU
    _compile_in_parallel([name for name in chosen if name in CONTESTS], quick)
    waiting = [name for name in chosen if name != "compile"]
    while waiting:
        yield from _run_some(waiting, quick)
    if "compile" in chosen:
        os.environ["CUDA_CACHE_DISABLE"] = "1"  # or the driver would remember our machine code
        yield from _run_some(["compile"], quick)


def _die_on_term() -> None:
    """A handler in Python would never run in a child that hangs in the driver."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _warm_up(name: str, ours: bool, quick: bool) -> None:
    with contextlib.suppress(Exception):
        contest = _contest(name)
        warm_up((contest.ours if ours else contest.peers_for(quick)).values())
    with contextlib.suppress(Exception):
        torch.cuda.empty_cache()


def _compile_in_parallel(chosen: Sequence[str], quick: bool) -> None:
    tasks = [(name, ours) for name in reversed(chosen) for ours in (False, True)]  # slowest first
    if not tasks:
        return
    began = time.perf_counter()
    with _FORK.Pool(
        min(len(tasks), len(os.sched_getaffinity(0)), _MAX_CHILDREN), _die_on_term
    ) as pool:
        pool.starmap_async(partial(_warm_up, quick=quick), tasks, chunksize=1).wait(
            _WARM_UP_SECONDS
        )
    print(f"compiled in {time.perf_counter() - began:.1f} s", file=sys.stderr, flush=True)


def _work(chosen: Sequence[str], quick: bool, pipe: Connection) -> None:
    _die_on_term()
    for name in chosen:
        try:
            result = _JOBS[name](quick)
        except Exception as failure:
            result = [Row(name, "all", failure=describe_failure(failure))]
        usable = _is_usable()
        pipe.send((result, usable))
        if not usable:
            return


def _is_usable() -> bool:
    """A kernel's fault spoils the CUDA context for good."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _run_some(waiting: list[str], quick: bool) -> Iterator[Row]:
    """Takes jobs off `waiting` for as long as one child lasts."""
    results, pipe = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=_work, args=(waiting, quick, pipe), daemon=True)
    child.start()
    pipe.close()
    usable, progress = True, []
    try:
        while waiting and usable:
            name, began = waiting.pop(0), time.perf_counter()
            result, usable = _receive(results, name)
            progress.append(f"{name} {time.perf_counter() - began:.1f} s")
            yield from result
    finally:
        child.kill()
        child.join()
        print(", ".join(progress), file=sys.stderr, flush=True)


def _receive(results: Connection, name: str) -> tuple[list[Row], bool]:
    seconds = _LONG_JOB_SECONDS if name.startswith(_LONG_JOBS) else _JOB_SECONDS
    failure = f"no result in {seconds} s"
    try:
        if results.poll(seconds):
            return results.recv()
    except EOFError:
        failure = "its process died"
    return [Row(name, "all", failure=failure)], False
