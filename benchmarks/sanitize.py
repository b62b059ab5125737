"""python -m benchmarks.sanitize: compute-sanitizer on our kernels, on a GPU.

The benchmark kernels run at ragged sizes under memcheck and racecheck, and those outside the field
then many times with no tool, to see that the bits never change. The conformance suite, random
kernels and mutated programs run under memcheck. The exit status is 1 if anything is found.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.cases import CASES, MANY, ODD, RAGGED
from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.devices.cuda.program import ENTRY
from tilebasic.devices.gpu.device import open_gpu

PARTS = ("control", "conformance", "random", "fuzz", "kernels", "field")
_SPARE_SECONDS = 180
_SEEDS_APART = 1_000_000
_SANITIZER = (
    *("compute-sanitizer", "--target-processes", "all", "--error-exitcode", "1"),
    *("--launch-timeout", "0", "--show-backtrace", "no", "--print-limit", "3"),
    *("--report-api-errors", "no"),  # cuda.bindings asks for functions that a driver may lack
)
_MEMCHECK = (*_SANITIZER, "--padding", "4096")  # so that an overrun cannot land in a neighbour
_RACECHECK = (*_SANITIZER, "--tool", "racecheck")
_OURS = ("--kernel-name", f"kne={ENTRY}")
_UNPOOLED = ("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1")  # so that each tensor has bounds of its own


class Job(NamedTuple):
    title: str
    tool: tuple[str, ...]
    arguments: str  # of `python -m`
    must_find: str = ""


def _jobs(part: str, options: argparse.Namespace) -> Iterator[Job]:
    here, seconds = "benchmarks.sanitize --here", options.seconds
    seeds = [options.seed + shard * _SEEDS_APART for shard in range(options.jobs // 3 or 1)]
    if part == "control":
        yield Job("an overrun of one byte", _MEMCHECK, "tests.overrun", "Invalid __global__ read")
    elif part == "conformance":
        run = f"pytest -q -m gpu -n {len(seeds)} tests/kernels tests/threads"
        yield Job("the conformance suite", _MEMCHECK, run)
    elif part == "random":
        run = f"tests.random_kernels --device gpu --jobs 1 --count 100000 --seconds {seconds}"
        yield from (Job(f"random from {s}", _MEMCHECK, f"{run} --seed {s}") for s in seeds)
    elif part == "fuzz":
        run = f"tests.fuzz --gpu --minutes {seconds / 60}"
        yield from (Job(f"fuzz from {s}", _MEMCHECK, f"{run} --seed {s}") for s in seeds)
    elif part == "field":
        from benchmarks.gpu.ragged import CONTESTS

        shares = options.jobs // 2 or 1
        for share in range(shares):
            run = " ".join(["benchmarks.gpu.ragged", *[*CONTESTS][share::shares]])
            yield Job(f"memcheck of the field, part {share}", (*_UNPOOLED, *_MEMCHECK, *_OURS), run)
            yield Job(f"racecheck of the field, part {share}", (*_RACECHECK, *_OURS), run)
    else:
        for name in CASES:
            yield Job(f"memcheck {name}", _MEMCHECK, f"{here} {name}")
            yield Job(f"racecheck {name}", _RACECHECK, f"{here} {name}")
            yield Job(f"repeat {name}", (), f"{here} {name} --repeats 1000")


def _passes(job: Job, seconds: float) -> bool:
    command = [*job.tool, sys.executable, "-m", *job.arguments.split()]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        print(f"{job.title}: FAILED, no result in {seconds} s", flush=True)
        return False
    passed = job.must_find in done.stdout and bool(done.returncode) == bool(job.must_find)
    if passed:
        own = [line for line in done.stdout.splitlines() if not line.startswith("=========")]
        print(f"{job.title}: {'found' if job.must_find else 'clean'}", *own[-1:], flush=True)
    else:
        print(f"{job.title}: FAILED", done.stdout[:6000], done.stderr[-600:], sep="\n", flush=True)
    return passed


def _run_here(name: str, repeats: int) -> None:
    for sizes in (RAGGED, ODD) if repeats else (RAGGED, ODD, MANY):
        CASES[name].check(sizes, open_gpu(), repeats)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sanitize", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=float, default=60, help="of random and of fuzz")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--here", help=argparse.SUPPRESS)
    parser.add_argument("--repeats", type=int, default=0, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if reason := why_no_gpu():
        parser.error(reason)
    if options.here:
        _run_here(options.here, options.repeats)
        return 0
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer, from the CUDA toolkit, is not on the PATH")
    jobs = [job for part in options.only for job in _jobs(part, options)]
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(lambda job: _passes(job, options.seconds + _SPARE_SECONDS), jobs))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
