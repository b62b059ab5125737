"""The process that measures. Given a count of rounds and some names, it prints rows as JSON."""

import json
import sys
from dataclasses import asdict

import threadpoolctl
import torch

from benchmarks import cpu
from benchmarks.cpu.cases import CASES, OURS, Setting
from benchmarks.table import Row, describe_failure
from tilebasic.devices.cpu.device import CpuDevice


def main(rounds: str, *names: str) -> None:
    setting = Setting(CpuDevice().processors, int(rounds))
    cpu.names()
    for name in names:
        # For each case, since SciPy brings a BLAS of its own, and Numba resets OpenMP's count.
        threadpoolctl.threadpool_limits(setting.threads)
        torch.set_num_threads(setting.threads)
        try:
            rows = CASES[name](name, setting)
        except Exception as failure:
            rows = Row(name, OURS, failure=describe_failure(failure))
        for row in rows if isinstance(rows, list) else [rows]:
            print(json.dumps(asdict(row)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
